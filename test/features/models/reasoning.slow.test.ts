import { join } from "node:path";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { expect, test } from "vitest";
import { z } from "zod";
import { callsOf, startEndpoint, startProvider, WEBHOOK_SECRET } from "../../support/models.js";
import { folder, replyOf, startErrand } from "../../support/server.js";
import { startVendor, VENDOR_NAMES, type VendorName } from "../../support/vendors/index.js";

// What a vendor wants back, it gets back as it came, and no other vendor gets it.

const FIND = {
  calls: [
    { name: "find", input: { id: 7 } },
    { name: "find", input: { id: 8 } },
  ],
};
const REFUND = { calls: [{ name: "refund" }] };
const IN_CONTEXT = { contextId: "c" };

/** An agent with a database of its own. Each call of `start` stops the server before, and may edit the agent. */
async function shopAgent(providers, settings = {}) {
  const shop = await startEndpoint(() => "in transit");
  const tools = { find: { url: shop.url }, refund: { url: `${shop.url}/refund`, permission: "ask" } };
  const targets = Object.entries(providers).flatMap(([id, { models }]) =>
    Object.keys(models).map((model) => `${id}/${model}`),
  );
  const db = join(folder(), "errand.db");
  let server: Awaited<ReturnType<typeof startErrand>> | undefined;
  async function start(edits = {}) {
    await server?.close();
    const agent = {
      kind: "llm",
      model: "all",
      systemPrompt: "Be brief.",
      tools,
      webhookSecret: WEBHOOK_SECRET,
      ...settings,
      ...edits,
    };
    server = await startErrand({
      db,
      providers,
      combos: { all: { targets } },
      routing: { retries: 0 },
      agents: { agent },
    });
    return { ...server.agent("agent"), server };
  }
  return { start, shop, tools };
}

/** Which of an answer's thought, signature and sealed thought a request holds. */
const returned = (body, mark: string) =>
  ["thought", "signature", "sealed"].filter((what) => JSON.stringify(body).includes(`${mark} ${what}`));

const WANTED: Record<VendorName, string[]> = {
  responses: ["signature"],
  openaiChat: [],
  anthropic: ["thought", "signature", "sealed"],
  gemini: ["thought", "signature"],
  geminiChat: ["signature"],
  openrouter: ["thought", "signature", "sealed"],
  openrouterGemini: ["signature"],
  deepseek: ["thought"],
  cerebras: ["thought"],
  groq: [],
  xai: ["thought"],
  mistral: ["thought"],
};

test.for(VENDOR_NAMES)("%s gets its own back in each later step and turn, across restarts", async (name) => {
  const vendor = await startVendor(name, [FIND, REFUND, "Refunded.", FIND, "Shipped."]);
  const { start } = await shopAgent({ main: vendor.config });
  const asking = await (await start()).send("Refund 7", IN_CONTEXT);
  expect(replyOf(await (await start()).send("yes", { taskId: asking.id }))?.trim()).toBe("Refunded.");
  expect(replyOf(await (await start()).send("And 8?", IN_CONTEXT))?.trim()).toBe("Shipped.");
  expect(vendor.taken.slice(1).map((body) => returned(body, vendor.marks[0]))).toEqual(Array(4).fill(WANTED[name]));
  // Groq shows only by refusing that it does not take its own field, once to each server.
  expect(vendor.refusals).toHaveLength(name === "groq" ? 3 : 0);
});

test("Gemini's signature on an empty last part goes back with the text", async () => {
  const vendor = await startVendor("gemini", ["Hello."]);
  const agent = await (await shopAgent({ main: vendor.config })).start();
  for (const text of ["Hi", "Thanks"]) await agent.send(text, IN_CONTEXT);
  expect(vendor.taken[1].contents[1].parts.at(-1)).toEqual({
    text: "Hello.",
    thoughtSignature: `${vendor.marks[0]} signature`,
  });
});

const PAIRS = VENDOR_NAMES.flatMap((first, at) =>
  [1, 4, 7].map((step) => [first, VENDOR_NAMES[(at + step) % VENDOR_NAMES.length]]),
);

