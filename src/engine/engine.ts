// A task is an append-only log. One run at a time writes it, and no observer sees an entry before it is on disk.
// A message goes from intake.ts to run.ts, its entries through journal.ts to the store, and back through feed.ts.

import { setTimeout as sleep } from "node:timers/promises";
import { type Database, type Effect, type Recorder, recording } from "../db/database.js";
import { NO_ANSWER, unavailable } from "../db/outage.js";
import type { ReplyShape } from "../protocol/address.js";
import { A2AError, invalidField, taskNotFound } from "../protocol/errors.js";
import { newId } from "../protocol/ids.js";
import { hasEnded, isParked, isRunning, stateName } from "../protocol/states.js";
import type { TaskState } from "../protocol/types.js";
import { readLocalReports, readPublishedReports } from "./blame.js";
import type { CallbackUrls } from "./callback-urls.js";
import { append, endFromOutside, toParent, withHooks } from "./changes.js";
import type { CheckOptions, CheckResult } from "./check.js";
import { Cluster, HANDOVER_TOPIC } from "./cluster.js";
import type { Guard } from "./crash-report.js";
import { Deletion } from "./deletion.js";
import { SkillError } from "./errors.js";
import { Feed } from "./feed.js";
import { accept, acceptCallback, type Callback, rejoin } from "./intake.js";
import { type Accepted, reply, snapshot, streamOut, type Waiting } from "./observe.js";
import type { Acceptance, ChangePlan, Resumed } from "./resume.js";
import { defineDiscarding } from "./retry/copied-log.js";
import type { RetryRequest } from "./retry/retry.js";
import { Frames } from "./run/frame.js";
import { tendLimits } from "./run/step-limits.js";
import { Runs } from "./runs.js";
import type { EngineOptions, Runtime } from "./runtime.js";
import { Scheduler } from "./scheduler.js";
import { Slots } from "./slots.js";
import { type Sequels, TASKS_TOPIC, taskCommits } from "./store/batch.js";
import { latestOf } from "./store/idempotency.js";
import { findTask, readHeads } from "./store/task-queries.js";
import type { TaskReader } from "./store/task-reader.js";
import { type Change, detailsOf, type Ender, type Scope, type TaskRow } from "./store/task-row.js";
import type { TaskView } from "./store/task-view.js";
import { taskIn } from "./store/whole-reply.js";
import type { EventStream, NumberedEvent, Submission } from "./types.js";
import { aftermathOf, defineAftermath } from "./undo.js";

const UPKEEP_MS = 1000;
const READY_MS = 1500;
const DRAIN_CHECK_MS = 10;
const WARNINGS_REMEMBERED = 10_000;
/** How a run hears that its task has been deleted: as a cancel. */
const DELETED = { seq: 0, epoch: Infinity, stamp: 0, state: "TASK_STATE_CANCELED", phase: "ended" } as const;

export type CommitListener = (change: Change) => void;

const firstEvent = (view: TaskView, shape: ReplyShape | undefined, historyLength?: number): NumberedEvent => ({
  seq: view.seq,
  event: { task: taskIn(shape, view, historyLength) },
});

const isAtRest = (state: TaskState): boolean => !isRunning(state);

function planCancel(id: string, row: TaskRow | undefined, ender: Ender, why: string | undefined): Change | undefined {
  if (!row) throw taskNotFound(id);
  if (row.state === "TASK_STATE_CANCELED") return undefined;
  if (row.phase !== "ended") return endFromOutside(row, "TASK_STATE_CANCELED", ender, why);
  const message = `Task ${id} has ended (${stateName(row.state)}) and cannot be canceled.`;
  throw new A2AError("TASK_NOT_CANCELABLE", message, { metadata: { taskId: id } });
}

async function until(done: () => boolean, limitMs: number = Number.POSITIVE_INFINITY): Promise<void> {
  const end = performance.now() + limitMs;
  while (!done() && performance.now() < end) await sleep(DRAIN_CHECK_MS);
}

/** Where a method takes a scope, `undefined` reaches anyone's task. */
export class Engine {
  readonly tasks: TaskReader;
  /** Must be joined before the first message comes in. */
  readonly cluster: Cluster;
  readonly callbackUrls: CallbackUrls;
  readonly deletion: Deletion;
  readonly #runtime: Runtime;
  readonly #scheduler: Scheduler;
  readonly #stops: (() => Promise<void>)[] = [];
  readonly #background = new Set<Promise<unknown>>();
  #checking: Promise<unknown> | undefined;

