import { type MemoryBudget, REQUEST_WAIT_MS } from "../../capacity/memory-budget.js";
import { ReaderMemory } from "../../capacity/reader-memory.js";
import type { Database } from "../../db/database.js";
import type { ReplyShape } from "../../protocol/address.js";
import { invalidField, taskNotFound } from "../../protocol/errors.js";
import { type Outgoing, outweighs, type Room } from "../../protocol/lazy.js";
import type { Entry, LogPage } from "../../protocol/log.js";
import type { ListTasksRequest, ListTasksResponse, Task } from "../../protocol/types.js";
import { HeldLogs } from "./held-logs.js";
import { findIdempotentRequest } from "./idempotency.js";
import { GroupRead, measureMessages, type Opening, readMessages, readPage, StoredLog } from "./task-log.js";
import { countTasks, findAskingTasks, findTask, listTasks, type Position } from "./task-queries.js";
import type { Scope, TaskRow } from "./task-row.js";
import { LIGHT_BYTES, TaskView } from "./task-view.js";
import { taskIn } from "./whole-reply.js";

const DEFAULT_PAGE_SIZE = 50;
/** A page ends early once it holds this much. */
const PAGE_BYTES = 16 * 1024 * 1024;

const tokenOf = ({ updated, id }: Position): string => Buffer.from(`${updated} ${id}`).toString("base64url");

function positionOf(token: string): Position {
  const [, updated, id] = /^(\d{1,15}) ([\w-]+)$/.exec(Buffer.from(token, "base64url").toString()) ?? [];
  if (!id) throw invalidField("pageToken", "Expected the nextPageToken of an earlier page");
  return { updated: Number(updated), id };
}

/** PostgreSQL refuses to look for a NUL or a lone surrogate, which would fail every read in the same statement. */
const isId = (id: string): boolean => /^[\w-]+$/.test(id);

function owned<Found extends Scope>(scope: Scope | undefined, id: string, task: Found | undefined): Found {
  if (!task || (scope && (task.agent !== scope.agent || task.owner !== scope.owner))) throw taskNotFound(id);
  if (scope?.skill !== undefined && task.skill !== scope.skill) throw taskNotFound(id);
  if (scope?.notSkills?.includes(task.skill as string)) throw taskNotFound(id);
  return task;
}

const withoutArtifacts = ({ artifacts: _, ...task }: Outgoing<Task>): Outgoing<Task> => task;

/** Reads stored tasks. Without a scope it reads anyone's; with one, another's task looks like no task. */
export class TaskReader {
  readonly held: HeldLogs;
  readonly #reads: GroupRead;

  constructor(
    private readonly db: Database,
    private readonly memory: MemoryBudget,
  ) {
    this.held = new HeldLogs(db);
    this.#reads = new GroupRead(db);
  }

  async row(scope: Scope | undefined, id: string): Promise<TaskRow> {
    return owned(scope, id, isId(id) ? await findTask(this.db, id) : undefined);
  }

