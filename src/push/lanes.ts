import type { DueWebhook } from "../store/outbox.js";

/** How many webhooks a node serves at once: in all, for one origin, and for one URL without its query. */
const LIMITS = { all: 1024, host: 256, endpoint: 32 };

/** Shares out a node's connections, so that a receiver which never answers cannot take them all. */
export class Lanes {
  readonly #used = { host: new Map<string, number>(), endpoint: new Map<string, number>() };
  #total = 0;

  get free(): number {
    return LIMITS.all - this.#total;
  }

  /** The hosts and endpoints that have their share. */
  busy(): string[] {
    return (["host", "endpoint"] as const).flatMap((by) =>
      [...this.#used[by]].filter(([, count]) => count >= LIMITS[by]).map(([key]) => key),
    );
  }

  enter(webhook: DueWebhook): boolean {
    const full = (by: "host" | "endpoint"): boolean => (this.#used[by].get(webhook[by]) ?? 0) >= LIMITS[by];
    if (this.free === 0 || full("host") || full("endpoint")) return false;
    this.#count(webhook, 1);
    return true;
  }

  leave(webhook: DueWebhook): void {
    this.#count(webhook, -1);
  }

  #count(webhook: DueWebhook, change: number): void {
    this.#total += change;
    for (const by of ["host", "endpoint"] as const) {
      const count = (this.#used[by].get(webhook[by]) ?? 0) + change;
      if (count === 0) this.#used[by].delete(webhook[by]);
      else this.#used[by].set(webhook[by], count);
    }
  }
}
