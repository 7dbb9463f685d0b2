import { z } from "zod";
import { REPLY_SHAPES } from "../protocol/address.js";
import { roleOrRoles } from "../protocol/approvers.js";
import { duration } from "../protocol/duration.js";

// The pieces of errand.yaml that every kind of agent shares.

const AMOUNT = "Expected an amount such as 0.05, with at most 6 decimals";
const amount = z
  .union([z.string(), z.number().transform(String)], AMOUNT)
  .pipe(z.string().regex(/^\d{1,9}(\.\d{1,6})?$/, AMOUNT));
const currency = z.literal("USDh").optional();

export const pricing = z
  .strictObject({
    model: z.enum(["per_call", "free"], {
      error: ({ input }) => (input === "per_use" ? "Only an LLM agent can be priced per_use. Use per_call" : undefined),
    }),
    amount: amount.optional(),
    currency,
  })
  .refine(({ model, amount }) => model === "free" || amount !== undefined, {
    path: ["amount"],
    error: "A per_call price needs an amount",
  });

/** The bound is low enough to catch a percentage that is written as 25. */
const MARGIN = "Expected a fraction from 0 to 9, such as 0.25 for 25%";

export const llmPricing = z.discriminatedUnion(
  "model",
  [
    pricing,
    z.strictObject({
      model: z.literal("per_use"),
      maxAmount: amount.refine((text) => Number(text) !== 0, "Expected an amount above zero"),
      margin: z.number(MARGIN).min(0, MARGIN).max(9, MARGIN).default(0),
      currency,
    }),
  ],
  "Expected a price whose model is per_call, per_use or free",
);

export const requiresRole = roleOrRoles;

/** In the place of `ask`: consent must come from someone with a role. */
export const consentFrom = z.strictObject({ from: roleOrRoles, exceptCaller: z.boolean().optional() });

type ConsentFrom = z.output<typeof consentFrom>;

/** The options of `ctx.ask` that say who may give a permission. */
export interface WhoConsents {
  from?: string | string[];
  except?: { id: string };
}

export function whoConsents(permission: string | ConsentFrom | undefined, caller: { id: string }): WhoConsents {
  if (typeof permission !== "object") return {};
  return { from: permission.from, except: permission.exceptCaller ? caller : undefined };
}

/** Spread into each kind's schema. The result fits `Agent`. */
export const agentFields = {
  name: z.string().min(1).optional(),
  description: z.string().min(1).optional(),
  version: z.string().min(1).optional(),
  provider: z.strictObject({ organization: z.string().min(1), url: z.url() }).optional(),
  documentationUrl: z.url().optional(),
  iconUrl: z.url().optional(),
  extensions: z
    .array(
      z.strictObject({
        uri: z.string().min(1),
        description: z.string().optional(),
        required: z.boolean().optional(),
        params: z.record(z.string(), z.unknown()).optional(),
      }),
    )
    .optional(),
  pricing: pricing.optional(),
  requiresRole: requiresRole.optional(),
  replies: z.enum(REPLY_SHAPES).optional(),
};

/** In place of `tasks.retention`. Only errand.yaml may give it, and no one who lists or deploys an agent. */
export const retentionField = { retention: duration.optional() };

/** A secret of Standard Webhooks. */
export const webhookSecret = z
  .string()
  .regex(
    /^whsec_(?:[A-Za-z0-9+/]{4}){8,}(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$/,
    'Expected whsec_ and at least 24 bytes in base64. Make one with: echo "whsec_$(openssl rand -base64 32)"',
  );
