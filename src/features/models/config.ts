import { z } from "zod";
import { duration } from "../../protocol/duration.js";
import { hasNoLogin, httpUrl } from "../../protocol/http-url.js";

const name = z.string().regex(/^[A-Za-z0-9][\w.-]{0,63}$/, 'Expected a name of letters, digits, "-", "_" and "."');
const perMillion = z.number().min(0).max(100_000).optional();
export const deadline = duration.refine(
  (ms) => ms > 0 && ms <= 86_400_000,
  "Expected a duration above zero and up to 1d",
);
/** A line break in a header would be refused by `fetch`, with an error that quotes the value. */
const headerValue = z
  .string()
  .trim()
  .regex(/^[\x20-\x7e]*$/, "Expected printable ASCII on one line");

/** The `replyWithin` of a turn that may wait. One that runs past its deadline has failed by then, and says so. */
export const replyTimeFor = (deadline: number): number => deadline + 500;

export const serviceUrl = httpUrl.refine(hasNoLogin, "A URL must not hold a user name or password. Use headers");

export const httpHeaders = z.record(z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, "Expected a header's name"), headerValue);

const model = z
  .strictObject({
    inputPrice: perMillion,
    outputPrice: perMillion,
    cacheReadPrice: perMillion,
    cacheWritePrice: perMillion,
    maxOutputTokens: z.int().positive().optional(),
    capabilities: z.array(z.string().min(1)).optional(),
  })
  .refine(
    ({ inputPrice, outputPrice }) => (inputPrice === undefined) === (outputPrice === undefined),
    "Give both inputPrice and outputPrice, or neither",
  )
  .refine(
    (given) => given.inputPrice !== undefined || (given.cacheReadPrice ?? given.cacheWritePrice) === undefined,
    "A price for the cache needs inputPrice and outputPrice beside it",
  );

const quota = z.strictObject({
  requestsPerMinute: z.int().positive().optional(),
  requestsPerDay: z.int().positive().optional(),
  tokensPerDay: z.int().positive().optional(),
});

const provider = z
  .strictObject({
    type: z.enum(["openai-compatible", "openai", "anthropic", "google"]),
    baseUrl: serviceUrl.overwrite((url) => url.replace(/\/+$/, "")).optional(),
    api: z.enum(["responses", "chat"]).optional(),
    apiKey: headerValue.optional(),
    headers: httpHeaders.optional(),
    // Null is what YAML makes of a model with nothing after its colon.
    models: z.record(z.string().min(1), model.nullable()).optional(),
    quota: quota.optional(),
    firstTokenTimeout: deadline.optional(),
  })
  .refine(({ type, api }) => type === "openai" || api === undefined, {
    path: ["api"],
    error: "Only the type openai has two APIs",
  })
  .refine(({ type, baseUrl }) => type !== "openai-compatible" || baseUrl !== undefined, {
    path: ["baseUrl"],
    error: "An openai-compatible provider needs a baseUrl, such as http://127.0.0.1:11434/v1",
  });

const combo = z.strictObject({
  strategy: z.enum(["priority", "round-robin", "cost-optimized", "auto"]).default("priority"),
  targets: z.array(z.string().min(1)).min(1),
});

const routing = z.strictObject({
  firstTokenTimeout: deadline.prefault("60s"),
  idleTimeout: deadline.prefault("2m"),
  thinkingTimeout: deadline.prefault("10m"),
  retries: z.int().min(0).max(10).default(1),
  maxWait: duration.prefault("10s"),
  waitUpTo: duration.prefault("0s"),
  breakAfter: z.int().positive().default(5),
  breakFor: duration.prefault("30s"),
});

export const modelFields = {
  providers: z.record(name, provider).default({}),
  combos: z.record(name, combo).default({}),
  routing: routing.prefault({}),
};

export type ProviderSettings = z.output<typeof provider>;
export type QuotaSettings = z.output<typeof quota>;
export type RoutingSettings = z.output<typeof routing>;
export type Strategy = z.output<typeof combo>["strategy"];

export interface ModelSettings {
  providers: Record<string, ProviderSettings>;
  combos: Record<string, z.output<typeof combo>>;
  routing: RoutingSettings;
  env: Readonly<Record<string, string | undefined>>;
}
