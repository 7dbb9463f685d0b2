import { z } from "zod";

// Amounts are whole millionths in the code and the store, and decimal strings everywhere else.

export const MILLION = 1_000_000;

const EXPECTED = "Expected an amount such as 0.05, below a billion and with at most 6 decimals";

/** Still a decimal string. A number is taken too, since that is what YAML makes of an amount without quotes. */
export const amount = z
  .union([z.string().trim(), z.number().transform(String)], { error: EXPECTED })
  .pipe(z.string().regex(/^\d{1,9}(\.\d{1,6})?$/, EXPECTED));

/** For text that `amount` has passed. */
export function toMillionths(text: string): number {
  const [whole, fraction = ""] = text.split(".");
  return Number(`${whole}${fraction.padEnd(6, "0")}`);
}

/** A fraction such as a margin, in millionths, so that it is stored and applied exactly. */
export const toRate = (fraction: number): number => Math.round(fraction * MILLION);

/** Rounded down, so an odd millionth of a price goes to the provider. */
export const feeOn = (millionths: number, rate: number): number =>
  Number((BigInt(millionths) * BigInt(rate)) / BigInt(MILLION));

export function toDecimal(millionths: number): string {
  const digits = `${Math.abs(millionths)}`.padStart(7, "0");
  const fraction = digits.slice(-6).replace(/0+$/, "");
  return `${millionths < 0 ? "-" : ""}${digits.slice(0, -6)}${fraction && `.${fraction}`}`;
}
