// `ctx.step`: its attempts, with their timeout, their limit and the delay between them.

import ms from "ms";
import type { Effect } from "../../db/database.js";
import { type BackoffLimits, backoff } from "../../protocol/backoff.js";
import { digestOf } from "../../protocol/ids.js";
import type { StepEntry } from "../../protocol/log.js";
import { hasStopped } from "../../protocol/states.js";
import { append } from "../changes.js";
import { asJson, checkKeys, lossIn, millisecondsOf, nameOf } from "../content.js";
import { SkillError, storeError, timeoutError } from "../errors.js";
import { outlastOutage, type Runtime } from "../runtime.js";
import { findTask } from "../store/task-queries.js";
import { type Change, detailsOf, type TaskRow } from "../store/task-row.js";
import type { RunTask, StepAttempt, StepOptions } from "../types.js";
import { Frame, type Operation, type OperationSpec } from "./frame.js";
import { outermostOf, seriesOf } from "./keys.js";
import type { Run } from "./run.js";
import { takeSlot } from "./step-limits.js";

export const UNDO_JOB = "undo";
const DEFAULT_ATTEMPTS = 3;
const DEFAULT_DELAYS: BackoffLimits = { firstMs: 1000, longestMs: 3_600_000 };

type StepFunction = (attempt: StepAttempt) => unknown;

interface Settings extends Pick<StepOptions<unknown>, "limit" | "undo"> {
  attempts: number;
  delays: BackoffLimits;
  timeout?: number;
  hint?: string;
}

const PLAIN: Settings = { attempts: 1, delays: DEFAULT_DELAYS };

function countOf(given: unknown, what: string): number {
  if (given === Number.POSITIVE_INFINITY || (Number.isInteger(given) && (given as number) > 0)) return given as number;
  throw new SkillError(`${what} must be a whole number above zero.`);
}

function settingsOf(run: Run, frame: Frame, options: StepOptions<unknown>): Settings {
  checkKeys(options, "The third argument of ctx.step", ["retry", "timeout", "limit", "undo", "id"]);
  const { retry, timeout, limit, undo, id } = options;
  const settings: Settings = { ...PLAIN, undo, hint: id === undefined ? undefined : digestOf(id) };
  if (timeout !== undefined) settings.timeout = millisecondsOf(timeout, "A step's timeout");
  if (retry !== undefined) {
    checkKeys(retry, "retry", ["attempts", "delay", "maxDelay"]);
    const { attempts = DEFAULT_ATTEMPTS, delay = DEFAULT_DELAYS.firstMs } = retry;
    const firstMs = millisecondsOf(delay, "retry.delay");
    const longestMs = millisecondsOf(retry.maxDelay ?? Math.max(firstMs, DEFAULT_DELAYS.longestMs), "retry.maxDelay");
    Object.assign(settings, { attempts: countOf(attempts, "retry.attempts"), delays: { firstMs, longestMs } });
  }
  if (limit !== undefined) {
    checkKeys(limit, "limit", ["name", "max"]);
    const [name, max] = [nameOf(limit.name, "limit.name"), countOf(limit.max, "limit.max")];
    // Inner steps share the slot of the step around them.
    if (![...frame.outwards()].some((around) => around.limit === name)) settings.limit = { name, max };
  }
  if (undo === undefined) return settings;
  if (typeof undo !== "function") throw new SkillError("undo must be a function.");
  if (frame.step) throw new SkillError("A step inside another step cannot have an undo. Give the outer step one.");
  if (!run.handler.resumable) throw new SkillError("A step with an undo needs a skill that is resumable.");
  return settings;
}

/** A retry has the keys of the first task, but for the steps that were undone since. */
export function idempotencyKeyOf({ id, retry }: RunTask, key: string): string {
  return digestOf([retry ? (retry.renewed[outermostOf(key)] ?? retry.earlier[0]) : id, key]);
}

/** Makes the signal only if it is used. */
class Attempt implements StepAttempt {
  readonly #frame: Frame;

