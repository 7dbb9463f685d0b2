import { describe, expect, onTestFinished, test } from "vitest";
import { SkillError } from "../../src/index.js";
import { listenProvider } from "../support/provider.js";
import { collect, folder, frames, startErrand } from "../support/server.js";
import { sayV03, startWire } from "./skills.js";

const messages = [{ role: "user", content: "hi" }];
const params = async (response: Response) => (await collect(frames(response))).map(({ data }) => data.params);

describe("message/send", () => {
  test("answers in OmniRoute's shape, and gives the skill the whole conversation", async () => {
    const server = await startWire();
    const talk = [{ role: "system", content: "Be brief" }, { role: "assistant", content: "Yes?" }, ...messages];
    expect(await server.call("message/send", { skill: "echo", messages: talk, metadata: { role: "explain" } })).toEqual(
      {
        task: { id: server.seen[0].id, state: "completed" },
        artifacts: [{ type: "text", content: "hi" }],
        metadata: {},
      },
    );
    expect(server.seen[0].input).toEqual({ skill: "echo", messages: talk, metadata: { role: "explain" } });
  });

  test("reads a message in each of its spellings", async () => {
    const server = await startWire();
    for (const spelling of [
      { message: { content: "hi" } },
      { message: messages },
      { messages: messages[0] },
      { messages: [{ content: [{ type: "text", text: "hi" }] }] },
      { message: { parts: [{ kind: "text", text: "hi" }] } },
      { message: { parts: [{ content: "hi" }] } },
      { message: { parts: ["hi"] } },
    ]) {
      await server.call("message/send", { skill: "echo", ...spelling });
      expect(server.seen.pop()).toMatchObject({ text: "hi", input: { messages } });
    }
  });

  test("goes to smart-routing by default, and to the only skill of an agent without it", async () => {
    const agents = { solo: { kind: "skills", dir: folder({ "solo.js": "export default () => 'solo';" }) } };
    const server = await startWire({ agents, skills: { "smart-routing": () => "routed" } });
    expect((await server.call("message/send", { messages })).artifacts[0].content).toBe("routed");
    expect((await server.agent("solo").call("message/send", { messages })).artifacts[0].content).toBe("solo");
  });

  test("gives back each artifact's own type, and other output as strings", async () => {
    const given = [
      { type: "my type", content: "a" },
      { type: "rows", content: [1] },
    ];
    const more = { parts: [{ data: { a: 1 } }, { url: "https://example.com/a" }] };
    const server = await startWire({ skills: { typed: () => ({ artifacts: [...given, more], metadata: { n: 1 } }) } });
    expect(await server.call("message/send", { skill: "typed", messages })).toMatchObject({
      artifacts: [...given, { type: "json", content: '{"a":1}' }, { type: "file", content: "https://example.com/a" }],
      metadata: { n: 1 },
    });
  });

  test("takes the last message's contextId, and with a taskId answers that task and starts no other", async () => {
    const server = await startWire();
    const { task } = await server.call("message/send", { skill: "ask", message: { content: "hi", contextId: "c" } });
    expect(await server.call("message/send", { skill: "ask", ...sayV03("blue", { taskId: task.id }) })).toMatchObject({
      task: { id: task.id, state: "completed" },
      artifacts: [{ content: "You said blue" }],
    });
    expect((await server.call("ListTasks", {})).tasks).toMatchObject([{ contextId: "c" }]);
  });

  test("shows a question, or a reply that is only a message, as output", async () => {
    const server = await startWire();
    for (const [skill, state, content] of [
      ["ask", "input-required", "Which?"],
      ["direct", "completed", "Just this"],
    ]) {
      const chunk = { type: "text", content };
      expect(await server.call("message/send", { skill, messages })).toMatchObject({
        task: { state },
        artifacts: [chunk],
      });
      expect(await params(await server.post("message/stream", { skill, messages }))).toMatchObject([
        { chunk },
        { task: { state } },
      ]);
    }
  });

  test("is -32601 for an unknown skill, -32603 for a failure, and -32602 for bad messages", async () => {
    const server = await startWire({ limits: { textCharacters: 10 } });
    for (const [sent, code, words] of [
      [{ skill: "nope", messages }, -32601, "nope"],
      [{ skill: "refuse", messages }, -32603, "Out of stock"],
      [{ skill: "echo" }, -32602, "messages"],
      [{ skill: "echo", messages: [] }, -32602, "messages"],
      [{ skill: "echo", messages: [{ content: 5 }] }, -32602, "messages[0].content"],
      [{ skill: "echo", messages: [{ content: "an earlier turn" }, ...messages] }, -32602, "limits.textCharacters"],
    ]) {
      await expect(server.call("message/send", sent)).rejects.toMatchObject({
        code,
        message: expect.stringContaining(words),
      });
    }
  });

  test("gives a rejection as a result, with its metadata", async () => {
    const metadata = { policy_verdict: { allowed: false } };
    const picky = () => Promise.reject(new SkillError("Over budget", { reject: true, metadata }));
    const server = await startWire({ skills: { picky } });
    expect(await server.call("message/send", { skill: "picky", messages })).toMatchObject({
      task: { state: "failed" },
      metadata: { ...metadata, error: "Over budget" },
    });
  });

  test("is standard where a version is named", async () => {
    const server = await startWire();
    const named = { headers: { "a2a-version": "0.3" } };
    expect((await server.call("message/send", { ...sayV03("hi"), skill: "echo" }, named)).kind).toBe("task");
    await expect(server.call("echo", {}, named)).rejects.toMatchObject({ code: -32601 });
  });
});

