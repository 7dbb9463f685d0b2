import { setTimeout as sleep } from "node:timers/promises";
import { A2AError } from "../protocol/errors.js";
import type { Runtime } from "./runtime.js";
import { SkillError } from "./skill-error.js";

/** The topic on which a node tells the others that it has handed tasks over. */
export const HANDOVER_TOPIC = "handover";
const CHECK_MS = 10;

async function until(done: () => boolean, limitMs: number = Number.POSITIVE_INFINITY): Promise<void> {
  const end = performance.now() + limitMs;
  while (!done() && performance.now() < end) await sleep(CHECK_MS);
}

async function handOver({ db, runs, log }: Runtime): Promise<void> {
  const resumable = runs.all().filter((run) => run.handler.resumable);
  for (const run of resumable) run.handOver();
  await until(() => resumable.every((run) => runs.get(run.row.id) !== run));
  if (!db.shared || resumable.length === 0) return;
  await db.transaction((tx) => tx.notify(HANDOVER_TOPIC, [])).catch((err) => log.warn({ err }, "No node was woken"));
}

/** Lets work finish for the grace period. What is left is handed over if it can resume, and fails if not. */
export async function drain(runtime: Runtime): Promise<void> {
  const { db, runs, feed, commits, shutdownGrace } = runtime;
  await commits.idle();
  if (db.shared) await handOver(runtime);
  await until(() => runs.size === 0 && !feed.awaited, shutdownGrace);
  runtime.stopped = true;
  // An answer to a child may still be on its way to becoming a run.
  await commits.idle();
  await handOver(runtime);
  const stopped = new SkillError("The server shut down while this task was running, and its skill is not resumable.");
  for (const run of runs.all()) run.fail(stopped);
  await until(() => runs.size === 0);
  await commits.idle();
  for (const taskId of feed.taskIds()) {
    const message = `The server is shutting down. Task ${taskId} is stored: get it or subscribe to it later.`;
    feed.fail(taskId, new A2AError("UNAVAILABLE", message, { metadata: { taskId }, retryAfterSeconds: 1 }));
  }
}
