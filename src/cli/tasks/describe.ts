// Tasks in words, for a person at a terminal.

import type { Host } from "../../app.js";
import { isObject, isParked, stateName, wordRoles } from "../../client/vocabulary.js";
import { wordsOf } from "../a2a/printer.js";
import { agentLabel, printable, table } from "../output.js";
import { type Finder, localTime, type Summary } from "./filter.js";

type Registry = Host["registry"];
type Story = Awaited<ReturnType<Finder["story"]>>;
type Item = Story["timeline"][number];
type Wait = Summary["waitingFor"][number];
type Thrown = Extract<Item, { type: "retry" }>["error"];

const PREVIEW_CHARACTERS = 48;
const LINE_CHARACTERS = 160;
const BLOCK_CHARACTERS = 4000;

const ENDERS: Record<NonNullable<Summary["endedBy"]>, string> = {
  skill: "its skill",
  caller: "its caller",
  admin: "an admin",
  parent: "its parent",
  server: "the server",
};
const UNDOS: Record<Extract<Item, { type: "undo" }>["outcome"], string> = {
  undone: "undone",
  failed: "could not be undone, and will be tried again",
  "given-up": "could not be undone, and was given up",
  unknown: "was cut off, so it was not undone",
  blocked: "cannot be undone until the code fits",
};

const cut = (text: string, most: number): string =>
  text.length <= most ? text : `${text.slice(0, most - 1).toWellFormed()}…`;

const oneLine = (text: string, most: number = LINE_CHARACTERS): string => cut(text.replace(/\s+/g, " ").trim(), most);

const pairs = (labels: Record<string, string | null>): string =>
  Object.entries(labels)
    .map(([name, value]) => (value === null ? `${name} removed` : `${name}:${value}`))
    .join(" ");

function waitOf({ type, name, taskId, until, reason, from }: Wait): string {
  const named = name ? ` "${name}"` : "";
  const what = {
    question: `An answer to the question${named}${from ? `, from someone with ${wordRoles(from)}` : ""}`,
    sleep: "The end of a sleep",
    callback: `The callback${named}`,
    child: `The child task ${taskId} at${named}`,
    retry: `The next attempt of the step${named}`,
    limit: `A turn under the limit${named}`,
    slot: "A free slot to run in",
    code: "A rollback or a fix of its skill",
    undo: reason ? "A rollback or a fix of its skill, so that its steps can be undone" : "Its steps to be undone",
  }[type];
  const when = until ? `, ${type === "sleep" || type === "retry" ? "at" : "until"} ${localTime(until)}` : "";
  return `${what}${when}${reason ? `. ${reason}` : ""}`;
}

function phaseOf({ phase, waitingFor: [wait, ...others] }: Summary): string {
  if (!wait || phase === "ready" || phase === "paused") return phase;
  return `${phase} (${oneLine(`${wait.type} ${wait.from ? `for ${wait.from.join(", ")}` : (wait.name ?? "")}`, 32)}${others.length > 0 ? ` +${others.length}` : ""})`;
}

export function taskTable(tasks: readonly Summary[], registry: Registry): string {
  const rows = tasks.map((task) => [
    task.id,
    localTime(task.updatedAt),
    stateName(task.state),
    phaseOf(task),
    `${agentLabel(task.agent, registry.nameOf(task.agent))}/${task.skill}`,
    task.owner.name,
    oneLine(pairs(task.labels) || (task.preview ?? ""), PREVIEW_CHARACTERS),
  ]);
  return table([["ID", "UPDATED", "STATE", "PHASE", "SKILL", "OWNER", "ABOUT"], ...rows]);
}

const errorOf = ({ name, message, cause }: Thrown): string =>
  `${name}: ${message}${cause ? `, caused by ${errorOf(cause)}` : ""}`;

/** A field of the result of a step whose name begins so. */
function fieldOf(item: Item, prefix: string, field: string): unknown {
  if (item.type !== "step" || !item.name.startsWith(prefix)) return undefined;
  const data = item.result?.data ?? item.result?.excerpt;
  return isObject(data) ? data[field] : undefined;
}

/** A tool's step may only record what a child has done. The tool has then run since that child was first called. */
function withTimeOfChild(item: Item, timeline: readonly Item[]): Item {
  const child = fieldOf(item, "tool:", "child");
  const call = child === undefined ? undefined : timeline.find((other) => fieldOf(other, "call ", "id") === child);
  if (item.type !== "step" || call?.type !== "step") return item;
  return { ...item, durationMs: item.durationMs + Date.parse(item.time) - Date.parse(call.time) };
}

