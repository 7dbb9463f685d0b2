// The results of a task's steps. They are stored, and are the agent's memory, so their shape must stay readable.

import { isObject } from "../../protocol/json.js";
import type { Entry } from "../../protocol/log.js";
import type { Part } from "../../protocol/types.js";
import { userContent } from "../models/chat.js";
import { toNano } from "../models/prices.js";
import type { Prompt, PromptMessage } from "../models/types.js";

export const MODEL_STEP = "model";
export const TOOL_STEP = "tool:";
/** How much the model reads of a tool's result, or of a task that a message refers to. */
export const RESULT_CHARACTERS = 50_000;

type UserMessage = Extract<PromptMessage, { role: "user" }>;
type AssistantPart = Extract<PromptMessage, { role: "assistant" }>["content"][number];
export type ToolCall = Extract<AssistantPart, { type: "tool-call" }>;
type ToolResult = Extract<AssistantPart, { type: "tool-result" }>;
export type AnswerPart = Extract<AssistantPart, { type: "text" | "reasoning" | "tool-call" }>;

/** What is to become of a tool call. It is settled inside the step, so that a replay takes the same path. */
export interface Ruling {
  ask?: boolean;
  /** The MCP server that has the tool. */
  server?: string;
  /** The agent to call. */
  agent?: string;
  /** The skill to call there, and what it is sent. */
  skill?: string;
  parts?: Part[];
  /** The call is a question for the caller. */
  question?: boolean;
  /** Why the call is not made. */
  error?: string;
}

export interface ModelStep {
  content: AnswerPart[];
  /** One for each tool call, in order. */
  rulings: Ruling[];
  /** What it added to the reply. */
  text: string;
  target: string;
  finishReason: string;
  usage: { inputTokens: number; outputTokens: number; cost: number | null };
  /** The MCP servers that could not be reached. */
  unavailable: string[];
  /** In a turn's first step, what the model read of the tasks that the message refers to. */
  referenced?: string;
  /** The answer, if it fits the agent's `outputSchema`. */
  output?: { data: unknown };
  /** What the model is told if it does not. */
  repair?: string;
}

/** In billionths of a dollar, what the answer in a model's step has cost. A step that failed over its answer has `answerCost`. */
export function costOf(entry: Entry): number {
  if (entry.type !== "step" || entry.name !== MODEL_STEP) return 0;
  const usd = entry.error?.fields?.answerCost ?? (entry.result as Partial<ModelStep> | undefined)?.usage?.cost;
  return typeof usd === "number" ? toNano(usd) : 0;
}

export interface ToolOutcome {
  ok: boolean;
  text: string;
  /** It failed in a way that does not show whether it had its effect. */
  doubtful?: boolean;
  /** `data` is base64. */
  images?: { data: string; mediaType: string }[];
  /** The task that did the work. The step only records what that gave, and so takes no time itself. */
  child?: string;
}

export interface ToolStep extends ToolOutcome {
  /** Of the call. */
  id: string;
}

/** What an MCP server has asked for, in refusing a request for its token. */
export interface Challenge {
  scope?: string;
  resourceMetadataUrl?: string;
}

export interface Need extends Challenge {
  server: string;
  /** Of the connection that was refused, if the owner had one. */
  consent?: string;
}

/** The result of a model's or a tool's step that did nothing, and is taken again once the owner has been asked. */
export interface Deferred {
  needs: Need[];
}

export const isDeferred = (result: unknown): result is Deferred => isObject(result) && "needs" in result;

export class ConnectionNeeded extends Error {
  constructor(readonly need: Need) {
    super(`The user has to connect "${need.server}".`);
  }
}

/** A failure before a tool was reached, which has therefore done nothing. */
export class NotCalled extends Error {}

export const MAY_HAVE_RUN = "It may have done some or all of its work.";
const UNFINISHED = "The turn stopped before this call gave a result.";

export const callsOf = (content: readonly AssistantPart[]): ToolCall[] =>
  content.filter((part) => part.type === "tool-call");

function outputOf({ ok, text, images = [] }: ToolOutcome): ToolResult["output"] {
  // OpenAI's protocol has no flag for an error.
  if (!ok) return { type: "error-text", value: `Error: ${text}` };
  if (images.length === 0) return { type: "text", value: text };
  const shown = images.map((image) => ({ type: "image-data" as const, ...image }));
  return { type: "content", value: [{ type: "text", text }, ...shown] };
}

/** The message that begins a turn. */
export function openingOf(parts: readonly Part[], referenced: string | undefined): UserMessage {
  return { role: "user", content: userContent(referenced ? [...parts, { text: referenced }] : parts) };
}

/** What the model said, and a result for every one of its calls: providers refuse a call that has none. */
export function messagesOf(
  { content, repair }: ModelStep,
  results: readonly ToolStep[],
  missing: string = UNFINISHED,
): Prompt {
  if (content.length === 0) return [];
  const answers = callsOf(content).map(({ toolCallId, toolName }) => {
    const output = outputOf(results.find(({ id }) => id === toolCallId) ?? { ok: false, text: missing });
    return { type: "tool-result" as const, toolCallId, toolName, output };
  });
  const said: PromptMessage = { role: "assistant", content };
  if (repair) return [said, { role: "user", content: [{ type: "text", text: repair }] }];
  return answers.length > 0 ? [said, { role: "tool", content: answers }] : [said];
}

/** The start of a long text, with a note for the model that there was more. */
export function clip(text: string, characters: number, more: string = `${text.length - characters} more`): string {
  if (text.length <= characters) return text;
  // A slice would keep the whole text in memory.
  const start = structuredClone(text.slice(0, characters)).toWellFormed();
  return `${start}\n(${more} characters were left out.)`;
}
