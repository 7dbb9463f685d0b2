// What a reviewer approves, and what is kept of a listing's review. Its terms are stored at each approval, so one
// comparison both shows a reviewer what has changed and decides whether a change needs a review.

import { rolesOf } from "../../agents/rights.js";
import type { CheckReport } from "../../client/check/report.js";
import type { Sql, Transaction } from "../../db/database.js";
import { digestOf } from "../../protocol/ids.js";
import { defined } from "../../protocol/json.js";
import { toDecimal, toMillionths } from "../billing/amount.js";
import type { Listing } from "./agent.js";
import { type Change, TERMS, type Term } from "./shapes.js";

/** Each as a list of lines, which is empty where the listing says nothing. */
type Terms = Record<Term, string[]>;

export const millionthsOf = (pricing: { model: string; amount?: string } | undefined): number =>
  pricing?.model === "per_call" ? toMillionths(pricing.amount ?? "0") : 0;

export function termsOf(listing: Listing): Terms {
  const { url, reading, pricing, sealed, methods = [], tags = [] } = listing;
  const shown = { ...reading?.about, ...defined(listing) };
  const lines = (...texts: (string | undefined)[]): string[] => texts.flatMap((text) => text || []);
  return {
    url: [url],
    endpoint: lines(reading?.endpoint.url),
    tenant: lines(reading?.endpoint.tenant),
    price: [toDecimal(millionthsOf(pricing))],
    name: lines(shown.name),
    description: lines(shown.description),
    provider: lines(shown.provider?.organization, shown.provider?.url),
    documentationUrl: lines(shown.documentationUrl),
    iconUrl: lines(shown.iconUrl),
    skills: (reading?.skills ?? []).map(({ id, name, description }) => `${name} (${id}): ${description}`).sort(),
    methods: methods.toSorted(),
    requiresRole: [...(rolesOf(listing) ?? [])].sort(),
    tags: tags.toSorted(),
    credentials: lines(sealed && digestOf(sealed)),
  };
}

export function changesBetween(before: Terms, after: Terms): Change[] {
  return TERMS.filter((term) => JSON.stringify(before[term]) !== JSON.stringify(after[term])).map((term) => {
    const shown = (lines: string[]): string[] => (term === "credentials" ? lines.map(() => "[hidden]") : lines);
    return { term, before: shown(before[term]), after: shown(after[term]) };
  });
}

/** What an admin has written needs no admin's review. `byAdmin` has the fields that one gave, if one made the change. */
export function needsReview({ term, before, after }: Change, byAdmin: readonly string[] | undefined): boolean {
  const adds = after.some((line) => !before.includes(line));
  switch (term) {
    case "url":
    case "endpoint":
    case "tenant":
    case "price":
      return true;
    case "name":
    case "description":
    case "provider":
    case "documentationUrl":
    case "iconUrl":
      return !byAdmin?.includes(term);
    case "skills":
    case "methods":
      return adds;
    case "requiresRole":
      // An admin may have required the role, so its submitter cannot drop it unseen.
      return !byAdmin && before.length > 0 && (after.length === 0 || adds);
    case "tags":
    case "credentials":
      return false;
  }
}

interface ReviewRecord {
  /** As they were at its last approval. */
  approved: Terms | null;
  report: CheckReport | null;
  checked: number | null;
  /** Why it is suspended. */
  reason: string | null;
  /** When its submitter asked for the suspension to be reviewed. */
  resubmitted: number | null;
  /** Tells an approval of a suspension during its check, even of a listing that was suspended before. */
  suspensions: number;
}

type Row = Record<keyof ReviewRecord | "agent", string | number | null>;

const JSON_COLUMNS: readonly string[] = ["approved", "report", "reason"] satisfies (keyof ReviewRecord)[];

const UNREVIEWED: ReviewRecord = {
  approved: null,
  report: null,
  checked: null,
  reason: null,
  resubmitted: null,
  suspensions: 0,
};

function parse({ agent: _, ...row }: Row): ReviewRecord {
  const columns = Object.entries(row).map(([name, value]) => [
    name,
    value !== null && JSON_COLUMNS.includes(name) ? JSON.parse(value as string) : value,
  ]);
  return Object.fromEntries(columns);
}

export async function findReview(sql: Sql, agent: string): Promise<ReviewRecord> {
  const row = await sql.get<Row>("SELECT * FROM listing_reviews WHERE agent = ?", [agent]);
  return row ? parse(row) : UNREVIEWED;
}

export async function listResubmitted(sql: Sql): Promise<Set<string>> {
  const rows = await sql.all<{ agent: string }>("SELECT agent FROM listing_reviews WHERE resubmitted IS NOT NULL");
  return new Set(rows.map(({ agent }) => agent));
}

/** For a transaction of `Revision.change`, which puts all changes of listings in one order. */
export async function updateReview(tx: Transaction, agent: string, change: Partial<ReviewRecord>): Promise<void> {
  const columns = Object.keys(change);
  const values = Object.entries(change).map(([name, value]) =>
    value !== null && JSON_COLUMNS.includes(name) ? JSON.stringify(value) : (value as number | null),
  );
  await tx.run(
    `INSERT INTO listing_reviews (agent, ${columns.join(", ")}) VALUES (?${", ?".repeat(columns.length)})
     ON CONFLICT (agent) DO UPDATE SET ${columns.map((name) => `${name} = excluded.${name}`).join(", ")}`,
    [agent, ...values],
  );
}

export async function deleteReview(tx: Transaction, agent: string): Promise<void> {
  await tx.run("DELETE FROM listing_reviews WHERE agent = ?", [agent]);
}
