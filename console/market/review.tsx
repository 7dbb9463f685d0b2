// What a listing's seller and its reviewer both see of it, and may do with it.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { priceOf } from "../agents/price.js";
import { path } from "../api/client.js";
import type { Change, CheckReport, ListingDetail } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { useSession } from "../shell/session.js";
import { Dialog } from "../ui/dialog.js";
import { duration } from "../ui/format.js";
import { Ago, Badge, type Tone } from "../ui/notices.js";
import { Facts } from "../ui/page.js";

type Check = CheckReport["checks"][number];

const CHECKS: Record<Check["name"], [title: string, purpose: string]> = {
  card: ["Agent card", "It names the agent, its provider and its skills."],
  credentials: ["Credentials", "It takes the ones that you gave, and refuses calls without them."],
  text: ["Text", "It takes a message of plain text."],
  json: ["JSON", "It takes a message with a JSON part."],
  async: ["Tasks", "A task can be read back."],
  time: ["Time", "It answers within the timeout."],
  streaming: ["Streaming", "It streams its output."],
};

const OUTCOMES: Record<Check["outcome"], [Tone, string]> = {
  pass: ["good", "Pass"],
  gap: ["warn", "Gap"],
  fail: ["bad", "Fail"],
  skipped: ["plain", "Skipped"],
};

/** Before a check, it says what will be checked. */
export function Checklist({ listing: { review } }: { listing: ListingDetail }): VNode {
  const hasGap = review?.report?.checks.some(({ outcome }) => outcome === "gap");
  return (
    <div class="stack tight">
      <ul class="list checks" aria-label="Checks">
        {Object.entries(CHECKS).map(([name, [title, purpose]]) => {
          const check = review?.report?.checks.find((one) => one.name === name);
          const [tone, outcome] = check ? OUTCOMES[check.outcome] : (["plain", "Not run"] as const);
          return (
            <li key={name}>
              <Badge tone={tone}>{outcome}</Badge>
              <b>{title}</b>
              <span class="muted">{check?.detail ?? purpose}</span>
            </li>
          );
        })}
      </ul>
      <small>
        {review?.checkedAt && (
          <>
            Checked <Ago time={review.checkedAt} />.{" "}
          </>
        )}
        {hasGap && "A gap does not stand in the way of approval. "}A check sends the agent real messages.
      </small>
    </div>
  );
}

export function Connection({ listing: { remote } }: { listing: ListingDetail }): VNode | null {
  if (!remote) return null;
  const { url, endpoint, tenant, profile, hasCredentials, timeoutMs } = remote;
  return (
    <Facts
      facts={{
        "Calls go to": endpoint ? <code>{endpoint}</code> : "Not known until its card has been read",
        Tenant: tenant && <code>{tenant}</code>,
        "Card read from": <code>{url}</code>,
        Profile: profile,
        Credentials: hasCredentials ? "Stored" : "None",
        Timeout: duration(timeoutMs),
      }}
    />
  );
}

const TERMS: Record<Change["term"], string> = {
  url: "Card read from",
  endpoint: "Calls go to",
  tenant: "Tenant",
  price: "Price",
  name: "Name",
  description: "Description",
  provider: "Provider",
  documentationUrl: "Documentation",
  iconUrl: "Icon",
  skills: "Skills",
  methods: "Custom methods",
  requiresRole: "Required roles",
  tags: "Tags",
  credentials: "Credentials",
};

function Difference({ change: { term, before, after } }: { change: Change }): VNode {
  if (term === "credentials") return <>{after.length === 0 ? "Removed" : before.length === 0 ? "Added" : "Replaced"}</>;
  const word = (line: string): string =>
    term === "price" ? priceOf({ pricing: { model: "per_call", amount: line } }) : line;
  const only = (lines: string[], others: string[]): string[] =>
    lines.filter((line) => !others.includes(line)).map(word);
  return (
    <span class="difference">
      {only(before, after).map((line) => (
        <del key={line} class="bad">
          {line}
        </del>
      ))}
      {only(after, before).map((line) => (
        <ins key={line} class="good">
          {line}
        </ins>
      ))}
    </span>
  );
}

export function Changes({ listing: { review } }: { listing: ListingDetail }): VNode | null {
  if (!review?.changes?.length) return null;
  const title = "Changed since the last approval";
  const facts = review.changes.map((change) => [TERMS[change.term], <Difference key={change.term} change={change} />]);
  return (
    <section class="stack tight changes" aria-label={title}>
      <h3>{title}</h3>
      <Facts facts={Object.fromEntries(facts)} />
    </section>
  );
}

/** `after` is the address to go on at. */
export function DeleteListing({ listing, after }: { listing: ListingDetail; after: string }): VNode | null {
  const { client } = useSession();
  const { go } = useRoute();
  const [asking, setAsking] = useState(false);
  if (listing.source !== "api") return null;
  const remove = (): Promise<void> => client.remove(path`/listings/${listing.id}`).then(() => go(after));
  return (
    <>
      <button type="button" class="danger" onClick={() => setAsking(true)}>
        Delete
      </button>
      {asking && (
        <Dialog
          title={`Delete ${listing.name}?`}
          verb="Delete"
          dangerous
          onSubmit={remove}
          onClose={() => setAsking(false)}
        >
          <p>
            It leaves the market for good, with its measured calls. Calls that wait for an answer are canceled and
            refunded. What it has earned stays in the seller's account.
          </p>
        </Dialog>
      )}
    </>
  );
}
