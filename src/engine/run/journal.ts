import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Effect, Transaction } from "../../db/database.js";
import { A2AError, isError } from "../../protocol/errors.js";
import type { Entry } from "../../protocol/log.js";
import { append, type Update } from "../changes.js";
import { RETRY_MS, type Runtime } from "../runtime.js";
import type { Locked } from "../store/batch.js";
import type { TaskHead } from "../store/task-queries.js";
import type { Change, TaskRow } from "../store/task-row.js";

/** With this much unstored, a writer waits. That also gives other tasks their turn on the event loop. */
const BEHIND_ENTRIES = 256;
const BEHIND_CHARACTERS = 64 * 1024;
const STAMPS = 2 ** 31 - 1;

let lastStamp = randomInt(STAMPS);

/** Another writer has taken the task from this run. */
export class Superseded extends Error {
  constructor(readonly row: TaskRow | undefined) {
    super("The task was taken from this run.");
  }
}

/** The run whose journal it is. */
export interface Author {
  readonly lane: string | undefined;
  /** Says what the row is to be after this commit. `unread` tells that others have added entries meanwhile. */
  standing(row: TaskRow, locked: Locked, unread: boolean): Update;
  committed(row: TaskRow): void;
  /** Hears that the last entry is stored or, with the error, that no more can be. Gives the error for waiters. */
  closed(error?: unknown): unknown;
}

/** What any part of a run may ask of it. */
export interface RunBase {
  readonly runtime: Runtime;
  readonly journal: Journal;
  readonly row: TaskRow;
  readonly over: boolean;
  readonly replaying: boolean;
  now(): number;
  /** Does something that no earlier run has done. New work waits until the log is used up. */
  afterReplay(action: () => void): void;
  /** Reads from the store. A task outlasts an outage, so this waits for its end. */
  read<T>(attempt: () => Promise<T>): Promise<T>;
  /** Resolves once the handler has run as far as it can. */
  drained(): Promise<void>;
  /** Brings the row, the timers and the run's place in memory into line with what is open. */
  changed(): void;
  fail(error: unknown, why?: "failed" | "timeout"): void;
  /** Leaves the task to be recovered, unless the run is over and storing its last entries. */
  abandon(error: unknown): void;
}

interface Waiter {
  resolve(): void;
  reject(error: unknown): void;
}

interface Pending {
  entry: Entry;
  json: string;
  effect?: Effect;
  /** Hears of its effect's refusal, after which the entry is left out. */
  refused?(error: A2AError): void;
  waiters?: Waiter[];
}

/** A place that is kept for entries which must first be read from the store. */
interface Insertion {
  /** What has been added since, and waits behind them. */
  behind: Pending[];
  done: Promise<void>;
}

/** The entries after number `after`, up to number `last`. */
interface Gap {
  after: number;
  last: number;
}

interface PlannedCommit {
  change: Change;
  /** When the row was looked at, under its lock. */
  time: number;
  /** It lets go of the task. */
  last: boolean;
}

/**
 * Carries one run's entries to the store, in order and once each, and with each commit brings the task's row up to date.
 * Others may add entries within the same epoch. The journal notes where, and the run reads them.
 */
export class Journal {
  /** The row after this run's last commit. */
  row: TaskRow;
  /** The task's output in bytes, with what is not stored yet. */
  output: number;
  /** Where others have added entries that the run has not read yet. */
  gaps: Gap[] = [];
  /** All that has arrived before this time is in the log up to `row.seq`. */
  checked: number;
  #pending: Pending[] = [];
  #characters = 0;
  readonly #insertions: Insertion[] = [];
  /** All that is pending comes from the first of them. */
  #inserting = false;
  /** What the row gets once the run lets go of the task. */
  #closing: ((row: TaskRow) => Change) | undefined;
  /** The latest plan. After an outage it may be on disk, or not. */
  #tried: PlannedCommit | undefined;
  #refusing: Pending | undefined;
  #stale = false;
  #writing: Promise<void> | undefined;
  #over = false;
  #error: unknown;

  /** A row with no entries yet is a new task, which is stored together with `effects`. */
  constructor(
    private readonly runtime: Runtime,
    row: TaskRow,
    private readonly author: Author,
    private readonly effects?: readonly Effect[],
  ) {
    this.row = row;
    this.output = row.output;
    this.checked = row.since;
  }

  get behind(): boolean {
    return this.#pending.length >= BEHIND_ENTRIES || this.#characters >= BEHIND_CHARACTERS;
  }

  get empty(): boolean {
    return this.#pending.length === 0 && !this.keepsPlace;
  }

