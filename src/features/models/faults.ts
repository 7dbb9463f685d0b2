// Whose fault a failed request is. That, and not its HTTP status, decides what is tried next, what rests and who is told.

import { DAY_MS } from "../../protocol/duration.js";
import { isObject } from "../../protocol/json.js";
import type { Redactor } from "../../redactor.js";
import { type ProviderError, readProviderError } from "./provider-error.js";

interface Consequences {
  /** Only the request's own fault ends the call. Any other is held against this, and the next target is tried. */
  blame: "request" | "model" | "account" | "provider";
  /** The same request may succeed a moment later. */
  retried?: true;
  /** It counts towards a breaker. Nothing that a caller can bring about does, or one caller could shut out the rest. */
  counted?: true;
  /** The target refused this request, and may well take another. */
  refused?: true;
}

const KINDS = {
  invalid: { blame: "request", refused: true },
  flagged: { blame: "request", refused: true },
  "too-long": { blame: "model", refused: true },
  /** The limit on output tokens is more than the model writes. */
  "limit-too-high": { blame: "model", refused: true },
  /** It takes no tools, no such file, or no such setting. */
  unsupported: { blame: "model", refused: true },
  /** It is retired, unknown, or closed to this account. */
  missing: { blame: "model" },
  throttled: { blame: "model", retried: true },
  overloaded: { blame: "model", retried: true, counted: true },
  stalled: { blame: "model", counted: true },
  /** It wrote a tool call that its own server could not read. */
  garbled: { blame: "model", retried: true },
  empty: { blame: "model" },
  /** It reached the limit on output tokens with nothing whole to show. */
  "out-of-tokens": { blame: "model" },
  "bad-key": { blame: "account", counted: true },
  unpaid: { blame: "account" },
  down: { blame: "provider", retried: true, counted: true },
  unresponsive: { blame: "provider", counted: true },
} as const satisfies Record<string, Consequences>;

export type FaultKind = keyof typeof KINDS;

export interface Fault extends Consequences {
  kind: FaultKind;
  /** Fit for the caller: it quotes the provider only on the request itself. */
  summary: string;
  /** For the operator. */
  detail: string;
  /** The HTTP status with which the provider refused it, in the status line or inside the stream. */
  status?: number;
  /** How long what is to blame is left alone. */
  restMs?: number;
}

/** A fault that Errand itself finds in an answer. Its message is fit for the caller. */
export class AnswerError extends Error {
  constructor(
    readonly kind: FaultKind,
    message: string,
  ) {
    super(message);
  }
}

/** How far a request got. */
export type Stage = "unsent" | "sent" | "refused" | "accepted";

const anyOf = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join("|"), "i");

const UNPAID_CODE =
  /^(insufficient_quota|credit_balance_exhausted|billing_\w+|exceeded_current_quota_error|\w+_(spend|usage)_limit_\w+)$/;
