import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { hasEnded } from "../../src/protocol/states.js";
import type { Artifact, Message, TaskState } from "../../src/protocol/types.js";
import { type NameOf, publicIdOf, useAgents } from "../agents/agent.js";
import { path, withQuery } from "../api/client.js";
import { useAction } from "../api/resource.js";
import type { TaskDetail, TaskUsage } from "../api/shapes.js";
import { saveFile } from "../parts/file.js";
import { Json } from "../parts/json.js";
import { joinChunks, Parts, repeats } from "../parts/parts.js";
import { useSession } from "../shell/session.js";
import { Copyable } from "../ui/copy.js";
import { Segments } from "../ui/form.js";
import { bytes, duration, exactDollars, moment, plural, sentenceCase, spent, tokens } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { Loaded, Problem, STATE_TONES, StateBadge } from "../ui/notices.js";
import { Card, Facts, Page } from "../ui/page.js";
import { Labels } from "./labels.js";
import { TaskQuestions } from "./question.js";
import { Resume } from "./resume.js";
import { ageOf, titleOf, waitsOf } from "./task.js";
import { TaskActions } from "./task-actions.js";
import { type Story, useStory } from "./task-story.js";
import { Thrown } from "./thrown.js";
import { Timeline } from "./timeline.js";
import { Waiting } from "./waiting.js";
import { TaskWebhooks } from "./webhooks.js";

const MOST_ARTIFACTS = 50;
const FORMS = [
  ["formatted", "Formatted"],
  ["source", "Source"],
] as const;

const ENDINGS: Partial<Record<TaskState, string>> = {
  TASK_STATE_FAILED: "Why it failed",
  TASK_STATE_REJECTED: "Why it was rejected",
  TASK_STATE_CANCELED: "Why it was canceled",
};

const ENDERS: Record<NonNullable<TaskDetail["endedBy"]>, string> = {
  skill: "Its skill",
  caller: "Its caller",
  admin: "An admin",
  parent: "The task that called it",
  server: "The server",
};

function ArtifactCard({ artifact: { name, description, parts } }: { artifact: Artifact }): VNode {
  const [form, setForm] = useState<"formatted" | "source">("formatted");
  const hasText = parts.some(({ text }) => text !== undefined);
  return (
    <Card
      title={name === "reply" ? "Reply" : (name ?? "Artifact")}
      aside={hasText && <Segments label="Form" value={form} options={FORMS} onChange={setForm} />}
    >
      {description && <p class="muted">{description}</p>}
      <Parts parts={joinChunks(parts)} verbatim={form === "source"} inJson />
    </Card>
  );
}

function Ending({ detail, message }: { detail: TaskDetail; message: Message }): VNode {
  const tone = STATE_TONES[detail.state];
  const title = ENDINGS[detail.state] ?? "Final message";
  return (
    <section class={`callout ${tone}`} aria-label={title}>
      <h2>{title}</h2>
      {detail.cause ? (
        <Thrown cause={detail.cause} />
      ) : (
        <Parts parts={message.parts} verbatim={tone !== "good"} inJson />
      )}
    </section>
  );
}

function Retries({ retryOf, retriedAs }: Pick<TaskDetail, "retryOf" | "retriedAs">): VNode | null {
  if (!retryOf && !retriedAs) return null;
  return (
    <p class="notice plain">
      {retryOf && (
        <>
          This is the retry of <a href={path`tasks/${retryOf}`}>an earlier task</a>.{" "}
        </>
      )}
      {retriedAs && (
        <>
          This task was retried as <a href={path`tasks/${retriedAs}`}>a new task</a>.
        </>
      )}
    </p>
  );
}

function Cost({ own, descendants, total }: TaskUsage): VNode {
  const notes = [
    descendants.requests > 0 && `This task: ${spent(own, exactDollars)}`,
    descendants.requests > 0 && `Child tasks: ${spent(descendants, exactDollars)}`,
    total.unpriced > 0 && `No price is known for ${plural(total.unpriced, "call")}`,
    total.estimated > 0 && `Tokens are estimated for ${plural(total.estimated, "call")}`,
    total.assumed > 0 && `The price is assumed for ${plural(total.assumed, "call")}`,
  ];
  return (
    <p class="noted">
      {spent(total, exactDollars)}
      {notes.map((note) => note && <small key={note}>{note}</small>)}
    </p>
  );
}

function Tokens({ descendants, total }: TaskUsage): VNode {
  return (
    <p class="noted">
      {tokens(total)}
      {descendants.requests > 0 && <small>With those of child tasks</small>}
    </p>
  );
}

