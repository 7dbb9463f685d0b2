import type { SkillContext, Turn } from "../../agents/skill.js";
import { REPLY } from "../../protocol/fold.js";
import { textOf } from "../../protocol/parts.js";
import { hasEnded } from "../../protocol/states.js";
import type { Message, Part } from "../../protocol/types.js";
import { fileIdOf } from "../../protocol/uploads.js";
import { estimateTokens } from "../models/prices.js";
import type { Prompt } from "../models/types.js";
import { carriedTurns } from "./carried.js";
import {
  clip,
  isDeferred,
  MODEL_STEP,
  type ModelStep,
  messagesOf,
  openingOf,
  TOOL_STEP,
  type ToolStep,
} from "./steps.js";

interface MemoryLimits {
  messages: number;
  tokens: number;
}

/** Long turns fill the memory soon, so it is tried with a few first. */
const FIRST_TURNS = 8;
/** How many turns are read beyond the limit, for those that are forgotten. Each is tried until it is enough. */
const SPARE_TURNS = [5, 20, 80, 320];
const UNFINISHED = "(I did not finish this answer.)";

const replyOf = ({ task }: Turn): string =>
  textOf(task.artifacts?.find(({ artifactId }) => artifactId === REPLY)?.parts ?? []);

/** A message that no model answered is forgotten, or one that providers refuse would spoil the context for good. */
const answered = (turn: Turn): boolean =>
  replyOf(turn).trim() !== "" ||
  turn.steps.some(
    ({ name, result }) => name === MODEL_STEP && !isDeferred(result) && (result as ModelStep).content.length > 0,
  );

const answer = (text: string): Prompt => [{ role: "assistant", content: [{ type: "text", text }] }];

/** One way to recall a turn. */
interface Form {
  messages: Prompt;
  /** What its first message says of the tasks that it refers to. */
  referenced?: string;
}

/** The fullest is first. */
function formsOf(turn: Turn, tokens: number): Form[] {
  const { task, steps } = turn;
  const rounds: { step: ModelStep; results: ToolStep[] }[] = [];
  for (const { name, result } of steps) {
    if (isDeferred(result)) continue;
    if (name === MODEL_STEP && result) rounds.push({ step: result as ModelStep, results: [] });
    else if (name.startsWith(TOOL_STEP) && result) rounds.at(-1)?.results.push(result as ToolStep);
  }
  const written = replyOf(turn);
  const output = rounds.at(-1)?.step.output;
  const reply = output ? JSON.stringify(output.data) : written;
  // The caller has sent a new message in place of an answer, and may still send the answer.
  const pending = hasEnded(task.status.state)
    ? undefined
    : `This call is still open in task ${task.id}, and goes on when the user answers its question there. Do not make it again.`;
  const said = rounds.flatMap(({ step, results }) => messagesOf(step, results, pending));
  // What the caller saw of an answer that was cancelled or cut off.
  const cutOff = written.slice(rounds.reduce((length, { step }) => length + step.text.length, 0)).trim();
  if (cutOff) said.push(...answer(cutOff));
  // Some models insist that user and assistant alternate.
  if (said.at(-1)?.role !== "assistant") said.push(...answer(UNFINISHED));
  const parts = task.history?.[0]?.parts ?? [];
  const asked = openingOf(parts, undefined);
  const brief = [asked, ...answer(reply.trim() ? reply : UNFINISHED)];
  const referenced = rounds[0]?.step.referenced;
  if (estimateTokens(brief) <= tokens) {
    return [{ messages: [openingOf(parts, referenced), ...said], referenced }, { messages: brief }];
  }
  // It would never fit, and so would hide every turn before it. Cut like this, it takes about a quarter of the room.
  const cut = (text: string): string => clip(text, Math.floor(tokens / 2));
  const question = asked.content
    .map((part) => (part.type === "text" ? part.text : "(A file was left out.)"))
    .join("\n\n");
  const opening = openingOf([{ text: cut(question) }], undefined);
  return [{ messages: [opening, ...answer(cut(reply.trim() || UNFINISHED))] }];
}

interface KeptTurn extends Form {
  turn: Turn;
}

