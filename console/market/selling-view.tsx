// A seller's listings, and what they have earned.

import type { VNode } from "preact";
import { isFree, priceBasisOf, priceOf } from "../agents/price.js";
import { path, withQuery } from "../api/client.js";
import { type Resource, useAction, useResource } from "../api/resource.js";
import type { Earnings, Listing, ListingDetail, ListingPage } from "../api/shapes.js";
import { useOwnBalance } from "../keys/statement.js";
import { useRoute } from "../shell/router.js";
import { useSession } from "../shell/session.js";
import { count, credits, plural } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { Empty, Loaded, Problem } from "../ui/notices.js";
import { Card, Figure, Page } from "../ui/page.js";
import { Pager, Table } from "../ui/table.js";
import { ListingBadge, LoadedListing, MeasuredFigures, successOf, useListing } from "./listing.js";
import { Changes, Checklist, Connection, DeleteListing } from "./review.js";

export const useEarnings = (): Resource<Earnings> =>
  useResource(path`/credits/accounts/${useSession().me.account}/earnings`);

export const wordShare = ({ platformShare }: Earnings): string =>
  platformShare.toLocaleString("en", { style: "percent", maximumFractionDigits: 4 });

const earnedBy = ({ agents }: Earnings, { id }: Listing): Earnings["agents"][number] =>
  agents.find(({ agent }) => agent === id) ?? { agent: id, calls: 0, amount: "0" };

/** What makes the rows add up to the total, as after a listing has been deleted. */
function earnedBeyond({ agents }: Earnings, listings: Listing[]): string | undefined {
  const others = agents.filter(({ agent }) => !listings.some(({ id }) => id === agent));
  const millionths = others.reduce((sum, { amount }) => sum + Math.round(Number(amount) * 1e6), 0);
  if (millionths === 0) return undefined;
  return `Agents that are not in this list have earned ${credits(`${millionths / 1e6}`)}.`;
}

function Totals({ earnings }: { earnings: Earnings }): VNode {
  const balance = useOwnBalance().data;
  return (
    <dl class="card figures">
      <Figure label="Earned" value={credits(earnings.total)} note="USDh, in all" />
      <Figure
        label="Paid calls"
        value={count(earnings.agents.reduce((all, { calls }) => all + calls, 0))}
        note="in all"
      />
      <Figure
        label="Available"
        value={balance && credits(balance.available)}
        note={<a href="../market/credits">See the statement</a>}
      />
      <Figure label="The market's share" value={wordShare(earnings)} note="of each price" />
    </dl>
  );
}

export function SellingView(): VNode {
  const pageToken = useRoute().query.get("pageToken");
  const mine = useResource<ListingPage>(withQuery("/listings", { only: "mine", pageToken }));
  const { data: earnings, error } = useEarnings();
  const actions = (
    <a class="button primary" href="../market/selling/new">
      <Icon name="plus" /> New listing
    </a>
  );
  return (
    <Page title="Sell" lead="List an A2A agent that you run, and earn credits for its calls." actions={actions}>
      {earnings && <Totals earnings={earnings} />}
      {!mine.error && <Problem error={error} />}
      <Loaded of={mine}>
        {({ listings, nextPageToken }) => (
          <Card title="Your listings" flush>
            {listings.length === 0 ? (
              <Empty title="You have no listings">
                All that it takes is your agent's address. Once a reviewer has approved it, buyers can find and call it.
              </Empty>
            ) : (
              <Table
                rows={listings}
                keyOf={({ id }) => id}
                columns={[
                  {
                    title: "Agent",
                    class: "grow",
                    cell: (listing) => (
                      <>
                        <a class="row-link" href={path`../market/selling/${listing.id}`}>
                          {listing.name}
                        </a>
                        <small class="clip">
                          {priceOf(listing)} · {plural(listing.stats.calls, "call")}
                        </small>
                      </>
                    ),
                  },
                  { title: "Status", cell: (listing) => <ListingBadge listing={listing} /> },
                  { title: "Success", class: "number wide", cell: (listing) => successOf(listing) ?? "–" },
                  {
                    title: "Earned",
                    class: "number",
                    cell: (listing) => (earnings ? credits(earnedBy(earnings, listing).amount) : "–"),
                  },
                ]}
              />
            )}
            <Pager next={nextPageToken}>{earnings && earnedBeyond(earnings, listings)}</Pager>
          </Card>
        )}
      </Loaded>
    </Page>
  );
}

