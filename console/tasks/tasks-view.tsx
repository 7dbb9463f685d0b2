import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { hasStopped } from "../../src/protocol/states.js";
import type { TaskState } from "../../src/protocol/types.js";
import { type NameOf, useAgents } from "../agents/agent.js";
import { path, withQuery } from "../api/client.js";
import { ONCE, useResource } from "../api/resource.js";
import type { TaskPage, TaskSummary } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { ago, duration, plural } from "../ui/format.js";
import { Ago, Empty, Loaded, StateBadge } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { type Column, Pager, Table } from "../ui/table.js";
import { Filters, filterOf, GoToTask } from "./filters.js";
import { Labels } from "./labels.js";
import { RetryMatching } from "./retry-matching.js";
import { ageOf, titleOf, waitsOf } from "./task.js";
import { wordPhase } from "./waiting.js";

const EVERY_MS = 2000;
const LABELS_SHOWN = 4;

interface CellProps {
  task: TaskSummary;
  nameOf: NameOf;
}

function TaskCell({ task, nameOf }: CellProps): VNode {
  const { id, agent, skill, parent, updatedAt, labels } = task;
  const { query } = useRoute();
  const phase = wordPhase(task, nameOf);
  return (
    <>
      <a class="row-link" href={path`tasks/${id}`}>
        {titleOf(task)}
      </a>
      {phase && <small class="phase narrow">{phase}</small>}
      <div class="about">
        <small class="clip">
          <span class="narrow">{ago(updatedAt)} · </span>
          {nameOf(agent)} · {skill}
          {parent && " · child task"}
          {task.retryOf && " · retry"}
        </small>
        <Labels labels={labels} within={query} most={LABELS_SHOWN} />
      </div>
    </>
  );
}

function StateCell({ task, nameOf }: CellProps): VNode {
  const phase = wordPhase(task, nameOf);
  return (
    <>
      <StateBadge state={task.state} phase={task.phase} />
      {phase && <small class="phase clip wide">{phase}</small>}
    </>
  );
}

function columnsOf(nameOf: NameOf): Column<TaskSummary>[] {
  return [
    { title: "Task", class: "grow", cell: (task) => <TaskCell task={task} nameOf={nameOf} /> },
    { title: "State", cell: (task) => <StateCell task={task} nameOf={nameOf} /> },
    { title: "Owner", class: "wide", cell: ({ owner }) => <span class="clip short">{owner.name}</span> },
    { title: "Duration", class: "number wide", cell: (task) => duration(ageOf(task)) },
    { title: "Updated", class: "number wide muted", cell: ({ updatedAt }) => <Ago time={updatedAt} /> },
  ];
}

const countOf = (tasks: number): string | undefined => (tasks > 0 ? plural(tasks, "task") : undefined);

function NoTasks({ filtered, more }: { filtered: boolean; more: boolean }): VNode {
  if (more) return <Empty title="None among these tasks">Older ones may match. Go on to the next page.</Empty>;
  return filtered ? (
    <Empty title="No task matches">
      <a href="tasks">Clear the filters</a> to see them all.
    </Empty>
  ) : (
    <Empty title="No tasks yet">
      Send one from the <a href="playground">playground</a>, or see how to call an <a href="agents">agent</a>.
    </Empty>
  );
}

export function TasksView(): VNode {
  const { query } = useRoute();
  const [live, setLive] = useState(true);
  const filter = filterOf(query);
  const pageToken = query.get("pageToken");
  const route = withQuery("/tasks", { ...filter, pageToken });
  const page = useResource<TaskPage>(route, live && !pageToken ? EVERY_MS : ONCE);
  const { data: { agents = [] } = {}, nameOf } = useAgents();
  const states = (filter.state ?? []) as TaskState[];
  const mayRetry = states.length > 0 && states.every(hasStopped);
  const actions = (
    <>
      <GoToTask />
      {mayRetry && <RetryMatching key={JSON.stringify(filter)} filter={filter} onChanged={page.reload} />}
      {!pageToken && (
        <button
          type="button"
          class="live"
          aria-pressed={live}
          title={live ? "Pause" : "Follow"}
          onClick={() => setLive(!live)}
        >
          Live
        </button>
      )}
    </>
  );
  return (
    <Page title="Tasks" actions={actions}>
      <Filters agents={agents} nameOf={nameOf} tasks={page.data?.tasks ?? []} />
      <Loaded of={page}>
        {({ tasks, totalSize, nextPageToken }) => (
          <div class="card">
            {tasks.length === 0 ? (
              <NoTasks filtered={query.size > 0} more={nextPageToken !== ""} />
            ) : (
              <Table
                rows={tasks.map((task) => ({ ...task, waitingFor: waitsOf(task, agents) }))}
                keyOf={({ id }) => id}
                columns={columnsOf(nameOf)}
              />
            )}
            <Pager next={nextPageToken}>{countOf(totalSize ?? (pageToken || nextPageToken ? 0 : tasks.length))}</Pager>
          </div>
        )}
      </Loaded>
    </Page>
  );
}
