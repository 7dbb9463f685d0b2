import pg from "pg";
import type { Logger } from "pino";
import type { A2AError } from "../protocol/errors.js";
import { Clock } from "./clock.js";
import type { Database, SqlSyntax, SqlValue, Transaction } from "./database.js";
import { OutageLog } from "./outage.js";
import { type Link, Links, outageOf } from "./postgres-link.js";
import { Watch } from "./postgres-watch.js";

const SYNTAX: SqlSyntax = {
  now: "(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
  forUpdate: "FOR UPDATE",
  skipLocked: "FOR UPDATE SKIP LOCKED",
  inList: "= ANY (ARRAY(SELECT json_array_elements_text(?::json)))",
  serial: "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
  columns: `SELECT attname AS name FROM pg_attribute
    WHERE attrelid = to_regclass(quote_ident(current_schema()) || '.' || ?) AND attnum > 0 AND NOT attisdropped`,
};

/** SQLSTATE classes: connection, read-only standby, idle too long, out of resources, locked, shutting down, I/O. */
const OUTAGE = /^(08|25006|25P03|53|55P03|57|58)/;
const DISK_FAULT = /^(53100|58)/;
/** A migration may have to index a great many tasks. */
const SCRIPT_MS = 3_600_000;
const CONNECTIONS = 10;
const TRANSACTIONS_PER_PLAN = 128;

class Session implements Transaction {
  /** Its link failed, so it must not go back into the pool. */
  broken = false;
  readonly commitListeners = new Set<() => void>();
  /** Writes that have been sent. The next statement with an answer fails if one of them has. */
  readonly #unanswered: Promise<unknown>[] = [];

  constructor(
    private readonly link: Link,
    private readonly statements: Map<string, { name: string; text: string }>,
    private readonly watch: Watch,
  ) {}

