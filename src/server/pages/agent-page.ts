import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { type Agent, cardUrl, HOST, servedPath } from "../../agents/agent.js";
import { routaAgent } from "../../agents/cards/routa-card.js";
import { ANYONE, maySee } from "../../agents/rights.js";
import { isError } from "../../protocol/errors.js";
import { findPublishedAt, sendCard } from "../card-routes.js";
import type { ServerContext } from "../context.js";
import { sendFailure } from "../failures.js";
import { AGENT_PATHS, addressOf, baseUrlOf } from "../http-call.js";

const ASKS_FOR_HTML = /\b(text\/html|application\/xhtml\+xml)(?!\s*;\s*q=0(\.0*)?\s*(,|$))/i;

/** Routa's card names the host's page as its documentation. */
function publicCoder({ registry }: ServerContext): Agent | undefined {
  const coder = routaAgent(registry);
  return coder && registry.callable(coder.id) && maySee(ANYONE, coder) ? coder : undefined;
}

const asksForHtml = ({ headers }: FastifyRequest): boolean => ASKS_FOR_HTML.test(headers.accept ?? "");

/** What a person sees who opens an agent's URL. It tells no more than the agent's card, which programs get. */
export function agentPageRoutes(app: FastifyInstance, context: ServerContext): void {
  const { gate, cards } = context;
  async function errorHandler(error: Error, request: FastifyRequest, reply: FastifyReply): Promise<FastifyReply> {
    if (!isError(error, "NOT_FOUND") || !asksForHtml(request)) {
      sendFailure(context, reply, error);
      return reply;
    }
    const { HEADERS, describeAbsence } = await import("./card-page.js");
    const page = describeAbsence(error.message, baseUrlOf(context, request));
    return reply
      .code(404)
      .headers({ ...HEADERS, "cache-control": "no-store" })
      .send(page);
  }
  app.get("/", (_request, reply) => reply.redirect("a2a"));
  for (const path of AGENT_PATHS) {
    app.get(path, { errorHandler }, async (request, reply) => {
      gate.requireEnabled();
      const address = addressOf(request);
      // No agent's id has a colon. This is a REST method, such as message:send, with the wrong verb.
      if (address.agent.includes(":")) return reply.callNotFound();
      if (path !== "/a2a") {
        reply.header("vary", "Accept");
        if (!asksForHtml(request)) return sendCard(context, reply, false);
      }
      const { agent, viewer } = await findPublishedAt(context, request, address);
      const baseUrl = baseUrlOf(context, request);
      const { HEADERS, describeCard } = await import("./card-page.js");
      const card = cards.card(agent, baseUrl, { viewer });
      const coder = path === "/a2a" ? publicCoder(context) : undefined;
      reply.headers({ ...HEADERS, ...(viewer && { "cache-control": "no-store" }) });
      return describeCard(card, {
        baseUrl,
        agentId: agent.id,
        isOneSkill: address.skill !== undefined,
        cardUrl: cardUrl(baseUrl, servedPath(agent)),
        pricing: agent.pricing,
        defaultSkill: card.skills.find((skill) => skill.id === agent.defaultSkill),
        hasDirectory: agent.id === HOST && card.skills.some((skill) => skill.id === "directory"),
        coder: coder && { id: coder.id, card: cards.card(coder, baseUrl) },
      });
    });
  }
}
