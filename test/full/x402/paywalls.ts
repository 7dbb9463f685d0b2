import type { IncomingMessage } from "node:http";
import { decodePaymentSignatureHeader, encodePaymentResponseHeader } from "@x402/core/http";
import { x402HTTPResourceServer, x402ResourceServer } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { NETWORK } from "./chain.js";

/** Collects a request's payment. With a `refusal` the answer is 402; the headers go into the answer either way. */
type Paywall = (request: IncomingMessage) => Promise<{ headers: Record<string, string>; refusal?: unknown }>;

const extra = { name: "Test Dollar", version: "1" };
const urlOf = (request: IncomingMessage) => `http://${request.headers.host}${request.url}`;

/** The official HTTP server speaks only v2, so this one goes to the facilitator itself. */
async function v1({ facilitator, token }, payTo: string, amount: string): Promise<Paywall> {
  return async (request) => {
    const offer = { scheme: "exact", network: "base-sepolia", asset: token, payTo, maxAmountRequired: amount, extra };
    const terms = { ...offer, resource: urlOf(request), description: "A call", maxTimeoutSeconds: 300 };
    const refuse = (error: string) => ({ headers: {}, refusal: { x402Version: 1, error, accepts: [terms] } });
    const header = request.headers["x-payment"];
    if (!header) return refuse("X-PAYMENT header is required");
    const payment = decodePaymentSignatureHeader(`${header}`);
    const verdict = await facilitator.verify(payment, terms);
    if (!verdict.isValid) return refuse(verdict.invalidReason);
    const settled = await facilitator.settle(payment, terms);
    const headers = { "x-payment-response": encodePaymentResponseHeader(settled) };
    return settled.success ? { headers } : { ...refuse(settled.errorReason), headers };
  };
}

async function v2({ facilitator, token }, payTo: string, amount: string): Promise<Paywall> {
  const server = new x402HTTPResourceServer(
    new x402ResourceServer(facilitator).register(NETWORK, new ExactEvmScheme()),
    {
      accepts: { scheme: "exact", network: NETWORK, payTo, price: { asset: token, amount, extra } },
    },
  );
  await server.initialize();
  return async (request) => {
    const adapter = {
      getHeader: (name: string) => request.headers[name.toLowerCase()] as string | undefined,
      getMethod: () => "POST",
      getPath: () => `${request.url}`,
      getUrl: () => urlOf(request),
      getAcceptHeader: () => "application/json",
      getUserAgent: () => "",
    };
    const result = await server.processHTTPRequest({ adapter, path: adapter.getPath(), method: "POST" });
    if (result.type === "payment-error") return { headers: result.response.headers, refusal: {} };
    const settled = await server.processSettlement(result.paymentPayload, result.paymentRequirements);
    return { headers: settled.headers, ...(!settled.success && { refusal: {} }) };
  };
}

export const paywalls = { 1: v1, 2: v2 };
