// How an operator resumes a task that waits for code. It only marks the row, and the nodes try the task as they would
// after a deploy. So it works the same from a route and from a command beside the server.

import { setTimeout as sleep } from "node:timers/promises";
import { type Effect, type Recorder, recording } from "../db/database.js";
import { A2AError, taskNotFound } from "../protocol/errors.js";
import type { AcceptEntry, DroppedOperation } from "../protocol/log.js";
import { stateName } from "../protocol/states.js";
import type { TaskState } from "../protocol/types.js";
import { append, arrive } from "./changes.js";
import { replayDry, type Verdict } from "./dry-replay.js";
import { PATIENCE_MS, UNTRIED, waitsForCode } from "./phases.js";
import type { Departure, OperationRecord } from "./run/past.js";
import { leaveLines } from "./run/step-limits.js";
import { UNDO_JOB } from "./run/steps.js";
import type { Runtime } from "./runtime.js";
import { type Change, detailsOf, type Phase, type TaskRow } from "./store/task-row.js";

/** Enough to see again a misfit on which a node has spent its whole patience already. */
const SHORT_PATIENCE_MS = 1000;
/** Outlasts a first stall. */
const WATCH_MS = 2 * PATIENCE_MS;
/** Each node looks every second for tasks that only lacked their skill. */
const WATCH_FOR_SKILL_MS = 1500;
const LOOK_MS = 50;

/** What accepting the code would do. */
export interface Changes {
  kept: number;
  dropped: DroppedOperation[];
  /** Otherwise the code may still come to what is dropped, after an operation that has no result yet. */
  final: boolean;
  next: string;
}

export interface ChangePlan {
  /** The task as it was judged. */
  row: TaskRow;
  /** Both are absent if the code fits as it is. */
  changes?: Changes;
  entry?: Omit<AcceptEntry, "by" | "time">;
}

/** An operator's consent to a plan. */
export interface Acceptance {
  plan: ChangePlan;
  by: string;
}

export interface Resumed {
  id: string;
  outcome: "resumed" | "paused" | "pending" | "woken";
  state: TaskState;
  phase: Phase;
  reason?: string;
  changes?: Changes;
  /** Whether any server is running. */
  served: boolean;
}

function conflict({ id }: TaskRow, why: string): A2AError {
  return new A2AError("CONFLICT", `Task ${id} ${why}`, { metadata: { taskId: id } });
}

function requireWaitForCode(row: TaskRow): void {
  if (waitsForCode(row)) return;
  const ended = `has ended (${stateName(row.state)}), and has no undos that wait for code`;
  throw conflict(row, `${row.phase === "ended" ? ended : `is ${row.phase}, not paused`}. There is nothing to resume.`);
}

const isServed = async ({ started, db }: Runtime): Promise<boolean> =>
  started !== undefined || db.transaction((tx) => db.isServed(tx));

async function judge(runtime: Runtime, row: TaskRow, patience: number, accepted?: Departure): Promise<Verdict> {
  const verdict = await replayDry(runtime, row, patience, accepted);
  if (!verdict.cutShort) return verdict;
  const why = verdict.cutShort === "model" ? "release 1 did not record its model calls" : "a result cannot be read";
  throw conflict(row, `cannot be replayed on trial, since ${why}. Deploy code that fits, or cancel it.`);
}

function droppedOf({ begin, outcome, sent, inFlight }: OperationRecord, undoable: boolean): DroppedOperation {
  const { key, kind, name } = begin;
  const child = kind === "spawn" ? (outcome?.result as string | undefined) : sent?.child;
  return { key, kind, name, finished: !!outcome, undo: !!begin.undo && (undoable || inFlight), child };
}

function nextIn(row: TaskRow, { open, end }: Verdict): string {
  if (row.phase === "ended") return "Any other undos that it has will run.";
  if (end) return end.threw ? "The handler throws, so the task fails." : "The handler returns, so the task completes.";
  return open ? `It goes on with ${open}.` : "It goes on with code outside steps.";
}

