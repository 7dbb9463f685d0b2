// x402 inside A2A: what a seller and a buyer must spell alike.

import { isObject } from "./json.js";
import type { Metadata } from "./types.js";

/** Two texts describe the extension, each under its own URI and with its own version of x402. */
export const X402_URIS = {
  1: "https://github.com/google-agentic-commerce/a2a-x402/blob/main/spec/v0.2",
  2: "https://github.com/google-a2a/a2a-x402/v0.1",
} as const;

export const isX402Uri = (uri: string): boolean => uri === X402_URIS[1] || uri === X402_URIS[2];

/** The keys of a message's metadata. */
export const X402 = {
  status: "x402.payment.status",
  required: "x402.payment.required",
  payload: "x402.payment.payload",
  receipts: "x402.payment.receipts",
  error: "x402.payment.error",
} as const;

/** No failure: the transaction has been sent, and the money may still move. */
export const SETTLEMENT_PENDING = "settlement_pending";

/**
 * A payment is public once it is on the chain, so it cannot prove its payer later. A pass does: a secret with this
 * prefix, sent as a key is. Errand's cards name the prefix in the extension's `params.passPrefix`.
 */
export const PASS_PREFIX = "x402_pass_";

/** The terms, if the metadata is that of a question which asks for payment. */
export function termsIn(metadata: Metadata | undefined): Metadata | undefined {
  const terms = metadata?.[X402.required];
  return metadata?.[X402.status] === "payment-required" && isObject(terms) ? terms : undefined;
}
