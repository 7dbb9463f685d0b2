import type { VNode } from "preact";
import { path } from "../api/client.js";
import { useAction, useResource } from "../api/resource.js";
import type { Settings } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { count } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { Loaded, Problem } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { Table } from "../ui/table.js";
import { AgentBadge, kindOf, useAgentSwitches, useAgents } from "./agent.js";
import { ReviewQueue } from "./listing-review.js";
import { priceOf } from "./price.js";

function TurnedOff(): VNode | null {
  const { client } = useSession();
  const settings = useResource<Settings>("/settings");
  const action = useAction();
  if (settings.data?.a2aEnabled !== false) return null;
  const turnOn = (): Promise<void> => client.send("PATCH", "/settings", { a2aEnabled: true });
  return (
    <p class="notice warn row between">
      {action.error?.message ?? "A2A is turned off on this server, so no agent can be called."}
      <button type="button" onClick={() => action.run(turnOn)}>
        Turn it on
      </button>
    </p>
  );
}

export function AgentsView(): VNode {
  const list = useAgents();
  const [switchOf, refusal] = useAgentSwitches();
  const actions = (
    <>
      <a class="button" href="../market">
        Market
      </a>
      <a class="button primary" href="new-agent">
        <Icon name="plus" /> New LLM agent
      </a>
    </>
  );
  return (
    <Page title="Agents" actions={actions}>
      <TurnedOff />
      <Problem error={refusal} />
      <ReviewQueue />
      <Loaded of={list}>
        {({ agents }) => (
          <div class="card">
            <Table
              rows={agents}
              keyOf={({ id }) => id}
              columns={[
                {
                  title: "Agent",
                  class: "grow",
                  cell: ({ id, name, description }) => (
                    <>
                      <a class="row-link" href={path`agents/${id}`}>
                        {name}
                      </a>
                      <small class="clip">{description}</small>
                    </>
                  ),
                },
                { title: "Kind", class: "wide", cell: kindOf },
                { title: "Skills", class: "number wide", cell: ({ skills }) => count(skills.length) },
                { title: "Price", class: "number wide", cell: priceOf },
                { title: "Status", cell: (agent) => <AgentBadge agent={agent} /> },
                { title: "Serve", class: "number", cell: switchOf },
              ]}
            />
            {agents.length === 1 && (
              <p class="pager muted">
                <span>
                  Add more under <code>agents</code> in errand.yaml, or <a href="new-agent">create an LLM agent</a>.
                </span>
              </p>
            )}
          </div>
        )}
      </Loaded>
    </Page>
  );
}
