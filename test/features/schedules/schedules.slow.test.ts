import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { runErrand } from "../../support/process.js";
import { ADMIN_KEY, folder } from "../../support/server.js";
import { EVERY_SECOND, HOUR, HOURLY, skills, startScheduled } from "./site.js";

const job = { cron: HOURLY, skill: "count" };
const newFile = () => join(folder(), "errand.db");

/** Leaves a database as it would be had its server stopped so many hours ago. */
async function stoppedFor(hours: number, schedules) {
  const db = newFile();
  await (await startScheduled(schedules, { db })).close();
  const file = new Sqlite(db);
  file.prepare("UPDATE schedules SET seen = seen - ?").run(hours * HOUR);
  file.close();
  return { db };
}

test("each tick starts a task of the schedule's own, which knows its tick and shares its state with the next", async () => {
  const server = await startScheduled({
    job: { cron: EVERY_SECOND, skill: "count", text: "go", data: { n: 1 }, whenBusy: "queue" },
  });
  await expect.poll(async () => (await server.outcomes()).slice(0, 2)).toEqual(["started", "started"]);
  const [first, second] = await server.ticks();
  expect(Date.parse(second.time) - Date.parse(first.time)).toBe(1000);
  expect(await server.result(second.taskId)).toMatchObject({
    ...{ count: 2, text: "go", data: { n: 1 }, name: "job", time: second.time, manual: false },
    caller: { id: "schedule:job", admin: false },
  });
  for (const filter of [`label=schedule:job&since=${first.time}`, "owner=schedule:job", "contextId=schedule:job"]) {
    expect((await server.json("GET", `/tasks?${filter}`)).tasks.map(({ id }) => id)).toContain(first.taskId);
  }
});

test("a new schedule waits for its next tick, and a run by hand gets a callback URL that works", async () => {
  const paid = async (_, ctx) => {
    await fetch(await ctx.callbackUrl("paid"), {
      method: "POST",
      body: "7",
      headers: { "content-type": "application/json" },
    });
    return { data: await ctx.waitFor("paid") };
  };
  const server = await startScheduled(
    { job: { cron: HOURLY, skill: "paid", whenMissed: "all" } },
    { skills: { paid } },
  );
  const [listed] = (await server.json("GET", "/schedules")).schedules;
  expect(listed).toMatchObject({ name: "job", cron: HOURLY, timezone: "UTC", agent: "host", last: null, queued: 0 });
  expect(new Date(listed.nextAt).getUTCMinutes()).toBe(Number.parseInt(HOURLY, 10));
  const tick = await server.run();
  expect([tick.manual, await server.result(tick.taskId)]).toEqual([true, 7]);
  expect(await server.json("GET", "/schedules/job")).toMatchObject({
    nextAt: listed.nextAt,
    lastStarted: { taskId: tick.taskId, state: "TASK_STATE_COMPLETED" },
  });
  expect((await server.run("jbo")).error.message).toBe('There is no schedule "jbo". There are: job.');
  const { key } = await server.json("POST", "/keys", { name: "shop" });
  expect((await server.api("POST", "/schedules/job/run", undefined, key)).status).toBe(403);
});

test("while the last task waits, a tick is skipped, queued up to a limit or started, as whenBusy says", async () => {
  const asking = { cron: EVERY_SECOND, skill: "ask" };
  const server = await startScheduled({
    skip: asking,
    queue: { ...asking, whenBusy: "queue", maxQueued: 1 },
    allow: { ...asking, whenBusy: "allow" },
  });
  await expect.poll(async () => (await server.outcomes("queue")).join()).toContain("started,skipped");
  await expect.poll(async () => (await server.outcomes("allow")).slice(0, 2)).toEqual(["started", "started"]);
  await expect.poll(() => server.outcomes("skip")).toContain("skipped");
  const held = await server.json("GET", "/schedules/skip");
  expect(held.last.reason).toBe(`The last task, ${held.lastStarted.taskId}, has not ended (whenBusy).`);
  expect((await server.run("skip")).error).toMatchObject({ code: 409 });
  const waiting = await server.json("GET", "/schedules/queue");
  expect(waiting).toMatchObject({ queued: 1, last: { reason: expect.stringContaining("maxQueued") } });

  for (const { name, lastStarted } of [held, waiting]) {
    await server.api("POST", `/tasks/${lastStarted.taskId}/cancel`);
    const latest = async () => (await server.json("GET", `/schedules/${name}`)).lastStarted.id;
    await expect.poll(latest).toBeGreaterThan(lastStarted.id);
  }
});

