import type { VNode } from "preact";
import { type NameOf, useAgents } from "../agents/agent.js";
import { withQuery } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { Outcomes, Overview, Spending, Usage } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { FailingWebhooks } from "../tasks/webhooks.js";
import { Segments, Select } from "../ui/form.js";
import { compact, count, dollars, duration, percent, plural, spent, spentBriefly } from "../ui/format.js";
import { Empty, Loaded, Problem, type Tone } from "../ui/notices.js";
import { Card, Figure, Page } from "../ui/page.js";
import { Table } from "../ui/table.js";
import { Chart, type Series } from "./chart.js";
import { ProviderCard } from "./providers.js";

const HOUR = 3_600_000;
const RANGES = [
  ["1h", "1 hour"],
  ["1d", "24 hours"],
  ["7d", "7 days"],
  ["30d", "30 days"],
] as const;

const NO_OUTCOMES: Outcomes = { completed: 0, failed: 0, rejected: 0, canceled: 0, p50Ms: null, p95Ms: null };

const ended = ({ completed, failed, rejected, canceled }: Outcomes): number => completed + failed + rejected + canceled;
const failureRate = (outcomes: Outcomes): number | null => (ended(outcomes) ? outcomes.failed / ended(outcomes) : null);

function Charts({ overview, usage, spending }: { overview: Overview; usage?: Usage; spending: string }): VNode {
  const { buckets, total, bucketMs } = overview;
  const time = { starts: buckets.map(({ start }) => start), bucketMs };
  const series = (name: string, tone: Tone, of: (outcomes: Outcomes) => number | null): Series => ({
    name,
    tone,
    values: buckets.map(of),
    overall: of(total),
  });
  return (
    <div class="halves">
      <Chart
        {...time}
        title="Tasks"
        kind="bars"
        whole
        format={count}
        empty="No task has ended"
        series={[
          series("Completed", "busy", ({ completed }) => completed),
          series("Canceled", "plain", ({ canceled }) => canceled),
          series("Failed or rejected", "bad", ({ failed, rejected }) => failed + rejected),
        ]}
      />
      <Chart
        {...time}
        title="Failures"
        kind="bars"
        whole
        format={count}
        empty="Nothing has failed"
        series={[
          series("Failed", "bad", ({ failed }) => failed),
          series("Rejected", "warn", ({ rejected }) => rejected),
        ]}
      />
      <Chart
        {...time}
        title="Latency"
        kind="lines"
        format={duration}
        empty="No task has completed"
        series={[
          series("Median", "busy", ({ p50Ms }) => p50Ms),
          series("95th percentile", "warn", ({ p95Ms }) => p95Ms),
        ]}
      />
      {usage && (
        <Chart
          title={spending}
          kind="bars"
          starts={usage.series.map(({ start }) => start)}
          bucketMs={usage.bucket === "day" ? 24 * HOUR : HOUR}
          format={dollars}
          empty={
            usage.total.unpriced > 0
              ? `No price is known for ${plural(usage.total.unpriced, "call")}`
              : "Nothing was spent on models"
          }
          series={[
            {
              name: "Models",
              tone: "good",
              values: usage.series.map(({ cost }) => cost),
              overall: usage.total.cost,
              reading: (bucket) => spent(usage.series[bucket ?? -1] ?? usage.total),
            },
          ]}
        />
      )}
    </div>
  );
}

function noteOn({ unpriced, estimated, inputTokens, outputTokens }: Spending): string {
  if (unpriced > 0) return `No price is known for ${plural(unpriced, "call")}`;
  return `${estimated > 0 ? "about " : ""}${compact(inputTokens + outputTokens)} tokens`;
}

interface ByAgentProps {
  overview: Overview;
  usage: Usage | undefined;
  /** The title of the column of spending. */
  title: string;
  nameOf: NameOf;
}

