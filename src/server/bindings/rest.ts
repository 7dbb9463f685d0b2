// HTTP+JSON (§11), under each agent's URL. v0.3 has the same routes beneath `/v1`.

import type { FastifyInstance, FastifyReply, FastifyRequest, HTTPMethods } from "fastify";
import type { NumberedEvent } from "../../engine/types.js";
import { type A2AError, ERRORS, invalidField } from "../../protocol/errors.js";
import { isObject } from "../../protocol/json.js";
import { jsonOf } from "../../protocol/lazy-json.js";
import { refuseLongLists } from "../../protocol/requests.js";
import type { Metadata, ProtocolVersion } from "../../protocol/types.js";
import { holdingBody } from "../bodies.js";
import type { ServerContext } from "../context.js";
import { explain, refuse, statusBody } from "../failures.js";
import { AGENT_PATHS, admit, authenticating } from "../http-call.js";
import { sendLazily } from "../json-replies.js";
import { OPERATIONS, type Operation, type OperationName } from "../operations.js";
import { versionOf } from "../service-parameters.js";
import { IN_V03, type Translation, UNCHANGED } from "./proto-v03.js";

type Route = [methods: HTTPMethods[], path: string, operation: OperationName];

interface Endpoint {
  version: ProtocolVersion;
  operation: Operation;
  translation: Translation;
}

// In Fastify's paths `::` is a colon. Each parameter has the name of the request's field that it fills.
const ROUTES: readonly Route[] = [
  [["POST"], "/message::send", "SendMessage"],
  [["POST"], "/message::stream", "SendStreamingMessage"],
  [["GET"], "/tasks", "ListTasks"],
  [["GET"], "/tasks/:id", "GetTask"],
  [["POST"], "/tasks/:id(^[^:]+)::cancel", "CancelTask"],
  // §11.3.2 says POST, and the proto says GET.
  [["GET", "POST"], "/tasks/:id(^[^:]+)::subscribe", "SubscribeToTask"],
  [["POST"], "/tasks/:taskId/pushNotificationConfigs", "CreateTaskPushNotificationConfig"],
  [["GET"], "/tasks/:taskId/pushNotificationConfigs", "ListTaskPushNotificationConfigs"],
  [["GET"], "/tasks/:taskId/pushNotificationConfigs/:id", "GetTaskPushNotificationConfig"],
  [["DELETE"], "/tasks/:taskId/pushNotificationConfigs/:id", "DeleteTaskPushNotificationConfig"],
];

const VERSIONS = [
  { version: "1.0", prefix: "", card: "/extendedAgentCard" },
  { version: "0.3", prefix: "/v1", card: "/card" },
] as const;

const A2A_JSON = /application\/a2a\+json/i;
const QUERY_FLAGS = ["includeArtifacts", "include_artifacts"];

function sendBody(context: ServerContext, reply: FastifyReply, body: unknown): void {
  const { accept, "content-type": sent } = reply.request.headers;
  const type = A2A_JSON.test(`${accept},${sent}`) ? "application/a2a+json" : "application/json";
  const json = jsonOf(body);
  // As bytes, or Fastify would add a charset, which neither type defines.
  if (typeof json === "string") void reply.type(type).send(Buffer.from(json));
  else sendLazily(context, reply.type(type), json);
}

/**
 * v0.3 leaves the body of an error open, and its official clients each read another field:
 * JavaScript the JSON-RPC `code`, Python the `type`, and Go the `error` of v1.0.
 */
function errorBody(error: A2AError, version: ProtocolVersion): Metadata {
  if (version === "1.0") return statusBody(error);
  const name = error.reason.replace(/_?([A-Z])([A-Z]*)/g, (_, first, rest) => first + rest.toLowerCase());
  const type = name.endsWith("Error") ? name : `${name}Error`;
  return { code: ERRORS[error.reason].code, message: error.message, type, ...statusBody(error) };
}

/** The request's fields: from the query (§11.5), under the body, under the path. */
function paramsOf({ query, body = {}, params }: FastifyRequest): Metadata {
  if (!isObject(body)) throw invalidField("body", "Expected a JSON object");
  const fields = { ...(query as Metadata) };
  for (const name of QUERY_FLAGS) {
    if (fields[name] === "true" || fields[name] === "false") fields[name] = fields[name] === "true";
  }
  return { ...fields, ...body, ...(params as Metadata) };
}

async function serve(context: ServerContext, endpoint: Endpoint, reply: FastifyReply): Promise<void> {
  const { version, operation, translation } = endpoint;
  // The path settles the version, so the header can only get a request refused.
  versionOf(reply.request.headers, reply.request.query);
  const call = await admit(context, reply, version);
  if (isObject(reply.request.body)) refuseLongLists(reply.request.body, context.config.limits.parts);
  const params = translation.request(paramsOf(reply.request));
  if (!operation.streams) {
    sendBody(context, reply, translation.response(await operation.run(context, call, params), false));
    return;
  }
  context.sse.send<NumberedEvent>(reply, call, await operation.run(context, call, params), {
    item: ({ seq, event }) => [{ data: translation.response(event, operation.isFinal(event)), id: seq }],
    failure: (error) => errorBody(error, version),
  });
}

export function addRestRoutes(app: FastifyInstance, context: ServerContext): void {
  const onRequest = authenticating(context, { guests: true });
  for (const { version, prefix, card } of VERSIONS) {
    const fail = (thrown: unknown, reply: FastifyReply): void => {
      const error = explain(context, thrown);
      sendBody(context, refuse(reply, error), error.options.body ?? errorBody(error, version));
    };
    for (const [method, path, name] of [...ROUTES, [["GET"], card, "GetExtendedAgentCard"] satisfies Route]) {
      const translation = version === "0.3" ? IN_V03[name] : UNCHANGED;
      const endpoint: Endpoint = { version, operation: OPERATIONS[name], translation };
      for (const agent of AGENT_PATHS) {
        app.route({
          method,
          url: agent + prefix + path,
          exposeHeadRoute: false,
          onRequest,
          errorHandler: (error, _request, reply) => fail(error, reply),
          handler(_request, reply): void {
            holdingBody(reply, serve(context, endpoint, reply)).catch((error) => fail(error, reply));
          },
        });
      }
    }
  }
}
