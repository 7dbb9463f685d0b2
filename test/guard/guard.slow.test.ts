import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, inject, test } from "vitest";
import { outcomeOf } from "../engine/contract/operator.js";
import { said, sqliteFile } from "../engine/contract/store.js";
import { folder } from "../support/server.js";
import { skillFile } from "../support/supervised.js";
import { besideHealthy, expectBlame, inStep } from "./site.js";

test("a task that calls process.exit gets one more try, and then fails alone", async () => {
  const why = /crashed 2 times.*"bad" called process.exit, in step "harm"/;
  const site = await expectBlame(inStep("process.exit(0);"), why, { db: await sqliteFile() });
  expect(site.deaths()).toBe(2);
});

test("a task that never gives the thread back fails after one restart, and the log shows where it was", async () => {
  const options = { db: await sqliteFile(), tasks: { blockTimeout: "2s" } };
  const site = await expectBlame(inStep("for (;;);"), /tasks.blockTimeout/, options);
  expect(site.deaths()).toBe(1);
  expect(
    site
      .log()
      .find(({ at }) => at)
      .at.split("\n")[0],
  ).toContain("bad.js");
});

test("an error that nothing catches shows in the timeline at once, fails no one, and is named by a timeout", async () => {
  const throwing = (end: string, settings?: string) =>
    skillFile(
      `const timer = setInterval(() => { note("threw"); throw new RangeError("boom"); }, 5);
      return ctx.step("listen", () => {
        Promise.reject(new Error("unheard"));
        return ${end}.finally(() => clearInterval(timer));
      });`,
      settings,
    );
  const files = {
    "skills/late.js": throwing('until("never")', 'timeout: "2s"'),
    "skills/bad.js": throwing('until("done")'),
  };
  const site = await besideHealthy("", { db: await sqliteFile(), files });
  const [[id], late] = [await site.begin("bad"), await site.begin("late")];
  const lines = async () => (await site.api(`/tasks/${id}/timeline`)).items.filter(({ level }) => level === "error");
  await expect.poll(async () => JSON.stringify(await lines())).toContain("RangeError: boom");
  const [timedOut] = await site.ended(late);
  expect(said(timedOut)).toMatch(/timed out.*uncaught (Range)?Error/);
  expect(said(timedOut)).not.toMatch(/boom|unheard/);
  expect(await lines()).toHaveLength(5);
  await site.expectHealthyToComplete();
  expect(outcomeOf((await site.ended([id]))[0])[0]).toBe("COMPLETED");
  expect(site.log()).toContainEqual(expect.objectContaining({ skill: "bad", step: "listen", taskId: id }));
  expect(site.deaths()).toBe(0);
});

test.for([
  [true, 0],
  [undefined, 1],
])("with guard: %s, a stray error ends a program that embeds the server with %i", ([guard, status]) => {
  const program = `import { createErrand } from "${pathToFileURL(join(inject("build"), "index.js"))}";
    const { kill } = process;
    const run = () => new Promise((end) => setTimeout(() => { setImmediate(end, "ok"); throw new Error("stray"); }));
    const errand = await createErrand({ db: ":memory:", port: 0, skills: { run }, defaultSkill: "run", guard: ${guard} });
    const message = { messageId: "1", role: "ROLE_USER", parts: [{ text: "go" }] };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "SendMessage", params: { message } });
    const headers = { "content-type": "application/json", "a2a-version": "1.0" };
    await (await fetch((await errand.listen()).url + "/a2a", { method: "POST", headers, body })).text();
    await errand.close();
    console.log(process.kill === kill, process.listenerCount("uncaughtException"));`;
  const ended = spawnSync(process.execPath, ["main.mjs"], { cwd: folder({ "main.mjs": program }), env: {} });
  expect(`${ended.stderr}`).toContain("stray");
  expect([ended.status, `${ended.stdout}`]).toEqual([status, guard ? "true 0\n" : ""]);
});
