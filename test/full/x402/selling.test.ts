import { readFileSync } from "node:fs";
import { join } from "node:path";
import { wrapFetchWithPayment } from "@x402/fetch";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { SOUND, startShop } from "../../features/billing/shop.js";
import { assetAt, decode, offerAt, payer, serveFacilitator } from "../../features/x402/market.js";
import { freePort, startPostgres } from "../../support/postgres.js";
import { runErrand, serveErrand } from "../../support/process.js";
import { never } from "../../support/receiver.js";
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
    serve: () => serveErrand(["--port", `${port}`], { cwd }),
    runs: () => readFileSync(join(cwd, "runs"), "utf8").length,
    errand: async (...args: string[]) => JSON.parse((await runErrand([...args, "--json"], { cwd })).stdout),
  };
}

/** Resolves when the facilitator is asked to settle, `before` or `after` it has done so. It never answers that request. */
function interrupt({ around }, when: "before" | "after") {
  return new Promise<void>((resolve) => {
    around.settle = async (act) => {
      around.settle = undefined;
      if (when === "after") await act();
      resolve();
      return never();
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
    ["after", ["seller", "buyer"]],
  ] as const;
  for (const [paid, [when, victims]] of rounds.entries()) {
    const reached = interrupt(facilitator, when);
    const task = await servers.buyer.agent("shouter").send("hello", AT_ONCE);
    await reached;
    await Promise.all(victims.map((name) => servers[name].kill()));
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
  expect([left.available, ...audits]).toEqual(["0.9", SOUND, SOUND]);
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
