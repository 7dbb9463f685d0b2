export const pushFields = {};
