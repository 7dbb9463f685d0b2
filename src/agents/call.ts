import type { Release } from "../capacity/memory-budget.js";
import type { Effect } from "../db/database.js";
import type { CommitHook, TaskRow } from "../engine/store/task-row.js";
import type { EventStream } from "../engine/types.js";
import type { ReplyShape } from "../protocol/address.js";
import type { Outgoing } from "../protocol/lazy.js";
import type { Origin } from "../protocol/log.js";
import type {
  Caller,
  GetTaskRequest,
  ListTasksRequest,
  ListTasksResponse,
  Message,
  ProtocolVersion,
  SendMessageRequest,
  SendMessageResponse,
  Task,
} from "../protocol/types.js";
import type { Agent } from "./agent.js";

export { endsTask } from "../engine/store/task-row.js";

/** What a binding knows of a request beside its v1.0 params. */
export interface Call extends Omit<Origin, "caller" | "metadata" | "configuration"> {
  caller: Caller;
  /** From `Dispatcher.reach`. */
  agent: Agent;
  version: ProtocolVersion;
  idempotencyKey?: string;
  lastEventId?: number;
  /** The most that the caller will pay for a new task, as it was written. */
  maxPrice?: string;
  /** For a message that names no context and no task. */
  contextId?: string;
  /** For a message that starts a task whose id has been given out already. */
  taskId?: string;
  /** Serves a guest in the place of the dispatcher. */
  operations?: TaskOperations;
  /** Only A2A's own bindings set it, since whatever translates a task expects its chunks. */
  replies?: ReplyShape;
  /** Who answers in the place of the caller. */
  answerer?: Pick<Caller, "id" | "name" | "roles" | "credential">;
  /** Where the request came from. Few need the address, so it is worked out only when asked for. */
  peer?: { via: "api" | "a2a" | "mcp" | "openai"; address(): string | undefined };
  /** The task that makes this call. */
  parent?: string;
  /** That task's agent may call this one, whatever the caller's own rights. */
  granted?: boolean;
  /** Goes on counting a large request's memory after it has been served, until the result is called. */
  keepMemory?(): Release;
  /**
   * Called only if a send has to wait, with the function that gives up the wait.
   * Call that when the caller hangs up. The task goes on.
   */
  onWait?(giveUp: () => void): void;
}

/** The task operations of A2A v1.0. */
export interface TaskOperations {
  send(call: Call, request: SendMessageRequest): Promise<Outgoing<SendMessageResponse>>;
  stream(call: Call, request: SendMessageRequest): Promise<EventStream>;
  get(call: Call, request: GetTaskRequest): Promise<Outgoing<Task>>;
  list(call: Call, request: ListTasksRequest): Promise<Outgoing<ListTasksResponse>>;
  cancel(call: Call, request: { id: string }): Promise<Outgoing<Task>>;
  subscribe(call: Call, request: { id: string }): Promise<EventStream>;
}

/** A message that has passed every check and is about to be stored. */
interface Admission {
  call: Call;
  request: SendMessageRequest;
  skill: string;
  taskId: string;
  contextId: string;
  /** Whether it answers a question, where others start a task. */
  answers: boolean;
  /** The task whose retry it is. The message is then that task's first. */
  retryOf?: string;
}

/** Joins tasks as their messages come in: credits, the context lock, webhooks. */
export interface TaskHook extends CommitHook {
  /** Its effect gives a new task a label, whose time the engine must then keep up. */
  readonly labels?: boolean;
  /**
   * To join the task, gives the work that commits with the message; the handler then starts only after that
   * commit. An `A2AError`, from here or from the effect, refuses the message and leaves nothing stored.
   */
  admit?(admission: Admission): Effect | undefined | Promise<Effect | undefined>;
  /** Gives the work that commits with an answer. `row` is locked, and still has the question. It may be asked again. */
  answered?(call: Call, row: TaskRow, answer: Message): Effect | undefined;
}
