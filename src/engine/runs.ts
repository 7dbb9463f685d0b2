import { ByTask } from "./by-task.js";
import type { Slots } from "./slots.js";
import type { TaskHead } from "./store/task-queries.js";
import type { Ender, TaskRow } from "./store/task-row.js";
import type { TaskView } from "./store/task-view.js";
import type { Handler } from "./types.js";

/** A run that only waits stays this long, to spare a quick reply the replay. */
export const LINGER_MS = 2000;
const MOST_LINGERING = 500;

/**
 * Why a handler is called. A `claim` holds its task. A `trial` finds out whether code fits a paused task, and a `probe`
 * whether a task that seemed only to wait had more to do. Those two claim it only if so. An `undo` gets back the
 * closures of its undos, and a `check` only tells whether code fits.
 */
export type Purpose = "claim" | "trial" | "probe" | "undo" | "check";

export const storesNothing = (purpose: Purpose): boolean => purpose === "undo" || purpose === "check";

/** A run, as the rest of the engine sees it. */
export interface LoadedRun {
  readonly row: TaskRow;
  readonly handler: Handler;
  readonly purpose: Purpose;
  readonly replaying: boolean;
  readonly signaled: boolean;
  readonly journal: { readonly writing: boolean; refresh(): Promise<void> };
  replied: TaskView | undefined;
  now(): number;
  notice(head: TaskHead): void;
  unload(): void;
  leaveBehind(): void;
  handOver(): void;
  fail(error: unknown, why: "failed", ender: Ender): void;
}

/**
 * The runs that this node has in memory. The engine cannot see a `fetch` or a timer outside any step, so to unload a
 * run is a guess, which is made harmless. An unloaded run that starts an operation claims its task again, unless
 * another run has had it since. If the node stops soon after, `Scheduler.probe` replays the task once.
 */
export class Runs {
  readonly #runs = new ByTask<LoadedRun>();
  /** Until when, the oldest first. */
  readonly #lingering = new Map<LoadedRun, number>();
  /** Trials and probes. */
  readonly #tentative = new Set<LoadedRun>();
  /** Unloaded runs whose own code may keep them alive, and must then hear of a cancel. */
  readonly #unloaded = new Map<string, WeakRef<LoadedRun>>();
  readonly #collected = new FinalizationRegistry<string>((id) => {
    if (!this.#unloaded.get(id)?.deref()) this.#unloaded.delete(id);
  });

  constructor(readonly slots: Slots) {}

  get tentative(): number {
    return this.#tentative.size;
  }

  get(taskId: string): LoadedRun | undefined {
    return this.#runs.get(taskId);
  }

  /** Also one that has been unloaded, if it is still there to be told. */
  find(taskId: string): LoadedRun | undefined {
    return this.#runs.get(taskId) ?? (this.#unloaded.size > 0 ? this.#unloaded.get(taskId)?.deref() : undefined);
  }

  all(): LoadedRun[] {
    return this.#runs.values();
  }

  /** Follows a run's row: a task that is running has a slot. */
  track(run: LoadedRun): void {
    const { row, purpose } = run;
    const other = this.#runs.get(row.id);
    if (other !== run) {
      if (other && other.row.epoch > row.epoch) {
        run.leaveBehind();
        return;
      }
      other?.leaveBehind();
      this.#runs.set(row.id, run);
    }
    if (purpose !== "claim") this.#tentative.add(run);
    else if (this.#tentative.size > 0) this.#tentative.delete(run);
    if (this.#lingering.size > 0) this.#lingering.delete(run);
    if (row.phase === "running") this.slots.take(row);
    else this.slots.release(row.id);
  }

  delete(run: LoadedRun): void {
    const { id } = run.row;
    if (this.#tentative.size > 0) this.#tentative.delete(run);
    if (this.#lingering.size > 0) this.#lingering.delete(run);
    const current = this.#runs.get(id);
    if (current === run) this.#runs.delete(id);
    if (!current || current === run) this.slots.release(id);
  }

  /** For a run that has let go of its task. It is of use only if something may arrive or fall due soon. */
  linger(run: LoadedRun, expects: boolean): void {
    if (this.#runs.get(run.row.id) !== run) {
      run.unload();
      return;
    }
    this.#lingering.delete(run);
    if (!expects && (run.row.due ?? 0) > run.now() + LINGER_MS) {
      this.#unload(run);
      return;
    }
    this.#lingering.set(run, run.now() + LINGER_MS);
    if (this.#lingering.size > MOST_LINGERING) this.#unload(this.#lingering.keys().next().value as LoadedRun);
  }

  unloadIdle(): void {
    for (const [run, until] of this.#lingering) if (until <= run.now()) this.#unload(run);
  }

  #unload(run: LoadedRun): void {
    const { id } = run.row;
    this.#lingering.delete(run);
    if (run.journal.writing) return;
    this.#runs.delete(id);
    run.unload();
    if (!run.signaled || this.#unloaded.get(id)?.deref() === run) return;
    this.#unloaded.set(id, new WeakRef(run));
    this.#collected.register(run, id);
  }
}
