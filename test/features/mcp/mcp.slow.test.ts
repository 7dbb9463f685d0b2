import { join } from "node:path";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { SkillError } from "../../../src/index.js";
import { startIssuer } from "../../support/issuer.js";
import { makeKey, never, readApi, startProvider, transcriptOf } from "../../support/models.js";
import { ADMIN_KEY, folder, frames, listenErrand, replyOf, startErrand } from "../../support/server.js";
import { accept, connect, ERAS, FORMS, post, request, retryOf, TASKS, taskIn, textIn } from "./clients.js";

const tree = z.object({
  name: z.string(),
  get children() {
    return z.array(tree).optional();
  },
});
const ANSWERS = {
  flat: z.object({ total: z.number().positive(), email: z.email().optional(), how: z.enum(["card", "bank"]) }),
  single: z.boolean(),
  deep: z.object({ lines: z.array(z.object({ total: z.number() })) }),
};

const skills = {
  shout: ({ text }) => text.toUpperCase(),
  add: {
    description: "Adds",
    data: z.object({ a: z.number(), b: z.number() }),
    output: z.object({ sum: z.number() }),
    run: ({ data }) => (data.a < 0 ? "No." : { data: { sum: data.a + data.b } }),
  },
  names: {
    description: "Names",
    data: tree,
    output: z.array(z.string()),
    run: ({ data }) => ({ data: [data.name, ...data.children.map(({ name }) => name)] }),
  },
  files(_, ctx) {
    ctx.write("Here ");
    ctx.write("they are.");
    const parts = [
      { raw: "AQID", mediaType: "image/png" },
      { raw: btoa("a,b"), mediaType: "text/csv", filename: "a b.csv" },
      { raw: "AQID", mediaType: "application/pdf" },
      { url: "https://example.com/a.zip", filename: "a.zip" },
      { data: { n: 1 } },
      ...["One ", "text.", "Another."].map((text) => ({ text })),
    ];
    return { artifacts: [{ parts }] };
  },
  fail({ text }) {
    throw text ? new SkillError(text) : new Error("password=hunter2");
  },
  async count(_, ctx) {
    return String(await ctx.state.update("n", (n = 0) => n + 1));
  },
  async twice(_, ctx) {
    const first = await ctx.ask("First?");
    return `${first.text} ${(await ctx.ask("Second?")).text}`;
  },
  async form({ text }, ctx) {
    return JSON.stringify((await ctx.ask("Fill it in", { schema: ANSWERS[text] })).data);
  },
  async draft({ text }, ctx) {
    await ctx.write("Dear Sir".repeat(Number(text)));
    await ctx.ask("Send it?");
    await ctx.write("Sent.");
    await ctx.ask("File it?");
  },
  async login({ text }, ctx) {
    return (await ctx.ask(text, { auth: true })).text;
  },
  async connect({ id }, ctx) {
    const race = new AbortController();
    const asked = ctx.ask(`Open https://example.com/${id}`, { auth: true, signal: race.signal });
    const first = await Promise.race([asked.then(() => "answered"), ctx.waitFor("go").then(() => "called back")]);
    race.abort();
    return first;
  },
  async approval(_, ctx) {
    return (await ctx.ask("Pay?", { from: "manager" })).by.name;
  },
  async work({ id, text }, ctx) {
    ctx.progress(id);
    const news = await ctx.waitFor("go");
    ctx.progress("nearly");
    return text === "ask" ? (await ctx.ask("And now?")).text : `got ${news}`;
  },
  nap: (_, ctx) => ctx.sleep("3d"),
  large: ({ text }) => "x".repeat(Number(text)),
  payroll: { description: "Pays", requiresRole: "finance", run: () => "paid" },
  secret: { description: "Hides", hidden: true, run: () => "found" },
};

let errand: Awaited<ReturnType<typeof listenErrand>>;
let url: string;
beforeAll(async () => {
  errand = await listenErrand({ skills, limits: { textCharacters: 1000, bodyBytes: 2_000_000 } });
  url = `${errand.url}/mcp`;
});
afterAll(() => errand.close());

let keys = 0;
const newKey = (more = {}, server = errand) => makeKey(server, { name: `key-${++keys}`, ...more });
const stateOf = async (id: string) => (await errand.get(id)).status.state;
const go = (id: string) => errand.api("POST", `/tasks/${id}/callbacks/go`, 7);

