import type { ServerHttp2Stream } from "node:http2";
import { isIPv6 } from "node:net";
import { promisify } from "node:util";
import {
  type handleServerStreamingCall,
  type handleUnaryCall,
  Metadata,
  Server,
  ServerCredentials,
  ServerInterceptingCall,
  type ServerInterceptor,
  type ServerUnaryCall,
  type ServerWritableStream,
  type StatusObject,
} from "@grpc/grpc-js";
import { HOST } from "../../../agents/agent.js";
import type { Call } from "../../../agents/call.js";
import { REQUEST_WAIT_MS } from "../../../capacity/memory-budget.js";
import { ReaderMemory } from "../../../capacity/reader-memory.js";
import { inSlices } from "../../../capacity/slices.js";
import type { EventStream, NumberedEvent, StreamItem } from "../../../engine/types.js";
import { addressAt } from "../../../protocol/address.js";
import { A2AError } from "../../../protocol/errors.js";
import { isLoaded, Lazy, loadWhole } from "../../../protocol/lazy.js";
import { USER_HEADER } from "../../../protocol/owners.js";
import type { Caller } from "../../../protocol/types.js";
import type { ServerContext } from "../../context.js";
import { explain } from "../../failures.js";
import type { Streaming, Unary } from "../../operations.js";
import { extensionsHeader, type Headers, header, versionOf } from "../../service-parameters.js";
import { Incoming } from "./incoming.js";
import { encodeInPieces } from "./large-reply.js";
import type { Method } from "./method.js";
import { V1_METHODS } from "./methods-v1.js";
import { V03_METHODS } from "./methods-v03.js";
import { statusOf } from "./status.js";

type Rpc = ServerUnaryCall<Buffer, Buffer>;
type StreamingRpc = ServerWritableStream<Buffer, Buffer>;

/** How long a peer has to take a large message: a while, and more for each byte. */
const TAKING_MS = 10_000;
const SLOWEST_BYTES_PER_MS = 1000;

interface Arrival {
  caller: Caller;
  headers: Headers;
  incoming: Incoming;
  /** Ends the call at once, where a status would wait behind what the peer has not taken. */
  reset(): void;
}

/** Takes a gRPC call through the gate to its operation. */
class Calls {
  readonly #arrivals = new WeakMap<Metadata, Arrival>();

  constructor(
    private readonly context: ServerContext,
    /** The address of this host's HTTP side, for a caller that reached its gRPC side at `authority`. */
    private readonly baseUrlOf: (authority: string) => string,
  ) {}

