// The child tasks of a plan. Where `ctx.call` would only wait for a child, these are followed, to pass their progress
// and their questions on to the plan's caller as they come.

import { type Child, type SkillContext, SkillError } from "../../agents/skill.js";
import { REPLY } from "../../protocol/fold.js";
import { isObject } from "../../protocol/json.js";
import { dataOf, textOf } from "../../protocol/parts.js";
import { hasEnded, isParked, stateName } from "../../protocol/states.js";
import type { Message, Metadata, Part, TaskStatus } from "../../protocol/types.js";
import type { Assignment } from "./assignment.js";
import { consentIn } from "./permissions.js";
import { attachmentsOf, type Choices } from "./request.js";
import { Slots } from "./slots.js";

const MESSAGE_CHARACTERS = 8000;
const REFUSAL = /^The call to "[^"]*" was refused: /;

export interface EndedChild<Result> {
  name: string;
  taskId: string;
  state: string;
  /** Its `result` artifact, if it completed. */
  result?: Result;
  message: string;
  /** The error of its step, if it did not complete. */
  cause?: unknown;
}

function labelled(name: string, { id }: Child, parts: Part[]): Part[] {
  const metadata = { child: name, taskId: id };
  return parts.map((part) => ({ ...part, ...(part.text && { text: `[${name}] ${part.text}` }), metadata }));
}

/** Puts a child's question to the plan's caller, and withdraws it if the child moves on first. */
function relay(ctx: SkillContext, name: string, child: Child, question: Message, signal: AbortSignal): Promise<void> {
  const { messageId, parts } = question;
  return ctx.step(`question ${messageId}`, async () => {
    try {
      const answer = await ctx.ask(labelled(name, child, parts), { hold: true, signal, relay: question });
      // With the id of the request, the answer cannot allow a later one. An unclear answer is asked for again.
      const named = isObject(answer.data) ? answer.data.requestId : undefined;
      const { requestId } = (dataOf(parts) ?? {}) as Metadata;
      const data = { requestId: named ?? requestId, allow: consentIn(answer) ?? null };
      const told = requestId === undefined ? answer.message.parts : [{ data }];
      await child.answer({ parts: told, metadata: { inReplyTo: messageId } }, { by: answer.by });
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  });
}

/**
 * Progress from before `since` has been passed on by an earlier run. The end is read from the updates too, because
 * `child.result()` is a wait, after which `planTimeout` would start afresh.
 */
async function follow<Result>(
  ctx: SkillContext,
  name: string,
  child: Child,
  since: number,
): Promise<EndedChild<Result>> {
  const tell = (parts: Part[]): void => ctx.progress(labelled(name, child, parts));
  let said = "";
  let result: unknown;
  let status: TaskStatus = { state: "TASK_STATE_SUBMITTED" };
  const updates = child.updates()[Symbol.asyncIterator]();
  try {
    for (let next = await updates.next(); !next.done; ) {
      const event = next.value;
      let question: Message | undefined;
      if ("artifactUpdate" in event) {
        const { artifactId, parts } = event.artifactUpdate.artifact;
        if (artifactId === REPLY) said = (said + textOf(parts)).slice(-MESSAGE_CHARACTERS);
        if (artifactId === "result") result = dataOf(parts);
      } else if ("statusUpdate" in event) {
        status = event.statusUpdate.status;
        if (isParked(status.state)) question = status.message;
        if (Date.parse(status.timestamp as string) >= since) {
          // Whole messages, since the chunks of children that run side by side would be unreadable.
          if (said.trim()) tell([{ text: said.trim() }]);
          if (hasEnded(status.state)) tell([{ text: stateName(status.state) }]);
          else if (status.message && !question) tell(status.message.parts);
        }
        said = "";
      }
      // A child says nothing while it asks, so any further event means that its question has closed.
      const movedOn = question && new AbortController();
      [next] = await Promise.all([
        updates.next().finally(() => movedOn?.abort()),
        movedOn && relay(ctx, name, child, question as Message, movedOn.signal),
      ]);
    }
  } finally {
    updates.return?.().catch(() => {});
  }
  return {
    name,
    taskId: child.id,
    state: stateName(status.state),
    result: status.state === "TASK_STATE_COMPLETED" ? (result as Result) : undefined,
    message: textOf(status.message?.parts ?? []),
  };
}

export class ChildTasks {
  /** Not a step's `limit`, whose line is a wait too. */
  readonly #slots: Slots;

  constructor(private readonly assignment: Assignment) {
    this.#slots = new Slots(assignment.resources.config.maxParallel);
  }

  /** One step. After a crash its idempotency key finds the child that it had started, running or ended. */
  run<Result>(name: string, skill: string, text: string, choices: Choices): Promise<EndedChild<Result>> {
    const { ctx, task, workspace, provider } = this.assignment;
    const data = { ...choices, workspaceId: workspace.name, ...(provider !== undefined && { provider }) };
    // As plain files, or the GATE would take an attached patch for the thing to judge.
    const files = attachmentsOf(task).map(({ text, mediaType: _, ...file }) =>
      text === undefined ? file : { ...file, raw: Buffer.from(text).toString("base64") },
    );
    const message = { parts: [{ text }, { data }, ...files], metadata: { skill } };
    const work = ({ idempotencyKey, retried }: { idempotencyKey: string; retried: boolean }): Promise<unknown> => {
      const since = retried ? Date.now() : 0;
      return this.#slots.use(ctx.signal, async () => {
        try {
          const child = await ctx.spawn(task.agent, { ...message, messageId: idempotencyKey });
          const end = await follow<Result>(ctx, name, child, since);
          if (end.state === "completed") return end;
          // The step fails with its child, so that a retry of the plan retries both.
          throw Object.assign(new Error(end.message), { taskId: end.taskId, state: end.state });
        } catch (error) {
          if (!(error instanceof SkillError) || !REFUSAL.test(error.message)) throw error;
          throw new SkillError(`The child task "${name}" was refused. ${error.message.replace(REFUSAL, "")}`);
        }
      });
    };
    const ended = ctx.step(name, work, { id: choices.base }) as Promise<EndedChild<Result>>;
    return ended.catch((cause) => {
      if (cause?.taskId === undefined) throw cause;
      return { name, taskId: cause.taskId, state: cause.state, message: cause.message, cause };
    });
  }
}
