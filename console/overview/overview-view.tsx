import type { VNode } from "preact";
import { withQuery } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { AgentSummary, Outcomes, Overview, Usage } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { Segments, Select } from "../ui/form.js";
import { compact, count, dollars, duration, percent, plural } from "../ui/format.js";
import { Empty, Loaded, Problem, type Tone } from "../ui/notices.js";
import { Card, Figure, Page } from "../ui/page.js";
import { Table } from "../ui/table.js";
import { Chart, type Series } from "./chart.js";
import { ProviderCard } from "./providers.js";

const EVERY_MS = 5000;
const HOUR = 3_600_000;
const RANGES = [
  ["1h", "1 hour"],
  ["1d", "24 hours"],
  ["7d", "7 days"],
  ["30d", "30 days"],
] as const;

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
          empty="Nothing was spent on models"
          series={[
            { name: "Models", tone: "good", values: usage.series.map(({ cost }) => cost), overall: usage.total.cost },
          ]}
        />
      )}
    </div>
  );
}

export function OverviewView(): VNode {
  const { query, refine } = useRoute();
  const [range] = RANGES.find(([name]) => name === query.get("range")) ?? RANGES[1];
  const agent = query.get("agent") ?? "";
  const overview = useResource<Overview>(withQuery("/overview", { range, agent }), EVERY_MS);
  // Spending is added up by the hour, so its shortest range is a day.
  const usage = useResource<Usage>(withQuery("/usage", { range: range === "1h" ? "1d" : range, agent }), EVERY_MS);
  const spending = range === "1h" ? "Spending in 24 hours" : "Spending";
  const agents = useResource<{ agents: AgentSummary[] }>("/agents").data?.agents ?? [];
  const tasks = (state: string): string => withQuery("tasks", { agent, state });
  const spent = usage.data?.total;

  const actions = (
    <>
      <Select
        label="Agent"
        value={agent}
        options={[["", "All agents"], ...agents.map(({ id, name }) => [id, name] as const)]}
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
                note={<a href={tasks("waiting")}>{count(data.now.waiting)} waiting for an answer</a>}
              />
              <Figure
                label="Tasks ended"
                value={count(ended(data.total))}
                note={<a href={tasks("completed")}>{count(data.total.completed)} completed</a>}
              />
              <Figure
                label="Failure rate"
                value={percent(failureRate(data.total))}
                note={<a href={tasks("failed")}>{count(data.total.failed)} failed</a>}
              />
              <Figure
                label={spending}
                value={spent ? dollars(spent.cost) : "–"}
                note={
                  spent &&
                  (spent.unpriced
                    ? `and ${plural(spent.unpriced, "unpriced call")}`
                    : `${compact(spent.inputTokens + spent.outputTokens)} tokens`)
                }
              />
            </dl>
            <Charts overview={data} usage={usage.data} spending={spending} />
            <div class="halves">
              <Card title="By agent" flush>
                {data.agents.length === 0 ? (
                  <Empty title="No task has ended in this time">
                    Send one from the <a href="playground">playground</a>.
                  </Empty>
                ) : (
                  <Table
                    rows={data.agents.toSorted((a, b) => ended(b) - ended(a))}
                    keyOf={({ id }) => id}
                    columns={[
                      {
                        title: "Agent",
                        class: "grow",
                        cell: ({ id }) => (
                          <a class="row-link" href={withQuery("tasks", { agent: id })}>
                            {agents.find((known) => known.id === id)?.name ?? id}
                          </a>
                        ),
                      },
                      { title: "Tasks", class: "number", cell: (row) => count(ended(row)) },
                      { title: "Failed", class: "number", cell: (row) => percent(failureRate(row)) },
                      { title: "p95", class: "number wide", cell: ({ p95Ms }) => duration(p95Ms) },
                      {
                        title: range === "1h" ? "Spent in 24 h" : "Spent",
                        class: "number",
                        cell: ({ id }) => dollars(usage.data?.agents.find((row) => row.id === id)?.cost ?? 0),
                      },
                    ]}
                  />
                )}
              </Card>
              <ProviderCard everyMs={EVERY_MS} />
            </div>
          </>
        )}
      </Loaded>
    </Page>
  );
}
