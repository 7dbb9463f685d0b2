import { z } from "zod";
import { agentFields } from "../agent-config.js";

export const llmAgent = z.strictObject({ kind: z.literal("llm"), ...agentFields });
