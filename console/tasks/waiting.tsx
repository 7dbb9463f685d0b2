import type { ComponentChildren, VNode } from "preact";
import type { NameOf } from "../agents/agent.js";
import { path } from "../api/client.js";
import type { TaskSummary } from "../api/shapes.js";
import { duration, moment } from "../ui/format.js";

type Wait = TaskSummary["waitingFor"][number];

const quoted = (name: string | undefined): string => (name ? ` “${name}”` : "");

function whatOf({ type, name, taskId, reason, from }: Wait, nameOf: NameOf): ComponentChildren {
  switch (type) {
    case "question":
      return `An answer${name ? ` to the question${quoted(name)}` : ""}${from ? `, from someone with the role${from.map(quoted).join(" or")}` : ""}`;
    case "sleep":
      return "The end of a sleep";
    case "callback":
      return `The callback${quoted(name)}`;
    case "child":
      return <a href={path`tasks/${taskId ?? ""}`}>A child task at{quoted(name && nameOf(name))}</a>;
    case "retry":
      return `The next attempt of the step${quoted(name)}`;
    case "limit":
      return `A turn under the limit${quoted(name)}`;
    case "slot":
      return "A free slot to run in";
    case "code":
      return "A rollback or a fix of its skill";
    case "undo":
      return reason ? "A rollback or a fix of its skill, so that its steps can be undone" : "Its steps to be undone";
  }
}

function briefly({ type, name, until, reason }: Wait, nameOf: NameOf): string {
  const left = until ? Date.parse(until) - Date.now() : 0;
  const inTime = left >= 1000 ? ` in ${duration(left)}` : "";
  return {
    question: `Waiting for an answer${name ? ` to${quoted(name)}` : ""}`,
    sleep: `Waiting to wake${inTime}`,
    callback: `Waiting for the callback${quoted(name)}`,
    child: `Waiting for a child at${quoted(name && nameOf(name))}`,
    retry: `Waiting to try${quoted(name)} again${inTime}`,
    limit: `Waiting for a turn at${quoted(name)}`,
    slot: "Waiting for a free slot",
    code: "Needs a rollback or a fix",
    undo: reason ? "Its undos need a rollback or a fix" : "Undoing its steps",
  }[type];
}

/** A task's phase and what it waits for, in the few words of a list. Nothing, if it is over. */
export function wordPhase(
  { phase, retriedAs, waitingFor: [first, ...others] }: TaskSummary,
  nameOf: NameOf,
): string | undefined {
  if (retriedAs) return "Retried";
  if (phase === "running") return "Running";
  if (phase === "ready") return "Ready, and waiting for a slot";
  return first && `${briefly(first, nameOf)}${others.length > 0 ? `, and ${others.length} more` : ""}`;
}

function Until({ type, until }: { type: Wait["type"]; until: string }): VNode {
  const left = Date.parse(until) - Date.now();
  return (
    <span class="muted">
      , {type === "sleep" || type === "retry" ? "at" : "until"} <time dateTime={until}>{moment(until)}</time>
      {left >= 1000 && ` (in ${duration(left)})`}
    </span>
  );
}

interface WaitingProps {
  waits: readonly Wait[];
  nameOf: NameOf;
  children?: ComponentChildren;
}

/** What a task waits for, and until when. */
export function Waiting({ waits, nameOf, children }: WaitingProps): VNode {
  const reason = waits.find((wait) => wait.reason)?.reason;
  return (
    <section class={`callout ${reason ? "warn" : "plain"}`} aria-label="Waiting for">
      <h2>Waiting for</h2>
      <ul class="waits">
        {waits.map((wait, index) => (
          <li key={index}>
            {whatOf(wait, nameOf)}
            {wait.until && <Until type={wait.type} until={wait.until} />}
          </li>
        ))}
      </ul>
      {reason && <p class="verbatim">{reason}</p>}
      {children}
    </section>
  );
}
