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

/** Saves a file in the worktree, where it is not committed. Gives a note on it, and its bytes if it is no larger than `upTo`. */
async function save(
  ctx: SkillContext,
  part: Part,
  dir: string,
  upTo: number,
): Promise<{ note: string; bytes?: Buffer }> {
  const name = nameOf(part);
  const size = part.text === undefined ? await ctx.fileSize(part) : Buffer.byteLength(part.text);
  if (size === undefined)
    return { note: `### ${name}\nOnly a link was given, which has not been fetched: ${part.url}` };
  // Written and read beside the worktree. Inside it, a running agent could swap the file for a link.
  const draft = join(await mkdtemp(join(dirname(dir), "attachment-")), name);
  const source = part.text === undefined ? ctx.file(part) : Readable.from([part.text]);
  await pipeline(source, createWriteStream(draft));
  const bytes = size <= upTo ? await readFile(draft) : undefined;
  const path = join(await newFolderIn(dir, ATTACHMENTS), name);
  await rename(dirname(draft), dirname(path));
  return { note: `### ${name}\nIt has ${size} bytes, and is saved as ${path}`, bytes };
}

export interface Attachments {
  files: Part[];
  /** Of the context's earlier tasks. They are only named, so that none is taken for the file that the request means. */
  earlier: Part[];
}

/** The text, and after it the files. */
export async function promptWith(
  ctx: SkillContext,
  text: string,
  { files, earlier }: Attachments,
  { dir, takesImages }: { dir: string; takesImages: boolean },
): Promise<ContentBlock[]> {
  const notes = [text];
  const images: ContentBlock[] = [];
  const room = { text: TEXT_BYTES, images: takesImages ? IMAGE_BYTES : 0 };
  if (files.length > 0) notes.push("## Attached files");
  for (const part of files) {
    const { note, bytes = Buffer.alloc(0) } = await save(ctx, part, dir, ONE_IMAGE_BYTES);
    const mimeType = bytes.length <= room.images ? imageTypeOf(bytes) : undefined;
    const content = !mimeType && bytes.length <= room.text ? textIn(bytes) : undefined;
    if (mimeType) {
      room.images -= bytes.length;
      images.push({ type: "image", mimeType, data: bytes.toString("base64") });
    } else if (content) room.text -= bytes.length;
    notes.push(content ? `${note}\n<file>\n${content}\n</file>` : note);
  }
  if (earlier.length > 0) notes.push("## Files from earlier in this conversation");
  for (const part of earlier) notes.push((await save(ctx, part, dir, 0)).note);
  return [{ type: "text", text: notes.join("\n\n") }, ...images];
}
