import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import Sqlite from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { runErrand } from "../support/process.js";
import { folder, replyOf, SECRET } from "../support/server.js";
import { project, serveOn } from "../support/storage.js";

async function serving(options = {}) {
  const root = folder();
  const db = join(root, "data", "errand.db");
  const server = await serveOn(db, options);
  return { root, db, server, first: await server.send("first") };
}

async function expectSick(server, cause: RegExp) {
  // The send comes first, before any look at the files could have found the fault.
  for (const told of [await server.attempt(), await server.ready()]) {
    expect(told).toMatch(cause);
    expect(told).not.toContain("/");
  }
}

/** The server takes work again, and a start after `kill -9` finds both that and the first task. */
async function expectRecovery({ server, db, first }, options = {}) {
  await expect.poll(server.ready).toBe("ok");
  const second = await server.send("second");
  await server.kill();
  const next = await serveOn(db, options);
  expect([await next.get(first.id), await next.get(second.id)]).toEqual([first, second]);
  expect((await next.call("ListTasks", {})).totalSize).toBe(2);
}

async function rescuedCopy({ output }) {
  await expect.poll(() => output.stderr).toContain("All data is saved in");
  return /"copy":"([^"]+)"/.exec(output.stderr)?.[1] as string;
}

async function backup(db: string) {
  await runErrand(["backup", `${db}.backup`, "--db", db], { cwd: folder(), env: { ERRAND_SECRET: SECRET } });
  return `${db}.backup`;
}

test.each([[["-wal"]], [["-wal", "-shm", ".lock"]]])("after the loss of %s, the files are made anew", async (lost) => {
  const all = await serving();
  for (const suffix of lost) fs.rmSync(all.db + suffix);
  await expectSick(all.server, /-wal file was deleted/);
  await expect.poll(all.server.ready).toBe("ok");
  expect(all.server.output.stderr).toContain(`${all.db}-wal`);
  await expect(serveOn(all.db)).rejects.toThrow("another Errand server");
  await expectRecovery(all);
});

test("a deleted folder's data and secret are saved, and the server goes on once they are put in place", async () => {
  const ownSecret = { env: { ERRAND_SECRET: undefined } };
  const all = await serving(ownSecret);
  // Or the server might leave its note in the folder before that has gone.
  all.server.child.kill("SIGSTOP");
  fs.rmSync(dirname(all.db), { recursive: true });
  all.server.child.kill("SIGCONT");
  await expectSick(all.server, /file was deleted/);
  const copy = await rescuedCopy(all.server);
  expect(dirname(dirname(copy))).toBe(all.root);
  fs.renameSync(dirname(copy), dirname(all.db));
  await expectRecovery(all, ownSecret);
});

const command = (db: string, ...args: string[]) =>
  runErrand([...args, "--db", db], { cwd: folder(), env: { ERRAND_SECRET: SECRET } });

test.each(["moved", "deleted"])("nothing makes a database in the place of one that was %s", async (how) => {
  const all = await serving();
  const { db, server } = all;
  if (how === "moved") fs.renameSync(db, `${db}.away`);
  else fs.rmSync(db);
  await expectSick(server, new RegExp(`file was ${how}`));
  const away = how === "moved" ? `${db}.away` : await rescuedCopy(server);
  for (const args of [
    ["keys", "create", "late"],
    ["keys", "list"],
    ["serve", "--port", "0"],
  ]) {
    const { code, stderr } = await command(db, ...args);
    expect([code, stderr]).toEqual([1, expect.stringMatching(`running server has lost.*was ${how}`)]);
  }
  expect(fs.existsSync(db)).toBe(false);
  fs.renameSync(away, db);
  await expectRecovery(all);
  // One line for the fault and one for its end, and no chore's complaint between them.
  expect(server.output.stderr).not.toMatch(/was replaced|-wal|Background work/);
});

test("a command refuses a missing or another file before the server has noticed", async () => {
  const all = await serving();
  const { db, server } = all;
  const other = await backup(db);
  server.child.kill("SIGSTOP");
  fs.renameSync(db, `${db}.away`);
  expect((await command(db, "keys", "create", "late")).stderr).toContain("running server has lost");
  fs.renameSync(other, db);
  expect((await command(db, "keys", "create", "late")).stderr).toContain("running server has lost");
  fs.renameSync(`${db}.away`, db);
  server.child.kill("SIGCONT");
  await expectRecovery(all);
});