describe("message/stream", () => {
  test("sends chunks while the skill runs, and a cancel stops it", async () => {
    const server = await startWire();
    const stream = frames(await server.post("message/stream", { skill: "held", messages }));
    const { data } = (await stream.next()).value;
    const { id } = data.params.task;
    expect(data).toEqual({
      jsonrpc: "2.0",
      method: "message/stream",
      params: { task: { id, state: "working" }, chunk: { type: "text", content: "a" } },
    });
    expect(await server.call("tasks/cancel", { id })).toEqual({ task: { id, state: "cancelled" } });
    expect((await collect(stream)).map(({ data }) => data.params)).toEqual([
      { task: { id, state: "cancelled" }, metadata: {} },
    ]);
  });

  test("ends a failure with its error", async () => {
    const server = await startWire();
    expect(await params(await server.post("message/stream", { skill: "refuse", messages }))).toMatchObject([
      { task: { state: "failed" }, metadata: { error: "Out of stock" } },
    ]);
  });
});

describe("tasks/get", () => {
  test("gives the task's record, by taskId or by id", async () => {
    const server = await startWire({ tasks: { retention: "1h" } });
    const { id } = (await server.call("message/send", { skill: "echo", messages })).task;
    const { task } = await server.call("tasks/get", { taskId: id });
    const timestamp = expect.stringMatching(/^\d{4}-.*Z$/);
    expect(task).toEqual({
      id,
      skill: "echo",
      state: "completed",
      input: { skill: "echo", messages, metadata: {} },
      artifacts: [{ type: "text", content: "hi" }],
      events: ["submitted", "working", "completed"].map((state) => ({ state, timestamp })),
      metadata: {},
      createdAt: timestamp,
      updatedAt: timestamp,
      expiresAt: new Date(Date.parse(task.updatedAt) + 3_600_000).toISOString(),
    });
    expect(await server.call("tasks/get", { id })).toEqual({ task });
    expect((await server.call("tasks/get", { id }, { headers: { "a2a-version": "0.3" } })).kind).toBe("task");
    await expect(server.call("tasks/get", { id: "task-123" })).rejects.toMatchObject({ code: -32001 });
  });

  test("gives a standard task in this dialect only when asked by taskId", async () => {
    const server = await startWire();
    const { id } = await server.send("hi");
    expect((await server.call("tasks/get", { id })).kind).toBe("task");
    expect((await server.call("tasks/get", { taskId: id })).task.input).toEqual(server.seen[0].input);
  });
});

