import { endLease, renewLease } from "../store/nodes.js";
import { repeat } from "./repeat.js";
import type { Runtime } from "./runtime.js";

const RENEWALS_PER_LEASE = 5;

/** Tells the other nodes that this one is alive. Its tasks are theirs to take once the lease runs out. */
export class Lease {
  #renewed = Number.POSITIVE_INFINITY;
  #doubtUntil = 0;

  constructor(private readonly runtime: Runtime) {}

  /** After an outage every lease has run out, and the living need time to renew theirs. */
  get mayJudgeOthers(): boolean {
    const now = performance.now();
    return now >= this.#doubtUntil && !this.#lapsed(now);
  }

  #lapsed(now: number): boolean {
    return now - this.#renewed > this.runtime.failover / 2;
  }

  /** Gives the function that ends the lease. */
  async take(): Promise<() => Promise<void>> {
    const { db, node, failover, log } = this.runtime;
    if (!db.shared) return async () => {};
    const renew = async (): Promise<void> => {
      await renewLease(db, node, failover);
      const now = performance.now();
      if (this.#lapsed(now)) this.#doubtUntil = now + failover / 2;
      this.#renewed = now;
    };
    await renew();
    const stop = repeat(failover / RENEWALS_PER_LEASE, renew, log);
    return async () => {
      await stop();
      await endLease(db, node).catch((err) => log.warn({ err }, "The lease could not be ended, and will run out"));
    };
  }
}
