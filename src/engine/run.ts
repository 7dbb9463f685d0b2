import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import ms from "ms";
import { A2AError, isError } from "../protocol/errors.js";
import type { StartEntry, StatusEntry } from "../protocol/log.js";
import type { TaskState } from "../protocol/types.js";
import type { Effect } from "../store/database.js";
import { HANDED_OVER } from "../store/nodes.js";
import type { TaskRow } from "../store/task-row.js";
import { statusEntry } from "./changes.js";
import { artifactOf, metadataOf, partsOf } from "./content.js";
import { Deadline } from "./deadline.js";
import { Frame } from "./frame.js";
import { newId } from "./ids.js";
import { Journal, RETRY_MS, Superseded } from "./journal.js";
import { Output, replyChunk } from "./output.js";
import { Past } from "./past.js";
import { Questions } from "./questions.js";
import { Replay } from "./replay.js";
import { contextOf } from "./run-context.js";
import type { Runtime } from "./runtime.js";
import { SkillError } from "./skill-error.js";
import { type Handler, type Outcome, RunAborted } from "./types.js";

const ignore = (): void => {};
/** What waits on this is collected as garbage, and no `catch` or `finally` runs. */
const never = <T>(): Promise<T> => new Promise(ignore);

function abortFor(state: TaskState | undefined): RunAborted {
  if (state === "TASK_STATE_CANCELED") return new RunAborted("canceled", "The task was canceled.");
  if (state === "TASK_STATE_FAILED") return new RunAborted("failed", "The task has failed.");
  return new RunAborted("moved", "The task goes on in another run.");
}

/** One call of a handler, from a task's start, answer or recovery until it ends, parks or is taken away. */
export class Run {
  readonly journal: Journal;
  readonly output: Output;
  readonly questions: Questions = new Questions(this);
  readonly deadline: Deadline;
  replay: Replay | undefined;
  readonly #root = new Frame(this, undefined, false);
  #controller: AbortController | undefined;
  #aborted: RunAborted | undefined;
  #over = false;
  /** The question with which it parks, as soon as no step is running. */
  #parking: (() => StatusEntry) | undefined;
  #busy = 0;

