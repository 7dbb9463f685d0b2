import { ENDED_STATES } from "../protocol/states.js";
import type { Database, Sql } from "./database.js";
import type { Scope, TaskRow } from "./task-row.js";

/** Enough of a row to tell whether a reader is behind or a run has lost its task. */
type TaskHead = Pick<TaskRow, "id" | "seq" | "epoch" | "state">;

const listOf = (states: readonly string[]): string => `(${states.map((state) => `'${state}'`)})`;
export const ENDED = listOf(ENDED_STATES);
const STOPPED = listOf(ENDED_STATES.filter((state) => state !== "TASK_STATE_COMPLETED"));
const ids = (rows: { id: string }[]): string[] => rows.map((row) => row.id);

export function findTask(sql: Sql, id: string): Promise<TaskRow | undefined> {
  return sql.get("SELECT * FROM tasks WHERE id = ?", [id]);
}

export function readHeads(db: Database, taskIds: readonly string[]): Promise<TaskHead[]> {
  return db.all(`SELECT id, seq, epoch, state FROM tasks WHERE id ${db.dialect.inList}`, [JSON.stringify(taskIds)]);
}

/** Newest first. Ids grow with time. */
export function findEarlierTasks(
  sql: Sql,
  task: Scope & { id: string; contextId: string },
  limit: number,
): Promise<TaskRow[]> {
  return sql.all(
    "SELECT * FROM tasks WHERE context = ? AND agent = ? AND owner = ? AND id || '' < ? ORDER BY id || '' DESC LIMIT ?",
    [task.contextId, task.agent, task.owner, task.id, limit],
  );
}

export async function findOpenChildren(sql: Sql, parent: string): Promise<string[]> {
  return ids(await sql.all(`SELECT id FROM tasks WHERE parent = ? AND state NOT IN ${ENDED}`, [parent]));
}

/** Those whose parent has ended in any way but completing. */
export async function findRunningChildrenOfStopped(sql: Sql): Promise<string[]> {
  // The || keeps the search on the running tasks, which are few, and off the children, which only grow.
  return ids(
    await sql.all(
      `SELECT id FROM tasks AS child WHERE node IS NOT NULL
       AND (SELECT state FROM tasks WHERE id = child.parent || '') IN ${STOPPED}`,
    ),
  );
}

export async function findOverdue(sql: Sql, now: number, limit: number): Promise<string[]> {
  return ids(await sql.all("SELECT id FROM tasks WHERE due <= ? ORDER BY due LIMIT ?", [now, limit]));
}
