import dns from "node:dns/promises";
import { syncBuiltinESMExports } from "node:module";
import { Webhook } from "standardwebhooks";
import { expect, onTestFinished, test, vi } from "vitest";
import { retryPause, WebhookSender } from "../../../src/features/push/sender.js";
import { serveErrand } from "../../support/process.js";
import { chunksIn, LOOPBACK, never, seqIn, startReceiver, stateIn } from "../../support/receiver.js";
import { collect, folder, say, startErrand } from "../../support/server.js";
import { counted, pushTo, skills } from "./skills.js";

const completed = (receiver) => expect.poll(() => receiver.accepted.map(stateIn)).toContain("TASK_STATE_COMPLETED");

async function start(options = {}) {
  const errand = await startErrand({ skills, outbound: LOOPBACK, ...options });
  const deliveries = async (query = "") => (await (await errand.api("GET", `/deliveries?${query}`)).json()).deliveries;
  return { ...errand, deliveries };
}

test("a webhook gets what a stream gets, with its credentials and token", async () => {
  const [errand, receiver] = await Promise.all([start(), startReceiver()]);
  const config = { token: "my token", authentication: { scheme: "Basic", credentials: "YTpi" } };
  const streamed = await collect(
    errand.stream("SendStreamingMessage", say("5", pushTo(receiver.url, "count", config))),
  );
  await completed(receiver);
  const [first, ...updates] = receiver.accepted;
  expect(first.body.task.id).toBe(streamed[0].task.id);
  expect(updates.map((update) => ({ seq: seqIn(update), ...update.body })).slice(1 - streamed.length)).toEqual(
    streamed.slice(1),
  );
  expect(chunksIn(updates)).toBe(counted(5));
  for (const { headers } of receiver.accepted) {
    expect(headers).toMatchObject({
      authorization: "Basic YTpi",
      "x-a2a-notification-token": "my token",
      "content-type": "application/a2a+json",
    });
    expect(headers).not.toHaveProperty("webhook-signature");
  }
});

test("a config made in v0.3 gets the task in v0.3, beside one made in v1.0", async () => {
  const [errand, older, newer] = await Promise.all([start(), startReceiver(), startReceiver()]);
  const { id: taskId } = await errand.send("", pushTo(newer.url, "greet"));
  const pushNotificationConfig = {
    id: "older",
    url: older.url,
    authentication: { schemes: ["Bearer"], credentials: "abc" },
  };
  await errand.call("tasks/pushNotificationConfig/set", { taskId, pushNotificationConfig });
  await errand.send("Ada", { taskId });
  await expect.poll(() => older.accepted.map(stateIn)).toContain("completed");
  expect(older.accepted.at(-1)).toMatchObject({
    headers: { authorization: "Bearer abc", "content-type": "application/json" },
    body: await errand.call("tasks/get", { id: taskId }),
  });
  await completed(newer);
  expect(chunksIn(newer.accepted)).toBe("Hello, Ada");
});

test("after a 503 everything arrives in order, and each attempt is signed under the same id", async () => {
  const secret = `whsec_${Buffer.alloc(32, 7).toString("base64")}`;
  const errand = await start({ push: { secret } });
  const receiver = await startReceiver(() => (receiver.attempts.length === 3 ? 503 : 200));
  await errand.send("20", pushTo(receiver.url));
  await completed(receiver);
  expect(chunksIn(receiver.accepted)).toBe(counted(20));
  expect(receiver.attempts).toHaveLength(receiver.accepted.length + 1);
  expect(receiver.attempts[3].headers["webhook-id"]).toBe(receiver.attempts[2].headers["webhook-id"]);
  const verifier = new Webhook(secret);
  for (const { raw, headers, body } of receiver.attempts) expect(verifier.verify(raw, headers)).toEqual(body);
  expect(() => verifier.verify("{}", receiver.attempts[0].headers)).toThrow();
});

test("what a killed server owed is delivered after its restart, in order", async () => {
  const cwd = folder({
    "errand.yaml": "outbound: { allow: [127.0.0.1/32] }",
    "skills/count.js": `export default { description: "Counts", async run(task, ctx) {
      for (let n = 1; n <= 10; n++) await ctx.write(n + ","); } };`,
  });
  const receiver = await startReceiver(never);
  const doomed = await serveErrand(["--skills", "skills"], { cwd });
  await doomed.send("10", pushTo(receiver.url));
  await expect.poll(() => receiver.attempts.length).toBe(1);
  await doomed.kill();
  receiver.answer = () => 200;
  await serveErrand(["--skills", "skills"], { cwd });
  await completed(receiver);
  expect(receiver.accepted[0].headers["webhook-id"]).toBe(receiver.attempts[0].headers["webhook-id"]);
  expect(chunksIn(receiver.accepted)).toBe(counted(10));
});

