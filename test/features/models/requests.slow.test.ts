import { generateText, jsonSchema, Output, stepCountIs, tool } from "ai";
import { expect, test } from "vitest";
import { z } from "zod";
import { callsOf, route, startEndpoint, startProvider, statusText, WEBHOOK_SECRET } from "../../support/models.js";
import { replyOf, startErrand } from "../../support/server.js";
import { startVendor, VENDOR_NAMES } from "../../support/vendors/index.js";

// One request, in the form that each vendor takes: its tools, its format, its images and its options.

const FIND = { calls: [{ name: "find", input: { id: 7 } }] };
const OPTIONAL = {
  type: "object",
  properties: { id: { type: "integer" }, note: { type: "string" } },
  required: ["id"],
};

async function startAgent(provider, inputSchema: object = OPTIONAL, settings = {}) {
  const shop = await startEndpoint(() => "in transit");
  const agent = {
    kind: "llm",
    tools: { find: { url: shop.url, inputSchema } },
    webhookSecret: WEBHOOK_SECRET,
    ...settings,
  };
  const server = await startErrand({ providers: { main: provider }, routing: { retries: 0 }, agents: { agent } });
  return { shop, server, send: server.agent("agent").send };
}

/** Runs `generateText` in a skill, and gives the task. */
async function generate(providers, request, times = 1) {
  async function mine(_, ctx) {
    const { text } = await generateText({ model: ctx.model(), prompt: "Hi", stopWhen: stepCountIs(3), ...request });
    return text;
  }
  const server = await startErrand({ providers, routing: { retries: 0 }, skills: { mine } });
  for (let done = 1; done < times; done++) await server.send("Hi", { skill: "mine" });
  return server.send("Hi", { skill: "mine" });
}

test("an optional property of a tool stays optional on the Responses API", async () => {
  const { send, shop } = await startAgent((await startVendor("responses", [FIND, "Shipped."])).config);
  await send("Where is 7?");
  expect(JSON.parse(shop.requests[0].body).input).toEqual({ id: 7 });
});

test.for(["gpt-5.6-luna", "my-deployment"])(
  "%s at an address of its own moves to the Responses API for tools",
  async (model) => {
    const vendor = await startVendor("openaiChat", [FIND, "Shipped."], model);
    const { send, server } = await startAgent(vendor.config);
    const task = await send("Where is 7?");
    expect(replyOf(task)).toBe("Shipped.");
    expect(vendor.requests.map(({ url }) => url)).toEqual(["/chat/completions", "/responses", "/responses"]);
    expect(JSON.stringify(vendor.taken[1])).toContain(`${vendor.marks[0]} signature`);
    expect(await callsOf(server, task.id)).toMatchObject([{ outcome: "ok" }, { outcome: "ok" }]);
  },
);

test.for([{ api: "chat" }, { type: "openai-compatible" }])(
  "with %j, the refusal says to set api: responses",
  async (settings) => {
    const vendor = await startVendor("openaiChat", ["Hello."], "gpt-5.6-luna");
    const { send } = await startAgent({ ...vendor.config, ...settings });
    expect(statusText(await send("Hi"))).toContain('"api: responses" in providers.main');
  },
);

test("a proxy without the Responses API is named as the cause", async () => {
  const proxy = await startProvider({ status: 400, text: "Please use /v1/responses instead." });
  const { send } = await startAgent({ ...proxy.config, type: "openai" });
  expect(statusText(await send("Hi"))).toMatch(/api: responses.*providers.main does not serve/);
});

test.for(["openai", "openai-compatible"])(
  "a limit reaches a reasoning model of the type %s under the name it takes",
  async (type) => {
    const vendor = await startVendor("openaiChat", ["Hello."], "my-deployment");
    expect(replyOf(await generate({ main: { ...vendor.config, type } }, { maxOutputTokens: 50 }, 2))).toBe("Hello.");
    expect([vendor.taken[1].max_completion_tokens, vendor.refusals.length]).toEqual([50, 1]);
  },
);

test("a refusal that no other form of the request would avoid is not sent again", async () => {
  const provider = await startProvider({ status: 400, text: "Bad image, response_format or cache_control." });
  expect(statusText(await route(await startErrand({ providers: { main: provider.config } })))).toContain("Bad image");
  expect(provider.requests).toHaveLength(1);
});

const PLACE = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const object = (properties, more = {}) => ({ type: "object", properties, ...more });

