import { describe, expect, it } from "vitest";
import { makeKey, readApi } from "../../support/models.js";
import { startErrand } from "../../support/server.js";

const skills = {
  spend: {
    description: "Records each use of its data in turn, with one meter",
    run: ({ data }, ctx) =>
      ctx.step("spend", async () => {
        const meter = await ctx.meter({ provider: "speech", ...data.prices });
        await Promise.all(data.uses.map((use) => meter.record(use)));
        return { metadata: { left: meter.left, usage: await ctx.usage() } };
      }),
  },
};
const spend = (agent, ...uses: object[]) => agent.send("", { skill: "spend", parts: [{ data: { uses } }] });
const use = (cost: unknown) => ({ model: "large", inputTokens: 10, outputTokens: 1, cost });

describe("ctx.meter", () => {
  it("keeps the last use of each meter, and counts it against the key's cap", async () => {
    const server = await startErrand({ skills });
    const capped = server.agent(undefined, (await makeKey(server, { name: "capped", spendingCap: 1 })).key);
    const usage = { requests: 1, inputTokens: 10, outputTokens: 1, cost: 0.25 };
    expect((await spend(capped, use(0.1), use(0.25))).metadata).toMatchObject({ left: 1, usage });
    expect((await spend(capped, use(-5))).metadata.left).toBe(0.75);
    expect((await spend(capped, use(2))).status.state).toBe("TASK_STATE_FAILED");
    expect((await spend(capped, use(2))).status.state).toBe("TASK_STATE_REJECTED");
    expect((await readApi(server, "/usage")).total).toMatchObject({ requests: 3, cost: 2.25 });
  });

  it("refuses a capped key once a use has had no price, also if half of a price is given", async () => {
    const server = await startErrand({ skills });
    const capped = server.agent(undefined, (await makeKey(server, { name: "capped", spendingCap: 1 })).key);
    const uses = [{ model: "unheard-of", inputTokens: 10, outputTokens: 1 }];
    const send = () => capped.send("", { skill: "spend", parts: [{ data: { uses, prices: { inputPrice: 1 } } }] });
    expect((await send()).metadata.usage.cost).toBeNull();
    expect((await send()).status.message.parts[0].text).toMatch(/^The price of speech\/unheard-of is unknown/);
  });

  it("names what is wrong with a use", async () => {
    const task = await spend(await startErrand({ skills }), use("dear"));
    expect(task.status.message.parts[0].text).toMatch(/^meter.record was given.*cost/s);
  });
});
