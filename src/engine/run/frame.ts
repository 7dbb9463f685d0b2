// Whatever a handler waits for is an operation. It has a key, which the frame that it stands in gives it.
// Inside a step, a model call, the saving of a file or a read of history is only part of that step.

import { AsyncLocalStorage } from "node:async_hooks";
import type { BeginEntry, OperationKind } from "../../protocol/log.js";
import type { Holder } from "../crash-report.js";
import type { TaskRow } from "../store/task-row.js";
import { seriesIn } from "./keys.js";
import type { OperationRecord } from "./past.js";

const SETTLED = Promise.resolve();

/** Resolves once all code that was waiting only for promises has run as far as it can. */
export function drained(): Promise<void> {
  // From inside a microtask, the next tick comes only after the last of them.
  return new Promise((resolve) => void SETTLED.then(() => process.nextTick(resolve)));
}

export const likenessOf = (begin: BeginEntry): string => `${seriesIn(begin)} ${begin.hint}`;

/** Those of one series and one hint, each group with its last first. */
export function groupAlike(records: readonly OperationRecord[]): Map<string, OperationRecord[]> {
  const groups = new Map<string, OperationRecord[]>();
  for (const record of records.toReversed()) {
    const likeness = likenessOf(record.begin);
    if (!groups.get(likeness)?.push(record)) groups.set(likeness, [record]);
  }
  return groups;
}

/** The run that a frame belongs to. */
interface FrameOwner {
  readonly row: TaskRow;
  readonly purpose: string;
  readonly over: boolean;
  /** Hears of an error that was thrown in this frame's async context, and that nothing caught. */
  strayed(frame: Frame, what: string, error: unknown): void;
}

/** The handler's own code, or one attempt of a step. It gives keys that are the same in every replay. */
export class Frame {
  /** What it does afterwards could not be replayed, and is refused. */
  ended = false;
  /** Whether the log has been told of such a refusal. */
  warned = false;
  /** How many of its operations are open. */
  open = 0;
  /** The name of the limit whose slot it holds. */
  limit: string | undefined;
  /** The operations that earlier runs, or earlier attempts, began here. */
  known: ReadonlyMap<string, OperationRecord> | undefined;
  /** Those of them that have a hint, by series and hint, the last first. */
  #hinted: Map<string, OperationRecord[]> | undefined;
  #matched: Set<OperationRecord> | undefined;
  #counts: Map<string, number> | undefined;
  #abort: AbortController | undefined;
  #aborted: { reason: unknown } | undefined;

  constructor(
    readonly run: FrameOwner,
    /** Undefined for the handler itself. */
    readonly step?: Operation,
  ) {
    this.known = step?.record.inner && new Map(step.record.inner);
  }

  /** This frame, and then those around it. */
  *outwards(): Generator<Frame> {
    for (let frame: Frame | undefined = this; frame; frame = frame.step?.frame) yield frame;
  }

