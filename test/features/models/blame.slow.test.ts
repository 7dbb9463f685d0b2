import { generateText } from "ai";
import { expect, test } from "vitest";
import { callsOf, readApi, route, startEndpoint, startProvider, statusText } from "../../support/models.js";
import { replyOf, startErrand } from "../../support/server.js";
import {
  anthropicError,
  chunk,
  claude,
  type Events,
  googleError,
  openaiError,
  openRouterError,
  PRICED,
  type Refusal,
  responseCreated,
  saying,
  startWire,
  type Wire,
} from "./scripted-wires.js";

type Case = [string, Wire, Refusal | Events];

const ALL = { combo: "all" };
const BIG = { model: "p/big" };

/** Only `big` gives the reply. */
async function failingBig(wire: Wire, reply: Refusal | Events, options = {}) {
  const started = await startWire(wire, (_, model) => (model === "big" ? reply : saying(wire, "From small.")), options);
  return { ...started, status: async () => (await readApi(started.server, "/providers")).providers[0] };
}

const relayed = (code: number, raw: unknown) =>
  openRouterError(code, "Provider returned error", { provider_name: "Vendor", raw });
const USAGE_LIMIT =
  "You have reached your specified API usage limits. You will regain access on 2027-01-01 at 00:00 UTC.";
const OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details.";
const quotaFailure = (quotaId: string) => [
  { "@type": "type.googleapis.com/google.rpc.QuotaFailure", violations: [{ quotaId }] },
  { "@type": "type.googleapis.com/google.rpc.RetryInfo", retryDelay: "37s" },
];
const PER_MINUTE = googleError(
  429,
  "RESOURCE_EXHAUSTED",
  OVER_QUOTA,
  quotaFailure("GenerateRequestsPerMinutePerProjectPerModel"),
);

test.for<Case>([
  ["Anthropic's usage limit", "anthropic", anthropicError(400, "invalid_request_error", USAGE_LIMIT)],
  [
    "Anthropic's empty balance",
    "anthropic",
    anthropicError(400, "invalid_request_error", "Your credit balance is too low to access the API."),
  ],
  [
    "Anthropic's monthly cap",
    "anthropic",
    anthropicError(429, "rate_limit_error", "Monthly cap.", {
      details: { error_code: "enforced_spend_limit_reached" },
    }),
  ],
  [
    "insufficient_quota",
    "chat",
    openaiError(429, OVER_QUOTA, { type: "insufficient_quota", code: "insufficient_quota" }),
  ],
  ["OpenAI's spend limit", "responses", openaiError(429, "Hard limit.", { code: "project_spend_limit_exceeded" })],
  [
    "insufficient_quota in a stream",
    "responses",
    [
      responseCreated,
      {
        type: "error",
        sequence_number: 1,
        error: { type: "insufficient_quota", code: "insufficient_quota", message: OVER_QUOTA },
      },
    ],
  ],
  [
    "Gemini's spending cap",
    "google",
    googleError(429, "RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap."),
  ],
  ["OpenRouter's 402", "compatible", openRouterError(402, "Insufficient credits.")],
  ["OpenRouter's limit on a key", "compatible", openRouterError(403, "Key limit exceeded (total limit).")],
])("%s rests the account, is not retried, and is told only to the operator", async ([, wire, reply]) => {
  const { server, vendor, status } = await failingBig(wire, reply, {
    routing: { retries: 2, breakFor: "1h", maxWait: "2h" },
  });
  const failed = await route(server, BIG);
  expect(statusText(failed)).toMatch(/^No model could answer. p\/big: HTTP 4\d\d.$/);
  expect(replyOf(await route(server, ALL))).toBe("From the spare.");
  expect(vendor.requests).toHaveLength(1);
  const [{ error, cost }] = await callsOf(server, failed.id);
  expect([error, cost]).toEqual([expect.stringMatching(/limit|quota|credit|cap/i), 0]);
  expect(await status()).toMatchObject({
    state: "resting",
    reason: error,
    models: [{ state: "resting" }, { state: "resting" }],
  });
});

test("an account with no credit still has OpenRouter's free models", async () => {
  const models = { big: PRICED, small: PRICED, "tiny:free": {} };
  const { server } = await failingBig("compatible", openRouterError(402, "Insufficient credits."), { models });
  expect((await route(server, ALL)).metadata.model).toBe("p/tiny:free");
});