  /** Whether an insertion is under way or to come. */
  get keepsPlace(): boolean {
    return this.#insertions.length > 0;
  }

  /** Whether a commit is under way, after which the author hears of it. */
  get writing(): boolean {
    return this.#writing !== undefined;
  }

  add(entry: Entry, json: string = JSON.stringify(entry), effect?: Effect): void {
    this.#push({ entry, json, effect });
  }

  /** Adds an entry only if its effect does not refuse, and resolves once it is on disk. */
  addIf(entry: Entry, effect: Effect): Promise<void> {
    return new Promise((resolve, refused) => {
      if (this.#closing || this.#over) return refused(this.#refusal());
      this.#push({ entry, json: JSON.stringify(entry), effect, refused, waiters: [{ resolve, reject: refused }] });
    });
  }

  #push(pending: Pending): void {
    if (this.#closing || this.#over) return;
    (this.#insertions.at(-1)?.behind ?? this.#pending).push(pending);
    this.#characters += pending.json.length;
    this.#schedule();
  }

  /** Resolves once all that has been added is on disk. */
  stored(): Promise<void> {
    const insertion = this.#insertions.at(-1);
    if (insertion?.behind.length === 0) return insertion.done.then(() => this.#storedUpTo(undefined));
    return this.#storedUpTo((insertion?.behind ?? this.#pending).at(-1));
  }

  #storedUpTo(last: Pending | undefined): Promise<void> {
    if (this.#over) return Promise.reject(this.#refusal());
    if (!last) return Promise.resolve();
    last.waiters ??= [];
    return new Promise((resolve, reject) => last.waiters?.push({ resolve, reject }));
  }

  /** Commits soon, with or without entries, so that the row is looked at and says how the run stands. */
  async refresh(): Promise<void> {
    this.#stale = true;
    this.#schedule();
    await this.#writing;
  }

  /**
   * Calls `write` once all that has been added is on disk. What it stores comes before anything that is added meanwhile,
   * the task's end too. It never rejects: if `write` does, the task is left to be recovered.
   */
  insert(write: (store: (entries: readonly Entry[]) => Promise<void>) => Promise<void>): Promise<void> {
    if (this.#closing || this.#over) return Promise.resolve();
    const store = (entries: readonly Entry[]): Promise<void> => {
      for (const entry of this.#over ? [] : entries) {
        const json = JSON.stringify(entry);
        this.#pending.push({ entry, json });
        this.#characters += json.length;
      }
      this.#schedule();
      return this.#storedUpTo(this.#pending.at(-1));
    };
    const inTurn = async (before: Promise<void> | undefined): Promise<void> => {
      await before;
      // An entry whose effect is refused may leave others unstored.
      while (this.#pending.length > 0) await this.#storedUpTo(this.#pending.at(-1)).catch(() => {});
      if (this.#over) return;
      this.#inserting = true;
      await write(store);
      this.#inserting = false;
      this.#pending = this.#insertions.shift()?.behind ?? [];
      void this.refresh();
    };
    const done = inTurn(this.#insertions.at(-1)?.done).catch((error) => this.close(error));
    this.#insertions.push({ behind: [], done });
    return done;
  }

  /** Stores what has been added, and with it lets go of the task. `plan` gets the row as it is after those entries. */
  closeWith(plan: (row: TaskRow) => Change): void {
    this.#closing ??= plan;
    this.#schedule();
  }

  /** Whether the task now belongs to another epoch, and not by this run's own doing. */
  isSupersededBy({ epoch, stamp }: TaskHead): boolean {
    return (
      epoch > this.row.epoch && !(stamp === this.#tried?.change.row.stamp && epoch === this.#tried.change.row.epoch)
    );
  }

  /** Whether the row has changed in a way that this run did not cause. */
  isBehind({ seq, stamp, phase }: TaskHead): boolean {
    const { row } = stamp === this.#tried?.change.row.stamp ? this.#tried.change : this;
    return seq > row.seq || (phase === "running" && row.phase === "ready");
  }

  close(error?: unknown): void {
    if (this.#over) return;
    this.#over = true;
    this.#error = this.author.closed(error);
    const unstored = [this.#pending.splice(0), ...this.#insertions.splice(0).map(({ behind }) => behind)].flat();
    for (const { waiters = [] } of unstored) for (const { reject } of waiters) reject(this.#refusal());
  }

  #refusal(): unknown {
    return this.#error ?? new Superseded(undefined);
  }

  get #wanted(): boolean {
    if (this.#over) return false;
    if (this.#stale || (this.#closing && !this.keepsPlace)) return true;
    return this.#pending.length > 0 && (!!this.#closing || this.#mayStoreIn(this.row.phase));
  }

  /** Without a slot, entries wait. Inserted ones do not, since they hold memory that a task with a slot may wait for. */
  #mayStoreIn(phase: TaskRow["phase"] | undefined): boolean {
    return phase !== "ready" || this.#inserting;
  }

  #schedule(): void {
    if (!this.#writing && this.#wanted) this.#writing = this.#write().catch((error) => this.close(error));
  }

  async #write(): Promise<void> {
    const { commits, feed } = this.runtime;
    let failures = 0;
    do {
      const { id, parent, seq } = this.row;
      const fresh = seq === 0 ? this.row : undefined;
      const plan = (row: TaskRow | undefined, locked: Locked): Change | undefined =>
        this.#plan(row, locked, failures > 0);
      try {
        const commit = await commits.write({ id, fresh, parent, lane: this.author.lane, plan }, this.#characters);
        failures = 0;
        this.#settle();
        if (!commit) feed.grew(id, this.row.seq);
      } catch (error) {
        if (this.#leaveOutRefused(error)) continue;
        // No one has been told of a task that is not stored, so it need not outlast an outage.
        if (fresh || this.runtime.stopping || !isError(error, "UNAVAILABLE")) throw error;
        if (failures++ > 0) {
          const message = `${error.message} Task ${id} goes on when that is over.`;
          feed.failSenders(id, new A2AError("UNAVAILABLE", message, { ...error.options, metadata: { taskId: id } }));
        }
        this.#stale = true;
        await sleep(RETRY_MS);
      }
    } while (this.#wanted);
    this.#writing = undefined;
    if (!this.#over) this.author.committed(this.row);
  }

  /** Runs as late as it can, so that a quick handler's whole task is one commit. */
  #plan(row: TaskRow | undefined, locked: Locked, inDoubt: boolean): Change | undefined {
    if (inDoubt && row && row.stamp === this.#tried?.change.row.stamp) return undefined;
    if (this.#over || row?.epoch !== this.row.epoch) throw new Superseded(row);
    this.#stale = false;
    const update = this.#closing ? {} : this.author.standing(row, locked, row.seq > this.row.seq);
    const taken = this.#mayStoreIn(update.phase) ? this.#pending : [];
    lastStamp = (lastStamp % STAMPS) + 1;
    update.stamp ??= lastStamp;
    update.output = taken === this.#pending ? this.output : row.output;
    const entries = taken.map(({ entry }) => entry);
    const json = taken.map((pending) => pending.json);
    const change = append(row, entries, update, json);
    const closing = this.keepsPlace ? undefined : this.#closing?.(change.row);
    if (closing) {
      change.row = closing.row;
      entries.push(...closing.entries);
      json.push(...closing.json);
    }
    const effects = row.seq === 0 && this.effects ? [...this.effects] : [];
    for (const pending of taken)
      if (pending.effect)
        effects.push(Object.assign((tx: Transaction) => this.#apply(pending, tx), { lock: pending.effect.lock }));
    change.effects = effects;
    this.#tried = { change, time: this.runtime.db.clock.now(), last: closing !== undefined };
    return change;
  }

  async #apply(pending: Pending, tx: Transaction): Promise<void> {
    this.#refusing = pending;
    await pending.effect?.(tx);
    this.#refusing = undefined;
  }

  #leaveOutRefused(error: unknown): boolean {
    const pending = this.#refusing;
    this.#refusing = undefined;
    if (!pending?.refused || !(error instanceof A2AError) || error.reason === "UNAVAILABLE") return false;
    const index = this.#pending.indexOf(pending);
    if (index < 0) return false;
    this.#pending.splice(index, 1);
    this.#characters -= pending.json.length;
    this.#stale = true;
    pending.refused(error);
    // Those who waited for it were waiting for the entries before it too.
    const [, ...others] = pending.waiters ?? [];
    const before = this.#pending[index - 1];
    if (before) before.waiters = [...(before.waiters ?? []), ...others];
    else for (const { resolve } of others) resolve();
    return true;
  }

  #settle(): void {
    const { change, time, last } = this.#tried as PlannedCommit;
    this.#tried = undefined;
    if (change.before.seq > this.row.seq) this.gaps.push({ after: this.row.seq, last: change.before.seq });
    this.row = change.row;
    this.checked = time;
    for (const { json, waiters } of this.#pending.splice(0, change.entries.length)) {
      this.#characters -= json.length;
      if (waiters) for (const { resolve } of waiters) resolve();
    }
    if (last) this.close();
    else if (this.#wanted) this.author.committed(this.row);
  }
}
