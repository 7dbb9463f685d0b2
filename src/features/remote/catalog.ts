import { z } from "zod";
import { type Agent, cardUrl } from "../../agents/agent.js";
import type { RegisteredAgent, Registry } from "../../agents/registry.js";
import { mayCall, rolesOf } from "../../agents/rights.js";
import { DEFAULT_TIMEOUT_MS } from "../../client/waiting.js";
import type { Database } from "../../db/database.js";
import { A2AError } from "../../protocol/errors.js";
import { isoTime } from "../../protocol/json.js";
import type { AgentCard, Caller } from "../../protocol/types.js";
import { amount, toMillionths } from "../billing/amount.js";
import { isRemote, latestNameOf, offeredSkillsOf, type RemoteAgent } from "./agent.js";
import { type CallCount, listCallCounts, statsOf } from "./call-stats.js";
import { changesBetween, findReview, listResubmitted, millionthsOf, termsOf } from "./reviews.js";
import { type ListingDetail, type ListingPage, type ListingView, listingView } from "./shapes.js";

export const listingQuery = z.object({
  q: z
    .string()
    .max(500)
    .optional()
    .describe("Words that must all occur in its name, description, provider, tags or skills"),
  tag: z.string().optional(),
  maxPrice: amount.optional(),
  status: listingView.shape.status.optional(),
  only: z
    .enum(["callable", "mine", "awaitingReview"])
    .optional()
    .describe("Those that take calls now, that the caller submitted, or that wait for a reviewer"),
  sort: z.enum(["name", "price", "calls", "successRate", "latency"]).default("name"),
  pageSize: z.coerce.number().int().min(1).max(200).default(50),
  pageToken: z.coerce.number().int().min(0).default(0),
});

type ListingQuery = z.infer<typeof listingQuery>;
export type Listed = RegisteredAgent & { agent: RemoteAgent };

export interface Viewer {
  caller: Caller;
  baseUrl: string;
  nameOf(owner: string): string;
  cardOf(agent: Agent): AgentCard;
}

/** Lowest first. What has not been measured comes last. */
const RANKS: Record<ListingQuery["sort"], (view: ListingView) => number> = {
  name: () => 0,
  price: ({ pricing }) => millionthsOf(pricing),
  calls: ({ stats }) => -stats.calls,
  successRate: ({ stats }) => -(stats.successRate ?? -1),
  latency: ({ stats }) => stats.latencyMs?.p50 ?? Number.MAX_SAFE_INTEGER,
};

/** Without case or accents. */
const folded = (text: string): string => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

export const manages = (caller: Caller, { record }: RegisteredAgent): boolean =>
  caller.admin || record?.owner === caller.id;

const sees = (caller: Caller, found: RegisteredAgent): found is Listed =>
  isRemote(found.agent) &&
  (manages(caller, found) || (found.review === "approved" && found.enabled && mayCall(caller, found.agent)));

function viewOf(
  found: Listed,
  { caller, baseUrl, nameOf }: Viewer,
  counts: readonly CallCount[],
  resubmitted: boolean,
): ListingView {
  const { agent, record, review, enabled } = found;
  const { url, reading, timeout = DEFAULT_TIMEOUT_MS, sealed, pricing, methods = [], tags = [] } = agent.listing;
  const skills = offeredSkillsOf(agent.listing).map(({ id, name, description, tags, inputModes, outputModes }) => ({
    ...{ id, name, description, tags },
    inputModes: inputModes ?? reading?.defaultModes?.input ?? null,
    outputModes: outputModes ?? reading?.defaultModes?.output ?? null,
  }));
  const remote = {
    url,
    endpoint: reading?.endpoint.url ?? null,
    tenant: reading?.endpoint.tenant ?? null,
    profile: reading?.endpoint.profile ?? null,
    timeoutMs: timeout,
    hasCredentials: sealed !== undefined,
    submittedBy: record ? nameOf(record.owner) : null,
    awaitsReview: review === "pending" || (review === "suspended" && resubmitted),
  };
  return {
    id: agent.id,
    name: latestNameOf(agent),
    description: agent.description,
    status: review,
    enabled,
    source: record ? "api" : "config",
    cardUrl: cardUrl(baseUrl, agent.id),
    tags: [...new Set([...tags, ...skills.flatMap((skill) => skill.tags)])],
    skills,
    methods,
    requiresRole: [...(rolesOf(agent) ?? [])],
    provider: agent.provider ?? null,
    pricing: pricing?.model === "per_call" ? { ...pricing, currency: "USDh" } : { model: "free" },
    stats: statsOf(counts),
    createdAt: record ? isoTime(record.created) : null,
    updatedAt: record ? isoTime(record.updated) : null,
    ...(manages(caller, found) && { remote }),
  };
}

