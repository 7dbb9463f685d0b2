import type { ModelCallRow } from "../store/model-calls.js";
import type { Attempt } from "./attempt.js";
import { tokensInBytes, toNano } from "./prices.js";
import type { Price, Tokens } from "./types.js";

/** Beyond any model's window. A larger count would overflow the sums, and no call could be stored after it. */
const MAX_TOKENS = 100_000_000;

interface Tariff {
  /** Errand's estimate. */
  inputTokens: number;
  price: Price | undefined;
  /** The prices beside which a saving is counted. */
  rivals: readonly (Price | undefined)[];
}

type Measures = Pick<ModelCallRow, "input" | "output" | "cost" | "saved" | "estimated" | "latency">;

export const UNBILLED: Measures = { input: 0, output: 0, cost: 0, saved: 0, estimated: 0, latency: null };

/** Servers that do not count report 0, which would let their calls pass any cap. */
function believed(count: number | undefined, least: number): number | undefined {
  return Number.isInteger(count) && Number(count) >= least && Number(count) <= MAX_TOKENS ? count : undefined;
}

/** What an attempt used and cost: by the provider's count where there is one, and otherwise by estimate. */
export function measure({ finish, outputBytes, firstTokenMs }: Attempt, tariff: Tariff): Measures {
  const { inputTokens, outputTokens } = finish?.usage ?? {};
  const input = believed(inputTokens?.total, 1);
  const output = believed(outputTokens?.total, Math.min(1, outputBytes));
  const tokens: Tokens = {
    input: input ?? tariff.inputTokens,
    output: output ?? tokensInBytes(outputBytes),
    cacheRead: believed(inputTokens?.cacheRead, 0),
    cacheWrite: believed(inputTokens?.cacheWrite, 0),
  };
  const cost = tariff.price ? toNano(tariff.price(tokens)) : null;
  return {
    input: tokens.input,
    output: tokens.output,
    cost,
    saved: cost === null ? 0 : Math.max(0, ...tariff.rivals.map((price) => toNano(price?.(tokens) ?? 0) - cost)),
    estimated: Number(input === undefined || output === undefined),
    latency: firstTokenMs ?? null,
  };
}
