import { buildLlmAgent, type LlmServices } from "../agents/llm/agent.js";
import { settingsOf } from "../agents/llm/deployment-settings.js";
import type { McpPool } from "../agents/llm/tools/mcp-pool.js";
import { Targets } from "../models/targets.js";
import type { Host } from "./host.js";

export async function wireLlm(host: Host): Promise<void> {
  const { config, registry, revision, vault, outbound, log } = host;
  let pool: Promise<McpPool> | undefined;
  const mcp = (): Promise<McpPool> =>
    (pool ??= import("../agents/llm/tools/mcp-pool.js").then(
      ({ McpPool }) => new McpPool({ outbound, log, baseDir: config.baseDir }),
    ));
  const services: LlmServices = {
    outbound,
    registry,
    log,
    mcp,
    traceparent: () => host.services.tracing?.traceparent(),
  };
  const configured = Object.entries(config.agents).flatMap(([id, settings]) =>
    settings.kind === "llm" ? { ...settings, id } : [],
  );
  for (const settings of configured) registry.set(buildLlmAgent({ ...settings, trusted: true }, services));
  registry.defineKind<string>("llm", ({ id, definition }) =>
    buildLlmAgent({ ...settingsOf(vault.open(definition)), id, trusted: false }, services),
  );
  if (!config.serving) return;

  const targets = new Targets(config);
  host.workers.push(async () => {
    for (const settings of configured) {
      const { checkSettings } = await import("../agents/llm/check-settings.js");
      await checkSettings(services, targets, settings, Object.keys(config.agents));
    }
    return async () => (await pool)?.close();
  });
  host.apiRoutes.push(async (app, context) => {
    const { Deployments } = await import("../agents/llm/deployments.js");
    const { deploymentRoutes } = await import("../server/admin/deployments.js");
    deploymentRoutes(app, context, new Deployments({ registry, revision, vault, outbound, targets }));
  });
}
