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
import { reader } from "../../../protocol/requests.js";
import type { Metadata, Part, SendMessageRequest } from "../../../protocol/types.js";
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

const list = z.array(z.unknown()).min(1);

const turn = z
  .object({
    role: z.string().nullish(),
    content: z.union([z.string(), list], "Expected text, or a list of parts").nullish(),
    parts: list.nullish(),
  })
  .refine(({ content, parts }) => (content ?? parts) != null, "Expected content or parts");

const turns = z
  .preprocess((given) => (isObject(given) ? [given] : given), z.array(turn).min(1, "At least one is required"))
  .nullish();

const plainTalk = z.array(z.object({ role: z.string().nullish(), content: z.string() })).min(1);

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

function readTurn(given: z.output<typeof turn>): Turn {
  const content = given.content ?? given.parts ?? [];
  const parts = typeof content === "string" ? [{ text: content }] : readParts(content);
  return { role: given.role || "user", content: textOf(parts), parts };
}

/** The limits of one message hold for the whole conversation, since a skill reads all of it. */
function checkSize(all: readonly Turn[], { textLimit }: Agent, limits: Limits): void {
  const past = (limit: keyof Limits, unit: string): Error =>
    invalidField("messages", `Past the limit of ${limits[limit]} ${unit} (limits.${limit})`);
  const limit = textLimit ?? "textCharacters";
  if (all.reduce((sum, { parts }) => sum + parts.length, 0) > limits.parts) throw past("parts", "parts");
  if (all.reduce((sum, { content }) => sum + content.length, 0) > limits[limit])
    throw past(limit, "characters of text");
}

function request(parts: Part[], metadata: Metadata): SendMessageRequest {
  return { message: { messageId: newId(), role: "ROLE_USER", parts }, metadata };
}

/** The params of `message/send` and `message/stream`. The task's message is the last that the user said. */
export function fromSend(params: unknown, agent: Agent, limits: Limits): Translated {
  const given = readParams(params);
  const metadata = given.metadata ?? {};
  const all = (given.messages ?? given.message ?? []).map(readTurn);
  const last = all.findLast(({ role }) => role === "user") ?? all.at(-1);
  if (!last) throw invalidField("messages", 'Required, such as [{"role":"user","content":"hi"}]');
  checkSize(all, agent, limits);
  const named = given.skill || metadata.skill || (agent.skills.has(DEFAULT_SKILL) ? DEFAULT_SKILL : undefined);
  const skill = chooseSkill(agent, request(last.parts, { skill: named }));
  const messages = all.map(({ role, content }) => ({ role, content }));
  return { request: request(last.parts, { ...metadata, skill }), input: { skill, messages, metadata } };
}

/** A skill's id as the method. Any params will do: they are the data part, unless they hold a conversation. */
export function fromSkillCall(skill: string, params: unknown, agent: Agent, limits: Limits): Translated {
  const input = params ?? {};
  const { messages, metadata: given } = isObject(input) ? input : ({} as Metadata);
  const metadata = isObject(given) ? given : {};
  const converses = !agent.skills.get(skill)?.data && plainTalk.safeParse(messages).success;
  if (converses) return { ...fromSend({ skill, messages, metadata }, agent, limits), input };
  return { request: request([{ data: input }], { ...metadata, skill }), input };
}
