import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { PaymentRequiredV1Schema, PaymentRequiredV2Schema } from "@x402/core/schemas";
import { describe, expect, test } from "vitest";
import { AT_ONCE, collect, folder, frames, replyOf, say, startErrand, wire } from "../../support/server.js";
import { USDC } from "../billing/buyer.js";
import { SOUND } from "../billing/shop.js";
import { assetAt, decode, NETWORK, payer, V1_URI, V2_URI } from "./market.js";
import { PAY_TO, startSeller, TOKEN } from "./seller.js";

const ownPass = () => `x402_pass_${randomUUID()}`;
const bearing = (pass: string) => ({ headers: { authorization: `Bearer ${pass}` } });
const stateOf = async (own, { id }) => (await own.get(id)).status.state;
const urisOn = async (url: string) =>
  (await (await fetch(`${url}/.well-known/agent-card.json`)).json()).capabilities.extensions.map(({ uri }) => uri);

test("a send with no key is told the price in both versions, and nothing is stored", async () => {
  const seller = await startSeller();
  const response = await seller
    .agent(undefined, null)
    .post("SendMessage", say("hi"), { headers: { origin: "https://a.example" } });
  expect(response.status).toBe(402);
  expect(response.headers.get("access-control-expose-headers")).toContain("payment-required");
  const offer = { scheme: "exact", asset: TOKEN, payTo: PAY_TO, extra: { name: "Test Dollar", version: "1" } };
  expect(PaymentRequiredV2Schema.parse(decode(response.headers.get("payment-required")))).toMatchObject({
    resource: { url: seller.a2a },
    accepts: [{ ...offer, network: NETWORK, amount: "50000" }],
  });
  expect(PaymentRequiredV1Schema.parse(await response.json()).accepts).toMatchObject([
    { ...offer, network: "base-sepolia", maxAmountRequired: "50000" },
  ]);
  expect([await seller.rows("sales"), await seller.rows("tasks"), seller.runs]).toEqual([0, 0, []]);
  expect(await urisOn(seller.url)).toEqual(expect.arrayContaining([V1_URI, V2_URI]));
});

describe.each([1, 2])("x402 v%i", (version) => {
  test("a payment buys one task, which only its pass can read", async () => {
    const [seller, ada] = [await startSeller(), payer()];
    const { response, task, pass, own, headers } = await ada.buy(seller.a2a, say("write"), { version });
    expect(replyOf(task)).toBe("some output");
    const receipt = decode(response.headers.get(version === 1 ? "x-payment-response" : "payment-response"));
    expect(receipt).toMatchObject({
      success: true,
      payer: ada.address,
      network: version === 1 ? "base-sepolia" : NETWORK,
    });
    expect(task.metadata).toMatchObject({ "x402.pass": pass, "x402.payment.receipts": [receipt] });
    expect(replyOf(await own.get(task.id))).toBe("some output");

    const other = await payer().buy(seller.a2a, say("fail"));
    await expect(other.own.get(task.id)).rejects.toMatchObject({ code: -32001 });
    expect((await other.own.call("ListTasks", {})).tasks.map(({ id }) => id)).toEqual([other.task.id]);
    for (const method of ["GetTask", "CancelTask", "SubscribeToTask", "ListTasks"]) {
      expect((await wire(seller.a2a, null).post(method, { id: task.id }, { headers })).status).toBe(401);
    }
    expect(await seller.balances()).toMatchObject({
      "agent:host": "0.04",
      "platform:fees": "0.01",
      [ada.account]: "0",
    });
    expect(await seller.read("/audit")).toEqual(SOUND);
    expect(JSON.stringify(await (await seller.api("GET", `/tasks/${task.id}`)).json())).not.toContain(pass);
  });

  test("a repeat gets the same task and pass, and what the chain shows of the payment gets nothing", async () => {
    const [seller, ada, params] = [await startSeller(), payer(), say("write")];
    const headers = await ada.sign(seller.a2a, params, { version });
    const send = (sent = params, more = headers) => wire(seller.a2a, null).post("SendMessage", sent, { headers: more });
    const replies = await Promise.all([send(), send(), send()]);
    const tasks = await Promise.all([...replies, await send()].map(async (one) => (await one.json()).result.task));
    expect(new Set(tasks.map(({ id, metadata }) => id + metadata["x402.pass"])).size).toBe(1);

    const [[name, value]] = Object.entries(headers);
    const { extensions: _, ...onChain } = decode(value);
    const copied = { [name]: btoa(JSON.stringify(onChain)) };
    for (const replay of [
      send(say("write"), copied),
      send(say("other")),
      send(params, { ...headers, ...bearing(ownPass()).headers }),
    ]) {
      const refused = await replay;
      expect([refused.status, refused.headers.get("x-errand-pass")]).toEqual([402, null]);
      expect((await refused.json()).error).toContain("has been used for another message");
    }
    expect([seller.settled.length, seller.runs.length]).toEqual([1, 1]);
  });
});

