// A2A has no field for the types of a skill's data. Errand's cards have them in an extension, and others beside the skill.

import { defined, isObject, snakeCase } from "./json.js";
import type { AgentCard, AgentExtension, DataSchemas, Metadata } from "./types.js";

const DATA_SCHEMAS = "urn:errand:data-schemas:v1";

/** Undefined if no skill has a schema. */
export function schemasExtension(skills: readonly [id: string, DataSchemas][]): AgentExtension | undefined {
  const byId = (side: keyof DataSchemas): Metadata | undefined => {
    const schemas = skills.map(([id, both]) => [id, both[side]]).filter(([, schema]) => schema);
    return schemas.length > 0 ? Object.fromEntries(schemas) : undefined;
  };
  const [inputs, outputs] = [byId("inputSchema"), byId("outputSchema")];
  if (!inputs && !outputs) return undefined;
  const description = "The JSON Schema of the data part that each skill takes";
  return { uri: DATA_SCHEMAS, description, params: { skills: inputs ?? {}, ...(outputs && { outputs }) } };
}

function objectAt(holder: unknown, key: string): Metadata | undefined {
  const value = isObject(holder) && Object.hasOwn(holder, key) ? holder[key] : undefined;
  return isObject(value) ? value : undefined;
}

/** What a card says of one skill's data. `served` is its JSON, which still has the fields that A2A does not know. */
export function schemasIn({ capabilities }: AgentCard, skillId: string, served?: Metadata): DataSchemas {
  const params = capabilities.extensions?.find(({ uri }) => uri === DATA_SCHEMAS)?.params;
  const skill: unknown = Array.isArray(served?.skills) && served.skills.find((one) => one?.id === skillId);
  const beside = (field: string): Metadata | undefined => objectAt(skill, field) ?? objectAt(skill, snakeCase(field));
  return defined({
    inputSchema: objectAt(params?.skills, skillId) ?? beside("inputSchema"),
    outputSchema: objectAt(params?.outputs, skillId) ?? beside("outputSchema"),
  });
}
