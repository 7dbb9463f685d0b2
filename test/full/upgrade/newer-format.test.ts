import pg from "pg";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { FORMAT, openDatabase } from "../../../src/db/open.js";
import { query, startPostgres } from "../../support/postgres.js";
import { newerFormatCases } from "../../upgrade/newer-format-cases.js";
import { readStored } from "../../upgrade/release-1/site.js";

const postgres = await startPostgres();
afterAll(() => postgres.remove());

newerFormatCases(async () => {
  const db = await postgres.createDatabase();
  return { db, sql: (text) => query(db, text) };
});

test("a migration waits for a transaction that has passed the fence", async () => {
  const db = await postgres.createDatabase();
  const older = new pg.Client(db);
  await older.connect();
  onTestFinished(() => older.end());
  await older.query(`${readStored("postgres.sql")}`);
  await older.query("UPDATE public.nodes SET expires = 0");
  await older.query("BEGIN; INSERT INTO public.migrations SELECT version FROM public.migrations WHERE version > 7");

  const opening = openDatabase(db, { serving: false });
  const waiting = "SELECT mode FROM pg_locks WHERE relation = 'migrations'::regclass AND NOT granted";
  await expect.poll(() => query(db, waiting)).toEqual([{ mode: "ExclusiveLock" }]);
  await older.query("COMMIT");
  await (await opening).close();
  expect(await query(db, "SELECT max(version) FROM migrations")).toEqual([{ max: FORMAT }]);
});