test.each([
  ["before", 8192],
  ["before", 4096],
  ["after", 4096],
])("another client's database, made %s the server notices with pages of %i, does no harm", async (when, page) => {
  const all = await serving();
  const { db, server } = all;
  // With an empty log, the other client writes on the server's own.
  new Sqlite(db).exec("PRAGMA wal_checkpoint(TRUNCATE)").close();
  if (when === "before") server.child.kill("SIGSTOP");
  fs.renameSync(db, `${db}.away`);
  if (when === "after") await expect.poll(() => fs.existsSync(`${db}-shm`)).toBe(false);
  const other = new Sqlite(db).exec(`PRAGMA page_size = ${page}; PRAGMA journal_mode = WAL; CREATE TABLE theirs (a)`);
  server.child.kill("SIGCONT");
  await expect.poll(server.ready).toMatch(/file was replaced/);
  fs.renameSync(`${db}.away`, db);
  await expectRecovery(all);
  other.close();
});

test("a log whose index another client has written on is still saved", async () => {
  const all = await serving();
  const { db, server } = all;
  server.child.kill("SIGSTOP");
  fs.renameSync(db, `${db}.away`);
  // A valid index of another log, as a client leaves it that has made a database at the path.
  const other = new Sqlite(`${db}.other`).exec("PRAGMA journal_mode = WAL; CREATE TABLE theirs (a)");
  fs.writeFileSync(`${db}-shm`, fs.readFileSync(`${db}.other-shm`), { flag: "r+" });
  other.close();
  fs.rmSync(`${db}-wal`);
  server.child.kill("SIGCONT");
  await expect.poll(() => fs.existsSync(`${db}-shm`)).toBe(false);
  fs.renameSync(`${db}.away`, db);
  await expectRecovery(all);
});

test.each(["file", "folder"])("after a server has lost its %s, only a deliberate start is afresh", async (what) => {
  const { db, server } = await serving();
  fs.rmSync(what === "file" ? db : dirname(db), { recursive: true });
  const copy = await rescuedCopy(server);
  await server.kill(what === "file" ? "SIGKILL" : "SIGTERM");
  if (what === "file") new Sqlite(db).exec("CREATE TABLE theirs (a)").close();
  const { message } = await serveOn(db).catch((error) => error);
  for (const part of ["was deleted", copy]) expect(message).toContain(part);
  fs.rmSync(/start afresh.* delete (\S+)/.exec(message)?.[1] as string);
  expect(await (await serveOn(db)).ready()).toBe("ok");
});

test("a server puts its secret back, and a stopped one's database may be deleted, with a warning", async () => {
  const ownSecret = { env: { ERRAND_SECRET: undefined } };
  const { db, server } = await serving(ownSecret);
  const secret = fs.readFileSync(`${db}.secret`, "utf8");
  fs.rmSync(dirname(db), { recursive: true });
  const copy = await rescuedCopy(server);
  fs.mkdirSync(dirname(db));
  fs.renameSync(copy, db);
  await expect.poll(server.ready).toBe("ok");
  expect(fs.readFileSync(`${db}.secret`, "utf8")).toBe(secret);
  await server.kill("SIGTERM");
  expect(server.output.stderr).not.toContain("Created a new");

  fs.rmSync(db);
  const next = await serveOn(db, ownSecret);
  expect((await next.call("ListTasks", {})).totalSize).toBe(0);
  await expect.poll(() => next.output.stderr).toContain("Created a new, empty database");
});

test("a deleted file is saved, and only a copy with the same bytes is taken for it", async () => {
  const all = await serving();
  fs.rmSync(all.db);
  await expectSick(all.server, /file was deleted/);
  const copy = await rescuedCopy(all.server);
  fs.writeFileSync(all.db, Buffer.alloc(fs.statSync(copy).size));
  await expect.poll(all.server.ready).toMatch(/file was replaced/);
  fs.copyFileSync(copy, all.db);
  await expectRecovery(all);
});

test("a folder that was moved is served again once it is back", async () => {
  const all = await serving();
  fs.renameSync(dirname(all.db), join(all.root, "away"));
  await expectSick(all.server, /file was moved/);
  expect(fs.readdirSync(all.root)).toEqual(["away", expect.stringMatching(/^errand-lost-/)]);
  fs.renameSync(join(all.root, "away"), dirname(all.db));
  await expectRecovery(all);
});

