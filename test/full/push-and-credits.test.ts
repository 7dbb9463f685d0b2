import { afterAll, beforeAll, expect, test } from "vitest";
import { startBuyer } from "../billing/buyer.js";
import { AT_ONCE, SOUND, startShop } from "../billing/shop.js";
import { counted, pushTo, skills } from "../push/skills.js";
import { startPostgres } from "../support/postgres.js";
import { serveErrand } from "../support/process.js";
import { chunksIn, LOOPBACK, never, seqIn, startReceiver, stateIn } from "../support/receiver.js";
import { folder, say, startErrand } from "../support/server.js";

let postgres: Awaited<ReturnType<typeof startPostgres>>;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres.remove());

const ended = (receiver) => receiver.accepted.filter((one) => stateIn(one) === "TASK_STATE_COMPLETED").length;

test("calls that race on two nodes never overspend", async () => {
  const db = await postgres.createDatabase();
  const nodes = [await startShop({ db, price: "0.3" }), await startShop({ db, price: "0.3" })];
  const { key } = await nodes[0].customer("ada", "15");
  await nodes[1].host.revision.refresh();
  const calls = Array.from({ length: 160 }, (_, n) =>
    nodes[n % 2].agent(undefined, key).post("SendMessage", say("write")),
  );
  const [audit, ...responses] = await Promise.all([nodes[1].read("/audit"), ...calls]);
  expect(audit.ok).toBe(true);
  expect(responses.map(({ status }) => status).sort()).toEqual([...Array(50).fill(200), ...Array(110).fill(402)]);
  expect(nodes.flatMap(({ runs }) => runs)).toHaveLength(50);
  expect(await nodes[1].balances()).toEqual({
    ada: "0",
    "agent:host": "12",
    "platform:fees": "3",
    "platform:grants": "-15",
  });
  expect(await nodes[0].read("/audit")).toEqual(SOUND);
});

test("a cancel on one node and an answer on another settle each task once, beside grants", async () => {
  const db = await postgres.createDatabase();
  const [a, b] = [await startShop({ db }), await startShop({ db })];
  await a.move("grants", "env", { amount: "30" });
  const tasks = await Promise.all(Array.from({ length: 30 }, () => a.send("ask")));
  const grant = (node, id: string) => node.move("grants", "env", { amount: "2", reference: id, note: "\u0000" });
  await Promise.allSettled(
    tasks.flatMap(({ id }) => [
      a.send("yes", { taskId: id, ...AT_ONCE }),
      b.call("CancelTask", { id }),
      grant(a, id),
      grant(b, id),
    ]),
  );
  await expect.poll(() => a.read("/audit")).toEqual(SOUND);
  const states = await Promise.all(tasks.map(async ({ id }) => (await b.get(id)).status.state));
  const completed = states.filter((state) => state === "TASK_STATE_COMPLETED").length;
  expect(await b.balance("env")).toMatchObject({ available: `${90 - completed}`, reserved: "0" });
});

test("two nodes share the wallet's daily cap", async () => {
  const options = { db: await postgres.createDatabase(), dailyCap: "3" };
  const nodes = [await startBuyer(options), await startBuyer({ ...options, caller: "bob" })];
  await Promise.all(Array.from({ length: 16 }, (_, n) => nodes[n % 2].order()));
  expect(nodes.flatMap(({ signatures }) => signatures)).toHaveLength(5);
  expect(nodes.flatMap(({ errors }) => errors)).toEqual(Array(11).fill(expect.stringContaining("wallet.dailyCap")));
  expect((await nodes[0].read("/payments")).payments).toMatchObject(Array(5).fill({ state: "settled", cost: "0.6" }));
  expect((await nodes[1].read("/accounts/platform:x402/statement")).entries[0].balance).toBe("3");
  expect(await nodes[1].read("/audit")).toEqual(SOUND);
});

test("two nodes send each event once, in order for each webhook, and publish one signing key", async () => {
  const options = { db: await postgres.createDatabase(), skills, outbound: LOOPBACK };
  const nodes = [await startErrand(options), await startErrand(options)];
  const receiver = await startReceiver(() => (receiver.attempts.length % 40 === 0 ? 503 : 200));
  await Promise.all(Array.from({ length: 20 }, (_, n) => nodes[n % 2].send("10", pushTo(`${receiver.url}/${n}`))));
  await expect.poll(() => ended(receiver), { timeout: 60_000 }).toBe(20);
  for (let n = 0; n < 20; n++) {
    const got = receiver.accepted.filter(({ path }) => path === `/${n}`);
    expect(chunksIn(got)).toBe(counted(10));
    expect(got.map(seqIn)).toEqual([...new Set(got.map(seqIn))].sort((x, y) => x - y));
  }
  const [one, other] = await Promise.all(
    nodes.map(async ({ url }) => (await fetch(`${url}/.well-known/jwks.json`)).json()),
  );
  expect(one.keys).toEqual([other.keys[0]]);
});

test("a config made on one node hears of a task that runs on another, and either can resend", async () => {
  const options = { db: await postgres.createDatabase(), skills, outbound: LOOPBACK };
  let release: () => void;
  const released = new Promise<void>((resolve) => {
    release = resolve;
  });
  const a = await startErrand({ ...options, skills: { wait: () => released.then(() => "late") } });
  const [b, receiver] = await Promise.all([startErrand(options), startReceiver()]);
  const { id: taskId } = await a.send("", { skill: "wait", ...AT_ONCE });
  await b.call("CreateTaskPushNotificationConfig", { taskId, id: "\u0000", url: receiver.url });
  release();
  const list = async (state: string) =>
    (await (await b.api("GET", `/deliveries?taskId=${taskId}&state=${state}`)).json()).deliveries;
  await expect.poll(() => ended(receiver)).toBe(1);
  await expect.poll(() => list("pending")).toEqual([]);
  expect(chunksIn(receiver.accepted)).toBe("late");
  await a.api("POST", `/deliveries/${(await list("delivered"))[0].id}/resend`);
  await expect.poll(() => ended(receiver)).toBe(2);
});

test("another node delivers what a killed node was sending", async () => {
  const db = await postgres.createDatabase();
  const cwd = folder({
    "errand.yaml": "outbound: { allow: [127.0.0.1/32] }\npush: { timeout: 3s }",
    "skills/count.js": `export default { description: "Counts", run: () => "1," };`,
  });
  const [doomed, receiver] = await Promise.all([
    serveErrand(["--db", db, "--skills", "skills"], { cwd }),
    startReceiver(never),
  ]);
  await doomed.send("1", pushTo(receiver.url));
  await expect.poll(() => receiver.attempts).not.toEqual([]);
  await doomed.kill();
  receiver.answer = () => 200;
  await startErrand({ db, outbound: LOOPBACK });
  await expect.poll(() => ended(receiver), { timeout: 60_000 }).toBe(1);
  expect(seqIn(receiver.accepted[0])).toBe(1);
  expect(chunksIn(receiver.accepted)).toBe("1,");
});
