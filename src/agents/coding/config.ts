import { z } from "zod";
import { agentFields } from "../agent-config.js";

export const codingAgent = z.strictObject({ kind: z.literal("coding"), ...agentFields });
