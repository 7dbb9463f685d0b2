import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { chmodSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";

const DEBIAN = "/usr/lib/postgresql";
/** Syncing guards only against a crash of the machine, which no test causes. The benchmark must pay for it. */
const UNSYNCED = process.env.VITEST ? { fsync: "off", full_page_writes: "off" } : {};

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await promisify(server.close.bind(server))();
  return port;
}

/** PostgreSQL's programs: in PG_BIN, or where Debian puts them. They refuse to run as root. */
function run(program: string, args: string[]) {
  const newest = () => readdirSync(DEBIAN).sort((a, b) => Number(b) - Number(a))[0];
  const path = join(process.env.PG_BIN ?? join(DEBIAN, newest(), "bin"), program);
  const [file, ...rest] = process.getuid?.() === 0 ? ["runuser", "-u", "postgres", "--", path] : [path];
  return promisify(execFile)(file, [...rest, ...args], { cwd: tmpdir(), maxBuffer: 2 ** 28 });
}

/** A PostgreSQL server of one's own on loopback, which may be stopped and started at will. Call `remove` at the end. */
export async function startPostgres(settings: Record<string, string> = {}) {
  const dir = mkdtempSync(join(tmpdir(), "errand-pg-"));
  chmodSync(dir, 0o777);
  const data = join(dir, "data");
  const port = await freePort();
  const further = Object.entries({ ...UNSYNCED, ...settings }).map(([name, value]) => `-c ${name}=${value}`);
  const options = `-p ${port} -k ${dir} -c listen_addresses=127.0.0.1 -c max_connections=200 ${further.join(" ")}`;
  const start = () => run("pg_ctl", ["start", "-w", "-D", data, "-l", join(dir, "log"), "-o", options]);
  const stop = (mode: "fast" | "immediate" = "immediate") => run("pg_ctl", ["stop", "-w", "-D", data, "-m", mode]);
  const urlOf = (database: string) => `postgres://postgres@127.0.0.1:${port}/${database}`;
  await run("initdb", ["-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]);
  await start();
  return {
    port,
    /** The folder of its Unix socket. */
    dir,
    start,
    stop,
    /** Gives the URL of a new, empty database. */
    async createDatabase() {
      const name = `errand_${randomUUID().slice(0, 8)}`;
      await query(urlOf("postgres"), `CREATE DATABASE ${name}`);
      return urlOf(name);
    },
    dump: async (url: string) => (await run("pg_dump", [url])).stdout,
    async remove() {
      await stop().catch(() => {});
      rmSync(dir, { recursive: true, force: true });
    },
  };
}

/** Runs statements on a connection of their own, and gives the rows of the last. */
export async function query(url: string, ...statements: string[]) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    let rows: pg.QueryResultRow[] = [];
    for (const statement of statements) ({ rows } = await client.query(statement));
    return rows;
  } finally {
    await client.end();
  }
}

/** Debian's PgBouncer on loopback, in front of the server at `target`, and with its defaults. Call `remove` at the end. */
export async function startPgBouncer(target: number, mode: "session" | "transaction" | "statement") {
  const dir = mkdtempSync(join(tmpdir(), "errand-pgbouncer-"));
  chmodSync(dir, 0o755);
  const port = await freePort();
  writeFileSync(
    join(dir, "pgbouncer.ini"),
    `[databases]
* = host=127.0.0.1 port=${target} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = ${mode}
default_pool_size = ${mode === "session" ? 30 : 4}
`,
  );
  const user = process.getuid?.() === 0 ? ["-u", "postgres"] : [];
  const child = spawn("/usr/sbin/pgbouncer", [...user, join(dir, "pgbouncer.ini")]);
  const ended = once(child, "close");
  let log = "";
  await new Promise((up, failed) => {
    child.stderr.on("data", (text) => {
      log += text;
      if (log.includes("process up")) up(undefined);
    });
    ended.then(() => failed(new Error(`pgbouncer ended: ${log}`)), failed);
  });
  return {
    /** The URL of the same database through the pooler. */
    before: (url: string) => url.replace(`:${target}/`, `:${port}/`),
    async remove() {
      child.kill("SIGKILL");
      await ended;
      rmSync(dir, { recursive: true, force: true });
    },
  };
}