  /** Turns a stranger away before the message is read. */
  readonly authenticating: ServerInterceptor = (_method, rpc) => {
    const refuse = (error: unknown): void => rpc.sendStatus(this.#status(error));
    const identify = async (metadata: Metadata): Promise<Metadata> => {
      const headers = { ...metadata.getMap(), host: rpc.getHost() };
      // `getMap` keeps only the first of repeated values.
      for (const name of [extensionsHeader(headers), USER_HEADER]) {
        if (metadata.get(name).length > 1) Object.assign(headers, { [name]: metadata.get(name).join() });
      }
      // grpc-js has no method to reset a call, and tells nothing of a message until all of it is in memory.
      const { stream } = rpc as unknown as { stream: ServerHttp2Stream };
      const caller = await this.context.gate.authenticate(headers);
      const incoming = new Incoming(this.context, caller.id, stream, refuse);
      this.#arrivals.set(metadata, { caller, headers, incoming, reset: () => void stream.destroy() });
      return metadata;
    };
    return new ServerInterceptingCall(rpc, {
      start: (listen) =>
        listen({
          onReceiveMetadata: (metadata, next) => {
            identify(metadata).then(next, refuse);
          },
        }),
    });
  };

  unary(method: Method, { run }: Unary): handleUnaryCall<Buffer, Buffer> {
    return (rpc, answer) => {
      this.#admit(rpc, method)
        .then(({ call, params }) => run(this.context, call, params))
        .then(async (result) => {
          const encode = (whole: unknown): Buffer => method.write(whole, false);
          answer(null, isLoaded(result) ? encode(result) : (await this.#encodeLarge(rpc, result, encode)).bytes);
        })
        .catch((error) => answer(this.#status(error)))
        .finally(() => this.#served(rpc));
    };
  }

  streaming(method: Method, { run, isFinal }: Streaming): handleServerStreamingCall<Buffer, Buffer> {
    const encode = ({ event }: NumberedEvent): Buffer => method.write(event, isFinal(event));
    return (rpc) => {
      this.#admit(rpc, method)
        .then(async ({ call, params }) => this.#pump(rpc, call, await run(this.context, call, params), encode))
        .catch((error) => rpc.emit("error", this.#status(error)))
        .finally(() => this.#served(rpc));
    };
  }

  /**
   * A message of gRPC must be whole in memory. That is held until `taken` is called or the call ends, and a peer that
   * is too slow to take it loses the call.
   */
  async #encodeLarge<Whole>(
    rpc: Rpc,
    value: unknown,
    encode: (whole: Whole) => Buffer,
  ): Promise<{ bytes: Buffer; taken(): void }> {
    const { memory } = this.context;
    const { caller, reset } = this.#arrivals.get(rpc.metadata) as Arrival;
    const share = new ReaderMemory(memory, caller.id, REQUEST_WAIT_MS);
    let timer: NodeJS.Timeout | undefined;
    const taken = (): void => {
      clearTimeout(timer);
      rpc.off("cancelled", taken);
      share.end();
    };
    // grpc-js emits this however the call ends.
    rpc.on("cancelled", taken);
    if (rpc.cancelled) taken();
    try {
      const whole = await loadWhole(value, share, memory.bytes / 2);
      if (whole === undefined) {
        const message =
          "The reply is too large for one gRPC message (half of limits.memoryBytes). Get the task over JSON-RPC or HTTP+JSON, which stream it.";
        throw new A2AError("BODY_TOO_LARGE", message, { metadata: { limit: "memoryBytes" } });
      }
      const bytes = await inSlices(caller.id, encodeInPieces(whole as Whole, encode));
      if (!rpc.cancelled) timer = setTimeout(reset, TAKING_MS + bytes.length / SLOWEST_BYTES_PER_MS).unref();
      return { bytes, taken };
    } catch (error) {
      taken();
      throw rpc.cancelled ? new A2AError("UNAVAILABLE", "The call was canceled.") : error;
    }
  }

  #served({ metadata }: Rpc): void {
    this.#arrivals.get(metadata)?.incoming.memory?.release();
  }

  #status(error: unknown): StatusObject {
    return statusOf(explain(this.context, error));
  }

  async #admit(rpc: Rpc, method: Method): Promise<{ call: Call; params: unknown }> {
    const { caller, headers, incoming } = this.#arrivals.get(rpc.metadata) as Arrival;
    // The service settles the version, so the metadata can only get a call refused.
    versionOf(headers);
    const { tenant, params } = await incoming.read(method, rpc.request);
    // A stream may be open for days, and must not keep its request for as long.
    rpc.request = Buffer.alloc(0);
    // v0.3's messages have no tenant.
    const address = addressAt(tenant || header(headers, "tenant") || HOST);
    const call = await this.context.gate.admit({
      caller,
      headers,
      version: method.version,
      keepMemory: incoming.memory?.keep,
      peer: { via: "a2a", address: () => rpc.getPeer().replace(/:\d+$/, "") },
      agentId: address.agent,
      address,
      baseUrl: this.baseUrlOf(rpc.getHost()),
      onWait: (giveUp) => (rpc.cancelled ? giveUp() : void rpc.once("cancelled", giveUp)),
    });
    if (call.extensions) {
      const echo = new Metadata();
      echo.set(extensionsHeader(headers), call.extensions.join(","));
      rpc.sendMetadata(echo);
    }
    return { call, params };
  }

  /** Asks for the next batch only when the peer has taken the last, so a stalled reader holds one batch at most. */
  #pump(rpc: StreamingRpc, call: Call, source: EventStream, encode: (event: NumberedEvent) => Buffer): void {
    let open = true;
    const release = (): boolean => {
      if (!open) return false;
      open = false;
      unwatch();
      source.close();
      return true;
    };
    const fail = (error: unknown): void => {
      if (release()) rpc.emit("error", this.#status(error));
    };
    const write = (events: StreamItem[] | undefined): void => {
      if (!open) return;
      if (!events) {
        release();
        rpc.end();
        return;
      }
      for (const [index, item] of events.entries()) {
        // Of what is in memory, only a task can have lazy contents.
        if (item instanceof Lazy || ("task" in item.event && !isLoaded(item))) {
          writeLarge(item, events.slice(index + 1)).catch(fail);
          return;
        }
        // The callback of the last write comes once HTTP/2's flow control has let all of them go.
        rpc.write(encode(item), index === events.length - 1 ? pull : undefined);
      }
    };
    const writeLarge = async (item: StreamItem, rest: StreamItem[]): Promise<void> => {
      const { bytes, taken } = await this.#encodeLarge(rpc, item, encode);
      if (open) await new Promise((written) => rpc.write(bytes, written));
      taken();
      if (rest.length > 0) write(rest);
      else pull();
    };
    const pull = (): void => {
      if (open) source.next().then(write).catch(fail);
    };
    const unwatch = this.context.gate.watch(call, fail);
    if (rpc.cancelled) release();
    rpc.once("cancelled", release);
    pull();
  }
}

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
