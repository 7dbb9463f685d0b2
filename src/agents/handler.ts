// Stands between the engine, which runs handlers, and the skills that users write.

import { randomBytes } from "node:crypto";
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { SkillError } from "../engine/errors.js";
import { copyOf } from "../engine/large-input.js";
import { isSchema, violationsOf, wordViolations } from "../engine/skill-schemas.js";
import type { ArtifactInput, Handler, HandlerResult, ModelRecorder, RunContext, RunTask } from "../engine/types.js";
import { duration, toMilliseconds } from "../protocol/duration.js";
import { isObject, wideObjects } from "../protocol/json.js";
import { callerOf } from "../protocol/log.js";
import { dataOf, textOf } from "../protocol/parts.js";
import type { Message, Metadata } from "../protocol/types.js";
import type { Registry } from "./registry.js";
import { rolesOf } from "./rights.js";
import type {
  A2ATask,
  Concurrency,
  Meter,
  MeteredSource,
  Skill,
  SkillContext,
  SkillResult,
  StreamTaskResult,
  TaskUsage,
} from "./skill.js";

/** One call of a skill's handler. */
export interface SkillRun {
  task: A2ATask;
  skill: Skill;
  ctx: SkillContext;
  record: ModelRecorder;
}

/** Gives `ctx.model` its models. */
export type ModelSource = (run: SkillRun, name?: string) => ReturnType<SkillContext["model"]>;

/** Gives `ctx.meter` and `ctx.usage`. */
export interface Metering {
  meter(task: A2ATask, source: MeteredSource): Promise<Meter>;
  usage(task: A2ATask): Promise<TaskUsage>;
}

interface ModelServices {
  model: ModelSource | undefined;
  metering: Metering;
}

/** The stored message also goes to observers, so a skill gets its own. Most are plain text, which copies cheaply. */
function ownCopyOf(message: Message): Message {
  const plain = !message.metadata && message.parts.every((part) => part.data === undefined && !part.metadata);
  return plain ? { ...message, parts: message.parts.map((part) => ({ ...part })) } : copyOf(message);
}

function taskOf({ id, contextId, agent, skill, message: stored, origin, retry }: RunTask): A2ATask {
  const message = ownCopyOf(stored);
  const text = textOf(message.parts);
  const merge = (): Metadata => ({ ...message.metadata, ...origin.metadata });
  const isWide = [stored.metadata, origin.metadata].some((given) => given && wideObjects.has(given));
  const metadata = isWide ? {} : merge();
  const task: A2ATask = {
    id,
    contextId,
    agent,
    skill,
    caller: callerOf(origin),
    message,
    text,
    data: dataOf(message.parts),
    metadata,
    input: origin.input ?? { skill, messages: [{ role: "user", content: text }], metadata },
    configuration: origin.configuration,
    extensions: origin.extensions ?? [],
    baseUrl: origin.baseUrl ?? "",
    hops: origin.hops ?? 0,
    traceparent: origin.traceparent,
  };
  if (retry) task.retryOf = retry.earlier.at(-1);
  if (origin.usePrice) task.maxCost = Number(origin.usePrice.maxAmount) / (1 + origin.usePrice.margin);
  if (isWide) mergeOnFirstUse(origin.input ? [task] : [task, task.input as object], merge);
  return task;
}

/** Merging a great many keys holds the thread, so only a skill that reads `metadata` pays for it. */
function mergeOnFirstUse(holders: object[], merge: () => Metadata): void {
  let merged: Metadata | undefined;
  for (const holder of holders) {
    Object.defineProperty(holder, "metadata", {
      get: () => (merged ??= merge()),
      set: (value) => Object.defineProperty(holder, "metadata", { value, writable: true }),
    });
  }
}

function artifactOf(given: NonNullable<StreamTaskResult["artifacts"]>[number]): ArtifactInput {
  if (typeof given !== "object" || given === null || "parts" in given || !("content" in given)) return given;
  const { type, content } = given;
  return { parts: [typeof content === "string" ? { text: content } : { data: content }], metadata: { type } };
}

async function resultArtifact({ output }: Skill, data: unknown): Promise<ArtifactInput> {
  const checked = isSchema(output) ? await output["~standard"].validate(data) : { value: data };
  if (!checked.issues) return { artifactId: "result", name: "result", parts: [{ data: checked.value }] };
  throw new SkillError(
    `The skill's result does not fit its output schema. ${wordViolations(violationsOf(checked.issues))}`,
  );
}

