import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { wrapFetchWithPayment } from "@x402/fetch";
import Sqlite from "better-sqlite3";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { SOUND, startShop } from "../../features/billing/shop.js";
import { assetAt, decode, offerAt, payer, serveFacilitator } from "../../features/x402/market.js";
import { freePort, startPostgres } from "../../support/postgres.js";
import { runErrand, serveErrand } from "../../support/process.js";
import { AT_ONCE, folder, replyOf, say, wire } from "../../support/server.js";
import { NETWORK, startChain } from "./chain.js";

let chain: Awaited<ReturnType<typeof startChain>>;
beforeAll(async () => {
  chain = await startChain();
});
afterAll(() => chain?.stop());

const PRICE = 50_000n;
const pricing = { model: "per_call", amount: "0.05" };
const stateOf = async (own, { id }) => (await own.get(id)).status.state;

/** The official facilitator behind HTTP, a payer with one token, and the settings of a server that is paid through it. */
async function market(more = {}) {
  const [funded, { address: payTo }] = [await chain.account(1_000_000n), await chain.account()];
  const facilitator = await serveFacilitator(chain.facilitator);
  const x402 = { payTo, asset: assetAt(chain.token), facilitatorUrl: facilitator.url, rpcUrl: chain.url, ...more };
  return { ada: payer(funded.privateKey), facilitator, x402, takings: () => chain.balanceOf(payTo) };
}

/** A folder for `errand serve` on a port that it keeps. Its skill is not resumable, and notes each time that it runs. */
async function site(settings: object) {
  const skill = `import { appendFileSync } from "node:fs";
    export default { description: "Shouts", run(task) { appendFileSync("runs", "x"); return task.text.toUpperCase(); } };`;
  const cwd = folder({
    "errand.yaml": JSON.stringify({ defaultSkill: "shout", ...settings }),
    "skills/shout.mjs": skill,
  });
  const port = await freePort();
  return {
    url: `http://127.0.0.1:${port}`,
    serve: (env = {}) => serveErrand(["--port", `${port}`], { cwd, env }),
    runs: () => readFileSync(join(cwd, "runs"), "utf8").length,
    async errand(...args: string[]) {
      const { code, stdout, stderr } = await runErrand([...args, "--json"], { cwd });
      expect(code, stderr).toBe(0);
      return JSON.parse(stdout);
    },
    sql(query: string) {
      const db = new Sqlite(join(cwd, ".errand/errand.db"));
      try {
        return db.prepare(query).pluck().all();
      } finally {
        db.close();
      }
    },
  };
}

/**
 * Resolves when the facilitator is asked to settle, `before` or `after` it has done so. It goes on with that request only
 * if the function that this gives is called.
 */
function interrupt({ around }, when: "before" | "after") {
  return new Promise<() => void>((reached) => {
    around.settle = async (act) => {
      around.settle = undefined;
      const settled = when === "after" && (await act());
      await new Promise<void>((goOn) => reached(goOn));
      return settled || act();
    };
  });
}

test("the official client pays once for each task, though the server is killed before or after the settlement", async () => {
  const { ada, facilitator, x402, takings } = await market();
  const seller = await site({ pricing, x402 });
  let server = await seller.serve();
  for (const [paid, when] of (["before", "after"] as const).entries()) {
    // The connection breaks, so the request that carries the payment is made again once the server is back.
    const patient = async (request: Request) => {
      if (!request.headers.has("payment-signature")) return fetch(request);
      const reached = interrupt(facilitator, when);
      const lost = expect(fetch(request.clone())).rejects.toThrow();
      await reached;
      await server.kill();
      await lost;
      expect(await takings()).toBe(PRICE * BigInt(when === "after" ? paid + 1 : paid));
      server = await seller.serve();
      return fetch(request);
    };
    const response = await wrapFetchWithPayment((...args) => patient(new Request(...args)), ada.client)(
      `${seller.url}/a2a/message:send`,
      {
        method: "POST",
        headers: { "content-type": "application/json" },
        body: JSON.stringify(say("hello")),
      },
    );
    expect(replyOf((await response.json()).task)).toBe("HELLO");
    const { transaction } = decode(response.headers.get("payment-response"));
    expect((await chain.receiptOf(transaction)).status).toBe("success");
    expect([await takings(), seller.runs()]).toEqual([PRICE * BigInt(paid + 1), paid + 1]);
  }
  const [audit, earned, { sales }, owed] = await Promise.all(
    [
      ["credits", "audit"],
      ["credits", "balance", "agent:host"],
      ["x402", "sales"],
      ["x402", "owed"],
    ].map((args) => seller.errand(...args)),
  );
  expect([audit, earned.available, owed]).toEqual([SOUND, "0.08", { debts: [] }]);
  expect(sales).toMatchObject(Array(2).fill({ state: "started", payer: ada.address }));
});

