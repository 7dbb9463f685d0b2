import type { Logger } from "pino";
import { isOutage } from "./db/outage.js";

/** Runs `work` again and again, `pauseMs` apart, and gives the function that stops it. A run of failures is logged once. */
export function repeat(pauseMs: number, work: () => Promise<unknown>, log: Logger): () => Promise<void> {
  let stopped = false;
  let loggedLevel: "debug" | "warn" | undefined;
  let running: Promise<void> | undefined;

  async function turn(): Promise<void> {
    try {
      await work();
      loggedLevel = undefined;
    } catch (err) {
      // A sick database says once what to do, and every chore would bury that line.
      const level = isOutage(err) ? "debug" : "warn";
      if (loggedLevel !== level) log[level]({ err }, "Background work failed, and will be tried again");
      loggedLevel = level;
    }
    if (!stopped) timer.refresh();
  }

  const timer = setTimeout(() => {
    running = turn();
  }, pauseMs).unref();

  return async () => {
    stopped = true;
    clearTimeout(timer);
    await running;
  };
}

/** Each call waits for a run of `work` that begins after it. Runs never overlap, and calls that wait share the next one. */
export function sharedRuns(work: () => Promise<void>): () => Promise<void> {
  let running = Promise.resolve();
  let next: Promise<void> | undefined;
  const begin = (): Promise<void> => {
    next = undefined;
    running = work();
    return running;
  };
  return () => (next ??= running.then(begin, begin));
}