/** Calls `work`, and gives its task's id once that is under way. */
function startWork(call, options = {}) {
  return new Promise((resolve) => {
    const result = call("work", {}, { ...options, onprogress: ({ message: id }) => resolve({ id, result }) });
    result.catch(() => {});
  });
}

describe.each(ERAS)("a client of %s", (era) => {
  test("sees each skill's schemas, and gets data that fits them", async () => {
    const { tools, call } = await connect(era, url);
    const { add, shout, names } = await tools();
    expect(add.inputSchema).toMatchObject({ required: ["data"], properties: { data: { required: ["a", "b"] } } });
    expect(add.outputSchema).toMatchObject({ required: ["sum"] });
    expect(shout.inputSchema.required).toBeUndefined();
    const check = names.inputSchema.properties.data.properties.children.items;
    expect(check).toEqual({ $ref: "#/properties/data" });

    expect((await call("shout", { text: "hi", data: null })).content).toEqual([{ type: "text", text: "HI" }]);
    for (const input of [{ data: { a: 1, b: 2 } }, { a: 1, b: 2 }]) {
      expect(await call("add", input)).toMatchObject({
        structuredContent: { sum: 3 },
        content: [{ text: '{"sum":3}' }],
      });
    }
    const { structuredContent } = await call("names", { data: { name: "a", children: [{ name: "b" }] } });
    expect(structuredContent).toEqual(era === "2025" ? { result: ["a", "b"] } : ["a", "b"]);
    expect(textIn(await call("add", { data: { a: -1, b: 2 } }))).toMatch(/^No\.\n.*completed, and gave no data/);
  });

  test("gets text, files and data as content", async () => {
    expect((await (await connect(era, url)).call("files")).content).toMatchObject([
      { type: "text", text: "Here they are." },
      { type: "image", data: "AQID", mimeType: "image/png" },
      { type: "resource", resource: { uri: expect.stringMatching(/a%20b\.csv$/), text: "a,b" } },
      { type: "resource", resource: { blob: "AQID", mimeType: "application/pdf" } },
      { type: "resource_link", uri: "https://example.com/a.zip", name: "a.zip" },
      { type: "text", text: '{"n":1}' },
      { type: "text", text: "One text." },
      { type: "text", text: "Another." },
    ]);
  });

  test("is told why a call was refused or failed", async () => {
    const { call } = await connect(era, url);
    for (const [name, input, why] of [
      ["fail", { text: "No such invoice." }, /^No such invoice\.$/],
      ["fail", {}, /^(?!.*hunter2)/s],
      ["add", { data: { a: 1 } }, /b: /],
      ["shout", { message: "hi" }, /message: Unknown argument/],
      ["shout", { text: 1 }, /^text: /],
      ["shout", { text: "x".repeat(1001) }, /limits\.textCharacters/],
      ["large", { text: "2100000" }, /completed.*limits\.bodyBytes.*A2A/],
      ["get_task", { taskId: "none" }, /not found/],
    ]) {
      const result = await call(name, input);
      expect([result.isError, textIn(result)]).toEqual([true, expect.stringMatching(why)]);
    }
    await expect(call("nothing")).rejects.toMatchObject({ code: -32602 });
    expect(textIn(await call("large", { text: "1500000" }))).toHaveLength(1_500_000);
    await expect.poll(() => errand.host.memory.used).toBe(0);
  });

  test("goes on in one context", async () => {
    const { call } = await connect(era, url);
    const { contextId } = taskIn(await call("count"));
    expect([textIn(await call("count", { contextId })), textIn(await call("count"))]).toEqual(["2", "1"]);
  });

  test("puts each question to its user", async () => {
    const { call, asked } = await connect(era, url, { elicit: ({ message }) => accept({ text: message[0] }) });
    expect(textIn(await call("twice"))).toBe("F S");
    expect(asked.map(({ message }) => message)).toEqual(["First?", "Second?"]);
  });

  test("shows in a form what the question is about, or leaves it to the model", async () => {
    const { call, asked } = await connect(era, url, { elicit: () => accept({ text: "yes" }) });
    await call("draft", { text: "1" });
    expect(textIn(await call("draft", { text: "20000" }))).toMatch(/Dear Sir\nSend it\?\n.*answer_task/);
    expect(asked.map(({ message }) => message)).toEqual(["Dear Sir\n\nSend it?", "Sent.\n\nFile it?"]);
  });

  test("may give data as text, also in an answer that it repeats", async () => {
    const { call } = await connect(era, url);
    for (const field of ["text", "data"]) {
      expect((await call("add", { [field]: '{"a":1,"b":2}' })).structuredContent).toEqual({ sum: 3 });
    }
    for (const [text, answer, reply] of [
      ["single", { text: "yes" }, "true"],
      ["deep", { data: '{"lines":[]}' }, '{"lines":[]}'],
    ]) {
      const { taskId, questionId } = taskIn(await call("form", { text }));
      for (const _ of [1, 2]) expect(textIn(await call("answer_task", { taskId, questionId, ...answer }))).toBe(reply);
    }
  });

  test("shows a flat schema as a form, and leaves any other to the model", async () => {
    const answers = [{ total: 5, how: "card" }, { data: false }];
    const { call, asked } = await connect(era, url, { elicit: () => accept(answers.shift()) });
    expect(textIn(await call("form", { text: "flat" }))).toBe('{"total":5,"how":"card"}');
    expect(asked[0].requestedSchema).toEqual({
      type: "object",
      properties: {
        total: { type: "number" },
        email: { type: "string", format: "email" },
        how: { type: "string", enum: ["card", "bank"] },
      },
      required: ["total", "how"],
    });
    expect(textIn(await call("form", { text: "single" }))).toBe("false");
    const deep = await call("form", { text: "deep" });
    expect([asked.length, textIn(deep)]).toEqual([2, expect.stringMatching(/Fill it in.*answer_task.*"lines"/s)]);
    const { taskId } = taskIn(deep);
    expect(textIn(await call("answer_task", { taskId, data: { lines: 1 } }))).toMatch(/does not fit/);
    expect(textIn(await call("answer_task", { taskId, data: { lines: [] } }))).toBe('{"lines":[]}');
  });

  test("keeps the question open after a form that does not fit", async () => {
    const answers = [accept({ total: -1, how: "card" }), { action: "cancel" }];
    const { call, asked } = await connect(era, url, { elicit: () => answers.shift() });
    const result = await call("form", { text: "flat" });
    expect([taskIn(result).state, textIn(result)]).toEqual([
      "input-required",
      expect.stringMatching(/no answer that fits/),
    ]);
    if (era === "2026") expect(asked[1].message).toMatch(/does not fit.*total/);
  });

  test("cancels the task when its user declines, and not when they dismiss", async () => {
    const actions = ["decline", "cancel"];
    const { call } = await connect(era, url, { elicit: () => ({ action: actions.shift() }) });
    expect(taskIn(await call("twice")).state).toBe("canceled");
    expect(taskIn(await call("twice")).state).toBe("input-required");
  });

  test("opens a link for credentials, and never shows a form for them", async () => {
    const { call, asked } = await connect(era, url, { elicit: () => accept() });
    expect(textIn(await call("login", { text: "Sign in at https://example.com/in?a=1." }))).toBe("done");
    expect(taskIn(await call("login", { text: "Your password?" })).state).toBe("auth-required");
    expect(asked).toMatchObject([{ mode: "url", url: "https://example.com/in?a=1" }]);
  });

  test("leaves a link unanswered where its task will be called back", async () => {
    function elicit({ url: link }) {
      setTimeout(go, 100, link.split("/").at(-1));
      return accept();
    }
    const { call, asked } = await connect(era, url, { elicit });
    expect([textIn(await call("connect")), asked.length]).toEqual(["called back", 1]);
  });

  test("is not asked a question for another role", async () => {
    const [clerk, manager] = [await newKey(), await newKey({ roles: ["manager"] })];
    const elicit = () => accept({ text: "yes" });
    const { call, asked } = await connect(era, url, { key: clerk.key, elicit });
    const waiting = await call("approval");
    const { taskId } = taskIn(waiting);
    expect(textIn(waiting)).toMatch(/someone else.*"manager".*get_task/s);
    expect(textIn(await call("answer_task", { taskId, text: "yes" }))).toMatch(/Only someone with the role/);
    const result = call("get_task", { taskId, waitSeconds: 30 });
    await errand.agent(undefined, manager.key).send("yes", { taskId });
    expect([textIn(await result), asked]).toEqual([manager.name, []]);
    expect(textIn(await (await connect(era, url, { key: manager.key, elicit })).call("approval"))).toBe(manager.name);
  });

  test("that declares nothing answers with a tool, and no repeat answers the next question", async () => {
    const { call } = await connect(era, url);
    const first = await call("twice");
    const { taskId, questionId } = taskIn(first);
    expect(textIn(first)).toMatch(new RegExp(`^First\\?\n.*answer_task.*${taskId}.*${questionId}`));
    const answer = (more) => call("answer_task", { taskId, text: "a", ...more });
    for (const _ of [1, 2]) expect(textIn(await answer({ questionId }))).toMatch(/^Second\?/);
    for (const more of [{}, { questionId: "made-up" }, { questionId, text: "b" }]) {
      expect((await answer(more)).isError).toBe(true);
    }
    const second = taskIn(await call("get_task", { taskId }));
    expect(textIn(await answer({ questionId: second.questionId, text: "c" }))).toBe("a c");
  });

  test("hears of progress, and cancels by aborting", async () => {
    const { call } = await connect(era, url);
    const heard = [];
    const onprogress = (progress) => heard.push(progress) === 1 && go(progress.message);
    expect(textIn(await call("work", {}, { onprogress }))).toBe("got 7");
    expect(heard).toMatchObject([{ progress: 1 }, { progress: 2, message: "nearly" }]);

    const stop = new AbortController();
    const { id } = await startWork(call, { signal: stop.signal });
    stop.abort();
    await expect.poll(() => stateOf(id)).toBe("TASK_STATE_CANCELED");
  });
});

