// Each vendor has its own shape of error, and the AI SDK passes on only some of it. This reads them all into one.

import { STATUS_CODES } from "node:http";
import { DAY_MS } from "../../protocol/duration.js";
import { isObject } from "../../protocol/json.js";

export interface ProviderError {
  status: number | undefined;
  /** Its names for programs, such as `insufficient_quota`. */
  codes: string[];
  message: string;
  /** Whether a gateway passes it on from the vendor behind one model. */
  relayed: boolean;
  retryAfterMs: number | undefined;
}

type Fields = Record<string, unknown>;

const fieldsOf = (value: unknown): Fields => (isObject(value) ? value : {});
const isText = (value: unknown): value is string => typeof value === "string" && value !== "";

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** The error in a body or an event. Google's OpenAI endpoint puts it in a list, and Ollama's and xAI's is a string. */
function unwrap(body: unknown): Fields {
  const outer = fieldsOf([typeof body === "string" ? parse(body) : body].flat()[0]);
  const inner = outer.error ?? fieldsOf(outer.response).error ?? outer;
  return isText(inner) ? { message: inner } : fieldsOf(inner);
}

/** A stream has already said 200, so an error inside it may have only a name. */
const STATUS_BY_CODE: readonly [RegExp, number][] = [
  [/rate_limit|too_many_requests/, 429],
  [/^authentication_error$/, 401],
  [/^permission_error$/, 403],
  [/^not_found_error$/, 404],
  [/^request_too_large$/, 413],
  [/^invalid_request_error$/, 400],
  [/^overloaded_error$/, 529],
];

const asStatus = (value: unknown): number | undefined =>
  Number(value) >= 300 && Number(value) < 600 ? Number(value) : undefined;

/** Google's daily quotas begin anew at midnight, Pacific time. */
function untilPacificMidnight(): number {
  const time = new Date().toLocaleTimeString("en-GB", { timeZone: "America/Los_Angeles", hourCycle: "h23" });
  return DAY_MS - time.split(":").reduce((sum, part) => sum * 60 + Number(part), 0) * 1000;
}

const UNIT_MS: Readonly<Record<string, number>> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

/** Such as `37s` or `1m26.4s`. */
function millisecondsIn(text: unknown): number | undefined {
  const spans = [...String(text).matchAll(/(\d{1,9}(?:\.\d{1,9})?)(ms|s|m|h)/g)];
  if (spans.length === 0) return undefined;
  return spans.reduce((sum, [, amount, unit]) => sum + Number(amount) * (UNIT_MS[unit as string] as number), 0);
}

function retryAfter(headers: Fields, { details, metadata }: Fields, message: string): number | undefined {
  const google = Array.isArray(details) ? details.map(fieldsOf) : [];
  const violations = google.flatMap(({ violations }) => violations ?? []).map(fieldsOf);
  // Its `retryDelay` is under a minute even then.
  if (violations.some(({ quotaId }) => /PerDay/.test(String(quotaId)))) return untilPacificMidnight();
  const { "retry-after-ms": precise, "retry-after": value } = headers;
  const readings = [
    Number(precise || undefined),
    // RFC 9110 §10.2.3
    Number(value || undefined) * 1000,
    Date.parse(String(value)) - Date.now(),
    ...google.map(({ retryDelay }) => millisecondsIn(retryDelay)),
    // OpenRouter's, in milliseconds since 1970.
    Number(fieldsOf(fieldsOf(metadata).headers)["X-RateLimit-Reset"]) - Date.now(),
    // Inside a stream, OpenAI says it only in words.
    millisecondsIn(/(?:try again|retry) in (\S+)/i.exec(message)?.[1]),
  ];
  return readings.find(Number.isFinite);
}

const MAX_CHARACTERS = 8000;

/** `thrown` is an error of the AI SDK, or the error event of a stream. */
export function readProviderError(thrown: unknown, inStream: boolean): ProviderError {
  const outer = isObject(thrown) ? thrown : { message: thrown };
  const error = unwrap(outer.responseBody ?? outer);
  // OpenRouter says "Provider returned error", and has the vendor's own error here.
  const { raw, error_type } = fieldsOf(error.metadata);
  const cause = raw ? unwrap(raw) : {};
  // For a body of a shape that it does not know, the SDK gives only the name of the status.
  const understood = outer.message !== STATUS_CODES[Number(outer.statusCode)] && outer.message;
  const plain = isText(outer.responseBody) && !/^\s*(<|$)/.test(outer.responseBody) && outer.responseBody;
  const said = [understood, error.message, error.detail, plain, outer.message].find(isText) ?? "No reason was given";
  const message = [said, [cause.message, raw].find(isText)].filter(Boolean).join(": ").slice(0, MAX_CHARACTERS);
  const codes = [error, cause]
    .flatMap(({ code, type, details }) => [code, type, fieldsOf(details).error_code])
    .concat(error_type)
    .filter(isText);
  const named = STATUS_BY_CODE.find(([pattern]) => codes.some((code) => pattern.test(code)))?.[1];
  return {
    status: (inStream ? (asStatus(error.code) ?? named) : undefined) ?? asStatus(outer.statusCode),
    codes,
    message,
    relayed: Boolean(raw),
    retryAfterMs: retryAfter(fieldsOf(outer.responseHeaders), { ...cause, ...error }, message),
  };
}
