import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createProgram } from "../../../src/cli/program.js";
import { runErrand } from "../../support/process.js";
import { folder, replyOf, say, startErrand } from "../../support/server.js";

/** A server on a SQLite file, and the command line beside it in processes of its own. */
async function start(options = {}) {
  const cwd = folder({
    "errand.yaml": "agents:\n  reports: { kind: skills, dir: reports }",
    "reports/weekly.ts":
      'import fs from "node:fs"; fs.appendFileSync(import.meta.filename + ".loads", "x"); export default () => "ok";',
  });
  const server = await startErrand({
    config: join(cwd, "errand.yaml"),
    db: join(cwd, ".errand/errand.db"),
    ...options,
  });
  const errand = (line: string) => runErrand(line.split(" "), { cwd });
  const json = async (line: string) => JSON.parse((await errand(`${line} --json`)).stdout);
  const status = async (id?: string, key?: string) =>
    (await server.agent(id, key).post("SendMessage", say("hi"))).status;
  return { ...server, cwd, errand, json, status };
}

test("keys are made, limited, listed and revoked beside a running server", async () => {
  const { errand, json, status, cwd } = await start();
  const created = await json("keys create shop --agent reports --rate-limit 600 --spending-cap 2.5");
  expect(Object.keys(created)).toEqual(["id", "name", "key"]);
  expect(await status("reports", created.key)).toBe(200);

  expect(await json("keys update shop --rate-limit default")).toMatchObject({ rateLimit: null, spendingCap: 2.5 });
  expect((await errand("keys list")).stdout).toMatch(new RegExp(`${created.id} +shop +agent reports +default +\\$2.5`));
  expect((await errand(`keys revoke ${created.id}`)).code).toBe(0);
  await expect.poll(() => status("reports", created.key)).toBe(401);
  expect(readFileSync(join(cwd, "reports/weekly.ts.loads"), "utf8"), "only the server runs skill files").toBe("x");
});

test("settings and agents are switched beside a running server", async () => {
  const { errand, json, status } = await start();
  await errand("agents disable reports");
  await expect.poll(() => status("reports")).toBe(404);
  expect(await json("agents suspend reports")).toMatchObject({ enabled: false, review: "suspended" });
  await errand("agents enable reports");
  expect((await errand("agents list")).stdout).toMatch(/host +skills +enabled.*\nreports +skills +suspended/);
  await errand("agents approve reports");
  await expect.poll(() => status("reports")).toBe(200);

  await errand("settings set a2aEnabled false");
  await expect.poll(() => status()).toBe(404);
  expect(await json("settings get")).toEqual({ a2aEnabled: false, rateLimit: 0 });
  expect(await errand("settings set a2aEnabled flase")).toMatchObject({
    code: 1,
    stderr: "error: a2aEnabled: Expected true or false\n",
  });
});

test("a remote agent that fails its check is approved only by force", async () => {
  const { url } = await startErrand({ a2aEnabled: false });
  const cwd = folder({ "errand.yaml": `agents:\n  far: { kind: remote, url: "${url}/a2a" }`, ".errand/errand.db": "" });
  const agents = (...args: string[]) => runErrand(["agents", ...args, "--json"], { cwd });
  await agents("suspend", "far");
  const refused = await agents("approve", "far");
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("--force") });
  expect(JSON.parse(refused.stdout)).toMatchObject({ review: "suspended", report: { passed: false } });
  expect(JSON.parse((await agents("approve", "far", "--force")).stdout)).toMatchObject({ review: "approved" });
});

test("a backup taken under load holds every task that was acknowledged before it, and can be served", async () => {
  const server = await start({ skills: { echo: (task) => task.text } });
  const before = await Promise.all(["a", "b", "c"].map((text) => server.send(text, { skill: "echo" })));
  let done = false;
  const backup = server.json("backup copies/one.db").finally(() => {
    done = true;
  });
  for (let sent = 0; !done && sent < 2000; sent++) await server.send("load", { skill: "echo" });
  const { file } = await backup;
  expect([readdirSync(join(server.cwd, "copies")), statSync(file).mode & 0o777]).toEqual([["one.db"], 0o600]);
  expect(await server.errand("backup copies/one.db")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("exists already"),
  });

  const restored = await startErrand({ db: file });
  expect(await Promise.all(before.map(async ({ id }) => replyOf(await restored.get(id))))).toEqual(["a", "b", "c"]);
});

test("a mistyped --db makes no database, but a key can be made before the first start", async () => {
  const cwd = folder();
  const listed = await runErrand(["keys", "list", "--db", "typo.db"], { cwd });
  expect([listed.code, listed.stderr, readdirSync(cwd)]).toEqual([1, expect.stringContaining("no database at"), []]);

  const { stdout, stderr } = await runErrand(["keys", "create", "ops", "--admin"], { cwd, env: { ERRAND_DB: "a.db" } });
  expect(stderr).toContain("Created a new database");
  const server = await startErrand({ db: join(cwd, "a.db"), apiKey: undefined, trustProxy: true });
  expect((await server.api("GET", "/keys", undefined, stdout.trim())).status).toBe(200);
});

test("forget-secret lets a database take another secret, but only with --yes", async () => {
  const { close, errand, cwd } = await start();
  await close();
  const restart = () => startErrand({ db: join(cwd, ".errand/errand.db"), secret: undefined });
  expect((await errand("forget-secret")).code).toBe(1);
  await expect(restart()).rejects.toThrow("errand forget-secret");
  await errand("forget-secret --yes");
  await restart();
  expect(existsSync(join(cwd, ".errand/errand.db.secret"))).toBe(true);
});

test("init overwrites nothing", async () => {
  const cwd = folder({ "shop/errand.yaml": "name: Mine" });
  const { stdout } = await runErrand(["init", "shop", "--json"], { cwd });
  expect(JSON.parse(stdout)).toEqual({ created: ["shop/skills/hello.ts"], kept: ["shop/errand.yaml"] });
  expect(readFileSync(join(cwd, "shop/errand.yaml"), "utf8")).toBe("name: Mine");
});

test("a mistyped command gets a suggestion", async () => {
  const { code, stderr } = await runErrand(["serv"], { cwd: folder() });
  expect([code, stderr]).toEqual([1, expect.stringContaining("Did you mean serve?")]);
});

test("every command's help shows examples, and each that prints has --json", async () => {
  for (const command of (await createProgram()).commands) {
    let help = "";
    command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
    expect(help).toMatch(new RegExp(`Examples:\n.*errand ${command.name()}`));
    for (const leaf of command.commands.length > 0 ? command.commands : [command]) {
      expect(
        [...leaf.options, ...command.options].map(({ long }) => long),
        leaf.name(),
      ).toContain("--json");
    }
  }
});