test.for([...PAIRS, ["anthropic", "anthropic"], ["openrouter", "openrouter"]] as VendorName[][])(
  "a turn that %s began is finished by %s, and neither sees the other's reasoning",
  async ([firstName, secondName]) => {
    const first = await startVendor(firstName, [FIND, { status: 503 }, "Welcome."]);
    const second = await startVendor(secondName, [FIND, "Shipped."]);
    // These two are not known by their models' names, and so are each refused once.
    const learns = ["groq", "openrouterGemini"].includes(secondName);
    const agent = await (await shopAgent({ first: first.config, second: second.config })).start();
    expect(replyOf(await agent.send("Where is 7?", IN_CONTEXT))?.trim()).toBe("Shipped.");
    expect(replyOf(await agent.send("Thanks", IN_CONTEXT))?.trim()).toBe("Welcome.");
    for (const [vendor, other] of [
      [first, second],
      [second, first],
    ]) {
      expect(vendor.requests.flatMap(({ body }) => other.marks.flatMap((mark) => returned(body, mark)))).toEqual([]);
    }
    expect(returned(first.taken[2], first.marks[0])).toEqual(WANTED[firstName]);
    expect(second.refusals).toHaveLength(learns ? 1 : 0);
  },
);

test.for(["deepseek", "geminiChat", "mistral"] as const)(
  "%s under a gateway's name for it is refused only once for another model's calls",
  async (name) => {
    const first = await startVendor("cerebras", [FIND, { status: 503 }, FIND, { status: 503 }]);
    const second = await startVendor(name, ["Shipped."], "house-model");
    const agent = await (await shopAgent({ first: first.config, second: second.config })).start();
    for (const text of ["Where is 7?", "And 8?"]) expect(replyOf(await agent.send(text))).toBe("Shipped.");
    expect(second.refusals).toHaveLength(1);
  },
);

test.for(["deepseek", "geminiChat", "openrouter"] as const)(
  "%s gets its own back behind the type openai too",
  async (name) => {
    const vendor = await startVendor(name, [FIND, "Shipped."], "house-model");
    const agent = await (await shopAgent({ main: { ...vendor.config, type: "openai" } })).start();
    for (const text of ["Where is 7?", "Thanks"]) expect(replyOf(await agent.send(text, IN_CONTEXT))).toBe("Shipped.");
    expect([vendor.refusals, returned(vendor.taken[2], vendor.marks[0])]).toEqual([[], WANTED[name]]);
  },
);

test("one model of a provider does not get another's reasoning", async () => {
  const vendor = await startVendor("openrouter", ["Hello."]);
  const { start } = await shopAgent({ main: { ...vendor.config, models: { "a/one": {}, "b/two": {} } } });
  for (const model of ["main/a/one", "main/b/two", "main/a/one"]) await (await start({ model })).send("Hi", IN_CONTEXT);
  expect(vendor.taken.map((body) => returned(body, vendor.marks[0]))).toEqual([[], [], WANTED.openrouter]);
});

test.for(["systemPrompt", "tools"])(
  "Claude finishes a turn whose %s changed while it waited for consent",
  async (what) => {
    const vendor = await startVendor("anthropic", [REFUND, FIND, "Refunded."]);
    const { start, shop, tools } = await shopAgent({ main: vendor.config });
    const asking = await (await start()).send("Refund 7");
    const agent = await start(
      what === "tools" ? { tools: { ...tools, more: tools.find } } : { systemPrompt: "Be kind." },
    );
    expect(replyOf(await agent.send("yes", { taskId: asking.id }))?.trim()).toBe("Refunded.");
    expect(shop.requests.filter(({ url }) => url === "/refund")).toHaveLength(1);
    expect(vendor.refusals).toEqual([expect.stringContaining("bound to a different conversation")]);
    expect(returned(vendor.taken[2], vendor.marks[1])).toEqual(WANTED.anthropic);
  },
);

test("Claude goes on when memory lets go of the oldest turns", async () => {
  const vendor = await startVendor("anthropic", ["Noted."]);
  const agent = await (await shopAgent({ main: vendor.config }, { historyLimit: 4 })).start();
  for (const text of ["1", "2", "3", "4", "5", "6"]) expect(replyOf(await agent.send(text, IN_CONTEXT))).toBe("Noted.");
  expect(vendor.refusals).toHaveLength(1);
});

test("Claude goes on behind a gateway that withholds the header for dropping its thinking", async () => {
  const vendor = await startVendor("anthropic", [REFUND, FIND, "Refunded."]);
  const gateway = await startEndpoint(async (body, response) => {
    const answer = await fetch(`${vendor.config.baseUrl}/messages`, { method: "POST", body });
    const text = await answer.text();
    response.writeHead(answer.status, { "content-type": String(answer.headers.get("content-type")) }).end(text);
  });
  const { start } = await shopAgent({ main: { ...vendor.config, baseUrl: gateway.url } });
  const asking = await (await start()).send("Refund 7");
  const done = await (await start({ systemPrompt: "Be kind." })).send("yes", { taskId: asking.id });
  expect([replyOf(done)?.trim(), vendor.refusals.length]).toEqual(["Refunded.", 2]);
});

