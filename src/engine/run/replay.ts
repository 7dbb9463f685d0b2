import type { Timer } from "../../db/clock.js";
import type { OperationKind } from "../../protocol/log.js";
import { type Purpose, storesNothing } from "../runs.js";
import { describe, groupAlike, likenessOf, type Operation, type OperationSpec } from "./frame.js";
import type { RunBase } from "./journal.js";
import { seriesIn } from "./keys.js";
import type { Output } from "./output.js";
import { type Departure, fingerprintOf, type OperationRecord, type Past } from "./past.js";
import { wasUnrecorded } from "./release-1.js";
import type { RunMemory } from "./run-memory.js";

/** A long log must not hold up other callers. */
const RESULTS_PER_TURN = 100;
const STALLING_MS = 1000;

/** How a handler left the path of its log. `doubtful` is for one that may only be slow or unlucky. */
export interface Misfit {
  reason: string;
  doubtful: boolean;
}

interface Replaying extends RunBase {
  readonly output: Output;
  readonly share: RunMemory;
  readonly purpose: Purpose;
  readonly operations: {
    readonly open: ReadonlySet<Operation>;
    readonly hasKept: boolean;
    handed: number;
    hand(operation: Operation): Promise<void>;
    handKept(): Promise<void>;
  };
  /** Hears that the handler has made no progress for a while. */
  stalling(): void;
}

/**
 * Gives a handler the results of its earlier runs. Each comes only once the handler has started all that it had started
 * before that result, so the same branch wins a race, however long the code between two operations takes this time.
 * Output, and the operations inside an unfinished step, are matched with the log but never waited for.
 */
export class Replay {
  /** The starts that the handler has not made again, those that it made earliest first. */
  readonly #missing: Set<OperationRecord>;
  /** The results of each series and hint, the last first. */
  readonly #alike: Map<string, OperationRecord[]>;
  readonly #expecting = new Map<OperationRecord, Operation>();
  /** The most results that any start followed. */
  readonly #latest: number;
  #inferred: number;
  #newQuestions = 0;
  #doubts: { series: string; decide(): void }[] = [];
  /** The series whose arguments have been found to differ between runs. */
  readonly #varying = new Set<string>();
  /** Since the last result, the first operation that the log does not have, and the first that came too early. */
  #found: { unknown?: OperationSpec; early?: OperationSpec } = {};
  #ending: Misfit | undefined;
  #swapped: Misfit | undefined;
  #wake: (() => void) | undefined;
  #closed = false;

  constructor(
    private readonly run: Replaying,
    private readonly past: Past,
  ) {
    const records = [...past.operations.values()].filter(({ dropped, detached }) => !dropped && !detached);
    this.#missing = new Set(records.sort((a, b) => (a.begin.after as number) - (b.begin.after as number)));
    this.#latest = records.at(-1)?.begin.after ?? 0;
    this.#inferred = records.filter(({ begin }) => begin.inferred).length;
    this.#alike = groupAlike(past.results);
  }

  /** Whether the log still holds a start that the handler has not made again. */
  get behind(): boolean {
    return this.#missing.size > 0;
  }

  /** Whether the task had got further than the handler is now, if only before a change was accepted. */
  get hadPassed(): boolean {
    return this.behind || !!this.past.lastBeforeChange?.detached;
  }

