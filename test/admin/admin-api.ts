// One suite for the routes of tasks, agents and the overview, which runs on each database.

import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { SkillError } from "../../src/index.js";
import { counted, skills as pushSkills, pushTo } from "../features/push/skills.js";
import { chunksIn, LOOPBACK, startReceiver } from "../support/receiver.js";
import { ADMIN_KEY, AT_ONCE, say, startErrand } from "../support/server.js";
import { type StoredTask, storeTasks } from "./stored-tasks.js";

const MINUTE = 60_000;

const skills = {
  echo: (task) => task.text,
  fail() {
    throw new SkillError("Out of stock");
  },
  wait: (_task, ctx) => new Promise<void>((resolve) => ctx.signal.addEventListener("abort", () => resolve())),
  async ask(_task, ctx) {
    const first = await ctx.ask("Which colour?");
    const second = await ctx.ask("Which size?");
    return `${first.text} ${second.text}`;
  },
  async work(_task, ctx) {
    await ctx.step("find", () => ({ order: 7 }));
    await ctx.step("break", () => Promise.reject(new Error("No route"))).catch(() => {});
    for (let chunk = 0; chunk < 500; chunk++) await ctx.write("ab");
    await ctx.call("host", { parts: [{ text: "child" }], metadata: { skill: "echo" } });
  },
  crash() {
    throw new TypeError("No such column");
  },
  async labeled(_task, ctx) {
    ctx.label({ desk: "one" });
    await ctx.ask("Done?");
  },
  large: () => "x".repeat(300_000),
};

