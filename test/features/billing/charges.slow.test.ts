import { join } from "node:path";
import { expect, test } from "vitest";
import { runErrand, serveErrand } from "../../support/process.js";
import { AT_ONCE, folder, replyOf, say } from "../../support/server.js";
import { SOUND, startShop } from "./shop.js";

test("a completed call moves its price to the provider and the platform", async () => {
  const shop = await startShop({ price: "0.05" });
  const task = await (await shop.customer("ada", "1")).send("write");
  expect(await shop.balances()).toEqual({
    ada: "0.95",
    "agent:host": "0.04",
    "platform:fees": "0.01",
    "platform:grants": "-1",
  });
  expect((await shop.read("/accounts/ada/statement")).entries).toMatchObject([
    { kind: "charge", available: "0", reserved: "-0.05", balance: "0.95", taskId: task.id, agent: "host" },
    { kind: "reserve", available: "-0.05", reserved: "0.05", balance: "0.95", taskId: task.id },
    { kind: "grant", available: "1", reserved: "0", balance: "1", taskId: null },
  ]);
});

test("the platform's share is a setting, and an odd millionth goes to the provider", async () => {
  const shop = await startShop({ price: "0.000007", credits: { platformShare: 0.5 } });
  await (await shop.customer("ada", "1")).send("");
  expect(await shop.balances()).toMatchObject({ "agent:host": "0.000004", "platform:fees": "0.000003" });
});

test.each(["ada", "platform:fees"])("the payee may be %s, which has another part in the charge", async (payee) => {
  const shop = await startShop();
  const { agent } = shop.host.registry.find("host");
  shop.host.registry.set({ ...agent, pricing: { ...agent.pricing, payee } });
  await (await shop.customer("ada", "1")).send("");
  const expected = payee === "ada" ? { ada: "0.8", "platform:fees": "0.2" } : { ada: "0", "platform:fees": "1" };
  expect(await shop.balances()).toMatchObject(expected);
  expect(await shop.read("/audit")).toEqual(SOUND);
});

test("no task starts above the caller's highest price, and the repeat of one that did is not refused", async () => {
  const shop = await startShop({ price: "0.05" });
  const ada = await shop.customer("ada", "10");
  const send = (most: string, key: string) =>
    ada.call("SendMessage", say("write"), { headers: { "x-errand-max-price": most, "idempotency-key": key } });
  const { task } = await send("0.05", "first");
  const { agent } = shop.host.registry.find("host");
  shop.host.registry.set({ ...agent, pricing: { ...agent.pricing, amount: "5" } });
  await expect(send("0.05", "second")).rejects.toThrow("costs 5 credits, and this one was to cost at most 0.05");
  await expect(send("5,00", "second")).rejects.toThrow(/X-Errand-Max-Price.*Expected an amount/);
  expect((await send("0.05", "first")).task.id).toBe(task.id);
  expect([shop.runs, (await shop.balances()).ada]).toEqual([[task.id], "9.95"]);
});

test("with too few credits the answer is 402, and nothing runs or is stored", async () => {
  const shop = await startShop();
  const ada = await shop.customer("ada", "0.999999");
  for (const method of ["SendMessage", "SendStreamingMessage"]) {
    const response = await ada.post(method, say(""));
    expect(response.status).toBe(402);
    expect((await response.json()).error.message).toContain('costs 1 credit, and the account "ada" has 0.999999');
  }
  expect(shop.runs).toEqual([]);
  expect((await ada.call("ListTasks", {})).tasks).toEqual([]);
  expect((await shop.read("/accounts/ada/statement")).entries).toHaveLength(1);
});

test.each(["fail", "write fail", "reject"])("a task that ends by %s is free", async (text) => {
  const shop = await startShop();
  await (await shop.customer("ada", "1")).send(text);
  expect(await shop.balance("ada")).toEqual({ account: "ada", available: "1", reserved: "0" });
});

test.each([
  ["hang", "1"],
  ["write hang", "0"],
])("canceling after %s leaves %s", async (text, available) => {
  const shop = await startShop();
  const ada = await shop.customer("ada", "1");
  const { id } = await ada.send(text, AT_ONCE);
  await expect.poll(async () => (await ada.get(id)).status.message?.parts[0].text).toBe("Thinking");
  expect(await shop.balance("ada")).toMatchObject({ available: "0", reserved: "1" });
  await Promise.all([ada.call("CancelTask", { id }), ada.call("CancelTask", { id })]);
  expect(await shop.balance("ada")).toMatchObject({ available, reserved: "0" });
});

