import { execFileSync } from "node:child_process";
import { appendFileSync, chmodSync, mkdirSync, readdirSync, readFileSync, realpathSync, symlinkSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { PRESETS } from "../../src/features/coding/presets.js";
import { brokenSamples } from "../docs/lint/samples.js";
import { repository } from "../features/coding/shop.js";
import { runCommand } from "../support/command.js";
import { runErrand, spawnErrand } from "../support/process.js";
import { listenProvider } from "../support/provider.js";
import { folder } from "../support/server.js";

const GIT_USER = "[user]\nname = Test\nemail = test@localhost\n";

const init = async (...args: string[]) => JSON.parse((await runCommand(["init", "--json", ...args])).stdout);

/** Runs `errand init`, and then the commands that it prints, up to the server's start. Gives a way to run the last. */
async function follow(template: string, cwd: string, env: Record<string, string> = {}) {
  const { stdout } = await runErrand(["init", "--template", template], { cwd });
  // What it says to add to errand.yaml stands before the commands, and is indented too.
  const [, addition = "", rest = stdout] = /^Add this.*?\n\n(.+?)\n\n(.+)/ms.exec(stdout) ?? [];
  appendFileSync(join(cwd, "errand.yaml"), addition);
  const commands = [...rest.matchAll(/^ {2}(.+)/gm)].map(([, command]) => command);
  const HOME = folder({ ".gitconfig": GIT_USER });
  for (const command of commands.filter((line) => line.startsWith("git "))) {
    execFileSync("sh", ["-c", command], { cwd, env: { PATH: process.env.PATH, HOME }, stdio: "pipe" });
  }
  // The shell reads each line as a user's would, and `errand` stands for the command that is being tested.
  const shell = (line: string) => ["sh", "-c", line.replace(/^(\w+=\S+ )?errand /, 'exec env $1"$$@" '), "sh"];
  const [serve, call] = commands.slice(-2);

  async function start(line = serve) {
    const server = spawnErrand([], { cwd, env: { ERRAND_PORT: "0", HOME, ...env }, through: shell(line) });
    await expect.poll(() => server.output.stdout + server.output.stderr).toContain("Errand is serving");
    const [host] = /127\.0\.0\.1:\d+/.exec(server.output.stdout);
    const through = shell(call.replace("127.0.0.1:4280", host));
    return { ...server, call: (input?: string) => runErrand([], { cwd, input, through }) };
  }
  return { stdout, commands, serve, start };
}

describe("a workflow", () => {
  test("ships an order that is confirmed, and undoes one that is not", async () => {
    const server = await (await follow("workflow", folder())).start();
    const [confirmed, declined] = [await server.call("yes\n"), await server.call("no\n")];
    expect(confirmed).toEqual({
      code: 0,
      stdout: "Shipped a kettle.\n",
      stderr: "? Order a kettle? (yes/no)\nPacking\n",
    });
    expect(declined).toMatchObject({ code: 1, stderr: expect.stringContaining("rejected: Nothing was ordered.") });
    await expect
      .poll(() => server.output.stdout)
      .toMatch(/\nReserved a kettle\nCharged with the key \S+\nReserved a kettle\nReleased a kettle\n$/);
    expect(server.output.stderr).not.toMatch(/"level":"(warn|error)"/);
  });

  test("needs a change only if the errand.yaml that is kept has another skills folder", async () => {
    const changeFor = async (text: string) =>
      (await init(folder({ "errand.yaml": text }), "--template", "workflow")).change;
    expect(await changeFor("skills: ./skills/")).toBeUndefined();
    expect(await changeFor("skills: ./mine")).toMatch(/takes its skills from .\/mine, so move skills\/order.ts there/);
  });
});

describe("an LLM agent", () => {
  test.each([
    ["an empty folder", {}],
    ["an errand.yaml that gets what init says to add", { "errand.yaml": "name: Mine\n" }],
    ["one that has agents", { "errand.yaml": "agents:\n  other: { kind: llm }\n" }],
  ])("answers with its tool, from %s", async (_, files) => {
    const provider = await listenProvider([{ tools: [{ name: "find_order", input: { order: 1042 } }] }, "Shipped."]);
    onTestFinished(provider.close);
    const server = await (await follow("llm", folder(files), { OPENAI_BASE_URL: provider.baseUrl })).start();
    expect(await server.call()).toMatchObject({ code: 0, stdout: "Shipped.\n" });
    const { headers, body } = provider.requests[1];
    expect(headers.authorization).toBe("Bearer YOUR_KEY");
    expect(JSON.parse(body.messages.at(-1).content)).toEqual({ item: "a kettle", status: "shipped" });
    expect(server.output.stderr).not.toMatch(/"level":"(warn|error)"/);
  });

  test("without a key, tells both the operator and the caller which variable to set", async () => {
    const { serve, start } = await follow("llm", folder());
    const server = await start(serve.replace(/^\S+ /, ""));
    const advice = "No model provider is set up. Start Errand with OPENAI_API_KEY";
    expect(await server.call()).toMatchObject({ code: 1, stderr: expect.stringContaining(advice) });
    expect(server.output.stderr).toContain(advice);
  });
});

describe("a coding agent", () => {
  /** The scripted agent, under the name of Claude's program. */
  function installProgram() {
    const script = [{ do: [{ write: { "HELLO.md": "Hello!\n" } }, { say: "I added it." }] }];
    const agent = resolve("test/features/coding/scripted-agent.mjs");
    const home = folder({
      "script.json": JSON.stringify(script),
      "claude-agent-acp": `#!/bin/sh\nexec "${process.execPath}" "${agent}" "$(dirname "$0")" claude\n`,
    });
    chmodSync(join(home, "claude-agent-acp"), 0o755);
    return { PATH: `${home}${delimiter}${process.env.PATH}`, log: () => readFileSync(join(home, "log"), "utf8") };
  }

  const gitIn = (cwd: string, ...args: string[]) => execFileSync("git", args, { cwd, encoding: "utf8", stdio: "pipe" });

  function withoutCommit() {
    const cwd = folder();
    gitIn(cwd, "init");
    return cwd;
  }

  test.each([
    ["an empty folder", () => folder(), ["init", "commit"]],
    ["a repository with no commit", withoutCommit, ["commit"]],
    ["a repository", () => repository().path, []],
    ["a folder deep in a repository", () => join(repository({ "a/b/app.txt": "" }).path, "a/b"), []],
  ])("commits to a new branch, from %s", async (_, make, gitCommands) => {
    const [cwd, { PATH, log }] = [make(), installProgram()];
    const { commands, start } = await follow("coding", cwd, { PATH });
    expect(commands.slice(0, -3).map((command) => command.split(" ")[1])).toEqual(gitCommands);
    expect(PRESETS.claude.install).toContain(commands.at(-3));

    const server = await start();
    const { code, stdout } = await server.call();
    expect(code).toBe(0);
    const [branch] = /errand\/[\da-f-]+/.exec(stdout);
    expect(gitIn(cwd, "show", `${branch}:HELLO.md`)).toBe("Hello!\n");
    expect(readdirSync(cwd)).not.toContain("HELLO.md");
    expect(JSON.parse(log()).env.ANTHROPIC_API_KEY).toBe("YOUR_KEY");
    expect(server.output.stderr).not.toMatch(/"level":"(warn|error)"/);
  });

  test("names the repository that it will work on, and makes none itself", async () => {
    const [{ path }, empty] = [repository(), folder()];
    const { next } = await init(join(path, "agent"), "--template", "coding");
    expect(next[0].text).toBe(`The agent works on the git repository at ${realpathSync(path)}.`);
    await init(empty, "--template", "coding");
    expect(readdirSync(empty)).toEqual(["errand.yaml"]);
  });
});

test.each(["workflow", "llm", "coding"])(
  "a second init of %s keeps every file, and asks for no change",
  async (name) => {
    const cwd = folder();
    const { created, next } = await init(cwd, "--template", name);
    for (const file of created) appendFileSync(file, "\n\n\n");
    expect(await init(cwd, "--template", name)).toEqual({ created: [], kept: created, next });
    for (const file of created) expect(readFileSync(file, "utf8")).toMatch(/\n\n\n$/);
  },
);

test("the instructions fit an errand.yml that is kept, and a folder with an odd name", async () => {
  const cwd = folder({ "Ada's shop/errand.yml": "port: 5000\nagents: { assistant: { kind: llm } }" });
  const { stdout } = await runErrand(["init", "Ada's shop", "--template", "llm"], { cwd });
  expect(stdout).toContain(`in Ada's shop/errand.yml. It has "assistant" already, so choose another id:`);
  expect(stdout).toContain(`  cd 'Ada'\\''s shop'\n  errand a2a stream --url http://127.0.0.1:5000/a2a/assistant `);
});

test("a project's own copy is run with npx only where npx would find it", () => {
  const cwd = join(realpathSync(folder()), "project");
  const script = join(cwd, "node_modules/.bin/errand");
  mkdirSync(join(script, ".."), { recursive: true });
  symlinkSync(join(inject("build"), "bundle/main.js"), script);
  const run = (target: string) => execFileSync(process.execPath, [script, "init", target], { cwd, encoding: "utf8" });
  expect(run("inside")).toContain("Next, in inside: npx errand serve --watch");
  expect(run("../outside")).toContain(`Next, in ../outside: ${script} serve --watch`);

  const elsewhere = (env: NodeJS.ProcessEnv) =>
    execFileSync(process.execPath, [script, "init"], { cwd: folder(), env, encoding: "utf8" });
  expect(elsewhere({})).toContain(`Next: ${script} serve --watch`);
  expect(elsewhere({ npm_command: "exec" })).toContain("Next: npx errand serve --watch");
});

test("an unknown template gets the choices, and nothing is written", async () => {
  const cwd = folder();
  const results = await Promise.all([
    runErrand(["init", "--template", "chat"], { cwd }),
    runErrand(["init"], { cwd, env: { ERRAND_TEMPLATE: "chat" } }),
  ]);
  const refusal = { code: 1, stderr: expect.stringContaining("Allowed choices are workflow, llm, coding") };
  expect(results).toMatchObject([refusal, refusal]);
  expect(readdirSync(cwd)).toEqual([]);
});

test("every skill that init writes passes the type checker", async () => {
  const pages = [];
  for (const flags of [[], ["--template", "workflow"], ["--template", "llm"]]) {
    const [, file] = (await init(folder(), ...flags)).created;
    pages.push({ file, fences: [{ language: "ts", line: 1, text: readFileSync(file, "utf8") }] });
  }
  expect(brokenSamples(pages)).toEqual([]);
});
