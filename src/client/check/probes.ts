// The checks that call an agent. Each sends at most one message, and cancels any task that it leaves open.

import { textOf } from "../../protocol/parts.js";
import { hasEnded, isRunning, stateName } from "../../protocol/states.js";
import type { Metadata, Part, SendMessageRequest, TaskStatus } from "../../protocol/types.js";
import { AgentClient, type ClientOptions } from "../agent-client.js";
import { AgentError, hasCode, quote } from "../agent-error.js";
import type { Endpoint } from "../endpoint.js";
import { RemoteTask } from "../remote-task.js";
import { type Finding, fail, gap, pass } from "./report.js";

export interface Subject {
  endpoint: Endpoint;
  options: ClientOptions;
  text: string;
  metadata: Metadata | undefined;
}

export interface Trial {
  /** Absent if the agent replied with a plain message. */
  status?: TaskStatus;
  taskId?: string;
  elapsedMs: number;
  /** Whether the task was still running when the time budget was spent. */
  late: boolean;
}

export const isDenied = (error: unknown): boolean =>
  error instanceof AgentError && (error.status === 401 || error.status === 403);

const clientOf = ({ endpoint, options }: Subject): AgentClient => new AgentClient(endpoint, options);

function request({ text, metadata }: Subject, more: Part[] = []): SendMessageRequest {
  return { message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text }, ...more] }, metadata };
}

async function tidy(client: AgentClient, id: string | undefined, status: TaskStatus | undefined): Promise<void> {
  if (id !== undefined && !(status && hasEnded(status.state))) await client.cancel(id).catch(() => {});
}

/** Sends without waiting and polls, as a call through the marketplace does where there is no stream. */
export async function trial(subject: Subject, more?: Part[]): Promise<Trial> {
  const client = clientOf({ ...subject, endpoint: { ...subject.endpoint, streaming: false } });
  const task = new RemoteTask(client);
  const started = performance.now();
  await task.send(request(subject, more));
  const signal = AbortSignal.timeout(Math.max(1, Math.round(client.timeoutMs - (performance.now() - started))));
  let status: TaskStatus | undefined;
  try {
    for await (const update of task.updates({ signal })) {
      if ("statusUpdate" in update) status = update.statusUpdate.status;
    }
  } catch (error) {
    // The async check reports an agent whose tasks cannot be read.
    if (!signal.aborted && !(error instanceof AgentError)) throw error;
  }
  const elapsedMs = Math.round(performance.now() - started);
  await tidy(client, task.id, status);
  return { status, taskId: task.id, elapsedMs, late: signal.aborted && (!status || isRunning(status.state)) };
}

export function judge({ status }: Trial): Finding {
  if (!status) return pass("It replied with a message.");
  const said = status.message ? `: ${quote(textOf(status.message.parts))}` : ".";
  const state = stateName(status.state);
  if (state === "failed" || state === "canceled") return fail(`The task ended as ${state}${said}`);
  return state === "rejected" ? gap(`It rejected the task${said}`) : pass(`It took the message; the task is ${state}.`);
}

export async function checkJson(subject: Subject): Promise<Finding> {
  try {
    return judge(await trial(subject, [{ data: { check: true }, mediaType: "application/json" }]));
  } catch (error) {
    if (hasCode(error, "CONTENT_TYPE_NOT_SUPPORTED")) return gap("It takes no JSON parts.");
    throw error;
  }
}

export async function checkAsync(subject: Subject, { taskId }: Trial): Promise<Finding> {
  if (taskId === undefined) return gap("It replies with messages, so there is no task to read or cancel.");
  const task = await clientOf(subject).get(taskId);
  if (task.id !== taskId) return fail("Asked for one task, it gave another.");
  const invented = await clientOf(subject)
    .get(crypto.randomUUID())
    .catch((error: unknown) => error);
  if (!hasCode(invented, "TASK_NOT_FOUND")) return gap("Tasks can be read, but an unknown id does not give -32001.");
  return pass(`The task can be read back, as ${stateName(task.status.state)}.`);
}

export function checkTime(subject: Subject, { elapsedMs, late }: Trial): Finding {
  const { timeoutMs } = clientOf(subject);
  return late
    ? gap(`It answers each request in time, but the task was still running after ${timeoutMs} ms.`)
    : pass(`It took ${elapsedMs} ms of the ${timeoutMs} ms allowed.`);
}

export async function checkStreaming(subject: Subject): Promise<Finding> {
  if (!subject.endpoint.streaming) return gap("It does not stream, so its output comes by polling.");
  const client = clientOf(subject);
  // Longer than the client's own wait for the first event, which is a failure.
  const signal = AbortSignal.timeout(client.timeoutMs + 100);
  let events = 0;
  let id: string | undefined;
  let status: TaskStatus | undefined;
  try {
    for await (const event of client.stream(request(subject), { signal })) {
      events += 1;
      if ("task" in event) ({ id, status } = event.task);
      if ("statusUpdate" in event) ({ taskId: id, status } = event.statusUpdate);
      if ("message" in event || (status && !isRunning(status.state)))
        return pass(`Its stream ended after event ${events}.`);
    }
    return events > 0 ? gap("Its stream closes before the task has ended.") : fail("Its stream has no events.");
  } catch (error) {
    if (signal.aborted) return pass("It streams; the task was still running when the time was up.");
    if (hasCode(error, "METHOD_NOT_FOUND", "UNSUPPORTED_OPERATION"))
      return gap("Its card offers streams that it refuses.");
    throw error;
  } finally {
    await tidy(client, id, status);
  }
}

/** `bare` has no credentials. It only reads a task that does not exist, so nothing runs if the agent is open. */
export async function checkCredentials(bare: Subject, given: boolean, declared: boolean): Promise<Finding> {
  if (!given)
    return declared ? gap("Its card asks for credentials, but it takes calls without.") : pass("It needs none.");
  const answer = await clientOf(bare)
    .get(crypto.randomUUID())
    .catch((error: unknown) => error);
  return isDenied(answer)
    ? pass("It accepts the credentials, and refuses a call without them.")
    : gap("It does not answer 401 or 403 to a call without credentials.");
}
