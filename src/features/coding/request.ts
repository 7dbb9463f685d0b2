import { z } from "zod";
import { type A2ATask, type SkillContext, SkillError } from "../../agents/skill.js";
import { VERIFICATION } from "../../protocol/routa.js";
import type { Part } from "../../protocol/types.js";
import type { CodingConfig } from "./config.js";

export const MAX_CRITERIA = 50;
export const PATCH_TYPES: readonly string[] = ["text/x-diff", "text/x-patch"];

/** A name alone: none of git's syntax for ranges, reflogs, searches or paths. */
const revision = z
  .string()
  .max(256)
  .regex(/^(?!-)(?!.*(\.\.|@\{))[^\s\p{Cc}~^:?*[\\]+$/u, "Expected the name of a branch or tag, or a commit id");

const choices = z.strictObject({
  base: revision.optional().describe("The branch, tag or commit to start from or to compare with"),
  criteria: z
    .array(z.string().trim().min(1))
    .min(1)
    .max(MAX_CRITERIA)
    .optional()
    .describe("What must be true of the result"),
  branch: revision.optional().describe("The branch, tag or commit to judge"),
  pullRequest: z.int().positive().optional().describe("The number of the pull request to judge"),
  diff: z.string().min(1).optional().describe("A patch to judge, applied to the base"),
  approvePlan: z.boolean().optional().describe("Ask the caller to approve the plan before any work"),
  allowEmpty: z.boolean().optional().describe("Complete the task even if no file was changed"),
  skipChecks: z.boolean().optional().describe("Do not run the workspace's checks"),
  push: z.boolean().optional().describe("With false, the work is not pushed"),
});

/** What a caller may choose beside the text. Providers and workspaces are chosen by name, and only so. */
export type Choices = z.output<typeof choices> & { workspaceId?: string; provider?: string };

export type CodingTask = A2ATask<Choices | undefined>;

type DataSchemas = Record<"session" | "develop" | "verify" | "coordinate", z.ZodType<Choices | undefined>>;

/** The data part of each skill. */
export function dataSchemas({ workspaces, providers }: CodingConfig): DataSchemas {
  const place = {
    workspaceId: z.enum(Object.keys(workspaces)).optional(),
    provider: z.enum(Object.keys(providers)).optional(),
  };
  const { base, criteria, branch, pullRequest, diff, approvePlan, allowEmpty, skipChecks, push } = choices.shape;
  const verify = z
    .strictObject({ ...place, base, criteria, branch, pullRequest, diff })
    .refine(({ branch, diff }) => branch === undefined || diff === undefined, "Give a branch or a diff, not both")
    .refine(({ branch, pullRequest }) => !branch || !pullRequest, "Give a branch or a pull request, not both");
  return {
    session: z.strictObject(place).optional(),
    develop: z.strictObject({ ...place, base, allowEmpty, skipChecks, push }).optional(),
    verify: verify.optional(),
    coordinate: z.strictObject({ ...place, base, criteria, approvePlan, push }).optional(),
  };
}

export function refuse(message: string): SkillError {
  return new SkillError(message, { reject: true });
}

const isPatch = (part: Part): boolean => PATCH_TYPES.includes(part.mediaType?.split(";")[0] ?? "");

/** The caller's words, without any patch that came with them. */
export function wordsOf({ message }: Pick<CodingTask, "message">): string {
  return message.parts
    .flatMap((part) => (isPatch(part) ? [] : (part.text ?? [])))
    .join("\n")
    .trim();
}

/** The files among the parts. A patch is one too, though it may come as text. */
export const filesIn = (parts: Part[]): Part[] =>
  parts.filter((part) => (part.raw ?? part.url) !== undefined || (part.text !== undefined && isPatch(part)));

/** The files that came with the request, but for the patch that a verification judges. */
export function attachmentsOf({ skill, message: { parts } }: CodingTask): Part[] {
  const judged = skill === VERIFICATION ? parts.find(isPatch) : undefined;
  return filesIn(parts).filter((part) => part !== judged);
}

export function requireWords(task: CodingTask): string {
  const words = wordsOf(task);
  if (!words) throw refuse("Say in a text part what should be done.");
  return words;
}

/**
 * The patch from the data part or a part of its own, as git wrote it before an editor or a shell got to it.
 * Each character is one byte, since the files that it changes may be in any encoding.
 */
export function patchOf({ data, message }: CodingTask, ctx: SkillContext): Promise<string | undefined> {
  return ctx.withFiles(message.parts.filter(isPatch).slice(0, 1), ([part]) => readPatch(data, part));
}

function readPatch(data: Choices | undefined, part: Part | undefined): string | undefined {
  if (part?.url !== undefined) throw refuse("Send or upload the patch itself. Errand does not fetch it from a URL.");
  const given = data?.diff ?? part?.text;
  const bytes = given === undefined ? part && fromUtf16(Buffer.from(part.raw ?? "", "base64")) : Buffer.from(given);
  if (!bytes) return undefined;
  const text = bytes.toString("latin1").replace(/^\xEF\xBB\xBF/, "");
  // In a patch of CRLF files only the files' own lines end so, never the headers.
  const patch = /^\+\+\+ .*\r\n@@/m.test(text) ? text.replaceAll("\r\n", "\n") : text;
  return patch.endsWith("\n") ? patch : `${patch}\n`;
}

/** Windows PowerShell saves `git diff > file` as UTF-16. */
function fromUtf16(bytes: Buffer): Buffer {
  return bytes[0] === 0xff && bytes[1] === 0xfe ? Buffer.from(bytes.toString("utf16le")) : bytes;
}

const ITEM = /^[ \t]*(?:[-*•]|\d+[.)])[ \t]+(?:\[[ xX]\][ \t]+)?(?=\S)/m;

/** The words before a list. */
export const leadOf = (words: string): string => words.split(ITEM, 1)[0] ?? "";

/** The items of a list in the text, each with its indented lines, or else the whole text as one criterion. */
export function criteriaIn(words: string): string[] {
  const [, ...pieces] = words.split(ITEM);
  const items = pieces.map((piece) => (piece.split(/\n(?![ \t])/, 1)[0] ?? "").replace(/\s+/g, " ").trim());
  if (items.length > MAX_CRITERIA)
    throw refuse(`A verdict covers at most ${MAX_CRITERIA} criteria, and the text lists ${items.length}.`);
  return items.length > 0 ? items : [words];
}
