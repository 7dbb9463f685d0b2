import { z } from "zod";
import { deployerOf } from "../../server/api-scope.js";
import type { Api, ServerContext } from "../../server/context.js";
import { baseUrlOf } from "../../server/http-call.js";
import { deploymentRequest, deploymentView, syncedDeployment } from "./deployment.js";
import { type DeploymentServices, Deployments } from "./deployments.js";

const PATH = "/developer/deployments";
const tags = ["deployments"];
const config = { deployers: true };
const params = z.object({ agentId: z.string() });

export function deploymentRoutes(app: Api, context: ServerContext, services: DeploymentServices): void {
  const deployments = new Deployments(services);

  app.post(
    PATH,
    {
      config,
      schema: {
        tags,
        summary: "Create or update an llm agent",
        body: deploymentRequest,
        response: { 200: syncedDeployment },
      },
    },
    async (request, reply) => {
      const result = await deployments.sync(request.body, request.caller, baseUrlOf(context, request), request.record);
      return reply.header("cache-control", "no-store").send(result);
    },
  );

  app.get(
    PATH,
    {
      config,
      schema: {
        tags,
        summary: "List the deployments",
        response: { 200: z.object({ deployments: z.array(deploymentView) }) },
      },
    },
    async (request) => ({
      deployments: await deployments.list(baseUrlOf(context, request), deployerOf(request.caller)),
    }),
  );

  app.get(
    `${PATH}/:agentId`,
    { config, schema: { tags, summary: "Get a deployment", params, response: { 200: deploymentView } } },
    (request) => deployments.get(request.params.agentId, baseUrlOf(context, request), deployerOf(request.caller)),
  );

  app.delete(
    `${PATH}/:agentId`,
    { config, schema: { tags, summary: "Delete a deployment and its agent", params } },
    async (request, reply) => {
      await deployments.delete(request.params.agentId, request.record, deployerOf(request.caller));
      return reply.code(204).send();
    },
  );
}
