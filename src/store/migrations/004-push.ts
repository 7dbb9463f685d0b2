export const push = (): string => "";
