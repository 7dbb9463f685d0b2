// The real replay, in a run that never goes live. What it would store or start is held for good, and then let go.

import { missingSkill } from "./phases.js";
import { createRun } from "./run/context.js";
import { describe } from "./run/frame.js";
import { type Departure, type OperationRecord, Past } from "./run/past.js";
import { RunMemory } from "./run/run-memory.js";
import type { Runtime } from "./runtime.js";
import type { TaskRow } from "./store/task-row.js";
import type { Handler } from "./types.js";
import { blockedUndo, stepsToUndo } from "./undo.js";

export interface Verdict {
  past: Past;
  /** The finished steps that have not been undone. */
  undoable: OperationRecord[];
  /** Why the task would pause, or its undos would wait. */
  misfit?: { reason: string; departure: Departure; stalled: boolean };
  /** The replay was stopped before a model call that release 1 did not record, or at a result that cannot be read. */
  cutShort?: "model" | "unreadable";
  /** How many results the handler was given. */
  results: number;
  /** Unless the handler was still at work. */
  end?: { threw: boolean; error?: unknown };
  /** The first operation that it started and was given no result of. */
  open?: string;
}

async function play(
  runtime: Runtime,
  row: TaskRow,
  handler: Handler,
  share: RunMemory,
  verdict: Verdict,
  patience: number,
): Promise<void> {
  const stop = (): void => {
    run.silent = true;
    run.finishReplay();
  };
  const callModel = (): Promise<never> => {
    verdict.cutShort = "model";
    stop();
    return new Promise(() => {});
  };
  const watched: Handler = {
    ...handler,
    async run(task, ctx, record) {
      try {
        const outcome = await handler.run(task, ctx, (name, input, _, replayed) =>
          record(name, input, callModel, replayed),
        );
        if (!run.over) verdict.end = { threw: false };
        return outcome;
      } catch (error) {
        if (!run.over) verdict.end = { threw: true, error };
        throw error;
      }
    },
  };
  const quiet = { ...runtime, log: runtime.log.child({}, { level: "silent" }) };
  // A run that holds no task has no slot to give back when it stalls.
  const run = createRun(quiet, { ...row, phase: "waiting", node: null }, watched, "check");
  run.share = share;
  const misfit = await run.play(verdict.past, patience);
  if (run.over) verdict.cutShort ??= "unreadable";
  stop();
  const [first] = run.operations.open;
  Object.assign(verdict, { results: run.operations.handed, open: first && describe(first.spec) });
  if (!misfit || (row.phase === "ended" && !blockedUndo(verdict.undoable, run.undos))) return;
  const departure = run.replay?.departure as Departure;
  verdict.misfit = { reason: misfit.reason, departure, stalled: misfit.doubtful && !verdict.end };
}

/** Judges this process's code for a task as a server would. With `accepted`, as it would after that had been stored. */
export async function replayDry(
  runtime: Runtime,
  row: TaskRow,
  patience: number,
  accepted?: Departure,
): Promise<Verdict> {
  const handler = runtime.handler(row.agent, row.skill);
  const share = new RunMemory(runtime, row);
  try {
    await share.admitReplay();
    const past = await Past.of(runtime.db, row);
    if (accepted) past.accept(accepted);
    const verdict: Verdict = { past, undoable: stepsToUndo(past), results: 0 };
    const ended = row.phase === "ended";
    if (handler && (!ended || verdict.undoable.length > 0)) await play(runtime, row, handler, share, verdict, patience);
    if (!handler && (!ended || blockedUndo(verdict.undoable, undefined))) {
      const departure = { results: 0, detached: [...past.operations.keys()] };
      verdict.misfit = { reason: missingSkill(row), departure, stalled: false };
    }
    return verdict;
  } finally {
    share.release();
  }
}