  /** After a misfit, where the handler left the path: what an operator's acceptance of this code is to store. */
  get departure(): Departure {
    const { handed } = this.run.operations;
    const left = (record: OperationRecord): boolean =>
      !record.dropped && !record.detached && (this.#missing.has(record) || (record.begin.after as number) > handed);
    return { results: handed, detached: [...this.past.operations.values()].filter(left).map(({ begin }) => begin.key) };
  }

  /** Whether the run that is being replayed made this kind of operation here without recording it. */
  lacks(kind: OperationKind): boolean {
    return this.#inferred > 0 && wasUnrecorded(kind);
  }

  /**
   * An operation whose arguments differ from all in the log may be one of those, with changed code or the time in them.
   * Or it is new, and a slower branch has yet to start the other. It waits for this promise, if there is one.
   */
  doubt({ series, hint }: OperationSpec): Promise<void> | undefined {
    if (hint === undefined || this.#varying.has(series)) return undefined;
    let others = false;
    for (const { begin } of this.#missing) {
      if (likenessOf(begin) === `${series} ${hint}`) return undefined;
      others ||= begin.hint !== undefined && seriesIn(begin) === series;
    }
    return others ? new Promise((decide) => this.#doubts.push({ series, decide })) : undefined;
  }

  #decide(series?: string): void {
    if (series !== undefined) this.#varying.add(series);
    const decided = this.#doubts.filter((doubt) => (series ?? doubt.series) === doubt.series);
    this.#doubts = this.#doubts.filter((doubt) => !decided.includes(doubt));
    for (const { decide } of decided) decide();
  }

  /** Notes that the handler has started an operation, of which the log may have a record. */
  began(spec: OperationSpec, record: OperationRecord | undefined): void {
    if (!this.behind) {
      this.#wake?.();
      return;
    }
    if (!record) {
      this.#found.unknown ??= spec;
      // A probe is no reason to change a question that someone may be about to answer.
      if (spec.kind === "question" && this.run.purpose !== "probe") {
        this.#newQuestions += 1;
        this.#wake?.();
      }
      return;
    }
    if ((record.begin.after as number) > this.run.operations.handed) {
      this.#found.early ??= spec;
      if (!record.begin.inferred) this.#checkOrder(record);
    }
    this.#repeated(record);
  }

  expect(operation: Operation): void {
    this.#expecting.set(operation.record, operation);
  }

  #repeated(record: OperationRecord): void {
    if (this.#missing.delete(record) && record.begin.inferred) this.#inferred -= 1;
    this.#wake?.();
  }

  /** A call that comes before the result of a namesake, which it followed at first, may have taken another's key. */
  #checkOrder({ begin, outcome }: OperationRecord): void {
    const { handed } = this.run.operations;
    const after = begin.after as number;
    const namesakes = this.#alike.get(likenessOf(begin)) ?? [];
    while (namesakes.length > 0 && (namesakes.at(-1) as OperationRecord).position < handed) namesakes.pop();
    const own = fingerprintOf(outcome);
    // Sleeps have no value, and differ in when they end.
    const differs = ({ position, outcome }: OperationRecord): boolean =>
      position < after && (begin.kind === "sleep" || fingerprintOf(outcome) !== own);
    if (!namesakes.some(differs)) return;
    if (begin.kind === "step") this.run.output.warnOfNamesakes(begin.name);
    const advice = begin.kind === "step" ? "Put the item in the name." : "Put what comes before it into a step.";
    const reason = `Parallel branches reached ${describe(begin)} in another order than before, so their results cannot be told apart. ${advice}`;
    this.#swapped ??= { reason, doubtful: true };
  }

  /** A question without an id gives way to one in other words, unless something was started after its answer. */
  #reword(record: OperationRecord): boolean {
    const { key, name, kind } = record.begin;
    const actedOn = record.outcome && this.#latest > record.position;
    if (this.#newQuestions === 0 || kind !== "question" || !key.startsWith("?") || actedOn) return false;
    this.#newQuestions -= 1;
    record.dropped = true;
    this.#repeated(record);
    this.run.afterReplay(() => this.run.output.note({ type: "drop", key, name, time: this.run.now() }));
    return true;
  }

  /** Hears that the handler has returned or thrown, after which it starts nothing more. */
  handlerEnded(how: string, doubtful: boolean): void {
    this.#ending = { reason: how, doubtful };
    this.#wake?.();
  }

  close(): void {
    this.#closed = true;
    this.#wake?.();
  }

  /** Resolves once the log is used up, or with the reason why it cannot be. */
  async play(patience: number): Promise<Misfit | undefined> {
    const { operations } = this.run;
    for (await this.run.drained(); !this.#closed; await this.run.drained()) {
      if (this.#swapped) return this.#swapped;
      const [awaited] = this.#missing;
      if (awaited && (awaited.begin.after as number) <= operations.handed) {
        if (this.#reword(awaited)) continue;
        const series = seriesIn(awaited.begin);
        if (this.#doubts.some((doubt) => doubt.series === series)) {
          if (!(await this.#progress(patience / 2))) this.#decide(series);
          continue;
        }
        if (this.#ending) return this.#misfit(awaited, this.#ending);
        if (!(await this.#progress(patience))) return this.#misfit(awaited, { reason: "nothing", doubtful: true });
        continue;
      }
      const next = this.past.results[operations.handed];
      if (!next && this.#doubts.length === 0) return this.#playKept(patience);
      if (!next) {
        this.#decide();
        continue;
      }
      this.#found = {};
      if (next.dropped) operations.handed += 1;
      else await operations.hand(this.#expecting.get(next) as Operation);
      this.#expecting.delete(next);
      // Only its key is of use from here on.
      next.outcome = next.inner = undefined;
      if (operations.handed % RESULTS_PER_TURN === 0) await new Promise(setImmediate);
    }
    return undefined;
  }

  /** A run that will never go live takes here what it can of the results from before an accepted change. */
  async #playKept(patience: number): Promise<undefined> {
    const { operations, purpose } = this.run;
    if (!storesNothing(purpose) || !this.past.lastBeforeChange) return;
    const mayReachMore = (): boolean =>
      operations.open.size === 0 &&
      !this.#ending &&
      [...this.past.operations.values()].some(({ detached }) => detached);
    for (; !this.#closed; await this.run.drained()) {
      if (operations.hasKept) await operations.handKept();
      else if (!mayReachMore() || !(await this.#progress(patience))) return;
      if (operations.handed % RESULTS_PER_TURN === 0) await new Promise(setImmediate);
    }
  }

  async #progress(patience: number): Promise<boolean> {
    const began = performance.now();
    const { clock } = this.run.runtime.db;
    let timer: Timer | undefined;
    const stalling = clock.allow(STALLING_MS, () => this.run.stalling());
    const progressed = await new Promise<boolean>((resolve) => {
      this.#wake = () => resolve(true);
      // What was due behind a blocked event loop gets its turn first.
      timer = clock.allow(patience, () => setImmediate(resolve, false));
    });
    timer?.close();
    stalling.close();
    return progressed || this.run.share.hasWaitedSince(began);
  }

  #misfit(awaited: OperationRecord, { reason, doubtful }: Misfit): Misfit {
    const other = this.#found.unknown ?? this.#found.early;
    const found = other ? describe(other) : reason;
    const expected = describe(awaited.begin);
    return {
      reason: `The skill's code does not fit this task's history: expected ${expected}, and found ${found}.`,
      doubtful,
    };
  }
}
