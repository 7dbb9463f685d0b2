import type { RecoveryEntry } from "../protocol/log.js";
import { isParked } from "../protocol/states.js";
import type { Change } from "../store/batch.js";
import { type Claim, findUnleased, HANDED_OVER } from "../store/nodes.js";
import type { TaskRow } from "../store/task-row.js";
import { append, statusEntry } from "./changes.js";
import { Run } from "./run.js";
import type { Runtime } from "./runtime.js";
import type { Handler } from "./types.js";

/** A task that was running at this many crashes may be their cause. */
const MAX_CRASHES = 3;

function whyNot(handler: Handler | undefined, { skill }: TaskRow, crashes: number): string | undefined {
  if (!handler) return `The server stopped while this task was running, and no longer has the skill "${skill}".`;
  if (!handler.resumable) return "The server stopped while this task was running, and its skill is not resumable.";
  if (crashes >= MAX_CRASHES)
    return `The server crashed ${crashes} times while this task was running, so it was given up.`;
  return undefined;
}

async function takeOver(runtime: Runtime, claim: Claim): Promise<void> {
  let handler: Handler | undefined;
  const plan = (row: TaskRow | undefined): Change | undefined => {
    if (row?.node !== claim.node || row.epoch !== claim.epoch || runtime.runs.get(row.id)) return undefined;
    const cause = row.node === HANDED_OVER ? "handover" : "crash";
    const crashes = row.crashes + (cause === "crash" ? 1 : 0);
    const recovery: RecoveryEntry = { type: "recovery", cause, timestamp: new Date().toISOString() };
    handler = runtime.handler(row.agent, row.skill);
    const failure = whyNot(handler, row, crashes);
    const entries = failure ? [recovery, statusEntry(row, "TASK_STATE_FAILED", failure)] : [recovery];
    // A question that was held stays open, and its answer replays the handler.
    return append(row, entries, { epoch: row.epoch + 1, crashes, node: isParked(row.state) ? null : runtime.node });
  };
  const commit = await runtime.commits.write({ id: claim.id, plan });
  if (handler && commit?.row.node) void new Run(runtime, commit.row, handler).resume();
}

/** Resumes or fails the tasks that no run has any more. Those of another node only if `others` is set. */
export async function recover(runtime: Runtime, others: boolean): Promise<void> {
  const { db, node, runs, limits } = runtime;
  const claims = (await findUnleased(db, node)).filter(
    (claim) => !runs.get(claim.id) && (others || claim.node === node || claim.node === HANDED_OVER),
  );
  if (runtime.stopping) return;
  const room = Math.max(0, limits.runningTasksPerNode - runs.size);
  await Promise.all(claims.slice(0, room).map((claim) => takeOver(runtime, claim)));
}
