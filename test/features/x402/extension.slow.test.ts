import { join } from "node:path";
import { generatePrivateKey } from "viem/accounts";
import { describe, expect, test } from "vitest";
import { LOOPBACK } from "../../support/receiver.js";
import { collect, folder, replyOf, say, startErrand, wire } from "../../support/server.js";
import { books, SOUND } from "../billing/shop.js";
import { NETWORK, offerAt, payer, V1_URI, V2_URI } from "./market.js";
import { startSeller, TOKEN } from "./seller.js";

const saidOf = (task) => task.status.message.metadata;
const textOf = (task) => task.status.message.parts[0].text;

describe("selling", () => {
  test("a client of v0.3 that knows of no pass gets an offer, pays it, and finds the receipt in the final message", async () => {
    const [seller, ada] = [await startSeller(), payer()];
    const anyone = wire(seller.a2a, null);
    const send = ({ message: { parts, ...rest } }) =>
      anyone.post(
        "message/send",
        { message: { ...rest, kind: "message", role: "user", parts: [{ kind: "text", ...parts[0] }] } },
        { headers: { "x-a2a-extensions": V1_URI } },
      );
    const asked = await send(say("write"));
    expect(asked.headers.get("x-a2a-extensions")).toBe(V1_URI);
    const { result: offer } = await asked.json();
    expect(offer.status.state).toBe("input-required");
    expect(saidOf(offer)).toMatchObject({
      "x402.payment.status": "payment-required",
      "x402.payment.required": { x402Version: 1 },
    });
    const own = wire(seller.a2a, offer.metadata["x402.pass"]);
    expect((await own.call("tasks/get", { id: offer.id })).status).toEqual(offer.status);
    expect(seller.runs).toEqual([]);

    const payment = await ada.answer(offer);
    for (let attempt = 0; attempt < 2; attempt++) {
      const { result: task } = await (await send(payment)).json();
      expect(task).toMatchObject({ id: offer.id, contextId: offer.contextId, status: { state: "completed" } });
      expect(saidOf(task)).toMatchObject({
        "x402.payment.status": "payment-completed",
        "x402.payment.receipts": [{ success: true, network: "base-sepolia", payer: ada.address }],
      });
    }
    // The task's id and its payment are no secrets any more.
    expect((await send({ message: { ...payment.message, messageId: "guessed" } })).status).toBe(401);
    await expect(own.call("SendMessage", await ada.answer(offer))).rejects.toThrow("this one was not taken");
    expect([seller.settled.length, seller.runs]).toEqual([1, [offer.id]]);
  });

  test("of two payments for one offer, and of one payment for two offers, one is taken", async () => {
    const [seller, ada] = [await startSeller(), payer()];
    const send = (params) => wire(seller.a2a, null).post("SendMessage", params);
    const offer = await offerAt(seller.a2a);
    const replies = await Promise.all([await ada.answer(offer), await payer().answer(offer)].map(send));
    expect(replies.map(({ status }) => status).sort()).toEqual([200, 401]);

    const offers = [await offerAt(seller.a2a), await offerAt(seller.a2a)];
    const { message } = await ada.answer(offers[0]);
    const paid = await Promise.all(offers.map(({ id }) => send({ message: { ...message, taskId: id } })));
    const tasks = await Promise.all(paid.map(async (response) => (await response.json()).result.task));
    expect(tasks.map((task) => saidOf(task)["x402.payment.error"]).sort()).toEqual(["DUPLICATE_NONCE", undefined]);
    expect([seller.settled.length, seller.runs.length]).toEqual([2, 2]);
  });

  test("an offer that is underpaid, rejected or canceled ends unpaid, and any other message gets it again", async () => {
    const [seller, ada] = [await startSeller(), payer()];
    const anyone = wire(seller.a2a, null);
    const [underpaid, rejected, canceled] = await Promise.all([1, 2, 3].map(() => offerAt(seller.a2a)));
    expect((await anyone.send("What?", { taskId: underpaid.id })).status).toEqual(underpaid.status);
    const events = await collect(anyone.stream("SendStreamingMessage", await ada.answer(underpaid, { amount: "1" })));
    expect(events.at(-1).statusUpdate.status.state).toBe("TASK_STATE_FAILED");
    expect(saidOf(events.at(-1).statusUpdate)).toMatchObject({
      "x402.payment.status": "payment-failed",
      "x402.payment.error": "INVALID_AMOUNT",
    });
    const no = say("No", { taskId: rejected.id });
    no.message.metadata = { "x402.payment.status": "payment-rejected" };
    expect(saidOf((await anyone.call("SendMessage", no)).task)["x402.payment.status"]).toBe("payment-rejected");
    await wire(seller.a2a, canceled.metadata["x402.pass"]).call("CancelTask", { id: canceled.id });
    expect((await anyone.call("SendMessage", await ada.answer(canceled))).task.status.state).toBe(
      "TASK_STATE_CANCELED",
    );
    expect([seller.settled, await seller.rows("tasks"), await seller.sales()]).toEqual([[], 0, []]);
  });

  test("offers are few, small and brief, and past that a caller can still pay by HTTP", async () => {
    const [seller, ada] = [await startSeller({ x402: { maxOffers: 3 } }), payer()];
    const headers = { "a2a-extensions": V2_URI };
    const ask = (text: string) => wire(seller.a2a, null).post("SendMessage", say(text), { headers });
    expect((await (await ask("x".repeat(300_000))).json()).error).toContain("too large to be kept");
    const flood = await Promise.all(Array.from({ length: 10 }, () => ask("hi")));
    expect(flood.map(({ status }) => status).sort()).toEqual([...Array(3).fill(200), ...Array(7).fill(402)]);
    expect(replyOf((await ada.buy(seller.a2a, say("write"), { headers })).task)).toBe("some output");

    const brief = await startSeller({ x402: { offerLifetime: "10ms" } });
    const offer = await offerAt(brief.a2a);
    await expect.poll(() => brief.rows("sales")).toBe(0);
    await expect(wire(brief.a2a, null).call("SendMessage", await ada.answer(offer))).rejects.toThrow(
      "may have expired",
    );
    expect(brief.settled).toEqual([]);
  });

  test("an offer outlasts a restart with its price, and goes when its owner is erased", async () => {
    const db = join(folder(), "errand.db");
    const before = await startSeller({ db });
    const [offer, erased] = [await offerAt(before.a2a), await offerAt(before.a2a)];
    await before.close();
    const seller = await startSeller({ db, price: "9" });
    await wire(seller.a2a, null).call("SendMessage", await payer().answer(offer));
    expect(await seller.balances()).toMatchObject({ "agent:host": "0.04", "platform:fees": "0.01" });
    const { owner } = await seller.host.db.get("SELECT owner FROM sales WHERE id = ?", [erased.id]);
    expect(await (await seller.host.erasure.eraser()).deleteRest([owner])).toEqual([]);
    expect(await seller.host.db.all("SELECT id, context, sealed FROM sales")).toEqual([
      { id: offer.id, context: "", sealed: null },
    ]);
  });

  test("a listing's seller earns their share", async () => {
    const remote = await startErrand({
      apiKey: undefined,
      skills: { shout: (task) => task.text.toUpperCase() },
      defaultSkill: "shout",
    });
    const pricing = { model: "per_call", amount: "1" };
    const seller = await startSeller({
      agents: { shouter: { kind: "remote", url: remote.url, pricing, payee: "bob" } },
    });
    const url = `${seller.a2a}/shouter`;
    const { task } = await wire(url, null).call("SendMessage", await payer().answer(await offerAt(url)));
    expect(replyOf(task)).toBe("HI");
    expect(await seller.balances()).toMatchObject({ bob: "0.8", "platform:fees": "0.2" });
  });
});

