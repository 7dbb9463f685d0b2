// The schemas that a skill gives for its data: their JSON Schema, and the words for data that does not fit.

import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import type { z } from "zod";
import type { FieldViolation } from "../protocol/errors.js";
import { isObject } from "../protocol/json.js";
import type { Metadata } from "../protocol/types.js";

const ANNOTATIONS = ["title", "description", "default", "examples"];
const FIELDS_NAMED = 20;

export const isSchema = (value: unknown): value is StandardSchemaV1 => "~standard" in Object(value);

type Override = (node: { zodSchema: z.core.$ZodTypes; jsonSchema: Metadata }) => void;

export function jsonSchemaOf(schema: unknown, side: "input" | "output", override?: Override): Metadata | undefined {
  const converter = (schema as Partial<StandardJSONSchemaV1> | undefined)?.["~standard"]?.jsonSchema;
  try {
    return converter?.[side]({ target: "draft-2020-12", libraryOptions: { unrepresentable: "any", override } });
  } catch {
    // A schema that JSON Schema cannot express still checks values.
    return undefined;
  }
}

/** Takes out of zod's JSON Schema what would refuse values that zod itself first converts, trims or replaces. */
function loosen({ zodSchema, jsonSchema }: Parameters<Override>[0]): void {
  const def = zodSchema._zod.def as z.core.$ZodTypeDef & { coerce?: boolean; in?: z.core.$ZodTypes };
  const converts = def.coerce || def.type === "catch" || def.in?._zod.def.type === "transform";
  const checks = (def.checks ?? []).map((check) => check._zod.def as { check: string; pattern?: RegExp });
  const inexact = checks.some(({ check, pattern }) => check === "overwrite" || pattern?.flags);
  const kept = converts ? ANNOTATIONS : inexact && [...ANNOTATIONS, "type"];
  for (const keyword of Object.keys(jsonSchema)) if (kept && !kept.includes(keyword)) delete jsonSchema[keyword];
}

/** A JSON Schema to refuse by. It may let through what the schema refuses, and never the other way round. */
export const lenientSchemaOf = (schema: unknown): Metadata | undefined => jsonSchemaOf(schema, "input", loosen);

export function violationsOf(issues: readonly StandardSchemaV1.Issue[]): FieldViolation[] {
  return issues.slice(0, 20).map(({ path = [], message }) => ({
    field: ["data", ...path.map((step) => String(typeof step === "object" ? step.key : step))].join("."),
    description: message,
  }));
}

export const wordViolations = (violations: readonly FieldViolation[]): string =>
  violations.map(({ field, description }) => `${field}: ${description}`).join("; ");

/** Names the fields, since a caller who has sent only text may never have seen the schema. */
export function wordMissingData(schema: Metadata | null | undefined, violations: FieldViolation[]): string {
  const fields = isObject(schema?.properties) ? Object.entries(schema.properties) : [];
  if (fields.length === 0) return `needs a data part. ${wordViolations(violations)}`;
  const shown = fields.slice(0, FIELDS_NAMED).map(([name, field]) => {
    const type = isObject(field) && typeof field.type === "string" ? field.type : "...";
    return `${JSON.stringify(name)}: ${type}`;
  });
  return `needs a data part, as JSON of the form {${shown.join(", ")}${fields.length > FIELDS_NAMED ? ", ..." : ""}}.`;
}
