import type { Database } from "../../db/database.js";
import { ENDED } from "../../engine/store/task-queries.js";

/** One agent's tasks that neither run nor have ended, on all nodes. */
interface Backlog {
  agent: string;
  ready: number;
  waiting: number;
  paused: number;
  /** For how long the oldest ready task has been ready, or 0. */
  readyMs: number;
}

// Waiting tasks may be very many, so they are not read: they are the unfinished ones that are in no other phase. That
// takes one statement, so that all its parts see one moment. A lane has one agent, so one task of each lane tells which.
const COUNTS = `
  SELECT agent, sum(ready) AS ready, sum(paused) AS paused, sum(unfinished - running - ready - paused) AS waiting,
    min(oldest) AS oldest
  FROM (
    SELECT agent, total AS unfinished, 0 AS running, 0 AS ready, 0 AS paused, CAST(NULL AS BIGINT) AS oldest
    FROM task_counts WHERE state NOT IN ${ENDED}
    UNION ALL SELECT agent, 0, 1, 0, 0, NULL FROM tasks WHERE node >= '' AND phase || '' = 'running'
    UNION ALL SELECT agent, 0, 0, 0, count(*), NULL FROM tasks WHERE phase = 'paused' GROUP BY agent
    UNION ALL SELECT (SELECT agent FROM tasks WHERE id = lanes.task), 0, 0, total, 0, oldest FROM (
      SELECT min(id) AS task, count(*) AS total, min(since) AS oldest FROM tasks WHERE phase = 'ready' GROUP BY lane
    ) AS lanes
  ) AS parts GROUP BY agent`;

export async function readBacklog(db: Database): Promise<Backlog[]> {
  const rows = await db.all<Omit<Backlog, "readyMs"> & { oldest: number | null }>(COUNTS);
  const now = db.clock.now();
  return rows.map(({ oldest, ...counts }) => ({ ...counts, readyMs: Math.max(0, now - (oldest ?? now)) }));
}
