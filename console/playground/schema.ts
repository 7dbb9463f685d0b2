// A schema may be a seller's or a remote agent's, and so hold anything.

import { isObject } from "../../src/protocol/json.js";
import type { Message, Metadata } from "../../src/protocol/types.js";

/** An object that lies deeper, or whose properties would be too many, is typed as JSON. */
const MOST_LEVELS = 6;
const MOST_FIELDS = 100;

/** As much of JSON Schema as becomes a field of its own. */
export interface Schema {
  types: string[];
  title?: string;
  description?: string;
  properties: { name: string; required: boolean; schema: Schema }[];
  choices?: unknown[];
  default?: unknown;
  minimum?: number;
  maximum?: number;
}

const textIn = (value: unknown): string | undefined => (typeof value === "string" && value.trim()) || undefined;
const numberIn = (value: unknown): number | undefined => (typeof value === "number" ? value : undefined);
const listIn = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

/** Leaves out each keyword that is not well formed. */
export function readSchema(given: Metadata): Schema {
  let room = MOST_FIELDS;
  function read(value: unknown, level: number): Schema {
    const json: Metadata = isObject(value) ? value : {};
    const members = isObject(json.properties) ? Object.entries(json.properties) : [];
    const shown = level < MOST_LEVELS && members.length <= room ? members : [];
    room -= shown.length;
    return {
      types: [json.type].flat().flatMap((type) => textIn(type) ?? []),
      title: textIn(json.title),
      description: textIn(json.description),
      properties: shown.map(([name, inner]) => ({
        name,
        required: listIn(json.required).includes(name),
        schema: read(inner, level + 1),
      })),
      choices: listIn(json.enum).length > 0 ? listIn(json.enum) : undefined,
      default: json.default,
      minimum: numberIn(json.minimum),
      maximum: numberIn(json.maximum),
    };
  }
  return read(given, 0);
}

/** Of the data that a question wants, if it says. */
export function schemaOf(question: Pick<Message, "metadata"> | undefined): Metadata | undefined {
  const schema = question?.metadata?.schema;
  return isObject(schema) ? schema : undefined;
}
