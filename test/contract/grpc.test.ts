// What the official clients would never send, or would hide.

import { once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import { SendMessageRequest } from "@a2a-js/sdk";
import { LegacyA2AService } from "@a2a-js/sdk/compat/v0_3/server/grpc";
import { decodeErrorInfo, decodeStatus } from "@a2a-js/sdk/errors/grpc";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { Client, credentials, Metadata, status } from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ADMIN_KEY, collect, replyOf, say, startErrand } from "../support/server.js";
import { contractServer, EXTENSION } from "./server.js";
import { COUNTED } from "./skills.js";

const server = contractServer({ limits: { bodyBytes: 100_000 } });

function dial(address = server.grpc as string, options = {}) {
  const client = new Client(address, credentials.createInsecure(), options);
  onTestFinished(() => client.close());
  return client;
}

function metadataOf(headers: object) {
  const metadata = new Metadata();
  for (const [name, values] of Object.entries({ authorization: `Bearer ${ADMIN_KEY}`, ...headers })) {
    for (const value of [values].flat()) metadata.add(name, value);
  }
  return metadata;
}

/** Takes the request as a message or as its bytes. */
function unary(method, request, headers = {}, client = dial()) {
  const serialize = (value) => (Buffer.isBuffer(value) ? value : method.requestSerialize(value));
  return new Promise((resolve) => {
    let echoed = {};
    client
      .makeUnaryRequest(
        method.path,
        serialize,
        method.responseDeserialize,
        request,
        metadataOf(headers),
        (error, reply) => resolve({ code: status.OK, reply, echoed, ...error }),
      )
      .on("metadata", (metadata) => {
        echoed = metadata.getMap();
      });
  });
}

const stream = (method, request, client = dial()) =>
  client.makeServerStreamRequest(
    method.path,
    method.requestSerialize,
    method.responseDeserialize,
    request,
    metadataOf({}),
  );

/** A reader at the first field of the first field of a detail. */
function inside(detail: Uint8Array) {
  const outer = new BinaryReader(detail);
  outer.tag();
  const inner = new BinaryReader(outer.bytes());
  inner.tag();
  return inner;
}

function detailsOf({ code, details: message, metadata }) {
  const decoded = decodeStatus(metadata.get("grpc-status-details-bin")[0]);
  expect(decoded).toMatchObject({ code, message });
  const byType = Object.fromEntries(decoded.details.map(({ typeUrl, value }) => [typeUrl.split(".").at(-1), value]));
  return {
    code,
    ...decodeErrorInfo(Buffer.from(byType.ErrorInfo)),
    field: byType.BadRequest && inside(byType.BadRequest).string(),
    retryAfter: byType.RetryInfo && inside(byType.RetryInfo).uint32(),
  };
}

const V1 = {
  version: "1.0",
  service: A2AService,
  parts: "parts",
  task: (id: string) => ({ id, tenant: "" }),
  request(text: string, { skill, ...wrong }: Record<string, unknown> = {}) {
    const request = SendMessageRequest.fromJSON(say(text, { skill }));
    return { ...request, message: { ...request.message, ...wrong } };
  },
};

const V03 = {
  version: "0.3",
  service: LegacyA2AService,
  parts: "content",
  task: (id: string) => ({ name: `tasks/${id}`, historyLength: 0 }),
  request(text: string, { skill, ...wrong }: Record<string, unknown> = {}) {
    const content = [{ part: { $case: "text", value: text } }];
    const request = { messageId: "m", contextId: "", taskId: "", role: 1, content, extensions: [], ...wrong };
    return { request, metadata: { skill } };
  },
};

