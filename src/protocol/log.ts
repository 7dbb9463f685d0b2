// A task is an append-only log of these entries, numbered from 1. This is the stored format.
// Each `time` and `until` is in milliseconds since 1970, by the database's clock.

import type {
  Artifact,
  Caller,
  Message,
  Metadata,
  SendMessageRequest,
  StreamResponse,
  TaskState,
  TaskStatus,
} from "./types.js";

/** How a task was asked for: all that a replay on another node needs beside the first message. */
export interface Origin {
  /** As they were when the task began. Release 1 stored no roles, so read it with `callerOf`. */
  caller: Omit<Caller, "roles" | "credential"> & Partial<Pick<Caller, "roles">>;
  /** The request's metadata. */
  metadata?: Metadata;
  /** The request's configuration, without its webhook. */
  configuration?: Omit<NonNullable<SendMessageRequest["configuration"]>, "taskPushNotificationConfig">;
  /** The address at which the caller reached this host. */
  baseUrl?: string;
  /** The extensions that the caller activated. */
  extensions?: string[];
  /** Names the dialect that made the task; only that dialect gives it a meaning. */
  dialect?: string;
  /** A dialect's own form of the request, for `task.input`. */
  input?: unknown;
  traceparent?: string;
  /** How many agents the request has passed through. */
  hops?: number;
  /** The credit account to charge in place of the caller's own. */
  account?: string;
  /** The agent's price when the task began, if that was by use. */
  usePrice?: UsePrice;
}

export interface UsePrice {
  /** A decimal string. */
  maxAmount: string;
  /** What is added to the model's cost, as a fraction of it. */
  margin: number;
}

/** A copy, which a skill may change. */
export const callerOf = ({ caller }: Origin): Caller => ({ ...caller, roles: [...(caller.roles ?? [])] });

export const storedCaller = ({ id, name, admin, roles, agent, user }: Caller): Origin["caller"] => ({
  id,
  name,
  admin,
  roles,
  ...(agent !== undefined && { agent }),
  ...(user !== undefined && { user }),
});

/** What a retry knows of the tasks before it. */
export interface Lineage {
  /** Their ids, the first task's first. */
  earlier: string[];
  /** For the key of each step that was undone, the id of the retry that gave it new idempotency keys. */
  renewed: Record<string, string>;
  /** For the id of each child that has been retried, that of its latest retry. */
  children: Record<string, string>;
  /** The task before it began under release 1, which did not record that a step had begun. */
  release1?: boolean;
}

export interface StartEntry {
  type: "start";
  /** Absent in a task that release 1 began. */
  format?: 2;
  origin: Origin;
  message: Message;
  timestamp: string;
  retry?: Lineage;
}

export interface StatusEntry {
  type: "status";
  status: TaskStatus;
  /** Merged into the task's metadata. */
  metadata?: Metadata;
  /** The key of the question that this status shows. */
  ask?: string;
  /** When that question closes. */
  until?: number;
  /** That question was shown before a pause, and is in the history already. */
  again?: boolean;
  /** The key of the step that reported it. */
  step?: string;
  /** It was reported while a question was shown, which it does not replace. Only its metadata counts. */
  quiet?: boolean;
  /** It says why the task is paused. */
  paused?: boolean;
  /** The status message may stand in place of the task. */
  direct?: boolean;
  /** What the skill threw, as the log has it. It is for operators, and no caller sees it. */
  cause?: string;
  /** The keys of the operations whose errors the skill threw on, as they were or as causes of its own. */
  thrownBy?: string[];
}

export interface ArtifactEntry {
  type: "artifact";
  artifact: Artifact;
  append?: boolean;
  lastChunk?: boolean;
  /** The key of the step that wrote it. */
  step?: string;
  /** For output that came from outside the handler, the key of the only running step, whose listener may have written it. */
  beside?: string;
  /** Takes back the output of a step that is to run again. */
  restored?: boolean;
  /** More entries follow before the artifact is restored. */
  partial?: boolean;
}

