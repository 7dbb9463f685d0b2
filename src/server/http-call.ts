// The gate, as the bindings over HTTP pass through it.

import type { FastifyInstance, FastifyReply, FastifyRequest, onRequestHookHandler } from "fastify";
import { HOST } from "../agents/agent.js";
import type { Call } from "../agents/call.js";
import { type Address, isReplyShape, REPLY_SHAPES } from "../protocol/address.js";
import { A2AError } from "../protocol/errors.js";
import { isGuest } from "../protocol/owners.js";
import type { ProtocolVersion } from "../protocol/types.js";
import type { ServerContext } from "./context.js";
import { extensionsHeader } from "./service-parameters.js";

/** Where agents are served. Routes beneath these find their agent with `addressOf`. */
export const AGENT_PATHS = [
  "/a2a",
  "/a2a/:agent",
  "/a2a/:agent/replies/:replies",
  "/a2a/:agent/skills/:skill",
  "/a2a/:agent/skills/:skill/replies/:replies",
] as const;

const ORIGIN = /^https?:\/\/([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?$/i;

/** Keys are sent by hand and never as cookies, so a page of any origin may use one that it has. */
const ANY_ORIGIN = {
  "access-control-allow-origin": "*",
  "access-control-expose-headers": "A2A-Extensions, X-A2A-Extensions, Retry-After, WWW-Authenticate",
};

export function addressOf(request: FastifyRequest): Address {
  const { agent, skill, replies } = request.params as Partial<Record<keyof Address, string>>;
  if (agent === HOST && (skill ?? replies) === undefined) {
    throw new A2AError("NOT_FOUND", "The host's own agent is at /a2a.");
  }
  if (replies !== undefined && !isReplyShape(replies)) {
    throw new A2AError("NOT_FOUND", `After /replies/ comes ${REPLY_SHAPES.join(" or ")}.`);
  }
  return { agent: agent || HOST, skill, replies };
}

/** Nearly every request names the same. */
let latest: { protocol: string; host: string; origin: string } | undefined;

/** The address at which the caller reached this host (§8.3.1). Fastify heeds `X-Forwarded-*` only with `trustProxy`. */
export function baseUrlOf({ config }: ServerContext, request: FastifyRequest): string {
  if (config.publicUrl) return config.publicUrl;
  const { protocol, host } = request;
  if (protocol === latest?.protocol && host === latest.host) return latest.origin;
  const origin = `${protocol}://${host}`;
  if (!ORIGIN.test(origin)) throw new A2AError("INVALID_REQUEST", "The Host header is missing or names no host.");
  latest = { protocol, host, origin };
  return origin;
}

/** Lets a page of any origin read the reply. An open server has no keys, and lets none. */
export function allowAnyOrigin({ access }: Pick<ServerContext, "access">, reply: FastifyReply): void {
  if (reply.request.headers.origin !== undefined && !access.open) reply.headers(ANY_ORIGIN);
}

/**
 * The `onRequest` hook of a route that calls an agent. It turns a stranger away before the body is read.
 * With `guests`, it lets those in who have business at the URL's agent.
 */
export function authenticating({ gate, access }: ServerContext, { guests = false } = {}): onRequestHookHandler {
  return (request, reply, done) => {
    allowAnyOrigin({ access }, reply);
    const guestsAt = guests ? (request.params as Partial<Address>).agent || HOST : undefined;
    const found = gate.authenticate(request.headers, guestsAt);
    if (found instanceof Promise) {
      found.then((caller) => {
        request.caller = caller;
        done();
      }, done);
    } else {
      request.caller = found;
      done();
    }
  };
}

/** Takes a request that has been through `authenticating` the rest of the way through the gate. Its agent is by default the URL's. */
export async function admit(
  context: ServerContext,
  reply: FastifyReply,
  version: ProtocolVersion,
  named?: string,
): Promise<Call> {
  const { request, raw } = reply;
  const { caller, headers } = request;
  const onWait = (giveUp: () => void): void => {
    if (raw.destroyed) giveUp();
    else raw.on("close", () => raw.writableEnded || giveUp());
  };
  const baseUrl = baseUrlOf(context, request);
  const keepMemory = request.memory?.keep;
  const peer = { via: "a2a", address: () => request.ip } as const;
  const address = named === undefined ? addressOf(request) : undefined;
  const agentId = named ?? (address as Address).agent;
  const arrival = { caller, agentId, address, headers, version, baseUrl, onWait, keepMemory, peer };
  const call = await context.gate.admit(arrival);
  if (call.extensions) reply.header(extensionsHeader(headers), call.extensions.join(","));
  if (isGuest(caller.id)) call.operations = context.guests?.operations(reply);
  return call;
}

/** Answers a browser's preflight. The request that follows is checked as any other is. */
export function allowPreflight(app: FastifyInstance, url: string): void {
  app.options(url, (request, reply) => {
    void reply
      .code(204)
      .headers({
        ...ANY_ORIGIN,
        "access-control-allow-methods": "GET, POST, DELETE, OPTIONS",
        "access-control-allow-headers": request.headers["access-control-request-headers"] ?? "",
        "access-control-max-age": 7200,
      })
      .send();
  });
}
