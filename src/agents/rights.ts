// Which agents, skills and tasks a caller may see and call.

import { detailsOf, type Scope, type TaskRow } from "../engine/types.js";
import { hasAnyOf, wordRoles } from "../protocol/approvers.js";
import { A2AError } from "../protocol/errors.js";
import type { Caller } from "../protocol/types.js";
import type { Agent } from "./agent.js";
import type { Call } from "./call.js";
import type { Skill } from "./skill.js";

export type Viewer = Pick<Caller, "admin" | "roles">;

/** Whoever comes with no credential. */
export const ANYONE: Viewer = { admin: false, roles: [] };

type Guarded = Pick<Agent, "requiresRole">;

/** Any one of these will do. A skill may have a property of this name for its own ends, so only this shape counts. */
export function rolesOf({ requiresRole }: Guarded): readonly string[] | undefined {
  if (typeof requiresRole === "string") return [requiresRole];
  return Array.isArray(requiresRole) && requiresRole.every((role) => typeof role === "string")
    ? requiresRole
    : undefined;
}

/** An admin needs none, being able to make a key with any. */
export function hasRoleFor({ admin, roles }: Viewer, guarded: Guarded | undefined): boolean {
  return admin || !guarded || (rolesOf(guarded)?.some((role) => roles.includes(role)) ?? true);
}

export function roleRequired(what: string, guarded: readonly Guarded[]): A2AError {
  const roles = [...new Set(guarded.flatMap((each) => rolesOf(each) ?? []))];
  return new A2AError("PERMISSION_DENIED", `${what} requires ${wordRoles(roles)}.`);
}

interface Guards {
  /** The skills that require a role of their own. */
  skills: [id: string, skill: Skill][];
  /** The agent as it is seen, by the skills that are withheld. Cards are cached by the object. */
  views: Map<string, Agent>;
}

const guardsByAgent = new WeakMap<Agent, Guards>();

function guardsOf(agent: Agent): Guards {
  let guards = guardsByAgent.get(agent);
  if (!guards) {
    guards = { skills: [...agent.skills].filter(([, skill]) => rolesOf(skill)), views: new Map() };
    guardsByAgent.set(agent, guards);
  }
  return guards;
}

/** Whether it looks the same to everyone. */
export const requiresNoRole = (agent: Agent): boolean => !rolesOf(agent) && guardsOf(agent).skills.length === 0;

/** An agent whose every skill is closed to someone is closed itself. */
export function maySee(viewer: Viewer, agent: Agent): boolean {
  if (!hasRoleFor(viewer, agent)) return false;
  const { skills } = guardsOf(agent);
  return (
    skills.length === 0 || skills.length < agent.skills.size || skills.some(([, skill]) => hasRoleFor(viewer, skill))
  );
}

export function mayCall(caller: Caller, agent: Agent): boolean {
  if (!maySee(caller, agent)) return false;
  if (caller.agent !== undefined) return caller.agent === agent.id;
  return caller.admin || !agent.restricted;
}

export function scopeOf({ agent, caller, granted }: Call): Scope {
  return {
    agent: agent.id,
    owner: caller.id,
    skill: granted || mayCall(caller, agent) ? agent.address?.skill : agent.commonSkill,
    notSkills: agent.withheld && [...agent.withheld.keys()],
  };
}

export const noAgent = (id: string): A2AError =>
  new A2AError("NOT_FOUND", `There is no agent "${id}", or it is turned off.`);

export function forbidden(caller: Caller, agent: Agent): A2AError {
  if (!maySee(caller, agent)) {
    return roleRequired(`The agent "${agent.id}"`, hasRoleFor(caller, agent) ? [...agent.skills.values()] : [agent]);
  }
  const message =
    caller.agent === undefined
      ? `The agent "${agent.id}" takes only an admin key or a key made for it.`
      : `This key was made for the agent "${caller.agent}" and cannot call "${agent.id}".`;
  return new A2AError("PERMISSION_DENIED", message);
}

export function mayUseSkill(viewer: Viewer, agent: Agent | undefined, skill: string): boolean {
  return (skill === agent?.commonSkill || hasRoleFor(viewer, agent)) && hasRoleFor(viewer, agent?.skills.get(skill));
}

/** Whether an owner's own task at this agent is closed to them: for a role that they lack, or as the task of a tool. */
export function isClosedTo(owner: Caller, agent: Agent | undefined, skill: string): boolean {
  return !!agent && (!!agent.internal || !mayCall(owner, agent) || !mayUseSkill(owner, agent, skill));
}

/** The agent that a task counts as belonging to. That of an agent's module tools is named `AGENT/tools`. */
export const publicAgentOf = ({ agent }: Pick<TaskRow, "agent">): string => agent.split("/", 1)[0] as string;

/** Whether a task has ever put a question to a role of this caller's. To any other stranger it looks like no task. */
export function hasAsked(row: TaskRow, caller: Caller): boolean {
  const { askedRoles } = detailsOf(row);
  return !!askedRoles && hasAnyOf(caller, askedRoles) && (caller.agent ?? publicAgentOf(row)) === publicAgentOf(row);
}

/** The agent without the skills that are closed to the viewer, so that nothing which lists its skills can show them. */
export function seenBy(viewer: Viewer, agent: Agent): Agent {
  if (viewer.admin || requiresNoRole(agent)) return agent;
  const closed = [...agent.skills].filter(([id]) => !mayUseSkill(viewer, agent, id));
  if (closed.length === 0) return agent;
  const { views } = guardsOf(agent);
  const name = JSON.stringify(closed.map(([id]) => id));
  if (!views.has(name)) {
    const withheld = new Map(closed);
    views.set(name, { ...agent, skills: new Map([...agent.skills].filter(([id]) => !withheld.has(id))), withheld });
  }
  return views.get(name) as Agent;
}