  constructor(
    frame: Frame,
    readonly idempotencyKey: string,
    readonly retried: boolean,
    readonly attempt: number,
  ) {
    this.#frame = frame;
  }

  get signal(): AbortSignal {
    return this.#frame.signal;
  }
}

function withTimeout(run: Run, frame: Frame, name: string, timeout: number, work: Promise<unknown>): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const expire = (): void => {
      const error = timeoutError(`Step "${name}" timed out after ${ms(timeout)}.`);
      reject(error);
      frame.abort(error);
    };
    const timer = run.runtime.db.clock.after(timeout, expire);
    frame.signal.addEventListener("abort", () => timer.close());
    work.then(resolve, reject).finally(() => timer.close());
  });
}

function storable(run: Run, frame: Frame, name: string, value: unknown): unknown {
  const result = asJson(value, `The result of step "${name}"`);
  const loss = typeof value === "string" || Number.isFinite(value) ? undefined : lossIn(value);
  if (loss)
    run.output.warn(
      frame,
      `Step "${name}" returned a value that JSON cannot keep (${loss}), so its content is lost.`,
      true,
    );
  return result;
}

/** Withdraws the waits inside an attempt. After a failure its inner steps end too, since the next may run them again. */
function endAttempt(run: Run, frame: Frame, failure: { error: unknown } | undefined): void {
  frame.ended = true;
  if (run.over) return;
  for (const inner of run.operations.inside(frame)) {
    const waited = run.waits.close(inner);
    if (!waited && !failure) continue;
    if (inner.attempt) inner.attempt.ended = true;
    inner.attempt?.abort(failure?.error);
    run.operations.fail(inner, new SkillError("It was withdrawn, because the step around it has ended."));
  }
  if (run.showsQuestion) run.waits.attemptEnded(frame);
}

/** A step that has an undo finished as its task was canceled or failed. What it did must still be undone. */
function storeLateResult(runtime: Runtime, { id, parent }: TaskRow, entry: StepEntry): void {
  const plan = (row: TaskRow | undefined): Change | undefined => {
    // A retry runs the step again under the same key, and counts on its effect.
    if (!row || !hasStopped(row.state) || detailsOf(row).retriedAs) return undefined;
    const queue: Effect = (tx) => runtime.jobs.queue(tx, { kind: UNDO_JOB, id, inMs: 0 });
    return { ...append(row, [entry], { undos: 1 }), effects: [queue] };
  };
  const write = async (): Promise<void> => {
    // The run's own last commit, which may be the one that ends the task, comes first.
    await runtime.commits.idle();
    const row = await findTask(runtime.db, id);
    if (!row || !hasStopped(row.state)) return;
    // A commit whose answer was lost, or came after word of the cancel, may have stored it after all.
    let stored = false;
    await runtime.tasks.scan(row, (other) => {
      stored ||= other.type === "step" && other.key === entry.key && (!other.error || !!entry.error);
    });
    if (!stored) await runtime.commits.write({ id, parent, plan });
  };
  runtime.background(outlastOutage(write, () => runtime.stopped));
}

function delay(run: Run, operation: Operation, until: number): Promise<void> {
  const about = { type: "retry", name: operation.name, until } as const;
  return new Promise((resolve) => {
    run.waits.open({ operation, about, pins: !run.handler.resumable, settle: () => resolve() });
  });
}

