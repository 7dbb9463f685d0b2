import { SkillError } from "errand-a2a";
import { generatePrivateKey } from "viem/accounts";
import { httpServer } from "../../support/receiver.js";
import { startShop } from "./shop.js";

export const [TOKEN, FINE_TOKEN, OTHER_TOKEN, SELLER] = ["a1", "b2", "c3", "d4"].map((byte) => `0x${byte.repeat(20)}`);
export const HASH = `0x${"ef".repeat(32)}`;
export const network = "eip155:84532";
/** On that network. */
export const USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
export const assets = [
  { network, address: TOKEN, decimals: 6 },
  { network, address: FINE_TOKEN, decimals: 18 },
];

export const encode = (value: unknown) => Buffer.from(JSON.stringify(value)).toString("base64");
export const offer = (change = {}) => ({
  scheme: "exact",
  network,
  asset: TOKEN,
  payTo: SELLER,
  amount: "600000",
  maxTimeoutSeconds: 60,
  extra: { name: "Token", version: "1" },
  ...change,
});
const settle = (response) =>
  response.writeHead(200, { "payment-response": encode({ success: true, transaction: HASH }) }).end("goods");

/** A shop whose skill buys from the seller as many times as its text says. A call costs 1. */
export async function startBuyer({
  accepts = [offer()],
  version = 2,
  onPaid = settle,
  dailyCap = "100",
  price = "1",
  db = ":memory:",
  caller = "ada",
} = {}) {
  const signatures: string[] = [];
  const gate = { open: Promise.resolve() };
  const seller = await httpServer(async (request, response) => {
    const signature = request.headers[version === 1 ? "x-payment" : "payment-signature"];
    if (signature) return signatures.push(`${signature}`) && onPaid(response);
    await gate.open;
    const terms = { x402Version: version, resource: { url: seller.url }, accepts };
    if (version === 1) response.writeHead(402).end(JSON.stringify(terms));
    else response.writeHead(402, { "payment-required": encode(terms) }).end();
  });
  const errors: string[] = [];
  async function buy(task, ctx) {
    const send = (headers) => fetch(seller.url, { headers });
    const onReceipt = (x402) => ctx.progress("Payment", { x402 });
    let outcome: unknown;
    for (let n = 0; n < Number(task.text); n++) {
      outcome = await shop.host.billing.payer.request({ taskId: task.id, send, onReceipt }).catch((error) => error);
    }
    if (outcome instanceof Response && outcome.ok) return outcome.text();
    errors.push(outcome.message ?? `HTTP ${outcome.status}`);
    throw new SkillError(`${errors.at(-1)}`);
  }
  const shop = await startShop({
    db,
    price,
    skills: { buy },
    wallet: { privateKey: generatePrivateKey(), dailyCap, assets },
  });
  const ada = await shop.customer(caller, "10");
  const order = (times = 1, options = {}) => ada.send(`${times}`, { skill: "buy", ...options });
  const signed = () => signatures.map((header) => JSON.parse(atob(header)).payload.authorization);
  return { ...shop, ada, order, signatures, signed, errors, gate, seller };
}