test.for<[...Case, number]>([
  ["a bare 429", "chat", openaiError(429, "Slow down."), 5],
  [
    "Anthropic's 429",
    "anthropic",
    { ...anthropicError(429, "rate_limit_error", "Slow down."), headers: { "retry-after": "50" } },
    50,
  ],
  [
    "Anthropic's 429 in a stream",
    "anthropic",
    [{ type: "error", error: { type: "rate_limit_error", message: "Slow down." } }],
    5,
  ],
  ["Gemini's RetryInfo", "google", PER_MINUTE, 37],
  ["Gemini's RetryInfo on its OpenAI endpoint", "compatible", { status: 429, body: [PER_MINUTE.body] }, 37],
  ["Gemini's RetryInfo through OpenRouter", "compatible", relayed(429, JSON.stringify(PER_MINUTE.body)), 37],
  [
    "OpenAI's wait in words",
    "responses",
    [
      responseCreated,
      {
        type: "error",
        sequence_number: 1,
        error: {
          type: "tokens",
          code: "rate_limit_exceeded",
          message: "Rate limit reached. Please try again in 1m26.4s.",
        },
      },
    ],
    86.4,
  ],
])("%s rests that model alone", async ([, wire, reply, seconds]) => {
  const { server, vendor, status } = await failingBig(wire, reply);
  const before = Date.now();
  expect(replyOf(await route(server, ALL))).toBe("From small.");
  expect(replyOf(await route(server, ALL))).toBe("From small.");
  expect(vendor.requests).toHaveLength(3);
  const { state, models } = await status();
  expect([state, ...models.map(({ state }) => state)]).toEqual(["healthy", "resting", "healthy"]);
  expect(models[0].retryAfterMs).toBeLessThanOrEqual(seconds * 1000);
  expect(models[0].retryAfterMs).toBeGreaterThanOrEqual(seconds * 1000 - (Date.now() - before));
  const report = await server.send("Health?", { skill: "health-report" });
  expect(report.metadata).toMatchObject({
    status: "degraded",
    degradedProviders: [],
    degradedModels: [{ model: "p/big", state: "resting" }],
  });
  expect(replyOf(report)).toContain("p/big: resting");
});

