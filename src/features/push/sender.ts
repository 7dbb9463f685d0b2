import { createHmac } from "node:crypto";
import type { Logger } from "pino";
import type { MemoryBudget } from "../../capacity/memory-budget.js";
import { ReaderMemory } from "../../capacity/reader-memory.js";
import type { Effect } from "../../db/database.js";
import type { Job, JobKind, JobResult } from "../../db/jobs.js";
import type { Vault } from "../../db/vault.js";
import type { StoredLog } from "../../engine/store/task-log.js";
import type { TaskReader } from "../../engine/store/task-reader.js";
import { LIGHT_BYTES, TaskView } from "../../engine/store/task-view.js";
import type { TaskRow } from "../../engine/types.js";
import type { Outbound } from "../../outbound/outbound.js";
import { type BackoffLimits, backoff } from "../../protocol/backoff.js";
import { type LazyText, type Outgoing, outweighs, piecesOfText, type Room } from "../../protocol/lazy.js";
import { jsonOf, lazyJsonOf } from "../../protocol/lazy-json.js";
import { eventOf } from "../../protocol/log.js";
import type { ProtocolVersion, Task } from "../../protocol/types.js";
import { taskToV03 } from "../../protocol/v03/encode.js";
import type { PushSettings } from "./config.js";
import {
  type DeliveryState,
  KEY_REVOKED,
  type NextDelivery,
  type Receiver,
  type WebhookStore,
} from "./webhook-store.js";

interface Notification {
  contentType: string;
  body: string | LazyText;
}

/** Makes one task's notifications from its log. Asked in order, it folds each entry once. */
class Notifications {
  #view: TaskView | undefined;

  constructor(
    private readonly log: StoredLog,
    private readonly contextId: string,
  ) {}