describe("a long task", () => {
  test("is handed back after mcp.replyWithin, and then got, listed or canceled with a tool", async () => {
    const brief = await startErrand({ skills, mcp: { replyWithin: "20ms" } });
    const { call } = await connect("2025", `${brief.url}/mcp`);
    const [first, second] = [await call("work"), await call("work")];
    const ids = [first, second].map((result) => taskIn(result).taskId);
    expect(textIn(first)).toMatch(new RegExp(`not ended.*get_task.*${ids[0]}`, "s"));
    await brief.api("POST", `/tasks/${ids[0]}/callbacks/go`, 7);
    await expect.poll(async () => textIn(await call("get_task", { taskId: ids[0] }))).toBe("got 7");
    expect((await call("cancel_task", { taskId: ids[1] })).isError).toBeUndefined();
    expect((await call("list_tasks")).structuredContent.tasks).toMatchObject([
      { taskId: ids[1], state: "canceled", skill: "work" },
      { taskId: ids[0], state: "completed" },
    ]);
  });

  test.each(ERAS)("is named to a client of %s when the server shuts down, and stays stored", async (era) => {
    const db = join(folder(), "errand.db");
    const first = await startErrand({ skills, db });
    const { id, result } = await startWork((await connect(era, `${first.url}/mcp`)).call);
    await first.close();
    expect(textIn(await result)).toMatch(new RegExp(`shutting down.*get_task.*${id}`, "s"));
    expect((await (await startErrand({ skills, db })).get(id)).status.state).toBe("TASK_STATE_WORKING");
  });

  test("that sleeps for days is handed back without that wait", async () => {
    expect(taskIn(await (await connect("2026", url)).call("nap")).state).toBe("working");
  });

  test("becomes an MCP task for a client that takes them", async () => {
    const tasks = new TasksClientExtension();
    await connect("2026", url, { extensions: [tasks], elicit: never });
    expect((await tasks.callTool({ name: "shout", arguments: { text: "a" } })).kind).toBe("result");
    const [{ taskId }, other] = await Promise.all(
      [1, 2].map(async () => (await tasks.callTool({ name: "work", arguments: { text: "ask" } })).task),
    );
    await tasks.cancel(other.taskId);
    expect((await tasks.get(other.taskId)).status).toBe("cancelled");

    await go(taskId);
    await expect.poll(async () => (await tasks.get(taskId)).status).toBe("input_required");
    const withoutForms = await request(url, "tasks/get", { taskId }, { declares: TASKS });
    expect(textIn(withoutForms.result)).toMatch(/^And now\?\n.*answer_task/);
    const [key] = Object.keys((await tasks.get(taskId)).inputRequests);
    await tasks.update(taskId, { other: accept({ text: "no" }) });
    for (const text of ["yes", "again"]) await tasks.update(taskId, { [key]: accept({ text }) });
    expect(textIn((await tasks.waitFor(taskId, { pollIntervalMs: 10 })).result)).toBe("yes");
  });
});

