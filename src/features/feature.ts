// A feature is a function that takes what it needs and returns what it adds. app.ts calls each, and puts them together.

import type { Logger } from "pino";
import type { z } from "zod";
import type { Agent } from "../agents/agent.js";
import type { TaskHook } from "../agents/call.js";
import type { AgentBuilder, Registry } from "../agents/registry.js";
import type { Skill } from "../agents/skill.js";
import type { MemoryBudget } from "../capacity/memory-budget.js";
import type { Config } from "../config/schema.js";
import type { Database } from "../db/database.js";
import type { JobKind, Jobs } from "../db/jobs.js";
import type { Revision } from "../db/revision.js";
import type { Vault } from "../db/vault.js";
import type { Outbound } from "../outbound/outbound.js";
import type { Api, Routes } from "../server/context.js";

/** What any feature may build on. `Fields` are its own settings in errand.yaml. */
export interface Base<Fields = undefined> {
  readonly config: Config & (Fields extends z.ZodRawShape ? z.output<z.ZodObject<Fields>> : unknown);
  readonly log: Logger;
  readonly db: Database;
  readonly memory: MemoryBudget;
  readonly jobs: Jobs;
  readonly revision: Revision;
  readonly registry: Registry;
  readonly vault: Vault;
  readonly outbound: Outbound;
}

/** An agent whose skills are files that errand.yaml names one by one. The skills feature loads and watches them. */
export interface SkillFiles {
  files: readonly { skill: string; path: string; setting: string }[];
  build(skills: ReadonlyMap<string, Skill>): Agent;
}

/** The owners who are being erased, with the users of those that are apps, as a test in SQL of a column named `owner`. */
export interface OwnerMatch {
  where: string;
  values: readonly string[];
}

/** A feature's part in deleting for good. What it holds of a task goes in its hook's `deleted`. */
interface ErasurePart {
  /** The kinds of job to which it leaves some of that. A wipe finishes them first. */
  jobs?: readonly string[];
  /** Deletes what it holds of owners, after their tasks, and gives a sentence for each thing that must stay. It may be called again. */
  owners?(match: OwnerMatch): Promise<string[]>;
}

export type Stop = () => Promise<void>;

/** Routes and `start` are used only when serving, so they import what they need when they are called. */
export interface Feature {
  /** Its agents of the config file. */
  agents?: Agent[];
  /** How a record that was made through the API becomes an agent, by its kind. */
  kinds?: Record<string, AgentBuilder>;
  hook?: TaskHook | TaskHook[];
  jobs?: Record<string, JobKind>;
  erasure?: ErasurePart;
  routes?: Routes;
  /** Under `/api/v1`, where a key is required. */
  apiRoutes?: Routes<Api>;
  /** Throws to keep the server from starting, for settings that can be judged only once every agent is known. */
  check?(): Promise<void>;
  /** Called before the engine starts. What it gives is called after the engine has stopped. */
  start?(): Promise<Stop>;
  /** Called once the server takes messages at `url`. What it gives is called before the engine stops. */
  started?(url: string): Promise<Stop>;
}

/** The entries of `agents` in errand.yaml that are of one kind. */
export function agentsOfKind<Settings extends { kind: string }>(
  { agents }: Config,
  kind: Settings["kind"],
): (Settings & { id: string })[] {
  return Object.entries(agents).flatMap(([id, settings]) =>
    settings.kind === kind ? { ...(settings as Settings), id } : [],
  );
}
