import type { FastifyInstance } from "fastify";
import type { ZodTypeProvider } from "fastify-type-provider-zod";
import { z } from "zod";
import type { Keys } from "../../access/keys.js";
import type { Router } from "../../models/router.js";
import type { Targets } from "../../models/targets.js";
import { RANGES, type Usage } from "../../models/usage.js";

const tags = ["models"];
const id = z.string().regex(/^[\w-]{1,256}$/, "Expected an id");

const sum = z.object({
  requests: z.number(),
  failures: z.number(),
  inputTokens: z.number(),
  outputTokens: z.number(),
  cost: z.number().describe("USD, for the requests whose price is known"),
  unpriced: z.number().describe("Requests whose price is unknown"),
  savings: z.number().describe("USD that cost-optimized and auto routes saved beside their dearest target"),
});
const sums = z.array(sum.extend({ id: z.string() }));

const report = z.object({
  range: z.enum(RANGES),
  bucket: z.enum(["hour", "day"]),
  total: sum,
  series: z.array(sum.extend({ start: z.string() })),
  providers: sums,
  models: sums,
  agents: sums,
  keys: z.array(sum.extend({ id: z.string(), name: z.string() })),
});

const call = z.object({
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
  startedAt: z.string(),
  firstTokenMs: z.number().nullable(),
  durationMs: z.number().nullable(),
  error: z.string().nullable(),
});

const price = z.number().nullable().describe("USD for a million tokens, or null if unknown");
const provider = z.object({
  id: z.string(),
  type: z.string(),
  state: z.enum(["healthy", "resting", "open", "half-open"]),
  failures: z.number().describe("In a row"),
  retryAfterMs: z.number(),
  p95FirstTokenMs: z.number().nullable(),
  quotaLeft: z.number().nullable().describe("From 0 to 1, or null if it has no quota"),
  quotas: z.array(z.object({ name: z.string(), limit: z.number(), used: z.number() })),
  models: z.array(
    z.object({ id: z.string(), inputPrice: price, outputPrice: price, capabilities: z.array(z.string()) }),
  ),
});
const combo = z.object({ id: z.string(), strategy: z.string(), targets: z.array(z.string()) });

interface Parts {
  targets: Targets;
  keys: Keys;
  router(): Promise<Router>;
  usage(): Promise<Usage>;
}

export function modelRoutes(scope: FastifyInstance, { targets, keys, router, usage }: Parts): void {
  const app = scope.withTypeProvider<ZodTypeProvider>();

  app.get(
    "/usage",
    {
      config: { anyKey: true },
      schema: {
        tags,
        summary: "Sum up what models have cost. A key that is not admin sees only its own spending",
        querystring: z.object({ range: z.enum(RANGES).default("30d"), agent: id.optional(), key: id.optional() }),
        response: { 200: report },
      },
    },
    async ({ query: { range, agent, key }, caller }) => {
      const found = await (await usage()).report(range, { agent, owner: caller.admin ? key : caller.id });
      return { ...found, keys: found.keys.map((row) => ({ ...row, name: keys.find(row.id)?.name ?? row.id })) };
    },
  );

  app.get(
    "/usage/calls",
    {
      schema: {
        tags,
        summary: "List a task's model calls, oldest first",
        querystring: z.object({ taskId: id }),
        response: { 200: z.object({ calls: z.array(call) }) },
      },
    },
    async ({ query }) => ({ calls: await (await usage()).calls(query.taskId) }),
  );

  app.get(
    "/providers",
    {
      schema: {
        tags,
        summary: "List the model providers, with their health and quotas, and the combos",
        response: { 200: z.object({ providers: z.array(provider), combos: z.array(combo) }) },
      },
    },
    async () => ({
      providers: await (await router()).status(),
      combos: [...targets.combos].map(([id, route]) => ({
        id,
        strategy: route.strategy,
        targets: route.targets.map(({ id }) => id),
      })),
    }),
  );
}