describe("a dropped connection", () => {
  test("of 2025 leaves the task running, to be found in the list", async () => {
    const dropped = new AbortController();
    const dropping = (input, init) => fetch(input, { ...init, signal: dropped.signal });
    const { id } = await startWork((await connect("2025", url, { fetch: dropping })).call);
    dropped.abort();
    const { call } = await connect("2025", url);
    expect((await call("list_tasks")).structuredContent.tasks[0].taskId).toBe(id);
    await go(id);
    expect(textIn(await call("get_task", { taskId: id, waitSeconds: 30 }))).toBe("got 7");
  });

  test("of 2026 cancels no task that has an Idempotency-Key", async () => {
    const dropped = new AbortController();
    const headers = { "idempotency-key": "once" };
    const params = { name: "work", _meta: { progressToken: 1 } };
    const { value } = await frames(await post(url, "tools/call", params, { headers, signal: dropped.signal })).next();
    dropped.abort();
    const again = await post(url, "tools/call", params, { headers });
    await go(value.data.params.message);
    expect(await again.text()).toContain("got 7");
  });
});

describe("requestState", () => {
  test("answers its own question once, however often it comes", async () => {
    const first = retryOf("twice", await request(url, "tools/call", { name: "twice" }), accept({ text: "a" }));
    const repeats = await Promise.all([1, 2, 3].map(() => request(url, "tools/call", first)));
    repeats.push(
      await request(
        url,
        "tools/call",
        retryOf("twice", { ...first, inputRequests: first.inputResponses }, { action: "decline" }),
      ),
    );
    for (const { inputRequests } of repeats) expect(Object.values(inputRequests)[0].params.message).toBe("Second?");
    const second = retryOf("twice", repeats[0], accept({ text: "b" }));
    for (const params of [second, second, first]) expect(textIn(await request(url, "tools/call", params))).toBe("a b");
  });

  test("is refused if it is changed, or comes from another caller or for another tool", async () => {
    const retry = retryOf("twice", await request(url, "tools/call", { name: "twice" }), accept({ text: "a" }));
    for (const [change, options] of [
      [{ requestState: `AAAA${retry.requestState.slice(4)}` }],
      [{ requestState: `${retry.requestState}!` }],
      [{ name: "shout" }],
      [{}, { key: (await newKey({ admin: true })).key }],
    ]) {
      await expect(request(url, "tools/call", { ...retry, ...change }, options)).rejects.toMatchObject({
        code: -32602,
      });
    }
  });
});