test("a client that signs anew for each attempt pays once under one Idempotency-Key", async () => {
  const [seller, ada] = [await startSeller(), payer()];
  const headers = { "idempotency-key": randomUUID() };
  const payments = [
    await ada.sign(seller.a2a, say("write"), { headers }),
    await ada.sign(seller.a2a, say("write"), { headers }),
  ];
  const send = (text: string, headers) => wire(seller.a2a, null).call("SendMessage", say(text), { headers });
  const replies = await Promise.all(payments.map((paid) => send("write", paid)));
  replies.push(await send("write", headers));
  expect(new Set(replies.map(({ task }) => task.id)).size).toBe(1);
  expect(seller.settled).toHaveLength(1);
  await expect(send("other", headers)).rejects.toThrow("This key was used for another request");
  // Two strangers may well choose a short one alike, and to ignore it would take two payments.
  const short = { ...(await ada.sign(seller.a2a, say("write"))), "idempotency-key": "order-1042" };
  await expect(send("write", short)).rejects.toThrow("a key needs 20 characters or more");
  expect(seller.settled).toHaveLength(1);
});

test("a payment that does not fit is refused with its cause, and leaves nothing", async () => {
  const [seller, ada, poor] = [await startSeller(), payer(), payer()];
  seller.penniless.add(poor.address);
  const sign = (change) => ada.sign(seller.a2a, say("hi"), { change });
  const cases = [
    [{ "x-payment": "hello" }, "no JSON object"],
    [
      { "payment-signature": btoa('{"x402Version":2,"accepted":{"scheme":"exact","network":"x"}}') },
      "Its payload is missing",
    ],
    [await sign({ amount: "49999" }), "is of 49999 units, and the price is 50000"],
    [await sign({ amount: "50001" }), "is of 50001 units"],
    [await sign({ payTo: TOKEN }), `must go to ${PAY_TO}`],
    [await sign({ network: "eip155:8453" }), "another network"],
    [await sign({ asset: PAY_TO }), "invalid_exact_evm_signature"],
    [await sign({ maxTimeoutSeconds: 10 ** 6 }), "a day at most"],
    [await poor.sign(seller.a2a), "insufficient_balance"],
  ];
  for (const [headers, cause] of cases) {
    const response = await wire(seller.a2a, null).post("SendMessage", say("hi"), { headers });
    expect([response.status, (await response.json()).error]).toEqual([402, expect.stringContaining(cause)]);
  }
  const headers = await ada.sign(seller.a2a);
  await expect(wire(seller.a2a, null).call("SendMessage", say("hi", { skill: "none" }), { headers })).rejects.toThrow(
    'no skill "none"',
  );
  expect([await seller.rows("sales"), seller.facilitator.calls.settle, seller.runs]).toEqual([0, 0, []]);
});