export async function planChanges(runtime: Runtime, row: TaskRow): Promise<ChangePlan> {
  requireWaitForCode(row);
  const ended = row.phase === "ended";
  if (!runtime.handler(row.agent, row.skill) && (await runtime.cluster.hasElsewhere(row)))
    throw conflict(row, `is of the skill "${row.skill}", which is not here. Ask a node that has it.`);
  if (!runtime.handler(row.agent, row.skill) && !ended)
    throw conflict(row, `has no code to go on with. There is no skill "${row.skill}" at the agent "${row.agent}".`);
  const { pause } = detailsOf(row);
  let { misfit, open } = await judge(runtime, row, SHORT_PATIENCE_MS);
  if (misfit?.stalled && (misfit.reason !== pause || !open)) ({ misfit } = await judge(runtime, row, PATIENCE_MS));
  if (!misfit) return { row };
  const { reason, departure } = misfit;
  // The server goes on with its own code, so what another would drop says nothing.
  if (runtime.started === undefined && reason !== pause && (await isServed(runtime))) {
    const reasons = `The server says: ${pause}\nThe code here gives: ${reason}`;
    throw conflict(row, `was not tried with this code. Give the server's --config and --skills.\n${reasons}`);
  }
  const after = await judge(runtime, row, PATIENCE_MS, departure);
  if (after.misfit) throw conflict(row, `took another path in a second replay. ${after.misfit.reason}`);
  const undoable = new Set(after.undoable);
  const dropped = departure.detached
    .map((key) => after.past.operations.get(key) as OperationRecord)
    .filter((record) => record.detached && (!ended || (record.begin.undo && undoable.has(record))))
    .map((record) => droppedOf(record, undoable.has(record)));
  return {
    row,
    changes: { kept: after.results, dropped, final: ended || !!after.end, next: nextIn(row, after) },
    entry: { type: "accept", reason, ...departure, dropped },
  };
}

function planTry(runtime: Runtime, row: TaskRow, accepted: Acceptance | undefined): Change {
  requireWaitForCode(row);
  const { plan, by = "" } = accepted ?? {};
  const ended = row.phase === "ended";
  // Within one epoch, no operation begins in a task that waits for code.
  if (plan && row.epoch !== plan.row.epoch) throw conflict(row, "has changed since it was replayed. Try again.");
  const entries = plan?.entry ? [{ ...plan.entry, by, time: runtime.db.clock.now() }] : [];
  const effects: Effect[] = entries.length > 0 ? [leaveLines(row.id)] : [];
  const queueAnew: Effect = async (tx) => {
    // So that a replay which has stalled gives way.
    await runtime.jobs.drop(tx, UNDO_JOB, [row.id]);
    await runtime.jobs.queue(tx, { kind: UNDO_JOB, id: row.id });
  };
  if (ended) effects.push(queueAnew);
  // The new epoch ends any trial that is under way. A task that only lacks its skill is claimed, and has no trial.
  const unfit = row.unfit === "" ? "" : UNTRIED;
  return { ...append(row, entries, { epoch: row.epoch + 1, unfit }), effects };
}

export function standingOf(row: TaskRow): Omit<Resumed, "served"> {
  const { id, state, phase } = row;
  if (!waitsForCode(row)) return { id, outcome: "resumed", state, phase };
  return { id, outcome: row.unfit === UNTRIED ? "pending" : "paused", state, phase, reason: detailsOf(row).pause };
}

/** `wake` spares this node its next look for paused tasks. */
export async function resume(
  runtime: Runtime,
  { id, parent, owner }: TaskRow,
  accepted: Acceptance | undefined,
  record: Recorder | undefined,
  wake: () => void,
): Promise<Resumed> {
  const plan = (row: TaskRow | undefined): Change => {
    if (!row) throw taskNotFound(id);
    // Only a replay can tell whom new code would ask.
    const asksRoles = row.phase === "waiting" && row.node === null && detailsOf(row).question?.approvers;
    const change = asksRoles && !accepted ? arrive(row, [], runtime.db.clock.now()) : planTry(runtime, row, accepted);
    const details = { acceptChanges: accepted && true, dropped: accepted?.plan.changes?.dropped.length };
    const recorded = recording(record, { action: "task.resume", target: id, owner, details });
    return { ...change, effects: [...(change.effects ?? []), ...recorded] };
  };
  let { before, row } = (await runtime.commits.write({ id, parent, plan })) as Change;
  if (!waitsForCode(before)) return { ...standingOf(row), outcome: "woken", served: await isServed(runtime) };
  const [{ unfit }, changes] = [row, accepted?.plan.changes];
  if (!(await isServed(runtime))) return { ...standingOf(row), outcome: "pending", changes, served: false };
  wake();
  const end = performance.now() + (unfit === UNTRIED ? WATCH_MS : WATCH_FOR_SKILL_MS);
  while (waitsForCode(row) && row.unfit === unfit && performance.now() < end && !runtime.stopping) {
    await sleep(LOOK_MS);
    row = await runtime.tasks.row(undefined, id);
  }
  return { ...standingOf(row), changes, served: true };
}