  /** The key of the next in a series, below this frame's own: `plan#1/model#2`. */
  key(series: string): string {
    this.#counts ??= new Map();
    const occurrence = (this.#counts.get(series) ?? 0) + 1;
    this.#counts.set(series, occurrence);
    return `${this.step ? `${this.step.key}/` : ""}${series}#${occurrence}`;
  }

  /** Operations of one series are matched with what is known by their hints, and else in the order of their calls. */
  match({ series, hint, kind }: OperationSpec): { key: string; record?: OperationRecord } {
    const { known } = this;
    if (!known) return { key: this.key(series) };
    this.#matched ??= new Set();
    this.#hinted ??= groupAlike([...known.values()].filter(({ begin }) => begin.hint !== undefined));
    const matched = this.#matched;
    const free = (record: OperationRecord): boolean => !matched.has(record) && !record.dropped;
    const alike = hint === undefined ? [] : (this.#hinted.get(`${series} ${hint}`) ?? []);
    let record = alike.pop();
    while (record && !free(record)) record = alike.pop();
    while (!record) {
      const key = this.key(series);
      const next = known.get(key);
      if (!next) return { key };
      // Other arguments may have changed with the code, but a step's id says which step it is.
      const another = kind === "step" && hint !== undefined && next.begin.hint !== undefined;
      // A detached call is likelier to have been removed, and its result must not go to the next of its series.
      const removed = next.detached && kind !== "step" && next.begin.hint !== hint && !next.begin.inferred;
      if (free(next) && !another && !removed) record = next;
    }
    matched.add(record);
    return { key: record.begin.key, record };
  }

  /** Whether an earlier run had begun something here that this one has not begun again. */
  get behind(): boolean {
    for (const record of this.known?.values() ?? []) if (record.stored && !this.#matched?.has(record)) return true;
    return false;
  }

  get signal(): AbortSignal {
    this.#abort ??= new AbortController();
    if (this.#aborted) this.#abort.abort(this.#aborted.reason);
    return this.#abort.signal;
  }

  abort(reason: unknown): void {
    this.#aborted ??= { reason };
    this.#abort?.abort(reason);
  }
}

export interface OperationSpec extends Pick<BeginEntry, "kind" | "name" | "hint" | "until" | "undo" | "limited"> {
  series: string;
  /** When it begins, if `until` was counted from that. A second look at the clock could differ. */
  time?: number;
  /** Turns the stored result into what the handler gets. Later results wait for it. */
  load?(result: unknown): Promise<unknown>;
}

export class Operation {
  readonly promise: Promise<unknown>;
  resolve!: (value: unknown) => void;
  reject!: (error: unknown) => void;
  /** It waits for something outside its run, and takes no slot. */
  waiting = false;
  /** The frame of a step's attempt, while that runs. */
  attempt: Frame | undefined;
  /** Whether its attempt, or a step inside that, has written output. */
  wrote = false;
  /** What was thrown in this run, for its stack. */
  thrown: unknown;

  constructor(
    readonly frame: Frame,
    readonly record: OperationRecord,
    readonly spec: OperationSpec,
    /** No earlier run or attempt has begun it. */
    readonly isNew: boolean,
  ) {
    this.promise = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    frame.open += 1;
  }

  get key(): string {
    return this.record.begin.key;
  }

  get name(): string {
    return this.spec.name;
  }
}

export function describe({ kind, name }: { kind: OperationKind; name: string }): string {
  const quoted = JSON.stringify(name);
  const words: Record<OperationKind, string> = {
    step: `step ${quoted}`,
    question: name ? `the question ${quoted}` : "a question",
    sleep: "a sleep",
    callback: `a wait for the callback ${quoted}`,
    call: `step ${quoted}`,
    spawn: `the start of a child at ${quoted}`,
    child: `${quoted} on a child`,
    model: `a call of the model ${quoted}`,
    history: "a read of the history",
    file: "the saving of a file",
    state: `the state operation ${quoted}`,
  };
  return words[kind];
}

const STEP_NAME_CHARACTERS = 80;

export function holderOf({ run: { row, purpose }, step }: Frame): Holder {
  const name = step?.name.slice(0, STEP_NAME_CHARACTERS);
  return { taskId: row.id, agent: row.agent, skill: row.skill, step: name, undoing: purpose === "undo" || undefined };
}

const MOST_PLAIN_RUNS = 1000;

/**
 * Tells a call on `ctx` which frame it stands in. A listener runs in the context of whatever opened its connection,
 * unless its step has wrapped it in `AsyncResource.bind`. Its output then counts as the handler's own, and if an
 * earlier step opened the connection, its call is refused with a warning in the log.
 */
export class Frames {
  readonly #storage = new AsyncLocalStorage<Frame>();
  #plainRuns = 0;
  /** Hears when a frame is entered or left within one callback. */
  switched: ((frame: Frame | undefined) => void) | undefined;

  get current(): Frame | undefined {
    return this.#storage.getStore();
  }

  enter<T>(frame: Frame, work: () => T): T {
    this.keep();
    return this.#run(frame, work);
  }

  /** From now on every handler gets its frame. */
  keep(): void {
    this.#plainRuns = Number.NEGATIVE_INFINITY;
  }

  #run<T>(frame: Frame, work: () => T): T {
    this.switched?.(frame);
    try {
      return this.#storage.run(frame, work);
    } finally {
      this.switched?.(this.current);
    }
  }

  /** For a handler that may take no step. Frames slow every promise, so a server that has seen no step does without them in time. */
  offer<T>(frame: Frame, work: () => T): T {
    if (++this.#plainRuns <= MOST_PLAIN_RUNS) return this.#run(frame, work);
    this.#storage.disable();
    return work();
  }

  /** Before Node 24, each storage that is left enabled slows every later promise of the process. */
  close(): void {
    this.#storage.disable();
  }
}
