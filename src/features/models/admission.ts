import type { Database, Sql, Transaction } from "../../db/database.js";
import { DAY_MS, MINUTE_MS } from "../../protocol/duration.js";
import { isObject } from "../../protocol/json.js";
import {
  countProviderCalls,
  type ModelCallRow,
  noTotals,
  saveModelCalls,
  sumCommitted,
  sumTotals,
} from "./call-rows.js";
import type { QuotaSettings } from "./config.js";
import { BOUNDLESS_OUTPUT, type OutputBounds, outputLimit, SAFE_OUTPUT } from "./output-limit.js";
import { formatUsd, SAMPLE_TOKENS, toNano, toUsd } from "./prices.js";
import type { Target } from "./targets.js";
import type { CallOptions, Price } from "./types.js";

export interface QuotaUse {
  name: keyof QuotaSettings;
  limit: number;
  used: number;
  /** When some of it is next free again. */
  resets: number;
}

/** Counted from the stored calls, so quotas hold across nodes and restarts. A day is a UTC day. */
export async function readQuotas(sql: Sql, provider: string, quota: QuotaSettings = {}): Promise<QuotaUse[]> {
  const { requestsPerMinute, requestsPerDay, tokensPerDay } = quota;
  const now = Date.now();
  const uses: QuotaUse[] = [];
  if (requestsPerMinute) {
    const { calls, oldest } = await countProviderCalls(sql, provider, now - MINUTE_MS);
    uses.push({ name: "requestsPerMinute", limit: requestsPerMinute, used: calls, resets: oldest + MINUTE_MS });
  }
  if (!requestsPerDay && !tokensPerDay) return uses;
  const since = now - (now % DAY_MS);
  const [{ requests, input, output } = noTotals()] = await sumTotals(sql, "provider", { since, provider });
  const resets = since + DAY_MS;
  if (requestsPerDay) uses.push({ name: "requestsPerDay", limit: requestsPerDay, used: requests, resets });
  if (tokensPerDay) uses.push({ name: "tokensPerDay", limit: tokensPerDay, used: input + output, resets });
  return uses;
}

/** The share that is left of the tightest quota, from 0 to 1. */
export function quotaLeft(uses: readonly QuotaUse[]): number {
  return Math.min(1, ...uses.map(({ limit, used }) => Math.max(0, limit - used) / limit));
}

/** Input tokens are a guess until the provider has counted them, so money is set aside for more. */
const INPUT_MARGIN = 1.5;
/** A model's chat template may add a system prompt of its own. */
const TEMPLATE_TOKENS = 64;
/** Too short for an answer, and the least that OpenAI accepts. */
const MIN_OUTPUT = 16;
/** The least budget for thinking that Anthropic accepts. */
const MIN_THINKING = 1024;

interface AdmissionRequest {
  target: Target;
  price: Price | undefined;
  bounds: OutputBounds;
  /** The call as it starts, with its input estimated. */
  call: ModelCallRow;
  options: CallOptions;
  /** What is left of the request's budget, and the key's whole cap, in USD. */
  budget: number | undefined;
  cap: number | undefined;
  storesAhead?: boolean;
}

interface Refusal {
  reason: string;
  /** Set if a quota refused it, where otherwise money did. */
  retryAt?: number;
}

type Admission = { quotas?: QuotaUse[] } & (
  | { refusal: Refusal }
  | { refusal?: undefined; maxOutputTokens: number | undefined; stored: boolean }
);

const worstInput = ({ input }: ModelCallRow): number => Math.ceil(input * INPUT_MARGIN) + TEMPLATE_TOKENS;

/** The AI SDK adds Claude's budget for thinking to the limit that it is given. */
function tokensBeyondLimit({ target, options }: AdmissionRequest): number {
  const thinking = target.provider.type === "anthropic" && options.providerOptions?.anthropic?.thinking;
  return isObject(thinking) && thinking.type === "enabled" ? Number(thinking.budgetTokens) || MIN_THINKING : 0;
}

function worstCost(request: AdmissionRequest, price: Price, limit: number): number {
  const tokens = { input: worstInput(request.call), output: limit + tokensBeyondLimit(request) };
  return Math.max(price(tokens), price({ ...tokens, cacheWrite: tokens.input }));
}

/** The limit that the request or the settings give. */
function givenLimit({ options, target }: AdmissionRequest): number | undefined {
  const limits = [options.maxOutputTokens, target.maxOutputTokens].filter((limit) => limit !== undefined);
  return limits.length > 0 ? Math.min(...limits) : undefined;
}