function ByAgent({ overview, usage, title, nameOf }: ByAgentProps): VNode {
  const spending = new Map(usage?.agents.map((row) => [row.id, spentBriefly(row)]));
  // An agent may have spent on tasks that have not ended, and the rows must add up to the total.
  const spenders = [...spending.keys()].filter((id) => !overview.agents.some((row) => row.id === id));
  const rows = [
    ...overview.agents.toSorted((a, b) => ended(b) - ended(a)),
    ...spenders.map((id) => ({ id, ...NO_OUTCOMES })),
  ];
  const since = overview.buckets[0]?.start;
  return (
    <Card title="By agent" flush>
      {rows.length === 0 ? (
        <Empty title="No task has ended in this time">
          Send one from the <a href="playground">playground</a>.
        </Empty>
      ) : (
        <Table
          rows={rows}
          keyOf={({ id }) => id}
          columns={[
            {
              title: "Agent",
              class: "grow",
              cell: (row) => (
                <a
                  class="row-link"
                  href={withQuery("tasks", { agent: row.id, ...(ended(row) > 0 && { phase: "ended", since }) })}
                >
                  {nameOf(row.id)}
                </a>
              ),
            },
            { title: "Tasks", class: "number", cell: (row) => count(ended(row)) },
            { title: "Failed", class: "number", cell: (row) => percent(failureRate(row)) },
            { title: "p95", class: "number wide", cell: ({ p95Ms }) => duration(p95Ms) },
            { title, class: "number", cell: ({ id }) => spending.get(id) ?? (usage ? dollars(0) : "–") },
          ]}
        />
      )}
    </Card>
  );
}

export function OverviewView(): VNode {
  const { query, refine } = useRoute();
  const [range] = RANGES.find(([name]) => name === query.get("range")) ?? RANGES[1];
  const agent = query.get("agent") ?? "";
  const overview = useResource<Overview>(withQuery("/overview", { range, agent }));
  // Spending is added up by the hour, so its shortest range is a day.
  const usage = useResource<Usage>(withQuery("/usage", { range: range === "1h" ? "1d" : range, agent }));
  const spending = range === "1h" ? "Spending in 24 hours" : "Spending";
  const { data: { agents = [] } = {}, nameOf } = useAgents();
  // The address may name one that has been deleted.
  const agentIds = new Set([...agents.map(({ id }) => id), ...(agent ? [agent] : [])]);
  // Not the range's name: the figures begin with a whole bucket, and the list must hold the same tasks.
  const since = overview.data?.buckets[0]?.start;
  const ofState = (state: string): string => withQuery("tasks", { agent, state, since });
  // Under the heading of one range or agent, the spending of another would pass for its own.
  const known = usage.stale ? undefined : usage.data;

  const actions = (
    <>
      <Select
        label="Agent"
        value={agent}
        options={[["", "All agents"], ...[...agentIds].map((id) => [id, nameOf(id)] as const)]}
        onChange={(agent) => refine({ agent })}
      />
      <Segments label="Range" value={range} options={RANGES} onChange={(range) => refine({ range })} />
    </>
  );
  return (
    <Page title="Overview" actions={actions}>
      <Problem error={overview.error ? undefined : usage.error} />
      <Loaded of={overview}>
        {(data) => (
          <>
            {ended(data.total) + data.now.running + data.now.waiting === 0 && (
              <p class="notice busy row between">
                No task has run in this time.
                <a class="button primary" href={withQuery("playground", { agent })}>
                  Send one
                </a>
              </p>
            )}
            <dl class="card figures">
              <Figure
                label="Running now"
                value={count(data.now.running)}
                note={
                  <a href={withQuery("tasks", { agent, state: "waiting" })}>
                    {count(data.now.waiting)} waiting for an answer
                  </a>
                }
              />
              <Figure
                label="Tasks ended"
                value={count(ended(data.total))}
                note={<a href={ofState("completed")}>{count(data.total.completed)} completed</a>}
              />
              <Figure
                label="Failure rate"
                value={percent(failureRate(data.total))}
                note={<a href={ofState("failed")}>{count(data.total.failed)} failed</a>}
              />
              <Figure
                label={spending}
                value={known ? spentBriefly(known.total) : "–"}
                note={known && noteOn(known.total)}
              />
            </dl>
            <FailingWebhooks agent={agent} />
            <Charts overview={data} usage={known} spending={spending} />
            <div class="halves">
              <ByAgent
                overview={data}
                usage={known}
                title={range === "1h" ? "Spent in 24 h" : "Spent"}
                nameOf={nameOf}
              />
              <ProviderCard />
            </div>
          </>
        )}
      </Loaded>
    </Page>
  );
}
