// Decides what a retry keeps of a task that has stopped, and refuses one that could not keep its promises.
//
// The first result that is not kept is the cut. Up to there the retry replays as any task does. What began later is
// detached, as after an accepted change: the handler gets its result if it comes there again, and need not.

import type { Database } from "../../db/database.js";
import { A2AError } from "../../protocol/errors.js";
import { isObject } from "../../protocol/json.js";
import type { StartEntry } from "../../protocol/log.js";
import { hasStopped, stateName } from "../../protocol/states.js";
import type { Task } from "../../protocol/types.js";
import { describe } from "../run/frame.js";
import { outermostOf, seriesIn } from "../run/keys.js";
import type { TaskVersion } from "../run/other-tasks.js";
import { type OperationRecord, Past } from "../run/past.js";
import type { StandingOutput } from "../run/standing-output.js";
import { type StateRead, stateReadsIn } from "../run/state.js";
import { findChildren } from "../store/task-queries.js";
import { detailsOf, type TaskRow } from "../store/task-row.js";

/** A handler that starts one of these after a failure has dealt with that failure. */
const WORK = ["step", "call", "spawn", "question", "model"];

export interface Inheritance {
  start: StartEntry;
  /** The operations whose starts are kept, at any depth. Those outside any step have their `after`. */
  starts: Map<string, number | undefined>;
  /** The operations whose results are kept. */
  results: Set<string>;
  /** The keys of the results before the cut, in their order. */
  replayed: string[];
  detached: string[];
  undone: string[];
  /** The series of questions and callbacks of which one is waited for anew. */
  reopened: Set<string>;
  /** What the handler said itself is kept up to the entry with this number. It says the rest again. */
  saidBefore: number;
  output: StandingOutput;
  /** A replay reads earlier tasks of the context. */
  rereads: boolean;
  /** What it keeps of `ctx.state`, and may go on to act on. */
  stateReads: StateRead[];
  /** Whether anything that it has done stands. */
  hasEffects: boolean;
  children: {
    /** They go on under the retry as they are. */
    adopted: TaskRow[];
    retried: TaskRow[];
    /** They depend on a step that was undone, so the handler starts others. */
    abandoned: TaskRow[];
    /** For the id of each child that has been retried before, that of its latest retry. */
    latest: Map<string, string>;
  };
}

export function cannotRetry({ id }: Pick<TaskRow, "id">, why: string): A2AError {
  return new A2AError("CONFLICT", `Task ${id} cannot be retried. ${why}`, { metadata: { taskId: id } });
}

export const BY_HAND = "Settle that by hand. Sending the message again would repeat every step.";

export function checkRetriable(row: TaskRow): void {
  if (row.phase !== "ended") {
    const advice = row.phase === "paused" ? "Resume it, or cancel it first." : "Wait for it, or cancel it first.";
    throw cannotRetry(row, `It has not ended, and is ${row.phase}. ${advice}`);
  }
  if (!hasStopped(row.state)) throw cannotRetry(row, `It has ${stateName(row.state)}, so nothing is left to run.`);
  if (!row.undos) return;
  const { pause } = detailsOf(row);
  throw cannotRetry(row, `Its steps are still being undone. ${pause ?? "Try again when that is over."}`);
}

/** The operation, and all that are inside it. */
const within = (record: OperationRecord): OperationRecord[] => [
  record,
  ...[...(record.inner?.values() ?? [])].flatMap(within),
];

const isWithdrawn = ({ begin, outcome }: OperationRecord): boolean =>
  begin.kind !== "step" && outcome?.error?.name === "AbortError";

/** What an operation has to do with a child. */
interface Link {
  child: string;
  /** Its result says that the child has failed, or was rejected or canceled. */
  stopped?: boolean;
  /** Its result has the child's end. */
  ended?: boolean;
  /** Its result is only a pointer to this task's log. */
  reads?: string;
}

/** One look at a task's past. */
class Survey {
  readonly #records: OperationRecord[];
  readonly #links = new Map<OperationRecord, Link>();
  readonly #rows: Map<string, TaskRow>;
  /** The children that the handler has canceled, each with the operation that did so. */
  readonly #canceled = new Map<string, OperationRecord>();
  /** The operations whose results are not kept, outside any step. */
  readonly #forgotten = new Set<OperationRecord>();
  readonly #undone: Set<OperationRecord>;
  #cut = Number.POSITIVE_INFINITY;