function handlerResultOf(skill: Skill, result: SkillResult): HandlerResult | Promise<HandlerResult> {
  if (result === undefined || result === null) return {};
  if (typeof result === "string") return { text: result };
  const { artifacts, metadata, message, direct, data } = result;
  // A generator, a stream or a Map has no properties either, and its content would be lost.
  const plain = Object.prototype.toString.call(result) === "[object Object]";
  const empty = plain && Object.values(result).every((value) => value === undefined);
  const known = (artifacts ?? metadata ?? message) !== undefined || data !== undefined;
  if ((!known && !empty) || (artifacts && !Array.isArray(artifacts))) {
    throw new SkillError(
      "A skill must return nothing, a string, or an object with data, artifacts (a list), metadata or message.",
    );
  }
  const outcome = { artifacts: artifacts?.map(artifactOf), metadata, message, direct };
  if (data === undefined) return outcome;
  return resultArtifact(skill, data).then((last) => ({ ...outcome, artifacts: [...(outcome.artifacts ?? []), last] }));
}

/** The skill gets the schema's output, with its defaults and transforms. */
async function withCheckedData(schema: StandardSchemaV1, task: A2ATask): Promise<A2ATask> {
  const checked = await schema["~standard"].validate(task.data);
  if (checked.issues) throw new SkillError("The task's data no longer fits the skill's schema.");
  task.data = checked.value;
  return task;
}

async function runSkill(
  { model, metering }: ModelServices,
  skill: Skill,
  run: RunTask,
  base: RunContext,
  record: ModelRecorder,
): Promise<HandlerResult> {
  const task = skill.data ? await withCheckedData(skill.data, taskOf(run)) : taskOf(run);
  const ctx = base as SkillContext;
  ctx.model = (name) => {
    if (!model) throw new SkillError("No model provider is set. Add one under providers in errand.yaml.");
    return model({ task, skill, ctx, record }, name);
  };
  ctx.meter = (source) => metering.meter(task, source);
  ctx.usage = () => metering.usage(task);
  return handlerResultOf(skill, await skill.run(task, ctx));
}

/** A skill may have a property of this name for its own ends, so only a value of the right shape counts. */
function concurrencyOf({ concurrency }: Skill): Concurrency | undefined {
  const { max, by, throughWaits } = (isObject(concurrency) ? concurrency : { max: concurrency }) as Concurrency;
  const fits = Number.isSafeInteger(max) && max > 0 && (by === undefined || typeof by === "function");
  return fits ? { max, by, throughWaits: throughWaits === true } : undefined;
}

/** In milliseconds, if the skill has it in the right shape. */
export function replyWithinOf({ replyWithin }: Skill): number | undefined {
  if (replyWithin === undefined) return undefined;
  const ms = typeof replyWithin === "number" ? replyWithin : duration.safeParse(replyWithin).data;
  return ms !== undefined && ms > 0 ? ms : undefined;
}

const ROLE_SLIP = /^(require[sd]?_?)?roles?$/i;

/** Says of each such property that it does not count. */
export function ignoredProperties(skill: Skill): string[] {
  const expected = {
    concurrency:
      skill.concurrency !== undefined && !concurrencyOf(skill) && "a whole number above zero, or { max, by }",
    replyWithin:
      skill.replyWithin !== undefined && !replyWithinOf(skill) && 'milliseconds, or a duration such as "90s"',
    requiresRole: skill.requiresRole !== undefined && !rolesOf(skill) && "a role, or a list of roles",
    output: skill.output !== undefined && !isSchema(skill.output) && "a Standard Schema, such as one of zod",
  };
  const slips = rolesOf(skill)
    ? []
    : Object.keys(skill).filter((name) => name !== "requiresRole" && ROLE_SLIP.test(name));
  return [
    ...Object.entries(expected).flatMap(([name, shape]) =>
      shape ? `The skill's "${name}" has no effect. Expected ${shape}.` : [],
    ),
    ...slips.map((name) => `The skill's "${name}" keeps no caller out. To require a role, use "requiresRole".`),
  ];
}

function createHandler(models: ModelServices, skill: Skill): Handler {
  const { max, by, throughWaits } = concurrencyOf(skill) ?? {};
  const groupOf = async (run: RunTask): Promise<string> =>
    JSON.stringify(await by?.(skill.data ? await withCheckedData(skill.data, taskOf(run)) : taskOf(run))) ?? "";
  return {
    code: randomBytes(6).toString("base64url"),
    resumable: skill.resumable === true,
    timeoutMs: skill.timeout === undefined ? undefined : toMilliseconds(skill.timeout),
    concurrency: max === undefined ? undefined : { max, by: by && groupOf, throughWaits },
    run: (task, ctx, record) => runSkill(models, skill, task, ctx, record),
  };
}

/** Finds a skill's handler, also at an agent that is turned off, whose tasks still run to their end. */
export function handlerFinder(
  registry: Registry,
  models: ModelServices,
): (agent: string, skill: string) => Handler | undefined {
  const handlers = new WeakMap<Skill, Handler>();
  return (agentId, skillId) => {
    const skill = registry.runnable(agentId)?.skills.get(skillId);
    if (skill && !handlers.has(skill)) handlers.set(skill, createHandler(models, skill));
    return skill && handlers.get(skill);
  };
}
