// Where one model departs from its protocol. A gateway hides whose model it is, so a name gives only a first guess,
// and the vendor's refusals teach the rest.

import { createHash } from "node:crypto";
import { isObject } from "../../../protocol/json.js";
import type { Target } from "../targets.js";
import type { CallOptions } from "../types.js";

interface Lesson {
  /** The words with which vendors refuse a request that ignores the quirk. */
  refusal: RegExp;
  /** Whether it is true of the model, of the model with these tools and this format, or of this request alone. */
  holdsFor: "model" | "schemas" | "request";
}

/** Where a refusal fits several, they are tried in this order, which puts those that give up least first. */
const LESSONS = {
  "responses-only": { holdsFor: "model", refusal: /(use|only supported in) \/?v1\/responses/i },
  "max-completion-tokens": { holdsFor: "model", refusal: /use .max_completion_tokens/i },
  "wants-reasoning-content": {
    holdsFor: "model",
    refusal: /reasoning_content.*(passed back|missing)|missing .?reasoning_content/i,
  },
  "wants-reasoning-details": { holdsFor: "model", refusal: /require OpenRouter reasoning details/i },
  "wants-thought-signature": { holdsFor: "model", refusal: /missing (a )?.?thought.?signature/i },
  "refuses-reasoning": {
    holdsFor: "model",
    refusal: /reasoning(_content|_details)?\b.*(unsupported|not permitted|not allowed)|extra_forbidden.*reasoning/i,
  },
  "short-call-ids": { holdsFor: "model", refusal: /tool call id .* length of 9/i },
  "no-user-after-tool": { holdsFor: "model", refusal: /role .user. after role .tool/i },
  "no-cache-control": { holdsFor: "model", refusal: /cache_control/ },
  "binds-thinking": { holdsFor: "model", refusal: /prefix_mismatch_behavior/ },
  "stale-signatures": {
    holdsFor: "request",
    refusal:
      /(invalid|corrupted)\W+(thought.)?signature|signature is not valid|invalid .data. in .redacted|blocks .* cannot be modified|encrypted.content|block_binding|thinking-binding/i,
  },
  "no-thinking": { holdsFor: "request", refusal: /must start with a thinking block|expected .thinking. or/i },
  "no-images": { holdsFor: "request", refusal: /image/i },
  "simple-schemas": {
    holdsFor: "schemas",
    refusal:
      /function_?declarations|input_schema|function\.parameters|schema for (function|tool)|schema (conversion|enum)/i,
  },
  "no-response-schema": {
    holdsFor: "schemas",
    refusal:
      /response.?(format|schema|mime)|json.(mode|schema)|output_(config|format)|text\.format|input_schema|structured output|grammar/i,
  },
  "no-json-mode": { holdsFor: "schemas", refusal: /response.?(format|mime)|json.(mode|object)|text\.format/i },
} as const satisfies Record<string, Lesson>;

type Quirk = keyof typeof LESSONS;
export type Quirks = ReadonlySet<Quirk>;

/** Enough for any error, and a bound on the time to search one that quotes the whole prompt. */
const REFUSAL_CHARACTERS = 2000;

/** The quirks that would explain an error. */
export function quirksBehind(error: unknown): Quirk[] {
  if (!isObject(error)) return [];
  const { name, statusCode, message, responseBody = "" } = error;
  // llama.cpp answers 500 to what its grammar or its model cannot do.
  if (![400, 404, 422, 500].includes(Number(statusCode)) && name !== "AI_UnsupportedFunctionalityError") return [];
  // The SDK finds no message in Gemini's list of errors, nor the cause that OpenRouter passes on.
  const words = `${message}\n${responseBody}`.slice(0, REFUSAL_CHARACTERS);
  return (Object.keys(LESSONS) as Quirk[]).filter((quirk) => LESSONS[quirk].refusal.test(words));
}

