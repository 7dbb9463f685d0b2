// The words for each item of a task's timeline.

import type { ComponentChildren } from "preact";
import { isObject } from "../../src/protocol/json.js";
import type { StoredError } from "../../src/protocol/log.js";
import { textOf } from "../../src/protocol/parts.js";
import { isParked } from "../../src/protocol/states.js";
import type { NameOf } from "../agents/agent.js";
import { path } from "../api/client.js";
import type { ShownPart, TimelineItem } from "../api/shapes.js";
import { Json } from "../parts/json.js";
import { Parts } from "../parts/parts.js";
import { duration, moment, plural } from "../ui/format.js";
import type { IconName } from "../ui/icon.js";
import { STATE_TONES, stateLabel, type Tone } from "../ui/notices.js";
import { Facts } from "../ui/page.js";
import { ErrorDetail } from "./thrown.js";

export interface Shown {
  icon: IconName;
  tone?: Tone;
  title: string;
  note?: ComponentChildren;
  durationMs?: number;
  /** Shown when the row is opened. */
  detail?: ComponentChildren;
}

export type Item<Type extends TimelineItem["type"]> = Extract<TimelineItem, { type: Type }>;

/** What the words of an item depend on, beside the item. */
interface Context {
  /** Whether the task has. */
  ended: boolean;
  /** From `toolInputs`. */
  inputs: Map<unknown, unknown>;
  nameOf: NameOf;
}

/** More characters than one line of a row can show. */
const NOTE = 400;
const UNDOS: Record<Item<"undo">["outcome"], [verb: string, tone: Tone | undefined, note?: string]> = {
  undone: ["Undid", undefined],
  failed: ["Could not undo", "bad", "will be tried again"],
  "given-up": ["Gave up undoing", "bad"],
  unknown: ["Did not undo", "warn", "the step was cut off, so its outcome is unknown"],
  blocked: ["Cannot yet undo", "warn"],
};
const CHILD_ACTIONS = new Map([
  ["result", "Got a child's result"],
  ["answer", "Answered a child"],
  ["cancel", "Canceled a child"],
  ["relay", "Watched a child's question"],
]);
const LOG_TONES: Partial<Record<Item<"log">["level"], Tone>> = { warn: "warn", error: "bad" };

