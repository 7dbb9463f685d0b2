import { z } from "zod";
import { agentFields, duration } from "../agents/agent-config.js";
import { codingAgent } from "../agents/coding/config.js";
import { llmAgent } from "../agents/llm/config.js";
import { remoteAgent } from "../agents/remote/config.js";
import type { A2ASkillHandler, Skill } from "../agents/skill.js";
import { billingFields } from "../billing/config.js";
import { modelFields } from "../models/config.js";
import { DEFAULT_LIMITS, type Limits } from "../protocol/limits.js";
import { pushFields } from "../push/config.js";

const skillsAgent = z.strictObject({
  kind: z.literal("skills"),
  ...agentFields,
  dir: z.string().min(1),
  defaultSkill: z.string().optional(),
});

const limits = Object.fromEntries(
  Object.entries(DEFAULT_LIMITS).map(([name, value]) => [name, z.int().positive().default(value)]),
) as Record<keyof Limits, z.ZodDefault<z.ZodInt>>;

/** errand.yaml. Its top level also describes the host's own agent. */
export const settings = z.strictObject({
  host: z.string().default("127.0.0.1"),
  port: z.int().min(0).max(65_535).default(4280),
  grpcPort: z.int().min(0).max(65_535).optional(),
  publicUrl: z.url().optional(),
  trustProxy: z.boolean().default(false),
  db: z.string().default(".errand/errand.db"),
  watch: z.boolean().default(false),
  logLevel: z.enum(["debug", "info", "warn", "error", "silent"]).default("info"),
  ...agentFields,
  defaultSkill: z.string().optional(),
  outbound: z.strictObject({ allow: z.array(z.string()).default([]) }).prefault({}),
  tasks: z
    .strictObject({
      timeout: duration.prefault("15m"),
      inputTimeout: duration.prefault("7d"),
      retention: duration.prefault("30d"),
      shutdownGrace: duration.prefault("10s"),
      failover: duration.prefault("10s"),
    })
    .prefault({}),
  limits: z.strictObject(limits).prefault({}),
  ...pushFields,
  ...modelFields,
  ...billingFields,
  agents: z
    .record(z.string(), z.discriminatedUnion("kind", [skillsAgent, llmAgent, remoteAgent, codingAgent]))
    .default({}),
});

// biome-ignore lint/suspicious/noExplicitAny: each skill has its own type of data.
type SkillSource = string | Record<string, Skill<any> | A2ASkillHandler<any>>;

/** Every setting of errand.yaml, and what only a program can give. */
export interface ErrandOptions extends z.input<typeof settings> {
  /** A folder of skill files, or the skills themselves by id. */
  skills?: SkillSource;
  /** The path of an errand.yaml. Other options beat it. */
  config?: string;
  /** An admin key. */
  apiKey?: string;
  secret?: string;
  /** In place of `process.env`. */
  env?: Record<string, string | undefined>;
}

export interface Config extends z.output<typeof settings> {
  skills: SkillSource | undefined;
  apiKey: string | undefined;
  secret: string;
  /** Where paths under `agents` and the like start from. */
  baseDir: string;
  env: Readonly<Record<string, string | undefined>>;
}
