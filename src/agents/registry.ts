import type { Database, Recorder, Sql, Transaction } from "../db/database.js";
import type { Revision } from "../db/revision.js";
import { A2AError } from "../protocol/errors.js";
import type { Agent } from "./agent.js";
import { type DeletedAgent, DeletedAgents, rememberDeleted, wasDeleted } from "./deleted-agents.js";

export type Review = "pending" | "approved" | "suspended";

/** An agent can be called while it is enabled and approved. */
interface AgentSwitch {
  enabled: boolean;
  review: Review;
}

/** An agent made through the API. Its kind gives `definition` a meaning, and seals the secrets in it. */
export interface AgentRecord<Definition = unknown> {
  id: string;
  kind: string;
  /** The maker's own name for it, unique on this host. */
  ref: string | null;
  /** The id of whoever made it. */
  owner: string;
  definition: Definition;
  created: number;
  updated: number;
}

const parse = (row: AgentRecord<string>): AgentRecord => ({ ...row, definition: JSON.parse(row.definition) });

export async function findAgentRecord(sql: Sql, by: "id" | "ref", value: string): Promise<AgentRecord | undefined> {
  const row = await sql.get<AgentRecord<string>>(`SELECT * FROM agents WHERE ${by} = ?`, [value]);
  return row && parse(row);
}

export async function saveAgentRecord(
  tx: Transaction,
  { id, kind, ref, owner, definition }: Omit<AgentRecord, "created" | "updated">,
): Promise<void> {
  const now = Date.now();
  await tx.run(
    `INSERT INTO agents (id, kind, ref, owner, definition, created, updated) VALUES (?, ?, ?, ?, ?, ?, ?)
     ON CONFLICT (id) DO UPDATE SET definition = excluded.definition, updated = excluded.updated`,
    [id, kind, ref, owner, JSON.stringify(definition), now, now],
  );
}

export async function listAgentSwitches(sql: Sql): Promise<Map<string, AgentSwitch>> {
  const rows = await sql.all<{ id: string; enabled: number; review: Review }>("SELECT * FROM agent_switches");
  return new Map(rows.map(({ id, enabled, review }) => [id, { enabled: enabled === 1, review }]));
}

export async function setAgentSwitch(tx: Transaction, id: string, change: Partial<AgentSwitch>): Promise<void> {
  await tx.run("INSERT INTO agent_switches (id) VALUES (?) ON CONFLICT DO NOTHING", [id]);
  await tx.run("UPDATE agent_switches SET enabled = coalesce(?, enabled), review = coalesce(?, review) WHERE id = ?", [
    change.enabled === undefined ? null : Number(change.enabled),
    change.review ?? null,
    id,
  ]);
}

export interface RegisteredAgent extends AgentSwitch {
  agent: Agent;
  /** Present if it was made through the API. */
  record?: AgentRecord;
}

export type AgentBuilder = (record: AgentRecord) => Agent;
/** Told of a stored record that gives no agent, at each load. */
type OnUnusable = (id: string, error: Error) => void;
type AgentEffect = (tx: Transaction, id: string) => Promise<void>;

const ON: AgentSwitch = { enabled: true, review: "approved" };

/** Every agent of this host: those from the config file, and those in the store. */
export class Registry {
  readonly #db: Database;
  readonly #revision: Revision;
  readonly #onUnusable: OnUnusable;
  readonly #kinds = new Map<string, AgentBuilder>();
  readonly #configured = new Map<string, Agent>();
  readonly #internal = new Map<string, Agent>();
  readonly #deleted = new DeletedAgents();
  readonly #suspensionEffects: AgentEffect[] = [];
  readonly #deletionEffects: AgentEffect[] = [];
  #stored = new Map<string, { agent: Agent; record: AgentRecord }>();
  #switches = new Map<string, AgentSwitch>();

