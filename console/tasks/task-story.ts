import { useRef, useState } from "preact/hooks";
import { type Client, path, withQuery } from "../api/client.js";
import { type Resource, usePolled } from "../api/resource.js";
import type { TaskDetail, TaskPage, TaskUsage, TimelineItem, TimelinePage, Webhook } from "../api/shapes.js";
import { useSession } from "../shell/session.js";

const EVERY_MS = 1000;
/** A task that is over may still be retried or deleted, and its webhooks sent again. */
const OVER_EVERY_MS = 5000;
const PAGE_SIZE = 500;
/** Of a longer log only this many entries are read at first, the newest. Each request of the reader doubles that. */
const FIRST_ENTRIES = 2000;

/** The items of the entries after number `from`, up to the log's end at `lastSeq`. */
interface Timeline {
  items: TimelineItem[];
  from: number;
  lastSeq: number;
  /** How many entries had been asked for. */
  reach: number;
}

/** All that is known of one task. */
export interface Story {
  detail: TaskDetail;
  timeline: Timeline;
  children: TaskPage;
  webhooks: Webhook[];
  usage: TaskUsage;
}

/** Gives the items as one page would have: a step's result replaces its start, and a run of chunks is whole. */
function extend(known: readonly TimelineItem[], added: readonly TimelineItem[]): TimelineItem[] {
  const finished = new Set(added.flatMap((item) => (item.type === "step" ? item.key : [])));
  const items: TimelineItem[] = [];
  for (const item of [...known.filter((one) => one.type !== "begin" || !finished.has(one.key)), ...added]) {
    const run = items.at(-1);
    if (run?.type === "artifact" && item.type === "artifact" && item.append && item.artifactId === run.artifactId) {
      const excerpt = (run.excerpt + item.excerpt).slice(0, 240);
      items[items.length - 1] = { ...run, chunks: run.chunks + item.chunks, excerpt };
    } else items.push(item);
  }
  return items;
}

/** What may change without a new entry in the log. */
const unloggedStateOf = ({ phase, waitingFor, retriedAs }: TimelinePage | TaskDetail): string =>
  JSON.stringify([phase, waitingFor, retriedAs]);

async function catchUp(
  client: Client,
  id: string,
  known: Story | undefined,
  reach: number,
  signal: AbortSignal,
): Promise<Story> {
  const get = <Result>(route: string): Promise<Result> => client.get<Result>(route, signal);
  const pageAfter = (after: number): Promise<TimelinePage> =>
    get(withQuery(path`/tasks/${id}/timeline`, { after, pageSize: PAGE_SIZE }));
  const goesOn = known?.timeline.reach === reach;
  let { items, from, lastSeq } = goesOn ? known.timeline : { items: [], from: 0, lastSeq: 0 };
  let page = await pageAfter(lastSeq);
  // The whole output comes with the detail, so it is asked for only when there is something new.
  const same = goesOn && page.lastSeq === lastSeq && unloggedStateOf(page) === unloggedStateOf(known.detail);
  const detail = same && lastSeq <= known.detail.seq ? known.detail : await get<TaskDetail>(path`/tasks/${id}`);
  if (page.more && detail.seq - page.lastSeq > reach) {
    [items, from] = [[], detail.seq - reach];
    page = await pageAfter(from);
  }
  items = extend(items, page.items);
  while (page.more && page.lastSeq < detail.seq) {
    page = await pageAfter(page.lastSeq);
    items = extend(items, page.items);
  }

  const [children, { webhooks }, usage] = await Promise.all([
    get<TaskPage>(withQuery("/tasks", { parent: id })),
    get<{ webhooks: Webhook[] }>(withQuery("/webhooks", { taskId: id })),
    get<TaskUsage>(withQuery("/usage/calls", { taskId: id })),
  ]);
  return { detail, timeline: { items, from, lastSeq: page.lastSeq, reach }, children, webhooks, usage };
}

function isOver({ detail, timeline, webhooks, children }: Story): boolean {
  return (
    [detail, ...children.tasks].every(({ phase }) => phase === "ended") &&
    detail.waitingFor.length === 0 &&
    timeline.lastSeq >= detail.seq &&
    webhooks.every(({ pending }) => pending === 0)
  );
}

/** Follows a task, and less closely once it is over. */
export function useStory(id: string): Resource<Story> & { loadEarlier(): void } {
  const { client } = useSession();
  const [reach, setReach] = useState(FIRST_ENTRIES);
  const known = useRef<Story | undefined>(undefined);
  const everyMs = known.current && isOver(known.current) ? OVER_EVERY_MS : EVERY_MS;
  const story = usePolled(id, (signal) => catchUp(client, id, known.current, reach, signal), everyMs, client.events);
  known.current = story.data;
  return {
    ...story,
    loadEarlier() {
      const { from = 0, lastSeq = 0 } = story.data?.timeline ?? {};
      setReach(Math.max(reach, lastSeq - from) * 2);
      story.reload();
    },
  };
}