  constructor(db: Database, options: EngineOptions) {
    this.tasks = options.tasks;
    this.callbackUrls = options.callbackUrls;
    this.deletion = new Deletion(db, options);
    const told = new Set<string>();
    const sequels: Sequels = {
      effectsOf: (change) => this.#effectsOf(change),
      toParent: (change, parent) => toParent(change, parent, db.clock.now()),
      committed: (change) => this.#committed(change),
    };
    const node = newId();
    this.cluster = new Cluster({ ...options, db, node });
    this.#runtime = {
      ...options,
      node,
      cluster: this.cluster,
      db,
      commits: taskCommits(db, sequels),
      feed: new Feed(db, options.memory),
      runs: new Runs(new Slots(node, options.limits, () => this.#scheduler.freed())),
      frames: options.frames ?? new Frames(),
      lateSteps: new Set(),
      background: (work) => {
        const settled = work.catch((err) => options.log.debug({ err }, "Work was left for the upkeep"));
        this.#background.add(settled);
        void settled.then(() => this.#background.delete(settled));
      },
      isNews: (text) => !told.has(text) && told.size < WARNINGS_REMEMBERED && !!told.add(text),
      stopping: false,
      stopped: false,
    };
    this.#scheduler = new Scheduler(this.#runtime);
    defineAftermath(this.#runtime);
    defineDiscarding(this.#runtime);
  }

  /** This process's name among the nodes. */
  get node(): string {
    return this.#runtime.node;
  }

  get frames(): Frames {
    return this.#runtime.frames;
  }

  guardWith(guard: Guard): void {
    this.#runtime.guard = guard;
  }

  /** How many tasks this node is running. */
  get running(): number {
    return this.#runtime.runs.slots.size;
  }

  /** Whether it has work in hand that no task's row tells of. */
  get busy(): boolean {
    const { runs, lateSteps } = this.#runtime;
    return this.#background.size + lateSteps.size > 0 || runs.all().some((run) => run.replaying || run.journal.writing);
  }

  /** A task's id stands for its first message, which is stored already. */
  #accept(message: Submission | string): Promise<Accepted> {
    return typeof message === "string" ? rejoin(this.#runtime, message, 1) : accept(this.#runtime, message);
  }

  async send(message: Submission | string, waiting: Waiting): Promise<TaskView> {
    const view = await reply(await this.#accept(message), waiting);
    const run = isParked(view.status.state) ? this.#runtime.runs.get(view.id) : undefined;
    if (run) run.replied = view;
    return view;
  }

  /** Gives the task's id as soon as the message is stored. */
  async submit(submission: Submission): Promise<string> {
    const { cursor } = await accept(this.#runtime, submission);
    cursor.close();
    return cursor.taskId;
  }

  async stream(message: Submission | string, historyLength?: number, shape?: ReplyShape): Promise<EventStream> {
    const accepted = await this.#accept(message);
    try {
      const first = firstEvent(await snapshot(accepted), shape, historyLength);
      const stream = streamOut(accepted.cursor, accepted.contextId, { endsAt: isAtRest, shape, from: first });
      // A repeated answer may find the task at rest.
      if ("task" in first.event && !isRunning(first.event.task.status.state)) stream.close();
      return stream;
    } catch (error) {
      accepted.cursor.close();
      throw error;
    }
  }

  async subscribe(
    scope: Scope | undefined,
    id: string,
    lastEventId?: number,
    shape?: ReplyShape,
  ): Promise<EventStream> {
    const cursor = this.#runtime.feed.open(id, "observer");
    try {
      if (lastEventId !== undefined) {
        const row = await this.tasks.row(scope, id);
        if (lastEventId > row.seq) throw invalidField("Last-Event-ID", `Task ${id} has had no event ${lastEventId}`);
        cursor.moveTo(lastEventId, row.seq);
        if (row.phase === "ended") cursor.endAt(row.seq);
        return streamOut(cursor, row.context, { endsAt: hasEnded, shape, from: lastEventId });
      }
      const view = await this.tasks.view(scope, id);
      if (hasEnded(view.status.state)) {
        const message = `Task ${id} has ended (${stateName(view.status.state)}), so there is nothing to follow. Get it instead.`;
        throw new A2AError("UNSUPPORTED_OPERATION", message, { metadata: { taskId: id } });
      }
      cursor.moveTo(view.seq, view.seq);
      return streamOut(cursor, view.contextId, { endsAt: hasEnded, shape, from: firstEvent(view, shape) });
    } catch (error) {
      cursor.close();
      throw error;
    }
  }

  /** With a scope it is the caller's own cancel. Without one it is an admin's, or with a reason the server's. */
  async cancel(scope: Scope | undefined, id: string, reason?: string, record?: Recorder): Promise<TaskView> {
    const { parent, owner } = await this.tasks.row(scope, id);
    const ender = reason ? "server" : scope ? "caller" : "admin";
    const why = ender === "admin" ? "An admin canceled the task." : reason;
    const plan = (row: TaskRow | undefined): Change | undefined => {
      const change = planCancel(id, row, ender, why);
      return change && { ...change, effects: recording(record, { action: "task.cancel", target: id, owner }) };
    };
    await this.#runtime.commits.write({ id, parent, plan });
    return this.tasks.view(scope, id);
  }

  /** Tells which stored tasks this process's code would pause. It stores nothing. */
  async check(options: CheckOptions): Promise<CheckResult> {
    return (await import("./check.js")).checkTasks(this.#runtime, options);
  }

  /** Tells what a task that waits for code would lose by going on with this process's. It stores nothing. */
  async planChanges(id: string): Promise<ChangePlan> {
    return (await import("./resume.js")).planChanges(this.#runtime, await this.tasks.row(undefined, id));
  }

  /** Has a task that waits for code tried now, by whichever nodes are serving. */
  async resume(id: string, accepted: Acceptance | undefined, record: Recorder | undefined): Promise<Resumed> {
    const row = await this.tasks.row(undefined, id);
    const { resume } = await import("./resume.js");
    return resume(this.#runtime, row, accepted, record, () => this.#runtime.background(this.#scheduler.tryPaused()));
  }

  /** Gives the id of the task's retry, which is made once. */
  async retry(row: TaskRow, request: RetryRequest): Promise<string> {
    return (await import("./retry/retry.js")).retryTask(this.#runtime, row, request);
  }

  /** The task, or its last retry, which has taken over its callbacks. */
  async latest(id: string): Promise<TaskRow> {
    return this.tasks.row(undefined, await latestOf(this.#runtime.db, id));
  }

  callback(row: TaskRow, callback: Callback, record?: Recorder): Promise<void> {
    return acceptCallback(this.#runtime, row, callback, record);
  }

  /** Lets a hook join a stored task. `effect` commits with that, between two of the task's commits. */
  async join({ id, parent }: TaskRow, hook: string, effect: Effect): Promise<void> {
    const plan = (row: TaskRow | undefined): Change => {
      if (!row) throw taskNotFound(id);
      return { ...append(row, [], { details: { hooks: withHooks(row, [hook]) } }), effects: [effect] };
    };
    await this.#runtime.commits.write({ id, parent, plan });
  }

  #effectsOf(change: Change): Effect[] {
    const { row, effects = [] } = change;
    const all = [...effects, ...aftermathOf(this.#runtime, change)];
    for (const hook of this.#runtime.hooks) {
      const effect = hook.effectOfAny?.(change);
      if (effect) all.push(effect);
    }
    const joined = detailsOf(row).hooks;
    if (!joined) return all;
    return all.concat(
      this.#runtime.hooks.flatMap((hook) => (joined.includes(hook.name) && hook.effectOf?.(change)) || []),
    );
  }

  #committed(change: Change): void {
    const { runs, feed } = this.#runtime;
    runs.find(change.row.id)?.notice(change.row);
    feed.publish(change);
    this.#scheduler.hear(change);
    this.#runtime.committed?.(change);
  }

  /** Rejects with the cause, unless this node can take new work. */
  async ready(): Promise<void> {
    const { db, stopping } = this.#runtime;
    if (stopping) throw unavailable("The server is shutting down.");
    // Calls that overlap share one look, so that they do not pile up before a database that hangs.
    this.#checking ??= Promise.all([db.check(), findTask(db, "")]).finally(() => {
      this.#checking = undefined;
    });
    const answered = new AbortController();
    const late = sleep(READY_MS, undefined, answered).then(() => Promise.reject(unavailable(NO_ANSWER)));
    await Promise.race([this.#checking, late]).finally(() => answered.abort());
  }

  /** Must come before any job or task is taken up, since that may be the one that would end this process too. */
  async blameForCrashes(): Promise<void> {
    const { log } = this.#runtime;
    await readLocalReports(this.#runtime).catch((err) => log.warn({ err }, "The reports of crashes could not be read"));
  }

  /** Takes up what was left unfinished, and keeps doing so. */
  async start(): Promise<void> {
    const runtime = this.#runtime;
    const { db, log, runs, cluster } = runtime;
    const scheduler = this.#scheduler;
    const takingUp = [
      () => scheduler.recover(),
      () => scheduler.fillLanes(),
      () => scheduler.wakeDue(),
      () => scheduler.tryPaused(),
      () => tendLimits(runtime),
    ];
    const chores = [
      ...takingUp,
      () => scheduler.probe(),
      async () => runs.unloadIdle(),
      () => this.#lookAtOthers(),
      () => this.deletion.deleteExpired(() => runtime.stopping),
    ];
    const reportsRead = new Set<string>();
    if (db.shared)
      chores.push(
        () => readPublishedReports(runtime, reportsRead),
        () => cluster.look().then(() => {}),
        async () => runs.slots.countElsewhere(await cluster.runningElsewhere()),
      );
    runtime.started = db.clock.now();
    db.listen(TASKS_TOPIC, (ids) => runtime.background(this.#lookAtOthers(ids)));
    db.listen(HANDOVER_TOPIC, (ids) => runtime.background(scheduler.inherit(ids)));
    this.#stops.push(...chores.map((chore) => db.clock.poll(UPKEEP_MS, chore, log)));
    // A full disk must not keep the server from starting and serving what it has.
    await scheduler.recover().catch((err) => log.warn({ err }, "Unfinished tasks could not be recovered yet"));
    for (const chore of takingUp.slice(1)) runtime.background(chore());
  }

  /** Finds what other nodes and commands have done to the tasks that this one runs or watches: to `changed`, or to any. */
  async #lookAtOthers(changed?: readonly string[]): Promise<void> {
    const { db, feed, runs } = this.#runtime;
    const ids = changed?.filter((id) => feed.has(id) || runs.find(id)) ?? [
      ...new Set([...feed.taskIds(), ...runs.all().map((run) => run.row.id)]),
    ];
    if (ids.length === 0) return;
    const gone = new Set(ids.filter((id) => runs.find(id)?.row.seq || feed.isStored(id)));
    for (const head of await readHeads(db, ids)) {
      gone.delete(head.id);
      runs.find(head.id)?.notice(head);
      const row = runs.get(head.id)?.row;
      if (row?.node === null && head.seq > row.seq) this.#runtime.background(this.#scheduler.wakeDue());
      feed.grew(head.id, head.seq);
    }
    // These were ended and deleted between two looks.
    for (const id of gone) {
      runs.find(id)?.notice({ id, ...DELETED });
      feed.fail(id, taskNotFound(id));
    }
  }

  /** Lets work finish for the grace period. What is left is handed over if it can resume, and fails if not. */
  async stop(): Promise<void> {
    const runtime = this.#runtime;
    const { db, runs, feed, commits, shutdownGrace } = runtime;
    const allResting = (): boolean => runs.all().every(({ row, journal }) => row.node === null && !journal.writing);
    runtime.stopping = true;
    await commits.idle();
    if (db.shared) await this.#handOver();
    await until(() => allResting() && !feed.awaited && runtime.lateSteps.size === 0, shutdownGrace);
    runtime.stopped = true;
    this.#scheduler.stop();
    await Promise.all(this.#stops.map((stop) => stop()));
    // A claim may still be on its way to becoming a run.
    await this.#settle();
    await this.#handOver();
    const stopped = new SkillError("The server shut down while this task was running, and its skill is not resumable.");
    for (const run of runs.all()) run.fail(stopped, "failed", "server");
    await until(() => runs.all().length === 0);
    await this.#settle();
    for (const taskId of feed.taskIds()) {
      const message = `The server is shutting down. Task ${taskId} is stored: get it or subscribe to it later.`;
      feed.fail(taskId, new A2AError("UNAVAILABLE", message, { metadata: { taskId }, retryAfterSeconds: 1 }));
    }
  }

  async #settle(): Promise<void> {
    do await Promise.all([this.#runtime.commits.idle(), ...this.#background]);
    while (this.#background.size > 0);
  }

  async #handOver(): Promise<void> {
    const { db, runs, log } = this.#runtime;
    const movable = runs.all().filter(({ handler, row }) => handler.resumable || row.node === null || row.stamp === 0);
    for (const run of movable) run.handOver();
    await until(() => movable.every((run) => runs.get(run.row.id) !== run));
    if (!db.shared || movable.length === 0) return;
    const ids = movable.map(({ row }) => row.id);
    await db
      .transaction(async (tx) => tx.notify(HANDOVER_TOPIC, ids))
      .catch((err) => log.warn({ err }, "No node was woken"));
  }
}
