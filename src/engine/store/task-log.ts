import { inSlices, nextSlice } from "../../capacity/slices.js";
import type { Database, Sql } from "../../db/database.js";
import { taskNotFound } from "../../protocol/errors.js";
import { BYTES_A_VALUE, JsonOutline, NO_LIMITS } from "../../protocol/json-outline.js";
import type { Room } from "../../protocol/lazy.js";
import type { Entry, LogPage } from "../../protocol/log.js";
import type { Scope, TaskRow } from "./task-row.js";

const ROW_CHARACTERS = 64 * 1024;
const PAGE_CHARACTERS = 64 * 1024;
const FIRST_PAGE_ROWS = 4;
const MAX_PAGE_ROWS = 256;
/** A larger row is read by itself, once there is room for it. So is one that is large for the number of rows asked for. */
const LARGE_ROW_BYTES = 256 * 1024;
const STATEMENT_BYTES = 2 * 1024 * 1024;
/** A row is in memory as the driver's bytes, as a string and as its values. */
const ROW_COPIES = 4;
/** Large rows are read and parsed in the slices of this one owner. */
const STORED_ROWS = "stored rows";

/** The values of a row's `talk`, by which readers leave out rows. `stepOutput` is only chunks that steps have appended. */
export const HOLDS = { stepOutput: -1, other: 0, messages: 1 } as const;

function holdsOf(entry: Entry): number {
  if (entry.type === "artifact" && entry.append && entry.step !== undefined) return HOLDS.stepOutput;
  if (entry.type === "artifact" && entry.partial) return HOLDS.stepOutput;
  return entry.type === "status" || entry.type === "start" || entry.type === "answer" ? HOLDS.messages : HOLDS.other;
}

export interface LogRow {
  task: string;
  last_seq: number;
  talk: number;
  entries: string;
}

export const LOG_COLUMNS: readonly (keyof LogRow)[] = ["task", "last_seq", "talk", "entries"];

type StoredRow = Pick<LogRow, "last_seq" | "entries">;

/** `entries` is null in a row that was too large to bring. */
type ProbedRow = Pick<LogRow, "last_seq"> & { entries: string | null };

interface StoredPage extends LogPage {
  /** How many rows to ask for next, so that a page is small however large this task's entries are. */
  nextRows: number;
}

/** Packs entries into rows, which a reader can then take a few at a time. */
export function logRows({
  row,
  entries,
  json,
}: {
  row: TaskRow;
  entries: readonly Entry[];
  json: readonly string[];
}): LogRow[] {
  const rows: LogRow[] = [];
  let from = 0;
  let size = 0;
  let talk: number = HOLDS.stepOutput;
  for (const [index, entry] of entries.entries()) {
    size += json[index]?.length ?? 0;
    talk = Math.max(talk, holdsOf(entry));
    const end = index + 1;
    // A large entry has a row to itself, so that reading its neighbours does not load it.
    if (size < ROW_CHARACTERS && (json[end]?.length ?? ROW_CHARACTERS) < ROW_CHARACTERS) continue;
    rows.push({ task: row.id, last_seq: row.seq - entries.length + end, talk, entries: `[${json.slice(from, end)}]` });
    [from, size, talk] = [end, 0, HOLDS.stepOutput];
  }
  return rows;
}

/** The next rows after entry `after`: at most `limit`, which are together small, or else one. */
async function readRows(
  sql: Sql,
  id: string,
  after: number,
  limit: number,
  room: Room | undefined,
  only: "" | "AND talk = 1" = "",
): Promise<StoredRow[]> {
  // With a bare LIMIT ?, SQLite plans the statement again for every call.
  const rows = await sql.all<ProbedRow & { bytes: number }>(
    `SELECT last_seq, octet_length(entries) AS bytes,
            CASE WHEN octet_length(entries) <= CAST(? AS INTEGER) THEN entries END AS entries
     FROM task_log WHERE task = ? AND last_seq > ? ${only} ORDER BY last_seq LIMIT CAST(? AS INTEGER)`,
    [Math.min(LARGE_ROW_BYTES, Math.floor(STATEMENT_BYTES / limit)), id, after, limit],
  );
  const [first] = rows;
  if (!first) return [];
  if (first.entries !== null) {
    const large = rows.findIndex(({ entries }) => entries === null);
    return (large < 0 ? rows : rows.slice(0, large)) as StoredRow[];
  }
  await room?.cover(ROW_COPIES * first.bytes);
  await nextSlice(STORED_ROWS);
  return sql.all("SELECT last_seq, entries FROM task_log WHERE task = ? AND last_seq = ?", [id, first.last_seq]);
}

