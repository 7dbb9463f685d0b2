// A turn is plain JSON, so that a chat can be kept across a reload.

import { foldArtifact } from "../../src/protocol/fold.js";
import { hasEnded, isParked, isRunning } from "../../src/protocol/states.js";
import type { Artifact, Message, Part, StreamResponse, TaskStatus } from "../../src/protocol/types.js";

/** How much of a chat is kept whole. The browser gives a tab about five million in all. */
const KEPT_CHARACTERS = 200_000;

/** One message to an agent, and what came of it until the task ended or asked. */
export interface Turn {
  /** Absent where the task went on from its question with no answer from here. */
  sent?: Message;
  skill: string;
  taskId?: string;
  contextId?: string;
  status?: TaskStatus;
  /** A reply that stands in place of a task. */
  direct?: Part[];
  artifacts: Artifact[];
  /** It has the task's events after the first of these SSE ids, up to the second. */
  after: number;
  last: number;
  /** It was kept without its content, which has to be read again up to this event. */
  refillTo?: number;
  /** It began by itself, and the reader may still mean the question before it. */
  unseen?: boolean;
  /** How the reader knows that its question is over: they have canceled the task, or their answer was refused. */
  over?: "canceled" | "refused";
  /** Why it is not being followed. If that is for good, its status may be out of date. */
  trouble?: { message: string; forGood: boolean };
}

const isIn =
  (test: (state: TaskStatus["state"]) => boolean) =>
  (turn: Turn | undefined): boolean =>
    !!turn?.status && test(turn.status.state) && !turn.trouble?.forGood;

export const runs = isIn(isRunning);
export const asks = isIn(isParked);
export const isOpen = isIn((state) => !hasEnded(state));

export const lacksEvents = ({ last, refillTo = 0 }: Turn): boolean => last < refillTo;
export const lacksMessage = ({ sent }: Turn): boolean => sent?.parts.length === 0;

export function addEvent(turn: Turn, event: StreamResponse, eventId = turn.last): void {
  turn.last = eventId;
  const artifacts = new Map(turn.artifacts.map((artifact) => [artifact.artifactId, artifact]));
  if ("message" in event) {
    turn.direct = event.message.parts;
    turn.contextId = event.message.contextId;
  } else if ("task" in event) {
    ({ id: turn.taskId, contextId: turn.contextId, status: turn.status } = event.task);
    turn.after = eventId;
    // What a task wrote before its question is shown with the turn before.
    if (!turn.sent?.taskId) for (const artifact of event.task.artifacts ?? []) foldArtifact(artifacts, artifact, false);
  } else if ("statusUpdate" in event) {
    turn.status = event.statusUpdate.status;
  } else {
    foldArtifact(artifacts, event.artifactUpdate.artifact, event.artifactUpdate.append);
  }
  turn.artifacts = [...artifacts.values()];
}

function withoutContent(turn: Turn): Turn {
  const { sent, status, after, last, refillTo = 0 } = turn;
  return {
    ...turn,
    sent: sent && { ...sent, parts: [] },
    status: last > after ? { state: "TASK_STATE_WORKING" } : status,
    artifacts: [],
    last: after,
    refillTo: Math.max(last, refillTo),
  };
}

/** The newest turns that fit are kept whole, and of the others only where the server has them. */
export function turnsToKeep(turns: readonly Turn[]): Turn[] {
  let left = KEPT_CHARACTERS;
  const keep = ({ trouble: _, ...turn }: Turn): Turn => {
    const size = left > 0 ? JSON.stringify(turn).length : Number.POSITIVE_INFINITY;
    if (size > left && turn.taskId) return withoutContent(turn);
    left -= size;
    return turn;
  };
  return turns.toReversed().map(keep).reverse();
}
