import { getHeapStatistics } from "node:v8";
import { A2AError } from "../protocol/errors.js";
import { sponsorOf } from "../protocol/owners.js";

/** The rest is for skills' own data, for garbage, and for the many small things that are not counted. */
const SHARE_OF_MEMORY = 0.4;
/** Less than this never waits, so ordinary work goes on whatever the budget holds. */
export const UNCOUNTED_BYTES = 256 * 1024;
/** How long a request waits for memory, for its body or to begin its reply, before it is refused. */
export const REQUEST_WAIT_MS = 30_000;

/** From the heap's limit, or the container's if that is lower. */
export function defaultMemoryBytes(): number {
  const container = process.constrainedMemory() || Number.POSITIVE_INFINITY;
  return Math.floor(SHARE_OF_MEMORY * Math.min(getHeapStatistics().heap_size_limit, container));
}

/** Gives the memory back. Calling it again does nothing. */
export type Release = () => void;

interface WaitLimits {
  /** After this long it is refused with a 503. Without it, it waits for as long as it takes. */
  waitMs?: number;
  signal?: AbortSignal;
}

interface Share {
  /** What it counts as, which is an owner's half at most. */
  bytes: number;
  /** Whether it really takes more than that. */
  oversize: boolean;
}

interface Waiter extends Share {
  admit(): void;
}

const nothingToRelease: Release = () => {};

/**
 * The memory that large work may take at once: requests (`RequestMemory`), replies (`ReaderMemory`), replays and
 * reads of other tasks (`RunMemory`), and files. Owners take turns, and none holds more than half. Work must not wait
 * for more while it holds some, or two could wait for each other. An app and its users count as one owner.
 *
 * An oversize amount counts as a half, so that the other half stays free for ordinary work. It takes more than it
 * counts as, so only one is held at a time. While one is held, the others that wait stand in no one's way.
 */
export class MemoryBudget {
  #used = 0;
  #holdsOversize = false;
  readonly #held = new Map<string, number>();
  /** The owners who wait, the next to be served first. */
  readonly #lines = new Map<string, Waiter[]>();

  constructor(readonly bytes: number) {}

  get #half(): number {
    return Math.floor(this.bytes / 2);
  }

  get used(): number {
    return this.#used;
  }

  /** Whether another owner waits for memory that this one may be holding. */
  isWantedFrom(owner: string): boolean {
    return [...this.#lines.keys()].some((other) => other !== sponsorOf(owner) && this.#isDue(other));
  }

  /** Takes `bytes` if that needs no wait. */
  tryTake(taker: string, bytes: number): Release | undefined {
    if (bytes < UNCOUNTED_BYTES) return nothingToRelease;
    const owner = sponsorOf(taker);
    const share = this.#shareOf(bytes);
    const passes = this.#nextOf(owner) !== undefined || this.#firstDue() !== undefined;
    if (passes || this.#isBarred(share) || !this.#fits(owner, share.bytes)) return undefined;
    const release = this.#hold(owner, share);
    // Other oversize amounts now stand aside for what waits behind them.
    if (share.oversize) this.#serve();
    return release;
  }

  async take(taker: string, bytes: number, { waitMs, signal }: WaitLimits = {}): Promise<Release> {
    signal?.throwIfAborted();
    const owner = sponsorOf(taker);
    return (
      this.tryTake(owner, bytes) ??
      new Promise((resolve, reject) => {
        const leave = (): void => {
          clearTimeout(timer);
          signal?.removeEventListener("abort", abort);
          const others = this.#lines.get(owner)?.filter((other) => other !== waiter) ?? [];
          if (others.length > 0) this.#lines.set(owner, others);
          else this.#lines.delete(owner);
        };
        const refuse = (error: unknown): void => {
          leave();
          reject(error);
          this.#serve();
        };
        const abort = (): void => refuse(signal?.reason);
        const timer = waitMs === undefined ? undefined : setTimeout(() => refuse(this.#busy()), waitMs);
        const waiter: Waiter = {
          ...this.#shareOf(bytes),
          admit: () => {
            leave();
            resolve(this.#hold(owner, waiter));
          },
        };
        signal?.addEventListener("abort", abort);
        this.#lines.set(owner, [...(this.#lines.get(owner) ?? []), waiter]);
      })
    );
  }

  #busy(): A2AError {
    const message = "The server has no memory to spare for this at the moment (limits.memoryBytes). Try again shortly.";
    return new A2AError("UNAVAILABLE", message, { retryAfterSeconds: 1 });
  }

  #shareOf(bytes: number): Share {
    return { bytes: Math.min(Math.ceil(bytes), this.#half), oversize: bytes > this.bytes / 2 };
  }

  #isBarred({ oversize }: Share): boolean {
    return oversize && this.#holdsOversize;
  }

  #nextOf(owner: string): Waiter | undefined {
    return this.#lines.get(owner)?.find((waiter) => !this.#isBarred(waiter));
  }

  /** Whether the next in an owner's line waits only for what others hold. No one may pass it, or it could starve. */
  #isDue(owner: string): boolean {
    const next = this.#nextOf(owner);
    return next !== undefined && (this.#held.get(owner) ?? 0) + next.bytes <= this.#half;
  }

  #firstDue(): string | undefined {
    return [...this.#lines.keys()].find((owner) => this.#isDue(owner));
  }

  #fits(owner: string, bytes: number): boolean {
    return this.#used + bytes <= this.bytes && (this.#held.get(owner) ?? 0) + bytes <= this.#half;
  }

  #hold(owner: string, { bytes, oversize }: Share): Release {
    const change = (by: number): void => {
      const held = (this.#held.get(owner) ?? 0) + by;
      this.#used += by;
      if (oversize) this.#holdsOversize = by > 0;
      if (held > 0) this.#held.set(owner, held);
      else this.#held.delete(owner);
    };
    let released = false;
    change(bytes);
    return () => {
      if (released) return;
      released = true;
      change(-bytes);
      this.#serve();
    };
  }

  #serve(): void {
    for (;;) {
      const owner = this.#firstDue();
      if (owner === undefined) return;
      const next = this.#nextOf(owner) as Waiter;
      if (!this.#fits(owner, next.bytes)) return;
      next.admit();
      const rest = this.#lines.get(owner);
      if (rest && this.#lines.delete(owner)) this.#lines.set(owner, rest);
    }
  }
}
