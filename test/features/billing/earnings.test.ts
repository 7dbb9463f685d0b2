import { expect, test } from "vitest";
import { startErrand } from "../../support/server.js";

test("earnings add up over a long statement and what follows it, without grants, withdrawals or spending", async () => {
  const errand = await startErrand({ pricing: { model: "per_call", amount: "1" }, skills: { echo: () => "ok" } });
  const json = async (path: string) => (await errand.api("GET", `/credits/accounts/${path}`)).json();
  const earlier = Array.from({ length: 4001 }, (_, at) => ({
    ...{ transfer: `end:${at}`, account: "agent:host", kind: "charge", agent: at % 2 ? "gone" : "host" },
    ...{ available: 1, reserved: 0, balance: at + 1, created: 0 },
  }));
  await errand.host.db.transaction(async (tx) => tx.insertMany("ledger", Object.keys(earlier[0]) as never, earlier));
  const gone = { agent: "gone", calls: 2000, amount: "0.002" };
  expect(await json("agent:host/earnings")).toMatchObject({
    total: "0.004001",
    agents: [{ agent: "host", calls: 2001, amount: "0.002001" }, gone],
  });

  await errand.api("POST", "/credits/accounts/env/grants", { amount: "5" });
  await errand.send("hi", { skill: "echo" });
  await errand.api("POST", "/credits/accounts/agent:host/withdrawals", { amount: "0.5" });
  for (const earnings of await Promise.all([json("agent:host/earnings"), json("agent:host/earnings")])) {
    expect(earnings).toMatchObject({ total: "0.804001", agents: [{ calls: 2002, amount: "0.802001" }, gone] });
  }
  expect(await json("env/earnings")).toMatchObject({ total: "0", agents: [] });
});
