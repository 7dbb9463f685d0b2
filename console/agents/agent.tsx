// What every view says of an agent: its name, its kind, and whether it is served.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { path } from "../api/client.js";
import { type Resource, useResource } from "../api/resource.js";
import type { AgentList, AgentSummary } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { Switch } from "../ui/form.js";
import { Badge } from "../ui/notices.js";

const KINDS: Record<string, string> = { skills: "Skills", llm: "LLM", remote: "Remote", coding: "Coding" };

export type NameOf = (agent: string) => string;

/** A module tool's task is listed under its agent's id and /tools. */
export const publicIdOf = (agent: string): string => agent.split("/")[0] ?? agent;

/** Every agent. `nameOf` also knows those that were deleted, and gives the id itself where there is no name. */
export function useAgents(): Resource<AgentList> & { nameOf: NameOf } {
  const list = useResource<AgentList>("/agents");
  function nameOf(id: string): string {
    const isIt = (agent: { id: string }): boolean => agent.id === publicIdOf(id);
    const deleted = list.data?.deleted.find(isIt);
    const name = deleted ? `${deleted.name} (deleted)` : (list.data?.agents.find(isIt)?.name ?? publicIdOf(id));
    return id === publicIdOf(id) ? name : `Tools of ${name}`;
  }
  return { ...list, nameOf };
}

export const kindOf = ({ kind }: AgentSummary): string => KINDS[kind] ?? kind;

export const isCallable = ({ enabled, review }: AgentSummary): boolean => enabled && review === "approved";

export function AgentBadge({ agent }: { agent: AgentSummary }): VNode {
  if (agent.review === "pending") return <Badge tone="warn">Needs review</Badge>;
  if (agent.review === "suspended") return <Badge tone="bad">Suspended</Badge>;
  return agent.enabled ? <Badge tone="good">On</Badge> : <Badge tone="plain">Off</Badge>;
}

/** The switches of a view share one place for a refusal. */
export function useAgentSwitches(): [(agent: AgentSummary) => VNode, Error | undefined] {
  const { client } = useSession();
  const [refusal, setRefusal] = useState<Error>();
  // Not an action, which would drop a click on one switch while another waits. A repeat does no harm.
  function turn(id: string, enabled: boolean): void {
    setRefusal(undefined);
    client.send("PATCH", path`/agents/${id}`, { enabled }).catch(setRefusal);
  }
  const draw = ({ id, name, enabled }: AgentSummary): VNode => (
    <Switch label={`Serve ${name}`} on={enabled} onChange={(enabled) => turn(id, enabled)} />
  );
  return [draw, refusal];
}
