// An error as a gRPC status, with `google.rpc.Status` in its trailers (§10.6).
// The SDK's encoder takes an ErrorInfo alone, so these four small messages are written here.

import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { Metadata, type StatusObject, status } from "@grpc/grpc-js";
import { type A2AError, ERRORS } from "../../../protocol/errors.js";

// Clients drop a call whose trailers pass 8 KB, and an error may quote what the caller sent.
const MESSAGE_BYTES = 700;
const DETAIL_BYTES = 120;
const VIOLATIONS = 10;

type Field = [number: number, value: number | string | Uint8Array];

function encode(fields: Field[]): Uint8Array {
  const writer = new BinaryWriter();
  for (const [number, value] of fields) {
    if (typeof value === "number") writer.tag(number, WireType.Varint).uint32(value);
    else writer.tag(number, WireType.LengthDelimited).bytes(typeof value === "string" ? Buffer.from(value) : value);
  }
  return writer.finish();
}

const pair = (first: string, second: string | Uint8Array): Uint8Array =>
  encode([
    [1, first],
    [2, second],
  ]);

/** Going through UTF-8 also replaces lone surrogates, which the header's percent-encoding would throw on. */
const clip = (text: string, bytes: number): string => Buffer.from(text.slice(0, bytes)).toString("utf8", 0, bytes);

const detail = (type: string, fields: Field[]): Field => [
  3,
  pair(`type.googleapis.com/google.rpc.${type}`, encode(fields)),
];

function detailsOf({ reason, options: { metadata = {}, violations, retryAfterSeconds } }: A2AError): Field[] {
  const entries = Object.entries(metadata).map(([key, value]): Field => [3, pair(key, clip(value, MESSAGE_BYTES))]);
  const details = [detail("ErrorInfo", [[1, reason], [2, "a2a-protocol.org"], ...entries])];
  const fields = violations
    ?.slice(0, VIOLATIONS)
    .map(({ field, description }): Field => [1, pair(clip(field, DETAIL_BYTES), clip(description, DETAIL_BYTES))]);
  if (fields) details.push(detail("BadRequest", fields));
  if (retryAfterSeconds) details.push(detail("RetryInfo", [[1, encode([[1, Math.ceil(retryAfterSeconds)]])]]));
  return details;
}

export function statusOf(error: A2AError): StatusObject {
  const code = status[ERRORS[error.reason].grpc];
  const message = clip(error.message, MESSAGE_BYTES);
  const metadata = new Metadata();
  metadata.set("grpc-status-details-bin", Buffer.from(encode([[1, code], [2, message], ...detailsOf(error)])));
  if (error.options.retryAfterSeconds) metadata.set("retry-after", String(error.options.retryAfterSeconds));
  return { code, details: message, metadata };
}
