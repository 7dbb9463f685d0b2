import { mkdirSync, rmSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Sqlite from "better-sqlite3";
import { nextSlice } from "../capacity/slices.js";
import { A2AError } from "../protocol/errors.js";
import { Clock } from "./clock.js";
import type { Database, Observer, SqlSyntax, SqlValue, Transaction } from "./database.js";
import { FULL, LOCKED, OutageLog, READ_ONLY, unavailable, withCause } from "./outage.js";
import { claim, hasErrandTables, IN_USE, isClaimed, recordClaimedFile, requireNoLoss } from "./sqlite-claim.js";
import { Connection, FAILING, faultOf } from "./sqlite-connection.js";
import { type Loss, requireWritable, SqliteFiles } from "./sqlite-files.js";
import { leaveLossNote, removeLossNote } from "./sqlite-loss-note.js";
import { makeRoomToOpen, releaseReserve, SqliteSpace } from "./sqlite-space.js";
import type { SqliteWiper } from "./sqlite-wipe.js";

const MEMORY = ":memory:";
/** SQLite keeps such a database in a file that has no path, and so goes with the process. */
export const TEMPORARY = "";
const LOOK_MS = 250;
/** Whoever deletes or moves the files does so one by one, and gets this long to finish before they are made anew. */
const SETTLE_MS = 2000;
const BUSY_MS = 5000;
const BUSY_PAUSE_MS = 5;
/** Checkpoints are made in the slices of this one owner. */
const CHECKPOINTS = "checkpoints";

const SYNTAX: SqlSyntax = {
  now: "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
  forUpdate: "",
  skipLocked: "",
  inList: "IN (SELECT value FROM json_each(?))",
  serial: "INTEGER PRIMARY KEY",
  columns: "SELECT name FROM pragma_table_info(?)",
};

/** What a server keeps an eye on. */
interface Watched {
  files: SqliteFiles;
  space: SqliteSpace;
}

export class SqliteDatabase implements Database {
  readonly syntax: SqlSyntax = SYNTAX;
  readonly clock: Clock = new Clock();
  readonly shared: boolean = false;
  #writer: Connection;
  /** Its own connection, so that it never sees what is not committed yet. */
  #reader: Connection | undefined;
  #claim: Sqlite.Database | undefined;
  #queue: Promise<unknown> = Promise.resolve();
  #watched: Watched | undefined;
  #timer: NodeJS.Timeout | undefined;
  #looking: Promise<void> | undefined;
  /** While the open files are not those at the path, nothing is read or written. */
  #loss: (Loss & { since: number }) | undefined;
  /** Where the data of a deleted file is saved. */
  #copy: string | undefined;
  /** While this is set, new work is refused, but writes are tried: retention must get through. */
  #failure: A2AError | undefined;
  readonly #outages: OutageLog;
  #wiper: SqliteWiper | undefined;

  /** With `serving`, refuses a file that another server is using. */
  constructor(
    readonly name: string,
    private readonly serving: boolean,
    private readonly observer?: Observer,
  ) {
    this.#outages = new OutageLog(observer?.log, name);
    if (name === MEMORY || name === TEMPORARY) {
      this.#writer = this.#connect();
      return;
    }
    requireNoLoss(name);
    mkdirSync(dirname(name), { recursive: true, mode: 0o700 });
    if (serving) {
      requireWritable(name);
      makeRoomToOpen(name);
      this.#claim = claim(name);
      if (!this.#claim) throw new Error(IN_USE);
    }
    let writer: Connection | undefined;
    try {
      this.#writer = writer = this.#connect();
      if (serving) recordClaimedFile(name);
      if (this.#writer.sqlite.pragma("page_count", { simple: true }) === 0) this.#useLog();
      this.#reader = this.#connect({ readonly: true });
    } catch (error) {
      writer?.sqlite.close();
      this.#claim?.close();
      throw error;
    }
  }

  #connect(options?: Sqlite.Options): Connection {
    const sqlite = new Sqlite(this.name, { timeout: BUSY_MS, ...options });
    try {
      sqlite.pragma("synchronous = FULL");
      return new Connection(sqlite, (fault) => this.#failed(fault));
    } catch (error) {
      sqlite.close();
      throw error;
    }
  }

  /** This changes the file's header, so it waits until the file is known to be Errand's. */
  #useLog(): void {
    this.#writer.sqlite.pragma("journal_mode = WAL");
    // The first read makes the side files.
    this.#writer.sqlite.pragma("user_version");
  }

  async start(): Promise<void> {
    if (this.name === MEMORY) return;
    this.#useLog();
    if (!this.serving) return;
    removeLossNote(this.name);
    this.#watch();
    this.#timer = setInterval(() => void this.#look(), LOOK_MS).unref();
    await this.#look();
  }

  #watch(): void {
    const { sqlite } = this.#writer;
    // SQLite's own wait for a lock would hold the thread.
    sqlite.pragma("busy_timeout = 0");
    const page = sqlite.pragma("page_size", { simple: true }) as number;
    const files = new SqliteFiles(this.name, () => this.#checkpoint("NOOP").log * page);
    this.#watched = { files, space: new SqliteSpace(files.real, sqlite) };
  }

  get fault(): A2AError | undefined {
    return this.#loss?.error ?? this.#failure;
  }

  async check(): Promise<void> {
    // A look at lost files may be copying them.
    if (!this.#loss) await this.#look();
    if (this.fault) throw this.fault;
  }

  #failed(fault: A2AError): A2AError {
    // Without a server, the one who is told is the operator.
    if (!this.serving) return unavailable(`${this.name}: ${withCause(fault)}`, fault.cause);
    if (!this.#watched || this.#findLoss()) return this.#loss?.error ?? fault;
    this.#failure = fault;
    this.#outages.note(fault);
    return fault;
  }

  /** Once there is a loss, `#mend` alone judges what becomes of it. */
  #findLoss(): Loss | undefined {
    if (!this.#loss) this.#noteLoss(this.#watched?.files.findLoss());
    return this.#loss;
  }

  #noteLoss(loss: Loss | undefined): void {
    if (!loss || loss.error.message === this.#loss?.error.message) return;
    this.#loss = { ...loss, since: performance.now() };
    this.#leaveNote();
    this.#outages.note(loss.error);
  }

  #leaveNote(): void {
    if (this.#loss?.of !== "file") return;
    const advice = this.#copy ? `All data is saved in ${this.#copy}. Move it to` : "Put it back at";
    leaveLossNote(this.name, `${this.#loss.error.message} ${advice} ${this.name}.`);
  }

  /** Calls that overlap share one look. */
  #look(): Promise<void> {
    this.#looking ??= this.#tend().then(() => {
      this.#looking = undefined;
      this.#outages.note(this.fault);
    });
    return this.#looking;
  }

  async #tend(): Promise<void> {
    try {
      await this.#inTurn(async () => this.#watched && !this.#findLoss() && this.#tendDisk(this.#watched));
      if (this.#loss && this.#watched) await this.#mend(this.#watched.files);
    } catch (error) {
      const fault = error instanceof A2AError ? error : (faultOf(error) ?? unavailable(FAILING, error));
      if (this.#loss && fault.message !== this.#failure?.message) {
        this.observer?.log.error(
          { database: this.name, err: error },
          "The database could not be saved or opened again yet",
        );
      }
      this.#failure = fault;
    }
  }

  #tendDisk({ files, space }: Watched): void {
    const { sqlite } = this.#writer;
    const failure = this.#failure;
    if (failure?.message === FAILING || failure?.message === READ_ONLY) requireWritable(files.real);
    if (failure?.message === FAILING) releaseReserve(files.real);
    if (failure) {
      this.#checkpoint("PASSIVE");
      // A write that changes nothing. It also starts the log afresh, which gives back what a failed write took.
      sqlite.pragma(`user_version = ${sqlite.pragma("user_version", { simple: true })}`);
    }
    const { none, ample } = space.tend();
    const wasFull = failure?.message === FULL || failure?.message === FAILING;
    const advice = `make room for ${files.real}, or shorten tasks.retention`;
    this.#failure = none || (wasFull && !ample) ? unavailable(FULL, advice) : undefined;
  }

  #checkpoint(mode: "NOOP" | "PASSIVE" | "TRUNCATE"): { busy: number; log: number } {
    return (this.#writer.sqlite.pragma(`wal_checkpoint(${mode})`) as [{ busy: number; log: number }])[0];
  }

  /** Saves what only the open handles still reach, and goes on once the path leads to that same history. */
  async #mend(files: SqliteFiles): Promise<void> {
    const loss = files.findLoss();
    // Neither a copy that may be the right one, nor the side files of a file that is back, are a new fault.
    if (this.#loss?.of !== "file" || loss?.of === "content") this.#noteLoss(loss);
    if (loss?.of === "content") return;
    if (loss && this.#writer.sqlite.open) this.#emptyLog(files);
    if (loss && files.deleted && !this.#copy) await this.#rescue(files);
    if (loss?.of === "file" && !(await files.hasCopyInPlace())) {
      const now = files.findLoss();
      // It may have changed during the rescue.
      if (now?.error.message === loss.error.message) this.#noteLoss(now);
      return;
    }
    if (performance.now() - (this.#loss?.since ?? 0) < SETTLE_MS || !this.#timer) return;
    if (loss || !this.#writer.sqlite.open) this.#reopen(files);
    this.observer?.regained();
    removeLossNote(this.name);
    this.#loss = this.#failure = this.#copy = undefined;
  }

  /** The file becomes whole by itself, wherever it is now, and shares nothing with a file that takes its place. */
  #emptyLog(files: SqliteFiles): void {
    if (!files.isInPlace("-wal")) files.discardLogIndex();
    if (!hasErrandTables(this.#writer.sqlite)) files.discardLog();
    if (this.#checkpoint("TRUNCATE").busy) throw unavailable(LOCKED);
    if (files.isBesideSideFiles) return;
    files.giveUpSideFiles();
    this.#disconnect();
  }

  async #rescue(files: SqliteFiles): Promise<void> {
    const copy = await files.rescue();
    this.#copy = copy;
    this.#leaveNote();
    this.observer?.rescued(copy);
    this.observer?.log.error(
      { database: this.name, copy },
      `All data is saved in ${copy}. Move it to ${this.name} to go on`,
    );
  }

  #reopen(files: SqliteFiles): void {
    if (!files.isInPlace(".lock")) {
      this.#claim?.close();
      this.#claim = claim(this.name);
      if (!this.#claim) throw unavailable(LOCKED, IN_USE);
    }
    // Side files that another program has made since know nothing of what was just moved into the file.
    const strange = !(files.isInPlace("-wal") && files.isInPlace("-shm"));
    this.#disconnect();
    if (strange) for (const suffix of ["-wal", "-shm"]) rmSync(files.real + suffix, { force: true });
    this.#writer = this.#connect({ fileMustExist: true });
    try {
      this.#useLog();
      this.#reader = this.#connect({ readonly: true });
      recordClaimedFile(this.name);
      this.#watch();
    } catch (error) {
      this.#disconnect();
      throw error;
    }
    this.#watched?.files.succeed(files);
  }

  #disconnect(): void {
    this.#reader?.sqlite.close();
    this.#writer.sqlite.close();
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => {});
    return result;
  }

  all<Row>(sql: string, values?: readonly SqlValue[]): Promise<Row[]> {
    if (this.#loss) return Promise.reject(this.#loss.error);
    return this.#reader?.all(sql, values) ?? this.#inTurn(() => this.#writer.all(sql, values));
  }

  get<Row>(sql: string, values?: readonly SqlValue[]): Promise<Row | undefined> {
    if (this.#loss) return Promise.reject(this.#loss.error);
    return this.#reader?.get(sql, values) ?? this.#inTurn(() => this.#writer.get(sql, values));
  }

  getAtOnce<Row>(sql: string, values: readonly SqlValue[]): Row | undefined {
    if (this.#loss) throw this.#loss.error;
    return (this.#reader ?? this.#writer).getAtOnce(sql, values);
  }

  transaction<T>(work: (tx: Transaction) => Promise<T>, size?: "large"): Promise<T> {
    return this.#inTurn(async () => {
      await this.#begin();
      const writer = this.#writer;
      try {
        if (size === "large") this.#checkpointLater();
        const result = await work(writer);
        await writer.run("COMMIT");
        for (const listener of writer.commitListeners) listener();
        return result;
      } finally {
        writer.commitListeners.clear();
        // A full disk rolls back by itself.
        if (writer.sqlite.inTransaction) await writer.run("ROLLBACK");
      }
    });
  }

  /** A server waits for another program's write, unless that has already taken too long. */
  async #begin(): Promise<void> {
    const patient = this.#watched && this.#failure?.message !== LOCKED;
    for (const end = performance.now() + BUSY_MS; ; await sleep(BUSY_PAUSE_MS)) {
      const loss = this.#findLoss();
      if (loss) throw loss.error;
      if (this.#writer.begin({ orFail: !patient || performance.now() > end })) return;
    }
  }

  /** Moving a large commit from the log into the file takes as long as the commit, so it gets a slice of its own. */
  #checkpointLater(): void {
    const watched = this.#watched;
    if (!watched?.space.suspendCheckpoints()) return;
    const checkpoint = async (): Promise<void> => {
      if (this.#watched !== watched) return;
      watched.space.resumeCheckpoints();
      if (!this.#findLoss()) this.#checkpoint("PASSIVE");
    };
    // As with SQLite's own checkpoints, a failure loses nothing, and the next commit tries again.
    nextSlice(CHECKPOINTS)
      .then(() => this.#inTurn(checkpoint))
      .catch(() => {});
  }

  listen(): void {}

  async isServed(): Promise<boolean> {
    const { sqlite } = this.#writer;
    return !sqlite.memory && !this.#claim && isClaimed(sqlite.name);
  }

  async wipe(): Promise<void> {
    if (this.name === MEMORY) return;
    const { SqliteWiper } = await import("./sqlite-wipe.js");
    this.#wiper ??= new SqliteWiper(this.name, (work) =>
      this.#inTurn(async () => {
        const loss = this.#findLoss();
        if (loss) throw loss.error;
        if (!this.#writer.sqlite.open) throw new Error("The database was closed.");
        return work();
      }),
    );
    await this.#wiper.wipe();
  }

  async backup(file: string): Promise<void> {
    // One read transaction, so a busy server cannot make it start over as it would the backup API.
    await this.#inTurn(() => this.#writer.run("VACUUM INTO ?", [file]));
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    this.#timer = undefined;
    await Promise.all([this.#looking, this.#wiper?.stop()]);
    // The last chance to save a file that has just been deleted.
    if (this.#watched && this.#findLoss()) await this.#look();
    await this.#inTurn(async () => {
      const files = this.#watched?.files;
      const loss = files?.findLoss();
      if (loss?.of === "content") files?.setLogAside();
      if (files && this.#loss && loss?.of !== "file") removeLossNote(this.name);
      this.#watched = undefined;
      this.#disconnect();
      this.#claim?.close();
      files?.close();
      this.#wiper?.close();
    });
  }
}