test("Gemini's daily quota rests the model until midnight in California", async () => {
  const daily = googleError(
    429,
    "RESOURCE_EXHAUSTED",
    OVER_QUOTA,
    quotaFailure("GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
  );
  const { server, status } = await failingBig("google", daily);
  await route(server, BIG);
  const back = new Date((await status()).models[0].retryAfterMs + Date.now());
  expect(back.toLocaleTimeString("en-GB", { timeZone: "America/Los_Angeles" })).toMatch(/^(00:00|23:00|01:00)/);
});

test.for<[...Case, string]>([
  [
    "has too small a window",
    "anthropic",
    anthropicError(400, "invalid_request_error", "prompt is too long: 213462 tokens > 200000 maximum"),
    "prompt is too long",
  ],
  [
    "has too small a window, behind OpenRouter",
    "compatible",
    relayed(400, '{"error":{"message":"prompt is too long"}}'),
    "prompt is too long",
  ],
  [
    "says so inside OpenRouter's stream",
    "compatible",
    [relayed(400, "prompt is too long").body as object],
    "prompt is too long",
  ],
  [
    "takes less in a minute",
    "chat",
    openaiError(
      429,
      "Request too large for big in organization org-secret on tokens per min (TPM): Limit 30000, Requested 34307.",
      { code: "rate_limit_exceeded" },
    ),
    "too large",
  ],
  ["says so in a bare event", "compatible", [{ error: "The context length is exceeded" }], "context length"],
  [
    "takes no tools",
    "compatible",
    { status: 400, body: { error: "library/big does not support tools" } },
    "does not support tools",
  ],
  ["takes no images, on llama.cpp", "compatible", openaiError(500, "image input is not supported"), "image input"],
  [
    "has no endpoint with tools",
    "compatible",
    openRouterError(404, "No endpoints found that support tool use."),
    "tool use",
  ],
  [
    "takes no such setting",
    "chat",
    openaiError(400, "Unsupported parameter: 'logit_bias' is not supported with this model."),
    "logit_bias",
  ],
])("a model that %s is passed by, is not held to blame, and tells the caller why", async ([, wire, reply, words]) => {
  const { server, status } = await failingBig(wire, reply, { routing: { breakAfter: 1 } });
  expect(replyOf(await route(server, ALL))).toBe("From small.");
  const told = statusText(await route(server, BIG));
  expect(told).toMatch(new RegExp(`^p/big refused the request: .*${words}`));
  expect(told).not.toContain("org-secret");
  expect(await status()).toMatchObject({ state: "healthy", models: [{ state: "healthy" }, {}] });
});

test.for<Case>([
  [
    "is retired",
    "compatible",
    openaiError(400, "The model `big` has been decommissioned and is no longer supported.", {
      code: "model_decommissioned",
    }),
  ],
  ["is unknown to OpenRouter", "compatible", openRouterError(400, "big is not a valid model ID")],
  [
    "is gone from Gemini",
    "google",
    googleError(
      404,
      "NOT_FOUND",
      "models/big is not found for API version v1beta, or is not supported for generateContent.",
    ),
  ],
  [
    "has a vendor whom OpenRouter has not paid",
    "compatible",
    relayed(400, JSON.stringify({ error: { message: USAGE_LIMIT } })),
  ],
  ["is refused in words that only quote a billing error", "chat", openaiError(400, `Invalid value: "${USAGE_LIMIT}"`)],
])("a model that %s is passed by, in words for the operator alone", async ([, wire, reply]) => {
  const { server, status } = await failingBig(wire, reply, { routing: { breakAfter: 1 } });
  expect(replyOf(await route(server, ALL))).toBe("From small.");
  expect(statusText(await route(server, BIG))).toMatch(/^No model could answer. p\/big: HTTP 40\d.$/);
  expect((await status()).state).toBe("healthy");
});

test.for<Case>([
  ["Anthropic's 529", "anthropic", anthropicError(529, "overloaded_error", "Overloaded")],
  [
    "Anthropic's 529 in a stream",
    "anthropic",
    [claude.start(), { type: "error", error: { type: "overloaded_error", message: "Overloaded" } }],
  ],
  ["Gemini's 503", "google", googleError(503, "UNAVAILABLE", "This model is currently experiencing high demand.")],
  ["a 502 that OpenRouter relays", "compatible", relayed(502, "upstream connect error")],
])("%s opens the model's breaker, and not the provider's", async ([, wire, reply]) => {
  const { server, status } = await failingBig(wire, reply, { routing: { breakAfter: 1 } });
  expect(replyOf(await route(server, ALL))).toBe("From small.");
  expect(await status()).toMatchObject({ state: "healthy", models: [{ state: "open" }, { state: "healthy" }] });
});

test.for<Case>([
  ["HTTP 500", "chat", openaiError(500, "The server had an error.")],
  ["a bad key", "google", googleError(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.")],
])("%s opens the breaker of all the provider's models", async ([, wire, reply]) => {
  const { server, status } = await failingBig(wire, reply, { routing: { breakAfter: 1 } });
  expect(replyOf(await route(server, ALL))).toBe("From the spare.");
  expect((await status()).state).toBe("open");
});

test.for<[...Case, string]>([
  [
    "OpenRouter's moderation",
    "compatible",
    openRouterError(403, 'big requires moderation on OpenAI. Your input was flagged for "violence".', {
      reasons: ["violence"],
    }),
    "flagged",
  ],
  [
    "a cause that OpenRouter relays",
    "compatible",
    relayed(400, '{"error":{"message":"Image could not be decoded"}}'),
    "Provider returned error: Image could not be decoded",
  ],
])("%s is the caller's to hear, and goes to no other model", async ([, wire, reply, words]) => {
  const { server, vendor, spare } = await failingBig(wire, reply);
  expect(statusText(await route(server, ALL))).toContain(words);
  expect([vendor.requests.length, spare.requests.length]).toEqual([1, 0]);
});

test("a file that one protocol lacks goes to a target that takes it", async () => {
  const google = await startEndpoint((_, response) => {
    response.writeHead(200).end(`data: ${JSON.stringify(saying("google", "A cat.")[0])}\n\n`);
  });
  const { config } = await startProvider();
  const server = await startErrand({
    providers: { text: config, video: { ...config, type: "google", baseUrl: google.url } },
  });
  const parts = [{ text: "What is this?" }, { raw: "AAAA", mediaType: "video/mp4" }];
  expect(replyOf(await route(server, { model: "small" }, { parts }))).toBe("A cat.");
});

test("a rest is kept however many other names callers try, and a model that is not listed is reported", async () => {
  const provider = await startProvider(({ body }) =>
    body.model === "big" ? { status: 429, headers: { "retry-after": "600" } } : { status: 404 },
  );
  const server = await startErrand({ providers: { p: { ...provider.config, models: undefined } } });
  await route(server, BIG);
  await Promise.all(Array.from({ length: 260 }, (_, index) => route(server, { model: `p/m${index}` })));
  const [status] = (await readApi(server, "/providers")).providers;
  expect(status).toMatchObject({ state: "healthy", models: [{ id: "big", state: "resting" }] });
});

const resting = (seconds: number) => ({ status: 429, headers: { "retry-after": `${seconds}` } });

test.for([
  ["both rest", [resting(900), resting(600)], {}, "unavailable", 600],
  ["one rests, and the other is too dear", [resting(900), "Unheard"], { price: 99_999 }, "unavailable", 900],
  [
    "one rests, and the other takes no tools",
    [resting(900), { status: 400, text: "does not support tools" }],
    {},
    "unavailable",
    900,
  ],
  ["one rests, and the other has no credit", [resting(900), { status: 402 }], {}, "unavailable", 30],
  ["one rests, and the other's breaker opens", [resting(900), { status: 500 }], { breakAfter: 1 }, "unavailable", 30],
  ["one rests, and the other fails", [resting(900), { status: 500 }], {}, "unavailable", undefined],
  ["one rests, and the other's window is too small", [resting(900), { status: 413 }], {}, "too-long", 900],
] as const)(
  "the error says when to come back, if that helps: %s",
  async ([, scripts, { price = 1, ...routing }, code, seconds]) => {
    const [a, b] = await Promise.all(scripts.map((script) => startProvider(script)));
    const ask = (_, ctx) =>
      generateText({ model: ctx.model("small"), prompt: "Hi", providerOptions: { errand: { budget: 0.1 } } }).then(
        () => "Answered",
        ({ code, retryAt }) => ({ metadata: { code, retryAt } }),
      );
    const providers = { a: a.config, b: { ...b.config, models: { small: { inputPrice: price, outputPrice: price } } } };
    const server = await startErrand({ providers, routing: { retries: 0, ...routing }, skills: { ask } });
    const before = Date.now();
    const { metadata } = await server.send("Hi", { skill: "ask" });
    const asked = seconds && metadata.retryAt - seconds * 1000;
    expect([metadata.code, asked ? asked >= before && asked <= Date.now() : metadata.retryAt]).toEqual([
      code,
      seconds && true,
    ]);
  },
);

test("a quota of Errand's own says when it is next free", async () => {
  const { config } = await startProvider();
  const ask = (_, ctx) =>
    generateText({ model: ctx.model(), prompt: "Hi" }).then(
      ({ text }) => text,
      ({ retryAt }) => ({ metadata: { retryAt } }),
    );
  const server = await startErrand({
    providers: { p: { ...config, quota: { requestsPerMinute: 1 } } },
    skills: { ask },
  });
  const [call] = await callsOf(server, (await server.send("Hi", { skill: "ask" })).id);
  expect((await server.send("Hi", { skill: "ask" })).metadata.retryAt).toBe(Date.parse(call.startedAt) + 60_000);
});

test("money that runs out on a failed attempt does not claim that nothing was sent", async () => {
  const broken = [{ ...chunk({ reasoning: "Hm." }, "error"), usage: { prompt_tokens: 10, completion_tokens: 60 } }];
  const { server, vendor } = await failingBig("compatible", broken, { routing: { retries: 1 } });
  const task = await route(server, { ...BIG, budget: 0.0002 });
  expect([statusText(task), vendor.requests.length]).toEqual([
    expect.stringMatching(/^An attempt failed, and the money/),
    1,
  ]);
});

test("an event that cannot be read is the provider's fault, whatever words it holds", async () => {
  const { server, status } = await failingBig("compatible", ["data: {prompt is too long\n\n"]);
  expect(statusText(await route(server, BIG))).toBe("No model could answer. p/big: its answer broke off.");
  expect((await status()).failures).toBe(1);
});
