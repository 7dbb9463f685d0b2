import type { Readable } from "node:stream";
import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Release } from "../capacity/memory-budget.js";
import type { Effect } from "../db/database.js";
import type { Lazy, Outgoing } from "../protocol/lazy.js";
import type { Answerer, Lineage, Origin } from "../protocol/log.js";
import type { Artifact, Message, Metadata, Part, StreamResponse, Task } from "../protocol/types.js";
import type { Scope, TaskRow } from "./store/task-row.js";

export { detailsOf, type Scope, type TaskRow } from "./store/task-row.js";

/** An artifact as v1.0 JSON. Without an id it gets one. */
export type ArtifactInput = Omit<Artifact, "artifactId"> & { artifactId?: string };

/** Milliseconds, or a duration with its unit, such as `"30s"` or `"2d"`. */
export type Duration = number | string;

type Json = string | number | boolean | null | undefined | Json[] | { [key: string]: Json };

/** What JSON keeps of a value, and so what a step gives back. */
export type Stored<T> = unknown extends T
  ? T
  : T extends Json
    ? T
    : T extends { toJSON(): infer Converted }
      ? Stored<Converted>
      : T extends ReadonlyMap<unknown, unknown> | ReadonlySet<unknown> | RegExp
        ? Record<string, never>
        : T extends ((...args: never) => unknown) | symbol
          ? undefined
          : T extends object
            ? { [Key in keyof T]: Stored<T[Key]> }
            : T;

export interface Answer<Data = unknown> {
  text: string;
  /** Its data part, after the question's schema. */
  data: Data;
  message: Message;
  /** Who answered. The server sets it. */
  by: Answerer;
}

export interface WaitOptions {
  /** Rejects with an error named `TimeoutError`. Without it, the task fails after `tasks.inputTimeout`. */
  timeout?: Duration;
  /** Aborting it withdraws the wait, which rejects with an error named `AbortError`. */
  signal?: AbortSignal;
}

export interface AskOptions extends WaitOptions {
  /** The question is known by this and not by its words, which may then change. */
  id?: string;
  /** Only someone with this role, or with one of these, may answer. That binds the task's caller and admins too. */
  from?: string | readonly string[];
  /** With `from`, those who may not answer though they have the role, such as `task.caller` or an earlier `answer.by`. */
  except?: { id: string } | readonly { id: string }[];
  /** A child's question that this one passes on. It takes the place of `from` and `except`, if it has them. */
  relay?: Message;
  /** Enter its answer in the audit log, also if the task's own caller gives it. */
  audit?: boolean;
  /** Ask for credentials: the state is AUTH_REQUIRED in place of INPUT_REQUIRED. */
  auth?: boolean;
  /** Keep the handler in memory while it waits, for work that cannot be replayed, such as a child process. */
  hold?: boolean;
  /** Merged into the task's metadata. */
  metadata?: Metadata;
  /** The metadata of the question's own message, where A2A's extensions look. A relayed question keeps its own. */
  messageMetadata?: Metadata;
}

export interface StepAttempt {
  /** The same in every attempt of this step, and in no other step. */
  idempotencyKey: string;
  /** Whether the function has been called before, and so may have had its effect. */
  retried: boolean;
  /** From 1. An attempt that a crash cut off is made again under its number. */
  attempt: number;
  /** Aborts on the step's timeout, and when the task ends or moves to another run. */
  readonly signal: AbortSignal;
}

export type Undo<Result> = (result: Result, attempt: Omit<StepAttempt, "retried">) => unknown;

export interface StepOptions<Result> {
  /** Doubles the delay after each failure. By default 3 attempts, from 1s up to 1h. A `SkillError` is not retried. */
  retry?: { attempts?: number; delay?: Duration; maxDelay?: Duration };
  /** Of each attempt, which then fails with an error named `TimeoutError`. */
  timeout?: Duration;
  /** At most `max` steps with this name run at once, over all tasks and nodes. */
  limit?: { name: string; max: number };
  /** Gets the step's result if the task is canceled or fails. */
  undo?: Undo<Result>;
  /** Tells apart steps of one name in parallel branches. */
  id?: string | number;
}

/** A message to another agent. With `taskId` it answers the question of an earlier call. */
export type ChildMessage = string | (Partial<Message> & { parts: Part[] });

export interface CallOptions {
  /** Put the child's questions to this task's caller, and return only once the child has ended. */
  relay?: boolean;
  /** This task's timeout stands still meanwhile, so only the child's own limits the call. */
  holdTimeout?: boolean;
}