/** Whether the limit is Errand's own choice, which it may lower if the provider refuses it. */
export const choosesLimit = (request: AdmissionRequest): boolean =>
  (request.budget ?? request.cap) !== undefined && givenLimit(request) === undefined;

function limitOf(request: AdmissionRequest, affordable: number): number | undefined {
  if (choosesLimit(request)) return outputLimit(request.bounds, worstInput(request.call), affordable);
  const given = givenLimit(request);
  return given === undefined ? undefined : Math.min(given, affordable);
}

/** The longest answer that `usd` pays for. */
function affordableTokens(request: AdmissionRequest, usd: number, what: string): number | Refusal {
  const { price } = request;
  if (!price) return { reason: `its price is unknown, so it cannot be held to ${what}` };
  const fixedCost = worstCost(request, price, 0);
  const perToken = (worstCost(request, price, SAMPLE_TOKENS) - fixedCost) / SAMPLE_TOKENS;
  const shortest = Math.min(MIN_OUTPUT, givenLimit(request) ?? MIN_OUTPUT);
  const least = fixedCost + perToken * shortest;
  if (least > usd) return { reason: `the shortest answer may cost ${formatUsd(least)}, which is over ${what}` };
  return perToken > 0 ? Math.max(shortest, Math.floor((usd - fixedCost) / perToken)) : Infinity;
}

/** The longest answer that the key's cap allows this call. */
async function shareOfCap(tx: Transaction, request: AdmissionRequest, cap: number): Promise<number | Refusal> {
  const { owner } = request.call;
  await tx.lock(`spending:${owner}`);
  const { spent, held, running } = await sumCommitted(tx, owner);
  const left = toUsd(Math.max(0, toNano(cap) - spent - held));
  const holds = running > 0 ? ` while running calls hold ${formatUsd(toUsd(held))}` : "";
  const all = affordableTokens(
    request,
    left,
    `the ${formatUsd(left)} left of this key's spending cap of ${formatUsd(cap)}${holds}`,
  );
  if (typeof all !== "number" || request.options.maxOutputTokens !== undefined) return all;
  // Few answers need all that they hold, so room is left for the key's next calls: the more, the more are running.
  return Math.max(Math.min(all, SAFE_OUTPUT), Math.floor(all / (running + 2)));
}

async function reserve(tx: Transaction, db: Database, request: AdmissionRequest, byBudget: number): Promise<Admission> {
  const { target, price, call, cap } = request;
  // Always the key's lock before the provider's.
  const byCap = cap === undefined ? Infinity : await shareOfCap(tx, request, cap);
  if (typeof byCap !== "number") return { refusal: byCap };
  const maxOutputTokens = limitOf(request, Math.min(byBudget, byCap));
  const worst = cap !== undefined && price ? worstCost(request, price, maxOutputTokens ?? BOUNDLESS_OUTPUT) : 0;
  let quotas: QuotaUse[] | undefined;
  if (target.provider.quota) {
    await tx.lock(`quota:${call.provider}`);
    quotas = await readQuotas(tx, call.provider, target.provider.quota);
    const spent = quotas.findLast(({ used, limit }) => used >= limit);
    if (spent) {
      const reason = `its quota ${spent.name} of ${spent.limit} is used up`;
      return { quotas, refusal: { reason, retryAt: spent.resets } };
    }
  }
  await saveModelCalls(tx, db.syntax, [{ ...call, held: Math.max(0, toNano(worst) - (call.cost ?? 0)) }]);
  return { quotas, maxOutputTokens, stored: true };
}

/**
 * Decides, before a request is made, whether the budget, the key's cap and the provider's quotas allow it, and how
 * long its answer may be. Under a cap or a quota the call is stored first, under a lock, so that calls made at the
 * same moment on any node count against each other.
 */
export async function admit(db: Database, request: AdmissionRequest): Promise<Admission> {
  const { target, budget, cap, storesAhead } = request;
  const byBudget =
    budget === undefined ? Infinity : affordableTokens(request, budget, `the budget of ${formatUsd(budget)}`);
  if (typeof byBudget !== "number") return { refusal: byBudget };
  if (cap === undefined && !target.provider.quota && !storesAhead)
    return { maxOutputTokens: limitOf(request, byBudget), stored: false };
  return db.transaction((tx) => reserve(tx, db, request, byBudget));
}
