import { A2AError } from "../../../protocol/errors.js";
import type { ProtocolVersion } from "../../../protocol/types.js";
import type { Operation } from "../../operations.js";

/** A method of one of the two gRPC services, as a translation between protobuf and an operation's v1.0 JSON. */
export interface Method {
  path: string;
  version: ProtocolVersion;
  operation: Operation;
  read(bytes: Buffer): { tenant?: string; params: unknown };
  /** Takes the operation's result, or an event of its stream. `final` marks the last event. */
  write(output: unknown, final: boolean): Buffer;
}

/** A method as the official SDK's service definitions give it. */
export interface Definition<Request, Response> {
  path: string;
  requestDeserialize(bytes: Buffer): Request;
  responseSerialize(response: Response): Buffer;
}

export function decode<Request>({ path, requestDeserialize }: Definition<Request, never>, bytes: Buffer): Request {
  try {
    return requestDeserialize(bytes);
  } catch (cause) {
    throw new A2AError("PARSE_ERROR", `The message is no request of ${path}: ${(cause as Error).message}`);
  }
}