function rowsAfter(rows: readonly StoredRow[], limit: number): number {
  const size = rows.reduce((sum, row) => sum + row.entries.length, 0);
  return Math.min(MAX_PAGE_ROWS, limit * 4, Math.ceil((rows.length * PAGE_CHARACTERS) / size));
}

/** The next entries after number `after`. `room` hears of a large row before it is loaded. */
export async function readPage(
  sql: Sql,
  id: string,
  after: number,
  limit: number = FIRST_PAGE_ROWS,
  room?: Room,
): Promise<StoredPage | undefined> {
  const rows = await readRows(sql, id, after, limit, room);
  return pageOf(rows, after, limit, rows.length === 1 ? await entriesOf(rows[0] as StoredRow, room) : undefined);
}

/** A large row is parsed in slices, and its values may need many times the room of its text. */
export async function entriesOf({ entries }: StoredRow, room?: Room): Promise<Entry[]> {
  if (entries.length <= LARGE_ROW_BYTES) return JSON.parse(entries);
  await nextSlice(STORED_ROWS);
  const outline = new JsonOutline(Buffer.from(entries), NO_LIMITS);
  await inSlices(STORED_ROWS, outline.scan());
  await room?.cover(ROW_COPIES * entries.length + outline.values * BYTES_A_VALUE);
  return (await inSlices(STORED_ROWS, outline.parse())) as Entry[];
}

function pageOf(
  rows: readonly StoredRow[],
  after: number,
  limit: number,
  entries: Entry[] = rows.flatMap((row): Entry[] => JSON.parse(row.entries)),
): StoredPage | undefined {
  const last = rows.at(-1);
  if (!last) return undefined;
  return { seq: after + 1, entries: entries.slice(after - last.last_seq), nextRows: rowsAfter(rows, limit) };
}

/** The entries after the first number, up to the second. */
export type Span = [after: number, last: number];

/** Entries of one row, and the size of all that row. */
type RowPage = LogPage & { characters: number };

/** One task's log, for a reader that makes room for each large row as it meets it. It holds no connection between two statements. */
export class StoredLog {
  /** The last small row from which one entry was asked for. */
  #recent: LogPage | undefined;
  #hasRead = false;

  constructor(
    private readonly sql: Sql,
    readonly taskId: string,
  ) {}

  /** The rows that have entries of these spans, each once, up to the end of the last. The spans are sorted by their starts. */
  async *rows(spans: readonly Span[], room: Room): AsyncGenerator<RowPage> {
    const end = spans.reduce((most, [, last]) => Math.max(most, last), 0);
    let seq = 0;
    let limit = FIRST_PAGE_ROWS;
    for (const [after, last] of spans) {
      for (seq = Math.max(seq, after); seq < last; ) {
        const rows = await this.#read(seq, limit, room);
        if (rows.length === 0) throw taskNotFound(this.taskId);
        limit = rowsAfter(rows, limit);
        for (const row of rows) {
          if (seq < end) yield await rowPage(row, [seq, end], room);
          seq = row.last_seq;
        }
      }
    }
  }

  /** Leaves out rows that have no message and no status. */
  async *talk([after, last]: Span, room: Room): AsyncGenerator<RowPage> {
    for (let limit = FIRST_PAGE_ROWS; after < last; ) {
      const rows = await this.#read(after, limit, room, "AND talk = 1");
      if (rows.length === 0) return;
      limit = rowsAfter(rows, limit);
      for (const row of rows) {
        const page = await rowPage(row, [after, last], room);
        if (page.entries.length === 0) return;
        yield page;
        after = row.last_seq;
      }
    }
  }

