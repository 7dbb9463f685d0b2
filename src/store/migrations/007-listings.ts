export const listings = (): string => `
  -- Running totals of each remote agent's ended tasks, which outlive the tasks. latency_ms sums the completed ones.
  CREATE TABLE agent_calls (
    agent TEXT PRIMARY KEY,
    completed BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    canceled BIGINT NOT NULL,
    latency_ms BIGINT NOT NULL
  );
`;
