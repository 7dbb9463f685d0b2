// JSON-RPC 2.0 over HTTP, with SSE for streams (§9).

import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { z } from "zod";
import type { Call } from "../../agents/call.js";
import { scopeOf } from "../../agents/rights.js";
import type { NumberedEvent } from "../../engine/types.js";
import { A2AError, ERRORS, noSuchMethod } from "../../protocol/errors.js";
import { isObject } from "../../protocol/json.js";
import { Verbatim } from "../../protocol/lazy.js";
import { wholeJsonOf } from "../../protocol/lazy-json.js";
import { reader, readGetTask, readTaskId, refuseLongLists } from "../../protocol/requests.js";
import { pushConfigFromV03, sendRequestFromV03 } from "../../protocol/v03/decode.js";
import { eventToV03, pushConfigToV03, taskToV03 } from "../../protocol/v03/encode.js";
import { holdingBody } from "../bodies.js";
import type { ServerContext } from "../context.js";
import type { Dialect, RpcAnswer, RpcRequest, StreamAnswer } from "../dialects/dialect.js";
import { explain, refuse } from "../failures.js";
import { admit, authenticating } from "../http-call.js";
import { sendJson } from "../json-replies.js";
import { OPERATIONS, type Operation, type OperationName, type Streaming, type Unary } from "../operations.js";
import { versionOf } from "../service-parameters.js";
import type { Framing } from "../sse.js";

type Id = string | number | Verbatim | null;

interface JsonRpcRoute {
  url: string;
  /** Asked in order, before the standard methods. */
  dialects: readonly Dialect[];
  /** By default, the agent in the URL. */
  agentId?: string;
}

const JSON_TYPE = "application/json; charset=utf-8";
const ABOUT_A_TASK = ["tasks/get", "tasks/cancel", "tasks/resubscribe"];
const STREAMING_V03 = ["message/stream", "tasks/resubscribe"];

const isId = (id: unknown): id is string | number => typeof id === "string" || typeof id === "number";
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const PLAIN_STRING = /^"[^"\\\p{Cc}]*"$/u;

/** The id as it was sent, also with more digits than JavaScript keeps, or in a body that was refused unparsed. */
function idOf({ body, writtenId = "" }: FastifyRequest): Id {
  if (body === undefined)
    return NUMBER.test(writtenId) || PLAIN_STRING.test(writtenId) ? new Verbatim(writtenId) : null;
  const id = isObject(body) && isId(body.id) ? body.id : null;
  const inexact = typeof id === "number" && !Number.isSafeInteger(id);
  return inexact && NUMBER.test(writtenId) && Number(writtenId) === id ? new Verbatim(writtenId) : id;
}

/** A request without an id is answered too: every A2A method has a result that its caller needs. */
function readEnvelope(body: unknown): { method: string; params: unknown } {
  const invalid = (message: string): A2AError => new A2AError("INVALID_REQUEST", message);
  if (body === undefined) throw new A2AError("PARSE_ERROR", "The body is empty. Send a JSON-RPC request.");
  if (Array.isArray(body)) throw invalid("A2A has no batches. Send each request by itself.");
  if (!isObject(body)) throw invalid("Expected a JSON-RPC request, which is an object.");
  const { jsonrpc, id, method, params } = body;
  if (jsonrpc !== "2.0") throw invalid('jsonrpc: Expected "2.0"');
  if (id != null && !isId(id)) throw invalid("id: Expected a string or a number");
  if (typeof method !== "string" || method === "") throw invalid("method: Expected the name of a method");
  return { method, params };
}

function errorBody(id: Id, error: A2AError): Verbatim {
  const json = JSON.stringify({ code: ERRORS[error.reason].code, message: error.message, data: error.details() });
  return new Verbatim(`{"jsonrpc":"2.0","id":${wholeJsonOf(id)},"error":${json}}`);
}

