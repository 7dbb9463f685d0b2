import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { path } from "../api/client.js";
import { useAction, useResource } from "../api/resource.js";
import type { AgentSummary, CheckReport, Listing } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { count, duration, percent, sentenceCase } from "../ui/format.js";
import { Badge, Loaded, Problem } from "../ui/notices.js";
import { Card, Facts } from "../ui/page.js";

const OUTCOMES = { pass: "good", gap: "warn", fail: "bad", skipped: "plain" } as const;

function Report({ report }: { report: CheckReport }): VNode {
  return (
    <ul class="list checks" aria-label="Checks">
      {report.checks.map(({ name, outcome, detail }) => (
        <li key={name}>
          <Badge tone={OUTCOMES[outcome]}>{sentenceCase(outcome)}</Badge>
          <b>{name}</b>
          <span class="muted">{detail}</span>
        </li>
      ))}
    </ul>
  );
}

export function ListingReview({ agent, onChange }: { agent: AgentSummary; onChange(): void }): VNode {
  const { client } = useSession();
  const route = path`/listings/${agent.id}`;
  const listing = useResource<Listing>(route);
  const action = useAction();
  const [report, setReport] = useState<CheckReport>();

  const post = (verb: string, body?: object): void =>
    action.run(async () => {
      try {
        const answer = await client.send<CheckReport & { report?: CheckReport }>("POST", `${route}/${verb}`, body);
        setReport(verb === "check" ? answer : answer.report);
      } finally {
        listing.reload();
        onChange();
      }
    });

  return (
    <Card title="Listing" aside={action.busy && <small role="status">Working on it…</small>}>
      <Loaded of={listing}>
        {({ status, remote, provider, stats, updatedAt }) => {
          // With the date of what is on the screen, so that a change made meanwhile is not approved unseen.
          const approve = (force: boolean): void => post("approve", { force, updatedAt: updatedAt ?? undefined });
          return (
            <div class="stack">
              <Facts
                facts={{
                  "Runs at": remote && <code>{remote.url}</code>,
                  Profile: remote?.profile,
                  Provider: provider?.organization,
                  "Listed by": remote?.submittedBy,
                  Credentials: remote?.hasCredentials ? "Stored" : "None",
                  Calls:
                    stats.calls > 0 &&
                    `${count(stats.calls)}, of which ${percent(stats.successRate)} succeeded; median ${duration(stats.latencyMs?.p50 ?? null)}`,
                }}
              />
              {report && <Report report={report} />}
              <Problem error={action.error} />
              <div class="row wrap">
                {status !== "approved" && (
                  <button type="button" class="primary" aria-busy={action.busy} onClick={() => approve(false)}>
                    Check and approve
                  </button>
                )}
                {status !== "approved" && report?.passed === false && (
                  <button type="button" aria-busy={action.busy} onClick={() => approve(true)}>
                    Approve anyway
                  </button>
                )}
                <button type="button" aria-busy={action.busy} onClick={() => post("check")}>
                  Check
                </button>
                {status !== "suspended" && (
                  <button type="button" class="danger" aria-busy={action.busy} onClick={() => post("suspend")}>
                    Suspend
                  </button>
                )}
                <small>A check sends the agent real messages.</small>
              </div>
            </div>
          );
        }}
      </Loaded>
    </Card>
  );
}
