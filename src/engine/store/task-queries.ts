import type { Database, Sql, SqlValue } from "../../db/database.js";
import { ENDED_STATES, PARKED_STATES, TASK_STATES } from "../../protocol/states.js";
import type { TaskState } from "../../protocol/types.js";
import { countByState } from "./task-counts.js";
import { detailsOf, type Scope, type TaskRow } from "./task-row.js";

/** Enough of a row to tell whether a reader is behind or a run has lost its task. */
export type TaskHead = Pick<TaskRow, "id" | "seq" | "epoch" | "stamp" | "state" | "phase">;

export const ENDED = `(${ENDED_STATES.map((state) => `'${state}'`)})`;

export function findTask(sql: Sql, id: string): Promise<TaskRow | undefined> {
  return sql.get("SELECT * FROM tasks WHERE id = ?", [id]);
}

export function readHeads(db: Database, taskIds: readonly string[]): Promise<TaskHead[]> {
  return db.all(`SELECT id, seq, epoch, stamp, state, phase FROM tasks WHERE id ${db.syntax.inList}`, [
    JSON.stringify(taskIds),
  ]);
}

/** Newest first, since ids grow with time. A task that has been retried is left out, as its retry has its turn. */
export async function findEarlierTasks(
  sql: Sql,
  task: Scope & { id: string; contextId: string },
  limit: number,
): Promise<TaskRow[]> {
  const rows = await sql.all<TaskRow>(
    "SELECT * FROM tasks WHERE context = ? AND agent = ? AND owner = ? AND id || '' < ? ORDER BY id || '' DESC LIMIT ?",
    [task.contextId, task.agent, task.owner, task.id, limit],
  );
  const turns = rows.filter((row) => detailsOf(row).retriedAs === undefined);
  if (turns.length === rows.length || rows.length < limit) return turns;
  return turns.concat(await findEarlierTasks(sql, { ...task, id: (rows.at(-1) as TaskRow).id }, limit - turns.length));
}

export function findChildren(sql: Sql, parent: string): Promise<TaskRow[]> {
  return sql.all("SELECT * FROM tasks WHERE parent = ?", [parent]);
}

export async function findOpenChildren(sql: Sql, parent: string): Promise<string[]> {
  const rows = await sql.all<{ id: string }>("SELECT id FROM tasks WHERE parent = ? AND phase <> 'ended'", [parent]);
  return rows.map((row) => row.id);
}

interface ListFilter extends Scope {
  context?: string;
  state?: TaskState;
  /** The earliest time of the latest status. */
  since?: number;
}

/** A place in the list, which runs from the latest status to the earliest. */
export type Position = Pick<TaskRow, "updated" | "id">;

interface Range {
  where: string;
  values: SqlValue[];
}

/** The stretches of an index that hold the matching tasks, each in the list's own order. */
function ranges({ agent, owner, skill, notSkills = [], context, state, since = 0 }: ListFilter): Range[] {
  const ofSkills = skill === undefined ? " AND skill <> ?".repeat(notSkills.length) : " AND skill = ?";
  const where = `agent = ? AND owner = ? AND updated >= ?${ofSkills}`;
  const values = [agent, owner, since, ...(skill === undefined ? notSkills : [skill])];
  if (context === undefined) {
    return (state ? [state] : TASK_STATES).map((one) => ({
      where: `${where} AND state = ?`,
      values: [...values, one],
    }));
  }
  if (!state) return [{ where: `${where} AND context = ?`, values: [...values, context] }];
  // The || hides the index on state, which is the worse one here.
  return [{ where: `${where} AND context = ? AND state || '' = ?`, values: [...values, context, state] }];
}

/** More paused tasks than this in one context may hide a question. */
const MOST_ASKING = 100;

/** A context's tasks that have an open question, which a paused one may. A child's is its parent's to answer. */
export async function findAskingTasks(sql: Sql, scope: Scope, context: string): Promise<TaskRow[]> {
  const [{ where, values }] = ranges({ ...scope, context }) as [Range];
  const mayAsk = `(state || '' IN (${PARKED_STATES.map((state) => `'${state}'`)}) OR phase || '' = 'paused')`;
  const select = `SELECT * FROM tasks WHERE ${where} AND ${mayAsk} AND parent || '' IS NULL LIMIT ${MOST_ASKING}`;
  return (await sql.all<TaskRow>(select, values)).filter((row) => detailsOf(row).question);
}

export function listTasks(
  sql: Sql,
  filter: ListFilter,
  after: Position | undefined,
  limit: number,
): Promise<TaskRow[]> {
  const { updated, id } = after ?? { updated: Number.MAX_SAFE_INTEGER, id: "" };
  // With a bare LIMIT ?, SQLite plans the statement again for every call.
  const order = "ORDER BY updated DESC, id DESC LIMIT CAST(? AS INTEGER)";
  const all = ranges(filter);
  const pages = all.map(
    ({ where }) =>
      `SELECT * FROM (SELECT * FROM tasks WHERE ${where} AND updated <= ? AND (updated < ? OR id < ?) ${order}) AS page`,
  );
  const values = all.flatMap((range) => [...range.values, updated, updated, id, limit]);
  return sql.all(`${pages.join(" UNION ALL ")} ${order}`, [...values, limit]);
}

export async function countTasks(sql: Sql, filter: ListFilter): Promise<number> {
  if ((filter.context ?? filter.since ?? filter.skill ?? filter.notSkills) === undefined) {
    const counts = await countByState(sql, filter);
    return counts.reduce((sum, { state, total }) => (state === (filter.state ?? state) ? sum + total : sum), 0);
  }
  const all = ranges(filter);
  const counts = all.map(({ where }) => `(SELECT count(*) FROM tasks WHERE ${where})`);
  const values = all.flatMap((range) => range.values);
  return (await sql.get<{ total: number }>(`SELECT ${counts.join(" + ")} AS total`, values))?.total ?? 0;
}
