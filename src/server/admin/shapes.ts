// What the routes for tasks and agents answer with. The console compiles against these types.

import { z } from "zod";
import type { OperationKind, StoredError } from "../../protocol/log.js";
import { ENDERS, PHASES, TASK_STATES, WAIT_TYPES } from "../../protocol/states.js";
import type { AgentCard, Part, Task } from "../../protocol/types.js";

/** A part that was too large to show: text keeps its beginning, data becomes an `excerpt`, and a file keeps nothing. */
export interface ShownPart extends Part {
  /** The size of the whole content: characters of text or JSON, or bytes of a file. */
  clipped?: number;
  /** The data, without the ends of its long strings and lists. */
  excerpt?: unknown;
}

export interface ShownError extends StoredError {
  /** If any of it was left out, the characters of its whole JSON. */
  clipped?: number;
}

/** A value that the A2A specification describes, and that was checked on its way in. */
function fromProtocol<Value>(description: string): z.ZodType<Value, Value> {
  return z.any().describe(description);
}

export const taskState = z.enum(TASK_STATES);
const part = fromProtocol<ShownPart>("An A2A v1.0 Part. If it was cut short, `clipped` is its whole size.");

const waitingFor = z.object({
  type: z.enum([...WAIT_TYPES, "slot", "code", "undo"]),
  name: z.string().optional().describe("Of the question, the callback, the child's agent, the step or the limit"),
  until: z.string().optional().describe("When the wait ends by itself"),
  taskId: z.string().optional().describe("Of the child"),
  from: z.array(z.string()).optional().describe("The roles of which the answer to a question needs one"),
  reason: z.string().optional().describe("Why the code does not fit"),
});

export const taskSummary = z.object({
  id: z.string(),
  agent: z.string(),
  skill: z.string(),
  contextId: z.string(),
  owner: z.object({ id: z.string(), name: z.string() }).describe("Whom it belongs to"),
  parent: z.string().nullable(),
  retryOf: z.string().nullable().describe("The task whose retry it is"),
  retriedAs: z.string().nullable().describe("Its own retry"),
  state: taskState,
  phase: z.enum(PHASES),
  waitingFor: z.array(waitingFor).describe("The oldest 20 of what it waits for. Empty if it waits for nothing."),
  endedBy: z.enum(ENDERS).nullable().describe("Null until it ends, and for a task that ended under release 1"),
  labels: z.record(z.string(), z.string()),
  preview: z.string().nullable().describe("The beginning of its first message; null if that cannot be read now"),
  seq: z.number().describe("The number of its log's last entry"),
  crashes: z.number(),
  outputBytes: z.number(),
  createdAt: z.string(),
  updatedAt: z.string().describe("The time of its latest status"),
});

export const taskPage = z.object({
  tasks: z.array(taskSummary),
  totalSize: z.number().nullable().describe("Null with any filter but state, agent and owner"),
  nextPageToken: z.string().describe("Empty on the last page. A page before the last may be short."),
});

export const taskDetail = taskSummary.extend({
  task: fromProtocol<Task>("An A2A v1.0 Task"),
  cause: z.string().optional().describe("What the skill threw, where its caller was told only that it failed"),
  origin: z.object({
    dialect: z.string().optional(),
    traceparent: z.string().optional(),
    hops: z.number().optional(),
    account: z.string().optional(),
    extensions: z.array(z.string()).optional(),
  }),
});

const entry = z.object({ seq: z.number(), time: z.string() });
/** The log keeps no time for chunks. */
const untimed = entry.omit({ time: true });
const operation = entry.extend({
  key: z.string().describe("The same in all items of one operation"),
  name: z.string(),
});
const kind = fromProtocol<OperationKind>(
  "step, question, sleep, callback, call, spawn, child, model, history, state or file",
);
const error = fromProtocol<ShownError>(
  "Its name and message, and any fields, cause and errors. If it was cut short, `clipped` is its whole size.",
);

const droppedOperation = z.object({
  key: z.string(),
  kind,
  name: z.string(),
  finished: z.boolean().describe("Whether it has a result"),
  undo: z.boolean().describe("Whether it is a step whose undo has not run"),
  child: z.string().optional().describe("The task that it started, which is not canceled"),
});

export const resumeResult = z.object({
  id: z.string(),
  outcome: z
    .enum(["resumed", "paused", "pending", "woken"])
    .describe(
      "It has gone on, it still waits for code, or no node has finished trying it yet. One that asks a role is woken.",
    ),
  state: taskState,
  phase: z.enum(PHASES),
  reason: z.string().optional().describe("Why the code does not fit"),
  changes: z
    .object({
      kept: z.number().describe("How many results the code is known to use"),
      dropped: z.array(droppedOperation).describe("What the code has not come to"),
      final: z.boolean().describe("If false, each of those is still kept if the code comes to it later"),
      next: z.string().describe("What the task does first"),
    })
    .optional()
    .describe("With acceptChanges, unless the code fits as it is"),
});

