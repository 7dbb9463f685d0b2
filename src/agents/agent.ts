import { type Address, pathOf, type ReplyShape } from "../protocol/address.js";
import type { UsePrice } from "../protocol/log.js";
import type { AgentExtension, AgentProvider, DataSchemas } from "../protocol/types.js";
import type { Skill } from "./skill.js";

/** The id of the host's own agent, which is served at `/a2a`. */
export const HOST = "host";

export interface Pricing {
  model: "per_call" | "free";
  /** A decimal string. */
  amount?: string;
  currency?: string;
  /** The account that earns the provider's share. Never published. */
  payee?: string;
}

/** Only an LLM agent has it. */
export interface PricingByUse extends UsePrice, Pick<Pricing, "currency" | "payee"> {
  model: "per_use";
}

export const usePriceOf = ({ pricing }: Agent): UsePrice | undefined =>
  pricing?.model === "per_use" ? { maxAmount: pricing.maxAmount, margin: pricing.margin } : undefined;

/** The most that a task can cost, as a decimal string. */
export function highestPriceOf({ pricing }: Agent): string {
  if (pricing?.model === "per_use") return pricing.maxAmount;
  return (pricing?.model === "per_call" && pricing.amount) || "0";
}

/** An agent of any kind is a description and some skills. It is replaced as a whole, never changed. */
export interface Agent {
  id: string;
  kind: string;
  name: string;
  description: string;
  version?: string;
  provider?: AgentProvider;
  documentationUrl?: string;
  iconUrl?: string;
  extensions?: AgentExtension[];
  pricing?: Pricing | PricingByUse;
  skills: ReadonlyMap<string, Skill>;
  /** By the id of a skill whose data is checked elsewhere, as at a remote agent. They are only published. */
  schemas?: ReadonlyMap<string, DataSchemas>;
  defaultSkill?: string;
  /** Other names that callers may use for skills. */
  aliases?: ReadonlyMap<string, string>;
  /** A skill that any key may call, even one made for another agent. */
  commonSkill?: string;
  /** Takes only an admin key or a key made for it. */
  restricted?: boolean;
  /** Takes only a caller with this role, or with one of these. */
  requiresRole?: string | readonly string[];
  /** In the agent as one caller sees it: the skills for which they lack a role. */
  withheld?: ReadonlyMap<string, Skill>;
  /** The shape of its replies over A2A, where the URL chooses none. */
  replies?: ReplyShape;
  /** In the agent as it is served at a URL that names a skill or a shape. */
  address?: Address;
  /** It has no address, and is reached only through another agent's `grants`. */
  internal?: boolean;
  /** Its skills use what only a server has, such as worktrees, so no command replays its tasks. */
  serverOnly?: boolean;
  /** What its tasks may call whatever their caller's rights. Without `skill`, the message must name none. */
  grants?: readonly { agent: string; skill?: string }[];
  /** The ids of the agents that are its tools. */
  calls?: readonly string[];
  /** Only in what is kept of an agent that has been deleted. */
  deletedAt?: number;
  /** Runs one message at a time in a context, and refuses another. */
  exclusiveContexts?: boolean;
  /** A lower limit on a message's text, by its name in `limits`. */
  textLimit?: "llmTextCharacters";
}

/** `path` is an agent's id, or what `pathOf` gives. */
export function agentUrl(baseUrl: string, path: string): string {
  return path === HOST ? `${baseUrl}/a2a` : `${baseUrl}/a2a/${path}`;
}

export function cardUrl(baseUrl: string, path: string): string {
  return `${path === HOST ? baseUrl : agentUrl(baseUrl, path)}/.well-known/agent-card.json`;
}

export const servedPath = ({ id, address }: Agent): string => (address ? pathOf(address) : id);

/** The id of the skill that has this name or alias, if any does. */
export const skillIdOf = ({ skills, aliases }: Agent, name: string): string =>
  skills.has(name) ? name : (aliases?.get(name) ?? name);

/** Cards are cached by the object. */
const servedByAgent = new WeakMap<Agent, Map<string, Agent>>();

function servedAs(agent: Agent, address: Address): Agent {
  const id = address.skill;
  const served = { ...agent, address, replies: address.replies ?? agent.replies };
  if (id === undefined) return served;
  const skill = agent.skills.get(id) as Skill;
  return {
    ...served,
    name: skill.name || id,
    description: skill.description || agent.description,
    skills: new Map([[id, skill]]),
    defaultSkill: id,
    commonSkill: agent.commonSkill === id ? id : undefined,
  };
}

/** The agent as it is served at this address, or undefined if it has no such skill. */
export function servedAt(agent: Agent, { skill: name, replies }: Partial<Address>): Agent | undefined {
  if (name === undefined && replies === undefined) return agent;
  const skill = name === undefined ? undefined : skillIdOf(agent, name);
  if (skill !== undefined && !agent.skills.has(skill)) return undefined;
  const address = { agent: agent.id, skill, replies };
  const path = pathOf(address);
  const known = servedByAgent.get(agent) ?? new Map<string, Agent>();
  if (!known.has(path)) servedByAgent.set(agent, known.set(path, servedAs(agent, address)));
  return known.get(path);
}
