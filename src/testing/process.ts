// One life of a server in a test. It is the real host on a database that outlasts it, with a clock that stands still.

import type { Logger } from "pino";
import type { ModelSource } from "../agents/handler.js";
import { assemble, type Host, type Settings } from "../app.js";
import { Clock, type Timer } from "../db/clock.js";
import type { Database } from "../db/database.js";
import { Frames } from "../engine/run/frame.js";
import type { Change } from "../engine/store/task-row.js";

/** SQL reads the test's time from here. */
export const CLOCK_TABLE = "test_clock";

/** All test servers share these, so that a thousand tests run as fast as one. */
export const FRAMES: Frames = new Frames();
FRAMES.keep();

export const never = (): Promise<never> => new Promise(() => {});

class TestTimer implements Timer {
  constructor(
    private readonly all: Set<TestTimer>,
    readonly due: number,
    readonly passed: () => void,
  ) {
    all.add(this);
  }

  close(): void {
    this.all.delete(this);
  }

  unref(): this {
    return this;
  }
}

function fire(timers: Set<TestTimer>, until: number): void {
  const due = [...timers].filter(({ due }) => due <= until).sort((a, b) => a.due - b.due);
  // One may close another.
  for (const timer of due) if (timers.delete(timer)) timer.passed();
}

/** Nothing happens by itself on this clock, so it holds no process open. */
class TestClock extends Clock {
  readonly #timers = new Set<TestTimer>();
  readonly #allowances = new Set<TestTimer>();
  readonly #looks = new Set<() => Promise<unknown>>();

  constructor(override readonly now: () => number) {
    super();
  }

  override after(ms: number, passed: () => void): Timer {
    return new TestTimer(this.#timers, this.now() + Math.max(ms, 0), passed);
  }

  override allow(ms: number, passed: () => void): Timer {
    return new TestTimer(this.#allowances, ms, passed);
  }

  override poll(_: number, look: () => Promise<unknown>): () => Promise<void> {
    this.#looks.add(look);
    return async () => void this.#looks.delete(look);
  }

  /** When the first timer is due. */
  get next(): number {
    let first = Number.POSITIVE_INFINITY;
    for (const { due } of this.#timers) first = Math.min(first, due);
    return first;
  }

  get allows(): boolean {
    return this.#allowances.size > 0;
  }

  endAllowances(): void {
    fire(this.#allowances, Number.POSITIVE_INFINITY);
  }

  /** Does all that is due by now. */
  async tick(): Promise<void> {
    fire(this.#timers, this.now());
    await Promise.all([...this.#looks].map((look) => look()));
  }
}

export class TestProcess {
  readonly clock: TestClock;
  host!: Host;
  /** It has crashed, and none of a skill's steps may begin or end in it. */
  crashed = false;
  /** It is to crash once it has stored what it has. */
  crashesWhenQuiet = false;
  /** How many calls on the database it has begun and ended. */
  activity = 0;
  #cutOff = false;

  constructor(now: () => number) {
    this.clock = new TestClock(now);
  }

  async open(
    config: Settings,
    log: Logger,
    db: Database,
    { model, committed }: { model: ModelSource; committed(change: Change): void },
  ): Promise<void> {
    this.host = await assemble(config, log, this.#viewOf(db), { model, engine: { frames: FRAMES, committed } });
  }

  async start(): Promise<void> {
    this.host.jobs.start();
    await this.host.engine.start();
  }

  /** JavaScript cannot be killed. But with no database and no timers, all of the engine stops at its next `await`. */
  cutOff(): void {
    this.#cutOff = true;
  }

  async #use(call: () => Promise<unknown>): Promise<unknown> {
    if (this.#cutOff) return never();
    this.activity += 1;
    try {
      return await call();
    } finally {
      this.activity += 1;
      if (this.#cutOff) await never();
    }
  }

  #viewOf(db: Database): Database {
    const own: Partial<Database> = {
      clock: this.clock,
      syntax: { ...db.syntax, now: `(SELECT now FROM ${CLOCK_TABLE})` },
      all: (...given) => this.#use(() => db.all(...given)) as never,
      get: (...given) => this.#use(() => db.get(...given)) as never,
      transaction: (...given) => this.#use(() => db.transaction(...given)) as never,
    };
    return new Proxy(db, {
      get(_, name: keyof Database): unknown {
        const value = db[name];
        return own[name] ?? (typeof value === "function" ? value.bind(db) : value);
      },
    });
  }
}