function matches(view: ListingView, { q = "", tag, maxPrice, status, only }: ListingQuery): boolean {
  if (only === "callable" && !(view.enabled && view.status === "approved")) return false;
  if (only === "awaitingReview" && !view.remote?.awaitsReview) return false;
  if (status !== undefined && view.status !== status) return false;
  if (maxPrice !== undefined && millionthsOf(view.pricing) > toMillionths(maxPrice)) return false;
  if (tag && !view.tags.some((one) => folded(one) === folded(tag))) return false;
  const skills = view.skills.flatMap(({ id, name, description }) => [id, name, description]);
  const text =
    q && folded([view.name, view.description, view.provider?.organization, ...view.tags, ...skills].join("\n"));
  return folded(q)
    .split(/\s+/)
    .every((word) => text.includes(word));
}

/** The listings as a key may see them: the approved ones and its own. An admin sees all. */
export class Catalog {
  constructor(
    private readonly registry: Registry,
    private readonly db: Database,
  ) {}

  async find(id: string, caller: Caller): Promise<Listed> {
    await this.registry.refresh();
    const found = this.registry.find(id);
    if (!found || !sees(caller, found)) throw new A2AError("NOT_FOUND", `There is no listing "${id.slice(0, 100)}".`);
    return found;
  }

  async show(id: string, viewer: Viewer): Promise<ListingDetail> {
    const { caller } = viewer;
    const found = await this.find(id, caller);
    const { agent } = found;
    const kept = manages(caller, found) ? await findReview(this.db, id) : undefined;
    const view = viewOf(found, viewer, await listCallCounts(this.db, id), !!kept?.resubmitted);
    const card = viewer.cardOf(agent);
    if (!kept) return { ...view, card };
    const { endpoint, profile, name, description, provider, documentationUrl, tags } = agent.listing;
    const review = {
      report: kept.report,
      checkedAt: kept.checked === null ? null : isoTime(kept.checked),
      reason: found.review === "suspended" ? kept.reason : null,
      changes: kept.approved && changesBetween(kept.approved, termsOf(agent.listing)),
      ...(caller.admin && { namesakes: this.#namesakesOf(agent) }),
    };
    return { ...view, card, given: { endpoint, profile, name, description, provider, documentationUrl, tags }, review };
  }

  async search(query: ListingQuery, viewer: Viewer): Promise<ListingPage> {
    const { caller } = viewer;
    const resubmitted = await listResubmitted(this.db);
    const counts = new Map<string, CallCount[]>();
    for (const count of await listCallCounts(this.db)) {
      counts.set(count.agent, [...(counts.get(count.agent) ?? []), count]);
    }
    const rank = RANKS[query.sort];
    const all = this.registry
      .list()
      .filter((found) => sees(caller, found))
      .filter(({ record }) => query.only !== "mine" || record?.owner === caller.id)
      .map((found) => viewOf(found, viewer, counts.get(found.agent.id) ?? [], resubmitted.has(found.agent.id)))
      .filter((view) => matches(view, query))
      .sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name, "en"));
    const end = query.pageToken + query.pageSize;
    return {
      listings: all.slice(query.pageToken, end),
      totalSize: all.length,
      nextPageToken: end < all.length ? `${end}` : "",
    };
  }

  /** Spaces, punctuation and what cannot be seen do not make a name another. */
  #namesakesOf({ id, listing }: RemoteAgent): string[] {
    const bare = (text: string): string => folded(text).replace(/[\p{Z}\p{P}\p{C}]/gu, "");
    const own = bare(latestNameOf({ id, listing }));
    return this.registry.list().flatMap(({ agent }) => (agent.id !== id && bare(agent.name) === own ? agent.id : []));
  }
}
