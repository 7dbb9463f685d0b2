import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

// A model provider on loopback that speaks OpenAI's chat completions, and fails on demand as real ones do.
// It imports nothing from the test runner, so that a benchmark can use it too.

export interface Reply {
  /** An array gives the chunks; a string is sent word by word. */
  text?: string | string[];
  /** A string as `input` is sent as it stands, so it may be broken JSON. */
  tools?: { name: string; input?: unknown; id?: string }[];
  /** Refuse with this HTTP status, and `text` as the error's message. */
  status?: number;
  /** The whole body of that refusal, in place of OpenAI's shape. */
  body?: unknown;
  headers?: Record<string, string>;
  /** After `text`: wait for this (or for good, with `true`), and then send `rest`. */
  stall?: true | Promise<unknown>;
  rest?: string;
  /** After `text`: drop the connection, end the body with no finish reason, or send an error event. */
  cut?: "reset" | "end" | "error";
  /** The error of that event. Servers that have already said 200 put the real status in its `code`. */
  error?: { message: string; code?: number; metadata?: object };
  /** The pause before each chunk but the first. */
  gapMs?: number;
  /** By default 10 in and one out for each chunk. `null` reports none. */
  usage?: { input: number; output: number } | null;
  finish?: string;
}

interface ProviderRequest {
  // biome-ignore lint/suspicious/noExplicitAny: tests read it freely.
  body: any;
  headers: IncomingHttpHeaders;
  /** Whether the caller hung up before the reply ended. */
  aborted: boolean;
}

/** A list is played in order, and its last reply repeats. */
export type Script =
  Reply | string | (Reply | string)[] | ((request: ProviderRequest, index: number) => Reply | string);

const words = (text: Reply["text"] = []) => (Array.isArray(text) ? text : (text.match(/\s*\S+\s*/g) ?? []));

function replyTo(script: Script, request: ProviderRequest, index: number): Reply {
  const list = [typeof script === "function" ? script(request, index) : script].flat();
  const reply = list[Math.min(index, list.length - 1)];
  return typeof reply === "string" ? { text: reply } : reply;
}

async function play(reply: Reply, { body }: ProviderRequest, index: number, response: ServerResponse) {
  const sendJson = (status: number, value: unknown) =>
    response.writeHead(status, { "content-type": "application/json", ...reply.headers }).end(JSON.stringify(value));
  if (reply.status)
    return sendJson(reply.status, reply.body ?? { error: { message: reply.text ?? "Scripted failure" } });

  const chunks = words(reply.text);
  const calls = reply.tools?.map(({ name, input = {}, id }, at) => ({
    index: at,
    id: id ?? `call_${index}_${at}`,
    type: "function",
    function: { name, arguments: typeof input === "string" ? input : JSON.stringify(input) },
  }));
  const finish_reason = reply.finish ?? (calls ? "tool_calls" : "stop");
  const { input, output } = reply.usage ?? { input: 10, output: chunks.length };
  const usage = reply.usage === null ? undefined : { prompt_tokens: input, completion_tokens: output };
  const head = { id: `chatcmpl-${index}`, created: 1_700_000_000, model: body.model };
  const stall = () => (reply.stall === true ? once(response, "close") : reply.stall);

  if (!body.stream) {
    await stall();
    const message = { role: "assistant", content: chunks.join("") + (reply.rest ?? ""), tool_calls: calls };
    return sendJson(200, {
      ...head,
      object: "chat.completion",
      choices: [{ index: 0, message, finish_reason }],
      usage,
    });
  }

  const event = (value: unknown) => `data: ${JSON.stringify(value)}\n\n`;
  const chunk = (rest: object) => response.write(event({ ...head, object: "chat.completion.chunk", ...rest }));
  const delta = (delta: object, finish_reason?: string) => chunk({ choices: [{ index: 0, delta, finish_reason }] });
  response.writeHead(200, { "content-type": "text/event-stream", ...reply.headers });
  delta({ role: "assistant", content: "" });
  for (const [at, content] of chunks.entries()) {
    if (reply.gapMs && at > 0) await sleep(reply.gapMs);
    if (response.destroyed) return;
    delta({ content });
  }
  if (reply.stall) await stall();
  if (reply.cut === "reset") return response.socket?.destroySoon();
  const { error = { message: "Overloaded" } } = reply;
  if (reply.cut) return response.end(reply.cut === "error" ? event({ error }) : "");
  for (const content of words(reply.rest)) delta({ content });
  for (const call of calls ?? []) {
    delta({ tool_calls: [{ ...call, function: { ...call.function, arguments: "" } }] });
    delta({ tool_calls: [{ index: call.index, function: { arguments: call.function.arguments } }] });
  }
  delta({}, finish_reason);
  if (usage && body.stream_options?.include_usage) chunk({ choices: [], usage });
  response.end("data: [DONE]\n\n");
}

/**
 * Close it when done.
 *
 * @example
 * const provider = await listenProvider([{ status: 500 }, "Hello there."]);
 * onTestFinished(provider.close);
 * await startErrand({ providers: { local: provider.config } }); // its model is `local/small`
 */
export async function listenProvider(script: Script = "Hello there.", { record = true } = {}) {
  const requests: ProviderRequest[] = [];
  let count = 0;
  const server = createServer({ noDelay: true }, async (incoming, response) => {
    if (!incoming.url?.endsWith("/chat/completions")) return response.writeHead(404).end();
    const body = await json(incoming).catch(() => undefined);
    if (!body) return response.writeHead(400).end();
    const request = { body, headers: incoming.headers, aborted: false };
    response.on("close", () => {
      request.aborted = !response.writableFinished;
    });
    if (record) requests.push(request);
    const index = count++;
    await play(replyTo(script, request, index), request, index, response);
  });
  await once(server.listen({ port: 0, host: "127.0.0.1", backlog: 65_535 }), "listening");
  const baseUrl = `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`;
  return {
    baseUrl,
    requests,
    /** For `providers` in the settings. A token in costs a millionth of a dollar, and a token out two. */
    config: { type: "openai-compatible" as const, baseUrl, models: { small: { inputPrice: 1, outputPrice: 2 } } },
    async close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
