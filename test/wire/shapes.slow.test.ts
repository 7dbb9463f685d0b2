import { once } from "node:events";
import { request } from "node:http";
import { connect } from "node:http2";
import { SendMessageRequest } from "@a2a-js/sdk";
import { LegacyA2AService } from "@a2a-js/sdk/compat/v0_3/server/grpc";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { Client, credentials, Metadata } from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { ADMIN_KEY, AT_ONCE, say, startErrand } from "../support/server.js";
import { rpc, sayV03, startWire } from "./skills.js";

const HEADERS = { "content-type": "application/json", authorization: `Bearer ${ADMIN_KEY}` };
const records = (count: number) =>
  Array.from({ length: count }, (_, id) => ({ id, name: `Nø ${id}`, tags: ["a", null, id % 2 === 0], at: { x: 0.5 } }));
const keyed = (count: number) => Object.fromEntries(Array.from({ length: count }, (_, at) => [`k${at}`, at]));
const sending = (data: unknown, more = {}) => say("", { parts: [{ data }], ...more });

function grpc(server, service, message, options = {}) {
  const client = new Client(server.grpc, credentials.createInsecure(), options);
  onTestFinished(() => client.close());
  const { path, requestSerialize } = service.sendMessage;
  const metadata = Metadata.fromHttp2Headers({ authorization: HEADERS.authorization });
  return new Promise((resolve, reject) =>
    client.makeUnaryRequest(path, requestSerialize, String, message, metadata, (error) =>
      error ? reject(error) : resolve(undefined),
    ),
  );
}

const overV1 = (server, data, options) => grpc(server, A2AService, SendMessageRequest.fromJSON(sending(data)), options);

function overV03(server, data) {
  const content = [{ part: { $case: "data", value: { data } } }];
  const request = { messageId: "m", contextId: "", taskId: "", role: 1, content, extensions: [] };
  return grpc(server, LegacyA2AService, { request });
}

async function overHttp(server, path, body) {
  const { error } = await (await server.raw(JSON.stringify(body), { accept: "application/json" }, path)).json();
  if (error) throw new Error(error.message);
}

const overRpc = (server, ...call) => overHttp(server, "/a2a", JSON.parse(rpc(...call)));

const WAYS = Object.entries({
  "JSON-RPC": (server, data) => overRpc(server, "SendMessage", sending(data)),
  "JSON-RPC 0.3": (server, data) => overRpc(server, "message/send", sayV03("", { parts: [{ kind: "data", data }] })),
  Homie: (server, data) => overRpc(server, "message/send", sayV03("", { parts: [{ type: "application/json", data }] })),
  OmniRoute: (server, data) => overRpc(server, "echo", data),
  REST: (server, data) => overHttp(server, "/a2a/message:send", sending(data)),
  "REST 0.3": (server, data) =>
    overHttp(server, "/a2a/v1/message:send", { message: { messageId: "m", role: 1, content: [{ data: { data } }] } }),
  gRPC: overV1,
  "gRPC, compressed": (server, data) => overV1(server, data, { "grpc.default_compression_algorithm": 2 }),
  "gRPC 0.3": overV03,
});

test.for(WAYS)("over %s, large data arrives intact, and data past a limit is refused by name", async ([, send]) => {
  const server = await startWire({ grpcPort: 0, limits: { jsonValues: 200_000, jsonKeys: 3000 } });
  const data = { rows: records(2000), wide: keyed(3000) };
  await send(server, data);
  await expect.poll(() => server.seen.length).toBe(1);
  expect(JSON.stringify(server.seen[0].data)).toBe(JSON.stringify(data));
  await expect(send(server, { rows: Array(26_000).fill({}) })).rejects.toThrow("limits.jsonValues");
  await expect(send(server, { ...data, wide: keyed(3001) })).rejects.toThrow("limits.jsonKeys");
  const deep = JSON.parse(`${"[".repeat(64)}${"]".repeat(64)}`);
  await expect(send(server, { ...data, deep })).rejects.toThrow("limits.jsonDepth");
  expect(await server.count()).toBe(1);
  await expect.poll(() => server.host.memory.used).toBe(0);
});

