import { connect } from "errand-a2a/client";
import { describe, expect, test } from "vitest";
import { officialAgent, outputOf, VERSIONS } from "../../support/remote.js";
import { ADMIN_KEY, AT_ONCE, collect, folder, say, startErrand } from "../../support/server.js";

async function listed(version, options = {}, listing = {}) {
  const remote = await officialAgent(version, options);
  const errand = await startErrand({ agents: { analyst: { kind: "remote", url: remote.url, ...listing } } });
  return { remote, errand, analyst: errand.agent("analyst") };
}

const WAYS = VERSIONS.flatMap((version) => [
  [version, "streams", {}] as const,
  [version, "is polled", { streaming: false }] as const,
  [version, "offers only REST", { binding: "HTTP+JSON" }] as const,
]);

describe.each(WAYS)("an official v%s agent that %s", (version, _way, options) => {
  test("answers text and data through Errand", async () => {
    const { analyst } = await listed(version, options);
    const task = await analyst.send("", { parts: [{ text: "hello" }, { data: { rooms: 3 } }] });
    expect(task.status).toEqual({ state: "TASK_STATE_COMPLETED", timestamp: expect.any(String) });
    expect(outputOf(task)).toBe("You said: hello");
    expect(task.artifacts.at(-1).parts).toMatchObject([{ data: { rooms: 3 } }]);
  });

  test("asks its questions of the caller, twice over, in one task", async () => {
    const { analyst, remote } = await listed(version, options);
    const asked = await analyst.send("ask");
    expect(asked.status).toMatchObject({
      state: "TASK_STATE_INPUT_REQUIRED",
      message: { parts: [{ text: "Which year?" }] },
    });
    expect((await analyst.send("again", { taskId: asked.id })).status.state).toBe("TASK_STATE_INPUT_REQUIRED");
    const done = await analyst.send("2024", { taskId: asked.id });
    expect(outputOf(done)).toBe("Draft. Draft. You said: 2024");
    expect(remote.runs.map(({ text }) => text)).toEqual(["ask", "again", "2024"]);
    expect(new Set(remote.runs.map(({ taskId }) => taskId)).size).toBe(1);
  });

  test("has its task canceled when the caller cancels, running or parked", async () => {
    const { analyst, remote } = await listed(version, options);
    const running = await analyst.send("hold", AT_ONCE);
    await expect.poll(async () => outputOf(await analyst.get(running.id))).toBe("one ");
    const parked = await analyst.send("ask");
    for (const { id } of [running, parked]) await analyst.call("CancelTask", { id });
    await expect.poll(() => remote.canceled.toSorted()).toEqual(remote.runs.map(({ taskId }) => taskId).sort());
  });
});

