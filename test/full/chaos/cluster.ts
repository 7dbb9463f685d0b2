import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { startPostgres } from "../../support/postgres.js";
import { serveErrand } from "../../support/process.js";
import { startProxy } from "../../support/proxy.js";
import { folder } from "../../support/server.js";

export const PRICE = 0.01;

const WORK = `import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
export async function run({ id, data }, ctx) {
  for (let n = 0; n < data.steps; n++) {
    await ctx.step("work", async () => {
      await ctx.write("<" + n);
      await sleep(data.pause);
      await ctx.write(">");
    });
    if (n === 0 && data.ask) await ctx.write((await ctx.ask("Go on?", { hold: data.ask === "hold" })).text);
  }
  while (data.endless && (data.deaf || !ctx.signal.aborted)) {
    appendFileSync("beats", id + " " + Date.now() + "\\n");
    await sleep(100);
  }
}`;

const FILES = {
  "errand.yaml": `tasks: { failover: 3s, shutdownGrace: 500ms }
pricing: { model: per_call, amount: "${PRICE}" }
outbound: { allow: [127.0.0.1/32] }`,
  "work.js": WORK,
  "skills/resumable.js": `import { run } from "../work.js";\nexport default { description: "Works", resumable: true, run };`,
  "skills/fragile.js": `import { run } from "../work.js";\nexport default { description: "Works", run };`,
};

/** Three server processes, each of which reaches one PostgreSQL through a proxy of its own. */
export async function startCluster() {
  const postgres = await startPostgres();
  onTestFinished(() => postgres.remove());
  const [cwd, db] = [folder(FILES), await postgres.createDatabase()];
  const proxies = await Promise.all([0, 1, 2].map(() => startProxy(postgres.port)));
  onTestFinished(() => proxies.forEach((proxy) => void proxy.close()));
  const serve = (n: number) => serveErrand(["--db", db.replace(`:${postgres.port}`, `:${proxies[n].port}`)], { cwd });
  const nodes = await Promise.all([0, 1, 2].map(serve));
  const logs = nodes.map((node) => node.output);

  const restartAfter = (signal: NodeJS.Signals) => async (n: number) => {
    await nodes[n].kill(signal);
    nodes[n] = await serve(n);
    logs.push(nodes[n].output);
  };
  /** `share` is a number from 0 to 1. A freeze may be shorter or longer than the lease. */
  const faults: Record<string, (node: number, share: number) => Promise<unknown>> = {
    SIGKILL: restartAfter("SIGKILL"),
    SIGSTOP: async (n, share) => {
      nodes[n].child.kill("SIGSTOP");
      await sleep(500 + share * 6000);
      nodes[n].child.kill("SIGCONT");
    },
    "cut connections": async (n) => {
      await Promise.race([proxies[n].cutAtAnswerTo("COMMIT"), sleep(1000)]);
      proxies[n].cut();
    },
    "database restart": () => postgres.stop().then(postgres.start),
    SIGTERM: restartAfter("SIGTERM"),
  };
  return { cwd, db, nodes, logs, faults };
}
