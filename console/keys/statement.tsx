import type { VNode } from "preact";
import { path, withQuery } from "../api/client.js";
import { type Resource, useResource } from "../api/resource.js";
import type { Balance, LedgerEntry } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { useSession } from "../shell/session.js";
import { credits, moment } from "../ui/format.js";
import { Empty, Loaded } from "../ui/notices.js";
import { Card, Figure } from "../ui/page.js";
import { type Column, Pager, Table } from "../ui/table.js";

/** What an entry means to its own account: one transfer is a payment to the buyer and earnings to the seller. */
function wordEntry(account: string, { kind, available, reserved }: LedgerEntry): string {
  const gains = Number(available) > 0;
  switch (kind) {
    case "grant":
      return gains ? "Credits added" : "Granted to an account";
    case "withdrawal":
      return gains ? "Withdrawn from an account" : "Credits withdrawn";
    case "transfer":
      return gains ? "Credits received" : "Credits given";
    case "deposit":
      return gains ? "Paid in by x402 for a call" : "Issued for an x402 payment for a call";
    case "reserve":
      return "Reserved for a call";
    case "release":
      return "Given back for a call";
    case "charge":
      if (Number(reserved) < 0) return gains ? "Paid for, and earned from, a call" : "Paid for a call";
      if (account === "platform:x402") return "Repaid for the wallet's payment for a call";
      if (account === "platform:models") return "Repaid for the model's cost of a call";
      return account === "platform:fees" ? "Fee from a call" : "Earned from a call";
  }
}

function Entry({ account, entry }: { account: string; entry: LedgerEntry }): VNode {
  const { admin } = useSession().me;
  const { agent, agentName, taskId, note, time } = entry;
  return (
    <>
      <span class="wrapping">
        <b>{wordEntry(account, entry)}</b>
        {agent && ` to ${agentName ?? "an agent that has been deleted"}`}
      </span>
      <small class="wrapping">
        <time dateTime={time}>{moment(time)}</time>
        {note && ` · ${note}`}
        {admin && taskId && (
          <>
            {" · "}
            <a href={path`tasks/${taskId}`}>Task</a>
          </>
        )}
      </small>
    </>
  );
}

function change(amount: string): string {
  if (Number(amount) === 0) return "";
  return amount.startsWith("-") ? credits(amount) : `+${credits(amount)}`;
}

/** A narrow window has no room for the table's head, so there each figure has its title beside it. */
const figure = (title: string, textOf: (entry: LedgerEntry) => string): Column<LedgerEntry> => ({
  title,
  class: "number",
  cell: (entry) =>
    textOf(entry) && (
      <>
        <small class="narrow">{title} </small>
        {textOf(entry)}
      </>
    ),
});

export const useOwnBalance = (): Resource<Balance> =>
  useResource<Balance>(path`/credits/accounts/${useSession().me.account}`);

interface StatementProps {
  account: string;
  balance: Balance | undefined;
  /** For an account with no entries. */
  advice: string;
}

export function Statement({ account, balance, advice }: StatementProps): VNode {
  const statement = useResource<{ entries: LedgerEntry[]; nextPageToken: string }>(
    withQuery(path`/credits/accounts/${account}/statement`, { pageToken: useRoute().query.get("pageToken") }),
  );
  const columns: Column<LedgerEntry>[] = [
    { title: "Entry", class: "grow", cell: (entry) => <Entry account={account} entry={entry} /> },
    figure("Reserved", ({ reserved }) => change(reserved)),
    figure("Available", ({ available }) => change(available)),
    figure("Balance", ({ balance }) => credits(balance)),
  ];
  return (
    <>
      {balance && (
        <dl class="card figures">
          <Figure label="Available" value={credits(balance.available)} note="USDh" />
          <Figure label="Reserved" value={credits(balance.reserved)} note="for calls under way" />
        </dl>
      )}
      <Loaded of={statement}>
        {({ entries, nextPageToken }) => (
          <Card title="Statement" flush>
            {entries.length === 0 ? (
              <Empty title="Nothing has moved">{advice}</Empty>
            ) : (
              <div class="statement">
                <Table rows={entries} keyOf={({ id }) => id} columns={columns} />
              </div>
            )}
            <Pager next={nextPageToken} />
          </Card>
        )}
      </Loaded>
    </>
  );
}
