import pg from "pg";
import type { A2AError } from "../protocol/errors.js";
import { FULL, LOCKED, NO_ANSWER, READ_ONLY, unavailable } from "./outage.js";
import { type PostgresUrl, readPostgresUrl } from "./postgres-url.js";

const { INT8, NUMERIC } = pg.types.builtins;
const NO_TLS = "The server does not support SSL connections";

const SETTINGS: pg.ClientConfig = {
  application_name: "errand",
  keepAlive: true,
  pipeline: true,
  // Finds a link that died without a word.
  query_timeout: 15_000,
  types: { getTypeParser: (type) => (type === INT8 || type === NUMERIC ? Number : pg.types.getTypeParser(type)) },
};

/** By an error's SQLSTATE or the system's code, followed by its message. */
const CAUSES: readonly [RegExp, string][] = [
  [/^25006/, READ_ONLY],
  [/^53100/, FULL],
  [/^53300/, "The database has no connection to spare."],
  [/^53/, "The database is out of memory, or past one of its limits."],
  [/^55P03/, LOCKED],
  [/^57P0[123]/, "The database is starting or shutting down."],
  [/^58/, "The database's disk is failing."],
  [/^28|SASL|authentication failed/, "The database does not accept the server's login."],
  [/^3D000/, "The database does not exist."],
  [/^ECONNREFUSED/, "The database refuses connections."],
  [/^(ENOTFOUND|EAI_AGAIN)/, "The name of the database's host cannot be resolved."],
  [/CERT|SSL|TLS|certificate|channel_binding/, "No secure connection to the database can be made."],
  [/^ETIMEDOUT|timeout/, NO_ANSWER],
];

export function outageOf(error: unknown): A2AError {
  const { code = "", message } = error as NodeJS.ErrnoException;
  const cause = CAUSES.find(([pattern]) => pattern.test(`${code} ${message}`));
  return unavailable(cause?.[1] ?? "The connection to the database failed.", error);
}

/** One connection, to PostgreSQL itself or to a pooler in front of it. */
export class Link extends pg.Client {
  /** Behind a pooler, nothing may be kept in the session: the next transaction may get another. */
  pooled = true;
  /** How many it has begun. */
  transactions = 0;
  #bound = false;
  readonly #url: PostgresUrl;

  constructor(url: PostgresUrl, way: pg.ClientConfig) {
    super({ ...SETTINGS, ...way });
    this.#url = url;
    // A lost link also fails the next statement on it, which is where it is dealt with.
    this.on("error", () => {});
    if (url.mustBindChannel) this.#insistOnBinding();
  }

  /** These listeners come before pg's own, so a server that will not bind the channel never gets the password. */
  #insistOnBinding(): void {
    const refuse = (): void =>
      this.cut(new Error("channel_binding=require, but the server does not log in by SCRAM-SHA-256-PLUS"));
    this.connection
      .on("authenticationCleartextPassword", refuse)
      .on("authenticationMD5Password", refuse)
      .on("authenticationSASL", ({ mechanisms }) => mechanisms.includes("SCRAM-SHA-256-PLUS") || refuse())
      .on("authenticationSASLFinal", () => {
        this.#bound = true;
      })
      .on("readyForQuery", () => this.#bound || refuse());
  }

  /** A pooler makes up the process id that it gives at the login, so only a direct link gets the settings. */
  async setUp(): Promise<void> {
    const { processID } = this as unknown as { processID: number | null };
    const settings = this.#url.timeouts.map(([name, ms]) => `set_config('${name}', '${ms}', false)`);
    this.pooled = (await this.query(`SELECT ${settings} WHERE pg_backend_pid() = ${processID}`)).rowCount === 0;
  }

  get begin(): string {
    if (!this.pooled) return "BEGIN";
    return ["BEGIN", ...this.#url.timeouts.map(([name, ms]) => `SET LOCAL ${name} = ${ms}`)].join("; ");
  }

  /** The statements of this turn of the event loop leave in one packet. */
  gatherWrites(): void {
    const { stream } = this.connection;
    if (stream.writableCorked) return;
    stream.cork();
    process.nextTick(() => stream.uncork());
  }

  /** Closes it without waiting for the other side, and fails what it was doing. */
  cut(why: Error): void {
    this.connection.emit("error", why);
    this.connection.stream.destroy();
  }
}

/** Makes links. Where the URL leaves it open whether to use TLS, it keeps to the way that last worked. */
export class Links {
  /** The host, port and database, for an operator. */
  readonly name: string;
  readonly #url: PostgresUrl;
  #way: pg.ClientConfig;

  constructor(url: string) {
    this.#url = readPostgresUrl(url);
    this.#way = this.#url.ways[0];
    const { host, port, database } = this.create();
    this.name = `${host}:${port}/${database}`;
  }

  create(): Link {
    return new Link(this.#url, this.#way);
  }

  pool(max: number): pg.Pool {
    const [url, way] = [this.#url, (): pg.ClientConfig => this.#way];
    class Client extends Link {
      constructor() {
        super(url, way());
      }
    }
    const { connectionTimeoutMillis } = this.#way;
    const onConnect = (client: pg.ClientBase): Promise<void> => (client as Link).setUp();
    return new pg.Pool({ max, Client, connectionTimeoutMillis, onConnect }).on("error", () => {});
  }

  /** Calls `connect`, and calls it again for the other way if the server refuses the first. */
  async eitherWay<T>(connect: () => Promise<T>): Promise<T> {
    const tried = this.#way;
    try {
      return await connect();
    } catch (first) {
      const other = this.#url.ways.find((way) => way !== tried);
      const refused =
        first instanceof pg.DatabaseError ? !/^5/.test(first.code ?? "") : (first as Error).message === NO_TLS;
      if (!other || !refused) throw first;
      this.#way = other;
      return connect().catch((second: Error) => {
        // 28000 is what a server says to the wrong way, so the other error tells more.
        const wrongWay = second.message === NO_TLS || (second as pg.DatabaseError).code === "28000";
        this.#way = this.#url.ways[0];
        throw wrongWay && (first as Error).message !== NO_TLS ? first : second;
      });
    }
  }
}
