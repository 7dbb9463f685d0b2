import { join } from "node:path";
import { expect, test } from "vitest";
import {
  gate,
  makeKey,
  NO_WAIT,
  never,
  readApi,
  startEndpoint,
  startProvider,
  statusText,
  transcriptOf,
} from "../../support/models.js";
import { folder, replyOf } from "../../support/server.js";
import { call, callThenRepeat, startShop } from "./shop.js";

const WHICH = { name: "ask_user", input: { question: "Which order?" } };
const lastText = ({ body }) => body.messages.at(-1).content;

test("askUser puts the model's question to the caller, and the answer comes back after a restart", async () => {
  const options = { db: join(folder(), "errand.db") };
  const before = await startShop(callThenRepeat(WHICH), { askUser: true }, options);
  const asked = await before.chat("Refund my order");
  expect([asked.status.state, statusText(asked)]).toEqual(["TASK_STATE_INPUT_REQUIRED", "Which order?"]);
  await before.server.close();
  const after = await startShop(callThenRepeat(WHICH), { askUser: true }, options);
  const done = await after.chat("", { taskId: asked.id, parts: [{ text: "This one" }, { data: { order: 7 } }] });
  expect([replyOf(done), after.provider.requests.length]).toEqual(['This one\n{"order":7}', 1]);
  expect(done.metadata.toolsCalled).toBeUndefined();
});

test.for([
  [{}, WHICH.input, 'There is no tool "ask_user"'],
  [{ askUser: true }, { question: " " }, "question must be a text"],
] as const)("with %j, a question of %j is not asked", async ([settings, input, told]) => {
  const { chat } = await startShop(callThenRepeat({ name: "ask_user", input }), settings);
  expect(replyOf(await chat("Go"))).toContain(told);
});

test("a tool of the name that askUser needs stops the start", async () => {
  const tools = { ask_user: { agent: "host" } };
  await expect(startShop("", { askUser: true, tools })).rejects.toThrow("askUser adds a tool of this name");
});

test("whenBusy: queue runs a context's messages in order, each with the earlier ones in mind", async () => {
  const { open, opened } = gate();
  const script = (request) => ({
    stall: lastText(request) === "one" ? opened : undefined,
    rest: `Re ${lastText(request)}`,
  });
  const { chat, ended, server, agent, lastPrompt } = await startShop(script, { whenBusy: "queue" });
  const tasks = [];
  for (const text of ["one", "two", "dropped", "three"]) tasks.push(await chat(text, NO_WAIT));
  expect(tasks[1].status.state).toBe("TASK_STATE_SUBMITTED");
  await agent.call("CancelTask", { id: tasks[2].id });
  expect(replyOf(await chat("elsewhere", { contextId: "d" }))).toBe("Re elsewhere");
  const { key } = await makeKey(server, { name: "stranger" });
  expect(replyOf(await server.agent("shop", key).send("mine", { contextId: "c" }))).toBe("Re mine");
  open();
  await ended(tasks[3].id);
  expect(lastPrompt()).toEqual(["user: one", "assistant: Re one", "user: two", "assistant: Re two", "user: three"]);
});

test("a queued message waits while the turn before it waits for a tool, also across a restart", async () => {
  const options = { db: join(folder(), "errand.db") };
  const settings = { whenBusy: "queue", modules: { wait: `run: async (_, ctx) => ctx.waitFor("go")` } };
  const script = (request) => (lastText(request) === "one" ? call("wait") : "Ok");
  const before = await startShop(script, settings, options);
  const [first, second] = [await before.chat("one", NO_WAIT), await before.chat("two", NO_WAIT)];
  const tool = async ({ server }) => (await readApi(server, "/tasks?agent=shop/tools")).tasks[0];
  await expect.poll(() => tool(before)).toMatchObject({ phase: "waiting" });
  await before.server.close();
  const after = await startShop(script, settings, options);
  await after.chat("elsewhere", { contextId: "d" });
  expect((await after.agent.get(second.id)).status.state).toBe("TASK_STATE_SUBMITTED");
  await after.server.api("POST", `/tasks/${(await tool(after)).id}/callbacks/go`, "Done");
  await after.ended(second.id);
  expect(replyOf(await after.agent.get(first.id))).toBe("Ok");
  expect(after.lastPrompt()).toEqual(["user: one", "assistant: -> wait", "tool: Done", "assistant: Ok", "user: two"]);
});

