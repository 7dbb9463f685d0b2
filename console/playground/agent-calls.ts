import { createParser, type EventSourceMessage } from "eventsource-parser";
import { ERRORS, type ErrorReason } from "../../src/protocol/errors.js";
import type { AgentCard, StreamResponse } from "../../src/protocol/types.js";
import { ApiError, type Client, path } from "../api/client.js";

const MOST_FRAMES = 300;
/** The server writes to a stream every 15 s. One that is silent for this long has broken without a word. */
const SILENT_MS = 40_000;
/** The methods whose result is a task, and no event. */
const BARE_TASK = ["GetTask", "CancelTask"];

export interface Frame {
  number: number;
  outgoing: boolean;
  label: string;
  /** The SSE id. */
  id?: string;
  /** Since the latest request. */
  ms: number;
  json: unknown;
}

interface Reply {
  result?: StreamResponse;
  error?: { message: string; data?: { reason?: ErrorReason }[] };
}

interface CallOptions {
  signal?: AbortSignal;
  headers?: Record<string, string>;
  /** The server has begun a stream, which may have nothing to say yet. */
  onOpen?(): void;
  /** Gets each result, with its SSE id if it has one. Returns true when it wants no more. */
  take?(event: StreamResponse, eventId: number | undefined): unknown;
}

export interface ChatAgent {
  id: string;
  card: AgentCard;
}

async function* eventsOf(body: ReadableStream<Uint8Array>): AsyncGenerator<EventSourceMessage> {
  const events: EventSourceMessage[] = [];
  const parser = createParser({ onEvent: (event) => events.push(event) });
  const decoder = new TextDecoder();
  const reader = body.getReader();
  const close = (): void => void reader.cancel().catch(() => {});
  try {
    for (;;) {
      const silence = setTimeout(close, SILENT_MS);
      const { done, value } = await reader.read().finally(() => clearTimeout(silence));
      if (done) return;
      parser.feed(decoder.decode(value, { stream: true }));
      yield* events.splice(0);
    }
  } finally {
    close();
  }
}

/** Requests to one agent over A2A v1.0 JSON-RPC, with a record of what passed. A refusal throws an `ApiError`. */
export class AgentCalls {
  /** The newest ones. */
  readonly frames: Frame[] = [];
  #requests = 0;
  #began = 0;

  constructor(
    private readonly client: Client,
    private readonly agent: ChatAgent,
    private readonly onFrame: () => void,
  ) {}

  async call(method: string, params: object, { signal, headers, onOpen, take }: CallOptions = {}): Promise<void> {
    const { id, card } = this.agent;
    const body = { jsonrpc: "2.0", id: ++this.#requests, method, params };
    const extensions = card.capabilities.extensions?.flatMap(({ uri, required }) => (required ? uri : [])).join();
    this.#began = performance.now();
    this.#record({ outgoing: true, label: method, json: body });
    const response = await this.client.fetch(id === "host" ? "/a2a" : path`/a2a/${id}`, {
      method: "POST",
      body,
      headers: { "a2a-version": "1.0", ...(extensions && { "a2a-extensions": extensions }), ...headers },
      signal,
    });

    const receive = (reply: Reply, eventId?: string): unknown => {
      signal?.throwIfAborted();
      const event = BARE_TASK.includes(method) && reply.result ? ({ task: reply.result } as never) : reply.result;
      this.#record({ outgoing: false, label: Object.keys(event ?? {})[0] ?? "error", id: eventId, json: reply });
      if (event) return take?.(event, eventId ? Number(eventId) : undefined);
      const reason = reply.error?.data?.[0]?.reason ?? "INTERNAL_ERROR";
      throw new ApiError(ERRORS[reason].http, reply.error?.message ?? "The answer is no JSON-RPC reply.", reason);
    };
    if (!response.body || !response.headers.get("content-type")?.includes("event-stream")) {
      receive(await response.json());
      return;
    }
    onOpen?.();
    for await (const event of eventsOf(response.body)) if (receive(JSON.parse(event.data), event.id)) return;
  }

  #record(frame: Omit<Frame, "number" | "ms">): void {
    const number = (this.frames.at(-1)?.number ?? 0) + 1;
    this.frames.push({ ...frame, number, ms: performance.now() - this.#began });
    if (this.frames.length > MOST_FRAMES) this.frames.shift();
    this.onFrame();
  }
}
