import { once } from "node:events";
import { request } from "node:http";
import { describe, expect, test } from "vitest";
import { ADMIN_KEY, collect, folder, replyOf, say } from "../support/server.js";
import { plainRequest, rpc, sayV03, startWire } from "./skills.js";

const otherAgent = () => ({ other: { kind: "skills", dir: folder({ "hi.js": "export default () => 'hi';" }) } });

describe("keys", () => {
  test("go in Authorization or X-API-Key, and anything else is 401", async () => {
    const { agent } = await startWire();
    const status = async (headers) => (await agent(undefined, null).post("ListTasks", {}, { headers })).status;
    expect(await status({ authorization: `bearer ${ADMIN_KEY}` })).toBe(200);
    expect(await status({ "x-api-key": ADMIN_KEY })).toBe(200);
    expect(await status({ "x-api-key": ADMIN_KEY, authorization: "Basic cHJveHk6cHJveHk=" })).toBe(200);
    for (const authorization of ["", "Bearer", "Bearer wrong", ADMIN_KEY])
      expect(await status({ authorization })).toBe(401);
    const refused = await agent(undefined, "wrong").post("ListTasks", {});
    expect(refused.headers.get("www-authenticate")).toMatch(/^Bearer/);
    expect(await refused.json()).toMatchObject({ jsonrpc: "2.0", error: { data: [{ reason: "UNAUTHENTICATED" }] } });
  });

  test("are checked before the body is read", async () => {
    const { url } = await startWire();
    const headers = { "content-type": "application/json", "content-length": 1000 };
    const sending = request(`${url}/a2a`, { method: "POST", headers, agent: false });
    sending.write("{");
    const [response] = await once(sending, "response");
    sending.destroy();
    expect(response.statusCode).toBe(401);
  });

  test("made for one agent reach that agent, and of the host only its directory", async () => {
    const server = await startWire({ agents: otherAgent() });
    const confined = await server.newKey("confined", { agent: "other" });
    expect(replyOf(await server.agent("other", confined.key).send("hi"))).toBe("hi");
    expect((await confined.send("hi", { skill: "directory" })).status.state).toBe("TASK_STATE_COMPLETED");
    for (const [method, params] of [
      ["SendMessage", say("hi")],
      ["echo", {}],
      ["GetExtendedAgentCard", {}],
    ]) {
      expect((await confined.post(method, params)).status).toBe(403);
    }
  });

  test("when revoked end their own streams and no others, and leave the task be", async () => {
    const server = await startWire();
    const [revoked, kept] = [await server.newKey("revoked"), await server.newKey("kept")];
    const streams = [];
    for (const caller of [revoked, kept]) {
      const { id } = await caller.send("go", { skill: "ask" });
      const stream = caller.stream("SubscribeToTask", { id });
      await stream.next();
      streams.push({ id, stream });
    }
    await server.api("DELETE", `/keys/${revoked.id}`);
    await expect(streams[0].stream.next()).rejects.toMatchObject({ data: [{ reason: "UNAUTHENTICATED" }] });
    expect((await revoked.post("ListTasks", {})).status).toBe(401);
    expect((await server.host.engine.tasks.row(undefined, streams[0].id)).state).toBe("TASK_STATE_INPUT_REQUIRED");
    await kept.send("blue", { taskId: streams[1].id });
    expect((await collect(streams[1].stream)).at(-1).statusUpdate.status.state).toBe("TASK_STATE_COMPLETED");
  });

  test("when revoked get no answer to a send that was waiting", async () => {
    const server = await startWire();
    const caller = await server.newKey("caller");
    const sending = caller.post("SendMessage", say("go", { skill: "held" }));
    await expect.poll(async () => (await caller.call("ListTasks", {})).totalSize).toBe(1);
    await server.api("DELETE", `/keys/${caller.id}`);
    server.release();
    expect((await sending).status).toBe(401);
  });

  test("work from a page of any origin", async () => {
    const server = await startWire();
    const origin = "https://app.example.com";
    const asked = { origin, "access-control-request-headers": "authorization,a2a-version" };
    const preflight = await fetch(`${server.url}/a2a`, { method: "OPTIONS", headers: asked });
    expect(preflight.headers.get("access-control-allow-headers")).toBe("authorization,a2a-version");
    for (const method of ["SendMessage", "SendStreamingMessage", "Dance"]) {
      const response = await server.post(method, say("hi"), { headers: { origin } });
      await response.text();
      expect(response.headers.get("access-control-allow-origin")).toBe("*");
    }
  });
});

