// What a model wants back, it gets back as it came, and no other model gets it. Each part of an answer that holds
// such a thing is stamped with its maker in `providerMetadata.errand`, which returns as the part's `providerOptions`.

import { createHash } from "node:crypto";
import type { CallOptions, Prompt, PromptMessage, StreamPart } from "../types.js";

export type AssistantMessage = Extract<PromptMessage, { role: "assistant" }>;
export type AssistantPart = AssistantMessage["content"][number];
export type Fields = NonNullable<CallOptions["providerOptions"]>[string];

/** It is stored with the steps of tasks, so its shape must stay readable. */
export type Stamp = {
  /** `provider/model`. */
  madeBy?: string;
  /** Its maker refused the signatures before it, so they are not sent again. */
  afresh?: boolean;
  /** The id that a tool call came with, if it is one that other vendors refuse. */
  callId?: string;
  /** In Chat Completions, the field of the message in which this reasoning came. */
  field?: string;
  /** In Chat Completions, the vendor's own fields of the message or, on a tool call, of the call. */
  extras?: Fields;
};

/** Anthropic limits an id's characters, and OpenAI its length. */
export const PORTABLE_ID = /^[\w-]{1,40}$/;

/** Nine letters and digits, which is the one form that Mistral takes, and every other vendor too. */
export const shortId = (id: string): string => createHash("sha256").update(id).digest("hex").slice(0, 9);

export function mapCallIds(message: PromptMessage, change: (id: string) => string): PromptMessage {
  if (message.role !== "assistant" && message.role !== "tool") return message;
  const content = message.content.map((part) =>
    "toolCallId" in part ? { ...part, toolCallId: change(part.toolCallId) } : part,
  );
  return { ...message, content } as PromptMessage;
}

export const stampOf = (part: AssistantPart): Stamp => (part.providerOptions?.errand ?? {}) as Stamp;

/** A later part's metadata takes the place of an earlier one's, so each that has any needs the stamp too. */
export function stamp(part: StreamPart, fields: Stamp): StreamPart {
  const metadata = "providerMetadata" in part ? part.providerMetadata : undefined;
  const needed =
    part.type === "reasoning-start" ||
    part.type === "tool-call" ||
    part.type === "tool-result" ||
    (part.type === "text-start" && fields.afresh) ||
    (metadata && part.type !== "finish");
  if (!needed) return part;
  const id = part.type === "tool-call" && !PORTABLE_ID.test(part.toolCallId) && { callId: part.toolCallId };
  return {
    ...part,
    providerMetadata: { ...metadata, errand: { ...metadata?.errand, ...fields, ...id } },
  } as StreamPart;
}

/** What any model can read of a part. A tool that the vendor ran itself is unknown to the others. */
function portable(part: AssistantPart): AssistantPart[] {
  if (part.type === "reasoning" || part.type === "tool-result") return [];
  return part.type === "tool-call" && part.providerExecuted ? [] : [{ ...part, providerOptions: undefined }];
}

/** Anthropic refuses these, though its own models write them. Gemini may have signed one. */
const isBlank = (part: AssistantPart): boolean =>
  part.type === "text" && part.text.trim() === "" && !part.providerOptions?.google;

/**
 * An agent replaces the ids that some vendor would refuse. Two kinds mean something to their maker, who gets them back:
 * long ones, in or by which gateways keep a signature, and Kimi's, which the model itself reads.
 */
function withIdsFor(target: string, prompt: Prompt): Prompt {
  const ids = new Map<string, string>();
  const restored = new Set<string>();
  for (const part of prompt.flatMap((message) => (message.role === "assistant" ? message.content : []))) {
    const { madeBy, callId } = stampOf(part);
    if (part.type !== "tool-call" || callId === undefined) continue;
    if (madeBy !== target) ids.set(part.toolCallId, shortId(part.toolCallId));
    else if ((callId.length > 40 || /kimi/i.test(target)) && !restored.has(callId)) {
      ids.set(part.toolCallId, callId);
      restored.add(callId);
    }
  }
  return ids.size === 0 ? prompt : prompt.map((message) => mapCallIds(message, (id) => ids.get(id) ?? id));
}

/**
 * The conversation as `target` may see it. A part without a stamp was written by a skill or stored by an earlier
 * version. It stays, since each protocol reads only the options under its own name.
 */
export function promptFor(target: string, prompt: Prompt, staleSignatures: boolean): Prompt {
  const beginsAfresh = (message: PromptMessage): boolean =>
    message.role === "assistant" &&
    message.content.map(stampOf).some(({ madeBy, afresh }) => afresh && madeBy === target);
  const signedFrom = staleSignatures ? prompt.length : prompt.findLastIndex(beginsAfresh);
  return withIdsFor(target, prompt).map((message, at) => {
    if (message.role !== "assistant") return message;
    const content = message.content
      .flatMap((part) => (at >= signedFrom && (stampOf(part).madeBy ?? target) === target ? part : portable(part)))
      .filter((part) => !isBlank(part));
    // Vendors refuse a message that says nothing, and some refuse the two user messages that its removal would join.
    if (content.every(({ type }) => type === "reasoning")) content.push({ type: "text", text: "(No answer.)" });
    return { ...message, content };
  });
}