test("jsonValues is taken at its value, by the API and for a callback too", async () => {
  const server = await startErrand({
    limits: { jsonValues: 1000 },
    defaultSkill: "wait",
    skills: { wait: async (_, ctx) => ({ data: await ctx.waitFor("rows") }) },
  });
  const { id } = await server.send("", AT_ONCE);
  // A list counts as 8, an object too, and a new key as 24.
  const rows = (numbers: number) => [{ a: 0 }, { a: 0 }, ...Array(numbers).fill(0)];
  const post = async (path, body) => (await (await server.api("POST", path, body)).json()).error?.message;
  expect(await post("/keys", rows(951))).toContain("limits.jsonValues");
  expect(await post(`/tasks/${id}/callbacks/rows`, rows(951))).toContain("limits.jsonValues");
  expect(await post(`/tasks/${id}/callbacks/rows`, rows(950))).toBeUndefined();
});

test("metadata with a great many keys reaches the skill merged", async () => {
  const server = await startWire();
  const params = say("hi", { metadata: { k0: "request" } });
  await server.call("SendMessage", { ...params, message: { ...params.message, metadata: keyed(5000) } });
  const [task] = server.seen;
  const merged = { ...keyed(5000), k0: "request" };
  expect([{ ...task }.metadata, task.input.metadata]).toEqual([merged, merged]);
});

test("a great many fields or items beside the data are refused, however they are spread", async () => {
  const server = await startWire({ limits: { parts: 10 } });
  const history = Array(10).fill({ parts: Array(10).fill(keyed(10)) });
  const homie = sayV03("", { parts: [{ type: "text/plain", text: "hi" }] });
  await expect(server.call("message/send", { ...homie, history })).rejects.toThrow("limits.parts");
  await expect(server.call("SendMessage", say("", keyed(1000)))).rejects.toThrow("limits.parts");
  await server.call("SendMessage", say("", keyed(900)));
});

test("a large message is stored as it came, is known again by its key, and the skill has its own copy", async () => {
  const server = await startErrand({
    defaultSkill: "spoil",
    skills: {
      async spoil({ data }, ctx) {
        data[0].at.x = "spoilt";
        const answer = await ctx.ask("More?", { schema: z.array(z.object({ id: z.number() })) });
        return `${answer.data.length}`;
      },
    },
  });
  const data = records(10_000);
  const init = { headers: { "idempotency-key": "k" } };
  const { task } = await server.call("SendMessage", sending(data), init);
  expect(task.history[0].parts[0].data).toEqual(data);
  expect((await server.call("SendMessage", sending(data), init)).task.id).toBe(task.id);
  await expect(server.call("SendMessage", sending([...data, 1]), init)).rejects.toThrow("another request");
  const answer = (rows) => server.call("SendMessage", sending(rows, { taskId: task.id }));
  await expect(answer([...data, {}, {}])).rejects.toThrow(/data\.10000\.id: [^;]*$/);
  expect((await answer(data)).task.artifacts[0].parts).toEqual([{ text: "10000" }]);
  const { history } = await server.get(task.id);
  expect([history[0].parts, history[2].parts]).toEqual([[{ data }], [{ data }]]);
  await expect.poll(() => server.host.memory.used).toBe(0);
});

test("large data is checked against its schema only up to the first item that does not fit", async () => {
  let checked = 0;
  const total = z.number().refine((value) => ++checked && value > 0, "Expected a total");
  const data = z.object({ rows: z.array(z.object({ total })).optional() });
  const server = await startErrand({
    defaultSkill: "sum",
    skills: { sum: { description: "Adds up", data, run: () => "ok" } },
  });
  const rows = [{ total: 1 }, ...Array(20_000).fill({ total: 0 })];
  await expect(server.call("SendMessage", sending({ rows }))).rejects.toThrow("data.rows.1.total: Expected a total");
  expect(checked).toBe(2);
});

