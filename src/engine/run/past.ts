// What the earlier runs of a task did, gathered from its log.

import type { Database } from "../../db/database.js";
import { digestOf } from "../../protocol/ids.js";
import type {
  AcceptEntry,
  Arrival,
  ArtifactEntry,
  BeginEntry,
  Entry,
  LabelEntry,
  LineEntry,
  LogPage,
  Outcome,
  ResultEntry,
  RetryEntry,
  SentEntry,
  StartEntry,
  StatusEntry,
  StepEntry,
  UndoEntry,
} from "../../protocol/log.js";
import { hasEnded, isRunning } from "../../protocol/states.js";
import { type LogRange, readStretch, scanLog } from "../store/log-scan.js";
import { entriesIn, entriesOf, HOLDS } from "../store/task-log.js";
import type { TaskRow } from "../store/task-row.js";
import { keptSizeOf } from "./heap.js";
import { isOutermost, keyAround } from "./keys.js";
import { Release1Log } from "./release-1.js";
import { StandingOutput } from "./standing-output.js";

/** Past this much, results are left in the log until the handler is to have them, except for those that are tiny. */
const KEPT_RESULTS_BYTES = 1024 * 1024;
const TINY_BYTES = 512;

export interface KnownOutcome extends Outcome {
  /** In place of a result that has been left in the log. */
  unread?: { digest: string; read(): Promise<unknown> };
}

/** The same for outcomes that a handler cannot tell apart. */
export function fingerprintOf(outcome: KnownOutcome | undefined): string {
  return JSON.stringify(outcome ? [outcome.unread?.digest ?? digestOf(outcome.result ?? null), outcome.error] : null);
}

/** Reads results by their numbers, which mostly come in the order of the log. */
class ResultReader {
  #pages: LogPage[] = [];

  constructor(
    private readonly db: Database,
    private readonly log: LogRange,
  ) {}

  async read(seq: number): Promise<unknown> {
    const holds = ({ seq: first, entries }: LogPage): boolean => first <= seq && seq < first + entries.length;
    if (!this.#pages.some(holds)) {
      // A long log must not hold up other callers.
      await new Promise(setImmediate);
      const range = { ...this.log, after: seq - 1 };
      const rows = await readStretch(this.db, range);
      this.#pages = await Promise.all(rows.map(async (row) => entriesIn(row, range, await entriesOf(row))));
    }
    const page = this.#pages.find(holds) as LogPage;
    // What has been read is the handler's own from here on.
    const entry = page.entries.splice(0, seq - page.seq + 1).at(-1) as StepEntry | ResultEntry;
    page.seq = seq + 1;
    return entry.result;
  }
}

/** What is known of one operation. A run keeps it up to date, as its log would. */
export class OperationRecord {
  outcome: KnownOutcome | undefined;
  /** Its result's place among those outside any step or, for one inside a step, among all. */
  position = 0;
  /** The number of the entry that gave its result that place. */
  placedBy = 0;
  /** The operations inside it. */
  inner: Map<string, OperationRecord> | undefined;
  /** Its function has been called. */
  ran = false;
  /** Its function has been called, and that attempt has no outcome. */
  inFlight = false;
  /** An attempt that failed may still have had its effect. */
  doubtful = false;
  failures = 0;
  retryAt: number | undefined;
  sent: SentEntry | undefined;
  dropped = false;
  /** Accepted code has not come to it. No replay waits for it, and its key stays its own. */
  detached = false;
  /** Its result is from before an accepted change, and has no place among the results yet. */
  unplaced = false;
  /** It was read from the log. */
  stored = false;
  /** How many callbacks had come when it began, if it was read from the log. */
  callbacksBefore = 0;

  constructor(readonly begin: BeginEntry) {}

  get succeeded(): boolean {
    return this.outcome !== undefined && !this.outcome.error;
  }

  reached(after: number): void {
    this.detached = false;
    this.begin.after = after;
  }

  failed({ until }: RetryEntry): void {
    this.failures += 1;
    this.retryAt = until;
    this.inFlight = false;
    this.#forgetErrors();
  }

  #forgetErrors(): void {
    for (const [key, inner] of this.inner ?? []) {
      if (inner.succeeded) continue;
      if (inner.begin.kind !== "step") this.inner?.delete(key);
      inner.outcome = inner.retryAt = undefined;
      inner.failures = 0;
      inner.#forgetErrors();
    }
  }
}

export type Remark = ArtifactEntry | StatusEntry | LineEntry | LabelEntry;

