import fc from "fast-check";
import { expect, test } from "vitest";
import { gate, route, startEndpoint, startProvider } from "../../support/models.js";
import { replyOf, startErrand } from "../../support/server.js";
import { chunk, claude, type Events, PRICED, responseCreated, startWire, type Wire } from "./scripted-wires.js";

const USAGE = { choices: [], usage: { prompt_tokens: 10, completion_tokens: 5 } };

/** A block is text or reasoning, in pieces. */
type Block = { thinks: boolean; pieces: string[] };

function chatEvents(blocks: Block[]) {
  const deltas = blocks.flatMap(({ thinks, pieces }) =>
    pieces.map((piece) =>
      chunk(thinks ? { content: "", reasoning_content: piece } : { content: piece, refusal: null }),
    ),
  );
  return [...deltas, chunk({ content: "." }, "stop"), USAGE];
}

const EVENTS: Partial<Record<Wire, (blocks: Block[]) => object[]>> = {
  compatible: chatEvents,
  chat: chatEvents,
  anthropic: (blocks) => [
    claude.start(),
    ...blocks.flatMap(({ thinks, pieces }, at) => [
      claude.open(at, thinks ? { type: "thinking", thinking: "" } : { type: "text", text: "" }),
      ...pieces.map((text) =>
        claude.delta(at, thinks ? { type: "thinking_delta", thinking: text } : { type: "text_delta", text }),
      ),
      claude.close(at),
    ]),
    ...claude.end("end_turn"),
  ],
  responses(blocks) {
    const items = blocks.map((_, at) => ({ output_index: at, item: { type: "message", id: `m${at}` } }));
    return [
      responseCreated,
      ...items.map((item) => ({ type: "response.output_item.added", ...item })),
      ...blocks.flatMap(({ pieces }, at) =>
        pieces.map((delta) => ({ type: "response.output_text.delta", item_id: `m${at}`, delta, logprobs: [] })),
      ),
      ...items.map((item) => ({ type: "response.output_item.done", ...item })),
      { type: "response.completed", response: { usage: { input_tokens: 10, output_tokens: 5 } } },
    ];
  },
};

/** Gives a model's parts, with neighbouring deltas joined. A call that asks for raw chunks is read by the AI SDK alone. */
async function listen({ text }, ctx) {
  const prompt = [{ role: "user", content: [{ type: "text", text: "Hello" }] }];
  const { stream } = await ctx.model("p/big").doStream({ prompt, includeRawChunks: text === "raw" });
  const parts = [];
  for await (const part of stream) {
    const last = parts.at(-1);
    if (part.type === "text-delta" && last.type === part.type && last.id === part.id) last.delta += part.delta;
    else if (part.type === "finish") parts.push({ usage: part.usage, finishReason: part.finishReason });
    else if (part.type !== "raw") parts.push({ ...part });
  }
  return { data: parts };
}

test.for(Object.keys(EVENTS) as Wire[])(
  "on the wire %s, text that goes past the AI SDK comes out as it would there",
  async (wire) => {
    let events: Events = [];
    const { server } = await startWire(wire, () => events, { skills: { listen } });
    const partsOf = async (raw: boolean) =>
      (await server.send(raw ? "raw" : "plain", { metadata: { skill: "listen" } })).artifacts[0].parts[0].data;
    const pieces = fc.array(fc.constantFrom("a", " b", "\n", '"', "ø", "data: "), { minLength: 2, maxLength: 5 });
    const blocks = fc.array(fc.record({ thinks: fc.boolean(), pieces }), { maxLength: 3 });
    const pauses = fc.array(fc.boolean(), { minLength: 30, maxLength: 30 });
    const property = fc.asyncProperty(blocks, pauses, async (given, paused) => {
      const all = EVENTS[wire]([{ thinks: false, pieces: ["Well", ",", " "] }, ...given]);
      events = all.flatMap((event, at) => (paused[at] ? [event, 2] : [event]));
      expect(await partsOf(false)).toEqual(await partsOf(true));
    });
    await fc.assert(property, { seed: 20, numRuns: 8 });
  },
);

const sse = (events: object[]) => events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");

/** Its provider sends a word, and `rest` in one packet once the skill has that word. Gives the deltas that the skill got. */
async function deltasOf(rest: object[]) {
  const heard = gate();
  const vendor = await startEndpoint(async (_, response) => {
    response.writeHead(200, { "content-type": "text/event-stream" }).write(sse([chunk({ content: "One" })]));
    await heard.opened;
    response.end(sse(rest));
  });
  const deltas = [];
  async function collect(_, ctx) {
    const prompt = [{ role: "user", content: [{ type: "text", text: "Hello" }] }];
    for await (const part of (await ctx.model().doStream({ prompt })).stream) {
      if (part.type === "text-delta" && deltas.push(part.delta)) heard.open();
    }
  }
  const p = { type: "openai-compatible", baseUrl: vendor.url, models: { big: PRICED } } as const;
  const server = await startErrand({ providers: { p }, skills: { collect } });
  const { status } = await server.send("Go", { metadata: { skill: "collect" } });
  return [deltas, status.state];
}

const MORE = [chunk({ content: " two" }), chunk({ content: " three" })];

test("deltas that come together are one", async () => {
  expect(await deltasOf([...MORE, chunk({}, "stop"), USAGE])).toEqual([["One", " two three"], "TASK_STATE_COMPLETED"]);
});

test.for([
  ["stops", []],
  ["sends an error", [{ error: { message: "Overloaded" } }]],
])("the last words of a stream that %s are still shown", async ([, end]) => {
  expect(await deltasOf([...MORE, ...end])).toEqual([["One", " two three"], "TASK_STATE_FAILED"]);
});

test("a provider's redirect is followed, and its key goes to no other origin", async () => {
  const target = await startProvider("Moved.");
  const keys = [];
  const first = await startEndpoint((_, response, { url, headers }) => {
    keys.push(headers.authorization);
    response.writeHead(307, { location: url === "/moved" ? `${target.baseUrl}/chat/completions` : "/moved" }).end();
  });
  const server = await startErrand({
    providers: { p: { ...target.config, baseUrl: first.url, apiKey: "scripted-key" } },
  });
  expect(replyOf(await route(server))).toBe("Moved.");
  expect([...keys, target.requests[0].headers.authorization]).toEqual([
    ...Array(2).fill("Bearer scripted-key"),
    undefined,
  ]);
});
