import type { Strategy } from "./config.js";

/** What a strategy knows of a target. */
export interface TargetStats {
  /** From 0 to 1, as `quotaLeft` is. */
  health: number;
  quotaLeft: number;
  /** The estimated cost of this request. */
  cost: number | undefined;
  p95Ms: number | undefined;
  /** Whether it has the capability that the request names as its role. */
  fits: boolean;
}

const WEIGHTS = { health: 0.25, quota: 0.2, price: 0.2, latency: 0.15, fit: 0.1 };

/** 1 for the lowest of the values, and less in proportion. */
function lowIsGood(values: readonly (number | undefined)[], unknown: number): number[] {
  const lowest = Math.min(...values.filter((value) => value !== undefined));
  return values.map((value) => (value === undefined ? unknown : value === lowest ? 1 : lowest / value));
}

function scores(targets: readonly TargetStats[]): number[] {
  const costs = targets.map(({ cost }) => cost);
  const latencies = targets.map(({ p95Ms }) => p95Ms);
  const price = lowIsGood(costs, 0);
  // A target that was never tried counts as quick, or it would never be measured.
  const latency = lowIsGood(latencies, 1);
  return targets.map(
    ({ health, quotaLeft, fits }, index) =>
      WEIGHTS.health * health +
      WEIGHTS.quota * quotaLeft +
      WEIGHTS.price * (price[index] as number) +
      WEIGHTS.latency * (latency[index] as number) +
      WEIGHTS.fit * Number(fits),
  );
}

export const REASONS: Readonly<Record<Strategy, string>> = {
  priority: "in the order given",
  "round-robin": "in turn",
  "cost-optimized": "the cheapest first",
  auto: "by health, quota left, price, latency and fit",
};

/** The order in which to try the targets. `requests` counts the route's requests. Ties keep the order given. */
export function rank<T extends TargetStats>(strategy: Strategy, targets: readonly T[], requests: number): T[] {
  switch (strategy) {
    case "priority":
      return [...targets];
    case "round-robin":
      return [...targets.slice(requests % targets.length), ...targets.slice(0, requests % targets.length)];
    case "cost-optimized":
      return targets.toSorted((a, b) => (a.cost ?? Number.MAX_VALUE) - (b.cost ?? Number.MAX_VALUE));
    case "auto": {
      const scored = new Map(scores(targets).map((score, index) => [targets[index], score]));
      return targets.toSorted((a, b) => (scored.get(b) as number) - (scored.get(a) as number));
    }
  }
}
