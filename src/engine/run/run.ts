import { setMaxListeners } from "node:events";
import ms from "ms";
import type { Release } from "../../capacity/memory-budget.js";
import type { Effect } from "../../db/database.js";
import { A2AError } from "../../protocol/errors.js";
import { newId } from "../../protocol/ids.js";
import type { StartEntry, StatusEntry } from "../../protocol/log.js";
import type { TaskState } from "../../protocol/types.js";
import { append, statusEntry, type Update, withNote } from "../changes.js";
import { artifactOf, metadataOf, partsOf } from "../content.js";
import { isForCaller, RunAborted, SkillError, sourcesOf } from "../errors.js";
import { laneOf, PATIENCE_MS, pause, release } from "../phases.js";
import { type LoadedRun, type Purpose, storesNothing } from "../runs.js";
import { accepts, outlastOutage, type Runtime } from "../runtime.js";
import type { Locked } from "../store/batch.js";
import type { TaskHead } from "../store/task-queries.js";
import { detailsOf, type Ender, type TaskRow } from "../store/task-row.js";
import type { TaskView } from "../store/task-view.js";
import type { Handler, HandlerResult, RunTask, Undo } from "../types.js";
import { drained, Frame, type Operation } from "./frame.js";
import { type Author, Journal, type RunBase, Superseded } from "./journal.js";
import { Operations } from "./operations.js";
import { Output, replyChunk } from "./output.js";
import { Pace } from "./pace.js";
import { Past } from "./past.js";
import { type Misfit, Replay } from "./replay.js";
import { RunMemory } from "./run-memory.js";
import { Timeout } from "./timeout.js";
import { Unawaited } from "./unawaited.js";
import { Waits } from "./waits.js";

/** Each wake replays them all. */
const MANY_OPERATIONS = 10_000;
/** Remarks cannot make a handler wait, and fill the memory unless it does. */
const MOST_REMARKS_IN_ONE_TURN = 100_000;
/** A replay holds back so many entries more than the log has, before their writer waits for its end. */
const MOST_HELD = 100_000;
/** A branch that goes on calling `ctx` for longer may be an endless loop, and no longer holds up results. */
const MOST_TURNS_TO_DRAIN = 1000;

/** A timer that keeps throwing must not fill the task's log. */
const MOST_STRAY_ERRORS = 5;

const ignore = (): void => {};

function abortFor(state: TaskState | undefined): RunAborted {
  if (state === "TASK_STATE_CANCELED") return new RunAborted("canceled", "The task was canceled.");
  if (state === "TASK_STATE_FAILED") return new RunAborted("failed", "The task has failed.");
  return new RunAborted("moved", "The task goes on in another run.");
}

/** One call of a handler. It lasts until its task ends, pauses or is taken away, and may wait without holding it. */
export class Run implements Author, RunBase, LoadedRun {
  readonly journal: Journal;
  readonly output: Output = new Output(this);
  readonly operations: Operations = new Operations(this);
  readonly lane: string | undefined;
  /** What the row is to say of the task from the next commit on. */
  readonly marks: Pick<Update, "undos" | "rereads"> = {};
  ifFailed: string | undefined;
  task!: RunTask;
  replay: Replay | undefined;
  /** The task as the last reply gave it, which spares the next reply reading the log. */
  replied: TaskView | undefined;
  /** Stops counting a large message against the memory budget. */
  releaseMessage: Release | undefined;
  over = false;
  /** It was left behind while it only waited. Its code is never woken, so no `catch` or `finally` runs. */
  silent = false;
  /** The undos of its steps by their keys, in a run that stores nothing. */
  readonly undos: Map<string, Undo<unknown>> | undefined;
  readonly #root = new Frame(this);
  #waits: Waits | undefined;
  #share: RunMemory | undefined;
  readonly #pace = new Pace();
  #remarks: Pace | undefined;
  #unawaited: Unawaited | undefined;
  readonly #timeout: Timeout;
  #patches: Map<string, boolean> | undefined;
  /** What is new, and waits for the replay to end. Undefined once it has. */
  #held: (() => void)[] | undefined;
  #mostHeld = MOST_HELD;
  #mayRepeatUnrecorded = false;
  /** It has not run since it last held no task, so its span has ended. */
  #letGo: boolean;
  #controller: AbortController | undefined;
  #aborted: RunAborted | undefined;
  #strayErrors: { name: string; cause: string }[] | undefined;

