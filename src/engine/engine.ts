// A task is an append-only log. One run at a time writes it, and no observer sees an entry before it is on disk.
// A message goes from intake.ts to run.ts, its entries through journal.ts to the store, and back through feed.ts.

import { AsyncLocalStorage } from "node:async_hooks";
import { A2AError, invalidField, taskNotFound } from "../protocol/errors.js";
import type { TaskFold } from "../protocol/fold.js";
import type { Entry } from "../protocol/log.js";
import { hasEnded, isRunning, stateName } from "../protocol/states.js";
import type { Task } from "../protocol/types.js";
import { type Change, type Commit, TASKS_TOPIC } from "../store/batch.js";
import type { Database, Effect } from "../store/database.js";
import { GroupCommit } from "../store/group-commit.js";
import { findTask } from "../store/task-queries.js";
import type { Scope, TaskRow } from "../store/task-row.js";
import { append, endFromOutside, withHooks } from "./changes.js";
import { Feed } from "./feed.js";
import { newId } from "./ids.js";
import { accept } from "./intake.js";
import { Lease } from "./lease.js";
import { reply, snapshot, TaskStream, type Waiting } from "./observe.js";
import { recover } from "./recovery.js";
import { repeat } from "./repeat.js";
import { Runs } from "./runs.js";
import type { EngineOptions, Runtime } from "./runtime.js";
import { drain, HANDOVER_TOPIC } from "./shutdown.js";
import { TaskReader } from "./task-reader.js";
import type { EventStream, NumberedEvent, Submission } from "./types.js";
import { cancelChildren, cancelOrphans, countOthers, deleteOldTasks, expireQuestions, lookAtOthers } from "./upkeep.js";

const UPKEEP_MS = 1000;

export type CommitListener = (row: TaskRow, entries: readonly Entry[]) => void;

const firstEvent = (fold: TaskFold, historyLength?: number): NumberedEvent => ({
  seq: fold.seq,
  event: { task: fold.task(historyLength) },
});

function planCancel(id: string, row: TaskRow | undefined, why: string | undefined): Change | undefined {
  if (!row) throw taskNotFound(id);
  if (row.state === "TASK_STATE_CANCELED") return undefined;
  if (!hasEnded(row.state)) return endFromOutside(row, "TASK_STATE_CANCELED", why);
  const message = `Task ${id} has ended (${stateName(row.state)}) and cannot be canceled.`;
  throw new A2AError("TASK_NOT_CANCELABLE", message, { metadata: { taskId: id } });
}

/** Where a method takes a scope, `undefined` reaches anyone's task. */
export class Engine {
  readonly tasks: TaskReader;
  /** Must be taken before the first message comes in. */
  readonly lease: Lease;
  readonly #runtime: Runtime;
  readonly #listeners: CommitListener[] = [];
  readonly #stops: (() => Promise<void>)[] = [];

