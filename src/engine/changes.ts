import type { Entry, StatusEntry } from "../protocol/log.js";
import { hasEnded, isParked } from "../protocol/states.js";
import type { Part, TaskState, TaskStatus } from "../protocol/types.js";
import type { Change } from "../store/batch.js";
import type { TaskRow } from "../store/task-row.js";
import { newId } from "./ids.js";

export function statusEntry(
  task: Pick<TaskRow, "id" | "context">,
  state: TaskState,
  says?: string | Part[],
): StatusEntry {
  const status: TaskStatus = { state, timestamp: new Date().toISOString() };
  if (says !== undefined) {
    const parts = typeof says === "string" ? [{ text: says }] : says;
    status.message = { messageId: newId(), role: "ROLE_AGENT", taskId: task.id, contextId: task.context, parts };
  }
  return { type: "status", status };
}

/** Keeps the row in step with the log. */
export function append(
  before: TaskRow,
  entries: readonly Entry[],
  columns: Partial<TaskRow>,
  json: readonly string[] = entries.map((entry) => JSON.stringify(entry)),
): Change {
  const row = { ...before, ...columns, seq: before.seq + entries.length };
  const status = entries.findLast((entry) => entry.type === "status")?.status;
  if (status) {
    row.state = status.state;
    row.updated = Date.parse(status.timestamp as string);
  }
  if (!isParked(row.state)) row.due = null;
  if (hasEnded(row.state)) row.node = null;
  return { row, entries, json };
}

/** Ends a task from outside its run. The new epoch stops that run, on whichever node it is. */
export function endFromOutside(row: TaskRow, state: TaskState, says?: string): Change {
  return append(row, [statusEntry(row, state, says)], { epoch: row.epoch + 1 });
}

export function withHooks(hooks: string, names: readonly string[]): string {
  return names.reduce((all, name) => (all.split(" ").includes(name) ? all : `${all}${name} `), hooks);
}
