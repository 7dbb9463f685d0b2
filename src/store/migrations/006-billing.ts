export const billing = (): string => "";
