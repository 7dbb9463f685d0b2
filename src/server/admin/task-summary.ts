import type { TaskRow } from "../../engine/types.js";
import type { StartEntry } from "../../protocol/log.js";
import { textOf } from "../../protocol/parts.js";
import type { Part } from "../../protocol/types.js";
import type { TaskSummary } from "./task-shapes.js";

const PREVIEW = 200;

function previewOf(parts: readonly Part[]): string {
  const described = (part: Part): string => part.filename ?? part.url ?? JSON.stringify(part.data) ?? "A file";
  return (textOf(parts) || parts.map(described).join(", ")).slice(0, PREVIEW);
}

export function summarize(row: TaskRow, ownerName: string, opening: StartEntry | undefined): TaskSummary {
  const { id, agent, skill, parent, state, seq, crashes } = row;
  return {
    id,
    agent,
    skill,
    contextId: row.context,
    owner: { id: row.owner, name: ownerName },
    parent,
    state,
    preview: opening ? previewOf(opening.message.parts) : null,
    seq,
    crashes,
    outputBytes: row.output,
    createdAt: new Date(row.created).toISOString(),
    updatedAt: new Date(row.updated).toISOString(),
  };
}
