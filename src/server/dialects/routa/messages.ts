// Routa's ways of sending a message, as A2A v1.0.

import { randomUUID } from "node:crypto";
import { z } from "zod";
import { AgentRole, mapAgentRoleToSkillId } from "../../../agents/coding/roles.js";
import { isObject } from "../../../protocol/json.js";
import { reader } from "../../../protocol/requests.js";
import type { Metadata } from "../../../protocol/types.js";

export const role = z.string().toUpperCase().pipe(z.enum(AgentRole));

const readRole = reader(z.object({ metadata: z.object({ agentRole: role.nullish() }).nullish() }));

/** Fills in what Routa's clients leave out of a v0.3 send. All else is left for the codec to check. */
export function completeSend(params: unknown, sessionId: unknown): unknown {
  if (!isObject(params) || !isObject(params.message)) return params;
  const message: Metadata = { messageId: randomUUID(), role: "user", ...params.message };
  if (sessionId !== undefined) message.contextId ??= sessionId;
  const agentRole = readRole(params).metadata?.agentRole;
  if (!agentRole) return { ...params, message };
  return {
    ...params,
    message,
    metadata: { skill: mapAgentRoleToSkillId(agentRole), ...(params.metadata as Metadata) },
  };
}
