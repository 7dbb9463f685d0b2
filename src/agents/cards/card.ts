import { jsonSchemaOf } from "../../engine/skill-schemas.js";
import { schemasExtension, schemasIn } from "../../protocol/data-schemas.js";
import type { AgentCard, AgentExtension, AgentInterface, AgentSkill, Metadata } from "../../protocol/types.js";
import { type CardV03, cardToV03 } from "../../protocol/v03/encode.js";
import { type Agent, agentUrl, HOST, servedPath } from "../agent.js";
import type { Skill } from "../skill.js";

const DEFAULT_MODES = ["text/plain", "application/json"];

function published(pricing: NonNullable<Agent["pricing"]>): Metadata {
  const { model, currency = "USDh" } = pricing;
  if (pricing.model === "per_use") return { model, maxAmount: pricing.maxAmount, margin: pricing.margin, currency };
  return model === "free" ? { model } : { model, amount: pricing.amount, currency };
}

export interface CardIssuer {
  name: string;
  discoveryUrl: string;
  settings: { scopes?: string[] | undefined };
}

/** All that a card depends on beside its agent. */
interface CardView {
  baseUrl: string;
  grpcPort: number | undefined;
  /** Whether the server takes calls without a key. */
  open: boolean;
  issuers: readonly CardIssuer[];
  extended: boolean;
  push: boolean;
  extensions: AgentExtension[];
}

/** In order of preference (§8.3.1). */
function interfaces(agent: Agent, { baseUrl, grpcPort }: CardView): AgentInterface[] {
  const path = servedPath(agent);
  const url = agentUrl(baseUrl, path);
  return ["1.0", "0.3"].flatMap((protocolVersion) => {
    const http = ["JSONRPC", "HTTP+JSON"].map((protocolBinding) => ({ url, protocolBinding, protocolVersion }));
    // v0.3 has no tenant, so its gRPC clients cannot name a further agent.
    if (grpcPort === undefined || (path !== HOST && protocolVersion === "0.3")) return http;
    const grpc = { url: `${new URL(baseUrl).hostname}:${grpcPort}`, protocolBinding: "GRPC", protocolVersion };
    return [...http, path === HOST ? grpc : { ...grpc, tenant: path }];
  });
}

function describeSkill([id, { name, description, tags, examples, inputModes, outputModes }]: [
  string,
  Skill,
]): AgentSkill {
  return {
    id,
    name: name || id,
    description,
    // A required list must not be empty (§5.7).
    tags: tags?.length ? tags : [id],
    ...(examples?.length && { examples }),
    ...(inputModes?.length && { inputModes }),
    ...(outputModes?.length && { outputModes }),
  };
}

function extensions(agent: Agent, skills: [string, Skill][]): AgentExtension[] {
  // Default values are left out, so that the card as served is its own canonical form (§8.4.1).
  const declared = (agent.extensions ?? []).map(({ uri, description, required, params }) => ({
    uri,
    ...(description && { description }),
    ...(required && { required }),
    ...(params && { params }),
  }));
  const typed = schemasExtension(
    skills.map(([id, { data, output }]) => [
      id,
      agent.schemas?.get(id) ?? {
        inputSchema: jsonSchemaOf(data, "input"),
        outputSchema: jsonSchemaOf(output, "output"),
      },
    ]),
  );
  return typed ? [...declared, typed] : declared;
}

/** Any one of the requirements will do. */
function security({ issuers }: CardView): Pick<AgentCard, "securitySchemes" | "securityRequirements"> {
  return {
    securitySchemes: {
      bearer: { httpAuthSecurityScheme: { scheme: "Bearer" } },
      apiKey: { apiKeySecurityScheme: { location: "header", name: "X-API-Key" } },
      ...Object.fromEntries(
        issuers.map(({ name, discoveryUrl }) => [
          name,
          { openIdConnectSecurityScheme: { openIdConnectUrl: discoveryUrl } },
        ]),
      ),
    },
    securityRequirements: [
      { schemes: { bearer: {} } },
      { schemes: { apiKey: {} } },
      ...issuers.map(({ name, settings: { scopes } }) => ({ schemes: { [name]: scopes ? { list: scopes } : {} } })),
    ],
  };
}

/** The v1.0 card, unsigned. */
export function buildCard(agent: Agent, view: CardView): AgentCard {
  const { name, description, provider, documentationUrl, iconUrl, pricing } = agent;
  const skills = [...agent.skills].filter(
    ([id, skill]) => view.extended || !skill.hidden || id === agent.address?.skill,
  );
  const offered = [...extensions(agent, skills), ...view.extensions];
  return {
    name,
    description,
    version: agent.version ?? "1.0.0",
    supportedInterfaces: interfaces(agent, view),
    ...(provider && { provider }),
    ...(documentationUrl && { documentationUrl }),
    ...(iconUrl && { iconUrl }),
    capabilities: {
      streaming: true,
      pushNotifications: view.push,
      ...(!view.open && { extendedAgentCard: true }),
      ...(offered.length > 0 && { extensions: offered }),
    },
    ...(!view.open && security(view)),
    defaultInputModes: [...DEFAULT_MODES],
    defaultOutputModes: [...DEFAULT_MODES],
    skills: skills.map(describeSkill),
    ...(pricing && { "x-homie-pricing": published(pricing) }),
  };
}

// Fields that older readers look for. They stand beside v1.0's own, since readers ignore what they do not know (§5.7).

export function withV03Schemes(card: AgentCard): AgentCard {
  if (!card.securitySchemes) return card;
  const older = cardToV03(card).securitySchemes;
  const schemes = Object.entries(card.securitySchemes).map(([name, v1]) => [name, { ...v1, ...older?.[name] }]);
  return { ...card, securitySchemes: Object.fromEntries(schemes) };
}

/** v1.0 has no such flag. It holds for every agent: a subscription gives a task's states again, from any event on. */
export function withStateHistory<Card extends Pick<CardV03, "capabilities">>(card: Card): Card {
  return { ...card, capabilities: { ...card.capabilities, stateTransitionHistory: true } };
}

export function forBothVersions(card: AgentCard): AgentCard & CardV03 {
  return withStateHistory({ ...cardToV03(card), ...withV03Schemes(card) });
}

/** What Homie and OmniRoute read in agent.json, each in its own spelling. */
export function forHomie(card: AgentCard, baseUrl: string): AgentCard & { authentication: Metadata } {
  return {
    ...card,
    skills: card.skills.map((skill) => ({ ...skill, ...schemasIn(card, skill.id) })),
    provider: card.provider ?? { organization: card.name, url: baseUrl },
    authentication: { schemes: ["api-key", "Bearer", "apiKey"], apiKeyHeader: "Authorization" },
  };
}
