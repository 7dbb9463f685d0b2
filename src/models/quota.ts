import type { Sql } from "../store/database.js";
import { countProviderCalls } from "../store/model-calls.js";
import { DAY_MS, noTotals, sumTotals } from "../store/model-totals.js";
import type { QuotaSettings } from "./config.js";

const MINUTE_MS = 60_000;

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
