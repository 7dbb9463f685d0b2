import type { Metadata } from "./types.js";

interface ErrorMapping {
  /** The JSON-RPC code. */
  code: number;
  /** The name of the gRPC status. */
  grpc: string;
  http: number;
}

/** JSON-RPC's code for a server's own errors. Their `reason` tells them apart. */
const SERVER_ERROR = -32000;

/** Every error, by its `ErrorInfo.reason`, with its form on each binding (§5.4). */
export const ERRORS = {
  PARSE_ERROR: { code: -32700, grpc: "INVALID_ARGUMENT", http: 400 },
  INVALID_REQUEST: { code: -32600, grpc: "INVALID_ARGUMENT", http: 400 },
  METHOD_NOT_FOUND: { code: -32601, grpc: "UNIMPLEMENTED", http: 404 },
  INVALID_PARAMS: { code: -32602, grpc: "INVALID_ARGUMENT", http: 400 },
  INTERNAL_ERROR: { code: -32603, grpc: "INTERNAL", http: 500 },
  TASK_NOT_FOUND: { code: -32001, grpc: "NOT_FOUND", http: 404 },
  TASK_NOT_CANCELABLE: { code: -32002, grpc: "FAILED_PRECONDITION", http: 400 },
  PUSH_NOTIFICATION_NOT_SUPPORTED: { code: -32003, grpc: "FAILED_PRECONDITION", http: 400 },
  UNSUPPORTED_OPERATION: { code: -32004, grpc: "FAILED_PRECONDITION", http: 400 },
  CONTENT_TYPE_NOT_SUPPORTED: { code: -32005, grpc: "INVALID_ARGUMENT", http: 400 },
  INVALID_AGENT_RESPONSE: { code: -32006, grpc: "INTERNAL", http: 500 },
  EXTENDED_AGENT_CARD_NOT_CONFIGURED: { code: -32007, grpc: "FAILED_PRECONDITION", http: 400 },
  EXTENSION_SUPPORT_REQUIRED: { code: -32008, grpc: "FAILED_PRECONDITION", http: 400 },
  VERSION_NOT_SUPPORTED: { code: -32009, grpc: "FAILED_PRECONDITION", http: 400 },
  SKILL_NOT_FOUND: { code: -32602, grpc: "INVALID_ARGUMENT", http: 400 },
  BODY_TOO_LARGE: { code: -32600, grpc: "RESOURCE_EXHAUSTED", http: 413 },
  UNAUTHENTICATED: { code: SERVER_ERROR, grpc: "UNAUTHENTICATED", http: 401 },
  PAYMENT_REQUIRED: { code: SERVER_ERROR, grpc: "FAILED_PRECONDITION", http: 402 },
  PERMISSION_DENIED: { code: SERVER_ERROR, grpc: "PERMISSION_DENIED", http: 403 },
  NOT_FOUND: { code: SERVER_ERROR, grpc: "NOT_FOUND", http: 404 },
  REQUEST_TIMEOUT: { code: SERVER_ERROR, grpc: "DEADLINE_EXCEEDED", http: 408 },
  CONFLICT: { code: SERVER_ERROR, grpc: "ALREADY_EXISTS", http: 409 },
  TOO_MANY_REQUESTS: { code: SERVER_ERROR, grpc: "RESOURCE_EXHAUSTED", http: 429 },
  UNAVAILABLE: { code: SERVER_ERROR, grpc: "UNAVAILABLE", http: 503 },
} as const satisfies Record<string, ErrorMapping>;

export type ErrorReason = keyof typeof ERRORS;

export interface FieldViolation {
  field: string;
  description: string;
}

interface ErrorOptions {
  metadata?: Record<string, string>;
  violations?: FieldViolation[];
  retryAfterSeconds?: number;
  /** Over HTTP, sent in place of the binding's own form, where another protocol prescribes one. */
  body?: Metadata;
  cause?: unknown;
}

/** An error whose message is meant for the caller. Any other error is only logged. */
export class A2AError extends Error {
  override readonly name: string = "A2AError";

  constructor(
    readonly reason: ErrorReason,
    message: string,
    readonly options: ErrorOptions = {},
  ) {
    super(message, options.cause === undefined ? undefined : { cause: options.cause });
  }

  /** The `google.rpc` details that every binding carries (§9.5). */
  details(): Metadata[] {
    const { metadata, violations } = this.options;
    const info = {
      "@type": "type.googleapis.com/google.rpc.ErrorInfo",
      reason: this.reason,
      domain: "a2a-protocol.org",
      ...(metadata && { metadata }),
    };
    if (!violations) return [info];
    return [info, { "@type": "type.googleapis.com/google.rpc.BadRequest", fieldViolations: violations }];
  }
}

export function invalidField(field: string, description: string): A2AError {
  return new A2AError("INVALID_PARAMS", `${field}: ${description}`, { violations: [{ field, description }] });
}

/** `version` is given where it decides which methods there are. */
export function noSuchMethod(method: string, known: Iterable<string>, version?: string): A2AError {
  const name = `${JSON.stringify(method.slice(0, 100))}${version ? ` in A2A ${version}` : ""}`;
  const advice = method === "initialize" ? " A client of MCP needs /mcp." : "";
  return new A2AError("METHOD_NOT_FOUND", `There is no method ${name}.${advice} There are: ${[...known].join(", ")}.`);
}

export function taskNotFound(taskId: string): A2AError {
  return new A2AError("TASK_NOT_FOUND", `Task not found: ${taskId}`, { metadata: { taskId } });
}

export function isError(error: unknown, reason: ErrorReason): error is A2AError {
  return error instanceof A2AError && error.reason === reason;
}
