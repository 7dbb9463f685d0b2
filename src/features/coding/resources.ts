// What one coding agent works with: its settings, checked against this machine when the server starts.

import { statSync } from "node:fs";
import { mkdir, realpath } from "node:fs/promises";
import { isAbsolute } from "node:path";
import type { McpServer } from "@agentclientprotocol/sdk";
import type { Base } from "../feature.js";
import type { CodingConfig } from "./config.js";
import { NETWORK_VARIABLES } from "./forge/clone.js";
import { missingBase, openRemote, type Remote } from "./forge/remote.js";
import { type Environment, git, Repository } from "./git.js";
import { worktreeDirOf } from "./leftovers.js";
import { findProgram, locate, type Origin, withAbsolutePaths } from "./paths.js";
import { missingProgram, openMcpServers, openProvider, type Provider, rolesWarning, warningsOn } from "./providers.js";
import { type BubblewrapSettings, openBubblewrap } from "./sandbox/bubblewrap.js";
import type { PrivatePaths } from "./sandbox/private-paths.js";
import { type Sandbox, wrapperSandbox } from "./sandbox/sandbox.js";
import { Slots } from "./slots.js";
import { WATCHDOG_PROGRAMS } from "./watchdog.js";

export type Workspace = Pick<CodingConfig["workspaces"][string], "base" | "setup" | "checks" | "env"> & {
  name: string;
  repository: Repository;
  /** Of a workspace from a URL. */
  remote: Remote | undefined;
};

export interface Resources {
  config: CodingConfig;
  providers: ReadonlyMap<string, Provider>;
  workspaces: ReadonlyMap<string, Workspace>;
  mcpServers: McpServer[];
  /** For the operator, at the start. */
  warnings: string[];
  sandbox: Sandbox;
  hidden: PrivatePaths;
  worktreeDir: string;
  worktrees: Slots;
  /** For git and the watchdog, which run outside the sandbox. */
  ownEnv: Environment;
}

interface ServerSettings extends Pick<Base, "db" | "outbound">, Origin {
  agentId: string;
  /** Values that no child process may be given. */
  secrets: string[];
  hidden: PrivatePaths;
}

const OWN_VARIABLE = /^(ERRAND_|OMNIROUTE_API_KEY$)/;

function pick(env: ServerSettings["env"], names: readonly string[]): Environment {
  return Object.fromEntries(names.flatMap((name) => (env[name] === undefined ? [] : [[name, env[name]]])));
}

async function checkPrograms(env: Environment): Promise<void> {
  const missing = WATCHDOG_PROGRAMS.filter((name) => !findProgram(name, env));
  if (missing.length > 0) throw new Error(`It needs ${missing.join(", ")} on the PATH, to clean up after an agent.`);
  const { text } = await git(["version"], { cwd: "/", env }).catch(() => ({ text: "none" }));
  const [major = 0, minor = 0] = text.match(/\d+/g)?.map(Number) ?? [];
  if (major * 1000 + minor < 2038) throw new Error(`It needs git 2.38 or later, and found ${text.trim()}.`);
}

async function openRepository(name: string, path: string, env: Environment): Promise<Repository> {
  try {
    if (!statSync(path, { throwIfNoEntry: false })?.isDirectory()) throw new Error("There is no such folder.");
    return await Repository.open(path, env);
  } catch (cause) {
    const { message } = cause as Error;
    throw new Error(`The workspace "${name}" at ${path} cannot be used as a git repository. ${message}`, { cause });
  }
}

async function openSandbox(
  { sandbox = [] }: CodingConfig,
  origin: Origin,
  settings: Omit<BubblewrapSettings, "read" | "write">,
): Promise<Sandbox> {
  if (Array.isArray(sandbox)) return wrapperSandbox(withAbsolutePaths(sandbox, origin));
  const located = (path: string): string => locate(path, origin);
  return openBubblewrap({ ...settings, read: sandbox.read.map(located), write: sandbox.write.map(located) });
}

async function warningsAbout(
  { config, providers, workspaces, mcpServers }: Pick<Resources, "config" | "providers" | "workspaces" | "mcpServers">,
  origin: Origin,
): Promise<string[]> {
  const [wrapper] = Array.isArray(config.sandbox) ? withAbsolutePaths(config.sandbox, origin) : [];
  const warnings: (string | false | undefined)[] = [rolesWarning(config)];
  for (const { name, env, base, repository, remote } of workspaces.values()) {
    warnings.push(
      ...[...providers.values()].flatMap((provider) => warningsOn(provider, config, env)),
      ...mcpServers.map((one) => "command" in one && missingProgram(one.command, `the MCP server "${one.name}"`, env)),
      wrapper && missingProgram(wrapper, "the sandbox", env),
      // A forge is asked once the server has started.
      base && !remote && !(await repository.resolve(base)) && missingBase(name, base),
    );
  }
  return [...new Set(warnings)].filter((warning) => typeof warning === "string");
}

/** Throws if the agent could not work here, so that the operator hears of it before any caller does. */
export async function openResources(
  config: CodingConfig,
  { baseDir, env, secrets, hidden, agentId, db, outbound }: ServerSettings,
): Promise<Resources> {
  const origin = { baseDir, env };

  function checkVariables(variables: Environment): Environment {
    for (const [name, value] of Object.entries(variables)) {
      if (!OWN_VARIABLE.test(name) && !secrets.some((secret) => value.includes(secret))) continue;
      throw new Error(
        `The variable ${name} is Errand's own or holds one of its secrets, so no child process may get it.`,
      );
    }
    return variables;
  }

  // Git runs in a worktree, where a relative folder of the PATH would lead to the agent's own `git`.
  const PATH = env.PATH?.split(":").filter(isAbsolute).join(":") || undefined;
  const ownEnv = pick({ ...env, PATH }, ["PATH", "HOME", "XDG_CONFIG_HOME"]);
  await checkPrograms(ownEnv);
  const inherited = pick(env, config.inheritEnv);
  const workspaces = new Map<string, Workspace>();
  const networkEnv = pick(env, NETWORK_VARIABLES);
  const place = { db, outbound, cloneDir: locate(config.cloneDir, origin), env: ownEnv, networkEnv };
  for (const [name, { path = "", base, setup, checks, env, ...source }] of Object.entries(config.workspaces)) {
    const remote = await openRemote(source, { ...place, names: [agentId, name] });
    const repository = remote?.clone.repository ?? (await openRepository(name, locate(path, origin), ownEnv));
    const variables = checkVariables({ ...inherited, ...env });
    workspaces.set(name, { name, repository, remote, base, setup, checks, env: variables });
  }
  const providers = new Map<string, Provider>();
  const machine = { ...origin, checked: checkVariables };
  for (const [name, settings] of Object.entries(config.providers))
    providers.set(name, openProvider(name, settings, machine));
  const mcpServers = openMcpServers(config, machine);
  // Node runs the server with which an agent asks a question.
  const alsoRun = [
    process.execPath,
    ...mcpServers.flatMap((one) => ("command" in one ? [one.command, ...one.args] : [])),
  ];
  const worktreeDir = worktreeDirOf(config, origin);
  await mkdir(worktreeDir, { recursive: true });
  return {
    config,
    providers,
    workspaces,
    mcpServers,
    warnings: await warningsAbout({ config, providers, workspaces, mcpServers }, origin),
    sandbox: await openSandbox(config, origin, { alsoRun, hidden, secrets, env: ownEnv }),
    hidden,
    // Agents report real paths, which must compare equal to ours.
    worktreeDir: await realpath(worktreeDir),
    worktrees: new Slots(config.maxWorktrees),
    ownEnv,
  };
}