test.for(["9007199254740993", "1e999", "-0.10000000000000000000001"])(
  "the id %s comes back as it was sent",
  async (id) => {
    const server = await startWire({ limits: { jsonKeys: 10_000 } });
    for (const [method, params] of [
      ["SendMessage", say("hi")],
      ["SendMessage", sending(records(1000))],
      ["SendMessage", sending(keyed(10_001))],
      ["SendStreamingMessage", say("hi")],
      ["GetTask", { id: "none" }],
      ["tasks/resubscribe", { id: "none" }],
    ]) {
      const body = rpc(method, params, "ID").replace('"ID"', id);
      const text = await (await server.raw(body, { accept: "text/event-stream" })).text();
      const ids = [...text.matchAll(/"jsonrpc":"2.0","id":([^,]*),/g)].map(([, written]) => written);
      expect(new Set(ids)).toEqual(new Set([id]));
    }
  },
);

test("a number in data is the nearest double, and one that is too large for any is stored as null", async () => {
  const server = await startWire();
  const body = rpc("SendMessage", sending("DATA")).replace('"DATA"', "[9007199254740993,1e999]");
  expect(await (await server.raw(body)).text()).toContain('"data":[9007199254740992,null]');
  expect(server.seen[0].data).toEqual([2 ** 53, Number.POSITIVE_INFINITY]);
});

describe("memory", () => {
  /** Sends the start of a body, and gives the status of the answer. */
  async function stall(url: string, bytes: number, headers = {}) {
    const sent = request(url, { method: "POST", headers: { ...HEADERS, ...headers } });
    onTestFinished(() => void sent.on("error", () => {}).destroy());
    sent.write(`["${"x".repeat(bytes)}`);
    const [response] = await once(sent, "response");
    return [response.statusCode, (await response.toArray()).join("")];
  }

  test.for([10, 100_000])("a body that stops after %i bytes times out, with or without a length", async (bytes) => {
    const server = await startWire({ limits: { bodyPause: "100ms" } });
    const answers = await Promise.all([
      stall(`${server.url}/a2a`, bytes),
      stall(`${server.url}/a2a/message:send`, bytes, { "content-length": 200_000 }),
      stall(`${server.url}/api/v1/keys`, bytes),
    ]);
    expect(answers).toEqual(Array(3).fill([408, expect.stringContaining("limits.bodyPause")]));
  });

  test("a gRPC message that stops half-way times out, and one that waits for its room is not read", async () => {
    const server = await startWire({ grpcPort: 0, limits: { bodyPause: "100ms", memoryBytes: 8_000_000 } });
    const session = connect(`http://${server.grpc}`);
    onTestFinished(() => session.destroy());
    const headers = { ...HEADERS, "content-type": "application/grpc", ":method": "POST" };
    const events: string[] = [];
    const stalled = async (name: string) => {
      const stream = session.request({ ...headers, ":path": A2AService.sendMessage.path }).on("error", () => {});
      stream.write(Buffer.concat([Buffer.from([0, 0, 15, 0, 0]), Buffer.alloc(500_000)]), () => events.push(name));
      events.push((await once(stream, "response"))[0]["grpc-message"]);
    };
    await Promise.all([stalled("first"), stalled("second")]);
    const timeout = expect.stringContaining("limits.bodyPause");
    expect(events).toEqual(["first", timeout, "second", timeout]);
  });

  test("a message counts while its task runs, and holds up only its own key's next large one", async () => {
    const server = await startWire({ limits: { memoryBytes: 4_000_000 } });
    const other = await server.newKey("other");
    const large = (more) => sending("x".repeat(400_000), more);
    await server.call("SendMessage", large({ skill: "held", ...AT_ONCE }));
    expect(server.host.memory.used).toBeGreaterThan(400_000);
    const waiting = server.call("SendMessage", large());
    await other.call("SendMessage", large());
    await server.send("small");
    expect(await server.count()).toBe(2);
    server.release();
    await waiting;
    await expect.poll(() => server.host.memory.used).toBe(0);
  });

  test("the body of a request to no route is not parsed", async () => {
    const server = await startWire();
    expect((await server.raw("[".repeat(100_000), { authorization: "" }, "/nowhere")).status).toBe(404);
  });
});
