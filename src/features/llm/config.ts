import { z } from "zod";
import { agentFields, consentFrom, llmPricing, retentionField, webhookSecret } from "../../agents/agent-config.js";
import { deadline, httpHeaders, serviceUrl } from "../models/config.js";
import { OAUTH_MISPLACED, oauthSettings, takesUserTokens } from "./oauth/config.js";

/** For a webhook or an MCP server that sets no `timeout`. */
export const TOOL_TIMEOUT_MS = 30_000;

/** The tool that `askUser` adds. */
export const ASK_USER = "ask_user";

// The pieces that errand.yaml and the deployments API share.

export const permission = z.enum(["allow", "ask", "deny"]);
export const toolName = z
  .string()
  .regex(/^[A-Za-z_][\w-]{0,63}$/, 'Expected up to 64 letters, digits, "_" and "-", the first no digit or "-"');
export const inputSchema = z.looseObject({ type: z.literal("object").default("object") });
export const chatFields = {
  maxSteps: z.int().min(1).max(50).default(8),
  historyLimit: z.int().min(0).max(1000).default(40),
  historyTokens: z.int().positive().default(32_000),
  temperature: z.number().min(0).max(2).optional(),
  maxOutputTokens: z.int().positive().optional(),
  budget: z.number().min(0).optional(),
  outputSchema: z.record(z.string(), z.unknown(), "Expected a JSON Schema, such as { type: object }").optional(),
  askUser: z.boolean().optional(),
  whenBusy: z.enum(["refuse", "queue"]).optional(),
  providerOptions: z
    .record(
      z.string(),
      z.record(z.string(), z.unknown(), "Expected a vendor's options, as in { openai: { reasoningEffort: low } }"),
    )
    .refine((options) => !("errand" in options), 'Expected options by vendor, and "errand" is none')
    .optional(),
};

const ownPermission = z.union(
  [permission, consentFrom],
  "Expected allow, ask, deny, or who consents, as in { from: manager }",
);

const tool = z
  .strictObject({
    description: z.string().optional(),
    permission: ownPermission.default("allow"),
    module: z.string().min(1).optional(),
    agent: z.string().min(1).optional(),
    skill: z.string().min(1).optional(),
    allCallers: z.boolean().optional(),
    url: serviceUrl.optional(),
    headers: httpHeaders.optional(),
    inputSchema: inputSchema.optional(),
    timeout: deadline.optional(),
  })
  .refine(
    ({ module, agent, url }) => [module, agent, url].filter((given) => given !== undefined).length === 1,
    "A tool has exactly one of module, url and agent",
  )
  .refine(
    ({ url, headers, inputSchema }) => url !== undefined || !(headers || inputSchema),
    "Only a tool with a url takes headers and inputSchema. A skill has its own data schema",
  )
  .refine(({ agent, timeout }) => agent === undefined || !timeout, "Only a tool with a url or a module takes a timeout")
  .refine(
    ({ agent, skill, allCallers }) => agent !== undefined || (skill ?? allCallers) === undefined,
    "Only a tool with an agent takes skill and allCallers",
  );

const mcpServer = z
  .strictObject({
    url: serviceUrl.optional(),
    headers: httpHeaders.optional(),
    oauth: oauthSettings.optional(),
    command: z.array(z.string()).min(1).optional(),
    env: z.record(z.string(), z.string()).optional(),
    permission: ownPermission.default("allow"),
    permissions: z.record(z.string(), ownPermission).optional(),
    timeout: deadline.optional(),
  })
  .refine(
    ({ url, command }) => (url === undefined) !== (command === undefined),
    "An MCP server has either a url or a command",
  )
  .refine(({ url, headers, env }) => !(url ? env : headers), "headers go with a url, and env with a command")
  .refine((server) => !server.oauth || takesUserTokens(server), OAUTH_MISPLACED);

export const llmAgent = z
  .strictObject({
    kind: z.literal("llm"),
    ...agentFields,
    ...retentionField,
    pricing: llmPricing.optional(),
    model: z.string().min(1).default("auto"),
    systemPrompt: z.string().optional(),
    ...chatFields,
    timeout: deadline.prefault("5m"),
    tools: z.record(toolName, tool).default({}),
    mcpServers: z.record(toolName, mcpServer).default({}),
    webhookSecret: webhookSecret.optional(),
  })
  .refine(({ tools, webhookSecret }) => webhookSecret || !Object.values(tools).some(({ url }) => url), {
    path: ["webhookSecret"],
    error: 'Calls to a tool\'s url are signed with this. Make one with: echo "whsec_$(openssl rand -base64 32)"',
  })
  .refine(({ tools, askUser }) => !(askUser && ASK_USER in tools), {
    path: ["tools", ASK_USER],
    error: "askUser adds a tool of this name. Rename yours",
  });

export type LlmSettings = z.output<typeof llmAgent>;
export type ToolSettings = z.output<typeof tool>;
export type McpServerSettings = z.output<typeof mcpServer>;
export type Permission = z.output<typeof ownPermission>;

export interface LlmDefinition extends LlmSettings {
  id: string;
  /** Whether its URLs are the operator's own, from the config file. */
  trusted: boolean;
}

/** The internal agent whose skills are an agent's module tools. No other agent's id has a slash. */
export const toolsAgentId = (agentId: string): string => `${agentId}/tools`;

/** Where a tool's calls go as child tasks, if they do. */
export function calleeOf(
  agentId: string,
  name: string,
  { module, agent, skill }: ToolSettings,
): { agent: string; skill?: string } | undefined {
  if (module !== undefined) return { agent: toolsAgentId(agentId), skill: name };
  return agent === undefined ? undefined : { agent, skill };
}
