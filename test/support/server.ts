import { randomUUID } from "node:crypto";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { EventSourceParserStream } from "eventsource-parser/stream";
import { onTestFinished } from "vitest";
import { createApp, type ErrandOptions } from "../../src/app.js";

export const ADMIN_KEY = "sk_live_admin_key_for_tests_0123456789";
export const SECRET = "a secret that is only for tests 0123456789";

/** For `say`: reply once the task is stored. */
export const AT_ONCE = { configuration: { returnImmediately: true } };

/** A folder with these files in it, removed when the test ends. */
export function folder(files: Record<string, string | Buffer> = {}) {
  const dir = mkdtempSync(join(tmpdir(), "errand-"));
  onTestFinished(() => rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), content);
  }
  return dir;
}

/** The params of SendMessage. `skill` goes in the request's metadata, and the rest into the message. */
export function say(text: string, { skill, configuration, metadata, ...message }: Record<string, unknown> = {}) {
  return {
    message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...message },
    ...(configuration ? { configuration } : {}),
    ...(skill || metadata ? { metadata: { ...(metadata as object), ...(skill ? { skill } : {}) } } : {}),
  };
}

export const replyOf = (task): string | undefined =>
  task.artifacts?.find((artifact) => artifact.artifactId === "reply")?.parts[0].text;

/** Each `data:` of a response as JSON, with its `id:`. */
export async function* frames(response: Response) {
  const events = response.body?.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
  for await (const { id, data } of events ?? []) yield { id, data: JSON.parse(data) };
}

/** JSON-RPC by hand, in v1.0. `call` and `stream` throw the JSON-RPC error, with its `code`. */
export function wire(url: string, key: string | null = ADMIN_KEY) {
  const post = (method: string, params: unknown, init: { headers?: object; signal?: AbortSignal } = {}) =>
    fetch(url, {
      method: "POST",
      headers: { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }), ...init.headers },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
      signal: init.signal,
    });
  const unwrap = ({ result, error }) => {
    if (error) throw Object.assign(new Error(error.message), error);
    return result;
  };
  const call = async (...args: Parameters<typeof post>) => unwrap(await (await post(...args)).json());
  return {
    post,
    call,
    send: async (text: string, options = {}) => (await call("SendMessage", say(text, options))).task,
    get: (id: string) => call("GetTask", { id }),
    async *stream(...args: Parameters<typeof post>) {
      const response = await post(...args);
      if (!response.headers.get("content-type")?.includes("event-stream")) unwrap(await response.json());
      for await (const { id, data } of frames(response)) yield { seq: Number(id), ...unwrap(data) };
    },
  };
}

export async function collect<T>(items: AsyncIterable<T>) {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

/** A server in this process on a free port, with an admin key. Close it yourself; `startErrand` does so for you. */
export async function listenErrand(options: ErrandOptions = {}) {
  const defaults = { db: ":memory:", port: 0, apiKey: ADMIN_KEY, secret: SECRET, logLevel: "silent", env: {} } as const;
  const app = await createApp({ ...defaults, ...options, tasks: { shutdownGrace: "0s", ...options.tasks } });
  const { url, grpc } = await app.listen();
  const agent = (id?: string, key?: string | null) => wire(id ? `${url}/a2a/${id}` : `${url}/a2a`, key);
  /** Errand's own API. */
  const api = (method: string, path: string, body?: unknown, key = ADMIN_KEY) =>
    fetch(`${url}/api/v1${path}`, {
      method,
      headers: {
        authorization: `Bearer ${key}`,
        ...(body === undefined ? {} : { "content-type": "application/json" }),
      },
      body: body === undefined ? undefined : JSON.stringify(body),
    });
  return { ...app, ...agent(), url, grpc, agent, api };
}

export async function startErrand(options: ErrandOptions = {}) {
  const server = await listenErrand(options);
  onTestFinished(() => server.close());
  return server;
}
