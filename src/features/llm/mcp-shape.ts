// The MCP client parses and checks a message in one go, so it gets only those that are within the limits on shape.

import { isSpecType } from "@modelcontextprotocol/client";
import { createParser } from "eventsource-parser";
import { atOnce, inSlices } from "../../capacity/slices.js";
import { isObject } from "../../protocol/json.js";
import { JsonOutline, PIECE_BYTES } from "../../protocol/json-outline.js";
import { type Limits, pastLimit } from "../../protocol/limits.js";

const WHAT = "The MCP server's answer";
const BLOCKS_A_SLICE = 200;
const NEWLINE = 0x0a;

function* checkShape(bytes: Buffer, limits: Limits): Generator<void, void> {
  const outline = new JsonOutline(bytes, limits, WHAT);
  let json: unknown;
  try {
    yield* outline.scan();
    json = yield* outline.parse();
  } catch (cause) {
    // The client has its own way with what is not JSON, and all of it before the fault has been counted.
    if (cause instanceof SyntaxError) return;
    throw cause;
  }
  let items = 0;
  for (const message of Array.isArray(json) ? json : [json]) {
    const { content, tools } = isObject(message) && isObject(message.result) ? message.result : ({} as never);
    const blocks = Array.isArray(content) ? content : [];
    items += 1 + blocks.length + (Array.isArray(tools) ? tools.length : 0);
    if (items > limits.answerItems) throw pastLimit(WHAT, limits, "answerItems", "blocks");
    // The client would find fault with each, against every kind of block.
    for (const [index, block] of blocks.entries()) {
      if (!isSpecType.ContentBlock(block)) throw new Error(`${WHAT}: content[${index}] does not fit the protocol.`);
      if (index % BLOCKS_A_SLICE === 0) yield;
    }
  }
}

async function* checkedEvents(body: AsyncIterable<Uint8Array>, check: Check): AsyncGenerator<Uint8Array> {
  const decoder = new TextDecoder();
  const completed: string[] = [];
  const parser = createParser({ onEvent: ({ data }) => void completed.push(data) });
  for await (const chunk of body) {
    parser.feed(decoder.decode(chunk, { stream: true }));
    // Without this chunk, the client does not have the end of these events.
    for (const data of completed.splice(0)) await check(Buffer.from(data));
    yield chunk;
  }
}

type Check = (bytes: Buffer) => Promise<void>;

export async function checkedResponse(response: Response, url: string, limits: Limits): Promise<Response> {
  const check: Check = async (bytes) => {
    if (bytes.length > PIECE_BYTES) await inSlices(url, checkShape(bytes, limits));
  };
  const type = response.headers.get("content-type") ?? "";
  if (!response.body || !response.ok) return response;
  if (/text\/event-stream/i.test(type)) return new Response(checkedEvents(response.body, check), response);
  if (!/json/i.test(type)) return response;
  const bytes = Buffer.from(await response.arrayBuffer());
  await check(bytes);
  return new Response(bytes, response);
}

/** Gives a function for each chunk of a command's output, which throws if that ends a message that is refused. */
export function lineChecker(limits: Limits): (chunk: Buffer) => void {
  let open: Buffer[] = [];
  return (chunk) => {
    let from = 0;
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, from)) {
      const line = Buffer.concat([...open, chunk.subarray(from, end)]);
      [open, from] = [[], end + 1];
      if (line.length > PIECE_BYTES) atOnce(checkShape(line, limits));
    }
    if (from < chunk.length) open.push(chunk.subarray(from));
  };
}