describe("several agents", () => {
  const dir = () =>
    folder({ "sum.js": 'export default () => "theirs";', "bill.js": "export default (task) => task.caller.name;" });
  const namesAt = async (at: string, options = {}) => Object.keys(await (await connect("2026", at, options)).tools());

  test("have names that are valid and never collide", async () => {
    const own = { shop__sum: () => "ours", get_task: () => "a skill", "pay ½": () => "odd" };
    const site = await startErrand({ skills: own, agents: { shop: { kind: "skills", dir: dir() } } });
    const names = await namesAt(`${site.url}/mcp`);
    expect(names.filter((name) => /^[\w-]{1,64}$/.test(name))).toEqual([...new Set(names)]);
    const { call } = await connect("2025", `${site.url}/mcp`);
    const like = (start: string) => names.find((name) => name.startsWith(start));
    const results = [];
    for (const name of ["shop__sum", like("shop__sum_"), "shop__bill", "get_task", like("pay_")]) {
      results.push(textIn(await call(name)));
    }
    expect(results).toEqual(["ours", "theirs", "env", "a skill", "odd"]);
    const { taskId } = taskIn(await call("shop__bill"));
    expect(textIn(await call(like("get_task_"), { taskId }))).toBe("env");
    expect(await namesAt(`${site.url}/mcp/shop`)).toEqual(expect.arrayContaining(["sum", "bill", "get_task"]));
    expect(await namesAt(`${site.url}/mcp/host`)).not.toContain("shop__bill");
    const atHost = await connect("2025", `${site.url}/mcp/host`);
    expect(textIn(await atHost.call(like("get_task_"), { taskId }))).toMatch(/not found/);
  });

  test("are listed page by page", async () => {
    const many = Object.fromEntries(Array.from({ length: 500 }, (_, index) => [`s${index}`, () => {}]));
    const agents = { a: { kind: "skills", dir: dir() }, z: { kind: "skills", dir: dir() } };
    const at = `${(await startErrand({ skills: many, agents })).url}/mcp`;
    const first = await request(at, "tools/list");
    const { tools, nextCursor } = await request(at, "tools/list", { cursor: first.nextCursor });
    expect(first.tools.map(({ name }) => name)).toEqual(expect.arrayContaining(Object.keys(many)));
    expect([[...new Set(tools.map(({ name }) => name.split("__")[0]))], nextCursor]).toEqual([["a", "z"], undefined]);
  });

  test("keep their prices, keys and switches", async () => {
    const shop = { kind: "skills", dir: dir(), pricing: { model: "per_call", amount: "1" } };
    const site = await startErrand({ skills, agents: { shop } });
    const at = `${site.url}/mcp`;
    const { key, name } = await newKey({ agent: "shop" }, site);
    const names = await namesAt(at, { key });
    expect([names.includes("shop__sum"), names.includes("directory"), names.includes("shout")]).toEqual([
      true,
      true,
      false,
    ]);
    const { call } = await connect("2025", at, { key });
    expect(textIn(await call("shout"))).toMatch(/cannot call/);
    expect(await call("shop__sum")).toMatchObject({
      isError: true,
      content: [{ text: expect.stringMatching(/costs 1 credit,/) }],
    });
    await site.api("POST", `/credits/accounts/${name}/grants`, { amount: "3" });
    expect(textIn(await call("shop__sum"))).toBe("theirs");
    expect(Number((await readApi(site, `/credits/accounts/${name}`)).available)).toBe(2);

    await site.api("PATCH", "/agents/shop", { enabled: false });
    expect(await namesAt(at, { key })).not.toContain("shop__sum");
    await expect(call("shop__sum")).rejects.toMatchObject({ code: -32602 });
    expect((await post(`${at}/shop`, "tools/list")).status).toBe(404);
    await site.api("PATCH", "/settings", { a2aEnabled: false });
    expect((await post(at, "tools/list")).status).toBe(404);
  });

  test("include an LLM agent, which remembers, and can use another Errand's tools", async () => {
    const provider = await startProvider([
      { tools: [{ name: "other_shout", input: { text: "hi" } }] },
      "It shouted.",
      "Yes.",
    ]);
    const mcpServers = { other: { url, headers: { Authorization: `Bearer ${ADMIN_KEY}` } } };
    const site = await startErrand({
      providers: { main: provider.config },
      agents: { bot: { kind: "llm", mcpServers } },
    });
    const { call } = await connect("2025", `${site.url}/mcp`);
    const first = await call("bot__chat", { text: "Shout" });
    const { contextId } = taskIn(first);
    expect(textIn(first)).toMatch(new RegExp(`^It shouted\\.\n.*${contextId}`));
    await call("bot__chat", { text: "Did it?", contextId });
    expect(transcriptOf(provider.requests.at(-1))).toEqual(
      expect.arrayContaining(["tool: HI", "user: Shout", "user: Did it?"]),
    );
  });
});

