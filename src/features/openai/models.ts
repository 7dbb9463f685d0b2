// A model is an agent, or one of its skills: `{id}` or `{id}/{skill}`.

import type { FastifyReply } from "fastify";
import { type Agent, HOST } from "../../agents/agent.js";
import type { Call } from "../../agents/call.js";
import { chooseSkill } from "../../agents/input.js";
import { forbidden, mayCall, seenBy } from "../../agents/rights.js";
import { A2AError, isError } from "../../protocol/errors.js";
import type { Caller, Metadata } from "../../protocol/types.js";
import type { ServerContext } from "../../server/context.js";
import { admit } from "../../server/http-call.js";

export interface Target {
  call: Call;
  skill: string;
}

const skillOf = (agent: Agent, skill?: string): string =>
  chooseSkill(agent, { message: { messageId: "", role: "ROLE_USER", parts: [] }, metadata: { skill } });

const mayUse = (caller: Caller, agent: Agent, skill: string): boolean =>
  mayCall(caller, agent) || agent.commonSkill === skill;

function defaultSkillOf(agent: Agent): string | undefined {
  try {
    return skillOf(agent);
  } catch {
    return undefined;
  }
}

function describe({ registry }: ServerContext, id: string, agent: Agent, skill: string): Metadata {
  const { description } = id === agent.id ? agent : (agent.skills.get(skill) ?? agent);
  const created = Math.floor((registry.find(agent.id)?.record?.created ?? performance.timeOrigin) / 1000);
  return { id, object: "model", created, owned_by: "errand", description };
}

/** Takes a request through the gate, to the agent and the skill that its model names. */
export async function admitTo(context: ServerContext, reply: FastifyReply, model: string): Promise<Target> {
  const [agentId = "", ...rest] = model.split("/");
  try {
    const call = await admit(context, reply, "1.0", agentId);
    const skill = skillOf(call.agent, rest.join("/"));
    if (!mayUse(call.caller, call.agent, skill)) throw forbidden(call.caller, call.agent);
    return { call: { ...call, peer: { via: "openai", address: () => reply.request.ip } }, skill };
  } catch (error) {
    if (!isError(error, "NOT_FOUND") && !isError(error, "SKILL_NOT_FOUND")) throw error;
    const advice = isError(error, "NOT_FOUND") && rest.length === 0 ? ` A skill of the host is "${HOST}/SKILL".` : "";
    const description = error.message.replace("in metadata.skill", `as in "${agentId}/SKILL"`) + advice;
    throw new A2AError("NOT_FOUND", `${description} GET /v1/models lists the models that you can call.`, {
      metadata: { code: "model_not_found" },
      violations: [{ field: "model", description }],
    });
  }
}

export async function getModel(context: ServerContext, reply: FastifyReply, model: string): Promise<Metadata> {
  const { call, skill } = await admitTo(context, reply, model);
  return describe(context, model, call.agent, skill);
}

export async function listModels(context: ServerContext, caller: Caller): Promise<Metadata> {
  const { access, registry } = context;
  await access.throttle(caller);
  const data = registry.list().flatMap(({ agent: whole }) => {
    if (!registry.callable(whole.id)) return [];
    const agent = seenBy(caller, whole);
    const plain = defaultSkillOf(agent);
    const names: [id: string, skill: string][] = plain === undefined ? [] : [[agent.id, plain]];
    // An agent's only skill would be the same model twice.
    for (const [skill, { hidden }] of plain !== undefined && agent.skills.size === 1 ? [] : agent.skills) {
      if (!hidden) names.push([`${agent.id}/${skill}`, skill]);
    }
    return names.flatMap(([id, skill]) => (mayUse(caller, agent, skill) ? describe(context, id, agent, skill) : []));
  });
  return { object: "list", data };
}
