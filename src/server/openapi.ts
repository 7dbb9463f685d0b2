import swagger from "@fastify/swagger";
import { fastify, type RouteOptions } from "fastify";
import { jsonSchemaTransform, jsonSchemaTransformObject } from "fastify-type-provider-zod";
import { ZOD_COMPILERS } from "./http.js";

const ERROR = {
  type: "object",
  required: ["error"],
  properties: {
    error: {
      type: "object",
      required: ["code", "status", "message", "details"],
      properties: {
        code: { type: "integer" },
        status: { type: "string" },
        message: { type: "string" },
        details: { type: "array", items: { type: "object", additionalProperties: true } },
      },
    },
  },
};

const ABOUT = "Manages an Errand server. Agents are called through A2A, which their cards describe.";

/** The plugin must see routes as they are added. A second instance that never listens spares every start its cost. */
export async function describeRoutes(routes: readonly RouteOptions[]): Promise<object> {
  const twin = fastify({ schemaController: ZOD_COMPILERS });
  await twin.register(swagger, {
    openapi: {
      openapi: "3.1.0",
      info: { title: "Errand", version: "1", description: `${ABOUT} Every error has the schema Error.` },
      components: {
        schemas: { Error: ERROR as object },
        securitySchemes: {
          bearer: { type: "http", scheme: "bearer" },
          apiKey: { type: "apiKey", in: "header", name: "X-API-Key" },
        },
      },
      security: [{ bearer: [] }, { apiKey: [] }],
    },
    transform: jsonSchemaTransform,
    transformObject: jsonSchemaTransformObject,
  });
  for (const { method, url, schema, config, handler } of routes) {
    const orDeployer = config?.deployers ? ", or one made with --deploys" : "";
    const takes = config?.anyKey ? "Takes any key." : `Takes an admin key${orDeployer}.`;
    const description = [schema?.description, takes].filter(Boolean).join("\n\n");
    twin.route({ method, url, handler, schema: { ...schema, description } });
  }
  await twin.ready();
  return twin.swagger();
}