  async entry(seq: number, room: Room): Promise<Entry> {
    const recent = this.#recent?.entries[seq - this.#recent.seq];
    if (recent) return recent;
    const [row] = await this.#read(seq - 1, 1, room);
    if (!row) throw taskNotFound(this.taskId);
    const page = await rowPage(row, [seq - 1, row.last_seq], room);
    if (page.characters <= LARGE_ROW_BYTES) this.#recent = page;
    return page.entries[0] as Entry;
  }

  async #read(after: number, limit: number, room: Room, only?: "AND talk = 1"): Promise<StoredRow[]> {
    // SQLite answers without leaving the event loop's turn, so a long log would hold up every other caller.
    if (this.#hasRead) await new Promise(setImmediate);
    this.#hasRead = true;
    return readRows(this.sql, this.taskId, after, limit, room, only);
  }
}

/** What a row holds of the entries after number `after`, up to number `last`. */
export function entriesIn(
  row: StoredRow,
  { after = 0, last }: { after?: number; last: number },
  entries: Entry[] = JSON.parse(row.entries),
): LogPage {
  const before = row.last_seq - entries.length;
  const skipped = Math.max(0, after - before);
  return { seq: before + skipped + 1, entries: entries.slice(skipped, Math.max(0, last - before)) };
}

async function rowPage(row: StoredRow, [after, last]: Span, room: Room): Promise<RowPage> {
  return { ...entriesIn(row, { after, last }, await entriesOf(row, room)), characters: row.entries.length };
}

/** For each task, the size in bytes of what `readMessages` would give. Neither database loads a text to measure it. */
export async function measureMessages(db: Database, ids: readonly string[]): Promise<Map<string, number>> {
  const rows = await db.all<{ task: string; bytes: number }>(
    `SELECT task, sum(octet_length(entries)) AS bytes FROM task_log
     WHERE task ${db.syntax.inList} AND talk = 1 GROUP BY task`,
    [JSON.stringify(ids)],
  );
  return new Map(rows.map(({ task, bytes }) => [task, bytes]));
}

/** For each task, at least its messages and statuses, in order. */
export async function readMessages(db: Database, ids: readonly string[]): Promise<Pick<LogRow, "task" | "entries">[]> {
  const sql = `SELECT task, entries FROM task_log WHERE task ${db.syntax.inList} AND talk = 1 ORDER BY task, last_seq`;
  return db.all(sql, [JSON.stringify(ids)]);
}

/** Bounds what one statement brings into memory. */
const MAX_TASKS = 32;

/** Enough to fold a task. `page` is the start of its log, where that has been read already. */
export type Opening = Scope & Pick<TaskRow, "id" | "context" | "seq"> & { output?: number; page?: StoredPage };

interface Group {
  ids: string[];
  rows: Promise<(Opening & ProbedRow)[]>;
}

/** Reads the tasks that are asked for in one turn of the event loop with one statement. */
export class GroupRead {
  #group: Group | undefined;

  constructor(private readonly db: Database) {}

  /** With the first row of its log, which for a quick task is all of it, unless that row is large. */
  async open(id: string): Promise<Opening | undefined> {
    if (!this.#group || this.#group.ids.length === MAX_TASKS) {
      const ids: string[] = [];
      this.#group = { ids, rows: this.#read(ids) };
    }
    this.#group.ids.push(id);
    const row = (await this.#group.rows).find((found) => found.id === id);
    if (!row) return undefined;
    const { agent, owner, skill, context, seq, output, entries } = row;
    const page = entries === null ? undefined : pageOf([row as StoredRow], 0, 1);
    return { id, agent, owner, skill, context, seq, output, page };
  }

  async #read(ids: string[]): Group["rows"] {
    await new Promise(setImmediate);
    if (this.#group?.ids === ids) this.#group = undefined;
    return this.db.all(
      `SELECT id, agent, owner, skill, context, seq, output, last_seq,
              CASE WHEN octet_length(entries) <= ${LARGE_ROW_BYTES} THEN entries END AS entries
       FROM tasks JOIN task_log
       ON task = id AND last_seq = (SELECT min(last_seq) FROM task_log AS first WHERE first.task = id)
       WHERE id ${this.db.syntax.inList}`,
      [JSON.stringify(ids)],
    );
  }
}
