// What Errand asks for and what a payer sends, in both versions of x402.

import { randomBytes } from "node:crypto";
import { EVM_NETWORK_CHAIN_ID_MAP } from "@x402/evm/v1";
import { getAddress, type Hex, isAddress } from "viem";
import { z } from "zod";
import { digestOf } from "../../protocol/ids.js";
import { isObject } from "../../protocol/json.js";
import type { Metadata } from "../../protocol/types.js";
import { MILLION } from "../billing/amount.js";
import { checkKnownToken } from "../billing/known-tokens.js";
import type { X402Settings } from "./config.js";

export type Version = 1 | 2;

/** How long a payer is asked to keep a signature valid. */
const VALID_SECONDS = 300;
/** A settlement in doubt is watched until its signature has expired. */
const LONGEST_VALID_SECONDS = 24 * 60 * 60;

const V1_NAMES = new Map(Object.entries(EVM_NETWORK_CHAIN_ID_MAP).map(([name, id]) => [`eip155:${id}`, name]));

/** What one task costs. A sale keeps them, so that no change of the settings reaches it. */
export interface Terms {
  /** In CAIP-2 form. */
  network: string;
  asset: Hex;
  /** In the token's smallest unit. */
  amount: string;
  payTo: Hex;
  extra: { name: string; version: string };
  /** The URL that was called. */
  resource: string;
  description: string;
}

/** Why a payment buys nothing. `reason` is in the words of x402. */
export interface Refusal {
  reason: string;
  message: string;
}

/** A slip in an address would send every payment to no one. */
export function checkSettings({ payTo, asset }: X402Settings): void {
  checkKnownToken("x402.asset", asset);
  for (const [name, address] of Object.entries({ payTo, "asset.address": asset.address })) {
    if (isAddress(address) || !/[a-f]/.test(address)) continue;
    throw new Error(`x402.${name}: The capitals of this address do not fit its checksum. Look for a slip in it.`);
  }
}

/** One whole token is one credit. The price is a whole number of its smallest unit. */
export function termsFor(
  { payTo, asset }: X402Settings,
  price: number,
  about: Pick<Terms, "resource" | "description">,
): Terms {
  const { network, address, decimals, name, version } = asset;
  const amount = (BigInt(price) * 10n ** BigInt(decimals)) / BigInt(MILLION);
  const extra = { name, version };
  return { network, asset: getAddress(address), amount: `${amount}`, payTo: getAddress(payTo), extra, ...about };
}

/** Version 1 knows only the chains that have a name. */
export const hasV1 = ({ network }: Terms): boolean => V1_NAMES.has(network);

export const networkIn = (version: Version, { network }: Terms): string =>
  (version === 1 && V1_NAMES.get(network)) || network;

export function requirementsIn(version: Version, terms: Terms): Metadata {
  const { asset, amount, payTo, extra, resource, description } = terms;
  const network = networkIn(version, terms);
  const common = { scheme: "exact", network, asset, payTo, maxTimeoutSeconds: VALID_SECONDS, extra };
  if (version === 2) return { ...common, amount };
  return { ...common, maxAmountRequired: amount, resource, description, mimeType: "application/json" };
}

export function demandIn(version: Version, terms: Terms, error: string): Metadata {
  const accepts = [requirementsIn(version, terms)];
  if (version === 1) return { x402Version: 1, error, accepts: hasV1(terms) ? accepts : [] };
  const resource = { url: terms.resource, description: terms.description, mimeType: "application/json" };
  return { x402Version: 2, error, resource, accepts };
}

const SALT = "errand-offer";

/** A client of version 2 echoes this in its payment, which can then not be put together from what the chain shows. */
export const salt = (): Metadata => ({
  extensions: { [SALT]: { info: { id: randomBytes(16).toString("hex") }, schema: { type: "object" } } },
});

export const isSalted = (given: unknown): boolean =>
  isObject(given) && isObject(given.extensions) && SALT in given.extensions;

