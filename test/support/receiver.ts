import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type RequestListener, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export const LOOPBACK = { allow: ["127.0.0.1/32"] };

/** An HTTP server on loopback, closed when the test ends. */
export async function httpServer(listener: RequestListener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  const seen = { connections: 0 };
  server.on("connection", () => seen.connections++);
  await once(server, "listening");
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  const { port } = server.address() as AddressInfo;
  return { url: `http://127.0.0.1:${port}`, port, seen };
}

interface Received {
  path: string;
  headers: IncomingHttpHeaders;
  raw: string;
  // biome-ignore lint/suspicious/noExplicitAny: tests read it as the wire has it.
  body: any;
}

type Answer = (request: Received, response: ServerResponse) => number | Promise<number>;

/** A webhook's receiver. Set `answer` to change the status that it gives; `accepted` holds what got a 2xx. */
export async function startReceiver(answer: Answer = () => 204) {
  const receiver = { answer, attempts: [] as Received[], accepted: [] as Received[] };
  const server = await httpServer(async (request, response) => {
    const raw = await text(request).catch(() => undefined);
    if (raw === undefined) return;
    const received = { path: request.url ?? "", headers: request.headers, raw, body: JSON.parse(raw) };
    receiver.attempts.push(received);
    const status = await receiver.answer(received, response);
    if (status < 300) receiver.accepted.push(received);
    response.writeHead(status).end();
  });
  return Object.assign(receiver, server);
}

export const never = () => new Promise<never>(() => {});

/** The state that a v1.0 or v0.3 notification reports. */
export const stateIn = ({ body }: Received): string | undefined =>
  (body.statusUpdate ?? body.task ?? body).status?.state;

export const chunksIn = (all: Received[]) =>
  all.flatMap(({ body }) => body.artifactUpdate?.artifact.parts.map((part) => part.text) ?? []).join("");

/** The number in the task's log of the event that a notification carries. */
export const seqIn = ({ headers }: Received) => Number(`${headers["webhook-id"]}`.split("_").at(-1));
