// MCP's routes and their guard. The rest, with the SDK, loads at the first request.

import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { A2AError, ERRORS } from "../../protocol/errors.js";
import { isObject } from "../../protocol/json.js";
import type { Metadata } from "../../protocol/types.js";
import { holdingBody } from "../../server/bodies.js";
import type { ServerContext } from "../../server/context.js";
import { explain, refuse } from "../../server/failures.js";
import { allowPreflight, authenticating, baseUrlOf } from "../../server/http-call.js";
import type { McpSettings } from "./config.js";
import type { Endpoint } from "./endpoint.js";

const PATHS = ["/mcp", "/mcp/:agent"];
const METADATA_PREFIX = "/.well-known/oauth-protected-resource";

/** Without one, the URL stands for all agents. */
const agentIn = ({ params }: FastifyRequest): string | undefined => (params as { agent?: string }).agent || undefined;

function pathOf(request: FastifyRequest): string {
  const agent = agentIn(request);
  return agent === undefined ? "/mcp" : `/mcp/${encodeURIComponent(agent)}`;
}

/** RFC 9728. It is the same for an agent that does not exist, so that it tells a stranger of none. */
function resourceMetadata(context: ServerContext, request: FastifyRequest): Metadata {
  const issuers = context.access.tokens.issuers.map(({ settings }) => settings);
  if (issuers.length === 0) {
    throw new A2AError("NOT_FOUND", "This server takes keys, and no tokens (auth.issuers). Send a key as a Bearer.");
  }
  return {
    resource: baseUrlOf(context, request) + pathOf(request),
    authorization_servers: issuers.map(({ issuer }) => issuer),
    // Clients sign in at the first issuer, and ask it for all of these.
    scopes_supported: issuers[0]?.scopes,
    bearer_methods_supported: ["header"],
  };
}

function sendRefusal(context: ServerContext, reply: FastifyReply, thrown: unknown): void {
  const { request } = reply;
  const error = explain(context, thrown);
  const { code, http } = ERRORS[error.reason];
  const isMediaType = error.reason === "CONTENT_TYPE_NOT_SUPPORTED";
  const challenge = refuse(reply, error, isMediaType ? 415 : http).getHeader("www-authenticate");
  if (challenge && context.access.tokens.issuers.length > 0) {
    const url = baseUrlOf(context, request) + METADATA_PREFIX + pathOf(request);
    reply.header("www-authenticate", `${challenge}, resource_metadata="${url}"`);
  }
  const { id } = isObject(request.body) ? request.body : { id: null };
  void reply.send({
    jsonrpc: "2.0",
    id: typeof id === "string" || typeof id === "number" ? id : null,
    error: { code: isMediaType ? ERRORS.INVALID_REQUEST.code : code, message: error.message, data: error.details() },
  });
}

export function mcpRoutes(app: FastifyInstance, context: ServerContext, settings: McpSettings): void {
  let loading: Promise<Endpoint> | undefined;
  const serve = async (reply: FastifyReply): Promise<void> => {
    loading ??= import("./endpoint.js").then(({ Endpoint }) => new Endpoint(context, settings));
    await (await loading).serve(reply, agentIn(reply.request));
  };
  app.addHook("onRequest", async () => {
    if (!settings.enabled) throw new A2AError("NOT_FOUND", "MCP is turned off on this server (mcp.enabled).");
  });
  app.setErrorHandler((error, _request, reply) => sendRefusal(context, reply, error));
  for (const url of PATHS) {
    const onRequest = authenticating(context);
    app.post(url, { onRequest }, (_request, reply) => {
      holdingBody(reply, serve(reply)).catch((error) => reply.sent || reply.send(error));
    });
    // A client of 2025 tries these, and takes a 405 to mean that there is no stream to open and no session to end.
    app.route({
      method: ["GET", "DELETE"],
      url,
      onRequest,
      handler(_request, reply): void {
        const error = { code: ERRORS.INVALID_REQUEST.code, message: "Send MCP messages here with POST." };
        void reply.code(405).header("allow", "POST").send({ jsonrpc: "2.0", id: null, error });
      },
    });
    app.get(METADATA_PREFIX + url, (request, reply) => {
      reply.header("access-control-allow-origin", "*");
      context.gate.requireEnabled();
      return resourceMetadata(context, request);
    });
    allowPreflight(app, url);
  }
}
