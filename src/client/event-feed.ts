import type { StreamResponse } from "../protocol/types.js";

/** A stream that can be looked into, waited on for a while, and closed while a read is pending. */
export class EventFeed {
  readonly #stop = new AbortController();
  readonly #events: AsyncGenerator<StreamResponse>;
  #pending: Promise<IteratorResult<StreamResponse>> | undefined;

  constructor(open: (signal: AbortSignal) => AsyncGenerator<StreamResponse>) {
    this.#events = open(this.#stop.signal);
  }

  /** The next event, which stays next; or undefined at the end. */
  async peek(): Promise<StreamResponse | undefined> {
    this.#pending ??= this.#events.next();
    return (await this.#pending).value;
  }

  async next(patienceMs: number): Promise<StreamResponse | undefined | "silent"> {
    let timer: NodeJS.Timeout | undefined;
    const silence = new Promise<"silent">((resolve) => {
      timer = setTimeout(resolve, patienceMs, "silent");
    });
    try {
      const event = await Promise.race([this.peek(), silence]);
      if (event !== "silent") this.#pending = undefined;
      return event;
    } finally {
      clearTimeout(timer);
    }
  }

  close(): void {
    this.#stop.abort();
    this.#events.return(undefined).catch(() => {});
  }
}
