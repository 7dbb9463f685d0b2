// Starting a provider's program in a worktree: its preset's settings, and the tool with which it asks a question.
// The settings are written under the worktree's `.git`, so that any sandbox shows them and no commit has them.

import { constants, existsSync, lstatSync } from "node:fs";
import { mkdtemp, open, rename, rm, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { McpServer } from "@agentclientprotocol/sdk";
import { SkillError } from "../../agents/skill.js";
import type { Assignment } from "./assignment.js";
import { newFolderIn } from "./attachments.js";
import type { ToolKind } from "./config.js";
import { decisionOn } from "./permissions.js";
import { ASK_TOOL, type Launch, OWN_SERVER } from "./presets.js";
import { installHint, type Provider } from "./providers.js";
import type { Command, Worktree } from "./worktree.js";

const QUESTION_BYTES = 20_000;

const TOOL = {
  name: ASK_TOOL,
  description:
    "Asks the person who gave you this task a question. Use it only if you cannot go on without the answer. " +
    "Then end your turn: the answer comes as the next message.",
  inputSchema: { type: "object", properties: { question: { type: "string" } }, required: ["question"] },
  annotations: { readOnlyHint: true, destructiveHint: false, openWorldHint: false },
  _meta: { "anthropic/alwaysLoad": true },
};

// An MCP server that needs only Node, since a sandbox hides Errand's own files. It notes the question and returns at
// once: an agent gives a tool about a minute, and an answer may take days.
const ASK_SERVER = `
const result = (text, isError) => ({ content: [{ type: "text", text }], isError });
const methods = {
  initialize: ({ protocolVersion }) =>
    ({ protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "${OWN_SERVER}", version: "1" } }),
  ping: () => ({}),
  "tools/list": () => ({ tools: [${JSON.stringify(TOOL)}] }),
  "tools/call"({ arguments: { question } = {} }) {
    if (typeof question !== "string" || !question.trim()) return result("Give the question as a text.", true);
    require("node:fs").appendFileSync(process.argv[2], question + "\\n\\n");
    return result("It has been asked. End your turn now, and the answer will come as the next message.", false);
  },
};
require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const error = { code: -32601, message: "Method not found" };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...(methods[method] ? { result: methods[method](params) } : { error }) }));
});
`;

export interface Launched extends Pick<Launch, "meta" | "mode"> {
  command: Command;
  mcpServers: McpServer[];
  /** To be called once the program has read its settings, or has failed to start. */
  restoreSettings(): Promise<void>;
  /** What the agent has asked through its tool since the last call. */
  takeQuestion(): Promise<string>;
}

/** Moves these out of the worktree, and gives the function that moves them back. */
async function setAside(dir: string, names: readonly string[]): Promise<() => Promise<void>> {
  const found = names.filter((name) => lstatSync(join(dir, name), { throwIfNoEntry: false }));
  const aside = found.length > 0 ? await mkdtemp(join(dirname(dir), "aside-")) : "";
  for (const name of found) await rename(join(dir, name), join(aside, name));
  return async () => {
    for (const name of found.splice(0)) {
      await rm(join(dir, name), { recursive: true, force: true });
      await rename(join(aside, name), join(dir, name));
    }
  };
}

/** The agent can put anything in the file's place, such as a link to a file that only the server may read. */
async function take(path: string): Promise<string> {
  const file = await open(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK).catch(() => {});
  if (!file) return "";
  try {
    if (!(await file.stat()).isFile()) return "";
    const { buffer, bytesRead } = await file.read({ buffer: Buffer.alloc(QUESTION_BYTES) });
    await rm(path);
    return buffer.toString("utf8", 0, bytesRead).trim();
  } finally {
    await file.close();
  }
}

export async function launch(
  { resources, workspace }: Assignment,
  worktree: Worktree,
  provider: Provider,
  { mayAsk, budget }: { mayAsk: boolean; budget: number | undefined },
): Promise<Launched> {
  const { dir } = worktree.files;
  const { preset, model } = provider;
  const folder = await newFolderIn(dir, ".git/errand");
  const allows = (kind: ToolKind): boolean => decisionOn(resources.config.permissions, kind) === "allow";
  const mcpServers = resources.mcpServers.map(({ name }) => name);
  const request = { folder, env: { ...workspace.env, ...provider.env }, model, allows, mcpServers, budget };
  const { args = [], env, files = {}, links = {}, meta, mode } = preset?.launch(request) ?? {};
  for (const [name, text] of Object.entries({ ...files, "ask.cjs": ASK_SERVER }))
    await writeFile(join(folder, name), text);
  for (const [name, target] of Object.entries(links)) if (existsSync(target)) await symlink(target, join(folder, name));
  const question = join(folder, "question");
  const own = { name: OWN_SERVER, command: process.execPath, args: [join(folder, "ask.cjs"), question], env: [] };
  const restoreSettings = await setAside(dir, preset?.repositorySettings ?? []);
  try {
    return {
      command: await worktree.start([...provider.command, ...args], { ...provider.env, ...env }),
      mcpServers: [...resources.mcpServers, ...(mayAsk ? [own] : [])],
      takeQuestion: () => take(question),
      ...{ meta, mode, restoreSettings },
    };
  } catch (cause) {
    await restoreSettings();
    throw cause instanceof SkillError ? new SkillError(cause.message + installHint(provider), { cause }) : cause;
  }
}
