import type { FastifyReply } from "fastify";
import type { Access } from "../access/access.js";
import { isLoopback } from "../access/exposure.js";
import type { Call, TaskOperations } from "../agents/call.js";
import type { Dispatcher } from "../agents/dispatcher.js";
import type { Address } from "../protocol/address.js";
import { A2AError } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { USER_HEADER } from "../protocol/owners.js";
import type { Caller } from "../protocol/types.js";
import { bearerOf, type Headers, header, keyOf, serviceParameters } from "./service-parameters.js";

const FORWARDING = ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

/** A request at the gate, on any binding. */
interface Arrival extends Pick<Call, "caller" | "version" | "baseUrl" | "onWait" | "keepMemory" | "peer"> {
  agentId: string;
  /** From A2A's own bindings, on which it may name a skill, and on which replies have a shape. */
  address?: Address;
  headers: Headers;
}

/** Callers who have no account. Only the routes that say so let them in. */
export interface Guests {
  /** The guest who comes with this key, or with none, if they have business at this agent, or without one at any. */
  identify(key: string | undefined, agentId?: string): Caller | undefined | Promise<Caller | undefined>;
  /** For one request. */
  operations(reply: FastifyReply): TaskOperations;
}

interface Stream {
  agentId: string;
  caller: Caller;
  end(why: unknown): void;
}

function refusal(what: string): A2AError {
  const remedy = 'Set ERRAND_API_KEY, or run "errand keys create NAME".';
  return new A2AError("PERMISSION_DENIED", `This server has no key yet, so it refuses ${what}. ${remedy}`);
}

/** What stands between any binding and the operations: `authenticate` before the body is read, then `admit`. */
export class Gate {
  readonly #streams = new Set<Stream>();
  /** The last `Host` found to be this machine, since finding out costs more than the rest of the gate. */
  #localHost: string | undefined;
  #closed: A2AError | undefined;

  constructor(
    private readonly access: Access,
    private readonly dispatcher: Dispatcher,
    private readonly limits: Limits,
    private readonly guests: Guests | undefined,
  ) {
    access.onChange(() => {
      for (const stream of this.#streams) this.#endIfOff(stream);
    });
  }

  requireEnabled(): void {
    if (this.access.settings.get("a2aEnabled")) return;
    throw new A2AError("NOT_FOUND", "A2A is turned off on this server (a2aEnabled).");
  }

  /** Who is calling, or the user for whom they call. For gRPC, give the authority as `host`. */
  identify(headers: Headers): Caller | Promise<Caller> {
    if (this.access.open) this.#requireLocal(headers);
    const bearer = bearerOf(headers);
    const found = this.access.authenticate(bearer ?? keyOf(headers), bearer !== undefined);
    // Not `header`: an empty one is an app's mistake, and must not make all its users one.
    const user = headers[USER_HEADER]?.toString();
    if (user === undefined) return found;
    const asUser = (app: Caller): Caller => this.access.userOf(app, user, "X-Errand-User");
    return found instanceof Promise ? found.then(asUser) : asUser(found);
  }

  /** `identify`, for a call to an agent. Guests may come if `guestsAt` names it. */
  authenticate(headers: Headers, guestsAt?: string): Caller | Promise<Caller> {
    this.requireEnabled();
    return guestsAt === undefined ? this.identify(headers) : this.identifyOrGuest(headers, guestsAt);
  }

  /** `identify`, where a guest may come too. */
  identifyOrGuest(headers: Headers, agentId?: string): Caller | Promise<Caller> {
    const guest = this.guests?.identify(keyOf(headers), agentId);
    if (guest instanceof Promise) return guest.then((found) => found ?? this.identify(headers));
    return guest ?? this.identify(headers);
  }

  /** Counts the request against its key, finds the agent, and reads the service parameters. */
  async admit(arrival: Arrival): Promise<Call> {
    const { caller, agentId, address, headers, version, baseUrl, onWait, keepMemory, peer } = arrival;
    const counting = this.access.throttle(caller);
    if (counting) await counting;
    const agent = await this.dispatcher.reach(agentId, caller, address);
    return {
      agent,
      replies: address && agent.replies,
      caller,
      version,
      baseUrl,
      onWait,
      keepMemory,
      peer,
      ...serviceParameters(headers, agent, this.limits.idLength),
    };
  }

  /**
   * Every stream registers here. `end` is called, never synchronously, if the caller's credential ends, the agent
   * is turned off or the server closes. Gives the function to call when the stream is over.
   */
  watch({ agent, caller }: Call, end: Stream["end"]): () => void {
    const closed = this.#closed;
    if (closed) queueMicrotask(() => end(closed));
    const stream = { agentId: agent.id, caller, end };
    this.#streams.add(stream);
    // It may have been turned off since the request was admitted.
    this.#endIfOff(stream);
    const stop = this.access.onEnded(caller, end);
    return () => {
      this.#streams.delete(stream);
      stop();
    };
  }

  close(): void {
    this.#closed = new A2AError("UNAVAILABLE", "The server is shutting down. Subscribe to the task again.");
    for (const { end } of this.#streams) end(this.#closed);
  }

  #endIfOff({ agentId, caller, end }: Stream): void {
    this.dispatcher
      .reach(agentId, caller)
      .then(() => this.requireEnabled())
      .catch(end);
  }

  /** Every caller of an open server is its admin, so no proxy and no web page may be one. */
  #requireLocal(headers: Headers): void {
    for (const name of FORWARDING) if (headers[name] !== undefined) throw refusal("a forwarded request");
    const host = header(headers, "host");
    if (host !== undefined && host !== this.#localHost) {
      if (!isLoopback(host.replace(/:\d+$/, ""))) throw refusal("a Host that is not this machine");
      this.#localHost = host;
    }
    if (headers.origin !== undefined && headers.origin !== `http://${host}`) throw refusal("pages of another Origin");
  }
}
