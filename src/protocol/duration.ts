import ms from "ms";
import { z } from "zod";

export const MINUTE_MS = 60_000;
export const HOUR_MS: number = 60 * MINUTE_MS;
export const DAY_MS: number = 24 * HOUR_MS;

const EXPECTED = "Expected a duration with its unit, such as 500ms, 30s, 15m or 7d";

export function toMilliseconds(duration: number | string): number {
  return typeof duration === "number" ? duration : (ms(duration.trim() as ms.StringValue) ?? Number.NaN);
}

/** Gives milliseconds. A bare number is refused, since it could as well mean seconds. */
export const duration = z
  .string({ error: EXPECTED })
  .refine((text) => /^\s*[\d.]+\s*[a-z]+\s*$/i.test(text) && toMilliseconds(text) >= 0, { error: EXPECTED })
  .transform(toMilliseconds);

export const positiveDuration = duration.refine((ms) => ms > 0, "Expected a duration above zero");
