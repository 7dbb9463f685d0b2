import type { ProtocolVersion } from "../protocol/types.js";
import type { Dialect, Sql, Transaction } from "./database.js";

/** A push notification config. The migration describes the columns. */
export interface WebhookRow {
  id: string;
  task: string;
  name: string;
  version: ProtocolVersion;
  sealed: string;
  host: string;
  endpoint: string;
}

export function listWebhooks(sql: Sql, task: string): Promise<WebhookRow[]> {
  return sql.all("SELECT * FROM webhooks WHERE task = ? ORDER BY id", [task]);
}

/** Replaces the task's webhook of the same name. What that one still owes is then tried at once, at the new URL. */
export async function saveWebhook(tx: Transaction, row: WebhookRow): Promise<void> {
  await tx.run(
    `INSERT INTO webhooks (id, task, name, version, sealed, host, endpoint) VALUES (?, ?, ?, ?, ?, ?, ?)
     ON CONFLICT (task, name) DO UPDATE
     SET version = excluded.version, sealed = excluded.sealed, host = excluded.host, endpoint = excluded.endpoint,
         due = CASE WHEN webhooks.lease IS NULL AND webhooks.due IS NOT NULL THEN 0 ELSE webhooks.due END`,
    [row.id, row.task, row.name, row.version, row.sealed, row.host, row.endpoint],
  );
}

export async function deleteWebhook(tx: Transaction, task: string, name: string): Promise<void> {
  const row = await tx.get<{ id: string }>("DELETE FROM webhooks WHERE task = ? AND name = ? RETURNING id", [
    task,
    name,
  ]);
  if (row) await tx.run("DELETE FROM deliveries WHERE webhook = ?", [row.id]);
}

export async function deleteWebhooksOf(tx: Transaction, { inList }: Dialect, tasks: readonly string[]): Promise<void> {
  // Recording attempts locks several webhooks too.
  await tx.lock("hooks");
  const rows = await tx.all<{ id: string }>(`DELETE FROM webhooks WHERE task ${inList} RETURNING id`, [
    JSON.stringify(tasks),
  ]);
  if (rows.length === 0) return;
  await tx.run(`DELETE FROM deliveries WHERE webhook ${inList}`, [JSON.stringify(rows.map(({ id }) => id))]);
}
