import { z } from "zod";
import type { SecretSource } from "../access/secret.js";
import { liveSettings } from "../access/shapes.js";
import { authSettings } from "../access/tokens/settings.js";
import { HOST } from "../agents/agent.js";
import { agentFields } from "../agents/agent-config.js";
import type { A2ASkillHandler, Skill } from "../agents/skill.js";
import { defaultMemoryBytes } from "../capacity/memory-budget.js";
import { duration, positiveDuration } from "../protocol/duration.js";
import { DEFAULT_LIMITS, type Limits } from "../protocol/limits.js";

/** Words that follow `/a2a/` in the routes of the host's own agent, and its id. */
const RESERVED_IDS = ["tasks", "v1", HOST];

const agentId = z
  .string()
  .regex(/^[a-z0-9][a-z0-9-]{0,63}$/, "An agent's id is at most 64 lower-case letters, digits and -")
  .refine((id) => !RESERVED_IDS.includes(id), `An agent's id cannot be ${RESERVED_IDS.join(", ")}`);

const PORT = "Expected a port number from 0 to 65535";
const port = z.int(PORT).min(0, PORT).max(65_535, PORT);

export const publicUrl = z
  .url({ protocol: /^https?$/, error: "Expected an http or https URL, such as https://agents.example.com" })
  .refine((url) => !/[?#@]/.test(url), "Expected a URL with no query, fragment or password")
  .transform((url) => url.replace(/\/+$/, ""));

const addressRange = z
  .string()
  .trim()
  .pipe(z.union([z.cidrv4(), z.cidrv6(), z.ipv4(), z.ipv6()], "Expected an address or a range, such as 10.0.0.0/8"));

const limits = Object.fromEntries(
  Object.entries(DEFAULT_LIMITS).map(([name, value]) => [name, z.int().positive().default(value)]),
) as Record<keyof Limits, z.ZodDefault<z.ZodInt>>;

/** The settings of errand.yaml that belong to no feature. */
export const serverFields = {
  host: z.string().min(1).default("127.0.0.1"),
  port: port.default(4280),
  grpcPort: port.optional(),
  publicUrl: publicUrl.optional(),
  trustProxy: z.boolean().default(false),
  db: z
    .string()
    .min(1)
    .regex(/^(postgres(ql)?:\/\/|(?![\w+]{2,}:\/\/))/, "Expected a SQLite file, a postgres:// URL or :memory:")
    .default(".errand/errand.db"),
  skills: z.string().min(1).optional(),
  a2aEnabled: liveSettings.shape.a2aEnabled.default(true),
  rateLimit: liveSettings.shape.rateLimit.default(0),
  auth: authSettings.prefault({}),
  watch: z.boolean().default(false),
  logLevel: z.enum(["debug", "info", "warn", "error", "silent"]).default("info"),
  ...agentFields,
  defaultSkill: z.string().optional(),
  outbound: z.strictObject({ allow: z.array(addressRange).default([]) }).prefault({}),
  tasks: z
    .strictObject({
      timeout: positiveDuration.prefault("15m"),
      inputTimeout: positiveDuration.prefault("7d"),
      retention: duration.prefault("30d"),
      shutdownGrace: duration.prefault("10s"),
      failover: positiveDuration.prefault("10s"),
      blockTimeout: positiveDuration.prefault("1m"),
    })
    .prefault({}),
  limits: z
    .strictObject({
      ...limits,
      memoryBytes: z.int().positive().default(defaultMemoryBytes),
      bodyPause: positiveDuration.prefault("20s"),
    })
    .prefault({}),
};

type KindSchema = z.ZodObject<{ kind: z.ZodLiteral<string> }>;

export function agentsField<const Kinds extends readonly [KindSchema, ...KindSchema[]]>(
  kinds: Kinds,
): z.ZodDefault<z.ZodRecord<typeof agentId, z.ZodDiscriminatedUnion<Kinds, "kind">>> {
  return z.record(agentId, z.discriminatedUnion("kind", kinds)).default({} as never);
}

// biome-ignore lint/suspicious/noExplicitAny: each skill has its own type of data.
type SkillSource = string | Record<string, Skill<any> | A2ASkillHandler<any>>;

/** What only a program can give. */
export interface ProgramOptions {
  /** A folder of skill files, or the skills themselves by id. */
  skills?: SkillSource;
  /** The path of an errand.yaml. Other options beat it. */
  config?: string;
  /** An admin key. */
  apiKey?: string;
  /** Protects stored credentials and the key that signs cards. */
  secret?: string;
  /** In place of `process.env`. */
  env?: Record<string, string | undefined>;
}

/** What the command line gives in place of options. It also looks for errand.yaml and ./skills by itself. */
export interface CommandOptions extends Pick<ProgramOptions, "env"> {
  /**
   * All but `serve` work beside a server. `prepare` may also create the database, `replay` loads the skills, and
   * `check` loads the skills and writes nothing.
   */
  command: "serve" | "beside" | "prepare" | "replay" | "check";
  flags: Readonly<Record<string, string | boolean | undefined>>;
}

export interface Config extends Omit<z.output<z.ZodObject<typeof serverFields>>, "skills">, SecretSource {
  agents: Record<string, { kind: string; retention?: number | undefined }>;
  skills: SkillSource | undefined;
  apiKey: string | undefined;
  /** The absolute path of errand.yaml, if one was read. */
  configFile: string | undefined;
  /** Where paths under `agents` and the like start from. */
  baseDir: string;
  env: Readonly<Record<string, string | undefined>>;
  /** False in a command that works beside a server. */
  serving: boolean;
  /** True in a server, and in a command that replays tasks. No other runs a skill file. */
  loadsSkills: boolean;
  readOnly: boolean;
  /** Whether the SQLite file did not exist before this start. */
  dbIsNew: boolean;
  secretFileExists: boolean;
}
