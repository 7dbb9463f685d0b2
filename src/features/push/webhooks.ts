import { createHash } from "node:crypto";
import type { TaskHook } from "../../agents/call.js";
import type { Effect } from "../../db/database.js";
import type { Vault } from "../../db/vault.js";
import type { Engine } from "../../engine/engine.js";
import type { TaskReader } from "../../engine/store/task-reader.js";
import type { Scope } from "../../engine/store/task-row.js";
import type { Outbound } from "../../outbound/outbound.js";
import { OutboundError } from "../../outbound/outbound-error.js";
import { A2AError, invalidField } from "../../protocol/errors.js";
import { newId } from "../../protocol/ids.js";
import { defined } from "../../protocol/json.js";
import type { Limits } from "../../protocol/limits.js";
import { type Entry, setsStatus } from "../../protocol/log.js";
import type { ProtocolVersion, TaskPushNotificationConfig } from "../../protocol/types.js";
import type { PushConfigs } from "../../server/context.js";
import type { Receiver, WebhookRow, WebhookStore } from "./webhook-store.js";

type Config = TaskPushNotificationConfig;

const PUSH_HOOK = "push";

const digest = (text: string): string => createHash("sha256").update(text).digest("base64url").slice(0, 16);

/** What HTTP servers commonly take in one header. */
const MAX_LENGTH = 8192;

/** Refuses now what could never be sent. */
function checkReceiver({ url, token, authentication }: Receiver, path: string): void {
  const headerValues = {
    token,
    "authentication.scheme": authentication?.scheme,
    "authentication.credentials": authentication?.credentials,
  };
  for (const [field, value = ""] of Object.entries({ url, ...headerValues })) {
    if (value.length > MAX_LENGTH) throw invalidField(path + field, `Longer than ${MAX_LENGTH} characters`);
    if (field !== "url" && /[^ -~]/.test(value)) {
      throw invalidField(path + field, "It goes into an HTTP header, so it must be printable ASCII on one line");
    }
  }
}

/** The push notification configs of tasks (§3.1.7 to §3.1.10). */
export class Webhooks implements PushConfigs {
  constructor(
    private readonly store: WebhookStore,
    private readonly tasks: TaskReader,
    private readonly vault: Vault,
    private readonly outbound: Outbound,
    private readonly limits: Limits,
  ) {}

  /** A config with the id of an earlier one replaces it. */
  async create(scope: Scope, config: Config, version: ProtocolVersion, engine: Pick<Engine, "join">): Promise<Config> {
    if (!config.taskId) throw invalidField("taskId", "Required");
    const task = await this.tasks.row(scope, config.taskId);
    // v0.3 clients expect a config without an id to be the task's one config.
    const named = { ...config, taskId: task.id, id: config.id || (version === "0.3" ? task.id : newId()) };
    await engine.join(task, PUSH_HOOK, await this.prepare(named, version));
    return shown(named.taskId, named.id, named);
  }

  /** v0.3 may ask without an id, which arrives here as the task's and gives its first config. */
  async get(scope: Scope, { taskId, id }: { taskId: string; id: string }): Promise<Config> {
    const rows = await this.#rows(scope, taskId);
    const row = rows.find(({ name }) => name === JSON.stringify(id)) ?? (id === taskId ? rows[0] : undefined);
    if (row) return this.#open(row);
    throw new A2AError("TASK_NOT_FOUND", `Task ${taskId} has no push notification config "${id}".`);
  }

