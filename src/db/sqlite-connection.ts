import Sqlite from "better-sqlite3";
import type { A2AError } from "../protocol/errors.js";
import type { SqlValue, Transaction } from "./database.js";
import { FULL, LOCKED, READ_ONLY, unavailable } from "./outage.js";

/** Small, since the system caches the file too, and a reader drops its cache at every commit. */
const CACHE_KIB = 2048;
/** In one INSERT, which opens each index once for them all. Fewer go in halves, so that a table needs few statements. */
const MOST_ROWS = 16;

export const FAILING = "The database's disk is full or failing.";

const CAUSES: readonly [RegExp, string][] = [
  [/^SQLITE_FULL/, FULL],
  [/^SQLITE_IOERR/, FAILING],
  [/^SQLITE_BUSY/, LOCKED],
  [/^SQLITE_READONLY/, READ_ONLY],
  [/^SQLITE_(CORRUPT|NOTADB)/, "The database's file is damaged."],
];

/** Nothing, if the statement was at fault and not the storage. */
export function faultOf(error: unknown): A2AError | undefined {
  const cause = error instanceof Sqlite.SqliteError && CAUSES.find(([codes]) => codes.test(error.code));
  return cause ? unavailable(cause[1], error) : undefined;
}

interface Shape {
  names: string[];
  blank: Record<string, unknown>;
}

export class Connection implements Transaction {
  readonly commitListeners = new Set<() => void>();
  readonly #statements = new Map<string, Sqlite.Statement>();
  readonly #shapes = new Map<Sqlite.Statement, Shape>();

  /** `failed` hears of each fault of the storage, and gives the error to throw. */
  constructor(
    readonly sqlite: Sqlite.Database,
    private readonly failed: (fault: A2AError) => A2AError,
  ) {
    sqlite.pragma(`cache_size = -${CACHE_KIB}`);
  }

  #with<T>(sql: string, use: (statement: Sqlite.Statement) => T): T {
    try {
      let statement = this.#statements.get(sql);
      if (!statement) {
        statement = this.sqlite.prepare(sql);
        this.#statements.set(sql, statement);
      }
      return use(statement);
    } catch (error) {
      const fault = faultOf(error);
      throw fault ? this.failed(fault) : error;
    }
  }

  /** Tells whether it got the write lock. */
  begin({ orFail }: { orFail: boolean }): boolean {
    return this.#with("BEGIN IMMEDIATE", (statement) => {
      try {
        statement.run();
        return true;
      } catch (error) {
        if (orFail || faultOf(error)?.message !== LOCKED) throw error;
        return false;
      }
    });
  }

  async all<Row>(sql: string, values: readonly SqlValue[] = []): Promise<Row[]> {
    return this.#with(sql, (statement) => this.#rowsOf<Row>(statement, values));
  }

  /** The driver's own objects are hash tables to V8, slow to make and slower to copy. Copies of one object are neither. */
  #rowsOf<Row>(statement: Sqlite.Statement, values: readonly SqlValue[]): Row[] {
    const lists = statement.raw(true).all(values) as SqlValue[][];
    statement.raw(false);
    if (lists.length === 0) return [];
    let shape = this.#shapes.get(statement);
    if (shape?.names.length !== lists[0]?.length) {
      const names = statement.columns().map(({ name }) => name);
      shape = { names, blank: JSON.parse(JSON.stringify(Object.fromEntries(names.map((name) => [name, null])))) };
      this.#shapes.set(statement, shape);
    }
    const { names, blank } = shape as Shape;
    return lists.map((list) => {
      const row = { ...blank };
      for (let column = 0; column < names.length; column++) row[names[column] as string] = list[column];
      return row as Row;
    });
  }

  async get<Row>(sql: string, values: readonly SqlValue[] = []): Promise<Row | undefined> {
    return this.getAtOnce(sql, values);
  }

  getAtOnce<Row>(sql: string, values: readonly SqlValue[]): Row | undefined {
    return this.#with(sql, (statement) => statement.get(values) as Row | undefined);
  }

  async run(sql: string, values: readonly SqlValue[] = []): Promise<number> {
    return this.#with(sql, (statement) => statement.run(values).changes);
  }

  write(sql: string, values: readonly SqlValue[] = []): void {
    this.#with(sql, (statement) => statement.run(values));
  }

  async script(sql: string): Promise<void> {
    this.sqlite.exec(sql);
  }

  insertMany<Row>(table: string, columns: readonly (keyof Row & string)[], rows: readonly Row[]): void {
    const marks = `(${columns.map(() => "?")})`;
    for (let at = 0, count = MOST_ROWS; at < rows.length; at += count) {
      while (count > rows.length - at) count /= 2;
      // With FAIL, SQLite keeps no journal to take back one statement. A failure undoes the transaction or its savepoint.
      const sql = `INSERT OR FAIL INTO ${table} (${columns}) VALUES ${Array(count).fill(marks)}`;
      const values: unknown[] = [];
      for (const row of rows.slice(at, at + count)) for (const column of columns) values.push(row[column]);
      this.#with(sql, (statement) => statement.run(...values));
    }
  }

  updateMany<Row extends { id: string }>(
    table: string,
    columns: readonly (keyof Row & string)[],
    rows: readonly Row[],
  ): void {
    if (rows.length === 0) return;
    const sql = `UPDATE ${table} SET ${columns.map((column) => `${column} = ?`)} WHERE id = ?`;
    this.#forEach(sql, [...columns, "id"], rows);
  }

  #forEach<Row>(sql: string, columns: readonly (keyof Row)[], rows: readonly Row[]): void {
    this.#with(sql, (statement) => {
      // As arguments, since the driver is slow to read an array.
      for (const row of rows) statement.run(...columns.map((column) => row[column]));
    });
  }

  // SQLite has one writer and one node, so there is no one to keep out or to wake.
  async lock(): Promise<void> {}
  notify(): void {}

  afterCommit(listener: () => void): void {
    this.commitListeners.add(listener);
  }
}
