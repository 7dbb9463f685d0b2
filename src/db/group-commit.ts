import { nextSlice } from "../capacity/slices.js";
import { isError } from "../protocol/errors.js";
import type { Database, Transaction } from "./database.js";

/** Keeps one transaction short, and its JSON far from the limit on a string's length. */
const MAX_WRITES = 1000;
const MAX_TURNS = 4;
/** A write of this many characters holds the thread for longer than a slice should. */
const LARGE_CHARACTERS = 2 * 1024 * 1024;
/** Large writes are committed in the slices of this one owner. */
const LARGE_WRITES = "large writes";

/**
 * Applies writes, and gives for each the function that is called once they are on disk, and that throws to refuse.
 * Writes at the end that get none are left for the next transaction.
 */
type Apply<Write, Result> = (tx: Transaction, writes: readonly Write[]) => Promise<(() => Result)[]>;

interface Queued<Write, Result> {
  write: Write;
  resolve(result: Result): void;
  reject(error: unknown): void;
}

/** Gathers the writes of many into one transaction for each turn of the event loop. */
export class GroupCommit<Write, Result> {
  readonly #queue: Queued<Write, Result>[] = [];
  #draining: Promise<void> | undefined;
  readonly #large = new Set<Promise<void>>();

  constructor(
    private readonly db: Database,
    private readonly apply: Apply<Write, Result>,
    private readonly atOnce: number = MAX_WRITES,
  ) {}

  /**
   * Resolves once the write is on disk. After UNAVAILABLE it may or may not be there.
   * `characters` is its size, if that may be large. Later writes may pass a large one.
   */
  write(write: Write, characters: number = 0): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (characters >= LARGE_CHARACTERS && !this.db.shared) return this.#commitAlone({ write, resolve, reject });
      this.#queue.push({ write, resolve, reject });
      this.#draining ??= this.#drain();
    });
  }

  async idle(): Promise<void> {
    await Promise.all([this.#draining, ...this.#large]);
  }

  /** SQLite commits on this thread. As a slice, a large commit is followed by a rest, and never by the next one. */
  #commitAlone(queued: Queued<Write, Result>): void {
    const done: Promise<void> = nextSlice(LARGE_WRITES)
      .then(() => this.#commit([queued], "large"))
      .catch(queued.reject)
      .finally(() => this.#large.delete(done));
    this.#large.add(done);
  }

  async #drain(): Promise<void> {
    do {
      await this.#gather();
      const group = this.#queue.splice(0, this.atOnce);
      try {
        await this.#commit(group);
      } catch (error) {
        if (isError(error, "UNAVAILABLE")) for (const { reject } of group) reject(error);
        // One write's fault must not fail its neighbours.
        else for (const queued of group) await this.#commit([queued]).catch(queued.reject);
      }
    } while (this.#queue.length > 0);
    this.#draining = undefined;
  }

  /** A commit costs far more than a turn of the event loop, so it waits while each turn brings more writes. */
  async #gather(): Promise<void> {
    for (let turn = 0, before = 0; turn < MAX_TURNS && this.#queue.length > before; turn++) {
      before = this.#queue.length;
      await new Promise(setImmediate);
    }
  }

  async #commit(group: readonly Queued<Write, Result>[], size?: "large"): Promise<void> {
    const writes = group.map(({ write }) => write);
    const results = await this.db.transaction((tx) => this.apply(tx, writes), size);
    this.#queue.unshift(...group.slice(results.length));
    for (const [index, { resolve, reject }] of group.slice(0, results.length).entries()) {
      try {
        resolve((results[index] as () => Result)());
      } catch (refusal) {
        reject(refusal);
      }
    }
  }
}
