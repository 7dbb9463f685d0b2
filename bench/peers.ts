// Restate and DBOS, each with its defaults, under which it syncs to disk. They are installed on first use.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { request } from "undici";
import { freePort } from "../test/support/postgres.js";
import { launch, newFile, type Server, start } from "./servers.js";

const RESTATE = `bench/peers/node_modules/@restatedev/restate-server-linux-${process.arch}/bin/restate-server`;

function install(): void {
  const flags = ["--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", "--loglevel", "error"];
  execFileSync("npm", ["install", ...flags], { cwd: "bench/peers", stdio: ["ignore", "ignore", "inherit"] });
}

export function dbos(database: string): Promise<Server> {
  install();
  return start(["bench/peers/dbos.js", database]);
}

/** Tries until the server is up. */
async function register(adminPort: number, uri: string): Promise<void> {
  for (let tries = 0; ; tries++) {
    const asking = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify({ uri }) };
    const answer = await request(`http://127.0.0.1:${adminPort}/deployments`, asking).catch(() => undefined);
    const said = await answer?.body.text();
    if (answer && answer.statusCode < 300) return;
    assert(tries < 100, `Restate did not take its service: ${said}`);
    await sleep(300);
  }
}

/**
 * Restate's server asks GitHub for its newest release, and no setting stops that. So a row that needs it runs again
 * in a network that has only loopback. Tells whether this is that run.
 */
export function isOffline(row: string): boolean {
  if (process.env.BENCH_OFFLINE) return true;
  install();
  const again = [process.execPath, "node_modules/.bin/jiti", "bench/run.ts", row];
  const env = { ...process.env, BENCH_OFFLINE: "1" };
  execFileSync("bwrap", ["--dev-bind", "/", "/", "--unshare-net", ...again], { env, stdio: "inherit" });
  return false;
}

/** Its server and its service, as one. */
export async function restate(): Promise<Server> {
  const service = await start(["bench/peers/restate.js"]);
  const [ingress, admin, node] = [await freePort(), await freePort(), await freePort()];
  const where = ["--bind-ip", "127.0.0.1", "--advertised-host", "127.0.0.1", "--bind-port", String(node)];
  const server = launch(RESTATE, [...where, "--listen-mode", "tcp", "--base-dir", newFile(), "--no-logo"], {
    RESTATE_DISABLE_TELEMETRY: "true",
    RESTATE_LOG_FILTER: "error,octocrab=off",
    RESTATE_INGRESS__BIND_ADDRESS: `127.0.0.1:${ingress}`,
    RESTATE_ADMIN__BIND_ADDRESS: `127.0.0.1:${admin}`,
  });
  server.output.resume();
  await register(admin, service.url);
  return {
    url: `http://127.0.0.1:${ingress}`,
    memory: (when) => server.memory(when) + service.memory(when),
    cpuMs: () => server.cpuMs() + service.cpuMs(),
    stop: async () => void (await Promise.all([server.stop(), service.stop()])),
  };
}
