// The payer's rules, against a seller that is scripted at its headers. test/full/x402 settles on a real chain.

import { expect, test } from "vitest";
import { AT_ONCE, startErrand } from "../../support/server.js";
import {
  assets,
  encode,
  FINE_TOKEN,
  HASH,
  network,
  OTHER_TOKEN,
  offer,
  SELLER,
  startBuyer,
  TOKEN,
  USDC,
} from "./buyer.js";
import { SOUND } from "./shop.js";

test("the receipt stays with the task, and what the provider got on the chain counts towards its share", async () => {
  const shop = await startBuyer();
  const task = await shop.order();
  const receipt = {
    x402Version: 2,
    state: "settled",
    network,
    asset: TOKEN,
    amount: "600000",
    payTo: SELLER,
    transaction: HASH,
  };
  expect(task.metadata.x402).toEqual({ ...receipt, payer: shop.signed()[0].from });
  expect((await shop.read(`/payments?taskId=${task.id}`)).payments).toMatchObject([{ ...receipt, cost: "0.6" }]);
  expect(await shop.balances()).toMatchObject({
    ada: "9",
    "platform:x402": "0.6",
    "agent:host": "0.2",
    "platform:fees": "0.2",
  });
  expect(JSON.stringify(await shop.host.db.all("SELECT * FROM payments"))).not.toContain(shop.signatures[0]);
});

test("it takes the cheapest offer in an allowed token", async () => {
  const cheap = offer({ asset: FINE_TOKEN, amount: "500000000000000001" });
  const shop = await startBuyer({ accepts: [offer({ asset: OTHER_TOKEN, amount: "1" }), null, offer(), cheap] });
  await shop.order();
  expect(shop.signed()).toMatchObject([{ value: cheap.amount }]);
  expect(await shop.balance("platform:x402")).toMatchObject({ available: "0.500001" });
});

test.each([
  ["a sum above the price", { accepts: [offer({ amount: "1000001" })] }, "1.000001, above its approved price of 1"],
  ["a sum too large for a number", { accepts: [offer({ amount: "9".repeat(70) })] }, "above its approved price"],
  ["another token", { accepts: [offer({ asset: OTHER_TOKEN })] }, "wallet.assets"],
  ["another chain", { accepts: [offer({ network: "eip155:1" })] }, "wallet.assets"],
  ["another scheme", { accepts: [offer({ scheme: "upto" })] }, "wallet.assets"],
  ["a sum that is not in whole units", { accepts: [offer({ amount: "0x10" })] }, "wallet.assets"],
  ["a call with no price", { price: "0" }, "no price is reserved"],
  ["an unknown version", { version: 3 }, "no terms in x402 version 1 or 2"],
  [
    "v1 terms that show a low sum and ask for a high one",
    { version: 1, accepts: [offer({ network: "base-sepolia", amount: "1", maxAmountRequired: "5000000" })] },
    "asks for 5, above",
  ],
])("it does not pay for %s, and the caller is not charged", async (_what, options, cause) => {
  const shop = await startBuyer(options);
  expect((await shop.order()).status.message.parts[0].text).toContain(cause);
  expect(shop.signatures).toEqual([]);
  expect(await shop.balance("ada")).toMatchObject({ available: "10", reserved: "0" });
});

test("racing calls stop at the daily cap, which opens again after 24 hours", async () => {
  const shop = await startBuyer({ dailyCap: "1.8" });
  await Promise.all(Array.from({ length: 8 }, () => shop.order()));
  expect(shop.signatures).toHaveLength(3);
  expect(shop.errors).toEqual(Array(5).fill(expect.stringContaining("wallet.dailyCap")));
  await shop.host.db.transaction((tx) => tx.run("UPDATE payments SET created = created - 86400000"));
  expect((await shop.order()).status.state).toBe("TASK_STATE_COMPLETED");
});

test("a second demand is not paid, and the caller pays for the first although the task fails", async () => {
  const shop = await startBuyer();
  expect((await shop.order(2)).status.message.parts[0].text).toContain("a task is paid for once");
  expect(shop.signatures).toHaveLength(1);
  expect(await shop.balance("ada")).toMatchObject({ available: "9" });
  expect(await shop.read("/audit")).toEqual(SOUND);
});

test("after a lost answer the same signature is sent again, and its refusal is no proof that it was not cashed", async () => {
  const onPaid = (response) => (shop.signatures.length === 1 ? response.destroy() : response.writeHead(402).end());
  const shop = await startBuyer({ onPaid });
  expect((await shop.order(2)).metadata.x402.state).toBe("sent");
  expect(shop.signatures).toEqual([shop.signatures[0], shop.signatures[0]]);
  expect(await shop.balance("ada")).toMatchObject({ available: "9" });
});

test.each([
  [402, "insufficient_funds", "refused", "10"],
  [402, "settlement_pending", "sent", "9"],
  [400, undefined, "refused", "10"],
  [502, undefined, "sent", "9"],
])(
  "HTTP %i with the reason %s leaves the payment %s and the caller %s",
  async (status, errorReason, state, available) => {
    const headers = errorReason ? { "payment-response": encode({ success: false, errorReason, transaction: "" }) } : {};
    const shop = await startBuyer({ onPaid: (response) => response.writeHead(status, headers).end(), dailyCap: "1" });
    expect((await shop.order()).metadata.x402.state).toBe(state);
    expect(await shop.balance("ada")).toMatchObject({ available, reserved: "0" });
    // The seller holds the signature either way.
    expect((await shop.order()).status.message.parts[0].text).toContain("wallet.dailyCap");
  },
);

test("a task that is canceled before the demand arrives pays nothing", async () => {
  const shop = await startBuyer();
  let open: () => void;
  shop.gate.open = new Promise((resolve) => {
    open = resolve;
  });
  const { id } = await shop.order(1, AT_ONCE);
  await expect.poll(() => shop.seller.seen.connections).toBe(1);
  await shop.ada.call("CancelTask", { id });
  open();
  await expect.poll(() => shop.errors).toHaveLength(1);
  expect(shop.signatures).toEqual([]);
  expect(await shop.balance("ada")).toMatchObject({ available: "10", reserved: "0" });
});

test("wrong decimals for a well-known token stop the start, since a seller could then ask for any sum", async () => {
  const wallet = { privateKey: HASH, dailyCap: "1", assets: [...assets, { network, address: USDC, decimals: 18 }] };
  await expect(startErrand({ wallet })).rejects.toThrow("wallet.assets[2].decimals: Expected 6");
});

test.each([`0x${"ff".repeat(32)}`, "0xdeadbeefcafe"])(
  "the bad key %s stops the start, and is not printed",
  async (privateKey) => {
    const error = await startErrand({ wallet: { privateKey, dailyCap: "1", assets } }).catch((failure) => failure);
    expect(error.message).toContain("privateKey");
    expect(error.message).not.toContain(privateKey.slice(2));
  },
);
