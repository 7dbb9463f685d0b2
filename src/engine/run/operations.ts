// The log has the start and the result of every operation.
// Results reach the handler in the order of the log, one at a time, in its first run as in a replay.

import type { Effect } from "../../db/database.js";
import { copyJson } from "../../protocol/json.js";
import type { Outcome, ResultEntry, StepEntry } from "../../protocol/log.js";
import { givenBy, reviveError } from "../errors.js";
import { type Frame, Operation, type OperationSpec } from "./frame.js";
import type { RunBase } from "./journal.js";
import type { Output } from "./output.js";
import { Pace } from "./pace.js";
import { type KnownOutcome, OperationRecord } from "./past.js";
import type { Replay } from "./replay.js";

const succeeds = (work: Promise<unknown>): Promise<boolean> =>
  work.then(
    () => true,
    () => false,
  );

interface Delivery {
  operation: Operation;
  position: number;
  /** Tells whether the result stands, once that is known. */
  stands?: Promise<boolean>;
}

interface Finishing {
  /** The handler gets the result only once it is on disk. */
  stored?: boolean;
  /** What the handler gets, if the entry only points to it. */
  result?: unknown;
}

/** The open operations of one run, and the results that are on their way to its handler. */
export class Operations {
  readonly open: Set<Operation> = new Set();
  /** How many results the handler has been given outside any step. */
  handed = 0;
  /** How many operations the task has had. */
  count = 0;
  /** How many calls of this run have asked for one. */
  asked = 0;
  /** The position of the next result among all. */
  position = 0;
  /** Whether this run has had a new result. */
  progressed = false;
  /**
   * Model calls whose words the handler is getting before they are stored. A new operation waits for them, since one that
   * those words had set off could not be reached again after a crash.
   */
  readonly streams: Set<Promise<unknown>> = new Set();
  readonly #queue: Delivery[] = [];
  /** The open operations whose results are from before an accepted change, in the order that those had. */
  #kept: Operation[] | undefined;
  #delivering: Promise<void> | undefined;
  #pace: Pace | undefined;

  constructor(
    private readonly run: RunBase & {
      readonly output: Output;
      readonly replay: Replay | undefined;
      readonly silent: boolean;
    },
  ) {}

  /** Whether the handler has something to do. A step with open operations of its own has only what those have. */
  get active(): boolean {
    if (this.#delivering) return true;
    for (const { waiting, attempt } of this.open) if (!waiting && !attempt?.open) return true;
    return false;
  }

  /** Starts an operation, or takes it up from the log. `perform` is called if it has no result yet, and must finish it. */
  begin(frame: Frame, spec: OperationSpec, perform: (operation: Operation) => void | Promise<void>): Operation {
    const { run } = this;
    const replay = frame.step ? undefined : run.replay;
    const { key, record: known } = frame.match(spec);
    this.asked += 1;
    if (known?.detached) this.#reach(known);
    replay?.began(spec, known);
    const operation = new Operation(frame, known ?? this.#record(frame, key, spec), spec, !known);
    this.open.add(operation);
    if (known?.unplaced) this.#keep(operation);
    else if (known?.outcome && replay) replay.expect(operation);
    else if (known?.outcome) this.#enqueue({ operation, position: known.position });
    else {
      const start = (): void =>
        run.afterReplay(() => {
          if (!known) run.output.note(operation.record.begin);
          perform(operation)?.catch((error) => this.fail(operation, error));
        });
      if (frame.step || this.streams.size === 0) start();
      else void Promise.allSettled(this.streams).then(start);
    }
    return operation;
  }

  #reach(record: OperationRecord): void {
    const { run, handed: after } = this;
    const { key, name } = record.begin;
    record.reached(after);
    run.afterReplay(() => run.output.note({ type: "reach", key, name, after }));
  }

  #keep(operation: Operation): void {
    this.#kept ??= [];
    const index = this.#kept.findLastIndex(({ record }) => record.position < operation.record.position);
    this.#kept.splice(index + 1, 0, operation);
    this.run.afterReplay(() => {
      this.#delivering ??= this.#deliver();
    });
  }

  get hasKept(): boolean {
    return !!this.#kept?.length;
  }

  /** Gives the earliest kept result its place, and hands it over. No result that has a place may still be on its way. */
  handKept(): Promise<void> {
    const { run } = this;
    const operation = this.#kept?.shift() as Operation;
    const { key, name, record } = operation;
    Object.assign(record, { unplaced: false, position: this.position++ });
    run.afterReplay(() => run.output.note({ type: "keep", key, name, time: run.now() }));
    return this.hand(operation);
  }

  /** Calls `begin` for an operation with a hint, as soon as a replay knows whether the log has it. */
  whenSure<T>(frame: Frame, spec: OperationSpec, begin: () => Promise<T>): Promise<T> {
    const doubt = frame.step ? undefined : this.run.replay?.doubt(spec);
    this.asked += 1;
    return doubt ? doubt.then(begin) : begin();
  }