/** Two remarks with the same `digest` are the same. One can stand for another of its `channel`. */
export function saidIn(entry: Remark): { channel: string; digest: string } {
  if (entry.type === "artifact")
    return { channel: `artifact ${entry.artifact.name}`, digest: digestOf(entry.artifact) };
  if (entry.type === "status") return { channel: "status", digest: digestOf(entry.status.message?.parts) };
  if (entry.type === "label") return { channel: `label ${Object.keys(entry.labels)}`, digest: digestOf(entry.labels) };
  const digest = digestOf([entry.level, entry.message, entry.fields]);
  return { channel: entry.server ? entry.message : "line", digest };
}

/** All that a replay needs of something that was said outside any step. */
export interface Said extends ReturnType<typeof saidIn> {
  /** How many results the handler had been given before it at the most. */
  after: number;
  /** It may have come from a step's listener. */
  beside: boolean;
  /** The number of a chunk, which may be taken back. */
  chunk: number | undefined;
}

/** The names of a task's labels after an entry. */
export function withLabels(names: ReadonlySet<string>, { labels }: LabelEntry): Set<string> {
  return new Set([...names, ...Object.keys(labels)].filter((name) => labels[name] !== null));
}

/** Where a handler left the path of its log: after how many results, and without which operations. */
export type Departure = Pick<AcceptEntry, "results" | "detached">;

export class Past {
  start!: StartEntry;
  /** The operations outside any step, in the order in which they began. */
  readonly operations = new Map<string, OperationRecord>();
  /** Those of them that have a result, in the order of their results. */
  readonly results: OperationRecord[] = [];
  /** How many operations have begun, inside steps too. */
  count = 0;
  /** What has arrived and is no operation's result yet, by its number. */
  readonly arrivals = new Map<number, Arrival>();
  /** The names of all callbacks that have come, in their order. */
  readonly callbacks: string[] = [];
  readonly patches = new Map<string, boolean>();
  labels: ReadonlySet<string> = new Set();
  readonly output: StandingOutput;
  /** The output, status messages, log lines and labels from outside any step. */
  said: Said[] = [];
  /** The last question that was shown, unless it has closed. A pause hides it. */
  question: { entry: StatusEntry; hidden: boolean } | undefined;
  /** The status with which the task has ended. */
  ending: StatusEntry | undefined;
  /** The latest word on each step's undo, and how often it has failed. */
  readonly undos = new Map<string, { outcome: UndoEntry["outcome"]; failures: number }>();
  readonly release1: Release1Log = new Release1Log();
  /** The operation that had begun last when a change was last accepted. */
  lastBeforeChange: OperationRecord | undefined;
  /** The arrivals that have been results, since several waits may take the same. */
  readonly #taken = new Map<number, Arrival>();
  #resultsInAll = 0;

  #keptBytes = 0;
  readonly #reader: ResultReader;

  private constructor(db: Database, log: LogRange) {
    this.output = new StandingOutput(db, log);
    this.#reader = new ResultReader(db, { ...log, without: HOLDS.stepOutput });
  }

  static async of(db: Database, { id, seq: last }: TaskRow): Promise<Past> {
    const past = new Past(db, { id, last });
    for await (const { seq, entries } of scanLog(db, { id, last, without: HOLDS.stepOutput })) {
      for (const [index, stored] of entries.entries()) {
        for (const entry of past.release1.translate(stored, seq + index)) past.#add(entry, seq + index);
      }
    }
    await past.output.survey();
    past.said = past.said.filter(({ chunk }) => chunk === undefined || !past.output.fallOf(chunk));
    return past;
  }

