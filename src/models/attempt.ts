import { Stall } from "./fault.js";
import type { CallOptions, FinishPart, Model, StreamPart } from "./types.js";

/** Where an answer goes. Parts are held back until one `shows`, and until then another target may still take over. */
export interface Audience {
  shows(part: StreamPart): boolean;
  receive(part: StreamPart): void;
}

interface Deadlines {
  firstTokenMs: number;
  idleMs: number;
}

/** No model writes this much. A provider that does is looping, and must not fill the memory. */
const MAX_BYTES = 32 * 1024 * 1024;

function sizeOf(part: StreamPart): number {
  if ("delta" in part) return Buffer.byteLength(part.delta);
  return part.type === "tool-call" || part.type === "file" ? 1 : 0;
}

/** One request to one provider. Its fields say how far it got, also when `run` throws. */
export class Attempt {
  /** Whether the provider began to answer. */
  accepted = false;
  /** Whether the audience has seen any of the answer. */
  shown = false;
  firstTokenMs: number | undefined;
  outputBytes = 0;
  finish: FinishPart | undefined;
  readonly #held: StreamPart[] = [];

  constructor(
    private readonly audience: Audience,
    private readonly onFirstToken: () => void,
  ) {}

  /** Passes on every part but the last, which it keeps as `finish`. */
  async run(model: Model, options: CallOptions, signal: AbortSignal, deadlines: Deadlines): Promise<void> {
    signal.throwIfAborted();
    const stop = new AbortController();
    const abort = (): void => stop.abort(signal.reason);
    const stallAfter = (ms: number, what: string): NodeJS.Timeout =>
      setTimeout(() => stop.abort(new Stall(`${what} within ${ms} ms`)), ms);
    const started = performance.now();
    let timer = stallAfter(deadlines.firstTokenMs, "no first token came");
    signal.addEventListener("abort", abort);
    try {
      const { stream } = await model.doStream({ ...options, abortSignal: stop.signal });
      this.accepted = true;
      for await (const part of stream) {
        this.#take(part);
        if (this.firstTokenMs !== undefined) timer.refresh();
        else if (this.outputBytes > 0) {
          this.firstTokenMs = Math.round(performance.now() - started);
          this.onFirstToken();
          clearTimeout(timer);
          timer = stallAfter(deadlines.idleMs, "no further token came");
        }
      }
      this.#end();
    } catch (error) {
      const reason = stop.signal.aborted ? stop.signal.reason : error;
      stop.abort();
      throw reason;
    } finally {
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
    }
  }

  #take(part: StreamPart): void {
    if (part.type === "error") throw part.error;
    this.outputBytes += sizeOf(part);
    if (this.outputBytes > MAX_BYTES) throw new Error(`The answer is longer than ${MAX_BYTES} bytes.`);
    if (part.type === "finish") this.finish = part;
    else if (this.shown) this.audience.receive(part);
    else {
      this.#held.push(part);
      if (this.audience.shows(part)) this.#release();
    }
  }

  #end(): void {
    const { unified, raw } = this.finish?.finishReason ?? {};
    // Some of the SDK's providers report a stream that just stops as finished, for no reason of the vendor's.
    if (!this.finish || unified === "error" || (unified === "other" && raw === undefined)) {
      throw new Error(`The stream ended ${raw ? `with ${raw}` : "without a finish reason"}.`);
    }
    this.#release();
  }

  #release(): void {
    this.shown = true;
    for (const part of this.#held.splice(0)) this.audience.receive(part);
  }
}
