import { type WhoConsents, whoConsents } from "../../agents/agent-config.js";
import { type A2ATask, type Answer, type ChildResult, type SkillContext, SkillError } from "../../agents/skill.js";
import { isObject } from "../../protocol/json.js";
import type { Limits } from "../../protocol/limits.js";
import { textOf } from "../../protocol/parts.js";
import type { Message, Part } from "../../protocol/types.js";
import { checkStoredText, wordsOf } from "../models/chat.js";
import { toolsAgentId } from "./config.js";
import { type ConnectionRequests, keyOf } from "./connection-requests.js";
import { attachImage, type Images } from "./images.js";
import { readReferenced } from "./references.js";
import {
  clip,
  type Deferred,
  isDeferred,
  MAY_HAVE_RUN,
  RESULT_CHARACTERS,
  type Ruling,
  TOOL_STEP,
  type ToolCall,
  type ToolOutcome,
  type ToolStep,
} from "./steps.js";
import type { Toolbox } from "./toolbox.js";

/** The whole answer must be one of these: "yes, but only half" is no consent to the call as it stands. */
const YES = /^\s*(y|yes|yes,? please|ok|okay|approved?|allow|confirm(ed)?)[\s.!]*$/i;
const NO = /^\s*(n|no|deny|refuse)[\s.!]*$/i;

function agrees({ text, data }: Answer): boolean {
  return isObject(data) && typeof data.approved === "boolean" ? data.approved && !NO.test(text) : YES.test(text);
}

/** Parks the task, and gives the reason if the answer is no consent. */
async function seekConsent(
  ctx: SkillContext,
  { toolName, input }: ToolCall,
  who: WhoConsents,
): Promise<string | undefined> {
  const text = `May I call ${toolName} with ${JSON.stringify(input)}? Answer yes or no.`;
  const answer = await ctx.ask([{ text }, { data: { tool: toolName, input } }], { ...who, audit: true });
  if (agrees(answer)) return undefined;
  const person = who.from ? "The approver" : "The user";
  return `${person} did not allow this call.${answer.text && ` ${person} said: ${answer.text}`}`;
}

function agentOutcomeOf({ task, text, data }: ChildResult): ToolOutcome {
  const { state, message } = task.status;
  if (state === "TASK_STATE_COMPLETED")
    return { ok: true, text: [text, JSON.stringify(data)].filter(Boolean).join("\n") };
  const why = `The agent's task ended as ${state}. ${textOf(message?.parts ?? [])}`.trim();
  return { ok: false, doubtful: state !== "TASK_STATE_REJECTED", text: why };
}

/** All of a skill's output, which may be in any of its artifacts or in its last message. */
function skillOutcomeOf({ task: { status, artifacts = [] } }: ChildResult): ToolOutcome {
  const said = status.message?.parts ?? [];
  if (status.state === "TASK_STATE_REJECTED") return { ok: false, text: wordsOf(said) };
  if (status.state !== "TASK_STATE_COMPLETED") {
    return { ok: false, doubtful: true, text: `The tool did not finish. ${wordsOf(said)} ${MAY_HAVE_RUN}` };
  }
  const output = artifacts.flatMap(({ parts }) => parts);
  return outcomeOfParts(wordsOf(said) === wordsOf(output) ? output : [...output, ...said]);
}

/** A model reads an SVG as text. */
const IMAGE = /^image\/(?!svg)/i;

function outcomeOfParts(parts: readonly Part[]): ToolOutcome {
  const images: Images = [];
  const attached = (part: Part): Part =>
    part.raw && IMAGE.test(part.mediaType ?? "") ? { text: attachImage(images, part.raw) } : part;
  const text = wordsOf(parts.map(attached));
  return { ok: true, text, ...(images.length > 0 && { images }) };
}

interface Called {
  tool: string;
  outcome: "succeeded" | "failed" | "outcome unknown";
}

/** Such as `find (succeeded, 3 times), refund (outcome unknown)`. */
function listCalls(called: readonly Called[]): string {
  const counts = new Map<string, number>();
  for (const { tool, outcome } of called)
    counts.set(`${tool} (${outcome}`, (counts.get(`${tool} (${outcome}`) ?? 0) + 1);
  return [...counts].map(([call, count]) => `${call}${count > 1 ? `, ${count} times` : ""})`).join(", ");
}

