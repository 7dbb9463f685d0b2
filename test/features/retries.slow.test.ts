// What each feature does when a task is retried.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { SkillError } from "errand-a2a";
import { describe, expect, test } from "vitest";
import { ending, listed } from "../engine/contract/operator.js";
import { refusal, retry, settled } from "../engine/contract/retries.js";
import { LOOPBACK, startReceiver, stateIn } from "../support/receiver.js";
import { officialAgent, outputOf, scriptedAgent, taskIn } from "../support/remote.js";
import { AT_ONCE, replyOf, startErrand } from "../support/server.js";
import { SOUND, startShop as startPriced } from "./billing/shop.js";
import { GATE, opinion, PLANNER, resultOf, startShop as startCoder } from "./coding/shop.js";
import { call, startShop as startLlm } from "./llm/shop.js";

describe("the price", () => {
  const failing = (times: number) => () => (times-- > 0 ? Promise.reject(new SkillError("Down.")) : "Done.");

  test("is charged once, when a retry completes, and must be there to be held", async () => {
    const shop = await startPriced({ skills: { play: failing(2) } });
    const ada = await shop.customer("ada", "1");
    const second = await settled(shop, await retry(shop, (await ada.send("go")).id, ada.key));
    await shop.move("withdrawals", "ada", { amount: "0.5" });
    expect(await refusal(shop, second)).toMatch(/^402 A call costs 1 credit/);
    await shop.move("grants", "ada", { amount: "2" });
    expect(await ending(shop, await retry(shop, second))).toEqual(["COMPLETED", "Done."]);
    expect(await shop.balance("ada")).toMatchObject({ available: "1.5", reserved: "0" });
    expect(await shop.read("/audit")).toMatchObject(SOUND);
  });

  test("is not charged again if the canceled task was", async () => {
    const then = failing(1);
    const shop = await startPriced({
      skills: {
        play: (_task, ctx) =>
          ctx
            .write("Some")
            .then(() => ctx.ask("More?"))
            .then(then),
      },
    });
    const ada = await shop.customer("ada", "1");
    const { id: first } = await ada.call("CancelTask", { id: (await ada.send("go")).id });
    const second = await retry(shop, first);
    await expect.poll(async () => (await ada.get(second)).status.state).toBe("TASK_STATE_INPUT_REQUIRED");
    await ada.send("yes", { taskId: second });
    expect(await ending(shop, await retry(shop, second))).toEqual(["COMPLETED", "SomeDone."]);
    expect(await shop.balance("ada")).toMatchObject({ available: "0", reserved: "0" });
    expect(await shop.read("/audit")).toMatchObject(SOUND);
  });
});

test("a webhook gets the retry whole, with its token, and none of the old events again", async () => {
  const receiver = await startReceiver();
  const it = async (task, ctx) => {
    await ctx.step("a", () => ctx.write("Kept. "));
    await ctx.ask("Sure?");
    return task.retryOf ? "New." : Promise.reject(new SkillError("Down."));
  };
  const server = await startErrand({ skills: { it }, defaultSkill: "it", outbound: LOOPBACK });
  const configuration = { taskPushNotificationConfig: { url: receiver.url, token: "mine" } };
  const { id: old } = await server.send("yes", { taskId: (await server.send("go", { configuration })).id });
  await expect.poll(() => receiver.accepted.map(stateIn)).toContain("TASK_STATE_FAILED");
  receiver.accepted.length = 0;
  const id = await retry(server, old);
  await expect
    .poll(() => receiver.accepted.map(stateIn))
    .toEqual(["TASK_STATE_SUBMITTED", "TASK_STATE_WORKING", undefined, "TASK_STATE_COMPLETED"]);
  const [{ body, headers }] = receiver.accepted;
  expect([body.task.id, body.task.metadata, replyOf(body.task)]).toEqual([id, { retryOf: old }, "Kept. "]);
  expect(headers["x-a2a-notification-token"]).toBe("mine");
});

describe("an LLM agent", () => {
  test("goes on from the model call that failed, and calls no tool twice", async () => {
    const script = [call("refund"), { status: 400, text: "No" }, "Refunded."];
    const { server, chat, ended, provider, lastPrompt } = await startLlm(script, {
      modules: { refund: "run: () => 'done'" },
    });
    const old = await chat("Refund it");
    expect(old.status.state).toBe("TASK_STATE_FAILED");
    expect(replyOf(await ended(await retry(server, old.id)))).toBe("Refunded.");
    expect([provider.requests.length, (await listed(server, "agent=shop/tools")).length]).toEqual([3, 1]);
    await chat("Thanks");
    expect(JSON.stringify(lastPrompt()).match(/Refund it/g)).toHaveLength(1);
  });

  test("is not retried while another message has its context", async () => {
    const { server, chat } = await startLlm([
      { status: 400, text: "No" },
      { text: "Hm", stall: true },
    ]);
    const old = await chat("One");
    const other = await chat("Two", AT_ONCE);
    expect(await refusal(server, old.id)).toContain(`Task ${other.id} is still running in this context`);
  });
});

describe("a remote agent", () => {
  const listing = (url: string) => startErrand({ agents: { far: { kind: "remote", url } } });

  test("that was down gets the message again, under the same id", async () => {
    let down = true;
    const ids: string[] = [];
    const before = (request, response, next) => {
      if (request.body.params?.message) ids.push(request.body.params.message.messageId);
      return down ? response.status(500).end() : next();
    };
    const remote = await officialAgent("1.0", { before });
    const server = await listing(remote.url);
    const old = await server.agent("far").send("hello");
    down = false;
    const id = await settled(server, await retry(server, old.id));
    expect(outputOf(await server.agent("far").get(id))).toContain("hello");
    expect([remote.runs.length, new Set(ids).size]).toEqual([1, 1]);
  });

  test("whose task failed gets one new task for each retry", async () => {
    let sends = 0;
    const remote = await scriptedAgent(() => ({ task: taskIn(++sends < 3 ? "FAILED" : "COMPLETED") }));
    const server = await listing(remote.url);
    const second = await settled(server, await retry(server, (await server.agent("far").send("go")).id));
    expect(sends).toBe(2);
    expect([(await ending(server, await retry(server, second)))[0], sends]).toEqual(["COMPLETED", 3]);
  });
});

test("a coding plan keeps the parts that were built, and builds the one that failed", async () => {
  const tasks = ["a", "b"].map((id) => ({ id, title: `Build ${id}`, scope: id, done: ["It exists"], dependsOn: [] }));
  const builds = (id: string, last: object) => ({ when: `Request\nBuild ${id}`, do: [{ write: { [id]: id } }, last] });
  const script = (last: object) => [
    { when: PLANNER, do: [{ json: { summary: "A plan", criteria: ["It works"], tasks } }] },
    builds("a", { say: "Built." }),
    builds("b", last),
    { when: GATE, do: [opinion("APPROVED", true)] },
  ];
  const shop = await startCoder(script({ exit: 1 }));
  const old = await shop.send("Build it", { skill: "agent-coordination" });
  writeFileSync(join(shop.home, "script.json"), JSON.stringify(script({ say: "Built." })));
  const task = await shop.until(await retry(shop.server, old.id), "COMPLETED");
  expect(resultOf(task)).toMatchObject({ verdict: "APPROVED", files: ["a", "b"] });
  expect(shop.git("ls-tree", "--name-only", task.metadata.branch).split("\n")).toEqual(["a", "app.txt", "b"]);
  expect(shop.prompts().filter(({ when }) => [PLANNER, "Request\nBuild a"].includes(when))).toHaveLength(2);
});
