import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, type TestContext, test } from "vitest";
import { followTutorial } from "./tutorial.js";

const MINUTES = 60_000;
const RUNTIMES = resolve(".build-node");
const work = mkdtempSync(join(tmpdir(), "errand-package-"));
const repo = join(work, "repo");
/** How to tell the tutorial's two commands for installing apart. */
const SOURCES = { "a tarball": /\.tgz$/, "a git URL": / git\+/ };
/** A vendor's key would lead the tutorial's agent to a real model, and colours would change what commands print. */
const NOT_INHERITED = /^(ERRAND_|NODE_ENV$|FORCE_COLOR$|npm_config_local_prefix$)|_API_KEY$/;

async function run(line: string[], cwd: string, env = process.env) {
  return (await promisify(execFile)(line[0], line.slice(1), { cwd, env, maxBuffer: 2 ** 26 })).stdout;
}

/** The working tree as a repository of its own, so that changes which are not committed yet are tested too. */
beforeAll(async () => {
  const files = (await run(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], ".")).split("\0");
  for (const file of files.filter((name) => existsSync(name))) cpSync(file, join(repo, file));
  await run(["git", "init", "-q"], repo);
  await run(["git", "add", "."], repo);
  await run(["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Snapshot"], repo);

  symlinkSync(resolve("node_modules"), join(repo, "node_modules"));
  await run(["npm", "pack"], repo);
}, 5 * MINUTES);
afterAll(() => rmSync(work, { recursive: true, force: true }));

const EMBEDDING = `
  import { createErrand } from "errand-a2a";
  await import("errand-a2a/client");
  const errand = await createErrand({ db: ":memory:", port: 0, name: "Embedded" });
  const { url } = await errand.listen();
  const { name } = await (await fetch(url + "/.well-known/agent-card.json")).json();
  await errand.close();
  console.log(name);`;

/** What the tutorial does not show: the Node that skills run on, the console, a clean stop, and embedding. */
async function checkTheRest(project: string, given: NodeJS.ProcessEnv, major: number, context: TestContext) {
  const { expect, onTestFinished } = context;
  const cwd = join(project, "plain");
  const env = { ...given, PATH: join(project, "node_modules/.bin") + delimiter + given.PATH };
  mkdirSync(cwd);
  expect(await run(["errand", "init"], cwd, env)).toContain("Next: npx errand serve");
  writeFileSync(join(cwd, "skills/runtime.ts"), "export default (): string => process.version;");

  const server = spawn("errand", ["serve", "--port", "0", "--json"], { cwd, env });
  onTestFinished(() => void server.kill("SIGKILL"));
  let log = "";
  server.stderr.on("data", (text) => {
    log += text;
  });
  const exited = once(server, "close");
  const [started] = await Promise.race([once(server.stdout, "data"), exited]);
  expect(server.exitCode, log).toBeNull();
  const { url } = JSON.parse(started);

  const send = (...args: string[]) => run(["errand", "a2a", "send", "--url", url, ...args], cwd, env);
  expect(await send("Ada")).toBe("Hello, Ada!\n");
  expect(await send("--skill", "runtime", "which")).toMatch(new RegExp(`^v${major}\\.`));
  expect(await (await fetch(`${url}/console`)).text()).toContain("<script");
  server.kill("SIGTERM");
  expect((await exited)[0]).toBe(0);
  expect(log).not.toMatch(/warning|error/i);

  expect(await run(["node", "--input-type=module", "-e", EMBEDDING], cwd, env)).toBe("Embedded\n");
}

/** An install keeps the machine busy and the tutorial often waits, so installs take turns and the rest overlaps. */
let installing: Promise<unknown> = Promise.resolve();
function inTurn(install: () => Promise<void>) {
  const turn = installing.then(install);
  installing = turn.catch(() => {});
  return turn;
}

test.concurrent.for(Object.keys(SOURCES).flatMap((source) => [20, 24].map((major) => ({ major, source }))))(
  "installed from $source on Node $major, the tutorial goes as its page says",
  { timeout: 30 * MINUTES },
  async ({ major, source }, context) => {
    const bin = join(RUNTIMES, `${major}/node_modules/node/bin`);
    if (!existsSync(bin)) throw new Error(`Node ${major} is missing. Run .ci/setup/node.sh first.`);
    const cwd = mkdtempSync(join(work, "reader-"));
    const env = {
      ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !NOT_INHERITED.test(name))),
      PATH: bin + delimiter + process.env.PATH,
      XDG_CACHE_HOME: join(cwd, ".cache"),
      npm_config_better_sqlite3_local_prebuilds: join(RUNTIMES, "prebuilds"),
      npm_config_prefer_offline: "true",
      // npm would warn, before each command, of settings that it does not know, such as the one for SQLite.
      npm_config_loglevel: "error",
      npm_config_audit: "false",
      npm_config_update_notifier: "false",
      // If the install went wrong, npx must not fetch whatever the registry has by the name "errand".
      npm_config_yes: "false",
    };
    const project = await followTutorial({
      cwd,
      env,
      clone: repo,
      async install(command, run) {
        if (SOURCES[source].test(command)) await inTurn(() => run(command));
      },
    });
    await checkTheRest(project, env, major, context);
  },
);
