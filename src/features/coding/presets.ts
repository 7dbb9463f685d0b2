// What Errand knows of the four best-known agents: how each starts, and how it is made to ask before it acts.
//
// Three things could undo that, and each preset answers all three: the program's defaults, the operator's own settings
// in the home folder, and the settings in the repository, which anyone who can open a pull request may have written.
//
// For a sandbox: a preset needs its program, Node and a HOME that it can write, which may be empty. All that Errand
// gives it is in variables, in arguments, or in `folder`, which is inside the worktree.

import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { isObject } from "../../protocol/json.js";
import type { PresetName, ToolKind } from "./config.js";
import type { Environment } from "./git.js";

/** Errand's own MCP server and its one tool, for which no agent needs permission. */
export const OWN_SERVER = "errand";
/** Not `ask_user`, since Gemini hides every tool of that name. */
export const ASK_TOOL = "ask_question";

interface LaunchRequest {
  /** An empty folder that is this process's own, and that is never committed. */
  folder: string;
  /** The variables that the process gets anyway. */
  env: Environment;
  model: string | undefined;
  /** Whether the policy allows this kind of tool without a question. */
  allows(kind: ToolKind): boolean;
  /** The names of the operator's MCP servers. */
  mcpServers: string[];
  /** What is left of the key's spending cap, in USD. */
  budget: number | undefined;
}

export interface Launch {
  args?: string[];
  env?: Environment;
  /** Texts, and the targets of symbolic links, by their names in `folder`. */
  files?: Record<string, string>;
  links?: Record<string, string>;
  /** The `_meta` of `session/new`. */
  meta?: Record<string, unknown>;
  /** The session's mode. Without it the agent does not start. */
  mode?: string;
}

export interface Preset {
  command: readonly [program: string, ...args: string[]];
  install: string;
  /** Any one of these variables holds its key. */
  keys: readonly string[];
  /** The variable that says where that key is sent. */
  address?: string;
  /** What it would obey in the repository, and has no switch against. It does not see these while it starts. */
  repositorySettings?: readonly string[];
  /** What it does without asking, whatever it is told. */
  unasked?: Partial<Record<ToolKind, string>>;
  /** How many `usage_update`s it sends for each call of its model. By default one. */
  updatesPerCall?: number;
  /** The tokens that it reports for a turn are only those of the turn's last call. */
  countsLastCall?: boolean;
  /** Its counts of output and of all tokens leave out what the model thought. */
  omitsThoughts?: boolean;
  launch(request: LaunchRequest): Launch;
}

function settingsIn(env: Environment, variable: string): Record<string, unknown> {
  try {
    const settings: unknown = JSON.parse(env[variable] || "{}");
    if (isObject(settings)) return settings;
  } catch {}
  throw new Error(`${variable} must hold a JSON object, since the preset adds to it.`);
}

const tableOf = (value: unknown): Record<string, unknown> => (isObject(value) ? value : {});

const CLAUDE_TOOLS = [
  ...["Read", "Grep", "Glob", "LSP", "Edit", "Write", "NotebookEdit", "Bash", "PowerShell", "Monitor"],
  ...["WebFetch", "WebSearch"],
];

const claude: Preset = {
  command: ["claude-agent-acp"],
  install: "npm install -g @agentclientprotocol/claude-agent-acp, on Node 22 or later",
  keys: ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
  address: "ANTHROPIC_BASE_URL",
  updatesPerCall: 2,
  launch: ({ model, mcpServers, budget }) => ({
    env: model === undefined ? undefined : { ANTHROPIC_MODEL: model },
    mode: "default",
    meta: {
      claudeCode: {
        options: {
          // A repository's settings can name commands to run: hooks, MCP servers, and a helper that gives the key.
          settingSources: ["user"],
          strictMcpConfig: true,
          // Without these it searches with commands, each of which would be a question.
          allowedTools: ["Grep", "Glob"],
          // It would go on working in another folder.
          disallowedTools: ["EnterWorktree"],
          allowDangerouslySkipPermissions: false,
          // Or it would read any file that a caller names as @path.
          verbatimPrompts: true,
          // Its transcript would outlive the task's deletion.
          persistSession: false,
          promptSuggestions: false,
          maxBudgetUsd: budget,
          settings: {
            // A rule to ask beats any rule to allow, wherever that stands.
            permissions: {
              ask: [...CLAUDE_TOOLS, ...mcpServers.map((name) => `mcp__${name}`)],
              allow: [`mcp__${OWN_SERVER}__${ASK_TOOL}`],
            },
            disableAllHooks: true,
            sandbox: { autoAllowBashIfSandboxed: false },
          },
        },
      },
    },
  }),
};

function codexMode(allows: LaunchRequest["allows"]): string {
  if (!(["edit", "delete", "move", "execute"] as const).every(allows)) return "read-only";
  return allows("fetch") && allows("other") ? "agent-full-access" : "workspace-write";
}