/** By the name that the AI SDK gives each: its domain, and the names of its own models. */
const CHAT_VENDORS: Record<string, { domain: string; models?: RegExp }> = {
  openrouter: { domain: "openrouter.ai" },
  cerebras: { domain: "cerebras.ai" },
  groq: { domain: "groq.com" },
  togetherai: { domain: "together.xyz" },
  fireworks: { domain: "fireworks.ai" },
  deepseek: { domain: "deepseek.com", models: /^deepseek-(chat|reasoner|flash|pro|v\d)[\w.-]*$/ },
  xai: { domain: "x.ai", models: /^grok-/ },
  mistral: { domain: "mistral.ai", models: /^(mi[sx]|magis|minis|codes|devs|pix)tral-[\w.-]*$/ },
  moonshotai: { domain: "moonshot.ai", models: /^kimi-[\w.-]*$/ },
};

/** Which of the vendors that speak Chat Completions a target seems to be. */
export function chatVendorOf({ provider, model }: Target): string | undefined {
  const host = `.${new URL(provider.baseUrl).hostname}`;
  const vendors = Object.entries(CHAT_VENDORS);
  const found =
    vendors.find(([, { domain }]) => host.endsWith(`.${domain}`)) ??
    vendors.find(([name]) => name === provider.id) ??
    vendors.find(([, { models }]) => models?.test(model));
  return found?.[0];
}

function guess(target: Target): Quirk[] {
  const vendor = chatVendorOf(target);
  if (vendor === "deepseek") return ["wants-reasoning-content", "no-response-schema"];
  if (vendor === "mistral") return ["short-call-ids", "no-user-after-tool"];
  if (vendor === "openrouter")
    return /^google\/gemini-(?![12]\b)/.test(target.model) ? ["wants-reasoning-details"] : [];
  if (target.provider.type === "google" || !/^(models\/)?gemini-/.test(target.model)) return [];
  return /gemini-[12]\b/.test(target.model) ? ["simple-schemas"] : ["simple-schemas", "wants-thought-signature"];
}

const MAX_SCHEMAS = 256;

const schemasOf = ({ tools, toolChoice, responseFormat }: CallOptions): string =>
  createHash("sha256")
    .update(JSON.stringify([tools, toolChoice, responseFormat]))
    .digest("base64");

/** What this node knows of one target, so that it is not refused twice for the same reason. */
export class KnownQuirks {
  readonly #ofModel: Set<Quirk>;
  readonly #ofSchemas = new Map<string, Quirk[]>();

  constructor(target: Target) {
    this.#ofModel = new Set(guess(target));
    if (!target.capabilities.includes("vision")) this.#ofModel.add("no-images");
  }

  of(options: CallOptions): Quirks {
    const more = this.#ofSchemas.size > 0 && this.#ofSchemas.get(schemasOf(options));
    return new Set([...this.#ofModel, ...(more || [])]);
  }

  /** Call it once the vendor has taken a request that heeds `quirks`. */
  learn(options: CallOptions, quirks: Quirks): void {
    const holding = (scope: Lesson["holdsFor"]): Quirk[] =>
      [...quirks].filter((each) => LESSONS[each].holdsFor === scope);
    for (const quirk of holding("model")) this.#ofModel.add(quirk);
    // It was tried and did not help, as behind a gateway that withholds its header.
    if (quirks.has("stale-signatures")) this.#ofModel.delete("binds-thinking");
    const ofSchemas = holding("schemas");
    if (ofSchemas.length === 0) return;
    if (this.#ofSchemas.size >= MAX_SCHEMAS) this.#ofSchemas.clear();
    this.#ofSchemas.set(schemasOf(options), ofSchemas);
  }
}

/** The names under which `providerOptions` reach a vendor, beside the id of an openai-compatible provider. */
export const OPTION_NAMES: readonly string[] = [
  "openai",
  "anthropic",
  "google",
  "openaiCompatible",
  ...Object.keys(CHAT_VENDORS),
];
