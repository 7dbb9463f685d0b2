// The console's words are English, so its numbers are too. Clock times follow the browser.

import type { Spending } from "../api/shapes.js";

const NONE = "–";

export const count = (value: number): string => value.toLocaleString("en");

export const compact = (value: number): string => value.toLocaleString("en", { notation: "compact" });

export const plural = (value: number, noun: string): string => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function percent(share: number | null): string {
  if (share === null) return NONE;
  if (share > 0 && share < 0.001) return "<0.1%";
  return share.toLocaleString("en", { style: "percent", minimumFractionDigits: share % 1 === 0 ? 0 : 1 });
}

const USD = { style: "currency", currency: "USD" } as const;

/** One model call may cost a thousandth of a cent, which must not read as nothing. */
export function dollars(value: number): string {
  const tiny = value > 0 && value < 0.001;
  const digits = tiny ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: value < 1 ? 4 : 2 };
  return value.toLocaleString("en", { ...USD, ...digits });
}

/** To the billionth that is stored, for figures that stand beside their sum. */
export const exactDollars = (value: number): string => value.toLocaleString("en", { ...USD, maximumFractionDigits: 9 });

/** What model calls have cost, with as much doubt as there is. */
export function spent(
  { cost, unpriced, estimated, assumed }: Pick<Spending, "cost" | "unpriced" | "estimated" | "assumed">,
  format: (value: number) => string = dollars,
  [about, orMore] = ["about ", " or more"],
): string {
  if (cost === 0) return unpriced > 0 ? "Unknown" : format(0);
  return `${estimated + assumed > 0 ? about : ""}${format(cost)}${unpriced > 0 ? orMore : ""}`;
}

/** For a heading or a column, where words have no room. */
export const spentBriefly = (sum: Spending): string => spent(sum, dollars, ["≈ ", "+"]);

export function tokens(sum: Pick<Spending, "inputTokens" | "outputTokens" | "estimated">): string {
  return `${sum.estimated > 0 ? "about " : ""}${count(sum.inputTokens)} in, ${count(sum.outputTokens)} out`;
}

/** A decimal string, never taken through a float. */
export function credits(amount: string): string {
  const [whole = "", fraction = ""] = amount.split(".");
  return `${whole.replace(/\B(?=(\d{3})+$)/g, ",").replace("-", "−")}.${fraction.padEnd(2, "0")}`;
}

const UNITS = [
  [86_400_000, "d"],
  [3_600_000, "h"],
  [60_000, "min"],
  [1000, "s"],
] as const;

export function duration(ms: number | null): string {
  if (ms === null) return NONE;
  const [size, unit] = UNITS.find(([size]) => ms >= size) ?? [1, "ms"];
  const value = Math.max(0, ms) / size;
  return `${value < 10 ? Number(value.toFixed(1)) : Math.round(value)} ${unit}`;
}

export function bytes(size: number): string {
  if (size < 1000) return `${size} B`;
  return size < 1e6 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

export function ago(time: string): string {
  const ms = Date.now() - Date.parse(time);
  const [size, unit] = UNITS.find(([size]) => ms >= size) ?? [1000, "s"];
  return ms < 5000 ? "just now" : `${Math.floor(ms / size)} ${unit} ago`;
}

export const moment = (time: string): string =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const sentenceCase = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);
