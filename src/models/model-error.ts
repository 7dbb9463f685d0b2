import type { TraceEvent } from "./types.js";

type ModelErrorCode =
  /** No provider is set up, or none serves that name. */
  | "no-model"
  /** The provider or the router refused the request itself, so another provider would too. */
  | "bad-request"
  | "too-long"
  | "over-budget"
  | "unavailable"
  /** The provider failed after part of its answer had been passed on. */
  | "cut-short";

/** Why the router gave no answer. Its message is fit for the caller. */
export class ModelError extends Error {
  override readonly name: string = "ModelError";

  constructor(
    readonly code: ModelErrorCode,
    message: string,
    readonly trace: TraceEvent[] = [],
  ) {
    super(message);
  }
}
