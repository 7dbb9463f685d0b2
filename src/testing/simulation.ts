// Runs a test's server: it starts another process after each crash, moves the clock, and tells when all has come to rest.

import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { Host } from "../app.js";
import type { Database } from "../db/database.js";
import { publishReport } from "../engine/crash-report.js";
import { CLOCK_TABLE, TestProcess } from "./process.js";

/** More turns of the event loop than the engine lets pass between two calls on its database. */
const QUIET_TURNS = 6;
/** Of about a millisecond each. */
const IDLE_TICKS = 100;
/** A tick counts for no more, so that code gets longer on a machine that is busy. */
const LONGEST_TICK_MS = 4;
/** Of the patience. A replay that has left its path is common in tests, and slow code outside steps is not. */
const REPLAY_SHARE = 1 / 3;
/** Tasks that make progress without an end get this much beyond the patience. */
const ENDLESS_MS = 30_000;
/** What a process holds open while it waits for nothing. */
const STANDING = /^(PipeWrap|TTYWrap|MessagePort|TCPServerWrap|PipeServerWrap|FSEventWrap|StatWatcher|SignalWrap)$/;

const AT_WORK = `SELECT id, seq FROM tasks WHERE phase = 'running'
  UNION ALL SELECT jobs.id, seq FROM jobs LEFT JOIN tasks ON tasks.id = jobs.id WHERE lease IS NOT NULL ORDER BY 1`;
/** Undos that wait for other code look every few seconds, in vain. */
const NEXT_DUE = `SELECT min(due) AS due FROM (SELECT min(due) AS due FROM tasks WHERE due IS NOT NULL AND node IS NULL
  UNION ALL SELECT min(due) FROM jobs WHERE lease IS NULL
    AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = jobs.id AND phase = 'ended' AND details ->> 'pause' IS NOT NULL))`;

const realSetImmediate = setImmediate;
let tick: Promise<boolean> | undefined;

/** Waits a moment, and tells whether Node waits for any timer, socket, file or program. Tests share it, or each would see the other's. */
function awaitsOutside(): Promise<boolean> {
  tick ??= sleep(1).then(() => {
    tick = undefined;
    return process.getActiveResourcesInfo().some((type) => !STANDING.test(type));
  });
  return tick;
}

/** A stretch of real time in which some code has made no progress. */
class Stall {
  #idleTicks = 0;
  #ms = 0;

  constructor(readonly mark?: string) {}

  /** Nothing that Node knows of could make the code go on. */
  get idle(): boolean {
    return this.#idleTicks >= IDLE_TICKS;
  }

  exceeds(patience: number): boolean {
    return this.#ms >= patience;
  }

  endsReplay(patience: number): boolean {
    return this.idle || this.exceeds(patience * REPLAY_SHARE);
  }

  async tick(): Promise<void> {
    const began = performance.now();
    this.#idleTicks = (await awaitsOutside()) ? 0 : this.#idleTicks + 1;
    this.#ms += Math.min(performance.now() - began, LONGEST_TICK_MS);
  }
}

interface Scenario {
  /** How long code may make no progress, in real milliseconds. */
  patience: number;
  /** Gives a process its host. */
  open(process: TestProcess): Promise<void>;
  /** Whether a task is in a step whose own timeout the clock can bring about. */
  mayTimeOut(taskId: string): boolean;
  /** The error for tasks whose code is still at work. */
  hung(taskIds: string[], afterMs: number): Promise<Error>;
}

/** The tasks whose code is at work, and a text that changes with each bit of their progress. */
interface Work {
  taskIds: string[];
  mark: string;
}

export class Simulation {
  /** How often its process has crashed. */
  crashes = 0;
  #process!: TestProcess;
  #started!: Promise<void>;
  readonly #requests = new Set<Promise<unknown>>();
  /** Work that was found to hang, and is not waited for again. One that was only idle is looked at anew in each call. */
  #left: { mark: string; idle: boolean } | undefined;
  /** Ends the wait for a process that has crashed. */
  #interrupt: (() => void) | undefined;

  constructor(
    private readonly db: Database,
    public now: number,
    private readonly scenario: Scenario,
  ) {}

  async start(): Promise<void> {
    await this.db.transaction((tx) => tx.script(`CREATE TABLE ${CLOCK_TABLE} AS SELECT ${this.now} AS now`));
    this.#process = new TestProcess(() => this.now);
    this.#started = this.#startProcess();
    await this.#started;
  }

