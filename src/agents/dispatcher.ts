import { atOnce, inSlices } from "../capacity/slices.js";
import type { Engine } from "../engine/engine.js";
import type { Waiting } from "../engine/observe.js";
import type { TaskView } from "../engine/store/task-view.js";
import { taskIn } from "../engine/store/whole-reply.js";
import type { EventStream, RunTask, Submission, TaskRow } from "../engine/types.js";
import type { Address } from "../protocol/address.js";
import { invalidField, isError, taskNotFound } from "../protocol/errors.js";
import { digestInPieces, digestOf, newId } from "../protocol/ids.js";
import { isLarge } from "../protocol/json-pieces.js";
import type { Outgoing } from "../protocol/lazy.js";
import type { Limits } from "../protocol/limits.js";
import { type Answerer, callerOf, type Origin, storedCaller } from "../protocol/log.js";
import type {
  Caller,
  GetTaskRequest,
  ListTasksRequest,
  ListTasksResponse,
  Message,
  SendMessageRequest,
  SendMessageResponse,
  Task,
} from "../protocol/types.js";
import { type Agent, servedAt, usePriceOf } from "./agent.js";
import type { Call, TaskHook, TaskOperations } from "./call.js";
import { wasDeleted } from "./deleted-agents.js";
import { replyWithinOf } from "./handler.js";
import { askingTask, inContext, withDataFromText } from "./implied.js";
import { checkDepth, checkInput, checkLimits, chooseSkill, namedSkill, noSkill } from "./input.js";
import type { Registry } from "./registry.js";
import { forbidden, hasAsked, mayCall, mayUseSkill, noAgent, scopeOf, seenBy } from "./rights.js";

/** Only the server says who answered in the owner's place. */
function answeredBy({ metadata }: Message, { answerer, caller, parent }: Call): Pick<Message, "metadata"> | undefined {
  const passesOnOwn = parent !== undefined && answerer?.id === caller.id;
  if (answerer && !passesOnOwn) return { metadata: { ...metadata, answeredBy: answerer.name } };
  if (!metadata || !("answeredBy" in metadata)) return undefined;
  const { answeredBy: _, ...rest } = metadata;
  return { metadata: rest };
}

function inReplyToOf({ message, metadata }: SendMessageRequest): string | undefined {
  const named = message.metadata?.inReplyTo ?? metadata?.inReplyTo;
  return typeof named === "string" ? named : undefined;
}

function waiting({ agent, onWait }: Call, skillId: string, { configuration }: SendMessageRequest): Waiting {
  const skill = agent.skills.get(skillId);
  return { wait: !configuration?.returnImmediately, onWait, withinMs: skill && replyWithinOf(skill) };
}

function responseOf({ replies }: Call, view: TaskView, request: SendMessageRequest): Outgoing<SendMessageResponse> {
  const { historyLength, returnImmediately } = request.configuration ?? {};
  if (view.direct && !returnImmediately && replies !== "whole") return { message: view.direct };
  return { task: taskIn(replies, view, historyLength) };
}

/** All that an approver hears of the task that has taken their answer. A message, since they cannot follow a task. */
function receiptFor({ message: { taskId = "", contextId }, configuration }: SendMessageRequest): SendMessageResponse {
  const place = { taskId, contextId: contextId || taskId };
  const message: Message = {
    messageId: newId(),
    role: "ROLE_AGENT",
    ...place,
    parts: [{ text: "Your answer was taken." }],
  };
  if (!configuration?.returnImmediately) return { message };
  return { task: { id: taskId, contextId: place.contextId, status: { state: "TASK_STATE_WORKING", message } } };
}

function streamOfReceipt({ message }: SendMessageRequest): EventStream {
  const events = [[{ seq: 0, event: receiptFor({ message }) }]];
  return { taskId: message.taskId as string, next: async () => events.shift(), close: () => {} };
}

/** The task operations of A2A v1.0, for any agent and caller. Every binding and dialect comes through here. */
export class Dispatcher implements TaskOperations {
  constructor(
    private readonly engine: Engine,
    private readonly registry: Registry,
    private readonly hooks: readonly TaskHook[],
    private readonly limits: Limits,
  ) {}

