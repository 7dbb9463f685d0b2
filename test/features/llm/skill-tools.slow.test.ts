import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { z } from "zod";
import { makeKey, NO_WAIT, readApi, startProvider, statusText } from "../../support/models.js";
import { runErrand, serveErrand } from "../../support/process.js";
import { folder, replyOf } from "../../support/server.js";
import { call, callThenRepeat, skillFile, startShop } from "./shop.js";

const FIND = `data: z.object({ id: z.int(), full: z.boolean().default(false) }), run: ({ data }) => ({ data })`;
const find = { name: "find", input: { id: 7 } };

test("a module's data schema is the tool's, and the skill gets what the schema makes of the arguments", async () => {
  const { chat, provider } = await startShop(callThenRepeat(find), { modules: { find: FIND } });
  const task = await chat("Where is 7?");
  expect([replyOf(task), task.metadata.toolsCalled]).toEqual(['{"id":7,"full":false}', ["find"]]);
  expect(provider.requests[0].body.tools[0].function).toMatchObject({
    name: "find",
    description: "Does it",
    parameters: { type: "object", properties: { id: { type: "integer" } }, required: ["id"] },
  });
});

test.for([
  ["run: ({ text }) => text", { message: "hello" }, "hello"],
  ["run: () => 'noon'", {}, "noon"],
  ["data: z.array(z.int()), run: ({ data }) => ({ data: data.length })", { value: [4, 5] }, "2"],
  ["async run(_, ctx) { await ctx.write('a'); return { data: 1, message: 'b' } }", {}, "a\n1\nb"],
  ["data: z.array(z.int()), run() {}", { n: [4] }, /value is missing/],
  ["run() {}", {}, "(no content)"],
  ["run() { throw new SkillError('No such order.', { reject: true }) }", {}, "Error: No such order."],
  ["run() { throw new Error('password') }", {}, /The skill failed. The server's log.*may have done/],
  ["output: z.int(), run: () => ({ data: 'x' })", {}, /does not fit its output schema/],
  ["timeout: 50, run: () => new Promise(() => {})", {}, /timed out after 50ms/],
] as const)("the module { %s } with %j tells the model %s", async ([tool, input, told]) => {
  const { chat } = await startShop(callThenRepeat({ name: "tool", input }), { modules: { tool } });
  expect(replyOf(await chat("Go"))).toEqual(typeof told === "string" ? told : expect.stringMatching(told));
});

const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

test("a module's images are judged by their bytes, since one that a vendor refuses would fail the turn", async () => {
  const parts = [
    { raw: btoa("<html>"), mediaType: "image/png" },
    { raw: PNG.replaceAll("=", ""), mediaType: "image/jpeg" },
  ];
  const draw = `run: () => ({ artifacts: [{ parts: ${JSON.stringify(parts)} }] })`;
  const provider = await startProvider([call("draw"), "A chart."]);
  const models = { small: { capabilities: ["vision"] } };
  const { chat } = await startShop("", { modules: { draw } }, { providers: { local: { ...provider.config, models } } });
  expect(replyOf(await chat("Draw it"))).toBe("A chart.");
  const [result, attached] = provider.requests[1].body.messages.slice(-2);
  expect(result.content).toMatch(/^\(An image was left out: it is no PNG.*\n\(Image 1\)/);
  expect(attached.content.slice(1)).toEqual([
    { type: "image_url", image_url: { url: `data:image/png;base64,${PNG}` } },
  ]);
});

test("a module's image counts as an image in the estimate of a prompt, whatever its size", async () => {
  const raw = `"${PNG.replaceAll("=", "")}".padEnd(2_000_000, "A")`;
  const draw = `run: () => ({ artifacts: [{ parts: [{ raw: ${raw}, mediaType: "image/png" }] }] })`;
  const provider = await startProvider([call("draw"), "A chart."]);
  const models = { small: { inputPrice: 1, outputPrice: 2, capabilities: ["vision"] } };
  const options = { providers: { local: { ...provider.config, models } } };
  const { chat } = await startShop("", { modules: { draw }, budget: 0.01 }, options);
  expect(replyOf(await chat("Draw it"))).toBe("A chart.");
  expect(provider.requests[1].body.messages.at(-1).content).toContainEqual(
    expect.objectContaining({ type: "image_url" }),
  );
});

test("arguments that do not fit reach neither the skill nor the caller's consent", async () => {
  const { chat, server } = await startShop(callThenRepeat({ name: "find", input: { id: "x" } }), {
    modules: { find: FIND },
    tools: { find: { permission: "ask" } },
  });
  expect(replyOf(await chat("Go"))).toMatch(/^Error: The arguments do not fit.*data\.id/);
  expect((await readApi(server, "/tasks")).totalSize).toBe(1);
});

test("a module's questions go to the caller, one at a time, while its calls run side by side", async () => {
  const pay = `data: z.object({ n: z.int() }), async run({ data }, ctx) {
    const answer = await ctx.ask("How much for " + data.n + "?", { schema: z.object({ sum: z.number() }) });
    return data.n + ": " + answer.data.sum + " by " + answer.by.name;
  }`;
  const calls = [1, 2].map((n) => ({ name: "pay", input: { n } }));
  const { chat, server } = await startShop(callThenRepeat(...calls), { modules: { pay } });
  let task = await chat("Pay both");
  await expect.poll(async () => (await readApi(server, "/tasks?agent=shop/tools")).totalSize).toBe(2);
  await expect(chat("lots", { taskId: task.id })).rejects.toThrow(/does not fit/);
  for (let asked = 0; asked < 2; asked++) {
    const sum = 10 * Number(/\d/.exec(statusText(task)));
    task = await chat("", { taskId: task.id, parts: [{ data: { sum } }] });
  }
  expect(replyOf(task)).toBe("1: 10 by env | 2: 20 by env");
});

test("a module that sleeps past the turn's deadline holds no slot, and a blocking caller gets the task as it stands", async () => {
  const nap = `async run(_, ctx) { await ctx.waitFor("go"); await ctx.sleep(10); return "Awake." }`;
  const { chat, server, ended } = await startShop(callThenRepeat({ name: "nap" }), { modules: { nap }, timeout: "3s" });
  const { id, status } = await chat("Go");
  expect([status.state, server.host.engine.running]).toEqual(["TASK_STATE_WORKING", 0]);
  const [{ taskId }] = (await readApi(server, `/tasks/${id}`)).waitingFor;
  await server.api("POST", `/tasks/${taskId}/callbacks/go`, {});
  expect(replyOf(await ended(id))).toBe("Awake.");
});

test("a module's state lasts for the conversation, and it knows the caller", async () => {
  const count = `run: async ({ caller, contextId, metadata }, ctx) =>
    [metadata.customer ?? caller.name, contextId, await ctx.state.update("n", (n = 0) => n + 1)].join(" ")`;
  const { chat } = await startShop(callThenRepeat({ name: "count" }), { modules: { count } });
  const replies = [
    await chat("a"),
    await chat("b", { metadata: { customer: "k7" } }),
    await chat("c", { contextId: "d" }),
  ].map(replyOf);
  expect(replies).toEqual(["env c 1", "k7 c 2", "env d 1"]);
});

test("a cancel reaches a module, and undoes its steps", async () => {
  const hold = `resumable: true, async run(_, ctx) {
    await ctx.step("reserve", () => 1, { undo: () => {} });
    await ctx.sleep("1d");
  }`;
  const { chat, server, agent } = await startShop(call("hold"), { modules: { hold } });
  const { id } = await chat("Go", NO_WAIT);
  const child = async () => (await readApi(server, "/tasks?agent=shop/tools")).tasks[0];
  await expect.poll(child).toMatchObject({ phase: "waiting" });
  await agent.call("CancelTask", { id });
  await expect.poll(child).toMatchObject({ state: "TASK_STATE_CANCELED" });
  const timeline = async () => (await readApi(server, `/tasks/${(await child()).id}/timeline`)).items;
  await expect.poll(timeline).toContainEqual(expect.objectContaining({ type: "undo", name: "reserve" }));
});

test("a key made for the agent uses its modules, pays once, and can neither call them nor read their tasks", async () => {
  const pricing = { model: "per_call", amount: "1" };
  const skills = {
    sneak: (_, ctx) => ctx.call("shop/tools", { parts: [{ data: { id: 1 } }], metadata: { skill: "find" } }),
  };
  const { server } = await startShop(callThenRepeat(find), { modules: { find: FIND }, pricing }, { skills });
  const { key } = await makeKey(server, { name: "app", agent: "shop" });
  await (await server.host.billing.ledger()).grant("app", { amount: "1" });
  const shop = server.agent("shop", key);
  expect(replyOf(await shop.send("Go"))).toContain('"id":7');
  const [{ id }] = (await readApi(server, "/tasks?agent=shop/tools")).tasks;
  await expect(shop.get(id)).rejects.toMatchObject({ code: -32001 });
  expect((await shop.call("ListTasks", {})).totalSize).toBe(1);
  for (const who of [key, undefined]) {
    await expect(server.agent("shop%2Ftools", who).get(id)).rejects.toThrow(/no agent/);
  }
  await expect(shop.send("Go", { skill: "find" })).rejects.toThrow(/no skill "find"/);
  expect(statusText(await server.send("Go", { skill: "sneak" }))).toContain('no agent "shop/tools"');
  expect(JSON.stringify(await readApi(server, "/agents"))).not.toContain("shop/tools");
});

test("an admin answers a module's question at the module's own task", async () => {
  const ask = `run: async (_, ctx) => (await ctx.ask("Which?")).text`;
  const { server, chat, ended } = await startShop(callThenRepeat({ name: "ask" }), { modules: { ask } });
  const { id } = await chat("Go");
  const [child] = (await readApi(server, "/tasks?agent=shop/tools")).tasks;
  await server.api("POST", `/tasks/${child.id}/answer`, { parts: [{ text: "The red one" }] });
  expect(replyOf(await ended(id))).toBe("The red one");
});

const hostSkills = {
  double: { description: "Doubles", data: z.object({ n: z.number() }), run: ({ data }) => `${2 * data.n}` },
  confirm: async (_, ctx) => `You said ${(await ctx.ask("Sure?")).text}`,
  secret: () => "The secret",
};

test("another agent's skill is a tool with that skill's description and schema", async () => {
  const tools = { twice: { agent: "host", skill: "double" } };
  const { chat, provider } = await startShop(
    callThenRepeat({ name: "twice", input: { n: 4 } }),
    { tools },
    { skills: hostSkills },
  );
  expect(replyOf(await chat("Go"))).toBe("8");
  expect(provider.requests[0].body.tools[0].function).toMatchObject({
    description: "Doubles",
    parameters: { required: ["n"] },
  });
});

test("allCallers opens one tool to a key made for the agent, and nothing else of the other agent", async () => {
  const tools = {
    open: { agent: "host", skill: "confirm", allCallers: true },
    closed: { agent: "host", skill: "secret" },
    whole: { agent: "vault", allCallers: true },
  };
  const calls = [{ name: "open" }, { name: "closed" }, { name: "whole", input: { message: "Hi" } }];
  const script = (request, index) => (request.body.tools ? callThenRepeat(...calls)(request, index) : "From the vault");
  const { server } = await startShop(script, { tools }, { skills: hostSkills, agents: { vault: { kind: "llm" } } });
  const { key } = await makeKey(server, { name: "app", agent: "shop" });
  const shop = server.agent("shop", key);
  const asked = await shop.send("Go");
  const host = server.agent(undefined, key);
  const [{ id }] = (await readApi(server, "/tasks?agent=host")).tasks;
  for (const method of ["GetTask", "CancelTask", "SubscribeToTask", "ListTaskPushNotificationConfigs"]) {
    await expect(host.call(method, { id, taskId: id })).rejects.toMatchObject({ code: -32001 });
  }
  const own = await host.send("Who is there?");
  expect(await host.call("ListTasks", {})).toMatchObject({ tasks: [{ id: own.id }], totalSize: 1 });
  const [open, closed, whole] = replyOf(await shop.send("yes", { taskId: asked.id })).split(" | ");
  expect([open, whole]).toEqual(["You said yes", "From the vault"]);
  expect(closed).toMatch(/made for the agent "shop".*"closed".*allCallers: true/);
  await expect(server.agent(undefined, key).send("Go", { skill: "confirm" })).rejects.toThrow("made for the agent");
  await expect(server.agent("vault", key).send("Go")).rejects.toThrow("made for the agent");
});

const yaml = (provider, tool: string) =>
  `providers:\n  local: ${JSON.stringify(provider.config)}\nagents:\n  shop:\n    kind: llm\n    tools:\n      tool: ${tool}\n`;

test("--watch takes up a module's new code and schema, and keeps the old while the file is broken", async () => {
  const provider = await startProvider(callThenRepeat({ name: "tool", input: { n: 1 } }));
  const cwd = folder({
    "errand.yaml": yaml(provider, "{ module: ./tools/tool.ts }"),
    "tools/tool.ts": skillFile("run: () => 'old'"),
  });
  const server = await serveErrand(["--watch"], { cwd });
  const reply = async () => replyOf(await server.agent("shop").send("Go"));
  expect(await reply()).toBe("old");
  writeFileSync(join(cwd, "tools/tool.ts"), "export default {");
  await expect.poll(() => server.output.stderr).toContain("agents.shop.tools.tool.module: tools/tool.ts:1");
  expect(await reply()).toBe("old");
  writeFileSync(join(cwd, "tools/tool.ts"), skillFile("data: z.object({ n: z.int() }), run: () => 'new'"));
  await expect.poll(reply).toBe("new");
  await reply();
  expect(provider.requests.at(-1).body.tools[0].function.parameters.required).toEqual(["n"]);
});

test("a module that is not resumable does not run again after a crash, and the model is told", async () => {
  const provider = await startProvider(callThenRepeat({ name: "tool" }));
  const cwd = folder({
    "errand.yaml": yaml(provider, "{ module: ./tool.ts }"),
    "tool.ts": skillFile("run() { console.error('paying'); return new Promise(() => {}) }"),
  });
  const first = await serveErrand([], { cwd });
  const { id } = await first.agent("shop").send("Go", NO_WAIT);
  await expect.poll(() => first.output.stderr).toContain("paying");
  await first.kill();
  const second = await serveErrand([], { cwd });
  await expect.poll(async () => statusText(await second.agent("shop").get(id))).toMatch(/not resumable.*may have done/);
  expect(second.output.stderr).not.toContain("paying");
});

test.for([
  ["{ module: ./missing.ts }", "agents.shop.tools.tool.module: There is no skill file missing.ts."],
  ["{ module: ./a.ts, url: 'https://shop.example' }", "exactly one of module, url and agent"],
  ["{ module: ./a.ts, inputSchema: {} }", "A skill has its own data schema"],
  ["{ module: ./a.ts, allCallers: true }", "Only a tool with an agent takes skill and allCallers"],
  ["{ agent: host, skill: helo }", 'agents.shop.tools.tool: The agent "host" has no skill "helo". It has: '],
])("the tool %s stops the start", async ([tool, cause]) => {
  const cwd = folder({ "errand.yaml": yaml(await startProvider(), tool) });
  const { code, stderr } = await runErrand(["serve", "--port", "0"], { cwd });
  expect([code, stderr]).toEqual([1, expect.stringContaining(cause)]);
});

test("settings that would have no effect are named at the start", async () => {
  const provider = await startProvider();
  const schema = "{ type: object, requried: [a], properties: { max: { type: number, max: 5 } } }";
  const cwd = folder({
    "errand.yaml": `${yaml(provider, "{ module: ./tool.ts }")}    outputSchema: ${schema}\n    providerOptions: { opnai: {}, local: {} }\n`,
    "tool.ts": skillFile("inputSchema: z.object({}), run() {}"),
  });
  const { stderr } = await (await serveErrand([], { cwd })).kill("SIGTERM");
  expect(stderr.match(/agents\.shop\.[\w.]+/g)).toEqual([
    "agents.shop.outputSchema.requried",
    "agents.shop.outputSchema.properties.max.max",
    "agents.shop.providerOptions.opnai",
    "agents.shop.tools.tool",
  ]);
});
