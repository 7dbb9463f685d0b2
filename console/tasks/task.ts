// What the list of tasks and a task's page both say of it.

import { hasEnded } from "../../src/protocol/states.js";
import type { AgentSummary, TaskSummary } from "../api/shapes.js";

export const titleOf = ({ preview, skill }: Pick<TaskSummary, "preview" | "skill">): string =>
  preview?.trim() || `A task of ${skill}`;

/** Until its end, or until now. */
export function ageOf({ state, createdAt, updatedAt }: TaskSummary): number {
  return (hasEnded(state) ? Date.parse(updatedAt) : Date.now()) - Date.parse(createdAt);
}

/** A question is named by its id, or else by its words. An LLM agent's ids, as of a tool call, tell a reader nothing. */
export function waitsOf(
  { agent, waitingFor }: TaskSummary,
  agents: readonly AgentSummary[],
): TaskSummary["waitingFor"] {
  if (agents.some(({ id, kind }) => id === agent && kind !== "llm")) return waitingFor;
  return waitingFor.map((wait) =>
    wait.type === "question" && !wait.name?.includes(" ") ? { ...wait, name: undefined } : wait,
  );
}
