// The JSON Schemas of tools and of an agent's output.

import { isObject } from "../../protocol/json.js";

/** Gives what is wrong with a tool's input or an agent's output, if anything. */
export type SchemaCheck = (input: unknown) => string | undefined;

/** Throws if the schema itself is broken. */
export async function compileSchema(schema: Record<string, unknown>): Promise<SchemaCheck> {
  // Ajv would answer with a promise, which passes for a yes and then rejects with no one to catch it.
  if (schema.$async) throw new Error("A schema must not be $async.");
  const { AjvJsonSchemaValidator } = await import("@modelcontextprotocol/client/validators/ajv");
  // One for each schema, because it keeps schemas by `$id`, which two tools may share.
  const validate = new AjvJsonSchemaValidator().getValidator(schema);
  return (input) => validate(input).errorMessage;
}

const SUBSCHEMAS = [
  ..."items additionalItems prefixItems contains unevaluatedItems allOf anyOf oneOf not if then else".split(" "),
  ..."additionalProperties propertyNames unevaluatedProperties contentSchema".split(" "),
];
const SUBSCHEMAS_BY_NAME = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
const KEYWORDS = [
  ...SUBSCHEMAS,
  ...SUBSCHEMAS_BY_NAME,
  ..."type enum const required format pattern nullable discriminator dependencies dependentRequired".split(" "),
  ..."minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems maxItems".split(" "),
  ..."uniqueItems minContains maxContains minProperties maxProperties contentEncoding contentMediaType".split(" "),
  ..."title description default example examples deprecated readOnly writeOnly".split(" "),
];

/** JSON Schema ignores a keyword that it does not know, so a misspelt one lets anything through. */
export function strayKeywords(schema: unknown, at: string): string[] {
  if (Array.isArray(schema)) return schema.flatMap((item, index) => strayKeywords(item, `${at}.${index}`));
  return Object.entries(isObject(schema) ? schema : {}).flatMap(([key, value]) => {
    if (SUBSCHEMAS.includes(key)) return strayKeywords(value, `${at}.${key}`);
    if (SUBSCHEMAS_BY_NAME.includes(key))
      return Object.entries(Object(value)).flatMap(([name, inner]) => strayKeywords(inner, `${at}.${key}.${name}`));
    return KEYWORDS.includes(key) || /^(\$|x-)/.test(key)
      ? []
      : `${at}.${key} is no keyword of JSON Schema, and checks nothing.`;
  });
}
