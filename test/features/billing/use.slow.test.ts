import { describe, expect, test } from "vitest";
import { billFor } from "../../../src/features/billing/use-charges.js";
import { retry } from "../../engine/contract/retries.js";
import { NO_WAIT, readApi, startProvider, statusText } from "../../support/models.js";
import { serveErrand } from "../../support/process.js";
import { ADMIN_KEY, collect, folder, replyOf, say, startErrand } from "../../support/server.js";
import { payer } from "../x402/market.js";
import { startSeller } from "../x402/seller.js";
import { books, SOUND } from "./shop.js";
import { ASKS, BY_USE, startMetered, testPricingByUse, usage } from "./use-cases.js";

const DONE = { text: "Done.", usage };
const deploy = (server, agent: object) =>
  server.api("POST", "/developer/deployments", {
    external_ref: "sales",
    agent: { name: "Sales", ask_user: true, ...agent },
    channels: [{ type: "a2a" }],
  });

testPricingByUse(() => ":memory:", 1);

test("the card has the terms, and the final event and the statement have the charge", async () => {
  const { ada, server, ledger } = await startMetered(DONE);
  const card = await (await fetch(`${server.url}/a2a/shop/.well-known/agent-card.json`)).json();
  expect(card["x-homie-pricing"]).toEqual({ ...BY_USE, currency: "USDh" });
  expect((await readApi(server, "/agents/shop")).pricing).toEqual(BY_USE);
  const events = await collect(ada.stream("SendStreamingMessage", say("Go")));
  expect(events.at(-1).statusUpdate).toMatchObject({
    status: { state: "TASK_STATE_COMPLETED" },
    metadata: { charge: { amount: "0.01" }, model: "local/small" },
  });
  expect((await ledger.read("/accounts/ada/statement")).entries.slice(0, 3)).toMatchObject([
    { kind: "release", available: "0.49", reserved: "-0.49", balance: "0.99" },
    { kind: "charge", available: "0", reserved: "-0.01", note: "Model 0.008, margin 0.002" },
    { kind: "reserve", available: "-0.5", reserved: "0.5" },
  ]);
  expect((await ledger.read("/accounts/ada/earnings")).total).toBe("0");
});

test.each([
  [1, 0, 10, { amount: 1, cost: 1, fee: 0 }],
  [100_000, 100_000, 1000, { amount: 110, cost: 100, fee: 2 }],
  [100_001, 100_000, 1000, { amount: 111, cost: 101, fee: 2 }],
  [100_000, 100_000, 104, { amount: 104, cost: 100, fee: 0 }],
  [100_000, 100_000, 90, { amount: 90, cost: 90, fee: 0 }],
  [9e15 + 1, 9_000_000, 1e15, { amount: 9e13 + 1, cost: 9e12 + 1, fee: 1.62e13 }],
])("%i billionths at a margin of %i millionths, up to %i, are billed exactly", (cost, margin, most, bill) => {
  expect(billFor({ cost, margin, share: 200_000 }, most)).toEqual(bill);
});

test("a caller who has less than the maximum is refused before the model is asked", async () => {
  const { ledger, provider } = await startMetered(DONE);
  const response = await (await ledger.customer("bob", "0.49", "shop")).post("SendMessage", say("Go"));
  expect(response.status).toBe(402);
  expect((await response.json()).error.message).toContain('may cost up to 0.5 credits, and the account "bob" has 0.49');
  expect(provider.requests).toEqual([]);
});

