// The AI SDK hides pings and comments, and reads an error's body up to 2 GB. So an attempt watches the bytes itself.

import { STATUS_CODES } from "node:http";
import type { Readable } from "node:stream";
import { createParser } from "eventsource-parser";
import { type Dispatcher, request } from "undici";

/** Hears of the requests that are made with one abort signal. */
interface FetchWatcher {
  sending(): void;
  responded(ok: boolean): void;
  /** Bytes of a response that is ok. */
  received(bytes: number): void;
  /** Is offered the data of each event in those bytes. The SDK gets only those that it does not take. */
  take(data: string): boolean;
}

const watchers = new WeakMap<AbortSignal, FetchWatcher>();

export function watchFetches(signal: AbortSignal, watcher: FetchWatcher): void {
  watchers.set(signal, watcher);
}

const MAX_ERROR_BYTES = 64 * 1024;
const MAX_REDIRECTS = 20;

/** Follows the redirects that keep a POST, and as in `fetch` the key goes to no other origin. */
async function post(url: URL, init: RequestInit, redirects = 0): Promise<Dispatcher.ResponseData> {
  const headers = { ...(init.headers as Record<string, string>), "accept-encoding": "identity" };
  const { body, signal } = init as { body: string; signal?: AbortSignal };
  // The attempt has timeouts of its own, which may be longer than undici's five minutes.
  const response = await request(url, { method: "POST", headers, body, signal, headersTimeout: 0, bodyTimeout: 0 });
  const { statusCode, headers: given } = response;
  if ((statusCode !== 307 && statusCode !== 308) || !given.location || redirects === MAX_REDIRECTS) return response;
  await response.body.dump();
  const next = new URL(String(given.location), url);
  const kept = Object.entries(headers).filter(([name]) => next.origin === url.origin || !/auth|key|cookie/i.test(name));
  return post(next, { ...init, headers: Object.fromEntries(kept) }, redirects + 1);
}

/** `reader` makes the function that gets each piece of the body, and tells whether it wants more. */
function webStream(
  body: Readable,
  reader: (pass: (bytes: Uint8Array) => void) => (bytes: Buffer) => boolean,
): ReadableStream<Uint8Array> {
  return new ReadableStream({
    start(controller): void {
      const read = reader((bytes) => controller.enqueue(bytes));
      body.on("error", (error) => controller.error(error));
      body.on("end", () => body.errored || controller.close());
      body.on("data", (bytes: Buffer) => {
        if (body.destroyed || read(bytes)) return;
        controller.close();
        body.destroy();
      });
    },
    cancel: () => void body.destroy(),
  });
}

function startOf(body: Readable): ReadableStream<Uint8Array> {
  let room = MAX_ERROR_BYTES;
  return webStream(body, (pass) => (bytes) => {
    pass(bytes);
    room -= bytes.length;
    return room > 0;
  });
}

function eventsIn(body: Readable, watcher: FetchWatcher | undefined): ReadableStream<Uint8Array> {
  const decoder = new TextDecoder();
  return webStream(body, (pass) => {
    const parser = createParser({
      onEvent: ({ data }) => watcher?.take(data) || pass(Buffer.from(`data: ${data.replaceAll("\n", "\ndata: ")}\n\n`)),
    });
    return (bytes) => {
      watcher?.received(bytes.length);
      parser.feed(decoder.decode(bytes, { stream: true }));
      return true;
    };
  });
}

/**
 * The `fetch` of every provider, which takes a POST for an event stream. Node's own costs twice as much for each token.
 * A request that goes round it is taken for one that was never sent.
 */
export const watchedFetch: typeof fetch = async (url, init = {}) => {
  const watcher = init.signal ? watchers.get(init.signal) : undefined;
  watcher?.sending();
  const { statusCode, headers, body } = await post(new URL(String(url)), init).catch((cause) => {
    // The SDK knows a failed connection by these words.
    throw init.signal?.aborted ? cause : new TypeError("fetch failed", { cause });
  });
  const ok = statusCode < 300;
  watcher?.responded(ok);
  // A `Response` cannot be made with a status that HTTP does not define, nor with a body where HTTP has none.
  const status = statusCode > 599 ? 502 : statusCode;
  const stream = ok ? eventsIn(body, watcher) : startOf(body);
  const about = { status, statusText: STATUS_CODES[status], headers: headers as Record<string, string> };
  return new Response([204, 205, 304].includes(status) ? null : stream, about);
};
