// The x402 packages are optional, so this file is imported only by a server that has a wallet.

import { x402Client, x402HTTPClient } from "@x402/core/client";
import { decodePaymentSignatureHeader } from "@x402/core/http";
import type { PaymentRequired } from "@x402/core/types";
import { registerExactEvmScheme } from "@x402/evm/exact/client";
import { EVM_NETWORK_CHAIN_ID_MAP } from "@x402/evm/v1";
import { privateKeyToAccount } from "viem/accounts";
import { z } from "zod";
import type { Metadata } from "../../protocol/types.js";
import { SETTLEMENT_PENDING, X402 } from "../../protocol/x402.js";
import { MILLION } from "./amount.js";
import type { WalletSettings } from "./config.js";
import { checkKnownToken } from "./known-tokens.js";
import {
  notPaid,
  type PaidRequest,
  type Payer,
  type Payment,
  type Payments,
  type Receipt,
  type SignedOffer,
} from "./payments.js";

const CHAIN_IDS = new Map<string, number>(Object.entries(EVM_NETWORK_CHAIN_ID_MAP));

const address = z.string().regex(/^0x[\da-fA-F]{40}$/);
const atomic = z.string().regex(/^[1-9]\d{0,76}$/);

/** The fields that Errand judges, of an offer that it can sign: a fixed sum, by EIP-3009. */
const offerFields = z.object({
  scheme: z.literal("exact"),
  network: z.string(),
  asset: address,
  payTo: address,
  maxTimeoutSeconds: z.int().positive(),
  extra: z.object({ name: z.string(), version: z.string(), assetTransferMethod: z.literal("eip3009").optional() }),
});

/** Each version signs the sum in a field of its own, and only that one may be judged. */
const OFFERS = {
  1: offerFields.extend({ maxAmountRequired: atomic }).transform((offer) => ({
    ...offer,
    amount: offer.maxAmountRequired,
    network: `eip155:${CHAIN_IDS.get(offer.network)}`,
  })),
  2: offerFields.extend({ amount: atomic }),
};

const demand = z.looseObject({ x402Version: z.literal([1, 2]), accepts: z.array(z.unknown()) });

const settlement = z.object({
  success: z.boolean(),
  errorReason: z.string().optional().catch(undefined),
  transaction: z
    .string()
    .regex(/^0x[\da-fA-F]{64}$/)
    .optional()
    .catch(undefined),
});

type Settlement = z.output<typeof settlement>;

function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** Reads a seller's terms and signs for them. It talks to no chain: the seller's facilitator settles. */
export class Wallet {
  readonly address: string;
  readonly #assets: WalletSettings["assets"];
  readonly #client: x402HTTPClient;

  constructor({ privateKey, assets }: WalletSettings) {
    for (const [index, asset] of assets.entries()) checkKnownToken(`wallet.assets[${index}]`, asset);
    // The library's own message would print the key.
    const signer = attempt(() => privateKeyToAccount(privateKey));
    if (!signer) throw new Error("wallet.privateKey is not a valid secp256k1 key.");
    // Its own controls would allow every well-known token, and know nothing of a listing's price.
    const client = new x402Client().setSpendControls(false);
    this.#client = new x402HTTPClient(registerExactEvmScheme(client, { signer }));
    this.#assets = assets;
    this.address = signer.address;
  }

