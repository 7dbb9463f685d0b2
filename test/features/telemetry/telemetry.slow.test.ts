import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { serveErrand } from "../../support/process.js";
import { ADMIN_KEY, folder, say, startErrand } from "../../support/server.js";

test("metrics count each ended task once, and take an admin key", async () => {
  const server = await startErrand({
    skills: { ok: (_task, ctx) => ctx.step("one", () => "ok"), bad: () => Promise.reject(new Error("no")) },
  });
  for (const skill of ["ok", "ok", "bad"]) await server.send("go", { skill });
  const { key } = await (await server.api("POST", "/keys", { name: "plain" })).json();
  const scrape = (key) => fetch(`${server.url}/metrics`, { headers: key ? { authorization: `Bearer ${key}` } : {} });
  expect([(await scrape("")).status, (await scrape(key)).status]).toEqual([401, 403]);
  expect((await (await scrape(ADMIN_KEY)).text()).split("\n")).toEqual(
    expect.arrayContaining([
      'errand_tasks_total{agent="host",state="completed"} 2',
      'errand_tasks_total{agent="host",state="failed"} 1',
      'errand_steps_total{agent="host",outcome="result"} 2',
      'errand_task_duration_seconds_count{agent="host"} 3',
      "errand_tasks_running 0",
    ]),
  );
});

test("every metric that the alert rules name is served, and those of the database are left out while it is away", async () => {
  const { url, host } = await startErrand();
  const scrape = async () => (await fetch(`${url}/metrics`, { headers: { "x-api-key": ADMIN_KEY } })).text();
  const named = new Set(readFileSync("deploy/alerts.yaml", "utf8").match(/errand_\w+/g));
  const text = await scrape();
  expect(named.size).toBeGreaterThan(4);
  for (const name of named) expect(text).toContain(`# TYPE ${name} `);
  expect(text).toContain('errand_tasks_waiting{agent="host"} 0');

  vi.spyOn(host.db, "all").mockRejectedValue(new Error("The database refuses connections."));
  expect((await scrape()).match(/^errand_tasks_\w+/gm)).toEqual(["errand_tasks_running"]);
});

test("the log is JSON that names the task and holds no secret", async () => {
  const cwd = folder({
    "skills/leak.js": `export default { description: "Throws secrets", run(task) {
      const cause = Object.assign(new Error("postgres://me:swordfish@db/x"), { headers: { authorization: "in-a-field" } });
      throw new Error([task.text, process.env.VENDOR_TOKEN, process.env.ERRAND_API_KEY].join(" "), { cause });
    } };`,
  });
  const server = await serveErrand([], { cwd, env: { VENDOR_TOKEN: 'vendor"token-0123456789' } });
  const { id } = await server.send('\n{"level":"forged"}', { skill: "leak" });
  const { stderr } = await server.kill("SIGTERM");
  const lines = stderr
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(lines.find((line) => line.level === "error")).toMatchObject({
    taskId: id,
    err: { message: '\n{"level":"forged"} [secret] [secret]', cause: { message: "postgres://me:[secret]@db/x" } },
  });
  expect(stderr).not.toContain("in-a-field");
});

test("a caller's trace goes on through steps, child tasks and the run after an answer", async () => {
  const spans = [];
  const collector = createServer(async (request, response) => {
    for (const { scopeSpans } of (await json(request)).resourceSpans)
      spans.push(...scopeSpans.flatMap((scope) => scope.spans));
    response.end("{}");
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void collector.close());
  await once(collector, "listening");
  const cwd = folder({
    "skills/parent.js": `export default { description: "Calls", async run(task, ctx) {
      await ctx.call("host", { parts: [{ text: "hi" }], metadata: { skill: "child" } });
      await ctx.ask("Go on?");
      await ctx.step("last", () => { throw new RangeError("private words"); });
    } };`,
    "skills/child.js": `export default { description: "Answers", run: () => "hi" };`,
  });
  const env = { OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${collector.address().port}` };
  const server = await serveErrand([], { cwd, env });
  const [traceId, caller] = ["4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"];
  const headers = { traceparent: `00-${traceId}-${caller}-01` };
  const { task } = await server.call("SendMessage", say("go", { skill: "parent" }), { headers });
  await server.send("yes", { taskId: task.id });
  await server.kill("SIGTERM");

  const nameOf = (id) => (id === caller ? "caller" : spans.find((span) => span.spanId === id)?.name);
  expect(spans.map((span) => `${nameOf(span.parentSpanId)} > ${span.name}: ${span.status.code}`).sort()).toEqual([
    "caller > run host/parent: 0",
    "caller > run host/parent: 2",
    "run host/parent > step call host: 0",
    "run host/parent > step last: 2",
    "step call host > run host/child: 0",
  ]);
  expect(new Set(spans.map((span) => span.traceId))).toEqual(new Set([traceId]));
  expect(JSON.stringify(spans)).not.toContain("private words");
});

test.each([
  [new Error(`boom ${ADMIN_KEY}`, { cause: "deeper" }), /^Error: boom \[secret\]\n.*Caused by: deeper$/s],
  [Object.assign(Object.create(null), { password: "x" }), /^\[Object: null prototype\]$/],
])("an admin sees what a skill threw, and its caller does not (%#)", async (thrown, shown) => {
  const server = await startErrand({ skills: { bad: () => Promise.reject(thrown) } });
  const task = await server.send("go", { skill: "bad" });
  expect(JSON.stringify([task, await server.get(task.id)])).not.toMatch(/boom|prototype/);
  const { cause } = await (await server.api("GET", `/tasks/${task.id}`)).json();
  expect(cause).toMatch(shown);
});
