import { isObject } from "../../protocol/json.js";
import { loadPrices } from "../models/prices.js";
import type { Targets } from "../models/targets.js";
import { OPTION_NAMES } from "../models/vendors/quirks.js";
import type { LlmSettings } from "./config.js";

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
function strayKeywords(schema: unknown, at: string): string[] {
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

async function unpriced({ pricing, model }: LlmSettings, targets: Targets): Promise<string[]> {
  if (pricing?.model !== "per_use" || targets.providers.length === 0) return [];
  const warnings: string[] = [];
  for (const target of targets.route(model).targets) {
    if ((await loadPrices(target.provider))(target.model)) continue;
    const remedy = `Set its inputPrice and outputPrice under providers.${target.provider.id}.models.`;
    warnings.push(`pricing is per_use, so ${target.id}, whose price is unknown, is never asked. ${remedy}`);
  }
  return warnings;
}

/** The settings that are valid, and still do not do what they seem to. Its model must be one that `targets` has. */
export async function warningsOn(settings: LlmSettings, targets: Targets): Promise<string[]> {
  const { tools, outputSchema, providerOptions = {} } = settings;
  const ids = targets.providers.flatMap(({ id, type }) => (type === "openai-compatible" ? id : []));
  const known = new Set([...OPTION_NAMES, ...ids]);
  const stray = Object.keys(providerOptions).filter((name) => !known.has(name));
  return [
    ...strayKeywords(outputSchema, "outputSchema"),
    ...Object.entries(tools).flatMap(([name, { inputSchema }]) =>
      strayKeywords(inputSchema, `tools.${name}.inputSchema`),
    ),
    ...stray.map((name) => `providerOptions.${name} reaches no provider. Use one of: ${[...known].join(", ")}.`),
    ...(await unpriced(settings, targets)),
  ];
}
