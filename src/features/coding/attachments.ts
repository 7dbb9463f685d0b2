// The files that come with a request or an answer, on their way to an agent.

import { createWriteStream } from "node:fs";
import { mkdir, mkdtemp, readFile, realpath, rename, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { ContentBlock } from "@agentclientprotocol/sdk";
import { type SkillContext, SkillError } from "../../agents/skill.js";
import type { Part } from "../../protocol/types.js";
import { ATTACHMENTS } from "./permissions.js";

/** Of one message, in its prompt. The agent reads the rest from the disk, as far as it needs to. */
const TEXT_BYTES = 100_000;
const IMAGE_BYTES = 12_000_000;
/** Anthropic takes 5 MB of base64 for an image. */
const ONE_IMAGE_BYTES = 3_750_000;
const NAME_CHARACTERS = 60;

/** The kinds that every vendor's models take. One that is called so, and is not, would fail the whole prompt. */
const IMAGE_SIGNATURES: Readonly<Record<string, RegExp>> = {
  "image/png": /^\x89PNG/,
  "image/jpeg": /^\xFF\xD8\xFF/,
  "image/gif": /^GIF8[79]a/,
  "image/webp": /^RIFF.{4}WEBP/s,
};

function imageTypeOf(bytes: Buffer): string | undefined {
  const start = bytes.toString("latin1", 0, 12);
  return Object.keys(IMAGE_SIGNATURES).find((type) => IMAGE_SIGNATURES[type]?.test(start));
}

function textIn(bytes: Buffer): string | undefined {
  try {
    const encoding = bytes[0] === 0xff && bytes[1] === 0xfe ? "utf-16le" : "utf-8";
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    return text.includes("\0") ? undefined : text;
  } catch {
    return undefined;
  }
}

function nameOf({ filename = "" }: Part): string {
  const name = filename.replace(/^.*[/\\]/s, "").replace(/[^\p{L}\p{N}._-]+/gu, "_");
  return /^\.*$/.test(name) ? "file" : [...name].slice(-NAME_CHARACTERS).join("");
}

/** Makes a new folder below `parent`, unless a setup line or the agent has turned the way there into a link. */
export async function newFolderIn(dir: string, parent: string): Promise<string> {
  let path = dir;
  for (const name of parent.split("/")) {
    path = join(path, name);
    await mkdir(path).catch(() => {});
    if ((await realpath(path).catch(() => "")) !== path || !(await stat(path)).isDirectory())
      throw new SkillError(`The worktree's ${parent} is no longer a folder.`);
  }
  return mkdtemp(`${path}/`);
}

/** The text, and after it the files. Each is saved in the worktree, where it is not committed. */
export async function promptWith(
  ctx: SkillContext,
  text: string,
  files: Part[],
  { dir, takesImages }: { dir: string; takesImages: boolean },
): Promise<ContentBlock[]> {
  if (files.length === 0) return [{ type: "text", text }];
  const notes = [text, "## Attached files"];
  const images: ContentBlock[] = [];
  const room = { text: TEXT_BYTES, images: takesImages ? IMAGE_BYTES : 0 };
  for (const part of files) {
    const size = part.text === undefined ? await ctx.fileSize(part) : Buffer.byteLength(part.text);
    if (size === undefined) {
      notes.push(`### ${nameOf(part)}\nOnly a link was given, which has not been fetched: ${part.url}`);
      continue;
    }
    // Written and read beside the worktree. Inside it, a running agent could swap the file for a link.
    const draft = join(await mkdtemp(join(dirname(dir), "attachment-")), nameOf(part));
    const source = part.text === undefined ? ctx.file(part) : Readable.from([part.text]);
    await pipeline(source, createWriteStream(draft));
    const bytes = size <= ONE_IMAGE_BYTES ? await readFile(draft) : Buffer.alloc(0);
    const path = join(await newFolderIn(dir, ATTACHMENTS), nameOf(part));
    await rename(dirname(draft), dirname(path));
    const heading = `### ${nameOf(part)}\nIt has ${size} bytes, and is saved as ${path}`;
    const mimeType = size <= room.images ? imageTypeOf(bytes) : undefined;
    const content = !mimeType && size <= room.text ? textIn(bytes) : undefined;
    if (mimeType) {
      room.images -= size;
      images.push({ type: "image", mimeType, data: bytes.toString("base64") });
    } else if (content) room.text -= size;
    notes.push(content ? `${heading}\n<file>\n${content}\n</file>` : heading);
  }
  return [{ type: "text", text: notes.join("\n\n") }, ...images];
}
