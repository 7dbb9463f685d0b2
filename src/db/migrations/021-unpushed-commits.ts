export const unpushedCommits = (): string => `
  -- The chunks of a git pack for each commit that a coding agent's task has made, and that its forge does not have yet.
  CREATE TABLE unpushed_commits (
    workspace TEXT NOT NULL,
    id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    task TEXT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (workspace, id, seq)
  );
  CREATE INDEX unpushed_commits_by_task ON unpushed_commits (task);
`;
