import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { outcomeOf } from "../../engine/contract/operator.js";
import { besideHealthy, expectBlame, inStep } from "../../guard/site.js";
import { startPostgres } from "../../support/postgres.js";
import { serveErrand } from "../../support/process.js";
import { AT_ONCE, folder } from "../../support/server.js";
import { skillFile } from "../../support/supervised.js";

const postgres = await startPostgres();
afterAll(() => postgres.remove());

/** Each start is on a machine of its own, which has no file of an earlier one. */
function newMachines() {
  const disks = folder();
  return () => ({ TMPDIR: mkdtempSync(join(disks, "disk")) });
}

test("a task that calls process.exit ends two nodes, on whichever machines, and fails alone", async () => {
  // A lease that ran out while its node was still writing the report would let a third node take the task.
  const options = { db: await postgres.createDatabase(), nodes: 3, env: newMachines(), tasks: { failover: "15s" } };
  const site = await expectBlame(inStep("process.exit(1);"), /process.exit/, options);
  expect(site.deaths()).toBe(2);
});

test("a task that fills the heap fails alone, though each node has its own disk", async () => {
  const disks = [folder(), folder()];
  const options = { db: await postgres.createDatabase(), nodes: 2, env: (node) => ({ TMPDIR: disks[node] }) };
  const fill = inStep("for (const kept = []; ; await sleep(10)) kept.push(new Array(1e6).fill(1));");
  const site = await expectBlame(fill, /memory|crashed/, options);
  expect(site.deaths()).toBeLessThanOrEqual(4);
});

test("where crashes leave no report, the suspects are resumed apart, and only the one at fault fails", async () => {
  const options = { db: await postgres.createDatabase(), env: newMachines(), tasks: { failover: "1s" }, healthy: 2 };
  await expectBlame(inStep("await sleep(300); process.reallyExit(1);"), /crashed \d+ times while/, options);
});

test("a step that blocks for 15 s keeps its node, runs once, and is named in the log", async () => {
  const block = inStep(`note("blocks"); for (const end = Date.now() + 15000; Date.now() < end; ); return "ok";`);
  const site = await besideHealthy(block, {
    db: await postgres.createDatabase(),
    nodes: 2,
    tasks: { failover: "10s" },
  });
  expect((await site.ended(await site.unleash())).map(outcomeOf)).toEqual([["COMPLETED", "ok"]]);
  await site.expectHealthyToComplete();
  expect(site.trail()).toHaveLength(21);
  expect(site.log()).toContainEqual(
    expect.objectContaining({ skill: "bad", msg: expect.stringContaining("tasks.failover") }),
  );
});

test.for(["SIGKILL", "SIGTERM"] as const)("two idle nodes share the 600 tasks of one that gets %s", async (signal) => {
  const cwd = folder({
    "errand.yaml": "tasks: { failover: 3s }\nlimits: { runningTasksPerKey: 1000 }",
    "skills/long.js": skillFile(`return ctx.step("work", () => new Promise(() => console.error("began")));`),
  });
  const db = await postgres.createDatabase();
  const env = { NODE_OPTIONS: "--max-old-space-size=512" };
  const [first, ...others] = await Promise.all([1, 2, 3].map(() => serveErrand(["--db", db], { cwd, env })));
  const began = ({ output }) => output.stderr.split("began\n").length - 1;
  for (let round = 0; round < 12; round++)
    await Promise.all(Array.from({ length: 50 }, () => first.send("go", { skill: "long", ...AT_ONCE })));
  await expect.poll(() => began(first)).toBe(600);
  await first.kill(signal);
  await expect.poll(() => began(others[0]) + began(others[1])).toBe(600);
  expect(Math.min(...others.map(began))).toBeGreaterThan(200);
});