export interface ChildResult {
  /** The child as it ended, or as it stopped to ask a question. */
  task: Task;
  /** The text of its artifacts, or else of its status message. */
  text: string;
  /** The first data part of its artifacts. */
  data: unknown;
}

export interface Child {
  id: string;
  /** Waits for its end, in any final state, whoever answers its questions. */
  result(): Promise<ChildResult>;
  /** Its events from the first to the last. They are not recorded, so they can be read only inside a step. */
  updates(): AsyncIterable<StreamResponse>;
  /**
   * Answers as this task's caller, or as the `by` of an answer that this task has had.
   * With `metadata.inReplyTo`, it does nothing if that question has closed.
   */
  answer(message: ChildMessage, options?: { by?: Answerer }): Promise<void>;
  /** Does nothing to a child that has ended. */
  cancel(): Promise<void>;
}

/** JSON that lasts for this caller's context. */
export interface ContextState {
  get<T = unknown>(key: string): Promise<T | undefined>;
  /** The last write wins. `undefined` deletes the key. */
  set(key: string, value: unknown): Promise<void>;
  /** Atomic, and gives the new value. `change` is called again if another task writes first. */
  update<T>(key: string, change: (value: T | undefined) => T | Promise<T>): Promise<T>;
}

export type TaskLog = Record<"debug" | "info" | "warn" | "error", (message: string, fields?: unknown) => void>;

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

type FileContent = string | Uint8Array | Iterable<string | Uint8Array> | AsyncIterable<string | Uint8Array>;

/** A function is called only if the file has to be written, and so not in a replay. */
export type FileSource = FileContent | (() => FileContent | Promise<FileContent>);

export type FileAbout = Pick<Part, "filename" | "mediaType">;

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
  step<T>(
    name: string,
    fn: (attempt: StepAttempt) => T | Promise<T>,
    options?: StepOptions<Stored<T>>,
  ): Promise<Stored<T>>;
  /** Waits for the answer of the caller, or of someone with the role in `from`. With a schema, one whose data part does not fit is refused. */
  ask<Data = unknown>(
    textOrParts: string | Part[],
    options?: AskOptions & { schema?: StandardSchemaV1<unknown, Data> },
  ): Promise<Answer<Data>>;
  /** Waits for a duration or until a date, through restarts and with no memory taken. */
  sleep(time: Duration | Date, options?: Pick<WaitOptions, "signal">): Promise<void>;
  /** Gives the JSON of the next callback with this name. One that came early has been kept. */
  waitFor<Data = unknown>(
    name: string,
    options?: WaitOptions & { schema?: StandardSchemaV1<unknown, Data> },
  ): Promise<Data>;
  /** An unguessable URL that takes one POST of a callback with this name, with no key. */
  callbackUrl(name: string): Promise<string>;
  /** Runs a child task with the caller's rights, until it ends or asks. A cancel reaches it. */
  call(agentId: string, message: ChildMessage, options?: CallOptions): Promise<ChildResult>;
  /** Starts a child task with the caller's rights, and does not wait for it. A `messageId` is its idempotency key. */
  spawn(agentId: string, message: ChildMessage): Promise<Child>;
  /**
   * The earlier turns of this caller's context, oldest first: the newest 100, or `limit`.
   * With `ids`, those of these tasks that are the caller's own, from any context or agent.
   * With `excerpt` too, an artifact ends with the chunk that takes its text past so many characters, and `steps` is empty.
   */
  history(options?: { limit?: number; ids?: readonly string[]; excerpt?: number }): Promise<Turn[]>;
  /** A stream of an inline or stored file's bytes. It fetches no other URL. */
  file(part: Part): Readable;
  /** In bytes. Undefined for a part that is no inline or stored file. */
  fileSize(part: Part): Promise<number | undefined>;
  /** Streams a file into the store, and gives the part that names it. A replay gets the same part. */
  saveFile(source: FileSource, about?: FileAbout): Promise<Part>;
  /** Inside a step, calls `work` with the parts' stored files inline, once the memory budget has room for them. */
  withFiles<T>(parts: readonly Part[], work: (parts: Part[]) => T | Promise<T>): Promise<T>;
  state: ContextState;
  /** False in a task that had passed this point before the call was added, and else true. */
  patched(name: string): Promise<boolean>;
  /** Sets what follows the reason if the task fails from now on, by a timeout too: what it has done that stands. */
  ifFailed(text: string): void;
  /** Sets labels to search by. Null takes one away. */
  label(pairs: Record<string, string | number | boolean | null | undefined>): void;
  /** Writes to the server's log and the task's timeline. A replay repeats no line. */
  log: TaskLog;
}