  constructor(
    readonly runtime: Runtime,
    readonly row: TaskRow,
    readonly handler: Handler,
    effects?: readonly Effect[],
  ) {
    const timeout = handler.timeoutMs ?? runtime.timeout;
    this.journal = new Journal(runtime, row, (error) => this.#closed(error), effects);
    this.output = new Output(this.journal, runtime.limits.outputBytes, (error) => this.fail(error));
    this.deadline = new Deadline(timeout, () =>
      this.fail(new SkillError(`The task timed out after ${ms(timeout)}.`), "timeout"),
    );
    runtime.runs.add(this);
  }

  /** Calls the handler. It never rejects. */
  async begin({ message, origin }: StartEntry): Promise<void> {
    if (this.#over) return;
    const { id, context, agent, owner, skill } = this.row;
    const task = { id, contextId: context, agent, owner, skill, message, origin };
    this.deadline.resume();
    try {
      const outcome = await this.handler.run(task, contextOf(this, task));
      await this.act(this.#root, () => this.#complete(outcome));
    } catch (error) {
      if (!this.#parking) this.fail(error);
    }
  }

  /** Calls the handler again, with what the log says that it did before. */
  async resume(): Promise<void> {
    let past: Past;
    try {
      past = await this.read(() => Past.of(this.runtime.tasks, this.row));
    } catch (error) {
      return this.abandon(error);
    }
    for (const entry of past.restorations()) this.journal.add(entry);
    for (const { artifact } of past.output) this.output.artifacts.add(artifact.artifactId);
    this.#root.retried = past.interrupted;
    this.replay = new Replay(past, (message) => this.fail(new SkillError(message)));
    return this.begin(past.start as StartEntry);
  }

  /** Reads from the store. A task outlasts an outage, so this waits for its end. */
  async read<T>(attempt: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        if (!isError(error, "UNAVAILABLE")) throw error;
      }
      await sleep(RETRY_MS);
      this.throwIfOver();
    }
  }

  /** Leaves the task to be recovered, unless the run is over and storing its last entries. */
  abandon(error: unknown): void {
    if (!this.#over) this.journal.close(error);
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      // Each child and each request in flight listens to it.
      setMaxListeners(0, this.#controller.signal);
    }
    if (this.#aborted) this.#controller.abort(this.#aborted);
    return this.#controller.signal;
  }

  /** The frame of the code that is calling. A child task's handler starts inside its parent's step. */
  get frame(): Frame {
    const frame = this.runtime.frames.getStore();
    return frame?.run === this ? frame : this.#root;
  }

  admits(frame: Frame): boolean {
    return !this.#over && !frame.ended && !(this.#parking && frame === this.#root);
  }

  throwIfOver(frame?: Frame): void {
    if (this.#over) throw this.#aborted ?? new SkillError("The task has ended, and takes nothing more.");
    if (frame?.ended) throw new SkillError("The step has ended, and takes nothing more.");
  }

  /** Runs a call on `ctx`. Its rejection harms no one if the handler does not await it. */
  enter<T>(call: (frame: Frame) => Promise<T>): Promise<T> {
    const { frame } = this;
    const result = this.admits(frame) ? call(frame) : this.#refuse<T>(frame);
    result.catch(ignore);
    return result;
  }

  /** Does something that no earlier run has done. */
  act<T>(frame: Frame, action: () => T | Promise<T>): T | Promise<T> {
    if (!this.admits(frame)) return this.#refuse(frame);
    const { replay } = this;
    if (!replay || replay.caughtUp) return action();
    return new Promise((resolve) => replay.afterwards(() => resolve((async () => this.act(frame, action))())));
  }

  async #refuse<T>(frame: Frame): Promise<T> {
    if (frame.ended && !frame.warned && !this.#over) {
      frame.warned = true;
      // Such calls come from listeners and timers, where no one awaits the refusal.
      this.runtime.log.warn({ taskId: this.row.id, step: frame.step }, "A step used ctx after it had returned");
    }
    // A handler that catches this and tries again must not starve the event loop.
    await new Promise(setImmediate);
    if (this.#aborted || !this.#parking) this.throwIfOver(frame);
    return never();
  }

  /** Keeps the task from parking until `work` is done. */
  async busyWith<T>(work: Promise<T>): Promise<T> {
    this.#busy += 1;
    try {
      return await work;
    } finally {
      this.#busy -= 1;
      this.#parkIfIdle();
    }
  }

  park<T>(question: () => StatusEntry): Promise<T> {
    this.#parking = question;
    this.#parkIfIdle();
    return never();
  }

  #parkIfIdle(): void {
    if (this.#parking && this.#busy === 0) this.#end(this.#parking());
  }

  #complete({ text, artifacts = [], metadata, message, direct }: Outcome): void {
    const entry = statusEntry(this.row, "TASK_STATE_COMPLETED", message ? partsOf(message, "The message") : undefined);
    entry.metadata = metadataOf(metadata);
    if (text) this.output.artifact(replyChunk(text), { append: true, lastChunk: true });
    for (const input of artifacts) this.output.artifact(artifactOf(input, false, newId), { lastChunk: true });
    if (direct && message && this.output.artifacts.size === 0) entry.direct = true;
    this.#end(entry);
  }

  fail(error: unknown, why: "failed" | "timeout" = "failed"): void {
    if (this.#over) return;
    const { id, agent, skill } = this.row;
    const told = error instanceof SkillError ? error : undefined;
    if (!told) this.runtime.log.error({ err: error, taskId: id, agent, skill }, "A skill threw an error");
    const message = told?.message ?? `The skill failed. The server's log has the cause, under task ${id}.`;
    const entry = statusEntry(this.row, told?.reject ? "TASK_STATE_REJECTED" : "TASK_STATE_FAILED", message);
    if (!told) entry.cause = this.runtime.causeOf(error);
    try {
      entry.metadata = metadataOf(told?.metadata);
    } catch (err) {
      this.runtime.log.error({ err, taskId: id }, "The metadata of a SkillError was left out");
    }
    this.#end(entry);
    this.#abort(new RunAborted(why, message));
  }

  #end(entry: StatusEntry): void {
    if (this.#over) return;
    this.questions.withdraw();
    this.journal.add(entry);
    this.journal.part({ node: null });
    this.#stop();
  }

  /** Stores what it has, and leaves the task for the next node or the next start. */
  handOver(): void {
    if (this.#over) return;
    this.journal.part({ node: HANDED_OVER });
    this.#abort(abortFor(undefined));
  }

  /** Hears of the task's row, from this node's commits or from a look at the store. */
  notice(row: Pick<TaskRow, "epoch" | "state">): void {
    if (row.epoch <= this.row.epoch) return;
    this.#abort(abortFor(row.state));
    this.journal.close();
  }

  /** Gives the error for the calls on `ctx` that were waiting for the store. */
  #closed(error: unknown): unknown {
    const { runs, feed, log } = this.runtime;
    runs.delete(this);
    if (error === undefined) return this.#aborted;
    const stored = this.journal.seq > 0;
    if (error instanceof Superseded) this.#abort(abortFor(error.row?.state));
    else this.#abort(abortFor(stored ? undefined : "TASK_STATE_FAILED"));
    // A stored task keeps this node's name, so the next sweep recovers it.
    if (!stored) feed.fail(this.row.id, error);
    else if (!(error instanceof Superseded || error instanceof A2AError)) {
      log.error({ err: error, taskId: this.row.id }, "A task's entries could not be stored");
    }
    return stored ? this.#aborted : error;
  }

  #stop(): void {
    this.#over = true;
    this.deadline.stop();
    this.replay?.close();
    this.questions.close();
  }

  #abort(reason: RunAborted): void {
    this.#stop();
    this.#aborted ??= reason;
    this.#controller?.abort(this.#aborted);
  }
}
