import type { Network } from "@x402/core/types";
import { findDefaultAsset } from "@x402/evm";

interface Token {
  network: string;
  address: string;
  decimals: number;
  name?: string;
  version?: string;
}

/** With wrong decimals, every price and limit would be off by powers of ten. With a wrong domain, no signature would fit. */
export function checkKnownToken(setting: string, token: Token): void {
  const known = findDefaultAsset(token.address, token.network as Network);
  if (!known) return;
  for (const field of ["decimals", "name", "version"] as const) {
    if (token[field] === undefined || token[field] === known[field]) continue;
    const expected = JSON.stringify(known[field]);
    throw new Error(`${setting}.${field}: Expected ${expected}, since this is ${known.symbol} on ${token.network}.`);
  }
}