describe("the maximum", () => {
  const pricing = { ...BY_USE, maxAmount: "0.01" };

  test("limits each answer, ends a turn that has reached it, and leaves nothing for a retry", async () => {
    const { ada, provider, server, expectLeft } = await startMetered(ASKS, { pricing });
    const { id } = await ada.send("Go");
    const limit = provider.requests[0].body.max_tokens;
    expect(limit).toBeLessThan(4000);
    expect(limit).toBeGreaterThan(3500);
    const task = await ada.send("The first", { taskId: id });
    expect([task.status.state, task.metadata.charge.amount]).toEqual(["TASK_STATE_REJECTED", "0.01"]);
    expect(provider.requests).toHaveLength(1);
    expect(await (await server.api("POST", `/tasks/${id}/retry`)).text()).toContain("has cost its maximum");
    await expectLeft("0.99");
  });

  test("is all that a caller pays when a provider bills more", async () => {
    const { ada, ledger } = await startMetered({ text: "Done.", usage: { input: 90_000, output: 1 } }, { pricing });
    await ada.send("Go");
    expect(await ledger.balances()).toEqual({ ada: "0.99", "platform:models": "0.01", "platform:grants": "-1" });
  });
});

test("a fallback's answer is charged with the billed failure before it", async () => {
  const blank = await startProvider({ text: "", usage: { input: 800, output: 0 } });
  const good = await startProvider(DONE);
  const combos = { both: { strategy: "priority", targets: ["a/small", "b/small"] } };
  const { ada } = await startMetered("", { model: "both" }, { providers: { a: blank.config, b: good.config }, combos });
  expect((await ada.send("Go")).metadata).toMatchObject({ usage: { cost: 0.0088 }, charge: { amount: "0.011" } });
});

test("a task that fails pays for the answers that it had, and its retry only for new ones", async () => {
  const script = [{ status: 400 }, ASKS, { status: 400 }, DONE];
  const { ada, server, expectLeft } = await startMetered(script, { maxOutputTokens: 4000 });
  expect((await ada.send("Go")).metadata.charge.amount).toBe("0");
  await expectLeft("1");
  const failed = await ada.send("The first", { taskId: (await ada.send("Go")).id });
  expect([failed.status.state, failed.metadata.charge.amount]).toEqual(["TASK_STATE_FAILED", "0.01"]);
  const again = await retry(server, failed.id, ada.key);
  await expect.poll(async () => (await ada.get(again)).status.state).toBe("TASK_STATE_COMPLETED");
  expect((await ada.get(again)).metadata.charge).toMatchObject({ amount: "0.01", reserved: "0.49" });
  await expectLeft("0.98");
});

test("an answer over which the turn fails is paid for", async () => {
  const { ada, expectLeft } = await startMetered(ASKS, { maxSteps: 1 });
  expect(statusText(await ada.send("Go"))).toContain("still wanted tools");
  await expectLeft("0.99");
});

test("a cancel during a question pays for the answers so far, with no estimate", async () => {
  const { ada, expectLeft } = await startMetered({ ...ASKS, text: "Let me ask." });
  const { metadata } = await ada.call("CancelTask", { id: (await ada.send("Go")).id });
  expect(metadata.charge).toEqual({ amount: "0.01", modelCost: "0.008", reserved: "0.5", currency: "USDh" });
  await expectLeft("0.99");
});

test("a tool that is a priced agent is charged by itself", async () => {
  const script = [{ tools: [{ name: "expert", input: { message: "Well?" } }], usage }, DONE];
  const agents = { expert: { kind: "llm", pricing: { ...BY_USE, margin: 1 } } };
  const { ada, expectLeft } = await startMetered(script, { tools: { expert: { agent: "expert" } } }, { agents });
  expect((await ada.send("Go")).metadata.charge.amount).toBe("0.02");
  await expectLeft("0.964");
});

test("a model with no known price is warned of, and never asked", async () => {
  const provider = await startProvider(DONE);
  const providers = { local: { ...provider.config, models: { small: {} } } };
  const { ada, server, expectLeft } = await startMetered("", {}, { providers });
  const task = await ada.send("Go");
  expect([task.status.state, provider.requests]).toEqual(["TASK_STATE_REJECTED", []]);
  expect(statusText(task)).toContain("its price is unknown");
  await expectLeft("1");
  const { warnings } = await (await deploy(server, { pricing: BY_USE })).json();
  expect(warnings).toEqual([expect.stringContaining("local/small, whose price is unknown")]);
});

