import { readFile } from "node:fs/promises";
import { basename } from "node:path";
import { buffer } from "node:stream/consumers";
import { isObject, type Message, type Metadata, type Part, type SendMessageRequest } from "../../client/vocabulary.js";
import type { Flags } from "./flags.js";

export const userMessage = (parts: Part[]): Message => ({ messageId: crypto.randomUUID(), role: "ROLE_USER", parts });

/** Windows tools write a byte order mark, and PowerShell writes UTF-16. */
async function readStdin(): Promise<string> {
  const bytes = await buffer(process.stdin);
  const text = new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf-16le" : "utf-8").decode(bytes);
  return text.replaceAll("\r\n", "\n").replace(/\n$/, "");
}

async function filePart(path: string): Promise<Part> {
  const { lookup } = await import("mime-types");
  const bytes = await readFile(path).catch((error: NodeJS.ErrnoException) => {
    throw new Error(`--file: cannot read ${path} (${error.code}).`);
  });
  return {
    raw: bytes.toString("base64"),
    filename: basename(path),
    mediaType: lookup(path) || "application/octet-stream",
  };
}

function parseJson(flag: string, text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${flag} is not JSON: ${(error as Error).message}`);
  }
}

function metadataOf({ metadata, skill }: Flags): Metadata | undefined {
  const given = metadata === undefined ? undefined : parseJson("--metadata", metadata);
  if (given !== undefined && !isObject(given)) throw new Error("--metadata must be a JSON object.");
  return skill ? { ...given, skill } : given;
}

export async function compose(flags: Flags, words: string[]): Promise<SendMessageRequest> {
  const texts = await Promise.all(words.map((word) => (word === "-" ? readStdin() : word)));
  const parts: Part[] = [
    ...(words.length > 0 ? [{ text: texts.join(" ") }] : []),
    ...(flags.data === undefined ? [] : [{ data: parseJson("--data", flags.data) }]),
    ...(await Promise.all((flags.file ?? []).map(filePart))),
  ];
  // A skill may need no input, but a message needs a part.
  if (parts.length === 0 && flags.skill) parts.push({ text: "" });
  if (parts.length === 0) throw new Error("There is nothing to send. Give some text, - for stdin, --data or --file.");
  return { message: { ...userMessage(parts), contextId: flags.context || undefined }, metadata: metadataOf(flags) };
}
