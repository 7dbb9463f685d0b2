// What an operator is told of stored tasks, by the API and by the command line alike.

import { searchTasks, type TaskFilter } from "../../engine/store/task-search.js";
import { detailsOf, type TaskRow } from "../../engine/types.js";
import type { Act } from "../../protocol/audit.js";
import { A2AError } from "../../protocol/errors.js";
import { isoTime } from "../../protocol/json.js";
import { isLoaded, Lazy, loadWhole, type Outgoing } from "../../protocol/lazy.js";
import { reader } from "../../protocol/requests.js";
import type { Task } from "../../protocol/types.js";
import type { ServerContext } from "../context.js";
import { Clipper } from "./clipping.js";
import { Previews } from "./previews.js";
import {
  type TaskDetail,
  type TaskPage,
  type TaskSummary,
  type TimelineItem,
  type TimelinePage,
  taskDetail,
} from "./shapes.js";
import { type Filter, type ListQuery, listQuery, toSearch } from "./task-filter.js";
import { readTimeline, wholeItemOf } from "./timeline.js";

const SHOWN = { text: 200_000, file: 8_000_000 };
const SHOWN_IN_ALL = 16_000_000;
const MATCHES_AT_ONCE = 1000;
const RECENT_TASKS = 10_000;

function waitingFor(row: TaskRow): TaskSummary["waitingFor"] {
  const { waits = [], pause: reason, expiry } = detailsOf(row);
  if (row.phase === "ended") return row.undos ? [{ type: "undo", reason }] : [];
  if (row.phase === "paused") return [{ type: "code", reason, until: isoTime(expiry?.at) }];
  const open = waits.map((wait) => ({ ...wait, until: isoTime(wait.until) }));
  // It is held back after a crash.
  if (row.phase === "waiting" && open.length === 0) return [{ type: "slot", until: isoTime(row.due ?? undefined) }];
  return row.phase === "ready" ? [{ type: "slot" }] : open;
}

const withoutTask = taskDetail.omit({ task: true });

/** Its `task` may be lazy. */
type OutgoingDetail = Omit<TaskDetail, "task"> & { task: unknown };

type Match = Pick<TaskRow, "id" | "state" | "phase" | "parent"> & { retriedAs: string | undefined };

export const readingOf = ({ id, owner }: Pick<TaskRow, "id" | "owner">): Act => ({
  action: "task.read",
  target: id,
  owner,
});

/** Callers and tasks choose contexts' ids and labels, so those stay out. So do times, which move if they are relative. */
function listingOf({ agent, skill, state, phase, owner, parent }: Filter): Act {
  const [one, ...others] = [owner ?? []].flat();
  const details = { agent, skill, state, phase, parent, owners: others.length > 0 ? owner : undefined };
  return { action: "task.list", owner: others.length === 0 ? one : undefined, details };
}

export class TaskFinder {
  /** Checks a query that did not come through a route. */
  readonly readQuery: (query: unknown) => ListQuery = reader(listQuery);

  readonly #previews: Previews;

  constructor(private readonly context: Pick<ServerContext, "db" | "engine" | "access">) {
    this.#previews = new Previews(context.db, context.engine.tasks);
  }

