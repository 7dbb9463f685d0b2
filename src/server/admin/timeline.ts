import { isoTime } from "../../protocol/json.js";
import type { BeginEntry, Entry, LogPage, OperationName, StoredError } from "../../protocol/log.js";
import { textOf } from "../../protocol/parts.js";
import { beginningOf, Clipper } from "./clipping.js";
import type { ShownError, ShownPart, TimelineItem, TimelinePage } from "./shapes.js";

const EXCERPT = 240;
const RESULT_CHARACTERS = 16_000;
/** One request reads no more than this, however few items it folds into. */
const MOST_ENTRIES = 50_000;

function clipError(error: StoredError, most: number): ShownError {
  const { name, message, fields = {} } = error;
  const fit = JSON.stringify(fields).length <= most;
  const cause = error.cause && clipError(error.cause, most);
  const errors = error.errors?.map((inner) => clipError(inner, most));
  const whole = fit && message.length <= most && ![cause, ...(errors ?? [])].some((inner) => inner?.clipped);
  return {
    name,
    message: beginningOf(message, most),
    fields: fit && Object.keys(fields).length > 0 ? fields : undefined,
    cause,
    errors,
    clipped: whole ? undefined : JSON.stringify(error).length,
  };
}

type Operation = OperationName & { time: number };

/** What every item about an operation says. */
function about({ key, name, time }: Operation, seq: number): OperationName & { seq: number; time: string } {
  return { seq, time: isoTime(time), key, name };
}

function beginItem(entry: BeginEntry, seq: number): TimelineItem {
  return { ...about(entry, seq), type: "begin", kind: entry.kind, until: isoTime(entry.until) };
}

/** Leaves out what only a replay needs, and what another item says already. */
function itemOf(entry: Entry, seq: number, clipper: Clipper): TimelineItem | undefined {
  const shown = (data: unknown): ShownPart | undefined => (data === undefined ? undefined : clipper.part({ data }));
  const error = "error" in entry && entry.error ? clipError(entry.error, clipper.limits.text) : undefined;
  switch (entry.type) {
    case "start":
      return { seq, type: "start", time: entry.timestamp, parts: clipper.message(entry.message).parts };
    case "answer": {
      const { time, by, message } = entry;
      return { seq, type: "answer", time: isoTime(time), by, parts: clipper.message(message).parts };
    }
    case "status": {
      const { status, paused, quiet } = entry;
      if (quiet && !status.message) return undefined;
      const parts = status.message ? clipper.message(status.message).parts : [];
      return { seq, type: "status", time: status.timestamp, state: status.state, parts, paused, quiet };
    }
    case "begin":
      return entry.kind === "sleep" || entry.kind === "callback" ? beginItem(entry, seq) : undefined;
    case "step": {
      const { key, name, started, ended, result } = entry;
      const durationMs = ended - started;
      return { seq, type: "step", time: isoTime(started), key, name, durationMs, result: shown(result), error };
    }
    case "result":
      if (entry.arrival !== undefined && entry.kind === "question") return undefined;
      return { ...about(entry, seq), type: "result", kind: entry.kind, result: shown(entry.result), error };
    case "retry":
      return { ...about(entry, seq), type: "retry", error: error as ShownError, until: isoTime(entry.until) };
    case "callback": {
      const { time, name, by, data } = entry;
      return { seq, type: "callback", time: isoTime(time), name, by, data: shown(data) };
    }
    case "drop":
      return { seq, type: "drop", time: isoTime(entry.time), name: entry.name };
    case "accept": {
      const { time, by, reason, dropped } = entry;
      return { seq, type: "accept", time: isoTime(time), by, reason, dropped };
    }
    case "keep":
      return { ...about(entry, seq), type: "keep" };
    case "patch":
      return { seq, type: "patch", time: isoTime(entry.time), name: entry.name, patched: entry.patched };
    case "label":
      return { seq, type: "label", time: isoTime(entry.time), labels: entry.labels };
    case "line": {
      const { level, message, fields, server = false } = entry;
      return { seq, type: "log", time: isoTime(entry.time), level, message, fields, server };
    }
    case "inherit": {
      const message = `${entry.by} made this task as the retry of task ${entry.from}. It keeps what comes before this line, and its handler runs again from the top.`;
      return { seq, type: "log", time: isoTime(entry.time), level: "info", message, server: true };
    }
    case "undo":
      return { ...about(entry, seq), type: "undo", outcome: entry.outcome, error };
    case "recovery":
      return { seq, type: "recovery", time: entry.timestamp, cause: entry.cause };
    case "artifact": {
      const { artifact, append = false, restored = false } = entry;
      const { artifactId, name, parts } = artifact;
      const excerpt = beginningOf(textOf(parts), EXCERPT);
      return { seq, type: "artifact", artifactId, name, append, restored, chunks: 1, excerpt };
    }
    default:
      return undefined;
  }
}

/** The item of one entry, with nothing cut. */
export function wholeItemOf(entry: Entry, seq: number): TimelineItem | undefined {
  return itemOf(entry, seq, new Clipper({ text: Infinity, file: Infinity }, Infinity));
}

/** Up to `limit` items after the entry numbered `after`. `read` gives the entries that follow a number. */
export async function readTimeline(
  read: (afterSeq: number) => Promise<LogPage | undefined>,
  after: number,
  limit: number,
): Promise<Pick<TimelinePage, "items" | "lastSeq" | "more">> {
  const clipper = new Clipper({ text: RESULT_CHARACTERS, file: 0 }, limit * RESULT_CHARACTERS);
  const items: TimelineItem[] = [];
  /** A step's start is shown only while the log has no result of it. */
  const unfinished = new Map<string, TimelineItem>();
  let lastSeq = after;
  for (let page = await read(after); page?.entries.length; page = await read(lastSeq)) {
    for (const entry of page.entries.slice(lastSeq + 1 - page.seq)) {
      if (lastSeq - after === MOST_ENTRIES) return { items, lastSeq, more: true };
      const item = itemOf(entry, lastSeq + 1, clipper);
      const run = items.at(-1);
      if (run?.type === "artifact" && item?.type === "artifact" && item.append && item.artifactId === run.artifactId) {
        run.chunks += 1;
        if (run.excerpt.length < EXCERPT) run.excerpt = (run.excerpt + item.excerpt).slice(0, EXCERPT);
      } else if (item && items.length === limit) {
        return { items, lastSeq, more: true };
      } else if (item) items.push(item);
      lastSeq += 1;
      if (entry.type === "step") unfinished.delete(entry.key);
      else if (entry.type === "begin" && (entry.kind === "step" || entry.kind === "call")) {
        unfinished.set(entry.key, beginItem(entry, lastSeq));
      }
    }
    // A long log must not hold up other callers.
    await new Promise(setImmediate);
  }
  items.push(...[...unfinished.values()].slice(0, limit - items.length));
  return { items: items.sort((a, b) => a.seq - b.seq), lastSeq, more: false };
}
