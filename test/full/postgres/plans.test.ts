import { afterAll, expect, onTestFinished, test } from "vitest";
import { openDatabase } from "../../../src/db/open.js";
import { startPostgres } from "../../support/postgres.js";

const postgres = await startPostgres({ autovacuum: "off", plan_cache_mode: "force_generic_plan" });
afterAll(() => postgres.remove());

test("a statement that was planned for a small table takes the index once the table has grown", async () => {
  const db = await openDatabase(await postgres.createDatabase(), { serving: false });
  onTestFinished(() => db.close());
  const add = (from: number, to: number) =>
    db.transaction((tx) =>
      tx.script(`INSERT INTO growing SELECT n, repeat('x', 200) FROM generate_series(${from}, ${to}) AS n`),
    );
  const scans = "SELECT seq_scan AS total FROM pg_stat_xact_user_tables WHERE relname = 'growing'";
  const readsAll = () =>
    db.transaction(async (tx) => {
      const before = await tx.get(scans);
      await tx.all(`SELECT * FROM growing WHERE id ${db.syntax.inList}`, ['["1"]']);
      return (await tx.get(scans)).total > before.total;
    });
  await db.transaction((tx) => tx.script("CREATE TABLE growing (id TEXT PRIMARY KEY, text TEXT)"));
  await add(1, 10);
  await db.transaction((tx) => tx.script("ANALYZE growing"));
  expect(await readsAll()).toBe(true);

  await add(11, 20_000);
  expect(await readsAll()).toBe(true);
  for (let n = 0; n < 128; n++) await readsAll();
  expect(await readsAll()).toBe(false);
});