describe("skill files written for OmniRoute", () => {
  const typeImport = 'import type { A2ATask } from "@/lib/a2a/taskManager";';
  const start = () =>
    startErrand({
      skills: folder({
        "helloWorld.ts": `${typeImport}
          export async function helloWorldHandler(task: A2ATask) {
            return { artifacts: [{ type: "text", content: "Hello" }], metadata: { greeting: true } };
          }`,
        "example.ts": `${typeImport}
          export async function executeExample(task: A2ATask) {
            return { artifacts: [{ type: "message", content: JSON.stringify(task.input ?? {}) }], metadata: { n: 1 } };
          }`,
      }),
    });

  test("are served, and listed on the card and by list-capabilities", async () => {
    const server = await start();
    expect(await server.call("message/send", { skill: "hello-world", messages })).toMatchObject({
      artifacts: [{ type: "text", content: "Hello" }],
      metadata: { greeting: true },
    });
    const card = await (await fetch(`${server.url}/.well-known/agent.json`)).json();
    expect(card.skills.map(({ id }) => id)).toEqual(expect.arrayContaining(["hello-world", "example"]));
    expect(card.authentication).toMatchObject({ apiKeyHeader: "Authorization" });
    const listed = await server.call("message/send", { skill: "list-capabilities", messages });
    expect(listed.artifacts[0].content).toContain("hello-world");
  });

  test("are called by their id as the method, with any params as their input", async () => {
    const server = await start();
    const chunk = { type: "message", content: '{"msg":"Hello"}' };
    expect(await params(await server.post("example", { msg: "Hello" }))).toMatchObject([
      { task: { state: "working" }, chunk },
      { task: { state: "completed" }, metadata: { n: 1 } },
    ]);
    for (const given of [undefined, [1, 2], { messages }, { messages: 3 }, { messages: [{ parts: [5] }] }]) {
      const { artifacts } = await server.call("example", given, { headers: { accept: "application/json" } });
      expect(JSON.parse(artifacts[0].content)).toEqual(given ?? {});
    }
  });
});

test("OMNIROUTE_API_KEY is the key, and a2aEnabled: false gives 404 with or without it", async () => {
  const server = await startWire({ apiKey: undefined, env: { OMNIROUTE_API_KEY: "sk-omni-abc123xyz" } });
  const statuses = async () => [
    (await server.agent(undefined, "sk-omni-abc123xyz").post("message/send", { skill: "echo", messages })).status,
    (await server.agent(undefined, "wrong").post("message/send", { skill: "echo", messages })).status,
    (await fetch(`${server.url}/.well-known/agent.json`)).status,
  ];
  expect(await statuses()).toEqual([200, 401, 200]);
  await server.api("PATCH", "/settings", { a2aEnabled: false }, "sk-omni-abc123xyz");
  expect(await statuses()).toEqual([404, 404, 404]);
  await server.api("PATCH", "/settings", { a2aEnabled: true }, "sk-omni-abc123xyz");
  expect(await statuses()).toEqual([200, 401, 200]);
});

test("the built-in model skills answer OmniRoute's calls", async () => {
  const provider = await listenProvider("Spooky action.");
  onTestFinished(provider.close);
  const models = { "gpt-4o": { inputPrice: 1, outputPrice: 2 } };
  const server = await startErrand({ providers: { local: { ...provider.config, models } } });
  const metadata = { role: "explain", model: "gpt-4o" };
  expect(await server.call("message/send", { skill: "smart-routing", messages, metadata })).toMatchObject({
    task: { state: "completed" },
    artifacts: [{ type: "text", content: "Spooky action." }],
    metadata: { policy_verdict: { allowed: true }, cost_envelope: { currency: "USD" } },
  });
  expect(provider.requests[0].body).toMatchObject({ model: "gpt-4o", messages });

  const streamed = await params(await server.post("message/stream", { skill: "smart-routing", messages }));
  expect(streamed.map(({ chunk }) => chunk?.content).join("")).toBe("Spooky action.");
  expect(streamed.at(-1).metadata).toHaveProperty("routing_explanation");

  const reports = {
    "cost-analysis": "totalCost",
    "quota-management": "providerCount",
    "health-report": "providerSummary",
    "provider-discovery": "candidates",
  };
  for (const [skill, field] of Object.entries(reports)) {
    expect((await server.call("message/send", { skill, messages })).metadata).toHaveProperty(field);
  }
});