function Details({ story: { detail, usage }, nameOf }: { story: Story; nameOf: NameOf }): VNode {
  const { id, agent, skill, owner, contextId, parent, origin, crashes, outputBytes, createdAt, task } = detail;
  const { phase, endedBy, labels } = detail;
  const trace = origin.traceparent?.split("-")[1];
  return (
    <div class="stack">
      <Card title="Details">
        <Facts
          facts={{
            Agent: <a href={path`agents/${publicIdOf(agent)}`}>{nameOf(agent)}</a>,
            Skill: <a href={withQuery("tasks", { agent, skill })}>{skill}</a>,
            Owner: <a href={withQuery("tasks", { owner: owner.id })}>{owner.name}</a>,
            Phase: sentenceCase(phase),
            "Ended by": endedBy && ENDERS[endedBy],
            Labels: Object.keys(labels).length > 0 && <Labels labels={labels} />,
            Account: origin.account,
            Started: moment(createdAt),
            Duration: duration(ageOf(detail)),
            Cost: usage.total.requests > 0 && <Cost {...usage} />,
            Tokens: usage.total.requests > 0 && <Tokens {...usage} />,
            Output: outputBytes > 0 && bytes(outputBytes),
            Crashes: crashes,
            Dialect: origin.dialect,
            Context: <a href={withQuery("tasks", { contextId })}>All of its tasks</a>,
            Parent: parent && <a href={path`tasks/${parent}`}>The task that called it</a>,
            Id: <Copyable text={id} what="the id" />,
            Trace: trace && <Copyable text={trace} what="the trace id" />,
          }}
        />
      </Card>
      {task.metadata && (
        <details class="card">
          <summary>Metadata</summary>
          <div class="padded">
            <Json value={task.metadata} />
          </div>
        </details>
      )}
    </div>
  );
}

export function TaskView({ id }: { id: string }): VNode {
  const { client } = useSession();
  const story = useStory(id);
  const download = useAction();
  const { data: { agents = [] } = {}, nameOf } = useAgents();
  const detail = story.data?.detail;

  async function save(): Promise<void> {
    const response = await client.fetch(path`/api/v1/tasks/${id}?whole=true`, { method: "GET" });
    saveFile(`${id}.json`, await response.blob());
  }

  const actions = detail && (
    <>
      <button type="button" aria-busy={download.busy} onClick={() => download.run(save)}>
        <Icon name="download" /> JSON
      </button>
      <TaskActions task={detail} onChanged={story.reload} />
    </>
  );
  return (
    <Page
      title={detail ? titleOf(detail) : "Task"}
      up={{ address: "tasks", label: "Tasks" }}
      badge={detail && <StateBadge state={detail.state} phase={detail.phase} />}
      actions={actions}
    >
      <Problem error={download.error} />
      <Loaded of={story}>
        {(data) => {
          const { status, artifacts = [], history } = data.detail.task;
          const waitingFor = waitsOf(data.detail, agents);
          const echoed = status.state === "TASK_STATE_COMPLETED" && repeats(status.message?.parts ?? [], artifacts);
          const request = history?.[0]?.parts ?? [];
          // The title says it all, unless there is more to the request than a short line.
          const said = request.length === 1 && /^.{0,60}$/.test(request[0]?.text ?? "\n");
          return (
            <div class="with-aside">
              <div class="stack">
                <Retries {...data.detail} />
                <TaskQuestions detail={data.detail} />
                {hasEnded(status.state) && status.message && !echoed && (
                  <Ending detail={data.detail} message={status.message} />
                )}
                {waitingFor.length > 0 && (
                  <Waiting waits={waitingFor} nameOf={nameOf}>
                    {waitingFor.some(({ reason }) => reason) && <Resume id={id} onChanged={story.reload} />}
                  </Waiting>
                )}
                {!said && (
                  <Card title="Request">
                    <Parts parts={request} verbatim inJson />
                  </Card>
                )}
                <Timeline story={data} nameOf={nameOf} loadEarlier={story.loadEarlier} />
                <TaskWebhooks webhooks={data.webhooks} />
                {artifacts.slice(0, MOST_ARTIFACTS).map((artifact) => (
                  <ArtifactCard key={artifact.artifactId} artifact={artifact} />
                ))}
                {artifacts.length > MOST_ARTIFACTS && (
                  <small>The task's JSON has {plural(artifacts.length - MOST_ARTIFACTS, "more artifact")}.</small>
                )}
              </div>
              <Details story={data} nameOf={nameOf} />
            </div>
          );
        }}
      </Loaded>
    </Page>
  );
}
