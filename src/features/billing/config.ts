import { z } from "zod";
import { amount, toMillionths } from "./amount.js";

/** Some wallets export a key without its 0x. */
export function hex(bytes: number): z.ZodType<`0x${string}`, string> {
  const error = `Expected 0x and ${bytes * 2} hexadecimal digits`;
  const pattern = new RegExp(`^(0x)?[\\da-fA-F]{${bytes * 2}}$`);
  return z
    .string({ error })
    .trim()
    .regex(pattern, error)
    .transform((text) => `0x${text.replace(/^0x/, "")}` as const);
}

export const asset = z.strictObject({
  network: z
    .string()
    .regex(/^eip155:[1-9]\d*$/, "Expected an EVM chain as eip155:<chain id>, such as eip155:8453 for Base"),
  address: hex(20),
  decimals: z.int().min(0).max(36),
});

const wallet = z.strictObject({
  privateKey: hex(32),
  dailyCap: amount.transform(toMillionths),
  assets: z.array(asset).min(1, "Name at least one token that the wallet may pay in"),
});

export type WalletSettings = z.output<typeof wallet>;

const SHARE = "Expected a fraction from 0 to 1, such as 0.2 for 20%";

export const billingFields = {
  credits: z.strictObject({ platformShare: z.number(SHARE).min(0, SHARE).max(1, SHARE).default(0.2) }).prefault({}),
  wallet: wallet.optional(),
};