/** A JSON-RPC error travels in a 200, but for the refusals that HTTP clients and proxies act on. */
function statusOf({ reason }: A2AError): number {
  const { code, http } = ERRORS[reason];
  return code === ERRORS.UNAVAILABLE.code || reason === "BODY_TOO_LARGE" ? http : 200;
}

function sendRpcFailure(context: ServerContext, reply: FastifyReply, thrown: unknown): void {
  const error = explain(context, thrown);
  const body = error.options.body ? JSON.stringify(error.options.body) : errorBody(idOf(reply.request), error).json;
  void refuse(reply, error, statusOf(error)).type(JSON_TYPE).send(body);
}

function framing(id: Id, { present, notification }: StreamAnswer): Framing<NumberedEvent> {
  const wrap = (value: unknown): unknown =>
    notification ? { jsonrpc: "2.0", method: notification, params: value } : { jsonrpc: "2.0", id, result: value };
  return {
    item: ({ seq, event }) =>
      present(event).map((value, index, all) => ({
        data: wrap(value),
        id: index === all.length - 1 ? seq : undefined,
      })),
    failure: (error) => errorBody(id, error),
  };
}

/** Clients of v0.3 read the answer to a streaming method only as events, so they get a refusal as one (v0.3 §3.3.1). */
function refusalAsStream({ version }: Call, { method, accept }: RpcRequest, error: unknown): StreamAnswer {
  const streams = version === "0.3" && STREAMING_V03.includes(method) && accept?.includes("text/event-stream");
  if (!streams || !(error instanceof A2AError) || statusOf(error) !== 200) throw error;
  return { stream: { taskId: "", next: () => Promise.reject(error), close() {} }, present: () => [] };
}

/** For any method but v1.0's: v0.3's own, or a dialect's. */
async function answerOlder(
  context: ServerContext,
  call: Call,
  request: RpcRequest,
  route: JsonRpcRoute,
): Promise<RpcAnswer> {
  const { method, params, versioned } = request;
  try {
    if (isStandardMethod(method)) refuseLongLists(params, context.config.limits.parts);
    // What a guest knows as a task may not be one yet.
    if (
      !versioned &&
      !call.operations &&
      ABOUT_A_TASK.includes(method) &&
      isObject(params) &&
      params.taskId === undefined
    ) {
      request.task = await context.engine.tasks.view(scopeOf(call), readTaskId(params).id);
    }
    // A dialect has its own shape of reply.
    const unshaped = call.replies ? { ...call, replies: undefined } : call;
    for (const dialect of route.dialects) {
      const answering = dialect.answer(context, unshaped, request);
      // Not awaited: a dialect's refusals stay plain JSON.
      if (answering) return answering;
    }
    return await answerStandard(context, call, request);
  } catch (error) {
    return refusalAsStream(call, request, error);
  }
}

async function serve(context: ServerContext, route: JsonRpcRoute, reply: FastifyReply): Promise<void> {
  const { body, headers, query } = reply.request as FastifyRequest<{ Querystring: RpcRequest["query"] }>;
  const { method, params } = readEnvelope(body);
  const id = idOf(reply.request);
  const named = versionOf(headers, query);
  // No version means 0.3 (§3.6.2), but v1.0's method names can mean nothing else.
  const version = named ?? (isV1Method(method) ? "1.0" : "0.3");
  const call = await admit(context, reply, version, route.agentId);
  const request: RpcRequest = { method, params, versioned: named !== undefined, accept: headers.accept, query };
  const answered = await (isV1Method(method)
    ? answerStandard(context, call, request)
    : answerOlder(context, call, request, route));
  if ("stream" in answered) context.sse.send(reply, call, answered.stream, framing(id, answered));
  else sendJson(context, reply, { jsonrpc: "2.0", id, result: answered.result });
}

export function addJsonRpcRoute(app: FastifyInstance, context: ServerContext, route: JsonRpcRoute): void {
  app.post(route.url, {
    onRequest: authenticating(context, { guests: !route.agentId }),
    errorHandler: (error, _request, reply) => sendRpcFailure(context, reply, error),
    handler(_request, reply): void {
      holdingBody(reply, serve(context, route, reply)).catch((error) => sendRpcFailure(context, reply, error));
    },
  });
}