/** Calls a step's function once, and puts its outcome into `entry`. */
async function call(
  run: Run,
  operation: Operation,
  frame: Frame,
  entry: StepEntry,
  { timeout, undo }: Settings,
  fn: () => unknown,
): Promise<void> {
  const { runtime } = run;
  const { name } = operation;
  operation.attempt = frame;
  // A stopping server waits for it, since only its result can be undone.
  if (undo)
    frame.signal.addEventListener(
      "abort",
      () =>
        ["canceled", "failed", "timeout"].includes(frame.signal.reason?.why) &&
        operation.attempt &&
        runtime.lateSteps.add(frame),
    );
  let returned = false;
  entry.started = run.now();
  try {
    const work = runtime.frames.enter(frame, () => run.traced(name, fn));
    const value = await (timeout === undefined ? work : withTimeout(run, frame, name, timeout, Promise.resolve(work)));
    returned = true;
    entry.result = storable(run, frame, name, value);
  } catch (error) {
    entry.error = storeError(error);
    operation.thrown = error;
    if (undo && (returned || frame.signal.aborted)) entry.doubtful = true;
  }
  entry.ended = run.now();
  operation.attempt = undefined;
  runtime.lateSteps.delete(frame);
  endAttempt(run, frame, entry.error && { error: operation.thrown });
}

async function perform(run: Run, operation: Operation, fn: StepFunction, settings: Settings): Promise<void> {
  const { operations, output, journal, runtime } = run;
  const { key, name, record } = operation;
  const { limit, undo } = settings;
  const idempotencyKey = idempotencyKeyOf(run.task, key);
  const unrecorded = operation.isNew && run.mayRepeatUnrecorded(operation);
  const isOpen = (): boolean => operations.open.has(operation) && !run.over;
  for (let first = operation.isNew && !limit; ; first = false) {
    if (record.retryAt !== undefined) await delay(run, operation, record.retryAt);
    const frame = new Frame(run, operation);
    const release = limit && (await takeSlot(run, operation, frame, limit));
    const entry: StepEntry = { type: "step", key, name, started: 0, ended: 0 };
    try {
      const attempt = new Attempt(frame, idempotencyKey, record.ran || unrecorded, record.failures + 1);
      if (!first && isOpen()) output.note({ type: "attempt", key, name, time: run.now() });
      Object.assign(record, { ran: true, retryAt: undefined });
      await journal.stored();
      run.throwIfOver();
      if (!isOpen()) return;
      await call(run, operation, frame, entry, settings, () => fn(attempt));
    } finally {
      release?.();
    }
    if (run.over && undo) storeLateResult(runtime, run.row, entry);
    run.throwIfOver();
    if (!isOpen()) return;
    const { error } = entry;
    if (!error || error.name === "SkillError" || record.failures + 1 >= settings.attempts) {
      operations.finish(operation, entry);
      // A cancel may still get in ahead of the result.
      if (undo) journal.stored().catch(() => storeLateResult(runtime, run.row, entry));
      return;
    }
    const time = run.now();
    const retry = {
      type: "retry",
      key,
      name,
      time,
      error,
      doubtful: entry.doubtful,
      until: time + backoff(record.failures, settings.delays),
    } as const;
    await output.retract(operation, retry);
    record.failed(retry);
  }
}

/** Steps of one name are told apart by the order of their calls, which parallel branches may not keep. */
function warnOfNamesakes(run: Run, { frame, spec, key }: Operation): void {
  if (frame.open === 1 || spec.hint !== undefined || key.endsWith("#1")) return;
  for (const other of run.operations.open) {
    if (other.key === key || other.frame !== frame || other.spec.series !== spec.series) continue;
    run.output.warnOfNamesakes(spec.name, frame);
    return;
  }
}

export function step(
  run: Run,
  frame: Frame,
  name: string,
  fn: StepFunction,
  options?: StepOptions<unknown>,
): Promise<unknown> {
  if (typeof name !== "string" || typeof fn !== "function")
    throw new SkillError("ctx.step takes a name and a function.");
  const settings = options === undefined ? PLAIN : settingsOf(run, frame, options);
  const { hint, undo, limit } = settings;
  const spec: OperationSpec = {
    kind: "step",
    name,
    series: seriesOf(name),
    hint,
    undo: undo && true,
    limited: limit && true,
  };
  const operation = run.operations.begin(frame, spec, (begun) => perform(run, begun, fn, settings));
  if (undo) run.mayUndo(operation.key, undo);
  warnOfNamesakes(run, operation);
  return operation.promise;
}