test("a facilitator that is down, or refuses to settle, leaves no payment and no task", async () => {
  const [seller, ada] = [await startSeller({ x402: { facilitatorHeaders: { "x-key": "open sesame" } } }), payer()];
  const keys: string[] = [];
  seller.facilitator.around.verify = (_act, request) => void keys.push(request.headers["x-key"]);
  const { response, again } = await ada.buy(seller.a2a);
  expect([response.status, keys, await seller.rows("sales")]).toEqual([503, ["open sesame"], 0]);

  seller.facilitator.around.verify = (act) => act().finally(() => seller.penniless.add(ada.address));
  const refused = await again();
  expect(refused.status).toBe(402);
  expect(decode(refused.headers.get("payment-response"))).toMatchObject({
    success: false,
    errorReason: "invalid_exact_evm_insufficient_balance",
  });
  expect(await seller.sales()).toMatchObject([
    { state: "failed", reason: expect.stringContaining("insufficient_balance") },
  ]);
  expect([seller.runs, await seller.balances()]).toEqual([[], {}]);
});

test("while a settlement is pending the task is submitted and does no work, and a stream goes on when it starts", async () => {
  const [seller, ada, params] = [await startSeller({ x402: { replyWithin: "50ms" } }), payer(), say("write")];
  const transaction = `0x${"ab".repeat(32)}`;
  seller.facilitator.around.settle = () => ({ success: false, errorReason: "settlement_pending", transaction });
  const { response, task, own, headers } = await ada.buy(seller.a2a, params);
  expect(decode(response.headers.get("payment-response"))).toMatchObject({ errorReason: "settlement_pending" });
  await expect.poll(seller.sales).toMatchObject([{ state: "settling", transaction }]);
  expect(await stateOf(own, task)).toBe("TASK_STATE_SUBMITTED");
  expect((await own.post("CancelTask", { id: task.id })).status).toBe(503);
  const streams = [
    own.stream("SubscribeToTask", { id: task.id }),
    wire(seller.a2a, null).stream("SendStreamingMessage", params, { headers }),
  ];
  for (const stream of streams) expect((await stream.next()).value.task.id).toBe(task.id);
  expect(seller.runs).toEqual([]);

  seller.facilitator.around.settle = undefined;
  for (const events of await Promise.all(streams.map(collect))) {
    expect(
      events.map((event) => event.statusUpdate?.status.state ?? event.artifactUpdate.artifact.parts[0].text),
    ).toEqual(["TASK_STATE_WORKING", "some output", "TASK_STATE_COMPLETED"]);
  }
  expect(seller.runs).toEqual([task.id]);
});

test("a stream over REST is paid for in the same way, and its question is answered with the pass at no cost", async () => {
  const [seller, ada, params] = [await startSeller(), payer(), say("ask write")];
  const post = (headers) =>
    fetch(`${seller.a2a}/message:stream`, {
      method: "POST",
      headers: { ...headers, "content-type": "application/json" },
      body: JSON.stringify(params),
    });
  expect(await (await post({})).json()).toMatchObject({ x402Version: 1 });
  const response = await post(await ada.sign(seller.a2a, params));
  expect(decode(response.headers.get("payment-response")).success).toBe(true);
  const events = (await collect(frames(response))).map(({ data }) => data);
  expect(events.at(-1).statusUpdate.status.state).toBe("TASK_STATE_INPUT_REQUIRED");
  const { id: taskId, metadata } = events[0].task;
  expect((await wire(seller.a2a, null).post("SendMessage", say("yes", { taskId }))).status).toBe(401);
  expect((await wire(seller.a2a, metadata["x402.pass"]).send("yes", { taskId })).status.state).toBe(
    "TASK_STATE_COMPLETED",
  );
  expect([seller.settled.length, await seller.owed()]).toEqual([1, []]);
});

test("one pass carries a conversation, in which an answer is free and each new task is not", async () => {
  const [seller, ada, pass] = [await startSeller(), payer(), ownPass()];
  const url = `${seller.a2a}/host/replies/whole`;
  const { task, pass: given } = await ada.buy(url, say("ask", { contextId: "talk" }), bearing(pass));
  expect([task.status.state, given]).toEqual(["TASK_STATE_INPUT_REQUIRED", null]);
  expect(await wire(url, pass).send("yes", { contextId: "talk" })).toMatchObject({
    id: task.id,
    status: { state: "TASK_STATE_COMPLETED" },
  });
  expect((await wire(url, pass).post("SendMessage", say("more", { contextId: "talk" }))).status).toBe(402);
  await ada.buy(url, say("more", { contextId: "talk" }), bearing(pass));
  expect((await wire(url, pass).call("ListTasks", { contextId: "talk" })).tasks).toHaveLength(2);
});

