import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { path } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { ConnectionView } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { Dialog } from "../ui/dialog.js";
import { Ago, Empty, Loaded } from "../ui/notices.js";
import { Card } from "../ui/page.js";
import { type Column, Table } from "../ui/table.js";

/** The MCP servers that agents may use in the name of whoever is signed in. */
export function ConnectionsCard(): VNode {
  const { client } = useSession();
  const listed = useResource<{ connections: ConnectionView[] }>("/connections");
  const [removing, setRemoving] = useState<ConnectionView>();
  const columns: Column<ConnectionView>[] = [
    { title: "Service", class: "grow", cell: ({ server, url }) => <span class="clip">{`${server} (${url})`}</span> },
    { title: "Agent", cell: ({ agentName }) => <span class="clip short">{agentName}</span> },
    { title: "Access", class: "wide", cell: ({ scopes }) => <span class="clip short">{scopes.join(", ")}</span> },
    { title: "Connected", class: "wide", cell: ({ createdAt }) => <Ago time={createdAt} /> },
    {
      title: "",
      cell: (connection) => (
        <button type="button" onClick={() => setRemoving(connection)}>
          Remove
        </button>
      ),
    },
  ];
  return (
    <Card title="Connections" flush>
      <Loaded of={listed}>
        {({ connections }) =>
          connections.length > 0 ? (
            <Table rows={connections} keyOf={({ id }) => id} columns={columns} />
          ) : (
            <Empty title="No connections">An agent gives you a link when it needs a service in your name.</Empty>
          )
        }
      </Loaded>
      {removing && (
        <Dialog
          title={`Remove ${removing.server}?`}
          verb="Remove"
          dangerous
          onSubmit={() => client.remove(path`/connections/${removing.id}`)}
          onClose={() => setRemoving(undefined)}
        >
          <p>The agent can no longer use it in your name, and asks you again when it needs to.</p>
        </Dialog>
      )}
    </Card>
  );
}
