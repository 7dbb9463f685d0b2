export const models = (): string => "";
