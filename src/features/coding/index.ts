// Coding agents. No task depends on a process or on a node:
//
// - An agent's work up to a question is a step, whose result names a commit of its files (questions.ts). The process
//   outlives that step, but a replay does not need it.
// - The clone of a workspace from a URL is a cache. The step that makes a commit also stores it in the database, and a
//   step that needs one first obtains it from there or from the forge (forge/clone.ts, forge/unpushed.ts).
// - Each step that writes to the forge first looks at what is there, so it is safe to repeat (forge/publish.ts).

import type { Agent } from "../../agents/agent.js";
import { isPostgresUrl } from "../../db/open.js";
import { agentsOfKind, type Base, type Feature, type Stop } from "../feature.js";
import type { CodingConfig } from "./config.js";
import { forgeSecretsOf } from "./forge/settings.js";
import { leftoversOfDeleted } from "./leftovers.js";
import type { Resources } from "./resources.js";

const OPEN_SERVER =
  "The sandbox cannot keep an agent from this server's API, which takes anyone on this machine for its admin. Make a key: errand keys create ops --admin";

async function open(
  { config, db, outbound }: Base,
  id: string,
  settings: CodingConfig,
  walletKey: string | undefined,
): Promise<Resources> {
  const { openResources } = await import("./resources.js");
  const databaseUrl = isPostgresUrl(config.db) ? config.db : undefined;
  const secrets = [config.secret, config.apiKey, databaseUrl, walletKey?.slice("0x".length)].filter(
    (secret) => secret !== undefined,
  );
  secrets.push(...forgeSecretsOf(agentsOfKind<CodingConfig>(config, "coding")));
  const hidden = (await import("./sandbox/private-paths.js")).privatePathsOf(config);
  const server = { baseDir: config.baseDir, env: config.env, secrets, hidden, agentId: id, db, outbound };
  return openResources(settings, server).catch((cause: Error) => {
    throw new Error(`The coding agent "${id}" cannot start. ${cause.message}`, { cause });
  });
}

async function checkRemotes({ log }: Base, opened: Resources[]): Promise<Stop> {
  const { checkRemote } = await import("./forge/remote.js");
  const stopped = new AbortController();
  const checks = opened
    .flatMap(({ workspaces }) => [...workspaces.values()])
    .map((workspace) => workspace.remote && checkRemote(workspace.remote, workspace, log, stopped.signal));
  return async () => {
    stopped.abort();
    await Promise.all(checks);
  };
}

/** Coding agents, which work in git worktrees. Their processes are kept from the server's secrets and `walletKey`. */
export async function codingFeature(base: Base, walletKey: string | undefined, isOpen: boolean): Promise<Feature> {
  const agents: Agent[] = [];
  const opened: Resources[] = [];
  for (const { id, ...settings } of agentsOfKind<CodingConfig>(base.config, "coding")) {
    const { buildCodingAgent } = await import("./agent.js");
    let opening: Promise<Resources> | undefined;
    const resources = (): Promise<Resources> => (opening ??= open(base, id, settings, walletKey));
    // A command that works beside the server needs neither git nor the workspaces.
    const ready = base.config.serving ? await resources() : undefined;
    for (const warning of ready?.warnings ?? []) base.log.warn({ agent: id }, warning);
    if (ready && isOpen && settings.sandbox) base.log.warn({ agent: id }, OPEN_SERVER);
    if (ready) opened.push(ready);
    agents.push(buildCodingAgent(id, settings, resources));
  }
  // Also with no agent, since one that has been taken out of the file may have left commits.
  return { agents, ...leftoversOfDeleted(base), ...(opened.length > 0 && { start: () => checkRemotes(base, opened) }) };
}
