// How a wrong, missing or unknown field is worded, in errand.yaml and on every route of /api/v1.

import { closest, distance } from "fastest-levenshtein";
import type { z } from "zod";

export type Path = readonly PropertyKey[];

/** A request may hold a million unknown keys, or a huge one, and a search for the nearest name is slow. */
const MAX_UNKNOWN_KEYS = 100;
const MAX_KEY_LENGTH = 100;

const KINDS: Record<string, string> = {
  string: "text",
  number: "a number",
  int: "a whole number",
  boolean: "true or false",
  array: "a list",
  object: "keys and values",
  record: "keys and values",
};

export function dotted(path: Path): string {
  return path
    .map((key, index) => (typeof key === "number" ? `[${key}]` : `${index > 0 ? "." : ""}${String(key)}`))
    .join("");
}

function unknownKey(key: string, known: readonly string[]): string {
  if (known.length === 0 || key.length > MAX_KEY_LENGTH) return "Unknown key";
  const plain = (name: string): string => name.toLowerCase().replace(/[-_\s]/g, "");
  const nearest = closest(plain(key), known.map(plain));
  const name = known.find((candidate) => plain(candidate) === nearest);
  const isTypo = distance(plain(key), nearest) <= Math.max(2, key.length / 3);
  const longer = known.filter((candidate) => plain(key).length > 2 && plain(candidate).startsWith(plain(key)));
  if (isTypo || longer.length === 1) return `Unknown key. Did you mean "${isTypo ? name : longer[0]}"?`;
  return `Unknown key. The nearest is "${name}", of: ${known.join(", ")}`;
}

/** A record refuses keys too, if its own come from a list. */
function keysOf(schema: z.ZodObject | z.ZodRecord): string[] {
  return "shape" in schema ? Object.keys(schema.shape) : [...(schema.keyType._zod.values ?? [])].map(String);
}

/** For a value that may be of several kinds, and is of none. */
function noneOfKinds(choices: z.core.$ZodIssue[][]): string | undefined {
  const kinds = choices.map(([first]) => first?.code === "invalid_type" && !first.path.length && KINDS[first.expected]);
  return kinds.length > 0 && kinds.every(Boolean) ? `Expected ${[...new Set(kinds)].join(", or ")}` : undefined;
}

const UNITS: Record<string, string> = { string: "character", array: "item" };

function outOfBounds(issue: z.core.$ZodRawIssue<z.core.$ZodIssueTooSmall | z.core.$ZodIssueTooBig>): string {
  const [bound, words] =
    issue.code === "too_small"
      ? [issue.minimum, issue.inclusive ? "at least" : "more than"]
      : [issue.maximum, issue.inclusive ? "at most" : "less than"];
  const unit = UNITS[issue.origin];
  return `Expected ${issue.exact ? "exactly" : words} ${bound}${unit ? ` ${unit}${bound === 1 ? "" : "s"}` : ""}`;
}

/** In place of zod's wording. It never repeats a value, which may be a credential. */
export const wording: z.core.$ZodErrorMap = (issue) => {
  if (issue.code === "unrecognized_keys") {
    const known = keysOf(issue.inst as z.ZodObject | z.ZodRecord);
    return issue.keys
      .slice(0, MAX_UNKNOWN_KEYS)
      .map((key) => unknownKey(key, known))
      .join("\n");
  }
  if (issue.code === "too_small" || issue.code === "too_big") return outOfBounds(issue);
  if (issue.code === "invalid_format" && issue.format === "url") return "Expected a URL such as https://example.com";
  if (issue.code === "invalid_key") return issue.issues[0]?.message;
  if (issue.code === "invalid_value") return `Expected one of: ${issue.values.join(", ")}`;
  if (issue.code === "invalid_union") {
    return Array.isArray(issue.options) ? `Expected one of: ${issue.options.join(", ")}` : noneOfKinds(issue.errors);
  }
  if (issue.code !== "invalid_type") return undefined;
  return issue.input === undefined ? "This key is required" : `Expected ${KINDS[issue.expected] ?? issue.expected}`;
};

/** The fields at fault in an issue that `wording` has worded. Zod makes one issue of all of an object's unknown keys. */
export function faultyFields(issue: z.core.$ZodIssue): { path: Path; message: string }[] {
  if (issue.code !== "unrecognized_keys") return [issue];
  const messages = issue.message.split("\n");
  return issue.keys
    .slice(0, MAX_UNKNOWN_KEYS)
    .map((key, index) => ({ path: [...issue.path, key], message: messages[index] ?? issue.message }));
}
