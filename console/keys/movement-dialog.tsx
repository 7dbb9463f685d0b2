import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { path } from "../api/client.js";
import { randomId } from "../api/random-id.js";
import { useResource } from "../api/resource.js";
import type { Key } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { Dialog } from "../ui/dialog.js";
import { Field, type Values } from "../ui/form.js";

export type Movement = "grants" | "withdrawals";

interface Props {
  movement: Movement;
  /** Without this, the dialog asks. */
  account?: string;
  onClose(): void;
}

export function MovementDialog({ movement, account, onClose }: Props): VNode {
  const { client } = useSession();
  const keys = useResource<{ keys: Key[] }>(account ? undefined : "/keys").data?.keys ?? [];
  // If an answer is lost and the button pressed again, the credits still move once.
  const [reference] = useState(() => `console-${randomId()}`);
  const verb = movement === "grants" ? "Grant" : "Withdraw";
  const move = ({ text }: Values): Promise<unknown> =>
    client.send("POST", path`/credits/accounts/${account ?? text("account") ?? ""}/${movement}`, {
      amount: text("amount"),
      note: text("note"),
      reference,
    });
  return (
    <Dialog title={`${verb} credits`} verb={verb} onSubmit={move} onClose={onClose}>
      {account === undefined && (
        <Field label="Account" hint="The name of a key">
          <input name="account" list="accounts" required autocomplete="off" />
          <datalist id="accounts">
            {keys.map(({ name }) => (
              <option key={name} value={name} />
            ))}
          </datalist>
        </Field>
      )}
      <Field label="Amount" hint="In USDh, with up to six decimals">
        <input name="amount" inputMode="decimal" placeholder="10.00" required autocomplete="off" />
      </Field>
      <Field label="Note" hint="Shown on the account's statement">
        <input name="note" maxLength={1000} autocomplete="off" />
      </Field>
    </Dialog>
  );
}
