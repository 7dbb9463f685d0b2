import type { Metadata } from "../protocol/types.js";

interface SkillErrorOptions {
  /** End the task as REJECTED (the agent will not do this) in place of FAILED. */
  reject?: boolean;
  /** Merged into the task's metadata. */
  metadata?: Metadata;
  cause?: unknown;
}

/**
 * Ends the task with a message for the caller. The message of any other error only goes to the log.
 *
 * @example throw new SkillError("There is no such order.", { reject: true });
 */
export class SkillError extends Error {
  override readonly name: string = "SkillError";
  readonly reject: boolean;
  readonly metadata: Metadata | undefined;

  constructor(message: string, options: SkillErrorOptions = {}) {
    super(message, options);
    this.reject = options.reject ?? false;
    this.metadata = options.metadata;
  }

  /** Goes by the name, so that it holds across two copies of the package and for a step's stored error. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    return value instanceof Error && value.name === "SkillError";
  }
}
