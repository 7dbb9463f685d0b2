// From tasks and events to OmniRoute's shapes.

import type { Engine } from "../../../engine/engine.js";
import type { TaskRow } from "../../../engine/types.js";
import { A2AError } from "../../../protocol/errors.js";
import { TaskFold } from "../../../protocol/fold.js";
import { textOf } from "../../../protocol/parts.js";
import { isParked, isRunning, stateName } from "../../../protocol/states.js";
import type { Artifact, Metadata, StreamResponse, Task, TaskState, TaskStatus } from "../../../protocol/types.js";

interface Piece {
  type: string;
  content: unknown;
}

export function stateOf(state: TaskState): string {
  if (state === "TASK_STATE_CANCELED") return "cancelled";
  return state === "TASK_STATE_REJECTED" ? "failed" : stateName(state);
}

const textIn = ({ message }: TaskStatus): string => textOf(message?.parts ?? []);

/** A skill's `{ type, content }` comes back as it was given. Other content is always a string. */
function piecesOf({ parts, metadata }: Pick<Artifact, "parts" | "metadata">): Piece[] {
  const type = typeof metadata?.type === "string" ? metadata.type : undefined;
  if (parts.length > 1 && parts.every(({ text }) => text !== undefined)) {
    return [{ type: type ?? "text", content: parts.map(({ text }) => text).join("") }];
  }
  return parts.map(({ text, data, url, raw }) => {
    if (text !== undefined) return { type: type ?? "text", content: text };
    if (data === undefined) return { type: type ?? "file", content: url ?? raw };
    return type === undefined ? { type: "json", content: JSON.stringify(data) } : { type, content: data };
  });
}

/** This dialect has no status message, so a question, or a message that is the whole answer, is shown as output. */
function lastWords({ state, message }: TaskStatus, hadOutput: boolean): Piece[] {
  return message && (isParked(state) || (state === "TASK_STATE_COMPLETED" && !hadOutput)) ? piecesOf(message) : [];
}

function artifactsOf({ artifacts = [], status }: Task): Piece[] {
  return [...artifacts.flatMap(piecesOf), ...lastWords(status, artifacts.length > 0)];
}

function metadataOf(status: TaskStatus, metadata: Metadata = {}): Metadata {
  return stateOf(status.state) === "failed" ? { ...metadata, error: textIn(status) || "The task failed." } : metadata;
}

/** A rejection is a result, since clients read its reason, such as `policy_verdict`, from the metadata. */
export function sendResult(task: Task): Metadata {
  const { id, status } = task;
  const metadata = metadataOf(status, task.metadata);
  if (status.state === "TASK_STATE_FAILED") {
    throw new A2AError("INTERNAL_ERROR", String(metadata.error), { metadata: { taskId: id } });
  }
  return { task: { id, state: stateOf(status.state) }, artifacts: artifactsOf(task), metadata };
}

/** Gives the params of the notifications for each event of one stream. */
export function streamFrames(id: string): (event: StreamResponse) => Metadata[] {
  let metadata: Metadata = {};
  let hadOutput = false;
  const chunks = (pieces: Piece[]): Metadata[] => pieces.map((chunk) => ({ task: { id, state: "working" }, chunk }));
  return (event) => {
    if ("artifactUpdate" in event) {
      hadOutput = true;
      return chunks(piecesOf(event.artifactUpdate.artifact));
    }
    if (!("statusUpdate" in event)) return [];
    const { status } = event.statusUpdate;
    metadata = { ...metadata, ...event.statusUpdate.metadata };
    if (isRunning(status.state)) return [];
    const end = { task: { id, state: stateOf(status.state) }, metadata: metadataOf(status, metadata) };
    return [...chunks(lastWords(status, hadOutput)), end];
  };
}

/** The result of `tasks/get`. `expiresAt` is the earliest that the task may be deleted. */
export async function taskRecord({ tasks }: Engine, row: TaskRow, retentionMs: number): Promise<Metadata> {
  const fold = new TaskFold(row.id, row.context);
  const events: Metadata[] = [];
  await tasks.scan(row, (entry) => {
    fold.add(entry);
    if (entry.type !== "start" && entry.type !== "status") return;
    const { timestamp, state } = fold.status;
    events.push({ timestamp, state: stateOf(state), message: textIn(fold.status) || undefined });
  });
  const task = fold.task();
  const first = task.history?.[0];
  const time = (ms: number): string => new Date(ms).toISOString();
  return {
    id: row.id,
    skill: row.skill,
    state: stateOf(task.status.state),
    input: fold.origin?.input ?? {
      skill: row.skill,
      messages: [{ role: "user", content: textOf(first?.parts ?? []) }],
      metadata: { ...first?.metadata, ...fold.origin?.metadata },
    },
    artifacts: artifactsOf(task),
    events,
    metadata: metadataOf(task.status, task.metadata),
    createdAt: time(row.created),
    updatedAt: time(row.updated),
    expiresAt: time(row.updated + retentionMs),
  };
}
