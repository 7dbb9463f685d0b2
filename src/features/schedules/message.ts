// What a schedule sends and in whose name, with the checks that can be made before its first tick.

import type { Access } from "../../access/access.js";
import { callerOfKey } from "../../access/keys.js";
import type { Agent } from "../../agents/agent.js";
import type { Call } from "../../agents/call.js";
import { checkDepth, checkInput, checkLimits, chooseSkill } from "../../agents/input.js";
import { forbidden, mayCall, noAgent, seenBy } from "../../agents/rights.js";
import { atOnce } from "../../capacity/slices.js";
import { A2AError, isError } from "../../protocol/errors.js";
import { newId } from "../../protocol/ids.js";
import { isoTime } from "../../protocol/json.js";
import { scheduleOwner } from "../../protocol/owners.js";
import type { Caller, Part, SendMessageRequest } from "../../protocol/types.js";
import type { Base } from "../feature.js";
import type { ScheduleSettings, scheduleFields } from "./config.js";
import { type Definition, findSchedule, type TickRow } from "./store.js";

export type NamedSchedule = ScheduleSettings & { name: string };

const refusal = (message: string): A2AError => new A2AError("PERMISSION_DENIED", message);

function callerOf({ name, as }: NamedSchedule, { db }: Base, { keys }: Access): Caller {
  if (as === undefined) return { id: scheduleOwner(name), name: scheduleOwner(name), admin: false, roles: [] };
  const key = keys.list().find((live) => live.name === as);
  if (!key) throw refusal(`There is no live key named "${as}". Make one with "errand keys create".`);
  // A key that another key made ends with that one.
  for (const expiresAt of [key.expiresAt, keys.find(key.madeBy ?? "")?.expiresAt]) {
    if (expiresAt && Date.parse(expiresAt) <= db.clock.now()) throw refusal(`The key "${as}" expired at ${expiresAt}.`);
  }
  return callerOfKey(key);
}

function callTo(agent: Agent, caller: Caller): Call {
  if (!mayCall(caller, agent)) throw forbidden(caller, agent);
  return { agent: seenBy(caller, agent), caller, version: "1.0" };
}

export function callOf(schedule: NamedSchedule, base: Base, access: Access): Call {
  if (!access.settings.get("a2aEnabled")) throw refusal("A2A is turned off on this server (a2aEnabled).");
  const agent = base.registry.callable(schedule.agent);
  if (!agent) throw noAgent(schedule.agent);
  return callTo(agent, callerOf(schedule, base, access));
}

export function requestOf(schedule: NamedSchedule, tick: Pick<TickRow, "time" | "manual">): SendMessageRequest {
  const { name, skill, text, data, context } = schedule;
  const parts: Part[] = [];
  const hasData = data !== undefined && data !== null;
  if (text !== undefined || !hasData) parts.push({ text: text ?? "" });
  // A copy, as a caller's would be, since a program may have given a Date or may change its own.
  if (hasData) parts.push({ data: JSON.parse(JSON.stringify(data)) });
  return {
    message: {
      messageId: newId(),
      role: "ROLE_USER",
      contextId: context === "shared" ? scheduleOwner(name) : undefined,
      parts,
      metadata: { schedule: { name, time: isoTime(tick.time), manual: tick.manual === 1 } },
    },
    metadata: skill === undefined ? undefined : { skill },
    configuration: { returnImmediately: true, historyLength: 0 },
  };
}

interface Fault {
  setting: keyof ScheduleSettings;
  message: string;
  /** The cause may be in the database, and may have come about while the schedule was in use. */
  stored: boolean;
}

async function faultOf(schedule: NamedSchedule, base: Base, access: Access): Promise<Fault | undefined> {
  const { config, registry } = base;
  const found = registry.find(schedule.agent);
  if (!found) {
    const known = registry.list().map(({ agent }) => agent.id);
    const message = `There is no agent "${schedule.agent}". There are: ${known.join(", ")}.`;
    return { setting: "agent", message, stored: true };
  }
  const { agent, record } = found;
  let setting: Fault["setting"] = "as";
  try {
    const call = callTo(agent, callerOf(schedule, base, access));
    setting = "whenBusy";
    if (agent.exclusiveContexts && schedule.whenBusy === "allow" && schedule.context === "shared") {
      throw new Error(`The agent "${agent.id}" runs one task at a time in a context. Add "context: new".`);
    }
    setting = "text";
    if (agent.kind !== "skills" && !schedule.text && !schedule.data) throw new Error("Give the agent text or data.");
    const request = requestOf(schedule, { time: 0, manual: 0 });
    checkLimits(call, request, config.limits);
    // Its skills are known only once its card has been read.
    if (agent.kind === "remote") return undefined;
    setting = "skill";
    const skill = agent.skills.get(chooseSkill(call.agent, request));
    // A host's default skill only lists its agents.
    if (
      schedule.skill === undefined &&
      agent.commonSkill !== undefined &&
      skill === agent.skills.get(agent.commonSkill)
    ) {
      throw new Error("Name a skill, since the host has no defaultSkill.");
    }
    setting = "data";
    atOnce(checkDepth(call, request, config.limits));
    await checkInput(skill, request.message, false);
    return undefined;
  } catch (error) {
    if (isError(error, "PERMISSION_DENIED")) setting = "as";
    const message = (error as Error).message.replace(" in metadata.skill", "");
    return { setting, message, stored: setting === "as" || record !== undefined };
  }
}

/**
 * Throws with every fault. But a key that was revoked, or an agent that was deleted, while a schedule used it must not
 * keep the server from starting again. Such a fault is only logged, and refuses the ticks.
 */
export async function checkSchedules(base: Base<typeof scheduleFields>, access: Access): Promise<void> {
  const faults: string[] = [];
  for (const [name, settings] of Object.entries(base.config.schedules)) {
    const fault = await faultOf({ ...settings, name }, base, access);
    if (!fault) continue;
    const line = `schedules.${name}.${fault.setting}: ${fault.message}`;
    const row = fault.stored ? await findSchedule(base.db, name) : undefined;
    const before: Definition | undefined = row && JSON.parse(row.definition);
    if (before?.agent === settings.agent && before.as === settings.as) base.log.error({ schedule: name }, line);
    else faults.push(line);
  }
  if (faults.length > 0) throw new Error(faults.join("\n"));
}