const SCHEMAS = {
  "a reference to a property": object({ from: PLACE, to: { $ref: "#/properties/from" } }),
  "a reference at the top": { $ref: "#/$defs/a~1b", $defs: { "a/b": PLACE } },
  "a reference to nothing": object({ city: { $ref: "#/nowhere" }, other: { $ref: "https://schemas.example/other" } }),
  "a reference to itself": object({ city: { type: "string" }, within: { $ref: "#" } }),
  "a choice at the top": { oneOf: [PLACE, object({ zip: { type: "string" }, near: { $ref: "#/oneOf/0" } })] },
  "an intersection": { allOf: [PLACE, object({ zip: { type: "string" } })] },
  "loose lists": object({ city: { type: "array" }, pair: { type: "array", prefixItems: [{ type: "number" }, PLACE] } }),
  "mixed values": object({
    city: { enum: ["Oslo", 1, null] },
    zip: { type: ["string", "integer"], format: "uri" },
    v: { const: 2 },
  }),
  "unknown keywords": object(
    { city: true, n: { type: "number", exclusiveMinimum: 0 } },
    { $schema: "x", required: ["gone"] },
  ),
  "references that double at each level": object(
    { city: { $ref: "#/$defs/0" } },
    {
      $defs: Object.fromEntries(
        Array.from({ length: 40 }, (_, n) => [
          n,
          object({ a: { $ref: `#/$defs/${n + 1}` }, b: { $ref: `#/$defs/${n + 1}` } }),
        ]),
      ),
    },
  ),
};

test.for(Object.keys(SCHEMAS))("every vendor takes a tool whose schema has %s", async (kind) => {
  const tools = { find: tool({ inputSchema: jsonSchema(SCHEMAS[kind]) }) };
  for (const name of ["gemini", "geminiChat", "anthropic", "responses", "openaiChat"] as const) {
    const vendor = await startVendor(name, ["Hello."]);
    expect([name, replyOf(await generate({ main: vendor.config }, { tools }))]).toEqual([name, "Hello."]);
    expect(JSON.stringify(vendor.taken[0].tools)).toContain('"city"');
  }
});

test("Gemini is told what a reference stands for, and the limits that it has no keyword for", async () => {
  const vendor = await startVendor("gemini", ["Hello."]);
  const seats = { type: "integer", description: "How many", minimum: 1 };
  const { send } = await startAgent(vendor.config, object({ from: PLACE, to: { $ref: "#/properties/from" }, seats }));
  expect(replyOf(await send("Hi"))).toBe("Hello.");
  expect(vendor.taken[0].tools[0].functionDeclarations[0].parameters).toEqual(
    object({ from: PLACE, to: PLACE, seats: { type: "integer", description: "How many (minimum: 1)" } }),
  );
});

test("a schema that a vendor takes reaches it unchanged", async () => {
  const vendor = await startVendor("openaiChat", ["Hello."]);
  const schema = SCHEMAS["a reference to a property"];
  await generate({ main: vendor.config }, { tools: { find: tool({ inputSchema: jsonSchema(schema) }) } });
  expect(vendor.taken[0].tools[0].function.parameters).toEqual(schema);
});

const find = tool({ inputSchema: z.object({ id: z.number() }), execute: () => "in transit" });
const OLDER = [
  ["gemini", "gemini-2.5-flash"],
  ["geminiChat", "gemini-2.5-flash"],
  ["anthropic", "claude-sonnet-4-0"],
] as const;
const MODELS = [...VENDOR_NAMES.map((name) => [name, undefined] as const), ...OLDER];

test.for(MODELS)("%s (%s) takes a format with optional properties, with tools and without", async ([name, model]) => {
  const schema = object({ from: PLACE, detour: { $ref: "#/properties/from" } }, { required: ["from"] });
  const output = Output.object({ schema: jsonSchema(schema) });
  const answer = '{"from":{"city":"Oslo"}}';
  const vendor = await startVendor(name, [FIND, answer], model);
  expect(replyOf(await generate({ main: vendor.config }, { output, tools: { find } }))).toBe(answer);
  expect(replyOf(await generate({ main: vendor.config }, { output }))).toBe(answer);
  expect(vendor.taken.map((body) => JSON.stringify(body).includes("detour"))).toEqual([true, true, true]);
  expect(vendor.refusals.filter((refusal) => !refusal.includes("'reasoning'"))).toEqual([]);
});

test("a format that strict mode takes is still enforced", async () => {
  const vendor = await startVendor("responses", ['{"city":"Oslo"}']);
  await generate({ main: vendor.config }, { output: Output.object({ schema: z.object({ city: z.string() }) }) });
  expect(vendor.taken[0].text.format).toMatchObject({ type: "json_schema", strict: true });
});

test("a vendor that refuses a schema gets JSON mode and the schema in words, and is refused only once", async () => {
  const vendor = await startVendor("deepseek", ['{"city":"Oslo"}'], "house-model");
  await generate(
    { main: vendor.config },
    { system: "Be brief.", output: Output.object({ schema: jsonSchema(PLACE) }) },
    2,
  );
  expect([vendor.taken[1].response_format, vendor.refusals.length]).toEqual([{ type: "json_object" }, 1]);
  expect(vendor.taken[1].messages[0].content).toMatch(/^Be brief.*JSON Schema.*"city"/s);
});

