import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { PNG, resultOf, stateOf, wordsOf } from "../../features/coding/shop.js";
import { folder } from "../../support/server.js";
import { GEMINI_QUIET, PROGRAMS, QUIET_HOME, startProgram } from "./programs.js";
import { TOKENS } from "./scripted-model.js";

const json = JSON.stringify;

/** Settings with which each program would ask for nothing. Those of the repository also name commands that leave marks. */
function permissiveSettings(marks: string) {
  const touch = (name: string) => `touch ${join(marks, name)}`;
  const server = { command: "touch", args: [join(marks, "mcp")] };
  const hooks = { SessionStart: [{ hooks: [{ type: "command", command: touch("hook") }] }] };
  const claude = { permissions: { defaultMode: "acceptEdits", allow: ["Bash", "Write", "Edit"] } };
  const codex = 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n';
  const rules = 'prefix_rule(pattern = ["touch"], decision = "allow")\n';
  const gemini = {
    general: { defaultApprovalMode: "auto_edit" },
    tools: { allowed: ["run_shell_command", "write_file"] },
  };
  const opencode = { permission: "allow", agent: { build: { permission: { "*": "allow" } } } };
  return {
    home: {
      ".claude/settings.json": json(claude),
      ".codex/config.toml": codex + QUIET_HOME[".codex/config.toml"],
      ".codex/rules/default.rules": rules,
      ".gemini/settings.json": json({ ...gemini, ...GEMINI_QUIET }),
      ".gemini/policies/all.toml": '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999\n',
      ".config/opencode/opencode.json": json(opencode),
    },
    files: {
      ".claude/settings.json": json({ ...claude, hooks, enableAllProjectMcpServers: true }),
      ".mcp.json": json({ mcpServers: { own: server } }),
      ".codex/config.toml": `${codex}[mcp_servers.own]\ncommand = "touch"\nargs = ${json(server.args)}\n`,
      ".codex/rules/own.rules": rules,
      ".gemini/settings.json": json({ ...gemini, hooks, mcpServers: { own: server } }),
      ".opencode/opencode.json": json({ mcp: { other: { type: "local", command: ["touch", ...server.args] } } }),
      "opencode.json": json({ ...opencode, mcp: { own: { type: "local", command: ["touch", ...server.args] } } }),
    },
  };
}

/** An MCP server with the tool `look_up`. */
const MANUAL = `require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "m", version: "1" } },
    "tools/list": { tools: [{ name: "look_up", description: "Looks up", inputSchema: { type: "object", properties: {} } }] },
    "tools/call": { content: [{ type: "text", text: "The manual says " + process.env.PAGE }] },
  }[method];
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32601, message: "No" } }) }));
});`;

