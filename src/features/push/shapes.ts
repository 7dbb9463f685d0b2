// What the routes for push deliveries answer with. The console compiles against these types.

import { z } from "zod";

/** One event on its way to one webhook. Times are ISO 8601. */
export const delivery = z.object({
  id: z.number(),
  taskId: z.string(),
  configId: z.string(),
  url: z.string().describe("Without its query, which may hold a secret"),
  version: z.enum(["1.0", "0.3"]),
  seq: z.number().describe("The event's number in the task's log"),
  state: z.enum(["pending", "delivered", "failed"]),
  attempts: z.number(),
  queuedAt: z.string(),
  lastAttemptAt: z.string().nullable(),
  /** When its webhook is next tried. */
  nextAttemptAt: z.string().nullable(),
  lastError: z.string().nullable(),
});

export const webhook = delivery.pick({ taskId: true, configId: true, url: true, nextAttemptAt: true }).extend({
  id: z.string(),
  delivered: z.number(),
  pending: z.number(),
  failed: z.number().describe("Deliveries that were given up"),
  lastError: z.string().nullable().describe("Of the latest attempt at anything that is still owed, if that failed"),
  lastErrorAt: z.string().nullable(),
});

const failingEndpoint = webhook.pick({ url: true, lastError: true, lastErrorAt: true }).extend({
  id: z.string(),
  webhooks: z.number(),
  owed: z.number().describe("Their deliveries that are pending or failed"),
  taskId: z.string().describe("Of the webhook that failed last"),
});

export const failingEndpoints = z.object({
  endpoints: z.array(failingEndpoint).describe("Each is a URL without its query. The one that is owed most is first."),
  more: z.boolean().describe("Whether more webhooks fail than the newest 1,000, which are counted"),
});

export type Delivery = z.output<typeof delivery>;
export type Webhook = z.output<typeof webhook>;
export type FailingEndpoints = z.output<typeof failingEndpoints>;
