import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { Call } from "../../../agents/call.js";
import { scopeOf } from "../../../agents/rights.js";
import { isError, noSuchMethod } from "../../../protocol/errors.js";
import { defined, isObject } from "../../../protocol/json.js";
import type { Outgoing } from "../../../protocol/lazy.js";
import { reader } from "../../../protocol/requests.js";
import { AgentRole, mapAgentRoleToSkillId, SESSION } from "../../../protocol/routa.js";
import { isParked } from "../../../protocol/states.js";
import type { Message, Metadata, Task } from "../../../protocol/types.js";
import { optional } from "../../../protocol/v03/decode.js";
import { taskToV03 } from "../../../protocol/v03/encode.js";
import { answerStandard } from "../../bindings/jsonrpc.js";
import type { ServerContext } from "../../context.js";
import { OPERATIONS } from "../../operations.js";
import type { Dialect } from "../dialect.js";
import type { Sessions } from "./sessions.js";

// Routa's ways of sending a message, as A2A v1.0.

const role = z.string().toUpperCase().pipe(z.enum(AgentRole));

const readRole = reader(z.object({ metadata: z.object({ agentRole: role.nullish() }).nullish() }));

/** Fills in what Routa's clients leave out of a v0.3 send. All else is left for the codec to check. */
export function completeSend(params: unknown, sessionId: unknown): unknown {
  if (!isObject(params) || !isObject(params.message)) return params;
  const message: Metadata = { messageId: randomUUID(), role: "user", ...params.message };
  if (sessionId !== undefined) message.contextId ??= sessionId;
  const agentRole = readRole(params).metadata?.agentRole;
  if (!agentRole) return { ...params, message };
  return {
    ...params,
    message,
    metadata: { skill: mapAgentRoleToSkillId(agentRole), ...(params.metadata as Metadata) },
  };
}

type Method = (context: ServerContext, call: Call, params: unknown, sessions: Sessions) => Promise<unknown>;

const LOADED_TASKS = 100;

const text = z.string().refine((words) => words.trim() !== "", "Expected some text");
const sessionId = z.string().min(1);
const name = optional(z.string());
const readNew = reader(z.object({ provider: name, workspaceId: name, message: optional(text), role: optional(role) }));
const readPrompt = reader(z.object({ sessionId, message: text, role: optional(role) }));
const readSession = reader(z.object({ sessionId }));

const skillFor = (agentRole: AgentRole | undefined): string | undefined =>
  agentRole && mapAgentRoleToSkillId(agentRole);

async function send(
  context: ServerContext,
  call: Call,
  fields: Partial<Message>,
  skill: unknown,
): Promise<Outgoing<Task>> {
  const message = { messageId: randomUUID(), role: "ROLE_USER", ...fields };
  // Opening a session takes no time, and must be over before its first prompt can have the context.
  const configuration = { returnImmediately: skill !== SESSION };
  const sent = await OPERATIONS.SendMessage.run(context, call, {
    message,
    configuration,
    metadata: defined({ skill }),
  });
  return (sent as { task: Outgoing<Task> }).task;
}

const open: Method = async (context, call, params) => {
  const { provider, workspaceId, message, role } = readNew(params);
  const place = { data: defined({ provider, workspaceId }) };
  const skill = skillFor(role);
  const metadata = defined({ sessionSkill: skill });
  if (message === undefined) {
    // No agent runs for it, so it costs nothing.
    const free = { ...call, agent: { ...call.agent, pricing: undefined } };
    return { sessionId: (await send(context, free, { parts: [place], metadata }, SESSION)).contextId };
  }
  const task = await send(context, call, { parts: [{ text: message }, place], metadata }, skill);
  return { sessionId: task.contextId, taskId: task.id };
};

/** The skill of the role that the session was opened with, which its first message remembers. */
async function sessionSkill({ engine }: ServerContext, firstTask: string): Promise<unknown> {
  const [start] = (await engine.tasks.log(firstTask, 0))?.entries ?? [];
  return start?.type === "start" ? start.message.metadata?.sessionSkill : undefined;
}

/** Answers the session's open question if it has one, and else starts its next task. */
const prompt: Method = async (context, call, params, sessions) => {
  const { sessionId, message, role } = readPrompt(params);
  const first = await sessions.first(scopeOf(call), sessionId);
  const asking = (await sessions.open(scopeOf(call), sessionId)).find((row) => isParked(row.state));
  const fields = defined({ parts: [{ text: message }], contextId: sessionId, taskId: asking?.id });
  const task = await send(context, call, fields, skillFor(role) ?? (await sessionSkill(context, first.id)));
  return { sessionId, taskId: task.id };
};

const cancel: Method = async ({ dispatcher }, call, params, sessions) => {
  const { sessionId } = readSession(params);
  await sessions.first(scopeOf(call), sessionId);
  const canceled: string[] = [];
  for (const { id } of await sessions.open(scopeOf(call), sessionId)) {
    try {
      canceled.push((await dispatcher.cancel(call, { id })).id);
    } catch (error) {
      // It has ended by itself meanwhile.
      if (!isError(error, "TASK_NOT_CANCELABLE")) throw error;
    }
  }
  return { sessionId, canceled };
};

const load: Method = async ({ dispatcher }, call, params, sessions) => {
  const { sessionId } = readSession(params);
  const first = await sessions.first(scopeOf(call), sessionId);
  const { tasks } = await dispatcher.list(call, { contextId: sessionId, pageSize: LOADED_TASKS });
  const shown = tasks.filter((task) => first.skill !== SESSION || task.id !== first.id);
  return { sessionId, tasks: shown.sort((one, other) => (one.id < other.id ? -1 : 1)).map(taskToV03) };
};

const METHODS: ReadonlyMap<string, Method> = new Map([
  ["session/new", open],
  ["session/prompt", prompt],
  ["session/cancel", cancel],
  ["session/load", load],
]);

export function routaDialect(sessions: Sessions): Dialect {
  return {
    answer(context, call, request) {
      const { method, params = {}, query } = request;
      if (method === "message/send" || method === "message/stream") {
        return answerStandard(context, call, { ...request, params: completeSend(params, query.sessionId) });
      }
      if (method.startsWith("session/") && !METHODS.has(method)) throw noSuchMethod(method, METHODS.keys());
      const given = isObject(params) ? ({ sessionId: query.sessionId, ...params } satisfies Metadata) : params;
      return METHODS.get(method)?.(context, call, given, sessions).then((result) => ({ result }));
    },
  };
}