test("a client that signs anew after a kill pays once, though its first payment still waits for a block", async () => {
  const { ada, facilitator, x402, takings } = await market();
  const seller = await site({ pricing, x402 });
  const doomed = await seller.serve();
  const headers = { "content-type": "application/json", "idempotency-key": randomUUID() };
  const buy = () =>
    wrapFetchWithPayment(fetch, ada.client)(`${seller.url}/a2a/message:send`, {
      method: "POST",
      headers,
      body: JSON.stringify(say("hello")),
    });
  const resume = await chain.stall();
  onTestFinished(resume);
  const lost = expect(buy()).rejects.toThrow();
  await expect.poll(chain.waiting).toBe(1);
  await doomed.kill();
  await lost;
  await seller.serve();
  const again = buy();
  await expect.poll(() => facilitator.calls.settle).toBeGreaterThan(1);
  expect(await takings()).toBe(0n);

  await resume();
  const response = await again;
  expect(replyOf((await response.json()).task)).toBe("HELLO");
  expect((await chain.receiptOf(decode(response.headers.get("payment-response")).transaction)).status).toBe("success");
  expect([await takings(), await chain.balanceOf(ada.address), seller.runs()]).toEqual([PRICE, 1_000_000n - PRICE, 1]);
  expect(await seller.errand("credits", "audit")).toEqual(SOUND);
});

test("one Errand pays another through the extension once, though either or both are killed as the money moves", async () => {
  const { ada, facilitator, x402, takings } = await market();
  const seller = await site({ pricing, x402 });
  const wallet = {
    privateKey: ada.privateKey,
    dailyCap: "1",
    assets: [{ network: NETWORK, address: chain.token, decimals: 6 }],
  };
  const buyer = await site({ wallet, agents: { shouter: { kind: "remote", url: seller.url, pricing } } });
  const sites = { seller, buyer };
  const servers = { seller: await seller.serve(), buyer: await buyer.serve() };
  await buyer.errand("credits", "grant", "env", "1");
  const rounds = [
    ["before", ["seller"]],
    ["after", ["seller"]],
    ["before", ["buyer"]],
    ["after", ["buyer"]],
    ["before", ["seller", "buyer"]],
    ["after", ["seller", "buyer"]],
  ] as const;
  for (const [paid, [when, victims]] of rounds.entries()) {
    const reached = interrupt(facilitator, when);
    const task = await servers.buyer.agent("shouter").send("hello", AT_ONCE);
    const goOn = await reached;
    await Promise.all(victims.map((name) => servers[name].kill()));
    // A seller that lives must have its answer, and takes the money while the buyer is down.
    if (!victims.includes("seller")) goOn();
    await Promise.all(victims.map(async (name) => Object.assign(servers, { [name]: await sites[name].serve() })));
    const own = servers.buyer.agent("shouter");
    await expect.poll(() => stateOf(own, task)).toBe("TASK_STATE_COMPLETED");
    const done = await own.get(task.id);
    expect([replyOf(done), done.metadata.x402.state]).toEqual(["HELLO", "settled"]);
    expect((await chain.receiptOf(done.metadata.x402.transaction)).status).toBe("success");
    expect([await takings(), seller.runs()]).toEqual([PRICE * BigInt(paid + 1), paid + 1]);
  }
  const [left, ...audits] = await Promise.all([
    buyer.errand("credits", "balance", "env"),
    ...[buyer, seller].map((one) => one.errand("credits", "audit")),
  ]);
  expect([left.available, ...audits]).toEqual(["0.7", SOUND, SOUND]);
  expect(await chain.balanceOf(ada.address)).toBe(700_000n);
  expect((await seller.errand("credits", "balance", "agent:host")).available).toBe("0.24");
  // None went by HTTP 402, which the wallet would have paid as well.
  const sales = seller.sql("SELECT details FROM sales WHERE payment IS NOT NULL").map((row) => JSON.parse(row));
  expect(sales).toMatchObject(rounds.map(() => ({ extension: true })));
});

