import type { VNode } from "preact";
import { useResource } from "../api/resource.js";
import type { Me } from "../api/shapes.js";
import { ConnectionsCard } from "../connections/connections-card.js";
import { moment } from "../ui/format.js";
import { Card, Facts, Page } from "../ui/page.js";
import { useSession } from "./session.js";

export function ProfileView(): VNode {
  const { me } = useSession();
  const { name, id, admin, roles, account, expiresAt } = useResource<Me>("/me").data ?? me;
  return (
    <Page title="Profile" lead="Who you are to this server.">
      <Card title={name}>
        <Facts
          facts={{
            Roles: roles.join(", ") || "None",
            Admin: admin ? "Yes" : "No",
            "Owner's id": <code>{id}</code>,
            "Credit account": <a href="../market/credits">{account === id ? name : account}</a>,
            "Signed in until": expiresAt && moment(expiresAt),
          }}
        />
      </Card>
      <ConnectionsCard />
    </Page>
  );
}
