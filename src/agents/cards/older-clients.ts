// Fields that older readers look for. They stand beside v1.0's own, since readers ignore what they do not know (§5.7).

import type { AgentCard, Metadata } from "../../protocol/types.js";
import { cardToV03 } from "../../protocol/v03/encode.js";

export function withV03Schemes(card: AgentCard): AgentCard {
  if (!card.securitySchemes) return card;
  const older = cardToV03(card).securitySchemes;
  const schemes = Object.entries(card.securitySchemes).map(([name, v1]) => [name, { ...v1, ...older?.[name] }]);
  return { ...card, securitySchemes: Object.fromEntries(schemes) };
}

export function forBothVersions(card: AgentCard): AgentCard {
  return { ...cardToV03(card), ...withV03Schemes(card) };
}

/** What Homie and OmniRoute read in agent.json, each in its own spelling. */
export function forHomie(card: AgentCard, baseUrl: string): AgentCard & { authentication: Metadata } {
  return {
    ...card,
    provider: card.provider ?? { organization: card.name, url: baseUrl },
    authentication: { schemes: ["api-key", "Bearer", "apiKey"], apiKeyHeader: "Authorization" },
  };
}