  /** The same as `begin`, for a caller that needs only the result. */
  result(frame: Frame, spec: OperationSpec, perform: (operation: Operation) => Promise<void>): Promise<unknown> {
    return this.whenSure(frame, spec, () => this.begin(frame, spec, perform).promise);
  }

  #record(frame: Frame, key: string, spec: OperationSpec): OperationRecord {
    const { kind, name, time = this.run.now(), hint, until, undo, limited } = spec;
    const after = frame.step ? undefined : this.handed;
    const record = new OperationRecord({ type: "begin", kind, key, name, time, after, hint, until, undo, limited });
    const outer = frame.step?.record;
    if (outer) outer.inner = (outer.inner ?? new Map()).set(key, record);
    this.count += 1;
    return record;
  }

  resultEntry({ key, name, spec }: Operation, outcome: Outcome): ResultEntry {
    return { type: "result", kind: spec.kind, key, name, time: this.run.now(), ...outcome };
  }

  /**
   * The handler gets a result as soon as it has its place in the log. Whatever it does with it is stored later, and
   * takes effect later still, so a step's result and the start of the next share a commit.
   */
  finish(
    operation: Operation,
    entry: StepEntry | ResultEntry,
    { stored, result = entry.result }: Finishing = {},
  ): void {
    const { run } = this;
    if (!this.open.has(operation)) return;
    // No replay writes a finished step's output again.
    if (entry.type === "step" && operation.wrote) run.output.flush();
    run.output.note(entry);
    const stands = stored ? succeeds(run.journal.stored()) : undefined;
    this.#finished(operation, { result, error: entry.error }, stands);
  }

  /** Finishes an operation only if `effect`, which commits with its result, does not refuse. */
  finishIf(operation: Operation, entry: ResultEntry, effect: Effect): Promise<void> {
    this.run.output.spend(JSON.stringify(entry));
    const stored = this.run.journal.addIf(entry, effect);
    this.#finished(operation, entry, succeeds(stored));
    return stored.catch((refusal) => {
      operation.record.outcome = undefined;
      throw refusal;
    });
  }

  #finished(operation: Operation, outcome: Outcome, stands: Promise<boolean> | undefined): void {
    const position = this.position++;
    Object.assign(operation.record, { outcome, position, inFlight: false });
    operation.waiting = false;
    this.progressed = true;
    this.#enqueue({ operation, position, stands });
  }

  #enqueue(delivery: Delivery): void {
    const index = this.#queue.findLastIndex(({ position }) => position < delivery.position);
    this.#queue.splice(index + 1, 0, delivery);
    this.#delivering ??= this.#deliver();
  }

  async #deliver(): Promise<void> {
    // Before each, since the handler may be about to ask for an earlier result.
    for (await this.run.drained(); this.#queue.length > 0 || this.hasKept; await this.run.drained()) {
      const next = this.#queue.shift();
      if (!next) await this.handKept();
      else if (!next.stands || (await next.stands)) await this.hand(next.operation);
      // Some results need no commit, such as that of a wait which is withdrawn at once.
      this.#pace ??= new Pace();
      const turn = this.#pace.next();
      if (turn) await turn;
    }
    this.#delivering = undefined;
    this.run.changed();
  }

  /** Resolves once the handler has had every result so far, and has acted on it. */
  async delivered(): Promise<void> {
    await this.#delivering;
  }

  /** The first run gets its own copy of what was stored, as a replay does, so that both take the same path. */
  async hand(operation: Operation): Promise<void> {
    const { frame, record, spec, thrown } = operation;
    const { result, error, unread } = record.outcome as KnownOutcome;
    let value: unknown;
    try {
      value = unread ? await this.run.read(unread.read) : copyJson(result);
      if (spec.load && !error) value = await spec.load(value);
      const restoring = frame.step && this.open.has(operation) && this.run.output.restore(operation);
      if (restoring) await restoring;
    } catch (cause) {
      return this.run.abandon(cause);
    }
    if (!this.#close(operation)) return;
    if (!frame.step) this.handed += 1;
    if (error) operation.reject(givenBy(operation.key, reviveError(error, thrown)));
    else operation.resolve(value);
  }

  /** Ends an operation without a result, because its run or its step has ended. */
  fail(operation: Operation, error: unknown): void {
    if (this.#close(operation) && !this.run.silent) operation.reject(error);
  }

  #close(operation: Operation): boolean {
    const open = this.open.delete(operation);
    if (open) operation.frame.open -= 1;
    return open;
  }

  /** The open operations inside an attempt, at any depth. */
  inside(frame: Frame): Operation[] {
    if (frame.open === 0) return [];
    const prefix = `${frame.step?.key}/`;
    return [...this.open].filter(({ key }) => key.startsWith(prefix));
  }

  /** The steps whose functions are running. */
  get steps(): Operation[] {
    return [...this.open].filter(({ attempt, spec }) => attempt || spec.kind === "call");
  }
}