export function testAdminApi(createDatabase: () => Promise<string>) {
  async function start(options = {}) {
    const errand = await startErrand({ db: await createDatabase(), skills, defaultSkill: "echo", ...options });
    const json = async (method: string, path: string, body?: unknown) => (await errand.api(method, path, body)).json();
    const { key, id } = await json("POST", "/keys", { name: "shop" });
    return {
      ...errand,
      json,
      read: (path: string) => json("GET", path),
      shop: { ...errand.agent(undefined, key), key, id },
    };
  }

  test("an admin lists the tasks of every key, and no other key may use these routes", async () => {
    const { send, shop, read, api } = await start();
    const mine = await send("mine");
    const theirs = await shop.send("theirs \0 \ud800", { skill: "fail" });

    const { tasks, totalSize, nextPageToken } = await read("/tasks");
    expect([totalSize, nextPageToken]).toEqual([2, ""]);
    expect(tasks).toMatchObject([
      {
        id: theirs.id,
        skill: "fail",
        state: "TASK_STATE_FAILED",
        owner: { name: "shop" },
        preview: "theirs \0 \ud800",
      },
      { id: mine.id, agent: "host", state: "TASK_STATE_COMPLETED", contextId: mine.contextId, parent: null },
    ]);
    const own = `/tasks/${theirs.id}`;
    const routes = ["/tasks", own, `${own}/timeline`, "/overview", "/agents", "/agents/host"].map((path) => [
      "GET",
      path,
    ]);
    for (const [method, path] of [...routes, ["POST", `${own}/cancel`], ["PATCH", "/agents/host"]]) {
      expect((await api(method, path, undefined, shop.key)).status, path).toBe(403);
    }
  });

  test("the pages of any filter hold each matching task once, the latest first", async () => {
    const { host, read } = await start();
    const fields = {
      agent: fc.constantFrom("host", "other"),
      owner: fc.constantFrom("a", "b"),
      skill: fc.constantFrom("x", "y"),
      context: fc.constantFrom("c1", "c2"),
      parent: fc.constantFrom("p1", "p2"),
    };
    const state = fc.constantFrom("COMPLETED", "FAILED", "CANCELED");
    // Few distinct times, so that pages end in the middle of a tie.
    const updated = fc.integer({ min: 1, max: 6 }).map((ago) => Math.floor(Date.now() / MINUTE - ago) * MINUTE);
    const stored = fc.sample(fc.record({ ...fields, state, updated }), { seed: 1, numRuns: 60 });
    const ids = await storeTasks(host.db, stored);
    const all = stored
      .map((task, at) => ({ ...task, id: ids[at] }))
      .sort((a, b) => b.updated - a.updated || (a.id < b.id ? 1 : -1));

    const filters = fc.record({ ...fields, states: fc.uniqueArray(state, { minLength: 1 }) }, { requiredKeys: [] });
    const sparse = fc
      .tuple(filters, fc.subarray([...Object.keys(fields), "states"]))
      .map(([filter, kept]) => Object.fromEntries(Object.entries(filter).filter(([name]) => kept.includes(name))));
    const property = fc.asyncProperty(
      sparse,
      fc.integer({ min: 2, max: 25 }),
      async ({ states, ...filter }, pageSize) => {
        const query = new URLSearchParams(
          Object.entries({ ...filter, pageSize }).map(([name, value]) => [
            name.replace("context", "contextId"),
            `${value}`,
          ]),
        );
        for (const name of states ?? []) query.append("state", `TASK_STATE_${name}`);
        const wanted = all.filter(
          (task) =>
            (states?.includes(task.state) ?? true) &&
            Object.entries(filter).every(([name, value]) => task[name] === value),
        );
        const found: string[] = [];
        do {
          const page = await read(`/tasks?${query}`);
          expect(page.totalSize).toBe(filter.skill || filter.context || filter.parent ? null : wanted.length);
          found.push(...page.tasks.map(({ id }) => id));
          query.set("pageToken", page.nextPageToken);
        } while (query.get("pageToken"));
        expect(found).toEqual(wanted.map(({ id }) => id));
      },
    );
    await fc.assert(property, { seed: 2, numRuns: 40 });
  });

  test("filters by phase, time and label find each match once, also where it is rare in every index", async () => {
    const { host, read } = await start();
    const now = Math.floor(Date.now() / MINUTE) * MINUTE;
    const phases = ["ready", "running", "waiting", "paused"];
    const stored: StoredTask[] = Array.from({ length: 4000 }, (_, at) => ({
      // Some times are shared, so that slices end in the middle of a tie.
      updated: now - MINUTE - Math.floor(at / 3) * 1000,
      skill: at % 701 === 0 ? "rare" : "echo",
      owner: `key${at % 2}`,
      labels: { shop: at % 5 ? "north" : "south", ...(at % 997 === 0 && { vip: "yes" }) },
      ...(at % 3 === 0 && { state: "WORKING", phase: at % 111 ? "waiting" : phases[at % 4] }),
    }));
    // Or the scheduler would take them up.
    await host.engine.stop();
    const ids = await storeTasks(host.db, stored);
    const all = stored
      .map((task, at) => ({ phase: "ended", ...task, id: ids[at] }))
      .sort((a, b) => b.updated - a.updated || (a.id < b.id ? 1 : -1));
    const [early, late] = [stored[2103].updated, stored[1998].updated];
    const between = `since=${new Date(early).toISOString()}&until=${new Date(late).toISOString()}`;
    const within = ({ updated }) => updated >= early && updated < late;
    const cases: [string, (task: (typeof all)[number]) => unknown][] = [
      ["phase=paused", ({ phase }) => phase === "paused"],
      ["phase=running&phase=ready", ({ phase }) => phase === "running" || phase === "ready"],
      ["phase=waiting&skill=rare", ({ phase, skill }) => phase === "waiting" && skill === "rare"],
      ["phase=ended&phase=paused&skill=rare", ({ phase, skill }) => /ended|paused/.test(phase) && skill === "rare"],
      ["phase=paused&state=TASK_STATE_COMPLETED", () => false],
      ["label=shop:north&label=vip:yes", ({ labels }) => labels?.vip && labels.shop === "north"],
      ["label=shop:north&skill=rare", ({ labels, skill }) => labels?.shop === "north" && skill === "rare"],
      ["label=shop:north&phase=paused", ({ labels, phase }) => labels?.shop === "north" && phase === "paused"],
      ["owner=key0&owner=key1&skill=rare", ({ skill }) => skill === "rare"],
      [between, within],
      [`${between}&label=shop:south`, (task) => within(task) && task.labels?.shop === "south"],
      [`${between}&phase=ended&owner=key1`, (task) => within(task) && task.phase === "ended" && task.owner === "key1"],
      ["until=1d", () => false],
    ];
    for (const [query, matches] of cases) {
      const found: string[] = [];
      for (let token = ""; ; ) {
        const page = await read(`/tasks?${query}&pageSize=20${token && `&pageToken=${token}`}`);
        found.push(...page.tasks.map(({ id }) => id));
        token = page.nextPageToken;
        if (!token) break;
      }
      expect(found, query).toEqual(all.filter(matches).map(({ id }) => id));
    }
  });

  test("a label's tasks are listed by their latest status, whenever the label was set", async () => {
    const { send, read } = await start();
    const listed = async (query = "") => (await read(`/tasks?label=desk:one${query}`)).tasks.map(({ id }) => id);
    const [first, second] = [await send("", { skill: "labeled" }), await send("", { skill: "labeled" })];
    expect(await listed()).toEqual([second.id, first.id]);
    await vi.waitFor(() => expect(Date.now()).toBeGreaterThan(Date.parse(second.status.timestamp)));
    const ended = await send("yes", { taskId: first.id });
    expect(await listed()).toEqual([first.id, second.id]);
    expect(await listed(`&since=${ended.status.timestamp}`)).toEqual([first.id]);
    expect(await listed(`&until=${ended.status.timestamp}`)).toEqual([second.id]);
  });

  test("the metrics count each agent's tasks by phase, and give the age of the oldest ready one", async () => {
    const { host, url } = await start();
    await host.engine.stop();
    const some = (count: number, phase: string, agent = "host", ago = 0) =>
      Array.from({ length: count }, () => ({ agent, phase, state: "WORKING", updated: Date.now() - ago }));
    const ready = [...some(1, "ready", "host", 10 * MINUTE), ...some(1, "ready"), ...some(1, "ready", "gone")];
    const older = [...some(5, "waiting", "host", 60 * MINUTE), { updated: Date.now() - 60 * MINUTE }];
    await storeTasks(host.db, [...ready, ...older, ...some(4, "running"), ...some(3, "paused", "gone")]);
    const text = await (await fetch(`${url}/metrics`, { headers: { "x-api-key": ADMIN_KEY } })).text();
    expect(text.match(/^errand_tasks_(ready|waiting|paused)\{.*/gm)).toEqual([
      'errand_tasks_ready{agent="host"} 2',
      'errand_tasks_ready{agent="gone"} 1',
      'errand_tasks_waiting{agent="host"} 5',
      'errand_tasks_waiting{agent="gone"} 0',
      'errand_tasks_paused{agent="host"} 0',
      'errand_tasks_paused{agent="gone"} 3',
    ]);
    expect(text).toMatch(/^errand_oldest_ready_task_age_seconds\{agent="host"\} 6\d\d\b/m);
  });

  test("a filter that spans more than a hundred keys still finds its tasks", async () => {
    const { host, read } = await start();
    const tasks = Array.from({ length: 300 }, (_, at) => ({
      owner: `key${at}`,
      state: at % 2 ? "FAILED" : "COMPLETED",
      updated: Date.now() - MINUTE - at * 1000,
    }));
    const ids = await storeTasks(host.db, tasks);
    const page = await read("/tasks?state=TASK_STATE_FAILED&pageSize=3");
    expect([page.totalSize, page.tasks.map(({ id }) => id)]).toEqual([150, [ids[1], ids[3], ids[5]]]);
  });

  test.each([
    ["/tasks?state=failed", 400, "TASK_STATE_FAILED"],
    ["/tasks?phase=asleep", 400, "paused"],
    ["/tasks?since=2026-02-30", 400, "such as 2h"],
    ["/tasks?since=1700000000", 400, "such as 2h"],
    ["/tasks?until=2026-03-02T09:00:00", 400, "until"],
    ["/tasks?since=1h&until=2h", 400, "earlier than since"],
    ["/tasks?pageSize=201", 400, "pageSize"],
    ["/tasks?pageToken=nonsense", 400, "nextPageToken"],
    ["/tasks?agnet=host", 400, "agnet"],
    ["/tasks?contextId=a%00b", 400, "contextId"],
    ["/tasks/missing", 404, "missing"],
    ["/tasks/missing/timeline", 404, "missing"],
    ["/overview?range=1y", 400, "30d"],
    ["/agents/missing", 404, "missing"],
  ])("GET %s is refused with %d, and the cause", async (path, status, cause) => {
    const response = await (await start()).api("GET", path);
    expect([response.status, (await response.json()).error.message]).toEqual([status, expect.stringContaining(cause)]);
  });

  test("a timeline shows steps and their errors, folds chunks into one item, and is the same in pages of any size", async () => {
    const { shop, read } = await start();
    const { id } = await shop.send("go", { skill: "work" });

    const whole = await read(`/tasks/${id}/timeline`);
    expect(whole.items.filter(({ state }) => state !== "TASK_STATE_WORKING")).toMatchObject([
      { type: "start", seq: 1, parts: [{ text: "go" }] },
      { type: "step", name: "find", result: { data: { order: 7 } }, durationMs: expect.any(Number) },
      { type: "step", name: "break", error: { message: "No route" } },
      { type: "artifact", name: "reply", chunks: 500, excerpt: "ab".repeat(120) },
      { type: "step", name: "call host" },
      { type: "status", state: "TASK_STATE_COMPLETED" },
    ]);
    expect([whole.lastSeq, whole.more]).toEqual([(await read(`/tasks/${id}`)).seq, false]);

    const items = [];
    for (let page = { lastSeq: 0, more: true, items }; page.more; items.push(...page.items)) {
      page = await read(`/tasks/${id}/timeline?pageSize=2&after=${page.lastSeq}`);
    }
    expect(items).toEqual(whole.items);
    expect((await read(`/tasks?parent=${id}`)).tasks).toMatchObject([{ preview: "child", owner: { name: "shop" } }]);
  });

  test("large parts are cut short and say so, unless the whole task is asked for", async () => {
    const { call, read } = await start();
    const { task } = await call("SendMessage", say("y".repeat(400_000), { skill: "large" }));
    const shown = await read(`/tasks/${task.id}`);
    expect(shown.preview).toBe("y".repeat(200));
    expect(shown.task.artifacts[0].parts).toMatchObject([{ text: "x".repeat(200_000), clipped: 300_000 }]);
    expect(shown.origin).not.toHaveProperty("caller");
    expect((await read(`/tasks/${task.id}?whole=true`)).task).toEqual(task);
    expect((await read(`/tasks/${task.id}/timeline`)).items[0].parts).toEqual([
      { text: "y".repeat(16_000), clipped: 400_000 },
    ]);
    expect((await read(`/tasks/${task.id}/timeline/1`)).parts).toEqual(task.history[0].parts);
  });

  test("a message with a large picture is listed by its text, or else by its file's name", async () => {
    const { send, read } = await start();
    const picture = { raw: "A".repeat(400_000), filename: "scan.png" };
    await send("", { parts: [picture, { text: "What is this?" }] });
    await send("", { parts: [{ text: " " }, picture] });
    const { tasks } = await read("/tasks");
    expect(tasks.map(({ preview }) => preview).sort()).toEqual(["What is this?", "scan.png"]);
  });

  test("a step's large result or error keeps its shape and its start in the timeline, and can be had whole", async () => {
    const result = { text: "x".repeat(30_000), after: "kept", rows: Array.from({ length: 9000 }, (_, at) => at) };
    const error = Object.assign(new Error("Refused"), { body: "y".repeat(30_000) });
    async function fetch(_task, ctx) {
      await ctx.step("read", () => result);
      await ctx.step("write", () => Promise.reject(error));
    }
    const { send, read } = await start({ skills: { ...skills, fetch } });
    const { id } = await send("Go", { skill: "fetch" });
    const { items, lastSeq } = await read(`/tasks/${id}/timeline`);
    const [good, bad] = items.filter(({ type }) => type === "step");
    expect(good.result).toEqual({
      clipped: JSON.stringify(result).length,
      excerpt: { text: `${"x".repeat(2000)}…`, after: "kept", rows: expect.arrayContaining([0, 1, 2]) },
    });
    expect(good.result.excerpt.rows.length).toBeLessThan(500);
    expect(bad.error).toEqual({ name: "Error", message: "Refused", clipped: expect.any(Number) });
    expect((await read(`/tasks/${id}/timeline/${good.seq}`)).result).toEqual({ data: result });
    expect((await read(`/tasks/${id}/timeline/${bad.seq}`)).error.fields.body).toBe(error.body);
    // A step's start is no item once it has a result.
    for (const seq of [good.seq - 1, lastSeq + 1])
      expect((await read(`/tasks/${id}/timeline/${seq}`)).error.message).toContain(`has no item ${seq}`);
  });

  test("failing webhooks are summed up by endpoint, and all that one endpoint is owed is sent again in order", async () => {
    const errand = await start({ skills: { ...skills, ...pushSkills }, outbound: LOOPBACK, push: { retryFor: "0s" } });
    const { json } = errand;
    const [one, other] = await Promise.all([startReceiver(() => 500), startReceiver(() => 503)]);
    const task = await errand.send("3", pushTo(`${one.url}/hook?secret`, "count"));
    for (const { url } of [other, other]) await errand.send("1", pushTo(url, "count"));
    await expect.poll(() => json("GET", "/deliveries?state=pending")).toMatchObject({ deliveries: [] });
    const owed = one.attempts.length;
    const { endpoints, more } = await json("GET", "/webhooks/failing");
    expect([more, endpoints]).toMatchObject([
      false,
      [
        {
          url: `${other.url}/`,
          webhooks: 2,
          owed: other.attempts.length,
          lastError: "The receiver answered HTTP 503.",
        },
        { url: `${one.url}/hook`, webhooks: 1, owed, taskId: task.id },
      ],
    ]);
    expect((await json("GET", "/webhooks/failing?agent=another")).endpoints).toEqual([]);

    one.answer = () => 200;
    expect(await json("POST", `/webhooks/failing/resend?agent=host&endpoint=${endpoints[1].id}`)).toEqual({
      queued: owed,
    });
    const webhooks = async () => (await json("GET", `/webhooks?taskId=${task.id}`)).webhooks;
    await expect.poll(webhooks).toMatchObject([{ delivered: owed, pending: 0, failed: 0, lastError: null }]);
    expect(chunksIn(one.accepted)).toBe(counted(3));
    expect((await json("GET", "/webhooks/failing")).endpoints).toEqual([endpoints[0]]);
    expect(await json("POST", `/webhooks/${(await webhooks())[0].id}/resend`)).toEqual({ queued: 0 });
    expect((await errand.api("POST", "/webhooks/none/resend")).status).toBe(404);
  });

  test("an admin is shown what a skill threw, which its caller is not", async () => {
    const { shop, read } = await start();
    const task = await shop.send("", { skill: "crash" });
    expect(JSON.stringify(task)).not.toContain("No such column");
    expect((await read(`/tasks/${task.id}`)).cause).toContain("TypeError: No such column");
  });

  test("an admin cancels another key's task, but not one that has ended", async () => {
    const { shop, json } = await start();
    const { id } = await shop.send("", { skill: "wait", ...AT_ONCE });
    expect(await json("POST", `/tasks/${id}/cancel`)).toMatchObject({ id, state: "TASK_STATE_CANCELED" });
    expect((await shop.get(id)).status.state).toBe("TASK_STATE_CANCELED");
    const ended = await shop.send("done");
    expect((await json("POST", `/tasks/${ended.id}/cancel`)).error.details[0].reason).toBe("TASK_NOT_CANCELABLE");
  });

  test("an admin's answer is marked as such, and is not taken for a later question than the one it was meant for", async () => {
    const { shop, json, api } = await start();
    const { id, status } = await shop.send("", { skill: "ask" });
    const answer = (body: object) => api("POST", `/tasks/${id}/answer`, body);
    expect((await answer({ parts: [{}] })).status).toBe(400);
    await vi.waitUntil(() => Date.now() > Date.parse(status.timestamp));
    expect((await answer({ parts: [{ text: "red" }], askedAt: status.timestamp })).status).toBe(200);
    await expect.poll(async () => (await shop.get(id)).status.message?.parts).toEqual([{ text: "Which size?" }]);
    expect((await answer({ parts: [{ text: "blue" }], askedAt: status.timestamp })).status).toBe(409);

    const task = await shop.send("large", { taskId: id });
    expect(task.artifacts[0].parts[0].text).toBe("red large");
    expect(task.history.map(({ metadata }) => metadata?.answeredBy).filter(Boolean)).toEqual(["env"]);
    expect((await json("POST", `/tasks/${id}/answer`, { parts: [{ text: "late" }] })).error.code).toBe(400);
  });

  test("the overview counts each ended task once, in its bucket, however often and however late it is asked", async () => {
    const { host, read, send } = await start();
    const minute = Math.floor(Date.now() / MINUTE) * MINUTE;
    const tasks: StoredTask[] = [
      // More than one query reads, all at one time.
      ...Array.from({ length: 2100 }, (_, at) => ({ updated: minute - 10 * MINUTE, tookMs: at < 1900 ? 120 : 4567 })),
      { updated: minute - 10 * MINUTE - 1, state: "FAILED", agent: "other" },
      { updated: minute - 90 * MINUTE, state: "CANCELED" },
    ];
    await storeTasks(host.db, tasks);
    await send("", { skill: "wait", ...AT_ONCE });
    await send("", { skill: "ask" });

    const [first, second] = await Promise.all([read("/overview?range=1h"), read("/overview?range=1h")]);
    expect(first.total).toEqual({ completed: 2100, failed: 1, rejected: 0, canceled: 0, p50Ms: 120, p95Ms: 4600 });
    expect(second.total).toEqual(first.total);
    expect(first.now).toEqual({ running: 1, waiting: 1 });
    expect(first.buckets).toHaveLength(60);
    expect(first.buckets.filter(({ completed, failed }) => completed + failed > 0)).toMatchObject([
      { start: new Date(minute - 11 * MINUTE).toISOString(), failed: 1, p50Ms: null },
      { start: new Date(minute - 10 * MINUTE).toISOString(), completed: 2100 },
    ]);
    expect((await read("/overview")).total.canceled).toBe(1);
    expect(await read("/overview?agent=other")).toMatchObject({
      now: { running: 0 },
      agents: [{ id: "other", failed: 1 }],
    });

    await send("", { skill: "fail" });
    expect((await read("/overview?range=1h")).total.failed).toBe(2);
    vi.useFakeTimers({ toFake: ["Date"], now: minute + 55 * MINUTE });
    onTestFinished(() => void vi.useRealTimers());
    expect((await read("/overview?range=1h")).total).toMatchObject({ completed: 0, failed: 1 });
  });

  test("an agent that is turned off cannot be called, is still listed, and can be turned on again", async () => {
    const { url, json, read, shop, api } = await start();
    expect(await read("/agents/host")).toMatchObject({
      url: `${url}/a2a`,
      cardUrl: `${url}/.well-known/agent-card.json`,
      source: "config",
      defaultSkill: "echo",
      card: { skills: expect.arrayContaining([expect.objectContaining({ id: "ask" })]) },
    });
    await json("PATCH", "/agents/host", { enabled: false });
    await expect(shop.send("hi")).rejects.toThrow("turned off");
    expect((await read("/agents")).agents).toMatchObject([{ id: "host", enabled: false, review: "approved" }]);
    expect((await api("PATCH", "/agents/host", { enabled: true, review: "approved" })).status).toBe(400);
    expect((await api("PATCH", "/agents/missing", { enabled: true })).status).toBe(404);
    await json("PATCH", "/agents/host", { enabled: true });
    expect((await shop.send("hi")).status.state).toBe("TASK_STATE_COMPLETED");
  });
}
