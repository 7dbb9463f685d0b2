import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { type NewDatabase, said, sqliteFile, stateOf } from "../../engine/contract/store.js";
import { startPostgres } from "../../support/postgres.js";
import { serveErrand } from "../../support/process.js";
import { ADMIN_KEY, AT_ONCE, folder, replyOf } from "../../support/server.js";

const MB = 1_000_000;
const PATIENTLY = { timeout: 240_000, interval: 250 };

const skill = (body: string) => `import { appendFileSync, existsSync } from "node:fs";
  import { setTimeout as sleep } from "node:timers/promises";
  const MB = ${MB};
  export default { description: "Large", resumable: true, async run(task, ctx) {
    const stream = async (n) => { for (let i = 0; i < 20; i++) await ctx.write(String(n).repeat(MB / 20)); };
    const hang = async () => { if (!existsSync("go")) { ctx.progress("hangs"); await sleep(3600000); } };
    ${body}
  } };`;

const FILES = {
  "errand.yaml": "tasks: { shutdownGrace: 0s }",
  "skills/inside.js": skill(`
    for (let n = 0; n < 9; n++) await ctx.step("part " + n, () => stream(n));
    await ctx.step("last", async () => { await stream(existsSync("go") ? 9 : "x"); await hang(); });`),
  "skills/outside.js": skill(`
    for (let n = 0; n < 10; n++) await stream(n);
    await ctx.step("last", hang);`),
  "skills/results.js": skill(`
    const pages = [];
    const undo = async (page) => { await sleep(20); appendFileSync("undone", pages.length + " " + page.length + "\\n"); };
    for (let n = 0; n < 10; n++) pages.push(await ctx.step("page " + n, () => String(n).repeat(MB), n ? {} : { undo }));
    await ctx.ask("Go on?");
    await ctx.step("slow", () => sleep(1000));
    await ctx.ask(pages.map((page) => page[0] + page.length).join());`),
  "skills/turn.js": skill(`for (let n = 0; n < Number(task.text); n++) await stream(n % 10);`),
  "skills/read.js": skill(`
    const turns = await ctx.history();
    if (task.text === "last") return turns.length + " " + turns.at(-1).text + " " + turns.at(-1).reply.length;
    const large = turns.filter(({ text }) => text === "3");
    if (task.text === "each") return String(large.reduce((sum, { reply }) => sum + reply.lastIndexOf("2") + 1, 0));
    return String(large.map(({ reply }) => reply.trim()).join().length);`),
  "skills/parent.js": skill(`
    const call = () => ctx.call("host", { parts: [{ text: "10" }], metadata: { skill: "turn" } });
    const results = await Promise.all(Array.from({ length: 30 }, call));
    await ctx.ask("Go on?");
    return String(results.reduce((sum, { text }) => sum + text.length, 0));`),
};

async function site(newDatabase: NewDatabase) {
  const [cwd, db] = [folder(FILES), await newDatabase()];
  const serve = () => serveErrand(["--db", db], { cwd, env: { NODE_OPTIONS: "--max-old-space-size=256" } });
  return { cwd, serve, go: () => writeFileSync(join(cwd, "go"), "") };
}

const list = (server, state: string) =>
  server.call("ListTasks", { status: `TASK_STATE_${state}`, pageSize: 100, historyLength: 0 });
const count = async (server, state: string) => (await list(server, state)).totalSize;
const WHOLE = Array.from({ length: 10 }, (_, n) => String(n).repeat(MB)).join("");

/** Starts them a few at a time, as callers would over some minutes. */
async function sendMany(server, many: number, text: string, options: object) {
  const tasks = [];
  while (tasks.length < many) {
    const configuration = { historyLength: 0 };
    const sent = await Promise.all([1, 2].map(() => server.send(text, { configuration, ...options })));
    tasks.push(...sent.map(({ id }) => id));
  }
  return tasks;
}

function restartCase(newDatabase: NewDatabase, name: string, where: string) {
  test(`30 tasks that each streamed 10 MB ${where} all resume after SIGTERM`, async () => {
    const { serve, go } = await site(newDatabase);
    const first = await serve();
    const ids = await sendMany(first, 30, "go", { skill: name, ...AT_ONCE });
    const hanging = async () => (await list(first, "WORKING")).tasks.filter((task) => said(task) === "hangs").length;
    await expect.poll(hanging, PATIENTLY).toBe(30);
    expect((await first.kill("SIGTERM")).code).toBe(0);
    go();
    const server = await serve();
    await expect.poll(() => count(server, "COMPLETED"), PATIENTLY).toBe(30);
    for (const id of [ids[0], ids[29]]) expect(replyOf(await server.get(id)) === WHOLE).toBe(true);
  });
}

function historyCase(newDatabase: NewDatabase) {
  test("a history of 100 tasks of 3 MB loads what is used, and only a handler that keeps it all fails", async () => {
    const server = await (await site(newDatabase)).serve();
    await sendMany(server, 100, "3", { skill: "turn", contextId: "long", ...AT_ONCE });
    await expect.poll(() => count(server, "COMPLETED"), PATIENTLY).toBe(100);
    const read = (text: string) => server.send(text, { skill: "read", contextId: "long" });
    const [last, ...others] = await Promise.all([read("last"), read("each"), read("each")]);
    expect(replyOf(last)).toMatch(/^100 (3 3000000|each \d+)$/);
    // A reader's own history has the other readers in it, in place of the oldest turns.
    for (const each of others) expect([98, 99, 100]).toContain(Number(replyOf(each)) / (3 * MB));
    const all = await read("all");
    expect([stateOf(all), said(all)]).toEqual(["FAILED", expect.stringContaining("no memory for more")]);
    expect(stateOf(await read("last"))).toBe("COMPLETED");
  });
}

describe("with a heap of 256 MB, on SQLite", () => {
  restartCase(sqliteFile, "inside", "inside steps, the last of them unfinished,");
  restartCase(sqliteFile, "outside", "outside steps");
  historyCase(sqliteFile);

  test("30 tasks whose handlers keep 10 MB of results wake at once, and are undone at once", async () => {
    const { cwd, serve } = await site(sqliteFile);
    const server = await serve();
    const ids = [];
    while (ids.length < 30) ids.push((await server.send("go", { skill: "results" })).id);
    const asked = await Promise.all(ids.map((taskId) => server.send("yes", { taskId })));
    expect(asked.map(said)).toEqual(Array(30).fill(Array.from({ length: 10 }, (_, n) => `${n}${MB}`).join()));
    // The API's answer holds no task, which would have to wait for memory behind the undos.
    const init = { method: "POST", headers: { authorization: `Bearer ${ADMIN_KEY}` } };
    await Promise.all(ids.map((id) => fetch(`${server.url}/api/v1/tasks/${id}/cancel`, init)));
    await expect.poll(() => readFileSync(join(cwd, "undone"), "utf8"), PATIENTLY).toBe(`10 ${MB}\n`.repeat(30));
  });

  test("a parent gets the results of 30 children of 10 MB, and again in its replay", async () => {
    const { serve } = await site(sqliteFile);
    const first = await serve();
    const { id } = await first.send("go", { skill: "parent" });
    await first.kill("SIGTERM");
    expect(replyOf(await (await serve()).send("yes", { taskId: id }))).toBe(String(300 * MB));
  });
});

describe("with a heap of 256 MB, on PostgreSQL", () => {
  let postgres: Awaited<ReturnType<typeof startPostgres>>;
  beforeAll(async () => {
    postgres = await startPostgres();
  });
  afterAll(() => postgres.remove());

  historyCase(() => postgres.createDatabase());
});
