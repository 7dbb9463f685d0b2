import type { DueWebhook } from "../store/outbox.js";

/** How many webhooks a node serves at once for one URL without its query. */
const PER_ENDPOINT = 32;
/** The lanes that origins compete for. */
const SHARED = 1024;
/** Those beyond the shared ones are for origins that have none. */
const ALL = 2048;

/** Shares out a node's connections, so that receivers which never answer cannot take them all. */
export class Lanes {
  readonly #used = { host: new Map<string, number>(), endpoint: new Map<string, number>() };
  #total = 0;

  get free(): number {
    return ALL - this.#total;
  }

  /** The hosts and endpoints that have their share. */
  busy(): string[] {
    return (["host", "endpoint"] as const).flatMap((by) =>
      [...this.#used[by].keys()].filter((key) => this.#full(by, key)),
    );
  }

  enter(webhook: DueWebhook): boolean {
    if (this.free === 0 || this.#full("host", webhook.host) || this.#full("endpoint", webhook.endpoint)) return false;
    this.#count(webhook, 1);
    return true;
  }

  leave(webhook: DueWebhook): void {
    this.#count(webhook, -1);
  }

  /** An origin may hold a third as many lanes as are left: 256 when it is alone, and fewer as others crowd in. */
  #full(by: "host" | "endpoint", key: string): boolean {
    const share = by === "endpoint" ? PER_ENDPOINT : Math.max(1, (SHARED - this.#total) / 3);
    return (this.#used[by].get(key) ?? 0) >= share;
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