describe.each([V1, V03])("gRPC $version", ({ version, service, parts, task, request }) => {
  const send = (message, headers = {}) => unary(service.sendMessage, message, headers);

  test.each([
    [{ messageId: "" }, "message.messageId"],
    [{ role: 0 }, "message.role"],
    [{ role: 9 }, "message.role"],
    [{ [parts]: [] }, `message.${parts}`],
    [{ [parts]: [{ filename: "", mediaType: "" }] }, `message.${parts}[0]`],
  ])("a message with %j is refused, naming %s, and makes no task", async (wrong, field) => {
    const before = await server.call("ListTasks", {});
    const details = detailsOf(await send(request("Hi", wrong)));
    expect(details).toMatchObject({ code: status.INVALID_ARGUMENT, reason: "INVALID_PARAMS", field });
    expect(await server.call("ListTasks", {})).toEqual(before);
  });

  test("an unknown field is skipped, and bytes that are no message are refused", async () => {
    const bytes = service.sendMessage.requestSerialize(request("Hi"));
    const field15 = Buffer.from([15 << 3, 1]);
    expect((await send(Buffer.concat([bytes, field15]))).code).toBe(status.OK);
    expect(detailsOf(await send(bytes.subarray(0, 9)))).toMatchObject({
      code: status.INVALID_ARGUMENT,
      reason: "PARSE_ERROR",
    });
    expect(detailsOf(await send(Buffer.alloc(0)))).toMatchObject({ field: "message" });
  });

  test("too many parts are refused before any is decoded", async () => {
    const brokenPart = Buffer.from([(5 << 3) | WireType.LengthDelimited, 1, 0xff]);
    const message = new BinaryWriter().tag(version === "1.0" ? 2 : 1, WireType.LengthDelimited);
    const bytes = message.bytes(Buffer.concat(Array(1001).fill(brokenPart))).finish();
    expect((await send(Buffer.from(bytes))).details).toMatch(/limits\.parts/);
  });

  test("a message past limits.bodyBytes is refused", async () => {
    expect(await send(request("x".repeat(100_000)))).toMatchObject({
      code: status.RESOURCE_EXHAUSTED,
      details: expect.stringContaining("100000"),
    });
  });

  test("an error has its status and its ErrorInfo, and fits in the trailers whatever it quotes", async () => {
    expect(detailsOf(await unary(service.getTask, task("gone")))).toMatchObject({
      code: status.NOT_FOUND,
      reason: "TASK_NOT_FOUND",
      domain: "a2a-protocol.org",
      metadata: { taskId: "gone" },
    });
    const long = await unary(service.getTask, task(`x${"👋".repeat(20_000)}`));
    expect(detailsOf(long).reason).toBe("TASK_NOT_FOUND");
    expect(encodeURI(long.details).length + long.metadata.get("grpc-status-details-bin")[0].length).toBeLessThan(6000);
  });

  test("a version is refused only if it is unknown", async () => {
    const details = detailsOf(await send(request("Hi"), { "a2a-version": "7.0" }));
    expect(details).toMatchObject({ code: status.FAILED_PRECONDITION, reason: "VERSION_NOT_SUPPORTED" });
    expect((await send(request("Hi"), { "a2a-version": `${version}.1` })).code).toBe(status.OK);
  });

  test("a key past its rate limit is told when to come back", async () => {
    const headers = { authorization: `Bearer ${(await server.newKey({ rateLimit: 1 })).key}` };
    await send(request("One"), headers);
    const { code, retryAfter } = detailsOf(await send(request("Two"), headers));
    expect(code).toBe(status.RESOURCE_EXHAUSTED);
    expect(retryAfter).toBeGreaterThan(0);
  });

  test("extensions may come as repeated metadata, and the reply names those that were activated", async () => {
    const { echoed } = await send(request("Hi"), { "a2a-extensions": ["https://example.com/other", EXTENSION] });
    expect(echoed["a2a-extensions"]).toBe(EXTENSION);
  });

  test("an unknown tenant is not found", async () => {
    expect(await send(request("Hi"), { tenant: "nobody" })).toMatchObject({
      code: status.NOT_FOUND,
      details: expect.stringContaining('no agent "nobody"'),
    });
  });

  test("a stranger is turned away before sending a message", async () => {
    const session = connectHttp2(`http://${server.grpc}`);
    onTestFinished(() => session.destroy());
    const headers = { ":method": "POST", ":path": service.sendMessage.path, "content-type": "application/grpc" };
    const [answer] = await once(session.request(headers), "response");
    expect(answer["grpc-status"]).toBe(String(status.UNAUTHENTICATED));
  });

  test("a caller that gives up its wait leaves the task to finish", async () => {
    const { path, requestSerialize, responseDeserialize } = service.sendMessage;
    const contextId = `impatient-${version}`;
    const sent = request("Go", { skill: "slow", contextId });
    const call = dial().makeUnaryRequest(path, requestSerialize, responseDeserialize, sent, metadataOf({}), () => {});
    const find = async () => (await server.call("ListTasks", { contextId, includeArtifacts: true })).tasks[0];
    await expect.poll(find).toBeDefined();
    call.cancel();
    await once(call, "status");
    server.release((await find()).id);
    await expect.poll(async () => replyOf(await find())).toBe(COUNTED);
  });

  test("text that protobuf cannot hold is mended, and does not fail the call", async () => {
    const { id } = await server.send("half \ud83d");
    const { reply } = await unary(service.getTask, task(id));
    const [part] = reply.artifacts[0].parts;
    expect((part.content ?? part.part).value).toBe("half \ufffd");
  });

  test("a reader that stalls is not read ahead for, and then misses nothing", async () => {
    const [chunk, chunks] = ["x".repeat(50_000), 100];
    const flood = async (_, ctx) => {
      for (let n = 0; n < chunks; n++) await ctx.artifact({ artifactId: String(n), parts: [{ text: chunk }] });
    };
    const own = await startErrand({ grpcPort: 0, skills: { flood }, defaultSkill: "flood" });
    const { engine } = own.host;
    const open = engine.stream.bind(engine);
    let readToEnd = false;
    vi.spyOn(engine, "stream").mockImplementation(async (...args) => {
      const source = await open(...args);
      const next = async () => {
        const events = await source.next();
        readToEnd = !events;
        return events;
      };
      return { taskId: source.taskId, close: () => source.close(), next };
    });
    const call = stream(service.sendStreamingMessage, request("Go"), dial(own.grpc));
    await expect.poll(async () => (await own.call("ListTasks", { status: "TASK_STATE_COMPLETED" })).totalSize).toBe(1);
    expect(readToEnd).toBe(false);
    const ids = (await collect(call)).flatMap(({ payload }) => payload.value.artifact?.artifactId ?? []);
    expect(ids).toEqual(Array.from({ length: chunks }, (_, n) => String(n)));
    expect(readToEnd).toBe(true);
  });
});

