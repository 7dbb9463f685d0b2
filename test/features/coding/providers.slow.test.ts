import { readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { folder } from "../../support/server.js";
import { repository, resultOf, shop, startShop, stateOf, wordsOf } from "./shop.js";

const WORKS = [{ do: [{ write: { made: "x" } }, { say: "Done." }] }];
const env = (more = {}) => ({ server: { env: { PATH: process.env.PATH, ...more } } });

async function logOfStart(settings: object) {
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => write.mockRestore());
  await startShop([], { ...settings, server: { logLevel: "warn" } });
  return () => write.mock.calls.join("").replaceAll('\\"', '"');
}

const warningsAtStart = async (settings: object) => (await logOfStart(settings))();

describe("the start", () => {
  it.each([
    [{ preset: "claude" }, "npm install -g @agentclientprotocol/claude-agent-acp"],
    [{ preset: "codex" }, "npm install -g @agentclientprotocol/codex-acp"],
    [{ preset: "gemini" }, "npm install -g @google/gemini-cli"],
    [{ command: ["opencode", "acp"] }, "npm install -g opencode-ai"],
  ])("says how to install the missing program of %j", async (main, how) => {
    const warnings = await warningsAtStart({ providers: { main: { ...main, env: { PATH: folder() } } } });
    expect(warnings).toContain(`of the provider "main" is not installed, or not on the PATH. Install it with: ${how}`);
  });

  it.each([
    [{ preset: "codex" }, "deny", "for read, search, execute on the provider"],
    [{ preset: "codex" }, {}, "It runs commands that write nothing and use no network without asking"],
    [{ command: ["opencode", "acp"] }, "ask", 'Add "preset: opencode"'],
    [{ command: ["sh"] }, { edit: { from: "lead" } }, "for edit, execute, fetch, switch_mode, other on the provider"],
  ])("says what it cannot enforce on %j with %j", async (main, permissions, words) => {
    expect(await warningsAtStart({ providers: { main }, permissions })).toContain(words);
  });

  it.each([
    [{ preset: "claude" }, "deny"],
    [{ preset: "codex" }, { execute: "allow" }],
    [{ command: ["sh"] }, "allow"],
  ])("does not doubt %j with %j", async (main, permissions) => {
    expect(await warningsAtStart({ providers: { main }, permissions })).not.toContain("cannot enforce");
  });

  it("names a missing key, a missing MCP server and a missing sandbox", async () => {
    const settings = { providers: { main: { preset: "gemini" } }, mcpServers: { docs: { command: ["/no/such"] } } };
    expect(await warningsAtStart({ ...settings, sandbox: ["no-jail"] })).toMatch(
      /Set GEMINI_API_KEY.*"\/no\/such" of the MCP server "docs".*"no-jail" of the sandbox/s,
    );
  });

  it.each([
    [{ DEVELOPER: "other" }, true],
    [{ DEVELOPER: "other", CRAFTER: "opencode" }, false],
    [{ DEVELOPER: "opencode" }, false],
  ])("with the roles %j, says that ordinary requests go elsewhere: %s", async (roles, says) => {
    expect(/go to the provider "opencode". Set roles.CRAFTER/.test(await warningsAtStart({ roles }))).toBe(says);
  });

  it("names a base that the repository does not have, at a path or a url", async () => {
    const url = repository().path;
    const workspaces = {
      fine: { path: url, base: "main" },
      alsoFine: { url, base: "origin/main" },
      here: { path: url, base: "mian" },
      there: { url, base: "mian" },
    };
    const logged = await logOfStart({ workspaces });
    const named = () => [...logged().matchAll(/"(\w+)" has no branch/g)].map(([, name]) => name);
    await expect.poll(named).toEqual(["here", "there"]);
  });

  it("takes ~ in a path for the home folder", async () => {
    const [HOME, { config, path }] = [folder(), shop(WORKS)];
    const [node, ...args] = config.providers.other.command;
    symlinkSync(path, join(HOME, "shop"));
    symlinkSync(node, join(HOME, "node"));
    const agent = await startShop([], {
      providers: { main: { command: ["~/node", ...args] } },
      workspace: { path: "~/shop" },
      worktreeDir: "~/worktrees",
      ...env({ HOME }),
    });
    expect(stateOf(await agent.send("Go"))).toBe("COMPLETED");
    expect(readdirSync(HOME)).toContain("worktrees");
  });

  it.each([
    [{ providers: { main: {} } }, "Expected a command, or a preset: claude, codex, gemini, opencode"],
    [{ providers: { main: { preset: "cursor" } } }, /main.preset.*claude/s],
    [{ providers: { main: { preset: "codex", env: { CODEX_CONFIG: "a = 1" } } } }, "CODEX_CONFIG must hold a JSON"],
    [{ providers: { preset: "claude" } }, "as in providers: { main: { preset: claude } }"],
    [{ providers: { main: { presets: "claude" } } }, 'main.presets: Unknown key. Did you mean "preset"?'],
    [{ workspaces: { path: "shop" } }, "as in workspaces: { default: { path: ../shop } }"],
    [{ workspace: { path: "/no/such" } }, "There is no such folder"],
    [{ workspace: { env: { CI: null } } }, "env.CI: Expected text, or a number, or true or false"],
    [{ permissions: { bash: "allow" } }, /permissions.bash: Unknown key.*execute/],
    [{ permissions: { exec: "allow" } }, 'Did you mean "execute"?'],
    [{ roles: { gate: "other" } }, 'roles.gate: Unknown key. Did you mean "GATE"?'],
    [{ provider: { inputPrice: 1 } }, "Give both inputPrice and outputPrice"],
    [{ mcpServers: { errand: { command: ["x"] } } }, 'and not "errand"'],
    [{ mcpServers: { docs: {} } }, "either a url or a command"],
    [{ mcpServers: { docs: { command: ["x"], env: { ERRAND_SECRET: "x" } } } }, "ERRAND_SECRET is Errand's own"],
  ])("refuses %j", async (settings, message) => {
    await expect(startShop([], settings)).rejects.toThrow(message);
  });
});

