import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { coder, GATE, shop as openShop, opinion, PLANNER, resultOf, stateOf } from "../../features/coding/shop.js";
import { startPostgres } from "../../support/postgres.js";
import { serveErrand } from "../../support/process.js";
import { ADMIN_KEY, frames, wire } from "../../support/server.js";

const plan = {
  summary: "A plan",
  criteria: ["It works"],
  tasks: [{ id: "a", title: "Build a", scope: "All", done: ["It exists"] }],
};
const TOKENS = { inputTokens: 10, outputTokens: 1, totalTokens: 11 };
const SCRIPT = [
  { when: PLANNER, do: [{ json: plan }] },
  { when: GATE, do: [opinion("APPROVED", true)] },
  { when: "The answer: Postgres", do: [{ write: { made: "x" } }, { say: "Done." }] },
  { when: "Store it", do: [{ write: { half: "x" } }, { usage: TOKENS }, { question: "Which database?" }] },
  { do: [{ ask: { kind: "execute", title: "make" } }, { write: { made: "x" } }, { say: "Done." }] },
];

let postgres: Awaited<ReturnType<typeof startPostgres>>;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres.remove());

async function startCluster() {
  const shop = openShop(SCRIPT);
  const settings = { db: await postgres.createDatabase(), agents: { coder: shop.config } };
  writeFileSync(join(shop.home, "errand.yaml"), JSON.stringify(settings));
  return { shop, one: await serveErrand([], { cwd: shop.home }), other: await serveErrand([], { cwd: shop.home }) };
}

describe("coding agents on two nodes", () => {
  it("streams a session and takes its answer on the node that does not run the agent", async () => {
    const { shop, one, other } = await startCluster();
    const { sessionId } = await wire(`${one.url}/api/a2a/rpc`).call("session/new", { message: "Make it" });
    const url = `${other.url}/api/a2a/rpc?sessionId=${sessionId}`;
    let last: { sessionUpdate?: string; state?: string } = {};
    for await (const { data } of frames(await fetch(url, { headers: { "x-api-key": ADMIN_KEY } }))) {
      last = data.params.update ?? {};
      if (last.state === "input-required") await wire(url).call("session/prompt", { message: "allow" });
      if (last.sessionUpdate === "task_completion") break;
    }
    expect(last).toMatchObject({ taskStatus: "completed" });
    expect(shop.prompts()).toHaveLength(1);
  });

  it("ends the agent on a cancel to the other node", async () => {
    const { shop, one, other } = await startCluster();
    const { id } = await coder(one).send("Make it");
    await coder(other).call("CancelTask", { id });
    await shop.expectTidy();
  });

  it("goes on from an agent's question after its node has died", async () => {
    const { shop, one, other } = await startCluster();
    const { id } = await coder(one).send("Store it");
    await one.kill();
    await shop.expectTidy();
    const task = await coder(other).send("Postgres", { taskId: id });
    expect(resultOf(task).files).toEqual(["half", "made"]);
    expect(task.metadata.usage).toEqual({ requests: 1, inputTokens: 10, outputTokens: 1, cost: null });
  });

  it("finishes a plan whose node died while a child was asking", async () => {
    const { shop, one, other } = await startCluster();
    let task = await coder(one).send("Make it", { skill: "agent-coordination" });
    expect(stateOf(task)).toBe("INPUT_REQUIRED");
    await one.kill();
    await shop.expectTidy();
    // The first answer was meant for the dead agent, so the new one asks again.
    for (const state of ["INPUT_REQUIRED", "COMPLETED"]) {
      task = await coder(other).send("allow", { taskId: task.id });
      expect(stateOf(task)).toBe(state);
    }
    expect(resultOf(task)).toMatchObject({ verdict: "APPROVED", files: ["made"] });
  });
});
