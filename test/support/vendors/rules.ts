// What the scripted vendors share. Each refusal is in the words that the vendor's docs or its users report.

// biome-ignore lint/suspicious/noExplicitAny: requests are read freely.
export type Json = any;

export interface Answer {
  text?: string;
  calls?: { name: string; input?: object }[];
  /** Fail with this HTTP status. */
  status?: number;
}

export interface Exchange {
  body: Json;
  url: string;
  headers: Json;
  /** Unique to this request, and starting with the vendor's name. Thoughts and signatures are made from it. */
  mark: string;
  /** What the vendor has given out and will recognise, by a key of its own. */
  issued: Map<string, Json>;
}

export interface Protocol {
  type: "openai" | "openai-compatible" | "anthropic" | "google";
  model: string;
  /** Throws a `Refusal`. */
  check(exchange: Exchange): void;
  events(answer: Answer, exchange: Exchange): object[];
  errorBody?(message: string): unknown;
}

export class Refusal extends Error {}

export function refuseIf(wrong: unknown, message: string) {
  if (wrong) throw new Refusal(message);
}

export const unknownKey = (object: object, known: string[]) => Object.keys(object).find((key) => !known.includes(key));

/** A schema and every schema in it. */
function nodesOf(schema: Json): Json[] {
  if (typeof schema !== "object" || schema === null) return [];
  const named = [schema.properties, schema.$defs].flatMap((each) => Object.values(each ?? {}));
  return [schema, ...[named, schema.items, schema.anyOf, schema.oneOf, schema.allOf].flat().flatMap(nodesOf)];
}

export const isPlainObject = (schema: Json) =>
  schema.type === "object" && !(schema.anyOf ?? schema.oneOf ?? schema.allOf);

export function checkOpenAiSchema(schema: Json, strict: boolean, of: string) {
  refuseIf(
    !isPlainObject(schema),
    `Invalid schema for ${of}: schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf' at the top level.`,
  );
  for (const { type, items, properties = {}, required = [], additionalProperties } of nodesOf(schema)) {
    refuseIf(type === "array" && !items, `Invalid schema for ${of}: array schema missing items.`);
    const loose = additionalProperties !== false || Object.keys(properties).some((name) => !required.includes(name));
    refuseIf(
      strict && type === "object" && loose,
      `Invalid schema for ${of}: 'required' must include every key in properties.`,
    );
  }
}

const GEMINI_KEYWORDS = [
  "type",
  "description",
  "properties",
  "required",
  "items",
  "enum",
  "anyOf",
  "nullable",
  "format",
  "minLength",
];

export function checkGeminiSchema(schema: Json, at: string) {
  for (const node of nodesOf(schema)) {
    const unknown = unknownKey(node, GEMINI_KEYWORDS);
    refuseIf(unknown, `Invalid JSON payload received. Unknown name "${unknown}" at '${at}': Cannot find field.`);
    refuseIf(
      Array.isArray(node.type),
      `Invalid JSON payload received. Unknown name "type" at '${at}': Proto field is not repeating.`,
    );
    refuseIf(node.type === "array" && !Object.keys(node.items ?? {}).length, `${at}.items: missing field.`);
    refuseIf(
      node.required?.some((name) => !node.properties?.[name]),
      `${at}.required: property is not defined`,
    );
    refuseIf(
      node.enum?.some((value) => typeof value !== "string"),
      `Invalid value at '${at}.enum' (TYPE_STRING)`,
    );
    refuseIf(
      node.type === "string" && !["enum", "date-time", undefined].includes(node.format),
      `${at}.format: only 'enum' and 'date-time' are supported for STRING type`,
    );
  }
}

export function checkGeminiSignature(signature: string | undefined, { issued }: Exchange, needed: boolean) {
  refuseIf(needed && !signature, "Function call is missing a thought_signature in functionCall parts.");
  refuseIf(
    signature && signature !== "skip_thought_signature_validator" && !issued.has(signature),
    "Corrupted thought signature.",
  );
}

export const GEMINI_2_REFUSAL = "Function calling with a response mime type: 'application/json' is unsupported";
