import { Task as SdkTask, SendMessageRequest } from "@a2a-js/sdk";
import { type AgentExecutor, RequestContext, ServerCallContext } from "@a2a-js/sdk/server";
import { SkillError } from "../../engine/errors.js";
import { textOf } from "../../protocol/parts.js";
import { keepNullData, keepNullDataOfTask } from "../../protocol/sdk-parts.js";
import { isParked, isRunning, stateName } from "../../protocol/states.js";
import type { Artifact, Message, Metadata, Task } from "../../protocol/types.js";
import { HOST } from "../agent.js";
import type { A2ATask, SkillContext, StreamTaskResult } from "../skill.js";
import { type Execution, execute } from "./execution.js";

const toSdk = (task: Task): SdkTask => keepNullDataOfTask(SdkTask.fromJSON(structuredClone(task)));

async function referencedTasks({ referenceTaskIds }: Message, ctx: SkillContext): Promise<SdkTask[] | undefined> {
  if (!referenceTaskIds?.length) return undefined;
  return (await ctx.history()).filter(({ task }) => referenceTaskIds.includes(task.id)).map(({ task }) => toSdk(task));
}

function requestContext(task: A2ATask, message: Message, known?: Task, references?: SdkTask[]): RequestContext {
  const tenant = task.agent === HOST ? undefined : task.agent;
  const request = SendMessageRequest.fromJSON({
    tenant,
    message,
    metadata: task.metadata,
    configuration: task.configuration,
  });
  keepNullData(request.message);
  const context = new ServerCallContext({
    tenant,
    user: { isAuthenticated: true, userName: task.caller.name },
    requestedExtensions: [...task.extensions],
    requestedVersion: "1.0",
  });
  return new RequestContext(request, task.id, task.contextId, context, known && toSdk(known), references);
}

function outcomeOf({ status, direct }: Execution, metadata: Metadata | undefined): StreamTaskResult {
  const parts = status.message?.parts;
  if (status.state === "TASK_STATE_COMPLETED") return { message: parts, metadata, direct };
  if (isRunning(status.state)) throw new SkillError("The agent's executor returned without ending its task.");
  const reason = textOf(parts ?? []) || `The agent ended the task as ${stateName(status.state)}.`;
  throw new SkillError(reason, { reject: status.state === "TASK_STATE_REJECTED", metadata });
}

/**
 * Calls the executor once for each message of a task, as the SDK's request handler does. Each call is a step,
 * so the replay that follows an answer rebuilds the task from the stored calls and makes only the new one.
 */
export async function converse(executor: AgentExecutor, task: A2ATask, ctx: SkillContext): Promise<StreamTaskResult> {
  const artifacts = new Map<string, Artifact>();
  const history: Message[] = [];
  let metadata: Metadata | undefined;
  let known: Task | undefined;
  let message = task.message;
  for (;;) {
    const execution = await ctx.step("execute", async () => {
      const request = requestContext(task, message, known, await referencedTasks(message, ctx));
      return execute(executor, request, artifacts, ctx);
    });
    if (execution.metadata) metadata = { ...metadata, ...execution.metadata };
    const { status } = execution;
    if (!isParked(status.state)) return outcomeOf(execution, metadata);

    for (const artifact of execution.artifacts) artifacts.set(artifact.artifactId, artifact);
    history.push(message, ...execution.messages);
    const auth = status.state === "TASK_STATE_AUTH_REQUIRED";
    const question = status.message?.parts ?? `The agent needs ${auth ? "credentials" : "more input"}.`;
    ({ message } = await ctx.ask(question, { auth }));
    const { id, contextId } = task;
    known = { id, contextId, status, metadata, artifacts: [...artifacts.values()], history: [...history, message] };
  }
}
