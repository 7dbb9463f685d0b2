// The providers and MCP servers of the settings, checked against this machine and against the policy.

import { accessSync, constants, statSync } from "node:fs";
import { basename, resolve } from "node:path";
import type { McpServer } from "@agentclientprotocol/sdk";
import { type CodingConfig, TOOL_KINDS, type ToolKind } from "./config.js";
import type { Environment } from "./git.js";
import { decisionOn } from "./permissions.js";
import { PRESETS, type Preset } from "./presets.js";

type ProviderSettings = CodingConfig["providers"][string];

export interface Provider extends Omit<ProviderSettings, "preset" | "command"> {
  name: string;
  command: string[];
  preset: Preset | undefined;
}

export interface Machine {
  /** The server's variables. */
  env: Readonly<Record<string, string | undefined>>;
  /** Throws for a variable that no child process may get. */
  checked(variables: Environment): Environment;
  withAbsolutePaths(argv: string[]): string[];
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
  const command = machine.withAbsolutePaths(settings.command ?? [program]);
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
    const [command = "", ...args] = machine.withAbsolutePaths(argv);
    return { name, command, args, env: pairs(machine.checked(env)) };
  });
}

function isInstalled(program: string, { PATH = "/usr/bin:/bin" }: Environment): boolean {
  return PATH.split(":").some((folder) => {
    try {
      accessSync(resolve(folder, program), constants.X_OK);
      return statSync(resolve(folder, program)).isFile();
    } catch {
      return false;
    }
  });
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

/** What the operator must know before a caller finds out. `env` is what the workspace adds to a provider's own. */
export function warningsOn(provider: Provider, config: CodingConfig, env: Environment): string[] {
  const { name, preset, command } = provider;
  const [program = ""] = command;
  const variables = { ...env, ...provider.env };
  const warnings = [
    !isInstalled(program, variables) &&
      `The program "${program}" of the provider "${name}" is not installed, or not on the PATH.${installHint(provider)}`,
    preset?.keys.every((key) => !variables[key]) &&
      `The provider "${name}" has no key, so it works only if its own settings log it in. Set ${preset.keys[0]}.`,
    policyWarning(provider, config),
  ];
  return warnings.filter((warning) => typeof warning === "string");
}

export function mcpWarnings(servers: McpServer[], env: Environment): string[] {
  return servers.flatMap((server) =>
    "command" in server && !isInstalled(server.command, env)
      ? `The program "${server.command}" of the MCP server "${server.name}" is not installed, or not on the PATH.`
      : [],
  );
}
