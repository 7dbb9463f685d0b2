import { once } from "node:events";
import { Agent, get, request } from "node:http";
import { connect } from "node:net";
import { Readable } from "node:stream";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ADMIN_KEY, collect, frames, replyOf, say } from "../support/server.js";
import { numbers, outputOf, rpc, startWire, stateIn, until } from "./skills.js";

const SEND = "SendStreamingMessage";
const resuming = (seq: number | string) => ({ headers: { "last-event-id": `${seq}` } });

test("a stream is the task, its chunks and its end, with rising ids and the request's id", async () => {
  const server = await startWire();
  const response = await server.raw(rpc(SEND, say("20", { skill: "slow" }), "mine"));
  expect(response.headers.get("content-type")).toBe("text/event-stream");
  const all = await collect(frames(response));
  const events = all.map(({ data }) => data.result);
  expect(new Set(all.map(({ data }) => data.id))).toEqual(new Set(["mine"]));
  expect(all.every(({ id }, at) => Number(id) > Number(all[at - 1]?.id ?? 0))).toBe(true);
  expect(outputOf(events)).toBe(numbers(20));
  expect(stateIn(events.at(-1))).toBe("TASK_STATE_COMPLETED");
  const { artifacts } = await server.get(events[0].task.id);
  expect(artifacts).toMatchObject([{ artifactId: "reply", parts: [{ text: numbers(20) }] }]);
});

test("chunks appended under one artifactId are one artifact, in order", async () => {
  const rows = async (_task, ctx) => {
    for (const n of [1, 2, 3]) await ctx.artifact({ artifactId: "rows", parts: [{ data: { n } }] }, { append: n > 1 });
  };
  const server = await startWire({ skills: { rows } });
  const { id } = await server.send("go", { skill: "rows" });
  expect((await server.get(id)).artifacts).toEqual([
    { artifactId: "rows", parts: [1, 2, 3].map((n) => ({ data: { n } })) },
  ]);
});

test("a refusal before the stream begins is plain JSON", async () => {
  const response = await (await startWire()).post("SubscribeToTask", { id: "invented" });
  expect(response.headers.get("content-type")).toContain("application/json");
  expect((await response.json()).error.code).toBe(-32001);
});

test("a v0.3 client that accepts events gets a refusal as one, unless its status must be seen", async () => {
  const server = await startWire({ rateLimit: 2 });
  const init = { headers: { accept: "text/event-stream" } };
  for (const [method, code] of [
    ["tasks/resubscribe", -32001],
    ["message/stream", -32602],
  ]) {
    const response = await server.post(method, { id: "invented" }, init);
    expect(response.headers.get("content-type")).toBe("text/event-stream");
    expect(await collect(frames(response))).toMatchObject([{ data: { id: 1, error: { code } } }]);
  }
  expect((await server.post("tasks/resubscribe", { id: "invented" }, init)).status).toBe(429);
});

test("a task completes with all its output after its client hangs up", async () => {
  const server = await startWire();
  const stream = server.stream(SEND, say("50", { skill: "slow" }));
  const { task } = (await stream.next()).value;
  await stream.return();
  await expect.poll(async () => (await server.get(task.id)).status.state).toBe("TASK_STATE_COMPLETED");
  expect(replyOf(await server.get(task.id))).toBe(numbers(50));
});

test("snapshot plus events is exactly the output, whenever one subscribes", async () => {
  const counting = async (_task, ctx) => {
    for (; written < 100 || joining; written++) {
      await ctx.write(`${written} `);
      await new Promise((go) => setTimeout(go, 2));
    }
  };
  let [written, joining] = [0, true];
  const server = await startWire({ skills: { counting } });
  const { id } = await server.start("counting");
  const readers = [];
  for (let reader = 0; reader < 10; reader++) {
    const stream = server.stream("SubscribeToTask", { id });
    const seen = await until(stream, (event) => event.artifactUpdate);
    readers.push(collect(stream).then((rest) => outputOf([...seen, ...rest])));
  }
  joining = false;
  const outputs = await Promise.all(readers);
  expect(outputs).toEqual(Array(10).fill(numbers(written)));
});

describe("Last-Event-ID", () => {
  test("resumes after any event, also once the task has ended", async () => {
    const server = await startWire();
    const events = await collect(server.stream(SEND, say("5", { skill: "slow" })));
    const { id } = events[0].task;
    for (const [at, { seq }] of events.entries()) {
      expect(await collect(server.stream("SubscribeToTask", { id }, resuming(seq)))).toEqual(events.slice(at + 1));
    }
    await expect(collect(server.stream("SubscribeToTask", { id }))).rejects.toMatchObject({ code: -32004 });
  });

  test("that names no event is refused", async () => {
    const server = await startWire();
    const { id } = await server.send("hi");
    for (const seq of ["abc", -1, 9999]) {
      await expect(collect(server.stream("SubscribeToTask", { id }, resuming(seq)))).rejects.toThrow(/^Last-Event-ID/);
    }
  });
});

test("a question closes the sender's stream, and a subscriber's stays open through the answer", async () => {
  const server = await startWire();
  const sent = await collect(server.stream(SEND, say("go", { skill: "ask" })));
  expect(stateIn(sent.at(-1))).toBe("TASK_STATE_INPUT_REQUIRED");
  const { id } = sent[0].task;
  const stream = server.stream("SubscribeToTask", { id });
  expect(stateIn((await stream.next()).value)).toBe("TASK_STATE_INPUT_REQUIRED");
  await server.send("blue", { taskId: id });
  const rest = await collect(stream);
  expect(outputOf(rest)).toBe("You said blue");
  expect(stateIn(rest.at(-1))).toBe("TASK_STATE_COMPLETED");
});

