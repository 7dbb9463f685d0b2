// From OmniRoute's requests to SendMessage.

import { z } from "zod";
import type { Agent } from "../../../agents/agent.js";
import { chooseSkill } from "../../../agents/input.js";
import { newId } from "../../../engine/ids.js";
import { invalidField } from "../../../protocol/errors.js";
import { fromHomie } from "../../../protocol/homie.js";
import { isObject } from "../../../protocol/json.js";
import type { Limits } from "../../../protocol/limits.js";
import { textOf } from "../../../protocol/parts.js";
import { reader, refuseLongLists } from "../../../protocol/requests.js";
import type { Message, Metadata, Part, SendMessageRequest } from "../../../protocol/types.js";
import { sendRequestFromV03 } from "../../../protocol/v03/decode.js";

const DEFAULT_SKILL = "smart-routing";

export interface Translated {
  request: SendMessageRequest;
  /** For `task.input`. */
  input: unknown;
}

interface Turn {
  role: string;
  content: string;
  parts: Part[];
}

const list = z.custom<unknown[]>((value) => Array.isArray(value) && value.length > 0, "Expected a list of parts");

const turn = z
  .object({
    role: z.string().nullish(),
    content: z.union([z.string(), list], "Expected text, or a list of parts").nullish(),
    parts: list.nullish(),
    taskId: z.string().nullish(),
    contextId: z.string().nullish(),
  })
  .refine(({ content, parts }) => (content ?? parts) != null, "Expected content or parts");

const turns = z
  .preprocess((given) => (isObject(given) ? [given] : given), z.array(turn).min(1, "At least one is required"))
  .nullish();

const isPlainTurn = (given: unknown): boolean =>
  isObject(given) && typeof given.content === "string" && typeof (given.role ?? "") === "string";

const readParams = reader(
  z.object({
    skill: z.string().nullish(),
    metadata: z.custom<Metadata>(isObject, "Expected an object").nullish(),
    messages: turns,
    message: turns,
  }),
);

/** As v0.3 or Homie spells them, or as text alone: a string, or `{ content }`. */
function readParts(given: readonly unknown[]): Part[] {
  const parts = given.map((part) => {
    const byMime = isObject(part) && typeof part.type === "string" && part.type.includes("/");
    const text = isObject(part) && !byMime ? part.content : part;
    return typeof text === "string" ? { text } : part;
  });
  return sendRequestFromV03(fromHomie({ message: { role: "user", parts } })).message.parts;
}

/** The limits of one message hold for the whole conversation, since a skill reads all of it. */
function readTurns(given: readonly z.output<typeof turn>[], { textLimit }: Agent, limits: Limits): Turn[] {
  const check = (limit: keyof Limits, unit: string, sizes: number[]): void => {
    if (sizes.reduce((sum, size) => sum + size, 0) <= limits[limit]) return;
    throw invalidField("messages", `Past the limit of ${limits[limit]} ${unit} (limits.${limit})`);
  };
  const contents = given.map(({ content, parts }) => content ?? parts ?? []);
  const counts = contents.map((content) => (typeof content === "string" ? 1 : content.length));
  check("parts", "parts", counts);
  const all = contents.map((content, at): Turn => {
    const parts = typeof content === "string" ? [{ text: content }] : readParts(content);
    return { role: given[at]?.role || "user", content: textOf(parts), parts };
  });
  const lengths = all.map(({ content }) => content.length);
  check(textLimit ?? "textCharacters", "characters of text", lengths);
  return all;
}

function request(parts: Part[], metadata: Metadata, ids?: Pick<Message, "taskId" | "contextId">): SendMessageRequest {
  return { message: { messageId: newId(), role: "ROLE_USER", parts, ...ids }, metadata };
}

/** The params of `message/send` and `message/stream`. The task's message is the last that the user said. */
export function fromSend(params: unknown, agent: Agent, limits: Limits): Translated {
  const given = readParams(params);
  const metadata = given.metadata ?? {};
  const said = given.messages ?? given.message ?? [];
  const all = readTurns(said, agent, limits);
  const last = all.findLast(({ role }) => role === "user") ?? all.at(-1);
  if (!last) throw invalidField("messages", 'Required, such as [{"role":"user","content":"hi"}]');
  const { taskId, contextId } = said.at(-1) ?? {};
  const ids = { taskId: taskId || undefined, contextId: contextId || undefined };
  // An answer goes to the skill that asked.
  if (taskId) return { request: request(last.parts, metadata, ids), input: undefined };
  const named = given.skill || metadata.skill || (agent.skills.has(DEFAULT_SKILL) ? DEFAULT_SKILL : undefined);
  const skill = chooseSkill(agent, request(last.parts, { skill: named }));
  const messages = all.map(({ role, content }) => ({ role, content }));
  return { request: request(last.parts, { ...metadata, skill }, ids), input: { skill, messages, metadata } };
}

/** A skill's id as the method. Any params will do: they are the data part, unless they hold a conversation. */
export function fromSkillCall(skill: string, params: unknown, agent: Agent, limits: Limits): Translated {
  const input = params ?? {};
  const { messages, metadata: given } = isObject(input) ? input : ({} as Metadata);
  const metadata = isObject(given) ? given : {};
  if (!agent.skills.get(skill)?.data && Array.isArray(messages) && messages.length > 0 && messages.every(isPlainTurn)) {
    refuseLongLists({ messages }, limits.parts);
    return { ...fromSend({ skill, messages, metadata }, agent, limits), input };
  }
  return { request: request([{ data: input }], { ...metadata, skill }), input };
}
