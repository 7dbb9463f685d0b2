import type { Base, Feature } from "../feature.js";
import type { mcpFields } from "./config.js";

/** Serves skills as the tools of an MCP server. */
export function mcpFeature({ config }: Base<typeof mcpFields>): Feature {
  return { routes: async (app, context) => (await import("./routes.js")).mcpRoutes(app, context, config.mcp) };
}
