import { pathToFileURL } from "node:url";
import { expect, test, vi } from "vitest";
import { readApi, route, startEndpoint, startProvider, statusText } from "../../support/models.js";
import { serveErrand } from "../../support/process.js";
import { folder, replyOf, startErrand } from "../../support/server.js";

// Each vendor's own wire protocol: an answer in text.

const anthropic = (blocks: [object, ...object[]][], stop_reason: string) => [
  {
    type: "message_start",
    message: { id: "msg_1", model: "m", usage: { input_tokens: 200, cache_read_input_tokens: 800 } },
  },
  ...blocks.flatMap(([content_block, ...deltas], index) => [
    { type: "content_block_start", index, content_block },
    ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
    { type: "content_block_stop", index },
  ]),
  { type: "message_delta", delta: { stop_reason }, usage: { output_tokens: 100 } },
  { type: "message_stop" },
];

const google = (part: object) => [
  { candidates: [{ content: { role: "model", parts: [part] } }] },
  { candidates: [{ finishReason: "STOP" }], usageMetadata: { promptTokenCount: 1000, candidatesTokenCount: 100 } },
];

const responses = (items: [object, ...object[]][]) => [
  { type: "response.created", response: { id: "resp_1", created_at: 1, model: "m" } },
  ...items.flatMap(([item, ...deltas], output_index) => [
    { type: "response.output_item.added", output_index, item },
    ...deltas,
    { type: "response.output_item.done", output_index, item: { ...item, status: "completed" } },
  ]),
  { type: "response.completed", response: { usage: { input_tokens: 1000, output_tokens: 100 } } },
];

const VENDORS = [
  {
    settings: { type: "anthropic" },
    model: "claude-haiku-4-5",
    path: "/messages",
    header: ["x-api-key", "scripted-key"],
    cost: 0.00078,
    text: anthropic(
      [
        [
          { type: "text", text: "" },
          { type: "text_delta", text: "Shipped." },
        ],
      ],
      "end_turn",
    ),
  },
  {
    settings: { type: "google" },
    model: "gemini-2.5-flash",
    path: "/models/gemini-2.5-flash:streamGenerateContent?alt=sse",
    header: ["x-goog-api-key", "scripted-key"],
    cost: 0.00055,
    text: google({ text: "Shipped." }),
  },
  {
    settings: { type: "openai", api: "responses" },
    model: "gpt-5-mini",
    path: "/responses",
    header: ["authorization", "Bearer scripted-key"],
    cost: 0.00045,
    text: responses([
      [
        { type: "message", id: "msg_1" },
        { type: "response.output_text.delta", item_id: "msg_1", delta: "Shipped." },
      ],
    ]),
  },
] as const;

async function startVendor({ settings }, events: readonly object[]) {
  const vendor = await startEndpoint((_, response) => {
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
  });
  const providers = { vendor: { ...settings, baseUrl: vendor.url, apiKey: "scripted-key" } };
  return { vendor, server: await startErrand({ providers }) };
}

test.for(VENDORS)("$model is found by its bare name, and priced without being listed", async (each) => {
  const { vendor, server } = await startVendor(each, each.text);
  const task = await route(server, { model: each.model });
  expect([replyOf(task), task.metadata.cost_envelope.actual]).toEqual(["Shipped.", each.cost]);
  expect(vendor.requests).toMatchObject([{ url: each.path, headers: { [each.header[0]]: each.header[1] } }]);
});

test.for(VENDORS)("a stream of $model that just stops is a failure", async (each) => {
  const untilText = each.text.slice(0, each.text.findIndex((event) => JSON.stringify(event).includes("Shipped")) + 1);
  const { server } = await startVendor(each, untilText);
  expect(statusText(await route(server, { model: each.model }))).toContain("failed while answering");
});

test("a caller's model name cannot change the path of the request", async () => {
  const { vendor, server } = await startVendor(VENDORS[1], VENDORS[1].text);
  for (const model of ["vendor/../files", "vendor/tunedModels/x", "gemini-x?alt=json"]) {
    expect(statusText(await route(server, { model }))).toContain("No provider serves");
  }
  expect(vendor.requests).toEqual([]);
});

