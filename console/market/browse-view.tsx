import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { priceOf } from "../agents/price.js";
import { path, withQuery } from "../api/client.js";
import type { Listing, ListingPage } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { Select } from "../ui/form.js";
import { compact, plural } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { Empty, Loaded } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { Pager } from "../ui/table.js";
import { speedOf, successOf, useListed } from "./listing.js";

const TYPING_MS = 300;
const PAGE_SIZE = 24;
const SKILLS_SHOWN = 3;
const FILTERS = ["q", "tag", "maxPrice"];
const SORTS = [
  ["", "By name"],
  ["calls", "Most called"],
  ["successRate", "Most reliable"],
  ["latency", "Fastest"],
  ["price", "Cheapest"],
] as const;
const PRICES = [
  ["", "Any price"],
  ["0", "Free"],
  ...["0.01", "0.1", "1", "10"].map(
    (amount) => [amount, `Up to ${priceOf({ pricing: { model: "per_call", amount } })}`] as const,
  ),
] as const;

/** Those that the search has found come first. */
function skillsFor({ skills }: Listing, q: string): Listing["skills"] {
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  const hits = ({ id, name, description, tags }: Listing["skills"][number]): number =>
    words.filter((word) => [id, name, description, ...tags].some((text) => text.toLowerCase().includes(word))).length;
  return skills.toSorted((a, b) => hits(b) - hits(a));
}

function Measure({ label, value, note }: { label: string; value: string | undefined; note?: string }): VNode {
  return (
    <div>
      <dt>{label}</dt>
      <dd class={value ? "clip" : "clip unknown"}>
        {value ?? "No data"} {value && note && <small>{note}</small>}
      </dd>
    </div>
  );
}

function Offer({ listing, q }: { listing: Listing; q: string }): VNode {
  const { id, name, description, provider, stats } = listing;
  const skills = skillsFor(listing, q);
  return (
    <li class="card offer">
      <div>
        <h2>
          <a class="row-link" href={path`../market/agents/${id}`}>
            {name}
          </a>
        </h2>
        <small class="clip">{provider?.organization ?? "Provider not stated"}</small>
      </div>
      <p>{description}</p>
      <div class="labels">
        {skills.slice(0, SKILLS_SHOWN).map((skill) => (
          <span key={skill.id} class="clip">
            {skill.name || skill.id}
          </span>
        ))}
        {skills.length > SKILLS_SHOWN && <small>and {skills.length - SKILLS_SHOWN} more</small>}
      </div>
      <dl>
        <Measure label="Price" value={priceOf(listing)} />
        <Measure label="Success" value={successOf(listing)} note={`of ${compact(stats.completed + stats.failed)}`} />
        <Measure label="Typical time" value={speedOf(listing)} />
      </dl>
    </li>
  );
}

function SearchBox({ q, onSearch }: { q: string; onSearch(q: string): void }): VNode {
  const [typed, setTyped] = useState<string>();
  useEffect(() => {
    if (typed === undefined) return;
    const timer = setTimeout(() => {
      onSearch(typed);
      setTyped(undefined);
    }, TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed, onSearch]);
  return (
    <label class="search">
      <Icon name="search" />
      <input
        type="search"
        aria-label="Search"
        placeholder="Search by skill, name or provider"
        maxLength={500}
        value={typed ?? q}
        onInput={({ currentTarget }) => setTyped(currentTarget.value)}
      />
    </label>
  );
}

export function BrowseView(): VNode {
  const { query, refine } = useRoute();
  const given = (name: string): string => query.get(name) ?? "";
  const asked = Object.fromEntries([...FILTERS, "sort", "pageToken"].map((name) => [name, given(name)]));
  const found = useListed<ListingPage>(withQuery("/listings", { ...asked, only: "callable", pageSize: PAGE_SIZE }));
  const set = (name: string) => (value: string) => refine({ [name]: value, pageToken: undefined });
  return (
    <Page title="Market" lead="Agents that you can call from here. Success and time are measured on real calls.">
      <search class="filters market-filters">
        <SearchBox q={given("q")} onSearch={set("q")} />
        <Select label="Price" value={given("maxPrice")} options={PRICES} onChange={set("maxPrice")} />
        <Select label="Order" value={given("sort")} options={SORTS} onChange={set("sort")} />
        {given("tag") && (
          <button type="button" aria-label={`Remove the tag ${given("tag")}`} onClick={() => set("tag")("")}>
            <span class="clip short">{given("tag")}</span> <Icon name="close" />
          </button>
        )}
      </search>
      <Loaded of={found}>
        {({ listings, totalSize, nextPageToken }) =>
          listings.length > 0 ? (
            <div class="stack tight browse">
              <ul class="offers" aria-label="Agents">
                {listings.map((listing) => (
                  <Offer key={listing.id} listing={listing} q={given("q")} />
                ))}
              </ul>
              <Pager next={nextPageToken}>{plural(totalSize, "agent")}</Pager>
            </div>
          ) : (
            <div class="card">
              {[...FILTERS, "pageToken"].some(given) ? (
                <Empty title="No agent matches">
                  Try fewer words, or <a href="../market">see all agents</a>.
                </Empty>
              ) : (
                <Empty title="No agent is listed yet">
                  If you run one, <a href="../market/selling/new">list it</a>.
                </Empty>
              )}
            </div>
          )
        }
      </Loaded>
    </Page>
  );
}
