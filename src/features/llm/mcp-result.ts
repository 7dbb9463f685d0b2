// What a model gets of an MCP tool's result. Where something is left out, a note in the text says so.

import { isDeepStrictEqual } from "node:util";
import type { CallToolResult, ContentBlock, Tool } from "@modelcontextprotocol/client";
import { isObject } from "../../protocol/json.js";
import { attachImage, type Images } from "./images.js";
import { compileSchema } from "./json-schema.js";
import { clip, type ToolOutcome } from "./steps.js";

const MISFIT_CHARACTERS = 500;
const PARSED_CHARACTERS = 1024 * 1024;
const TEXT_TYPES = /^(text\/|[^;]*[/+](json|xml|yaml)\s*(;|$))/i;

function lineOf(block: ContentBlock, images: Images): string {
  if (block.type === "text") return block.text;
  if (block.type === "image") return attachImage(images, block.data);
  if (block.type === "audio") return `(${block.mimeType} content was left out.)`;
  if (block.type === "resource_link")
    return [`Link (${block.name}): ${block.uri}`, block.description].filter(Boolean).join(" ");
  const { resource } = block;
  if ("text" in resource) return resource.text;
  const { uri, blob, mimeType = "binary" } = resource;
  if (TEXT_TYPES.test(mimeType)) return Buffer.from(blob, "base64").toString();
  const content = /^image\//i.test(mimeType) ? attachImage(images, blob) : `(${mimeType} content was left out.)`;
  return `Link: ${uri} ${content}`;
}

/** Text is only text to the limits on shape, so a long one is not parsed. No model is given that much. */
function parsed(text: string): unknown {
  try {
    return text.length > PARSED_CHARACTERS ? text : JSON.parse(text);
  } catch {
    return text;
  }
}

/** The specification asks a server to repeat its data as text. Its SDKs wrap what is no object as `{ result }`. */
function repeats(lines: readonly string[], data: unknown): boolean {
  const wrapped = isObject(data) && isDeepStrictEqual(Object.keys(data), ["result"]);
  const forms = wrapped ? [data, data.result] : [data];
  const values = lines.map(parsed);
  const said = [...lines, ...values, ...(values.length > 0 ? [values] : [])];
  return said.some((value) => forms.some((form) => isDeepStrictEqual(value, form)));
}

/** Only a note: the tool has run, and a model that is told of an error would run it again. */
async function misfit(data: unknown, schema: Tool["outputSchema"]): Promise<string | undefined> {
  if (!schema || data === undefined) return undefined;
  const problem = await compileSchema(schema)
    .then((check) => check(data))
    .catch(() => undefined);
  return problem && `(The data does not fit the tool's own schema: ${clip(problem, MISFIT_CHARACTERS)})`;
}

export async function outcomeOfResult(
  { content, structuredContent: data, isError }: CallToolResult,
  outputSchema: Tool["outputSchema"],
): Promise<ToolOutcome> {
  const images: Images = [];
  const lines = content.map((block) => lineOf(block, images));
  if (data !== undefined && !repeats(lines, data)) lines.push(JSON.stringify(data));
  const note = isError ? undefined : await misfit(data, outputSchema);
  if (note) lines.push(note);
  return { ok: !isError, text: lines.join("\n"), ...(images.length > 0 && { images }) };
}
