// A webhook with pending deliveries has a job, of the same id, which sends them.
// Locks are taken in one order: the task, the webhook, its job, its deliveries. Only a holder of tasks takes several.

import type { Database, Effect, Recorder, Sql, Transaction } from "../../db/database.js";
import type { Jobs } from "../../db/jobs.js";
import { newId } from "../../protocol/ids.js";
import { KEY_ID_LENGTH } from "../../protocol/owners.js";
import type { ProtocolVersion, TaskPushNotificationConfig } from "../../protocol/types.js";

export const WEBHOOK_JOB = "webhook";

/** Where a webhook goes and how it proves itself there. Stored sealed, since a URL may hold a secret too. */
export type Receiver = Pick<TaskPushNotificationConfig, "url" | "token" | "authentication">;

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

type WebhookKeys = Pick<WebhookRow, "id" | "host" | "endpoint">;

export type DeliveryState = "pending" | "delivered" | "failed";

export interface DeliveryRow extends Pick<WebhookRow, "task" | "name" | "version" | "sealed"> {
  id: number;
  seq: number;
  state: DeliveryState;
  attempts: number;
  queued: number;
  tried: number | null;
  error: string | null;
  /** When its webhook's job is due. */
  due: number | null;
}

/** A webhook's oldest pending delivery. */
export interface NextDelivery extends Pick<DeliveryRow, "id" | "seq" | "attempts" | "task" | "version" | "sealed"> {
  webhook: string;
  /** How long it has been queued, in milliseconds. */
  age: number;
  /** Whether the key that owns its task, or answers for its owner, has been revoked or has expired. */
  revoked: number | null;
  /** Whether no other is pending. */
  last: boolean;
}

/** How a webhook's deliveries stand. `error` and `tried` are those of the latest attempt that failed and is still owed. */
export interface WebhookStanding
  extends Pick<WebhookRow, "id" | "task" | "name" | "sealed" | "endpoint">,
    Pick<DeliveryRow, "error" | "tried" | "due">,
    Record<DeliveryState, number> {}

/** Which of the failing webhooks. */
interface FailingFilter {
  endpoint?: string;
  /** Of their tasks. */
  agent?: string;
}

interface DeliveryFilter {
  task?: string;
  state?: DeliveryState;
  /** Only those with a lower id. */
  before?: number;
  limit: number;
}

const DELIVERIES = `SELECT d.*, w.task, w.name, w.version, w.sealed, j.due
  FROM deliveries d JOIN webhooks w ON w.id = d.webhook LEFT JOIN jobs j ON j.kind = '${WEBHOOK_JOB}' AND j.id = w.id`;

/** Whoever had the key may have set the webhook, so it ends as the key's streams do. */
export const KEY_REVOKED = "The key that made the task has been revoked, or has expired.";

const RESENT_AT_ONCE = 500;

const countOf = (state: DeliveryState): string =>
  `(SELECT count(*) FROM deliveries WHERE webhook = w.id AND state = '${state}') AS ${state}`;

const STANDINGS = `SELECT w.id, w.task, w.name, w.sealed, w.endpoint, j.due, d.error, d.tried,
    ${countOf("delivered")}, ${countOf("pending")}, ${countOf("failed")}
  FROM webhooks w LEFT JOIN jobs j ON j.kind = '${WEBHOOK_JOB}' AND j.id = w.id LEFT JOIN deliveries d ON d.id =
    (SELECT id FROM deliveries WHERE webhook = w.id AND error IS NOT NULL ORDER BY tried DESC, id DESC LIMIT 1)`;

/** Leaves out each test that has no value. */
function whereOf(tests: Record<string, string | number | undefined>): { where: string; values: (string | number)[] } {
  const used = Object.entries(tests).filter((test): test is [string, string | number] => test[1] !== undefined);
  return { where: used.map(([test]) => test).join(" AND "), values: used.map(([, value]) => value) };
}

/** Webhooks, and the deliveries that they are owed. */
export class WebhookStore {
  constructor(
    private readonly db: Database,
    private readonly jobs: Jobs,
  ) {}

  list(task: string, sql: Sql = this.db): Promise<WebhookRow[]> {
    return sql.all("SELECT * FROM webhooks WHERE task = ? ORDER BY id", [task]);
  }

