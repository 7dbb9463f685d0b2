// For commands that run the users' own code. Whatever that code prints, throws, leaves running or blocks, the command ends
// with a true exit code.

import { Worker } from "node:worker_threads";
import type { Command } from "commander";
import type { Host } from "../../app.js";
import type { StoreFlags } from "../flags.js";
import { printable, remark } from "../output.js";

const BEAT_MS = 100;
/** Twice a replay's patience. A shorter `tasks.blockTimeout` takes its place. */
const BLOCKED_MS = 20_000;
const STRAY_ERRORS_SHOWN = 3;
const ON_BLOCK = "errand.blocked";

export interface CodeFlags extends StoreFlags {
  skills?: string;
  publicUrl?: string;
  logLevel?: string;
}

export interface BlockWatch {
  /** The milliseconds that are left. The main thread fills them up at each beat, and the watch counts them down. */
  time: Int32Array;
  tickMs: number;
  /** The key of the global function that ends the process. */
  onBlock: string;
}

/** Adds those flags of `errand serve` that a replay depends on. */
export function withCodeFlags(command: Command): Command {
  return command
    .option("--skills <folder>", "the skills of the host's own agent (default: ./skills, if there is one)")
    .option("--public-url <url>", "the server's, which callback URLs begin with")
    .option("--log-level <level>", "debug, info, warn, error or silent (default: info)");
}

/** Gives the function that stops guarding. */
function guardProcess(hostOf: () => Host | undefined): () => void {
  const culprit = (): string => {
    const row = hostOf()?.engine.frames.current?.run.row;
    if (row) return printable(`The skill "${row.skill}" of the agent "${row.agent}", replaying task ${row.id},`);
    return hostOf() ? "A skill's code" : "A skill file, while it was loading,";
  };
  let what = "ended the process";
  const onExit = (): void => {
    remark(`error: ${culprit()} ${what}. It would do the same to a server.`);
    process.exitCode = 1;
  };
  const exit = (why: string): void => {
    what = why;
    process.exit(1);
  };
  let strays = 0;
  // As in a server, it is shown and fails no one.
  const onStray = (error: unknown): void => {
    if (++strays <= STRAY_ERRORS_SHOWN) remark(printable(`warning: ${culprit()} left an error uncaught: ${error}`));
  };
  process.on("exit", onExit).on("uncaughtException", onStray).on("unhandledRejection", onStray);
  process.once("beforeExit", () => exit("awaited a promise that nothing settles"));
  Object.assign(globalThis, { [Symbol.for(ON_BLOCK)]: () => exit("blocked the thread") });
  const time = new Int32Array(new SharedArrayBuffer(4));
  const beat = (): void => {
    Atomics.store(time, 0, Math.min(BLOCKED_MS, hostOf()?.config.tasks.blockTimeout ?? BLOCKED_MS));
  };
  beat();
  setInterval(beat, BEAT_MS).unref();
  const workerData: BlockWatch = { time, tickMs: BEAT_MS, onBlock: ON_BLOCK };
  new Worker(new URL("./block-watch.js", import.meta.url), { workerData }).unref();
  return () => process.off("exit", onExit);
}

/** Opens the database beside any server, with the code on disk. `work` gives what prints the result, and the process then ends. */
export async function withSkillCode(
  command: "check" | "replay",
  { db, config, skills, publicUrl, logLevel }: CodeFlags,
  work: (host: Host) => Promise<() => void>,
): Promise<never> {
  const { stdout, stderr } = process;
  const { write } = stdout;
  // A skill's console.log must not spoil the JSON.
  stdout.write = stderr.write.bind(stderr);
  const { openHost } = await import("../../app.js");
  let host: Host | undefined;
  const stopGuarding = guardProcess(() => host);
  let report: () => void;
  try {
    host = await openHost({ command, flags: { db, config, skills, publicUrl, logLevel } });
    report = await work(host);
  } finally {
    await host?.db.close();
    stopGuarding();
  }
  // A skill may have set it.
  process.exitCode = 0;
  stdout.write = write;
  report();
  const { exitCode } = process;
  stdout.write = stderr.write.bind(stderr);
  await new Promise((flushed) => write.call(stdout, "", "utf8", flushed));
  process.exit(exitCode);
}
