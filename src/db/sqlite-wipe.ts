// A deleted row stays in SQLite's files: in free pages, in the log, and as copies that were left where it once lay in a
// page that is still in use. `secure_delete` misses those copies and all that was deleted without it, and VACUUM locks
// the database for as long as it takes to write it anew. So this overwrites the unused bytes where they are.
//
// It looks for them without a lock. It writes only under SQLite's write lock, with the whole log moved into the file,
// and only what it has then found again. No reader uses those bytes, and a write that is cut short harms nothing.

import * as fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import Sqlite from "better-sqlite3";
import { nextSlice } from "../capacity/slices.js";
import { sharedRuns } from "../repeat.js";
import { LOCKED } from "./outage.js";
import { faultOf } from "./sqlite-connection.js";
import { ChangedPages, SqlitePages, ZEROS } from "./sqlite-pages.js";

/** Pages are looked through in the slices of this one owner. */
const WIPES = "wipes";
const SLICE_MS = 4;
const PAGES_UNDER_ONE_LOCK = 512;
/** The log is read this often, before a busy server has written over it. */
const BETWEEN_LOCKS_MS = 100;
const MOST_ROUNDS = 3;
const PASSES_IN_VAIN = 5;
const BLOCKED_MS = 5000;
/** Long enough for a server in another process, which asks for the lock every 5 ms. */
const PAUSE_MS = 6;

/** Runs `work` between two transactions of this process. */
type InTurn = <T>(work: () => T) => Promise<T>;

/** Gives the number of the log's frames, if all of them are now in the file. */
function checkpoint(sqlite: Sqlite.Database, mode: "PASSIVE" | "TRUNCATE"): number | undefined {
  const [result] = sqlite.pragma(`wal_checkpoint(${mode})`) as [{ busy: number; log: number; checkpointed: number }];
  return !result.busy && result.log >= 0 && result.log === result.checkpointed ? result.log : undefined;
}

/** Sees to it that each page of the file is clean once, and stays so. */
class Round {
  /** How many pages have not been seen clean yet. */
  left: number;
  /** False if the log has lost some of the writes that were made meanwhile. */
  exact = true;
  readonly #clean: Uint8Array;

  constructor(
    private readonly fd: number,
    /** As it was under the latest lock. */
    public file: SqlitePages,
    private readonly changed: ChangedPages,
  ) {
    this.left = file.count;
    this.#clean = new Uint8Array(file.count + 1);
  }

  /** Tells whether the page must be looked at again under the lock. */
  screen(page: number): boolean {
    try {
      const { pages, leftovers } = this.file.inspect(page);
      if (leftovers.length === 0) this.#note(pages);
      return pages.some((one) => this.#clean[one] === 0);
    } catch {
      // A checkpoint has changed it since the latest lock.
      return true;
    }
  }

  /** Only under the lock. It also takes what was written meanwhile, since SQLite may give a page another's number. */
  overwrite(pages: readonly number[], file: SqlitePages, frames: number): void {
    const changed = this.changed.take(frames);
    this.exact &&= changed !== undefined;
    this.file = file;
    const found = [...new Set(pages.concat(changed ?? []))].map((page) => file.inspect(page));
    for (const { at, length } of found.flatMap(({ leftovers }) => leftovers))
      fs.writeSync(this.fd, ZEROS, 0, length, at);
    for (const { pages } of found) this.#note(pages);
  }

  #note(clean: readonly number[]): void {
    for (const page of clean) {
      if (this.#clean[page] === 0) this.left--;
      this.#clean[page] = 1;
    }
  }
}

export class SqliteWiper {
  /** Closing any descriptor of a file drops the process's locks on it, so these stay open as long as SQLite's. */
  readonly #fds: number[] = [];
  readonly #closed = new AbortController();
  /** Overwrites all that was deleted before the call. */
  readonly wipe: () => Promise<void> = sharedRuns(() => this.#wipe());

  constructor(
    private readonly path: string,
    private readonly inTurn: InTurn,
  ) {}

  async stop(): Promise<void> {
    this.#closed.abort(new Error("The database was closed."));
    // This one fails at once, as soon as any that is under way has ended.
    await this.wipe().catch(() => {});
  }

  /** After SQLite has closed the file. */
  close(): void {
    for (const fd of this.#fds.splice(0)) fs.closeSync(fd);
  }

  async #wipe(): Promise<void> {
    this.#closed.signal.throwIfAborted();
    const fd = this.#fds.find((fd) => this.#isAtPath(fd)) ?? fs.openSync(this.path, "r+");
    if (!this.#fds.includes(fd)) this.#fds.push(fd);
    // Beside writes so heavy that no round is exact, a leftover would have to move out of the way of each.
    for (let round = 0; round < MOST_ROUNDS; round++) if (await this.#round(fd)) break;
    await this.#patiently(() => this.#connected((sqlite) => checkpoint(sqlite, "TRUNCATE")));
  }

  /** Tells whether it was exact. */
  async #round(fd: number): Promise<boolean> {
    const changed = new ChangedPages(`${fs.realpathSync(this.path)}-wal`);
    // Its commit starts the log afresh if that is due, so that the next does not.
    await this.#locked(fd, () => true);
    const round = await this.#locked(fd, (file, frames) => {
      changed.take(frames);
      return new Round(fd, file, changed);
    });
    const last = round.left;
    // Another pass is for a page that was freed or taken into use just as this one came by.
    for (let inVain = 0, before = last; round.left > 0; before = round.left) {
      await this.#pass(fd, round, Math.max(last, round.file.count));
      if (round.left === before && ++inVain === PASSES_IN_VAIN)
        throw new Error("Some pages of the file belong to no table. Check it with PRAGMA integrity_check.");
    }
    return round.exact;
  }

