import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { type Agent, servedAt } from "../agents/agent.js";
import { JWKS_PATH, type SignedCard } from "../agents/cards/cards.js";
import { noSkill } from "../agents/input.js";
import { ANYONE, mayCall, maySee, noAgent, requiresNoRole, seenBy, type Viewer } from "../agents/rights.js";
import type { Address } from "../protocol/address.js";
import { isError } from "../protocol/errors.js";
import type { Caller, ProtocolVersion } from "../protocol/types.js";
import type { ServerContext } from "./context.js";
import { AGENT_PATHS, addressOf, allowPreflight, baseUrlOf } from "./http-call.js";
import { versionOf } from "./service-parameters.js";

const PUBLIC = { "access-control-allow-origin": "*", "access-control-expose-headers": "ETag" };
/** Short, because an agent can be changed or turned off at any time. The ETag makes asking again cheap. */
const CACHING = "public, max-age=60";

/** A card is how a client learns which versions there are, so one that asks for an unknown version gets it too. */
function cardVersion({ headers, query }: FastifyRequest): ProtocolVersion | undefined {
  try {
    return versionOf(headers, query);
  } catch {
    return "1.0";
  }
}

/** RFC 9110 §13.2.2: the date counts only where there is no tag. Tags are compared weakly. */
function isUnchanged({ headers }: FastifyRequest, { etag, modified }: SignedCard): boolean {
  const opaque = (tag: string): string => tag.trim().replace(/^W\//, "");
  const tags = headers["if-none-match"]?.split(",").map(opaque);
  if (tags) return tags.includes("*") || tags.includes(opaque(etag));
  return Date.parse(headers["if-modified-since"] ?? "") >= Date.parse(modified.toUTCString());
}

/** Whoever asks with no valid credential is anyone, as they are where no role is required. */
async function callerOf({ gate }: ServerContext, { headers }: FastifyRequest): Promise<Caller | undefined> {
  try {
    return await gate.identify(headers);
  } catch (error) {
    if (isError(error, "UNAVAILABLE")) throw error;
    return undefined;
  }
}

/**
 * The agent whose card or page is asked for. To those who lack its role there is none. A `viewer` is given where the
 * answer depends on who asks, and must then stay out of shared caches.
 */
export async function findPublished(
  context: ServerContext,
  request: FastifyRequest,
  id: string,
): Promise<{ agent: Agent; viewer?: Viewer }> {
  const { gate, registry } = context;
  gate.requireEnabled();
  if (!registry.callable(id)) await registry.refresh();
  const agent = registry.callable(id);
  if (!agent) throw noAgent(id);
  if (requiresNoRole(agent)) return { agent };
  const viewer = (await callerOf(context, request)) ?? ANYONE;
  if (!maySee(viewer, agent)) throw noAgent(id);
  return { agent, viewer };
}

/** `findPublished`, for an address. A hidden skill's card is for those who would see it in the extended card. */
export async function findPublishedAt(
  context: ServerContext,
  request: FastifyRequest,
  address: Address,
): Promise<{ agent: Agent; viewer?: Viewer }> {
  const { agent, viewer } = await findPublished(context, request, address.agent);
  const seen = seenBy(viewer ?? ANYONE, agent);
  const served = servedAt(seen, address);
  const skill = served?.address?.skill;
  if (served && (skill === undefined || !served.skills.get(skill)?.hidden)) return { agent: served, viewer };
  const caller = served && (await callerOf(context, request));
  if (served && caller && mayCall(caller, agent)) return { agent: served, viewer: caller };
  throw noSkill({ ...seen, withheld: undefined }, address.skill, "NOT_FOUND");
}

export async function sendCard(
  context: ServerContext,
  reply: FastifyReply,
  legacyPath: boolean,
): Promise<FastifyReply> {
  const { request } = reply.headers(PUBLIC);
  const { agent, viewer } = await findPublishedAt(context, request, addressOf(request));
  const options = { version: cardVersion(request), legacyPath, viewer };
  const signed = await context.cards.signed(agent, baseUrlOf(context, request), options);
  const { publicUrl, trustProxy } = context.config;
  const forwarded = trustProxy && !publicUrl ? ["X-Forwarded-Host", "X-Forwarded-Proto"] : [];
  reply.headers({
    etag: signed.etag,
    "last-modified": signed.modified.toUTCString(),
    "cache-control": viewer ? "no-store" : CACHING,
    vary: [reply.getHeader("vary") ?? [], "A2A-Version", forwarded].flat().join(", "),
  });
  return isUnchanged(request, signed) ? reply.code(304).send() : reply.send(signed.card);
}

/** Cards, and the key that signs them, are public to any origin (§8.2, §8.6). */
export function addCardRoutes(app: FastifyInstance, context: ServerContext): void {
  for (const base of ["", ...AGENT_PATHS]) {
    app.get(`${base}/.well-known/agent-card.json`, (_request, reply) => sendCard(context, reply, false));
    app.get(`${base}/.well-known/agent.json`, (_request, reply) => sendCard(context, reply, true));
  }
  app.get(JWKS_PATH, async (request, reply) => {
    const keys = await context.cards.jwks(baseUrlOf(context, request));
    return reply.headers({ ...PUBLIC, "cache-control": CACHING }).send(keys);
  });
  allowPreflight(app, "/.well-known/*");
}
