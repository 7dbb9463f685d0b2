import { HOST } from "../agents/agent.js";
import { buildLlmAgent, type LlmServices } from "../agents/llm/agent.js";
import type { LlmSettings } from "../agents/llm/config.js";
import { settingsOf } from "../agents/llm/deployment-settings.js";
import { compileSchema } from "../agents/llm/tools/input-check.js";
import { McpPool } from "../agents/llm/tools/mcp-pool.js";
import { Targets } from "../models/targets.js";
import { NO_PROVIDER } from "../models/vendors.js";
import type { Host } from "./host.js";

/** A mistake in errand.yaml stops the start, and does not wait for the first caller. */
async function check(
  { config, registry, log }: Host,
  targets: Targets,
  id: string,
  settings: LlmSettings,
): Promise<void> {
  let key = "model";
  try {
    if (targets.providers.length > 0) targets.route(settings.model);
    else log.warn({ agent: id }, NO_PROVIDER);
    for (const [name, { inputSchema, agent }] of Object.entries(settings.tools)) {
      key = `tools.${name}`;
      if (inputSchema) await compileSchema(inputSchema);
      // One that was made through the API may come and go, so its absence is no reason not to start.
      if (agent === undefined || agent === HOST || Object.hasOwn(config.agents, agent) || registry.find(agent))
        continue;
      log.warn(`agents.${id}.${key}: There is no agent "${agent}".`);
    }
  } catch (cause) {
    throw new Error(`agents.${id}.${key}: ${(cause as Error).message}`, { cause });
  }
}

export async function wireLlm(host: Host): Promise<void> {
  const { config, registry, revision, vault, outbound, log } = host;
  const mcp = new McpPool({ outbound, log, baseDir: config.baseDir });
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
    for (const settings of configured) await check(host, targets, settings.id, settings);
    return () => mcp.close();
  });
  host.apiRoutes.push(async (app, context) => {
    const { Deployments } = await import("../agents/llm/deployments.js");
    const { deploymentRoutes } = await import("../server/admin/deployments.js");
    deploymentRoutes(app, context, new Deployments({ registry, revision, vault, outbound, targets }));
  });
}
