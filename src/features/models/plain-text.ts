// The AI SDK passes each event through six web streams and a schema, which costs more than all else that Errand does
// with a token. Most events only go on with the text before them, and those are read here instead.

import { isObject } from "../../protocol/json.js";
import type { Metadata } from "../../protocol/types.js";
import type { StreamPart } from "./types.js";

type TextDelta = Extract<StreamPart, { type: "text-delta" }>;

interface Continuation {
  text: string;
  /** Which text of the answer it belongs to. */
  block: unknown;
}

const isUnset = (value: unknown): boolean =>
  value === undefined || value === null || value === "" || (Array.isArray(value) && value.length === 0);

function inChatChunk({ choices, usage, error }: Metadata): Continuation | undefined {
  const choice: unknown = Array.isArray(choices) && choices.length === 1 && choices[0];
  if (usage || error || !isObject(choice) || !isUnset(choice.finish_reason) || choice.logprobs) return undefined;
  const { delta } = choice;
  if (!isObject(delta) || typeof delta.content !== "string") return undefined;
  for (const name in delta) if (name !== "content" && name !== "role" && !isUnset(delta[name])) return undefined;
  return { text: delta.content, block: choice.index };
}

/** The text of an event that holds nothing else. Gemini's events always have counts too, and are few. */
function continuationIn(data: string): Continuation | undefined {
  let event: unknown;
  try {
    event = JSON.parse(data);
  } catch {
    return undefined;
  }
  if (!isObject(event)) return undefined;
  const { type, delta } = event;
  if (type === "content_block_delta") {
    const isText = isObject(delta) && delta.type === "text_delta" && typeof delta.text === "string";
    return isText ? { text: delta.text as string, block: event.index } : undefined;
  }
  if (type === "response.output_text.delta") {
    return typeof delta === "string" && isUnset(event.logprobs) ? { text: delta, block: event.item_id } : undefined;
  }
  return inChatChunk(event);
}

/** Node accepts one connection in each turn of the event loop, so hundreds of streams must not make the turns long. */
const DELTAS_PER_TURN = 2;
/** Where other work makes them long, text waits for no more than this. */
const LONGEST_WAIT_MS = 500;

/** The streams that have text to pass on. There is one thread, so all servers of a process share the line. */
const line: { stream: PlainText; since: number }[] = [];

function serveLine(): void {
  const overdue = performance.now() - LONGEST_WAIT_MS;
  const later = line.findIndex(({ since }, place) => place >= DELTAS_PER_TURN && since > overdue);
  const served = line.splice(0, later < 0 ? line.length : later);
  if (line.length > 0) setImmediate(serveLine);
  for (const { stream } of served) stream.flush();
}

/**
 * Takes an event from the SDK only once the SDK has read all before it, and has made the last of those, an event of
 * the same form, into a delta. So the parts keep their order, and their id and metadata are still the SDK's.
 */
export class PlainText {
  /** How many events the SDK has been left, and has not read yet. */
  #unread = 0;
  #lastLeft: Continuation | undefined;
  /** What the SDK has made of that. */
  #delta: TextDelta | undefined;
  #text = "";

  constructor(private readonly pass: (part: TextDelta) => void) {}

  /** Tells whether it has taken the event. Its text is passed on in its turn, or before the next event that is left. */
  take(data: string): boolean {
    const next = continuationIn(data);
    if (next && this.#delta && next.block === this.#lastLeft?.block) {
      const joins = this.#text === "" && next.text !== "";
      if (joins && line.push({ stream: this, since: performance.now() }) === 1) setImmediate(serveLine);
      this.#text += next.text;
      return true;
    }
    this.flush();
    this.#unread += 1;
    this.#lastLeft = next;
    this.#delta = undefined;
    return false;
  }

  /** All that has come since the last time is one delta, so a server that falls behind has less to do. */
  flush(): void {
    const delta = this.#text;
    this.#text = "";
    if (delta !== "") this.pass({ ...(this.#delta as TextDelta), delta });
  }

  /** Hears of each part from the SDK, which gives a raw one for every event. */
  follow(part: StreamPart): void {
    if (part.type === "raw") this.#unread -= 1;
    const made = this.#unread === 0 && part.type === "text-delta" && part.delta === this.#lastLeft?.text;
    this.#delta = made ? part : undefined;
  }
}
