// Who a caller with no account is. A pass is a secret that nothing stores: its digest is the id of its holder.

import { createHmac } from "node:crypto";
import { type Agent, highestPriceOf } from "../../agents/agent.js";
import { mayCall } from "../../agents/rights.js";
import type { Vault } from "../../db/vault.js";
import { A2AError } from "../../protocol/errors.js";
import { digestOf } from "../../protocol/ids.js";
import { guestOwner } from "../../protocol/owners.js";
import type { Caller } from "../../protocol/types.js";
import { PASS_PREFIX } from "../../protocol/x402.js";
import { MILLION, toMillionths } from "../billing/amount.js";
import type { X402Settings } from "./config.js";

const SECRET = /^[\w-]{32,200}$/;

export const guest = (id: string): Caller => ({ id, name: id, admin: false, roles: [] });

/** Whoever comes with no pass. They own nothing. */
export const ANONYMOUS: Caller = guest(guestOwner("0".repeat(32)));

export function holderOf(pass: string): Caller {
  if (SECRET.test(pass.slice(PASS_PREFIX.length))) return guest(guestOwner(digestOf(pass)));
  throw new A2AError("UNAUTHENTICATED", `A pass is ${PASS_PREFIX} and 32 to 200 random letters, digits, _ and -.`);
}

/** For a payer who has brought none. Any node can make it again, for the repeat of a request whose answer was lost. */
export const passFor = (vault: Vault, saleId: string): string =>
  PASS_PREFIX + createHmac("sha256", vault.derive("x402 passes")).update(saleId).digest("base64url");

/**
 * In millionths of a credit, or 0 for an agent that guests cannot buy from. It is rounded up to the token's smallest
 * unit, so that the ledger gets what the payer has paid.
 */
export function priceForGuests({ agents, asset }: X402Settings, agent: Agent | undefined): number {
  if (!agent || !mayCall(ANONYMOUS, agent) || (agents && !agents.includes(agent.id))) return 0;
  const unit = Math.max(1, MILLION / 10 ** asset.decimals);
  return Math.ceil(toMillionths(highestPriceOf(agent)) / unit) * unit;
}
