// Whoever changes a webhook's deliveries writes the webhook's row first. Its lock then keeps `due` true.

import type { ProtocolVersion } from "../protocol/types.js";
import type { Database, Dialect, Transaction } from "./database.js";
import type { WebhookRow } from "./webhooks.js";

export type DeliveryState = "pending" | "delivered" | "failed";

export type DueWebhook = Pick<WebhookRow, "id" | "host" | "endpoint">;

/** A webhook's oldest pending delivery. */
export interface NextDelivery extends Pick<WebhookRow, "task" | "version" | "sealed"> {
  id: number;
  webhook: string;
  seq: number;
  attempts: number;
  /** How long it has been queued, in milliseconds. */
  age: number;
  /** When the key that owns its task was revoked. */
  revoked: number | null;
}

interface Attempt {
  delivery: number;
  state: DeliveryState;
  error: string | null;
}

/** Queues, for each of the task's webhooks, the entries that its version sends. */
export async function enqueue(
  tx: Transaction,
  { now }: Dialect,
  task: string,
  seqs: Record<ProtocolVersion, number[]>,
): Promise<void> {
  for (const [version, numbers] of Object.entries(seqs)) {
    if (numbers.length === 0) continue;
    const webhooks = await tx.all<{ id: string; queued: number }>(
      `UPDATE webhooks SET due = coalesce(due, ${now}) WHERE task = ? AND version = ? RETURNING id, ${now} AS queued`,
      [task, version],
    );
    const rows = webhooks.flatMap(({ id, queued }) =>
      numbers.map((seq) => ({ webhook: id, seq, state: "pending", attempts: 0, queued })),
    );
    if (rows.length > 0) await tx.insertMany("deliveries", ["webhook", "seq", "state", "attempts", "queued"], rows);
  }
}

/** Those that have waited longest, but for the hosts and endpoints in `busy`. */
export function findDue(db: Database, busy: readonly string[], limit: number): Promise<DueWebhook[]> {
  const { now, inList } = db.dialect;
  const skipped = JSON.stringify(busy);
  return db.all(
    `SELECT id, host, endpoint FROM webhooks
     WHERE due <= ${now} AND NOT (host ${inList}) AND NOT (endpoint ${inList}) ORDER BY due LIMIT ?`,
    [skipped, skipped, limit],
  );
}

/** Gives those of the webhooks that no other node took first. */
export async function takeLeases(db: Database, ids: readonly string[], lease: string, ms: number): Promise<string[]> {
  const { now, inList, forUpdate, skipLocked } = db.dialect;
  const rows = await db.transaction((tx) =>
    tx.all<{ id: string }>(
      `UPDATE webhooks SET lease = ?, due = ${now} + ?
       WHERE id IN (SELECT id FROM webhooks WHERE id ${inList} AND due <= ${now} ${forUpdate} ${skipLocked})
       RETURNING id`,
      [lease, ms, JSON.stringify(ids)],
    ),
  );
  return rows.map(({ id }) => id);
}

/** For a server that has the database to itself: any lease is that of a run which has died. */
export async function dropLeases(db: Database): Promise<void> {
  await db.transaction((tx) =>
    tx.run("UPDATE webhooks SET lease = NULL, due = 0 WHERE due IS NOT NULL AND lease IS NOT NULL"),
  );
}

export function nextDelivery(db: Database, webhook: string, lease: string): Promise<NextDelivery | undefined> {
  return db.get(
    `SELECT d.id, d.webhook, d.seq, d.attempts, ${db.dialect.now} - d.queued AS age, w.task, w.version, w.sealed,
            (SELECT k.revoked FROM tasks t JOIN api_keys k ON k.id = t.owner WHERE t.id = w.task) AS revoked
     FROM webhooks w JOIN deliveries d ON d.webhook = w.id
     WHERE w.id = ? AND w.lease = ? AND d.state = 'pending' ORDER BY d.seq LIMIT 1`,
    [webhook, lease],
  );
}

/** What becomes of a lease while deliveries remain: it is held for a further `ms`, or given up and rested for `ms`. */
export interface Turn {
  hold: boolean;
  ms: number;
  attempt?: Attempt;
}

export interface TurnEnd extends Turn {
  webhook: string;
  lease: string;
}

/** Records attempts, and tells for each whether its lease is still held. A node that has lost one changes nothing. */
export function endTurns(db: Database, turns: readonly TurnEnd[]): Promise<boolean[]> {
  return db.transaction(async (tx) => {
    // A commit of tasks locks several webhooks too, in an order of its own.
    await tx.lock("hooks");
    const held: boolean[] = [];
    for (const turn of turns) held.push(await endTurn(tx, db.dialect, turn));
    return held;
  });
}

async function endTurn(
  tx: Transaction,
  { now }: Dialect,
  { webhook, lease, hold, ms, attempt }: TurnEnd,
): Promise<boolean> {
  const held = await tx.run(`UPDATE webhooks SET lease = ?, due = ${now} + ? WHERE id = ? AND lease = ?`, [
    hold ? lease : null,
    ms,
    webhook,
    lease,
  ]);
  if (held === 0) return false;
  if (attempt) {
    await tx.run(`UPDATE deliveries SET state = ?, error = ?, attempts = attempts + 1, tried = ${now} WHERE id = ?`, [
      attempt.state,
      attempt.error,
      attempt.delivery,
    ]);
  }
  const drained = await tx.run(
    `UPDATE webhooks SET lease = NULL, due = NULL
       WHERE id = ? AND NOT EXISTS (SELECT 1 FROM deliveries WHERE webhook = ? AND state = 'pending')`,
    [webhook, webhook],
  );
  return hold && drained === 0;
}
