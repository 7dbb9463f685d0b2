import type { Agent } from "../../agents/agent.js";
import { isPostgresUrl } from "../../db/open.js";
import { agentsOfKind, type Base, type Feature } from "../feature.js";
import type { CodingConfig } from "./config.js";
import type { Resources } from "./resources.js";

async function open(
  { config }: Base,
  id: string,
  settings: CodingConfig,
  walletKey: string | undefined,
): Promise<Resources> {
  const { openResources } = await import("./resources.js");
  const databaseUrl = isPostgresUrl(config.db) ? config.db : undefined;
  const secrets = [config.secret, config.apiKey, databaseUrl, walletKey?.slice("0x".length)].filter(
    (secret) => secret !== undefined,
  );
  return openResources(settings, { baseDir: config.baseDir, env: config.env, secrets }).catch((cause: Error) => {
    throw new Error(`The coding agent "${id}" cannot start. ${cause.message}`, { cause });
  });
}

/** Coding agents, which work in git worktrees. Their processes are kept from the server's secrets and `walletKey`. */
export async function codingFeature(base: Base, walletKey: string | undefined): Promise<Feature> {
  const agents: Agent[] = [];
  for (const { id, ...settings } of agentsOfKind<CodingConfig>(base.config, "coding")) {
    const { buildCodingAgent } = await import("./agent.js");
    let opening: Promise<Resources> | undefined;
    const resources = (): Promise<Resources> => (opening ??= open(base, id, settings, walletKey));
    // A command that works beside the server needs neither git nor the workspaces.
    const { warnings = [] } = base.config.serving ? await resources() : {};
    for (const warning of warnings) base.log.warn({ agent: id }, warning);
    agents.push(buildCodingAgent(id, settings, resources));
  }
  return { agents, ...(agents.length > 0 && (await import("./leftovers.js")).leftoversOfDeleted(base)) };
}
