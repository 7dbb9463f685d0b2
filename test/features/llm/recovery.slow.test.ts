import { expect, test } from "vitest";
import { NO_WAIT, never, startEndpoint, startProvider, statusText, WEBHOOK_SECRET } from "../../support/models.js";
import { serveErrand } from "../../support/process.js";
import { folder, replyOf } from "../../support/server.js";

test("a turn that is killed during a tool call and again while answering repeats nothing that had finished", async () => {
  const shop = await startEndpoint(() => (shop.requests.length === 2 ? never() : "done"));
  const provider = await startProvider([
    { text: "Checking.", tools: [{ name: "find" }] },
    { tools: [{ name: "ship" }] },
    { text: ["It has sh"], stall: true },
    "Shipped.",
  ]);
  const cwd = folder({
    "errand.yaml": `
providers:
  local: ${JSON.stringify(provider.config)}
agents:
  shop:
    kind: llm
    webhookSecret: ${WEBHOOK_SECRET}
    tools:
      find: { url: "${shop.url}/find" }
      ship: { url: "${shop.url}/ship" }
`,
  });
  const first = await serveErrand([], { cwd });
  const { id } = await first.agent("shop").send("Ship it", NO_WAIT);
  await expect.poll(() => shop.requests.length).toBe(2);
  await first.kill();

  const second = await serveErrand([], { cwd });
  await expect.poll(async () => replyOf(await second.agent("shop").get(id))).toBe("Checking.\n\nIt has sh");
  await second.kill();

  const agent = (await serveErrand([], { cwd })).agent("shop");
  await expect.poll(async () => (await agent.get(id)).status.state).toBe("TASK_STATE_COMPLETED");
  const task = await agent.get(id);
  expect([replyOf(task), statusText(task)]).toEqual(Array(2).fill("Checking.\n\nShipped."));
  expect(provider.requests).toHaveLength(4);
  expect(shop.requests.map(({ url }) => url)).toEqual(["/find", "/ship", "/ship"]);
  expect(shop.requests[2].headers["idempotency-key"]).toBe(shop.requests[1].headers["idempotency-key"]);
});
