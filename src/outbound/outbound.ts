import type { LookupAddress, LookupOptions } from "node:dns";
import { lookup } from "node:dns/promises";
import { isIP, type LookupFunction } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Agent, fetch as undiciFetch } from "undici";
import { addressPolicy } from "./address-policy.js";
import { cappedBody } from "./capped-body.js";
import { OutboundError } from "./outbound-error.js";

interface OutboundInit extends RequestInit {
  /** For the whole exchange, the body included. The default is 30 s; 0 or Infinity sets no limit. */
  timeoutMs?: number;
  /** The default is 16 MiB. */
  maxBytes?: number;
  /** Skips the address check, for a URL from the config file. */
  trusted?: boolean;
}

interface Client {
  fetch: typeof undiciFetch;
  /** Two pools, so that a checked request never reuses a connection that was not checked. */
  guarded: Agent;
  trusting: Agent;
}

const TIMEOUT_MS = 30_000;
const MAX_BYTES = 16 * 1024 * 1024;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** How long `check` waits for a name, before it leaves the verdict to the connection. */
const CHECK_MS = 2000;
const REDIRECTS = [301, 302, 303, 307, 308];

const privateAddress = (): OutboundError =>
  new OutboundError("refused", "The URL points to a private address that outbound.allow does not cover.");

function parseUrl(text: string | URL): URL {
  const url = URL.parse(String(text));
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    throw new OutboundError("refused", "Expected an absolute http or https URL.");
  }
  if (url.username || url.password)
    throw new OutboundError("refused", "The URL must not hold a user name or password.");
  return url;
}

function explainFailure(error: unknown): OutboundError {
  if (error instanceof OutboundError) return error;
  const cause = (error as Error).cause as NodeJS.ErrnoException | undefined;
  if (cause instanceof OutboundError) return cause;
  if (cause?.message === "bad port") return new OutboundError("refused", "The URL's port belongs to another protocol.");
  const code = cause?.code ? ` (${cause.code})` : "";
  return new OutboundError("unreachable", `The connection failed${code}.`, { cause: error });
}

/** The one HTTP client for addresses that callers supply. It connects only to an address that it has checked. */
export class Outbound {
  readonly #permits: (address: string) => boolean;
  #client: Promise<Client> | undefined;

  constructor({ allow }: { allow: readonly string[] }) {
    this.#permits = addressPolicy(allow);
  }

  /** Refuses early what `fetch` would refuse. A name that does not resolve yet passes. */
  async check(url: string | URL): Promise<void> {
    const name = this.#checkLiteral(parseUrl(url));
    if (name === undefined) return;
    try {
      await Promise.race([this.#resolve(name, {}), sleep(CHECK_MS, undefined, { ref: false })]);
    } catch (error) {
      if (error instanceof OutboundError) throw error;
    }
  }

  /** Fails, also while the body is read, with an `OutboundError` or with the reason of `init.signal`. */
  async fetch(target: string | URL, init: OutboundInit = {}): Promise<Response> {
    const { timeoutMs = TIMEOUT_MS, maxBytes = MAX_BYTES, trusted, signal: given, ...request } = init;
    const url = parseUrl(target);
    if (!trusted) this.#checkLiteral(url);
    this.#client ??= this.#connect();
    const client = await this.#client;
    given?.throwIfAborted();

    const stop = new AbortController();
    const abort = (): void => stop.abort(given?.reason);
    const expire = (): void => stop.abort(new OutboundError("timeout", `There was no answer within ${timeoutMs} ms.`));
    const timer = timeoutMs > 0 && timeoutMs <= LONGEST_TIMER_MS ? setTimeout(expire, timeoutMs).unref() : undefined;
    given?.addEventListener("abort", abort);
    const explain = (error: unknown): unknown => (stop.signal.aborted ? stop.signal.reason : explainFailure(error));
    const done = (): void => {
      clearTimeout(timer);
      given?.removeEventListener("abort", abort);
    };

    try {
      const { status, statusText, headers, body } = await client.fetch(url, {
        ...(request as Parameters<typeof undiciFetch>[1]),
        dispatcher: trusted ? client.trusting : client.guarded,
        redirect: "manual",
        signal: stop.signal,
      });
      if (REDIRECTS.includes(status)) {
        await body?.cancel();
        throw new OutboundError("redirect", `The answer was a redirect (HTTP ${status}), and none is followed.`);
      }
      if (!body) done();
      const capped = body && cappedBody(body, { maxBytes, explain, done });
      return new Response(capped, { status, statusText, headers: [...headers] });
    } catch (error) {
      done();
      throw explain(error);
    }
  }

  /** Gives the host if it is a name. An IP literal is checked here, because no look-up is made for one. */
  #checkLiteral({ hostname }: URL): string | undefined {
    const host = hostname.replace(/^\[|\]$/g, "");
    if (!isIP(host)) return host;
    if (!this.#permits(host)) throw privateAddress();
    return undefined;
  }

  async #resolve(name: string, options: LookupOptions): Promise<[LookupAddress, ...LookupAddress[]]> {
    const found = await lookup(name, { ...options, all: true });
    const [first, ...rest] = found.filter(({ address }) => this.#permits(address));
    if (!first) throw privateAddress();
    return [first, ...rest];
  }

  async #connect(): Promise<Client> {
    const undici = await import("undici");
    const checkedLookup: LookupFunction = (name, options, callback) => {
      this.#resolve(name, options).then(
        (found) => (options.all ? callback(null, found) : callback(null, found[0].address, found[0].family)),
        (error) => callback(error, []),
      );
    };
    // `timeoutMs` is the only clock, so that a quiet stream may stay open.
    const patient = { headersTimeout: 0, bodyTimeout: 0 };
    return {
      fetch: undici.fetch,
      guarded: new undici.Agent({ ...patient, connect: { lookup: checkedLookup } }),
      trusting: new undici.Agent(patient),
    };
  }
}
