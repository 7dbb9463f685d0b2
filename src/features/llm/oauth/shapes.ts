// What the API says of connections and their links. The console compiles against this file.

import { z } from "zod";

const about = z.object({
  agent: z.string(),
  agentName: z.string(),
  server: z.string().describe("The agent's name for the MCP server"),
  url: z.string().describe("The MCP server's address, without its query"),
  issuer: z.string(),
  scopes: z.array(z.string()),
});

export const connectionView = about.extend({ id: z.string(), createdAt: z.string() });

export const linkView = about.extend({ taskId: z.string(), expiresAt: z.string() });

export const linkOutcome = z.object({ outcome: z.enum(["connected", "refused"]) });

export type ConnectionView = z.output<typeof connectionView>;
export type LinkView = z.output<typeof linkView>;
export type LinkOutcome = z.output<typeof linkOutcome>;
