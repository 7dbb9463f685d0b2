import { z } from "zod";
import { agentFields, consentFrom, retentionField } from "../../agents/agent-config.js";
import { duration } from "../../protocol/duration.js";
import { httpUrl } from "../../protocol/http-url.js";
import { AgentRole } from "../../protocol/routa.js";
import { checkSource, remoteFields } from "./forge/settings.js";

export const TOOL_KINDS = [
  "read",
  "search",
  "think",
  "edit",
  "delete",
  "move",
  "execute",
  "fetch",
  "switch_mode",
  "other",
] as const;

const argv = z
  .array(z.union([z.string(), z.number().transform(String)]), {
    error: "Expected the program and its arguments as a list, such as [opencode, acp]",
  })
  .refine(([program]) => Boolean(program), "Expected at least the name of a program");

const variable = z.string().regex(/^[A-Za-z_]\w*$/, "Expected the name of an environment variable");
const env = z.record(variable, z.union([z.string(), z.number(), z.boolean()]).transform(String)).default({});
const shellLines = z.array(z.string().min(1)).default([]);
const decision = z.union(
  [z.enum(["allow", "ask", "deny"]), consentFrom],
  "Expected allow, ask, deny, or who consents, as in { from: lead }",
);
const deadline = duration.refine((ms) => ms > 0 && ms < 2 ** 31, "Expected a duration above 0 and below 24d");

const PRESET_NAMES = ["claude", "codex", "gemini", "opencode"] as const;
const price = z.number().min(0).optional();

/** For `providers: { preset: claude }`, which leaves out the name. */
const named = (example: string): { error: z.core.$ZodErrorMap } => ({
  error: ({ code }) =>
    code === "invalid_type" ? `Expected a name with its settings below it, as in ${example}` : undefined,
});

const provider = z
  .strictObject(
    {
      preset: z.enum(PRESET_NAMES).optional(),
      command: argv.optional(),
      env,
      model: z.string().min(1).optional(),
      inputPrice: price,
      outputPrice: price,
    },
    named("providers: { main: { preset: claude } }"),
  )
  .refine(({ preset, command }) => preset ?? command, `Expected a command, or a preset: ${PRESET_NAMES.join(", ")}`)
  .refine(
    ({ inputPrice, outputPrice }) => (inputPrice === undefined) === (outputPrice === undefined),
    "Give both inputPrice and outputPrice, or neither",
  );

const mcpServer = z
  .strictObject(
    {
      url: httpUrl.optional(),
      headers: z.record(z.string(), z.union([z.string(), z.number()]).transform(String)).optional(),
      command: argv.optional(),
      env: env.unwrap().optional(),
    },
    named("mcpServers: { docs: { command: [docs-server] } }"),
  )
  .refine(({ url, command }) => !url !== !command, "An MCP server has either a url or a command")
  .refine(({ url, headers, env }) => !(url ? env : headers), "headers go with a url, and env with a command");

const mcpServers = z.record(z.string(), mcpServer).superRefine((servers, context) => {
  for (const name of Object.keys(servers)) {
    // An agent makes the names of tools from it, and could take one of these for Errand's own.
    if (/^(?!errand(_|$))[\w-]{1,32}$/i.test(name)) continue;
    const message = 'Expected a name of up to 32 letters, digits, "_" and "-", and not "errand"';
    context.addIssue({ code: "custom", path: [name], message });
  }
});

const workspace = z
  .strictObject(
    {
      path: z.string().min(1).optional(),
      ...remoteFields,
      base: z.string().min(1).optional(),
      setup: shellLines,
      checks: shellLines,
      env,
    },
    named("workspaces: { default: { path: ../shop } }"),
  )
  .superRefine(checkSource);

const paths = z.array(z.string().min(1)).default([]);
const sandbox = z.union(
  [
    argv,
    z.literal("bubblewrap").transform((type) => ({ type, read: [], write: [] })),
    z.strictObject({ type: z.literal("bubblewrap"), read: paths, write: paths }),
  ],
  "Expected bubblewrap, { type: bubblewrap, read: [PATH], write: [PATH] }, or a command as a list",
);

const atLeastOne = (entries: object): boolean => Object.keys(entries).length > 0;

export const codingAgent = z
  .strictObject({
    kind: z.literal("coding"),
    ...agentFields,
    ...retentionField,
    providers: z.record(z.string(), provider).refine(atLeastOne, "Expected at least one provider"),
    workspaces: z.record(z.string(), workspace).refine(atLeastOne, "Expected at least one workspace"),
    mcpServers: mcpServers.default({}),
    roles: z.partialRecord(z.enum(AgentRole), z.string()).default({}),
    permissions: z
      .union([decision, z.partialRecord(z.enum(TOOL_KINDS), decision)], {
        error: `Expected allow, ask, deny or { from: ROLE }, or one of them for each of ${TOOL_KINDS.join(", ")}`,
      })
      .default({}),
    sandbox: sandbox.optional(),
    inheritEnv: z.array(variable).default(["PATH", "HOME", "LANG"]),
    worktreeDir: z.string().min(1).optional(),
    cloneDir: z.string().min(1).default(".errand/clones"),
    maxWorktrees: z.int().positive().default(4),
    maxParallel: z.int().positive().default(3),
    timeout: deadline.optional(),
    planTimeout: deadline.prefault("2h"),
    idleTimeout: deadline.prefault("10m"),
    checkTimeout: deadline.prefault("10m"),
  })
  .superRefine(({ roles, providers }, context) => {
    for (const [role, name] of Object.entries(roles)) {
      if (Object.hasOwn(providers, name)) continue;
      const message = `There is no provider "${name}". The providers are ${Object.keys(providers).join(", ")}`;
      context.addIssue({ code: "custom", path: ["roles", role], message });
    }
  });

export type CodingConfig = z.output<typeof codingAgent>;
export type Policy = CodingConfig["permissions"];
export type Decision = z.output<typeof decision>;
export type ToolKind = (typeof TOOL_KINDS)[number];
export type PresetName = (typeof PRESET_NAMES)[number];