test.for(["responses", "anthropic", "gemini", "geminiChat", "openrouter"] as const)(
  "signatures that %s no longer knows are left out from then on, and its new ones go back",
  async (name) => {
    const vendor = await startVendor(name, [REFUND, FIND, "Refunded."]);
    const { start } = await shopAgent({ main: vendor.config });
    const asking = await (await start()).send("Refund 7", IN_CONTEXT);
    vendor.forgetSignatures();
    expect(replyOf(await (await start()).send("yes", { taskId: asking.id }))?.trim()).toBe("Refunded.");
    expect(replyOf(await (await start()).send("Thanks", IN_CONTEXT))).toBe("Refunded.");
    expect(vendor.marks.slice(0, 2).map((mark) => returned(vendor.taken[3], mark))).toEqual([[], WANTED[name]]);
    expect(vendor.refusals).toHaveLength(1);
  },
);

test.for(VENDOR_NAMES)("%s takes a conversation in which a model thought and then said nothing", async (name) => {
  const vendor = await startVendor(name, ["Hello."]);
  const silent = {
    role: "assistant",
    content: [
      { type: "reasoning", text: "Hm." },
      { type: "text", text: "\n" },
    ],
  };
  const messages = [{ role: "user", content: "Hi" }, silent, { role: "user", content: "Well?" }];
  const mine = async (_, ctx) => (await generateText({ model: ctx.model(), messages })).text;
  const server = await startErrand({ providers: { main: vendor.config }, skills: { mine } });
  expect([replyOf(await server.send("Hi", { skill: "mine" })), vendor.refusals]).toEqual(["Hello.", []]);
});

const find = tool({ inputSchema: z.object({ id: z.number() }), execute: () => "in transit" });

test.for(VENDOR_NAMES)("%s gets its own back in the AI SDK's tool loop", async (name) => {
  const vendor = await startVendor(name, [FIND, "Shipped.", FIND, "Shipped."]);
  async function mine(_, ctx) {
    const request = { model: ctx.model(), prompt: "Where is 7?", tools: { find }, stopWhen: stepCountIs(2) };
    return `${(await generateText(request)).text} ${await streamText(request).text}`;
  }
  const server = await startErrand({ providers: { main: vendor.config }, skills: { mine } });
  expect(replyOf(await server.send("Hi", { skill: "mine" }))).toBe("Shipped. Shipped.");
  expect([1, 3].map((at) => returned(vendor.taken[at], vendor.marks[at - 1]))).toEqual([WANTED[name], WANTED[name]]);
});

test("an id that only its maker takes is replaced for the next model in the AI SDK's tool loop", async () => {
  const first = await startVendor("openrouterGemini", [FIND, { status: 503 }]);
  const second = await startVendor("openaiChat", ["Shipped."]);
  const mine = async (_, ctx) =>
    (await generateText({ model: ctx.model("both"), prompt: "7?", tools: { find }, stopWhen: stepCountIs(2) })).text;
  const server = await startErrand({
    providers: { first: first.config, second: second.config },
    combos: { both: { targets: [`first/${first.model}`, second.model] } },
    skills: { mine },
  });
  expect([replyOf(await server.send("Hi", { skill: "mine" })), second.refusals]).toEqual(["Shipped.", []]);
});

test("Kimi gets the ids of its calls back as they came", async () => {
  const provider = await startProvider([{ tools: [{ name: "find", id: "functions.find:0" }] }, "Shipped."]);
  const agent = await (await shopAgent({ main: { ...provider.config, models: { "kimi-k3": {} } } })).start();
  await agent.send("Where is 7?");
  expect(provider.requests[1].body.messages.slice(-2)).toMatchObject([
    { tool_calls: [{ id: "functions.find:0" }] },
    { tool_call_id: "functions.find:0" },
  ]);
});

test("Gemini at a provider called openrouter takes another model's calls at once", async () => {
  const first = await startVendor("deepseek", [FIND, { status: 503 }]);
  const second = await startVendor("openrouterGemini", ["Shipped."]);
  const agent = await (await shopAgent({ first: first.config, openrouter: second.config })).start();
  expect([replyOf(await agent.send("Where is 7?")), second.refusals]).toEqual(["Shipped.", []]);
});

