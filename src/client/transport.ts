import type { HttpOptions } from "./http.js";
import type { Operation } from "./profiles.js";

export interface Exchange extends HttpOptions {
  signal: AbortSignal;
}

/** Carries an operation over one binding. */
export interface Transport {
  /** The result, or each event of a stream, as A2A v1.0 JSON that has not been checked yet. */
  results(operation: Operation, exchange: Exchange): AsyncGenerator<unknown>;
}