  constructor(db: Database, revision: Revision, onUnusable: OnUnusable) {
    this.#db = db;
    this.#revision = revision;
    this.#onUnusable = onUnusable;
    revision.onChange(() => this.#load());
  }

  /** Adds or replaces an agent from the config file. Running tasks keep the skills that they began with. */
  set(agent: Agent): void {
    (agent.internal ? this.#internal : this.#configured).set(agent.id, agent);
  }

  /** Says how a stored record of this kind becomes an agent. It is asked again only when the record changes. */
  defineKind(kind: string, build: AgentBuilder): void {
    this.#kinds.set(kind, build);
  }

  find(id: string): RegisteredAgent | undefined {
    const agent = this.#configured.get(id);
    const found = agent ? { agent } : this.#stored.get(id);
    const { enabled, review } = this.#switches.get(id) ?? ON;
    return found && { enabled, review, ...found };
  }

  /** Any agent whose tasks may be running: also one that is internal or turned off. */
  runnable(id: string): Agent | undefined {
    return this.#configured.get(id) ?? this.#stored.get(id)?.agent ?? this.#internal.get(id);
  }

  internal(id: string): Agent | undefined {
    return this.#internal.get(id);
  }

  deleted(id: string): DeletedAgent | undefined {
    return this.runnable(id) ? undefined : this.#deleted.byId.get(id);
  }

  listDeleted(): DeletedAgent[] {
    return [...this.#deleted.byId.keys()].flatMap((id) => this.deleted(id) ?? []);
  }

  /** Also of an agent that has been deleted. Gives the id itself where there is no better name. */
  nameOf(id: string): string {
    return (this.runnable(id) ?? this.deleted(id))?.name ?? id;
  }

  /** The owner that deployed it through the API. Who merely listed an agent did not. */
  deployedBy(id: string): string | undefined {
    const record = this.#stored.get(id)?.record;
    return record?.kind === "llm" ? record.owner : undefined;
  }

  require(id: string): RegisteredAgent {
    const found = this.find(id);
    if (found) return found;
    const deleted = this.deleted(id);
    throw deleted ? wasDeleted(deleted) : new A2AError("NOT_FOUND", `There is no agent "${id}".`);
  }

  list(): RegisteredAgent[] {
    return [...this.#configured.keys(), ...this.#stored.keys()].flatMap((id) => this.find(id) ?? []);
  }

  /** Every node has the agents of the store, so only these can differ between nodes. */
  configuredSkills(): [agent: string, skill: string][] {
    return [...this.#configured.values(), ...this.#internal.values()].flatMap(({ id, skills }) =>
      [...skills.keys()].map((skill): [string, string] => [id, skill]),
    );
  }

  /** The agent, if it can be called now. */
  callable(id: string): Agent | undefined {
    const { enabled, review } = this.#switches.get(id) ?? ON;
    if (!enabled || review !== "approved") return undefined;
    return this.#configured.get(id) ?? this.#stored.get(id)?.agent;
  }

  /** The agent, if the questions of its tasks can be answered now. One that waits for a review starts no new task. */
  answerable(id: string): Agent | undefined {
    const found = this.find(id);
    return found?.enabled && found.review !== "suspended" ? found.agent : undefined;
  }

  /** Looks at the store again, for an agent that another node may have only just made. */
  refresh(): Promise<void> {
    return this.#revision.refresh();
  }

  async switch(id: string, change: Partial<AgentSwitch>, record: Recorder | undefined): Promise<void> {
    const owner = this.require(id).record?.owner;
    const review = change.review === "approved" ? "agent.approve" : "agent.suspend";
    const action = change.review ? review : change.enabled ? "agent.enable" : "agent.disable";
    await this.#revision.change(async (tx) => {
      await this.switchIn(tx, id, change);
      record?.(tx, { action, target: id, owner });
    });
  }

  /** For a transaction of `Revision.change`. */
  async switchIn(tx: Transaction, id: string, change: Partial<AgentSwitch>): Promise<void> {
    await setAgentSwitch(tx, id, change);
    if (change.review === "suspended") for (const effect of this.#suspensionEffects) await effect(tx, id);
  }

  /** `effect` commits with each suspension of an agent. */
  onSuspend(effect: AgentEffect): void {
    this.#suspensionEffects.push(effect);
  }

  /** For a transaction of `Revision.change`. Any key may submit listings, so one that nothing can refer to is forgotten. */
  async deleteIn(tx: Transaction, { agent, record, review }: RegisteredAgent): Promise<void> {
    const { id } = agent;
    await tx.run("DELETE FROM agents WHERE id = ?", [id]);
    await tx.run("DELETE FROM agent_switches WHERE id = ?", [id]);
    if (review === "pending" && !(await tx.get("SELECT agent FROM task_counts WHERE agent = ? LIMIT 1", [id]))) return;
    await rememberDeleted(tx, agent, record?.owner, this.#db.clock.now());
    for (const effect of this.#deletionEffects) await effect(tx, id);
  }

  /** `effect` commits with each deletion of an agent that may have tasks. */
  onDelete(effect: AgentEffect): void {
    this.#deletionEffects.push(effect);
  }

  async #load(): Promise<void> {
    // Records first: a listing that changes in between is then seen as pending, never as approved.
    const records = (await this.#db.all<AgentRecord<string>>("SELECT * FROM agents ORDER BY created, id")).map(parse);
    const switches = await listAgentSwitches(this.#db);
    await this.#deleted.load(this.#db);
    const stored = new Map<string, { agent: Agent; record: AgentRecord }>();
    for (const record of records) {
      const known = this.#stored.get(record.id);
      try {
        const unchanged = known && JSON.stringify(known.record) === JSON.stringify(record);
        const agent = unchanged ? known.agent : this.#kinds.get(record.kind)?.(record);
        if (agent) stored.set(record.id, { agent, record });
      } catch (err) {
        this.#onUnusable(record.id, err as Error);
      }
    }
    this.#stored = stored;
    this.#switches = switches;
  }
}
