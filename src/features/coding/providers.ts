// The providers and MCP servers of the settings, checked against this machine and against the policy.

import { basename } from "node:path";
import type { McpServer } from "@agentclientprotocol/sdk";
import { type CodingConfig, TOOL_KINDS, type ToolKind } from "./config.js";
import type { Environment } from "./git.js";
import { findProgram, type Origin, withAbsolutePaths } from "./paths.js";
import { decisionOn } from "./permissions.js";
import { PRESETS, type Preset } from "./presets.js";

type ProviderSettings = CodingConfig["providers"][string];

export interface Provider extends Omit<ProviderSettings, "preset" | "command"> {
  name: string;
  command: string[];
  preset: Preset | undefined;
}

interface Machine extends Origin {
  /** Throws for a variable that no child process may get. */
  checked(variables: Environment): Environment;
}

/** The server's key goes to a provider that was given none, and with it the address that it is for. */
function keyOf({ keys, address }: Preset, given: Environment, { env }: Machine): Environment {
  if (keys.some((name) => given[name])) return {};
  const names = address ? [...keys, address] : keys;
  return Object.fromEntries(names.flatMap((name) => (env[name] ? [[name, env[name]]] : [])));
}

export function openProvider(name: string, settings: ProviderSettings, machine: Machine): Provider {
  const preset = settings.preset && PRESETS[settings.preset];
  const env = machine.checked({ ...(preset && keyOf(preset, settings.env, machine)), ...settings.env });
  const [program = "", ...needed] = preset?.command ?? [];
  const command = withAbsolutePaths(settings.command ?? [program], machine);
  try {
    preset?.launch({ folder: "/", env, model: undefined, allows: () => false, mcpServers: [], budget: undefined });
  } catch (cause) {
    throw new Error(`In providers.${name}.env, ${(cause as Error).message}`, { cause });
  }
  return { ...settings, name, preset, env, command: [...command, ...needed.filter((arg) => !command.includes(arg))] };
}

const pairs = (values: Environment = {}): { name: string; value: string }[] =>
  Object.entries(values).map(([name, value]) => ({ name, value }));

export function openMcpServers({ mcpServers }: CodingConfig, machine: Machine): McpServer[] {
  return Object.entries(mcpServers).map(([name, { url, headers = {}, command: argv = [], env = {} }]) => {
    if (url) return { type: "http", name, url, headers: pairs(machine.checked(headers)) };
    const [command = "", ...args] = withAbsolutePaths(argv, machine);
    return { name, command, args, env: pairs(machine.checked(env)) };
  });
}

/** A warning, unless the program is there. */
export function missingProgram(program: string, owner: string, env: Environment): string | undefined {
  if (findProgram(program, env)) return undefined;
  return `The program "${program}" of ${owner} is not installed, or not on the PATH.`;
}

const presetFor = (command: string[]): [string, Preset] | undefined =>
  Object.entries(PRESETS).find(([, preset]) => command.some((word) => basename(word) === preset.command[0]));

/** A sentence to follow the news that the program is missing, or nothing. */
export function installHint({ preset, command }: Provider): string {
  const known = preset ?? presetFor(command)?.[1];
  return known ? ` Install it with: ${known.install}.` : "";
}

function policyWarning(
  { name, preset, command }: Provider,
  { permissions, mcpServers }: CodingConfig,
): string | undefined {
  const guarded = TOOL_KINDS.filter((kind) => decisionOn(permissions, kind) !== "allow");
  if (guarded.length === 0) return undefined;
  const cannot = (kinds: ToolKind[]): string =>
    `Errand cannot enforce permissions for ${kinds.join(", ")} on the provider "${name}".`;
  if (!preset) {
    const [known] = presetFor(command) ?? [];
    const remedy = known ? `Add "preset: ${known}"` : "Make it ask in its own settings";
    return `${cannot(guarded)} It has no preset, so ask and deny hold only for what it chooses to ask about. ${remedy}.`;
  }
  const hasServers = Object.keys(mcpServers).length > 0;
  const loose = guarded.filter((kind) => preset.unasked?.[kind] && (kind !== "other" || hasServers));
  if (loose.length === 0) return undefined;
  const deeds = new Intl.ListFormat("en").format(loose.map((kind) => preset.unasked?.[kind] ?? ""));
  return `${cannot(loose)} It ${deeds} without asking. For all else, ask and deny hold.`;
}

/** The name suggests that DEVELOPER does all development. */
export function rolesWarning({ roles: { DEVELOPER, CRAFTER }, providers }: CodingConfig): string | undefined {
  const [first] = Object.keys(providers);
  if (DEVELOPER === undefined || CRAFTER !== undefined || DEVELOPER === first) return undefined;
  return `roles.DEVELOPER holds only for callers who ask for that role. Other changes go to the provider "${first}". Set roles.CRAFTER to choose theirs.`;
}

/** What the operator must know before a caller finds out. `env` is what the workspace adds to a provider's own. */
export function warningsOn(provider: Provider, config: CodingConfig, env: Environment): string[] {
  const { name, preset, command } = provider;
  const [program = ""] = command;
  const variables = { ...env, ...provider.env };
  const missing = missingProgram(program, `the provider "${name}"`, variables);
  const warnings = [
    missing && missing + installHint(provider),
    preset?.keys.every((key) => !variables[key]) &&
      `The provider "${name}" has no key, so it works only if its own settings log it in. Set ${preset.keys[0]}.`,
    policyWarning(provider, config),
  ];
  return warnings.filter((warning) => typeof warning === "string");
}