test("a receiver that never answers delays no other, even on its own host", async () => {
  const errand = await start({ push: { timeout: "10m" } });
  const receiver = await startReceiver(({ path }) => (path === "/dead" ? never() : 200));
  await Promise.all(Array.from({ length: 150 }, () => errand.send("0", pushTo(`${receiver.url}/dead`))));
  await errand.send("3", pushTo(`${receiver.url}/alive`));
  await completed(receiver);
  await expect.poll(() => receiver.attempts.filter(({ path }) => path === "/dead").length).toBe(32);
});

test("an origin gets a connection after a thousand others have taken all that they may", () => {
  const { atOnce, atOncePerKey } = new WebhookSender({ settings: {} } as never);
  let running = 0;
  for (let host = 0; host < 1000; host++) {
    let taken = 0;
    for (; running < atOnce && taken < atOncePerKey(running)[0]; running++) taken++;
    expect(taken).toBeGreaterThanOrEqual(1);
    expect(taken).toBeLessThanOrEqual(256);
  }
  // Each of them has its share, so what is left is for newcomers alone.
  expect(atOncePerKey(running)[0]).toBe(1);
  expect(running).toBeLessThan(atOnce);
});

test("a redirect is a failure, and its target sees nothing", async () => {
  const [errand, target] = await Promise.all([start(), startReceiver()]);
  const receiver = await startReceiver((_request, response) => {
    response.setHeader("location", target.url);
    return 307;
  });
  await errand.send("0", pushTo(receiver.url));
  await expect.poll(async () => (await errand.deliveries()).at(-1).lastError).toContain("redirect");
  expect(target.seen.connections).toBe(0);
});

test("a name that does not resolve yet is accepted, and checked at each delivery", async () => {
  const lookup = vi.spyOn(dns, "lookup").mockRejectedValue(Object.assign(new Error("no name"), { code: "ENOTFOUND" }));
  syncBuiltinESMExports();
  onTestFinished(() => {
    lookup.mockRestore();
    syncBuiltinESMExports();
  });
  const [errand, receiver] = await Promise.all([start({ outbound: { allow: [] } }), startReceiver()]);
  await errand.send("0", pushTo(`http://later.test:${receiver.port}/`));
  const lastError = async () => (await errand.deliveries()).at(-1).lastError;
  await expect.poll(lastError).toContain("ENOTFOUND");
  lookup.mockResolvedValue([{ address: "127.0.0.1", family: 4 }]);
  await expect.poll(lastError).toContain("private address");
  expect(receiver.seen.connections).toBe(0);
});

test("a delivery that was given up is listed, and can be sent again", async () => {
  const [errand, receiver] = await Promise.all([start({ push: { retryFor: "0s" } }), startReceiver(() => 500)]);
  const task = await errand.send("1", pushTo(`${receiver.url}/hook?secret=1`));
  await expect.poll(() => errand.deliveries("state=pending")).toEqual([]);
  const [last, ...earlier] = await errand.deliveries(`taskId=${task.id}`);
  expect(last).toMatchObject({ state: "failed", attempts: 1, url: `${receiver.url}/hook`, nextAttemptAt: null });
  expect(last.lastError).toBe("The receiver answered HTTP 500.");
  const { nextPageToken } = await (await errand.api("GET", "/deliveries?pageSize=1")).json();
  expect(await errand.deliveries(`pageToken=${nextPageToken}`)).toEqual(earlier);

  receiver.answer = () => 200;
  expect((await errand.api("POST", `/deliveries/${last.id}/resend`)).status).toBe(200);
  await expect
    .poll(() => errand.deliveries("state=delivered"))
    .toMatchObject([{ id: last.id, attempts: 2, lastError: null }]);
  expect(receiver.accepted.map(stateIn)).toEqual(["TASK_STATE_COMPLETED"]);
  expect((await errand.api("POST", "/deliveries/999/resend")).status).toBe(404);
  const { key } = await errand.host.access.keys.create({ name: "plain" });
  expect((await errand.api("GET", "/deliveries", undefined, key)).status).toBe(403);
});

test("Retry-After is obeyed, until the config is replaced", async () => {
  const [errand, mended] = await Promise.all([start(), startReceiver()]);
  const busy = await startReceiver((_request, response) => {
    response.setHeader("retry-after", "600");
    return 429;
  });
  const task = await errand.send("2", pushTo(busy.url, "count", { id: "mine" }));
  await expect.poll(async () => (await errand.deliveries()).at(-1).attempts).toBe(1);
  const { lastAttemptAt, nextAttemptAt } = (await errand.deliveries()).at(-1);
  expect(Math.round((Date.parse(nextAttemptAt) - Date.parse(lastAttemptAt)) / 60_000)).toBe(10);
  await errand.call("CreateTaskPushNotificationConfig", { taskId: task.id, id: "mine", url: mended.url });
  await completed(mended);
  expect(chunksIn(mended.accepted)).toBe(counted(2));
});