test.each([
  ["replaced", fs.renameSync],
  ["written over", fs.copyFileSync],
])("a file that was %s by a backup is not served, and a restart serves the backup alone", async (how, restore) => {
  const { db, server, first } = await serving();
  const old = await backup(db);
  const later = await server.send("later");
  restore(old, db);
  await expectSick(server, new RegExp(`file was ${how}`));
  await expect(server.get(later.id)).rejects.toThrow(how);
  await server.kill("SIGTERM");

  const next = await serveOn(db);
  expect((await next.call("ListTasks", {})).tasks.map(({ id }) => id)).toEqual([first.id]);
  if (how === "replaced") expect(await (await serveOn(await rescuedCopy(server))).get(later.id)).toEqual(later);
});

test("another program may checkpoint and vacuum the file, but not copy an older state over it", async () => {
  const { db, server } = await serving();
  const other = (sql: string) => new Sqlite(db).exec(`${sql}; PRAGMA wal_checkpoint(TRUNCATE)`).close();
  for (const sql of ["CREATE TABLE pad AS SELECT zeroblob(500000)", "DROP TABLE pad; VACUUM"]) {
    other(sql);
    expect([await server.attempt(), await server.ready()]).toEqual(["ok", "ok"]);
  }
  other("SELECT 1");
  const older = fs.readFileSync(db);
  await server.send("x".repeat(100_000));
  other("SELECT 1");
  expect(await server.ready()).toBe("ok");
  fs.writeFileSync(db, older);
  await expectSick(server, /file was written over/);
});

test("a log that was emptied is not written on", async () => {
  const { db, server } = await serving();
  expect(await server.ready()).toBe("ok");
  fs.truncateSync(`${db}-wal`);
  await expectSick(server, /-wal file was cut short/);
});

test("another client's write lock is waited for without holding the thread, and then named", async () => {
  const all = await serving();
  const other = new Sqlite(all.db).exec("BEGIN IMMEDIATE");
  const waiting = all.server.attempt();
  for (let n = 0; n < 5; n++) expect(await all.server.get(all.first.id)).toEqual(all.first);
  expect(all.server.output.stderr).not.toContain("has locked");
  expect(await waiting).toMatch(/has locked/);
  await expectSick(all.server, /has locked/);
  other.close();
  await expectRecovery(all);
});

const limitFiles = ({ child }, bytes: number | string) =>
  execFileSync("prlimit", [`--pid=${child.pid}`, `--fsize=${bytes}:`]);

test("a database that may not grow says so, also after a restart, and retention makes room in it", async () => {
  const db = join(folder(), "errand.db");
  const through = ["prlimit", "--fsize=4000000"];
  const server = await serveOn(db, { through });
  const first = await server.send("first");
  await expect.poll(() => server.attempt("x".repeat(100_000)), { interval: 1 }).toMatch(/disk is full/);
  await expectSick(server, /disk is full/);
  expect(await server.get(first.id)).toEqual(first);
  expect(server.output.stderr).toContain(db);
  await server.kill();

  const next = await serveOn(db, { through, cwd: project("tasks: { retention: 1s }") });
  await expect.poll(async () => (await next.call("ListTasks", {})).totalSize).toBe(0);
  await expect.poll(next.ready).toBe("ok");
  expect(await next.attempt("x".repeat(100_000))).toBe("ok");
});

test("writes that fail all at once are refused with the cause, until they work again", async () => {
  const all = await serving();
  limitFiles(all.server, 1);
  await expectSick(all.server, /disk is full/);
  expect(replyOf(await all.server.get(all.first.id))).toBe("first");
  limitFiles(all.server, "unlimited");
  await expectRecovery(all);
});

test("a read-only database or folder is named at the start", async () => {
  const { db, server } = await serving();
  await server.kill("SIGTERM");
  const through = process.getuid?.() === 0 ? ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] : [];
  onTestFinished(() => fs.chmodSync(dirname(db), 0o700));
  for (const path of [db, dirname(db)]) {
    fs.chmodSync(path, 0o500);
    await expect(serveOn(db, { through })).rejects.toThrow(new RegExp(`read-only.*'${path}'`));
    fs.chmodSync(path, 0o700);
  }
});

test.each(["migrations (id INTEGER, name TEXT)", "migrations (version INTEGER)", "tasks (id INTEGER)"])(
  "a file with another tool's table %s is named, and left as it is",
  async (table) => {
    const db = join(folder(), "theirs.db");
    new Sqlite(db).exec(`CREATE TABLE ${table}`).close();
    const before = fs.readFileSync(db);
    const { message } = await serveOn(db).catch((error) => error);
    for (const part of [db, "another tool", table.split(" ")[0]]) expect(message).toContain(part);
    expect(fs.readFileSync(db).equals(before)).toBe(true);
  },
);