describe("the guard", () => {
  test("lists and runs only what the caller's roles allow", async () => {
    const clerk = await connect("2026", url, await newKey());
    const tools = await clerk.tools();
    expect([tools.payroll, tools.secret]).toEqual([undefined, undefined]);
    expect(textIn(await clerk.call("payroll"))).toMatch(/requires the role "finance"/);
    expect(textIn(await clerk.call("secret"))).toBe("found");
    expect((await (await connect("2026", url, await newKey({ roles: ["finance"] }))).tools()).payroll).toBeDefined();
  });

  test("keeps each user's tasks from all others", async () => {
    const { key } = await newKey({ actsForUsers: true });
    const as = (user: string) => ({ key, headers: { "x-errand-user": user } });
    const { taskId } = taskIn(await (await connect("2025", url, as("ada"))).call("twice"));
    for (const other of [as("bob"), { key }, {}]) {
      const { call } = await connect("2025", url, other);
      for (const [name, more] of [["get_task"], ["cancel_task"], ["answer_task", { text: "a" }]]) {
        expect(textIn(await call(name, { taskId, ...more }))).toMatch(/^Task not found/);
      }
      expect(textIn(await call("list_tasks"))).not.toContain(taskId);
      for (const method of ["tasks/get", "tasks/update", "tasks/cancel"]) {
        const sent = request(url, method, { taskId, inputResponses: {} }, { ...other, declares: TASKS });
        await expect(sent).rejects.toThrow("Task not found");
      }
    }
    const own = await request(url, "tasks/get", { taskId }, { ...as("ada"), declares: { ...FORMS, ...TASKS } });
    expect(own.status).toBe("input_required");
  });

  test.each(ERAS)("ends a call of %s with its key, and the task goes on", async (era) => {
    const { key, id: keyId } = await newKey();
    const { id, result } = await startWork((await connect(era, url, { key })).call);
    const rotated = await (await errand.api("POST", `/keys/${keyId}/rotate`)).json();
    expect(await result).toMatchObject({
      isError: true,
      content: [{ text: expect.stringMatching(`rotated[^]*${id}`) }],
    });
    await go(id);
    await expect.poll(async () => replyOf(await errand.agent(undefined, rotated.key).get(id))).toBe("got 7");
  });

  test("refuses by HTTP status, in JSON-RPC's shape", async () => {
    const { key } = await newKey({ rateLimit: 1 });
    await request(url, "tools/list", {}, { key });
    for (const [init, status, why] of [
      [{ key: null }, 401, /key is required/],
      [{ key }, 429, /minute/],
      [{ body: "{" }, 400, /not JSON/],
      [{ body: "[]" }, 400, /no batches/],
      [{ body: "" }, 400, /empty/],
      [{ body: " ".repeat(2_000_001) }, 413, /limits\.bodyBytes/],
      [{ headers: { "content-type": "text/plain" } }, 415, /application\/json/],
      [{ body: '{"jsonrpc":"2.0","id":"made-up","result":{}}' }, 400, /no request/],
      [{ method: "GET", body: undefined }, 405, /POST/],
    ]) {
      const response = await post(url, "tools/list", {}, init);
      expect([response.status, (await response.json()).error.message]).toEqual([status, expect.stringMatching(why)]);
    }
  });

  test("lets a page in only with a key", async () => {
    const headers = { origin: "https://app.example.com" };
    const keyed = await post(url, "tools/list", {}, { headers });
    expect(keyed.headers.get("access-control-expose-headers")).toContain("Mcp-Session-Id");
    expect((await fetch(url, { method: "OPTIONS", headers })).headers.get("access-control-allow-origin")).toBe("*");
    const open = await startErrand({ apiKey: undefined });
    expect((await post(`${open.url}/mcp`, "tools/list", {}, { key: null })).status).toBe(200);
    expect((await post(`${open.url}/mcp`, "tools/list", {}, { key: null, headers })).status).toBe(403);
  });

  test("tells a client where to get a token, and takes only those for its audience", async () => {
    const company = await startIssuer();
    const site = await startErrand({ skills, auth: { issuers: { company: company.settings } } });
    for (const path of ["/mcp", "/mcp/any"]) {
      const { headers } = await post(site.url + path, "tools/list", {}, { key: null });
      const named = /resource_metadata="(.+)"/.exec(headers.get("www-authenticate"))[1];
      expect(named).toBe(`${site.url}/.well-known/oauth-protected-resource${path}`);
      const metadata = await (await fetch(named)).json();
      expect(metadata).toMatchObject({ resource: site.url + path, authorization_servers: [company.settings.issuer] });
    }
    const { call } = await connect("2025", `${site.url}/mcp`, {
      key: await company.token("ada", { groups: ["finance"] }),
    });
    expect(textIn(await call("payroll"))).toBe("paid");
    const key = await company.token("ada", { audience: "other" });
    expect((await post(`${site.url}/mcp`, "tools/list", {}, { key })).status).toBe(401);
  });

  test("has a switch for MCP alone", async () => {
    const site = await startErrand({ skills, mcp: { enabled: false } });
    await expect(request(`${site.url}/mcp`, "tools/list")).rejects.toThrow("mcp.enabled");
    expect(replyOf(await site.send("a", { skill: "shout" }))).toBe("A");
  });
});
