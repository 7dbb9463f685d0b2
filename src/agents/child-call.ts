import { asJson, checkParts } from "../engine/content.js";
import { SkillError } from "../engine/skill-error.js";
import type { RunContext, RunTask } from "../engine/types.js";
import { A2AError } from "../protocol/errors.js";
import { dataOf, textOf } from "../protocol/parts.js";
import type { Message, Task } from "../protocol/types.js";
import type { Call } from "./call.js";
import type { Dispatcher } from "./dispatcher.js";
import { outlastOutage } from "./outlast-outage.js";
import type { ChildMessage, ChildResult } from "./skill.js";

interface Parent {
  dispatcher: Dispatcher;
  task: RunTask;
  ctx: RunContext;
  /** The `traceparent` of the span that is running. */
  traceparent(): string | undefined;
}

function resultOf(task: Task): ChildResult {
  const parts = task.artifacts?.flatMap((artifact) => artifact.parts) ?? [];
  return { task, text: textOf(parts) || textOf(task.status.message?.parts ?? []), data: dataOf(parts) };
}

async function send({ dispatcher, task, ctx, traceparent }: Parent, agentId: string, message: Message): Promise<Task> {
  const { caller, baseUrl, account, hops = 0 } = task.origin;
  let giveUp = (): void => {};
  const hangUp = (): void => giveUp();
  const call: Call = {
    agent: await dispatcher.reach(agentId, caller),
    version: "1.0",
    caller,
    baseUrl,
    account,
    hops: hops + 1,
    parent: task.id,
    traceparent: traceparent() ?? task.origin.traceparent,
    // A step that runs again finds the child that it started.
    idempotencyKey: message.messageId,
    onWait(stop): void {
      giveUp = stop;
      if (ctx.signal.aborted) stop();
    },
  };
  ctx.signal.addEventListener("abort", hangUp);
  try {
    return await dispatcher.run(call, { message });
  } finally {
    ctx.signal.removeEventListener("abort", hangUp);
  }
}

/** `ctx.call` */
export async function callChild(parent: Parent, agentId: string, given: ChildMessage): Promise<ChildResult> {
  const content = typeof given === "string" ? { parts: [{ text: given }] } : asJson(given, "A child's message");
  if (!content?.parts?.length)
    throw new SkillError("ctx.call takes an agent's id, and a text or a message with parts.");
  checkParts(content.parts, "A child's message", 1);
  const child = await parent.ctx.step(`call ${agentId}`, async ({ idempotencyKey }): Promise<Task> => {
    const message: Message = { role: "ROLE_USER", ...content, messageId: idempotencyKey };
    try {
      return await outlastOutage(parent.ctx.signal, () => send(parent, agentId, message));
    } catch (error) {
      if (!(error instanceof A2AError)) throw error;
      throw new SkillError(`The call to "${agentId}" was refused: ${error.message}`, { cause: error });
    }
  });
  return resultOf(child);
}
