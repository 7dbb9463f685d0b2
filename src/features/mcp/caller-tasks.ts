// One caller's tasks, through the same operations and with the same rights as over A2A.

import { setImmediate } from "node:timers/promises";
import type { Agent } from "../../agents/agent.js";
import type { Call } from "../../agents/call.js";
import { answerParts } from "../../agents/implied.js";
import { scopeOf, seenBy } from "../../agents/rights.js";
import { listTasks } from "../../engine/store/task-queries.js";
import { detailsOf, type TaskRow } from "../../engine/store/task-row.js";
import type { TaskView } from "../../engine/store/task-view.js";
import { wholeStatus } from "../../engine/store/whole-reply.js";
import type { NumberedEvent } from "../../engine/types.js";
import { approversIn, objectionTo } from "../../protocol/approvers.js";
import { A2AError, invalidField, isError, taskNotFound } from "../../protocol/errors.js";
import { newId } from "../../protocol/ids.js";
import { isObject } from "../../protocol/json.js";
import { isLoaded, Lazy, loadWhole, type Outgoing, type Room } from "../../protocol/lazy.js";
import type { Entry } from "../../protocol/log.js";
import { textOf } from "../../protocol/parts.js";
import { isParked, isRunning } from "../../protocol/states.js";
import type { Message, Metadata, Task, TaskStatus } from "../../protocol/types.js";
import type { ServerContext } from "../../server/context.js";
import { OPERATIONS } from "../../server/operations.js";
import { type Headers, serviceParameters } from "../../server/service-parameters.js";
import { answerIn, opensPage, type Question, type UserResponse } from "./questions.js";
import { partsOf, type Said } from "./tools.js";

const TASKS_LISTED = 20;
/** A wait looks at the task's row after this long, and then at doubling intervals. */
const FIRST_LOOK_MS = 500;
const PROGRESS_CHARACTERS = 2000;
/** The most that a question and the output before it may weigh, to be shown in a form. */
const FORM_BYTES = 64 * 1024;

interface Arrival extends Pick<Call, "caller" | "baseUrl" | "keepMemory" | "peer"> {
  headers: Headers;
  /** The one agent that the URL stands for, if any. */
  agentId: string | undefined;
}

export interface OwnTask {
  id: string;
  call: Call;
  /** The entry with which it took this request's message, if it ran on from there. */
  after?: number;
}

/** A task as it stands. */
export interface Standing {
  agent: Agent;
  row: TaskRow;
  view: TaskView;
  question: Question | undefined;
}

interface Wait {
  /** The number of the last entry that is known. */
  after: number;
  ms: number;
  signal: AbortSignal;
  /** By default a wait lasts until the task ends or asks. */
  anyStatus?: boolean;
  onProgress?(text: string): void;
}

/** What a running task says of itself. */
export function progressIn({ message }: Outgoing<TaskStatus>): string {
  return message && isLoaded<Message>(message)
    ? textOf(message.parts).slice(0, PROGRESS_CHARACTERS).toWellFormed()
    : "";
}

const schemaOf = ({ metadata }: Message): Metadata | undefined =>
  isObject(metadata?.schema) ? metadata.schema : undefined;

/** Whether it is sure to do nothing before `time`, unless someone changes its code. */
function restsUntil(row: TaskRow, time: number): boolean {
  const { waits = [] } = detailsOf(row);
  const sleeps = waits.length > 0 && waits.every(({ type }) => type === "sleep" || type === "retry");
  return row.phase === "paused" || (row.phase === "waiting" && sleeps && (row.due ?? 0) > time);
}

export class CallerTasks {
  constructor(
    private readonly context: ServerContext,
    private readonly arrival: Arrival,
  ) {}

  async start(agentId: string, skill: string, said: Pick<Message, "parts" | "contextId">): Promise<OwnTask> {
    return this.#send(await this.#call(agentId), { messageId: newId(), ...said }, { skill });
  }