test("v0.3 marks the chunks that append", async () => {
  const events = await collect(stream(LegacyA2AService.sendStreamingMessage, V03.request("", { skill: "pieces" })));
  expect(events.flatMap(({ payload }) => payload.value.append ?? [])).toEqual([false, true, true]);
});

test("v0.3 marks the last event of a stream as final, and refuses a name that is no task's", async () => {
  const events = await collect(stream(LegacyA2AService.sendStreamingMessage, V03.request("Hi", { skill: "ask" })));
  expect(events.filter(({ payload }) => payload.value.final)).toEqual([events.at(-1)]);
  const refused = await unary(LegacyA2AService.cancelTask, { name: events[0].payload.value.id });
  expect(detailsOf(refused)).toMatchObject({ code: status.INVALID_ARGUMENT, field: "name" });
});

test("an open server takes no call that a proxy has passed on", async () => {
  const own = await startErrand({ apiKey: undefined, grpcPort: 0, skills: { echo: () => "Hi" }, defaultSkill: "echo" });
  const code = async (headers = {}, options = {}) =>
    (await unary(A2AService.sendMessage, V1.request("Hi"), headers, dial(own.grpc, options))).code;
  expect(await code()).toBe(status.OK);
  expect(await code({ "x-forwarded-for": "192.0.2.1" })).toBe(status.PERMISSION_DENIED);
  expect(await code({}, { "grpc.default_authority": "agents.example.com" })).toBe(status.PERMISSION_DENIED);
});

test("a port that is in use is named, with the flag that changes it", async () => {
  const grpcPort = Number(server.grpc?.split(":")[1]);
  await expect(startErrand({ grpcPort })).rejects.toThrow(
    `port ${grpcPort} of 127.0.0.1: it is in use. Choose another with --grpc-port.`,
  );
});

test("metadata that nests deeper than the stack is refused", async () => {
  const wrap = (field: number, bytes: Uint8Array) =>
    new BinaryWriter().tag(field, WireType.LengthDelimited).bytes(bytes).finish();
  let value = new Uint8Array();
  for (let depth = 0; depth < 8000; depth++) value = wrap(6, wrap(1, value));
  const metadata = wrap(4, wrap(1, Buffer.concat([wrap(1, Buffer.from("deep")), wrap(2, value)])));
  const bytes = Buffer.concat([A2AService.sendMessage.requestSerialize(V1.request("Hi")), metadata]);
  expect((await unary(A2AService.sendMessage, bytes)).code).toBe(status.INVALID_ARGUMENT);
});

test("a silent connection is pinged", async () => {
  const own = await startErrand({ grpcPort: 0 });
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const session = connectHttp2(`http://${own.grpc}`);
  onTestFinished(() => session.destroy());
  await once(session, "remoteSettings");
  vi.advanceTimersByTime(15_000);
  expect(await once(session, "ping")).toEqual([expect.any(Buffer)]);
});

test("the addresses in the extended card come from publicUrl", async () => {
  const own = await startErrand({ grpcPort: 0, publicUrl: "https://agents.example.com/errand" });
  const { reply } = await unary(A2AService.getExtendedAgentCard, { tenant: "" }, {}, dial(own.grpc));
  expect(new Set(reply.supportedInterfaces.map(({ url }) => url))).toEqual(
    new Set(["https://agents.example.com/errand/a2a", `agents.example.com:${own.grpc?.split(":")[1]}`]),
  );
});