  /** Replaces the task's webhook of the same name. What that one still owes is then tried at once, at the new URL. */
  async save(tx: Transaction, row: WebhookRow): Promise<void> {
    const saved = await tx.get<WebhookKeys>(
      `INSERT INTO webhooks (id, task, name, version, sealed, host, endpoint) VALUES (?, ?, ?, ?, ?, ?, ?)
       ON CONFLICT (task, name) DO UPDATE
       SET version = excluded.version, sealed = excluded.sealed, host = excluded.host, endpoint = excluded.endpoint
       RETURNING id, host, endpoint`,
      [row.id, row.task, row.name, row.version, row.sealed, row.host, row.endpoint],
    );
    if (saved && saved.id !== row.id) await this.#queueJob(tx, saved, 0);
  }

  /** The work that gives a retry the webhooks of the task before it, if that has any. */
  async copying(from: string, task: string): Promise<Effect | undefined> {
    if ((await this.list(from)).length === 0) return undefined;
    return async (tx) => {
      for (const row of await this.list(from, tx)) {
        // A config that was given no id has its task's.
        const name = row.name === JSON.stringify(from) ? JSON.stringify(task) : row.name;
        await this.save(tx, { ...row, id: newId(), task, name });
      }
    };
  }

  delete(task: string, name: string): Promise<void> {
    return this.db.transaction((tx) => this.#deleteWhere(tx, "task = ? AND name = ?", [task, name]));
  }

  deleteOfTasks(tx: Transaction, tasks: readonly string[]): Promise<void> {
    return this.#deleteWhere(tx, `task ${this.db.syntax.inList}`, [JSON.stringify(tasks)]);
  }

  /** Queues, for each of the task's webhooks, the entries that its version sends. A back-off goes on. */
  async queueDeliveries(tx: Transaction, task: string, seqs: Record<ProtocolVersion, number[]>): Promise<void> {
    const { now, forUpdate } = this.db.syntax;
    const webhooks = await tx.all<WebhookKeys & { version: ProtocolVersion; queued: number }>(
      `SELECT id, host, endpoint, version, ${now} AS queued FROM webhooks WHERE task = ? ${forUpdate}`,
      [task],
    );
    for (const webhook of webhooks) if (seqs[webhook.version].length > 0) await this.#queueJob(tx, webhook);
    const rows = webhooks.flatMap(({ id, version, queued }) =>
      seqs[version].map((seq) => ({ webhook: id, seq, state: "pending", attempts: 0, queued })),
    );
    tx.insertMany("deliveries", ["webhook", "seq", "state", "attempts", "queued"], rows);
  }

  async nextDelivery(webhook: string): Promise<NextDelivery | undefined> {
    const [first, second] = await this.db.all<Omit<NextDelivery, "last">>(
      `SELECT d.id, d.webhook, d.seq, d.attempts, ${this.db.syntax.now} - d.queued AS age, w.task, w.version, w.sealed,
              (SELECT 1 FROM tasks t JOIN api_keys k ON k.id IN (t.owner, substr(t.owner, 1, ${KEY_ID_LENGTH}))
               WHERE t.id = w.task AND (k.revoked IS NOT NULL OR k.expires <= ${this.db.syntax.now}) LIMIT 1) AS revoked
       FROM webhooks w JOIN deliveries d ON d.webhook = w.id
       WHERE w.id = ? AND d.state = 'pending' ORDER BY d.seq LIMIT 2`,
      [webhook],
    );
    return first && { ...first, last: !second };
  }

  /** Only as an effect of the webhook's job. */
  async recordAttempt(tx: Transaction, id: number, state: DeliveryState, error: string | null): Promise<void> {
    await tx.run(
      `UPDATE deliveries SET state = ?, error = ?, attempts = attempts + 1, tried = ${this.db.syntax.now} WHERE id = ?`,
      [state, error, id],
    );
  }

  /** Newest first. */
  listDeliveries({ task, state, before, limit }: DeliveryFilter): Promise<DeliveryRow[]> {
    const { where, values } = whereOf({
      "d.id < ?": before ?? Number.MAX_SAFE_INTEGER,
      "w.task = ?": task,
      "d.state = ?": state,
    });
    return this.db.all(`${DELIVERIES} WHERE ${where} ORDER BY d.id DESC LIMIT ?`, [...values, limit]);
  }

  /** Queues a delivery afresh, whatever its state, and ends its webhook's back-off. */
  requeueDelivery(id: number, record: Recorder): Promise<DeliveryRow | undefined> {
    const { now, forUpdate } = this.db.syntax;
    return this.db.transaction(async (tx) => {
      const webhook = await tx.get<WebhookKeys>(
        `SELECT id, host, endpoint FROM webhooks WHERE id = (SELECT webhook FROM deliveries WHERE id = ?) ${forUpdate}`,
        [id],
      );
      if (!webhook) return undefined;
      await this.#queueJob(tx, webhook, 0);
      await tx.run(`UPDATE deliveries SET state = 'pending', queued = ${now} WHERE id = ?`, [id]);
      const row = await tx.get<DeliveryRow>(`${DELIVERIES} WHERE d.id = ?`, [id]);
      if (row) record(tx, { action: "delivery.resend", target: `${id}`, details: { task: row.task } });
      return row;
    });
  }

  standingsOf(task: string): Promise<WebhookStanding[]> {
    return this.db.all(`${STANDINGS} WHERE w.task = ? ORDER BY w.id`, [task]);
  }

  /** The newest first. */
  async failing(filter: FailingFilter, limit: number): Promise<WebhookStanding[]> {
    const ids = JSON.stringify(await this.#failingIds(filter, limit));
    return this.db.all(`${STANDINGS} WHERE w.id ${this.db.syntax.inList} ORDER BY w.id DESC`, [ids]);
  }

  /** Queues afresh all that a webhook is owed, and ends its back-off. Gives how many that is, if there is such a webhook. */
  requeueOwed(id: string, record: Recorder): Promise<number | undefined> {
    const { now, forUpdate } = this.db.syntax;
    return this.db.transaction(async (tx) => {
      const webhook = await tx.get<WebhookRow>(`SELECT * FROM webhooks WHERE id = ? ${forUpdate}`, [id]);
      if (!webhook) return undefined;
      await this.#queueJob(tx, webhook, 0);
      const deliveries = await tx.run(
        `UPDATE deliveries SET state = 'pending', queued = ${now}, error = NULL
         WHERE webhook = ? AND state IN ('pending', 'failed')`,
        [id],
      );
      record(tx, { action: "webhook.resend", target: id, details: { task: webhook.task, deliveries } });
      return deliveries;
    });
  }

  /** A transaction for each webhook, as the order of locks asks. */
  async requeueFailing(filter: FailingFilter, record: Recorder): Promise<number> {
    let deliveries = 0;
    let ids: string[] = [];
    do {
      ids = await this.#failingIds(filter, RESENT_AT_ONCE, ids.at(-1));
      for (const id of ids) {
        deliveries += (await this.requeueOwed(id, record)) ?? 0;
        await new Promise(setImmediate);
      }
    } while (ids.length === RESENT_AT_ONCE);
    return deliveries;
  }

  /** A revoked key's webhook is left out, since no mending of its receiver would help it. */
  async #failingIds({ endpoint, agent }: FailingFilter, limit: number, before?: string): Promise<string[]> {
    const { where, values } = whereOf({
      "d.error <> ?": KEY_REVOKED,
      "d.webhook < ?": before,
      "(SELECT endpoint FROM webhooks WHERE id = d.webhook) = ?": endpoint,
      "(SELECT agent FROM webhooks w JOIN tasks t ON t.id = w.task WHERE w.id = d.webhook) = ?": agent,
    });
    const rows = await this.db.all<{ webhook: string }>(
      `SELECT DISTINCT webhook FROM deliveries d WHERE d.error IS NOT NULL AND ${where} ORDER BY webhook DESC LIMIT ?`,
      [...values, limit],
    );
    return rows.map(({ webhook }) => webhook);
  }

  #queueJob(tx: Transaction, { id, host, endpoint }: WebhookKeys, inMs?: number): Promise<void> {
    return this.jobs.queue(tx, { kind: WEBHOOK_JOB, id, keys: [host, endpoint], inMs });
  }

  async #deleteWhere(tx: Transaction, test: string, values: readonly string[]): Promise<void> {
    const rows = await tx.all<{ id: string }>(`DELETE FROM webhooks WHERE ${test} RETURNING id`, values);
    if (rows.length === 0) return;
    const ids = rows.map(({ id }) => id);
    await this.jobs.drop(tx, WEBHOOK_JOB, ids);
    await tx.run(`DELETE FROM deliveries WHERE webhook ${this.db.syntax.inList}`, [JSON.stringify(ids)]);
  }
}
