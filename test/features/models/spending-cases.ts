import { expect, test } from "vitest";
import type { ErrandOptions } from "../../../src/app.js";
import { overview } from "../../../src/db/migrations/023-overview.js";
import { callsOf, gate, makeKey, readApi, route, startProvider, statusText } from "../../support/models.js";
import type { startErrand } from "../../support/server.js";

type Server = Awaited<ReturnType<typeof startErrand>>;

/** `start` gives two nodes of one cluster, or the same server twice. */
export function spendingCases(start: (options: ErrandOptions) => Promise<[Server, Server]>) {
  test("calls at the same moment cannot pass a key's cap together", async () => {
    const { open, opened } = gate();
    // Every answer is as long as it is allowed to be.
    const provider = await startProvider(({ body }) => ({
      stall: opened,
      rest: "Hi",
      usage: { input: 6, output: body.max_tokens },
    }));
    const nodes = await start({ providers: { local: provider.config } });
    const { id, key } = await makeKey(nodes[0], { name: "capped", spendingCap: 0.02 });
    let refused = 0;
    const sent = Array.from({ length: 12 }, async (_, index) => {
      const task = await route(nodes[index % 2].agent(undefined, key));
      if (task.status.state === "TASK_STATE_REJECTED") refused++;
      return task;
    });
    await expect.poll(() => refused + provider.requests.length).toBe(12);
    open();
    const tasks = await Promise.all(sent);
    expect(provider.requests.map(({ body }) => body.max_tokens).sort()).toEqual([4096, 4981, 813]);
    expect(statusText(tasks.find(({ status }) => status.state === "TASK_STATE_REJECTED"))).toContain(
      "spending cap of $0.02",
    );
    expect((await readApi(nodes[1], `/usage?key=${id}`)).total.cost).toBe(0.019798);
    expect((await route(nodes[1])).status.state).toBe("TASK_STATE_COMPLETED");
  });

  test("a task's usage sums up its descendants, and sums count what is estimated or unpriced, also from before", async () => {
    const usage = { input: 14_000, output: 200 };
    const provider = await startProvider([
      { text: "a", usage },
      { text: "b", usage: null },
      { text: "c", usage },
    ]);
    const call = (ctx, skill: string, model?: string) =>
      ctx.call("host", { parts: [{ text: "Hi" }], metadata: { skill, model } });
    const nodes = await start({
      providers: { local: provider.config, free: { ...provider.config, models: { "unheard-of": null } } },
      skills: {
        async top(_task, ctx) {
          await call(ctx, "smart-routing", "local/small");
          await call(ctx, "middle");
        },
        async middle(_task, ctx) {
          for (const model of ["local/small", "free/unheard-of"]) await call(ctx, "smart-routing", model);
        },
      },
    });
    const { id } = await nodes[0].send("Go", { skill: "top" });
    const { calls, own, descendants, total, children } = await readApi(nodes[1], `/usage/calls?taskId=${id}`);
    expect([calls, own.requests, total]).toEqual([[], 0, descendants]);
    expect(children).toMatchObject([
      { requests: 2, estimated: 1, unpriced: 1 },
      { requests: 1, estimated: 0, unpriced: 0, cost: 0.0144, inputTokens: 14_000 },
    ]);
    expect(total.cost).toBeCloseTo(children[0].cost + 0.0144, 9);
    expect((await readApi(nodes[1], "/usage")).total).toEqual(total);

    const before = ["estimated", "assumed"].map((name) => `ALTER TABLE model_totals DROP COLUMN ${name};`).join("");
    await nodes[0].host.db.transaction((tx) => tx.script(`${before} DROP INDEX deliveries_failing; ${overview()}`));
    expect((await readApi(nodes[1], "/usage")).total).toEqual(total);
  });

  test("what a call held and did not spend is free again", async () => {
    const provider = await startProvider();
    const nodes = await start({ providers: { local: provider.config } });
    const { key } = await makeKey(nodes[0], { name: "capped", spendingCap: 0.001 });
    for (const node of nodes) await route(node.agent(undefined, key));
    expect(provider.requests.map(({ body }) => body.max_tokens)).toEqual([463, 456]);
  });

  test.for(["requestsPerMinute", "requestsPerDay"])(
    "a burst gets exactly %s, and the rest go elsewhere",
    async (name) => {
      const [limited, spare] = [await startProvider(), await startProvider()];
      const nodes = await start({
        providers: { limited: { ...limited.config, quota: { [name]: 3 } }, spare: spare.config },
      });
      await Promise.all(Array.from({ length: 10 }, (_, index) => route(nodes[index % 2], { model: "small" })));
      expect([limited.requests.length, spare.requests.length]).toEqual([3, 7]);
      expect((await nodes[1].send("Quotas?", { skill: "quota-management" })).metadata).toEqual({
        providerCount: 2,
        providers: [
          { provider: "spare", quotaLeft: null, quotas: [] },
          { provider: "limited", quotaLeft: 0, quotas: [{ name, limit: 3, used: 3 }] },
        ],
        warnings: 1,
      });
    },
  );

  test("a provider whose tokens for the day are used gets no more requests", async () => {
    const provider = await startProvider({ text: "Hi", usage: { input: 60, output: 40 } });
    const nodes = await start({ providers: { local: { ...provider.config, quota: { tokensPerDay: 100 } } } });
    await route(nodes[0]);
    expect(statusText(await route(nodes[1]))).toContain("its quota tokensPerDay of 100 is used up");
  });

  test("the totals are the sum of the calls, and a key sees only its own", async () => {
    const provider = await startProvider({ text: "Hi", usage: { input: 100_000, output: 100_000 } });
    const nodes = await start({ providers: { local: provider.config } });
    const ann = await makeKey(nodes[0], { name: "ann" });
    const asAnn = nodes[1].agent(undefined, ann.key);
    const [task] = await Promise.all([
      route(asAnn),
      ...Array.from({ length: 9 }, (_, index) => route(nodes[index % 2])),
    ]);
    expect(await callsOf(nodes[0], task.id)).toMatchObject([{ agent: "host", key: ann.id, model: "small", cost: 0.3 }]);

    for (const [range, buckets] of [
      ["1d", 24],
      ["7d", 7],
    ] as const) {
      const report = await readApi(nodes[0], `/usage?range=${range}`);
      expect(report.total).toMatchObject({ requests: 10, cost: 3, inputTokens: 1_000_000 });
      expect(report.series).toHaveLength(buckets);
      expect(report.series.reduce((sum, { requests }) => sum + requests, 0)).toBe(10);
      expect(report.keys).toMatchObject([
        { name: "env", cost: 2.7 },
        { name: "ann", cost: 0.3 },
      ]);
    }
    expect((await readApi(nodes[0], "/usage?key=env", ann.key)).keys).toMatchObject([{ name: "ann" }]);
    expect((await asAnn.send("Costs?", { skill: "cost-analysis", metadata: { range: "ytd" } })).metadata).toMatchObject(
      {
        range: "ytd",
        totalCost: 0.3,
        totalRequests: 1,
        providerCosts: [{ id: "local", requests: 1, cost: 0.3, tokens: 200_000 }],
        modelCosts: [{ id: "local/small" }],
      },
    );
    for (const path of ["/providers", `/usage/calls?taskId=${task.id}`]) {
      expect((await nodes[0].api("GET", path, undefined, ann.key)).status).toBe(403);
    }
  });

  test("a provider's error is stored whatever characters it holds", async () => {
    const provider = await startProvider({ status: 400, text: "bad \0 \ud800" });
    const [server] = await start({ providers: { local: provider.config } });
    expect((await callsOf(server, (await route(server)).id))[0].error).toBe("HTTP 400: bad \0 \ud800");
  });
}
