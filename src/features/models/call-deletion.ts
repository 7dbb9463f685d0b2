// A task's model calls go with it. One that still counts towards a quota or holds part of a spending cap stays for that
// long, without its task and its error, or deleting tasks would be a way past both.

import type { Transaction } from "../../db/database.js";
import type { JobKind, JobResult } from "../../db/jobs.js";
import { MINUTE_MS } from "../../protocol/duration.js";
import type { Base } from "../feature.js";
import { HOLD_MS, NO_TASK } from "./call-rows.js";
import type { modelFields } from "./config.js";

const ORPHANS_JOB = "orphaned-model-calls";

interface CallDeletion {
  deleted(tx: Transaction, taskIds: readonly string[]): Promise<void>;
  jobs: Record<string, JobKind>;
}

export function callDeletion({ config, db, jobs }: Base<typeof modelFields>): CallDeletion {
  const { inList } = db.syntax;
  const limited = Object.entries(config.providers).flatMap(([id, { quota }]) => (quota?.requestsPerMinute ? id : []));
  const counts = `((outcome = 'unfinished' AND started > ?) OR (provider ${inList} AND started > ?))`;
  const asOfNow = (): (string | number)[] => [Date.now() - HOLD_MS, JSON.stringify(limited), Date.now() - MINUTE_MS];

  async function deleteOrphans(): Promise<JobResult | undefined> {
    const sql = `DELETE FROM model_calls WHERE task = ? AND NOT ${counts}`;
    await db.transaction((tx) => tx.run(sql, [NO_TASK, ...asOfNow()]));
    const left = await db.get("SELECT 1 FROM model_calls WHERE task = ? LIMIT 1", [NO_TASK]);
    return left ? { againInMs: MINUTE_MS } : undefined;
  }

  return {
    async deleted(tx, taskIds) {
      const list = JSON.stringify(taskIds);
      const orphan = `UPDATE model_calls SET task = ?, error = NULL WHERE task ${inList} AND ${counts}`;
      const orphans = await tx.run(orphan, [NO_TASK, list, ...asOfNow()]);
      await tx.run(`DELETE FROM model_calls WHERE task ${inList}`, [list]);
      if (orphans > 0) await jobs.queue(tx, { kind: ORPHANS_JOB, id: "", inMs: MINUTE_MS });
    },
    jobs: { [ORPHANS_JOB]: { atOnce: 1, run: deleteOrphans } },
  };
}
