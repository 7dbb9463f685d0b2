// What the official clients would never send, or would hide.

import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ADMIN_KEY, collect, frames, say, startErrand } from "../support/server.js";
import { contractServer, EXTENSION } from "./server.js";

const server = contractServer({ limits: { bodyBytes: 100_000 } });

const V1 = { prefix: "", parts: "parts", file: (raw) => ({ raw }), canceled: "TASK_STATE_CANCELED" };
const V03 = {
  prefix: "/v1",
  parts: "content",
  file: (fileWithBytes) => ({ file: { fileWithBytes } }),
  canceled: "TASK_STATE_CANCELLED",
};

function rest(method: string, path: string, body?: unknown, headers = {}) {
  return fetch(`${server.url}/a2a${path}`, {
    method,
    headers: { authorization: `Bearer ${ADMIN_KEY}`, "content-type": "application/json", ...headers },
    body: typeof body === "object" ? JSON.stringify(body) : (body as string | undefined),
  });
}

const bodyOf = async (response: Promise<Response>) => (await response).json();

async function refusal(pending: Promise<Response>) {
  const response = await pending;
  const { error } = await response.json();
  expect(error.code).toBe(response.status);
  return [response.status, error.details[0].reason, error.details[1]?.fieldViolations[0].field];
}

describe.each([V1, V03])("/a2a$prefix", ({ prefix, parts, file, canceled }) => {
  const message = (rest = {}) => ({ messageId: "m", role: "ROLE_USER", [parts]: [{ text: "Hi" }], ...rest });
  const send = (body, headers = {}) => rest("POST", `${prefix}/message:send`, body, headers);
  const countTasks = async () => (await bodyOf(rest("GET", `${prefix}/tasks`))).totalSize;

  test.each([
    [{ messageId: undefined }, "message.messageId"],
    [{ role: undefined }, "message.role"],
    [{ role: "wizard" }, "message.role"],
    [{ [parts]: [] }, `message.${parts}`],
    [{ [parts]: [{}] }, `message.${parts}[0]`],
    [{ [parts]: [{ text: { a: 1 } }] }, `message.${parts}[0].text`],
    [{ [parts]: [{ text: "a", ...file("AA==") }] }, `message.${parts}[0]`],
    [{ [parts]: [file("not base64!")] }, `message.${parts}[0].${prefix ? "file.fileWithBytes" : "raw"}`],
  ])("a message with %j is refused, naming %s, and makes no task", async (wrong, field) => {
    const before = await countTasks();
    expect(await refusal(send({ message: message(wrong) }))).toEqual([400, "INVALID_PARAMS", field]);
    expect(await countTasks()).toBe(before);
  });

  test("too many parts are refused before any is checked", async () => {
    const { error } = await bodyOf(send({ message: message({ [parts]: Array(1001).fill({}) }) }));
    expect(error.message).toMatch(/limits\.parts/);
  });

  test("unknown fields, enum numbers and proto names are read, and the reply has names and camelCase", async () => {
    const sent = { message_id: "m", context_id: "c", role: 1, [parts]: [{ text: "Hi", novel: 1 }], task_id: null };
    const { task } = await bodyOf(send({ message: { ...sent, novel: 1 }, novel: 1 }));
    expect(task.history).toEqual([
      { messageId: "m", contextId: "c", taskId: task.id, role: "ROLE_USER", [parts]: [{ text: "Hi" }] },
    ]);
    expect(await bodyOf(rest("GET", `${prefix}/tasks/${task.id}?history_length=0`))).not.toHaveProperty("history");
  });

  test.each([
    [{ "content-type": "application/json" }, "application/json"],
    [{ "content-type": "application/json; charset=utf-8" }, "application/json"],
    [{ "content-type": "application/a2a+json" }, "application/a2a+json"],
    [{ "content-type": "Application/A2A+JSON; charset=UTF-8" }, "application/a2a+json"],
    [{ accept: "application/a2a+json, application/json" }, "application/a2a+json"],
  ])("a caller with %j gets results and errors as %s", async (headers, type) => {
    const replies = [await send({ message: message() }, headers), await send({}, headers)];
    expect(replies.map(({ status, headers }) => [status, headers.get("content-type")])).toEqual([
      [200, type],
      [400, type],
    ]);
  });

  test.each([
    ["broken JSON", '{"message":', {}, 400, "PARSE_ERROR"],
    ["a list", "[1]", {}, 400, "INVALID_PARAMS"],
    ["null", "null", {}, 400, "INVALID_PARAMS"],
    ["nothing", undefined, {}, 400, "INVALID_PARAMS"],
    ["another media type", "<a/>", { "content-type": "text/xml" }, 400, "CONTENT_TYPE_NOT_SUPPORTED"],
    ["too many bytes", JSON.stringify("x".repeat(100_000)), {}, 413, "BODY_TOO_LARGE"],
  ])("a body of %s gets an error of the protocol", async (_, body, headers, status, reason) => {
    expect((await refusal(send(body, headers))).slice(0, 2)).toEqual([status, reason]);
  });

  test("a version is refused only if it is unknown, in a header or in the query", async () => {
    const known = prefix ? "0.3" : "1.0";
    const unknown = [400, "VERSION_NOT_SUPPORTED", undefined];
    expect(await refusal(send({ message: message() }, { "a2a-version": "7.0" }))).toEqual(unknown);
    expect(await refusal(rest("GET", `${prefix}/tasks?A2A-Version=7.0`))).toEqual(unknown);
    expect((await send({ message: message() }, { "a2a-version": `${known}.1` })).status).toBe(200);
    expect((await rest("GET", `${prefix}/tasks?A2A-Version=${known}`)).status).toBe(200);
  });

  test("refusals carry the statuses and headers that HTTP clients act on", async () => {
    const stranger = await send({}, { authorization: "" });
    expect([stranger.status, stranger.headers.get("www-authenticate")]).toEqual([401, 'Bearer realm="errand"']);
    const headers = { authorization: `Bearer ${(await server.newKey({ rateLimit: 1 })).key}` };
    await send({ message: message() }, headers);
    const limited = await send({ message: message() }, headers);
    expect(limited.status).toBe(429);
    expect(Number(limited.headers.get("retry-after"))).toBeGreaterThan(0);
    expect(await refusal(rest("GET", `/nobody${prefix}/tasks`))).toEqual([404, "NOT_FOUND", undefined]);
    expect(await refusal(rest("GET", `${prefix}/tasks/${"x".repeat(3000)}%00`))).toEqual([
      404,
      "TASK_NOT_FOUND",
      undefined,
    ]);
  });

  test("the reply names the extensions that were activated", async () => {
    const name = prefix ? "x-a2a-extensions" : "a2a-extensions";
    const response = await send({ message: message() }, { [name]: `${EXTENSION},https://example.com/other` });
    expect(response.headers.get(name)).toBe(EXTENSION);
  });

  test("the path names the task, whatever the body or the query says", async () => {
    const [named, bystander] = [await server.send("", { skill: "ask" }), await server.send("", { skill: "ask" })];
    const path = `${prefix}/tasks/${named.id}:cancel?id=${bystander.id}`;
    expect(await bodyOf(rest("POST", path, { id: bystander.id }))).toMatchObject({
      id: named.id,
      status: { state: canceled },
    });
    const { tasks } = await bodyOf(rest("GET", `${prefix}/tasks?status=${canceled}&contextId=${named.contextId}`));
    expect(tasks).toMatchObject([{ id: named.id }]);
    expect(await server.get(bystander.id)).toEqual(bystander);
    expect(await refusal(rest("GET", `${prefix}/tasks?includeArtifacts=yes`))).toEqual([
      400,
      "INVALID_PARAMS",
      "includeArtifacts",
    ]);
  });

  test.each(["GET", "POST"])("%s subscribes, and Last-Event-ID resumes after the task has ended", async (method) => {
    const { id } = await server.send("Knock", { skill: "ask" });
    const subscribe = (headers = {}) => rest(method, `${prefix}/tasks/${id}:subscribe`, undefined, headers);
    const response = await subscribe();
    expect(response.headers.get("content-type")).toBe("text/event-stream");
    await server.send("Ada", { taskId: id });
    const [snapshot, ...later] = await collect(frames(response));
    expect(snapshot.data.task.status.state).toBe("TASK_STATE_INPUT_REQUIRED");
    expect(later.at(-1)?.data.statusUpdate.status.state).toBe("TASK_STATE_COMPLETED");
    expect(await collect(frames(await subscribe({ "last-event-id": snapshot.id })))).toEqual(later);
  });
});