/**
 * The newest turns that fit, oldest first. A turn is kept whole, or as its question and reply alone,
 * so a tool call is never parted from its result.
 */
export function recall(turns: readonly Turn[], limits: MemoryLimits): { kept: KeptTurn[]; full: boolean } {
  let { messages, tokens } = limits;
  const kept: KeptTurn[] = [];
  for (const turn of turns.toReversed()) {
    // A large turn is read only when it is used, so those past the limits are not even looked at.
    if (!answered(turn)) continue;
    const fits = (form: Form): boolean => form.messages.length <= messages && estimateTokens(form.messages) <= tokens;
    const form = formsOf(turn, limits.tokens).find(fits);
    if (!form) return { kept, full: true };
    messages -= form.messages.length;
    tokens -= estimateTokens(form.messages);
    kept.unshift({ turn, ...form });
    if (messages < 2) return { kept, full: true };
  }
  return { kept, full: false };
}

/** A turn as it is remembered, with a stored file as a link. */
export interface Recalled extends Form {
  /** The parts of its first message, if some of them are stored files, and the size of those. */
  withFiles?: { parts: Part[]; bytes: number };
}

async function storedBytes(ctx: SkillContext, parts: readonly Part[]): Promise<number> {
  let bytes = 0;
  for (const part of parts) if (fileIdOf(part.url)) bytes += (await ctx.fileSize(part)) ?? 0;
  return bytes;
}

/** What the agent remembers of the task's context. */
export async function readMemory(ctx: SkillContext, own: Message, limits: MemoryLimits): Promise<Recalled[]> {
  const wanted = Math.floor(limits.messages / 2);
  if (wanted === 0) return [];
  let kept: KeptTurn[] = [];
  for (const limit of [...(wanted > FIRST_TURNS ? [FIRST_TURNS] : []), ...SPARE_TURNS.map((spare) => wanted + spare)]) {
    const turns = await ctx.history({ limit });
    let recalled = recall(turns, limits);
    if (!recalled.full && turns.length < limit) {
      const carried = carriedTurns(turns[0] ? turns[0].task.history?.[0] : own, 2 * limits.messages);
      if (carried.length > 0) recalled = recall([...carried, ...turns], limits);
    }
    kept = recalled.kept;
    if (recalled.full || turns.length < limit) break;
  }
  const memory: Recalled[] = [];
  for (const { turn, ...form } of kept) {
    const parts = turn.task.history?.[0]?.parts ?? [];
    const bytes = await storedBytes(ctx, parts);
    memory.push({ ...form, withFiles: bytes > 0 ? { parts, bytes } : undefined });
  }
  return memory;
}

/**
 * Calls `work` with a message's parts and the remembered turns, both with their stored files inline. Of the turns' files,
 * the newest come first, for as far as the room in tokens and bytes goes. The rest stay links.
 */
export async function withStoredFiles<T>(
  ctx: SkillContext,
  own: readonly Part[],
  memory: readonly Recalled[],
  room: { tokens: number; bytes: number },
  work: (own: Part[], memory: Prompt[]) => Promise<T>,
): Promise<T> {
  let bytes = room.bytes - (await storedBytes(ctx, own));
  const chosen: { index: number; parts: Part[] }[] = [];
  for (const [index, { withFiles }] of [...memory.entries()].reverse()) {
    if (!withFiles || withFiles.bytes > bytes) continue;
    bytes -= withFiles.bytes;
    chosen.push({ index, parts: withFiles.parts });
  }
  // In one call, since work that holds memory must not wait for more.
  return ctx.withFiles([...own, ...chosen.flatMap(({ parts }) => parts)], (whole) => {
    const message = whole.splice(0, own.length);
    const turns = memory.map(({ messages }) => messages);
    let tokens = chosen.length > 0 ? room.tokens - estimateTokens(turns.flat()) : 0;
    for (const { index, parts } of chosen) {
      const linked = turns[index] as Prompt;
      const full = linked.with(0, openingOf(whole.splice(0, parts.length), memory[index]?.referenced));
      const more = estimateTokens(full) - estimateTokens(linked);
      if (more > tokens) continue;
      tokens -= more;
      turns[index] = full;
    }
    return work(message, turns);
  });
}
