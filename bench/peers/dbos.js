// The workflow of skills/agent.js on DBOS, behind Node's own HTTP server. Its argument is the database.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { DBOS } from "@dbos-inc/dbos-sdk";

const steps = DBOS.registerWorkflow(
  async ({ count, start }) => {
    let sum = start;
    for (let n = 1; n <= count; n++) sum = await DBOS.runStep(async () => sum + n, { name: `add ${n}` });
    return sum;
  },
  { name: "steps" },
);

DBOS.setConfig({ name: "bench", systemDatabaseUrl: process.argv[2], logLevel: "error", enableOTLP: false });
await DBOS.launch();
const server = createServer(async (request, response) => {
  response.end(JSON.stringify(await steps(await json(request))));
}).listen(0, "127.0.0.1", () => console.log(JSON.stringify({ url: `http://127.0.0.1:${server.address().port}` })));
