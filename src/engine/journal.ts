import { setTimeout as sleep } from "node:timers/promises";
import { A2AError, isError } from "../protocol/errors.js";
import type { Entry } from "../protocol/log.js";
import { isParked } from "../protocol/states.js";
import type { Change } from "../store/batch.js";
import type { Effect } from "../store/database.js";
import type { TaskRow } from "../store/task-row.js";
import { append } from "./changes.js";
import type { Runtime } from "./runtime.js";

/** With this much unstored, a writer waits. That also gives other tasks their turn on the event loop. */
const BEHIND_ENTRIES = 256;
const BEHIND_CHARACTERS = 64 * 1024;
export const RETRY_MS = 250;

/** Another writer has taken the task from this run. */
export class Superseded extends Error {
  constructor(readonly row: TaskRow | undefined) {
    super("The task was taken from this run.");
  }
}

interface Waiter {
  /** Waits for this many entries to be stored. */
  count: number;
  resolve(): void;
  reject(error: unknown): void;
}

interface Attempt {
  change: Change;
  /** It lets go of the task. */
  last: boolean;
  /** A question was open when it was planned, so an answer may have taken its place in the log. */
  overQuestion: boolean;
}

/** Carries one run's entries to the store, in order and once each. It stops at its first refused write. */
export class Journal {
  /** The task's output in bytes, with what is not stored yet. */
  output: number;
  #row: TaskRow;
  readonly #entries: Entry[] = [];
  readonly #json: string[] = [];
  #characters = 0;
  #stored = 0;
  /** Entries past this count wait, because a question is open. */
  #gate = Number.POSITIVE_INFINITY;
  /** The row's columns once the run has let go of the task. */
  #parting: Partial<TaskRow> | undefined;
  /** The latest plan. After an outage it may be on disk, or not. */
  #tried: Attempt | undefined;
  #waiters: Waiter[] = [];
  #writing = false;
  #over = false;
  #error: unknown;

  /** A row with no entries yet is a new task, which is stored together with `effects`. */
  constructor(
    private readonly runtime: Runtime,
    row: TaskRow,
    /** Hears that the last entry is stored or, with the error, that no more can be. Gives the error for waiters. */
    private readonly closed: (error?: unknown) => unknown,
    private readonly effects?: readonly Effect[],
  ) {
    this.#row = row;
    this.output = row.output;
  }

  /** The number of the last entry that this run has stored. */
  get seq(): number {
    return this.#row.seq;
  }

  get behind(): boolean {
    return this.#entries.length >= BEHIND_ENTRIES || this.#characters >= BEHIND_CHARACTERS;
  }

  add(entry: Entry, json: string = JSON.stringify(entry)): void {
    if (this.#parting || this.#over) return;
    this.#entries.push(entry);
    this.#json.push(json);
    this.#characters += json.length;
    this.#schedule();
  }

  /** Resolves once all that has been added is on disk. */
  stored(): Promise<void> {
    if (this.#over) return Promise.reject(this.#refusal());
    if (this.#entries.length === 0) return Promise.resolve();
    return new Promise((resolve, reject) => {
      this.#waiters.push({ count: this.#stored + this.#entries.length, resolve, reject });
    });
  }

  /** Keeps later entries back, so that nothing but the answer follows a question. */
  hold(): void {
    this.#gate = this.#stored + this.#entries.length;
  }

  /** `withdrawal` takes back a question that has had no answer. */
  release(withdrawal?: Entry): void {
    if (this.#parting || this.#gate === Number.POSITIVE_INFINITY) return;
    if (withdrawal) {
      const json = JSON.stringify(withdrawal);
      this.#entries.splice(this.#gate - this.#stored, 0, withdrawal);
      this.#json.splice(this.#gate - this.#stored, 0, json);
      this.#characters += json.length;
      for (const waiter of this.#waiters) if (waiter.count > this.#gate) waiter.count += 1;
    }
    this.#gate = Number.POSITIVE_INFINITY;
    this.#schedule();
  }

  /** Stores what has been added, and with it lets go of the task. */
  part(columns: Partial<TaskRow>): void {
    this.#parting ??= columns;
    this.#schedule();
  }

  close(error?: unknown): void {
    if (this.#over) return;
    this.#over = true;
    this.#error = this.closed(error);
    for (const waiter of this.#waiters.splice(0)) waiter.reject(this.#refusal());
  }

  #refusal(): unknown {
    return this.#error ?? new Superseded(undefined);
  }

  get #ready(): number {
    return Math.min(this.#entries.length, this.#gate - this.#stored);
  }

  #schedule(): void {
    if (this.#writing) return;
    this.#writing = true;
    this.#write().catch((error) => this.close(error));
  }

  async #write(): Promise<void> {
    const { commits, feed } = this.runtime;
    const { id } = this.#row;
    let failures = 0;
    while (!this.#over && (this.#ready > 0 || this.#parting)) {
      const fresh = this.#row.seq === 0 ? this.#row : undefined;
      try {
        const commit = await commits.write({ id, fresh, plan: (row) => this.#plan(row, failures > 0) });
        failures = 0;
        this.#settle();
        if (!commit) feed.grew(id, this.#row.seq);
      } catch (error) {
        // No one has been told of a task that is not stored, so it need not outlast an outage.
        if (fresh || this.runtime.stopping || !isError(error, "UNAVAILABLE")) throw error;
        if (failures++ > 0) {
          const message = `${error.message} Task ${id} goes on when that is over.`;
          feed.failSenders(id, new A2AError("UNAVAILABLE", message, { ...error.options, metadata: { taskId: id } }));
        }
        await sleep(RETRY_MS);
      }
    }
    this.#writing = false;
  }

  /** Runs as late as it can, so that a quick handler's whole task is one commit. */
  #plan(row: TaskRow | undefined, inDoubt: boolean): Change | undefined {
    if (row?.epoch !== this.#row.epoch) throw new Superseded(row);
    if (inDoubt && this.#landed(row)) return undefined;
    const count = this.#ready;
    const columns = { output: this.output, due: row.due ?? Date.now() + this.runtime.inputTimeout, ...this.#parting };
    const change = append(row, this.#entries.slice(0, count), columns, this.#json.slice(0, count));
    if (row.seq === 0) change.effects = this.effects;
    this.#tried = { change, last: this.#parting !== undefined, overQuestion: isParked(row.state) };
    return change;
  }

  #landed(row: TaskRow): boolean {
    const tried = this.#tried?.change;
    if (!tried || tried.entries.length === 0) return false;
    // Within an epoch, the only other writer is the answer to an open question.
    if (!this.#tried?.overQuestion) return row.seq >= tried.row.seq;
    return row.seq === tried.row.seq && row.updated === tried.row.updated;
  }

  #settle(): void {
    const { change, last } = this.#tried as Attempt;
    this.#tried = undefined;
    this.#row = change.row;
    this.#stored += change.entries.length;
    this.#entries.splice(0, change.entries.length);
    for (const json of this.#json.splice(0, change.entries.length)) this.#characters -= json.length;
    if (this.#waiters.length > 0) {
      for (const waiter of this.#waiters) if (waiter.count <= this.#stored) waiter.resolve();
      this.#waiters = this.#waiters.filter((waiter) => waiter.count > this.#stored);
    }
    if (last) this.close();
  }
}
