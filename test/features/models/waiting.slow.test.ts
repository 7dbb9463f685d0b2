import { readFileSync } from "node:fs";
import { join } from "node:path";
import { generateText } from "ai";
import { expect, test } from "vitest";
import { NO_WAIT, readApi, startProvider, statusText } from "../../support/models.js";
import { runErrand } from "../../support/process.js";
import type { Script } from "../../support/provider.js";
import { folder, replyOf, startErrand } from "../../support/server.js";

const busyFor = (seconds: number) => ({ status: 429, headers: { "retry-after": `${seconds}` } });

async function start(script: Script, { routing = {}, chat = {}, ...options } = {}) {
  const provider = await startProvider(script);
  const server = await startErrand({
    providers: { local: provider.config },
    routing: { maxWait: "0s", waitUpTo: "1h", ...routing },
    agents: { chat: { kind: "llm", ...chat } },
    ...options,
  });
  const detail = (id: string) => readApi(server, `/tasks/${id}`);
  return { provider, server, detail, agent: server.agent("chat") };
}

test("a turn waits for a model that rests, says so, holds nothing, and goes on after a restart with the setting off", async () => {
  const db = join(folder(), "errand.db");
  const before = await start(busyFor(4), { db });
  const { id } = await before.agent.send("Hi", NO_WAIT);
  await expect.poll(() => before.detail(id)).toMatchObject({ phase: "waiting", waitingFor: [{ type: "sleep" }] });
  expect(statusText(await before.agent.get(id))).toMatch(/^Waiting for a model until \d{4}-.*local\/small: HTTP 429/);
  expect(before.server.host.engine.running).toBe(0);
  await before.server.close();

  const after = await start("Back.", { db, routing: { waitUpTo: "0s" } });
  await expect.poll(async () => replyOf(await after.agent.get(id))).toBe("Back.");
  expect([before.provider.requests.length, after.provider.requests.length]).toEqual([1, 1]);
});

test("a turn waits for the target that comes back first", async () => {
  const [slow, quick] = [await startProvider(busyFor(3000)), await startProvider([busyFor(1), "Quick."])];
  const { agent } = await start("", { providers: { slow: slow.config, quick: quick.config } });
  expect([replyOf(await agent.send("Hi")), slow.requests.length]).toEqual(["Quick.", 1]);
});

test("at the turn's deadline a blocking caller gets the task as it stands, and the wait goes on", async () => {
  const { agent, server, detail } = await start(busyFor(600), { chat: { timeout: "3s" }, tasks: { timeout: "3s" } });
  for (const task of await Promise.all([agent.send("Hi"), server.send("Hi", { skill: "smart-routing" })])) {
    expect([task.status.state, statusText(task)]).toEqual(["TASK_STATE_WORKING", expect.stringContaining("Waiting")]);
    expect((await detail(task.id)).phase).toBe("waiting");
  }
});

test.for([
  ["the setting is off", busyFor(600), { waitUpTo: "0s" }],
  ["the model comes back too late", busyFor(7200), {}],
  ["it is still busy when the time is used up", busyFor(1), { waitUpTo: "1500ms" }],
  ["waiting would not help", { status: 500 }, {}],
] as const)("a turn fails if %s", async ([, reply, routing]) => {
  const task = await (await start(reply, { routing })).agent.send("Hi");
  expect([task.status.state, statusText(task)]).toEqual(["TASK_STATE_FAILED", expect.stringContaining("No model")]);
});

test.for([
  ["a resumable skill", true, false],
  ["a step", true, true],
  ["a skill that is not resumable, which is not replayed for it", false, false],
] as const)("ctx.model waits in %s", async ([, resumable, inStep]) => {
  let runs = 0;
  const run = (_, ctx) => {
    runs += 1;
    const ask = async () => (await generateText({ model: ctx.model(), prompt: "Hi" })).text;
    return inStep ? ctx.step("ask", ask) : ask();
  };
  const { server, provider } = await start([busyFor(3), "Back."], {
    skills: { ask: { description: "Asks", resumable, run } },
  });
  expect([replyOf(await server.send("Go", { skill: "ask" })), provider.requests.length]).toEqual(["Back.", 2]);
  expect(runs).toBe(resumable && !inStep ? 2 : 1);
});

test("ctx.model does not wait if it is told not to, or past its abort signal", async () => {
  const skills = {
    async ask(_, ctx) {
      const ask = (more) => generateText({ model: ctx.model(), prompt: "Hi", ...more }).catch((error) => error);
      const { code, retryAt } = await ask({ providerOptions: { errand: { wait: false } } });
      const { name } = await ask({ abortSignal: AbortSignal.timeout(200) });
      return [code, retryAt > Date.now(), /Abort|Timeout/.test(name)].join(" ");
    },
  };
  const { server } = await start(busyFor(600), { skills });
  expect(replyOf(await server.send("Go", { skill: "ask" }))).toBe("unavailable true true");
});

test("init turns the wait on", async () => {
  const cwd = folder();
  await runErrand(["init"], { cwd });
  expect(readFileSync(join(cwd, "errand.yaml"), "utf8")).toMatch(/^routing: \{ waitUpTo: 1d \}$/m);
});
