// Errors in OpenAI's shape. Its own clients obey `x-should-retry`, and others go by the status alone.

import type { FastifyReply } from "fastify";
import { type A2AError, ERRORS, type ErrorReason } from "../../protocol/errors.js";
import type { Metadata } from "../../protocol/types.js";
import { refuse } from "../../server/failures.js";

export const SHOULD_RETRY = "x-should-retry";
export const TASK_ID = "x-errand-task-id";

/** OpenAI's own codes, where it has one for the same thing. */
const CODES: Partial<Record<ErrorReason, string>> = {
  UNAUTHENTICATED: "invalid_api_key",
  PAYMENT_REQUIRED: "insufficient_quota",
  TOO_MANY_REQUESTS: "rate_limit_exceeded",
};

const TYPES: Record<number, string> = {
  401: "authentication_error",
  402: "insufficient_quota",
  403: "permission_error",
  429: "rate_limit_error",
};

/** Whether the same request may succeed later. */
export function isTransient({ reason }: A2AError): boolean {
  const { http } = ERRORS[reason];
  return http === 408 || http === 429 || http >= 500;
}

export function errorBody({ reason, message, options }: A2AError): { error: Metadata } {
  const { http } = ERRORS[reason];
  const type = TYPES[http] ?? (http >= 500 ? "server_error" : "invalid_request_error");
  const code = options.metadata?.code ?? CODES[reason] ?? reason.toLowerCase();
  // The dispatcher names the fields of A2A's message.
  const param = options.violations?.[0]?.field.replace(/^message(\..*)?$/, "messages") ?? null;
  return { error: { message, type, param, code } };
}

export function sendError(reply: FastifyReply, error: A2AError): void {
  void refuse(reply, error)
    .header(SHOULD_RETRY, String(isTransient(error)))
    .send(errorBody(error));
}
