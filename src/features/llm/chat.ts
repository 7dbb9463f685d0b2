import { randomUUID } from "node:crypto";
import {
  type A2ASkillHandler,
  type A2ATask,
  type SkillContext,
  SkillError,
  type StreamTaskResult,
} from "../../agents/skill.js";
import { isObject } from "../../protocol/json.js";
import type { Limits } from "../../protocol/limits.js";
import type { Part } from "../../protocol/types.js";
import { askModel, checkStoredText, emptyMessage, type Reply, type ReplyRequest, userContent } from "../models/chat.js";
import { outwait } from "../models/outwait.js";
import { toNano, toUsd } from "../models/prices.js";
import type { Content, Prompt } from "../models/types.js";
import { PORTABLE_ID } from "../models/vendors/stamps.js";
import { carriedInstructions } from "./carried.js";
import type { LlmDefinition } from "./config.js";
import { ConnectionRequests } from "./connection-requests.js";
import { type Recalled, readMemory, withStoredFiles } from "./memory.js";
import type { OutputSchema } from "./output-schema.js";
import { readReferenced } from "./references.js";
import {
  type AnswerPart,
  callsOf,
  type Deferred,
  isDeferred,
  MODEL_STEP,
  type ModelStep,
  messagesOf,
  openingOf,
  type Ruling,
} from "./steps.js";
import { ToolCalls } from "./tool-calls.js";
import { type LlmServices, type OfferedTools, Toolbox } from "./toolbox.js";

/** More than any task needs, and few enough that a looping model cannot flood a tool. */
const MAX_CALLS = 32;

function parseInput(text: string): Record<string, unknown> | undefined {
  try {
    const input: unknown = JSON.parse(text.trim() || "{}");
    return isObject(input) ? input : undefined;
  } catch {
    return undefined;
  }
}

/** Makes an answer into what is sent back to the model, with a ruling on each of its tool calls. */
async function ruleOnCalls(
  answer: readonly Content[],
  offer: OfferedTools,
  before: Prompt,
): Promise<Pick<ModelStep, "content" | "rulings">> {
  const content: AnswerPart[] = [];
  const rulings: Ruling[] = [];
  const ids = new Set(
    before
      .flatMap((message) => (message.role === "assistant" ? callsOf(message.content) : []))
      .map((call) => call.toolCallId),
  );
  for (const part of answer) {
    const providerOptions = part.providerMetadata;
    // A blank text may carry a signature.
    if (part.type === "reasoning" || (part.type === "text" && (part.text.trim() || providerOptions))) {
      content.push({ type: part.type, text: part.text, providerOptions });
    }
    if (part.type !== "tool-call") continue;
    // Another provider may get the conversation next.
    const usable = PORTABLE_ID.test(part.toolCallId) && !ids.has(part.toolCallId);
    const toolCallId = usable ? part.toolCallId : `call_${randomUUID().slice(0, 8)}`;
    ids.add(toolCallId);
    const input = parseInput(part.input);
    // Providers refuse a conversation that holds a malformed name or input, even their own.
    const toolName = part.toolName.replace(/[^\w-]/g, "_").slice(0, 64) || "_";
    content.push({ type: "tool-call", toolCallId, toolName, input: input ?? {}, providerOptions });
    if (rulings.length >= MAX_CALLS) rulings.push({ error: `Make at most ${MAX_CALLS} calls at a time.` });
    else if (input) rulings.push(await offer.rule(toolName, input));
    else rulings.push({ error: `The arguments are not a JSON object: ${part.input.slice(0, 200)}` });
  }
  return { content, rulings };
}

/** The router's words for a call that money ruled out are not true of a turn whose tools have run. */
function reworded(error: unknown): unknown {
  if (!(error instanceof SkillError && error.metadata?.policy_verdict)) return error;
  const reason = error.message.replace(/^The request was not sent\./, "The turn cannot go on.");
  const metadata = { ...error.metadata, policy_verdict: { allowed: false, reason } };
  return new SkillError(reason, { reject: error.reject, metadata, cause: error });
}