  constructor(db: Database, options: EngineOptions) {
    this.tasks = new TaskReader(db);
    this.#runtime = {
      ...options,
      node: newId(),
      db,
      commits: new GroupCommit(db, options.hooks, (commit) => this.#committed(commit)),
      feed: new Feed(db),
      tasks: this.tasks,
      runs: new Runs(options.limits),
      frames: new AsyncLocalStorage(),
      stopping: false,
      stopped: false,
    };
    this.lease = new Lease(this.#runtime);
  }

  /** How many tasks this node is running. */
  get running(): number {
    return this.#runtime.runs.size;
  }

  async send(submission: Submission, waiting: Waiting): Promise<TaskFold> {
    return reply(await accept(this.#runtime, submission), waiting);
  }

  async stream(submission: Submission, historyLength?: number): Promise<EventStream> {
    const accepted = await accept(this.#runtime, submission);
    try {
      const first = firstEvent(await snapshot(accepted), historyLength);
      return new TaskStream(accepted.cursor, accepted.contextId, (state) => !isRunning(state), first);
    } catch (error) {
      accepted.cursor.close();
      throw error;
    }
  }

  async subscribe(scope: Scope | undefined, id: string, lastEventId?: number): Promise<EventStream> {
    const cursor = this.#runtime.feed.open(id, "observer");
    try {
      if (lastEventId !== undefined) {
        const row = await this.tasks.row(scope, id);
        if (lastEventId > row.seq) throw invalidField("Last-Event-ID", `Task ${id} has had no event ${lastEventId}`);
        cursor.moveTo(lastEventId, row.seq);
        if (lastEventId === row.seq && hasEnded(row.state)) cursor.close();
        return new TaskStream(cursor, row.context, hasEnded);
      }
      const fold = await this.tasks.read(scope, id);
      if (hasEnded(fold.status.state)) {
        const message = `Task ${id} has ended (${stateName(fold.status.state)}), so there is nothing to follow. Get it instead.`;
        throw new A2AError("UNSUPPORTED_OPERATION", message, { metadata: { taskId: id } });
      }
      cursor.moveTo(fold.seq, fold.seq);
      return new TaskStream(cursor, fold.contextId, hasEnded, firstEvent(fold));
    } catch (error) {
      cursor.close();
      throw error;
    }
  }

  /** Only the caller's own cancel gives no reason, which is how billing tells it from others. */
  async cancel(
    scope: Scope | undefined,
    id: string,
    why: string | undefined = scope ? undefined : "An admin canceled the task.",
  ): Promise<Task> {
    await this.tasks.row(scope, id);
    await this.#runtime.commits.write({ id, plan: (row) => planCancel(id, row, why) });
    return (await this.tasks.read(scope, id)).task();
  }

  /** Lets a hook join a stored task. `effect` commits with that, between two of the task's commits. */
  async join(id: string, hook: string, effect: Effect): Promise<void> {
    const plan = (row: TaskRow | undefined): Change => {
      if (!row) throw taskNotFound(id);
      return { ...append(row, [], { hooks: withHooks(row.hooks, [hook]) }), effects: [effect] };
    };
    await this.#runtime.commits.write({ id, plan });
  }

  /** Hears of each commit that this node makes. It must not throw. */
  onCommit(listener: CommitListener): void {
    this.#listeners.push(listener);
  }

  #committed(commit: Commit): void {
    const { row, entries } = commit;
    this.#runtime.runs.get(row.id)?.notice(row);
    this.#runtime.feed.publish(commit);
    if (entries.length === 0) return;
    for (const listener of this.#listeners) listener(row, entries);
    if (hasEnded(row.state) && row.state !== "TASK_STATE_COMPLETED") this.#hurry(cancelChildren(this.#runtime, row.id));
  }

  /** For work that the upkeep would do anyway a little later, and reports if it fails there too. */
  #hurry(work: Promise<void>): void {
    work.catch(() => {});
  }

  async ready(): Promise<boolean> {
    const { db, stopping } = this.#runtime;
    return !stopping && (await Promise.allSettled([findTask(db, "")]))[0].status === "fulfilled";
  }

  /** Recovers what was left unfinished, and keeps doing so. */
  async start(): Promise<void> {
    const runtime = this.#runtime;
    const { db, log } = runtime;
    const recoverTasks = (): Promise<void> => recover(runtime, this.lease.mayJudgeOthers);
    const chores = [recoverTasks, expireQuestions, cancelOrphans, deleteOldTasks];
    if (db.shared) chores.push(lookAtOthers, countOthers);
    db.listen(TASKS_TOPIC, (ids) => this.#hurry(lookAtOthers(runtime, ids)));
    db.listen(HANDOVER_TOPIC, () => this.#hurry(recoverTasks()));
    this.#stops.push(...chores.map((chore) => repeat(UPKEEP_MS, () => chore(runtime), log)));
    // A full disk must not keep the server from starting and serving what it has.
    await recoverTasks().catch((err) => log.warn({ err }, "Unfinished tasks could not be recovered yet"));
  }

  async stop(): Promise<void> {
    this.#runtime.stopping = true;
    await drain(this.#runtime);
    await Promise.all(this.#stops.map((stop) => stop()));
  }
}