describe.each(VERSIONS)("an official v%s agent", (version) => {
  test("is published with its skills and provider, and without its address or credentials", async () => {
    const pricing = { model: "per_call", amount: "0.05" };
    const { errand, remote } = await listed(version, {}, { pricing, authentication: { apiKey: "remote-secret" } });
    const card = await (await fetch(`${errand.url}/a2a/analyst/.well-known/agent.json`)).json();
    expect(card).toMatchObject({
      name: "Analyst",
      provider: { organization: "Numbers Ltd", url: "https://numbers.example" },
      skills: [{ id: "summarize", tags: ["finance"] }, { id: "forecast" }],
      "x-homie-pricing": { ...pricing, currency: "USDh" },
    });
    expect(JSON.stringify(card)).not.toContain(new URL(remote.url).host);
    expect(JSON.stringify(card)).not.toContain("remote-secret");
  });

  test("has its chunks passed on as they come", async () => {
    const { analyst, remote } = await listed(version);
    const seen: string[] = [];
    for await (const { artifactUpdate, statusUpdate } of analyst.stream("SendStreamingMessage", say("hold"))) {
      const text = (artifactUpdate?.artifact ?? statusUpdate?.status.message)?.parts[0].text;
      if (text) seen.push(text);
      if (text === "one ") remote.release();
    }
    expect(seen).toEqual(["Thinking", "one ", "two ", "three"]);
  });

  test("is reached by a v0.3 caller", async () => {
    const { analyst } = await listed(version);
    const message = { kind: "message", messageId: "m", role: "user", parts: [{ kind: "text", text: "hi" }] };
    const task = await analyst.call("message/send", { message });
    expect(task).toMatchObject({ kind: "task", status: { state: "completed" } });
    expect(outputOf(task)).toBe("You said: hi");
  });

  test("gets the credentials, the metadata, the trace and the hops, and gives its metadata back", async () => {
    const authentication = { apiKey: "key-123456", apiKeyHeader: "X-Token", bearerToken: "bearer-123456" };
    const { analyst, remote } = await listed(version, {}, { authentication });
    const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    const request = say("hi", { skill: "forecast", metadata: { tone: "dry" }, referenceTaskIds: ["another"] });
    const { task } = await analyst.call("SendMessage", request, { headers: { traceparent, "x-errand-hops": "2" } });
    const [{ headers, params }] = remote.requests;
    expect(headers).toMatchObject({ "x-token": "key-123456", authorization: "Bearer bearer-123456", traceparent });
    expect(headers["x-errand-hops"]).toBe("3");
    expect(params.metadata).toEqual({ skill: "forecast", tone: "dry" });
    expect(params.message.referenceTaskIds).toBeUndefined();
    expect(task.metadata).toEqual({ confidence: "high" });
    expect(JSON.stringify(task)).not.toContain(remote.runs[0].taskId);
  });

  test("may fail, reject, or reply with a plain message", async () => {
    const { analyst, remote } = await listed(version);
    expect((await analyst.send("fail")).status).toMatchObject({
      state: "TASK_STATE_FAILED",
      message: { parts: [{ text: "The books at http://[hidden] are missing" }] },
    });
    expect((await analyst.send("reject")).status.state).toBe("TASK_STATE_REJECTED");
    expect((await analyst.call("SendMessage", say("message"))).message.parts).toEqual([{ text: "A plain reply" }]);
    expect(remote.canceled).toEqual([]);
  });

  test("keeps apart the contexts of two callers who chose one id", async () => {
    const { errand, analyst, remote } = await listed(version);
    const { key } = await (await errand.api("POST", "/keys", { name: "other" })).json();
    for (const caller of [analyst, errand.agent("analyst", key), analyst])
      await caller.send("hi", { contextId: "shared" });
    const [first, stranger, again] = remote.runs.map(({ contextId }) => contextId);
    expect(again).toBe(first);
    expect(stranger).not.toBe(first);
    expect([first, stranger]).not.toContain("shared");
  });

  test("is picked up again when its stream breaks, with nothing lost or doubled", async () => {
    const { analyst, remote } = await listed(version);
    const { id } = await analyst.send("hold", AT_ONCE);
    const events = collect(analyst.stream("SubscribeToTask", { id }));
    await expect.poll(async () => outputOf(await analyst.get(id))).toBe("one ");
    remote.server.closeAllConnections();
    await expect
      .poll(() => remote.requests.some(({ method }) => ["SubscribeToTask", "tasks/get"].includes(method)))
      .toBe(true);
    remote.release();
    const chunks = (await events).map(
      ({ task, artifactUpdate }) => task ?? { artifacts: artifactUpdate && [artifactUpdate.artifact] },
    );
    expect(chunks.map(outputOf).join("")).toBe("one two three");
    expect(remote.runs).toHaveLength(1);
  });

  test("has its task canceled even if the cancel came before it had named the task", async () => {
    const { analyst, remote } = await listed(version);
    const { id } = await analyst.send("late", AT_ONCE);
    await expect.poll(() => remote.runs).toHaveLength(1);
    await analyst.call("CancelTask", { id });
    remote.release();
    await expect.poll(() => remote.canceled).toEqual([remote.runs[0].taskId]);
  });
});

test("a cancel that the remote cannot take at first is delivered later", async () => {
  let outages = 1;
  const before = (request, response, next) =>
    request.body.method === "CancelTask" && outages-- > 0 ? response.sendStatus(503) : next();
  const { analyst, remote } = await listed("1.0", { before });
  const { id } = await analyst.send("ask");
  await analyst.call("CancelTask", { id });
  await expect.poll(() => remote.canceled).toEqual([remote.runs[0].taskId]);
});

test("one Errand can list an agent of another", async () => {
  const shout = async (task, ctx) => `${task.text.toUpperCase()} ${(await ctx.ask("Who?")).text}, ${task.hops} hop`;
  const inner = await startErrand({ skills: { shout }, defaultSkill: "shout" });
  const { key: bearerToken } = await (await inner.api("POST", "/keys", { name: "outer" })).json();
  const outer = await startErrand({
    agents: { far: { kind: "remote", url: `${inner.url}/a2a`, authentication: { bearerToken } } },
  });
  const { id } = await outer.agent("far").send("hey");
  expect(outputOf(await outer.agent("far").send("Ada", { taskId: id }))).toBe("HEY Ada, 1 hop");
});

test.each(["HTTP+JSON", "GRPC"] as const)("a v0.3 JSON-RPC agent is reached over v1.0 %s", async (binding) => {
  const { url } = await officialAgent("0.3");
  const errand = await startErrand({ grpcPort: 0, agents: { analyst: { kind: "remote", url } } });
  const agent = await connect(`${errand.url}/a2a/analyst`, { key: ADMIN_KEY, bindings: [binding] });
  expect(outputOf((await agent.send(say("hi") as never)).task)).toBe("You said: hi");
});

test("a server that is stopped leaves the remote's task running, and the next one follows it", async () => {
  const remote = await officialAgent("1.0");
  const options = { db: `${folder()}/errand.db`, agents: { far: { kind: "remote" as const, url: remote.url } } };
  const first = await startErrand(options);
  const { id } = await first.agent("far").send("hold", AT_ONCE);
  await expect.poll(async () => outputOf(await first.agent("far").get(id))).toBe("one ");
  await first.close();
  remote.release();
  const far = (await startErrand(options)).agent("far");
  await expect.poll(async () => (await far.get(id)).status.state).toBe("TASK_STATE_COMPLETED");
  expect(outputOf(await far.get(id))).toBe("one two three");
  expect([remote.runs.length, remote.canceled.length]).toEqual([1, 0]);
});
