// The card that Routa's clients read, over HTTP or from the server in their own process.

import type { AgentCard } from "../../protocol/types.js";
import { type CardV03, cardToV03 } from "../../protocol/v03/encode.js";
import type { Agent } from "../agent.js";
import type { Registry } from "../registry.js";
import { withStateHistory } from "./card.js";

export const ROUTA_PATHS = { card: "/api/a2a/card", rpc: "/api/a2a/rpc", message: "/api/a2a/message" } as const;

/** Routa's routes speak for the first coding agent. */
export const routaAgent = (registry: Registry): Agent | undefined =>
  registry.list().find(({ agent }) => agent.kind === "coding")?.agent;

export function forRouta(card: AgentCard, baseUrl: string): CardV03 {
  const url = `${baseUrl}${ROUTA_PATHS.rpc}`;
  const additionalInterfaces = [
    { url, transport: "JSONRPC" },
    { url: `${baseUrl}${ROUTA_PATHS.message}`, transport: "HTTP" },
  ];
  return withStateHistory({ documentationUrl: `${baseUrl}/a2a`, ...cardToV03(card), url, additionalInterfaces });
}

export interface A2aSessionRegistry {
  /** The card that `GET /api/a2a/card` serves at `baseUrl`. */
  generateAgentCard(baseUrl: string): CardV03;
}

/** One for each open server of this process that has a coding agent. */
export const sessionRegistries: Set<A2aSessionRegistry> = new Set();

/**
 * Routa's way to its card. It speaks for the newest open server of this process that has a coding agent.
 *
 * @example
 * await createErrand({ config: "errand.yaml" });
 * getA2aSessionRegistry().generateAgentCard("https://agents.example.com").url;
 */
export function getA2aSessionRegistry(): A2aSessionRegistry {
  const newest = [...sessionRegistries].at(-1);
  if (newest) return newest;
  throw new Error(
    'No server in this process has a coding agent. First call await createErrand({ config: "errand.yaml" }), with an agent of kind: coding.',
  );
}
