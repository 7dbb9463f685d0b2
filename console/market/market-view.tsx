// The market is the console under another address, with sections of its own. Its views use only routes that take any key.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { ApiError, Client } from "../api/client.js";
import { usePolled } from "../api/resource.js";
import type { Me } from "../api/shapes.js";
import { Statement, useOwnBalance } from "../keys/statement.js";
import { type Session, useSession } from "../shell/session.js";
import { Empty } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { BrowseView } from "./browse-view.js";
import { ListingForm } from "./listing-form.js";
import { ListingView, TryView } from "./listing-view.js";
import { OwnListingView, SellingView } from "./selling-view.js";

export const MARKET_SECTIONS = [
  { address: "../market", icon: "search", label: "Browse" },
  { address: "../market/selling", icon: "label", label: "Sell" },
  { address: "../market/credits", icon: "credits", label: "Credits" },
] as const;

export const marketSectionOf = ([section = "agents"]: string[]): string =>
  section === "agents" ? "../market" : `../market/${section}`;

const VISITOR: Me = {
  ...{ id: "", name: "", account: "", credential: "none", open: false, admin: false, roles: [], agent: null },
  ...{ user: null, actsForUsers: false, deploys: false, rateLimit: 0, spendingCap: null, expiresAt: null },
};

/** Who has not signed in may look, and do nothing. */
export const isForVisitors = (pattern: string): boolean => pattern === "" || pattern === "agents/:id";

/** The session of someone who has not signed in. Null if the market is not public, and undefined until that is known. */
export function useVisit(wanted: boolean): Pick<Session, "client" | "me"> | null | undefined {
  const [client] = useState(() => new Client(undefined));
  const { data, error } = usePolled(wanted ? "visit" : undefined, (signal) =>
    client.get("/listings?pageSize=1", signal),
  );
  // Only a public market counts a visitor's requests, and its views say how long to wait.
  if (data || (error instanceof ApiError && error.status === 429)) return { client, me: VISITOR };
  return error ? null : undefined;
}

function CreditsView(): VNode {
  const { account } = useSession().me;
  return (
    <Page title="Credits" lead="What you can spend on agents, and what you have paid and earned.">
      <Statement
        account={account}
        balance={useOwnBalance().data}
        advice="Ask whoever runs this market for credits, or sell an agent to earn some."
      />
    </Page>
  );
}

export function MarketView({ pattern, id }: { pattern: string; id: string }): VNode {
  switch (pattern) {
    case "":
      return <BrowseView />;
    case "agents/:id":
      return <ListingView id={id} />;
    case "agents/:id/try":
      return <TryView id={id} />;
    case "credits":
      return <CreditsView />;
    case "selling":
      return <SellingView />;
    case "selling/:id":
      return id === "new" ? <ListingForm /> : <OwnListingView id={id} />;
    case "selling/:id/edit":
      return <ListingForm id={id} />;
    default:
      return (
        <Page title="Not found">
          <Empty title="There is no such page">
            Go to the <a href="../market">market</a>.
          </Empty>
        </Page>
      );
  }
}