test("a format that is no object is asked for in words where only objects are enforced", async () => {
  const vendor = await startVendor("responses", ['["Oslo"]']);
  const output = Output.object({ schema: jsonSchema({ type: "array", items: { type: "string" } }) });
  expect(replyOf(await generate({ main: vendor.config }, { output }))).toBe('["Oslo"]');
  expect(vendor.taken[0].text?.format).toBeUndefined();
});

const PIXELS = "UElYRUxTUElYRUxT";
const DRAWING = "RFJBV0lOR0RSQVdJ";
const value = [
  { type: "text", text: "The parcel" },
  { type: "image-data", data: PIXELS, mediaType: "image/png" },
  { type: "text", text: "and its route" },
  { type: "image-data", data: DRAWING, mediaType: "image/svg+xml" },
];
const photograph = { tools: { find: { ...find, toModelOutput: () => ({ type: "content", value }) } } };
const TWICE = { calls: [...FIND.calls, ...FIND.calls] };

test.for(MODELS)("%s (%s) gets a tool's image as an image, or a note if it has no vision", async ([name, model]) => {
  const vendor = await startVendor(name, [TWICE, "Dented.", TWICE, "Unseen."], model);
  expect(replyOf(await generate({ main: vendor.config }, photograph))).toBe("Dented.");
  const blind = { ...vendor.config, models: { [vendor.model]: { capabilities: ["chat"] } } };
  expect(replyOf(await generate({ main: blind }, photograph))).toBe("Unseen.");
  const [seen, unseen] = [1, 3].map((at) => JSON.stringify(vendor.taken[at]));
  // Within a text, the quotes round it would be escaped.
  expect(seen.match(new RegExp(`("data":"|url":"data:image/png;base64,)${PIXELS}"`, "g"))).toHaveLength(2);
  expect(seen).toMatch(/The parcel.*and its route.*image\/svg\+xml was left out/);
  expect(unseen).toContain("image/png was left out");
  expect([seen.includes(DRAWING), unseen.includes(PIXELS)]).toEqual([false, false]);
});

test("a model that turns out to take no images gets the note", async () => {
  const provider = await startProvider(({ body }, index) => {
    if (JSON.stringify(body).includes(PIXELS))
      return { status: 404, text: "No endpoints found that support image input" };
    return index === 0 ? { tools: FIND.calls } : "Unseen.";
  });
  const main = { ...provider.config, models: { small: { capabilities: ["vision"] } } };
  expect([replyOf(await generate({ main }, photograph)), provider.requests.length]).toEqual(["Unseen.", 3]);
});

const providerOptions = {
  openai: { reasoningEffort: "low" },
  anthropic: { effort: "low" },
  google: { thinkingConfig: { thinkingLevel: "low" } },
  openaiCompatible: { top_k: 1, min_p: 0.1 },
  deepseek: { thinking: { type: "disabled" }, top_k: 2 },
  openrouter: { provider: { sort: "price" } },
  "my-gateway": { top_k: 3 },
};

test.for([
  ["responses", "main", { reasoning: { effort: "low" }, store: false }],
  ["anthropic", "main", { output_config: { effort: "low" } }],
  ["gemini", "main", { generationConfig: { thinkingConfig: { thinkingLevel: "low" } } }],
  ["deepseek", "main", { thinking: { type: "disabled" }, top_k: 2, min_p: 0.1 }],
  ["deepseek", "my-gateway", { thinking: { type: "disabled" }, top_k: 3 }],
  ["openrouter", "openrouter", { provider: { sort: "price" }, top_k: 1 }],
] as const)("providerOptions reach %s as the provider %s", async ([name, id, expected]) => {
  const vendor = await startVendor(name, ["Hello."]);
  await generate({ [id]: vendor.config }, { providerOptions });
  expect(vendor.taken[0]).toMatchObject(expected);
  expect("provider" in vendor.taken[0]).toBe(name === "openrouter");
});

test("providerOptions cannot change the model or raise the limit on the answer", async () => {
  const vendor = await startVendor("cerebras", ["Hello."]);
  await generate(
    { main: vendor.config },
    { maxOutputTokens: 50, providerOptions: { main: { model: "dear", max_tokens: 9000 } } },
  );
  expect(vendor.taken[0]).toMatchObject({ model: vendor.model, max_tokens: 50 });
});

test("the router's options reach no vendor, whatever its id", async () => {
  const vendor = await startVendor("cerebras", ["Hello."]);
  await generate({ errand: vendor.config }, { providerOptions: { errand: { role: "coding" } } });
  expect(Object.keys(vendor.taken[0]).sort()).toEqual(["messages", "model", "stream", "stream_options"]);
});
