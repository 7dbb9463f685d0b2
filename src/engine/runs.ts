import { A2AError } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { ByTask } from "./by-task.js";
import type { Run } from "./run.js";

function tooMany(whose: string, limits: Limits, limit: keyof Limits): A2AError {
  const message = `${whose} has reached its limit of ${limits[limit]} running tasks (limits.${limit}). Try again shortly.`;
  return new A2AError("TOO_MANY_REQUESTS", message, { retryAfterSeconds: 1 });
}

/** The runs on this node, and the limits on their number. */
export class Runs {
  readonly #runs = new ByTask<Run>();
  readonly #here = new Map<string, number>();
  #elsewhere = new Map<string, number>();

  constructor(private readonly limits: Limits) {}

  get size(): number {
    return this.#runs.size;
  }

  get(taskId: string): Run | undefined {
    return this.#runs.get(taskId);
  }

  all(): Run[] {
    return this.#runs.values();
  }

  checkRoomFor(owner: string): void {
    const { limits } = this;
    if (this.size >= limits.runningTasksPerNode) throw tooMany("This server", limits, "runningTasksPerNode");
    const running = (this.#here.get(owner) ?? 0) + (this.#elsewhere.get(owner) ?? 0);
    if (running >= limits.runningTasksPerKey) throw tooMany("This key", limits, "runningTasksPerKey");
  }

  /** Takes each key's running tasks on all nodes, this one included. */
  countAll(totals: readonly { owner: string; total: number }[]): void {
    this.#elsewhere = new Map(
      totals.map(({ owner, total }) => [owner, Math.max(0, total - (this.#here.get(owner) ?? 0))]),
    );
  }

  add(run: Run): void {
    this.#runs.set(run.row.id, run);
    this.#count(run, 1);
  }

  delete(run: Run): void {
    if (this.#runs.get(run.row.id) === run) this.#runs.delete(run.row.id);
    this.#count(run, -1);
  }

  #count({ row: { owner } }: Run, by: number): void {
    const count = (this.#here.get(owner) ?? 0) + by;
    if (count > 0) this.#here.set(owner, count);
    else this.#here.delete(owner);
  }
}
