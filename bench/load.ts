import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { createParser } from "eventsource-parser";
import { Client, type Dispatcher } from "undici";
import type { StreamResponse, Task } from "../src/protocol/types.js";
import { KEY, type Server } from "./servers.js";

export const CONNECTIONS = 32;

const asking = (path: string, body: object, key: string = KEY): Dispatcher.DispatchOptions => ({
  path,
  method: "POST",
  headers: { "content-type": "application/json", authorization: `Bearer ${key}`, "a2a-version": "1.0" },
  body: JSON.stringify(body),
});

const rpc = (method: string, params: object): object => ({ jsonrpc: "2.0", id: 1, method, params });

const say = (text: string, contextId?: string): object => ({
  message: { messageId: text, contextId, role: "ROLE_USER", parts: [{ text }] },
});

/** On undici's lowest level, since the load shares the machine with the server. */
export function post<Answer>(client: Dispatcher, path: string, body: object, key?: string): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    client.dispatch(asking(path, body, key), {
      onRequestStart() {},
      onResponseData: (_, chunk) => void chunks.push(chunk),
      onResponseError: (_, error) => reject(error),
      onResponseEnd: () => resolve(JSON.parse(Buffer.concat(chunks).toString())),
    });
  });
}

export async function call<Result>(client: Dispatcher, method: string, params: object, key?: string): Promise<Result> {
  const { result, error } = await post<{ result: Result; error?: Error }>(client, "/a2a", rpc(method, params), key);
  if (error) throw new Error(error.message);
  return result;
}

export function checkEcho(task: Task, text: string): void {
  assert.equal(task.status.state, "TASK_STATE_COMPLETED");
  assert.equal(task.artifacts?.[0]?.parts[0]?.text, text);
}

export async function echo(client: Dispatcher, text: string, contextId?: string, key?: string): Promise<Task> {
  const { task } = await call<{ task: Task }>(client, "SendMessage", say(text, contextId), key);
  checkEcho(task, text);
  return task;
}

export async function send(client: Dispatcher, text: string, reply: string): Promise<void> {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }] };
  checkEcho((await call<{ task: Task }>(client, "SendMessage", { message })).task, reply);
}

/** Gives the body unread, on a connection of its own. */
export async function openStream({ url }: Server, text: string): Promise<Dispatcher.ResponseData["body"]> {
  const client = new Client(url, { bodyTimeout: 0 });
  return (await client.request({ ...asking("/a2a", rpc("SendStreamingMessage", say(text))), reset: true })).body;
}

/** Reads a stream to its end, and checks that it has `count` numbered chunks in order and completes. */
export async function readChunks(body: Dispatcher.ResponseData["body"], count: number): Promise<void> {
  let [next, state]: [number, string?] = [0];
  const parser = createParser({
    onEvent({ data }): void {
      const event: StreamResponse = JSON.parse(data).result;
      if ("statusUpdate" in event) state = event.statusUpdate.status.state;
      if ("artifactUpdate" in event) assert.ok(event.artifactUpdate.artifact.parts[0]?.text?.startsWith(`${next++} `));
    },
  });
  for await (const chunk of body) parser.feed(chunk.toString());
  assert.deepEqual([next, state], [count, "TASK_STATE_COMPLETED"]);
}

export const percentile = (values: number[], share: number): number =>
  values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share)] as number;

export const median = (values: number[]): number => percentile(values, 0.5);

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export interface Throughput {
  perSecond: number;
  p99: number;
}

/** Makes request number `n`, and checks its answer. */
export type Request = (client: Dispatcher, n: number) => Promise<unknown>;

/** Keeps every connection busy until `count` requests are made or `ms` have passed. */
export async function load(
  { url }: Server,
  { count = Infinity, ms = Infinity, connections = CONNECTIONS }: { count?: number; ms?: number; connections?: number },
  request: Request,
): Promise<Throughput> {
  const times: number[] = [];
  const start = performance.now();
  let made = 0;
  const connection = async (): Promise<void> => {
    const client = new Client(url, { headersTimeout: 0, bodyTimeout: 0 });
    while (made < count && performance.now() - start < ms) times.push(await timed(() => request(client, made++)));
    await client.close();
  };
  await Promise.all(Array.from({ length: connections }, connection));
  const perSecond = (times.length * 1000) / (performance.now() - start);
  return { perSecond, p99: percentile(times, 0.99) };
}
