import type { Turn } from "../../engine/types.js";
import { estimateTokens } from "../../models/prices.js";
import type { Prompt } from "../../models/types.js";
import { REPLY } from "../../protocol/fold.js";
import { textOf } from "../../protocol/parts.js";
import { userContent } from "../models/user-content.js";
import { exchange, MODEL_STEP, type ModelStep, type Said, TOOL_STEP, type ToolStep } from "./steps.js";

interface MemoryLimits {
  messages: number;
  tokens: number;
}

const answer = (text: string): Prompt => [{ role: "assistant", content: [{ type: "text", text }] }];

/** Reasoning and signatures are good only within their turn, and only for the provider that made them. */
function portable(content: readonly Said[]): Said[] {
  return content.flatMap(({ providerOptions: _, ...part }) => (part.type === "reasoning" ? [] : part));
}

/** The forms in which a turn can be recalled, the fullest first. */
function formsOf({ task, steps }: Turn): Prompt[] {
  const rounds: { step: ModelStep; results: ToolStep[] }[] = [];
  for (const { name, result } of steps) {
    if (name === MODEL_STEP && result) rounds.push({ step: result as ModelStep, results: [] });
    else if (name.startsWith(TOOL_STEP) && result) rounds.at(-1)?.results.push(result as ToolStep);
  }
  const reply = textOf(task.artifacts?.find(({ artifactId }) => artifactId === REPLY)?.parts ?? []);
  const said = rounds.flatMap(({ step, results }) => exchange(portable(step.content), results));
  // What the caller saw of an answer that was cancelled or cut off.
  const cutOff = reply.slice(rounds.reduce((length, { step }) => length + step.text.length, 0)).trim();
  if (cutOff) said.push(...answer(cutOff));
  // A message that no model answered is forgotten, or one that providers refuse would spoil the context for good.
  if (said.length === 0) return [];
  // Some models insist that user and assistant take turns.
  if (said.at(-1)?.role === "tool") said.push(...answer("(I did not finish this answer.)"));
  const asked: Prompt = [{ role: "user", content: userContent(task.history?.[0]?.parts ?? []) }];
  return [[...asked, ...said], ...(reply.trim() ? [[...asked, ...answer(reply)]] : [])];
}

/**
 * The newest turns that fit, oldest first. A turn is kept whole, or as its question and reply alone,
 * so a tool call is never parted from its result.
 */
export function recall(turns: readonly Turn[], limits: MemoryLimits): Prompt[] {
  let { messages, tokens } = limits;
  const kept: Prompt[] = [];
  for (const turn of turns.toReversed()) {
    const forms = formsOf(turn);
    if (forms.length === 0) continue;
    const form = forms.find((each) => each.length <= messages && estimateTokens(each) <= tokens);
    if (!form) break;
    messages -= form.length;
    tokens -= estimateTokens(form);
    kept.unshift(form);
  }
  return kept;
}