  async #pass(fd: number, round: Round, last: number): Promise<void> {
    for (let next = 1; next <= last && round.left > 0; ) {
      const found: number[] = [];
      const goesOn = (until: number): boolean =>
        next <= last && found.length < PAGES_UNDER_ONE_LOCK && performance.now() < until;
      for (const lockAt = performance.now() + BETWEEN_LOCKS_MS; goesOn(lockAt); ) {
        await nextSlice(WIPES);
        this.#closed.signal.throwIfAborted();
        const end = performance.now() + SLICE_MS;
        do {
          if (round.screen(next)) found.push(next);
          next++;
        } while (goesOn(end));
      }
      await this.#locked(fd, (file, frames) => {
        round.overwrite(found, file, frames);
        return true;
      });
      await Promise.all([promisify(fs.fdatasync)(fd), sleep(PAUSE_MS)]);
    }
  }

  /** While `work` runs, no one writes, and the file alone is the database that every reader sees. */
  #locked<T>(fd: number, work: (file: SqlitePages, frames: number) => T): Promise<T> {
    return this.#patiently(() =>
      this.#connected((holder) => {
        holder.exec("BEGIN IMMEDIATE");
        // A connection in a transaction cannot make a checkpoint.
        const frames = this.#connected((other) => checkpoint(other, "PASSIVE"));
        if (frames === undefined) return undefined;
        if (!this.#isAtPath(fd)) throw new Error("The file was moved or replaced meanwhile.");
        const result = work(new SqlitePages(fd), frames);
        // A commit that changes nothing. Every connection then drops its cache, from which the old bytes would come back.
        holder.exec(`PRAGMA user_version = ${holder.pragma("user_version", { simple: true })}; COMMIT`);
        return result;
      }),
    );
  }

  /** Gives nothing if another connection is in the way. SQLite's own wait for that would hold the thread. */
  #connected<T>(use: (sqlite: Sqlite.Database) => T): T | undefined {
    const sqlite = new Sqlite(this.path, { timeout: 0, fileMustExist: true });
    try {
      return use(sqlite);
    } catch (error) {
      if (faultOf(error)?.message === LOCKED) return undefined;
      throw error;
    } finally {
      sqlite.close();
    }
  }

  async #patiently<T>(attempt: () => T | undefined): Promise<T> {
    for (const end = performance.now() + BLOCKED_MS; performance.now() < end; await sleep(PAUSE_MS)) {
      this.#closed.signal.throwIfAborted();
      const result = await this.inTurn(attempt);
      if (result !== undefined) return result;
    }
    throw new Error("Another program, such as a backup, keeps a transaction open on the file.");
  }

  #isAtPath(fd: number): boolean {
    const [open, named] = [fs.fstatSync(fd, { bigint: true }), fs.statSync(this.path, { bigint: true })];
    return open.ino === named.ino && open.dev === named.dev;
  }
}
