import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { path } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { Balance } from "../api/shapes.js";
import { Page } from "../ui/page.js";
import { isLedgersOwn, useAccountNames } from "./credits-view.js";
import { type Movement, MovementDialog } from "./movement-dialog.js";
import { Statement } from "./statement.js";

export function AccountView({ account }: { account: string }): VNode {
  const balance = useResource<Balance>(path`/credits/accounts/${account}`);
  const [movement, setMovement] = useState<Movement>();
  const nameOf = useAccountNames();
  const actions = account !== "platform:grants" && (
    <>
      <button type="button" onClick={() => setMovement("withdrawals")}>
        Withdraw
      </button>
      {!isLedgersOwn(account) && (
        <button type="button" class="primary" onClick={() => setMovement("grants")}>
          Grant credits
        </button>
      )}
    </>
  );
  return (
    <Page title={nameOf(balance.data ?? { account })} up={{ address: "credits", label: "Credits" }} actions={actions}>
      <Statement account={account} balance={balance.data} advice="Grant this account some credits to open it." />
      {movement && <MovementDialog movement={movement} account={account} onClose={() => setMovement(undefined)} />}
    </Page>
  );
}
