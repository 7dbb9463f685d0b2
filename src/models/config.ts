export const modelFields = {};
