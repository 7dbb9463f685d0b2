// Turns the log, the model calls and the children of a task into one list.

import { isObject } from "../../src/protocol/json.js";
import { hasEnded } from "../../src/protocol/states.js";
import type { NameOf } from "../agents/agent.js";
import { path } from "../api/client.js";
import type { ModelCall, Spending, TaskSummary, TimelineItem } from "../api/shapes.js";
import { duration, exactDollars, spent, tokens } from "../ui/format.js";
import { STATE_TONES, stateLabel } from "../ui/notices.js";
import { Facts } from "../ui/page.js";
import { dataIn, type Item, type Shown, shownOf, toolInputs } from "./log-moments.js";
import { ageOf } from "./task.js";
import type { Story } from "./task-story.js";

export interface Moment extends Shown {
  key: string;
  /** When it began, in milliseconds since 1970. */
  at?: number;
  /** The item of which it shows only a beginning, and the size of what was cut. */
  cut?: { seq: number; size: number };
}

function ofCall(call: ModelCall): Moment {
  const failed = call.outcome === "failed";
  const sum = { ...call, estimated: Number(call.estimated), assumed: Number(!!call.priceAssumed), unpriced: 0 };
  const facts = {
    Model: `${call.provider}/${call.model}`,
    Outcome: call.outcome,
    Error: call.error,
    Tokens: tokens(sum),
    Cost: call.cost === null ? "price unknown" : spent({ ...sum, cost: call.cost }, exactDollars),
    Price: call.priceAssumed,
    "First token": call.firstTokenMs !== null && duration(call.firstTokenMs),
  };
  // An answer that broke off is paid for too.
  const notes = call.error ? [call.cost !== 0 && facts.Cost, call.error] : [facts.Model, facts.Tokens, facts.Cost];
  return {
    key: `call ${call.id}`,
    icon: "model",
    tone: failed ? "bad" : undefined,
    title: failed ? `${facts.Model} failed` : "Model",
    note: notes.filter(Boolean).join(" · "),
    at: Date.parse(call.startedAt),
    durationMs: call.durationMs ?? undefined,
    detail: <Facts facts={facts} />,
  };
}

function ofChild(child: TaskSummary, spending: Spending | undefined, nameOf: NameOf): Moment {
  const { id, agent, skill, state, preview } = child;
  const cost = spending && (spending.cost === 0 && spending.unpriced ? "price unknown" : spent(spending, exactDollars));
  const notes = [nameOf(agent), skill, stateLabel(state).toLowerCase(), cost, preview];
  return {
    key: `child ${id}`,
    icon: "child",
    tone: STATE_TONES[state],
    title: "Child task",
    note: <a href={path`tasks/${id}`}>{notes.filter(Boolean).join(" · ")}</a>,
    at: Date.parse(child.createdAt),
    durationMs: ageOf(child),
  };
}

/** The result of each wait whose start is among the items. A step that runs again may use a key again. */
function resultsOf(items: readonly TimelineItem[]): Map<TimelineItem, Item<"result">> {
  const open = new Map<string, TimelineItem>();
  const results = new Map<TimelineItem, Item<"result">>();
  for (const item of items) {
    if (item.type === "begin") open.set(item.key, item);
    const begin = item.type === "result" && open.get(item.key);
    if (begin && open.delete(item.key)) results.set(begin, item);
  }
  return results;
}

function cutOf(item: TimelineItem): Moment["cut"] {
  const {
    parts = [],
    result,
    data,
    error,
  } = item as Partial<
    Pick<Item<"start">, "parts"> & Pick<Item<"step">, "result" | "error"> & Pick<Item<"callback">, "data">
  >;
  const size = [...parts, result, data, error].reduce((sum, shown) => sum + (shown?.clipped ?? 0), 0);
  return size > 0 ? { seq: item.seq, size } : undefined;
}

