import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { type NameOf, useAgents } from "../agents/agent.js";
import { path, withQuery } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { Balance } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { credits } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { Empty, Loaded } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { type Column, Pager, Table } from "../ui/table.js";
import { MovementDialog } from "./movement-dialog.js";

export const isLedgersOwn = (account: string): boolean => /^(agent|platform):/.test(account);

const PURPOSES = [
  ["platform:grants", "Where credits come from. It is negative, so that all accounts add up to zero."],
  ["platform:fees", "Your share of what callers have paid"],
  ["platform:models", "What callers have paid towards your bills for models"],
  ["platform:x402", "What callers have paid towards the wallet's payments"],
  ["payer:", "Owed to someone who paid by x402"],
] as const;

export const accountName = (account: string, nameOf: NameOf): string =>
  account.replace(/^agent:(.*)/s, (_, id) => `Earnings of ${nameOf(id)}`);

/** What people call an account. */
export function useAccountNames(): (balance: Pick<Balance, "account" | "name">) => string {
  const { nameOf } = useAgents();
  return ({ account, name }) => name ?? accountName(account, nameOf);
}

const columnsWith = (nameOf: (balance: Balance) => string): Column<Balance>[] => [
  {
    title: "Account",
    class: "grow",
    cell: (balance) => (
      <>
        <a class="row-link" href={path`credits/${balance.account}`} title={balance.account}>
          {nameOf(balance)}
        </a>
        <small class="wrapping">{PURPOSES.find(([prefix]) => balance.account.startsWith(prefix))?.[1]}</small>
      </>
    ),
  },
  { title: "Reserved", class: "number muted", cell: ({ reserved }) => credits(reserved) },
  { title: "Available", class: "number", cell: ({ available }) => credits(available) },
];

export function CreditsView(): VNode {
  const route = withQuery("/credits/accounts", { pageToken: useRoute().query.get("pageToken") });
  const list = useResource<{ accounts: Balance[]; nextPageToken: string }>(route);
  const nameOf = useAccountNames();
  const [granting, setGranting] = useState(false);
  const actions = (
    <button type="button" class="primary" onClick={() => setGranting(true)}>
      <Icon name="plus" /> Grant credits
    </button>
  );
  return (
    <Page title="Credits" lead="What each key can spend on agents that have a price, in USDh." actions={actions}>
      <Loaded of={list}>
        {({ accounts, nextPageToken }) => (
          <div class="card">
            {accounts.length === 0 ? (
              <Empty title="No account has credits">
                Grant some to a key, and it can call agents that have a price.
              </Empty>
            ) : (
              <Table
                rows={accounts.toSorted((a, b) => Number(isLedgersOwn(a.account)) - Number(isLedgersOwn(b.account)))}
                keyOf={({ account }) => account}
                columns={columnsWith(nameOf)}
              />
            )}
            <Pager next={nextPageToken} />
          </div>
        )}
      </Loaded>
      {granting && <MovementDialog movement="grants" onClose={() => setGranting(false)} />}
    </Page>
  );
}
