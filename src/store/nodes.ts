import type { Database } from "./database.js";
import type { TaskRow } from "./task-row.js";

/** The `node` of a task that its node gave up in good order. */
export const HANDED_OVER = "";

export type Claim = Pick<TaskRow, "id" | "node" | "epoch">;

/** Leases go by the database's clock, so nodes need not agree on the time. */
export async function renewLease(db: Database, node: string, ms: number): Promise<void> {
  const { now } = db.dialect;
  await db.transaction(async (tx) => {
    await tx.run(
      `INSERT INTO nodes (id, expires) VALUES (?, ${now} + ?) ON CONFLICT (id) DO UPDATE SET expires = excluded.expires`,
      [node, ms],
    );
    await tx.run(
      `DELETE FROM nodes WHERE id IN (SELECT id FROM nodes WHERE expires < ${now} ${db.dialect.skipLocked})`,
    );
  });
}

export async function endLease(db: Database, node: string): Promise<void> {
  await db.transaction((tx) => tx.run("DELETE FROM nodes WHERE id = ?", [node]));
}

/** The tasks in a run that no other live node answers for: this node's own, and those of the dead. */
export function findUnleased(db: Database, node: string): Promise<Claim[]> {
  return db.all(
    `SELECT id, node, epoch FROM tasks WHERE node IS NOT NULL
     AND node NOT IN (SELECT id FROM nodes WHERE expires > ${db.dialect.now} AND id <> ?)`,
    [node],
  );
}
