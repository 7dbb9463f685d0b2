import type { Entry, LogPage } from "../../protocol/log.js";
import { textOf } from "../../protocol/parts.js";
import { Clipper } from "./clipping.js";
import type { TimelineItem, TimelinePage } from "./task-shapes.js";

const EXCERPT = 240;
const RESULT_CHARACTERS = 16_000;
/** One request reads no more than this, however few items it folds into. */
const MOST_ENTRIES = 50_000;

function itemOf(entry: Entry, seq: number, clipper: Clipper): TimelineItem {
  switch (entry.type) {
    case "start":
      return { seq, type: "start", time: entry.timestamp, parts: clipper.message(entry.message).parts };
    case "answer":
      return { seq, type: "answer", parts: clipper.message(entry.message).parts };
    case "status": {
      const { state, timestamp, message } = entry.status;
      return { seq, type: "status", time: timestamp, state, parts: message ? clipper.message(message).parts : [] };
    }
    case "step": {
      const { name, started, ended } = entry;
      const error = entry.error && { ...entry.error, message: entry.error.message.slice(0, RESULT_CHARACTERS) };
      const result = entry.result === undefined ? undefined : clipper.part({ data: entry.result });
      return {
        seq,
        type: "step",
        time: new Date(started).toISOString(),
        name,
        durationMs: ended - started,
        result,
        error,
      };
    }
    case "recovery":
      return { seq, type: "recovery", time: entry.timestamp, cause: entry.cause };
    case "artifact": {
      const { artifact, append = false, restored = false } = entry;
      const { artifactId, name, parts } = artifact;
      const excerpt = textOf(parts).slice(0, EXCERPT);
      return { seq, type: "artifact", artifactId, name, append, restored, chunks: 1, excerpt };
    }
  }
}

/** Up to `limit` items after the entry numbered `after`. `read` gives the entries that follow a number. */
export async function readTimeline(
  read: (afterSeq: number) => Promise<LogPage | undefined>,
  after: number,
  limit: number,
): Promise<TimelinePage> {
  const clipper = new Clipper({ text: RESULT_CHARACTERS, file: 0 }, limit * RESULT_CHARACTERS);
  const items: TimelineItem[] = [];
  let lastSeq = after;
  for (let page = await read(after); page?.entries.length; page = await read(lastSeq)) {
    for (const entry of page.entries.slice(lastSeq + 1 - page.seq)) {
      if (lastSeq - after === MOST_ENTRIES) return { items, lastSeq, more: true };
      const item = itemOf(entry, lastSeq + 1, clipper);
      const run = items.at(-1);
      if (run?.type === "artifact" && item.type === "artifact" && item.append && item.artifactId === run.artifactId) {
        run.chunks += 1;
        if (run.excerpt.length < EXCERPT) run.excerpt = (run.excerpt + item.excerpt).slice(0, EXCERPT);
      } else if (items.length === limit) {
        return { items, lastSeq, more: true };
      } else {
        items.push(item);
      }
      lastSeq += 1;
    }
  }
  return { items, lastSeq, more: false };
}