test.each([
  ["the caller cancels", "0"],
  ["fails", "2"],
])("a child with output, whose parent %s, leaves %s", async (ending, available) => {
  const delegate = async (_task, ctx) => {
    await ctx.write("some output");
    await ctx.call("host", "write ask");
    if (ending === "fails") throw new Error("It failed.");
    await ctx.ask("Go on?");
  };
  const shop = await startShop({ skills: { delegate } });
  const ada = await shop.customer("ada", "2");
  const { id } = await ada.send("", { skill: "delegate" });
  if (ending !== "fails") await ada.call("CancelTask", { id });
  await expect.poll(() => shop.balance("ada")).toMatchObject({ available, reserved: "0" });
});

test("an admin's cancel is free after output too, and the caller is told why", async () => {
  const shop = await startShop();
  const ada = await shop.customer("ada", "1");
  const { id } = await ada.send("write ask");
  await shop.api("POST", `/tasks/${id}/cancel`);
  expect((await ada.get(id)).status.message.parts).toEqual([{ text: "An admin canceled the task." }]);
  expect(await shop.balance("ada")).toMatchObject({ available: "1", reserved: "0" });
});

test("an answer costs nothing more, and the price is the one that the task began with", async () => {
  const shop = await startShop();
  const ada = await shop.customer("ada", "1");
  const { id: taskId } = await ada.send("ask");
  shop.host.registry.set({ ...shop.host.registry.find("host").agent, pricing: { model: "per_call", amount: "9" } });
  expect((await ada.send("yes", { taskId })).status.state).toBe("TASK_STATE_COMPLETED");
  expect(await shop.balances()).toMatchObject({ ada: "0", "agent:host": "0.8" });
});

test("a question that expires gives the price back", async () => {
  const shop = await startShop({ tasks: { inputTimeout: "1ms" } });
  await (await shop.customer("ada", "1")).send("write ask");
  await expect.poll(() => shop.balance("ada")).toMatchObject({ available: "1", reserved: "0" });
});

test("a request that is repeated under one Idempotency-Key is charged once, even with the last credit", async () => {
  const shop = await startShop();
  const ada = await shop.customer("ada", "1");
  const send = () => ada.call("SendMessage", say("write"), { headers: { "idempotency-key": "once" } });
  const answers = [...(await Promise.all([send(), send()])), await send()];
  expect(new Set(answers.map(({ task }) => task.id)).size).toBe(1);
  expect(await shop.balance("ada")).toMatchObject({ available: "0", reserved: "0" });
});

test("a child task is charged to the same caller", async () => {
  const delegate = async (_task, ctx) => (await ctx.call("host", "write")).text;
  const shop = await startShop({ skills: { delegate } });
  expect(replyOf(await (await shop.customer("ada", "3")).send("", { skill: "delegate" }))).toBe("some output");
  expect(await shop.balance("ada")).toMatchObject({ available: "1", reserved: "0" });
});

test("racing calls never overspend", async () => {
  const shop = await startShop({ price: "0.3", db: join(folder(), "errand.db") });
  const ada = await shop.customer("ada", "5");
  const responses = await Promise.all(Array.from({ length: 60 }, () => ada.post("SendMessage", say("write"))));
  expect(responses.map(({ status }) => status).sort()).toEqual([...Array(16).fill(200), ...Array(44).fill(402)]);
  expect(shop.runs).toHaveLength(16);
  expect(await shop.balance("ada")).toMatchObject({ available: "0.2", reserved: "0" });
  expect(await shop.read("/audit")).toEqual(SOUND);
});

test("after a crash a resumed task is charged once, and one that cannot resume is free", async () => {
  const skill = (resumable: boolean) => `export default { description: "Waits for a restart", resumable: ${resumable},
    async run() { if (process.env.HANG) await new Promise(() => {}); return "done"; } };`;
  const cwd = folder({
    "errand.yaml": "pricing: { model: per_call, amount: 2.5 }",
    "skills/tough.js": skill(true),
    "skills/frail.js": skill(false),
  });
  const credits = async (...args: string[]) =>
    JSON.parse((await runErrand(["credits", ...args, "--json"], { cwd })).stdout);
  const doomed = await serveErrand(["--skills", "skills"], { cwd, env: { HANG: "1" } });
  await credits("grant", "env", "10");
  const tasks = await Promise.all(["tough", "frail"].map((skill) => doomed.send("", { skill, ...AT_ONCE })));
  await doomed.kill();
  expect(await credits("balance", "env")).toEqual({ account: "env", available: "5", reserved: "5" });

  const errand = await serveErrand(["--skills", "skills"], { cwd });
  const states = () => Promise.all(tasks.map(async ({ id }) => (await errand.get(id)).status.state));
  await expect.poll(states).toEqual(["TASK_STATE_COMPLETED", "TASK_STATE_FAILED"]);
  expect(await credits("balance", "env")).toEqual({ account: "env", available: "7.5", reserved: "0" });
});
