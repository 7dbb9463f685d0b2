import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { LanguageModel } from "ai";
import type { ArtifactInput, RunContext } from "../engine/types.js";
import type { Origin } from "../protocol/log.js";
import type { Caller, Message, Metadata, Part } from "../protocol/types.js";

// A kind of agent is written on these, as a user's skill is, and never on the engine itself.
export { type RunAborted, SkillError } from "../engine/errors.js";
export { jsonSchemaOf } from "../engine/skill-schemas.js";
export type { Answer, Child, ChildMessage, ChildResult, Stored, Turn } from "../engine/types.js";

/** The task that a skill is asked to do. */
export interface A2ATask<Data = unknown> {
  id: string;
  contextId: string;
  /** The id of the agent. */
  agent: string;
  skill: string;
  /** Who began the task, with the roles that they had then. */
  caller: Omit<Caller, "credential">;
  /** The first message, as v1.0 JSON. */
  message: Message;
  /** Its text parts. */
  text: string;
  /** Its data part. */
  data: Data;
  /** The message's metadata, with the request's over it. */
  metadata: Metadata;
  /** The first request's configuration, such as `acceptedOutputModes`, without its webhook. */
  configuration?: Origin["configuration"];
  /** `{ skill, messages, metadata }`, or the params of a call that used the skill's id as its method. */
  // biome-ignore lint/suspicious/noExplicitAny: skill files written for OmniRoute read it without narrowing.
  input: any;
  /** The URIs of the extensions that the caller activated. */
  extensions: string[];
  /** The address at which the caller reached this host. */
  baseUrl: string;
  /** How many agents the request has passed through. */
  hops: number;
  /** The caller's W3C trace context, to pass on. */
  traceparent?: string;
  /** The id of the task whose retry this is. */
  retryOf?: string;
  /** In a task that is priced by use, the USD that its models may cost before the price passes its maximum. */
  maxCost?: number;
}

export interface StreamTaskResult<Output = unknown> {
  /** Becomes the artifact `result`, after the skill's `output` schema. */
  data?: Output;
  artifacts?: (ArtifactInput | { type: string; content: unknown })[];
  metadata?: Metadata;
  /** The final status message. */
  message?: string | Part[];
  /** On a blocking send with no other output, reply with `message` in place of the task. */
  direct?: boolean;
}

// biome-ignore lint/suspicious/noConfusingVoidType: a function with no return statement gives void.
export type SkillResult<Output = unknown> = StreamTaskResult<Output> | string | undefined | void;

export interface MeteredSource {
  /** Its name in the usage reports. */
  provider: string;
  /** USD for a million tokens, in place of the model's published price. */
  inputPrice?: number;
  outputPrice?: number;
}

export interface MeteredUse {
  model: string;
  /** With the cached ones. */
  inputTokens: number;
  outputTokens: number;
  cacheReadTokens?: number;
  cacheWriteTokens?: number;
  /** USD. Without it, the tokens are priced. */
  cost?: number;
  /** The tokens are a guess. */
  estimated?: boolean;
  /** By default `ok`. */
  outcome?: "unfinished" | "ok" | "failed" | "canceled";
}

/** One usage record. */
export interface Meter {
  /** What was left of the key's spending cap when it was opened, in USD. Undefined without a cap. */
  left: number | undefined;
  /** Stores the use so far, in place of what was stored before. Then it rejects if the cap has been passed. */
  record(use: MeteredUse): Promise<void>;
}

export interface TaskUsage {
  requests: number;
  inputTokens: number;
  outputTokens: number;
  /** USD, or null if a price is unknown. */
  cost: number | null;
}

export interface SkillContext extends RunContext {
  /** An AI SDK model behind the router, its usage counted against this task. The default is `auto`. */
  model(name?: string): Exclude<LanguageModel, string>;
  /** Inside a step, counts the use of a model that is called some other way. It rejects if the key's cap is used up. */
  meter(source: MeteredSource): Promise<Meter>;
  /** What the models of this task and its descendants have used until now. A replay reads it anew. */
  usage(): Promise<TaskUsage>;
}

export type A2ASkillHandler<Data = unknown> = (
  task: A2ATask<Data>,
  ctx: SkillContext,
) => SkillResult | Promise<SkillResult>;

export interface Concurrency<Data = unknown> {
  max: number;
  /** Tasks count together if this gives the same value for them. */
  by?(task: A2ATask<Data>): unknown;
  /** A task also counts while it sleeps or waits for a child or a callback. It makes way only when it asks a question. */
  throughWaits?: boolean;
}

export interface Skill<Data = unknown, Output = unknown> {
  description: string;
  name?: string;
  tags?: string[];
  examples?: string[];
  /** The media types that it takes, such as `image/*`. Without this it takes any. */
  inputModes?: string[];
  outputModes?: string[];
  /** Milliseconds, or a duration such as `"90s"`. */
  timeout?: number | string;
  /** Shown only on the extended card, which takes a key. */
  hidden?: boolean;
  /** Only a caller with this role, or with one of these, sees it and can call it. */
  requiresRole?: string | readonly string[];
  /** After a crash, replay the handler in place of failing the task. */
  resumable?: boolean;
  /** Checks the data part before a task exists, and is published on the card. */
  data?: StandardSchemaV1<unknown, Data>;
  /** Checks the `data` that the handler returns, and is published on the card. */
  output?: StandardSchemaV1<Output, unknown>;
  /** How many of its tasks may run at once, over all nodes: in all, or for each value of `by`. */
  concurrency?: number | Concurrency<Data>;
  /** After this long, a blocking send gets the task as it stands, and the task goes on. */
  replyWithin?: number | string;
  run(task: A2ATask<Data>, ctx: SkillContext): SkillResult<NoInfer<Output>> | Promise<SkillResult<NoInfer<Output>>>;
}

/**
 * Gives a skill its types.
 *
 * @example
 * export default defineSkill({
 *   description: "Shouts back",
 *   run: (task) => task.text.toUpperCase(),
 * });
 */
export function defineSkill<Data = unknown, Output = unknown>(skill: Skill<Data, Output>): Skill<Data, Output> {
  return skill;
}
