// What a task costs PostgreSQL, from which follows how many tasks one database can take.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { query } from "../../test/support/postgres.js";
import { CONNECTIONS, load } from "../load.js";
import { figure, report } from "../report.js";
import { cpuMsOf, errand, using, withPostgres } from "../servers.js";
import { hello } from "./send.js";
import { ourSteps } from "./steps.js";

/** An idle backend reports its counts after this long at the latest. */
const REPORT_MS = 11_000;

interface Totals {
  commits: number;
  rows: number;
  bytes: number;
  cpuMs: number;
}

async function totals(url: string): Promise<Totals> {
  await sleep(REPORT_MS);
  const [{ commits, rows, bytes, backend }] = await query(
    url,
    `SELECT txid_snapshot_xmax(txid_current_snapshot()) AS commits, tup_inserted + tup_updated + tup_deleted AS rows,
            pg_current_wal_lsn() - '0/0' AS bytes, (SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer') AS backend
     FROM pg_stat_database WHERE datname = current_database()`,
  );
  const main = Number(/PPid:\s*(\d+)/.exec(readFileSync(`/proc/${backend}/status`, "utf8"))?.[1]);
  const children = readFileSync(`/proc/${main}/task/${main}/children`, "utf8").trim().split(" ").map(Number);
  const cpuMs = [main, ...children].reduce((sum, pid) => sum + cpuMsOf(pid), 0);
  return { commits: Number(commits), rows: Number(rows), bytes: Number(bytes), cpuMs };
}

const WORK = [
  { what: "A send", request: hello, count: 20_000, connections: CONNECTIONS },
  { what: "A task of 9 steps", request: ourSteps, count: 4000, connections: CONNECTIONS },
  { what: "A task of 9 steps", request: ourSteps, count: 400, connections: 1 },
];

export function writes(): Promise<void> {
  return withPostgres(async ({ createDatabase }) => {
    const url = await createDatabase();
    await using(errand(url), async (server) => {
      let before = await totals(url);
      for (const { what, request, count, connections } of WORK) {
        await load(server, { count, connections }, request);
        const after = await totals(url);
        const each = (name: keyof Totals): string => figure((after[name] - before[name]) / count);
        const cost = `${each("commits")} commits, ${each("rows")} rows, ${each("bytes")} bytes of log, ${each("cpuMs")} ms of CPU`;
        report(`${what} on PostgreSQL, with ${connections} at once`, "", cost);
        before = after;
      }
    });
  });
}
