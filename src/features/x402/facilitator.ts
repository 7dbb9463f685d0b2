// The service that checks a payment and sends it to the chain. The official client can be neither aborted nor kept from
// following a redirect or writing to stdout, so the two requests are made here.

import { z } from "zod";
import type { Outbound } from "../../outbound/outbound.js";
import { SETTLEMENT_PENDING } from "../../protocol/x402.js";
import type { X402Settings } from "./config.js";
import { facilitatorRequest, type Payment, type Refusal, type Terms } from "./terms.js";

const TIMEOUTS_MS = { verify: 10_000, settle: 90_000 };
const ANSWER_BYTES = 64 * 1024;

/** Only such a word is passed on. A facilitator's messages may quote the address and key of its node. */
const reason = z
  .string()
  .regex(/^\w{1,100}$/)
  .catch("unknown_reason");
const transaction = z.string().regex(/^0x[\da-fA-F]{64}$/);

const verdict = z.object({ isValid: z.boolean(), invalidReason: reason });

const settlement = z.discriminatedUnion("success", [
  z.object({ success: z.literal(true), transaction }),
  z.object({ success: z.literal(false), errorReason: reason, transaction: transaction.optional().catch(undefined) }),
]);

type Settlement =
  | { state: "settled"; transaction: string }
  | { state: "pending"; transaction?: string }
  | { state: "refused"; refusal: Refusal };

const refusal = (reason: string): Refusal => ({ reason, message: `The facilitator refused the payment (${reason}).` });

/** Each method rejects if it gets no answer that it can read. */
export class Facilitator {
  constructor(
    private readonly outbound: Outbound,
    private readonly settings: X402Settings,
  ) {}

  async verify(payment: Payment, terms: Terms): Promise<Refusal | undefined> {
    const { isValid, invalidReason } = await this.#ask("verify", verdict, facilitatorRequest(payment, terms));
    return isValid ? undefined : refusal(invalidReason);
  }

  /** It may be asked again, since the token honours a payment once. */
  async settle(payment: Payment, terms: Terms, signal: AbortSignal): Promise<Settlement> {
    const answer = await this.#ask("settle", settlement, facilitatorRequest(payment, terms), signal);
    if (answer.success) return { state: "settled", transaction: answer.transaction };
    if (answer.errorReason === SETTLEMENT_PENDING) return { state: "pending", transaction: answer.transaction };
    return { state: "refused", refusal: refusal(answer.errorReason) };
  }

  async #ask<T>(action: "verify" | "settle", schema: z.ZodType<T>, body: unknown, signal?: AbortSignal): Promise<T> {
    const { facilitatorUrl, facilitatorHeaders } = this.settings;
    const response = await this.outbound.fetch(`${facilitatorUrl}/${action}`, {
      method: "POST",
      headers: { ...facilitatorHeaders, "content-type": "application/json" },
      body: JSON.stringify(body),
      trusted: true,
      timeoutMs: TIMEOUTS_MS[action],
      maxBytes: ANSWER_BYTES,
      signal,
    });
    const { data } = schema.safeParse(await response.json().catch(() => undefined));
    // A failure of its own says nothing of the payment, whatever the body claims.
    if (data && response.status < 500) return data;
    throw new Error(`The facilitator's /${action} answered HTTP ${response.status}, with no verdict on the payment.`);
  }
}
