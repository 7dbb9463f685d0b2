// Measures Errand beside the official SDK, Restate and DBOS, on Linux. `npm run bench -- send start` runs only those rows.
// BENCH_OTHER names the main.js of another build of Errand, which the rows that give a rate then measure too.
import { rmSync } from "node:fs";
import { cpus } from "node:os";
import { firstToken, relay } from "./rows/models.js";
import { neighbour } from "./rows/neighbour.js";
import { scale } from "./rows/scale.js";
import { search } from "./rows/search.js";
import { postgres, send } from "./rows/send.js";
import { start } from "./rows/start.js";
import { steps, stepsOnPostgres } from "./rows/steps.js";
import { stored } from "./rows/stored.js";
import { burst, chunks, idle, stalled } from "./rows/streams.js";
import { tokens } from "./rows/tokens.js";
import { due, history, questions, sleeping, timer } from "./rows/waits.js";
import { writes } from "./rows/writes.js";
import { DATA } from "./servers.js";

const ROWS: Record<string, () => Promise<void>> = {
  send,
  postgres,
  steps,
  "steps-postgres": stepsOnPostgres,
  writes,
  relay,
  "first-token": firstToken,
  scale,
  chunks,
  burst,
  idle,
  stalled,
  start,
  stored,
  search,
  sleeping,
  due,
  timer,
  questions,
  history,
  neighbour,
  tokens,
};

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(ROWS);
const unknown = names.find((name) => !ROWS[name]);
if (unknown) throw new Error(`There is no row "${unknown}". Choose from: ${Object.keys(ROWS).join(", ")}.`);

process.on("exit", () => rmSync(DATA, { recursive: true, force: true }));
if (!process.env.BENCH_OFFLINE) {
  console.log(`Node ${process.versions.node}, ${cpus().length} cores of ${cpus()[0]?.model}\n`);
  console.log("| What | Beside | Errand | Aim | |\n|---|---|---|---|---|");
}
for (const name of names) await ROWS[name]?.();