  constructor(
    private readonly db: Database,
    private readonly row: TaskRow,
    private readonly past: Past,
    children: readonly TaskRow[],
  ) {
    this.#records = [...past.operations.values()];
    this.#rows = new Map(children.map((child) => [child.id, child]));
    this.#undone = new Set(this.#records.filter(({ begin }) => past.undos.get(begin.key)?.outcome === "undone"));
  }

  /** The child that now stands for the one with this id. */
  #latest(id: string): string {
    const aliases = this.past.start.retry?.children ?? {};
    const row = this.#rows.get(id);
    const next = Object.hasOwn(aliases, id) ? aliases[id] : row && detailsOf(row).retriedAs;
    return next === undefined ? id : this.#latest(next);
  }

  async #findLinks(): Promise<void> {
    const news = [...this.past.arrivals.values()].filter((arrival) => arrival.type === "child");
    const states = new Map(news.map(({ child, seq, state }) => [`${child} ${seq}`, state]));
    for (const record of this.#records.flatMap(within)) {
      const { begin, outcome, sent } = record;
      // Release 1 stored a call as a step.
      const calls = begin.kind === "call" || (begin.inferred && begin.name.startsWith("call "));
      if (!calls && begin.kind !== "spawn" && begin.kind !== "child") continue;
      const result = outcome?.unread ? await outcome.unread.read() : outcome?.result;
      const given = isObject(result) && "contextId" in result ? (result as unknown as Task | TaskVersion) : undefined;
      const named = begin.kind === "child" ? seriesIn(begin).split(":")[1] : begin.kind === "spawn" && result;
      const id = given?.id ?? sent?.child ?? named;
      if (typeof id !== "string") continue;
      const child = this.#latest(id);
      const reads = given && "seq" in given ? given.id : undefined;
      const state = given && ("seq" in given ? states.get(`${given.id} ${given.seq}`) : given.status.state);
      const stopped = state && hasStopped(state);
      this.#links.set(record, { child, reads, stopped, ended: stopped || state === "TASK_STATE_COMPLETED" });
      if (begin.kind === "child" && begin.name === "cancel") this.#canceled.set(child, record);
    }
  }

  #lostChild(record: OperationRecord): boolean {
    const link = this.#links.get(record);
    return !!link?.stopped && !this.#canceled.has(link.child);
  }

  #failed(record: OperationRecord): boolean {
    const { begin, outcome } = record;
    // A model's failure is part of its result, after whatever it had said by then.
    if (begin.kind === "model") return isObject(outcome?.result) && outcome.result.error !== undefined;
    return !!outcome?.error && !isWithdrawn(record);
  }

  /** The results that ended the task. Any other failure has been caught, and stays. */
  #findCauses(): OperationRecord[] {
    const { results, ending } = this.past;
    const { ender, state } = this.row;
    const words = ending?.status.message?.parts[0]?.text;
    // Release 1 did not record where an error came from, or who ended a task.
    const thrown = ender
      ? results.filter(({ begin }) => ending?.thrownBy?.includes(begin.key))
      : results.filter(({ outcome }) => outcome?.error && outcome.error.message === words).slice(-1);
    const ownError = thrown.length === 0 && (ender ? ender === "skill" : state !== "TASK_STATE_CANCELED");
    const first = thrown[0]?.position ?? (ownError ? 0 : Number.POSITIVE_INFINITY);
    let dealtWith = 0;
    for (const { begin, detached } of this.#records) {
      if (!detached && WORK.includes(begin.kind)) dealtWith = Math.max(dealtWith, begin.after as number);
    }
    // A child's failure is no error that could be thrown on, so a SkillError of the handler's own stands for it.
    const gaveUp = ownError && ending?.cause === undefined;
    const others = results.filter((record) =>
      this.#lostChild(record)
        ? gaveUp || record.position >= dealtWith
        : this.#failed(record) && record.position >= Math.max(first, dealtWith),
    );
    return [...thrown, ...others];
  }

  #isLate({ begin, detached }: OperationRecord): boolean {
    return detached || (begin.after as number) > this.#cut;
  }

  /** What the handler did on its way out, and is harmless to do again, must not pass for what it does this time. */
  #forgetCleanup(): void {
    for (const record of this.#records) {
      const { begin, position, unplaced } = record;
      const child = this.#links.get(record)?.child;
      const cancel = child === undefined ? undefined : this.#canceled.get(child);
      const ofCancel = cancel && this.#isLate(cancel) && (cancel === record || this.#links.get(record)?.stopped);
      const sets = begin.kind === "state" && begin.name.startsWith("set ") && this.#isLate(record);
      const withdrawn = isWithdrawn(record) && (unplaced || position > this.#cut);
      if (sets || withdrawn || (ofCancel && (this.#isLate(record) || position > this.#cut)))
        this.#forgotten.add(record);
    }
  }

  /** The operations with results that are kept, in one that is outside any step. */
  #keptIn(record: OperationRecord): OperationRecord[] {
    if (this.#undone.has(record)) return [];
    const finished = (one: OperationRecord): OperationRecord[] => within(one).filter(({ succeeded }) => succeeded);
    // As in a new attempt, what had finished inside a step stays, and what had failed runs again.
    const inside = (one: OperationRecord): OperationRecord[] =>
      [...(one.inner?.values() ?? [])].flatMap((inner) =>
        inner.succeeded && !this.#lostChild(inner) ? finished(inner) : inside(inner),
      );
    if (!record.outcome || this.#forgotten.has(record)) return inside(record);
    return record.succeeded ? finished(record) : [record, ...finished(record)];
  }

  #standsIn(record: OperationRecord): OperationRecord | undefined {
    return this.#keptIn(record).find((one) => one.begin.kind === "step" && one.succeeded && !this.#links.has(one));
  }

  get #firstUndone(): OperationRecord | undefined {
    return [...this.#undone].sort((a, b) => a.position - b.position)[0];
  }

  #dependsOn(undone: OperationRecord, record: OperationRecord): boolean {
    return this.#undone.has(record) || (!record.detached && (record.begin.after as number) > undone.position);
  }

  async undoneStepBefore(child: string): Promise<string | undefined> {
    const undone = this.#firstUndone;
    if (!undone) return undefined;
    await this.#findLinks();
    const names = (record: OperationRecord): boolean => this.#links.get(record)?.child === this.#latest(child);
    const starter = this.#records.find((record) => within(record).some(names));
    return starter && this.#dependsOn(undone, starter) ? describe(undone.begin) : undefined;
  }

  /** A callback that came once a step had begun may report on that step, so what the handler made of it cannot be kept. */
  #checkCallbacks(): void {
    const waits = this.#records.flatMap(within).filter(({ begin }) => begin.kind === "callback");
    const taken = new Set(waits.flatMap(({ begin, succeeded }) => (succeeded ? begin.name : [])));
    for (const { begin, callbacksBefore } of this.#undone) {
      const name = this.past.callbacks.slice(callbacksBefore).find((came) => taken.has(came));
      if (name === undefined) continue;
      const why = `the callback ${JSON.stringify(name)} came after it and may be about it`;
      throw cannotRetry(this.row, `Its ${describe(begin)} was undone, but ${why}. ${BY_HAND}`);
    }
  }

  /** Gives the children to do without. What began after a step's result may have used it, and cannot be kept without it. */
  async #checkUndone(): Promise<Set<string>> {
    const abandoned = new Set<string>();
    const undone = this.#firstUndone;
    if (!undone) return abandoned;
    const refusal = (what: string): A2AError =>
      cannotRetry(
        this.row,
        `Its ${describe(undone.begin)} was undone, but ${what} began after it and stands. ${BY_HAND}`,
      );
    const depends = (record: OperationRecord): boolean => this.#dependsOn(undone, record);
    const seen = new Set<string>();
    for (const record of this.#records) {
      const step = depends(record) && this.#standsIn(record);
      if (step) throw refusal(describe(step.begin));
      for (const { child } of within(record).flatMap((one) => this.#links.get(one) ?? [])) {
        // The first operation that names a child has started it.
        if (seen.has(child) || !seen.add(child) || !depends(record)) continue;
        const row = this.#rows.get(child);
        const mayStand = async (): Promise<boolean> =>
          !row || !hasStopped(row.state) || (await inheritanceOf(this.db, row)).hasEffects;
        // A step's undo answers for the children that the step has started.
        if (!this.#undone.has(record) && (await mayStand())) throw refusal(`the child ${child}`);
        abandoned.add(child);
      }
    }
    for (const [record, { child }] of this.#links) if (abandoned.has(child)) this.#forgotten.add(record);
    return abandoned;
  }

  #sortChildren(kept: ReadonlySet<OperationRecord>, abandoned: ReadonlySet<string>): Inheritance["children"] {
    const children: Inheritance["children"] = { adopted: [], retried: [], abandoned: [], latest: new Map() };
    const [settled, read] = [new Set<string>(), new Set<string>()];
    for (const [record, { child, ended, reads }] of this.#links) {
      if (!kept.has(record)) continue;
      // A step that has finished may have followed its child, and then had the child's failure in hand.
      const step = this.past.operations.get(outermostOf(record.begin.key)) as OperationRecord;
      const followed = step !== record && kept.has(step) && this.#rows.get(child)?.ender !== "parent";
      if (ended || followed || this.#canceled.get(child) === record) settled.add(child);
      if (reads) read.add(reads);
    }
    const open = [...this.#links.values()].flatMap(({ child }) =>
      settled.has(child) || abandoned.has(child) ? [] : child,
    );
    const lost = [...read, ...open].find((id) => !this.#rows.has(id));
    if (lost) throw cannotRetry(this.row, `It needs its child ${lost}, which has been deleted.`);
    for (const id of [...Object.keys(this.past.start.retry?.children ?? {}), ...this.#rows.keys()]) {
      if (this.#latest(id) !== id) children.latest.set(id, this.#latest(id));
    }
    for (const row of this.#rows.values()) {
      const isLatest = !children.latest.has(row.id);
      const fate = abandoned.has(row.id)
        ? "abandoned"
        : hasStopped(row.state) && !settled.has(row.id)
          ? "retried"
          : "adopted";
      if (isLatest) children[fate].push(row);
      // Retention keeps a task for as long as its parent may read it.
      if (read.has(row.id) && !(isLatest && fate === "adopted")) children.adopted.push(row);
    }
    return children;
  }

  /** A start without a result is kept for its key, but a wait begins anew, and so has all of its time again. */
  #keepsStart(record: OperationRecord, outermost: OperationRecord): boolean {
    const { begin, dropped } = record;
    if (dropped || begin.kind === "step") return !this.#undone.has(outermost);
    if (record !== outermost) return false;
    return begin.kind === "sleep" ? !this.#isLate(record) : begin.kind === "call" || begin.kind === "spawn";
  }

  async decide(): Promise<Inheritance> {
    const { past } = this;
    await this.#findLinks();
    for (const record of [...this.#findCauses(), ...this.#undone]) {
      this.#forgotten.add(record);
      if (!record.unplaced) this.#cut = Math.min(this.#cut, record.position);
    }
    this.#forgetCleanup();
    const abandoned = await this.#checkUndone();
    this.#checkCallbacks();
    const kept = new Set(this.#records.flatMap((record) => this.#keptIn(record)));
    const children = this.#sortChildren(kept, abandoned);

    const [starts, reopened, detached] = [new Map<string, number | undefined>(), new Set<string>(), [] as string[]];
    let saidUpTo = Math.min(
      this.#cut,
      past.results.findLastIndex((record) => kept.has(record)),
    );
    for (const outermost of this.#records) {
      for (const record of within(outermost)) {
        const { begin } = record;
        if (kept.has(record) || this.#keepsStart(record, outermost)) starts.set(begin.key, begin.after);
        else if (begin.kind === "question" || begin.kind === "callback") reopened.add(seriesIn(begin));
        // The handler may have been passing on its words, and the model will say others.
        else if (begin.kind === "model") saidUpTo = Math.min(saidUpTo, (begin.after as number) - 1);
      }
      // The fix may well be to the step that failed. But a child goes on, so its call must find it whatever it now says.
      const stays = kept.has(outermost) || outermost.begin.kind === "sleep" || this.#links.has(outermost);
      if (starts.has(outermost.begin.key) && (this.#isLate(outermost) || !stays)) detached.push(outermost.begin.key);
    }
    const keysOf = (records: Iterable<OperationRecord>): string[] => Array.from(records, ({ begin }) => begin.key);
    return {
      start: past.start,
      starts,
      results: new Set(keysOf(kept)),
      replayed: keysOf(past.results.slice(0, this.#cut)),
      detached,
      undone: keysOf(this.#undone),
      reopened,
      saidBefore: past.results[saidUpTo]?.placedBy ?? 0,
      output: past.output,
      rereads: this.#records.some(({ begin }) => begin.kind === "history"),
      stateReads: stateReadsIn(this.#records.flatMap(within), kept),
      hasEffects: this.#rows.size > 0 || this.#records.some((record) => this.#standsIn(record)),
      children,
    };
  }
}

const surveyOf = async (db: Database, row: TaskRow): Promise<Survey> =>
  new Survey(db, row, await Past.of(db, row), await findChildren(db, row.id));

/** Names the parent's step that was undone, if the child may have been started with its result. */
export async function undoneStepBefore(db: Database, parent: TaskRow, child: string): Promise<string | undefined> {
  return (await surveyOf(db, parent)).undoneStepBefore(child);
}

export async function inheritanceOf(db: Database, row: TaskRow): Promise<Inheritance> {
  checkRetriable(row);
  return (await surveyOf(db, row)).decide();
}
