// The one place where the console and the market word a price.

import type { AgentSummary } from "../api/shapes.js";
import { credits } from "../ui/format.js";

type Priced = Pick<AgentSummary, "pricing">;

export const isFree = ({ pricing }: Priced): boolean =>
  pricing?.model !== "per_use" && (pricing?.model !== "per_call" || Number(pricing.amount) === 0);

export const marginPercent = (margin = 0): number => Math.round(margin * 1_000_000) / 10_000;

export function priceOf(agent: Priced): string {
  if (isFree(agent)) return "Free";
  const { maxAmount, amount = "0", currency = "USDh" } = agent.pricing ?? {};
  return `${maxAmount ? "Up to " : ""}${credits(maxAmount ?? amount)} ${currency}`;
}

/** Follows the price in a sentence. */
export function priceBasisOf(agent: Priced): string {
  if (agent.pricing?.model !== "per_use") return isFree(agent) ? "to call" : "for each call";
  const percent = marginPercent(agent.pricing.margin);
  return `for each call, at the model's cost${percent > 0 ? ` plus ${percent}%` : ""}`;
}
