// What a test sees of a task. It is read from the task's row and log each time that the server comes to rest.

import { detailsOf, type OpenWait, type Phase, type TaskRow } from "../engine/store/task-row.js";
import { wordRoles } from "../protocol/approvers.js";
import { TaskFold } from "../protocol/fold.js";
import { defined } from "../protocol/json.js";
import type { Entry, LineEntry, StoredError, UndoEntry } from "../protocol/log.js";
import { dataOf, textOf } from "../protocol/parts.js";
import { hasStopped, isParked, stateName } from "../protocol/states.js";
import type { Metadata, Part, Task } from "../protocol/types.js";
import type { Running } from "./steps.js";

/** A name, or more of a caller. Callers with one name are the same. */
export type TestCaller = string | { name: string; roles?: string[]; admin?: boolean };

/** A text, or a message's content. `parts` follow `text` and `data`. */
export type TestMessage<Data = unknown> = string | { text?: string; data?: Data; parts?: Part[]; metadata?: Metadata };

export interface TestWait {
  /** `step` and `undo` are for a function that was left running. */
  type: OpenWait["type"] | Running["type"];
  name?: string;
  until?: Date;
  /** The roles of which the answer to a question needs one. */
  from?: string[];
}

interface TaskFacts<Output = unknown> {
  readonly id: string;
  readonly contextId: string;
  readonly agent: string;
  readonly skill: string;
  readonly state:
    | "submitted"
    | "working"
    | "input-required"
    | "auth-required"
    | "completed"
    | "failed"
    | "canceled"
    | "rejected";
  readonly phase: Phase;
  /** The text of its artifacts, or else of the message with which it completed. */
  readonly text: string;
  /** The `data` that its handler returned, or else the first data part of its artifacts. */
  readonly data: Output | undefined;
  /** The question that it shows. */
  readonly question: string | undefined;
  /** Why it has failed, was rejected or is paused. It has what the skill threw, which a caller would not be told. */
  readonly error: string | undefined;
  readonly waitingFor: TestWait[];
  /** Those that have finished, in that order. */
  readonly steps: { name: string; attempts: number; result?: unknown; error?: StoredError }[];
  /** Each attempt to undo a step. */
  readonly undos: Pick<UndoEntry, "name" | "outcome" | "error">[];
  readonly labels: Record<string, string>;
  /** The lines of `ctx.log`, and Errand's own warnings about the task. */
  readonly logs: Pick<LineEntry, "level" | "message" | "fields">[];
  /** The task as an A2A caller gets it. */
  readonly json: Task;
}

/** Each method returns once the server has come to rest, and the facts are then up to date. */
export interface TestTask<Output = unknown> extends TaskFacts<Output> {
  /** The tasks that it has called or spawned. */
  readonly children: TestTask[];
  /** Answers its question, by default as its own caller. It rejects for someone whom `from` or `except` rules out. */
  answer(message: TestMessage, options?: { as?: TestCaller }): Promise<void>;
  callback(name: string, data?: unknown): Promise<void>;
  cancel(): Promise<void>;
  /** Retries it as an operator would, and gives the new task. */
  retry(): Promise<TestTask<Output>>;
  /** Moves the clock through its sleeps and retries, and gives its output. Unless it then completes, this throws and says why. */
  result(): Promise<{ text: string; data: Output }>;
}

export function factsOf(row: TaskRow, entries: readonly Entry[], running: readonly Running[]): TaskFacts {
  const { id, context: contextId, agent, skill, state, phase } = row;
  const fold = new TaskFold(id, contextId);
  const told: Pick<TaskFacts, "steps" | "undos" | "labels" | "logs"> = { steps: [], undos: [], labels: {}, logs: [] };
  const retries = new Map<string, number>();
  let cause: string | undefined;
  for (const entry of entries) {
    fold.add(entry);
    if (entry.type === "status") cause = entry.cause;
    else if (entry.type === "retry") retries.set(entry.key, (retries.get(entry.key) ?? 0) + 1);
    else if (entry.type === "step") {
      const { name, key, result, error } = entry;
      told.steps.push(defined({ name, attempts: (retries.get(key) ?? 0) + 1, result, error }));
    } else if (entry.type === "undo") {
      told.undos.push(defined({ name: entry.name, outcome: entry.outcome, error: entry.error }));
    } else if (entry.type === "line") {
      told.logs.push(defined({ level: entry.level, message: entry.message, fields: entry.fields }));
    } else if (entry.type === "label") {
      for (const [name, value] of Object.entries(entry.labels)) {
        if (value === null) delete told.labels[name];
        else told.labels[name] = value;
      }
    }
  }
  const json = fold.task();
  const { artifacts = [], status } = json;
  const said = textOf(status.message?.parts ?? []);
  const parts = artifacts.flatMap((artifact) => artifact.parts);
  const { waits = [], pause } = detailsOf(row);
  const failed = hasStopped(state) && state !== "TASK_STATE_CANCELED";
  return {
    ...{ id, contextId, agent, skill, phase, state: stateName(state) as TaskFacts["state"] },
    text: textOf(parts) || (state === "TASK_STATE_COMPLETED" ? said : ""),
    data: dataOf(artifacts.find(({ artifactId }) => artifactId === "result")?.parts ?? parts),
    question: isParked(state) ? said : undefined,
    error: failed ? (cause ?? said) : pause,
    waitingFor: [...(phase === "waiting" ? [] : running), ...waits].map(
      ({ type, name, until, from }: Omit<OpenWait, "type"> & Pick<TestWait, "type">) =>
        defined({ type, name, from, until: until === undefined ? undefined : new Date(until) }),
    ),
    ...told,
    json,
  };
}

function wordWait({ type, name, until, from }: TestWait): string {
  const quoted = JSON.stringify(name);
  const words: Record<TestWait["type"], string> = {
    question: `an answer to the question ${quoted}${from ? ` from someone with ${wordRoles(from)}` : ""}`,
    sleep: "the end of a sleep",
    callback: `the callback ${quoted}`,
    child: `a child at ${quoted}`,
    retry: `the next attempt of step ${quoted}`,
    limit: `a place under the limit ${quoted}`,
    step: `the function of step ${quoted} to return`,
    undo: `the undo of step ${quoted} to return`,
  };
  return `${words[type]}${until ? ` (until ${until.toISOString()})` : ""}`;
}

/** Says how a task stands, and what it and its children wait for. */
export function describeTask({ skill, state, phase, error, waitingFor, children }: TestTask): string {
  const task = `The task of "${skill}"`;
  if (phase === "paused") return `${task} is paused. ${error}`;
  if (phase === "ready") return `${task} waits for a slot.`;
  if (phase === "ended" && waitingFor.length === 0) return `${task} has ended (${state}).${error ? ` ${error}` : ""}`;
  const waits = waitingFor.map(wordWait).join(", and for ") || "its handler's own code, outside any step";
  const open = children.filter((child) => child.phase !== "ended");
  return [`${task} waits for ${waits}.`, ...open.map(describeTask)].join(" ");
}
