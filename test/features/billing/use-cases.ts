import { expect, test } from "vitest";
import { NO_WAIT, startProvider } from "../../support/models.js";
import { replyOf, startErrand } from "../../support/server.js";
import { books, SOUND } from "./shop.js";

export const BY_USE = { model: "per_use", maxAmount: "0.5", margin: 0.25 } as const;
/** Costs 0.008 at the provider's prices, and so 0.01 with the margin. */
export const usage = { input: 4000, output: 2000 };
export const ASKS = { tools: [{ name: "ask_user", input: { question: "Which one?" } }], usage };

/** The agent `shop` on each of some nodes, and `ada` with one credit. */
export async function startMetered(script, settings = {}, { nodes = 1, ...options } = {}) {
  const provider = await startProvider(script);
  const shop = { kind: "llm", pricing: BY_USE, askUser: true, ...settings };
  const all = { providers: { local: provider.config }, routing: { retries: 0 }, ...options };
  const servers = [];
  while (servers.length < nodes) servers.push(await startErrand({ ...all, agents: { shop, ...options.agents } }));
  const [server, other = server] = servers;
  const ledger = books(server);
  const ada = await ledger.customer("ada", "1", "shop");
  await other.host.revision.refresh();
  const expectLeft = async (available: string) => {
    expect(await ledger.balance("ada")).toMatchObject({ available, reserved: "0" });
    expect(await ledger.read("/audit")).toEqual(SOUND);
  };
  return { provider, server, ledger, ada, elsewhere: other.agent("shop", ada.key), expectLeft };
}

export function testPricingByUse(database: () => Promise<string> | string, nodes: number) {
  const start = async (script) => startMetered(script, {}, { db: await database(), nodes });

  test("a turn of several calls holds its maximum while it waits, and is charged their sum once", async () => {
    const { ada, elsewhere, ledger, expectLeft } = await start([ASKS, { text: "Done.", usage }]);
    const { id } = await ada.send("Go");
    expect(await ledger.balance("ada")).toMatchObject({ available: "0.5", reserved: "0.5" });
    expect(await ledger.read("/audit")).toEqual({ ...SOUND, openReservations: 1 });
    const { metadata } = await elsewhere.send("The first", { taskId: id });
    expect(metadata.charge).toEqual({ amount: "0.02", modelCost: "0.016", reserved: "0.5", currency: "USDh" });
    expect((await ada.get(id)).metadata).toMatchObject({ charge: metadata.charge, usage: { cost: 0.016 } });
    expect(await ledger.balances()).toEqual({
      ada: "0.98",
      "agent:shop": "0.0032",
      "platform:fees": "0.0008",
      "platform:models": "0.016",
      "platform:grants": "-1",
    });
    await expectLeft("0.98");
  });

  test("a caller who cancels while the reply streams pays for the prompt and the text so far", async () => {
    const text = "x".repeat(4000);
    const { ada, elsewhere, server, expectLeft } = await start([ASKS, { text: [text], stall: true }]);
    const { id } = await ada.send("Go");
    await ada.send("The first", { taskId: id, ...NO_WAIT });
    await expect.poll(async () => replyOf(await elsewhere.get(id))).toBe(text);
    const { calls } = await (await server.api("GET", `/usage/calls?taskId=${id}`)).json();
    const { charge } = (await elsewhere.call("CancelTask", { id })).metadata;
    expect(charge.estimated).toBe(true);
    // The first answer, the second's prompt, and a token for every four bytes of its text.
    expect(Math.round(charge.modelCost * 1e6)).toBe(8000 + calls[1].inputTokens + 2 * 1000);
    expect((await ada.get(id)).metadata.charge).toEqual(charge);
    await expectLeft(`${(1e6 - Math.round(charge.amount * 1e6)) / 1e6}`);
  });
}
