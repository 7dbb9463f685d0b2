// What the routes for models answer with. The console compiles against these types.

import { z } from "zod";

export const RANGES = ["1d", "7d", "30d", "90d", "ytd"] as const;
export type Range = (typeof RANGES)[number];

const sum = z.object({
  requests: z.number(),
  failures: z.number(),
  inputTokens: z.number(),
  outputTokens: z.number(),
  cost: z.number().describe("USD, for the requests whose price is known"),
  unpriced: z.number().describe("Requests whose price is unknown"),
  estimated: z.number().describe("Requests whose tokens are Errand's estimate"),
  assumed: z.number().describe("Requests whose price is assumed"),
  savings: z.number().describe("USD that cost-optimized and auto routes saved beside their dearest target"),
});
const sums = z.array(sum.extend({ id: z.string() }));

export const usageReport = z.object({
  range: z.enum(RANGES),
  bucket: z.enum(["hour", "day"]),
  total: sum,
  series: z.array(sum.extend({ start: z.string() })),
  providers: sums,
  models: sums,
  agents: sums,
  keys: z.array(sum.extend({ id: z.string(), name: z.string() })),
});

const modelCall = z.object({
  id: z.string(),
  taskId: z.string(),
  agent: z.string(),
  key: z.string(),
  provider: z.string(),
  model: z.string(),
  outcome: z.enum(["ok", "failed", "canceled", "unfinished"]),
  inputTokens: z.number(),
  outputTokens: z.number(),
  cost: z.number().nullable().describe("USD, or null if the price is unknown"),
  estimated: z.boolean().describe("Whether the tokens are Errand's estimate, for want of the provider's count"),
  priceAssumed: z.string().nullable().describe("If the cost rests on an assumed price: why, and how to set it"),
  startedAt: z.string(),
  firstTokenMs: z.number().nullable(),
  durationMs: z.number().nullable(),
  error: z.string().nullable(),
});

export const taskUsage = z.object({
  calls: z.array(modelCall),
  own: sum.describe("Of those calls"),
  descendants: sum.describe("Of the calls of its children, and of theirs"),
  total: sum.describe("Of both"),
  children: sums.describe("The share of each child that has one, with that of its descendants. The newest 200."),
});

const price = z.number().nullable().describe("USD for a million tokens, or null if unknown");
const condition = z.object({
  state: z.enum(["healthy", "resting", "open", "half-open"]),
  failures: z.number().describe("In a row"),
  retryAfterMs: z.number(),
  reason: z.string().nullable().describe("The error that put it in this state, or null if it is healthy"),
});
const model = z.object({
  id: z.string(),
  inputPrice: price,
  outputPrice: price,
  priceAssumed: z.string().nullable().describe("If the prices are assumed: why, and how to set them"),
  capabilities: z.array(z.string()),
  ...condition.shape,
});
const provider = z.object({
  id: z.string(),
  type: z.string(),
  ...condition.shape,
  p95FirstTokenMs: z.number().nullable(),
  quotaLeft: z.number().nullable().describe("From 0 to 1, or null if it has no quota"),
  quotas: z.array(z.object({ name: z.string(), limit: z.number(), used: z.number() })),
  models: z.array(model),
});

const combo = z.object({ id: z.string(), strategy: z.string(), targets: z.array(z.string()) });

export const providers = z.object({ providers: z.array(provider), combos: z.array(combo) });

export type Sum = z.output<typeof sum>;
export type UsageReport = z.output<typeof usageReport>;
export type ModelCall = z.output<typeof modelCall>;
export type TaskUsage = z.output<typeof taskUsage>;
export type Condition = z.output<typeof condition>;
export type ProviderStatus = z.output<typeof provider>;
export type Providers = z.output<typeof providers>;