  constructor(
    readonly runtime: Runtime,
    row: TaskRow,
    readonly handler: Handler,
    /** Calls the handler with its `ctx`. */
    private readonly call: (run: Run) => Promise<HandlerResult>,
    public purpose: Purpose,
    effects?: readonly Effect[],
  ) {
    this.journal = new Journal(runtime, row, this, effects);
    this.lane = handler.concurrency && laneOf(row);
    this.#timeout = new Timeout(handler.timeoutMs ?? runtime.timeout);
    this.#letGo = row.node === null;
    if (storesNothing(purpose)) this.undos = new Map();
    else runtime.runs.track(this);
  }

  get row(): TaskRow {
    return this.journal.row;
  }

  get waits(): Waits {
    this.#waits ??= new Waits(this);
    return this.#waits;
  }

  get share(): RunMemory {
    this.#share ??= new RunMemory(this.runtime, this.row, () => this.changed());
    return this.#share;
  }

  /** Undos bring the share for which they have waited. */
  set share(admitted: RunMemory) {
    this.#share = admitted;
  }

  get patches(): Map<string, boolean> {
    this.#patches ??= new Map();
    return this.#patches;
  }

  get showsQuestion(): boolean {
    return this.#waits?.showsQuestion ?? false;
  }

  get holdsQuestion(): boolean {
    return this.#waits?.holdsQuestion ?? false;
  }

  get replaying(): boolean {
    return this.#held !== undefined;
  }

  now(): number {
    return this.runtime.db.clock.now();
  }

