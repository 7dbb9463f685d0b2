import { randomUUID } from "node:crypto";
import { describe, expect, test } from "vitest";
import { collect, replyOf } from "../support/server.js";
import { connect, stateOf, streamedText, WIRES } from "./clients.js";
import { contractServer } from "./server.js";
import { COUNTED } from "./skills.js";

const server = contractServer();
const AT_ONCE = { skill: "slow", configuration: { returnImmediately: true } };
const named = (name: string) => ({ name });

describe.each(WIRES)("$binding $version", (wire) => {
  const client = (options = {}) => connect(server.url, wire, options);
  const ended = (id: string) =>
    expect.poll(async () => (await server.get(id)).status.state).toBe("TASK_STATE_COMPLETED");
  // v0.3's proto cannot tell 0 from absent, and has no name for a file and no metadata on a part.
  const oldProto = wire.version === "0.3" && wire.binding !== "JSONRPC";

  test("a send waits for the task, and gives what JSON-RPC 1.0 reads back", async () => {
    const agent = await client();
    const task = await agent.send("Grüße 👋\0", { metadata: { origin: { nested: [1, null] } } });
    expect(task.status.state).toBe("TASK_STATE_COMPLETED");
    expect(replyOf(task)).toBe("Grüße 👋\0");
    expect(server.seen.get(task.id).metadata).toEqual({ origin: { nested: [1, null] } });
    expect(task).toEqual(await server.get(task.id));
    expect(await agent.get(task.id)).toEqual(task);
  });

  test("a further agent has tasks of its own", async () => {
    const task = await (await client({ agent: "other" })).send("Hi");
    expect(server.seen.get(task.id).agent).toBe("other");
    expect(await (await client({ agent: "other" })).get(task.id)).toEqual(task);
    await expect((await client()).get(task.id)).rejects.toMatchObject(named("TaskNotFoundError"));
  });

  test("a skill may reply with a message in place of a task", async () => {
    const { message } = await (await client()).send("Hi", { skill: "direct" });
    expect(message).toMatchObject({ role: "ROLE_AGENT", parts: [{ text: "No task needed" }] });
  });

  test("a rejection gives its reason, and a crash gives none", async () => {
    const agent = await client();
    const { status } = await agent.send("Hi", { skill: "refuse" });
    expect(status).toMatchObject({ state: "TASK_STATE_REJECTED", message: { parts: [{ text: "Not today" }] } });
    const failed = await agent.send("Hi", { skill: "crash" });
    expect(failed.status.state).toBe("TASK_STATE_FAILED");
    expect(JSON.stringify(failed)).not.toContain("SELECT");
  });

  test("files and data reach the skill and come back intact", async () => {
    const parts = [
      { text: "" },
      { raw: Buffer.from([0, 255, 254, 128]).toString("base64"), mediaType: "image/png" },
      { url: "https://example.com/a.pdf", mediaType: "application/pdf" },
      { data: { list: [1.5, null, "x", { deep: true }], snake_case: null } },
      ...(oldProto ? [] : [{ data: null }, { data: [1, 2] }, { raw: "AA==", filename: "a.bin", metadata: { n: 1 } }]),
    ];
    const agent = await client();
    const task = await agent.send("", { skill: "mirror", parts });
    expect(server.seen.get(task.id).message.parts).toEqual(parts);
    expect(task.artifacts[0].parts).toEqual(parts);
    const events = await collect(agent.stream("", { skill: "mirror", parts }));
    expect(events.find((event) => event.artifactUpdate)?.artifactUpdate.artifact.parts).toEqual(parts);
  });

  test("data that is no object is wrapped only where the version has no place for it", async () => {
    const { id } = await server.send("", { skill: "mirror", parts: [{ data: null }, { data: [1] }] });
    const { artifacts } = await (await client()).get(id);
    expect(artifacts[0].parts.map(({ data }) => data)).toEqual(
      oldProto ? [{ value: null }, { value: [1] }] : [null, [1]],
    );
  });

  test("a part that the skill's input modes exclude is refused", async () => {
    const sending = (await client()).send("", { skill: "plain", parts: [{ raw: "AA==", mediaType: "image/png" }] });
    await expect(sending).rejects.toMatchObject(named("ContentTypeNotSupportedError"));
  });

  test("a 200 KB message and a context id of 200 characters are delivered whole", async () => {
    const [text, contextId] = ["é".repeat(200_000), "c".repeat(200)];
    const events = await collect((await client()).stream(text, { contextId }));
    expect(events[0].task.contextId).toBe(contextId);
    expect(streamedText(events)).toBe(text);
  });

  test("historyLength keeps the newest messages", async () => {
    const agent = await client();
    const { id } = await agent.send("Knock", { skill: "ask" });
    const answered = await agent.send("Ada", { taskId: id, configuration: { historyLength: 1 } });
    const texts = ({ history = [] }) => history.map(({ parts }) => parts[0].text);
    const all = ["Knock", "Who is there?", "Ada"];
    expect(texts(answered)).toEqual(["Ada"]);
    expect(texts(await agent.get(id))).toEqual(all);
    expect(texts(await agent.get(id, 1))).toEqual(["Ada"]);
    expect(texts(await agent.get(id, 0))).toEqual(oldProto && wire.binding === "GRPC" ? all : []);
    await expect(agent.get(id, -1)).rejects.toThrow(/historyLength/);
  });

  test("a question is answered in the same task, and only from its own context", async () => {
    const agent = await client();
    const asked = await agent.send("Knock", { skill: "ask" });
    expect(asked.status).toMatchObject({
      state: "TASK_STATE_INPUT_REQUIRED",
      message: { parts: [{ text: "Who is there?" }] },
    });
    await expect(agent.send("Eve", { taskId: asked.id, contextId: "another" })).rejects.toThrow(/contextId/);
    expect(await agent.get(asked.id)).toEqual(asked);
    const answered = await agent.send("Ada", { taskId: asked.id, contextId: asked.contextId });
    expect([answered.id, replyOf(answered)]).toEqual([asked.id, "Hello, Ada"]);
    expect((await agent.send("Hi", { skill: "login" })).status.state).toBe("TASK_STATE_AUTH_REQUIRED");
  });

  test("of two answers at once, one wins and the other is told", async () => {
    const agent = await client();
    const { id } = await agent.send("Knock", { skill: "ask" });
    const results = await Promise.allSettled(["Ada", "Bob"].map((name) => agent.send(name, { taskId: id })));
    const [won, lost] = results.toSorted((a, b) => a.status.localeCompare(b.status));
    expect(lost).toMatchObject({ reason: named("UnsupportedOperationError") });
    expect(won).toEqual({ status: "fulfilled", value: await agent.get(id) });
  });

  test("a message to a finished, a running or an invented task is refused", async () => {
    const agent = await client();
    const [done, running] = [await agent.send("Hi"), await agent.send("Go", AT_ONCE)];
    await expect(agent.send("More", { taskId: done.id })).rejects.toMatchObject(named("UnsupportedOperationError"));
    await expect(agent.send("More", { taskId: running.id })).rejects.toMatchObject({
      name: "UnsupportedOperationError",
      message: expect.stringMatching(/wait/i),
    });
    await expect(agent.send("More", { taskId: randomUUID() })).rejects.toMatchObject(named("TaskNotFoundError"));
  });

  test("returnImmediately gives the task while it goes on", async () => {
    const agent = await client();
    const { id, status } = await agent.send("Go", AT_ONCE);
    expect(status.state).toMatch(/SUBMITTED|WORKING/);
    server.release(id);
    await ended(id);
    expect(replyOf(await agent.get(id))).toBe(COUNTED);
  });

  test("one Idempotency-Key makes one task, and one messageId makes two", async () => {
    const headers = { "idempotency-key": randomUUID() };
    const [careful, plain] = [await client({ headers }), await client()];
    const same = { messageId: "same" };
    const [first, second] = await Promise.all([careful.send("Pay", same), careful.send("Pay", same)]);
    expect(second).toEqual(first);
    await expect(careful.send("Pay more", same)).rejects.toThrow(/Idempotency-Key/);
    const stranger = await client({ headers, key: (await server.newKey()).key });
    const others = [await stranger.send("Pay", same), await plain.send("Pay", same), await plain.send("Pay", same)];
    expect(new Set([first, ...others].map(({ id }) => id)).size).toBe(4);
  });

  test("cancel stops the skill and may be repeated, but comes too late for a completed task", async () => {
    const agent = await client();
    const { id } = await agent.send("Go", AT_ONCE);
    await expect.poll(async () => replyOf(await agent.get(id))).toBeTruthy();
    const canceled = await agent.cancel(id);
    expect(canceled.status.state).toBe("TASK_STATE_CANCELED");
    expect(await agent.cancel(id)).toEqual(canceled);
    await expect.poll(() => server.stopped.has(id)).toBe(true);
    await expect(agent.cancel((await agent.send("Hi")).id)).rejects.toMatchObject(named("TaskNotCancelableError"));
  });

  test("a cancel that races the last chunk leaves the reply, the stream and the store in agreement", async () => {
    const agent = await client();
    const events = [];
    let canceling: Promise<string> | undefined;
    for await (const event of agent.stream("Go", { skill: "slow" })) {
      events.push(event);
      const { id } = events[0].task;
      server.release(id);
      if (!streamedText(events).includes("57 ")) continue;
      canceling ??= agent.cancel(id).then(
        ({ status }) => status.state,
        ({ name }) => name,
      );
    }
    const stored = await agent.get(events[0].task.id);
    const { state } = stored.status;
    expect([stateOf(events.at(-1)), streamedText(events)]).toEqual([state, replyOf(stored)]);
    expect(await canceling).toBe(state === "TASK_STATE_COMPLETED" ? "TaskNotCancelableError" : "TASK_STATE_CANCELED");
  });

  test("a stream gives the task, then its chunks in order, then its end", async () => {
    const agent = await client();
    const events = await collect(agent.stream("Go", { skill: "pieces" }));
    // On v0.3's proto the official client drops `append`, so the tests of REST and gRPC look for it on the wire.
    const appends = !oldProto;
    const chunks = events.flatMap(({ artifactUpdate }) => artifactUpdate ?? []);
    expect(
      chunks.map(({ artifact, append = false, lastChunk = false }) => [artifact.parts, append, lastChunk]),
    ).toEqual([
      [[{ text: "a" }], false, false],
      [[{ text: "b" }], appends, false],
      [[{ text: "c" }], appends, true],
    ]);
    expect(stateOf(events.at(-1))).toBe("TASK_STATE_COMPLETED");
    const { artifacts } = await agent.get(events[0].task.id);
    expect(artifacts).toEqual([{ artifactId: "doc", parts: [{ text: "a" }, { text: "b" }, { text: "c" }] }]);
  });

  test("a task outlives a client that hangs up, and a snapshot plus later events is its whole output", async () => {
    const agent = await client();
    const first = agent.stream("Go", { skill: "slow" });
    const { id } = (await first.next()).value.task;
    await first.return();
    await expect.poll(async () => replyOf(await agent.get(id))).toContain("5 ");
    const events = [];
    for await (const event of agent.subscribe(id)) {
      events.push(event);
      server.release(id);
    }
    expect(replyOf(events[0].task)).toContain("5 ");
    expect([streamedText(events), stateOf(events.at(-1))]).toEqual([COUNTED, "TASK_STATE_COMPLETED"]);
  });

  test("a stream closes on a question, and a subscription stays open through the answer", async () => {
    const agent = await client();
    const asked = await collect(agent.stream("Knock", { skill: "ask" }));
    expect(stateOf(asked.at(-1))).toBe("TASK_STATE_INPUT_REQUIRED");
    const { id } = asked[0].task;
    const watching = agent.subscribe(id);
    expect(stateOf((await watching.next()).value)).toBe("TASK_STATE_INPUT_REQUIRED");
    await agent.send("Ada", { taskId: id });
    const rest = await collect(watching);
    expect([streamedText(rest), stateOf(rest.at(-1))]).toEqual(["Hello, Ada", "TASK_STATE_COMPLETED"]);
    await expect(collect(agent.subscribe(id))).rejects.toMatchObject(named("UnsupportedOperationError"));
  });
});

