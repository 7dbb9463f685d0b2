export const deletedAgents = (): string => `
  -- Rows are never changed. outline is JSON, and revision the number of the change that deleted the agent.
  CREATE TABLE deleted_agents (
    id TEXT PRIMARY KEY,
    revision BIGINT NOT NULL,
    deleted BIGINT NOT NULL,
    outline TEXT NOT NULL
  );
  CREATE INDEX deleted_agents_by_revision ON deleted_agents (revision);

  -- Of one that was deleted before this, only its tasks tell. The API gives its agents a UUID.
  INSERT INTO deleted_agents (id, revision, deleted, outline)
  SELECT DISTINCT agent, 0, 0, '{"name":"Unnamed agent","kind":"unknown","skills":[]}' FROM task_counts
  WHERE agent LIKE '________-____-4___-____-____________' AND agent NOT IN (SELECT id FROM agents);
  INSERT INTO jobs (kind, id, due) SELECT 'deleted-agent', id, 0 FROM deleted_agents;
`;