// The standard methods of JSON-RPC: v1.0's are the operations as they stand (§9.4), and v0.3's translate to them.

type Method = (context: ServerContext, call: Call, request: RpcRequest) => Promise<RpcAnswer>;
type Translate = (params: unknown) => unknown;

const same: Translate = (params) => params;
const asItIs: StreamAnswer["present"] = (event) => [event];

function unary<Result>({ run }: Unary<Result>, toV1: Translate, fromV1: (result: Result) => unknown): Method {
  return async (context, call, { params }) => ({ result: fromV1(await run(context, call, toV1(params))) });
}

function streaming({ run, isFinal }: Streaming, toV1: Translate): Method {
  const present: StreamAnswer["present"] = (event) => [eventToV03(event, isFinal(event))];
  return async (context, call, { params }) => ({ stream: await run(context, call, toV1(params)), present });
}

const taskId = z.string().min(1);
const readTask = reader(z.object({ id: taskId }).transform(({ id }) => ({ taskId: id })));
const configId = (config: z.ZodType<string | null | undefined>): Translate =>
  reader(
    z
      .object({ id: taskId, pushNotificationConfigId: config })
      .transform(({ id, pushNotificationConfigId }) => ({ taskId: id, id: pushNotificationConfigId || id })),
  );

const getTask: Method = async (context, call, { params, task }) => ({
  result: taskToV03(
    task?.task(readGetTask(params).historyLength) ?? (await OPERATIONS.GetTask.run(context, call, params)),
  ),
});

const V03: ReadonlyMap<string, Method> = new Map(
  Object.entries({
    "message/send": unary(OPERATIONS.SendMessage, sendRequestFromV03, (result) => eventToV03(result)),
    "message/stream": streaming(OPERATIONS.SendStreamingMessage, sendRequestFromV03),
    "tasks/get": getTask,
    "tasks/cancel": unary(OPERATIONS.CancelTask, same, taskToV03),
    "tasks/resubscribe": streaming(OPERATIONS.SubscribeToTask, same),
    "tasks/pushNotificationConfig/set": unary(
      OPERATIONS.CreateTaskPushNotificationConfig,
      pushConfigFromV03,
      pushConfigToV03,
    ),
    "tasks/pushNotificationConfig/get": unary(
      OPERATIONS.GetTaskPushNotificationConfig,
      configId(z.string().nullish()),
      pushConfigToV03,
    ),
    "tasks/pushNotificationConfig/list": unary(OPERATIONS.ListTaskPushNotificationConfigs, readTask, ({ configs }) =>
      configs.map(pushConfigToV03),
    ),
    "tasks/pushNotificationConfig/delete": unary(
      OPERATIONS.DeleteTaskPushNotificationConfig,
      configId(z.string().min(1)),
      () => null,
    ),
    "agent/getAuthenticatedExtendedCard": unary(OPERATIONS.GetExtendedAgentCard, same, same),
  }),
);

const isV1Method = (method: string): method is OperationName => Object.hasOwn(OPERATIONS, method);
export const isStandardMethod = (method: string): boolean => isV1Method(method) || V03.has(method);

/** Answers in the call's version. */
export async function answerStandard(context: ServerContext, call: Call, request: RpcRequest): Promise<RpcAnswer> {
  const { method, params } = request;
  if (call.version === "1.0" && isV1Method(method)) {
    const operation: Operation = OPERATIONS[method];
    if (operation.streams) return { stream: await operation.run(context, call, params), present: asItIs };
    return { result: await operation.run(context, call, params) };
  }
  const older = call.version === "0.3" ? V03.get(method) : undefined;
  if (!older) throw noSuchMethod(method, call.version === "1.0" ? Object.keys(OPERATIONS) : V03.keys(), call.version);
  return older(context, call, request);
}
