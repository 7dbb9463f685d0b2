import { describe, expect, test } from "vitest";
import { startProvider } from "../support/models.js";
import { ADMIN_KEY, say } from "../support/server.js";
import { rpc, sayV03, startWire } from "./skills.js";

describe("limits", () => {
  const nested = (depth: number) => `${"[".repeat(depth)}${"]".repeat(depth)}`;

  test("a body past its limit gets a JSON-RPC error, with or without a Content-Length", async () => {
    const server = await startWire({ limits: { bodyBytes: 10_000 } });
    const body = rpc("SendMessage", say("x".repeat(5_000_000)));
    const headers = { "content-type": "application/json", authorization: `Bearer ${ADMIN_KEY}` };
    for (const sent of [body, new Blob([body]).stream()]) {
      const response = await fetch(`${server.url}/a2a`, { method: "POST", headers, body: sent, duplex: "half" });
      expect(response.status).toBe(413);
      expect((await response.json()).error).toMatchObject({
        code: -32600,
        message: expect.stringContaining("limits.bodyBytes"),
      });
    }
    expect(await server.count()).toBe(0);
  });

  test("an inline file of 10 MB is within the default", async () => {
    const server = await startWire();
    const raw = Buffer.alloc(10_000_000, "file").toString("base64");
    await server.send("", { parts: [{ raw }], configuration: { historyLength: 0 } });
    expect(server.seen[0].message.parts[0].raw === raw).toBe(true);
  });

  test.for([
    ["textCharacters", (n) => [say("x".repeat(n))]],
    ["parts", (n) => [say("", { parts: Array(n).fill({ text: "" }) })]],
    ["jsonDepth", (n) => [say("", { parts: [{ data: JSON.parse(nested(n)) }] })]],
    ["idLength", (n) => [say("", { contextId: "c".repeat(n) })]],
    ["idLength", (n) => [say(""), { headers: { "idempotency-key": "k".repeat(n) } }]],
    ["hops", (n) => [say(""), { headers: { "x-errand-hops": `${n}` } }]],
  ])("%s is taken at its value and refused by name past it", async ([limit, make]) => {
    const server = await startWire({ limits: { [limit]: 40 } });
    await server.call("SendMessage", ...make(40));
    const message = expect.stringContaining(`limits.${limit}`);
    await expect(server.call("SendMessage", ...make(41))).rejects.toMatchObject({ code: -32602, message });
    expect(await server.count()).toBe(1);
  });

  test("llmTextCharacters holds for an llm agent in every dialect, and for no other agent", async () => {
    const provider = await startProvider("ok");
    const server = await startWire({
      limits: { llmTextCharacters: 40 },
      providers: { local: provider.config },
      agents: { support: { kind: "llm" } },
    });
    const sends = (text: string) => [
      ["SendMessage", say(text)],
      ["message/send", { message: sayV03(text).message }],
      ["message/send", { message: { messageId: "m", parts: [{ type: "text/plain", text }] } }],
      ["message/send", { messages: [{ content: text.slice(0, 20) }, { content: text.slice(20) }] }],
    ];
    const { call } = server.agent("support");
    const message = expect.stringContaining("limits.llmTextCharacters");
    for (const send of sends("x".repeat(41)))
      await expect(call(...send)).rejects.toMatchObject({ code: -32602, message });
    expect(provider.requests).toEqual([]);
    for (const send of sends("x".repeat(40))) await call(...send);
    expect(provider.requests).toHaveLength(4);
    expect((await server.send("x".repeat(41))).status.state).toBe("TASK_STATE_COMPLETED");
  });

  test("nesting deeper than the stack is refused in every dialect and by the API", async () => {
    const server = await startWire();
    const message = { role: "user", messageId: "m" };
    for (const body of [
      rpc("SendMessage", say("", { parts: [{ data: "DEEP" }] })),
      rpc("SendMessage", say("", { metadata: { a: "DEEP" } })),
      rpc("message/send", { message: { ...message, parts: [{ kind: "data", data: { a: "DEEP" } }] } }),
      rpc("message/send", { message: { ...message, parts: [{ type: "application/json", data: "DEEP" }] } }),
      rpc("message/send", { skill: "echo", messages: [{ content: "hi" }], metadata: { a: "DEEP" } }),
      rpc("message/send", { skill: "echo", message: { parts: [{ type: "DEEP", content: "hi" }, { data: "DEEP" }] } }),
      rpc("echo", { a: "DEEP" }),
    ]) {
      const { error } = await (await server.raw(body.replaceAll('"DEEP"', nested(100_000)))).json();
      expect(error).toMatchObject({ code: -32602, message: expect.stringContaining("limits.jsonDepth") });
    }
    const { error } = await (await server.raw(`{"name":${nested(100_000)}}`, {}, "/api/v1/keys")).json();
    expect(error).toMatchObject({ code: 400, message: expect.stringContaining("limits.jsonDepth") });
  });

  test("a list past the limit is refused before its items are read, unless it is the user's own data", async () => {
    const server = await startWire();
    const many = Array(5000).fill(0);
    for (const [method, params] of [
      ["SendMessage", say("", { parts: many })],
      ["SendMessage", say("", { extensions: many })],
      ["message/send", sayV03("", { parts: many })],
      ["message/send", { messages: many }],
      ["message/send", { messages: [{ content: many }] }],
      ["tasks/pushNotificationConfig/set", { pushNotificationConfig: { authentication: { schemes: many } } }],
    ]) {
      await expect(server.call(method, params)).rejects.toThrow("limits.parts");
    }
    await server.send("", { parts: [{ data: many }], metadata: { many } });
    await server.call("echo", { many }, { headers: { accept: "application/json" } });
    expect(server.seen.map(({ data }) => data)).toEqual([many, { many }]);
  });

  test("output past its limit fails the task", async () => {
    const server = await startWire({ limits: { outputBytes: 1000 } });
    const { status } = await server.send("x".repeat(1001));
    expect(status.state).toBe("TASK_STATE_FAILED");
    expect(status.message.parts[0].text).toContain("limits.outputBytes");
  });

  test("a webhook past a task's limit is refused", async () => {
    const server = await startWire({ limits: { pushConfigsPerTask: 1 }, outbound: { allow: ["127.0.0.1/32"] } });
    const config = { taskId: (await server.send("hi")).id, url: `${server.url}/hook` };
    await server.call("CreateTaskPushNotificationConfig", config);
    await expect(server.call("CreateTaskPushNotificationConfig", config)).rejects.toThrow("limits.pushConfigsPerTask");
  });

  test("running tasks are limited for each key and for the node, with 429 and Retry-After", async () => {
    const server = await startWire({ limits: { runningTasksPerKey: 2, runningTasksPerNode: 3 } });
    const other = await server.newKey("other");
    const params = say("go", { skill: "held", configuration: { returnImmediately: true } });
    for (const [caller, room, limit] of [
      [server, 2, "runningTasksPerKey"],
      [other, 1, "runningTasksPerNode"],
    ]) {
      for (let n = 0; n < room; n++) await caller.call("SendMessage", params);
      const refused = await caller.post("SendMessage", params);
      expect(refused.status).toBe(429);
      expect(Number(refused.headers.get("retry-after"))).toBeGreaterThan(0);
      expect(await refused.json()).toMatchObject({ id: 1, error: { message: expect.stringContaining(limit) } });
    }
    server.release();
    await expect.poll(async () => (await other.post("SendMessage", params)).status).toBe(200);
  });

  test("a key's rate counts calls and API requests alike, and an admin can still lift it", async () => {
    const server = await startWire({ rateLimit: 2 });
    const caller = await server.newKey("caller");
    await caller.send("hi");
    await server.api("GET", "/me", undefined, caller.key);
    for (const refused of [await caller.post("ListTasks", {}), await server.api("GET", "/me", undefined, caller.key)]) {
      expect(refused.status).toBe(429);
      expect(Number(refused.headers.get("retry-after"))).toBeGreaterThan(0);
    }
    for (const _ of [1, 2, 3]) await server.post("ListTasks", {});
    expect((await server.api("PATCH", "/settings", { rateLimit: 0 })).status).toBe(200);
    expect((await caller.post("ListTasks", {})).status).toBe(200);
  });
});
