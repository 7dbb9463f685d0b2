// Guards a process that the server has to itself: it notes whose code ends the process, and ends one that is blocked.

import { closeSync } from "node:fs";
import { createRequire } from "node:module";
import { constants } from "node:os";
import { Worker } from "node:worker_threads";
import ms from "ms";
import type { Logger } from "pino";
import type { Config } from "../config/schema.js";
import { LONGEST_TIMER_MS } from "../db/clock.js";
import { isPostgresUrl } from "../db/open.js";
import { type CrashCause, type CrashReport, describeCrash, type Guard, type Holder } from "../engine/crash-report.js";
import type { Engine } from "../engine/engine.js";
import { holderOf } from "../engine/run/frame.js";
import type { TaskRow } from "../engine/store/task-row.js";
import { CrashFiles, writeNote } from "./crash-file.js";
import { memoryLimit, Turns } from "./turns.js";

const BEAT_MS = 100;
/** Waking two threads ten times a second would be most of what an idle server does. */
const IDLE_BEAT_MS = 500;
const BEATS_BEFORE_IDLE = 30;
/** How long a dying process waits for its report to reach PostgreSQL. */
const PUBLISH_MS = 3000;
const LARGEST_SURGE = 256 * 2 ** 20;
const GLOBAL_KEY = "errand.guard";
const FATAL_SIGNALS = (["SIGKILL", "SIGABRT", "SIGSEGV"] as const).flatMap((name) => [name, constants.signals[name]]);

/** What the watchdog calls on the main thread, on top of the code that is blocking it. */
export interface Interruptions {
  look(): Sighting;
  warn(sighting: Sighting): void;
  exit(sighting: Sighting): void;
}

interface Sighting {
  holder?: Holder;
  /** The stack of the code that was interrupted. */
  at?: string;
  /** A debugger may have stopped it. */
  debugged?: boolean;
}

export interface WatchdogData {
  node: string;
  file: number | undefined;
  sharedDb: string | undefined;
  failover: number;
  timeout: number;
  /** A block in which the process grows by this many bytes is filling its memory. */
  surge: number;
  tickMs: number;
  /** The time between two beats: `tickMs`, or longer while no task runs. A change is notified. */
  pace: Int32Array;
  globalKey: string;
  /** Counts the turns of the main thread's timer. */
  beats: Int32Array;
  /** For how many milliseconds one task may block the thread. */
  limit: Int32Array;
  /** Becomes 1 once a report is in the database. */
  published: Int32Array;
}

const sharedInteger = (): Int32Array => new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));

/** Where the interrupted code stands, without the frames of the interruption. */
function interruptedAt(): string | undefined {
  const lines = new Error().stack?.split("\n") ?? [];
  return lines.slice(lines.findIndex((line) => line.includes("<anonymous>:1:")) + 1).join("\n");
}

