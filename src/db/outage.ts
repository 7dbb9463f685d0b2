import type { Logger } from "pino";
import { A2AError } from "../protocol/errors.js";

class Outage extends A2AError {}

/** Whether the database is at fault, which its `OutageLog` tells the operator. */
export const isOutage = (error: unknown): boolean => error instanceof Outage;

/** Anyone may be told `message`, so it has no path and no host. Those go in `cause`, which only operators read. */
export function unavailable(message: string, cause?: unknown): A2AError {
  return new Outage("UNAVAILABLE", message, {
    cause: typeof cause === "string" ? new Error(cause) : cause,
    retryAfterSeconds: 1,
  });
}

export const NO_ANSWER = "The database does not answer.";
export const LOCKED = "Another program has locked the database.";
export const READ_ONLY = "The database is read-only, so nothing new can be stored.";
export const FULL = "The database's disk is full, so nothing new can be stored.";

/** An error in the words for an operator. */
export function withCause({ message, cause }: Error): string {
  // A host with several addresses fails with an error for each, and with no message of its own.
  const inner: unknown = cause instanceof AggregateError ? cause.errors[0] : cause;
  return inner instanceof Error && !message.includes(inner.message) ? `${message} (${inner.message})` : message;
}

/** Tells the log when the database falls sick, when the cause changes and when it is well again. */
export class OutageLog {
  #told: string | undefined;

  constructor(
    private readonly log: Logger | undefined,
    private readonly database: string,
  ) {}

  note(fault: Error | undefined): void {
    const { log, database } = this;
    if (fault?.message === this.#told) return;
    this.#told = fault?.message;
    if (fault) log?.error({ database }, withCause(fault));
    else log?.info({ database }, "The database is well again");
  }
}
