// Checks and copies what a handler hands over, so that it cannot change or break what observers get.

import { duration } from "../protocol/duration.js";
import { isObject } from "../protocol/json.js";
import type { Artifact, Metadata, Part } from "../protocol/types.js";
import { SkillError } from "./errors.js";
import type { ArtifactInput } from "./types.js";

const STRINGS = ["text", "raw", "url", "filename", "mediaType"] as const;
const BOXES = ["String", "Number", "Boolean"];
const NAME_CHARACTERS = 256;
const LONGEST_MS = 100 * 366 * 86_400_000;

export function asJson<T>(value: T, what: string): T {
  try {
    const json = JSON.stringify(value);
    return json === undefined ? (undefined as T) : JSON.parse(json);
  } catch (cause) {
    throw new SkillError(`${what} cannot be stored as JSON: ${(cause as Error).message}`, { cause });
  }
}

function isPart(part: unknown): boolean {
  if (!isObject(part) || STRINGS.some((name) => part[name] !== undefined && typeof part[name] !== "string"))
    return false;
  return [part.text, part.raw, part.url, part.data].filter((content) => content !== undefined).length === 1;
}

export function checkParts(parts: unknown, what: string, atLeast: number): void {
  if (Array.isArray(parts) && parts.length >= atLeast && parts.every(isPart)) return;
  throw new SkillError(`${what} needs a list of parts, each with exactly one of text, raw (base64), url and data.`);
}

export function partsOf(says: string | Part[], what: string): Part[] {
  const parts = typeof says === "string" ? [{ text: says }] : asJson(says, what);
  checkParts(parts, what, 1);
  return parts;
}

export function metadataOf(metadata: Metadata | undefined): Metadata | undefined {
  if (metadata === undefined || isObject(metadata)) return asJson(metadata, "The metadata");
  throw new SkillError("The metadata must be an object.");
}

/** An update that appends may have no parts, and only change the name or the metadata. */
export function artifactOf(
  input: ArtifactInput,
  appends: boolean,
  newId: (content: ArtifactInput) => string,
): Artifact {
  const copy = asJson(input, "An artifact");
  checkParts(copy?.parts, "An artifact", appends ? 0 : 1);
  return { ...copy, artifactId: String(copy.artifactId || newId(copy)) };
}

/** Names the first thing in a value whose content JSON drops. */
export function lossIn(value: unknown): string | undefined {
  let loss: string | undefined;
  JSON.stringify(value, (_, item: unknown) => {
    if (typeof item === "number" && !Number.isFinite(item)) loss ??= String(item);
    const tag = typeof item === "object" && item ? Object.prototype.toString.call(item).slice(8, -1) : "Object";
    const mayHoldContent = tag !== "Object" && tag !== "Array" && (item as { size?: number }).size !== 0;
    if (mayHoldContent && Object.keys(item as object).length === 0 && !BOXES.includes(tag)) loss ??= tag;
    return item;
  });
  return loss;
}

export function nameOf(name: unknown, what: string): string {
  if (typeof name === "string" && name !== "" && name.length <= NAME_CHARACTERS) return name;
  throw new SkillError(`${what} must be a text of 1 to ${NAME_CHARACTERS} characters.`);
}

export function millisecondsOf(given: unknown, what: string): number {
  const ms = typeof given === "number" ? given : duration.safeParse(given).data;
  if (ms !== undefined && ms >= 0 && ms <= LONGEST_MS) return Math.ceil(ms);
  const got = typeof given === "string" ? JSON.stringify(given.slice(0, 100)) : String(given);
  throw new SkillError(
    `${what} takes milliseconds, or a duration such as "30s" or "2d", of up to 100 years. It got ${got}.`,
  );
}

/** Says what is wrong with an object of options, if anything. A misspelt one would have no effect. */
export function strayKeyIn(given: unknown, what: string, known: readonly string[]): string | undefined {
  const stray = isObject(given) ? Object.keys(given).find((key) => !known.includes(key)) : "";
  return stray === undefined
    ? undefined
    : `${what} is an object with any of ${known.join(", ")}${stray && `, and not "${stray}"`}.`;
}

export function checkKeys(given: unknown, what: string, known: readonly string[]): void {
  const fault = strayKeyIn(given, what, known);
  if (fault) throw new SkillError(fault);
}
