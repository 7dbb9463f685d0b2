import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import type { Database } from "../store/database.js";
import { type DueWebhook, findDue, type NextDelivery, nextDelivery, type Turn, takeLeases } from "../store/outbox.js";
import { backoff } from "./backoff.js";
import type { PushSettings } from "./config.js";
import { Lanes } from "./lanes.js";
import { Notifications, type TaskLogs } from "./notifications.js";
import type { Failure, Sender } from "./sender.js";
import { Turns } from "./turns.js";

/** A lease outlasts an attempt by this much. */
const LEASE_MARGIN_MS = 5000;
/** A webhook with a long backlog then goes to the back of the queue, behind others that wait for its endpoint. */
const LANE_MS = 2000;
/** How long a stopping node waits for answers that are on their way. */
const STOP_MS = 1000;
const BATCH = 128;
/** Whoever had the key may have set the webhook, so it ends as the key's streams do. */
const REVOKED: Failure = { error: "The key that made the task has been revoked." };

interface Parts {
  db: Database;
  logs: TaskLogs;
  sender: Sender;
  settings: PushSettings;
  log: Logger;
}

/**
 * Empties the outbox. A node leases a webhook and sends its deliveries one after another, so they arrive in order
 * however many nodes there are. An attempt is recorded after it was made: a crash repeats it, and never skips it.
 */
export class Courier {
  readonly #parts: Parts;
  readonly #leaseMs: number;
  readonly #turns: Turns;
  readonly #lanes = new Lanes();
  readonly #serving = new Set<Promise<void>>();
  readonly #abort = new AbortController();
  #stopping = false;
  #looking: Promise<void> | undefined;
  #lookAgain = false;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#turns = new Turns(parts.db);
    this.#leaseMs = Math.ceil(parts.settings.timeout) + LEASE_MARGIN_MS;
    setMaxListeners(0, this.#abort.signal);
  }

  /** Starts on every webhook that is due. Calls that overlap share one look. */
  look(): Promise<void> {
    this.#lookAgain = true;
    this.#looking ??= this.#lookUntilDone();
    return this.#looking;
  }

  /** A look whose failure is left for the next regular one to report. */
  wake(): void {
    this.look().catch(() => {});
  }

  async stop(): Promise<void> {
    this.#stopping = true;
    await this.#looking?.catch(() => {});
    await Promise.race([Promise.all(this.#serving), sleep(STOP_MS, undefined, { ref: false })]);
    this.#abort.abort();
    await Promise.all(this.#serving);
  }

  async #lookUntilDone(): Promise<void> {
    try {
      do {
        await nextTurn();
        this.#lookAgain = false;
        if (!this.#stopping && this.#lanes.free > 0) await this.#lease();
      } while (this.#lookAgain);
    } finally {
      this.#looking = undefined;
    }
  }

  async #lease(): Promise<void> {
    const { db, log } = this.#parts;
    const due = await findDue(db, this.#lanes.busy(), BATCH);
    const wanted = due.filter((webhook) => this.#lanes.enter(webhook));
    if (wanted.length === 0) return;
    const lease = randomUUID();
    let won: string[] = [];
    try {
      won = await takeLeases(
        db,
        wanted.map(({ id }) => id),
        lease,
        this.#leaseMs,
      );
    } finally {
      for (const webhook of wanted) if (!won.includes(webhook.id)) this.#lanes.leave(webhook);
    }
    if (due.length === BATCH && won.length > 0) this.#lookAgain = true;
    for (const webhook of wanted.filter(({ id }) => won.includes(id))) {
      const serving = this.#serve(webhook, lease)
        .catch((err) => log.warn({ err }, "A webhook could not be served, and will be tried again"))
        .finally(() => {
          this.#serving.delete(serving);
          this.#lanes.leave(webhook);
          this.wake();
        });
      this.#serving.add(serving);
    }
  }

  async #serve({ id }: DueWebhook, lease: string): Promise<void> {
    const { db, logs, sender } = this.#parts;
    const { signal } = this.#abort;
    const until = performance.now() + LANE_MS;
    let notifications: Notifications | undefined;
    let turn: Turn;
    do {
      turn = { hold: false, ms: 0 };
      const delivery = await nextDelivery(db, id, lease);
      if (!delivery) continue;
      notifications ??= new Notifications(logs, delivery.task);
      const failure = delivery.revoked
        ? REVOKED
        : await sender.send(delivery, await notifications.at(delivery.seq, delivery.version), signal);
      // An attempt that this node cut short says nothing about the receiver.
      if (failure && signal.aborted) continue;
      turn = this.#after(delivery, failure, !this.#stopping && performance.now() < until);
    } while (await this.#turns.end({ webhook: id, lease, ...turn }));
  }

  #after({ id, task, attempts, age }: NextDelivery, failure: Failure | undefined, goOn: boolean): Turn {
    const { settings, log } = this.#parts;
    const error = failure?.error ?? null;
    const left = Math.ceil(settings.retryFor - age);
    if (failure && failure !== REVOKED && left > 0) {
      const ms = Math.min(backoff(attempts, failure.waitMs), left);
      return { hold: false, ms, attempt: { delivery: id, state: "pending", error } };
    }
    if (failure) log.warn({ task, delivery: id, error }, "Gave up a push notification");
    const state = failure ? "failed" : "delivered";
    return { hold: goOn, ms: goOn ? this.#leaseMs : 0, attempt: { delivery: id, state, error } };
  }
}
