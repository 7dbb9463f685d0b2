// The console's words are English, so its numbers are too. Clock times follow the browser.

const NONE = "–";

export const count = (value: number): string => value.toLocaleString("en");

export const compact = (value: number): string => value.toLocaleString("en", { notation: "compact" });

export const plural = (value: number, noun: string): string => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function percent(share: number | null): string {
  if (share === null) return NONE;
  if (share > 0 && share < 0.001) return "<0.1%";
  return share.toLocaleString("en", { style: "percent", minimumFractionDigits: share % 1 === 0 ? 0 : 1 });
}

/** One model call may cost a thousandth of a cent, which must not read as nothing. */
export function dollars(value: number | null): string {
  if (value === null) return "unpriced";
  const digits = value > 0 && value < 0.01 ? { maximumSignificantDigits: 2 } : {};
  return value.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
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
