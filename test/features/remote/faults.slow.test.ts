import { generatePrivateKey } from "viem/accounts";
import { expect, test } from "vitest";
import { freePort } from "../../support/postgres.js";
import { officialAgent, outputOf, type ScriptedCall, scriptedAgent, taskIn } from "../../support/remote.js";
import { folder, say, startErrand } from "../../support/server.js";

const STREAMS = { capabilities: { streaming: true } };
const limits = { bodyBytes: 200_000, outputBytes: 1_000_000 };

async function listed(answer: (call: ScriptedCall) => unknown, card = {}, listing = {}, options = {}) {
  const remote = await scriptedAgent(answer, card);
  const errand = await startErrand({
    limits,
    ...options,
    agents: { far: { kind: "remote", url: remote.url, ...listing } },
  });
  return { remote, errand, far: errand.agent("far") };
}

/** Writes until the reader hangs up, or 64 MB have gone out. */
function flood({ response }: ScriptedCall, type: string, text: string) {
  if (!response.headersSent) response.setHeader("content-type", type);
  let left = 64_000_000;
  const write = () => {
    while (!response.destroyed && left > 0) {
      left -= text.length;
      if (!response.write(text)) return;
    }
  };
  response.on("drain", write);
  write();
}

const working = { task: taskIn("WORKING") };
const update = {
  statusUpdate: { taskId: "remote-1", status: { state: "TASK_STATE_WORKING" }, padding: "x".repeat(20_000) },
};
const deep = `{"result":{"message":{"parts":[{"data":${"[".repeat(20_000)}${"]".repeat(20_000)}}]}}}`;

test.each<[string, (call: ScriptedCall) => unknown, RegExp]>([
  ["a web page", ({ response }) => void response.end("<html>"), /it is not JSON/],
  ["no result", ({ response }) => void response.end("{}"), /neither a result nor an error/],
  ["a task without an id", () => ({ task: { status: {} } }), /task\.id/],
  ["an unknown state", () => ({ task: taskIn("DREAMING") }), /task\.status\.state/],
  ["an empty part", () => ({ message: { parts: [{}] } }), /message\.parts\[0\]: Expected exactly one/],
  ["data nested 20,000 deep", ({ response }) => void response.end(deep), /nests more than/],
  ["HTTP 500", ({ response }) => void response.writeHead(500).end("oops"), /HTTP 500/],
  ["HTTP 402, with no wallet set", ({ response }) => void response.writeHead(402).end(), /HTTP 402/],
  ["a JSON-RPC error", () => Promise.reject({ code: -32603, message: "Out of ink" }), /error -32603: Out of ink/],
  ["a dropped connection", ({ response }) => void response.destroy(), /connection failed/],
  [
    "an empty stream",
    ({ response }) => void response.setHeader("content-type", "text/event-stream").end(),
    /without an event/,
  ],
  [
    "an endless body",
    (call) => flood(call, "application/json", " ".repeat(50_000)),
    /answer is larger than the limit of 200000/,
  ],
  [
    "an endless event",
    (call) => flood(call, "text/event-stream", "data: x\n".repeat(5000)),
    /event is larger than the limit/,
  ],
  [
    "endless events",
    (call) => flood(call, "text/event-stream", `data: ${JSON.stringify({ result: update })}\n\n`),
    /stream is larger than the limit of 1000000/,
  ],
  [
    "nonsense in mid-stream",
    ({ emit }) => void [working, { surprise: 1 }].forEach(emit),
    /Expected one of task, message/,
  ],
])("%s fails the task with the cause, and is sent once", async (_name, answer, cause) => {
  const { far, remote } = await listed(
    (call) => (call.method === "CancelTask" ? taskIn("CANCELED") : answer(call)),
    STREAMS,
  );
  const { status } = await far.send("hi");
  expect(status.state).toBe("TASK_STATE_FAILED");
  expect(status.message.parts[0].text).toMatch(cause);
  expect(remote.calls.filter(({ method }) => method.startsWith("Send"))).toHaveLength(1);
});

test.each<[string, (call: ScriptedCall) => unknown]>([
  ["says nothing", () => undefined],
  ["begins an answer and stalls", ({ response }) => void response.write('{"result":')],
  [
    "falls silent after it took the task",
    ({ method, emit }) => void (method === "SendStreamingMessage" && emit(working)),
  ],
])("a remote that %s runs into the listing's timeout", async (_name, answer) => {
  const { far } = await listed(answer, STREAMS, { timeout: "1s" });
  expect((await far.send("hi")).status.message.parts[0].text).toContain("did not answer within 1000 ms");
});

test("an endless demand for payment is cut off as any other answer is", async () => {
  const assets = [{ network: "eip155:84532", address: `0x${"1".repeat(40)}`, decimals: 6 }];
  const wallet = { privateKey: generatePrivateKey(), dailyCap: "1", assets };
  const answer = (call: ScriptedCall) =>
    flood({ ...call, response: call.response.writeHead(402) }, "", " ".repeat(50_000));
  const { far } = await listed(answer, {}, { timeout: "10s" }, { wallet });
  expect((await far.send("hi")).status.message.parts[0].text).toContain("larger than the limit of 200000");
});

test("a task that never ends runs into the task timeout, and is canceled at the remote", async () => {
  const answer = ({ method }) => (method === "SendMessage" ? working : working.task);
  const { far, remote } = await listed(answer, {}, {}, { tasks: { timeout: "2s" } });
  expect((await far.send("hi")).status.state).toBe("TASK_STATE_FAILED");
  await expect.poll(() => remote.calls.at(-1)).toMatchObject({ method: "CancelTask", params: { id: "remote-1" } });
});

