// JSON-RPC 2.0 over HTTP, with SSE for streams (§9).

import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import type { Call } from "../../agents/call.js";
import { scopeOf } from "../../agents/dispatcher.js";
import type { NumberedEvent } from "../../engine/types.js";
import { A2AError, ERRORS } from "../../protocol/errors.js";
import { isObject } from "../../protocol/json.js";
import { readTaskId } from "../../protocol/requests.js";
import type { ServerContext } from "../context.js";
import type { Dialect, RpcAnswer, RpcRequest, StreamAnswer } from "../dialects/dialect.js";
import { explain, refuse } from "../failures.js";
import { admit, agentIdOf, authenticating } from "../http-call.js";
import { versionOf } from "../service-parameters.js";
import { type Framing, sseError, sseEvent } from "../sse.js";
import { answerStandard, isV1Method } from "./jsonrpc-methods.js";

type Id = string | number | null;

export interface JsonRpcRoute {
  url: string;
  /** Asked in order, before the standard methods. */
  dialects: readonly Dialect[];
  /** By default, the agent in the URL. */
  agentId?(request: FastifyRequest): string;
}

const JSON_TYPE = "application/json; charset=utf-8";
const ABOUT_A_TASK = ["tasks/get", "tasks/cancel", "tasks/resubscribe"];

const isId = (id: unknown): id is string | number => typeof id === "string" || typeof id === "number";
const idOf = (body: unknown): Id => (isObject(body) && isId(body.id) ? body.id : null);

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

function errorBody(id: Id, error: A2AError): unknown {
  const { code } = ERRORS[error.reason];
  return { jsonrpc: "2.0", id, error: { code, message: error.message, data: error.details() } };
}

/** A JSON-RPC error travels in a 200, but for the refusals that HTTP clients and proxies act on. */
export function sendRpcFailure(context: ServerContext, reply: FastifyReply, thrown: unknown): void {
  const error = explain(context, thrown);
  const { code, http } = ERRORS[error.reason];
  const status = code === ERRORS.UNAVAILABLE.code || error.reason === "BODY_TOO_LARGE" ? http : 200;
  const body = JSON.stringify(errorBody(idOf(reply.request.body), error));
  void refuse(reply, error, status).type(JSON_TYPE).send(body);
}

function framing(id: Id, { present, notification }: StreamAnswer): Framing<NumberedEvent> {
  const wrap = (value: unknown): unknown =>
    notification ? { jsonrpc: "2.0", method: notification, params: value } : { jsonrpc: "2.0", id, result: value };
  return {
    item: ({ seq, event }) =>
      present(event)
        .map((value, index, all) => sseEvent(wrap(value), index === all.length - 1 ? seq : undefined))
        .join(""),
    failure: (error) => sseError(errorBody(id, error)),
  };
}

function answer(context: ServerContext, call: Call, request: RpcRequest, route: JsonRpcRoute): Promise<RpcAnswer> {
  if (!isV1Method(request.method)) {
    for (const dialect of route.dialects) {
      const answering = dialect.answer(context, call, request);
      if (answering) return answering;
    }
  }
  return answerStandard(context, call, request);
}

async function serve(context: ServerContext, route: JsonRpcRoute, reply: FastifyReply): Promise<void> {
  const { body, headers, query } = reply.request as FastifyRequest<{ Querystring: RpcRequest["query"] }>;
  const { method, params } = readEnvelope(body);
  const named = versionOf(headers, query);
  // No version means 0.3 (§3.6.2), but v1.0's method names can mean nothing else.
  const version = named ?? (isV1Method(method) ? "1.0" : "0.3");
  const call = await admit(context, reply, version, (route.agentId ?? agentIdOf)(reply.request));
  const request: RpcRequest = { method, params, versioned: named !== undefined, accept: headers.accept, query };
  if (!named && ABOUT_A_TASK.includes(method) && isObject(params) && params.taskId === undefined) {
    request.task = await context.engine.tasks.read(scopeOf(call), readTaskId(params).id);
  }
  const answered = await answer(context, call, request, route);
  if ("stream" in answered) context.sse.send(reply, answered.stream, framing(idOf(body), answered));
  else void reply.type(JSON_TYPE).send(JSON.stringify({ jsonrpc: "2.0", id: idOf(body), result: answered.result }));
}

export function addJsonRpcRoute(app: FastifyInstance, context: ServerContext, route: JsonRpcRoute): void {
  app.post(route.url, {
    onRequest: authenticating(context),
    errorHandler: (error, _request, reply) => sendRpcFailure(context, reply, error),
    handler(_request, reply): void {
      serve(context, route, reply).catch((error) => sendRpcFailure(context, reply, error));
    },
  });
}