describe("a provider", () => {
  it("is the CRAFTER's for an ordinary request, and the DEVELOPER's for one that names that role", async () => {
    const shop = await startShop(WORKS, { roles: { CRAFTER: "other", DEVELOPER: "opencode" } });
    await shop.send("Go");
    await shop.send("Go", { skill: "full-stack-development" });
    expect(shop.prompts().map(({ name }) => name)).toEqual(["other", "opencode"]);
  });

  it("authenticates with its key if it asks to", async () => {
    const shop = await startShop(WORKS, { provider: { env: { WANTS_KEY: "1" } } });
    expect(stateOf(await shop.send("Go"))).toBe("COMPLETED");
  });

  it("gets its preset's key from the server, which no check gets", async () => {
    const keys = env({ ANTHROPIC_API_KEY: "the key", OPENAI_API_KEY: "another" });
    const shop = await startShop(WORKS, { provider: { preset: "claude" }, workspace: { checks: ["env"] }, ...keys });
    expect(resultOf(await shop.send("Go")).checks[0].output).not.toContain("the key");
    const [{ env: given }] = shop.prompts();
    expect([given.ANTHROPIC_API_KEY, given.OPENAI_API_KEY]).toEqual(["the key", undefined]);
  });

  it("gets no prompt if it cannot be put in its preset's mode", async () => {
    const shop = await startShop(WORKS, { provider: { preset: "codex" }, files: { ".codex/config.toml": "" } });
    const task = await shop.send("Go");
    expect([stateOf(task), wordsOf(task)]).toEqual(["FAILED", expect.stringContaining('in the mode "read-only"')]);
    expect([shop.prompts(), shop.branches()]).toEqual([[], ["main"]]);
  });

  it("can change the repository's settings, which it did not see while it started", async () => {
    const script = [{ do: [{ run: "echo more >> .gemini/settings.json" }, { say: "Done." }] }];
    const shop = await startShop(script, {
      provider: { preset: "gemini" },
      files: { ".gemini/settings.json": "{}\n" },
    });
    const { branch } = resultOf(await shop.send("Go"));
    expect(shop.git("show", `${branch}:.gemini/settings.json`)).toBe("{}\nmore");
  });

  it("has what it did without asking listed in the result", async () => {
    const shop = await startShop([{ do: [{ run: "touch made" }, { say: "Done." }] }]);
    expect(resultOf(await shop.send("Go")).unasked).toEqual(["touch made"]);
  });

  it("is stopped if it edits unasked in spite of its preset", async () => {
    const shop = await startShop(WORKS, { provider: { preset: "claude" }, permissions: "deny" });
    const task = await shop.send("Go");
    expect([stateOf(task), wordsOf(task)]).toEqual(["FAILED", expect.stringContaining("without asking (Write made)")]);
  });

  it("is not started through a link that a setup line has left in .git", async () => {
    const elsewhere = folder();
    const shop = await startShop(WORKS, { workspace: { setup: [`ln -s ${elsewhere} .git/errand`] } });
    expect(wordsOf(await shop.send("Go"))).toContain(".git/errand is no longer a folder");
  });

  it("gets the operator's MCP servers, unless it cannot reach one", async () => {
    const mcpServers = {
      docs: { command: ["sh", "serve"], env: { A: 1 } },
      tickets: { url: "http://127.0.0.1:9/mcp", headers: { authorization: "Bearer x" } },
    };
    const able = { env: { CAPABILITIES: JSON.stringify({ mcpCapabilities: { http: true } }) } };
    const shop = await startShop(WORKS, { mcpServers, provider: able });
    await shop.send("Go");
    expect(shop.prompts()[0].session.mcpServers).toMatchObject([
      { name: "docs", command: "sh", args: ["serve"], env: [{ name: "A", value: "1" }] },
      { name: "tickets", type: "http", headers: [{ name: "authorization", value: "Bearer x" }] },
      { name: "errand" },
    ]);
    const unable = await startShop(WORKS, { mcpServers });
    expect(wordsOf(await unable.send("Go"))).toContain('"tickets" needs a command');
  });
});