  /** A task that the caller could not get over A2A looks like no task. */
  async find(id: string): Promise<OwnTask> {
    const { tasks } = this.context.engine;
    const { caller, agentId } = this.arrival;
    const { agent, owner } = await tasks.row(undefined, id);
    if (owner !== caller.id || agent !== (agentId ?? agent)) throw taskNotFound(id);
    const call = await this.#call(agent).catch((error) => {
      throw isError(error, "NOT_FOUND") || isError(error, "PERMISSION_DENIED") ? taskNotFound(id) : error;
    });
    await tasks.row(scopeOf(call), id);
    return { id, call };
  }

  async latest(agents: readonly Agent[]): Promise<TaskRow[]> {
    const { caller } = this.arrival;
    let rows: TaskRow[] = [];
    for (const agent of agents) {
      const scope = scopeOf({ agent: seenBy(caller, agent), caller, version: "1.0" });
      rows.push(...(await listTasks(this.context.db, scope, undefined, TASKS_LISTED)));
      rows = rows.sort((a, b) => b.updated - a.updated).slice(0, TASKS_LISTED);
      await setImmediate();
    }
    return rows;
  }

  async read({ id, call }: OwnTask, room: Room): Promise<Standing> {
    const { tasks } = this.context.engine;
    const row = await tasks.row(scopeOf(call), id);
    const view = await tasks.viewAt(row);
    const { state, message } = view.status;
    if (!isParked(state) || !message) return { agent: call.agent, row, view, question: undefined };
    const asks = await loadWhole<Message>(message, room);
    const approvers = approversIn(asks);
    const whole = (await loadWhole(wholeStatus(view).message, room, FORM_BYTES)) as Message | undefined;
    const question = {
      id: asks.messageId,
      parts: asks.parts,
      withOutput: whole?.parts,
      schema: schemaOf(asks),
      auth: state === "TASK_STATE_AUTH_REQUIRED",
      hasCallback: !!detailsOf(row).callbacks?.length,
      objection: approvers && objectionTo(call.caller, approvers),
    };
    return { agent: call.agent, row, view, question };
  }

  /** The same answer again changes nothing, and any other answer to a question that has closed is refused. */
  async answer({ id, call }: OwnTask, named: string | undefined, said: Said): Promise<OwnTask> {
    const { tasks } = this.context.engine;
    const row = await tasks.row(scopeOf(call), id);
    const { question, answered } = detailsOf(row);
    if (named === undefined && question && answered) {
      throw invalidField("questionId", "Required, since this task has asked more than one question");
    }
    const questionId = named ?? question?.messageId;
    // Of the question that it names, so that an answer which is sent again is read as it was before.
    let schema: Metadata | undefined = question?.schema ?? undefined;
    const asksIt = (entry: Entry): boolean => {
      const asks = entry.type === "status" && isParked(entry.status.state) ? entry.status.message : undefined;
      if (!asks || asks.messageId !== questionId) return false;
      schema = schemaOf(asks);
      return true;
    };
    // The engine would take an id that it does not know as naming no question.
    if (questionId !== question?.messageId && !(await tasks.said(row, asksIt))) {
      throw invalidField("questionId", "This task has asked no question with that id");
    }
    if (named === undefined && !question) {
      throw new A2AError("UNSUPPORTED_OPERATION", `Task ${id} has no open question.`);
    }
    const parts = answerParts(call.agent.skills.get(row.skill), partsOf(said, schema), schema);
    const message = { messageId: questionId ? `answer-${questionId}` : newId(), taskId: id, parts };
    // A client sends the headers of a call again with each of its answers.
    return this.#send({ ...call, idempotencyKey: undefined }, message, { inReplyTo: questionId });
  }

  /** To decline is to cancel the task, and to dismiss changes nothing. Neither does a response that comes too late. */
  async respond(task: OwnTask, questionId: string, response: UserResponse, room: Room): Promise<OwnTask> {
    const { question } = await this.read(task, room);
    if (question?.id !== questionId || question.objection || response.action === "cancel") return task;
    if (opensPage(response, question)) return task;
    if (response.action === "decline") {
      await this.cancelUnlessEnded(task);
      return task;
    }
    return this.answer(task, questionId, answerIn(response, question)).catch((error) => {
      if (isError(error, "UNSUPPORTED_OPERATION")) return task;
      throw error;
    });
  }

  async cancel({ id, call }: OwnTask): Promise<void> {
    await this.context.dispatcher.cancel(call, { id });
  }

  async cancelUnlessEnded(task: OwnTask): Promise<void> {
    await this.cancel(task).catch((error) => {
      if (!isError(error, "TASK_NOT_CANCELABLE")) throw error;
    });
  }

  /**
   * Tells whether the task has moved on. It gives up early on one that cannot do so in time, and rejects as a stream
   * would end: with the caller's credential, the agent's switch or the server.
   */
  async wait({ id, call }: OwnTask, { after, ms, signal, anyStatus, onProgress }: Wait): Promise<boolean> {
    if (ms <= 0) return false;
    const { db, dispatcher, engine, gate } = this.context;
    const end = db.clock.now() + ms;
    const stream = await dispatcher.subscribe({ ...call, lastEventId: after }, { id });
    const close = (): void => stream.close();
    let cutOff: unknown;
    const unwatch = gate.watch(call, (why) => {
      cutOff = why;
      close();
    });
    const look = (): void => {
      engine.tasks.row(undefined, id).then((row) => restsUntil(row, end) && close(), close);
    };
    const timers = [setTimeout(close, ms)];
    for (let at = FIRST_LOOK_MS; at < ms; at *= 2) timers.push(setTimeout(look, at));
    signal.addEventListener("abort", close);
    try {
      while (!signal.aborted) {
        const items = await stream.next();
        if (cutOff) throw cutOff;
        if (!items) break;
        for (const item of items) {
          // It is too large to look at, and may be a question.
          if (item instanceof Lazy) return true;
          if (!("statusUpdate" in item.event)) continue;
          const { status } = item.event.statusUpdate;
          if (anyStatus || !isRunning(status.state)) return true;
          const text = progressIn(status);
          if (text) onProgress?.(text);
        }
      }
      return false;
    } finally {
      for (const timer of timers) clearTimeout(timer);
      signal.removeEventListener("abort", close);
      unwatch();
      close();
    }
  }

  async #call(agentId: string): Promise<Call> {
    const { dispatcher, config } = this.context;
    const { caller, headers, baseUrl, keepMemory, peer } = this.arrival;
    const agent = await dispatcher.reach(agentId, caller);
    const parameters = serviceParameters(headers, agent, config.limits.idLength);
    return { agent, caller, version: "1.0", baseUrl, keepMemory, peer, ...parameters };
  }

  /** Resolves once the message is stored. */
  async #send(call: Call, message: Omit<Message, "role">, metadata: object): Promise<OwnTask> {
    const request = { message: { role: "ROLE_USER", ...message }, metadata };
    const stream = await OPERATIONS.SendStreamingMessage.run(this.context, call, request);
    const [first] = (await stream.next().finally(() => stream.close())) as [NumberedEvent];
    const { status } = (first.event as { task: Outgoing<Task> }).task;
    return { id: stream.taskId, call, after: isRunning(status.state) ? first.seq : undefined };
  }
}