/**
 * Makes a model's call an operation, unless it is inside a step. `perform` must not reject. A replay gives its result
 * to `replayed` at once, for what was streamed before the call ended, and resolves with it in its turn.
 */
export type ModelRecorder = <T>(
  name: string,
  input: unknown,
  /** It calls `streams` when the handler first gets something of it. */
  perform: (streams: () => void) => Promise<T>,
  replayed: (result: T) => void,
) => Promise<T>;

/** The task as a handler gets it, the same in every replay. */
export interface RunTask extends Scope {
  id: string;
  contextId: string;
  skill: string;
  message: Message;
  origin: Origin;
  retry?: Lineage;
}

export interface HandlerResult {
  /** One last `write`. */
  text?: string;
  artifacts?: ArtifactInput[];
  metadata?: Metadata;
  message?: string | Part[];
  direct?: boolean;
}

export interface Handler {
  /** Names this code. Any other load of the skill has another. */
  code: string;
  resumable: boolean;
  timeoutMs: number | undefined;
  concurrency?: { max: number; by?(task: RunTask): Promise<string>; throughWaits?: boolean };
  run(task: RunTask, ctx: RunContext, record: ModelRecorder): Promise<HandlerResult>;
}

/** Makes an attempt on the store, and again after an outage, for as long as there is reason to. */
export type Patience = <T>(attempt: () => Promise<T>) => Promise<T>;

export interface FoundFile {
  size: number;
  read(patiently: Patience): AsyncIterable<Buffer>;
}

export interface FileSaving {
  owner: string;
  name: string | undefined;
  /** `place` is the same whenever the task's code comes to this save again. */
  by: { task: string; place: string; epoch: number };
  patiently: Patience;
  /** Gives the file up, even if its source never says another word. */
  signal: AbortSignal;
}

/** The files that parts name by URL. */
export interface StoredFiles {
  /** Only one that this owner may read. */
  find(url: string, owner: string): Promise<FoundFile | undefined>;
  /** Gives the file's path on this server. */
  save(saving: FileSaving, source: AsyncIterable<Uint8Array>): Promise<string>;
}

/** Puts spans around a task's work. */
export interface Tracer {
  /** Begins a span that lasts until the task ends or only waits. */
  run<T>(task: RunTask, signal: AbortSignal, work: () => T): T;
  step<T>(task: RunTask, name: string, work: () => T | Promise<T>): Promise<T>;
  /** Of the span that is running. */
  traceparent(): string | undefined;
}

/** A message on its way in. */
export interface Submission extends Scope {
  skill: string;
  /** The task whose question it answers, where others start a task. */
  asked?: TaskRow;
  /** Who answers. */
  by?: Answerer;
  /** They come by a role alone, so they may answer only a question that names it, and learn nothing else of the task. */
  asApprover?: boolean;
  inReplyTo?: string;
  /** Gives further work that commits with an answer, from the row that has its question. */
  answered?(row: TaskRow): Effect[];
  message: Message & { taskId: string; contextId: string };
  origin: Origin;
  parent?: string;
  /** With `byKeyAlone`, a request with the same key is a repeat even if it says something else. */
  idempotency?: { digest: string; fingerprint: string; byKeyAlone: boolean };
  /** The hooks that join the task, each with the work that commits with this message. */
  joins: { hook: string; effect: Effect; labels?: boolean }[];
  /** The message and the origin are too large to copy or to write in one go. */
  large?: boolean;
  /** Counts the message against the memory budget, until the result is called. */
  keepMemory?(): Release;
}

/** `seq` is the SSE id: a subscription that names it goes on after this event. */
export interface NumberedEvent {
  seq: number;
  event: Outgoing<StreamResponse>;
}

/** A large event is lazy. Only in that, and in the task with which a stream begins, may anything else be. */
export type StreamItem = NumberedEvent | Lazy<NumberedEvent>;

/** A cursor on a task's log. A reader that stalls holds almost nothing, and catches up from the store. */
export interface EventStream {
  readonly taskId: string;
  /** The next events, at least one; or undefined at the end. Call it again only once it has settled. */
  next(): Promise<StreamItem[] | undefined>;
  /** Ends the stream, not the task. Every stream must be closed. */
  close(): void;
}
