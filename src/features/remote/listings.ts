import { randomUUID } from "node:crypto";
import { z } from "zod";
import {
  type AgentRecord,
  findAgentRecord,
  listAgentSwitches,
  type Review,
  saveAgentRecord,
  setAgentSwitch,
} from "../../agents/registry.js";
import { AgentError } from "../../client/agent-error.js";
import type { CheckReport } from "../../client/check/report.js";
import type { Endpoint } from "../../client/discover.js";
import type { Recorder, Transaction } from "../../db/database.js";
import { OutboundError } from "../../outbound/outbound-error.js";
import { A2AError, invalidField } from "../../protocol/errors.js";
import { defined } from "../../protocol/json.js";
import { accountOf, sponsorOf } from "../../protocol/owners.js";
import type { Caller } from "../../protocol/types.js";
import { toDecimal } from "../billing/amount.js";
import { type CardSummary, isRemote, type Listing, REMOTE } from "./agent.js";
import { deleteCallCounts } from "./call-stats.js";
import { type Listed, manages } from "./catalog.js";
import { listingFields, refuseBothNames, requireAddress, wholeListing, withOwnNames } from "./config.js";
import type { Remotes } from "./remotes.js";
import {
  changesBetween,
  deleteReview,
  findReview,
  millionthsOf,
  needsReview,
  termsOf,
  updateReview,
} from "./reviews.js";

const AS_ON_CARD = "null goes back to the one on its card";

export const submission = z
  .strictObject(listingFields)
  .superRefine(requireAddress)
  .superRefine(refuseBothNames)
  .transform(wholeListing);
export const amendment = z
  .strictObject(listingFields)
  .partial()
  .extend({
    endpoint: listingFields.endpoint.nullable().describe(AS_ON_CARD),
    name: listingFields.name.nullable().describe(AS_ON_CARD),
    description: listingFields.description.nullable().describe(AS_ON_CARD),
    provider: listingFields.provider.nullable().describe(AS_ON_CARD),
    documentationUrl: listingFields.documentationUrl.nullable().describe(AS_ON_CARD),
    profile: listingFields.profile.nullable().describe("null goes back to the one that fits its card"),
    requiresRole: listingFields.requiresRole.nullable().describe("null opens it to every caller"),
  })
  .superRefine(refuseBothNames)
  // Calls must not stay at an endpoint that went with the old address.
  .transform((given) => withOwnNames(given.a2a_endpoint ? { ...given, endpoint: null } : given));

export const suspension = z.strictObject({
  reason: z.string().trim().max(2000).optional().describe("Shown to its submitter"),
});

export interface Approval {
  /** Approve it even if the check fails. */
  force?: boolean;
  /** Approve it only if it has not changed since this time, which is the listing's `updatedAt`. */
  updatedAt?: string;
}

/** Every node holds every listing in memory, and any key may submit. */
const MAX_UNAPPROVED = 100;
const MAX_CHARACTERS = 256 * 1024;

/** What a check depends on. */
const wayTo = ({ url, reading, sealed, timeout }: Listing): string =>
  JSON.stringify([url, reading?.endpoint, sealed, timeout]);

const placeOf = ({ url, reading }: Listing): string =>
  JSON.stringify([url, reading?.endpoint.url, reading?.endpoint.tenant]);

const originsOf = ({ url, reading }: Pick<Listing, "url" | "reading">): string[] =>
  [url, reading?.endpoint.url ?? url].map((one) => new URL(one).origin);

/** For the audit log. The rest of a URL may hold a credential. */
const recordedTerms = (
  listing: Pick<Listing, "url" | "reading"> & { pricing?: Parameters<typeof millionthsOf>[0] },
): Record<string, unknown> => ({
  origins: [...new Set(originsOf(listing))],
  price: toDecimal(millionthsOf(listing.pricing)),
});

const isSame = (a: unknown, b: unknown): boolean => JSON.stringify(a) === JSON.stringify(b);