describe("buying", () => {
  /** One Errand that lists another, for which it has no key. */
  async function startBuyer({ price = "0.1", dailyCap = "10", hasWallet = true, selling = {} } = {}) {
    const [seller, privateKey] = [await startSeller(selling), generatePrivateKey()];
    const wallet = { privateKey, dailyCap, assets: [{ network: NETWORK, address: TOKEN, decimals: 6 }] };
    const shop = {
      kind: "remote",
      url: seller.url,
      pricing: { model: "per_call", amount: price },
      extensions: [{ uri: V2_URI }],
    };
    const errand = await startErrand({ outbound: LOOPBACK, agents: { shop }, ...(hasWallet && { wallet }) });
    const buyer = { ...errand, ...books(errand) };
    return { seller, buyer, address: payer(privateKey).address, ada: await buyer.customer("ada", "1", "shop") };
  }

  test.each([
    ["the extension", 1000],
    ["HTTP 402, where no offer can be had", 0],
  ])("by %s, the caller sees no offer, and answers the paid task's own question", async (_how, maxOffers) => {
    const { seller, buyer, ada, address } = await startBuyer({ selling: { x402: { maxOffers } } });
    const asking = await ada.send("ask write");
    expect(textOf(asking)).toBe("Go on?");
    const task = await ada.send("yes", { taskId: asking.id });
    expect([task.status.state, replyOf(task)]).toEqual(["TASK_STATE_COMPLETED", "some output"]);
    const [{ transaction }] = await seller.sales();
    expect(task.metadata.x402).toMatchObject({ state: "settled", payer: address, amount: "50000", transaction });
    expect(JSON.stringify(await buyer.host.db.all("SELECT entries FROM task_log"))).not.toMatch(
      /x402_pass_|"signature"/,
    );
    expect(await buyer.balances()).toMatchObject({ ada: "0.9", "platform:x402": "0.05" });
    expect([seller.settled.length, await buyer.read("/audit")]).toEqual([1, SOUND]);
  });

  test("a seller of v0.3 that requires the extension is paid in version 1, and never twice", async () => {
    const offer = { scheme: "exact", network: "base-sepolia", asset: TOKEN, payTo: TOKEN, maxAmountRequired: "50000" };
    const accepts = [{ ...offer, maxTimeoutSeconds: 60, extra: { name: "Token", version: "1" } }];
    const messageMetadata = {
      "x402.payment.status": "payment-required",
      "x402.payment.required": { x402Version: 1, accepts },
    };
    const payments = [];
    async function greedy(_task, ctx) {
      for (;;) payments.push((await ctx.ask("Pay", { messageMetadata })).message.metadata["x402.payment.payload"]);
    }
    const extensions = [{ uri: V1_URI, required: true }];
    const seller = await startErrand({ apiKey: undefined, extensions, skills: { greedy }, defaultSkill: "greedy" });
    const shop = {
      kind: "remote",
      url: seller.url,
      profile: "google-a2a-0.3",
      pricing: { model: "per_call", amount: "0.1" },
    };
    const wallet = {
      privateKey: generatePrivateKey(),
      dailyCap: "1",
      assets: [{ network: NETWORK, address: TOKEN, decimals: 6 }],
    };
    const { customer, balance } = books(await startErrand({ agents: { shop }, wallet }));
    const task = await (await customer("ada", "1", "shop")).send("hi");
    expect([textOf(task), task.metadata.x402.state]).toEqual([expect.stringContaining("paid for once"), "sent"]);
    expect(payments).toMatchObject([
      { x402Version: 1, network: "base-sepolia", payload: { authorization: { value: "50000" } } },
    ]);
    expect((await balance("ada")).available).toBe("0.9");
  });

  test.each([
    [{ price: "0.04" }, "above its approved price of 0.04"],
    [{ price: "0" }, "no price is reserved"],
    [{ dailyCap: "0.04" }, "wallet.dailyCap"],
    [
      {
        selling: {
          x402: { asset: { network: "eip155:8453", address: TOKEN, decimals: 6, name: "Other", version: "1" } },
        },
      },
      "wallet.assets",
    ],
  ])("the wallet keeps its limits, and the offer is canceled: %j", async (options, cause) => {
    const { seller, buyer, ada } = await startBuyer(options);
    expect(textOf(await ada.send("write"))).toContain(cause);
    await expect.poll(() => seller.host.db.all("SELECT state FROM sales")).toEqual([{ state: "failed" }]);
    expect([seller.facilitator.calls.verify, (await buyer.balance("ada")).available]).toEqual([0, "1"]);
  });

  test("a payment that is refused costs the caller nothing, and one for a task that then fails is charged", async () => {
    const { seller, buyer, ada, address } = await startBuyer();
    expect((await ada.send("fail")).metadata.x402.state).toBe("settled");
    seller.penniless.add(address);
    const task = await ada.send("write");
    expect([textOf(task), task.metadata.x402.state]).toEqual([
      expect.stringContaining("insufficient_balance"),
      "refused",
    ]);
    expect((await buyer.balance("ada")).available).toBe("0.9");
  });

  test.each([true, false])(
    "a caller who activates the extension pays the offer itself (a wallet: %s)",
    async (hasWallet) => {
      const { seller, buyer, ada } = await startBuyer({ hasWallet });
      const bob = payer();
      const offer = await offerAt(`${buyer.url}/a2a/shop`, say("write"), V2_URI, ada.key);
      const { task } = await ada.call("SendMessage", await bob.answer(offer));
      expect([replyOf(task), task.metadata["x402.payment.status"]]).toEqual(["some output", "payment-completed"]);
      expect(seller.settled).toMatchObject([{ from: bob.address }]);
    },
  );
});

test("a skill puts metadata on its question, which a parent passes on, but for the keys that are Errand's", async () => {
  const messageMetadata = { "x402.payment.status": "payment-required", approvers: { from: ["nobody"] } };
  const skills = {
    ask: async (_task, ctx) => (await ctx.ask("Pay?", { messageMetadata })).text,
    parent: async (_task, ctx) =>
      (await ctx.call("host", { parts: [{ text: "hi" }], metadata: { skill: "ask" } }, { relay: true })).text,
  };
  const errand = await startErrand({ skills });
  for (const skill of ["ask", "parent"]) {
    const task = await errand.send("hi", { skill });
    expect(saidOf(task)).toEqual({ "x402.payment.status": "payment-required" });
    expect(replyOf(await errand.send("paid", { taskId: task.id }))).toBe("paid");
  }
});
