import { z } from "zod";
import { HOUR_MS, positiveDuration } from "../../protocol/duration.js";

const mcp = z.strictObject({
  enabled: z.boolean({ error: "Expected true or false" }).default(true),
  // Many clients and proxies give up on a request after a minute.
  replyWithin: positiveDuration.refine((ms) => ms <= HOUR_MS, "Expected an hour at most").prefault("45s"),
});

export type McpSettings = z.output<typeof mcp>;

export const mcpFields = { mcp: mcp.prefault({}) };
