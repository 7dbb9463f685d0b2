import ms from "ms";
import { z } from "zod";

export function toMilliseconds(duration: number | string): number {
  return typeof duration === "number" ? duration : (ms(duration.trim() as ms.StringValue) ?? Number.NaN);
}

/** Gives milliseconds. A bare number is refused, since it could as well mean seconds. */
export const duration = z
  .string({ error: "Expected a duration with its unit, such as 500ms, 30s, 15m or 7d" })
  .refine((text) => /^\s*[\d.]+\s*[a-z]+\s*$/i.test(text) && toMilliseconds(text) >= 0, {
    error: "Expected a duration with its unit, such as 500ms, 30s, 15m or 7d",
  })
  .transform(toMilliseconds);