const codex: Preset = {
  command: ["codex-acp"],
  install: "npm install -g @agentclientprotocol/codex-acp",
  keys: ["OPENAI_API_KEY", "CODEX_API_KEY"],
  address: "OPENAI_BASE_URL",
  repositorySettings: [".codex"],
  unasked: {
    execute: "runs commands that write nothing and use no network",
    read: "reads files",
    search: "searches files",
    other: "calls the MCP tools that say they only read",
  },
  launch({ folder, env, model, allows }) {
    const given = settingsIn(env, "CODEX_CONFIG");
    const home = env.CODEX_HOME ?? (env.HOME && join(env.HOME, ".codex"));
    const borrowed = ["config.toml", ...(codex.keys.some((key) => env[key]) ? [] : ["auth.json"])];
    const mode = codexMode(allows);
    const settings = {
      ...(env.OPENAI_BASE_URL && { openai_base_url: env.OPENAI_BASE_URL }),
      ...given,
      ...(model !== undefined && { model }),
      // OpenAI's servers would do the search, so there is nothing to ask about.
      ...(!allows("fetch") && { web_search: "disabled" }),
      // A hook can answer a request itself, and a subagent would start with the repository's settings in place.
      features: { ...tableOf(given.features), hooks: false, multi_agent: false },
    };
    return {
      // In the operator's own home, its rules would let commands run unasked, and the key would be saved over a login.
      env: { CODEX_HOME: folder, CODEX_CONFIG: JSON.stringify(settings), INITIAL_AGENT_MODE: mode, NO_BROWSER: "1" },
      links: home ? Object.fromEntries(borrowed.map((name) => [name, join(home, name)])) : {},
      mode,
    };
  },
};

const geminiRule = (priority: number, decision: string, match: string): string =>
  `[[rule]]\n${match}\ndecision = "${decision}"\npriority = ${priority}\n`;

const GEMINI_POLICY = [
  geminiRule(900, "ask_user", 'toolName = "*"'),
  // Only a rule with a pattern keeps it from allowing the commands that it takes for safe.
  geminiRule(910, "ask_user", 'toolName = "run_shell_command"\nargsPattern = "command"'),
  geminiRule(920, "allow", 'toolName = ["update_topic", "write_todos"]'),
  geminiRule(920, "allow", `mcpName = "${OWN_SERVER}"\ntoolName = "${ASK_TOOL}"`),
  // A subagent's requests do not reach the client, and leaving the plan mode would change the mode.
  geminiRule(920, "deny", 'toolName = ["invoke_agent", "enter_plan_mode"]'),
].join("\n");

const gemini: Preset = {
  command: ["gemini", "--acp"],
  install: "npm install -g @google/gemini-cli",
  keys: ["GEMINI_API_KEY"],
  address: "GOOGLE_GEMINI_BASE_URL",
  repositorySettings: [".gemini", ".env"],
  omitsThoughts: true,
  launch({ folder, model }) {
    const policy = join(folder, "policy.toml");
    return {
      // It ignores the first where the machine has an administrator's policy. The second replaces the user's own.
      args: ["--admin-policy", policy, "--policy", policy, ...(model === undefined ? [] : ["--model", model])],
      // It starts no MCP server in a folder that it does not trust.
      env: { GEMINI_CLI_TRUST_WORKSPACE: "true", GEMINI_CLI_NO_RELAUNCH: "true" },
      files: { "policy.toml": GEMINI_POLICY },
      mode: "default",
    };
  },
};

const opencode: Preset = {
  command: ["opencode", "acp"],
  install: "npm install -g opencode-ai",
  keys: ["OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY"],
  countsLastCall: true,
  launch({ env, model }) {
    const given = settingsIn(env, "OPENCODE_CONFIG_CONTENT");
    // The last rule that matches wins, and an agent's own come last. No other settings can know this agent's name.
    const name = `errand-${randomUUID()}`;
    const permission = {
      "*": "ask",
      todowrite: "allow",
      invalid: "allow",
      [`${OWN_SERVER}_${ASK_TOOL}`]: "allow",
      // A subagent has rules of its own, and none of these can reach the client.
      ...{ task: "deny", question: "deny", plan_enter: "deny", plan_exit: "deny" },
    };
    const agent = { ...tableOf(given.agent), [name]: { mode: "primary", permission } };
    // A formatter or a language server is a command, and often one of the repository's.
    const settings = { ...given, ...(model !== undefined && { model }), agent, formatter: false, lsp: false };
    return {
      env: {
        OPENCODE_CONFIG_CONTENT: JSON.stringify(settings),
        OPENCODE_DISABLE_PROJECT_CONFIG: "1",
        // It listens on a port, where any local process could otherwise answer its requests.
        OPENCODE_SERVER_PASSWORD: randomUUID(),
      },
      mode: name,
    };
  },
};

export const PRESETS: Readonly<Record<PresetName, Preset>> = { claude, codex, gemini, opencode };