test("a new event does not end a webhook's back-off, and a resend does", async () => {
  const errand = await start();
  const receiver = await startReceiver((_request, response) => {
    response.setHeader("retry-after", "600");
    return 429;
  });
  const task = await errand.send("", pushTo(receiver.url, "greet"));
  const oldest = async () => (await errand.deliveries()).at(-1);
  await expect.poll(oldest).toMatchObject({ attempts: 1 });
  const before = await oldest();
  await errand.send("Ada", { taskId: task.id });
  expect(await oldest()).toEqual(before);
  receiver.answer = () => 200;
  await errand.api("POST", `/deliveries/${before.id}/resend`);
  await completed(receiver);
});

test("deleting a config drops what it was still owed", async () => {
  const [errand, receiver] = await Promise.all([start(), startReceiver(() => 503)]);
  const task = await errand.send("2", pushTo(receiver.url, "count", { id: "mine" }));
  expect(await errand.deliveries()).not.toEqual([]);
  await errand.call("DeleteTaskPushNotificationConfig", { taskId: task.id, id: "mine" });
  expect(
    await errand.host.db.all(
      "SELECT webhook FROM deliveries UNION ALL SELECT id FROM jobs WHERE kind <> 'audit-expiry'",
    ),
  ).toEqual([]);
});

test("a revoked key's webhook hears nothing more", async () => {
  const [errand, receiver] = await Promise.all([start(), startReceiver()]);
  const { id, key } = await errand.host.access.keys.create({ name: "leaked" });
  const task = await errand.agent(undefined, key).send("", pushTo(receiver.url, "greet"));
  await expect.poll(() => receiver.accepted.map(stateIn)).toContain("TASK_STATE_INPUT_REQUIRED");
  await errand.host.access.keys.revoke(id);
  await errand.host.engine.cancel(undefined, task.id);
  await expect
    .poll(() => errand.deliveries("state=failed"))
    .toMatchObject([{ lastError: expect.stringContaining("revoked") }]);
  expect((await (await errand.api("GET", "/webhooks/failing")).json()).endpoints).toEqual([]);
  expect(receiver.attempts.map(stateIn)).not.toContain("TASK_STATE_CANCELED");
});

test("nor does the webhook of a user whose app's key has expired", async () => {
  const [errand, receiver] = await Promise.all([start(), startReceiver()]);
  const { id, key } = await errand.host.access.keys.create({ name: "shop", actsForUsers: true });
  const { task } = await errand
    .agent(undefined, key)
    .call("SendMessage", say("", pushTo(receiver.url, "greet")), { headers: { "x-errand-user": "ada" } });
  await expect.poll(() => receiver.accepted.map(stateIn)).toContain("TASK_STATE_INPUT_REQUIRED");
  await errand.host.access.keys.update(id, { expires: "1ms" });
  await expect.poll(async () => (await errand.api("GET", "/me", undefined, key)).status).toBe(401);
  await errand.host.engine.cancel(undefined, task.id);
  await expect
    .poll(() => errand.deliveries("state=failed"))
    .toMatchObject([{ lastError: expect.stringContaining("expired") }]);
});

test("deleting a task deletes its webhooks and deliveries, and keeps its ledger entries", async () => {
  const [errand, receiver] = await Promise.all([
    start({ pricing: { model: "per_call", amount: "1" } }),
    startReceiver(),
  ]);
  await errand.api("POST", "/credits/accounts/env/grants", { amount: "1" });
  const { id } = await errand.send("1", pushTo(receiver.url));
  await completed(receiver);
  const { db } = errand.host;
  await errand.api("DELETE", `/tasks/${id}`);
  expect(await db.all("SELECT id FROM webhooks UNION ALL SELECT webhook FROM deliveries")).toEqual([]);
  expect((await (await errand.api("GET", "/credits/accounts/env/statement")).json()).entries).toHaveLength(3);
});

test("a task with no webhook and no price joins no hook", async () => {
  const errand = await start();
  const { id } = await errand.send("2", { skill: "count" });
  expect((await errand.host.engine.tasks.row(undefined, id)).details).toBeNull();
});

test("the pause doubles from a second up to a quarter of an hour", () => {
  for (const [attempts, longest] of [
    [0, 1000],
    [3, 8000],
    [10, 900_000],
    [5000, 900_000],
  ]) {
    expect(retryPause(attempts)).toBeGreaterThanOrEqual(longest * 0.75);
    expect(retryPause(attempts)).toBeLessThanOrEqual(longest);
  }
  expect(retryPause(0, 1e12)).toBe(900_000);
});
