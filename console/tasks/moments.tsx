// Turns the log, the model calls, the children and the deliveries of a task into one list.

import type { ComponentChildren } from "preact";
import { isObject } from "../../src/protocol/json.js";
import { textOf } from "../../src/protocol/parts.js";
import { isParked } from "../../src/protocol/states.js";
import { path } from "../api/client.js";
import type { Delivery, ModelCall, TaskSummary, TimelineItem } from "../api/shapes.js";
import { Parts } from "../parts/parts.js";
import { count, dollars, duration, moment, plural } from "../ui/format.js";
import type { IconName } from "../ui/icon.js";
import { STATE_TONES, stateLabel, type Tone } from "../ui/notices.js";
import { Facts } from "../ui/page.js";
import type { Story } from "./task-story.js";
import { ageOf } from "./tasks-view.js";

export interface Moment {
  key: string;
  icon: IconName;
  tone?: Tone;
  title: string;
  note?: ComponentChildren;
  /** When it began, in milliseconds since 1970. */
  at?: number;
  durationMs?: number;
  /** Shown when the row is opened. */
  detail?: ComponentChildren;
  /** A delivery that can be sent again. */
  resend?: number;
}

type Step = Extract<TimelineItem, { type: "step" }>;

const tokensOf = ({ inputTokens, outputTokens, estimated }: ModelCall): string =>
  `${estimated ? "about " : ""}${count(inputTokens)} in, ${count(outputTokens)} out`;

const callNote = (call: ModelCall): string =>
  call.error ?? `${call.provider}/${call.model} · ${tokensOf(call)} · ${dollars(call.cost)}`;

function ofStep({ name, durationMs, result, error }: Step, call: ModelCall | undefined): Omit<Moment, "key"> {
  const detail = error ? (
    <pre class="code">{`${error.name}: ${error.message}`}</pre>
  ) : (
    result && <Parts parts={[result]} />
  );
  const step = { durationMs, detail, note: error?.message, tone: error && ("bad" as const) };
  if (name === "model") return { ...step, icon: "model", title: "Model", note: step.note ?? (call && callNote(call)) };
  if (!name.startsWith("tool:")) return { ...step, icon: "step", title: name };
  const { ok, text } = isObject(result?.data) ? result.data : { ok: true, text: undefined };
  const tone = ok === false ? "bad" : step.tone;
  return { ...step, icon: "tool", title: name.slice("tool:".length), tone, note: step.note ?? `${text ?? ""}` };
}

function ofItem(item: TimelineItem, call: ModelCall | undefined): Omit<Moment, "key"> {
  switch (item.type) {
    case "start":
    case "answer": {
      const title = item.type === "start" ? "Received" : "Answered";
      return { icon: "message", title, note: textOf(item.parts), detail: <Parts parts={item.parts} verbatim /> };
    }
    case "status": {
      const { state, parts } = item;
      const detail = parts.length > 0 && <Parts parts={parts} verbatim />;
      const tone = STATE_TONES[state] === "busy" ? undefined : STATE_TONES[state];
      const icon = isParked(state) ? "question" : tone === "good" ? "check" : tone ? "close" : "status";
      return { icon, tone, title: stateLabel(state), note: textOf(parts), detail };
    }
    case "step":
      return ofStep(item, call);
    case "recovery": {
      const note = item.cause === "crash" ? "after its server stopped" : "from a server that was shutting down";
      return { icon: "recovery", tone: "warn", title: "Recovered", note };
    }
    case "artifact": {
      const title = `${item.restored ? "Took back part of" : "Wrote"} ${item.name ?? "an artifact"}`;
      return {
        icon: "file",
        title,
        note: [item.chunks > 1 && plural(item.chunks, "chunk"), item.excerpt].filter(Boolean).join(" · "),
      };
    }
  }
}

function ofCall(call: ModelCall): Moment {
  const failed = call.outcome === "failed";
  const facts = {
    Model: `${call.provider}/${call.model}`,
    Outcome: call.outcome,
    Error: call.error,
    Tokens: tokensOf(call),
    Cost: dollars(call.cost),
    "First token": call.firstTokenMs !== null && duration(call.firstTokenMs),
  };
  return {
    key: `call ${call.id}`,
    icon: "model",
    tone: failed ? "bad" : undefined,
    title: failed ? `${facts.Model} failed` : "Model",
    note: callNote(call),
    at: Date.parse(call.startedAt),
    durationMs: call.durationMs ?? undefined,
    detail: <Facts facts={facts} />,
  };
}

function ofChild(child: TaskSummary): Moment {
  return {
    key: `child ${child.id}`,
    icon: "child",
    tone: STATE_TONES[child.state],
    title: "Child task",
    note: (
      <a href={path`tasks/${child.id}`}>
        {child.skill}, {stateLabel(child.state).toLowerCase()}: {child.preview}
      </a>
    ),
    at: Date.parse(child.createdAt),
    durationMs: ageOf(child),
  };
}

function ofDelivery({ id, url, state, attempts, lastError, nextAttemptAt }: Delivery): Moment {
  const facts = {
    To: url,
    Attempts: `${attempts}`,
    Error: lastError,
    "Next try": nextAttemptAt && moment(nextAttemptAt),
  };
  return {
    key: `delivery ${id}`,
    icon: "webhook",
    tone: state === "delivered" ? undefined : state === "failed" ? "bad" : "warn",
    title: `Webhook ${state}`,
    note: state === "delivered" ? url : (lastError ?? url),
    detail: <Facts facts={facts} />,
    resend: state === "failed" ? id : undefined,
  };
}

export function momentsOf({ timeline, children, deliveries, calls }: Story): Moment[] {
  const moments: Moment[] = [];
  const loose = new Set(calls);
  for (const [index, item] of timeline.items.entries()) {
    const at = "time" in item && item.time ? Date.parse(item.time) : undefined;
    // A model step and the call that it made are one row. Calls that failed before that one keep their own.
    const call =
      item.type === "step" && item.name === "model" && !item.error
        ? [...loose].find(({ outcome, startedAt }) => outcome === "ok" && Date.parse(startedAt) >= (at ?? 0))
        : undefined;
    if (call) loose.delete(call);
    moments.push({
      key: `entry ${item.seq}`,
      at: call ? Date.parse(call.startedAt) : at,
      ...ofItem(item, call),
      ...(call?.durationMs && { durationMs: call.durationMs }),
    });
    const end = timeline.items[index + 1]?.seq ?? timeline.lastSeq + 1;
    moments.push(...deliveries.filter(({ seq }) => seq >= item.seq && seq < end).map(ofDelivery));
  }
  for (const other of [...[...loose].map(ofCall), ...children.tasks.toReversed().map(ofChild)]) {
    const later = moments.findIndex(({ at }) => at !== undefined && at > (other.at ?? 0));
    if (later >= 0) moments.splice(later, 0, other);
    else if (!timeline.more) moments.push(other);
  }
  return moments;
}