export type OperationKind =
  "step" | "question" | "sleep" | "callback" | "call" | "spawn" | "child" | "model" | "history" | "state" | "file";

/** Says which operation an entry is about. A key is its name and occurrence, below its step's key: `plan#1/model#2`. */
export interface OperationName {
  key: string;
  name: string;
}

/** The handler has started an operation. */
export interface BeginEntry extends OperationName {
  type: "begin";
  kind: OperationKind;
  time: number;
  /** Outside any step, how many results the handler had been given by then. */
  after?: number;
  /** A digest of its arguments, which tells it from others of its name. */
  hint?: string;
  /** The end of a sleep, or of a wait's own timeout. */
  until?: number;
  /** The step has an undo. */
  undo?: boolean;
  /** The step has a limit, so its function runs only after an `attempt`. */
  limited?: boolean;
  /** It is not stored, but worked out from a log of release 1, and may have begun earlier. */
  inferred?: boolean;
}

export interface StoredError {
  name: string;
  message: string;
  /** The error's own JSON properties, such as `code`. */
  fields?: Metadata;
  cause?: StoredError;
  /** Those of an `AggregateError`. */
  errors?: StoredError[];
}

/** How an operation came out. */
export interface Outcome {
  result?: unknown;
  error?: StoredError;
  /** The number of the answer or callback that is its result. */
  arrival?: number;
}

/** The result of a step or of `ctx.call`. */
export interface StepEntry extends OperationName, Outcome {
  type: "step";
  started: number;
  ended: number;
  /** It has an undo, and may have had its effect despite its error: it was aborted, or its result could not be stored. */
  doubtful?: boolean;
}

/** The result of any other operation. */
export interface ResultEntry extends OperationName, Outcome {
  type: "result";
  kind: OperationKind;
  time: number;
}

/** A step's function is about to run. The first attempt of a step without a limit needs no such entry. */
interface AttemptEntry extends OperationName {
  type: "attempt";
  time: number;
}

/** A step's attempt has failed, and the next is due at `until`. */
export interface RetryEntry extends OperationName {
  type: "retry";
  time: number;
  error: StoredError;
  /** As of a step's result. */
  doubtful?: boolean;
  until: number;
}

/** The child of a `ctx.call` has taken its message. The call waits for what follows the child's entry `seq`. */
export interface SentEntry {
  type: "sent";
  key: string;
  child: string;
  seq: number;
}

/** A question and its answer no longer count, since the handler now asks in other words. */
interface DropEntry extends OperationName {
  type: "drop";
  time: number;
}

/** An operation that the new code had not come to when an operator accepted that code. */
export interface DroppedOperation extends OperationName {
  kind: OperationKind;
  /** It has a result. */
  finished: boolean;
  /** It is a step whose undo has not run. */
  undo: boolean;
  /** The task that it started. */
  child?: string;
}

/** An operator lets the task go on with code that has left the path of its log. */
export interface AcceptEntry {
  type: "accept";
  by: string;
  /** Why the code did not fit. */
  reason: string;
  /** So many results keep their places. Each later one counts again only after a `keep`. */
  results: number;
  /** The keys of the operations that no replay waits for, until the handler `reach`es them. */
  detached: string[];
  /** Those of them that the operator was shown. */
  dropped: DroppedOperation[];
  time: number;
}

/** Ends what a retry has copied from the task before it. What it has not copied is to run again. */
interface InheritEntry extends Pick<AcceptEntry, "by" | "results" | "detached" | "time"> {
  type: "inherit";
  from: string;
}

/** The handler has started a detached operation. `after` takes the place of that in its `begin`. */
interface ReachEntry extends OperationName {
  type: "reach";
  after: number;
}

/** A result from before an `accept` has its place here. */
interface KeepEntry extends OperationName {
  type: "keep";
  time: number;
}

