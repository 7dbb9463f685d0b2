import { randomUUID } from "node:crypto";
import { z } from "zod";
import { cardUrl, type Pricing } from "../../agents/agent.js";
import type { RegisteredAgent, Registry } from "../../agents/registry.js";
import {
  type AgentRecord,
  deleteAgentRecord,
  findAgentRecord,
  listAgentSwitches,
  type Review,
  saveAgentRecord,
  setAgentSwitch,
} from "../../agents/registry.js";
import { mayCall, rolesOf } from "../../agents/rights.js";
import { AgentError } from "../../client/agent-error.js";
import type { CheckReport } from "../../client/check/report.js";
import type { Endpoint } from "../../client/discover.js";
import { DEFAULT_TIMEOUT_MS } from "../../client/waiting.js";
import type { Database, Recorder, Sql, Transaction } from "../../db/database.js";
import { OutboundError } from "../../outbound/outbound-error.js";
import { A2AError, invalidField } from "../../protocol/errors.js";
import { defined, isoTime } from "../../protocol/json.js";
import { accountOf, sponsorOf } from "../../protocol/owners.js";
import type { Caller } from "../../protocol/types.js";
import { amount, toMillionths } from "../billing/amount.js";
import { type CardSummary, isRemote, type Listing, REMOTE, type RemoteAgent } from "./agent.js";
import { type CallCount, deleteCallCounts, listCallCounts, statsOf } from "./call-stats.js";
import { listingFields, refuseBothNames, requireAddress, wholeListing, withOwnNames } from "./config.js";
import type { Remotes } from "./remotes.js";
import { type ListingView, listingView } from "./shapes.js";

export const listingQuery = z.object({
  q: z
    .string()
    .max(500)
    .optional()
    .describe("Words that must all occur in its name, description, provider, tags or skills"),
  tag: z.string().optional(),
  maxPrice: amount.optional(),
  status: listingView.shape.status.optional(),
  sort: z.enum(["name", "price", "calls", "successRate", "latency"]).default("name"),
  pageSize: z.coerce.number().int().min(1).max(200).default(50),
  pageToken: z.coerce.number().int().min(0).default(0),
});

type ListingQuery = z.infer<typeof listingQuery>;
type Listed = RegisteredAgent & { agent: RemoteAgent };

export interface Viewer {
  caller: Caller;
  baseUrl: string;
  nameOf(owner: string): string;
}

const priceOf = (pricing: Pricing | undefined): number =>
  pricing?.model === "per_call" ? toMillionths(pricing.amount ?? "0") : 0;

