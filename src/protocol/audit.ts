// What the audit log says. The code that makes a change words the act, and the route or command names the actor.
// The console loads this file, so it imports only types.

import type { Caller } from "./types.js";

/** They are stored, so they never change. What comes before the dot is the kind of the target. */
export const ACTIONS = [
  ...["key.create", "key.update", "key.rotate", "key.revoke", "setting.update"],
  ...["agent.enable", "agent.disable", "agent.approve", "agent.suspend", "deployment.save", "deployment.delete"],
  ...["listing.submit", "listing.update", "listing.delete", "credits.grant", "credits.withdraw", "credits.transfer"],
  ...["task.answer", "task.callback", "task.cancel", "task.retry", "task.resume", "task.delete", "task.send"],
  ...["task.read", "task.list", "file.read", "file.list", "file.delete", "delivery.resend", "schedule.run"],
  ...["connection.create", "connection.delete", "listing.resubmit", "webhook.resend"],
  ...["owner.erase", "database.backup", "secret.forget", "api.request"],
] as const;

export type Action = (typeof ACTIONS)[number];

export const kindOf = (action: string): string => action.replace(/\..*/, "");

/** What was done. It must hold no secret and nothing that a task says, since it outlasts an erasure. */
export interface Act {
  action: Action;
  /** The id of what it was done to. */
  target?: string;
  /** The id of the owner whose task, file or agent that is. */
  owner?: string;
  details?: Record<string, unknown>;
}

export interface Actor {
  /** An owner's id, or `cli:` and the system's user. */
  id: string;
  /** As it was at the time. */
  name: string;
  credential: "key" | "token" | "none";
  /** The console uses the API. A task passes answers on to its children. */
  via: "api" | "a2a" | "mcp" | "openai" | "cli" | "task";
  /** The caller's IP address, or the name of the machine that ran a command. */
  address: string | null;
}

export function actorOf(
  { id, name, credential }: Pick<Caller, "id" | "name" | "credential">,
  via: Actor["via"],
  address: string | undefined,
): Actor {
  return { id, name, credential: credential?.kind ?? "none", via, address: address ?? null };
}

interface Named {
  id: string;
  name: string;
}

export interface AuditRecord {
  id: number;
  time: string;
  actor: Actor;
  action: string;
  target: Named | null;
  owner: Named | null;
  details: Record<string, unknown>;
}

export interface AuditPage {
  records: AuditRecord[];
  nextPageToken: string;
}

export function wordDetails({ owner, details }: AuditRecord): string {
  const word = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));
  const all = Object.entries({ ...(owner && { owner: owner.name }), ...details });
  return all.map(([name, value]) => `${name}: ${word(value)}`).join(", ");
}
