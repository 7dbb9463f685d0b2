import { HOST } from "../../agents/agent.js";
import type { Registry } from "../../agents/registry.js";
import type { Base } from "../feature.js";
import { NO_PROVIDER, type Targets } from "../models/targets.js";
import { type LlmSettings, toolsAgentId } from "./config.js";
import { warningsOn } from "./warnings.js";

/** Gives what is wrong with a tool's input or an agent's output, if anything. */
export type SchemaCheck = (input: unknown) => string | undefined;

/** Throws if the schema itself is broken. */
export async function compileSchema(schema: Record<string, unknown>): Promise<SchemaCheck> {
  // Ajv would answer with a promise, which passes for a yes and then rejects with no one to catch it.
  if (schema.$async) throw new Error("A schema must not be $async.");
  const { AjvJsonSchemaValidator } = await import("@modelcontextprotocol/client/validators/ajv");
  // One for each schema, because it keeps schemas by `$id`, which two tools may share.
  const validate = new AjvJsonSchemaValidator().getValidator(schema);
  return (input) => validate(input).errorMessage;
}

/** Throws if the agent is known not to have the skill. A remote one may have gained it since its card was read. */
export function checkSkill(registry: Registry, agentId: string, skill: string | undefined): void {
  const { agent: { kind, name, skills } = {}, record } = registry.find(agentId) ?? {};
  if (skill === undefined || !skills || kind === "remote" || skills.has(skill)) return;
  throw new Error(
    `The agent "${record ? name : agentId}" has no skill "${skill}". It has: ${[...skills.keys()].join(", ") || "none"}.`,
  );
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
