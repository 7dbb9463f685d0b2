import { execFile } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { expect, inject, test } from "vitest";
import { readPage } from "../docs/lint/page.js";
import { folder } from "../support/server.js";

const FROM_A_FILE = `
  import assert from "node:assert/strict";
  import { test } from "node:test";
  import { testSkill } from "errand-a2a/testing";
  test("a task that still waits holds nothing open", async () => {
    const errand = await testSkill("skills/Late Reply.ts");
    const [task, other] = [await errand.send("no"), await errand.send("yes")];
    assert.deepEqual([task.skill, task.state, task.error], ["late-reply", "rejected", "Not that."]);
    await errand.advance("1h");
    assert.equal(other.phase, "waiting");
  });`;

const SKILL = `
  import { SkillError } from "errand-a2a";
  export default async (task: { text: string }, ctx: any) => {
    ctx.log.error("Only the timeline has this");
    if (task.text === "no") throw new SkillError("Not that.", { reject: true });
    await ctx.step("wait", () => ctx.sleep("2h"));
  };`;

test("the manual's samples pass under node:test on the built package, and leave the machine alone", async () => {
  const samples = readPage("docs/guides/testing.md").fences.filter(({ language }) => language === "ts");
  const tests = [...samples.map(({ text }) => text), FROM_A_FILE];
  const cwd = folder({
    ...Object.fromEntries(tests.map((text, index) => [`${index}.test.ts`, text])),
    "all.ts": tests.map((_, index) => `import "./${index}.test.ts";`).join("\n"),
    "skills/Late Reply.ts": SKILL,
    "errand.yaml": "this: is: no: YAML",
    "node_modules/errand-a2a/package.json": readFileSync("package.json"),
  });
  symlinkSync(inject("build"), join(cwd, "node_modules/errand-a2a/dist"));
  symlinkSync(resolve("node_modules/ai"), join(cwd, "node_modules/ai"));
  mkdirSync(join(cwd, "home"));
  const home = { HOME: join(cwd, "home"), TMPDIR: join(cwd, "home"), JITI_FS_CACHE: "false" };
  const errand = { ERRAND_CONFIG: "errand.yaml", ERRAND_DB: "a.db", ERRAND_LOG_LEVEL: "debug", ERRAND_PORT: "none" };
  const env = { ...home, ...errand, NODE_DISABLE_COMPILE_CACHE: "1" };
  const before = readdirSync(cwd);

  const args = ["--test-reporter=tap", resolve("node_modules/jiti/lib/jiti-cli.mjs"), "all.ts"];
  const { stdout, stderr } = await promisify(execFile)(process.execPath, args, { cwd, env }).catch((error) => error);
  expect(stdout).toContain(`# pass ${tests.length}\n# fail 0`);
  expect(samples.length).toBeGreaterThan(3);
  expect(stderr).toBe("");
  expect([readdirSync(cwd), readdirSync(home.HOME)]).toEqual([before, []]);
});
