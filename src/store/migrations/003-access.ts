export const access = (): string => "";
