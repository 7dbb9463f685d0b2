import { resolve } from "node:path";
import type { Agent } from "../../agents/agent.js";
import type { AgentRecord } from "../../agents/registry.js";
import type { A2ASkillHandler, Skill } from "../../agents/skill.js";
import type { Entry } from "../../protocol/log.js";
import { agentsOfKind, type Base, type Feature, type SkillFiles } from "../feature.js";
import { type modelFields, replyTimeFor } from "../models/config.js";
import type { Targets } from "../models/targets.js";
import { calleeOf, type LlmDefinition, type LlmSettings, toolsAgentId } from "./config.js";
import { settingsOf } from "./deployment-settings.js";
import type { McpPool } from "./mcp.js";
import type { oauthFields } from "./oauth/config.js";
import { oauthPart } from "./oauth/index.js";
import type { SendCallback } from "./oauth/links.js";
import { OutputSchema } from "./output-schema.js";
import type { LlmServices } from "./toolbox.js";

const ONE_TURN_AT_A_TIME: Skill["concurrency"] = {
  max: 1,
  by: ({ caller, contextId }) => [caller.id, contextId],
  throughWaits: true,
};

function buildLlmAgent(definition: LlmDefinition, services: LlmServices, waitsForModels: boolean): Agent {
  const { id, name = id, version, provider, documentationUrl, iconUrl, extensions, pricing, timeout } = definition;
  // Never the system prompt, since cards are public.
  const description = definition.description ?? `${name}, an agent that answers in conversation`;
  const schema = definition.outputSchema && new OutputSchema(definition.outputSchema);
  const queues = definition.whenBusy === "queue";
  const tools = Object.entries(definition.tools).map(([name, tool]) => ({ ...tool, callee: calleeOf(id, name, tool) }));
  const waits = waitsForModels || queues || tools.some(({ callee }) => callee?.skill);
  let handler: Promise<A2ASkillHandler> | undefined;
  const chat: Skill = {
    name,
    description,
    tags: ["chat"],
    outputModes: [schema ? "application/json" : "text/plain"],
    output: schema,
    resumable: true,
    timeout,
    replyWithin: waits ? replyTimeFor(timeout) : undefined,
    concurrency: queues ? ONE_TURN_AT_A_TIME : undefined,
    async run(task, ctx) {
      handler ??= import("./chat.js").then(({ chatHandler }) => chatHandler(definition, services, schema));
      return (await handler)(task, ctx);
    },
  };
  return {
    ...{ id, kind: "llm", name, description, version, provider, documentationUrl, iconUrl, extensions, pricing },
    requiresRole: definition.requiresRole,
    replies: definition.replies,
    skills: new Map([["chat", chat]]),
    grants: tools.flatMap(({ module, allCallers, callee }) => (callee && (module || allCallers) ? callee : [])),
    calls: [...new Set(tools.flatMap(({ agent }) => agent ?? []))],
    exclusiveContexts: !queues,
    textLimit: "llmTextCharacters",
  };
}

/** An agent's module tools are the skills of an internal agent, so that each call is a task that no caller can see. */
function moduleTools({ id, tools, timeout }: LlmSettings & { id: string }, baseDir: string): SkillFiles[] {
  const files = Object.entries(tools).flatMap(([name, { module }]) =>
    module ? { skill: name, path: resolve(baseDir, module), setting: `agents.${id}.tools.${name}.module` } : [],
  );
  const timed = ([name, skill]: [string, Skill]): [string, Skill] => {
    const own = { timeout: tools[name]?.timeout ?? skill.timeout ?? timeout, run: skill.run.bind(skill) };
    return [name, Object.assign(Object.create(skill), own)];
  };
  const about = { id: toolsAgentId(id), kind: "tools", name: id, description: `The tools of ${id}`, internal: true };
  return files.length > 0
    ? [{ files, build: (skills) => ({ ...about, skills: new Map([...skills].map(timed)) }) }]
    : [];
}

/** For pricing by use. Whoever has stored a model's step has loaded its code already. */
export async function costOfSteps(entries: readonly Entry[]): Promise<number> {
  if (!entries.some(({ type }) => type === "step")) return 0;
  const { costOf } = await import("./steps.js");
  return entries.reduce((sum, entry) => sum + costOf(entry), 0);
}

/** Agents that are a model with tools, from the config file and from deployments. Only a server has `targets`. */
export function llmFeature(
  base: Base<typeof modelFields & typeof oauthFields>,
  targets: Targets | undefined,
  { traceparent, sendCallback }: Pick<LlmServices, "traceparent"> & { sendCallback: SendCallback },
): Feature & { skillFiles: SkillFiles[] } {
  const { config, registry, revision, vault, outbound, log } = base;
  const oauth = oauthPart(base, sendCallback);
  let pool: Promise<McpPool> | undefined;
  const mcp = (): Promise<McpPool> =>
    (pool ??= import("./mcp.js").then(
      ({ McpPool }) => new McpPool({ outbound, log, limits: config.limits, baseDir: config.baseDir }),
    ));
  const services: LlmServices = { outbound, registry, log, limits: config.limits, mcp, oauth: oauth.load, traceparent };
  const configured = agentsOfKind<LlmSettings>(config, "llm");
  const build = (definition: LlmDefinition): Agent => buildLlmAgent(definition, services, config.routing.waitUpTo > 0);
  const feature = {
    agents: configured.map((settings) => build({ ...settings, trusted: true })),
    erasure: oauth.erasure,
    skillFiles: configured.flatMap((settings) => moduleTools(settings, config.baseDir)),
    kinds: {
      llm: ({ id, definition }: AgentRecord) =>
        build({ ...settingsOf(vault.open(definition as string)), id, trusted: false }),
    },
  };
  if (!targets) return feature;
  return {
    ...feature,
    jobs: oauth.jobs,
    routes: oauth.routes,
    async apiRoutes(app, context) {
      await oauth.apiRoutes(app, context);
      const { deploymentRoutes } = await import("./deployment-routes.js");
      deploymentRoutes(app, context, { registry, revision, vault, outbound, targets });
    },
    async start() {
      for (const settings of configured) {
        const { checkSettings } = await import("./checks.js");
        await checkSettings(services, targets, settings, Object.keys(config.agents));
      }
      return async () => (await pool)?.close();
    },
  };
}
