import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { path } from "../api/client.js";
import { useAction, useResource } from "../api/resource.js";
import type { ListingDetail, ListingPage } from "../api/shapes.js";
import { speedOf, successOf, useListing } from "../market/listing.js";
import { Changes, Checklist, Connection, DeleteListing } from "../market/review.js";
import { useSession } from "../shell/session.js";
import { Dialog } from "../ui/dialog.js";
import { Field } from "../ui/form.js";
import { count, plural } from "../ui/format.js";
import { Loaded, Problem } from "../ui/notices.js";
import { Card, Facts } from "../ui/page.js";
import { priceOf } from "./price.js";

export function ReviewQueue(): VNode | null {
  const { listings: [first] = [], totalSize = 0 } =
    useResource<ListingPage>("/listings?only=awaitingReview&pageSize=1").data ?? {};
  if (!first) return null;
  return (
    <p class="notice warn row between">
      {plural(totalSize, "listing")} cannot be called until you approve {totalSize > 1 ? "them" : "it"}.
      <a class="button" href={path`agents/${first.id}`}>
        Review
      </a>
    </p>
  );
}

/** What is easily overlooked among the facts. */
function Warnings({ listing: { remote, review } }: { listing: ListingDetail }): VNode {
  const [card, calls] = [remote?.url, remote?.endpoint].map((url) => url && new URL(url).origin);
  const [namesake] = review?.namesakes ?? [];
  return (
    <>
      {calls && calls !== card && (
        <p class="notice warn">
          Its calls go to <code>{calls}</code>, which is not where its card is.
        </p>
      )}
      {namesake && (
        <p class="notice warn">
          <a href={path`agents/${namesake}`}>Another agent</a> has the same name.
        </p>
      )}
    </>
  );
}

function Suspension({ listing, verb, onClose }: { listing: ListingDetail; verb: string; onClose(): void }): VNode {
  const { client } = useSession();
  const suspend = (reason?: string): Promise<void> =>
    client.send("POST", path`/listings/${listing.id}/suspend`, { reason });
  return (
    <Dialog
      title={`${verb} ${listing.name}?`}
      verb={verb}
      dangerous
      onSubmit={({ text }) => suspend(text("reason"))}
      onClose={onClose}
    >
      <p>No one can call it until it is approved. Calls that wait for an answer are canceled and refunded.</p>
      <Field label="Reason" hint="Its seller will read this.">
        <textarea name="reason" rows={3} maxLength={2000} defaultValue={listing.review?.reason ?? undefined} />
      </Field>
    </Dialog>
  );
}

function Review({ listing }: { listing: ListingDetail }): VNode {
  const { client } = useSession();
  const { id, status, remote, review, provider, stats, updatedAt } = listing;
  const action = useAction();
  const [suspending, setSuspending] = useState(false);
  // The page follows the listing, so what is on the screen may be newer than what the reviewer has read.
  const [read, setRead] = useState(updatedAt);
  if (status === "approved" && read !== updatedAt) setRead(updatedAt);
  const isUnread = status !== "approved" && read !== updatedAt;

  const post = (verb: string, body?: object): void =>
    action.run(async () => {
      const answer = await client.send<{ approved?: boolean }>("POST", path`/listings/${id}/${verb}`, body);
      if (answer.approved === false) throw new Error("It failed its check, and was not approved.");
    });
  const approve = (force: boolean): void => post("approve", { force, updatedAt: read ?? undefined });
  const mayApprove = status !== "approved" && !isUnread;
  const stop = remote?.awaitsReview ? "Turn down" : "Suspend";

  return (
    <div class="stack review">
      <Warnings listing={listing} />
      <Changes listing={listing} />
      <div class="stack tight">
        <Connection listing={listing} />
        <Facts
          facts={{
            Price: priceOf(listing),
            Provider: provider && `${provider.organization}, ${provider.url}`,
            "Listed by": remote?.submittedBy,
            Calls:
              stats.calls > 0 &&
              [
                count(stats.calls),
                successOf(listing) && `${successOf(listing)} succeeded`,
                speedOf(listing) && `typically in ${speedOf(listing)}`,
              ]
                .filter(Boolean)
                .join(" · "),
            "Suspended for": review?.reason && <span class="reason">{review.reason}</span>,
            Resubmitted: status === "suspended" && remote?.awaitsReview && "Its seller asks for another review",
          }}
        />
      </div>
      <Checklist listing={listing} />
      <Problem error={action.error} />
      {isUnread && (
        <p class="notice warn row between" role="status">
          The listing was changed while this page was open. Read it again before you approve it.
          <button type="button" onClick={() => setRead(updatedAt)}>
            I have read it
          </button>
        </p>
      )}
      <div class="row wrap">
        {mayApprove && (
          <button type="button" class="primary" aria-busy={action.busy} onClick={() => approve(false)}>
            Check and approve
          </button>
        )}
        {mayApprove && review?.report?.passed === false && (
          <button type="button" aria-busy={action.busy} onClick={() => approve(true)}>
            Approve anyway
          </button>
        )}
        <button type="button" aria-busy={action.busy} onClick={() => post("check")}>
          Check
        </button>
        {/* It has an action of its own, so that it works while a check hangs, and stops the approval that would follow. */}
        {(status !== "suspended" || remote?.awaitsReview || action.busy) && (
          <button type="button" class="danger" onClick={() => setSuspending(true)}>
            {stop}
          </button>
        )}
        {action.busy && <small role="status">Checking…</small>}
        <span class="grow" />
        <DeleteListing listing={listing} after="agents" />
      </div>
      {suspending && <Suspension listing={listing} verb={stop} onClose={() => setSuspending(false)} />}
    </div>
  );
}

export function ListingReview({ id }: { id: string }): VNode {
  return (
    <Card title="Listing" aside={<a href={path`../market/agents/${id}`}>View as a buyer</a>}>
      <Loaded of={useListing(id)}>{(listing) => <Review listing={listing} />}</Loaded>
    </Card>
  );
}
