import { z } from "zod";
import { duration, positiveDuration } from "../../protocol/duration.js";
import { hasNoLogin, httpUrl } from "../../protocol/http-url.js";
import { asset, hex } from "../billing/config.js";

const x402 = z.strictObject({
  payTo: hex(20).refine((address) => /[1-9a-f]/i.test(address), "Tokens that are sent to the zero address are lost"),
  /** `name` and `version` are those of the token's EIP-712 domain, which a payer signs. */
  asset: asset.extend({ name: z.string().trim().min(1), version: z.string().trim().min(1) }),
  facilitatorUrl: httpUrl
    .refine(hasNoLogin, "Put credentials under facilitatorHeaders, and not in the URL")
    .refine((text) => !/[?#]/.test(text), "Expected a URL with no query, to which /verify and /settle are added")
    .transform((text) => text.replace(/\/+$/, "")),
  facilitatorHeaders: z
    .record(
      z.string().regex(/^[\w-]{1,100}$/, "Expected the name of a header"),
      z
        .string()
        .trim()
        .regex(/^[ -~]{1,8000}$/, "Expected text that a header can carry"),
    )
    .default({}),
  rpcUrl: httpUrl,
  agents: z.array(z.string().min(1)).optional(),
  replyWithin: duration.prefault("20s"),
  offerLifetime: positiveDuration.prefault("10m"),
  maxOffers: z.int().min(0).default(1000),
});

export type X402Settings = z.output<typeof x402>;

export const x402Fields = { x402: x402.optional() };
