import type { Agent, Pricing } from "../../agents/agent.js";
import type { A2ATask, Skill, SkillContext, SkillResult } from "../../agents/skill.js";
import type { Endpoint } from "../../client/discover.js";
import type { AgentCard, AgentSkill, DataSchemas } from "../../protocol/types.js";
import type { RemoteSettings } from "./config.js";

export const REMOTE = "remote";
/** The skill of a message that names none, which the remote then chooses for itself. */
const DEFAULT_SKILL = "default";

export interface RemoteEndpoint extends Endpoint {
  /** If the card declares the x402 extension: its URIs, and whether a buyer with no key may bring a pass. */
  x402?: { uris: string[]; passes: boolean };
}

/** What Errand keeps of a remote's card. */
export interface CardSummary {
  endpoint: RemoteEndpoint;
  /** Fit to publish: the remote's address and credentials have been taken out. */
  about: Partial<Pick<AgentCard, "name" | "description" | "version" | "provider" | "documentationUrl" | "iconUrl">>;
  skills: (AgentSkill & DataSchemas)[];
  /** The media types of the skills that name none. They are shown, and not enforced. */
  defaultModes?: { input?: string[]; output?: string[] };
  /** Null if the card names a price that Errand cannot charge. */
  pricing?: Pricing | null;
}

/** The stored definition of a submitted listing, and the like for one from the config file. */
export interface Listing extends Omit<RemoteSettings, "kind" | "authentication"> {
  /** The credentials, sealed. */
  sealed?: string;
  /** Absent only for an agent of the config file whose card has never been read. */
  reading?: CardSummary;
  /** While a new name waits for a review: the one that statements and tasks go on showing. */
  approvedName?: string;
}

export interface RemoteAgent extends Agent {
  listing: Listing;
  /** Whether the operator wrote its address, which may then be a private one. */
  trusted: boolean;
}

export interface Handlers {
  relay(agent: RemoteAgent, task: A2ATask, ctx: SkillContext): Promise<SkillResult>;
  callMethod(agent: RemoteAgent, task: A2ATask, ctx: SkillContext): Promise<SkillResult>;
}

export const isRemote = (agent: Agent | undefined): agent is RemoteAgent => agent?.kind === REMOTE;

/** Also one that has not been approved. */
export const latestNameOf = ({ id, listing }: Pick<RemoteAgent, "id" | "listing">): string =>
  listing.name ?? listing.reading?.about.name ?? id;

/** The skills that every Errand has, each with a tag that tells it from a skill file of the same id. */
const BUILT_IN_TAGS = new Map([
  ["directory", "discovery"],
  ["list-capabilities", "discovery"],
  ["smart-routing", "models"],
  ["cost-analysis", "models"],
  ["quota-management", "models"],
  ["health-report", "models"],
  ["provider-discovery", "models"],
]);

const isBuiltIn = ({ id, tags }: AgentSkill): boolean => tags.some((tag) => tag === BUILT_IN_TAGS.get(id));

/** A remote that is an Errand is listed for its own skills, unless it has only the built-in ones. */
export function offeredSkillsOf({ reading }: Listing): AgentSkill[] {
  const all = reading?.skills ?? [];
  const own = all.filter((skill) => !isBuiltIn(skill));
  const isErrand = all.some((skill) => skill.id === "directory" && isBuiltIn(skill));
  return isErrand && own.length > 0 ? own : all;
}

export function buildAgent(id: string, listing: Listing, trusted: boolean, handlers: Handlers): RemoteAgent {
  const { reading, pricing, payee, methods = [], tags = [] } = listing;
  const about = reading?.about ?? {};
  const name = listing.approvedName ?? latestNameOf({ id, listing });
  const description = listing.description ?? (about.description || `The ${name} agent`);
  const skills = new Map<string, Skill>();
  const schemas = new Map<string, DataSchemas>();
  const agent: RemoteAgent = {
    id,
    kind: REMOTE,
    name,
    description,
    version: listing.version ?? (about.version || undefined),
    provider: listing.provider ?? about.provider,
    documentationUrl: listing.documentationUrl ?? about.documentationUrl,
    iconUrl: listing.iconUrl ?? about.iconUrl,
    extensions: listing.extensions,
    pricing: { model: "free", ...pricing, payee },
    requiresRole: listing.requiresRole,
    replies: listing.replies,
    skills,
    schemas,
    defaultSkill: DEFAULT_SKILL,
    serverOnly: true,
    listing,
    trusted,
  };

  const relayed = { resumable: true, run: (task: A2ATask, ctx: SkillContext) => handlers.relay(agent, task, ctx) };
  const offered = new Set(offeredSkillsOf(listing).map((skill) => skill.id));
  for (const { id, inputSchema, outputSchema, ...skill } of reading?.skills ?? []) {
    skills.set(id, { ...skill, hidden: !offered.has(id), ...relayed });
    schemas.set(id, { inputSchema, outputSchema });
  }
  if (!skills.has(DEFAULT_SKILL)) skills.set(DEFAULT_SKILL, { description, tags, hidden: skills.size > 0, ...relayed });
  // As skills, so that a call is a task like any other: paid for, measured and kept.
  for (const method of methods) {
    skills.set(method, {
      description: `Calls the agent's method ${method}, with the data part as its params`,
      tags: ["method"],
      resumable: true,
      run: (task, ctx) => handlers.callMethod(agent, task, ctx),
    });
  }
  return agent;
}
