import type { Origin } from "../protocol/log.js";
import type { Artifact, Message, Metadata, Part, StreamResponse, Task } from "../protocol/types.js";
import type { Effect } from "../store/database.js";
import type { Scope } from "../store/task-row.js";

export type { Scope, TaskRow } from "../store/task-row.js";

/** An artifact as v1.0 JSON. Without an id it gets one. */
export type ArtifactInput = Omit<Artifact, "artifactId"> & { artifactId?: string };

export interface Answer {
  text: string;
  data: unknown;
  message: Message;
}

export interface AskOptions {
  /** Ask for credentials: the state is AUTH_REQUIRED in place of INPUT_REQUIRED. */
  auth?: boolean;
  /** Keep the handler alive while it waits, for work that cannot be replayed, such as a child process. */
  hold?: boolean;
  /** Merged into the task's metadata. */
  metadata?: Metadata;
}

/** An earlier task of the same caller in the same context. */
export interface Turn {
  /** The text of its first message. */
  text: string;
  /** The text of its `reply` artifact, or else of its final message. */
  reply: string;
  task: Task;
  /** The results of its finished steps, in order. */
  steps: { name: string; result: unknown }[];
}

/** What the engine gives a handler. */
export interface RunContext {
  /** Aborts on cancel and on timeout, and when another node takes the task over. */
  readonly signal: AbortSignal;
  /** Appends a chunk to the artifact named `reply`. It waits only when the store is behind. */
  write(text: string): Promise<void>;
  artifact(artifact: ArtifactInput, options?: { append?: boolean; lastChunk?: boolean }): Promise<void>;
  /** Sends a status message. `metadata` is merged into the task's. */
  progress(textOrParts: string | Part[], metadata?: Metadata): void;
  /**
   * Runs `fn` and stores its JSON result or its error; a replay gets that in place of running it.
   * A crash inside `fn` runs it again, with the same `idempotencyKey`, and `retried` is then true.
   */
  step<T>(name: string, fn: (step: { idempotencyKey: string; retried: boolean }) => T | Promise<T>): Promise<T>;
  /** Parks the task until the caller answers. The answer replays the handler, unless `hold` is set. */
  ask(textOrParts: string | Part[], options?: AskOptions): Promise<Answer>;
  /** The earlier turns of this caller's context, oldest first: the newest 100, or `limit`. */
  history(options?: { limit?: number }): Promise<Turn[]>;
}

/** The task as a handler gets it, the same in every replay. */
export interface RunTask extends Scope {
  id: string;
  contextId: string;
  skill: string;
  message: Message;
  origin: Origin;
}

export interface Outcome {
  /** One last `write`. */
  text?: string;
  artifacts?: ArtifactInput[];
  metadata?: Metadata;
  message?: string | Part[];
  direct?: boolean;
}

export interface Handler {
  resumable: boolean;
  timeoutMs: number | undefined;
  run(task: RunTask, ctx: RunContext): Promise<Outcome>;
}

/** A message on its way in. */
export interface Submission extends Scope {
  skill: string;
  /** Whether it answers its task's question, where others start the task. */
  answers: boolean;
  message: Message & { taskId: string; contextId: string };
  origin: Origin;
  parent?: string;
  idempotency?: { digest: string; fingerprint: string };
  /** The hooks that join the task, each with the work that commits with this message. */
  joins: { hook: string; effect: Effect }[];
}

/** `seq` is the SSE id: a subscription that names it goes on after this event. */
export interface NumberedEvent {
  seq: number;
  event: StreamResponse;
}

/** A cursor on a task's log. A reader that stalls holds almost nothing, and catches up from the store. */
export interface EventStream {
  readonly taskId: string;
  /** The next events, at least one; or undefined at the end. Call it again only once it has settled. */
  next(): Promise<NumberedEvent[] | undefined>;
  /** Ends the stream, not the task. Every stream must be closed. */
  close(): void;
}

/** Why `ctx.signal` aborted. After "moved", the task goes on in another run, so undo nothing remote. */
export class RunAborted extends Error {
  override readonly name: string = "AbortError";

  constructor(
    readonly why: "canceled" | "timeout" | "failed" | "moved",
    message: string,
  ) {
    super(message);
  }
}
