import type { VNode } from "preact";
import { type Client, path } from "../api/client.js";
import type { AgentSummary, CreatedKey, Key } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { Dialog } from "../ui/dialog.js";
import { ChoiceField, Field, NumberField, type Values } from "../ui/form.js";
import { moment } from "../ui/format.js";

/** Never the id of an agent, which holds no colon. */
const ADMIN = ":admin";

const YES_OR_NO = [
  ["no", "No"],
  ["yes", "Yes"],
] as const;

const limitsOf = ({ number }: Values): object => ({
  rateLimit: number("rateLimit") ?? null,
  spendingCap: number("spendingCap") ?? null,
});

function LimitFields({ of }: { of?: Key }): VNode {
  return (
    <div class="fields">
      <NumberField label="Rate limit" hint="Requests a minute; 0 for no limit" name="rateLimit" value={of?.rateLimit} />
      <NumberField
        label="Spending cap"
        hint="USD on models in 30 days"
        name="spendingCap"
        value={of?.spendingCap}
        unset="None"
        fractional
      />
    </div>
  );
}

const rightsOf = ({ text, list }: Values): object => ({
  roles: list("roles"),
  expires: text("expires") ?? null,
  actsForUsers: text("actsForUsers") === "yes",
  userRoles: list("userRoles"),
  deploys: text("deploys") === "yes",
});

/** What each control shows, by its name. */
const shownRights = (key?: Key): Record<"roles" | "expires" | "actsForUsers" | "userRoles" | "deploys", string> => ({
  roles: key?.roles.join(", ") ?? "",
  expires: key?.expiresAt ?? "",
  actsForUsers: key?.actsForUsers ? "yes" : "no",
  userRoles: key?.userRoles.join(", ") ?? "",
  deploys: key?.deploys ? "yes" : "no",
});

function RightFields({ of }: { of?: Key }): VNode {
  const shown = shownRights(of);
  return (
    <div class="fields">
      <Field label="Roles" hint="With commas between them">
        <input name="roles" placeholder="None" defaultValue={shown.roles} autocomplete="off" />
      </Field>
      <Field label="Expires" hint="Such as 90d or 2031-01-31">
        <input name="expires" placeholder="Never" defaultValue={shown.expires} autocomplete="off" />
      </Field>
      <ChoiceField
        label="Acts for users"
        hint="Names one in X-Errand-User"
        name="actsForUsers"
        value={shown.actsForUsers}
        options={YES_OR_NO}
      />
      <Field label="Its users' roles" hint="They get none of the key's own">
        <input name="userRoles" placeholder="None" defaultValue={shown.userRoles} autocomplete="off" />
      </Field>
      <ChoiceField
        label="Deploys agents"
        hint="And manages only its own"
        name="deploys"
        value={shown.deploys}
        options={YES_OR_NO}
      />
    </div>
  );
}

/** Sends those of `all` that were edited, so that what was changed elsewhere stays. */
async function saveEdits(client: Client, { id, name }: Key, values: Values, all: object): Promise<void> {
  const current = (await client.get<{ keys: Key[] }>("/keys")).keys.find((key) => key.id === id);
  if (!current) throw new Error(`The key ${name} has been revoked meanwhile.`);
  values.requireSeen({ ...current, ...shownRights(current), endOverlap: "no" });
  const change = values.edited(all);
  if (Object.keys(change).length > 0) await client.send("PATCH", path`/keys/${id}`, change);
}

interface NewKeyProps {
  agents: AgentSummary[];
  onCreated(created: CreatedKey): void;
  onClose(): void;
}

export function NewKeyDialog({ agents, onCreated, onClose }: NewKeyProps): VNode {
  const { client, me, changeKey } = useSession();

  async function create(values: Values): Promise<void> {
    const reach = me.open ? ADMIN : values.text("agent");
    const rights = reach === ADMIN ? { admin: true } : { agent: reach };
    const request = { name: values.text("name"), ...rights, ...rightsOf(values), ...limitsOf(values) };
    const making = client.send<CreatedKey>("POST", "/keys", request);
    // The first key closes the server to this page too.
    if (me.open) await changeKey(making);
    onCreated(await making);
  }

  return (
    <Dialog title="New key" verb="Create key" onSubmit={create} onClose={onClose}>
      <Field label="Name" hint="Also the name of its credit account">
        <input name="name" required maxLength={100} autocomplete="off" />
      </Field>
      {me.open ? (
        <p class="notice warn">
          From the first key on, every call needs one. So this is an admin key, and signs you in.
        </p>
      ) : (
        <ChoiceField
          label="Access"
          name="agent"
          value=""
          options={[
            ["", "Any agent but the coding ones"],
            [ADMIN, "Admin: every agent, and this console"],
            ...agents.map(({ id, name }) => [id, `Only ${name}`] as const),
          ]}
        />
      )}
      <RightFields />
      <LimitFields />
    </Dialog>
  );
}

export function LimitsDialog({ of, onClose }: { of: Key; onClose(): void }): VNode {
  const { client } = useSession();
  const save = (values: Values): Promise<void> => saveEdits(client, of, values, limitsOf(values));
  return (
    <Dialog title={`Limits of ${of.name}`} verb="Save" onSubmit={save} onClose={onClose}>
      <LimitFields of={of} />
    </Dialog>
  );
}

export function RightsDialog({ of, onClose }: { of: Key; onClose(): void }): VNode {
  const { client } = useSession();
  const save = (values: Values): Promise<void> =>
    saveEdits(client, of, values, { ...rightsOf(values), endOverlap: true });
  return (
    <Dialog title={`Rights of ${of.name}`} verb="Save" onSubmit={save} onClose={onClose}>
      <RightFields of={of} />
      {of.overlapEndsAt && (
        <ChoiceField
          label="End its old secret now"
          hint={`It works until ${moment(of.overlapEndsAt)}`}
          name="endOverlap"
          value="no"
          options={YES_OR_NO}
        />
      )}
    </Dialog>
  );
}

export function RotateDialog({ of, onCreated, onClose }: { of: Key } & Omit<NewKeyProps, "agents">): VNode {
  const { client, me, changeKey } = useSession();

  async function rotate({ text }: Values): Promise<void> {
    const making = client.send<CreatedKey>("POST", path`/keys/${of.id}/rotate`, { overlap: text("overlap") });
    if (of.id === me.id) await changeKey(making);
    onCreated(await making);
  }

  return (
    <Dialog title={`Rotate ${of.name}?`} verb="Rotate key" onSubmit={rotate} onClose={onClose}>
      <p>It gets a new secret, and keeps its tasks, limits and credits.</p>
      <Field label="Overlap" hint="How long the old secret goes on working, such as 1h. Give none if it has leaked.">
        <input name="overlap" placeholder="None" autocomplete="off" />
      </Field>
    </Dialog>
  );
}

export function RevokeDialog({ of, onClose }: { of: Key; onClose(): void }): VNode {
  const { client, me } = useSession();
  const revoke = (): Promise<unknown> => client.remove(path`/keys/${of.id}`);
  return (
    <Dialog title={`Revoke ${of.name}?`} verb="Revoke key" dangerous onSubmit={revoke} onClose={onClose}>
      <p>Its calls are refused and its streams end within a second. This cannot be undone.</p>
      {(of.actsForUsers || of.deploys) && (
        <p class="notice warn">Its users and the keys that it made end with it. To keep them, rotate it.</p>
      )}
      {of.id === me.id && <p class="notice warn">You are signed in with this key.</p>}
    </Dialog>
  );
}