describe("ticks that were missed", () => {
  test("run once, all in order up to a limit, or not at all, as whenMissed and maxDelay say", async () => {
    const schedules = {
      latest: job,
      all: { ...job, whenMissed: "all", maxQueued: 3 },
      skip: { ...job, whenMissed: "skip" },
      late: { ...job, whenMissed: "all", maxDelay: "2h" },
    } as const;
    const server = await startScheduled(schedules, await stoppedFor(5, schedules));
    await expect.poll(() => server.outcomes("latest")).toEqual(["skipped", "started"]);
    await expect.poll(() => server.outcomes("all")).toEqual(["skipped", "started", "started", "started"]);
    await expect.poll(() => server.outcomes("late")).toEqual(["skipped", "skipped", "skipped", "started", "started"]);
    const [all, ...none] = await server.ticks("skip");
    expect([Date.parse(all.time) - Date.parse(all.since), all.outcome, none]).toEqual([4 * HOUR, "skipped", []]);
    expect((await server.ticks("latest"))[1].time).toBe(all.time);
    expect(await server.result((await server.ticks("all"))[3].taskId)).toMatchObject({ count: 3, time: all.time });
  });

  test("do not run if the cron or the zone has changed, and do if only the message has", async () => {
    const { db } = await stoppedFor(2, { cron: job, zone: job, text: job, renamed: job });
    const changed = {
      cron: { ...job, cron: `0 ${HOURLY}` },
      zone: { ...job, timezone: "Europe/Oslo" },
      text: { ...job, text: "new" },
      other: job,
    };
    const server = await startScheduled(changed, { db });
    await expect.poll(() => server.outcomes("text")).toEqual(["skipped", "started"]);
    expect(await server.result((await server.ticks("text"))[1].taskId)).toMatchObject({ text: "new" });
    for (const name of ["cron", "zone"]) {
      expect(await server.ticks(name)).toMatchObject([
        { outcome: "skipped", reason: expect.stringContaining("changed") },
      ]);
    }
    expect([await server.names(), await server.ticks("other")]).toEqual([["cron", "other", "text", "zone"], []]);
  });

  test("do not run for a schedule that was removed and is added again", async () => {
    const { db } = await stoppedFor(2, { job });
    const without = await startScheduled({}, { db });
    expect(await without.names()).toEqual([]);
    await without.close();
    expect(await (await startScheduled({ job }, { db })).ticks()).toEqual([]);
  });
});

test("retention leaves a schedule's last task, and so its state, until the schedule is removed", async () => {
  const options = { db: newFile(), tasks: { retention: "0s" } };
  const server = await startScheduled({ job, fresh: { ...job, context: "new" } }, options);
  const count = async (name: string) => (await server.result((await server.run(name)).taskId)).count;
  const left = async ({ json }) => (await json("GET", "/tasks")).totalSize;
  expect([await count("job"), await count("job"), await count("fresh"), await count("fresh")]).toEqual([1, 2, 1, 1]);
  await expect.poll(() => left(server)).toBe(2);
  expect(await count("job")).toBe(3);
  await server.close();
  const without = await startScheduled({}, options);
  await expect.poll(() => left(without)).toBe(0);
});

