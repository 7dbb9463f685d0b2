import { writeFileSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { runErrand } from "../support/process.js";
import { folder } from "../support/server.js";
import { readStored, SECRET } from "./release-1/site.js";

test("a file is not migrated while an older server holds it, by a server or by a command", async () => {
  const cwd = folder();
  const file = join(cwd, "errand.db");
  writeFileSync(file, readStored("sqlite.db"));
  const stored = new Sqlite(file);
  // A server of release 1 holds this lock for as long as it runs.
  const lock = new Sqlite(`${file}.lock`).exec("BEGIN EXCLUSIVE");
  onTestFinished(() => void [stored.close(), lock.close()]);
  const format = () => stored.prepare("SELECT max(version) FROM migrations").pluck().get();
  const before = format();
  const errand = (...args: string[]) => runErrand([...args, "--db", file], { cwd, env: { ERRAND_SECRET: SECRET } });

  expect(await errand("serve", "--port", "0")).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/Stop that one/),
  });
  expect(await errand("keys", "list")).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/Stop every older server/),
  });
  expect(format()).toBe(before);

  lock.close();
  expect(await errand("keys", "list")).toMatchObject({ code: 0 });
  expect(format()).toBeGreaterThan(before);
});

test("a backup of an older database keeps its format, and leaves the database in it", async () => {
  const cwd = folder({ "errand.db": readStored("sqlite.db") });
  const backup = await runErrand(["backup", "copy.db", "--db", "errand.db"], { cwd, env: { ERRAND_SECRET: SECRET } });
  expect(backup).toMatchObject({ code: 0, stdout: expect.stringMatching(/^Wrote /) });
  const contents = (name: string) => {
    const file = new Sqlite(join(cwd, name));
    onTestFinished(() => void file.close());
    return file.prepare("SELECT max(version) AS format, (SELECT count(*) FROM tasks) AS tasks FROM migrations").get();
  };
  expect(contents("errand.db")).toMatchObject({ format: 7 });
  expect(contents("copy.db")).toEqual(contents("errand.db"));
});
