// Reads SQLite's files by https://www.sqlite.org/fileformat2.html: which bytes hold nothing, and which pages have changed.

import { closeSync, fstatSync, openSync, readSync } from "node:fs";

const HEADER_BYTES = 100;
const INDEX_INTERIOR = 2;
const TABLE_INTERIOR = 5;
const INDEX_LEAF = 10;
const TABLE_LEAF = 13;
const TREE_TYPES: readonly number[] = [INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF];
/** An overflow page begins with a page's number. From here on, its first byte could pass for the type of a tree's page. */
const MOST_PAGES = 2 ** 25;
const FREE_LEAF = 1;
const FREE_TRUNK = 2;
const LOG_HEADER_BYTES = 32;
const FRAME_HEADER_BYTES = 24;

export const ZEROS: Buffer = Buffer.alloc(65_536);

interface Findings {
  /** The pages of which all unused bytes were looked at. */
  pages: number[];
  /** The stretches of the file that are unused there, and not zero. */
  leftovers: { at: number; length: number }[];
}

function expect(holds: boolean, page: number): void {
  if (!holds) throw new Error(`Page ${page} of the file is damaged. Check it with PRAGMA integrity_check.`);
}

/** The file as it is when this is made. Only while nothing writes to it is all that it says true. */
export class SqlitePages {
  readonly count: number;
  readonly #size: number;
  /** Of each page, without what is reserved at its end. */
  readonly #usable: number;
  /** By page, whether it is on the list of free pages, and as what. */
  readonly #free: Uint8Array;
  readonly #page: Buffer;
  readonly #overflow: Buffer;
  /** How far `#varint` has read. */
  #at = 0;