test("Claude with a budget for thinking finishes a turn that another model began", async () => {
  const first = await startVendor("deepseek", [FIND, { status: 503 }]);
  const second = await startVendor("anthropic", ["Shipped."], "claude-haiku-4-5");
  const providerOptions = { anthropic: { thinking: { type: "enabled", budgetTokens: 1024 } } };
  const mine = async (_, ctx) =>
    (
      await generateText({
        model: ctx.model("both"),
        prompt: "7?",
        tools: { find },
        stopWhen: stepCountIs(2),
        providerOptions,
      })
    ).text;
  const server = await startErrand({
    providers: { first: first.config, second: second.config },
    combos: { both: { targets: [first.model, second.model] } },
    skills: { mine },
  });
  expect(replyOf(await server.send("Hi", { skill: "mine" }))).toBe("Shipped.");
  expect(second.refusals).toEqual([expect.stringContaining("must start with a thinking block")]);
});

test.for([
  ["anthropic", (mark) => [{ anthropic: { signature: `${mark} signature` } }], ["thought", "signature"]],
  ["gemini", (mark) => [undefined, { google: { thoughtSignature: `${mark} signature` } }], ["signature"]],
  ["geminiChat", (mark) => [undefined, { openaiCompatible: { thoughtSignature: `${mark} signature` } }], ["signature"]],
  ["deepseek", () => [], ["thought"]],
] as const)(
  "a step of %s that was stored without a stamp goes back to it, and to no other",
  async ([name, optionsOf, wanted]) => {
    const [vendor, other] = [await startVendor(name, [FIND, "Shipped."]), await startVendor("cerebras", ["Shipped."])];
    async function mine(_, ctx) {
      const asked = { prompt: "Where is 7?", tools: { find } };
      const [{ toolCallId }] = (await generateText({ model: ctx.model(vendor.model), ...asked })).toolCalls;
      const [ofThought, ofCall] = optionsOf(vendor.marks[0]);
      const call = { toolCallId, toolName: "find" };
      const content = [
        { type: "reasoning", text: `${vendor.marks[0]} thought`, providerOptions: ofThought },
        { type: "tool-call", ...call, input: { id: 7 }, providerOptions: ofCall },
      ];
      const result = { type: "tool-result", ...call, output: { type: "text", value: "in transit" } };
      const prompt = [
        { role: "user", content: asked.prompt },
        { role: "assistant", content },
        { role: "tool", content: [result] },
      ];
      for (const { model } of [vendor, other]) await generateText({ model: ctx.model(model), ...asked, prompt });
      return "Done.";
    }
    const server = await startErrand({ providers: { main: vendor.config, other: other.config }, skills: { mine } });
    expect(replyOf(await server.send("Hi", { skill: "mine" }))).toBe("Done.");
    expect([vendor.taken[1], other.taken[0]].map((body) => returned(body, vendor.marks[0]))).toEqual([wanted, []]);
    expect([...vendor.refusals, ...other.refusals]).toEqual([]);
  },
);

test.for(["xai", "geminiChat", "gemini", "openaiChat"] as const)(
  "the reasoning tokens of %s are charged, once",
  async (name) => {
    const { config, model } = await startVendor(name, ["Hello."]);
    const agent = await (
      await shopAgent({ main: { ...config, models: { [model]: { inputPrice: 0, outputPrice: 1 } } } })
    ).start();
    expect((await agent.send("Hi")).metadata.usage).toEqual({ inputTokens: 100, outputTokens: 1009, cost: 0.001009 });
  },
);

test("each step of Claude's tool loop reads the step before from the cache", async () => {
  const vendor = await startVendor("anthropic", [FIND, FIND, "Shipped."], "claude-haiku-4-5");
  const agent = await (await shopAgent({ main: vendor.config })).start();
  const calls = await callsOf(agent.server, (await agent.send("Where is 7?")).id);
  // Each step adds 4,000 tokens. A million cost $1.25 to write and $0.10 to read, and the 10 out cost $0.00005.
  expect(calls.map(({ cost }) => cost).sort()).toEqual([0.00505, 0.00545, 0.00585]);
});

test("a request without tools pays for no cache, and a skill's own marks are the only ones", async () => {
  const vendor = await startVendor("anthropic", ["Hello."]);
  const marked = {
    role: "user",
    content: "Hi",
    providerOptions: { anthropic: { cacheControl: { type: "ephemeral", ttl: "1h" } } },
  };
  async function mine(_, ctx) {
    await generateText({ model: ctx.model(), system: "Be brief.", prompt: "Hi" });
    await generateText({ model: ctx.model(), system: "Be brief.", messages: [marked], tools: { find } });
  }
  await (await startErrand({ providers: { main: vendor.config }, skills: { mine } })).send("Hi", { skill: "mine" });
  expect(vendor.requests.map(({ body }) => body.match(/"cache_control":{.*?}/g))).toEqual([
    null,
    ['"cache_control":{"type":"ephemeral","ttl":"1h"}'],
  ]);
});