const UNPAID = anyOf(
  /you have reached your specified (workspace )?api usage limits|your credit balance is too low/, // Anthropic, as 400
  /your [\w ]{1,20} has exceeded its (monthly )?spending cap|your prepayment credits are depleted/, // Google, as 429
  /key limit exceeded/, // OpenRouter, as 403
  /your team \S+ has either used all available credits/, // xAI
);
const BAD_KEY = anyOf(
  /api key (not valid|expired)|user location is not supported/, // Google, as 400
  /incorrect api key/, // xAI, as 400
  /this organization has been disabled/, // Anthropic, as 400
);
const FLAGGED_CODE = /^(content_filter|content_policy_violation)$/;
const FLAGGED = /(input|prompt) was flagged/i;
const MISSING = anyOf(
  /model_(not_found|decommissioned|not_available)|invalid_model|unknown_model/,
  /decommissioned|not a valid model|model not exist|(invalid|unknown) model|must be verified/,
  /\bmodel \S+ (does not exist|(is )?not found|has been (deprecated|retired)|is no longer)/,
);
/** One request that is more than a minute's allowance. No wait helps it, and it must not rest the model for others. */
const OVER_ALLOWANCE = /request too large for/i;
const TOO_LONG = anyOf(
  /context[ _](length|window|size|limit)|(prompt|input) is too long|too many tokens|maximum number of tokens/,
  /maximum (prompt|model) length|reduce the length of the messages/,
);
const LIMIT_NAME = /max_?(completion_?|output_?|new_?)?tokens/i;
const UNSUPPORTED = anyOf(
  /(not|n't) support|unsupported|only supported|not enabled|is deprecated|requires --|not a multimodal/,
  /no endpoints found that/, // OpenRouter, as 404
  // What one vendor demands of a tool's schema or of earlier reasoning, another does not.
  /invalid schema|function_declarations|input_schema|signature|reasoning_content/,
);
const GARBLED = /tool_use_failed|(failed to parse|error parsing) tool call/i;
const OVERLOADED = /overloaded|high demand|over capacity/i;

const REFUSALS = [400, 413, 415, 422];

/** The first rule that fits decides. */
function kindOf({ status, codes, message, relayed, retryAfterMs }: ProviderError): FaultKind {
  const says = (pattern: RegExp): boolean => pattern.test(message) || codes.some((code) => pattern.test(code));
  // An error may quote what a caller sent, so only its opening words can put a whole account out of use.
  const opensWith = (pattern: RegExp): boolean => message.search(pattern) === 0;
  const hasCode = (pattern: RegExp): boolean => codes.some((code) => pattern.test(code));

  // OpenRouter sets aside the price of the longest answer, and refuses a request that the credit does not cover.
  if (status === 402 && /can only afford|^prompt tokens limit/i.test(message)) return "limit-too-high";
  if (status === 402 && retryAfterMs !== undefined) return "throttled";
  // What a gateway relays is about its account with one vendor, and says nothing of its other models.
  if (status === 402 || hasCode(UNPAID_CODE) || opensWith(UNPAID)) return relayed ? "missing" : "unpaid";
  if (status === 401 || opensWith(BAD_KEY)) return relayed ? "missing" : "bad-key";
  if (UNPAID.test(message) || BAD_KEY.test(message)) return "missing";

  if (says(OVER_ALLOWANCE)) return "too-long";
  if (status === 429) return "throttled";
  if (hasCode(FLAGGED_CODE) || says(FLAGGED)) return "flagged";
  if (says(GARBLED)) return "garbled";
  if (says(MISSING)) return "missing";
  // Local servers refuse a request with 500, or with no status at all.
  if (status === undefined || status === 500 || REFUSALS.includes(status)) {
    if (status === 413 || says(TOO_LONG)) return "too-long";
    if (status === 415 || says(UNSUPPORTED)) return "unsupported";
    if (says(LIMIT_NAME)) return "limit-too-high";
  }
  if (status === undefined || status === 408 || status >= 500) {
    return status === 529 || relayed || says(OVERLOADED) ? "overloaded" : "down";
  }
  if (REFUSALS.includes(status)) return "invalid";
  return /^no endpoints found that/i.test(message) ? "unsupported" : "missing";
}

const DETAIL_CHARACTERS = 500;
const THROTTLED_MS = 5000;
const SDK_REFUSALS: Readonly<Record<string, FaultKind>> = {
  AI_InvalidPromptError: "invalid",
  AI_InvalidArgumentError: "unsupported",
  AI_UnsupportedFunctionalityError: "unsupported",
};

const fault = (kind: FaultKind, summary: string, detail: string): Fault => ({ kind, ...KINDS[kind], summary, detail });

export function faultOf(thrown: unknown, stage: Stage, redactor: Redactor): Fault {
  if (thrown instanceof AnswerError) return fault(thrown.kind, thrown.message, thrown.message);
  const error = readProviderError(thrown, stage === "accepted");
  const { status, retryAfterMs } = error;
  const words = redactor.redact(error.message).slice(0, DETAIL_CHARACTERS);
  if (stage === "unsent") {
    const known = isObject(thrown) ? SDK_REFUSALS[String(thrown.name)] : undefined;
    return fault(known ?? "unsupported", known ? words : "the request cannot be put into its protocol", words);
  }
  if (stage === "sent") return fault("down", "it cannot be reached", words);

  // The SDK's complaint about a stream may quote the answer, whose words must not be taken for the provider's verdict.
  const kind = thrown instanceof Error && status === undefined ? "down" : kindOf(error);
  const { refused, retried }: Consequences = KINDS[kind];
  const detail = status === undefined ? words : `HTTP ${status}: ${words}`;
  let summary = status === undefined ? "its answer broke off" : `HTTP ${status}`;
  // Two of the refusals name the operator's organization or balance.
  if (OVER_ALLOWANCE.test(error.message)) summary += ": it is too large";
  else if (kind === "bad-key") summary += ": it does not take this server's key";
  else if (refused && status !== 402) summary = detail;
  const asked = retried ? (retryAfterMs ?? (kind === "throttled" ? THROTTLED_MS : undefined)) : undefined;
  const restMs = asked === undefined ? undefined : Math.min(Math.max(asked, 0), DAY_MS);
  return { ...fault(kind, summary, detail), status, restMs };
}