  async #send(query: pg.QueryConfig): Promise<pg.QueryResult> {
    this.link.gatherWrites();
    try {
      const result = await this.link.query(query);
      this.watch.heard();
      return result;
    } catch (error) {
      if (error instanceof pg.DatabaseError && !OUTAGE.test(error.code ?? "")) throw error;
      this.broken = true;
      const outage = outageOf(error);
      if (error instanceof pg.DatabaseError && DISK_FAULT.test(error.code ?? "")) this.watch.diskFailed(outage);
      throw outage;
    }
  }

  #query(query: pg.QueryConfig): Promise<pg.QueryResult> {
    const answer = this.#send(query);
    // Answers come in order, so this gives the first failure, and not "current transaction is aborted".
    return this.#unanswered.length > 0
      ? Promise.all([answer, ...this.#unanswered.splice(0)]).then(() => answer)
      : answer;
  }

  #prepared(sql: string, values: readonly SqlValue[] = []): pg.QueryConfig {
    let statement = this.statements.get(sql);
    if (!statement) {
      let count = 0;
      statement = { name: `s${this.statements.size}`, text: sql.replaceAll("?", () => `$${++count}`) };
      this.statements.set(sql, statement);
    }
    return { name: this.link.pooled ? undefined : statement.name, text: statement.text, values: [...values] };
  }

  async all<Row>(sql: string, values?: readonly SqlValue[]): Promise<Row[]> {
    return (await this.#query(this.#prepared(sql, values))).rows;
  }

  async get<Row>(sql: string, values?: readonly SqlValue[]): Promise<Row | undefined> {
    return (await this.#query(this.#prepared(sql, values))).rows[0];
  }

  async run(sql: string, values?: readonly SqlValue[]): Promise<number> {
    return (await this.#query(this.#prepared(sql, values))).rowCount ?? 0;
  }

  write(sql: string, values?: readonly SqlValue[]): void {
    const answer = this.#send(this.#prepared(sql, values));
    answer.catch(() => {});
    this.#unanswered.push(answer);
  }

  async script(sql: string): Promise<void> {
    await this.#query({ text: sql, query_timeout: SCRIPT_MS } as pg.QueryConfig);
  }

  async control(word: "BEGIN" | "COMMIT" | "ROLLBACK"): Promise<void> {
    await this.#query({ text: word === "BEGIN" ? this.link.begin : word });
  }

  /**
   * A plan that was made for a small table reads all of it, and is kept however the table grows until its next ANALYZE.
   * Behind a pooler nothing is prepared.
   */
  renewPlans(): void {
    if (++this.link.transactions % TRANSACTIONS_PER_PLAN === 0 && !this.link.pooled) this.write("DISCARD PLANS");
  }

  // The rows travel as one JSON value, so a batch of any size is one statement.
  insertMany<Row>(table: string, columns: readonly (keyof Row & string)[], rows: readonly Row[]): void {
    if (rows.length === 0) return;
    const sql = `INSERT INTO ${table} (${columns}) SELECT ${columns} FROM json_populate_recordset(NULL::${table}, ?)`;
    this.write(sql, [JSON.stringify(rows)]);
  }

  updateMany<Row extends { id: string }>(
    table: string,
    columns: readonly (keyof Row & string)[],
    rows: readonly Row[],
  ): void {
    if (rows.length === 0) return;
    // The list of ids keeps the planner on the index, whatever size the table had when the plan was made.
    const sql = `UPDATE ${table} SET ${columns.map((column) => `${column} = changed.${column}`)}
      FROM json_populate_recordset(NULL::${table}, ?) AS changed
      WHERE ${table}.id = changed.id AND ${table}.id ${SYNTAX.inList}`;
    this.write(sql, [JSON.stringify(rows, [...columns, "id"]), JSON.stringify(rows.map((row) => row.id))]);
  }

  async lock(...names: string[]): Promise<void> {
    const sql =
      "SELECT pg_advisory_xact_lock(hashtextextended('errand ' || name, 0)) FROM json_array_elements_text(?::json) AS name";
    await this.run(sql, [JSON.stringify(names)]);
  }

  notify(topic: string, ids: readonly string[]): void {
    this.watch.notify(this, topic, ids);
  }

  afterCommit(listener: () => void): void {
    this.commitListeners.add(listener);
  }
}

export class PostgresDatabase implements Database {
  readonly syntax: SqlSyntax = SYNTAX;
  readonly clock: Clock = new Clock();
  readonly shared: boolean = true;
  readonly name: string;
  readonly #links: Links;
  readonly #pool: pg.Pool;
  readonly #busy = new Set<Link>();
  readonly #watch: Watch;
  readonly #statements = new Map<string, { name: string; text: string }>();

  constructor(
    url: string,
    private readonly serving: boolean = false,
    log?: Logger,
  ) {
    this.#links = new Links(url);
    this.name = this.#links.name;
    this.#pool = this.#links.pool(CONNECTIONS);
    const pool = {
      backend: async (): Promise<number> => ((await this.get("SELECT pg_backend_pid() AS id")) as { id: number }).id,
      cut: (why: Error): void => {
        for (const link of this.#busy) link.cut(why);
      },
    };
    this.#watch = new Watch(this.#links, pool, new OutageLog(log, this.name));
  }

  /** Other faults fail a statement at once. */
  get fault(): A2AError | undefined {
    return this.#watch.silence;
  }

  async start(): Promise<void> {
    if (this.serving) await this.check();
  }

  check(): Promise<void> {
    return this.#watch.check();
  }

  async #session<T>(work: (session: Session) => Promise<T>): Promise<T> {
    if (this.fault) throw this.fault;
    const connecting = this.#links.eitherWay(() => this.#pool.connect());
    const link = (await connecting.catch((error) => Promise.reject(outageOf(error)))) as Link & pg.PoolClient;
    const session = new Session(link, this.#statements, this.#watch);
    this.#busy.add(link);
    try {
      return await work(session);
    } finally {
      this.#busy.delete(link);
      link.release(session.broken);
    }
  }

  all<Row>(sql: string, values?: readonly SqlValue[]): Promise<Row[]> {
    return this.#session((session) => session.all(sql, values));
  }

  get<Row>(sql: string, values?: readonly SqlValue[]): Promise<Row | undefined> {
    return this.#session((session) => session.get(sql, values));
  }

  transaction<T>(work: (tx: Transaction) => Promise<T>): Promise<T> {
    return this.#session(async (session) => {
      await session.control("BEGIN");
      try {
        session.renewPlans();
        const result = await work(session);
        await session.control("COMMIT");
        for (const listener of session.commitListeners) listener();
        return result;
      } catch (error) {
        if (!session.broken) await session.control("ROLLBACK");
        throw error;
      }
    });
  }

  listen(topic: string, listener: (ids: string[]) => void): void {
    this.#watch.listen(topic, listener);
  }

  async isServed(tx: Transaction): Promise<boolean> {
    return (await tx.get(`SELECT id FROM nodes WHERE expires > ${SYNTAX.now} LIMIT 1`)) !== undefined;
  }

  async backup(): Promise<void> {
    throw new Error("This command backs up SQLite. Back up PostgreSQL with pg_dump, which also works while serving.");
  }

  async close(): Promise<void> {
    this.#watch.close();
    await this.#pool.end();
  }
}
