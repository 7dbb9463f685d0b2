import type { Host } from "./host.js";

export async function wireCoding(host: Host): Promise<void> {
  const { config, registry, dispatcher } = host;
  for (const [id, settings] of Object.entries(config.agents)) {
    if (settings.kind !== "coding") continue;
    const { codingAgent } = await import("../agents/coding/coding-agent.js");
    const { openWorkshop } = await import("../agents/coding/workshop.js");
    const secrets = [config.secret, config.apiKey, config.db].filter((secret) => secret !== undefined);
    const shop = await openWorkshop(settings, { baseDir: config.baseDir, env: config.env, secrets }).catch(
      (cause: Error) => {
        throw new Error(`The coding agent "${id}" cannot start. ${cause.message}`, { cause });
      },
    );
    registry.set(codingAgent(id, shop, dispatcher));
  }
}