  async #startProcess(): Promise<void> {
    const process = this.#process;
    await this.scenario.open(process);
    await this.#unlessCrashed(process, () => process.start());
  }

  async #unlessCrashed(process: TestProcess, work: () => Promise<unknown>): Promise<void> {
    if (process.crashed) return;
    await new Promise((resolve, reject) => {
      this.#interrupt = () => resolve(undefined);
      work().then(resolve, reject);
    });
  }

  /** The process that is up, once one is. */
  async #living(): Promise<TestProcess> {
    if (setImmediate !== realSetImmediate)
      throw new Error("Errand's engine cannot run under fake timers. Turn them off, and move its clock with advance.");
    for (let started: Promise<void> | undefined; started !== this.#started; await started) started = this.#started;
    if (this.#process.crashed) throw new Error("This test's server has been closed.");
    return this.#process;
  }

  /** Whether code that hangs was left running. */
  get hangs(): boolean {
    return this.#left !== undefined;
  }

  /** Ends the process as `kill -9` does, and starts another. */
  restart(process: TestProcess = this.#process): void {
    if (process.crashed) return;
    process.crashed = true;
    this.#interrupt?.();
    const before = this.#started;
    // A request of the test's own is answered first, which spares the test sending it again.
    if (this.#requests.size === 0) process.cutOff();
    this.#started = Promise.allSettled([before, ...this.#requests]).then(async () => {
      process.cutOff();
      // With this no task is suspected of the crash, however many there are.
      await publishReport(this.db, process.host.engine.node, {});
      this.#left = undefined;
      this.#process = new TestProcess(() => this.now);
      await this.#startProcess();
    });
    this.#started.catch(() => {});
  }

  crash(process?: TestProcess): void {
    if (!(process ?? this.#process).crashed) this.crashes += 1;
    this.restart(process);
  }

  async close(): Promise<void> {
    await this.#living().catch(() => {});
    this.#process.crashed = true;
    this.#process.cutOff();
    await this.db.close();
  }

  /** Does what a caller of the server would. */
  async request<T>(work: (host: Host) => Promise<T>): Promise<T> {
    const process = await this.#living();
    if (process.crashed) return this.request(work);
    const answered = work(process.host);
    this.#requests.add(answered);
    return answered.finally(() => this.#requests.delete(answered));
  }

  /** Does what a command beside the server would, in a process that takes up no task. */
  async beside<T>(open: Scenario["open"], work: (host: Host) => Promise<T>): Promise<T> {
    await this.#living();
    const process = new TestProcess(() => this.now);
    await open(process);
    let done = false;
    const result = work(process.host).finally(() => {
      done = process.crashed = true;
      process.cutOff();
    });
    result.catch(() => {});
    for (let stall = new Stall(); !done; await stall.tick()) {
      if (!stall.endsReplay(this.scenario.patience)) continue;
      process.clock.endAllowances();
      stall = new Stall();
    }
    return result;
  }

  async #nextDue(): Promise<number> {
    const stored = await this.db.get<{ due: number | null }>(NEXT_DUE);
    return Math.min(stored?.due ?? Number.POSITIVE_INFINITY, this.#process.clock.next);
  }

  async #isDue(): Promise<boolean> {
    return (await this.#nextDue()) <= this.now;
  }

  /** Stops at each time at which something is due, until that has come to rest. */
  async advanceTo(end: number): Promise<void> {
    await this.rest();
    while (this.now < end) {
      this.now = Math.min(end, Math.max(await this.#nextDue(), this.now + 1));
      await this.db.transaction((tx) => tx.run(`UPDATE ${CLOCK_TABLE} SET now = ?`, [this.now]));
      await this.#rest(false);
    }
  }

  /** Resolves once nothing more would happen unless the test acts. With `patient`, even idle code gets all the patience. */
  rest(patient: boolean = false): Promise<void> {
    if (this.#left?.idle) this.#left = undefined;
    return this.#rest(patient);
  }

  async #rest(patient: boolean): Promise<void> {
    const { patience } = this.scenario;
    const latest = performance.now() + patience + ENDLESS_MS;
    let stall = new Stall();
    for (let ticked: TestProcess | undefined; ; ) {
      const process = await this.#living();
      const { clock } = process;
      if (ticked !== process || (await this.#isDue())) await this.#unlessCrashed(process, () => clock.tick());
      ticked = process;
      const work = await this.#workOnceQuiet(process, latest);
      if (process.crashesWhenQuiet) this.crash(process);
      if (performance.now() > latest) throw await this.scenario.hung(work?.taskIds ?? [], patience + ENDLESS_MS);
      if ((await this.#isDue()) || process.crashed) continue;
      if (work?.mark !== this.#left?.mark) this.#left = undefined;
      if (work?.mark !== stall.mark) stall = new Stall(work?.mark);
      if (clock.allows) {
        if (!work || stall.endsReplay(patience)) {
          clock.endAllowances();
          stall = new Stall();
        }
      } else if (!work || this.#left) return;
      else if (await this.#leave(work, stall, patient)) return;
      if (work) await stall.tick();
    }
  }

  /** Tells whether code that makes no progress is left running, and throws if it hangs. */
  async #leave({ taskIds, mark }: Work, stall: Stall, patient: boolean): Promise<boolean> {
    const { patience } = this.scenario;
    const untimed = taskIds.filter((id) => !this.scenario.mayTimeOut(id));
    const idle = stall.idle && (!patient || untimed.length === 0);
    if (!idle && !stall.exceeds(patience)) return false;
    this.#left = { mark, idle };
    if (!idle && untimed.length > 0) throw await this.scenario.hung(untimed, patience);
    return true;
  }

  /** Waits until the engine has done what it can, and gives what it then waits for. */
  async #workOnceQuiet(process: TestProcess, latest: number): Promise<Work | undefined> {
    for (let quiet = 0; quiet < QUIET_TURNS; ) {
      const { activity } = process;
      await nextTurn();
      quiet = activity === process.activity || performance.now() > latest ? quiet + 1 : 0;
    }
    const rows = await this.db.all<{ id: string; seq: number }>(AT_WORK);
    const { busy } = process.host.engine;
    if (rows.length === 0 && !busy) return undefined;
    return { taskIds: rows.map(({ id }) => id), mark: JSON.stringify([rows, busy]) };
  }
}
