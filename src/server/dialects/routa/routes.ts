import type { FastifyInstance, FastifyReply } from "fastify";
import { z } from "zod";
import { forRouta, ROUTA_PATHS } from "../../../agents/cards/routa-card.js";
import { scopeOf } from "../../../agents/rights.js";
import type { NumberedEvent } from "../../../engine/types.js";
import type { Outgoing } from "../../../protocol/lazy.js";
import { reader, refuseLongLists } from "../../../protocol/requests.js";
import type { Task } from "../../../protocol/types.js";
import { sendRequestFromV03 } from "../../../protocol/v03/decode.js";
import { type CardV03, eventToV03, taskToV03 } from "../../../protocol/v03/encode.js";
import { addJsonRpcRoute } from "../../bindings/jsonrpc.js";
import { holdingBody } from "../../bodies.js";
import { findPublished } from "../../card-routes.js";
import type { ServerContext } from "../../context.js";
import { statusBody } from "../../failures.js";
import { admit, allowPreflight, authenticating, baseUrlOf } from "../../http-call.js";
import { sendJson } from "../../json-replies.js";
import { OPERATIONS } from "../../operations.js";
import { header } from "../../service-parameters.js";
import type { Dialect } from "../dialect.js";
import { completeSend, routaDialect } from "./methods.js";
import { SESSION_FRAMING, SessionStream, Sessions } from "./sessions.js";

const { card: CARD, rpc: RPC, message: MESSAGE } = ROUTA_PATHS;

const CARD_CORS = {
  "access-control-allow-origin": "*",
  "access-control-allow-methods": "GET, OPTIONS",
  "access-control-allow-headers": "Content-Type",
};

const readStreamQuery = reader(z.object({ sessionId: z.string().min(1) }));
const readMessageQuery = reader(
  z.object({ sessionId: z.string().optional(), action: z.enum(["send", "stream"]).optional() }),
);

async function card(context: ServerContext, reply: FastifyReply, agentId: string): Promise<CardV03> {
  const { cards, config } = context;
  reply.headers(CARD_CORS);
  const { agent, viewer } = await findPublished(context, reply.request, agentId);
  const baseUrl = baseUrlOf(context, reply.request);
  reply.header("cache-control", viewer ? "no-store" : "public, max-age=3600");
  if (config.trustProxy && !config.publicUrl) reply.header("vary", "X-Forwarded-Host, X-Forwarded-Proto");
  return forRouta(cards.card(agent, baseUrl, { viewer }), baseUrl);
}

async function streamSession(
  context: ServerContext,
  reply: FastifyReply,
  agentId: string,
  sessions: Sessions,
): Promise<void> {
  const { request } = reply;
  const { sessionId } = readStreamQuery(request.query);
  // The gate knows only the event ids of single tasks.
  const headers = { ...request.headers, "last-event-id": undefined };
  const call = await context.gate.admit({ caller: request.caller, agentId, headers, version: "0.3" });
  await sessions.first(scopeOf(call), sessionId);
  const stream = new SessionStream(context.engine, sessions, scopeOf(call), sessionId);
  const lastEventId = header(request.headers, "last-event-id");
  if (lastEventId) await stream.resume(lastEventId);
  context.sse.send(reply, call, stream, SESSION_FRAMING);
}

async function sendMessage(context: ServerContext, reply: FastifyReply, agentId: string): Promise<void> {
  const { sessionId, action } = readMessageQuery(reply.request.query);
  const call = await admit(context, reply, "0.3", agentId);
  refuseLongLists(reply.request.body, context.config.limits.parts);
  const request = sendRequestFromV03(completeSend(reply.request.body, sessionId));
  if (action === "stream") {
    const { run, isFinal } = OPERATIONS.SendStreamingMessage;
    context.sse.send<NumberedEvent>(reply, call, await run(context, call, request), {
      // Each event under the name of its kind, as the task is in the plain answer.
      item: ({ seq, event }) => [{ data: { [Object.keys(event).join()]: eventToV03(event, isFinal(event)) }, id: seq }],
      failure: statusBody,
    });
    return;
  }
  const configuration = { ...request.configuration, returnImmediately: true };
  const { task } = (await OPERATIONS.SendMessage.run(context, call, { ...request, configuration })) as {
    task: Outgoing<Task>;
  };
  sendJson(context, reply, { task: taskToV03(task) });
  await reply;
}

/** Serves one coding agent where Routa's clients look for it. */
export function addRoutaRoutes(app: FastifyInstance, context: ServerContext, agentId: string): void {
  const guarded = { onRequest: authenticating(context) };
  const sessions = new Sessions(context.db);
  const dialects: Dialect[] = [routaDialect(sessions)];
  app.get(CARD, async (_request, reply) => card(context, reply, agentId));
  app.options(CARD, (_request, reply) => reply.code(204).headers(CARD_CORS).send());
  addJsonRpcRoute(app, context, { url: RPC, dialects, agentId });
  app.get(RPC, guarded, (_request, reply) => streamSession(context, reply, agentId, sessions));
  app.post(MESSAGE, guarded, (_request, reply) => holdingBody(reply, sendMessage(context, reply, agentId)));
  for (const url of [RPC, MESSAGE]) allowPreflight(app, url);
}
