import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { useAgents } from "../agents/agent.js";
import { withQuery } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { CreatedKey, Key, Usage } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { Copyable } from "../ui/copy.js";
import { Dialog } from "../ui/dialog.js";
import { count, dollars, moment, spentBriefly } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { Ago, Empty, Loaded } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { type Column, Table } from "../ui/table.js";
import { LimitsDialog, NewKeyDialog, RevokeDialog, RightsDialog, RotateDialog } from "./key-dialogs.js";

function rateOf({ rateLimit, madeBy }: Key): string {
  if (madeBy) return "Shared";
  if (rateLimit === null) return "Default";
  return rateLimit === 0 ? "None" : `${count(rateLimit)} / min`;
}

function notesOn({ roles, actsForUsers, deploys, expiresAt, overlapEndsAt }: Key): string[] {
  const expired = expiresAt !== null && Date.parse(expiresAt) <= Date.now();
  const rights = [
    roles.length > 0 && `Roles: ${roles.join(", ")}`,
    actsForUsers && "Acts for users",
    deploys && "Deploys agents",
  ];
  return [
    rights.filter(Boolean).join(" · "),
    expiresAt && `${expired ? "Expired" : "Expires"} ${moment(expiresAt)}`,
    overlapEndsAt && `Old secret works until ${moment(overlapEndsAt)}`,
  ].flatMap((note) => note || []);
}

const ACTIONS = {
  Rights: { label: "Rights of", Form: RightsDialog },
  Limits: { label: "Limits of", Form: LimitsDialog },
  Rotate: { label: "Rotate", Form: RotateDialog },
  Revoke: { label: "Revoke", Form: RevokeDialog },
};

export function KeysView(): VNode {
  const { me } = useSession();
  const list = useResource<{ keys: Key[] }>("/keys");
  const agents = useAgents();
  const spending = useResource<Usage>("/usage?range=30d").data?.keys;
  const [dialog, setDialog] = useState<"new" | { action: keyof typeof ACTIONS; of: Key }>();
  const [created, setCreated] = useState<CreatedKey>();
  const close = (): void => setDialog(undefined);
  const find = (id: string | null): Key | undefined => list.data?.keys.find((key) => key.id === id);

  function accessOf({ admin, agent }: Key): string {
    if (admin) return "Admin";
    return agent === null ? "Any agent" : `Only ${agents.nameOf(agent)}`;
  }

  /** A key that another made counts towards that one's spending and limits. */
  function spendingOf({ id, madeBy, spendingCap }: Key): string {
    if (madeBy) return `Counted for ${find(madeBy)?.name ?? "its maker"}`;
    const sum = spending?.find((key) => key.id === id);
    const spent = sum ? spentBriefly(sum) : spending ? dollars(0) : "–";
    return spendingCap === null ? spent : `${spent} of ${dollars(spendingCap)}`;
  }

  const columns: Column<Key>[] = [
    {
      title: "Key",
      class: "grow",
      cell: (key) => (
        <>
          <a class="row-link" href={withQuery("tasks", { owner: key.id })}>
            {key.name}
          </a>
          <small class="clip">{accessOf(key)}</small>
          {notesOn(key).map((note) => (
            <small key={note} class="clip" title={note}>
              {note}
            </small>
          ))}
          <div class="narrow">
            <small class="wrapping">Spent: {spendingOf(key)}</small>
            <small class="wrapping">Rate limit: {rateOf(key)}</small>
          </div>
        </>
      ),
    },
    { title: "Rate limit", class: "number wide", cell: rateOf },
    { title: "On models in 30 days", class: "number wide", cell: spendingOf },
    { title: "Created", class: "number wide muted", cell: ({ createdAt }) => <Ago time={createdAt} /> },
    {
      title: "Actions",
      class: "number",
      cell: (key) => (
        <div class="row end many">
          {(Object.keys(ACTIONS) as (keyof typeof ACTIONS)[]).map((action) => (
            <button
              key={action}
              type="button"
              class={action === "Revoke" ? "danger" : undefined}
              aria-label={`${ACTIONS[action].label} ${key.name}`}
              onClick={() => setDialog({ action, of: key })}
            >
              {action}
            </button>
          ))}
        </div>
      ),
    },
  ];

  const chosen = typeof dialog === "object" && { ...ACTIONS[dialog.action], of: find(dialog.of.id) ?? dialog.of };
  const actions = (
    <button type="button" class="primary" onClick={() => setDialog("new")}>
      <Icon name="plus" /> New key
    </button>
  );
  return (
    <Page title="Keys" lead="Each key has its own tasks, limits and credits." actions={actions}>
      <Loaded of={list}>
        {({ keys }) => (
          <div class="card">
            {keys.length > 0 ? (
              <Table rows={keys} keyOf={({ id }) => id} columns={columns} />
            ) : (
              <Empty title="No keys yet">
                {me.open
                  ? "Anyone on this machine can call this server, and no one else. Create a key to serve others."
                  : "Create one for each caller, so that none of them needs the admin key."}
              </Empty>
            )}
          </div>
        )}
      </Loaded>
      {dialog === "new" && <NewKeyDialog agents={agents.data?.agents ?? []} onCreated={setCreated} onClose={close} />}
      {chosen && <chosen.Form of={chosen.of} onCreated={setCreated} onClose={close} />}
      {created && !dialog && (
        <Dialog title={`The key of ${created.name}`} verb="Done" onClose={() => setCreated(undefined)}>
          <p>Copy it now. Errand keeps only a hash, and cannot show it again.</p>
          <p class="secret">
            <Copyable text={created.key} what="the key" />
          </p>
        </Dialog>
      )}
    </Page>
  );
}
