import { A2AError } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { sponsorOf } from "../protocol/owners.js";
import { ByTask } from "./by-task.js";
import type { Update } from "./changes.js";
import { laneOf } from "./phases.js";
import type { Locked } from "./store/batch.js";
import type { TaskRow } from "./store/task-row.js";
import type { Handler } from "./types.js";

function tooMany(whose: string, limits: Limits, limit: keyof Limits): A2AError {
  const message = `${whose} has reached its limit of ${limits[limit]} running tasks (limits.${limit}). Try again shortly.`;
  return new A2AError("TOO_MANY_REQUESTS", message, { retryAfterSeconds: 1 });
}

/** The tasks that this node is running, and the limits on their number. */
export class Slots {
  /** The sponsor of each, by whom they are counted. */
  readonly #taken = new ByTask<string>();
  readonly #here = new Map<string, number>();
  #elsewhere = new Map<string, number>();

  constructor(
    private readonly node: string,
    private readonly limits: Limits,
    private readonly freed: () => void,
  ) {}

  get size(): number {
    return this.#taken.size;
  }

  get free(): number {
    return this.limits.runningTasksPerNode - this.size;
  }

  freeFor(owner: string): number {
    const sponsor = sponsorOf(owner);
    const running = (this.#here.get(sponsor) ?? 0) + (this.#elsewhere.get(sponsor) ?? 0);
    return Math.min(this.free, this.limits.runningTasksPerKey - running);
  }

  checkRoomFor(owner: string): void {
    if (this.free <= 0) throw tooMany("This server", this.limits, "runningTasksPerNode");
    if (this.freeFor(owner) <= 0) throw tooMany("This key", this.limits, "runningTasksPerKey");
  }

  /** Gives a task a slot, or a place in line. Unless it is its `turn`, it does not pass those who are in line already. */
  place(row: TaskRow, { concurrency }: Handler, locked: Locked, turn = false): Update {
    const { node } = this;
    const lane = laneOf(row);
    const load = concurrency && locked.lane(lane);
    const full = load && !row.keeps && (load.placed >= concurrency.max || (load.ready > 0 && !turn));
    if (full || !(this.has(row.id) || this.freeFor(row.owner) > 0)) {
      return { phase: "ready", lane, due: null, unloader: null };
    }
    // A run that waited in line in another node's memory goes on there.
    if ((row.node ?? node) === node) this.take(row);
    const inLane = { lane: concurrency ? lane : null, keeps: concurrency?.throughWaits ? 1 : 0 };
    return { phase: "running", node: row.node ?? node, ...inLane, due: null, unloader: null };
  }

  has(id: string): boolean {
    return this.#taken.get(id) !== undefined;
  }

  take({ id, owner }: TaskRow): void {
    if (this.has(id)) return;
    const sponsor = sponsorOf(owner);
    this.#taken.set(id, sponsor);
    this.#here.set(sponsor, (this.#here.get(sponsor) ?? 0) + 1);
  }

  release(id: string): void {
    const sponsor = this.#taken.get(id);
    if (sponsor === undefined) return;
    this.#taken.delete(id);
    const count = (this.#here.get(sponsor) ?? 0) - 1;
    if (count > 0) this.#here.set(sponsor, count);
    else this.#here.delete(sponsor);
    this.freed();
  }

  countElsewhere(totals: readonly { owner: string; total: number }[]): void {
    this.#elsewhere = new Map();
    for (const { owner, total } of totals) {
      const sponsor = sponsorOf(owner);
      this.#elsewhere.set(sponsor, (this.#elsewhere.get(sponsor) ?? 0) + total);
    }
  }
}
