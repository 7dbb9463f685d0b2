// Takes a gRPC call through the gate to its operation.

import {
  type handleServerStreamingCall,
  type handleUnaryCall,
  Metadata,
  ServerInterceptingCall,
  type ServerInterceptor,
  type ServerUnaryCall,
  type ServerWritableStream,
  type StatusObject,
} from "@grpc/grpc-js";
import { HOST } from "../../../agents/agent.js";
import type { Call } from "../../../agents/call.js";
import type { EventStream, NumberedEvent } from "../../../engine/types.js";
import type { Caller } from "../../../protocol/caller.js";
import type { ServerContext } from "../../context.js";
import { explain } from "../../failures.js";
import type { Streaming, Unary } from "../../operations.js";
import { extensionsHeader, type Headers, header, versionOf } from "../../service-parameters.js";
import type { Method } from "./method.js";
import { statusOf } from "./status.js";

type Rpc = ServerUnaryCall<Buffer, Buffer>;
type StreamingRpc = ServerWritableStream<Buffer, Buffer>;

export class Calls {
  readonly #arrivals = new WeakMap<Metadata, { caller: Caller; headers: Headers }>();

  constructor(
    private readonly context: ServerContext,
    /** The address of this host's HTTP side, for a caller that reached its gRPC side at `authority`. */
    private readonly baseUrlOf: (authority: string) => string,
  ) {}

  /** Turns a stranger away before the message is read. */
  readonly authenticating: ServerInterceptor = (_method, rpc) => {
    const identify = async (metadata: Metadata): Promise<Metadata> => {
      const headers = { ...metadata.getMap(), host: rpc.getHost() };
      // `getMap` keeps only the first of repeated values.
      const extensions = extensionsHeader(headers);
      if (metadata.get(extensions).length > 1)
        Object.assign(headers, { [extensions]: metadata.get(extensions).join() });
      this.#arrivals.set(metadata, { caller: await this.context.gate.authenticate(headers), headers });
      return metadata;
    };
    return new ServerInterceptingCall(rpc, {
      start: (listen) =>
        listen({
          onReceiveMetadata: (metadata, next) => {
            identify(metadata).then(next, (error) => rpc.sendStatus(this.#status(error)));
          },
        }),
    });
  };

  unary(method: Method, { run }: Unary): handleUnaryCall<Buffer, Buffer> {
    return (rpc, answer) => {
      this.#admit(rpc, method)
        .then(({ call, params }) => run(this.context, call, params))
        .then((result) => answer(null, method.write(result, false)))
        .catch((error) => answer(this.#status(error)));
    };
  }

  streaming(method: Method, { run, isFinal }: Streaming): handleServerStreamingCall<Buffer, Buffer> {
    const encode = ({ event }: NumberedEvent): Buffer => method.write(event, isFinal(event));
    return (rpc) => {
      this.#admit(rpc, method)
        .then(async ({ call, params }) => this.#pump(rpc, call, await run(this.context, call, params), encode))
        .catch((error) => rpc.emit("error", this.#status(error)));
    };
  }

  #status(error: unknown): StatusObject {
    return statusOf(explain(this.context, error));
  }

  async #admit(rpc: Rpc, { read, version }: Method): Promise<{ call: Call; params: unknown }> {
    const { caller, headers } = this.#arrivals.get(rpc.metadata) as { caller: Caller; headers: Headers };
    // The service settles the version, so the metadata can only get a call refused.
    versionOf(headers);
    const { tenant, params } = read(rpc.request, this.context.config.limits);
    // A stream may be open for days, and must not keep its request for as long.
    rpc.request = Buffer.alloc(0);
    const call = await this.context.gate.admit({
      caller,
      headers,
      version,
      // v0.3's messages have no tenant.
      agentId: tenant || header(headers, "tenant") || HOST,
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
    const write = (events: NumberedEvent[] | undefined): void => {
      if (!open) return;
      if (!events) {
        release();
        rpc.end();
        return;
      }
      // The callback of the last write comes once HTTP/2's flow control has let all of them go.
      for (const event of events) rpc.write(encode(event), event === events.at(-1) ? pull : undefined);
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
