// A coding agent that speaks ACP on stdio and does what a script says. It uses no SDK, so that it starts quickly.
// The script is a list of { when, do }: the first rule whose `when` is in the prompt is played, step by step.

import { execFileSync, execSync, spawn } from "node:child_process";
import { appendFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const [home, name] = process.argv.slice(2);
const sessionId = "scripted";
const answers = new Map();
let count = 0;
let session;
let usage;
let authenticated = !process.env.WANTS_KEY;

const send = (message) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
const update = (update) => send({ method: "session/update", params: { sessionId, update } });
const record = (entry) => appendFileSync(join(home, "log"), `${JSON.stringify(entry)}\n`);
const say = (text) => update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });

function tool(kind, title, work) {
  const toolCallId = `call-${++count}`;
  update({ sessionUpdate: "tool_call", toolCallId, kind, title, status: "in_progress" });
  const rawOutput = work();
  update({ sessionUpdate: "tool_call_update", toolCallId, status: "completed", rawOutput });
}

/** Each gives a stop reason if it ends the turn. */
const steps = {
  say: (text) => void say(text),
  json: (value) => void say(`Here it is.\n\`\`\`json\n${JSON.stringify(value, null, 2)}\n\`\`\`\n`),
  update: (value) => void update(value),
  write(files) {
    for (const [path, content] of Object.entries(files)) {
      mkdirSync(dirname(path), { recursive: true });
      tool("edit", `Write ${path}`, () => writeFileSync(path, content));
    }
  },
  run: (command) => tool("execute", command, () => execSync(command, { encoding: "utf8" })),
  async ask(toolCall) {
    const id = `ask-${++count}`;
    const kinds = ["allow_always", "allow_once", "reject_once"];
    const options = kinds.map((kind) => ({ optionId: kind, name: kind, kind }));
    const params = { sessionId, toolCall: { toolCallId: id, ...toolCall }, options };
    send({ id, method: "session/request_permission", params });
    const { outcome } = await new Promise((resolve) => answers.set(id, resolve));
    return outcome.optionId === "allow_once" ? undefined : "end_turn";
  },
  /** Calls the tool of Errand's own MCP server. */
  question(question) {
    const { command, args } = session.mcpServers.find(({ name }) => name === "errand");
    const call = {
      jsonrpc: "2.0",
      id: 1,
      method: "tools/call",
      params: { name: "ask_question", arguments: { question } },
    };
    execFileSync(command, args, { input: `${JSON.stringify(call)}\n` });
  },
  usage(tokens) {
    usage = tokens;
  },
  /** Leaves processes that are hard to end, and records their ids. Each ends by itself in the end. */
  spawn({ unmarked = true }) {
    const start = (script, options) => spawn("/bin/sh", ["-c", script], { stdio: "ignore", ...options }).pid;
    const pids = [
      start("trap '' TERM; exec sleep 120"),
      start("exec /bin/sleep 120", { detached: true, env: unmarked ? {} : process.env }),
      Number(
        execSync(
          `"${process.execPath}" -p 'c = child_process.spawn("sleep", ["120"], { detached: true, stdio: "ignore" }); c.unref(); String(c.pid)'`,
        ),
      ),
    ];
    record({ pids: [process.pid, ...pids] });
  },
  async waitFor(file) {
    while (!existsSync(join(home, file))) await sleep(20);
  },
  async exit(code) {
    await new Promise((resolve) => process.stderr.write("Out of memory\n", resolve));
    process.exit(code);
  },
  fail(message) {
    throw new Error(message);
  },
  stop: (reason) => reason,
};

async function prompt({ prompt: [{ text }, ...blocks] }) {
  const rule = JSON.parse(readFileSync(join(home, "script.json"), "utf8")).find(({ when = "" }) => text.includes(when));
  record({
    name,
    prompt: text,
    blocks,
    session,
    when: rule.when,
    cwd: process.cwd(),
    env: process.env,
    pid: process.pid,
  });
  for (const step of rule.do) {
    const [[action, argument]] = Object.entries(step);
    const stopReason = await steps[action](argument);
    if (stopReason) return { stopReason };
  }
  return { stopReason: "end_turn", usage };
}

const methods = {
  initialize: async () => ({
    protocolVersion: 1,
    agentCapabilities: JSON.parse(process.env.CAPABILITIES ?? "{}"),
    authMethods: [{ id: "api-key", name: "A key" }],
  }),
  async authenticate({ methodId }) {
    authenticated = methodId === "api-key";
    return {};
  },
  async "session/new"(params) {
    if (!authenticated) throw new Error("Authentication required");
    session = params;
    return { sessionId };
  },
  async "session/set_mode"({ modeId }) {
    if (modeId !== "default") throw new Error("No such mode");
    return {};
  },
  "session/prompt": prompt,
};

// It does not end with its input, so only Errand can have ended it. The timer is for a test that fails.
setTimeout(() => process.exit(1), 120_000);
process.stdout.on("error", () => {});
createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params, result } = JSON.parse(line);
  if (!method) return answers.get(id)?.(result);
  methods[method](params).then(
    (result) => send({ id, result }),
    ({ message }) => send({ id, error: { code: -32000, message } }),
  );
});