  /** The agent, as this caller sees it, if it is on and they may use it. */
  async reach(agentId: string, caller: Caller, address?: Address): Promise<Agent> {
    const agent = this.registry.callable(agentId) ?? (await this.#find(agentId, caller));
    if (!mayCall(caller, agent) && !agent.commonSkill) throw forbidden(caller, agent);
    const seen = seenBy(caller, agent);
    if (!address) return seen;
    const { skill } = address;
    if (skill !== undefined && skill !== agent.commonSkill && !mayCall(caller, agent)) throw forbidden(caller, agent);
    const served = servedAt(seen, address);
    if (!served) throw noSkill(seen, skill, "NOT_FOUND");
    return served;
  }

  mayRead(task: RunTask, other: Pick<RunTask, "agent" | "skill">): boolean {
    const caller = callerOf(task.origin);
    if (other.agent === task.agent) {
      return other.skill === task.skill || mayUseSkill(caller, this.registry.runnable(task.agent), other.skill);
    }
    const agent = this.registry.callable(other.agent);
    return !!agent && mayCall(caller, agent) && mayUseSkill(caller, agent, other.skill);
  }

  async send(call: Call, request: SendMessageRequest): Promise<Outgoing<SendMessageResponse>> {
    const asked = request.message.taskId ? await this.#askedOrApprove(call, request) : undefined;
    if (asked === "approved") return receiptFor(request);
    const submission = await this.#admit(call, request, asked);
    return responseOf(call, await this.engine.send(submission, waiting(call, submission.skill, request)), request);
  }

  /** Checks a message that names no task, and stores nothing. Tells whether it would answer a question all the same. */
  async preview(call: Call, request: SendMessageRequest): Promise<{ answers: boolean }> {
    return { answers: (await this.#admit(call, request, undefined)).asked !== undefined };
  }

  /** Starts a task for a caller who is not there to wait for it. */
  async start(call: Call & { taskId: string }, request: SendMessageRequest): Promise<void> {
    await this.engine.submit(await this.#admit(call, request, undefined));
  }

  /** What `send` would have given, for a task that `start` has stored. Of the request only the configuration counts. */
  async rejoin(call: Call, id: string, request: SendMessageRequest): Promise<Outgoing<SendMessageResponse>> {
    const { skill } = await this.engine.tasks.row(scopeOf(call), id);
    return responseOf(call, await this.engine.send(id, waiting(call, skill, request)), request);
  }

  /** The same for `stream`. */
  async rejoinStream(call: Call, id: string, { configuration }: SendMessageRequest): Promise<EventStream> {
    await this.engine.tasks.row(scopeOf(call), id);
    return this.engine.stream(id, configuration?.historyLength, call.replies);
  }

  /** Starts or answers a child task, which has its parent's rights and account. Gives its id. */
  async sendToChild(
    parent: RunTask,
    agentId: string,
    message: Message,
    by?: Answerer,
    traceparent?: string,
  ): Promise<string> {
    const { baseUrl, account, hops = 0 } = parent.origin;
    const caller = callerOf(parent.origin);
    const granted = await this.#grants(parent, agentId, message);
    const internal = granted ? this.registry.internal(agentId) : undefined;
    const call: Call = {
      // A module is granted to its agent as a matter of course, which is no reason to pass over its role.
      agent: internal
        ? seenBy(caller, internal)
        : await (granted ? this.#find(agentId, caller) : this.reach(agentId, caller)),
      granted,
      version: "1.0",
      caller,
      baseUrl,
      account,
      hops: internal ? hops : hops + 1,
      parent: parent.id,
      traceparent: traceparent ?? parent.origin.traceparent,
      idempotencyKey: message.messageId,
      answerer: by,
    };
    const asked = message.taskId ? await this.engine.tasks.row(scopeOf(call), message.taskId) : undefined;
    return this.engine.submit(await this.#admit(call, { message }, asked));
  }

  /** Stores the answer of someone who is asked for their role. The task stays its owner's, who pays for all that follows. */
  async approve(call: Omit<Call, "agent">, row: TaskRow, request: SendMessageRequest): Promise<void> {
    const { caller: answerer, idempotencyKey, baseUrl, version, keepMemory, peer } = call;
    if (!hasAsked(row, answerer)) throw taskNotFound(row.id);
    if (request.configuration?.taskPushNotificationConfig) {
      throw invalidField("configuration.taskPushNotificationConfig", "Only a task's owner can give it a webhook");
    }
    const caller: Caller = { id: row.owner, name: row.owner, admin: false, roles: [] };
    const agent = this.registry.internal(row.agent) ?? (await this.#find(row.agent, caller));
    // Apart from the keys of the owner, and of other approvers.
    const ownKey = idempotencyKey && digestOf(["approval", answerer.id, idempotencyKey]);
    const inOwnersPlace = {
      agent,
      caller,
      answerer,
      granted: true,
      idempotencyKey: ownKey,
      baseUrl,
      version,
      keepMemory,
      peer,
    };
    const message = { ...request.message, contextId: undefined };
    const submission = await this.#admit(inOwnersPlace, { message, metadata: request.metadata }, row);
    await this.engine.submit({ ...submission, asApprover: true });
  }

  /** Begins with the task, and ends when the task ends or asks a question (§11.7). */
  async stream(call: Call, request: SendMessageRequest): Promise<EventStream> {
    const asked = request.message.taskId ? await this.#askedOrApprove(call, request) : undefined;
    if (asked === "approved") return streamOfReceipt(request);
    return this.engine.stream(
      await this.#admit(call, request, asked),
      request.configuration?.historyLength,
      call.replies,
    );
  }

  async get(call: Call, { id, historyLength }: GetTaskRequest): Promise<Outgoing<Task>> {
    return taskIn(call.replies, await this.engine.tasks.view(scopeOf(call), id), historyLength);
  }

  list(call: Call, request: ListTasksRequest): Promise<Outgoing<ListTasksResponse>> {
    return this.engine.tasks.list(scopeOf(call), request, call.replies);
  }

  async cancel(call: Call, { id }: { id: string }): Promise<Outgoing<Task>> {
    return taskIn(call.replies, await this.engine.cancel(scopeOf(call), id));
  }

  /** Begins with the task, or after `call.lastEventId`, and ends when the task ends. */
  subscribe(call: Call, { id }: { id: string }): Promise<EventStream> {
    return this.engine.subscribe(scopeOf(call), id, call.lastEventId, call.replies);
  }

  /** Gives the caller's own task that a message names. If it names another's, the message is taken as an approval. */
  async #askedOrApprove(call: Call, request: SendMessageRequest): Promise<TaskRow | "approved"> {
    const id = request.message.taskId as string;
    try {
      return await this.engine.tasks.row(scopeOf(call), id);
    } catch (error) {
      if (!isError(error, "TASK_NOT_FOUND")) throw error;
    }
    await this.approve(call, await this.engine.tasks.row(undefined, id), request);
    return "approved";
  }

  /** A grant covers a new task of its skill, and answers to the parent's own children. */
  async #grants(parent: RunTask, agentId: string, message: Message): Promise<boolean> {
    const { taskId } = message;
    const grants = this.registry.runnable(parent.agent)?.grants?.filter(({ agent }) => agent === agentId) ?? [];
    if (grants.length === 0) return false;
    if (!taskId) {
      const target = this.registry.runnable(agentId);
      const named = message.metadata?.skill ?? (target && namedSkill(target, { message }));
      return grants.some(({ skill }) => skill === named);
    }
    return (await this.engine.tasks.row(undefined, taskId)).parent === parent.id;
  }

  async #find(id: string, caller: Caller): Promise<Agent> {
    if (!this.registry.callable(id)) await this.registry.refresh();
    const agent = this.registry.callable(id) ?? (await this.#openToOwners(id, caller));
    if (!agent) throw noAgent(id);
    return agent;
  }

  /** An agent that is pending again, or deleted, stays open to those who have tasks there, but starts no new one. */
  async #openToOwners(id: string, caller: Caller): Promise<Agent | undefined> {
    const agent = this.registry.answerable(id) ?? this.registry.deleted(id);
    if (!agent) return undefined;
    const { totalSize } = await this.engine.tasks.list({ agent: id, owner: caller.id }, { pageSize: 1 });
    return totalSize > 0 ? agent : undefined;
  }

  async #admit(call: Call, given: SendMessageRequest, named: TaskRow | undefined): Promise<Submission> {
    const { agent, caller, idempotencyKey, answerer = caller } = call;
    if (agent.deletedAt !== undefined) throw wasDeleted(agent);
    let request = inContext(given, call.contextId);
    checkLimits(call, request, this.limits);
    const keyDigest = idempotencyKey === undefined ? undefined : digestOf([agent.id, caller.id, idempotencyKey]);
    let asked = named;
    if (call.replies === "whole") {
      // The repeat of an answer finds its question closed, and must not be checked as the start of a task.
      if (keyDigest) asked ??= await this.engine.tasks.answeredUnder(scopeOf(call), keyDigest);
      if (!call.taskId) asked ??= await askingTask(this.engine.tasks, scopeOf(call), agent, request);
      request = withDataFromText(agent, request, asked);
    }
    const large = isLarge([request, call.input]);
    if (large) await inSlices(caller.id, checkDepth(call, request, this.limits));
    else atOnce(checkDepth(call, request, this.limits));
    if (!asked && !agent.internal && !this.registry.callable(agent.id)) throw noAgent(agent.id);
    if (asked && request.message.contextId && request.message.contextId !== asked.context) {
      throw invalidField("message.contextId", `Task ${asked.id} belongs to another context`);
    }
    const skill = asked?.skill ?? chooseSkill(agent, request);
    if (!call.granted && !mayCall(caller, agent) && agent.commonSkill !== skill) throw forbidden(caller, agent);
    const definition = agent.skills.get(skill);
    if (definition?.inputModes || definition?.data) await checkInput(definition, request.message, !!asked, caller.id);

    const taskId = asked?.id ?? call.taskId ?? newId();
    const contextId = asked?.context ?? (request.message.contextId || newId());
    const joins: Submission["joins"] = [];
    for (const hook of this.hooks) {
      const admitted = hook.admit?.({ call, request, skill, taskId, contextId, answers: asked !== undefined });
      const effect = admitted instanceof Promise ? await admitted : admitted;
      if (effect) joins.push({ hook: hook.name, effect, labels: hook.labels });
    }
    const { baseUrl, extensions, dialect, input, traceparent, hops, account } = call;
    const inUrl = agent.address?.skill;
    // A skill need not ask how it was named. In place, since metadata may be too large to copy.
    const metadata = inUrl === undefined ? request.metadata : Object.assign(request.metadata ?? {}, { skill: inUrl });
    const origin: Origin = {
      caller: storedCaller(caller),
      metadata,
      baseUrl,
      extensions,
      dialect,
      input,
      traceparent,
      hops,
      account,
      usePrice: usePriceOf(agent),
    };
    if (request.configuration) {
      const { taskPushNotificationConfig: _, ...configuration } = request.configuration;
      origin.configuration = configuration;
    }
    let idempotency: Submission["idempotency"];
    if (keyDigest) {
      // Without the message's id, which some clients make afresh for each attempt.
      const said: unknown[] = [{ ...given.message, messageId: "" }, metadata, input, account];
      if (call.contextId) said.push(call.contextId);
      idempotency = {
        digest: keyDigest,
        fingerprint: large ? await inSlices(caller.id, digestInPieces(said)) : digestOf(said),
        // A parent's code may have changed, or hold the time, since it first sent this.
        byKeyAlone: call.parent !== undefined,
      };
    }
    return {
      agent: agent.id,
      owner: caller.id,
      skill,
      asked,
      // Not a spread, after which V8 would give each message a hidden class of its own and slow all that reads it.
      message: Object.assign({}, request.message, { taskId, contextId }, asked && answeredBy(request.message, call)),
      by: asked && { id: answerer.id, name: answerer.name, roles: [...answerer.roles] },
      inReplyTo: asked && inReplyToOf(request),
      answered: asked && ((row) => this.hooks.flatMap((hook) => hook.answered?.(call, row, request.message) ?? [])),
      origin,
      parent: call.parent,
      joins,
      idempotency,
      large,
      keepMemory: call.keepMemory,
    };
  }
}
