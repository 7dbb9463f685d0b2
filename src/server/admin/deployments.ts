import type { FastifyInstance } from "fastify";
import type { ZodTypeProvider } from "fastify-type-provider-zod";
import { z } from "zod";
import { deploymentRequest } from "../../agents/llm/deployment.js";
import type { Deployments } from "../../agents/llm/deployments.js";
import type { ServerContext } from "../context.js";
import { baseUrlOf } from "../http-call.js";

const PATH = "/developer/deployments";
const tags = ["deployments"];
const params = z.object({ agentId: z.string() });

const view = z.object({
  deployment: z
    .object({
      external_ref: z.string(),
      agent: z.looseObject({ id: z.string(), name: z.string(), model: z.string() }),
      tools: z.array(z.looseObject({ name: z.string() })),
      mcp_connections: z.array(z.looseObject({ name: z.string() })),
      created_at: z.string(),
      updated_at: z.string(),
    })
    .describe("As it was sent, with ******** for each header's value and each URL's query"),
  channels: z.array(z.object({ type: z.literal("a2a"), detail: z.object({ url: z.string(), cardUrl: z.string() }) })),
});

const synced = view.extend({
  webhook_secret: z.string().optional().describe("Shown only once, when Errand has just made it"),
  warnings: z.array(z.string()),
});

export function deploymentRoutes(scope: FastifyInstance, context: ServerContext, deployments: Deployments): void {
  const app = scope.withTypeProvider<ZodTypeProvider>();

  app.post(
    PATH,
    { schema: { tags, summary: "Create or update an llm agent", body: deploymentRequest, response: { 200: synced } } },
    async (request, reply) => {
      const result = await deployments.sync(request.body, request.caller, baseUrlOf(context, request));
      return reply.header("cache-control", "no-store").send(result);
    },
  );

  app.get(
    PATH,
    { schema: { tags, summary: "List the deployments", response: { 200: z.object({ deployments: z.array(view) }) } } },
    async (request) => ({ deployments: await deployments.list(baseUrlOf(context, request)) }),
  );

  app.get(
    `${PATH}/:agentId`,
    { schema: { tags, summary: "Get a deployment", params, response: { 200: view } } },
    (request) => deployments.get(request.params.agentId, baseUrlOf(context, request)),
  );

  app.delete(
    `${PATH}/:agentId`,
    { schema: { tags, summary: "Delete a deployment and its agent", params } },
    async (request, reply) => {
      await deployments.delete(request.params.agentId);
      return reply.code(204).send();
    },
  );
}
