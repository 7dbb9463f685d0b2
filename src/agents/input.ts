// The checks that a message passes before a task exists.

import { inSlices, nextSlice } from "../capacity/slices.js";
import { firstIssues } from "../engine/large-input.js";
import { violationsOf, wordMissingData, wordViolations } from "../engine/skill-schemas.js";
import { A2AError, invalidField } from "../protocol/errors.js";
import { isLarge, nestsDeeperInPieces } from "../protocol/json-pieces.js";
import { type Limits, pastLimit } from "../protocol/limits.js";
import { dataOf, mediaTypeOf } from "../protocol/parts.js";
import type { Message, SendMessageRequest } from "../protocol/types.js";
import { type Agent, skillIdOf } from "./agent.js";
import type { Call } from "./call.js";
import { roleRequired, rolesOf } from "./rights.js";
import { jsonSchemaOf, type Skill } from "./skill.js";

/** The users' own values in a request, each with the field to name if it nests too deeply. */
function dataIn({ input }: Call, { message, metadata }: SendMessageRequest): [field: string, value: unknown][] {
  const all: [string, unknown][] = [];
  for (const value of [metadata, input]) if (value) all.push(["metadata", value]);
  if (message.metadata) all.push(["message", message.metadata]);
  for (const { data, metadata } of message.parts) {
    if (data) all.push(["message", data]);
    if (metadata) all.push(["message", metadata]);
  }
  return all;
}

export function* checkDepth(call: Call, request: SendMessageRequest, limits: Limits): Generator<void, void> {
  for (const [field, value] of dataIn(call, request)) {
    if (yield* nestsDeeperInPieces(value, limits.jsonDepth))
      throw pastLimit(field, limits, "jsonDepth", "levels of nesting");
    yield;
  }
}

export function checkLimits(call: Call, { message }: SendMessageRequest, limits: Limits): void {
  const past = (field: string, limit: keyof Limits, unit: string): A2AError => pastLimit(field, limits, limit, unit);
  if ((call.hops ?? 0) > limits.hops) throw past("X-Errand-Hops", "hops", "hops from agent to agent");
  if (message.parts.length > limits.parts) throw past("message.parts", "parts", "parts");
  const textLimit = call.agent.textLimit ?? "textCharacters";
  const characters = message.parts.reduce((sum, part) => sum + (part.text?.length ?? 0), 0);
  if (characters > limits[textLimit]) throw past("message.parts", textLimit, "characters of text");
  for (const name of ["messageId", "contextId", "taskId"] as const) {
    if ((message[name]?.length ?? 0) > limits.idLength) throw past(`message.${name}`, "idLength", "characters");
  }
  // It is stored as a column, and the two databases would not keep these alike.
  if (message.contextId && (message.contextId.includes("\0") || !message.contextId.isWellFormed())) {
    throw invalidField("message.contextId", "Expected text without NUL characters or lone surrogates");
  }
}

/** `skill_id` may mean something else to its sender, so it counts only if it names a skill. */
export function namedSkill(agent: Agent, { message, metadata }: SendMessageRequest): string | undefined {
  const named = metadata?.skill ?? message.metadata?.skill;
  if (named !== undefined && named !== null && typeof named !== "string") {
    throw invalidField("metadata.skill", "Expected the id of a skill, as a string");
  }
  if (named) return named;
  const other = metadata?.skill_id ?? message.metadata?.skill_id;
  if (typeof other !== "string") return undefined;
  const id = skillIdOf(agent, other);
  return agent.skills.has(id) || agent.withheld?.has(id) ? other : undefined;
}

/** Why a skill that is not among the agent's cannot be had. Without `reason`, a missing one is `SKILL_NOT_FOUND`. */
export function noSkill(agent: Agent, wanted: string | undefined, reason?: "NOT_FOUND"): A2AError {
  const closed = wanted === undefined ? undefined : agent.withheld?.get(skillIdOf(agent, wanted));
  if (closed) return roleRequired("This skill", [rolesOf(closed) ? closed : agent]);
  const shown = [...agent.skills].flatMap(([name, skill]) => (skill.hidden ? [] : name));
  const problem =
    wanted === undefined ? "Name a skill in metadata.skill." : `There is no skill "${wanted.slice(0, 100)}".`;
  const place = agent.address?.skill === undefined ? "This agent has" : "This URL serves only";
  return new A2AError(reason ?? "SKILL_NOT_FOUND", `${problem} ${place}: ${shown.join(", ") || "none"}.`);
}

export function chooseSkill(agent: Agent, request: SendMessageRequest): string {
  const { skills, withheld } = agent;
  // Not the only one that is left, or the same message would run another skill for another caller.
  const only = skills.size === 1 && !withheld ? skills.keys().next().value : undefined;
  const wanted = namedSkill(agent, request) || agent.defaultSkill || only;
  const id = wanted === undefined ? undefined : skillIdOf(agent, wanted);
  if (id !== undefined && skills.has(id)) return id;
  throw noSkill(agent, wanted);
}

const essence = (mediaType: string): string => (mediaType.split(";", 1)[0] ?? "").trim().toLowerCase();

function takes(mode: string, mediaType: string): boolean {
  const [type, subtype = "*"] = essence(mode).split("/");
  const [givenType, givenSubtype] = essence(mediaType).split("/", 2);
  return (type === "*" || type === givenType) && (subtype === "*" || subtype === givenSubtype);
}

export const takesText = (skill: Skill | undefined): boolean =>
  skill?.inputModes?.some((mode) => takes(mode, "text/plain")) ?? true;

export function needsData({ data }: Skill): boolean {
  try {
    const checked = data?.["~standard"].validate(undefined);
    if (!(checked instanceof Promise)) return checked?.issues !== undefined;
    checked.catch(() => {});
  } catch {}
  return true;
}

/** The schema describes the first message only, since an answer has the shape that its question asks for. */
export async function checkInput(
  skill: Skill | undefined,
  message: Message,
  answers: boolean,
  owner: string = "",
): Promise<void> {
  const modes = skill?.inputModes;
  const refused = modes && message.parts.map(mediaTypeOf).find((type) => !modes.some((mode) => takes(mode, type)));
  if (refused) {
    throw new A2AError(
      "CONTENT_TYPE_NOT_SUPPORTED",
      `This skill takes ${modes.join(", ")}, and not ${refused.slice(0, 100)}.`,
    );
  }
  if (answers || !skill?.data) return;
  const data = dataOf(message.parts);
  const large = isLarge(data);
  const first = large ? await inSlices(owner, firstIssues(skill.data, data)) : undefined;
  if (large) await nextSlice(owner);
  const issues = first ?? (await skill.data["~standard"].validate(data)).issues;
  if (!issues) return;
  const violations = violationsOf(issues);
  const problem =
    data === undefined
      ? `This skill ${wordMissingData(jsonSchemaOf(skill.data, "input"), violations)}`
      : wordViolations(violations);
  throw new A2AError("INVALID_PARAMS", problem, { violations });
}
