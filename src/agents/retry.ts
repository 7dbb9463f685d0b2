// Who may retry a task. A retry comes in as the task's first message would today, with the same checks and hooks.

import type { Recorder } from "../db/database.js";
import type { Engine } from "../engine/engine.js";
import type { RetryRequest } from "../engine/retry/retry.js";
import type { Submission, TaskRow } from "../engine/types.js";
import { A2AError, taskNotFound } from "../protocol/errors.js";
import { callerOf, storedCaller } from "../protocol/log.js";
import type { Caller } from "../protocol/types.js";
import type { Agent } from "./agent.js";
import type { Call, TaskHook } from "./call.js";
import { wasDeleted } from "./deleted-agents.js";
import type { Registry } from "./registry.js";
import { mayCall, mayUseSkill, noAgent } from "./rights.js";

/** Gives the id of the task's retry. Without a caller it is for a command, which has an admin's rights. */
export type Retry = (id: string, caller: Caller | undefined, record: Recorder | undefined) => Promise<string>;

interface Needs {
  engine: Engine;
  registry: Registry;
  hooks: readonly TaskHook[];
  isRevoked(owner: string): boolean;
}

const denied = ({ id }: TaskRow, why: string): A2AError =>
  new A2AError("PERMISSION_DENIED", `Task ${id} cannot be retried. ${why}`, { metadata: { taskId: id } });

const mayStart = (caller: Caller, agent: Agent, skill: string): boolean =>
  mayUseSkill(caller, agent, skill) && (agent.internal || mayCall(caller, agent) || agent.commonSkill === skill);

/** A task that its owner cannot get, such as one of another agent's tool, is no task to them here either. */
function checkOwner({ registry }: Needs, row: TaskRow, caller: Caller): void {
  const agent = registry.runnable(row.agent);
  const reaches = !agent || (!agent.internal && mayStart(caller, agent, row.skill));
  if (caller.id !== row.owner || !reaches) throw taskNotFound(row.id);
  // It would go on with the answers that it had, past whatever the admin meant to stop.
  if (row.ender === "admin") throw denied(row, "An admin canceled it, so it takes an admin.");
}

function admission({ registry, hooks }: Needs, owner: Caller | undefined): RetryRequest["admit"] {
  return async ({ id: taskId, agent: agentId, skill, context: contextId }, { origin, message, retry }) => {
    const agent = registry.internal(agentId) ?? registry.callable(agentId);
    const deleted = registry.deleted(agentId);
    if (!agent) throw deleted ? wasDeleted(deleted) : noAgent(agentId);
    const caller = callerOf(origin);
    // A child that the owner could never have called had the grant of its parent's agent.
    if (owner && mayStart(caller, agent, skill) && !mayStart(owner, agent, skill)) {
      throw new A2AError(
        "PERMISSION_DENIED",
        `The task has a child at "${agentId}", which this caller may no longer call.`,
      );
    }
    const call: Call = { ...origin, caller, agent, version: "1.0" };
    const request = { message, metadata: origin.metadata };
    const retryOf = retry?.earlier.at(-1);
    const joins: Submission["joins"] = [];
    for (const hook of hooks) {
      const effect = await hook.admit?.({ call, request, skill, taskId, contextId, answers: false, retryOf });
      if (effect) joins.push({ hook: hook.name, effect });
    }
    return joins;
  };
}

export function retrying(needs: Needs): Retry {
  const { engine, isRevoked } = needs;
  return async (id, caller, record) => {
    const row = await engine.tasks.row(undefined, id);
    const owner = caller?.admin ? undefined : caller;
    if (owner) checkOwner(needs, row, owner);
    if (isRevoked(row.owner)) throw denied(row, "The key that made it has been revoked.");
    const by = caller?.name ?? "The command line";
    return engine.retry(row, { by, record, owner: owner && storedCaller(owner), admit: admission(needs, owner) });
  };
}