  /** Calls the handler. It never rejects. */
  async begin({ message, origin, retry }: StartEntry): Promise<void> {
    if (this.over) return;
    const { id, context, agent, owner, skill } = this.row;
    this.task = { id, contextId: context, agent, owner, skill, message, origin, retry };
    // A quick task ends with its first commit, and needs no timer.
    if (this.row.seq === 0) this.#timeout.at = this.#timeout.endFrom(this.now());
    else this.changed();
    try {
      const { task, runtime } = this;
      const tracer = this.row.phase === "running" ? this.runtime.tracer : undefined;
      const call = (): Promise<HandlerResult> =>
        tracer ? tracer.run(task, this.signal, () => this.call(this)) : this.call(this);
      runtime.guard?.calling(this);
      const expectsSteps = this.handler.resumable || this.replaying;
      const outcome = await runtime.frames[expectsSteps ? "enter" : "offer"](this.#root, call);
      this.replay?.handlerEnded("that the handler returned", false);
      if (this.#unawaited?.none === false)
        await this.#unawaited.finish((message) => this.output.warn(undefined, message));
      this.#root.ended = this.#root.warned = true;
      this.afterReplay(() => this.#complete(outcome));
    } catch (error) {
      if (this.replay?.behind && !this.over)
        this.runtime.log.warn({ err: error, taskId: id }, "A skill threw in a replay");
      this.replay?.handlerEnded("that the handler threw an error", true);
      this.#root.ended = this.#root.warned = true;
      this.afterReplay(() => this.fail(error));
    }
  }

  /** Calls the handler again, with what the log says that it did before. It never rejects. */
  async resume(): Promise<void> {
    this.#held = [];
    try {
      const queued = this.now();
      await this.read(() => this.share.admitReplay());
      if (this.over) return this.share.release();
      const waited = this.share.hasWaitedSince(0) ? this.now() - queued : 0;
      const past = await this.read(() => Past.of(this.runtime.db, this.row));
      const { patience = PATIENCE_MS, timeoutAt } = detailsOf(this.row);
      const misfit = await this.play(past, patience);
      if (this.over) return;
      if (misfit) return this.#pause(misfit, patience);
      this.#timeout.at = timeoutAt && timeoutAt + waited;
      this.#catchUp(past);
      this.share.releaseOnceThereIsRoom();
    } catch (error) {
      this.abandon(error);
    }
  }

  /** Replays the log to its end, and stores nothing. */
  play(past: Past, patience: number): Promise<Misfit | undefined> {
    this.#held ??= [];
    this.#patches = past.patches;
    this.#root.known = past.operations;
    this.#mayRepeatUnrecorded = past.release1.interrupted;
    Object.assign(this.operations, { count: past.count, position: past.resultsInAll });
    this.#mostHeld += past.said.length + past.count;
    this.output.follow(past);
    this.waits.follow(past);
    this.replay = new Replay(this, past);
    if (this.over) this.replay.close();
    void this.begin(past.start);
    return this.replay.play(patience);
  }

  /** Goes live at the end of the log, and does what the replay has held back. */
  #catchUp(past: Past): void {
    const held = this.#held ?? [];
    this.#held = undefined;
    this.purpose = "claim";
    this.runtime.runs.track(this);
    if (this.row.phase === "paused") this.journal.add(statusEntry(this.row, "TASK_STATE_WORKING"));
    for (const action of held) this.afterReplay(action);
    if (past.count > MANY_OPERATIONS) this.#warnOfLength();
    this.waits.advance();
  }

  afterReplay(action: () => void): void {
    if (this.#held) return void this.#held.push(action);
    try {
      if (!this.over) action();
    } catch (error) {
      this.fail(error);
    }
  }

  /** A replay that may be about to pause must not keep its skill's other tasks from their slots. */
  stalling(): void {
    this.share.releaseOnceThereIsRoom();
    if (this.lane && this.row.phase === "running") void this.journal.refresh();
  }

  #pause({ reason, doubtful }: Misfit, patience: number): void {
    this.silent = true;
    if (this.purpose === "probe") {
      this.journal.close();
      return;
    }
    const { runtime, handler } = this;
    const longest = Math.max(this.#timeout.ms, runtime.timeout);
    const retry =
      doubtful && patience < longest ? { inMs: patience, patience: Math.min(2 * patience, longest) } : undefined;
    this.journal.closeWith((row) => pause(runtime, row, { reason, code: handler.code, retry }));
    this.#abort(abortFor(undefined));
  }

  /** Whether a step that has no record may still have begun, in a run that recorded no starts. */
  mayRepeatUnrecorded({ frame }: Operation): boolean {
    if (frame.step) return frame.step.record.begin.inferred === true || (this.#mayRepeatUnrecorded && frame.step.isNew);
    this.#mayRepeatUnrecorded &&= !this.operations.progressed;
    return this.#mayRepeatUnrecorded;
  }

  mayUndo(key: string, undo: Undo<unknown>): void {
    this.marks.undos = 1;
    this.undos?.set(key, (...given) => this.runtime.frames.enter(this.#root, () => undo(...given)));
  }

  traced<T>(step: string, work: () => T | Promise<T>): T | Promise<T> {
    const tracer = this.runtime.tracer;
    return tracer ? tracer.step(this.task, step, work) : work();
  }

  async read<T>(attempt: () => Promise<T>): Promise<T> {
    try {
      return await outlastOutage(attempt, () => this.over);
    } catch (error) {
      this.throwIfOver();
      throw error;
    }
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      // Each request in flight listens to it.
      setMaxListeners(0, this.#controller.signal);
    }
    if (this.#aborted) this.#controller.abort(this.#aborted);
    return this.#controller.signal;
  }

  /** Whether code outside any step may be waiting to hear of a cancel. */
  get signaled(): boolean {
    return this.#controller !== undefined;
  }

  /** The frame of the code that is calling. A listener runs in the context of whatever opened its connection. */
  get frame(): Frame {
    const frame = this.runtime.frames.current;
    return frame?.run === this ? frame : this.#root;
  }

  /** For a call from outside the handler's own code: the key of the only running step, whose listener it may be. */
  onlyStepBeside(frame: Frame): string | undefined {
    if (frame.step || frame.open === 0 || this.runtime.frames.current === frame) return undefined;
    const running = this.operations.steps.filter((step) => step.frame === frame && step.attempt);
    return running.length === 1 ? running[0]?.key : undefined;
  }

  admits(frame: Frame): boolean {
    if (this.row.node === null && this.purpose === "claim" && this.runtime.stopped) this.leaveBehind();
    return !this.over && !frame.ended;
  }

  throwIfOver(frame?: Frame): void {
    if (this.over && this.undos)
      throw new SkillError("An undo cannot use ctx, since it runs after its task has ended.");
    if (this.over) throw this.#aborted ?? new SkillError("The task has ended, and takes nothing more.");
    if (frame?.ended) throw new SkillError(`The ${frame.step ? "step" : "task"} has ended, and takes nothing more.`);
  }

  /** Runs a call on `ctx`. Its rejection harms no one if the handler does not await it. */
  enter<T>(call: (frame: Frame) => Promise<T>): Promise<T> {
    const { frame } = this;
    const { asked } = this.operations;
    let result: Promise<T>;
    try {
      result = this.admits(frame) ? call(frame) : this.refuse<T>(frame);
    } catch (error) {
      result = Promise.reject(error);
    }
    // An operation's result must not be held back here, or it could lose a race that it has won in the log.
    const turn = asked === this.operations.asked && this.#pace.next();
    if (turn) result = result.finally(() => turn);
    result.catch(ignore);
    return result;
  }

  /** The same, for work that runs to its end even if the handler does not await it. */
  enterToFinish<T>(what: string, call: (frame: Frame) => Promise<T>): Promise<T> {
    this.#unawaited ??= new Unawaited();
    return this.#unawaited.watch(what, this.enter(call));
  }

  /** Hears of a call on `ctx` that has no result. Gives what a handler waits for if it awaits the call all the same. */
  remarks(): Promise<void> | undefined {
    this.#remarks ??= new Pace();
    const turn = this.#remarks.next();
    // Only once, so that a loop which catches the error can still be made to wait.
    if (this.#remarks.calls === MOST_REMARKS_IN_ONE_TURN) {
      const error = new SkillError("The skill called the likes of ctx.progress 100,000 times without a pause.");
      if (!this.undos) this.fail(error);
      throw error;
    }
    return turn && (this.backlog()?.catch(ignore) ?? turn);
  }

  /** Resolves once the handler has run as far as it can. A branch that was only made to wait for a turn loses no race by it. */
  async drained(): Promise<void> {
    for (let turns = 0; turns < MOST_TURNS_TO_DRAIN; turns++) {
      await drained();
      const turn = this.#pace.awaited ?? this.#remarks?.awaited;
      if (!turn || this.over) return;
      await turn;
    }
  }

  /** Rejects a call on `ctx` that is not admitted. In a silent run, it never settles. */
  async refuse<T>(frame: Frame): Promise<T> {
    if (frame.ended && !frame.warned && !this.over) {
      frame.warned = true;
      // Such calls come from listeners and timers, where no one awaits the refusal.
      this.runtime.log.warn({ taskId: this.row.id, step: frame.step?.key }, "A step used ctx after it had returned");
    }
    // A handler that catches this and tries again must not starve the event loop.
    await new Promise(setImmediate);
    if (this.silent) this.#abort(abortFor(undefined));
    else this.throwIfOver(frame);
    return new Promise(ignore);
  }

  /** What a writer waits for when the store, or a replay, is behind it. */
  backlog(): Promise<void> | undefined {
    if (this.over) return undefined;
    if (this.#held && this.#held.length > this.#mostHeld) return new Promise((resolve) => this.afterReplay(resolve));
    return this.journal.behind ? this.journal.stored() : undefined;
  }

  #warnOfLength(): void {
    const advice = "Endless work belongs in a task for each round, with ctx.state between them.";
    this.output.warn(
      undefined,
      `The task has over 10,000 operations, and may replay them all each time it wakes. ${advice}`,
      true,
    );
  }

  /** Whether only waits are open. Code outside any step may still be at work, which no one can see. */
  get #idle(): boolean {
    return !!this.#waits?.size && !this.#waits.busy && !this.operations.active && !this.journal.keepsPlace;
  }

  changed(): void {
    const { journal } = this;
    const waits = this.#waits;
    const starved = !!this.#share?.waits;
    if (starved) this.#timeout.standStill(this.now(), true);
    if (this.over || this.#held || waits?.advancing) return;
    const [idle, { phase, node }] = [this.#idle, this.row];
    const counts = phase !== "ready" && !starved && (!idle || waits?.some(({ timeout }) => timeout === "counts"));
    if (counts) this.#timeout.count(this.runtime.db.clock, () => this.#timedOut());
    else this.#timeout.standStill(this.now(), !!waits?.some(({ timeout }) => timeout === "holds"));
    waits?.setTimer(node !== null && phase !== "ready");
    if (journal.writing || phase === "ready") return;
    if (phase !== (idle ? "waiting" : "running") || waits?.dirty) void journal.refresh();
    else if (node === null) this.runtime.runs.linger(this, !!waits?.some(({ address }) => address));
  }

  #timedOut(): void {
    const names = [...new Set(this.operations.steps.map(({ name }) => JSON.stringify(name)))];
    const where = names.length > 0 ? ` It was in step ${names.slice(0, 5).join(", ")}.` : "";
    // Only its name, since the error may be of another caller's task.
    const stray = this.#strayErrors?.[0];
    const before = stray ? ` Before that, an uncaught ${stray.name} was thrown, which the server's log has.` : "";
    this.fail(new SkillError(`The task timed out after ${ms(this.#timeout.ms)}.${where}${before}`), "timeout");
  }

  /** Shows the error and fails no one, since a shared emitter calls one task's listener in the context of another. */
  strayed({ step }: Frame, what: string, error: unknown): void {
    this.#strayErrors ??= [];
    if (this.over || this.#strayErrors.length === MOST_STRAY_ERRORS) return;
    const cause = `${what}: ${this.runtime.causeOf(error)}`;
    this.#strayErrors.push({ name: error instanceof Error ? error.name : "error", cause });
    const line = { type: "line", level: "error", message: cause, server: true, step: step?.key } as const;
    this.afterReplay(() => this.journal.add({ ...line, time: this.now() }));
  }

  /** Leaves nothing that would keep the run from being collected. If its own code does, it can still go on. */
  unload(): void {
    this.releaseMessage?.();
    this.#timeout.dropTimer();
    // Undos go on after their replay, with what its closures hold.
    if (!this.undos) this.#share?.release();
  }

  standing(row: TaskRow, locked: Locked, unread: boolean): Update {
    const { runtime } = this;
    const waits = this.#waits;
    // It is due in case this node dies, and has still done nothing new.
    if (this.#held) return { phase: "waiting", due: this.now(), stamp: 0 };
    const holding = row.phase === "running" && row.node === runtime.node;
    if (holding && !waits && row.details === null && !this.ifFailed) return { ...this.marks };
    if (row.node === null && !accepts(runtime, row)) throw new Superseded(row);
    const details = {
      ...waits?.details(unread),
      ifFailed: this.ifFailed,
      pause: undefined,
      patience: undefined,
      timeoutAt: undefined as number | undefined,
    };
    if (this.operations.progressed) Object.assign(details, { strikes: undefined });
    if (waits) waits.dirty = false;
    const update: Update = {
      ...this.marks,
      details,
      ...(row.phase === "paused" && { epoch: row.epoch + 1, unfit: null }),
    };
    const pinned = !!waits?.some(({ pins }) => pins);
    if (waits && !unread && this.#idle) {
      if (this.operations.count > MANY_OPERATIONS) queueMicrotask(() => this.#warnOfLength());
      if (waits.some(({ timeout }) => timeout === "counts")) details.timeoutAt = this.#timeout.endFrom(this.now());
      const due = Math.min(waits.due, details.timeoutAt ?? Number.POSITIVE_INFINITY);
      if (details.expiry?.at !== due) details.expiry = undefined;
      // A skill that is not resumable counts on being replayed no sooner than its question is answered.
      const unloader = pinned || (!this.handler.resumable && waits.showsQuestion) ? null : runtime.node;
      return {
        ...update,
        phase: "waiting",
        // One commit may take an answer and ask the next question, which is a new wait in the same phase.
        since: this.now(),
        node: pinned ? runtime.node : null,
        unloader,
        due: Number.isFinite(due) ? due : null,
      };
    }
    details.expiry = undefined;
    const inHand = pinned || !this.journal.empty || this.operations.active;
    // It only looks at what has come, so a crash now cuts nothing off.
    if (!inHand && waits?.size && (row.node === null || row.stamp === 0)) update.stamp = 0;
    if (holding) return update;
    const place = runtime.runs.slots.place(row, this.handler, locked);
    // With work in hand, it waits for its slot in memory.
    return { ...update, node: inHand ? runtime.node : null, ...place };
  }

  committed({ phase, node }: TaskRow): void {
    if (this.over) return;
    if (phase === "ready" && node === null) {
      this.leaveBehind();
      return;
    }
    if (phase === "running" && this.#letGo) this.runtime.tracer?.run(this.task, this.signal, ignore);
    this.#letGo = node === null || (this.#letGo && phase !== "running");
    this.runtime.runs.track(this);
    if (this.#waits || this.journal.gaps.length > 0) this.waits.advance();
    else this.changed();
  }

  /** Hears of the task's row, from this node's commits or from a look at the store. */
  notice(head: TaskHead): void {
    const { journal } = this;
    if (!journal.isSupersededBy(head)) {
      // A replay stores nothing. The scheduler wakes a run that does not hold its task.
      if (this.row.node !== null && !this.#held && journal.isBehind(head)) void journal.refresh();
    } else if (this.row.node === null && head.phase !== "ended") this.leaveBehind();
    else {
      this.#abort(abortFor(head.state));
      journal.close();
    }
  }

  /** Ends a run that does not hold its task, which another may take up from the log. */
  leaveBehind(): void {
    if (this.over) return;
    this.silent = true;
    this.#stop();
    this.journal.close();
  }

  abandon(error: unknown): void {
    if (!this.over) this.journal.close(error);
  }

  /** Stores what it has, and leaves the task for the next node or the next start. */
  handOver(): void {
    if (this.over) return;
    if (this.row.node === null) {
      this.leaveBehind();
      return;
    }
    this.journal.closeWith((row) => release({ ...row, ...this.marks }, "handover", this.now()));
    this.#abort(abortFor(undefined));
  }

  #complete({ text, artifacts = [], metadata, message, direct }: HandlerResult): void {
    const entry = statusEntry(this.row, "TASK_STATE_COMPLETED", message ? partsOf(message, "The message") : undefined);
    entry.metadata = metadataOf(metadata);
    this.output.flush();
    if (text) this.output.add({ type: "artifact", artifact: replyChunk(text), append: true, lastChunk: true });
    for (const input of artifacts) {
      this.output.add({ type: "artifact", artifact: artifactOf(input, false, newId), lastChunk: true });
    }
    if (direct && message && this.output.artifacts.size === 0) entry.direct = true;
    this.#end(entry, "skill");
    // The loser of a race.
    for (const { attempt } of this.operations.open) attempt?.abort(new RunAborted("moved", "The task has completed."));
  }

  fail(
    error: unknown,
    why: "failed" | "timeout" = "failed",
    ender: Ender = why === "failed" ? "skill" : "server",
  ): void {
    if (this.over) return;
    const { id, agent, skill } = this.row;
    const told = isForCaller(error) ? error : undefined;
    if (!told) this.runtime.log.error({ err: error, taskId: id, agent, skill }, "A skill threw an error");
    const message = told?.message ?? `The skill failed. The server's log has the cause, under task ${id}.`;
    const state = told?.reject ? "TASK_STATE_REJECTED" : "TASK_STATE_FAILED";
    const entry = { ...statusEntry(this.row, state, withNote(message, this.ifFailed)), thrownBy: sourcesOf(error) };
    const causes = [told ? undefined : this.runtime.causeOf(error), this.#strayErrors?.[0]?.cause].filter(Boolean);
    if (causes.length > 0) entry.cause = causes.join("\nBefore that: ");
    try {
      this.output.flush();
      entry.metadata = metadataOf(told?.metadata);
    } catch (err) {
      this.runtime.log.error({ err, taskId: id }, "The last output, or the metadata of a SkillError, was left out");
    }
    this.#end(entry, ender);
    this.#abort(new RunAborted(why, message));
  }

  #end(entry: StatusEntry, ender: Ender): void {
    if (this.over) return;
    this.journal.closeWith((row) => append(row, [entry], { ...this.marks, ender }));
    this.#stop();
  }

  /** Ends a run that stores nothing. The closures of its undos are left with a `ctx` that refuses. */
  finishReplay(): void {
    this.#stop();
  }

  /** Gives the error for the calls on `ctx` that were waiting for the store. */
  closed(error: unknown): unknown {
    const { runs, feed, log } = this.runtime;
    const stored = this.row.seq > 0;
    runs.delete(this);
    if (error === undefined) {
      this.#stop();
      return this.#aborted;
    }
    const row = error instanceof Superseded ? error.row : undefined;
    this.silent ||= this.row.node === null && row?.phase !== "ended";
    this.#abort(abortFor(stored ? row?.state : "TASK_STATE_FAILED"));
    // A stored task keeps this node's name, so the next sweep recovers it.
    if (!stored) feed.fail(this.row.id, error);
    else if (!(error instanceof Superseded || error instanceof A2AError || this.runtime.stopped)) {
      log.error({ err: error, taskId: this.row.id }, "A task's entries could not be stored");
    }
    return stored ? this.#aborted : error;
  }

  #stop(): void {
    this.over = true;
    this.unload();
    this.replay?.close();
    this.#waits?.setTimer(false);
  }

  #abort(reason: RunAborted): void {
    this.#stop();
    this.#aborted ??= reason;
    this.#controller?.abort(this.#aborted);
    for (const operation of this.operations.open) {
      operation.attempt?.abort(this.#aborted);
      // A wait that may as well have left memory ends in the same way in both cases: it never settles.
      const wakes = operation.waiting ? this.#waits?.wakesOnAbort(operation) : !operation.attempt;
      if (wakes) this.operations.fail(operation, this.#aborted);
    }
  }
}