/** One message and its answer. Every model call and tool call is a step, so a replay repeats none that finished. */
class Chat {
  readonly #steps: ModelStep[] = [];
  /** What followed the caller's message. */
  readonly #messages: Prompt = [];
  readonly #tools: ToolCalls;
  readonly #connections: ConnectionRequests;
  /** The MCP servers that the owner was to connect and has not, with the reason for the model. */
  readonly #unconnected = new Map<string, string>();
  #memory: Recalled[] | undefined;

  constructor(
    private readonly agent: LlmDefinition,
    private readonly toolbox: Toolbox,
    private readonly schema: OutputSchema | undefined,
    private readonly limits: Limits,
    private readonly task: A2ATask,
    private readonly ctx: SkillContext,
  ) {
    if (userContent(task.message.parts).length === 0) throw emptyMessage();
    this.#connections = new ConnectionRequests(toolbox, task, ctx);
    this.#tools = new ToolCalls(toolbox, this.#connections, limits, task, ctx);
  }

  async run(): Promise<StreamTaskResult> {
    try {
      for (;;) {
        // The wait is outside the step, where it takes no memory.
        const step = await outwait(this.ctx, () => this.ctx.step(MODEL_STEP, () => this.#callModel()));
        if (isDeferred(step)) {
          await this.#connect(step);
          continue;
        }
        this.#steps.push(step);
        const calls = callsOf(step.content);
        if (calls.length === 0 && !step.repair) return this.#result(step);
        this.#messages.push(...messagesOf(step, await this.#tools.run(calls, step.rulings)));
      }
    } catch (error) {
      throw this.#tools.workDone ? reworded(error) : error;
    }
  }

  async #connect({ needs }: Deferred): Promise<void> {
    for (const need of needs) {
      const refusal = await this.#connections.meet(need);
      if (refusal) this.#unconnected.set(need.server, refusal);
    }
  }

  async #callModel(): Promise<ModelStep | Deferred> {
    const { schema } = this;
    const { model, systemPrompt, maxSteps, temperature, maxOutputTokens, providerOptions } = this.agent;
    const budget = Math.min(this.agent.budget ?? Infinity, this.task.maxCost ?? Infinity);
    const [first, previous] = [this.#steps[0], this.#steps.at(-1)];
    const offer = await this.toolbox.offer(this.task.caller, [
      ...(previous?.unavailable ?? []),
      ...this.#unconnected.keys(),
    ]);
    const { unavailable, tools, needs } = offer;
    if (needs.length > 0) return { needs };
    const notes = unavailable.map((name) =>
      `The tools of "${name}" cannot be reached at the moment. ${this.#unconnected.get(name) ?? ""}`.trim(),
    );
    const repairs = previous?.repair !== undefined;
    const last = repairs || this.#steps.length + 1 >= maxSteps;
    const referenced = first ? first.referenced : await readReferenced(this.task.message, this.ctx);
    const system = [systemPrompt, schema?.instruction, ...notes].filter(Boolean).join("\n\n");
    const reply = await this.#ask(system, referenced, {
      model,
      temperature,
      maxOutputTokens,
      providerOptions: providerOptions as ReplyRequest["providerOptions"],
      ...(tools.length > 0 && { tools, toolChoice: { type: last ? "none" : "auto" } }),
      // A server that forces the format by a grammar leaves the model no way to call a tool.
      responseFormat: last || tools.length === 0 ? schema?.format : undefined,
      silent: schema !== undefined,
      lead: this.#steps.some(({ text }) => text) ? "\n\n" : "",
      route: {
        // One model for the whole task, for as long as it works.
        prefer: previous?.target,
        // After tools, no target may have anything to add. A failure would make the caller ask for their work again.
        requireAnswer: !first || schema !== undefined,
        budget: budget === Infinity ? undefined : Math.max(0, budget - (this.#usage().cost ?? 0)),
      },
    });
    try {
      return { ...(await this.#stepOf(reply, offer, { last, repairs })), ...(!first && { referenced }) };
    } catch (error) {
      throw error instanceof SkillError ? Object.assign(error, { answerCost: reply.report.cost }) : error;
    }
  }

  /** Throws if the turn cannot go on from this answer. */
  async #stepOf(
    reply: Reply,
    offer: OfferedTools,
    { last, repairs }: Record<"last" | "repairs", boolean>,
  ): Promise<ModelStep> {
    const { schema } = this;
    const { unavailable } = offer;
    const before = [...(this.#memory ?? []).flatMap(({ messages }) => messages), ...this.#messages];
    const { content, rulings } = await ruleOnCalls(reply.content, offer, before);
    if (last && rulings.length > 0) {
      const when = repairs
        ? "when it was to repair its answer"
        : `after ${this.agent.maxSteps} steps, which is this agent's limit`;
      throw new SkillError(`The model still wanted tools ${when}.`);
    }
    const { text, finishReason, report } = reply;
    // Its words may announce what the call was to do.
    if (report.droppedCall && rulings.length === 0) {
      throw new SkillError("The model reached its limit on output tokens within a tool call, which was not made.");
    }
    if (finishReason === "length" && !text && rulings.length === 0) {
      throw new SkillError("The model reached its limit on output tokens before it wrote an answer.");
    }
    const usage = { inputTokens: report.inputTokens, outputTokens: report.outputTokens, cost: report.cost };
    const step: ModelStep = { content, rulings, text, target: report.target, finishReason, usage, unavailable };
    if (!schema) return step;
    return { ...step, text: "", ...(rulings.length === 0 && (await schema.judge(reply, repairs))) };
  }

  /** Only a provider knows its model's window. If the prompt is too long for it, the older half is let go. */
  async #ask(system: string, referenced: string | undefined, request: Omit<ReplyRequest, "prompt">): Promise<Reply> {
    const { historyLimit: messages, historyTokens: tokens } = this.agent;
    this.#memory ??= await readMemory(this.ctx, this.task.message, { messages, tokens });
    const instructions: Prompt = system ? [{ role: "system", content: system }] : [];
    const { parts } = this.task.message;
    const added = [referenced, carriedInstructions(this.task.message, this.limits.llmTextCharacters)];
    const ask = (whole: Part[], memory: Prompt[]): Promise<Reply> => {
      checkStoredText(parts, whole, this.limits);
      const opening = openingOf(whole, added.filter(Boolean).join("\n\n"));
      const prompt = [...instructions, ...memory.flat(), opening, ...this.#messages];
      return askModel(this.ctx, { ...request, prompt });
    };
    for (;;) {
      try {
        return await withStoredFiles(this.ctx, parts, this.#memory, { tokens, bytes: this.limits.wholeFileBytes }, ask);
      } catch (error) {
        if (!isObject(error) || error.code !== "too-long" || this.#memory.length === 0) throw error;
        this.#memory = this.#memory.slice(Math.ceil(this.#memory.length / 2));
      }
    }
  }

  #usage(): ModelStep["usage"] {
    const sum = (pick: (usage: ModelStep["usage"]) => number): number =>
      this.#steps.reduce((total, { usage }) => total + pick(usage), 0);
    const priced = this.#steps.every(({ usage }) => usage.cost !== null);
    return {
      inputTokens: sum(({ inputTokens }) => inputTokens),
      outputTokens: sum(({ outputTokens }) => outputTokens),
      cost: priced ? toUsd(sum(({ cost }) => toNano(cost ?? 0))) : null,
    };
  }

  #result({ target, finishReason, output }: ModelStep): StreamTaskResult {
    const unavailableTools = [...new Set(this.#steps.flatMap(({ unavailable }) => unavailable))];
    const wordless = ["The model added no words.", this.#tools.workDone].filter(Boolean).join(" ");
    return {
      ...output,
      message: output ? [output] : this.#steps.map(({ text }) => text).join("") || wordless,
      metadata: {
        model: target,
        finishReason,
        usage: this.#usage(),
        ...(unavailableTools.length > 0 && { unavailableTools }),
      },
    };
  }
}

export function chatHandler(
  agent: LlmDefinition,
  services: LlmServices,
  schema: OutputSchema | undefined,
): A2ASkillHandler {
  const toolbox = new Toolbox(agent, services);
  return (task, ctx) => new Chat(agent, toolbox, schema, services.limits, task, ctx).run();
}
