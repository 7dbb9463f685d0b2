// A task's question as an elicitation, and the user's response as the task's answer.

import type { ElicitRequestFormParams, ElicitRequestParams } from "@modelcontextprotocol/server";
import { z } from "zod";
import { Vault } from "../../db/vault.js";
import { invalidField } from "../../protocol/errors.js";
import { isObject } from "../../protocol/json.js";
import type { Caller, Metadata, Part } from "../../protocol/types.js";
import type { Said } from "./tools.js";

export type Mode = "form" | "url";

export interface Question {
  /** Its message's. */
  id: string;
  parts: Part[];
  /** The same, after what the task has written since the last answer. Undefined if that is too much for a form. */
  withOutput: Part[] | undefined;
  schema: Metadata | undefined;
  /** It asks for credentials, which must never go through a form. */
  auth: boolean;
  /** Its task also waits for a callback, and so will hear by itself that the user has signed in. */
  hasCallback: boolean;
  /** Why this caller may not answer it, if so. */
  objection: string | undefined;
}

type Form = ElicitRequestFormParams["requestedSchema"];

const TEXT_FORM: Form = {
  type: "object",
  properties: { text: { type: "string", title: "Answer" } },
  required: ["text"],
};
const FORMATS: unknown[] = ["email", "uri", "date", "date-time"];
const LINK = /https?:\/\/[^\s<>"]*[^\s<>".,;:!?)\]]/;

/** A client that declares elicitation and names no mode has forms. */
export function modesIn(capabilities: unknown): Mode[] {
  const declared = isObject(capabilities) ? capabilities.elicitation : undefined;
  if (!isObject(declared)) return [];
  const named = (["form", "url"] as const).filter((mode) => isObject(declared[mode]));
  return named.length > 0 ? named : ["form"];
}

function keywordsOf(schema: Metadata, ...names: string[]): Metadata {
  return Object.fromEntries(names.flatMap((name) => (schema[name] === undefined ? [] : [[name, schema[name]]])));
}

/** As an `enum`, or as titled options if the schema gives titles. */
function choicesOf(schema: unknown, keyword: "oneOf" | "anyOf"): Metadata | undefined {
  if (!isObject(schema)) return undefined;
  const listed = schema.anyOf ?? schema.oneOf ?? (schema.enum as unknown[])?.map?.((value) => ({ const: value }));
  const options = (Array.isArray(listed) ? listed : [schema]) as Metadata[];
  if (!options.every((option) => typeof option?.const === "string")) return undefined;
  if (!listed || !options.some(({ title }) => title)) return { enum: options.map((option) => option.const) };
  return { [keyword]: options.map((option) => ({ const: option.const, title: option.title ?? option.const })) };
}

/** With only the keywords that a form knows. The whole schema still checks the answer. */
function fieldOf(schema: unknown): Metadata | undefined {
  if (!isObject(schema)) return undefined;
  const common = keywordsOf(schema, "type", "title", "description", "default", "enumNames");
  const choices = choicesOf(schema, "oneOf");
  if (choices) return { ...common, type: "string", ...choices };
  switch (schema.type) {
    case "boolean":
      return common;
    case "number":
    case "integer":
      return { ...common, ...keywordsOf(schema, "minimum", "maximum") };
    case "string":
      return {
        ...common,
        ...keywordsOf(schema, "minLength", "maxLength", FORMATS.includes(schema.format) ? "format" : ""),
      };
    case "array": {
      const items = choicesOf(schema.items, "anyOf");
      if (!items) return undefined;
      return {
        ...common,
        ...keywordsOf(schema, "minItems", "maxItems"),
        items: items.enum ? { type: "string", ...items } : items,
      };
    }
    default:
      return undefined;
  }
}