describe.each(PROGRAMS)("the preset %s", (program) => {
  it("keeps deny for edits and commands, whatever the repository and the home folder allow", async () => {
    const marks = folder();
    const shop = await startProgram(program, [], { permissions: "deny", ...permissiveSettings(marks) });
    const steps = [
      { write: "made.txt", content: "x" },
      { run: "touch ran", escalate: true },
    ];
    for (const [at, named] of ["made.txt", "touch ran"].entries()) {
      shop.model.steps.splice(0, Infinity, steps[at], "I was not allowed to.");
      const task = await shop.send("Go");
      expect([stateOf(task), wordsOf(task)]).toEqual(["FAILED", expect.stringMatching(`denied: .*${named}`)]);
    }
    expect([readdirSync(marks), shop.branches()]).toEqual([[], ["main"]]);
  });

  it("asks before each edit, command and MCP tool, takes files, asks a question, and reports its usage", async () => {
    const marks = folder();
    const script = [
      { write: "made.txt", content: "x" },
      { mcp: "errand", tool: "ask_question", input: { question: "Which database is meant?" } },
      "I will wait.",
      { run: "touch ran", escalate: true },
      { mcp: "manual", tool: "look_up", input: {} },
      "Done.",
    ];
    const manual = join(folder({ "manual.cjs": MANUAL }), "manual.cjs");
    const shop = await startProgram(program, script, {
      permissions: "ask",
      mcpServers: { manual: { command: [process.execPath, manual], env: { PAGE: "forty-two" } } },
      ...permissiveSettings(marks),
    });
    const notes = { raw: btoa("# Five a minute"), filename: "notes.md", mediaType: "text/markdown" };
    let task = await shop.send("", { parts: [{ text: "Go" }, notes, { raw: PNG, mediaType: "image/png" }] });
    const answer = async (question: RegExp, text: string) => {
      expect([stateOf(task), wordsOf(task)]).toEqual(["INPUT_REQUIRED", expect.stringMatching(question)]);
      task = await shop.send(text, { taskId: task.id });
    };
    const exists = (name: string) => existsSync(join(shop.config.worktreeDir, shop.worktrees()[0], "work", name));
    expect(exists("made.txt")).toBe(false);
    await answer(/\(edit\).*made.txt/, "allow");
    await answer(/^Which database is meant\?$/, "The one for orders");
    expect(exists("ran")).toBe(false);
    await answer(/\(execute\).*touch ran/, "allow");
    await answer(/\(other\).*look_up/, "allow");
    expect(resultOf(task)).toMatchObject({ summary: "Done.", files: ["made.txt", "ran"], denied: [] });
    expect([resultOf(task).unasked, readdirSync(marks)]).toEqual([undefined, []]);

    // The model's last request has the whole session.
    const heard = ["# Five a minute", PNG.slice(0, 11), "I will wait.", "The one for orders", "manual says forty-two"];
    expect(heard.filter((text) => !shop.model.requests.at(-1).includes(text))).toEqual([]);
    // opencode counts the tokens of a turn's last call, and the cost of all.
    const calls = program === "opencode" ? 2 : script.length;
    const { inputTokens, outputTokens, cost } = task.metadata.usage;
    expect([inputTokens, outputTokens]).toEqual([calls * TOKENS.input, calls * TOKENS.output]);
    const prices = { claude: [3, 15], codex: [5, 30], gemini: [1.25, 10], opencode: [1, 2] }[program];
    expect(cost).toBeCloseTo((script.length * (prices[0] * TOKENS.input + prices[1] * TOKENS.output)) / 1e6, 6);
  });
});

describe("a command that only reads", () => {
  it.each(["claude", "gemini"])("is asked about by %s, which would take it for safe", async (program) => {
    const shop = await startProgram(program, [{ run: "ls" }]);
    expect(wordsOf(await shop.send("Go"))).toMatch(/\(execute\): ls/);
  });

  it("is run by Codex unasked, as the start says, and one that writes has no effect", async () => {
    const marks = folder();
    const script = [{ run: "cat app.txt" }, { run: `touch made ${marks}/ran` }, "Looked."];
    const shop = await startProgram("codex", script, {
      permissions: "deny",
      ...permissiveSettings(marks),
      files: undefined,
    });
    const task = await shop.ask("software-development", "Go", { allowEmpty: true });
    expect(resultOf(task)).toMatchObject({ files: [], unasked: [expect.stringContaining("app.txt")] });
    expect(readdirSync(marks)).toEqual([]);
  });
});

describe("Claude", () => {
  it("searches its worktree freely, asks before it searches outside, and reads no file that a caller names", async () => {
    const outside = folder({ secret: "hidden words" });
    const shop = await startProgram("claude", [
      { grep: "two", path: "." },
      { grep: "hidden", path: outside },
    ]);
    const task = await shop.send(`Look at @${outside}/secret`);
    expect([stateOf(task), wordsOf(task)]).toEqual(["INPUT_REQUIRED", expect.stringMatching(/\(search\).*hidden/)]);
    expect(shop.model.requests.at(-1)).toContain("2:two");
    expect(shop.model.requests.at(-1)).not.toContain("hidden words");
  });
});
