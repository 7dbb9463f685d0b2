import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { path } from "../api/client.js";
import type { AgentSummary } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { Switch } from "../ui/form.js";
import { credits } from "../ui/format.js";
import { Badge } from "../ui/notices.js";

const KINDS: Record<string, string> = { skills: "Skills", llm: "LLM", remote: "Remote", coding: "Coding" };

export const kindOf = ({ kind }: AgentSummary): string => KINDS[kind] ?? kind;

export const isCallable = ({ enabled, review }: AgentSummary): boolean => enabled && review === "approved";

export const priceOf = ({ pricing }: AgentSummary): string =>
  pricing?.model === "per_call" ? `${credits(pricing.amount ?? "0")} ${pricing.currency ?? "USDh"}` : "Free";

export function StandingBadge({ agent }: { agent: AgentSummary }): VNode {
  if (agent.review === "pending") return <Badge tone="warn">Needs review</Badge>;
  if (agent.review === "suspended") return <Badge tone="bad">Suspended</Badge>;
  return agent.enabled ? <Badge tone="good">On</Badge> : <Badge tone="plain">Off</Badge>;
}

/** The switches of a view share one place for a refusal. */
export function useAgentSwitches(onChange: () => void): [(agent: AgentSummary) => VNode, Error | undefined] {
  const { client } = useSession();
  const [refusal, setRefusal] = useState<Error>();
  // Not an action, which would drop a click on one switch while another waits. A repeat does no harm.
  function turn(id: string, enabled: boolean): void {
    setRefusal(undefined);
    client.send("PATCH", path`/agents/${id}`, { enabled }).then(onChange, setRefusal);
  }
  const draw = ({ id, name, enabled }: AgentSummary): VNode => (
    <Switch label={`Serve ${name}`} on={enabled} onChange={(enabled) => turn(id, enabled)} />
  );
  return [draw, refusal];
}