  /** Those of an HTTP 402. v2 has them in a header, and v1 in the body. */
  termsIn(headers: Headers, body: string): unknown {
    const json = attempt(() => JSON.parse(body));
    return attempt(() => this.#client.getPaymentRequiredResponse((name) => headers.get(name), json));
  }

  /** Signs for the cheapest offer in an allowed token. `how` words the way in which the agent has asked. */
  async sign(given: unknown, how: string): Promise<Payment> {
    const terms = demand.safeParse(given);
    if (!terms.success) throw notPaid(`The agent ${how}, but with no terms in x402 version 1 or 2.`);
    const { x402Version, accepts } = terms.data;
    const [cheapest] = accepts
      .flatMap((given) => {
        const offer = OFFERS[x402Version].safeParse(given).data;
        const cost = offer && this.#cost(offer);
        return offer && cost ? { given, offer, cost } : [];
      })
      .sort((a, b) => a.cost - b.cost);
    if (!cheapest) {
      throw notPaid(
        'The agent asks for payment, but not by the scheme "exact" (EIP-3009) in a token of wallet.assets.',
      );
    }
    const payload = await this.#client
      .createPaymentPayload({ ...terms.data, accepts: [cheapest.given] } as PaymentRequired)
      .catch(() => Promise.reject(notPaid("The agent's x402 terms are not ones that can be signed.")));
    const { network, asset, amount, payTo } = cheapest.offer;
    return {
      headers: this.#client.encodePaymentSignatureHeader(payload),
      cost: cheapest.cost,
      receipt: { x402Version, state: "sent", network, asset, amount, payer: this.address, payTo },
    };
  }

  /** The seller's word on a payment, if it gave one that can be read. */
  settlement(headers: Headers): Settlement | undefined {
    return settlement.safeParse(attempt(() => this.#client.getPaymentSettleResponse((name) => headers.get(name)))).data;
  }

  /** One whole token is one credit. Rounded up, so that no limit is passed by a fraction. */
  #cost({ network, asset, amount }: { network: string; asset: string; amount: string }): number | undefined {
    const allowed = this.#assets.find(
      (one) => one.network === network && one.address.toLowerCase() === asset.toLowerCase(),
    );
    if (!allowed) return undefined;
    const unit = 10n ** BigInt(allowed.decimals);
    return Number((BigInt(amount) * BigInt(MILLION) + unit - 1n) / unit);
  }
}

function stateAfter({ status }: Response, settlement: Settlement | undefined, repeated: boolean): Receipt["state"] {
  if (settlement?.success) return "settled";
  // A signature may be refused the second time just because it was cashed the first.
  if (repeated || settlement?.errorReason === SETTLEMENT_PENDING) return "sent";
  return settlement || (status >= 400 && status < 500) ? "refused" : "sent";
}

const SECOND_PAYMENT = "The agent asks for a second payment, and a task is paid for once.";

/** The same, by the metadata of the extension. */
function wordIn(said: Metadata): Pick<Receipt, "state" | "transaction"> {
  const given = said[X402.receipts];
  const receipts = (Array.isArray(given) ? given : []).flatMap((one) => settlement.safeParse(one).data ?? []);
  const { success, errorReason, transaction } = receipts.find((one) => one.success) ?? receipts.at(-1) ?? {};
  const mayMove = errorReason === SETTLEMENT_PENDING || said[X402.error] === "DUPLICATE_NONCE";
  const refused = said[X402.status] === "payment-failed" && !mayMove;
  return { state: success ? "settled" : refused ? "refused" : "sent", ...(transaction && { transaction }) };
}

/**
 * A signature covers the sum and a nonce, not the task. So it is stored before it is sent, and any later attempt
 * sends that same one, which the token's contract honours once.
 */
export class X402Payer implements Payer {
  constructor(
    private readonly wallet: Wallet,
    private readonly payments: Payments,
    private readonly dailyCap: number,
  ) {}

  async request(request: PaidRequest): Promise<Response> {
    const unpaid = await request.send({});
    if (unpaid.status !== 402) return unpaid;
    const signed = await this.wallet.sign(
      this.wallet.termsIn(unpaid.headers, await unpaid.text()),
      "answered HTTP 402",
    );
    const payment = await this.payments.claim(request.taskId, signed, this.dailyCap);
    if (payment.receipt.state === "sent") return this.#pay(request, payment, payment !== signed);
    request.onReceipt?.(payment.receipt);
    throw notPaid(SECOND_PAYMENT);
  }

  async sign(taskId: string, terms: Metadata): Promise<SignedOffer> {
    const signed = await this.wallet.sign(terms, "asks for payment");
    const payment = await this.payments.claim(taskId, signed, this.dailyCap);
    if (payment.receipt.state !== "sent") throw notPaid(SECOND_PAYMENT);
    const [header = ""] = Object.values(payment.headers);
    return { payload: decodePaymentSignatureHeader(header), receipt: payment.receipt, repeated: payment !== signed };
  }

  conclude(taskId: string, receipt: Receipt, said: Metadata): Promise<Receipt> {
    return this.payments.conclude(taskId, { ...receipt, ...wordIn(said) });
  }

  async #pay(
    { taskId, send, onReceipt }: PaidRequest,
    { headers, receipt }: Payment,
    repeated: boolean,
  ): Promise<Response> {
    let latest = receipt;
    try {
      const response = await send(headers);
      const settlement = this.wallet.settlement(response.headers);
      const state = stateAfter(response, settlement, repeated);
      const transaction = settlement?.transaction ?? receipt.transaction;
      latest = await this.payments.conclude(taskId, { ...receipt, state, ...(transaction && { transaction }) });
      if (response.status !== 402) return response;
      await response.body?.cancel();
      const reason = settlement?.errorReason?.match(/^\w{1,100}$/) ? ` (${settlement.errorReason})` : "";
      const outcome = latest.state === "refused" ? "refused the payment" : "was sent the payment and still asks for it";
      throw notPaid(`The agent ${outcome}${reason}.`);
    } finally {
      onReceipt?.(latest);
    }
  }
}
