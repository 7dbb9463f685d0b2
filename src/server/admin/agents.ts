import type { FastifyRequest } from "fastify";
import { z } from "zod";
import { agentUrl, cardUrl, HOST } from "../../agents/agent.js";
import type { RegisteredAgent } from "../../agents/registry.js";
import { rolesOf } from "../../agents/rights.js";
import type { Api, ServerContext } from "../context.js";
import { baseUrlOf } from "../http-call.js";
import { describedUnder } from "./route-schemas.js";
import { type AgentDetail, type AgentSummary, agentDetail, agentList } from "./shapes.js";

const described = describedUnder("agents");
const params = z.object({ id: z.string().describe("The host's own agent is `host`") });

function summarize({ agent, record, enabled, review }: RegisteredAgent, baseUrl: string): AgentSummary {
  const { id, kind, name, description, skills, defaultSkill = null, pricing = null } = agent;
  return {
    id,
    kind,
    name,
    description,
    url: agentUrl(baseUrl, id),
    cardUrl: cardUrl(baseUrl, id),
    source: record ? "api" : "config",
    enabled,
    review,
    skills: [...skills.keys()],
    defaultSkill,
    requiresRole: [...(rolesOf(agent) ?? [])],
    calls: [...(agent.calls ?? [])],
    pricing,
  };
}

export function agentRoutes(app: Api, context: ServerContext): void {
  const { registry, cards } = context;

  function describe(request: FastifyRequest, id: string): AgentDetail {
    const found = registry.require(id);
    const baseUrl = baseUrlOf(context, request);
    return {
      ...summarize(found, baseUrl),
      card: cards.card(found.agent, baseUrl, { extended: true, viewer: request.caller }),
    };
  }

  app.get("/agents", described("List every agent, whether it can be called or not", {}, agentList), async (request) => {
    await registry.refresh();
    const hostFirst = registry.list().sort((a, b) => Number(b.agent.id === HOST) - Number(a.agent.id === HOST));
    return {
      agents: hostFirst.map((found) => summarize(found, baseUrlOf(context, request))),
      deleted: registry.listDeleted().map(({ id, name }) => ({ id, name })),
    };
  });

  app.get("/agents/:id", described("Get an agent and its card", { params }, agentDetail), async (request) => {
    await registry.refresh();
    return describe(request, request.params.id);
  });

  app.patch(
    "/agents/:id",
    described("Turn an agent on or off", { params, body: z.strictObject({ enabled: z.boolean() }) }, agentDetail),
    async (request) => {
      await registry.refresh();
      await registry.switch(request.params.id, request.body, request.record);
      return describe(request, request.params.id);
    },
  );
}
