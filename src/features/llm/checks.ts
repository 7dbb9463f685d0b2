// The checks of an agent's settings that their schema cannot make.

import { HOST } from "../../agents/agent.js";
import type { Registry } from "../../agents/registry.js";
import type { Base } from "../feature.js";
import { loadPrices } from "../models/prices.js";
import { NO_PROVIDER, type Targets } from "../models/targets.js";
import { OPTION_NAMES } from "../models/vendors/quirks.js";
import { type LlmSettings, toolsAgentId } from "./config.js";
import { compileSchema, strayKeywords } from "./json-schema.js";

/** Throws if the agent is known not to have the skill. A remote one may have gained it since its card was read. */
export function checkSkill(registry: Registry, agentId: string, skill: string | undefined): void {
  const { agent: { kind, name, skills } = {}, record } = registry.find(agentId) ?? {};
  if (skill === undefined || !skills || kind === "remote" || skills.has(skill)) return;
  throw new Error(
    `The agent "${record ? name : agentId}" has no skill "${skill}". It has: ${[...skills.keys()].join(", ") || "none"}.`,
  );
}

async function unpriced({ pricing, model }: LlmSettings, targets: Targets): Promise<string[]> {
  if (pricing?.model !== "per_use" || targets.providers.length === 0) return [];
  const warnings: string[] = [];
  for (const target of targets.route(model).targets) {
    if ((await loadPrices(target.provider))(target.model)) continue;
    const remedy = `Set its inputPrice and outputPrice under providers.${target.provider.id}.models.`;
    warnings.push(`pricing is per_use, so ${target.id}, whose price is unknown, is never asked. ${remedy}`);
  }
  return warnings;
}

/** The settings that are valid, and still do not do what they seem to. Its model must be one that `targets` has. */
export async function warningsOn(settings: LlmSettings, targets: Targets): Promise<string[]> {
  const { tools, outputSchema, providerOptions = {} } = settings;
  const ids = targets.providers.flatMap(({ id, type }) => (type === "openai-compatible" ? id : []));
  const known = new Set([...OPTION_NAMES, ...ids]);
  const stray = Object.keys(providerOptions).filter((name) => !known.has(name));
  return [
    ...strayKeywords(outputSchema, "outputSchema"),
    ...Object.entries(tools).flatMap(([name, { inputSchema }]) =>
      strayKeywords(inputSchema, `tools.${name}.inputSchema`),
    ),
    ...stray.map((name) => `providerOptions.${name} reaches no provider. Use one of: ${[...known].join(", ")}.`),
    ...(await unpriced(settings, targets)),
  ];
}

/** A mistake in errand.yaml stops the start, and does not wait for the first caller. */
export async function checkSettings(
  { registry, log }: Pick<Base, "registry" | "log">,
  targets: Targets,
  { id, ...settings }: LlmSettings & { id: string },
  declared: readonly string[],
): Promise<void> {
  let key = "model";
  try {
    if (targets.providers.length > 0) targets.route(settings.model);
    else log.warn({ agent: id }, NO_PROVIDER);
    for (const warning of await warningsOn(settings, targets)) log.warn(`agents.${id}.${warning}`);
    key = "outputSchema";
    if (settings.outputSchema) await compileSchema(settings.outputSchema);
    for (const [name, { inputSchema, agent, skill }] of Object.entries(settings.tools)) {
      key = `tools.${name}`;
      if (inputSchema) await compileSchema(inputSchema);
      if (agent !== undefined) checkSkill(registry, agent, skill);
      // One that was made through the API may come and go, so its absence is no reason not to start.
      if (agent === undefined || agent === HOST || declared.includes(agent) || registry.find(agent)) continue;
      log.warn(`agents.${id}.${key}: There is no agent "${agent}".`);
    }
  } catch (cause) {
    throw new Error(`agents.${id}.${key}: ${(cause as Error).message}`, { cause });
  }
  for (const [name, skill] of registry.internal(toolsAgentId(id))?.skills ?? []) {
    if (skill.data || !("inputSchema" in skill || "parameters" in skill)) continue;
    log.warn(
      `agents.${id}.tools.${name}: The skill has no "data" schema, so the model sees no inputs and none is checked.`,
    );
  }
}
