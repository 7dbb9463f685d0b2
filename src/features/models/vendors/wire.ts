// A wire is one protocol for asking a model. These are the changes to a request that several of them need.

import type { CallOptions, Model, Prompt, PromptMessage, StreamPart } from "../types.js";
import type { Quirks } from "./quirks.js";
import { isStrict, type Schema } from "./schemas.js";
import type { Fields } from "./stamps.js";

export interface Wire {
  /** The name under which its package reads `providerOptions`. */
  namespace: string;
  /** The request as the vendor takes it. It depends on nothing but its arguments. */
  prepare(options: CallOptions, quirks: Quirks): CallOptions;
  send: Model["doStream"];
  /** For one answer: gives the parts that take the place of each of the package's. */
  reader?(): (part: StreamPart) => StreamPart[];
}

type FunctionTool = Extract<NonNullable<CallOptions["tools"]>[number], { type: "function" }>;
type ToolResult = Extract<Extract<PromptMessage, { role: "tool" }>["content"][number], { type: "tool-result" }>;
type ResultItem = Extract<ToolResult["output"], { type: "content" }>["value"][number];
type UserPart = Extract<PromptMessage, { role: "user" }>["content"][number];

export function mapTools(options: CallOptions, change: (tool: FunctionTool) => FunctionTool): CallOptions {
  return { ...options, tools: options.tools?.map((tool) => (tool.type === "function" ? change(tool) : tool)) };
}

export const mapToolSchemas = (options: CallOptions, change: (schema: Schema) => Schema): CallOptions =>
  mapTools(options, (tool) => ({ ...tool, inputSchema: change(tool.inputSchema as Schema) }));

/** Adds `providerOptions` that the request does not set itself. */
export function withDefaults<Holder extends Pick<CallOptions, "providerOptions">>(
  holder: Holder,
  namespace: string,
  defaults: Fields,
): Holder {
  const { providerOptions } = holder;
  return {
    ...holder,
    providerOptions: { ...providerOptions, [namespace]: { ...defaults, ...providerOptions?.[namespace] } },
  };
}

export const responseSchemaOf = ({ responseFormat }: CallOptions): Schema | undefined =>
  responseFormat?.type === "json" ? (responseFormat.schema as Schema | undefined) : undefined;

/** The packages ask for strict mode, in which an optional property is an error. */
export function strictWherePossible(options: CallOptions, namespace: string): CallOptions {
  const schema = responseSchemaOf(options);
  return schema ? withDefaults(options, namespace, { strictJsonSchema: isStrict(schema) }) : options;
}

/** Asks for the format in words, for a vendor that cannot enforce the schema. With `jsonMode` it still enforces JSON. */
export function formatInWords(options: CallOptions, jsonMode: boolean): CallOptions {
  if (options.responseFormat?.type !== "json") return options;
  const schema = responseSchemaOf(options);
  const text = schema ? JSON.stringify(schema) : "";
  const [first, ...rest] = options.prompt;
  const system = first?.role === "system" ? first : undefined;
  const told = system?.content.includes(text) && /json/i.test(system.content);
  const instruction = `Give your final answer as JSON and nothing else.${text && ` It must fit this JSON Schema: ${text}`}`;
  const content = [system?.content, instruction].filter(Boolean).join("\n\n");
  const prompt: Prompt = told
    ? options.prompt
    : [{ ...system, role: "system", content }, ...(system ? rest : options.prompt)];
  // JSON mode gives only objects, and most vendors refuse it beside tools.
  const possible = jsonMode && !options.tools?.length && (schema?.type ?? "object") === "object";
  return { ...options, prompt, responseFormat: possible ? { type: "json" } : undefined };
}

/** An image of any other type is left out, since vendors refuse it. */
const IMAGE = /^image\/(png|jpeg|webp|gif|\*)$/;

function imageOf(item: ResultItem): UserPart | undefined {
  if (item.type === "image-url" && URL.canParse(item.url))
    return { type: "file", data: new URL(item.url), mediaType: "image/*" };
  return "data" in item && IMAGE.test(item.mediaType)
    ? { type: "file", data: item.data, mediaType: item.mediaType }
    : undefined;
}

const isImage = (item: ResultItem): boolean =>
  item.type.startsWith("image") || ("data" in item && item.mediaType.startsWith("image/"));

function inWords(item: ResultItem): string {
  if (item.type === "text") return item.text;
  if ("url" in item && !item.url.startsWith("data:")) return `Link: ${item.url}`;
  const kind = `${isImage(item) ? "An image" : "A file"}${"data" in item ? ` of type ${item.mediaType}` : ""}`;
  return `(${kind} was left out, because this model cannot read it.)`;
}

/**
 * Gives each tool's result as one text, and its media where the protocol has a place for them: `inside` the result,
 * or in a user message `after` it. Left alone, some packages would write their bytes into the text.
 */
export function placeToolMedia(options: CallOptions, quirks: Quirks, place: "inside" | "after"): CallOptions {
  const passes = (item: ResultItem): boolean => {
    if (isImage(item)) return !quirks.has("no-images") && imageOf(item) !== undefined;
    return place === "inside" && item.type !== "text";
  };
  const following: UserPart[] = [];
  const convert = (result: ToolResult): ToolResult => {
    const { output, toolName } = result;
    if (output.type !== "content") return result;
    const media = output.value.filter(passes);
    const lines = output.value.filter((item) => !passes(item)).map(inWords);
    if (media.length > 0 && place === "inside") {
      const text = lines.join("\n") || "The result is attached.";
      return { ...result, output: { type: "content", value: [{ type: "text", text }, ...media] } };
    }
    if (media.length > 0) {
      lines.push("(Its images follow in the next message.)");
      following.push(
        { type: "text", text: `From the result of ${toolName}:` },
        ...media.flatMap((item) => imageOf(item) ?? []),
      );
    }
    return { ...result, output: { type: "text", value: lines.join("\n") } };
  };
  const prompt = options.prompt.flatMap((message, at): Prompt => {
    if (message.role !== "tool") return [message];
    const content = message.content.map((part) => (part.type === "tool-result" ? convert(part) : part));
    // Nothing may come between the results of one step.
    if (following.length === 0 || options.prompt[at + 1]?.role === "tool") return [{ ...message, content }];
    return [
      { ...message, content },
      { role: "user", content: following.splice(0) },
    ];
  });
  return { ...options, prompt };
}