export const timelineItem = z.discriminatedUnion("type", [
  entry.extend({ type: z.literal("start"), parts: z.array(part) }),
  entry.partial({ time: true }).extend({
    type: z.literal("answer"),
    parts: z.array(part),
    by: z.object({ id: z.string(), name: z.string(), roles: z.array(z.string()) }).optional(),
  }),
  entry.partial({ time: true }).extend({
    type: z.literal("status"),
    state: taskState,
    parts: z.array(part),
    paused: z.boolean().optional().describe("It says why the task paused"),
    quiet: z.boolean().optional().describe("It came while a question was shown, so no caller saw it"),
  }),
  operation
    .extend({ type: z.literal("begin"), kind, until: z.string().optional() })
    .describe("The start of a sleep or of a wait for a callback, or of a step that has no result yet"),
  operation.extend({
    type: z.literal("step"),
    durationMs: z.number(),
    result: part.optional(),
    error: error.optional(),
  }),
  operation
    .extend({ type: z.literal("result"), kind, result: part.optional(), error: error.optional() })
    .describe("The end of an operation that is no step"),
  operation.extend({ type: z.literal("retry"), error, until: z.string().describe("When the next attempt is due") }),
  entry.extend({ type: z.literal("callback"), name: z.string(), data: part.optional(), by: z.string().optional() }),
  entry.extend({ type: z.literal("drop"), name: z.string() }).describe("A question was replaced by one in new words"),
  entry
    .extend({ type: z.literal("accept"), by: z.string(), reason: z.string(), dropped: z.array(droppedOperation) })
    .describe("An operator let the task go on with code that did not fit"),
  operation.extend({ type: z.literal("keep") }).describe("The accepted code was given this earlier result"),
  entry.extend({ type: z.literal("patch"), name: z.string(), patched: z.boolean() }),
  entry.extend({ type: z.literal("label"), labels: z.record(z.string(), z.string().nullable()) }),
  entry.extend({
    type: z.literal("log"),
    level: z.enum(["debug", "info", "warn", "error"]),
    message: z.string(),
    fields: z.record(z.string(), z.unknown()).optional(),
    server: z.boolean().describe("Errand says this, and not the skill"),
  }),
  operation.extend({
    type: z.literal("undo"),
    outcome: z.enum(["undone", "failed", "given-up", "unknown", "blocked"]),
    error: error.optional(),
  }),
  entry.extend({ type: z.literal("recovery"), cause: z.enum(["crash", "handover"]) }),
  untimed.extend({
    type: z.literal("artifact"),
    artifactId: z.string(),
    name: z.string().optional(),
    append: z.boolean().describe("Whether its first chunk adds to what came before"),
    restored: z.boolean().describe("Whether it takes back the output of a step that runs again"),
    chunks: z.number(),
    excerpt: z.string().describe("The beginning of its text"),
  }),
]);

export const timelinePage = taskSummary.pick({ phase: true, waitingFor: true, retriedAs: true }).extend({
  items: z.array(timelineItem).describe("Each is one entry of the log, or a run of chunks of one artifact"),
  lastSeq: z.number().describe("The `after` of the next page"),
  more: z.boolean().describe("Whether the log goes on past `lastSeq` already"),
});

const outcomes = z.object({
  completed: z.number(),
  failed: z.number(),
  rejected: z.number(),
  canceled: z.number(),
  p50Ms: z.number().nullable().describe("From start to end of the completed tasks, to two digits"),
  p95Ms: z.number().nullable(),
});

export const overview = z.object({
  bucketMs: z.number(),
  now: z.object({ running: z.number(), waiting: z.number() }).describe("Tasks that have not ended, of any age"),
  total: outcomes,
  buckets: z.array(outcomes.extend({ start: z.string() })),
  agents: z.array(outcomes.extend({ id: z.string() })),
});

export type TaskSummary = z.output<typeof taskSummary>;
export type TaskPage = z.output<typeof taskPage>;
export type TaskDetail = z.output<typeof taskDetail>;
export type ResumeResult = z.output<typeof resumeResult>;
export type TimelineItem = z.output<typeof timelineItem>;
export type TimelinePage = z.output<typeof timelinePage>;
export type Outcomes = z.output<typeof outcomes>;
export type Overview = z.output<typeof overview>;

const agentSummary = z.object({
  id: z.string(),
  kind: z.string(),
  name: z.string(),
  description: z.string(),
  url: z.string(),
  cardUrl: z.string(),
  source: z.enum(["config", "api"]),
  enabled: z.boolean(),
  review: z.enum(["pending", "approved", "suspended"]).describe("It can be called while enabled and approved"),
  skills: z.array(z.string()).describe("The ids of its skills, the hidden ones too"),
  defaultSkill: z.string().nullable(),
  requiresRole: z.array(z.string()).describe("The roles of which a caller needs one; empty if none is needed"),
  calls: z.array(z.string()).describe("The ids of the agents that are its tools"),
  pricing: z
    .object({
      model: z.enum(["per_call", "per_use", "free"]),
      amount: z.string().optional(),
      maxAmount: z.string().optional().describe("Of a price per_use"),
      margin: z.number().optional().describe("Of a price per_use, as a fraction of the model's cost"),
      currency: z.string().optional(),
    })
    .nullable(),
});

export const agentList = z.object({
  agents: z.array(agentSummary),
  deleted: z
    .array(agentSummary.pick({ id: true, name: true }))
    .describe("Tasks, keys and the ledger still refer to these"),
});

export const agentDetail = agentSummary.extend({
  card: fromProtocol<AgentCard>("Its extended A2A v1.0 card, unsigned"),
});

export type AgentSummary = z.output<typeof agentSummary>;
export type AgentList = z.output<typeof agentList>;
export type AgentDetail = z.output<typeof agentDetail>;