/** What kind of thing happened, and the rest. */
function eventOf(item: Item): [string, string] {
  const error = "error" in item && item.error ? errorOf(item.error) : undefined;
  switch (item.type) {
    case "start":
      return ["received", wordsOf(item.parts)];
    case "answer":
      return ["answered", `${item.by ? `by ${item.by.name}: ` : ""}${wordsOf(item.parts)}`];
    case "status":
      return [item.paused ? "paused" : stateName(item.state), wordsOf(item.parts)];
    case "begin":
      return [item.kind, `${item.name} began${item.until ? `, until ${localTime(item.until)}` : ""}`];
    case "step":
      return ["step", error ? `${item.name} failed: ${error}` : `${item.name} finished in ${item.durationMs} ms`];
    case "result":
      return [item.kind, `${item.name} ${error ? `failed: ${error}` : "finished"}`];
    case "retry":
      return ["attempt", `${item.name} failed: ${error}`];
    case "callback":
      return ["callback", `${item.name} arrived${item.by ? ` from ${item.by}` : ""}`];
    case "drop":
      return ["dropped", item.name];
    case "accept": {
      const names = item.dropped.map(({ kind, name }) => name || kind).join(", ");
      return ["accepted", `changed code, by ${item.by}${names && `. Dropped unless kept below: ${names}`}`];
    }
    case "keep":
      return ["kept", `the result of ${item.name || "an operation"}`];
    case "patch":
      return ["patch", `${item.name} takes the ${item.patched ? "new" : "old"} path`];
    case "label":
      return ["labeled", pairs(item.labels)];
    case "log":
      return [`log ${item.level}`, `${item.message} ${item.fields ? JSON.stringify(item.fields) : ""}`];
    case "undo":
      return ["undo", `${item.name} ${UNDOS[item.outcome]}${error ? `: ${error}` : ""}`];
    case "recovery":
      return [
        "recovered",
        item.cause === "crash" ? "after its server stopped" : "from a server that was shutting down",
      ];
    case "artifact":
      return [item.restored ? "took back" : "wrote", `${item.name ?? item.artifactId}: ${item.excerpt}`];
  }
}

function historyOf(timeline: readonly Item[]): string {
  return table(
    timeline.map((item) => {
      const [kind, words] = eventOf(withTimeOfChild(item, timeline));
      return ["time" in item && item.time ? localTime(item.time) : "", kind, oneLine(words)];
    }),
  );
}

/** Indented, so that no text of a user's can pass for a heading. */
const section = (title: string, text: string | undefined): string[] =>
  text ? [`${title}:\n${printable(text)}`.replace(/\r?\n/g, "\n  ")] : [];

/** What the task has come to goes last, where a long history does not push it off the screen. */
export function describeTask(story: Story, registry: Registry): string {
  const { state, phase, endedBy, waitingFor, timeline, task, cause } = story;
  const agent = agentLabel(story.agent, registry.nameOf(story.agent));
  const facts = Object.entries({
    Task: story.id,
    State: stateName(state),
    Phase: endedBy ? `${phase} by ${ENDERS[endedBy]}` : phase,
    Agent: agent === story.agent ? agent : `${agent} (${story.agent})`,
    Skill: story.skill,
    Owner: story.owner.name,
    Context: story.contextId,
    Parent: story.parent,
    "Retry of": story.retryOf,
    "Retried as": story.retriedAs,
    Labels: pairs(story.labels),
    Crashes: story.crashes > 0 && `${story.crashes}`,
    Created: localTime(story.createdAt),
    Updated: localTime(story.updatedAt),
  }).flatMap(([name, value]) => (value ? [[name, value]] : []));
  const failed = state === "TASK_STATE_FAILED";
  const last = timeline.findLast((item) => item.type === "step");
  const said = phase === "paused" ? "" : cut(wordsOf(task.status.message?.parts), BLOCK_CHARACTERS);
  return [
    table(facts),
    ...section("History", historyOf(timeline)),
    ...section(isParked(state) ? "Question" : failed ? "Error" : "Status", said),
    ...section(
      "Failed step",
      failed && last?.error ? cut(`${last.name}: ${errorOf(last.error)}`, BLOCK_CHARACTERS) : "",
    ),
    ...section("Cause", cause),
    ...section("Waiting for", waitingFor.map(waitOf).join("\n")),
  ].join("\n\n");
}
