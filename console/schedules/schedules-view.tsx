import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { type NameOf, useAgents } from "../agents/agent.js";
import { path, withQuery } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { Schedule, ScheduleDetail, Tick } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { Dialog } from "../ui/dialog.js";
import { ago, duration, moment, plural, sentenceCase } from "../ui/format.js";
import { Ago, Badge, Empty, Loaded, StateBadge, type Tone } from "../ui/notices.js";
import { Card, Facts, Page } from "../ui/page.js";
import { type Column, Table } from "../ui/table.js";

const EVERY_MS = 2000;
const TONES: Record<Tick["outcome"], Tone> = { queued: "busy", started: "plain", skipped: "warn", refused: "bad" };

function TickBadge({ tick: { outcome, state, phase } }: { tick: Tick }): VNode {
  if (state && phase) return <StateBadge state={state} phase={phase} />;
  return <Badge tone={TONES[outcome]}>{sentenceCase(outcome)}</Badge>;
}

function nextRun(nextAt: string | null): string {
  if (nextAt === null) return "never";
  const ms = Date.parse(nextAt) - Date.now();
  return ms < 1000 ? "now" : `in ${duration(ms)}`;
}

const scheduleColumns = (nameOf: NameOf): Column<Schedule>[] => [
  {
    title: "Schedule",
    class: "grow",
    cell: ({ name, cron, timezone, nextAt, last, queued }) => (
      <>
        <a class="row-link" href={path`schedules/${name}`}>
          {name}
        </a>
        <small class="clip">
          <span class="narrow">Next {nextRun(nextAt)} · </span>
          {cron} · {timezone}
          {queued > 0 && ` · ${plural(queued, "tick")} queued`}
        </small>
        {last?.reason && <small class="wrapping">{last.reason}</small>}
      </>
    ),
  },
  { title: "Calls", class: "wide", cell: ({ agent, skill }) => [nameOf(agent), skill].filter(Boolean).join(" · ") },
  {
    title: "Last run",
    cell: ({ last }) =>
      last ? (
        <>
          <TickBadge tick={last} />
          <small class="clip">
            <Ago time={last.time} />
          </small>
        </>
      ) : (
        <span class="muted">None yet</span>
      ),
  },
  {
    title: "Next run",
    class: "number wide",
    cell: ({ nextAt }) => (
      <>
        {nextRun(nextAt)}
        {nextAt && <small class="clip">{moment(nextAt)}</small>}
      </>
    ),
  },
];

export function SchedulesView(): VNode {
  const list = useResource<{ schedules: Schedule[] }>("/schedules", EVERY_MS);
  const { nameOf } = useAgents();
  return (
    <Page title="Schedules">
      <Loaded of={list}>
        {({ schedules }) => (
          <div class="card">
            {schedules.length === 0 ? (
              <Empty title="No schedules yet">
                Add one under <code>schedules</code> in errand.yaml, and start the server again.
              </Empty>
            ) : (
              <Table rows={schedules} keyOf={({ name }) => name} columns={scheduleColumns(nameOf)} />
            )}
          </div>
        )}
      </Loaded>
    </Page>
  );
}

const TICK_COLUMNS: Column<Tick>[] = [
  {
    title: "Due",
    class: "grow",
    cell: ({ time, since, manual, reason, taskId, state }) => (
      <>
        {taskId && state ? (
          <a class="row-link wrapping" href={path`tasks/${taskId}`}>
            {moment(time)}
          </a>
        ) : (
          <span class="wrapping">{moment(time)}</span>
        )}
        <small class="wrapping">
          {manual && "Run by hand. "}
          {since && `And every tick since ${moment(since)}. `}
          {taskId && !state ? "Its task has been deleted." : reason}
        </small>
      </>
    ),
  },
  { title: "Outcome", cell: (tick) => <TickBadge tick={tick} /> },
];

export function ScheduleView({ name }: { name: string }): VNode {
  const { client } = useSession();
  const schedule = useResource<ScheduleDetail>(path`/schedules/${name}`, EVERY_MS);
  const { nameOf } = useAgents();
  const [asking, setAsking] = useState(false);
  const run = (): Promise<void> => client.send("POST", path`/schedules/${name}/run`).then(schedule.reload);
  const actions = schedule.data && (
    <>
      <a class="button" href={withQuery("tasks", { label: `schedule:${name}` })}>
        All its tasks
      </a>
      <button type="button" class="primary" onClick={() => setAsking(true)}>
        Run now
      </button>
    </>
  );
  return (
    <Page title={name} up={{ address: "schedules", label: "Schedules" }} actions={actions}>
      <Loaded of={schedule}>
        {({ cron, timezone, agent, skill, as, whenBusy, whenMissed, nextAt, lastStarted, ticks }) => (
          <div class="with-aside">
            <Card title="Latest ticks" flush>
              {ticks.length === 0 ? (
                <Empty title="No tick yet">The first comes {nextRun(nextAt)}.</Empty>
              ) : (
                <Table rows={ticks} keyOf={({ id }) => id} columns={TICK_COLUMNS} />
              )}
            </Card>
            <Card title="Details">
              <Facts
                facts={{
                  "Next run": nextAt && `${moment(nextAt)} (${nextRun(nextAt)})`,
                  "Last task": lastStarted?.state && (
                    <a href={path`tasks/${lastStarted.taskId as string}`}>{ago(lastStarted.time)}</a>
                  ),
                  Cron: <code>{cron}</code>,
                  "Time zone": timezone,
                  Agent: <a href={path`agents/${agent}`}>{nameOf(agent)}</a>,
                  Skill: skill,
                  Key: as,
                  "When busy": whenBusy,
                  "When missed": whenMissed,
                }}
              />
            </Card>
          </div>
        )}
      </Loaded>
      {asking && (
        <Dialog title={`Run ${name} now?`} verb="Run" onSubmit={run} onClose={() => setAsking(false)}>
          <p>This starts one more task. The schedule's own ticks come as before.</p>
        </Dialog>
      )}
    </Page>
  );
}