test("version 1 settles too, and an answer that is lost or only pending is looked up on the chain", async () => {
  const { ada, facilitator, x402, takings } = await market();
  const shop = await startShop({ price: "0.05", x402 });
  const answers = [
    (settled) => settled,
    () => undefined,
    (settled) => ({ ...settled, success: false, errorReason: "settlement_pending" }),
  ];
  const transactions = new Set();
  for (const answer of answers) {
    facilitator.around.settle = async (act) => answer(await act());
    const { task, response } = await ada.buy(`${shop.url}/a2a`, say("write"), { version: 1 });
    expect(replyOf(task)).toBe("some output");
    transactions.add(decode(response.headers.get("x-payment-response")).transaction);
  }
  expect([await takings(), shop.runs.length, transactions.size]).toEqual([3n * PRICE, 3, 3]);
});

test("a payment that someone else takes to the chain ahead of the facilitator still buys its task", async () => {
  const { ada, facilitator, x402, takings } = await market();
  const url = `${(await startShop({ price: "0.05", x402 })).url}/a2a`;
  const headers = await ada.sign(url);
  let transaction: unknown;
  facilitator.around.settle = async (act) => {
    transaction = await chain.transfer(ada.privateKey, decode(headers["PAYMENT-SIGNATURE"]).payload.authorization);
    return act();
  };
  const { task } = await wire(url, null).call("SendMessage", say("write"), { headers });
  expect(task.metadata["x402.payment.receipts"]).toMatchObject([{ success: true, transaction }]);
  expect([replyOf(task), await takings()]).toEqual(["some output", PRICE]);
});

test("a payment that reaches the chain after the facilitator has reported its failure is owed", async () => {
  const { ada, facilitator, x402, takings } = await market();
  const shop = await startShop({ price: "0.05", x402 });
  const list = async (name: string) => (await shop.api("GET", `/x402/${name}`)).json();
  const resume = await chain.stall();
  onTestFinished(resume);
  let settled: Promise<{ transaction: string }>;
  // What the official one says if its node takes the transaction and the reply is lost.
  facilitator.around.settle = async (act) => {
    settled = act();
    return { success: false, errorReason: "invalid_exact_evm_transaction_failed", transaction: "" };
  };
  const { response, again } = await ada.buy(`${shop.url}/a2a`);
  expect([response.status, (await list("owed")).debts]).toEqual([402, []]);
  const { owner } = await shop.host.db.get("SELECT owner FROM sales");
  await (await shop.host.erasure.eraser()).deleteRest([owner]);

  await expect.poll(chain.waiting).toBe(1);
  await resume();
  await expect.poll(() => list("owed")).toMatchObject({ debts: [{ payer: ada.address, owed: "0.05" }] });
  expect((await list("sales")).sales).toMatchObject([{ state: "unserved", transaction: (await settled).transaction }]);
  expect((await (await again()).json()).result.task.status.message.parts[0].text).toContain("owes you");
  expect([await takings(), shop.runs, await shop.read("/audit")]).toEqual([PRICE, [], SOUND]);
});

test("a payment is not lost with the secret that sealed its message", async () => {
  const { ada, facilitator, x402, takings } = await market({ replyWithin: "0s" });
  const seller = await site({ pricing, x402 });
  const doomed = await seller.serve();
  const reached = interrupt(facilitator, "after");
  await ada.buy(`${seller.url}/a2a`);
  await reached;
  await doomed.kill();
  await seller.errand("forget-secret", "--yes");
  await seller.serve({ ERRAND_SECRET: randomUUID() });
  await expect.poll(() => seller.sql("SELECT state FROM sales")).toEqual(["unserved"]);
  expect([await takings(), await seller.errand("x402", "owed")]).toMatchObject([PRICE, { debts: [{ owed: "0.05" }] }]);
});