// The official client cannot list in v0.3, which has no such method but on REST.
test.each(WIRES.filter(({ version }) => version === "1.0"))("$binding lists tasks by page and filter", async (wire) => {
  const agent = await connect(server.url, wire, await server.newKey());
  const contextId = randomUUID();
  const done = await agent.send("One", { contextId });
  const parked = await agent.send("Two", { contextId, skill: "ask" });
  await agent.send("Elsewhere");

  const first = await agent.list({ contextId, pageSize: 1 });
  const second = await agent.list({ contextId, pageSize: 1, pageToken: first.nextPageToken, includeArtifacts: true });
  expect(first).toMatchObject({ tasks: [{ id: parked.id }], totalSize: 2, pageSize: 1 });
  expect(second).toMatchObject({ tasks: [{ id: done.id, artifacts: done.artifacts }], nextPageToken: "" });
  expect((await agent.list({ contextId, includeArtifacts: false })).tasks[1].artifacts).toBeUndefined();
  expect((await agent.list({ status: "TASK_STATE_INPUT_REQUIRED" })).tasks).toMatchObject([{ id: parked.id }]);
  expect((await agent.list({ statusTimestampAfter: "2999-01-01T00:00:00Z" })).tasks).toEqual([]);
  await expect(agent.list({ pageSize: 101 })).rejects.toThrow(/pageSize/);
});