export class ProcessGuard implements Guard {
  readonly #files: CrashFiles;
  readonly #file: number | undefined;
  readonly #turns: Turns;
  readonly #shared = {
    beats: sharedInteger(),
    pace: sharedInteger(),
    limit: sharedInteger(),
    published: sharedInteger(),
  };
  readonly #engine: Engine;
  readonly #config: Config;
  readonly #log: Logger;
  readonly #unwrapped = { kill: process.kill, abort: process.abort };
  readonly #onExit = (): void => this.#dying("exit", this.#holder);
  #watchdog: Worker | undefined;
  #beating: NodeJS.Timeout | undefined;
  /** Since a task last ran. */
  #quietBeats = 0;

  /** It must be made before the engine starts. */
  constructor({ engine, config, log }: { engine: Engine; config: Config; log: Logger }) {
    this.#engine = engine;
    this.#config = config;
    this.#log = log;
    this.#files = new CrashFiles(config.db);
    try {
      this.#file = this.#files.create(engine.node);
    } catch (err) {
      log.warn({ err }, "No crash file can be kept, so it will take more crashes to find a task that causes them");
    }
    this.#turns = new Turns(engine.frames, this.#file);
    this.#allowBlocksOf(config.tasks.blockTimeout);
    engine.guardWith(this);
  }

  get #holder(): Holder | undefined {
    const frame = this.#engine.frames.current;
    return frame && holderOf(frame);
  }

  #allowBlocksOf(limitMs: number): void {
    Atomics.store(this.#shared.limit, 0, Math.min(limitMs, LONGEST_TIMER_MS));
  }

  calling(run: { readonly row: TaskRow; readonly over: boolean }): void {
    // Until a skill runs there is nothing to guard against, and the start need not pay for a thread.
    if (!this.#beating) this.#start();
    this.#stir();
    if (run.row.crashes > 0 && this.#file !== undefined) this.#turns.suspect(run);
  }

  reportOf(node: string): CrashReport | undefined {
    return this.#file === undefined ? undefined : this.#files.reportOf(node);
  }

  reportsOfTheDead(): Map<string, CrashReport> {
    return this.#file === undefined ? new Map() : this.#files.reportsOfTheDead(this.#engine.node);
  }

  #stir(): void {
    if (this.#quietBeats >= BEATS_BEFORE_IDLE) this.#beatEvery(BEAT_MS);
    this.#quietBeats = 0;
  }

  #beatEvery(pace: number): void {
    clearInterval(this.#beating);
    this.#beating = setInterval(() => this.#beat(), pace).unref();
    Atomics.add(this.#shared.beats, 0, 1);
    Atomics.store(this.#shared.pace, 0, pace);
    Atomics.notify(this.#shared.pace, 0);
  }

  #beat(): void {
    Atomics.add(this.#shared.beats, 0, 1);
    this.#turns.review();
    if (this.#engine.running > 0) this.#stir();
    else if (++this.#quietBeats === BEATS_BEFORE_IDLE) this.#beatEvery(IDLE_BEAT_MS);
  }

  #start(): void {
    const { db, tasks } = this.#config;
    this.#beatEvery(BEAT_MS);
    this.#noticeEndings();
    Object.defineProperty(globalThis, Symbol.for(GLOBAL_KEY), { value: this.#interruptions(), configurable: true });
    const workerData: WatchdogData = {
      ...this.#shared,
      node: this.#engine.node,
      file: this.#file,
      sharedDb: isPostgresUrl(db) ? db : undefined,
      failover: tasks.failover,
      timeout: tasks.timeout,
      surge: Math.min(memoryLimit() / 4, LARGEST_SURGE),
      tickMs: BEAT_MS,
      globalKey: GLOBAL_KEY,
    };
    const failed = (err: unknown): void => {
      this.#watchdog = undefined;
      this.#log.warn({ err }, "The watchdog has failed, so a skill that blocks the server will not be stopped");
    };
    try {
      this.#watchdog = new Worker(new URL("./watchdog.js", import.meta.url), { workerData, execArgv: [] });
      this.#watchdog.on("error", failed).unref();
    } catch (error) {
      failed(error);
    }
  }

  #noticeEndings(): void {
    const { kill, abort } = this.#unwrapped;
    process.prependListener("exit", this.#onExit);
    process.abort = () => {
      this.#dying("signal", this.#holder);
      return abort();
    };
    process.kill = (pid, signal) => {
      // Process 1 ignores them.
      const fatal = pid === process.pid && pid !== 1 && FATAL_SIGNALS.some((other) => other === signal);
      if (fatal) this.#dying("signal", this.#holder);
      return kill.call(process, pid, signal);
    };
  }

  #interruptions(): Interruptions {
    const { failover } = this.#config.tasks;
    return {
      look: () => {
        this.#turns.review();
        const inspector: typeof import("node:inspector") = createRequire(import.meta.url)("node:inspector");
        return { holder: this.#holder, at: interruptedAt(), debugged: inspector.url() !== undefined };
      },
      warn: ({ holder, at }) => {
        const who = holder ? `The skill "${holder.skill}"` : "Code outside any known task";
        const advice = "All other tasks and callers wait for it. Move the work to a worker thread or a child process.";
        const message = `${who} has blocked the server for longer than tasks.failover (${ms(failover)}). ${advice}`;
        this.#log.warn({ ...holder, at }, message);
      },
      exit: ({ holder, at }) => {
        this.#dying("spin", holder, at);
        // A skill's own listener could block again.
        process.removeAllListeners("exit");
        process.exit(1);
      },
    };
  }

  #dying(cause: CrashCause, holder: Holder | undefined, at?: string): void {
    writeNote(this.#file, "exit", { cause, holder });
    if (holder) this.#log.error({ ...holder, at }, `${describeCrash(cause, holder)} The server exits.`);
    else if (cause === "spin") this.#log.error({ at }, "The server was blocked for tasks.blockTimeout, and exits.");
    if (!this.#watchdog || !isPostgresUrl(this.#config.db)) return;
    this.#watchdog.postMessage({ cause, holder } satisfies CrashReport);
    Atomics.wait(this.#shared.published, 0, 0, PUBLISH_MS);
  }

  /** Closes the server under guard. A skill that blocks from now on has only the grace period. */
  async close(closeServer: () => Promise<void>): Promise<void> {
    const { blockTimeout, shutdownGrace, failover } = this.#config.tasks;
    this.#allowBlocksOf(Math.min(blockTimeout, Math.max(shutdownGrace, failover)));
    await closeServer();
    this.expectExit();
    clearInterval(this.#beating);
    this.#turns.stop();
    Object.assign(process, this.#unwrapped);
    await this.#watchdog?.terminate();
    if (this.#file === undefined) return;
    closeSync(this.#file);
    // A node that stops during an outage leaves its tasks as a crash does, and the file says that none was at fault.
    if (!isPostgresUrl(this.#config.db)) this.#files.remove(this.#engine.node);
  }

  /** Says that the exit to come is no task's doing. */
  expectExit(): void {
    process.off("exit", this.#onExit);
  }
}
