import { isIPv6 } from "node:net";
import { promisify } from "node:util";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { A2AError } from "../../../protocol/errors.js";
import type { ServerContext } from "../../context.js";
import { Calls } from "./calls.js";
import { V1_METHODS } from "./methods-v1.js";
import { V03_METHODS } from "./methods-v03.js";

/** Pings keep proxies from closing a silent stream, and find the peer that has gone without a word. */
const PING_MS = 15_000;
const PING_TIMEOUT_MS = 60_000;
/** How long the last answers have to leave when the server closes. */
const LINGER_MS = 1000;

interface GrpcOptions {
  port: number;
  /** The port that HTTP listens on, which the URLs in cards need. */
  httpPort(): number;
}

/** Messages pass through grpc-js as bytes, so that one that does not decode gets an error of the protocol. */
const asBytes = (bytes: Buffer): Buffer => bytes;

async function close(server: Server): Promise<void> {
  const deadline = setTimeout(() => server.forceShutdown(), LINGER_MS);
  await new Promise((resolve) => server.tryShutdown(resolve));
  clearTimeout(deadline);
}

/** Serves both versions of gRPC, for every agent, on one port. */
export async function serveGrpc(
  context: ServerContext,
  { port, httpPort }: GrpcOptions,
): Promise<{ port: number; close(): Promise<void> }> {
  const { host, publicUrl, limits } = context.config;
  const calls = new Calls(context, (authority) => {
    if (publicUrl) return publicUrl;
    if (!URL.canParse(`http://${authority}`)) throw new A2AError("INVALID_REQUEST", "The authority names no host.");
    return `http://${new URL(`http://${authority}`).hostname}:${httpPort()}`;
  });
  const server = new Server({
    interceptors: [calls.authenticating],
    "grpc.max_receive_message_length": limits.bodyBytes,
    "grpc.keepalive_time_ms": PING_MS,
    "grpc.keepalive_timeout_ms": PING_TIMEOUT_MS,
    "grpc.enable_channelz": 0,
  });
  for (const method of [...V1_METHODS, ...V03_METHODS]) {
    const { path, operation } = method;
    if (operation.streams) server.register(path, calls.streaming(method, operation), asBytes, asBytes, "serverStream");
    else server.register(path, calls.unary(method, operation), asBytes, asBytes, "unary");
  }
  try {
    const address = isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
    const bound = await promisify(server.bindAsync).call(server, address, ServerCredentials.createInsecure());
    return { port: bound, close: () => close(server) };
  } catch (cause) {
    const { message } = cause as Error;
    const why = message.includes("EADDRINUSE") ? "it is in use. Choose another with --grpc-port." : message;
    throw new Error(`Cannot listen for gRPC on port ${port} of ${host}: ${why}`, { cause });
  }
}