test("when a cancel races the last chunk, the reply, every stream and the store agree", async () => {
  const finishers = new Map();
  const racing = (task) => new Promise((finish) => finishers.set(task.id, () => finish("last")));
  const server = await startWire({ skills: { racing } });
  for (let lead = 0; lead < 12; lead++) {
    const sender = server.stream(SEND, say("go", { skill: "racing" }));
    const { id } = (await sender.next()).value.task;
    const watcher = server.stream("SubscribeToTask", { id });
    await watcher.next();
    const canceling = server.call("CancelTask", { id }).then(
      ({ status }) => status.state,
      ({ code }) => code === -32002 && "TASK_STATE_COMPLETED",
    );
    for (let turn = 0; turn < lead; turn++) await new Promise(setImmediate);
    finishers.get(id)();
    const [told, ...streams] = await Promise.all([canceling, collect(sender), collect(watcher)]);
    const stored = await server.get(id);
    expect([told, ...streams.map((events) => stateIn(events.at(-1)))]).toEqual(Array(3).fill(stored.status.state));
    expect(streams.map(outputOf)).toEqual(Array(2).fill(replyOf(stored) ?? ""));
  }
});

test("a 200 KB message and a contextId of 200 characters are delivered whole", async () => {
  const server = await startWire();
  const text = "é\n\ndata: 🎉\r\u2028".repeat(15_000);
  const contextId = "c".repeat(200);
  const events = await collect(server.stream(SEND, say(text, { contextId })));
  expect(events[0].task.contextId).toBe(contextId);
  expect(outputOf(events)).toBe(text);
});

test("silent streams get a comment every 15 s, from one timer that ends with them", async () => {
  const server = await startWire();
  const { id } = await server.send("go", { skill: "ask" });
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  const responses = await Promise.all([1, 2, 3].map(() => server.post("SubscribeToTask", { id })));
  expect(vi.getTimerCount()).toBe(1);
  vi.advanceTimersByTime(60_000);
  await server.call("CancelTask", { id });
  for (const response of responses) expect((await response.text()).match(/^: keep-alive$/gm)).toHaveLength(4);
  expect(vi.getTimerCount()).toBe(0);
});

test("a reader that stalls is not read ahead for, holds up no one, and later gets everything", async () => {
  const [CHUNKS, SIZE] = [1000, 48 * 1024];
  const flood = async (_task, ctx) => {
    for (let n = 0; n < CHUNKS; n++) await ctx.write(`${n} `.padEnd(SIZE, "x"));
  };
  const server = await startWire({ skills: { flood } });
  const { dispatcher } = server.host;
  const open = dispatcher.stream.bind(dispatcher);
  let taken = 0;
  vi.spyOn(dispatcher, "stream").mockImplementation(async (...args) => {
    const stream = await open(...args);
    const next = stream.next.bind(stream);
    return Object.assign(stream, {
      async next() {
        const events = await next();
        taken += events?.length ?? 0;
        return events;
      },
    });
  });
  const headers = { "content-type": "application/json", authorization: `Bearer ${ADMIN_KEY}` };
  const sending = request(`${server.url}/a2a`, { method: "POST", headers, agent: false });
  const [stalled] = await once(sending.end(rpc(SEND, say("go", { skill: "flood" }))), "response");
  const completed = { status: "TASK_STATE_COMPLETED" };
  await expect.poll(async () => (await server.call("ListTasks", completed)).totalSize).toBe(1);
  // The kernel's buffers take some megabytes.
  expect(taken).toBeLessThan(CHUNKS / 2);
  const firsts = [];
  for await (const { data } of frames(new Response(Readable.toWeb(stalled)))) {
    const text = data.result.artifactUpdate?.artifact.parts[0].text;
    if (text) firsts.push(text.slice(0, text.indexOf("x")));
  }
  expect(firsts.join("")).toBe(numbers(CHUNKS));
});

describe("closing the server", () => {
  test("tells an open stream to come back", async () => {
    const server = await startWire();
    const { id } = await server.send("go", { skill: "ask" });
    const stream = server.stream("SubscribeToTask", { id });
    await stream.next();
    await server.close();
    await expect(stream.next()).rejects.toMatchObject({ data: [{ reason: "UNAVAILABLE" }] });
  });

  test("lets a waiting send finish, and meanwhile refuses new work with 503", async () => {
    const server = await startWire({ tasks: { shutdownGrace: "1m" } });
    const sending = server.send("go", { skill: "held" });
    await expect.poll(server.count).toBe(1);
    const closing = server.close();
    await expect.poll(async () => (await fetch(`${server.url}/readyz`)).status).toBe(503);
    const refused = await server.post("SendMessage", say("hi"));
    expect([refused.status, refused.headers.get("retry-after")]).toEqual([503, "1"]);
    expect((await fetch(`${server.url}/healthz`)).status).toBe(200);
    server.release();
    expect(replyOf(await sending)).toBe("ab");
    await closing;
  });

  test("ends connections that are idle, or that never finished a request", async () => {
    const server = await startWire();
    const halfway = connect(Number(new URL(server.url).port), "127.0.0.1").resume();
    halfway.write("POST /a2a HTTP/1.1\r\n");
    const [response] = await once(get(`${server.url}/healthz`, { agent: new Agent({ keepAlive: true }) }), "response");
    const closed = [response.socket, halfway].map((socket) => once(socket, "close"));
    await once(response.resume(), "end");
    await server.close();
    expect(await Promise.all(closed)).toEqual([[false], [false]]);
  });
});
