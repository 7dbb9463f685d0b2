import type { Database, Transaction } from "./database.js";

export interface DueCancel {
  task: string;
  /** This one included. */
  attempts: number;
}

export async function queueCancel(tx: Transaction, task: string): Promise<void> {
  await tx.run("INSERT INTO remote_cancels (task, attempts, due) VALUES (?, 0, 0) ON CONFLICT DO NOTHING", [task]);
}

/** Takes cancels that are due. Each falls due again unless it is dropped: after `pauseMs`, doubled for each attempt. */
export async function claimCancels(db: Database, limit: number, pauseMs: number): Promise<DueCancel[]> {
  const { now, forUpdate, skipLocked } = db.dialect;
  if (!(await db.get(`SELECT task FROM remote_cancels WHERE due <= ${now} LIMIT 1`))) return [];
  return db.transaction(async (tx) => {
    const due = await tx.all<DueCancel>(
      `SELECT task, attempts + 1 AS attempts FROM remote_cancels WHERE due <= ${now}
       ORDER BY due LIMIT ? ${forUpdate} ${skipLocked}`,
      [limit],
    );
    for (const { task, attempts } of due) {
      const wait = pauseMs * 2 ** Math.min(attempts - 1, 10);
      await tx.run(`UPDATE remote_cancels SET attempts = ?, due = ${now} + ? WHERE task = ?`, [attempts, wait, task]);
    }
    return due;
  });
}

export async function dropCancel(tx: Transaction, task: string): Promise<void> {
  await tx.run("DELETE FROM remote_cancels WHERE task = ?", [task]);
}
