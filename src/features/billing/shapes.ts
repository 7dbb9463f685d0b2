// What the routes for credits answer with. The console compiles against these types.

import { z } from "zod";

export const balance = z.object({
  account: z.string(),
  name: z.string().optional().describe("Its owner's name, where the account goes by an owner's id"),
  available: z.string(),
  reserved: z.string(),
});

export const granted = balance.extend({
  warning: z.string().optional().describe("Why the credits may have reached no one, with any near match"),
});

export const entry = z.object({
  id: z.number(),
  time: z.iso.datetime(),
  kind: z.enum(["grant", "withdrawal", "transfer", "deposit", "reserve", "release", "charge"]),
  available: z.string().describe("The change to the available credits"),
  reserved: z.string().describe("The change to the reserved credits"),
  balance: z.string().describe("The available credits afterwards"),
  taskId: z.string().nullable(),
  agent: z.string().nullable(),
  agentName: z.string().nullable().describe("Null if the agent is no longer known"),
  note: z.string().nullable(),
});

export const earnings = z.object({
  total: z.string().describe("Of all time, whatever has been spent or withdrawn since"),
  agents: z.array(
    z.object({ agent: z.string(), calls: z.number().describe("That earned anything"), amount: z.string() }),
  ),
  platformShare: z.number().describe("Of the price of a call that begins now, from 0 to 1"),
});

export const audit = z.object({
  ok: z.boolean().describe("Whether all that follows is zero, openReservations aside"),
  sum: z.string().describe("Of all accounts"),
  unbalancedTransfers: z.number().describe("Transfers whose entries do not sum to zero"),
  driftedAccounts: z.number().describe("Accounts that differ from the sum of their entries or reservations"),
  overdrawnAccounts: z.number(),
  strayReservations: z.number().describe("Reservations whose task has ended or is gone"),
  openReservations: z.number(),
});

export const payment = z.object({
  id: z.number(),
  time: z.iso.datetime(),
  taskId: z.string(),
  agent: z.string(),
  cost: z.string().describe("In credits"),
  x402Version: z.number(),
  /**
   * `settled`: the seller confirmed it. `refused`: the seller turned it down.
   * `sent`: the seller holds the signature and has said neither, so the money may still move.
   */
  state: z.enum(["sent", "settled", "refused"]),
  /** In CAIP-2 form, such as `eip155:8453`. */
  network: z.string(),
  /** The token's address. */
  asset: z.string(),
  amount: z.string().describe("In the token's smallest unit"),
  payer: z.string(),
  payTo: z.string(),
  /** The hash of the settlement, once the seller has named it. */
  transaction: z.string().optional(),
});

export type Balance = z.output<typeof balance>;
export type LedgerEntry = z.output<typeof entry>;
export type EarningsView = z.output<typeof earnings>;
export type Audit = z.output<typeof audit>;
export type PaymentRecord = z.output<typeof payment>;
