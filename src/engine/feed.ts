import type { MemoryBudget } from "../capacity/memory-budget.js";
import { ReaderMemory } from "../capacity/reader-memory.js";
import type { Sql } from "../db/database.js";
import { taskNotFound } from "../protocol/errors.js";
import type { Entry, LogPage } from "../protocol/log.js";
import { ByTask } from "./by-task.js";
import { readPage, StoredLog } from "./store/task-log.js";
import { findTask } from "./store/task-queries.js";
import type { Change } from "./store/task-row.js";

/** What a slow reader may hold in memory. Past it, the reader catches up from the store. */
const QUEUE_CHARACTERS = 256 * 1024;
/** A reader that is waiting takes a larger commit, and one of a few entries whatever their size. */
const COMMIT_CHARACTERS = 2 * 1024 * 1024;
const FEW_ENTRIES = 8;

/** A sender waits for the outcome of its own message. */
type Reader = "sender" | "observer";

/** One reader's place in a task's log. It gives only what is on disk, in order and once. */
export class Cursor {
  /** The number of the last entry given to the reader. */
  #seq = 0;
  /** The number of the last entry known to be stored. */
  #head = 0;
  /** The entries that follow `#seq`. */
  #queue: readonly Entry[] = [];
  #queued = 0;
  #pageRows: number | undefined;
  #wake: (() => void) | undefined;
  #failure: unknown;
  #closed = false;
  #share: ReaderMemory | undefined;
  #end = Number.POSITIVE_INFINITY;

  constructor(
    readonly taskId: string,
    readonly reader: Reader,
    private readonly sql: Sql,
    private readonly memory: MemoryBudget,
    private readonly onClose: (cursor: Cursor) => void,
  ) {}

  get log(): StoredLog {
    return new StoredLog(this.sql, this.taskId);
  }

  /** Goes on after entry `seq`. Open the cursor before reading the task, so that no commit falls in between. */
  moveTo(seq: number, head: number): void {
    this.#seq = seq;
    this.#queue = [];
    this.grew(head);
  }

  /** The reader needs nothing after entry `seq`. */
  endAt(seq: number): void {
    this.#end = seq;
  }

  /** Whether the reader has had all that is known to be stored. */
  get atHead(): boolean {
    return this.#seq >= this.#head;
  }

  /** Whether the task is known to have had its first commit. */
  get stored(): boolean {
    return this.#head > 0;
  }

  /** Hears of a commit on this node, whose last entry is number `head`. */
  offer(head: number, entries: readonly Entry[], characters: number): void {
    if (this.#queue.length === 0) this.#queued = 0;
    const follows = head - entries.length === this.#seq + this.#queue.length;
    const awaited = this.#wake && (characters <= COMMIT_CHARACTERS || entries.length <= FEW_ENTRIES);
    if (follows && (awaited || this.#queued + characters <= QUEUE_CHARACTERS)) {
      this.#queue = this.#queue.length === 0 ? entries : this.#queue.concat(entries);
      this.#queued += characters;
    }
    this.grew(head);
  }

  grew(head: number): void {
    if (head <= this.#head) return;
    this.#head = head;
    this.#rouse();
  }

  /** The reader gets the error once it has had the entries in memory. */
  fail(error: unknown): void {
    this.#failure ??= error;
    this.#rouse();
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#queue = [];
    this.#share?.end();
    this.onClose(this);
    this.#rouse();
  }

  /** The next entries, none numbered above `last`; or undefined once closed. */
  async next(last: number = Number.POSITIVE_INFINITY): Promise<LogPage | undefined> {
    if (this.#seq >= this.#end) this.close();
    while (this.#queue.length === 0 && !this.#closed) {
      if (this.#failure) throw this.#failure;
      if (this.#head > this.#seq) await this.#catchUp();
      else {
        await new Promise<void>((wake) => {
          this.#wake = wake;
        });
      }
    }
    if (this.#closed) return undefined;
    const page = { seq: this.#seq + 1, entries: this.#queue.slice(0, last - this.#seq) };
    this.#queue = this.#queue.slice(page.entries.length);
    this.#seq += page.entries.length;
    return page;
  }

  async #catchUp(): Promise<void> {
    // SQLite answers without leaving the event loop's turn, so a long log would hold up every other caller.
    if (this.#pageRows) await new Promise(setImmediate);
    try {
      const room = { cover: (bytes: number) => this.#cover(bytes) };
      const page = await readPage(this.sql, this.taskId, this.#seq, this.#pageRows, room);
      if (!page) throw taskNotFound(this.taskId);
      this.#pageRows = page.nextRows;
      if (!this.#closed) this.#queue = page.entries;
    } catch (error) {
      if (!this.#closed) throw error;
    } finally {
      // The reader is done with a large entry within this turn.
      const share = this.#share;
      if (share) setImmediate(() => share.end());
      this.#share = undefined;
    }
  }

  async #cover(bytes: number): Promise<void> {
    const row = await findTask(this.sql, this.taskId);
    if (!row || this.#closed) throw taskNotFound(this.taskId);
    this.#share ??= new ReaderMemory(this.memory, row.owner);
    await this.#share.cover(bytes);
  }

  #rouse(): void {
    this.#wake?.();
    this.#wake = undefined;
  }
}

/** The open cursors of this node, by task. */
export class Feed {
  readonly #cursors = new ByTask<Set<Cursor>>();
  #senders = 0;

  constructor(
    private readonly sql: Sql,
    private readonly memory: MemoryBudget,
  ) {}

  /** Whether a caller still waits for the outcome of its own message. */
  get awaited(): boolean {
    return this.#senders > 0;
  }

  /** The cursor starts before the first entry. It must be closed. */
  open(taskId: string, reader: Reader): Cursor {
    const cursor = new Cursor(taskId, reader, this.sql, this.memory, this.#remove);
    const cursors = this.#cursors.get(taskId);
    if (cursors) cursors.add(cursor);
    else this.#cursors.set(taskId, new Set<Cursor>().add(cursor));
    if (reader === "sender") this.#senders += 1;
    return cursor;
  }

  readonly #remove = (cursor: Cursor): void => {
    const cursors = this.#cursors.get(cursor.taskId);
    cursors?.delete(cursor);
    if (cursors?.size === 0) this.#cursors.delete(cursor.taskId);
    if (cursor.reader === "sender") this.#senders -= 1;
  };

  has(taskId: string): boolean {
    return this.#cursors.get(taskId) !== undefined;
  }

  isStored(taskId: string): boolean {
    return [...(this.#cursors.get(taskId) ?? [])].some(({ stored }) => stored);
  }

  taskIds(): string[] {
    return this.#cursors.ids();
  }

  publish({ row, entries, json }: Change): void {
    const cursors = this.#cursors.get(row.id);
    if (!cursors || entries.length === 0) return;
    const characters = json.reduce((sum, text) => sum + text.length, 0);
    for (const cursor of cursors) cursor.offer(row.seq, entries, characters);
  }

  /** For entries that this node did not see being stored. */
  grew(taskId: string, head: number): void {
    for (const cursor of this.#cursors.get(taskId) ?? []) cursor.grew(head);
  }

  fail(taskId: string, error: unknown): void {
    for (const cursor of this.#cursors.get(taskId) ?? []) cursor.fail(error);
  }

  /** Tells only those who wait for a reply. An observer waits on, as the task does. */
  failSenders(taskId: string, error: unknown): void {
    for (const cursor of this.#cursors.get(taskId) ?? []) if (cursor.reader === "sender") cursor.fail(error);
  }
}