  async list(
    scope: Scope,
    { taskId, pageSize, pageToken }: { taskId: string; pageSize?: number; pageToken?: string },
  ): Promise<{ configs: Config[]; nextPageToken: string }> {
    const all = await this.#rows(scope, taskId);
    if (pageToken && !/^[\da-f-]{36}$/.test(pageToken)) {
      throw invalidField("pageToken", "Expected the nextPageToken of an earlier page");
    }
    const rest = all.filter(({ id }) => id > (pageToken ?? ""));
    const page = rest.slice(0, pageSize || undefined);
    const nextPageToken = page.length < rest.length ? (page.at(-1)?.id ?? "") : "";
    return { configs: page.map((row) => this.#open(row)), nextPageToken };
  }

  /** Also drops what was still to be delivered. Deleting twice is no error. */
  async delete(scope: Scope, { taskId, id }: { taskId: string; id: string }): Promise<void> {
    const task = await this.tasks.row(scope, taskId);
    await this.store.delete(task.id, JSON.stringify(id));
  }

  /** Checks a config, and gives the work that stores it under its task's lock. Errors name fields after `path`. */
  async prepare(config: Config & { taskId: string; id: string }, version: ProtocolVersion, path = ""): Promise<Effect> {
    const { store, vault, outbound, limits } = this;
    const { taskId, id, url, token, authentication } = config;
    if (id.length > limits.idLength)
      throw invalidField(`${path}id`, `Longer than limits.idLength (${limits.idLength})`);
    checkReceiver(config, path);
    await outbound.check(url).catch((error) => {
      throw error instanceof OutboundError ? invalidField(`${path}url`, error.message) : error;
    });
    const { origin, pathname } = new URL(url);
    const row: WebhookRow = {
      id: newId(),
      task: taskId,
      name: JSON.stringify(id),
      version,
      sealed: vault.seal({ url, token, authentication } satisfies Receiver),
      host: digest(origin),
      endpoint: digest(origin + pathname),
    };
    return async (tx) => {
      const others = (await store.list(taskId, tx)).filter(({ name }) => name !== row.name);
      if (others.length >= limits.pushConfigsPerTask) {
        const limit = `limits.pushConfigsPerTask (${limits.pushConfigsPerTask})`;
        throw new A2AError("INVALID_PARAMS", `The task has as many push configs as ${limit} allows. Delete one first.`);
      }
      await store.save(tx, row);
    };
  }

  async #rows(scope: Scope, taskId: string): Promise<WebhookRow[]> {
    return this.store.list((await this.tasks.row(scope, taskId)).id);
  }

  #open({ task, name, sealed }: WebhookRow): Config {
    return shown(task, JSON.parse(name), this.vault.open<Receiver>(sealed));
  }
}

/** Without the credentials, which can be set but never read. */
function shown(taskId: string, id: string, { url, token, authentication }: Receiver): Config {
  return defined({ id, taskId, url, token, authentication: authentication && { scheme: authentication.scheme } });
}

/** Whether the entry begins a task or a retry. Its notification is the whole task, with all that a retry has kept. */
const opens = ({ type }: Entry): boolean => type === "start" || type === "inherit";

/** Fills the outbox in the transaction of the events themselves. */
export function outboxHook(store: WebhookStore, configs: Webhooks): TaskHook {
  return {
    name: PUSH_HOOK,
    admit({ call, request, taskId, retryOf }) {
      if (retryOf) return store.copying(retryOf, taskId);
      const inline = request.configuration?.taskPushNotificationConfig;
      // The task's id as the default, so that a client which repeats its config with every answer is notified once.
      const named = inline && { ...inline, taskId, id: inline.id || taskId };
      return named && configs.prepare(named, call.version, "configuration.taskPushNotificationConfig.");
    },
    effectOf({ row, entries }) {
      const first = row.seq - entries.length + 1;
      const seqsOf = (sent: (entry: Entry) => boolean): number[] =>
        entries.flatMap((entry, index) => (opens(entry) || sent(entry) ? first + index : []));
      const seqs = {
        "1.0": seqsOf((entry) => entry.type === "artifact" || setsStatus(entry)),
        // Each v0.3 notification is the whole task, so one for every chunk would grow with the square of the output.
        "0.3": seqsOf(setsStatus),
      };
      return seqs["1.0"].length > 0 ? (tx) => store.queueDeliveries(tx, row.id, seqs) : undefined;
    },
    deleted: (tx, taskIds) => store.deleteOfTasks(tx, taskIds),
  };
}