test("what failed, was canceled or could not start is owed, until it is withdrawn or a retry uses it", async () => {
  const [seller, ada] = [await startSeller(), payer()];
  const failed = await ada.buy(seller.a2a, say("fail"));
  for (const text of ["ask", "write ask"]) {
    const { own, task } = await ada.buy(seller.a2a, say(text));
    await own.call("CancelTask", { id: task.id });
  }
  seller.facilitator.around.settle = (act) => seller.host.registry.switch("host", { enabled: false }).then(act);
  const { task } = await ada.buy(seller.a2a);
  expect(task.status).toMatchObject({
    state: "TASK_STATE_FAILED",
    message: { parts: [{ text: expect.stringContaining("owes you") }] },
  });
  expect(await seller.owed()).toEqual([{ account: ada.account, network: NETWORK, payer: ada.address, owed: "0.15" }]);
  expect((await seller.sales()).map(({ state }) => state)).toEqual(["unserved", "started", "started", "started"]);

  await seller.host.registry.switch("host", { enabled: true });
  const retry = await (await seller.api("POST", `/tasks/${failed.task.id}/retry`)).json();
  await expect.poll(() => stateOf(failed.own, retry)).toBe("TASK_STATE_FAILED");
  for (const account of [ada.account.toLowerCase(), ada.account]) {
    const refunded = await seller.move("withdrawals", account, { amount: "0.15", reference: "0xrefund" });
    expect(await refunded.json()).toMatchObject({ account: ada.account, available: "0" });
  }
  expect(await seller.owed()).toEqual([]);
  expect((await seller.api("POST", `/tasks/${retry.id}/retry`)).status).toBe(402);
  expect(await seller.read("/audit")).toEqual(SOUND);
});

test("a price that is finer than the token is rounded up, and all that was paid is in the ledger", async () => {
  const seller = await startSeller({ price: "0.011", x402: { asset: { ...assetAt(TOKEN), decimals: 2 } } });
  const asked = await wire(seller.a2a, null).post("SendMessage", say("hi"));
  expect((await asked.json()).error).toContain("This task costs 0.02.");
  for (const text of ["write", "fail"]) await payer().buy(seller.a2a, say(text));
  expect(seller.settled).toMatchObject([{ value: "2" }, { value: "2" }]);
  expect(await seller.owed()).toMatchObject([{ owed: "0.02" }]);
  expect(await seller.balances()).toMatchObject({ "agent:host": "0.016", "platform:grants": "-0.04" });
});

test("a paid task waits for a slot, and all payers share those of one key", async () => {
  const seller = await startSeller({ limits: { runningTasksPerKey: 1 }, x402: { replyWithin: "200ms" } });
  const first = await payer().buy(seller.a2a, say("hang", AT_ONCE));
  await expect.poll(() => seller.runs).toEqual([first.task.id]);
  const second = await payer().buy(seller.a2a, say("write"));
  await expect.poll(async () => (await seller.sales())[0].state).toBe("paid");
  expect(await stateOf(second.own, second.task)).toBe("TASK_STATE_SUBMITTED");
  await first.own.call("CancelTask", { id: first.task.id });
  await expect.poll(() => stateOf(second.own, second.task)).toBe("TASK_STATE_COMPLETED");
});