test("an error is a google.rpc.Status, to which v0.3 adds the fields that its clients read", async () => {
  const message = "Task not found: gone";
  const info = { reason: "TASK_NOT_FOUND", domain: "a2a-protocol.org", metadata: { taskId: "gone" } };
  const details = [{ "@type": "type.googleapis.com/google.rpc.ErrorInfo", ...info }];
  const error = { code: 404, status: "NOT_FOUND", message, details };
  expect(await bodyOf(rest("GET", "/tasks/gone"))).toEqual({ error });
  expect(await bodyOf(rest("GET", "/v1/tasks/gone"))).toEqual({
    error,
    code: -32001,
    message,
    type: "TaskNotFoundError",
  });
});

test("v0.3 marks the chunks that append, and only the last event of a stream as final", async () => {
  const body = { request: { messageId: "m", role: 1, content: [{ text: "Hi" }] }, metadata: { skill: "pieces" } };
  const events = await collect(frames(await rest("POST", "/v1/message:stream", body)));
  const finals = events.filter(({ data }) => data.statusUpdate?.final);
  expect(finals).toEqual([events.at(-1)]);
  const chunks = events.flatMap(({ data }) => data.artifactUpdate ?? []);
  expect(chunks.map(({ append = false }) => append)).toEqual([false, true, true]);
});