const hex = (digits: RegExp): z.ZodType<Hex> => z.templateLiteral(["0x", z.string().regex(digits)]);
const address = hex(/^[\da-fA-F]{40}$/);
const whole = z.union([z.string(), z.int().transform(String)]).pipe(z.string().regex(/^\d{1,77}$/));
const kind = z.object({ scheme: z.string(), network: z.string() });

const payload = z.object({
  // That of a smart wallet may carry the code that deploys it.
  signature: z.string().regex(/^0x[\da-fA-F]{2,16384}$/),
  authorization: z.object({
    from: address,
    to: address,
    value: whole,
    validAfter: whole,
    validBefore: whole,
    nonce: hex(/^[\da-fA-F]{64}$/),
  }),
});

const payment = z.discriminatedUnion("x402Version", [
  kind.extend({ x402Version: z.literal(1), payload }),
  z.object({ x402Version: z.literal(2), accepted: kind, payload }),
]);

export type Payment = z.output<typeof payment>;

/** What a payer has signed. Without the signature it can move no money, and is enough to find the payment on the chain. */
export type Authorization = Payment["payload"]["authorization"];

export function readPayment(given: unknown): Payment | Refusal {
  const { data, error } = payment.safeParse(given);
  if (data) return data;
  const field = error.issues[0]?.path.join(".");
  const fault = field ? `Its ${field} is missing or wrong.` : "It is no JSON object, or in a header no base64 of one.";
  return { reason: "invalid_payload", message: `The payment is not one of x402 1 or 2 by EIP-3009. ${fault}` };
}

export const payerOf = ({ payload }: Payment): Hex => getAddress(payload.authorization.from);

/** A token honours each nonce of a payer once, whichever version or signature carries it. */
export const keyOf = ({ payload: { authorization } }: Payment): string =>
  digestOf([authorization.from.toLowerCase(), authorization.nonce.toLowerCase()]);

/** What can be told without the facilitator. */
export function objectionTo(payment: Payment, terms: Terms, nowMs: number): Refusal | undefined {
  const { scheme, network } = payment.x402Version === 1 ? payment : payment.accepted;
  const { to, value, validBefore } = payment.payload.authorization;
  const secondsLeft = Number(validBefore) - nowMs / 1000;
  const objections: [applies: boolean, reason: string, message: string][] = [
    [scheme !== "exact", "unsupported_scheme", 'The scheme must be "exact".'],
    [network !== networkIn(payment.x402Version, terms), "invalid_network", "The payment is for another network."],
    [
      getAddress(to) !== terms.payTo,
      "invalid_exact_evm_payload_recipient_mismatch",
      `The payment must go to ${terms.payTo}.`,
    ],
    [
      BigInt(value) !== BigInt(terms.amount),
      "invalid_exact_evm_payload_authorization_value_mismatch",
      `The payment is of ${value} units, and the price is ${terms.amount}.`,
    ],
    [secondsLeft <= 0, "invalid_exact_evm_payload_authorization_valid_before", "The payment has expired."],
    [secondsLeft > LONGEST_VALID_SECONDS, "invalid_payload", "A payment may be valid for a day at most."],
  ];
  const [, reason, message] = objections.find(([applies]) => applies) ?? [];
  return reason && message ? { reason, message } : undefined;
}

/** The body of a facilitator's `/verify` and `/settle`. Of the payer's own words it has only what was signed. */
export function facilitatorRequest({ x402Version, payload }: Payment, terms: Terms): Metadata {
  const paymentRequirements = requirementsIn(x402Version, terms);
  const { scheme, network } = paymentRequirements;
  const { resource } = demandIn(x402Version, terms, "");
  const about = x402Version === 1 ? { scheme, network } : { resource, accepted: paymentRequirements };
  return { x402Version, paymentPayload: { x402Version, ...about, payload }, paymentRequirements };
}
