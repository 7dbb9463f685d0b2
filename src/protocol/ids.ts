import { createHash, hash, randomUUID } from "node:crypto";
import { textsOf } from "./json-pieces.js";

/** The 12 bits after the version count the ids of one millisecond (RFC 9562, section 6.2). */
const IDS_PER_MS = 0x1000;
let latest = { ms: 0, start: "", count: 0 };

/** A UUID that grows with time, so that new rows land at the end of an index. The uuid package takes twice as long. */
export function newId(): string {
  const ms = Math.max(Date.now(), latest.ms + Number(latest.count === IDS_PER_MS));
  if (ms !== latest.ms) {
    const time = ms.toString(16).padStart(12, "0");
    latest = { ms, start: `${time.slice(0, 8)}-${time.slice(8)}-7`, count: 0 };
  }
  return `${latest.start}${(latest.count++).toString(16).padStart(3, "0")}${randomUUID().slice(18)}`;
}

/** A short name for a JSON value, the same in every run. */
export const digestOf = (value: unknown): string => hash("sha256", JSON.stringify(value)).slice(0, 32);

/** As `digestOf`. */
export function* digestInPieces(value: unknown): Generator<void, string> {
  const digest = createHash("sha256");
  for (const text of textsOf(value)) {
    digest.update(text);
    yield;
  }
  return digest.digest("hex").slice(0, 32);
}