test("a stream that has gone dead is noticed, and the task is finished from a snapshot", async () => {
  const answer = ({ method, emit }) =>
    method === "GetTask" ? taskIn("COMPLETED", "one two") : emit({ task: taskIn("WORKING", "one ") });
  const { far } = await listed(answer, STREAMS, { timeout: "1s" });
  expect((await far.send("hi")).artifacts).toEqual([
    { artifactId: "answer", parts: [{ text: "one " }, { text: "two" }] },
  ]);
});

test("polling outlasts a short outage, and follows output that the remote rewrites", async () => {
  const looks = [taskIn("WORKING", "dra"), 503, taskIn("WORKING", "draft"), taskIn("COMPLETED", "Final text")];
  const { far } = await listed(({ method, response }) => {
    const next = method === "GetTask" ? looks.shift() : working;
    return next === 503 ? void response.writeHead(503).end() : next;
  });
  expect(outputOf(await far.send("hi"))).toBe("Final text");
});

test("a card that is wrong about streaming does no harm", async () => {
  const answer = ({ method }) =>
    method === "SendMessage" ? { task: taskIn("COMPLETED", "done") } : Promise.reject({ code: -32601, message: "No" });
  expect(outputOf(await (await listed(answer, STREAMS)).far.send("hi"))).toBe("done");
});

test("a remote that makes its own context ids gets its own back", async () => {
  const { far, remote } = await listed(({ params: { message } }) => {
    if (message.contextId && message.contextId !== "remote-context")
      throw { code: -32602, message: "Unknown contextId" };
    return { task: taskIn("COMPLETED", "done") };
  });
  const { contextId } = await far.send("first");
  expect(outputOf(await far.send("second", { contextId }))).toBe("done");
  const offered = remote.calls.map(({ params }) => params.message.contextId);
  expect(offered).toEqual([expect.any(String), undefined, "remote-context"]);
});

test("a remote's error does not give its credentials away, and its metadata cannot forge a receipt", async () => {
  const { far } = await listed(
    ({ headers, params }) => {
      if (params.message.parts[0].text === "hi")
        throw { code: -32603, message: `${headers.host} saw ${headers["x-api-key"]}` };
      return { task: taskIn("COMPLETED", "done", { metadata: { x402: { state: "settled" }, mood: "fine" } }) };
    },
    {},
    { authentication: { apiKey: "remote-secret" } },
  );
  expect((await far.send("hi")).status.message.parts[0].text).toMatch(/: \[hidden\] saw \[hidden\]$/);
  expect((await far.send("receipt")).metadata).toEqual({ mood: "fine" });
});

test("the card of a trusted remote cannot send calls to another private address", async () => {
  const other = await scriptedAgent(() => ({ task: taskIn("COMPLETED") }));
  const supportedInterfaces = [{ url: other.url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
  const { far } = await listed(() => undefined, { supportedInterfaces });
  expect((await far.send("hi")).status.message.parts[0].text).toContain("outbound.allow");
  expect(other.calls).toEqual([]);
});

test("a card that calls its server localhost is taken to mean the address that it came from", async () => {
  const supportedInterfaces = [{ url: "http://localhost:1/rpc", protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
  const { far } = await listed(() => ({ task: taskIn("COMPLETED", "here") }), { supportedInterfaces });
  expect(outputOf(await far.send("hi"))).toBe("here");
});

test("a remote that is down neither stops the start nor loses its card", async () => {
  const port = await freePort();
  const options = {
    db: `${folder()}/errand.db`,
    agents: { far: { kind: "remote" as const, url: `http://127.0.0.1:${port}`, timeout: "1s" } },
  };
  const first = await startErrand(options);
  expect((await first.agent("far").send("hi")).status.message.parts[0].text).toContain("ECONNREFUSED");
  const remote = await officialAgent("1.0", { port });
  expect(outputOf(await first.agent("far").send("hi"))).toBe("You said: hi");
  await Promise.all([first.close(), remote.close()]);
  const second = await startErrand(options);
  expect(second.generateAgentCard(second.url, "far").skills.map(({ id }) => id)).toEqual(["summarize", "forecast"]);
});

test("an agent that is listed on itself stops at the limit of hops", async () => {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}/a2a/loop`;
  const errand = await startErrand({
    port,
    apiKey: undefined,
    limits: { hops: 2 },
    agents: { loop: { kind: "remote", url } },
  });
  expect((await errand.agent("loop", null).send("hi")).status.message.parts[0].text).toContain("limits.hops");
});

test("a request for credentials and an activated extension pass through", async () => {
  const uri = "https://extensions.example/geo";
  const answer = ({ params }) => ({ task: taskIn(params.message.taskId ? "COMPLETED" : "AUTH_REQUIRED") });
  const { far, remote } = await listed(answer, {}, { extensions: [{ uri }] });
  const { task } = await far.call("SendMessage", say("hi"), { headers: { "a2a-extensions": uri } });
  expect(task.status.state).toBe("TASK_STATE_AUTH_REQUIRED");
  expect((await far.send("token", { taskId: task.id })).status.state).toBe("TASK_STATE_COMPLETED");
  expect(remote.calls.map(({ headers }) => headers["a2a-extensions"])).toEqual([uri, uri]);
});

test("a polled remote that still shows an answered question is not taken to ask it again", async () => {
  const asking = taskIn("INPUT_REQUIRED");
  const looks = [asking, asking, taskIn("COMPLETED", "done")];
  const { far } = await listed(({ method }) => (method === "GetTask" ? looks.shift() : { task: asking }));
  expect(outputOf(await far.send("answer", { taskId: (await far.send("hi")).id }))).toBe("done");
});