  #heard(entry: Remark, chunk?: number): void {
    if (entry.step !== undefined) return;
    const { channel, digest } = saidIn(entry);
    const beside = entry.type === "artifact" && entry.beside !== undefined;
    this.said.push({ channel, digest, after: this.results.length, beside, chunk });
  }

  #find(key: string): OperationRecord | undefined {
    if (isOutermost(key)) return this.operations.get(key);
    return this.#find(keyAround(key))?.inner?.get(key);
  }

  #add(entry: Entry, seq: number): void {
    this.output.add(entry, seq);
    switch (entry.type) {
      case "start":
        this.start = entry;
        return;
      case "status":
        this.#status(entry);
        return;
      case "artifact":
        if (!entry.restored) this.#heard(entry, seq);
        return;
      case "line":
        this.#heard(entry);
        return;
      case "begin":
        this.#begin(entry);
        return;
      case "answer":
      case "callback":
      case "child":
        if (entry.type === "answer") this.question = undefined;
        if (entry.type === "callback") this.callbacks.push(entry.name);
        this.arrivals.set(seq, entry);
        return;
      case "accept":
        this.accept(entry);
        return;
      case "inherit":
        this.accept(entry);
        // The step that failed is not behind the task, so a patch may take its place.
        this.lastBeforeChange = [...this.operations.values()].findLast(({ outcome }) => outcome);
        return;
      case "patch":
        this.patches.set(entry.name, entry.patched);
        return;
      case "label":
        this.labels = withLabels(this.labels, entry);
        this.#heard(entry);
        return;
      case "undo": {
        const failures = (this.undos.get(entry.key)?.failures ?? 0) + (entry.outcome === "failed" ? 1 : 0);
        this.undos.set(entry.key, { outcome: entry.outcome, failures });
        return;
      }
      default: {
        const record = "key" in entry && this.#find(entry.key);
        if (record) this.#update(record, entry, seq);
      }
    }
  }

  accept({ results, detached }: Departure): void {
    for (const record of this.results.splice(results)) record.unplaced = true;
    for (const key of detached) (this.operations.get(key) as OperationRecord).detached = true;
    this.lastBeforeChange = [...this.operations.values()].at(-1);
  }

  #begin(entry: BeginEntry): void {
    const record = new OperationRecord(entry);
    record.ran = record.inFlight = !entry.limited;
    record.stored = true;
    record.callbacksBefore = this.callbacks.length;
    this.count += 1;
    if (isOutermost(entry.key)) {
      this.operations.set(entry.key, record);
      return;
    }
    const outer = this.#find(keyAround(entry.key));
    if (outer) outer.inner = (outer.inner ?? new Map()).set(entry.key, record);
  }

  #update(record: OperationRecord, entry: Entry, seq: number): void {
    record.doubtful ||= "doubtful" in entry && entry.doubtful === true;
    if (entry.type === "step" || entry.type === "result") this.#result(record, entry, seq);
    else if (entry.type === "retry") record.failed(entry);
    else if (entry.type === "sent") record.sent = entry;
    else if (entry.type === "drop") record.dropped = true;
    else if (entry.type === "reach") record.reached(entry.after);
    else if (entry.type === "keep") this.#place(record, seq);
    else if (entry.type === "attempt") Object.assign(record, { ran: true, inFlight: true, retryAt: undefined });
  }

  #result(record: OperationRecord, { result, error, arrival }: StepEntry | ResultEntry, seq: number): void {
    // A result that came after the task's end is written until its commit is certain.
    if (record.outcome) return;
    record.inFlight = false;
    const bytes = keptSizeOf(result);
    // A model's answer is needed as soon as its call is made.
    const keeps = bytes <= TINY_BYTES || this.#keptBytes + bytes <= KEPT_RESULTS_BYTES || record.begin.kind === "model";
    if (keeps) this.#keptBytes += bytes;
    record.outcome = keeps
      ? { result: arrival === undefined ? result : this.#take(arrival), error }
      : { unread: { digest: digestOf(result), read: this.#reader.read.bind(this.#reader, seq) } };
    // A step with an undo may finish after its task has ended, and so after a change was accepted.
    if (record.detached) Object.assign(record, { unplaced: true, position: this.#resultsInAll });
    else this.#place(record, seq);
  }

  #place(record: OperationRecord, seq: number): void {
    record.placedBy = seq;
    record.unplaced = false;
    record.position = isOutermost(record.begin.key) ? this.results.push(record) - 1 : this.#resultsInAll;
    this.#resultsInAll += 1;
  }

  #take(seq: number): Arrival | undefined {
    const arrival = this.arrivals.get(seq) ?? this.#taken.get(seq);
    this.arrivals.delete(seq);
    if (arrival) this.#taken.set(seq, arrival);
    return arrival;
  }

  get resultsInAll(): number {
    return this.#resultsInAll;
  }

  #status(entry: StatusEntry): void {
    const { ask, paused, quiet, status } = entry;
    if (hasEnded(status.state)) this.ending ??= entry;
    if (ask !== undefined) this.question = { entry, hidden: false };
    else if (paused) this.question &&= { ...this.question, hidden: true };
    else if (!quiet && !this.question?.hidden) this.question = undefined;
    if (!paused && status.message && isRunning(status.state)) this.#heard(entry);
  }
}
