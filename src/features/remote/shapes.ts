// What the routes for listings answer with. The console compiles against these types.

import { z } from "zod";
import { checkReport } from "../../client/check/report.js";
import type { AgentCard } from "../../protocol/types.js";

/** What a reviewer is shown the changes of. */
export const TERMS = [
  ...["url", "endpoint", "tenant", "price", "name", "description", "provider", "documentationUrl", "iconUrl"],
  ...["skills", "methods", "requiresRole", "tags", "credentials"],
] as const;

const modes = z.array(z.string()).nullable().describe("Media types; null if its card names none");
const provider = z.object({ organization: z.string(), url: z.string() });
const change = z.object({ term: z.enum(TERMS), before: z.array(z.string()), after: z.array(z.string()) });

export const listingView = z.object({
  id: z.string(),
  name: z.string(),
  description: z.string(),
  status: z.enum(["pending", "approved", "suspended"]),
  enabled: z.boolean(),
  source: z.enum(["config", "api"]),
  cardUrl: z.string().describe("Errand's card for it"),
  tags: z.array(z.string()).describe("The listing's, and its skills'"),
  skills: z.array(
    z.object({
      id: z.string(),
      name: z.string(),
      description: z.string(),
      tags: z.array(z.string()),
      inputModes: modes,
      outputModes: modes,
    }),
  ),
  methods: z.array(z.string()),
  requiresRole: z.array(z.string()).describe("The roles of which a caller needs one; empty if none is needed"),
  provider: provider.nullable(),
  pricing: z.object({
    model: z.enum(["per_call", "free"]),
    amount: z.string().optional(),
    currency: z.string().optional(),
  }),
  stats: z.object({
    calls: z.number(),
    completed: z.number(),
    /** Rejected ones too. */
    failed: z.number(),
    canceled: z.number(),
    successRate: z.number().nullable().describe("From 0 to 1, of the calls that were not canceled"),
    latencyMs: z.object({ p50: z.number(), p95: z.number() }).nullable().describe("Of the completed calls"),
  }),
  createdAt: z.string().nullable(),
  updatedAt: z.string().nullable(),
  remote: z
    .object({
      url: z.string(),
      endpoint: z.string().nullable().describe("Where its calls go"),
      tenant: z.string().nullable(),
      profile: z.string().nullable(),
      timeoutMs: z.number(),
      hasCredentials: z.boolean(),
      submittedBy: z.string().nullable(),
      awaitsReview: z.boolean().describe("Whether it is pending, or was resubmitted after a suspension"),
    })
    .optional()
    .describe("Only for an admin and for the key that submitted it"),
});

export const listingPage = z.object({
  listings: z.array(listingView),
  totalSize: z.number(),
  nextPageToken: z.string(),
});

export const listingDetail = listingView.extend({
  card: z.any().describe("Errand's card for it, in A2A v1.0") as z.ZodType<AgentCard, AgentCard>,
  given: z
    .object({
      endpoint: z.string(),
      profile: z.string(),
      name: z.string(),
      description: z.string(),
      provider,
      documentationUrl: z.string(),
      tags: z.array(z.string()),
    })
    .partial()
    .optional()
    .describe("What the listing says in place of its card. Only for an admin and for the key that submitted it"),
  review: z
    .object({
      report: checkReport.nullable().describe("Of the last check, unless the way to the agent has changed since"),
      checkedAt: z.string().nullable(),
      reason: z.string().nullable().describe("Why it was suspended"),
      changes: z.array(change).nullable().describe("Since its last approval; null if none is on record"),
      namesakes: z.array(z.string()).optional().describe("For an admin: the ids of other agents with its name"),
    })
    .optional()
    .describe("Only for an admin and for the key that submitted it"),
});

export type Term = (typeof TERMS)[number];
export type Change = z.output<typeof change>;
export type ListingView = z.output<typeof listingView>;
export type ListingPage = z.output<typeof listingPage>;
export type ListingDetail = z.output<typeof listingDetail>;
