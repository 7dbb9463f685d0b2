// Deleting rows takes room: for the log, and for moving the log into the file. So the database stops growing before
// its disk is full, and a reserve file holds some room in case another program fills the disk.

import { randomBytes } from "node:crypto";
import { appendFileSync, readFileSync, rmSync, statfsSync, statSync } from "node:fs";
import { constants } from "node:os";
import { dirname } from "node:path";
import type Sqlite from "better-sqlite3";

const MIB = 1 << 20;
/** The most that the reserve holds, and that is left free for the log besides. A small disk spares an eighth. */
const SPARE_BYTES = 16 * MIB;
/** The reserve grows by this much at a look, since writing it holds the thread. */
const RESERVE_STEP_BYTES = 4 * MIB;
/** With less room than this, the database is full before any write has failed. */
const LEAST_BYTES = MIB / 4;
/** With more room than this, no limit is needed before the next look. */
const PLENTY_BYTES = 1024 * MIB;
/** SQLite's own default. */
const MOST_PAGES = 0xfffffffe;
const CHECKPOINT_PAGES = 4000;
const NO_ROOM: readonly number[] = [constants.errno.EDQUOT, constants.errno.ENOSPC];

const sizeOf = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

/** What `ulimit -f` or systemd's LimitFSIZE allows, where the system tells. */
function fileSizeLimit(): number {
  try {
    return Number(/^Max file size +(\d+)/m.exec(readFileSync("/proc/self/limits", "latin1"))?.[1] ?? Infinity);
  } catch {
    return Infinity;
  }
}

function diskOf(path: string): { free: number; total: number } {
  try {
    const { bsize, blocks, bfree, bavail } = statfsSync(dirname(path));
    if (blocks > 0) return { free: bsize * (process.getuid?.() === 0 ? bfree : bavail), total: bsize * blocks };
  } catch {
    // Some file systems do not tell.
  }
  return { free: Infinity, total: Infinity };
}

export function releaseReserve(path: string): void {
  rmSync(`${path}.reserve`, { force: true });
}

/** Opening a database takes a little room too. */
export function makeRoomToOpen(path: string): void {
  if (diskOf(path).free < LEAST_BYTES) releaseReserve(path);
}

interface DiskRoom {
  /** Next to nothing more can be stored. */
  none: boolean;
  /** There is enough to call a database well that has been full. */
  ample: boolean;
}

export class SqliteSpace {
  #limits = "";
  #plenty = false;
  #checkpointPages = CHECKPOINT_PAGES;
  #suspended = false;

  constructor(
    private readonly path: string,
    private readonly writer: Sqlite.Database,
  ) {}

  #read(pragma: string): number {
    return this.writer.pragma(pragma, { simple: true }) as number;
  }

  /** Looks at the disk, and sets the reserve and the database's limits by it. Call it between transactions. */
  tend(): DiskRoom {
    const page = this.#read("page_size");
    const used = this.#read("page_count") * page;
    const largest = fileSizeLimit();
    const spare = Math.floor(Math.min(SPARE_BYTES, diskOf(this.path).total / 8, largest / 4));
    const free = this.#keepReserve(Math.min(spare, 2 * used), spare);
    // A new page takes room twice, in the log and then in the file.
    const most = Math.max(used, Math.min(largest, sizeOf(this.path) + (free - spare) / 2));
    this.#plenty = most - used > PLENTY_BYTES;
    this.#checkpointPages = Math.min(CHECKPOINT_PAGES, Math.ceil(spare / 2 / page));
    const limits = `PRAGMA max_page_count = ${this.#plenty ? MOST_PAGES : Math.floor(most / page)};
      PRAGMA wal_autocheckpoint = ${this.#checkpointPages};
      PRAGMA journal_size_limit = ${spare}`;
    if (limits !== this.#limits) this.writer.exec(limits);
    this.#limits = limits;
    const room = most - used + this.#read("freelist_count") * page;
    return { none: room < Math.min(LEAST_BYTES, spare), ample: room >= spare };
  }

  /** Tells whether it did. Where room is short, the log must not grow. */
  suspendCheckpoints(): boolean {
    if (this.#suspended || !this.#plenty) return false;
    this.writer.pragma("wal_autocheckpoint = 0");
    this.#suspended = true;
    return true;
  }

  resumeCheckpoints(): void {
    this.#suspended = false;
    this.writer.pragma(`wal_autocheckpoint = ${this.#checkpointPages}`);
  }

  /** Gives the bytes that are free once the reserve is whole. */
  #keepReserve(wanted: number, spare: number): number {
    const reserve = `${this.path}.reserve`;
    const { free } = diskOf(this.path);
    const missing = Math.max(0, wanted - sizeOf(reserve));
    if (free < spare / 2) {
      releaseReserve(this.path);
      this.writer.pragma("wal_checkpoint(PASSIVE)");
    } else if (missing > wanted / 4 && free - missing >= spare) {
      try {
        // Random, or a file system that compresses would hold no room for it.
        appendFileSync(reserve, randomBytes(Math.min(missing, RESERVE_STEP_BYTES)));
      } catch (error) {
        // A quota shows only here. Any other failure says nothing about room.
        if (!NO_ROOM.includes(-((error as NodeJS.ErrnoException).errno ?? 0))) return free;
        releaseReserve(this.path);
        return 0;
      }
    }
    return free - missing;
  }
}