interface Planned {
  call: ToolCall;
  ruling: Ruling;
  /** Set if the call is settled without its tool. It gives the outcome, inside the call's step. */
  settled?: () => ToolOutcome | Promise<ToolOutcome>;
  /** The caller's answer, if the call was a question. */
  answer?: Message;
}

/** The tool calls of one turn. */
export class ToolCalls {
  /** Those that have been started. */
  readonly #called: Called[] = [];

  constructor(
    private readonly toolbox: Toolbox,
    private readonly connections: ConnectionRequests,
    private readonly limits: Limits,
    private readonly task: A2ATask,
    private readonly ctx: SkillContext,
  ) {}

  /** Asks every question first. Then the tools run side by side, and after them whole agents one after another. */
  async run(calls: readonly ToolCall[], rulings: readonly Ruling[]): Promise<ToolStep[]> {
    const planned: Planned[] = [];
    for (const [index, call] of calls.entries()) planned.push(await this.#plan(call, rulings[index] ?? {}));
    // The agent may have been changed while a question was open.
    const asked = rulings.some(({ ask, question }) => ask || question);
    const agents = planned.filter(({ ruling, settled }) => ruling.agent !== undefined && !ruling.skill && !settled);
    const together = planned.filter((one) => !agents.includes(one));
    const tried = await Promise.all(
      together.map((one) => (one.ruling.skill && !one.settled ? this.#delegate(one, asked) : this.#runHere(one))),
    );
    const results = await this.#repeatDeferred(together, tried);
    const waited = asked || rulings.some(({ skill }) => skill) || tried.some(isDeferred);
    for (const [index, one] of agents.entries()) results.push(await this.#delegate(one, waited || index > 0));
    return results;
  }

  /** What the turn's tools have done, if any has run. A caller who did not hear of it would ask for it again. */
  get workDone(): string | undefined {
    if (this.#called.length === 0) return undefined;
    return `These tools had already run, and what they did stands: ${listCalls(this.#called)}.`;
  }

  async #plan(call: ToolCall, ruling: Ruling): Promise<Planned> {
    if (ruling.question) {
      const { message } = await this.ctx.ask((call.input as { question: string }).question, { id: call.toolCallId });
      const read = (whole: Part[]): ToolOutcome => {
        checkStoredText(message.parts, whole, this.limits);
        return outcomeOfParts(whole);
      };
      return { call, ruling, settled: () => this.ctx.withFiles(message.parts, read), answer: message };
    }
    const who = whoConsents(this.toolbox.permissionFor(call.toolName, ruling), this.task.caller);
    const refusal = ruling.ask ? await seekConsent(this.ctx, call, who) : ruling.error;
    return { call, ruling, settled: refusal ? () => ({ ok: false, text: refusal }) : undefined };
  }

  /** Makes the calls again that were refused for lack of a token. The owner is asked once for all that lack the same. */
  async #repeatDeferred(planned: readonly Planned[], tried: readonly (ToolStep | Deferred)[]): Promise<ToolStep[]> {
    if (!tried.some(isDeferred)) return [...tried] as ToolStep[];
    const refusals = new Map<string, string | undefined>();
    for (const need of tried.flatMap((result) => (isDeferred(result) ? result.needs : []))) {
      if (!refusals.has(keyOf(need))) refusals.set(keyOf(need), await this.connections.meet(need));
    }
    const again = planned.map((one, index) => {
      const result = tried[index] as ToolStep | Deferred;
      if (!isDeferred(result)) return result;
      const reasons = result.needs.map((need) => refusals.get(keyOf(need)));
      if (reasons.includes(undefined)) return this.#runHere(one);
      return this.#record(one, () => ({ ok: false, text: `The call was not made. ${reasons[0]}` }));
    });
    return this.#repeatDeferred(planned, await Promise.all(again));
  }

  #record(planned: Planned, work: () => ToolOutcome | Promise<ToolOutcome>): Promise<ToolStep>;
  #record(planned: Planned, work: (key: string) => Promise<ToolOutcome | Deferred>): Promise<ToolStep | Deferred>;
  #record(
    { call, answer }: Planned,
    work: (key: string) => ToolOutcome | Promise<ToolOutcome | Deferred>,
  ): Promise<ToolStep | Deferred> {
    const { toolName, toolCallId: id } = call;
    const store = async ({ idempotencyKey }: { idempotencyKey: string }): Promise<ToolStep | Deferred> => {
      const outcome = await work(idempotencyKey);
      if (isDeferred(outcome)) return outcome;
      // The caller's own words have passed the limits on a message.
      const texts = answer
        ? [outcome.text, await readReferenced(answer, this.ctx)]
        : [clip(outcome.text, RESULT_CHARACTERS)];
      return { id, ...outcome, text: texts.filter(Boolean).join("\n\n") || "(no content)" };
    };
    return this.ctx.step(TOOL_STEP + toolName, store, { id });
  }

  /** `announce` puts the call in the task's metadata, where a caller finds it however the turn ends. */
  async #counted<Result extends ToolStep | Deferred>(
    { toolName: tool }: ToolCall,
    run: (announce: () => void) => Promise<Result>,
  ): Promise<Result> {
    const called: Called = { tool, outcome: "outcome unknown" };
    const note = (): void => this.ctx.ifFailed(this.workDone ?? "");
    this.#called.push(called);
    note();
    const toolsCalled = (): string[] => this.#called.map((each) => each.tool);
    const result = await run(() => this.ctx.progress(`Calling ${tool}`, { toolsCalled: toolsCalled() }));
    if (isDeferred(result)) {
      this.#called.splice(this.#called.indexOf(called), 1);
      this.ctx.progress(`${tool} needs the user's permission`, { toolsCalled: toolsCalled() });
    } else if (!result.doubtful) called.outcome = result.ok ? "succeeded" : "failed";
    note();
    return result;
  }

  #runHere(planned: Planned): Promise<ToolStep | Deferred> {
    const { call, ruling, settled } = planned;
    const { task, ctx } = this;
    if (settled) return this.#record(planned, settled);
    return this.#counted(call, (announce) =>
      this.#record(planned, (idempotencyKey: string) => {
        announce();
        const request = { task, input: call.input, idempotencyKey, signal: ctx.signal };
        return this.toolbox.run(call.toolName, request, ruling.ask ?? false);
      }),
    );
  }

  async #delegate(planned: Planned, mayHaveChanged: boolean): Promise<ToolStep> {
    const { call, ruling } = planned;
    const check = (): Promise<ToolOutcome | undefined> => this.toolbox.refuseChild(call.toolName, ruling);
    const options = ruling.skill ? { id: call.toolCallId } : undefined;
    const refusal = mayHaveChanged && (await this.ctx.step(`check ${call.toolName}`, check, options));
    if (refusal) return this.#record(planned, () => refusal);
    return this.#counted(call, async (announce) => {
      announce();
      const outcome = await this.#callChild(planned).catch((error) => this.#refused(call, error));
      return this.#record(planned, () => outcome);
    });
  }

  /** A child's questions go to the caller, not to the model, which must not give consent in the caller's place. */
  async #callChild({ call, ruling: { agent = "", skill, parts = [] } }: Planned): Promise<ToolOutcome> {
    const { task, ctx } = this;
    if (!skill) {
      const child = await ctx.call(agent, (call.input as { message: string }).message, { relay: true });
      return { child: child.task.id, ...agentOutcomeOf(child) };
    }
    // A module is part of the agent, and its state lasts as long as the conversation.
    const { contextId, metadata }: Partial<A2ATask> = agent === toolsAgentId(task.agent) ? task : {};
    const message = { parts, contextId, metadata: { ...metadata, skill } };
    const child = await ctx.call(agent, message, { relay: true, holdTimeout: true });
    return { child: child.task.id, ...skillOutcomeOf(child) };
  }

  #refused({ toolName }: ToolCall, error: unknown): ToolOutcome {
    if (!(error instanceof SkillError)) throw error;
    if ((error as { code?: string }).code !== "PERMISSION_DENIED") return { ok: false, text: error.message };
    const text = `${error.message} The operator can open the tool "${toolName}" to this key with allCallers: true.`;
    // The model may not pass it on, and the caller cannot change it.
    this.ctx.log.warn(text);
    return { ok: false, text };
  }
}
