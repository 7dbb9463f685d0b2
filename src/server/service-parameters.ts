// What a request says beside its params, in HTTP headers or gRPC metadata (§3.2.6).

import type { Agent } from "../agents/agent.js";
import type { Call } from "../agents/call.js";
import { A2AError, invalidField } from "../protocol/errors.js";
import type { ProtocolVersion } from "../protocol/types.js";

/** By lower-case name, as both `request.headers` and gRPC's `metadata.getMap()` give them. */
export type Headers = Readonly<Record<string, string | string[] | Buffer | undefined>>;
type ServiceParameters = Pick<
  Call,
  "extensions" | "idempotencyKey" | "lastEventId" | "maxPrice" | "contextId" | "traceparent" | "hops"
>;

const TRACEPARENT = /^00-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2}$/;

/** An empty value counts as absent. */
export function header(headers: Headers, name: string): string | undefined {
  return headers[name]?.toString() || undefined;
}

export function bearerOf(headers: Headers): string | undefined {
  const value = header(headers, "authorization");
  // Only the scheme is matched, since a token may be thousands of characters long.
  const scheme = value?.match(/^Bearer +/i)?.[0];
  return (scheme && value?.slice(scheme.length)) || undefined;
}

export function keyOf(headers: Headers): string | undefined {
  return bearerOf(headers) ?? header(headers, "x-api-key");
}

/** The version that the caller names, if any. A patch number plays no part (§3.6). */
export function versionOf(headers: Headers, query?: unknown): ProtocolVersion | undefined {
  const parameters = (query ?? {}) as Headers;
  const named =
    header(headers, "a2a-version") ?? header(parameters, "A2A-Version") ?? header(parameters, "a2a-version");
  if (named === undefined || named === "1.0" || named === "0.3") return named;
  const version = /^(1\.0|0\.3)\.\d+$/.exec(named)?.[1];
  if (version) return version as ProtocolVersion;
  throw new A2AError("VERSION_NOT_SUPPORTED", `A2A-Version "${named}" is not supported. Use 1.0 or 0.3.`, {
    metadata: { supportedVersions: "1.0,0.3" },
  });
}

/** v0.3 spells the header with an `X-`. The answer echoes the activated extensions in the caller's spelling. */
export function extensionsHeader(headers: Headers): string {
  return headers["a2a-extensions"] ? "a2a-extensions" : "x-a2a-extensions";
}

/** Those that the caller asks for and the agent declares. Others are ignored (§4.6.3). */
function activatedExtensions(headers: Headers, { extensions }: Agent): string[] | undefined {
  const asked = extensions && header(headers, extensionsHeader(headers))?.split(",");
  if (!asked) return undefined;
  const activated = extensions.map(({ uri }) => uri).filter((uri) => asked.some((one) => one.trim() === uri));
  return activated.length > 0 ? activated : undefined;
}

/** A malformed one starts a new trace, as W3C Trace Context has it. */
function traceparentOf(headers: Headers): string | undefined {
  const value = header(headers, "traceparent");
  return value !== undefined && TRACEPARENT.test(value) ? value : undefined;
}

function wholeNumber(text: string | undefined, name: string, expected: string): number | undefined {
  if (text === undefined) return undefined;
  if (!/^\d{1,9}$/.test(text)) throw invalidField(name, `Expected ${expected}`);
  return Number(text);
}

export function serviceParameters(headers: Headers, agent: Agent, idLength: number): ServiceParameters {
  const idempotencyKey = header(headers, "idempotency-key");
  if (idempotencyKey && idempotencyKey.length > idLength) {
    throw invalidField("Idempotency-Key", `Longer than limits.idLength (${idLength})`);
  }
  return {
    extensions: activatedExtensions(headers, agent),
    idempotencyKey,
    lastEventId: wholeNumber(header(headers, "last-event-id"), "Last-Event-ID", "the id of an event of this task"),
    maxPrice: header(headers, "x-errand-max-price"),
    contextId: header(headers, "x-errand-context"),
    traceparent: traceparentOf(headers),
    hops: wholeNumber(header(headers, "x-errand-hops"), "X-Errand-Hops", "a whole number"),
  };
}