test("another's task, and one's own through another agent, look like no task", async () => {
  const server = await startWire({ agents: otherAgent(), outbound: { allow: ["127.0.0.1/32"] } });
  const [a, b] = [await server.newKey("a"), await server.newKey("b")];
  const parked = await a.send("go", { skill: "ask", contextId: "shared" });
  const url = `${server.url}/hook`;
  const calls = (id: string) => [
    ...["GetTask", "CancelTask", "SubscribeToTask", "tasks/get", "tasks/cancel", "tasks/resubscribe"].map((method) => [
      method,
      { id },
    ]),
    ...["tasks/get", "tasks/cancel"].map((method) => [method, { taskId: id }]),
    ["SendMessage", say("mine", { taskId: id })],
    ["SendMessage", say("mine", { taskId: id, contextId: "a guess" })],
    ["message/send", sayV03("mine", { taskId: id })],
    ["CreateTaskPushNotificationConfig", { taskId: id, url }],
    ["GetTaskPushNotificationConfig", { taskId: id, id: "hook" }],
    ["ListTaskPushNotificationConfigs", { taskId: id }],
    ["DeleteTaskPushNotificationConfig", { taskId: id, id: "hook" }],
  ];
  for (const stranger of [b, server.agent(), server.agent("other", a.key)]) {
    const answers = async (id: string) => {
      const texts = await Promise.all(
        calls(id).map(async ([method, params]) => (await stranger.post(method, params)).text()),
      );
      return texts.map((text) => JSON.parse(text.replaceAll(id, "ID")).error);
    };
    const errors = await answers(parked.id);
    expect(new Set(errors.map((error) => error?.code))).toEqual(new Set([-32001]));
    expect(errors).toEqual(await answers("invented"));
    expect(await stranger.call("ListTasks", { contextId: "shared" })).toMatchObject({ tasks: [], totalSize: 0 });
  }
  expect(await a.get(parked.id)).toEqual(parked);
});

describe("an open server", () => {
  const startOpen = () => startWire({ apiKey: undefined });

  test("serves this machine, under any of its names, and its own pages", async () => {
    const { url } = await startOpen();
    const { port } = new URL(url);
    for (const headers of [{}, { host: `localhost:${port}` }, { host: `[::1]:${port}` }, { origin: url }]) {
      expect((await plainRequest(`${url}/a2a`, headers, rpc("SendMessage"))).json).toHaveProperty("result");
    }
  });

  test("refuses a proxy, a foreign Host and a foreign Origin, but shows anyone its card", async () => {
    const server = await startOpen();
    for (const headers of [
      { "x-forwarded-for": "203.0.113.9" },
      { forwarded: "for=203.0.113.9" },
      { "x-real-ip": "203.0.113.9" },
      { host: "example.com" },
      { host: "127.0.0.1.example.com" },
      { origin: "https://example.com" },
      { origin: "http://localhost:3000" },
      { origin: "null" },
    ]) {
      const refused = await plainRequest(`${server.url}/a2a`, headers, rpc("SendMessage"));
      expect(refused).toMatchObject({
        status: 403,
        json: { error: { message: expect.stringContaining("no key yet") } },
      });
      expect((await plainRequest(`${server.url}/api/v1/keys`, headers, '{"name":"k"}')).status).toBe(403);
      expect((await plainRequest(`${server.url}/.well-known/agent-card.json`, headers)).status).toBe(200);
    }
    expect(await server.count()).toBe(0);
  });

  test("closes with its first key, which ends the streams of those who had none", async () => {
    const server = await startOpen();
    const anyone = server.agent(undefined, null);
    const stream = anyone.stream("SendStreamingMessage", say("go", { skill: "held" }));
    await stream.next();
    await server.newKey("first");
    await expect(collect(stream)).rejects.toMatchObject({ data: [{ reason: "UNAUTHENTICATED" }] });
    expect((await anyone.post("ListTasks", {})).status).toBe(401);
  });
});

describe("turning off", () => {
  const other = () => ({
    kind: "skills",
    dir: folder({ "ask.js": 'export default async (_, ctx) => (await ctx.ask("Which?")).text' }),
  });

  async function follow(agent) {
    const { id } = await agent.send("go", { skill: "ask" });
    const stream = agent.stream("SubscribeToTask", { id });
    await stream.next();
    return { id, stream };
  }

  test.each([{ enabled: false }, { review: "suspended" }])(
    "an agent (%j) ends its streams and no others",
    async (off) => {
      const server = await startWire({ agents: { other: other() } });
      const [ended, kept] = [await follow(server.agent("other")), await follow(server)];
      await server.host.registry.switch("other", off);
      await expect(ended.stream.next()).rejects.toMatchObject({ data: [{ reason: "NOT_FOUND" }] });
      expect((await server.host.engine.tasks.row(undefined, ended.id)).state).toBe("TASK_STATE_INPUT_REQUIRED");
      await server.send("blue", { taskId: kept.id });
      expect((await collect(kept.stream)).at(-1).statusUpdate.status.state).toBe("TASK_STATE_COMPLETED");
    },
  );

  test("A2A ends every stream", async () => {
    const server = await startWire();
    const { stream } = await follow(server);
    await server.api("PATCH", "/settings", { a2aEnabled: false });
    await expect(stream.next()).rejects.toThrow("a2aEnabled");
  });
});