/** For a one-line note, where the marks of Markdown would only be in the way. */
const unmarked = (text: string): string => text.replace(/\*\*|^#+ /gm, "");

const joined = (...notes: (string | false | undefined)[]): string => notes.filter(Boolean).join(" · ");

const detailOf = (part: ShownPart | undefined): ComponentChildren => part && <Parts parts={[part]} />;

/** As much of it as there is. */
export const dataIn = (part: ShownPart | undefined): unknown => part?.excerpt ?? part?.data;

function ofError(error: StoredError, note?: string): Pick<Shown, "tone" | "note" | "detail"> {
  return { tone: "bad", note: joined(error.message, note), detail: <ErrorDetail error={error} /> };
}

/** What a model asked of each tool, by the id of the call. */
export function toolInputs(items: readonly TimelineItem[]): Map<unknown, unknown> {
  const said = items.flatMap((item) => {
    const result = item.type === "step" && item.name === "model" ? dataIn(item.result) : undefined;
    return isObject(result) && Array.isArray(result.content) ? result.content.filter(isObject) : [];
  });
  return new Map(said.map(({ toolCallId, input }) => [toolCallId, input]));
}

function headingOf(
  kind: Item<"begin">["kind"],
  name: string,
  { nameOf, inputs }: Context,
): Pick<Shown, "icon" | "title"> {
  switch (kind) {
    case "step":
    case "call":
      if (name === "model") return { icon: "model", title: "Model" };
      if (kind === "call") return { icon: "child", title: `Call to ${nameOf(name.replace(/^call /, ""))}` };
      return { icon: name.startsWith("tool:") ? "tool" : "step", title: name.replace(/^tool:/, "") };
    case "sleep":
      return { icon: "clock", title: "Sleep" };
    case "callback":
      return { icon: "clock", title: `Wait for ${name}` };
    case "question":
      return { icon: "question", title: inputs.has(name) ? "Question" : `Question ${name}` };
    case "spawn":
      return { icon: "child", title: `Child at ${nameOf(name)}` };
    case "child":
      return { icon: "child", title: CHILD_ACTIONS.get(name) ?? name };
    case "model":
      return { icon: "model", title: "Model" };
    case "file":
      return { icon: "file", title: "Saved a file" };
    case "history":
      return { icon: "step", title: "Read the history" };
    case "state":
      return { icon: "state", title: `State: ${name}` };
  }
}

const linkTo = (child: unknown): ComponentChildren => <a href={path`tasks/${`${child}`}`}>Its task</a>;

function ofStep({ name, durationMs, result, error }: Item<"step">, context: Context): Shown {
  const data = dataIn(result);
  const called = name.startsWith("call ") && isObject(data) && "contextId" in data ? data.id : undefined;
  const step = { ...headingOf(called ? "call" : "step", name, context), durationMs };
  if (error) return { ...step, ...ofError(error) };
  if (called) return { ...step, note: linkTo(called) };
  if (step.icon !== "tool" || !isObject(data) || typeof data.text !== "string")
    return { ...step, detail: detailOf(result) };
  const { id, ok, text } = data;
  const facts = {
    Input: context.inputs.has(id) && <Json value={context.inputs.get(id)} />,
    Output: <pre class="code json">{text}</pre>,
  };
  return {
    ...step,
    tone: ok === false ? "bad" : undefined,
    note: text.slice(0, NOTE),
    detail: <Facts facts={facts} />,
  };
}

function ofResult({ kind, name, result, error }: Item<"result">, context: Context): Shown {
  const heading = headingOf(kind, name, context);
  // The loser of a race has not gone wrong.
  if (error?.name === "AbortError") return { ...heading, note: "withdrawn" };
  if (error) return { ...heading, ...ofError(error) };
  if (kind === "spawn") return { ...heading, note: linkTo(result?.data) };
  // What a read of the history stores means something only to a replay.
  return { ...heading, detail: kind !== "history" && detailOf(result) };
}

function ofBegin({ kind, name, until }: Item<"begin">, context: Context): Shown {
  const heading = headingOf(kind, name, context);
  if (context.ended) return { ...heading, tone: "plain", note: "not finished when the task ended" };
  const waiting = until ? `until ${moment(until)}` : "waiting";
  return { ...heading, tone: "busy", note: kind === "step" || kind === "call" ? "under way" : waiting };
}

function ofStatus({ state, parts, paused, quiet }: Item<"status">): Shown {
  const detail = parts.length > 0 && <Parts parts={parts} verbatim />;
  if (paused) {
    const note = textOf(parts).replace(/^The task is paused\. /, "");
    return { icon: "pause", tone: "warn", title: "Paused", note, detail };
  }
  const note = unmarked(textOf(parts));
  if (quiet)
    return { icon: "status", title: "Progress", note: joined(note, "not sent, as a question was open"), detail };
  const tone = STATE_TONES[state] === "busy" ? undefined : STATE_TONES[state];
  const icon = isParked(state) ? "question" : tone === "good" ? "check" : tone ? "close" : "status";
  return { icon, tone, title: stateLabel(state), note, detail };
}

function ofLine({ level, message, fields, server }: Item<"log">): Shown {
  const detail = (
    <>
      <p class="verbatim">{message}</p>
      {fields && <Json value={fields} />}
    </>
  );
  const title = server ? `Errand ${level === "info" ? "notes" : "warns"}` : level === "info" ? "Log" : `Log (${level})`;
  return { icon: "log", tone: LOG_TONES[level], title, note: message, detail };
}

export function shownOf(item: TimelineItem, context: Context): Shown {
  switch (item.type) {
    case "start":
    case "answer": {
      const title = item.type === "start" ? "Received" : item.by ? `Answered by ${item.by.name}` : "Answered";
      return { icon: "message", title, note: textOf(item.parts), detail: <Parts parts={item.parts} verbatim /> };
    }
    case "status":
      return ofStatus(item);
    case "begin":
      return ofBegin(item, context);
    case "step":
      return ofStep(item, context);
    case "result":
      return ofResult(item, context);
    case "retry": {
      const title = `${headingOf("step", item.name, context).title} failed`;
      const delay = duration(Date.parse(item.until) - Date.parse(item.time));
      return { icon: "recovery", title, ...ofError(item.error, `next attempt after ${delay}`), tone: "warn" };
    }
    case "callback": {
      const note = item.by === undefined ? "through its URL" : `from ${item.by}`;
      return { icon: "callback", title: `Callback ${item.name}`, note, detail: detailOf(item.data) };
    }
    case "drop":
      return { icon: "question", title: "Question replaced", note: joined(item.name, "the code asks it in new words") };
    case "accept": {
      const names = item.dropped.map(({ kind, name, undo }) => `${name || kind}${undo ? " and its undo" : ""}`);
      const note = joined(`by ${item.by}`, names.length > 0 && `dropped unless kept below: ${names.join(", ")}`);
      return { icon: "tool", title: "Changes accepted", note, detail: item.reason, tone: "warn" };
    }
    case "keep":
      return { icon: "tool", title: `Kept the result of ${item.name || "an operation"}` };
    case "patch":
      return { icon: "tool", title: `Patch ${item.name}`, note: `takes the ${item.patched ? "new" : "old"} path` };
    case "label": {
      const pairs = Object.entries(item.labels);
      const notes = pairs.map(([name, value]) => (value === null ? `${name} removed` : `${name}: ${value}`));
      return { icon: "label", title: "Labeled", note: joined(...notes) };
    }
    case "log":
      return ofLine(item);
    case "undo": {
      const [verb, tone, note] = UNDOS[item.outcome];
      return { icon: "undo", title: `${verb} ${item.name}`, note, ...(item.error && ofError(item.error, note)), tone };
    }
    case "recovery": {
      const note = item.cause === "crash" ? "after its server stopped" : "from a server that was shutting down";
      return { icon: "recovery", tone: "warn", title: "Recovered", note };
    }
    case "artifact": {
      const title = `${item.restored ? "Took back part of" : "Wrote"} ${item.name ?? "an artifact"}`;
      const note = joined(item.chunks > 1 && plural(item.chunks, "chunk"), unmarked(item.excerpt));
      return { icon: "file", title, note };
    }
  }
}
