export const usePrices = (): string => `
  -- The tally of a task that is priced by use and has not ended. Its reservation holds the maximum.
  -- margin and share are in millionths, and cost in billionths of a dollar.
  -- output is the size that the task's output had before the model call that is under way.
  CREATE TABLE use_tallies (
    task TEXT PRIMARY KEY,
    margin BIGINT NOT NULL,
    share BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    output BIGINT NOT NULL
  );
`;