  async #summarize(row: TaskRow): Promise<TaskSummary> {
    const { engine, access } = this.context;
    const { id, agent, skill, owner, parent, state, seq, crashes } = row;
    const { retryOf = null, retriedAs = null } = detailsOf(row);
    const labels = await engine.tasks.labels(id);
    return {
      id,
      agent,
      skill,
      contextId: row.context,
      owner: { id: owner, name: access.owners.nameOf(owner) },
      parent,
      retryOf,
      retriedAs,
      state,
      phase: row.phase,
      waitingFor: waitingFor(row),
      endedBy: row.ender,
      labels,
      preview: await this.#previews.of(id),
      seq,
      crashes,
      outputBytes: row.output,
      createdAt: isoTime(row.created),
      updatedAt: isoTime(row.updated),
    };
  }

  /** What names no owner stays, and matches no task. */
  async withOwnersById(query: ListQuery): Promise<ListQuery> {
    if (query.owner === undefined) return query;
    const owner: string[] = [];
    for (const typed of [query.owner].flat()) {
      const ids = await this.context.access.owners.matching(typed);
      owner.push(...(ids.length > 0 ? ids : [typed]));
    }
    return { ...query, owner: [...new Set(owner)] };
  }

  /** What the audit log is to say of a look at a task, or at a list. */
  async reading(of: string | Filter): Promise<Act> {
    return typeof of === "string" ? readingOf(await this.context.engine.tasks.row(undefined, of)) : listingOf(of);
  }

  async summary(id: string): Promise<TaskSummary> {
    return this.#summarize(await this.context.engine.tasks.row(undefined, id));
  }

  async page({ pageSize: limit, pageToken: before, ...filter }: ListQuery): Promise<TaskPage> {
    const { rows, total, next } = await searchTasks(this.context.db, { ...toSearch(filter), limit, before });
    const tasks: TaskSummary[] = [];
    // One at a time, so that a list holds one of the pool's connections and not all of them.
    for (const row of rows) tasks.push(await this.#summarize(row));
    return { tasks, totalSize: total, nextPageToken: next ? `${next.updated}.${next.id}` : "" };
  }

  /** Every task that matches, the oldest first, so a parent comes before its children. */
  async matches(filter: Filter): Promise<Match[]> {
    const found = new Map<string, Match>();
    const collect = async (search: TaskFilter): Promise<void> => {
      let before: Pick<TaskRow, "updated" | "id"> | undefined;
      do {
        const { rows, next } = await searchTasks(this.context.db, { ...search, limit: MATCHES_AT_ONCE, before });
        for (const row of rows) {
          const { id, state, phase, parent } = row;
          found.set(id, { id, state, phase, parent, retriedAs: detailsOf(row).retriedAs });
        }
        before = next;
      } while (before);
    };
    const [search, began] = [toSearch(filter), Date.now()];
    await collect(search);
    // A task that got a new status meanwhile has moved to the part of the list that had been read.
    await collect({ ...search, since: Math.max(began, search.since ?? 0) });
    return [...found.values()].sort((a, b) => (a.id < b.id ? -1 : 1));
  }

  /** The skills of the latest tasks. A command loads no skill, and so knows them only from here. */
  recentSkills(): Promise<Pick<TaskRow, "agent" | "skill">[]> {
    const recent = `SELECT agent, skill FROM tasks ORDER BY updated DESC LIMIT ${RECENT_TASKS}`;
    return this.context.db.all(`SELECT DISTINCT agent, skill FROM (${recent}) AS recent`);
  }

  async detail(id: string, { whole }: { whole: boolean }): Promise<OutgoingDetail> {
    const summary = await this.summary(id);
    const view = await this.context.engine.tasks.view(undefined, id);
    const task = view.task();
    // A new clipper each time that it is written, since one counts what it has let through.
    const clip = (): unknown => new Clipper(SHOWN, SHOWN_IN_ALL).task(task);
    const shown = whole ? task : isLoaded(task) ? clip() : new Lazy(async () => clip());
    // The log may have grown since the row was read.
    const { seq, cause, status } = view;
    const now = { state: status.state, seq, updatedAt: status.timestamp ?? summary.updatedAt };
    return { ...withoutTask.parse({ ...summary, ...now, cause, origin: view.origin ?? {} }), task: shown };
  }

  /** The detail and the whole timeline, in memory. That is for a command, which has its process to itself. */
  async story(id: string): Promise<TaskDetail & { timeline: TimelineItem[] }> {
    const { task, ...fields } = await this.detail(id, { whole: false });
    const loaded = await this.context.engine.tasks.withRoom(id, (room) =>
      loadWhole<Task>(task as Outgoing<Task>, room),
    );
    const timeline: TimelineItem[] = [];
    for (let after = 0, more = true; more; ) {
      const page = await this.timeline(id, { after, pageSize: Number.MAX_SAFE_INTEGER }, id);
      timeline.push(...page.items);
      [after, more] = [page.lastSeq, page.more];
    }
    return { ...fields, task: loaded, timeline };
  }

  /** It draws on the memory budget in the name of `caller`. */
  async timeline(id: string, page: { after: number; pageSize: number }, caller: string): Promise<TimelinePage> {
    const { tasks } = this.context.engine;
    const row = await tasks.row(undefined, id);
    const read = await tasks.withRoom(caller, (room) =>
      readTimeline((after) => tasks.log(id, after, room), page.after, page.pageSize),
    );
    return { ...read, phase: row.phase, waitingFor: waitingFor(row), retriedAs: detailsOf(row).retriedAs ?? null };
  }

  /** One item of the timeline, uncut. It is read again as it is sent, so a slow reader holds no memory. */
  async item(id: string, seq: number, caller: string): Promise<Lazy<TimelineItem | undefined>> {
    const { tasks } = this.context.engine;
    const row = await tasks.row(undefined, id);
    const item = new Lazy(async (room) => wholeItemOf(await tasks.logOf(id).entry(seq, room), seq));
    if (seq <= row.seq && (await tasks.withRoom(caller, item.load))) return item;
    throw new A2AError("NOT_FOUND", `The timeline of task ${id} has no item ${seq}.`);
  }
}
