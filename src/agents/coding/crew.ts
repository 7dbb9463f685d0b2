import { randomUUID } from "node:crypto";
import { SkillError } from "../../engine/skill-error.js";
import { A2AError, isError } from "../../protocol/errors.js";
import { REPLY } from "../../protocol/fold.js";
import { isObject } from "../../protocol/json.js";
import { dataOf, textOf } from "../../protocol/parts.js";
import { hasEnded, isParked, stateName } from "../../protocol/states.js";
import type { Message, Metadata, Part, SendMessageRequest, Task, TaskStatus } from "../../protocol/types.js";
import type { Call } from "../call.js";
import type { Dispatcher } from "../dispatcher.js";
import type { Job } from "./job.js";
import { consentIn } from "./permissions.js";
import type { Choices } from "./request.js";
import { Slots } from "./slots.js";

const MESSAGE_CHARACTERS = 8000;

/** A child task that has ended. */
export interface Child<Result> {
  name: string;
  taskId: string;
  state: string;
  /** Its `result` artifact, if it completed. */
  result?: Result;
  message: string;
}

function send(parts: Part[], fields: Partial<Message>): SendMessageRequest {
  return {
    message: { messageId: randomUUID(), role: "ROLE_USER", parts, ...fields },
    configuration: { returnImmediately: true },
  };
}

/**
 * Runs the child tasks of a plan. Where `ctx.call` would only wait for a child, this follows its log, to pass its
 * progress and its questions on to the plan's caller as they come.
 */
export class Crew {
  readonly #places: Slots;
  readonly #questions = new Slots(1);

  constructor(
    private readonly job: Job,
    private readonly dispatcher: Dispatcher,
  ) {
    this.#places = new Slots(job.shop.config.maxParallel);
  }

  /** One step. After a crash its idempotency key finds the child that it had started, running or ended. */
  run<Result>(name: string, skill: string, text: string, choices: Choices): Promise<Child<Result>> {
    const { ctx, workspace, provider } = this.job;
    const data = { ...choices, workspaceId: workspace.name, ...(provider !== undefined && { provider }) };
    return ctx.step(name, ({ idempotencyKey }) =>
      this.#places.use(ctx.signal, async () => {
        const { call, id } = await this.#start(
          name,
          send([{ text }, { data }], { metadata: { skill } }),
          idempotencyKey,
        );
        await this.#follow(call, name, id);
        const { status, artifacts } = await this.dispatcher.get(call, { id, historyLength: 0 });
        const parts = artifacts?.find((artifact) => artifact.artifactId === "result")?.parts ?? [];
        const result = status.state === "TASK_STATE_COMPLETED" ? (dataOf(parts) as Result) : undefined;
        return {
          name,
          taskId: id,
          state: stateName(status.state),
          result,
          message: textOf(status.message?.parts ?? []),
        };
      }),
    );
  }

  async #start(name: string, request: SendMessageRequest, idempotencyKey: string): Promise<{ call: Call; id: string }> {
    const { id: parent, agent, caller, baseUrl, extensions, hops } = this.job.task;
    try {
      const reached = await this.dispatcher.reach(agent, caller);
      const call: Call = { agent: reached, caller, version: "1.0", baseUrl, extensions, hops: hops + 1, parent };
      const { task } = (await this.dispatcher.send({ ...call, idempotencyKey }, request)) as { task: Task };
      return { call, id: task.id };
    } catch (error) {
      if (error instanceof A2AError) throw new SkillError(`The child task "${name}" was refused. ${error.message}`);
      throw error;
    }
  }

  async #follow(call: Call, name: string, id: string): Promise<void> {
    const { ctx } = this.job;
    const stream = await this.dispatcher.subscribe(call, { id }).catch((error: unknown) => {
      // It has ended already.
      if (!isError(error, "UNSUPPORTED_OPERATION")) throw error;
    });
    if (!stream) return;
    const close = (): void => stream.close();
    const label = (parts: Part[]): Part[] =>
      parts.map((part) => ({
        ...part,
        ...(part.text && { text: `[${name}] ${part.text}` }),
        metadata: { child: name, taskId: id },
      }));
    let said = "";
    ctx.signal.addEventListener("abort", close);
    try {
      for (let events = await stream.next(); events && !ctx.signal.aborted; events = await stream.next()) {
        for (const { event } of events) {
          if ("artifactUpdate" in event && event.artifactUpdate.artifact.artifactId === REPLY) {
            said = (said + textOf(event.artifactUpdate.artifact.parts)).slice(-MESSAGE_CHARACTERS);
          }
          const status = "task" in event ? event.task.status : "statusUpdate" in event && event.statusUpdate.status;
          if (!status) continue;
          // Whole messages, since the chunks of children that run side by side would be unreadable.
          if (said.trim()) ctx.progress(label([{ text: said.trim() }]));
          said = "";
          if (isParked(status.state)) await this.#relay(call, id, status, label);
          else if (hasEnded(status.state)) ctx.progress(label([{ text: stateName(status.state) }]));
          else if (status.message) ctx.progress(label(status.message.parts));
        }
      }
      ctx.signal.throwIfAborted();
    } finally {
      ctx.signal.removeEventListener("abort", close);
      close();
    }
  }

  /** Puts a child's question to the plan's caller, who may also answer the child itself. */
  #relay(call: Call, taskId: string, { message }: TaskStatus, label: (parts: Part[]) => Part[]): Promise<void> {
    const { ctx } = this.job;
    const parts = message?.parts ?? [];
    return this.#questions.use(ctx.signal, async () => {
      const { status } = await this.dispatcher.get(call, { id: taskId, historyLength: 0 });
      if (status.message?.messageId !== message?.messageId) return;
      const answer = await ctx.ask(label(parts), { hold: true });
      // With the id of the request, the answer cannot allow a later one. An unclear answer is asked for again.
      const named = isObject(answer.data) ? answer.data.requestId : undefined;
      const data = { requestId: named ?? (dataOf(parts) as Metadata).requestId, allow: consentIn(answer) ?? null };
      await this.dispatcher.send(call, send([{ data }], { taskId })).catch((error: unknown) => {
        // It has ended or was answered meanwhile.
        if (!isError(error, "UNSUPPORTED_OPERATION")) throw error;
      });
    });
  }
}
