// What may be asked of keys, through the API or a command.

import { z } from "zod";
import { duration, positiveDuration } from "../protocol/duration.js";
import { ENV, isDerivedOwner, LOCAL, roleName } from "../protocol/owners.js";
import { requestsPerMinute } from "./shapes.js";

/** Before a colon, these begin the names of schedules and of the ledger's own accounts. */
export const RESERVED_PREFIXES: readonly string[] = ["schedule", "agent", "platform"];

const MOST_ROLES = 100;
const YEAR_MS = 365.25 * 86_400_000;
const EXPIRY = "Expected a duration such as 90d, a date such as 2031-01-31, or a time such as 2031-01-31T12:00:00Z";

const roles = z
  .array(roleName, 'Expected a list of roles, such as ["manager"]')
  .max(MOST_ROLES)
  .refine((names) => !names.some((name) => name.includes(",")), "A role has no comma. Give each role by itself")
  .transform((names) => [...new Set(names)]);

const instant = z.union([z.iso.date(), z.iso.datetime({ offset: true })]);

/** The time at which a key expires. A duration counts from `now`. */
export function expiryOf(given: string, now: number): number {
  return instant.safeParse(given).success ? Date.parse(given) : Math.ceil(now + positiveDuration.parse(given));
}

const leftOf = (given: string, now: number = Date.now()): number => expiryOf(given, now) - now;

const expires = z
  .string(EXPIRY)
  .refine((given) => instant.safeParse(given).success || positiveDuration.safeParse(given).success, {
    error: EXPIRY,
    abort: true,
  })
  .refine((given) => leftOf(given) > 0, "That time has passed. To end a key now, revoke it")
  .refine((given) => leftOf(given) < 100 * YEAR_MS, "Expected a time within 100 years");

const changeable = {
  rateLimit: requestsPerMinute.nullish().describe("Requests a minute; 0 for no limit; null for the server's default"),
  spendingCap: z
    .number()
    .min(0)
    .max(1_000_000_000)
    .nullish()
    .describe("USD of model usage for each 30 days; null for no cap"),
  roles: roles.optional(),
  expires: expires.nullish().describe("A duration such as 90d, a date or a time; null for never"),
  actsForUsers: z.boolean().optional().describe("Whether it may name a user in X-Errand-User"),
  userRoles: roles.optional().describe("The roles of every user that it acts for"),
  deploys: z.boolean().optional().describe("Whether it may deploy agents, and make keys for them"),
};

export const keyChange = z.strictObject({
  ...changeable,
  endOverlap: z.boolean().optional().describe("Ends its earlier secrets now"),
});

export const newKey = z.strictObject({
  name: z
    .string()
    .trim()
    .min(1, "A key needs a name")
    .max(100, "A name has at most 100 characters")
    .regex(/^[^:\p{Cc}\p{Cs}]*$/u, "A name has no colon and no control character")
    // A URL cannot hold these as a segment, so the key's account would be out of reach.
    .refine((name) => name !== "." && name !== "..", 'A name cannot be "." or ".."')
    .refine((name) => name !== LOCAL && name !== ENV, `"${LOCAL}" and "${ENV}" are reserved`)
    // It would share that key's account.
    .refine((name) => !isDerivedOwner(name), "A name cannot be the id of a key"),
  agent: z.string().min(1).nullish().describe("The one agent that the key may call"),
  admin: z.boolean().optional(),
  ...changeable,
});

export const rotation = z.strictObject({
  overlap: z
    .string()
    .refine((given) => given === "0" || duration.safeParse(given).success, {
      error: "Expected a duration with its unit, such as 15m, 1h or 7d",
      abort: true,
    })
    .refine((given) => overlapOf(given) <= YEAR_MS, "Expected a year at most")
    .optional()
    .describe("How long the old secret goes on working. Without it, every earlier secret ends now"),
});

export function overlapOf(given: string = "0"): number {
  return given === "0" ? 0 : Math.ceil(duration.parse(given));
}

export type KeyChange = z.input<typeof keyChange>;
export type NewKey = z.input<typeof newKey>;
export type Rotation = z.input<typeof rotation>;