/** What `ctx.patched` gave. */
interface PatchEntry {
  type: "patch";
  name: string;
  patched: boolean;
  time: number;
}

export interface Answerer {
  id: string;
  name: string;
  roles: string[];
}

/** The answer to the question that was shown. Release 1 stored only its message. */
export interface AnswerEntry {
  type: "answer";
  message: Message;
  key?: string;
  by?: Answerer;
  time?: number;
}

export interface CallbackEntry {
  type: "callback";
  name: string;
  data: unknown;
  /** The name of the key that sent it. Absent if it came by its URL. */
  by?: string;
  time: number;
}

/** A child has asked a question, gone on from one, or ended, with its entry `seq`. */
export interface ChildEntry {
  type: "child";
  child: string;
  state: TaskState;
  seq: number;
  /** The id of its question. */
  question?: string;
  time: number;
}

/** A step that waits in line for its limit may now find room. */
interface VacancyEntry {
  type: "vacancy";
  key: string;
  time: number;
}

/** What others add to a task's log. Its run turns these into results, in the order of their times. */
export type Arrival = AnswerEntry | CallbackEntry | ChildEntry | VacancyEntry;

export interface LabelEntry {
  type: "label";
  /** Null takes a label away. */
  labels: Record<string, string | null>;
  /** The key of the step that set them. */
  step?: string;
  time: number;
}

export interface LineEntry {
  type: "line";
  level: "debug" | "info" | "warn" | "error";
  message: string;
  fields?: Metadata;
  /** The key of the step that logged it. */
  step?: string;
  /** Errand says this about the task, where other lines are the skill's own. */
  server?: boolean;
  time: number;
}

export interface UndoEntry extends OperationName {
  type: "undo";
  /** After `failed` it is tried again. `unknown` is for a step that may have had its effect, `blocked` for code that does not fit. */
  outcome: "undone" | "failed" | "given-up" | "unknown" | "blocked";
  error?: StoredError;
  time: number;
}

/** The run was cut off, and another takes the task over. */
export interface RecoveryEntry {
  type: "recovery";
  cause: "crash" | "handover";
  timestamp: string;
}

export type Entry =
  | StartEntry
  | StatusEntry
  | ArtifactEntry
  | BeginEntry
  | StepEntry
  | ResultEntry
  | AttemptEntry
  | RetryEntry
  | SentEntry
  | DropEntry
  | AcceptEntry
  | InheritEntry
  | ReachEntry
  | KeepEntry
  | PatchEntry
  | Arrival
  | LabelEntry
  | LineEntry
  | UndoEntry
  | RecoveryEntry;

export const isArrival = (entry: Entry): entry is Arrival =>
  entry.type === "answer" || entry.type === "callback" || entry.type === "child" || entry.type === "vacancy";

/** Whether observers see it as the task's new status. */
export const setsStatus = (entry: Entry): entry is StatusEntry => entry.type === "status" && !entry.quiet;

/** Entries that follow one another, the first of them numbered `seq`. */
export interface LogPage {
  seq: number;
  entries: Entry[];
}

/** What observers see of an entry. All but statuses and output stays private. */
export function eventOf(taskId: string, contextId: string, entry: Entry): StreamResponse | undefined {
  if (setsStatus(entry)) {
    const { status, metadata } = entry;
    return { statusUpdate: { taskId, contextId, status, ...(metadata && { metadata }) } };
  }
  if (entry.type === "artifact") {
    const { append = false, lastChunk = false } = entry;
    // The specification gives an artifact one part or more, also in an update that only closes or renames it.
    const artifact = entry.artifact.parts.length > 0 ? entry.artifact : { ...entry.artifact, parts: [{ text: "" }] };
    return { artifactUpdate: { taskId, contextId, artifact, append, lastChunk } };
  }
  return undefined;
}

export const setsLabels = (entry: Entry): entry is LabelEntry => entry.type === "label";