test("a caller with no account reaches nothing but its own tasks and their files", async () => {
  const dir = folder({ "echo.js": 'export default { description: "Echoes", run: (task) => task.text };' });
  const pricing = { model: "per_call", amount: "1" };
  const agents = {
    free: { kind: "skills", dir },
    unlisted: { kind: "skills", dir, pricing },
    staff: { kind: "skills", dir, pricing, requiresRole: "staff" },
  };
  const skills = {
    save: async (_task, ctx) => ({ artifacts: [{ parts: [await ctx.saveFile("a report")] }] }),
    call: async (task, ctx) => (await ctx.call(task.text, "hello")).text,
    secret: { description: "For staff", requiresRole: "staff", run: () => "secret" },
  };
  const [seller, ada] = [await startSeller({ agents, skills, x402: { agents: ["host", "free", "staff"] } }), payer()];
  const { task, pass } = await ada.buy(seller.a2a, say("hi", { skill: "save" }));
  const file = task.artifacts[0].parts[0].url;
  expect(await (await fetch(file, bearing(pass))).text()).toBe("a report");
  const other = await ada.buy(seller.a2a, say("free", { skill: "call" }));
  expect(replyOf(other.task)).toBe("hello");
  expect((await fetch(file, bearing(other.pass))).status).toBe(404);
  const { task: priced } = await ada.buy(seller.a2a, say("unlisted", { skill: "call" }));
  expect(priced.status.message.parts[0].text).toContain("has a price of its own");

  for (const key of [null, pass, ownPass()]) {
    const headers = { "content-type": "application/json", ...(key && bearing(key).headers) };
    const statuses = await Promise.all([
      ...Object.keys(agents).map((id) => seller.agent(id, key).post("SendMessage", say("hi"))),
      seller.agent(undefined, key).post("GetExtendedAgentCard", {}),
      ...["/mcp", "/v1/chat/completions", "/api/v1/files", "/api/v1/invoke"].map((path) =>
        fetch(seller.url + path, { method: "POST", headers, body: "{}" }),
      ),
      ...[
        "/v1/models",
        "/api/v1/files",
        "/api/v1/inbox",
        "/api/v1/x402/sales",
        `/api/v1/credits/accounts/${ada.account}`,
      ].map((path) => fetch(seller.url + path, { headers })),
    ]);
    expect(new Set(statuses.map(({ status }) => status))).toEqual(new Set([401]));
    expect((await seller.agent(undefined, key).post("SendMessage", say("hi", { skill: "secret" }))).status).toBe(403);
    expect((await seller.agent(undefined, key).post("play", { text: "as a method" })).status).toBe(402);
  }
  expect((await fetch(file)).status).toBe(401);
  await expect(seller.agent(undefined, "x402_pass_short").get(task.id)).rejects.toThrow("32 to 200 random");
  for (const id of ["free", "unlisted"]) expect(await urisOn(`${seller.a2a}/${id}`)).not.toContain(V2_URI);
});

test("a payment at yesterday's price is refused, and a task stays in reach when its agent is sold no more", async () => {
  const [db, ada] = [join(folder(), "errand.db"), payer()];
  const before = await startSeller({ db });
  const [{ task, pass }, headers] = [await ada.buy(before.a2a), await ada.sign(before.a2a)];
  await before.close();
  const dearer = await startSeller({ db, price: "0.07" });
  const refused = await wire(dearer.a2a, null).post("SendMessage", say("hi"), { headers });
  expect(decode(refused.headers.get("payment-required")).accepts[0].amount).toBe("70000");
  expect(dearer.settled).toEqual([]);
  await dearer.close();
  const own = wire((await startSeller({ db, price: "0" })).a2a, pass);
  expect(await stateOf(own, task)).toBe("TASK_STATE_COMPLETED");
  await expect(own.send("hi")).rejects.toThrow("a new task takes a key");
});

test("it is off by default, and settings that would lose money stop the start", async () => {
  const plain = await startErrand({ pricing: { model: "per_call", amount: "1" } });
  expect((await plain.agent(undefined, null).post("SendMessage", say("hi"))).status).toBe(401);
  expect(await urisOn(plain.url)).not.toContain(V2_URI);
  await expect(startSeller({ x402: { facilitatorUrl: undefined } })).rejects.toThrow("x402.facilitatorUrl");
  await expect(startSeller({ x402: { payTo: `0x${"0".repeat(40)}` } })).rejects.toThrow("zero address");
  await expect(startSeller({ x402: { payTo: "0x857b06519E91e3A54538791bDbb0E22373e36b67" } })).rejects.toThrow(
    "checksum",
  );
  await expect(startSeller({ x402: { asset: assetAt(USDC) } })).rejects.toThrow('x402.asset.name: Expected "USDC"');
  await expect(startSeller({ apiKey: undefined })).rejects.toThrow("has no key yet");
});
