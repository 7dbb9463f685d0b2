// Checks and copies what a handler hands over, so that it cannot change or break what observers get.

import { isObject } from "../protocol/json.js";
import type { Artifact, Metadata, Part } from "../protocol/types.js";
import { SkillError } from "./skill-error.js";
import type { ArtifactInput } from "./types.js";

const STRINGS = ["text", "raw", "url", "filename", "mediaType"] as const;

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
