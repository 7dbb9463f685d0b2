// One request to one provider, held to its deadlines and to a size.

import { isObject } from "../../protocol/json.js";
import type { AnswerGate } from "./answer-gate.js";
import { AnswerError, type Stage } from "./faults.js";
import { type Counts, countsIn } from "./measure.js";
import { PlainText } from "./plain-text.js";
import type { CallOptions, StreamPart } from "./types.js";
import type { VendorModel } from "./vendors/vendor-model.js";
import { watchFetches } from "./watched-fetch.js";

interface Deadlines {
  /** The longest silence before the first token, and after it. */
  firstTokenMs: number;
  idleMs: number;
  /** The longest time with signs of life but no token. */
  thinkingMs: number;
}

/** No model writes this much, nor sends it between two tokens. A provider that does must not fill the memory. */
const MAX_BYTES = 32 * 1024 * 1024;
/** Each token comes in an event of some hundred bytes. */
const MAX_STREAM_BYTES = 8 * MAX_BYTES;

function sizeOf(part: StreamPart): number {
  if ("delta" in part) return Buffer.byteLength(part.delta);
  return part.type === "tool-call" || part.type === "file" ? 1 : 0;
}

/** Its fields say how far it got, also when `run` throws. */
export class Attempt {
  stage: Stage = "unsent";
  firstTokenMs: number | undefined;
  outputBytes = 0;
  /** The provider's latest count, for an answer that never reaches its end. */
  countedSoFar: Counts | undefined;
  readonly #stop = new AbortController();
  readonly #started = performance.now();
  /** Any byte puts this off, a ping too. */
  #silence: NodeJS.Timeout | undefined;
  /** Only a token puts this off, since a provider may ping for ever. */
  #thinking: NodeJS.Timeout | undefined;
  #streamBytes = 0;
  #bytesSinceToken = 0;
  /** The provider's latest event, as it came. */
  #event: unknown;

  constructor(
    readonly answer: AnswerGate,
    private readonly deadlines: Deadlines,
    private readonly onFirstToken: () => void,
  ) {}

  async run(model: VendorModel, options: CallOptions, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const stop = this.#stop;
    const abort = (): void => stop.abort(signal.reason);
    signal.addEventListener("abort", abort);
    const { firstTokenMs, idleMs, thinkingMs } = this.deadlines;
    this.#allowSilence(firstTokenMs);
    this.#thinking = this.#stallAfter(Math.max(thinkingMs, firstTokenMs, idleMs));
    const plainText = new PlainText((part) => {
      try {
        if (!stop.signal.aborted) this.#take(part);
      } catch (error) {
        stop.abort(error);
      }
    });
    watchFetches(stop.signal, {
      sending: () => (this.stage = "sent"),
      responded: (ok) => (this.stage = ok ? "accepted" : "refused"),
      received: (bytes) => this.#received(bytes),
      take: (data) => !options.includeRawChunks && plainText.take(data),
    });
    try {
      const { stream } = await model.doStream({ ...options, includeRawChunks: true, abortSignal: stop.signal });
      for await (const part of stream) {
        // The SDK gives its last parts when the stream ends, with no event to cause them.
        plainText.flush();
        if (part.type === "raw") {
          this.#event = part.rawValue;
          this.countedSoFar = countsIn(part.rawValue) ?? this.countedSoFar;
        }
        if (part.type !== "raw" || options.includeRawChunks) this.#take(part);
        plainText.follow(part);
      }
      stop.signal.throwIfAborted();
      this.answer.end(options.maxOutputTokens);
    } catch (error) {
      plainText.flush();
      const reason = stop.signal.aborted ? stop.signal.reason : error;
      stop.abort();
      throw reason;
    } finally {
      clearTimeout(this.#silence);
      clearTimeout(this.#thinking);
      signal.removeEventListener("abort", abort);
    }
  }

  #take(part: StreamPart): void {
    if (part.type === "error") {
      // The SDK leaves out the fields of an error event that it does not know, or fails to read it at all.
      if (!isObject(this.#event) || !this.#event.error) throw part.error;
      throw { statusCode: isObject(part.error) && part.error.statusCode, responseBody: this.#event };
    }
    const { firstTokenMs, idleMs } = this.deadlines;
    const size = sizeOf(part);
    this.outputBytes += size;
    if (this.outputBytes > MAX_BYTES) throw new AnswerError("unresponsive", `its answer is over ${MAX_BYTES} bytes`);
    this.answer.add(part);
    // A model that keeps its reasoning to itself has begun all the same.
    if (part.type === "reasoning-start" && this.outputBytes === 0) this.#allowSilence(Math.max(firstTokenMs, idleMs));
    if (size === 0) return;
    this.#bytesSinceToken = 0;
    this.#thinking?.refresh();
    if (this.firstTokenMs !== undefined) return;
    this.firstTokenMs = Math.round(performance.now() - this.#started);
    this.#allowSilence(idleMs);
    this.onFirstToken();
  }

  #received(bytes: number): void {
    this.#silence?.refresh();
    this.#streamBytes += bytes;
    this.#bytesSinceToken += bytes;
    if (this.#bytesSinceToken > MAX_BYTES || this.#streamBytes > MAX_STREAM_BYTES) {
      this.#stop.abort(new AnswerError("unresponsive", "it sent more than any answer needs"));
    }
  }

  #allowSilence(ms: number): void {
    clearTimeout(this.#silence);
    this.#silence = this.#stallAfter(ms);
  }

  #stallAfter(ms: number): NodeJS.Timeout {
    return setTimeout(() => {
      const message = `no ${this.firstTokenMs === undefined ? "first" : "further"} token came within ${ms} ms`;
      this.#stop.abort(new AnswerError(this.stage === "accepted" ? "stalled" : "unresponsive", message));
    }, ms);
  }
}