  /** The task as it stands, to be sent out. */
  async view(scope: Scope | undefined, id: string): Promise<TaskView> {
    return this.viewAt(owned(scope, id, isId(id) ? await this.#reads.open(id) : undefined));
  }

  /** The task up to the entry that `opening` counts. */
  async viewAt(
    { id, context, owner, seq, output = 0, page }: Omit<Opening, "page"> & { page?: LogPage },
    keep?: number,
  ): Promise<TaskView> {
    const log = this.logOf(id);
    const view = new TaskView(log, context, keep);
    if (output > (keep ?? LIGHT_BYTES)) view.skipOutput();
    if (page) view.addPage(page);
    if (view.seq < seq) await this.withRoom(owner, (room) => view.readUpTo(seq, room));
    return view;
  }

  /** All the entries that `row` counts, if they are few and small. */
  async shortLog({ id, owner, seq }: TaskRow): Promise<Entry[] | undefined> {
    const entries = (await this.withRoom(owner, (room) => this.log(id, 0, room)))?.entries ?? [];
    return entries.length < seq || outweighs(entries, LIGHT_BYTES) ? undefined : entries.slice(0, seq);
  }

  logOf(id: string): StoredLog {
    return new StoredLog(this.db, id);
  }

  /** Lets a read draw on the memory budget until it is done. */
  withRoom<Result>(owner: string, read: (room: Room) => Promise<Result>): Promise<Result> {
    return new ReaderMemory(this.memory, owner, REQUEST_WAIT_MS).during(read);
  }

  /** Some of the entries after number `after`. */
  log(id: string, after: number, room?: Room): Promise<LogPage | undefined> {
    return readPage(this.db, id, after, undefined, room);
  }

  /** Visits the entries that `row` counts, which is a whole number of commits. */
  async scan(row: Pick<TaskRow, "id" | "seq">, visit: (entry: Entry) => void): Promise<void> {
    let page = await readPage(this.db, row.id, 0);
    for (let seq = 0; page; page = await readPage(this.db, row.id, seq, page.nextRows)) {
      for (const entry of page.entries) if (seq++ < row.seq) visit(entry);
      if (seq >= row.seq) return;
      // A long log must not hold up other callers.
      await new Promise(setImmediate);
    }
    throw taskNotFound(row.id);
  }

  async list(scope: Scope, request: ListTasksRequest, shape?: ReplyShape): Promise<Outgoing<ListTasksResponse>> {
    const { contextId, status, statusTimestampAfter, pageToken, historyLength, includeArtifacts } = request;
    const pageSize = request.pageSize || DEFAULT_PAGE_SIZE;
    const after = pageToken ? positionOf(pageToken) : undefined;
    if (contextId?.includes("\0")) return { tasks: [], nextPageToken: "", pageSize, totalSize: 0 };
    const since = statusTimestampAfter ? Date.parse(statusTimestampAfter) : undefined;
    const filter = { ...scope, context: contextId || undefined, state: status, since };
    const [found, totalSize] = await Promise.all([
      listTasks(this.db, filter, after, pageSize + 1),
      countTasks(this.db, filter),
    ]);
    // In that shape, output may be part of a status message.
    const withOutput = includeArtifacts || shape === "whole";
    const { rows, bytes } = await this.#fitting(found.slice(0, pageSize), withOutput);
    const keep = bytes > LIGHT_BYTES ? LIGHT_BYTES / rows.length : undefined;
    const views = await (withOutput ? this.#whole(rows, keep) : this.#withoutOutput(rows, keep));
    const tasks = views
      .map((view) => taskIn(shape, view, historyLength))
      .map((task) => (includeArtifacts ? { artifacts: [], ...task } : withoutArtifacts(task)));
    const last = rows.length < found.length ? rows.at(-1) : undefined;
    return { tasks, nextPageToken: last ? tokenOf(last) : "", pageSize, totalSize };
  }

  /** The rows that fit a page, and roughly the size of their tasks. */
  async #fitting(
    all: readonly TaskRow[],
    withOutput: boolean | undefined,
  ): Promise<{ rows: TaskRow[]; bytes: number }> {
    const ids = all.map((row) => row.id);
    const messages = await measureMessages(this.db, ids);
    let bytes = 0;
    const rows = all.filter((row) => {
      if (bytes > PAGE_BYTES) return false;
      // Not their sum, since messages and output may share the rows of the log.
      bytes += Math.max(messages.get(row.id) ?? 0, withOutput ? row.output : 0);
      return true;
    });
    return { rows, bytes };
  }

  /** On a large page, each task keeps only its share in memory. */
  async #whole(rows: readonly TaskRow[], keep: number | undefined): Promise<TaskView[]> {
    const views: TaskView[] = [];
    for (const row of rows) views.push(await this.viewAt(row, keep));
    return views;
  }

  async #withoutOutput(rows: readonly TaskRow[], keep: number | undefined): Promise<TaskView[]> {
    // A small page is read in one statement, which does not number the entries. So nothing of it may be left in the log.
    const viewOf = ({ id, context }: TaskRow): TaskView =>
      new TaskView(this.logOf(id), context, keep ?? Number.MAX_VALUE);
    const views = new Map(rows.map((row) => [row.id, viewOf(row)]));
    if (keep) {
      for (const { id, owner, seq } of rows)
        await this.withRoom(owner, async (room) => views.get(id)?.readTalkUpTo(seq, room));
      return [...views.values()];
    }
    for (const { task, entries } of await readMessages(this.db, [...views.keys()])) {
      for (const entry of JSON.parse(entries) as Entry[]) if (entry.type !== "artifact") views.get(task)?.add(entry);
    }
    return [...views.values()];
  }

  /** Whether any of a task's messages and statuses passes the test. */
  said({ id, owner }: TaskRow, test: (entry: Entry) => boolean): Promise<boolean> {
    return this.withRoom(owner, async (room) => {
      for await (const { entries } of this.logOf(id).talk([0, Number.MAX_SAFE_INTEGER], room)) {
        if (entries.some(test)) return true;
      }
      return false;
    });
  }

  /** The tasks of a context that wait for their caller's answer. */
  asking(scope: Scope, contextId: string): Promise<TaskRow[]> {
    return findAskingTasks(this.db, scope, contextId);
  }

  /** The task that took an answer with this idempotency key. */
  async answeredUnder(scope: Scope, keyDigest: string): Promise<TaskRow | undefined> {
    const first = await findIdempotentRequest(this.db, keyDigest);
    return first && first.seq > 1 ? this.row(scope, first.task) : undefined;
  }

  /** Those of the tasks that exist, whoever's they are. */
  async named(ids: readonly string[]): Promise<TaskRow[]> {
    const rows: TaskRow[] = [];
    for (const id of new Set(ids.filter(isId))) {
      const row = await findTask(this.db, id);
      if (row) rows.push(row);
    }
    return rows;
  }

  async labels(id: string): Promise<Record<string, string>> {
    const select = "SELECT name, value FROM task_labels WHERE task = ? ORDER BY name";
    const rows = await this.db.all<{ name: string; value: string }>(select, [id]);
    return Object.fromEntries(rows.map(({ name, value }) => [name, value]));
  }
}