/** Lowest first. What has not been measured comes last. */
const RANKS: Record<ListingQuery["sort"], (view: ListingView) => number> = {
  name: () => 0,
  price: ({ pricing }) => priceOf(pricing),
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

function viewOf(found: Listed, { caller, baseUrl, nameOf }: Viewer, counts: readonly CallCount[]): ListingView {
  const { agent, record, review, enabled } = found;
  const { url, reading, timeout = DEFAULT_TIMEOUT_MS, sealed, pricing, methods = [], tags = [] } = agent.listing;
  const skills = (reading?.skills ?? []).map(({ id, name, description, tags }) => ({ id, name, description, tags }));
  const remote = {
    url,
    endpoint: reading?.endpoint.url ?? null,
    profile: reading?.endpoint.profile ?? null,
    timeoutMs: timeout,
    hasCredentials: sealed !== undefined,
    submittedBy: record ? nameOf(record.owner) : null,
  };
  return {
    id: agent.id,
    name: agent.name,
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

function matches(view: ListingView, { q = "", tag, maxPrice, status }: ListingQuery): boolean {
  if (status !== undefined && view.status !== status) return false;
  if (maxPrice !== undefined && priceOf(view.pricing) > toMillionths(maxPrice)) return false;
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

  async show(id: string, viewer: Viewer): Promise<ListingView> {
    return viewOf(await this.find(id, viewer.caller), viewer, await listCallCounts(this.db, id));
  }

  async search(
    query: ListingQuery,
    viewer: Viewer,
  ): Promise<{ listings: ListingView[]; totalSize: number; nextPageToken: string }> {
    const counts = new Map<string, CallCount[]>();
    for (const count of await listCallCounts(this.db)) {
      counts.set(count.agent, [...(counts.get(count.agent) ?? []), count]);
    }
    const rank = RANKS[query.sort];
    const all = this.registry
      .list()
      .flatMap((found) => (sees(viewer.caller, found) ? viewOf(found, viewer, counts.get(found.agent.id) ?? []) : []))
      .filter((view) => matches(view, query))
      .sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name, "en"));
    const end = query.pageToken + query.pageSize;
    return {
      listings: all.slice(query.pageToken, end),
      totalSize: all.length,
      nextPageToken: end < all.length ? `${end}` : "",
    };
  }
}

export const submission = z
  .strictObject(listingFields)
  .superRefine(requireAddress)
  .superRefine(refuseBothNames)
  .transform(wholeListing);
export const amendment = z
  .strictObject(listingFields)
  .partial()
  .extend({
    endpoint: listingFields.endpoint.nullable().describe("null goes back to the one on its card"),
    profile: listingFields.profile.nullable().describe("null goes back to the one that fits its card"),
    requiresRole: listingFields.requiresRole.nullable().describe("null opens it to every caller"),
  })
  .superRefine(refuseBothNames)
  // Calls must not stay at an endpoint that went with the old address.
  .transform((given) => withOwnNames(given.a2a_endpoint ? { ...given, endpoint: null } : given));

export interface Approval {
  /** Approve it even if the check fails. */
  force?: boolean;
  /** Approve it only if it has not changed since this time, which is the listing's `updatedAt`. */
  updatedAt?: string;
}

/** Every node holds every listing in memory, and any key may submit. */
const MAX_UNAPPROVED = 100;
const MAX_CHARACTERS = 256 * 1024;

/** What an approval is for: where calls go, and what they cost. */
const termsOf = ({ url, reading, pricing }: Listing): string =>
  JSON.stringify([url, reading?.endpoint.url, reading?.endpoint.tenant, priceOf(pricing)]);

/** An admin may have required the role, so its submitter cannot drop it unseen. */
function admitsMore(next: Listing, before: Listing): boolean {
  const [now, earlier] = [rolesOf(next), rolesOf(before)];
  return earlier !== undefined && (now === undefined || now.some((role) => !earlier.includes(role)));
}

const originsOf = ({ url, reading }: Pick<Listing, "url" | "reading">): string[] =>
  [url, reading?.endpoint.url ?? url].map((one) => new URL(one).origin);

/** For the audit log. The rest of a URL may hold a credential. */
const recordedTerms = (
  listing: Pick<Listing, "url" | "reading"> & { pricing?: Parameters<typeof priceOf>[0] },
): Record<string, unknown> => ({
  origins: [...new Set(originsOf(listing))],
  price: priceOf(listing.pricing),
});

const changedMeanwhile = (): A2AError =>
  new A2AError("CONFLICT", "The listing was changed meanwhile. Look at it again.");

async function hasTasks(sql: Sql, agent: string): Promise<boolean> {
  return (await sql.get("SELECT agent FROM task_counts WHERE agent = ? AND total > 0 LIMIT 1", [agent])) !== undefined;
}

async function reviewOf(tx: Transaction, id: string): Promise<Review> {
  return (await listAgentSwitches(tx)).get(id)?.review ?? "approved";
}

/** Fails unless the stored listing is still the one that was read, since a card or a check takes a while. */
async function requireUnchanged(tx: Transaction, { id, definition }: AgentRecord): Promise<void> {
  const now = await findAgentRecord(tx, "id", id);
  if (JSON.stringify(now?.definition) !== JSON.stringify(definition)) throw changedMeanwhile();
}

/** The life of a listing that is submitted through the API. */
export class Listings {
  constructor(private readonly remotes: Remotes) {}

  /** Gives the id of the new listing, which is pending. */
  async submit(
    caller: Caller,
    { authentication, ...given }: z.output<typeof submission>,
    recorder: Recorder,
  ): Promise<string> {
    const id = randomUUID();
    this.#requireRoom(caller);
    const listing = await this.#read(id, { ...given, payee: accountOf(caller), sealed: this.#seal(authentication) });
    const pricing = listing.pricing ?? listing.reading.pricing;
    if (pricing === null) {
      throw invalidField("pricing", "The card's x-homie-pricing is not free or per_call in USDh, so name a price here");
    }
    const definition = { ...listing, pricing };
    this.#requireRoom(caller);
    await this.remotes.base.revision.change(async (tx) => {
      await saveAgentRecord(tx, { id, kind: REMOTE, ref: null, owner: caller.id, definition });
      await setAgentSwitch(tx, id, { review: "pending" });
      recorder(tx, { action: "listing.submit", target: id, owner: caller.id, details: recordedTerms(definition) });
    });
    return id;
  }

  /** Also reads the card again. A new endpoint, price, method or audience makes an approved listing pending. */
  async amend(
    caller: Caller,
    found: Listed,
    { authentication, ...given }: z.output<typeof amendment>,
    recorder: Recorder,
  ): Promise<void> {
    const record = this.#own(caller, found);
    const before = found.agent.listing;
    const { url = before.url, profile = before.profile } = given;
    // An `a2a_endpoint` stands for both, so it does not outlast its `url`.
    const { endpoint = before.endpoint === before.url && url !== before.url ? null : before.endpoint } = given;
    const { requiresRole = before.requiresRole } = given;
    const next: Listing = {
      ...before,
      ...defined(given),
      url,
      endpoint: endpoint ?? undefined,
      profile: profile ?? undefined,
      requiresRole: requiresRole ?? undefined,
    };
    // Credentials go only where they were given for. An admin may have set them, and the submitter may not know them.
    const known = originsOf(before);
    const kept = (origins: string[]): string | undefined =>
      origins.every((origin) => known.includes(origin)) ? before.sealed : undefined;
    const sealed = authentication ? this.#seal(authentication) : kept([new URL(url).origin]);
    const definition = await this.#read(record.id, { ...next, sealed });
    if (!authentication) definition.sealed = kept(originsOf(definition));
    const changed = termsOf(definition) !== termsOf(before);
    const widened =
      definition.methods?.some((method) => !before.methods?.includes(method)) ||
      (!caller.admin && admitsMore(definition, before));
    // The check may have found a better profile than the card suggests.
    if (!changed && given.profile === undefined && before.reading)
      definition.reading.endpoint.profile = before.reading.endpoint.profile;
    await this.remotes.base.revision.change(async (tx) => {
      await requireUnchanged(tx, record);
      await saveAgentRecord(tx, { ...record, definition });
      const details = { ...recordedTerms(definition), fields: Object.keys(defined({ ...given, authentication })) };
      recorder(tx, { action: "listing.update", target: record.id, owner: record.owner, details });
      if (!changed && !widened) return;
      if ((await reviewOf(tx, record.id)) === "approved") await setAgentSwitch(tx, record.id, { review: "pending" });
    });
  }

  async remove(caller: Caller, found: Listed, recorder: Recorder): Promise<void> {
    const { id, owner } = this.#own(caller, found);
    await this.remotes.base.revision.change(async (tx) => {
      await deleteAgentRecord(tx, id);
      await deleteCallCounts(tx, id);
      recorder(tx, { action: "listing.delete", target: id, owner });
      // A task of its that waits for an answer, now or later, is then ended as at a suspended listing.
      if (await hasTasks(tx, id)) await this.remotes.base.registry.switchIn(tx, id, { review: "suspended" });
    });
  }

  async check({ agent }: Listed): Promise<CheckReport> {
    const pinned = agent.trusted ? undefined : agent.listing.reading?.endpoint;
    return (await this.remotes.connect(agent)).check(pinned);
  }

  /** For an agent of any kind. A remote one is checked first. */
  async approve(
    id: string,
    { force, updatedAt }: Approval,
    recorder: Recorder,
  ): Promise<{ approved: boolean; report?: CheckReport }> {
    const { registry } = this.remotes.base;
    await registry.refresh();
    const found = registry.find(id);
    if (!found || !isRemote(found.agent)) {
      await registry.switch(id, { review: "approved" }, recorder);
      return { approved: true };
    }
    const { record, agent } = found;
    if (record && updatedAt !== undefined && Date.parse(updatedAt) !== record.updated) {
      throw new A2AError("CONFLICT", "The listing has changed since that updatedAt. Look at it again.");
    }
    const report = await this.check({ ...found, agent });
    if (!report.passed && !force) return { approved: false, report };
    await this.remotes.base.revision.change(async (tx) => {
      const { reading } = agent.listing;
      if (record) await requireUnchanged(tx, record);
      if (found.review !== "suspended" && (await reviewOf(tx, id)) === "suspended") throw changedMeanwhile();
      if (record && reading && report.profile && report.profile !== reading.endpoint.profile) {
        const endpoint = { ...reading.endpoint, profile: report.profile as Endpoint["profile"] };
        await saveAgentRecord(tx, { ...record, definition: { ...agent.listing, reading: { ...reading, endpoint } } });
      }
      await setAgentSwitch(tx, id, { review: "approved" });
      recorder(tx, {
        action: "agent.approve",
        target: id,
        owner: record?.owner,
        details: { checkPassed: report.passed },
      });
    });
    return { approved: true, report };
  }

  #own(caller: Caller, found: Listed): AgentRecord {
    if (!manages(caller, found))
      throw new A2AError("PERMISSION_DENIED", "Only its submitter or an admin may change a listing.");
    if (!found.record) throw new A2AError("CONFLICT", "This listing comes from the config file. Change it there.");
    return found.record;
  }

  #requireRoom(caller: Caller): void {
    const all = this.remotes.base.registry.list();
    const waiting = all.filter(
      ({ record, review }) => record && sponsorOf(record.owner) === sponsorOf(caller.id) && review !== "approved",
    );
    if (caller.admin || waiting.length < MAX_UNAPPROVED) return;
    throw new A2AError(
      "TOO_MANY_REQUESTS",
      `A key may have ${MAX_UNAPPROVED} listings that are not approved. Delete one.`,
    );
  }

  #seal(credentials: z.output<typeof submission>["authentication"]): string | undefined {
    return credentials?.apiKey || credentials?.bearerToken ? this.remotes.base.vault.seal(credentials) : undefined;
  }

  async #read(id: string, listing: Listing): Promise<Listing & { reading: CardSummary }> {
    let field = "url";
    try {
      const reading = await (await this.remotes.connect({ id, listing, trusted: false })).readCard();
      field = "endpoint";
      await this.remotes.base.outbound.check(reading.endpoint.url);
      const read = { ...listing, reading };
      if (JSON.stringify(read).length <= MAX_CHARACTERS) return read;
      throw new A2AError("INVALID_PARAMS", `A listing with its card may have ${MAX_CHARACTERS} characters.`);
    } catch (error) {
      if (error instanceof AgentError || error instanceof OutboundError) throw invalidField(field, error.message);
      throw error;
    }
  }
}
