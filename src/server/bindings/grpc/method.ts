import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { A2AError, invalidField } from "../../../protocol/errors.js";
import type { Limits } from "../../../protocol/limits.js";
import type { ProtocolVersion } from "../../../protocol/types.js";
import type { Operation } from "../../operations.js";

/** A method of one of the two gRPC services, as a translation between protobuf and an operation's v1.0 JSON. */
export interface Method {
  path: string;
  version: ProtocolVersion;
  operation: Operation;
  read(bytes: Buffer, limits: Limits): { tenant?: string; params: unknown };
  /** Takes the operation's result, or an event of its stream. `final` marks the last event. */
  write(output: unknown, final: boolean): Buffer;
}

/** A method as the official SDK's service definitions give it. */
export interface Definition<Request, Response> {
  path: string;
  requestDeserialize(bytes: Buffer): Request;
  responseSerialize(response: Response): Buffer;
}

/** The number of the field that holds a message's parts, in both versions. */
const PARTS = 5;

function* fieldsNumbered(wanted: number, bytes: Uint8Array): Generator<Uint8Array> {
  const reader = new BinaryReader(bytes);
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === wanted && type === WireType.LengthDelimited) yield reader.bytes();
    else reader.skip(type, number);
  }
}

/** A request has room for millions of empty parts, which would take seconds to decode, so they are counted first. */
function refuseManyParts(request: Buffer, messageField: number, limit: number): void {
  let parts = 0;
  for (const message of fieldsNumbered(messageField, request)) {
    for (const _ of fieldsNumbered(PARTS, message)) {
      if (++parts > limit) throw invalidField("message.parts", `Past the limit of ${limit} parts (limits.parts)`);
    }
  }
}

export const undecodable = (path: string, cause: unknown): A2AError =>
  new A2AError("PARSE_ERROR", `The message is no request of ${path}: ${(cause as Error).message}`);

/** `messageField` is the number of the request's field that holds a message, if it has one. */
export function decode<Request>(
  { path, requestDeserialize }: Definition<Request, never>,
  bytes: Buffer,
  limits: Limits,
  messageField: number | undefined,
): Request {
  try {
    if (messageField) refuseManyParts(bytes, messageField, limits.parts);
    return requestDeserialize(bytes);
  } catch (cause) {
    if (cause instanceof A2AError) throw cause;
    throw undecodable(path, cause);
  }
}
