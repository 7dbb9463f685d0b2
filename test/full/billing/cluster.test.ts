import { afterAll, beforeAll, expect, test } from "vitest";
import { startBuyer } from "../../features/billing/buyer.js";
import { SOUND, startShop } from "../../features/billing/shop.js";
import { testPricingByUse } from "../../features/billing/use-cases.js";
import { testDeletingAgents } from "../../features/llm/deletion-cases.js";
import { startPostgres } from "../../support/postgres.js";
import { AT_ONCE, say } from "../../support/server.js";

let postgres: Awaited<ReturnType<typeof startPostgres>>;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres.remove());

testDeletingAgents(() => postgres.createDatabase(), 2);
testPricingByUse(() => postgres.createDatabase(), 2);

test("calls that race on two nodes never overspend", async () => {
  const db = await postgres.createDatabase();
  const nodes = [await startShop({ db, price: "0.3" }), await startShop({ db, price: "0.3" })];
  const { key } = await nodes[0].customer("ada", "15");
  await nodes[1].host.revision.refresh();
  const calls = Array.from({ length: 160 }, (_, n) =>
    nodes[n % 2].agent(undefined, key).post("SendMessage", say("write")),
  );
  const [audit, ...responses] = await Promise.all([nodes[1].read("/audit"), ...calls]);
  expect(audit.ok).toBe(true);
  expect(responses.map(({ status }) => status).sort()).toEqual([...Array(50).fill(200), ...Array(110).fill(402)]);
  expect(nodes.flatMap(({ runs }) => runs)).toHaveLength(50);
  expect(await nodes[1].balances()).toEqual({
    ada: "0",
    "agent:host": "12",
    "platform:fees": "3",
    "platform:grants": "-15",
  });
  expect(await nodes[0].read("/audit")).toEqual(SOUND);
});

test("a cancel on one node and an answer on another settle each task once, beside grants", async () => {
  const db = await postgres.createDatabase();
  const [a, b] = [await startShop({ db }), await startShop({ db })];
  await a.move("grants", "env", { amount: "30" });
  const tasks = await Promise.all(Array.from({ length: 30 }, () => a.send("ask")));
  const grant = (node, id: string) => node.move("grants", "env", { amount: "2", reference: id, note: "\u0000" });
  await Promise.allSettled(
    tasks.flatMap(({ id }) => [
      a.send("yes", { taskId: id, ...AT_ONCE }),
      b.call("CancelTask", { id }),
      grant(a, id),
      grant(b, id),
    ]),
  );
  await expect.poll(() => a.read("/audit")).toEqual(SOUND);
  const states = await Promise.all(tasks.map(async ({ id }) => (await b.get(id)).status.state));
  const completed = states.filter((state) => state === "TASK_STATE_COMPLETED").length;
  expect(await b.balance("env")).toMatchObject({ available: `${90 - completed}`, reserved: "0" });
});

test("two nodes share the wallet's daily cap", async () => {
  const options = { db: await postgres.createDatabase(), dailyCap: "3" };
  const nodes = [await startBuyer(options), await startBuyer({ ...options, caller: "bob" })];
  await Promise.all(Array.from({ length: 16 }, (_, n) => nodes[n % 2].order()));
  expect(nodes.flatMap(({ signatures }) => signatures)).toHaveLength(5);
  expect(nodes.flatMap(({ errors }) => errors)).toEqual(Array(11).fill(expect.stringContaining("wallet.dailyCap")));
  expect((await nodes[0].read("/payments")).payments).toMatchObject(Array(5).fill({ state: "settled", cost: "0.6" }));
  expect((await nodes[1].read("/accounts/platform:x402/statement")).entries[0].balance).toBe("3");
  expect(await nodes[1].read("/audit")).toEqual(SOUND);
});
