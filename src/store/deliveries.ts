import type { Database, Sql } from "./database.js";
import type { DeliveryState } from "./outbox.js";
import type { WebhookRow } from "./webhooks.js";

export interface DeliveryRow extends Pick<WebhookRow, "task" | "name" | "version" | "sealed"> {
  id: number;
  seq: number;
  state: DeliveryState;
  attempts: number;
  queued: number;
  tried: number | null;
  error: string | null;
  due: number | null;
}

export interface DeliveryFilter {
  task?: string;
  state?: DeliveryState;
  /** Only those with a lower id. */
  before?: number;
  limit: number;
}

const SELECT = `SELECT d.*, w.task, w.name, w.version, w.sealed, w.due
                FROM deliveries d JOIN webhooks w ON w.id = d.webhook`;

/** Newest first. */
export function listDeliveries(sql: Sql, { task, state, before, limit }: DeliveryFilter): Promise<DeliveryRow[]> {
  const tests = Object.entries({
    "d.id < ?": before ?? Number.MAX_SAFE_INTEGER,
    "w.task = ?": task,
    "d.state = ?": state,
  });
  const used = tests.filter((test): test is [string, string | number] => test[1] !== undefined);
  return sql.all(`${SELECT} WHERE ${used.map(([test]) => test).join(" AND ")} ORDER BY d.id DESC LIMIT ?`, [
    ...used.map(([, value]) => value),
    limit,
  ]);
}

/** Queues a delivery afresh, whatever its state, and ends its webhook's back-off. */
export function requeueDelivery(db: Database, id: number): Promise<DeliveryRow | undefined> {
  const { now } = db.dialect;
  return db.transaction(async (tx) => {
    await tx.run(
      `UPDATE webhooks SET due = CASE WHEN lease IS NULL THEN ${now} ELSE due END
       WHERE id = (SELECT webhook FROM deliveries WHERE id = ?)`,
      [id],
    );
    await tx.run(`UPDATE deliveries SET state = 'pending', queued = ${now} WHERE id = ?`, [id]);
    return tx.get<DeliveryRow>(`${SELECT} WHERE d.id = ?`, [id]);
  });
}
