import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FORMAT } from "../../src/db/open.js";
import { runErrand, serveErrand } from "../support/process.js";
import { AT_ONCE, folder, SECRET, startErrand } from "../support/server.js";

/** A new database, and a way to run SQL on it from outside, which gives the rows. */
type Store = () => Promise<{ db: string; sql(text: string): Promise<unknown[]> }>;

const SKILL = `import { appendFileSync, existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
export default {
  description: "Pays once it may",
  resumable: true,
  async run(task, ctx) {
    await ctx.step("wait", async () => {
      appendFileSync("began", "");
      while (!existsSync("go")) await sleep(10);
    });
    await ctx.step("pay", () => appendFileSync("paid", ""));
    return "Paid.";
  },
};`;

const MIGRATE = `INSERT INTO migrations (version) VALUES (${FORMAT + 1})`;

export function newerFormatCases(newStore: Store) {
  test("a node that is migrated past stores and starts nothing more, says why and exits, and its task goes on", async () => {
    const { db, sql } = await newStore();
    const settings = "defaultSkill: pay\ntasks: { failover: 2s, shutdownGrace: 1s }";
    const cwd = folder({ "skills/pay.js": SKILL, "errand.yaml": settings });
    const older = await serveErrand(["--db", db], { cwd });
    const { id } = await older.send("now", AT_ONCE);
    await expect.poll(() => existsSync(join(cwd, "began"))).toBe(true);

    await sql(MIGRATE);
    const stored = () => Promise.all([sql("SELECT * FROM tasks"), sql("SELECT * FROM task_log ORDER BY last_seq")]);
    const before = await stored();
    writeFileSync(join(cwd, "go"), "");
    const words = `A newer Errand has upgraded the database (format ${FORMAT + 1}; this one writes ${FORMAT})`;
    expect(await older.exited).toMatchObject({ code: 1, stderr: expect.stringContaining(words) });
    expect(await stored()).toEqual(before);
    expect(existsSync(join(cwd, "paid"))).toBe(false);
    const again = await runErrand(["serve", "--port", "0", "--db", db], { cwd, env: { ERRAND_SECRET: SECRET } });
    expect(again).toMatchObject({ code: 1, stderr: expect.stringMatching(/a newer Errand wrote it/) });

    // This build stands in for the newer one.
    await sql(`DELETE FROM migrations WHERE version > ${FORMAT}`);
    const newer = await serveErrand(["--db", db], { cwd });
    await expect.poll(async () => (await newer.get(id)).status.state).toBe("TASK_STATE_COMPLETED");
  });

  test("an idle server in a program closes by itself", async () => {
    const { db, sql } = await newStore();
    const errand = await startErrand({ db });
    await sql(MIGRATE);
    await errand.outdated;
    await expect.poll(() => fetch(`${errand.url}/healthz`).catch(() => "closed")).toBe("closed");
  });

  test("the first write after a migration is refused, before the server has looked", async () => {
    const { db, sql } = await newStore();
    const { host } = await startErrand({ db });
    const before = await sql("SELECT * FROM revision");
    await sql(MIGRATE);
    await expect(host.db.transaction((tx) => tx.run("UPDATE revision SET number = number + 1"))).rejects.toMatchObject({
      reason: "UNAVAILABLE",
      message: "A newer Errand has upgraded the database, so this server is stopping.",
    });
    expect(await sql("SELECT * FROM revision")).toEqual(before);
  });
}