test("a turn that asks makes way for the next message, and its answer waits in line", async () => {
  const { open, opened } = gate();
  const replies = { one: { tools: [WHICH] }, two: { stall: opened, rest: "Two" } };
  const { chat, ended, server, provider } = await startShop((request) => replies[lastText(request)] ?? "One", {
    whenBusy: "queue",
    askUser: true,
  });
  const { id } = await chat("one");
  await chat("two", NO_WAIT);
  await expect.poll(() => provider.requests.length).toBe(2);
  await chat("Seven", { taskId: id, ...NO_WAIT });
  await expect.poll(async () => (await readApi(server, `/tasks/${id}`)).phase).toBe("ready");
  open();
  expect(replyOf(await ended(id))).toBe("One");
});

test("providerOptions reach the vendor", async () => {
  const providerOptions = { openaiCompatible: { reasoningEffort: "low", top_k: 3 }, anthropic: { effort: "max" } };
  const { chat, provider } = await startShop("Ok", { providerOptions });
  await chat("Hi");
  expect(provider.requests[0].body).toMatchObject({ reasoning_effort: "low", top_k: 3 });
  expect(JSON.stringify(provider.requests[0].body)).not.toMatch(/max|errand/);
  const wrong = await startShop("Ok", { providerOptions: { openaiCompatible: { reasoningEffort: 3 } } });
  expect(statusText(await wrong.chat("Hi"))).toContain("providerOptions.openaiCompatible.reasoningEffort: ");
  await expect(startShop("", { providerOptions: { reasoningEffort: "low" } })).rejects.toThrow("a vendor's options");
});

test("the model reads the caller's own tasks that a message refers to, and remembers them", async () => {
  const skills = { report: () => ({ data: { sales: 12 } }) };
  const { server, provider, chat } = await startShop(
    (request) => `Re ${lastText(request).slice(0, 9)}`,
    {},
    { skills },
  );
  const { key } = await makeKey(server, { name: "stranger" });
  const tasks = [
    await chat("Elsewhere", { contextId: "d" }),
    await server.send("March", { skill: "report" }),
    await server.agent("shop", key).send("Private"),
  ];
  await chat("Compare", { referenceTaskIds: [...tasks.map(({ id }) => id), "no\0such"] });
  await chat("And?");
  const [first, second] = provider.requests.slice(-2).map((request) => transcriptOf(request)[0]);
  expect(first).toBe(second);
  expect(first).toContain(`Task ${tasks[0].id} (completed)\nIts request: Elsewhere\nIts result: Re Elsewhere\n\n`);
  expect(first).toContain('Its request: March\nIts result: {"sales":12}');
  expect(first).toContain(`Task "${tasks[2].id}" was not found.`);
  expect(first).not.toContain("Private");
});

test("a key made for the agent cannot refer to the task of a tool, which it owns but may not read", async () => {
  const modules = { find: "run: () => 'The raw record'" };
  const { server, lastPrompt } = await startShop([call("find"), "Ok"], { modules });
  const shop = server.agent("shop", (await makeKey(server, { name: "app", agent: "shop" })).key);
  await shop.send("Go");
  const [{ id }] = (await readApi(server, "/tasks?agent=shop/tools")).tasks;
  await shop.send("Show it", { referenceTaskIds: [id] });
  expect(lastPrompt()).toEqual([expect.stringContaining(`"${id}" was not found`)]);
});

const LONG = "x".repeat(300_000);

test.for([
  [{ data: { text: LONG } }],
  [{ raw: btoa(LONG), mediaType: "text/plain" }],
  [{ url: `https://shop.example/${LONG}` }],
  [{ text: LONG.slice(0, 90_000) }, { data: LONG.slice(0, 120_000) }],
])("limits.llmInputCharacters counts all that the model would read (%#)", async (parts) => {
  const { chat, server, provider } = await startShop("Ok", {}, { limits: { llmInputCharacters: 200_000 } });
  await expect(chat("", { parts })).rejects.toThrow("limits.llmInputCharacters");
  await expect(server.send("", { parts, skill: "smart-routing" })).rejects.toThrow("limits.llmInputCharacters");
  expect(provider.requests).toEqual([]);
  expect(replyOf(await (await startShop("Ok")).chat("", { parts }))).toBe("Ok");
});