const timeOf = (item: TimelineItem): number | undefined =>
  "time" in item && item.time ? Date.parse(item.time) : undefined;

/** A field of the result of a step whose name begins so. */
function fieldOf(item: TimelineItem, step: string, field: string): unknown {
  const data = item.type === "step" && item.name.startsWith(step) ? dataIn(item.result) : undefined;
  return isObject(data) ? data[field] : undefined;
}

const childCalledBy = (item: TimelineItem): unknown => fieldOf(item, "call ", "id");

export function momentsOf({ detail, timeline, children, usage }: Story, nameOf: NameOf): Moment[] {
  const { items, from } = timeline;
  const context = { ended: hasEnded(detail.state), inputs: toolInputs(items), nameOf };
  const results = resultsOf(items);
  const paired = new Set<TimelineItem>(results.values());
  // A child that asks is called again with the answer.
  const firstCalls = new Map(items.toReversed().map((item) => [childCalledBy(item), timeOf(item)]));
  const spendingOf = (child: TaskSummary): Spending | undefined => usage.children.find(({ id }) => id === child.id);
  // What the log does not hold, with the name of the step that would have caused it.
  const others = new Map([
    ...usage.calls.map((call) => [ofCall(call), call.outcome === "ok" ? "model" : undefined] as const),
    ...children.tasks
      .toReversed()
      .map((child) => [ofChild(child, spendingOf(child), nameOf), `call ${child.agent}`] as const),
  ]);

  /** The model call or the child task that an operation made. */
  function madeBy(item: TimelineItem, at: number): Moment | undefined {
    const between = (name: string, from: number, to: number): Moment[] =>
      [...others].flatMap(([other, step]) =>
        step === name && (other.at ?? 0) >= from && (other.at ?? 0) <= to ? other : [],
      );
    const child = (id: unknown): Moment | undefined => [...others.keys()].find(({ key }) => key === `child ${id}`);
    if (item.type === "begin")
      return item.kind === "call" ? between(item.name, at, Number.POSITIVE_INFINITY)[0] : undefined;
    if (item.type === "step" && item.name.startsWith("call ")) return child(childCalledBy(item));
    if (item.type === "step" && item.name === "model" && !item.error)
      return between("model", at, at + item.durationMs)[0];
    if (item.type !== "result") return undefined;
    if (item.kind === "model") return between("model", 0, at).at(-1);
    return item.kind === "spawn" ? child(item.result?.data) : undefined;
  }

  /** An operation's start, its result and what it made are one row. */
  function ofEntry(item: TimelineItem): Moment {
    const at = timeOf(item);
    const result = results.get(item);
    const own = { key: `entry ${item.seq}`, at, cut: cutOf(result ?? item), ...shownOf(result ?? item, context) };
    if (at === undefined) return own;
    if (result) return { ...own, durationMs: Date.parse(result.time) - at };
    // A tool's step may only record what a child has done, and the tool has then run since that was called.
    const worker = fieldOf(item, "tool:", "child");
    const began = worker === undefined ? undefined : firstCalls.get(worker);
    if (began !== undefined) return { ...own, at: began, durationMs: at - began + (own.durationMs ?? 0) };
    const made = madeBy(item, at);
    if (!made) return item.type === "begin" && !context.ended ? { ...own, durationMs: Date.now() - at } : own;
    others.delete(made);
    return { ...made, cut: own.cut, detail: made.detail && [made.detail, own.detail] };
  }

  const moments = items.filter((item) => !paired.has(item)).map(ofEntry);
  const since = from > 0 ? (moments.find(({ at }) => at !== undefined)?.at ?? Number.POSITIVE_INFINITY) : 0;
  for (const other of others.keys()) {
    if ((other.at ?? 0) < since) continue;
    const later = moments.findIndex(({ at }) => at !== undefined && at > (other.at ?? 0));
    moments.splice(later < 0 ? moments.length : later, 0, other);
  }
  return moments;
}