test("a key named in `as` owns the tasks and pays, and each refusal is recorded and stops no later tick", async () => {
  let fits = true;
  const count = { description: "Counts", data: z.any().refine(() => fits, "Closed"), run: skills.count };
  const options = { db: newFile(), skills: { count }, pricing: { model: "per_call", amount: "2" } } as const;
  const first = await startScheduled({}, options);
  const { key } = await first.json("POST", "/keys", { name: "books" });
  await first.close();
  const schedules = { job: { ...job, as: "books", data: {} } };
  const server = await startScheduled(schedules, options);
  const refusal = async ({ run } = server) => {
    const { outcome, reason } = await run();
    return `${outcome}: ${reason}`;
  };

  expect(await refusal()).toMatch(/^refused: A call costs 2 credits, and the account "books" has 0/);
  await server.json("POST", "/credits/accounts/books/grants", { amount: "5" });
  await server.api("PATCH", "/agents/host", { enabled: false });
  expect(await refusal()).toMatch(/^refused: .*turned off/);
  await server.api("PATCH", "/agents/host", { enabled: true });
  fits = false;
  expect(await refusal()).toMatch(/^refused: .*Closed/);
  fits = true;
  const { taskId } = await server.run();
  expect(await server.result(taskId)).toMatchObject({ count: 1, caller: { name: "books", admin: false } });
  expect((await server.agent(undefined, key).get(taskId)).contextId).toBe("schedule:job");
  expect(await server.json("GET", "/credits/accounts/books")).toMatchObject({ available: "3" });

  const metrics = await (await fetch(`${server.url}/metrics`, { headers: { "x-api-key": ADMIN_KEY } })).text();
  expect(metrics.match(/(?<=^errand_schedule_ticks_total).*/gm)).toEqual([
    '{schedule="job",outcome="refused"} 3',
    '{schedule="job",outcome="started"} 1',
  ]);

  await server.api("DELETE", "/keys/books");
  await server.close();
  expect(await refusal(await startScheduled(schedules, options))).toMatch(
    /^refused: There is no live key named "books"/,
  );
});

test("a schedule has no role but those of its key, which may be rotated, and is refused once that expires", async () => {
  const options = {
    db: newFile(),
    skills: { count: { description: "Counts", requiresRole: "books", run: skills.count } },
  };
  await expect(startScheduled({ job }, { ...options, db: ":memory:" })).rejects.toThrow(
    'schedules.job.as: This skill requires the role "books"',
  );
  const first = await startScheduled({}, options);
  await first.json("POST", "/keys", { name: "books", roles: ["books"] });
  await first.close();
  const server = await startScheduled({ job: { ...job, as: "books" } }, options);
  const run = async () => server.result((await server.run()).taskId);
  expect(await run()).toMatchObject({ count: 1, caller: { roles: ["books"] } });
  expect((await server.api("POST", "/keys/books/rotate", {})).ok).toBe(true);
  expect(await run()).toMatchObject({ count: 2 });
  await server.api("PATCH", "/keys/books", { roles: [] });
  expect(await server.run()).toMatchObject({
    outcome: "refused",
    reason: expect.stringContaining("requires the role"),
  });
  await server.api("PATCH", "/keys/books", { expires: "500ms" });
  await expect.poll(async () => (await server.run()).reason).toContain('The key "books" expired');
});

test("a tick waits while the server has no room, and says so", async () => {
  let release: () => void;
  const hold = () => new Promise<void>((resolve) => (release = resolve));
  const server = await startScheduled({ job }, { skills: { ...skills, hold }, limits: { runningTasksPerNode: 1 } });
  await server.send("", { skill: "hold", configuration: { returnImmediately: true } });
  const running = server.run();
  await expect
    .poll(() => server.ticks())
    .toMatchObject([{ outcome: "queued", reason: expect.stringContaining("limit") }]);
  release();
  await running;
  await expect.poll(() => server.ticks()).toMatchObject([{ outcome: "started", reason: null }]);
});

