// What the routes for agents answer with. The console compiles against these types.

import { z } from "zod";
import type { AgentCard } from "../../protocol/types.js";
import { fromProtocol } from "./task-shapes.js";

export const agentSummary = z.object({
  id: z.string(),
  kind: z.string(),
  name: z.string(),
  description: z.string(),
  url: z.string(),
  cardUrl: z.string(),
  source: z.enum(["config", "api"]),
  enabled: z.boolean(),
  review: z.enum(["pending", "approved", "suspended"]).describe("It can be called while enabled and approved"),
  skills: z.array(z.string()).describe("The ids of its skills, the hidden ones too"),
  defaultSkill: z.string().nullable(),
  pricing: z
    .object({ model: z.enum(["per_call", "free"]), amount: z.string().optional(), currency: z.string().optional() })
    .nullable(),
});

export const agentDetail = agentSummary.extend({
  card: fromProtocol<AgentCard>("Its extended A2A v1.0 card, unsigned"),
});

export type AgentSummary = z.output<typeof agentSummary>;
export type AgentDetail = z.output<typeof agentDetail>;