/** Under its latest name, and with the profile that worked in its check. */
function asApproved({ approvedName: _, ...listing }: Listing, { profile }: CheckReport): Listing {
  const { reading } = listing;
  if (!reading || !profile) return listing;
  const endpoint = { ...reading.endpoint, profile: profile as Endpoint["profile"] };
  return { ...listing, reading: { ...reading, endpoint } };
}

async function reviewOf(tx: Transaction, id: string): Promise<Review> {
  return (await listAgentSwitches(tx)).get(id)?.review ?? "approved";
}

/** Whether the stored listing is still the one that was read, since a card or a check takes a while. */
async function isUnchanged(tx: Transaction, { id, definition }: AgentRecord): Promise<boolean> {
  const now = await findAgentRecord(tx, "id", id);
  return isSame(now?.definition, definition);
}

async function requireUnchanged(tx: Transaction, record: AgentRecord): Promise<void> {
  if (await isUnchanged(tx, record)) return;
  throw new A2AError("CONFLICT", "The listing was changed meanwhile. Look at it again.");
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

  /** Also reads the card again. A change that `needsReview` makes an approved listing pending. */
  async amend(
    caller: Caller,
    found: Listed,
    { authentication, ...given }: z.output<typeof amendment>,
    recorder: Recorder,
  ): Promise<void> {
    const record = this.#recordToChange(caller, found);
    const before = found.agent.listing;
    // An `a2a_endpoint` stands for both, so it does not outlast its `url`.
    const outlived = before.endpoint === before.url && (given.url ?? before.url) !== before.url;
    const merged = Object.entries({ ...before, ...(outlived && { endpoint: null }), ...defined(given) });
    const next = Object.fromEntries(merged.filter(([, value]) => value !== null)) as unknown as Listing;
    // Credentials go only where they were given for. An admin may have set them, and the submitter may not know them.
    const known = originsOf(before);
    const kept = (origins: string[]): string | undefined =>
      origins.every((origin) => known.includes(origin)) ? before.sealed : undefined;
    const sealed = authentication ? this.#seal(authentication) : kept([new URL(next.url).origin]);
    const definition = await this.#read(record.id, { ...next, sealed });
    if (!authentication) definition.sealed = kept(originsOf(definition));
    // The check may have found a better profile than the card suggests.
    if (placeOf(definition) === placeOf(before) && given.profile === undefined && before.reading)
      definition.reading.endpoint.profile = before.reading.endpoint.profile;
    const fields = Object.keys(defined({ ...given, authentication }));
    const byAdmin = caller.admin ? fields : undefined;
    const changes = changesBetween(termsOf(before), termsOf(definition));
    await this.remotes.base.revision.change(async (tx) => {
      await requireUnchanged(tx, record);
      const isApproved = (await reviewOf(tx, record.id)) === "approved";
      const { approved } = await findReview(tx, record.id);
      const renaming = changes.find(({ term }) => term === "name");
      if (renaming && (isApproved || approved))
        definition.approvedName = needsReview(renaming, byAdmin) ? found.agent.name : undefined;
      await saveAgentRecord(tx, { ...record, definition });
      const details = { ...recordedTerms(definition), fields };
      recorder(tx, { action: "listing.update", target: record.id, owner: record.owner, details });
      if (wayTo(definition) !== wayTo(before)) await updateReview(tx, record.id, { report: null, checked: null });
      if (!isApproved) return;
      // Release 1 did not store what it approved.
      if (!approved) await updateReview(tx, record.id, { approved: termsOf(before) });
      if (changes.some((change) => needsReview(change, byAdmin)))
        await setAgentSwitch(tx, record.id, { review: "pending" });
    });
  }

  async remove(caller: Caller, found: Listed, recorder: Recorder): Promise<void> {
    const { id, owner } = this.#recordToChange(caller, found);
    await this.remotes.base.revision.change(async (tx) => {
      await this.remotes.base.registry.deleteIn(tx, found);
      await deleteCallCounts(tx, id);
      recorder(tx, { action: "listing.delete", target: id, owner });
      await deleteReview(tx, id);
    });
  }

  /** Keeps the report, so that its submitter sees what the reviewer saw. */
  async check({ agent, record }: Listed): Promise<CheckReport> {
    const { revision } = this.remotes.base;
    const pinned = agent.trusted ? undefined : agent.listing.reading?.endpoint;
    const report = await (await this.remotes.connect(agent)).check(pinned);
    await revision.change(async (tx) => {
      if (!record || (await isUnchanged(tx, record))) await updateReview(tx, agent.id, { report, checked: Date.now() });
    });
    return report;
  }

  /** For an agent of any kind. Only a listing has someone to read the reason. */
  async suspend(id: string, { reason }: z.output<typeof suspension>, recorder: Recorder): Promise<void> {
    const { registry, revision } = this.remotes.base;
    const { agent, record } = registry.require(id);
    await revision.change(async (tx) => {
      await registry.switchIn(tx, id, { review: "suspended" });
      const { suspensions } = await findReview(tx, id);
      if (isRemote(agent))
        await updateReview(tx, id, { reason: reason || null, resubmitted: null, suspensions: suspensions + 1 });
      recorder(tx, { action: "agent.suspend", target: id, owner: record?.owner });
    });
  }

  /** It stays suspended: a pending listing still gets the answers to its questions, which a suspension is to stop. */
  async resubmit(caller: Caller, found: Listed, recorder: Recorder): Promise<void> {
    const record = this.#recordToChange(caller, found);
    await this.remotes.base.revision.change(async (tx) => {
      await requireUnchanged(tx, record);
      const review = await reviewOf(tx, record.id);
      if (review !== "suspended")
        throw new A2AError("CONFLICT", `Only a suspended listing can be resubmitted. This one is ${review}.`);
      await updateReview(tx, record.id, { resubmitted: Date.now() });
      recorder(tx, { action: "listing.resubmit", target: record.id, owner: record.owner });
    });
  }

  /** For an agent of any kind. A remote one is checked first. */
  async approve(
    id: string,
    { force, updatedAt }: Approval,
    recorder: Recorder,
  ): Promise<{ approved: boolean; report?: CheckReport }> {
    const { registry, db } = this.remotes.base;
    const { suspensions } = await findReview(db, id);
    await registry.refresh();
    const found = registry.find(id);
    if (!found || !isRemote(found.agent)) {
      await registry.switch(id, { review: "approved" }, recorder);
      return { approved: true };
    }
    const { record, agent } = found;
    if (record && updatedAt !== undefined && Date.parse(updatedAt) !== record.updated) {
      throw new A2AError("CONFLICT", "The listing has changed since you read it. Look at it again.");
    }
    const report = await this.check({ ...found, agent });
    if (!report.passed && !force) return { approved: false, report };
    await this.remotes.base.revision.change(async (tx) => {
      if (record) await requireUnchanged(tx, record);
      if ((await findReview(tx, id)).suspensions !== suspensions)
        throw new A2AError("CONFLICT", "The listing was suspended during its check, and so was not approved.");
      const definition = asApproved(agent.listing, report);
      if (record && !isSame(definition, agent.listing)) await saveAgentRecord(tx, { ...record, definition });
      await setAgentSwitch(tx, id, { review: "approved" });
      await updateReview(tx, id, { approved: record ? termsOf(agent.listing) : null, reason: null, resubmitted: null });
      recorder(tx, {
        action: "agent.approve",
        target: id,
        owner: record?.owner,
        details: { checkPassed: report.passed },
      });
    });
    return { approved: true, report };
  }

  #recordToChange(caller: Caller, found: Listed): AgentRecord {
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
      if (!(error instanceof AgentError || error instanceof OutboundError)) throw error;
      throw invalidField(
        field,
        field === "url" ? `The agent's card could not be read. ${error.message}` : error.message,
      );
    }
  }
}
