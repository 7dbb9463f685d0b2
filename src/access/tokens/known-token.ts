import { isError } from "../../protocol/errors.js";
import type { Caller } from "../../protocol/types.js";
import { expiredToken, type Verified } from "./claims.js";
import type { Issuer } from "./issuer.js";
import { PAUSE_MS } from "./pacing.js";

const LONGEST_LOOK_MS = 30_000;

export interface Checked extends Pick<Verified, "issuer" | "expires" | "asOf"> {
  caller: Caller;
}

/**
 * A token that has been good. Its issuer's word holds for `recheck`. Halfway through that time the token is checked
 * again in the background, so that one in steady use never waits. An open stream counts as use.
 */
export class KnownToken {
  readonly issuer: Issuer;
  readonly #check: () => Promise<Checked>;
  /** What ends each open stream, and the rights that it was opened with. */
  readonly #followers = new Map<(why: string) => void, Caller>();
  #caller: Caller;
  #expires = 0;
  #dueAt = 0;
  #trustedUntil = 0;
  #checking: Promise<Caller> | undefined;
  /** Why the last check failed, and until when that stands as the answer. */
  #failed: { error: Error; until: number } | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(first: Checked, check: () => Promise<Checked>) {
    this.issuer = first.issuer;
    this.#check = check;
    this.#caller = this.#accept(first);
  }

  get expires(): number {
    return this.#expires;
  }

  /** As of the last check that it passed. */
  get latest(): Caller {
    return this.#caller;
  }

  /** Undefined if it takes `check` to tell. */
  caller(): Caller | undefined {
    const now = Date.now();
    if (now < this.#dueAt) return this.#caller;
    if (now >= this.#trustedUntil) return undefined;
    this.#checkInBackground();
    return this.#caller;
  }

  check(): Promise<Caller> {
    if (Date.now() >= this.#expires) return Promise.reject(expiredToken());
    if (this.#failed && Date.now() < this.#failed.until) return Promise.reject(this.#failed.error);
    this.#checking ??= this.#checkAgain().finally(() => {
      this.#checking = undefined;
    });
    return this.#checking;
  }

  /** Its next use checks it. */
  distrust(): void {
    this.#dueAt = 0;
    this.#trustedUntil = 0;
  }

  /** An issuer that cannot be asked ends nothing. A caller who was told to try again would send its message twice. */
  #follow(caller: Caller, end: (why: string) => void): () => void {
    this.#followers.set(end, caller);
    this.#timer ??= setInterval(
      () => Date.now() >= this.#dueAt && this.#checkInBackground(),
      Math.min(this.issuer.settings.recheck / 2, LONGEST_LOOK_MS),
    ).unref();
    return () => {
      this.#followers.delete(end);
      if (this.#followers.size > 0) return;
      clearInterval(this.#timer);
      this.#timer = undefined;
    };
  }

  #checkInBackground(): void {
    this.check().catch(() => {});
  }

  #accept({ caller, expires, asOf }: Checked): Caller {
    const { recheck } = this.issuer.settings;
    this.#expires = expires;
    this.#dueAt = Math.min(expires, asOf + recheck / 2);
    this.#trustedUntil = Math.min(expires, asOf + recheck);
    this.#failed = undefined;
    return {
      ...caller,
      credential: { kind: "token", until: () => this.#expires, follow: (end) => this.#follow(caller, end) },
    };
  }

  async #checkAgain(): Promise<Caller> {
    try {
      this.#caller = this.#accept(await this.#check());
    } catch (thrown) {
      const error = thrown as Error;
      this.#failed = { error, until: Date.now() + PAUSE_MS };
      if (!isError(error, "UNAVAILABLE")) this.#refuse(error);
      throw error;
    }
    for (const [end, { admin, roles }] of this.#followers) {
      const hasLost = (admin && !this.#caller.admin) || roles.some((role) => !this.#caller.roles.includes(role));
      if (hasLost) end("The token has lost a role. Subscribe to the task again.");
    }
    return this.#caller;
  }

  #refuse(error: Error): void {
    this.distrust();
    this.#failed = { error, until: Date.now() + this.issuer.settings.recheck / 2 };
    for (const end of this.#followers.keys()) end(error.message);
  }
}