  /** v1.0 sends what a stream would (§4.3.3); v0.3 sends the task as it was after the entry. */
  async at(seq: number, version: ProtocolVersion, room: Room): Promise<Notification> {
    if (version === "0.3")
      return { contentType: "application/json", body: jsonOf(taskToV03(await this.#task(seq, room))) };
    const { log, contextId } = this;
    const event = eventOf(log.taskId, contextId, await log.entry(seq, room)) ?? { task: await this.#task(seq, room) };
    const body = outweighs(event, LIGHT_BYTES) ? lazyJsonOf(event) : JSON.stringify(event);
    return { contentType: "application/a2a+json", body };
  }

  async #task(seq: number, room: Room): Promise<Outgoing<Task>> {
    if (!this.#view || this.#view.seq > seq) this.#view = new TaskView(this.log, this.contextId);
    await this.#view.readUpTo(seq, room);
    return this.#view.task();
  }
}

async function* bytesOf(text: string | LazyText, room: Room): AsyncGenerator<Buffer> {
  for await (const piece of piecesOfText(text, room)) {
    yield Buffer.from(piece);
    if (typeof text !== "string") await new Promise(setImmediate);
  }
}

const RETRY: BackoffLimits = { firstMs: 1000, longestMs: 15 * 60_000 };
/** A webhook with a long backlog then goes to the back of the queue, behind others that wait for its endpoint. */
const RUN_MS = 2000;
/** The connections that origins compete for. As many again are for origins that have none. */
const SHARED = 1024;
/** For one URL without its query. */
const PER_ENDPOINT = 32;

interface Failure {
  error: string;
  /** The receiver's `Retry-After`. */
  waitMs?: number;
}

const REVOKED: Failure = { error: KEY_REVOKED };

interface SenderOptions {
  store: WebhookStore;
  tasks: TaskReader;
  memory: MemoryBudget;
  outbound: Outbound;
  vault: Vault;
  settings: PushSettings;
  log: Logger;
}

/** §4.3.3 */
function credentialHeaders({ token, authentication }: Receiver): Record<string, string> {
  return {
    ...(authentication?.credentials && { authorization: `${authentication.scheme} ${authentication.credentials}` }),
    ...(token && { "x-a2a-notification-token": token }),
  };
}

export function retryPause(earlierAttempts: number, askedMs = 0): number {
  return Math.max(backoff(earlierAttempts, RETRY), Math.min(askedMs, RETRY.longestMs));
}

/**
 * A webhook's job, which sends its deliveries one after another, so they arrive in order however many nodes there are.
 * An attempt is recorded after it was made: a crash repeats it, and never skips it.
 */
export class WebhookSender implements JobKind {
  readonly atOnce: number = 2 * SHARED;
  readonly #key: Buffer | undefined;

  constructor(private readonly options: SenderOptions) {
    const { secret } = options.settings;
    this.#key = secret ? Buffer.from(secret.replace(/^whsec_/, ""), "base64") : undefined;
  }

  /**
   * So that receivers which never answer cannot take every connection, an origin may hold a third as many as are left:
   * 256 when it is alone, and fewer as others crowd in.
   */
  atOncePerKey(running: number): [origin: number, endpoint: number] {
    return [Math.max(1, (SHARED - running) / 3), PER_ENDPOINT];
  }

  async run(job: Job, signal: AbortSignal): Promise<JobResult | undefined> {
    const { store, tasks, memory, settings, log } = this.options;
    const until = performance.now() + RUN_MS;
    let row: TaskRow | undefined;
    let notifications: Notifications | undefined;
    for (;;) {
      const delivery = await store.nextDelivery(job.id);
      if (!delivery) return undefined;
      const { id, task, seq, version, attempts, age } = delivery;
      row ??= await tasks.row(undefined, task);
      notifications ??= new Notifications(tasks.logOf(task), row.context);
      const source = notifications;
      const send = async (room: Room): Promise<Failure | undefined> =>
        this.#post(delivery, await source.at(seq, version, room), room, signal);
      const failure = delivery.revoked ? REVOKED : await new ReaderMemory(memory, row.owner).during(send, signal);
      // An attempt that this node cut short says nothing about the receiver.
      signal.throwIfAborted();
      const error = failure?.error ?? null;
      const record = (state: DeliveryState): Effect => {
        return (tx) => store.recordAttempt(tx, id, state, error);
      };
      const left = settings.retryFor - age;
      if (failure && failure !== REVOKED && left > 0) {
        return { againInMs: Math.min(retryPause(attempts, failure.waitMs), left), effect: record("pending") };
      }
      if (failure) log.warn({ task, delivery: id, error }, "Gave up a push notification");
      const effect = record(failure ? "failed" : "delivered");
      if (delivery.last) return { effect };
      if (performance.now() > until) return { againInMs: 0, effect };
      if (!(await job.commit(effect))) return { againInMs: 0 };
    }
  }

  async #post(
    delivery: NextDelivery,
    { contentType, body }: Notification,
    room: Room,
    signal: AbortSignal,
  ): Promise<Failure | undefined> {
    const { vault, outbound, settings } = this.options;
    // The same for every attempt, so that a receiver can tell a repeat.
    const id = `msg_${delivery.webhook}_${delivery.seq}`;
    const timestamp = Math.floor(Date.now() / 1000);
    // The signature of Standard Webhooks. It and the length come before the body, so a large one is made twice.
    const hmac = this.#key && createHmac("sha256", this.#key).update(`${id}.${timestamp}.`);
    let length = 0;
    for await (const bytes of bytesOf(body, room)) {
      hmac?.update(bytes);
      length += bytes.length;
    }
    try {
      const receiver = vault.open<Receiver>(delivery.sealed);
      const headers = {
        "content-type": contentType,
        "content-length": `${length}`,
        "webhook-id": id,
        "webhook-timestamp": `${timestamp}`,
        ...(hmac && { "webhook-signature": `v1,${hmac.digest("base64")}` }),
        ...credentialHeaders(receiver),
      };
      const content = typeof body === "string" ? { body } : { body: bytesOf(body, room), duplex: "half" as const };
      const request = { method: "POST", headers, ...content, signal, timeoutMs: settings.timeout };
      const response = await outbound.fetch(receiver.url, request);
      // Only the status counts, so a body that is huge or never ends costs nothing.
      await response.body?.cancel().catch(() => {});
      if (response.ok) return undefined;
      const waitMs = Number(response.headers.get("retry-after")) * 1000 || undefined;
      return { error: `The receiver answered HTTP ${response.status}.`, waitMs };
    } catch (error) {
      return { error: (error as Error).message };
    }
  }
}
