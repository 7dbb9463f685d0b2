import { z } from "zod";
import { agentFields } from "../agent-config.js";

export const remoteAgent = z.strictObject({ kind: z.literal("remote"), ...agentFields });
