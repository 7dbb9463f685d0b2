import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { FastifyReply } from "fastify";
import type { Call } from "../agents/call.js";
import type { A2AError } from "../protocol/errors.js";
import type { Gate } from "./gate.js";

const KEEP_ALIVE_MS = 15_000;

const HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-cache, no-transform",
  // nginx holds events back without this.
  "x-accel-buffering": "no",
};

/** Anything that can be read in batches, as an `EventStream` can. */
export interface Source<Item> {
  next(): Promise<Item[] | undefined>;
  close(): void;
}

/** How items look on the wire. Each function gives whole events, made with `sseEvent`, or "" for none. */
export interface Framing<Item> {
  item(item: Item): string;
  /** The last words of a stream that is cut short. */
  failure(error: A2AError): string;
}

export function sseEvent(data: unknown, id?: number | string): string {
  const line = `data: ${JSON.stringify(data)}\n\n`;
  return id === undefined ? line : `id: ${id}\n${line}`;
}

export function sseError(data: unknown): string {
  return `event: error\n${sseEvent(data)}`;
}

/** Writes every Server-Sent Events response, with one keep-alive timer for them all. */
export class EventWriter {
  readonly #open = new Set<ServerResponse>();
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly gate: Gate,
    private readonly explain: (error: unknown) => A2AError,
  ) {}

  /** Takes the reply over, keeping the headers set on it, and closes `source` at the end. */
  send<Item>(reply: FastifyReply, call: Call, source: Source<Item>, framing: Framing<Item>): void {
    const { raw, request } = reply.hijack();
    // A stream may be open for days, and must not keep its request's body for as long.
    request.body = undefined;
    if (raw.destroyed || request.method === "HEAD") {
      source.close();
      raw.writeHead(200, HEADERS).end();
      return;
    }
    raw.writeHead(200, { ...(reply.getHeaders() as OutgoingHttpHeaders), ...HEADERS });
    // Corked, the headers share a packet with events that are ready, and still leave at once if none are.
    raw.cork();
    raw.flushHeaders();
    process.nextTick(() => raw.writableEnded || raw.uncork());
    this.#pump(raw, call, source, framing);
  }

  /** Asks for the next batch only when the socket has taken the last, so a stalled reader holds one batch at most. */
  #pump<Item>(raw: ServerResponse, call: Call, source: Source<Item>, framing: Framing<Item>): void {
    const release = (): boolean => {
      if (!this.#remove(raw)) return false;
      unwatch();
      source.close();
      return true;
    };
    const fail = (error: unknown): void => {
      if (!release()) return;
      if (raw.writableNeedDrain) raw.destroy();
      else raw.end(framing.failure(this.explain(error)));
    };
    const write = (items: Item[] | undefined): void => {
      if (!this.#open.has(raw)) return;
      if (!items) {
        release();
        raw.end();
        return;
      }
      let text = "";
      for (const item of items) text += framing.item(item);
      if (text === "" || raw.write(text)) pull();
      else raw.once("drain", pull);
    };
    const pull = (): void => {
      if (this.#open.has(raw)) source.next().then(write).catch(fail);
    };
    const unwatch = this.gate.watch(call, fail);
    this.#add(raw);
    raw.on("close", release);
    pull();
  }

  #add(raw: ServerResponse): void {
    this.#open.add(raw);
    this.#timer ??= setInterval(() => {
      for (const open of this.#open) if (!open.writableNeedDrain) open.write(": keep-alive\n\n");
    }, KEEP_ALIVE_MS);
  }

  #remove(raw: ServerResponse): boolean {
    const wasOpen = this.#open.delete(raw);
    if (this.#open.size === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
    }
    return wasOpen;
  }
}