  constructor(private readonly fd: number) {
    const header = Buffer.alloc(HEADER_BYTES);
    readSync(fd, header, 0, HEADER_BYTES, 0);
    this.#size = header.readUInt16BE(16) === 1 ? 65_536 : header.readUInt16BE(16);
    this.#usable = this.#size - header.readUInt8(20);
    this.count = header.readUInt32BE(28);
    if (this.count >= MOST_PAGES || header.readUInt32BE(52) !== 0)
      throw new Error("The file is too large for that, or has auto_vacuum on. Stop the server, and run VACUUM on it.");
    this.#page = Buffer.alloc(this.#size);
    this.#overflow = Buffer.alloc(this.#size);
    this.#free = new Uint8Array(this.count + 1);
    expect(this.#readFreeList(header.readUInt32BE(32)) === header.readUInt32BE(36), 1);
  }

  /** Gives the number of free pages. */
  #readFreeList(first: number): number {
    let total = 0;
    const mark = (page: number, as: number): void => {
      expect(page > 1 && this.#free[page] === 0, page);
      this.#free[page] = as;
      total++;
    };
    for (let trunk = first; trunk !== 0; trunk = this.#page.readUInt32BE(0)) {
      mark(trunk, FREE_TRUNK);
      const leaves = this.#read(trunk, this.#page).readUInt32BE(4);
      for (let leaf = 0; leaf < leaves; leaf++) mark(this.#page.readUInt32BE(8 + 4 * leaf), FREE_LEAF);
    }
    return total;
  }

  /** An overflow page does not say how much of it is used, so it is looked at with the page that holds its cell. */
  inspect(page: number): Findings {
    const found: Findings = { pages: [page], leftovers: [] };
    if (page > this.count) return found;
    const bytes = this.#read(page, this.#page);
    const header = page === 1 ? HEADER_BYTES : 0;
    if (this.#free[page] === FREE_LEAF) this.#note(found, page, bytes, 0, this.#usable);
    else if (this.#free[page] === FREE_TRUNK)
      this.#note(found, page, bytes, 8 + 4 * bytes.readUInt32BE(4), this.#usable);
    else if (TREE_TYPES.includes(bytes.readUInt8(header))) this.#inTree(found, page, bytes, header);
    // The page on which SQLite takes its locks is blank, and belongs to no cell.
    else if (bytes.compare(ZEROS, 0, this.#size) !== 0) found.pages.pop();
    return found;
  }

  #read(page: number, into: Buffer, length: number = this.#size): Buffer {
    // A free page at the end may never have been written.
    return into.fill(0, readSync(this.fd, into, 0, length, (page - 1) * this.#size), length);
  }

  #note(found: Findings, page: number, bytes: Buffer, from: number, to: number): void {
    expect(from <= to && to <= this.#usable, page);
    if (bytes.compare(ZEROS, 0, to - from, from, to) !== 0)
      found.leftovers.push({ at: (page - 1) * this.#size + from, length: to - from });
  }

  #inTree(found: Findings, page: number, bytes: Buffer, header: number): void {
    const type = bytes.readUInt8(header);
    const pointers = header + (type === TABLE_LEAF || type === INDEX_LEAF ? 8 : 12);
    const gap = pointers + 2 * bytes.readUInt16BE(header + 3);
    const content = bytes.readUInt16BE(header + 5) || 65_536;
    this.#note(found, page, bytes, gap, content);
    let accounted = content + bytes.readUInt8(header + 7);
    for (let block = bytes.readUInt16BE(header + 1), after = content; block !== 0; block = bytes.readUInt16BE(block)) {
      expect(block >= after, page);
      after = block + bytes.readUInt16BE(block + 2);
      this.#note(found, page, bytes, block + 4, after);
      accounted += after - block;
    }
    for (let pointer = pointers; pointer < gap; pointer += 2)
      accounted += this.#inCell(found, type, bytes, bytes.readUInt16BE(pointer));
    // Nothing is taken for unused in a page of which not every byte is understood.
    expect(accounted === this.#usable, page);
  }

  /** Gives the cell's size. */
  #inCell(found: Findings, type: number, bytes: Buffer, cell: number): number {
    const usable = this.#usable;
    this.#at = type === TABLE_LEAF || type === INDEX_LEAF ? cell : cell + 4;
    const payload = type === TABLE_INTERIOR ? 0 : this.#varint(bytes);
    if (type === TABLE_LEAF || type === TABLE_INTERIOR) this.#varint(bytes);
    const most = type === TABLE_LEAF ? usable - 35 : Math.floor(((usable - 12) * 64) / 255) - 23;
    if (payload <= most) return Math.max(4, this.#at - cell + payload);
    const least = Math.floor(((usable - 12) * 32) / 255) - 23;
    const fitting = least + ((payload - least) % (usable - 4));
    const local = fitting <= most ? fitting : least;
    this.#inOverflow(found, bytes.readUInt32BE(this.#at + local), payload - local);
    return this.#at - cell + local + 4;
  }

  #inOverflow(found: Findings, first: number, length: number): void {
    const each = this.#usable - 4;
    let [page, left] = [first, length];
    expect(length <= this.count * each, page);
    for (; ; left -= each) {
      expect(page > 1 && this.#free[page] === 0, page);
      found.pages.push(page);
      if (left <= each) break;
      page = this.#read(page, this.#overflow, 4).readUInt32BE(0);
    }
    const last = this.#read(page, this.#overflow);
    expect(last.readUInt32BE(0) === 0, page);
    this.#note(found, page, last, 4 + left, this.#usable);
  }

  #varint(bytes: Buffer): number {
    let value = 0;
    for (let count = 0; count < 8; count++) {
      const byte = bytes[this.#at++] as number;
      value = value * 128 + (byte & 127);
      if (byte < 128) return value;
    }
    return value * 256 + (bytes[this.#at++] as number);
  }
}

/** Follows the write-ahead log. SQLite starts that afresh after a checkpoint, and raises its salt by one. */
export class ChangedPages {
  #seen: { salt: number; frames: number } | undefined;

  constructor(private readonly logPath: string) {}

  /**
   * The pages that were written since the last call, or nothing if that can no longer be told.
   * Call it under the write lock, with the number of frames that the log has.
   */
  take(frames: number): number[] | undefined {
    // The log has no locks that closing it could drop.
    const fd = openSync(this.logPath, "r");
    try {
      return this.#take(fd, frames);
    } finally {
      closeSync(fd);
    }
  }

  #take(fd: number, frames: number): number[] | undefined {
    const header = Buffer.alloc(LOG_HEADER_BYTES);
    readSync(fd, header, 0, LOG_HEADER_BYTES, 0);
    const [frameBytes, salt, seen] = [FRAME_HEADER_BYTES + header.readUInt32BE(8), header.readUInt32BE(16), this.#seen];
    this.#seen = frames > 0 ? { salt, frames } : undefined;
    if (!seen) return undefined;
    const stored = (fstatSync(fd).size - LOG_HEADER_BYTES) / frameBytes;
    const pages: number[] = [];
    /** Gives the first frame that it did not read. */
    const read = (from: number, to: number, wanted: number): number => {
      let frame = from;
      for (; frame < to; frame++) {
        readSync(fd, header, 0, FRAME_HEADER_BYTES, LOG_HEADER_BYTES + frame * frameBytes);
        if (header.readUInt32BE(8) !== wanted) break;
        pages.push(header.readUInt32BE(0));
      }
      return frame;
    };
    if (salt !== seen.salt) {
      // The end of the log before this one must still be there, neither written over nor cut off.
      if (salt !== (seen.salt + 1) % 2 ** 32 || frames >= seen.frames || stored < seen.frames) return undefined;
      if (read(seen.frames, Math.floor(stored), seen.salt) === Math.floor(stored) && stored % 1 > 0) return undefined;
    }
    return read(salt === seen.salt ? seen.frames : 0, frames, salt) === frames ? pages : undefined;
  }
}
