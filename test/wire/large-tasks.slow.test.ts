import { once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import { json, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { GetTaskRequest } from "@a2a-js/sdk";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { defineSkill } from "errand-a2a";
import { Webhook } from "standardwebhooks";
import { expect, onTestFinished, test, vi } from "vitest";
import { MemoryBudget } from "../../src/capacity/memory-budget.js";
import { LazyText } from "../../src/protocol/lazy.js";
import { writeLazily } from "../../src/server/lazy-writer.js";
import { connect, WIRES } from "../contract/clients.js";
import { httpServer, LOOPBACK, startReceiver, stateIn } from "../support/receiver.js";
import { ADMIN_KEY, collect, frames, replyOf, say, startErrand } from "../support/server.js";
import { stalledCall } from "../support/stalled.js";

const MB = 1024 * 1024;
/** More than is kept in memory, and seven of it fit the 4 MB that the official client takes over gRPC. */
const LARGE = "540000";
const BREAKS = "a\u0085b\u2028c\u2029d";

const skills = {
  /** Has a run of as many ~ as its text says in each place where a task can be large. */
  mixed: defineSkill({
    description: "Writes, and then asks",
    async run(task, ctx) {
      const run = "~".repeat(Number(task.text));
      for (const word of ["one", "two"]) {
        await ctx.write(`${word}${run}`);
        await ctx.artifact({ artifactId: "texts", name: word, parts: [{ text: word + run }] }, { append: true });
        await ctx.artifact({ artifactId: "any", parts: [{ data: [word] }, { text: word }] }, { append: true });
      }
      await ctx.artifact({ artifactId: "small", parts: [{ raw: "AA==" }], metadata: { type: "image" } });
      await ctx.ask(`Well${run}?`, { metadata: { note: run } });
    },
  }),
  bulk: defineSkill({
    description: "Writes as many megabytes as its text says, and then asks",
    async run(task, ctx) {
      for (let n = 0; n < Number(task.text); n++) await ctx.write(`${n % 10}`.repeat(MB));
      await ctx.ask("More?");
    },
  }),
  breaks: defineSkill({ description: "Breaks lines", run: (task) => BREAKS.repeat(Number(task.text)) }),
};

const bulkOf = (megabytes: number) => Array.from({ length: megabytes }, (_, n) => `${n % 10}`.repeat(MB)).join("");

/** What is left when runs, ids, times and sizes are taken out. */
const shapeOf = (value: unknown) =>
  JSON.parse(
    JSON.stringify(value, (name, item) =>
      /^(id|\w+Id|timestamp|\w+At|outputBytes|waitingFor|nextPageToken|totalSize)$/.test(name) && name !== "artifactId"
        ? ""
        : item,
    )
      .replaceAll(`"${LARGE}"`, '"1"')
      .replace(/~+/g, (run) => (run.length === 1 || run.length === Number(LARGE) ? "~" : `${run.length}`)),
  );

async function expectSameAsSmall(read: (size: string) => Promise<unknown>) {
  const [small, large] = [await read("1"), await read(LARGE)];
  expect(JSON.stringify(large).length).toBeGreaterThan(4 * Number(LARGE));
  expect(shapeOf(large)).toEqual(shapeOf(small));
}

test.each(WIRES)("a large task has the JSON of a small one on $binding $version", async (wire) => {
  const server = await startErrand({ skills, grpcPort: 0 });
  const client = await connect(server.url, wire);
  await expectSameAsSmall(async (size) => {
    const contextId = crypto.randomUUID();
    const sent = await client.send(size, { skill: "mixed", contextId });
    const following = client.subscribe(sent.id);
    const first = (await following.next()).value;
    const listed = wire.version === "1.0" && [
      await client.list({ contextId, includeArtifacts: true }),
      await client.list({ contextId }),
    ];
    const seen = [sent, first, listed, await client.get(sent.id, 1), await client.cancel(sent.id)];
    return [seen, await collect(following), await collect(client.stream(size, { skill: "mixed" }))];
  });
  await expect.poll(() => server.host.memory.used).toBe(0);
});

test("a large task has the JSON of a small one in the dialects and the API", async () => {
  const server = await startErrand({ skills });
  const api = async (...args: Parameters<typeof server.api>) => (await server.api(...args)).json();
  await expectSameAsSmall(async (size) => {
    const omniRoute = { skill: "mixed", messages: [{ role: "user", content: size }] };
    const homie = { message: { parts: [{ type: "text/plain", text: size }] }, metadata: { skill: "mixed" } };
    const sent = await server.call("message/send", omniRoute);
    const { id } = sent.task;
    return [
      sent,
      await server.call("tasks/get", { taskId: id }),
      await collect(frames(await server.post("message/stream", omniRoute))),
      await server.call("message/send", homie),
      await api("GET", `/tasks/${id}?whole=true`),
      await api("POST", "/invoke", { agentId: "host", method: "tasks/get", params: { id } }),
    ];
  });
});

test("the API cuts a large task's parts short, and says their whole size", async () => {
  const server = await startErrand({ skills });
  const { id } = await server.send("3", { skill: "bulk" });
  const { task } = await (await server.api("GET", `/tasks/${id}`)).json();
  expect(task.artifacts[0].parts).toEqual([{ text: "0".repeat(200_000), clipped: 3 * MB }]);
  expect(task.history.map(({ parts }) => parts)).toEqual([[{ text: "3" }], [{ text: "More?" }]]);
});

test("webhooks get a large task and its large events, with their length and signature", async () => {
  const secret = `whsec_${Buffer.alloc(32, 7).toString("base64")}`;
  const server = await startErrand({ skills, outbound: LOOPBACK, push: { secret } });
  const [newer, older] = [await startReceiver(), await startReceiver()];
  const configuration = { taskPushNotificationConfig: { url: newer.url } };
  const { id } = await server.send("2", { skill: "bulk", configuration });
  await server.call("tasks/pushNotificationConfig/set", {
    taskId: id,
    pushNotificationConfig: { id: "older", url: older.url },
  });
  const canceled = await server.call("tasks/cancel", { id });
  await expect
    .poll(() => [newer, older].map(({ accepted }) => accepted.map(stateIn).at(-1)))
    .toEqual(["TASK_STATE_CANCELED", "canceled"]);
  expect(older.accepted.at(-1)?.body).toEqual(canceled);
  expect(newer.accepted.map(({ body }) => body.artifactUpdate?.artifact.parts[0].text).join("") === bulkOf(2)).toBe(
    true,
  );
  for (const { raw, headers } of [...newer.accepted, ...older.accepted]) {
    expect(Number(headers["content-length"])).toBe(Buffer.byteLength(raw));
    new Webhook(secret).verify(raw, headers as Record<string, string>);
  }
});

test.each(["1", "100000"])(
  "event streams escape the characters at which some clients end a line (%s times)",
  async (times) => {
    const server = await startErrand({ skills });
    const post = (path: string, body: unknown) =>
      fetch(`${server.url}/a2a${path}`, {
        method: "POST",
        headers: { authorization: `Bearer ${ADMIN_KEY}`, "content-type": "application/json" },
        body: JSON.stringify(body),
      });
    for (const response of [
      await server.post("SendStreamingMessage", say(times, { skill: "breaks" })),
      await server.post("message/stream", { skill: "breaks", messages: [{ role: "user", content: times }] }),
      await post("/message:stream", say(times, { skill: "breaks" })),
    ]) {
      const stream = await response.text();
      expect(/[\u0085\u2028\u2029]/.test(stream)).toBe(false);
      expect(stream.includes(`"${"a\\u0085b\\u2028c\\u2029d".repeat(Number(times))}"`)).toBe(true);
    }
  },
);

test("a reader that stalls gives its memory to the next in line, and later reads on where it was", async () => {
  const server = await startErrand({ skills, limits: { memoryBytes: 8 * MB } });
  const { id } = await server.send("20", { skill: "bulk" });
  const stalled = await stalledCall(server.url, "GetTask", { id });
  await expect.poll(() => server.host.memory.used).toBe(4 * MB);
  expect(replyOf(await server.get(id)) === bulkOf(20)).toBe(true);
  await expect.poll(() => server.host.memory.used).toBe(0);
  expect(replyOf(((await json(stalled)) as { result: unknown }).result) === bulkOf(20)).toBe(true);
});

test("a reader that is slow without ever stalling gives way to another key that waits", async () => {
  const memory = new MemoryBudget(8 * MB);
  const endless = new LazyText(async function* (room) {
    await room.cover(4 * MB);
    for (;;) yield "~".repeat(65_536);
  });
  const { url } = await httpServer((_, response) => void writeLazily(response, endless, memory, "slow"));
  const reader = (await fetch(url)).body?.getReader();
  await memory.take("busy", 4 * MB);
  let served = false;
  void memory.take("waiting", 4 * MB).then(() => {
    served = true;
  });
  while (!served) await Promise.all([reader?.read(), sleep(5)]);
  expect(memory.used).toBe(8 * MB);
  await reader?.cancel();
});

test("a reply whose task is deleted half-way is broken off, and not ended as if it were whole", async () => {
  const server = await startErrand({ skills });
  const { id } = await server.send("20", { skill: "bulk" });
  const stalled = await stalledCall(server.url, "GetTask", { id });
  await server.host.db.transaction((tx) => tx.run("DELETE FROM task_log WHERE task = ?", [id]));
  await expect(text(stalled)).rejects.toThrow("aborted");
  await expect.poll(() => server.host.memory.used).toBe(0);
});

test("gRPC refuses a task that cannot be whole in memory, and says where to get it", async () => {
  const server = await startErrand({ skills, grpcPort: 0, limits: { memoryBytes: 4 * MB } });
  const { id } = await server.send("3", { skill: "bulk" });
  const client = await connect(server.url, { binding: "GRPC", version: "1.0" });
  await expect(client.get(id)).rejects.toThrow(/limits\.memoryBytes.*JSON-RPC/);
  expect(server.host.memory.used).toBe(0);
});

test("a gRPC peer that never takes a large message loses its call, and the memory is given back", async () => {
  const server = await startErrand({ skills, grpcPort: 0 });
  const { id } = await server.send("3", { skill: "bulk" });
  const session = connectHttp2(`http://${server.grpc}`);
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => {
    vi.useRealTimers();
    session.destroy();
  });
  const { path, requestSerialize } = A2AService.getTask;
  const headers = { "content-type": "application/grpc", te: "trailers", authorization: `Bearer ${ADMIN_KEY}` };
  const call = session.request({ ":method": "POST", ":path": path, ...headers }).on("error", () => {});
  const request = requestSerialize(GetTaskRequest.fromJSON({ id }));
  call.end(Buffer.concat([Buffer.from([0, 0, 0, 0, request.length]), request]));
  await once(call, "response");
  expect(server.host.memory.used).toBeGreaterThan(9 * MB);
  vi.advanceTimersByTime(14_000);
  vi.useRealTimers();
  await expect.poll(() => server.host.memory.used).toBe(0);
  await expect.poll(() => call.closed).toBe(true);
});
