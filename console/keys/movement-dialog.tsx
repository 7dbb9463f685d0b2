import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { type ApiError, isUnanswered, path } from "../api/client.js";
import { randomId } from "../api/random-id.js";
import { useResource } from "../api/resource.js";
import type { Balance, Key } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { Dialog } from "../ui/dialog.js";
import { FieldError } from "../ui/faults.js";
import { Field, type Values } from "../ui/form.js";
import { credits } from "../ui/format.js";

export type Movement = "grants" | "withdrawals";

interface Props {
  movement: Movement;
  /** Without this, the dialog asks. */
  account?: string;
  onClose(): void;
}

function AccountField(): VNode {
  const keys = useResource<{ keys: Key[] }>("/keys").data?.keys ?? [];
  return (
    <Field label="Account" hint="The name of a key, or APP:USER">
      <input name="account" list="accounts" required autocomplete="off" />
      <datalist id="accounts">
        {keys.map(({ id, name, madeBy }) => (
          <option key={id} value={madeBy ? id : name} label={madeBy ? name : undefined} />
        ))}
      </datalist>
    </Field>
  );
}

export function MovementDialog({ movement, account, onClose }: Props): VNode {
  const { client } = useSession();
  const isGrant = movement === "grants";
  const balance = useResource<Balance>(account && path`/credits/accounts/${account}`).data;
  // If an answer is lost and the button pressed again, the credits still move once.
  const [reference] = useState(() => `console-${randomId()}`);
  const [unanswered, setUnanswered] = useState(false);
  const [unclaimed, setUnclaimed] = useState<string>();
  const verb = isGrant ? "Grant" : "Withdraw";

  async function move({ text }: Values): Promise<void> {
    const named = account ?? text("account") ?? "";
    const onlyIfClaimed = isGrant ? text("anyway") !== named : undefined;
    const body = { amount: text("amount"), note: text("note"), reference, onlyIfClaimed };
    try {
      await client.send("POST", path`/credits/accounts/${named}/${movement}`, body);
    } catch (error) {
      if (isUnanswered(error)) setUnanswered(true);
      const { reason } = error as ApiError;
      if (reason === "NOT_FOUND") setUnclaimed(named);
      if (reason !== "CONFLICT" || !unanswered) throw error;
      throw new FieldError("amount", "The first try did go through, with its amount. To move more, begin again.");
    }
  }

  const held = balance && ` The account has ${credits(balance.available)} available.`;
  return (
    <Dialog title={`${verb} credits`} verb={verb} onSubmit={move} onClose={onClose}>
      {account === undefined && <AccountField />}
      {unclaimed !== undefined && (
        <label key={unclaimed} class="row check">
          <input type="checkbox" name="anyway" value={unclaimed} />
          <span>Grant to “{balance?.name ?? unclaimed}” anyway</span>
        </label>
      )}
      <Field label="Amount" hint={`In USDh, with up to six decimals.${held ?? ""}`}>
        <input name="amount" inputMode="decimal" placeholder="10.00" required autocomplete="off" />
      </Field>
      <Field label="Note" hint="Shown on the account's statement">
        <input name="note" maxLength={1000} autocomplete="off" />
      </Field>
      {unanswered && (
        <p class="notice warn">
          The credits may have moved. Press {verb} again to make sure: they do not move twice for one account.
        </p>
      )}
    </Dialog>
  );
}