/** Where its review stands, if that keeps it off the market. */
function ReviewNotice({ listing }: { listing: ListingDetail }): VNode | null {
  const { client } = useSession();
  const action = useAction();
  const { id, status, enabled, remote, review } = listing;
  const resubmit = (): Promise<void> => client.send("POST", path`/listings/${id}/resubmit`);
  if (status === "approved" && enabled) return null;
  if (status === "approved")
    return <p class="notice plain">An admin has turned it off, so buyers cannot see or call it.</p>;
  const waits = remote?.awaitsReview;
  const wasListed = !!review?.changes || listing.stats.calls > 0;
  const title = waits
    ? "It is waiting for a reviewer"
    : `A reviewer has ${wasListed ? "suspended it" : "turned it down"}`;
  return (
    <section class={waits ? "callout warn" : "callout bad"} aria-label="Review">
      <h2>{title}</h2>
      {waits && <p>Buyers cannot find it until it is approved. Meanwhile, see that it passes the checks below.</p>}
      {review?.reason ? (
        <div>
          <small>The reviewer's reason</small>
          <p class="reason">{review.reason}</p>
        </div>
      ) : (
        !waits && <p>They gave no reason.</p>
      )}
      <Problem error={action.error} />
      {!waits && listing.source === "api" && (
        <div class="row wrap">
          <button type="button" aria-busy={action.busy} onClick={() => action.run(resubmit)}>
            Ask for another review
          </button>
          <small>Mend the agent or edit the listing first.</small>
        </div>
      )}
    </section>
  );
}

function Checks({ listing }: { listing: ListingDetail }): VNode {
  const { client } = useSession();
  const action = useAction();
  const check = (): Promise<void> => client.send("POST", path`/listings/${listing.id}/check`);
  const button = (
    <button type="button" aria-busy={action.busy} onClick={() => action.run(check)}>
      {action.busy ? "Checking…" : "Run the checks"}
    </button>
  );
  return (
    <Card title="Checklist" aside={button}>
      <div class="stack tight">
        <Problem error={action.error} />
        <Checklist listing={listing} />
      </div>
    </Card>
  );
}

export function NotYours({ id }: { id: string }): VNode {
  return (
    <div class="card">
      <Empty title="This listing is not yours">
        Only its seller can manage it. See <a href={path`../market/agents/${id}`}>its page in the market</a>.
      </Empty>
    </div>
  );
}

export function OwnListingView({ id }: { id: string }): VNode {
  const { me } = useSession();
  const resource = useListing(id);
  const earnings = useEarnings().data;
  const listing = resource.data;
  const actions = listing?.remote && (
    <>
      <DeleteListing listing={listing} after="../market/selling" />
      <a class="button" href={path`../market/agents/${id}`}>
        View as a buyer
      </a>
      {listing.source === "api" && (
        <a class="button primary" href={path`../market/selling/${id}/edit`}>
          Edit
        </a>
      )}
    </>
  );
  return (
    <Page
      title={listing?.name ?? "Listing"}
      up={{ address: "../market/selling", label: "Your listings" }}
      badge={listing?.remote && <ListingBadge listing={listing} />}
      lead={listing && [priceOf(listing), priceBasisOf(listing)].join(" ")}
      actions={actions}
    >
      <LoadedListing of={resource}>
        {(listing) => {
          if (!listing.remote) return <NotYours id={id} />;
          // An admin may open anyone's, whose earnings are in another account.
          const earned = listing.remote.submittedBy === me.name ? earnings && earnedBy(earnings, listing) : undefined;
          return (
            <>
              <ReviewNotice listing={listing} />
              <dl class="card figures">
                {earned && (
                  <Figure
                    label="Earned"
                    value={credits(earned.amount)}
                    note={`USDh, from ${plural(earned.calls, "paid call")}`}
                  />
                )}
                <MeasuredFigures listing={listing} />
              </dl>
              {earned && !isFree(listing) && listing.stats.completed > earned.calls && (
                <p class="muted">
                  What the market pays your agent by x402 goes to your wallet, and is not counted here.
                </p>
              )}
              <div class="halves start">
                <Checks listing={listing} />
                <Card title="Connection" aside={<small>Buyers never see this</small>}>
                  <div class="stack review">
                    <Connection listing={listing} />
                    {listing.status !== "approved" && <Changes listing={listing} />}
                  </div>
                </Card>
              </div>
            </>
          );
        }}
      </LoadedListing>
    </Page>
  );
}
