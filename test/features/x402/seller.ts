import { authorizationTypes } from "@x402/evm";
import { keccak256, verifyTypedData } from "viem";
import { httpServer } from "../../support/receiver.js";
import { startShop } from "../billing/shop.js";
import { assetAt, serveFacilitator } from "./market.js";

export const [TOKEN, PAY_TO] = ["11", "22"].map((byte) => `0x${byte.repeat(20)}`);

/** A facilitator with no chain. It refuses what the real one does: a wrong signature, payee or sum, and a used nonce. */
function scriptedFacilitator() {
  const settled: { from: string; value: string; nonce: string }[] = [];
  const penniless = new Set<string>();
  async function objection({ payload: { authorization, signature } }, terms) {
    const { from, to, value, nonce } = authorization;
    const domain = { ...terms.extra, chainId: 84532, verifyingContract: terms.asset };
    const signed = {
      domain,
      types: authorizationTypes,
      primaryType: "TransferWithAuthorization",
      message: authorization,
    };
    if (!(await verifyTypedData({ ...signed, address: from, signature }))) return "invalid_exact_evm_signature";
    if (to !== terms.payTo) return "invalid_exact_evm_recipient_mismatch";
    if (value !== (terms.amount ?? terms.maxAmountRequired)) return "invalid_exact_evm_authorization_value";
    if (settled.some((one) => one.nonce === nonce)) return "invalid_exact_evm_nonce_already_used";
    return penniless.has(from) ? "invalid_exact_evm_insufficient_balance" : undefined;
  }
  return {
    settled,
    penniless,
    async verify(payment, terms) {
      const invalidReason = await objection(payment, terms);
      return { isValid: !invalidReason, invalidReason };
    },
    async settle(payment, terms) {
      const errorReason = await objection(payment, terms);
      if (errorReason) return { success: false, errorReason, transaction: "", network: terms.network };
      settled.push(payment.payload.authorization);
      return { success: true, transaction: keccak256(payment.payload.signature), network: terms.network };
    },
  };
}

/** The shop of the billing tests, selling by x402 at 0.05. Its node of the chain is down: test/full/x402 has a real one. */
export async function startSeller({ x402 = {}, ...options } = {}) {
  const scripted = scriptedFacilitator();
  const facilitator = await serveFacilitator(scripted);
  const node = await httpServer((_request, response) => response.writeHead(503).end());
  const settings = { payTo: PAY_TO, asset: assetAt(TOKEN), facilitatorUrl: facilitator.url, rpcUrl: node.url, ...x402 };
  const shop = await startShop({ price: "0.05", x402: settings, ...options });
  const list = async (name: string) => (await shop.api("GET", `/x402/${name}`)).json();
  return {
    ...shop,
    ...scripted,
    facilitator,
    settings,
    a2a: `${shop.url}/a2a`,
    sales: async () => (await list("sales")).sales,
    owed: async () => (await list("owed")).debts,
    rows: async (table: string) => (await shop.host.db.get(`SELECT count(*) AS total FROM ${table}`)).total,
  };
}