test("a deployed agent's task keeps the terms that it began with", async () => {
  const { server, ada, provider, expectLeft } = await startMetered(({ body }) =>
    body.messages.at(-1).role === "user" ? ASKS : DONE,
  );
  const { deployment } = await (await deploy(server, { pricing: { model: "per_call", amount: "0.1" } })).json();
  const sales = server.agent(deployment.agent.id, ada.key);
  const fixed = await sales.send("Go");
  await deploy(server, { pricing: BY_USE });
  const byUse = await sales.send("Go");
  expect((await sales.send("This", { taskId: fixed.id })).metadata.charge).toBeUndefined();
  expect(provider.requests.at(-1).body.max_tokens).toBeUndefined();
  await deploy(server, {});
  expect((await sales.send("This", { taskId: byUse.id })).metadata.charge.amount).toBe("0.02");
  expect(provider.requests.at(-1).body.max_tokens).toBeDefined();
  await expectLeft("0.88");
});

test("a price that cannot be meant is refused with its cause", async () => {
  const server = await startErrand();
  for (const [pricing, cause] of [
    [{ ...BY_USE, margin: 25 }, "such as 0.25 for 25%"],
    [{ ...BY_USE, margin: "25%" }, "such as 0.25 for 25%"],
    [{ ...BY_USE, maxAmount: 0 }, "above zero"],
    [{ model: "per_use", amount: "1" }, "maxAmount"],
    [{ model: "per_token" }, "per_call, per_use or free"],
  ] as const) {
    const response = await deploy(server, { pricing });
    expect([response.status, await response.text()]).toEqual([400, expect.stringContaining(cause)]);
  }
  await expect(startErrand({ pricing: BY_USE })).rejects.toThrow("Only an LLM agent can be priced per_use");
});

test("a payer by x402 pays the maximum, and is owed the rest", async () => {
  const provider = await startProvider(DONE);
  const agents = { shop: { kind: "llm", pricing: BY_USE } };
  const seller = await startSeller({ providers: { local: provider.config }, agents });
  const { task } = await payer().buy(`${seller.a2a}/shop`);
  expect([seller.settled[0].value, task.metadata.charge.amount]).toEqual(["500000", "0.01"]);
  expect(await seller.owed()).toMatchObject([{ owed: "0.49" }]);
  expect(await seller.read("/audit")).toEqual(SOUND);
});

test("a call that a crash cuts off is paid for once, when it is made again", async () => {
  const provider = await startProvider([ASKS, { text: ["It has sh"], stall: true }, DONE]);
  const settings = {
    providers: { local: provider.config },
    agents: { shop: { kind: "llm", askUser: true, pricing: BY_USE } },
  };
  const cwd = folder({ "errand.yaml": JSON.stringify(settings) });
  const headers = { authorization: `Bearer ${ADMIN_KEY}`, "content-type": "application/json" };
  const booksAt = ({ url }) =>
    books({
      api: (method, path, body) => fetch(`${url}/api/v1${path}`, { method, headers, body: JSON.stringify(body) }),
    });
  const first = await serveErrand([], { cwd });
  await booksAt(first).move("grants", "env", { amount: "1" });
  const { id } = await first.agent("shop").send("Go");
  await first.agent("shop").send("The first", { taskId: id, ...NO_WAIT });
  await expect.poll(async () => replyOf(await first.agent("shop").get(id))).toBe("It has sh");
  await first.kill();

  const second = await serveErrand([], { cwd });
  await expect.poll(async () => (await second.agent("shop").get(id)).metadata?.charge?.amount).toBe("0.02");
  expect(await booksAt(second).balance("env")).toMatchObject({ available: "0.98", reserved: "0" });
  expect(await booksAt(second).read("/audit")).toEqual(SOUND);
});
