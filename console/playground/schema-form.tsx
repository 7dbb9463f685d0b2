import type { VNode } from "preact";
import type { Metadata } from "../../src/protocol/types.js";
import { Field, type Values } from "../ui/form.js";
import { sentenceCase } from "../ui/format.js";
import { readSchema, type Schema } from "./schema.js";

interface Slot {
  schema: Schema;
  /** The way to it from the data part's root. */
  trail: string[];
  /** By its parent. */
  required: boolean;
  /** Whether some object above it may be left out, and it with that. */
  inOptional: boolean;
}

const nameOf = ({ trail }: Slot): string => JSON.stringify(trail);

const labelOf = ({ schema, trail }: Slot): string =>
  schema.title ??
  sentenceCase(
    (trail.at(-1) ?? "data").replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`).replaceAll("_", " "),
  );

/** A value that may be of several types is typed as JSON. */
const typeOf = ({ types }: Schema): string | undefined => (types.length === 1 ? types[0] : undefined);

const choicesOf = (schema: Schema): unknown[] | undefined =>
  schema.choices ?? (typeOf(schema) === "boolean" ? [true, false] : undefined);

function childrenOf({ schema, trail, required, inOptional }: Slot): Slot[] {
  return schema.properties.map((property) => ({
    schema: property.schema,
    trail: [...trail, property.name],
    required: property.required,
    inOptional: inOptional || !required,
  }));
}

const shown = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));

function Control({ slot }: { slot: Slot }): VNode {
  const { schema, required, inOptional } = slot;
  const common = { name: nameOf(slot), required: required && !inOptional };
  const placeholder = schema.default === undefined ? undefined : shown(schema.default);
  const choices = choicesOf(schema);
  if (choices) {
    return (
      <select {...common}>
        <option value="">{placeholder ? `Default (${placeholder})` : ""}</option>
        {choices.map((choice, index) => (
          <option key={index} value={JSON.stringify(choice)}>
            {shown(choice)}
          </option>
        ))}
      </select>
    );
  }
  const type = typeOf(schema);
  if (type === "string") return <input {...common} placeholder={placeholder} autocomplete="off" />;
  if (type !== "number" && type !== "integer") {
    return <textarea {...common} class="mono" rows={1} placeholder={placeholder ?? "JSON"} />;
  }
  // A browser counts its steps from the minimum.
  const [step, min] =
    type === "integer" ? [1, schema.minimum && Math.ceil(schema.minimum)] : (["any", schema.minimum] as const);
  return <input {...common} type="number" step={step} min={min} max={schema.maximum} placeholder={placeholder} />;
}

function Fields({ slot }: { slot: Slot }): VNode {
  const children = childrenOf(slot);
  const label = labelOf(slot) + (slot.required ? "" : " (optional)");
  if (children.length === 0) {
    return (
      <Field label={label} hint={slot.schema.description}>
        <Control slot={slot} />
      </Field>
    );
  }
  return (
    <fieldset class="fields">
      {slot.trail.length > 0 && <legend>{label}</legend>}
      {children.map((child) => (
        <Fields key={nameOf(child)} slot={child} />
      ))}
    </fieldset>
  );
}

function read(slot: Slot, values: Values): unknown {
  const children = childrenOf(slot);
  if (children.length === 0) {
    const type = choicesOf(slot.schema) ? "json" : typeOf(slot.schema);
    if (type === "string") return values.text(nameOf(slot));
    return type === "number" || type === "integer"
      ? values.number(nameOf(slot))
      : values.json(nameOf(slot), labelOf(slot));
  }
  const members = children
    .map((child) => [child.trail.at(-1), read(child, values)])
    .filter(([, value]) => value !== undefined);
  return members.length > 0 || (slot.required && !slot.inOptional) ? Object.fromEntries(members) : undefined;
}

function rootOf(json: Metadata): Slot {
  const schema = readSchema(json);
  return { schema, trail: [], required: schema.types.length > 0, inOptional: false };
}

export function SchemaFields({ schema }: { schema: Metadata }): VNode {
  return <Fields slot={rootOf(schema)} />;
}

/** The data part that the fields hold. */
export const readSchemaFields = (schema: Metadata, values: Values): unknown => read(rootOf(schema), values);