test("v0.3 reads the fields that its proto gained later, and a push config in either of its places", async () => {
  const content = [{ file: { file_with_uri: "https://example.com/a", name: "a.txt" }, metadata: { page_no: 1 } }];
  const { task } = await bodyOf(rest("POST", "/v1/message:send", { message: { messageId: "m", role: 1, content } }));
  expect(server.seen.get(task.id).message.parts).toEqual([
    { url: "https://example.com/a", filename: "a.txt", metadata: { page_no: 1 } },
  ]);

  const { id } = await server.send("Knock", { skill: "ask" });
  const path = `/v1/tasks/${id}/pushNotificationConfigs`;
  const config = { pushNotificationConfig: { url: `${server.url}/hook` } };
  await rest("POST", `${path}?configId=whole`, config);
  await rest("POST", path, { config_id: "wrapped", config });
  const { configs } = await bodyOf(rest("GET", path));
  expect(configs.map(({ name }) => `/v1/${name}`)).toEqual([`${path}/whole`, `${path}/wrapped`]);
  expect(await refusal(rest("POST", path, {}))).toEqual([400, "INVALID_PARAMS", "pushNotificationConfig"]);
});

test("an open server takes no call that a web page of another origin makes", async () => {
  const { url } = await startErrand({ apiKey: undefined, skills: { echo: (task) => task.text }, defaultSkill: "echo" });
  const post = (headers = {}) =>
    fetch(`${url}/a2a/message:send`, {
      method: "POST",
      headers: { "content-type": "application/json", ...headers },
      body: JSON.stringify(say("Hi")),
    });
  expect([(await post()).status, (await post({ origin: "https://example.com" })).status]).toEqual([200, 403]);
});

test("a silent stream gets a comment every 15 seconds", async () => {
  const own = await startErrand({ skills: { ask: async (_, ctx) => (await ctx.ask("Well?")).text } });
  const { id } = await own.send("Hi", { skill: "ask" });
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  const response = await fetch(`${own.url}/a2a/tasks/${id}:subscribe`, { headers: { "x-api-key": ADMIN_KEY } });
  vi.advanceTimersByTime(60_000);
  await own.call("CancelTask", { id });
  expect((await response.text()).match(/^:/gm)).toHaveLength(4);
});
