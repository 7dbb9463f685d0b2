export const stepTickets = (): string => `
  -- Names the attempt that last entered the line. Only that attempt may give the row up.
  ALTER TABLE limited_steps ADD COLUMN ticket TEXT;
`;