test.for([
  ["a cap runs out", { text: "Unsent" }, "REJECTED", /^The turn cannot go on.*spending cap/],
  ["the provider fails", { status: 500 }, "FAILED", /No model could answer/],
  ["the model declines", { finish: "content_filter" }, "REJECTED", /declined/],
] as const)("when %s after a tool has run, the task says what was done", async ([what, reply, state, why]) => {
  const usage = { input: what === "a cap runs out" ? 10_000 : 10, output: 1 };
  const { server } = await startShop([{ ...call("refund"), usage }, reply], { modules: { refund: "run: () => 'Ok'" } });
  const { key } = await makeKey(server, { name: "app", spendingCap: 0.01 });
  const task = await server.agent("shop", key).send("Refund it");
  expect([task.status.state, task.metadata.toolsCalled]).toEqual([`TASK_STATE_${state}`, ["refund"]]);
  expect(JSON.stringify(task)).not.toContain("was not sent");
  expect(statusText(task)).toMatch(why);
  expect(statusText(task)).toMatch(/already run.*refund \(succeeded\)/);
});

test("a turn that times out says which tools had run, and of which the outcome is unknown", async () => {
  const bank = await startEndpoint(never);
  const tools = { pay: { url: bank.url, timeout: "50ms" }, hang: { url: bank.url } };
  const script = [{ tools: [{ name: "find" }, { name: "find" }, { name: "pay" }] }, call("hang")];
  const { chat, lastPrompt } = await startShop(script, { modules: { find: "run: () => 'Ok'" }, tools, timeout: "4s" });
  expect(statusText(await chat("Go"))).toMatch(
    /timed out.*find \(succeeded, 2 times\), pay \(outcome unknown\), hang \(outcome unknown\)\.$/,
  );
  expect(lastPrompt().at(-1)).toMatch(/no answer within.*may have done/);
});

test("so does one whose question is never answered, on a server that has not run it", async () => {
  const options = { db: join(folder(), "errand.db"), tasks: { inputTimeout: "2s" } };
  const settings = { askUser: true, modules: { refund: "run: () => 'Ok'" } };
  const before = await startShop([call("refund"), { tools: [WHICH] }], settings, options);
  const { id } = await before.chat("Go");
  await before.server.close();
  const task = await (await startShop("", settings, options)).ended(id);
  expect(statusText(task)).toMatch(/^No answer came within 2s.*refund \(succeeded\)/);
});

test("a turn whose only call is cut off fails, though its words have announced the call", async () => {
  const script = { text: "Refunding now.", ...call("refund", '{"ord'), finish: "length" };
  const task = await (await startShop(script, { modules: { refund: "run: () => 'Ok'" } })).chat("Go");
  expect([task.status.state, statusText(task)]).toEqual(["TASK_STATE_FAILED", expect.stringContaining("was not made")]);
});

test("a yes without the task's id approves nothing, and the model is told that the call is still open", async () => {
  const settings = { modules: { refund: "run: () => 'Paid'" }, tools: { refund: { permission: "ask" } } };
  const { chat, lastPrompt } = await startShop([call("refund"), "Ok"], settings);
  const { id } = await chat("Go");
  await chat("yes");
  expect(lastPrompt()[2]).toContain(`still open in task ${id}`);
  await chat("", { taskId: id, parts: [{ text: "No." }, { data: { approved: true } }] });
  expect(lastPrompt().at(-1)).toContain("did not allow");
});

test("the answer to the model's question may refer to a task", async () => {
  const { chat, server } = await startShop(
    callThenRepeat(WHICH),
    { askUser: true },
    { skills: { order: () => "Kettle" } },
  );
  const referenceTaskIds = [(await server.send("Go", { skill: "order" })).id];
  const { id } = await chat("Refund it");
  expect(replyOf(await chat("This", { taskId: id, referenceTaskIds }))).toMatch(/^This\n\n.*Its result: Kettle/s);
});

test("an empty answer after a tool falls back, and the turn completes even if no target has more to say", async () => {
  const other = await startProvider(["Refunded.", { text: "" }]);
  const script = (request) => (lastText(request) === "Go" ? call("refund") : { text: "" });
  const first = await startProvider(script);
  const options = {
    providers: { a: first.config, b: other.config },
    combos: { both: { targets: ["a/small", "b/small"] } },
  };
  const { agent } = await startShop("", { model: "both", modules: { refund: "run: () => 'Ok'" } }, options);
  expect(replyOf(await agent.send("Go"))).toBe("Refunded.");
  const task = await agent.send("Go");
  expect([task.status.state, statusText(task)]).toEqual(["TASK_STATE_COMPLETED", expect.stringContaining("refund (s")]);
});

test("white space that a model writes before a tool call is no part of the reply", async () => {
  const script = [{ text: ["\n", "\n"], ...call("find") }, { text: [" ", "Found."] }];
  const { chat } = await startShop(script, { modules: { find: "run: () => 'x'" } });
  expect(replyOf(await chat("Go"))).toBe(" Found.");
});
