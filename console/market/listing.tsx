// What the pages of buyers, sellers and reviewers all say of a listing.

import type { ComponentChildren, VNode } from "preact";
import { ApiError, path } from "../api/client.js";
import { ONCE, type Resource, useResource } from "../api/resource.js";
import type { Listing, ListingDetail } from "../api/shapes.js";
import { isVisitor, useSession } from "../shell/session.js";
import { count, duration, percent, plural } from "../ui/format.js";
import { Badge, Empty, Loaded } from "../ui/notices.js";
import { Figure } from "../ui/page.js";

const UNMEASURED = "Not measured";

/** All visitors share one rate limit, so their pages do not load again by themselves. */
export const useListed = <Data,>(route: string): Resource<Data> =>
  useResource(route, isVisitor(useSession().me) ? ONCE : undefined);

export const useListing = (id: string): Resource<ListingDetail> => useListed(path`/listings/${id}`);

export const isListed = ({ status, enabled }: Listing): boolean => enabled && status === "approved";

interface LoadedProps {
  of: Resource<ListingDetail>;
  children(listing: ListingDetail): ComponentChildren;
}

export function LoadedListing({ of, children }: LoadedProps): VNode {
  if (!(of.error instanceof ApiError && of.error.status === 404)) return <Loaded of={of}>{children}</Loaded>;
  return (
    <div class="card">
      <Empty title="This agent is not on the market">
        It may be under review, withdrawn, or open only to others. <a href="../market">Look for another</a>.
      </Empty>
    </div>
  );
}

export function ListingBadge({ listing: { status, enabled, remote } }: { listing: Listing }): VNode {
  if (status === "pending" || remote?.awaitsReview) return <Badge tone="warn">In review</Badge>;
  if (status === "suspended") return <Badge tone="bad">Suspended</Badge>;
  return enabled ? <Badge tone="good">Listed</Badge> : <Badge tone="plain">Turned off</Badge>;
}

/** Rounded down, so that an agent that has failed never shows 100%. */
export function successOf({ stats: { successRate } }: Listing): string | undefined {
  return successRate === null ? undefined : percent(Math.min(successRate, successRate < 1 ? 0.999 : 1));
}

export const speedOf = ({ stats: { latencyMs } }: Listing): string | undefined =>
  latencyMs ? duration(latencyMs.p50) : undefined;

export function MeasuredFigures({ listing }: { listing: Listing }): VNode {
  const { calls, completed, failed, canceled, latencyMs } = listing.stats;
  return (
    <>
      <Figure
        label="Success rate"
        value={successOf(listing)}
        unknown={UNMEASURED}
        note={
          completed + failed > 0
            ? `${count(completed)} of ${plural(completed + failed, "call")}`
            : "No call has finished"
        }
      />
      <Figure
        label="Typical time"
        value={speedOf(listing)}
        unknown={UNMEASURED}
        note={latencyMs ? `95% within ${duration(latencyMs.p95)}` : "No call has succeeded"}
      />
      <Figure
        label="Calls"
        value={count(calls)}
        note={canceled > 0 ? `${count(canceled)} canceled` : "from all callers"}
      />
    </>
  );
}