test("each vendor's key variable turns it on, with a default model whose price is known", async () => {
  const env = { OPENAI_API_KEY: "a", ANTHROPIC_API_KEY: "b", GEMINI_API_KEY: "c", OPENROUTER_API_KEY: "d" };
  const { providers } = await readApi(await startErrand({ env }), "/providers");
  expect(providers.map(({ id, models }) => [id, models.length, models[0].inputPrice > 0])).toEqual(
    ["openai", "anthropic", "google", "openrouter"].map((id) => [id, 1, true]),
  );
});

test("ANTHROPIC_BASE_URL is read as Anthropic's own clients read it", async () => {
  const proxy = await startEndpoint((_, response) => response.writeHead(404).end());
  await route(await startErrand({ env: { ANTHROPIC_API_KEY: "scripted-key", ANTHROPIC_BASE_URL: `${proxy.url}/` } }));
  expect(proxy.requests).toMatchObject([{ url: "/v1/messages", headers: { "x-api-key": "scripted-key" } }]);
});

test("a vendor's key is not sent to another address that speaks its protocol", async () => {
  vi.stubEnv("OPENAI_API_KEY", "sk-for-openai-only");
  const proxy = await startProvider();
  const providers = { openai: { type: "openai", baseUrl: proxy.baseUrl } } as const;
  await route(await startErrand({ providers, env: { OPENAI_API_KEY: "sk-for-openai-only" } }), {
    model: "openai/gpt-4o",
  });
  vi.unstubAllEnvs();
  expect(proxy.requests).toHaveLength(1);
  expect(JSON.stringify(proxy.requests[0].headers)).not.toContain("sk-for-openai-only");
});

const local = { type: "openai-compatible", baseUrl: "http://127.0.0.1:1/v1", models: { small: {} } };

test.for([
  [{ providers: { a: { type: "openai-compatible" } } }, /providers.a.baseUrl.*needs a baseUrl/],
  [{ providers: { a: { type: "anthropic" } } }, /providers.a has no key.*ANTHROPIC_API_KEY/],
  [{ providers: { a: { ...local, models: { m: { inputPrice: 1 } } } } }, /both inputPrice and outputPrice/],
  [
    { providers: { local }, combos: { c: { targets: ["local/smal"] } } },
    /combos.c.targets.*"local\/smal".*local\/small/,
  ],
  [{ providers: { local }, agents: { a: { kind: "llm", model: "big" } } }, /agents.a.model: No provider serves/],
  [{ agents: { a: { kind: "llm", tools: { t: { url: local.baseUrl } } } } }, /agents.a.webhookSecret/],
] as const)("a mistake in the settings stops the start: %j", async ([options, message]) => {
  await expect(startErrand(options)).rejects.toThrow(message);
});

test("the AI SDK, the router and the tools are loaded only where they are set", async () => {
  const hooks = `export function resolve(name, context, next) {
    if (/^(ai$|@ai-sdk|@pydantic|@modelcontextprotocol)/.test(name)) throw new Error("Loaded " + name);
    if (!process.env.OPENAI_API_KEY && /(routed-model|models.router|llm.tools..*|check-settings).js$/.test(name)) throw new Error("Loaded " + name);
    return next(name, context);
  }`;
  const cwd = folder({
    "hooks.mjs": hooks,
    "forbid.mjs": 'import { register } from "node:module"; register("./hooks.mjs", import.meta.url);',
  });
  const env = { NODE_OPTIONS: `--import ${pathToFileURL(cwd)}/forbid.mjs` };
  expect(statusText(await route(await serveErrand(["--db", ":memory:"], { cwd, env })))).toContain("No model provider");
  await expect(serveErrand(["--db", ":memory:"], { cwd, env: { ...env, OPENAI_API_KEY: "unused" } })).rejects.toThrow(
    /Loaded @/,
  );
});

test("a vendor's address is known with a slash at its end too", async () => {
  const providers = { relay: { type: "openai-compatible", baseUrl: "https://openrouter.ai/api/v1/" } } as const;
  await expect(startErrand({ providers })).rejects.toThrow(/set OPENROUTER_API_KEY/);
});
