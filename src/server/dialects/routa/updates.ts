import type { AgentRole } from "../../../agents/coding/roles.js";
import { REPLY } from "../../../protocol/fold.js";
import { isObject } from "../../../protocol/json.js";
import { dataOf, textOf } from "../../../protocol/parts.js";
import { hasEnded, stateName } from "../../../protocol/states.js";
import type { Metadata, StreamResponse, TaskStatus } from "../../../protocol/types.js";

export interface Following {
  taskId: string;
  agentRole: AgentRole;
}

function statusUpdates({ taskId, agentRole }: Following, { state, message }: TaskStatus): Metadata[] {
  const parts = message?.parts ?? [];
  const data = dataOf(parts);
  if (isObject(data) && typeof data.sessionUpdate === "string") {
    // The children of a plan number their tool calls each for itself.
    const child = parts[0]?.metadata?.child;
    return [child && data.toolCallId ? { ...data, toolCallId: `${child}/${data.toolCallId}` } : data];
  }
  const text = textOf(parts);
  const status = { sessionUpdate: "task_status", taskId, state: stateName(state) };
  if (!hasEnded(state)) return [{ ...status, ...(text && { message: text }), ...(data !== undefined && { data }) }];
  return [
    status,
    { sessionUpdate: "task_completion", taskId, taskStatus: status.state, completionSummary: text, agentRole },
  ];
}

/** An event of a task, as the updates of its session. */
export function updatesOf(task: Following, event: StreamResponse): Metadata[] {
  if ("statusUpdate" in event) return statusUpdates(task, event.statusUpdate.status);
  if (!("artifactUpdate" in event) || event.artifactUpdate.artifact.artifactId !== REPLY) return [];
  const text = textOf(event.artifactUpdate.artifact.parts);
  return text ? [{ sessionUpdate: "agent_message_chunk", content: { type: "text", text } }] : [];
}
