import type { Database } from "./database.js";
import { CountChanges } from "./task-counts.js";
import type { CommitHook, TaskRow } from "./task-row.js";

const BATCH = 200;
/** A task with neither a run nor an open question has ended. */
const EXPIRED = "SELECT * FROM tasks WHERE updated < ? AND node IS NULL AND due IS NULL ORDER BY updated LIMIT ?";

/** Deletes some of the tasks that ended before `time`, and says whether there may be more. */
export async function deleteEndedBefore(db: Database, time: number, hooks: readonly CommitHook[]): Promise<boolean> {
  // A read first, so that an idle server writes nothing.
  if (!(await db.get(EXPIRED, [time, 1]))) return false;
  const { inList, skipLocked } = db.dialect;
  return db.transaction(async (tx) => {
    const rows = await tx.all<TaskRow>(`${EXPIRED} ${skipLocked}`, [time, BATCH]);
    const ids = rows.map((row) => row.id);
    const values = [JSON.stringify(ids)];
    await tx.run(`DELETE FROM task_log WHERE task ${inList}`, values);
    await tx.run(`DELETE FROM idempotency_keys WHERE task ${inList}`, values);
    await tx.run(`DELETE FROM tasks WHERE id ${inList}`, values);
    for (const hook of hooks) await hook.deleted?.(tx, ids);
    const counts = new CountChanges();
    for (const row of rows) counts.add(row, -1);
    await counts.store(tx, 0);
    return rows.length === BATCH;
  });
}