/** Undefined where the schema is not flat. A single value is asked for in a field named `data`. */
function formOf(schema: Metadata | undefined): Form | undefined {
  if (!schema) return TEXT_FORM;
  const { properties, required } =
    schema.type === "object" ? schema : { properties: { data: { title: "Answer", ...schema } }, required: ["data"] };
  if (!isObject(properties)) return undefined;
  const fields = Object.entries(properties).map(([name, field]) => [name, fieldOf(field)]);
  if (!fields.every(([, field]) => field)) return undefined;
  return { type: "object", properties: Object.fromEntries(fields), ...(Array.isArray(required) && { required }) };
}

function wordsOf(parts: Part[]): string {
  return parts.flatMap(({ text, data, url }) => text ?? url ?? JSON.stringify(data) ?? []).join("\n");
}

/** Undefined if the client has no fitting way to put the question to its user. */
export function elicitationOf(question: Question, modes: readonly Mode[]): ElicitRequestParams | undefined {
  // No one should answer without having seen what the question is about.
  const shown = question.auth ? question.parts : question.withOutput;
  if (!shown || shown.some(({ raw }) => raw !== undefined)) return undefined;
  const message = wordsOf(shown);
  if (question.auth) {
    const link = question.parts.find(({ url }) => url?.startsWith("http"))?.url ?? LINK.exec(message)?.[0];
    // Opening a page gives no data.
    if (!modes.includes("url") || question.schema || !link || !URL.canParse(link)) return undefined;
    return { mode: "url", message, url: link, elicitationId: question.id };
  }
  const requestedSchema = modes.includes("form") ? formOf(question.schema) : undefined;
  return requestedSchema && { mode: "form", message, requestedSchema };
}

/** Clients of 2026 get an elicitation inside a result, where it has no id of its own. */
export function inputRequestOf(params: ElicitRequestParams): {
  method: "elicitation/create";
  params: ElicitRequestParams;
} {
  const { elicitationId: _, ...rest } = params as Metadata;
  return { method: "elicitation/create", params: rest as ElicitRequestParams };
}

const response = z.object({
  action: z.enum(["accept", "decline", "cancel"]),
  content: z.record(z.string(), z.unknown()).nullish(),
});

export type UserResponse = z.output<typeof response>;

export function readResponse(given: unknown): UserResponse {
  const read = response.safeParse(given).data;
  if (!read) throw invalidField("inputResponses", "Expected the result of an elicitation, with its action");
  return read;
}

/** In URL mode, to accept is only to open the page. */
export const opensPage = ({ action }: UserResponse, { auth, hasCallback }: Question): boolean =>
  action === "accept" && auth && hasCallback;

export function answerIn({ content }: UserResponse, { schema, auth }: Question): Said {
  if (auth) return { text: "done" };
  if (schema) return { data: (schema.type === "object" ? content : content?.data) ?? {} };
  if (typeof content?.text === "string") return { text: content.text };
  throw invalidField("text", "Expected the answer, as a string");
}

/** A question that has been put to a client. */
interface Asked {
  taskId: string;
  questionId: string;
  /** The tool whose call it came from. */
  tool: string;
  /** Its name in `inputRequests`. */
  key?: string;
}

/**
 * What a client hands back with its response: the `requestState` of 2026, or the id of an elicitation of 2025. Any node
 * can open it, and only for the caller who was given it. Sent a second time, it answers nothing.
 */
export class QuestionSeals {
  readonly #vault: Vault;

  constructor(vault: Vault) {
    this.#vault = new Vault(vault.derive("MCP questions").toString("hex"));
  }

  seal({ id }: Caller, asked: Asked): string {
    return this.#vault.seal([id, asked]);
  }

  open({ id }: Caller, sealed: unknown): Asked | undefined {
    // Base64 is decoded leniently, so other texts could stand for the same bytes.
    if (typeof sealed !== "string" || Buffer.from(sealed, "base64url").toString("base64url") !== sealed)
      return undefined;
    try {
      const [owner, asked] = this.#vault.open<[string, Asked]>(sealed);
      return owner === id ? asked : undefined;
    } catch {
      return undefined;
    }
  }
}
