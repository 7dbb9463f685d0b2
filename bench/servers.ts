import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Readable } from "node:stream";
import { startPostgres } from "../test/support/postgres.js";

export const KEY = "sk_live_key_for_the_benchmark_0123456789";
/** Inside the project, since /tmp is often memory and would flatter every commit. */
export const DATA = resolve(".errand", `bench-${process.pid}`);

/** The main.js of another build of Errand, to measure beside this one. */
export const OTHER_BUILD = process.env.BENCH_OTHER;

export interface Server {
  url: string;
  /** Resident memory in MB: now, or at its highest. */
  memory(when?: "now" | "peak"): number;
  /** The time that all its threads have spent on a core, in steps of 10 ms. */
  cpuMs(): number;
  stop(): Promise<void>;
}

const running = new Set<() => void>();
process.on("exit", () => running.forEach((kill) => void kill()));

/** With its children that have ended. It is 0 for a process that has just ended itself. */
export function cpuMsOf(pid: number): number {
  if (!existsSync(`/proc/${pid}`)) return 0;
  const ticks = readFileSync(`/proc/${pid}/stat`, "utf8").replace(/.*\) /, "").split(" ").slice(11, 15);
  return ticks.reduce((sum, count) => sum + Number(count) * 10, 0);
}

/** Starts a program, which ends with this one at the latest. */
export function launch(program: string, args: string[], env: object = {}): Omit<Server, "url"> & { output: Readable } {
  const child = spawn(program, args, { env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "inherit"] });
  const kill = (): void => void child.kill("SIGKILL");
  running.add(kill);
  const exited = once(child, "exit");
  return {
    output: child.stdout,
    memory(when = "now"): number {
      const status = readFileSync(`/proc/${child.pid}/status`, "utf8");
      return (Number(status.split(when === "now" ? "VmRSS:" : "VmHWM:")[1]?.split("kB")[0]) * 1024) / 1e6;
    },
    cpuMs: () => cpuMsOf(child.pid as number),
    async stop(): Promise<void> {
      running.delete(kill);
      kill();
      await exited;
    },
  };
}

/** For a Node program whose first line is JSON with its `url`. */
export async function start(args: string[], env: object = {}): Promise<Server> {
  const { output, ...server } = launch(process.execPath, args, env);
  const [line] = await Promise.race([once(output, "data"), once(output, "end")]);
  assert(line, `${args[0]} did not start`);
  return { ...server, url: JSON.parse(line).url };
}

export function newFile(): string {
  mkdirSync(DATA, { recursive: true });
  return join(DATA, `${randomUUID()}.db`);
}

export function errand(
  db: string = newFile(),
  { main = "dist/cli/main.js", skills = "bench/skills", config = "bench/errand.yaml" } = {},
): Promise<Server> {
  const args = [main, "serve", "--json", "--port", "0", "--config", config, "--skills", skills, "--db", db];
  return start(args, { ERRAND_API_KEY: KEY, ERRAND_SECRET: KEY });
}

/** Without a database it keeps its tasks in memory. */
export function sdk(db?: string, synchronous: "FULL" | "OFF" = "FULL"): Promise<Server> {
  if (!db) return start(["bench/sdk-server.js"]);
  const url = db.startsWith("postgres:") ? db : `sqlite:${db}`;
  execFileSync(process.execPath, ["node_modules/@a2a-js/sdk/dist/cli/a2a_db.js", "upgrade", "--url", url]);
  return start(["bench/sdk-server.js", db, synchronous]);
}

export async function using<T>(starting: Promise<Server>, work: (server: Server) => Promise<T>): Promise<T> {
  const server = await starting;
  return work(server).finally(server.stop);
}

type Postgres = Awaited<ReturnType<typeof startPostgres>>;

/** A server that syncs to disk, whatever the tests do. */
export async function withPostgres<T>(work: (postgres: Postgres) => Promise<T>): Promise<T> {
  const postgres = await startPostgres({ fsync: "on", synchronous_commit: "on", full_page_writes: "on" });
  return work(postgres).finally(postgres.remove);
}