describe("a setting that cannot be right is named at the start", () => {
  const typed = { description: "Takes a number", data: z.object({ n: z.number() }), run: () => {} };
  const withLlm = {
    providers: { local: { type: "openai-compatible", baseUrl: "http://127.0.0.1:9/v1", models: { small: {} } } },
    agents: { chat: { kind: "llm", model: "local/small" } },
  } as const;
  test.each([
    [{ cron: "0 0 30 2 *" }, "cron: This time never comes"],
    [{ cron: "0 25 * * *" }, "cron: Invalid value for hour: 25"],
    [{ cron: "0 2 * *" }, "cron: Expected five fields"],
    [{ cron: "2031-01-01T02:00:00" }, "cron: Expected five fields"],
    [{ cron: "@reboot" }, "cron: Expected @hourly"],
    [{ cron: "CRON_TZ=Europe/Oslo 0 2 * * *" }, "cron: Give the zone as timezone"],
    [{ cron: "“0 2 * * *”" }, "cron: This has typographic quotes"],
    [{ cron: "0 2 * * 1–5" }, "cron: This has the character U+2013"],
    [{ timezone: "New York" }, 'timezone: Unknown time zone. Did you mean "America/New_York"?'],
    [{ timezone: "BST" }, "timezone: Unknown time zone. Expected UTC"],
    [{ agent: "hots" }, 'agent: There is no agent "hots". There are: '],
    [{ skill: "cuont" }, 'skill: There is no skill "cuont". This agent has: count'],
    [{ skill: undefined }, "skill: Name a skill"],
    [{ skill: "typed", data: { n: "1" } }, "data: "],
    [{ agent: "chat", skill: undefined }, "text: Give the agent text or data"],
    [{ agent: "chat", whenBusy: "allow" }, 'whenBusy: The agent "chat" runs one task at a time in a context'],
    [{ as: "nobody" }, 'as: There is no live key named "nobody"'],
    [{ as: "sk_live_0123" }, "as: Expected a key's name"],
  ])("%j", async (settings, message) => {
    const starting = startScheduled({ job: { ...job, ...settings } }, { skills: { ...skills, typed }, ...withLlm });
    await expect(starting).rejects.toThrow(`schedules.job.${message}`);
  });

  test.each(["\n    cron: * * * * *", "\n    cron: @daily", " { cron: */5 * * * * }", " { cron: 0 2 * * 1,3 }"])(
    "a cron that needs quotes: %j",
    async (text) => {
      const config = join(folder({ "errand.yaml": `schedules:\n  job:${text}\n` }), "errand.yaml");
      await expect(startScheduled(undefined, { config })).rejects.toThrow(/errand.yaml:\d: .* in quotes/);
    },
  );
});

test("the command lists schedules and runs one, which waits for a server if none is up", async () => {
  const db = newFile();
  const errand = (...args: string[]) => runErrand(["schedules", ...args, "--db", db], { cwd: folder() });
  const server = await startScheduled({ job: { ...job, skill: "ask" } }, { db });
  const { taskId } = await server.run();
  await expect.poll(() => server.ticks()).toMatchObject([{ phase: "waiting" }]);
  const [listed, shown, again] = await Promise.all([errand(), errand("show", "job", "--json"), errand("run", "job")]);
  expect(listed.stdout).toMatch(
    new RegExp(`job +\\d+ \\* \\* \\* \\* +UTC +\\S+Z +0 +\\S+Z +input-required ${taskId}`),
  );
  expect(JSON.parse(shown.stdout)).toEqual(await server.json("GET", "/schedules/job"));
  expect(again).toMatchObject({ code: 1, stderr: expect.stringContaining("has not ended") });

  await server.api("POST", `/tasks/${taskId}/cancel`);
  await server.close();
  const twice = await Promise.all([errand("run", "job"), errand("run", "job")]);
  expect(twice).toMatchObject(Array(2).fill({ code: 0, stdout: "queued\n" }));
  const restarted = await startScheduled({ job }, { db });
  await expect.poll(() => restarted.outcomes()).toEqual(["started", "started"]);
});

test("the retry of a schedule's task obeys whenBusy, and the next run waits for it", async () => {
  let down = true;
  const sweep = async (_, ctx) => {
    await ctx.step("sweep", () => (down ? Promise.reject(new Error("down")) : 1));
    await ctx.waitFor("done");
  };
  const server = await startScheduled({ job: { cron: HOURLY, skill: "sweep" } }, { skills: { sweep } });
  const ends = (id) => expect.poll(async () => (await server.json("GET", `/tasks/${id}`)).phase).toBe("ended");
  const retry = (id) => server.json("POST", `/tasks/${id}/retry`);
  const failed: string[] = [];
  while (failed.length < 2) {
    failed.push((await server.run()).taskId);
    await ends(failed.at(-1));
  }
  down = false;
  const answers = await Promise.all(failed.map(retry));
  const refused = answers.findIndex(({ error }) => error);
  const { id } = answers[1 - refused];
  expect(answers[refused].error.message).toContain(`(whenBusy). Try again when task ${id} has ended.`);
  expect((await server.run()).error.message).toContain(`The last task, ${id}, has not ended`);
  expect((await server.ticks()).at(-1)).toMatchObject({ manual: true, taskId: id });
  await server.api("POST", `/tasks/${id}/callbacks/done`, {});
  await ends(id);
  expect(await retry(failed[refused])).toEqual({ id: expect.any(String) });
});
