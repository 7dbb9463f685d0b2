type OutboundFailure = "refused" | "unreachable" | "timeout" | "redirect" | "too-large";

/** Its message never names the address, so it may be shown to a caller who must not learn that. */
export class OutboundError extends Error {
  override readonly name: string = "OutboundError";

  constructor(
    readonly reason: OutboundFailure,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}