test.each([
  [{ decimals: 2 }, "x402.asset.decimals: Expected 6"],
  [{ network: "eip155:8453" }, `x402.rpcUrl: This is a node of ${NETWORK}`],
  [{ address: `0x${"11".repeat(20)}` }, "x402.asset.address: There is no token"],
])("an asset that does not fit the chain stops the start: %j", async (change, cause) => {
  const { x402 } = await market({ asset: { ...assetAt(chain.token), ...change } });
  await expect(startShop({ x402 })).rejects.toThrow(cause);
});

test("a payment that never settles fails unpaid when it expires, whatever else its payer has sent", async () => {
  const { ada, facilitator, x402, takings } = await market({ replyWithin: "0s" });
  const shop = await startShop({ price: "0.05", x402 });
  const url = `${shop.url}/a2a`;
  const other = await ada.buy(url);
  await expect.poll(() => stateOf(other.own, other.task)).toBe("TASK_STATE_COMPLETED");
  facilitator.around.settle = () => undefined;
  const brief = { change: { maxTimeoutSeconds: 60 } };
  const [unused, diverted] = [await ada.buy(url, say("write"), brief), await ada.buy(url, say("write"), brief)];
  // Its nonce goes to another payee, so the token has it as used, and the earlier transfer looks just like it.
  const { payload } = decode(diverted.headers["PAYMENT-SIGNATURE"]);
  await chain.transfer(ada.privateKey, { ...payload.authorization, to: ada.address });
  const asked = facilitator.calls.settle;
  await expect.poll(() => facilitator.calls.settle).toBeGreaterThan(asked + 2);
  expect(await stateOf(diverted.own, diverted.task)).toBe("TASK_STATE_SUBMITTED");

  await chain.skip(61);
  for (const { own, task } of [unused, diverted]) {
    await expect.poll(() => stateOf(own, task)).toBe("TASK_STATE_FAILED");
    expect((await own.get(task.id)).status.message.metadata["x402.payment.error"]).toBe("EXPIRED_PAYMENT");
  }
  expect([await takings(), shop.runs]).toEqual([PRICE, [other.task.id]]);
  const watched = "SELECT id FROM sales WHERE state = 'failed' AND details LIKE '%\"nonce\"%'";
  await expect.poll(() => shop.host.db.all(watched)).toEqual([]);
  expect((await (await shop.api("GET", "/x402/owed")).json()).debts).toEqual([]);
});

test("two PostgreSQL nodes that get one payment at once settle it once and start one task", async () => {
  const postgres = await startPostgres();
  onTestFinished(() => postgres.remove());
  const { ada, facilitator, x402, takings } = await market();
  const options = { price: "0.05", x402, db: await postgres.createDatabase() };
  const nodes = [await startShop(options), await startShop(options)];
  const urls = nodes.map(({ url }) => `${url}/a2a`);
  const everywhere = (paramsFor, headers = {}) =>
    Promise.all(
      [...urls, ...urls, ...urls].map(async (url) =>
        (await wire(url, null).post("SendMessage", paramsFor(), { headers })).json(),
      ),
    );
  const idsIn = (replies) => replies.flatMap(({ result }) => result?.task.id ?? []);

  const same = say("write");
  const repeats = idsIn(await everywhere(() => same, await ada.sign(urls[0], same)));
  expect(repeats).toEqual(Array(6).fill(repeats[0]));
  expect(idsIn(await everywhere(() => say(`fail ${Math.random()}`), await ada.sign(urls[0])))).toHaveLength(1);
  const offer = await offerAt(urls[0]);
  const answer = await ada.answer(offer);
  expect(idsIn(await everywhere(() => answer))).toEqual(Array(6).fill(offer.id));

  expect([await takings(), facilitator.calls.settle, nodes.flatMap(({ runs }) => runs).length]).toEqual([
    3n * PRICE,
    3,
    3,
  ]);
  expect((await (await nodes[1].api("GET", "/x402/owed")).json()).debts).toMatchObject([
    { payer: ada.address, owed: "0.05" },
  ]);
  expect((await (await nodes[1].api("GET", "/x402/sales?pageSize=2")).json()).sales).toHaveLength(2);
  expect(await nodes[0].read("/audit")).toEqual(SOUND);
});
