// The deployments API's form of an agent. Its names are those of Keiki's developer API.

import { z } from "zod";
import { llmPricing, requiresRole, webhookSecret } from "../../agents/agent-config.js";
import { isObject } from "../../protocol/json.js";
import { httpHeaders, serviceUrl } from "../models/config.js";
import { chatFields, inputSchema, permission, toolName } from "./config.js";
import { OAUTH_MISPLACED, oauthSettings, takesUserTokens } from "./oauth/config.js";

const MAX_TOOLS = 128;

const line = z
  .string()
  .trim()
  .min(1)
  .max(200)
  .regex(/^[^\p{Cc}\p{Cs}]*$/u, "Expected one line of text");
const milliseconds = z.int().positive().max(86_400_000);
const ignored = z.unknown().optional().describe("Ignored, so that what was read can be sent back");

const agent = z.strictObject({
  id: z.unknown().optional().describe("Needed only by an admin who changes a deployment of another key"),
  name: line,
  description: z.string().min(1).max(4000).optional(),
  model: line.default("auto").describe("auto, a combo, provider/model or a model's bare name"),
  system_prompt: z.string().max(200_000).optional(),
  max_steps: chatFields.maxSteps.describe("Model calls in one turn"),
  history_limit: chatFields.historyLimit.describe("Earlier messages that the model sees"),
  history_tokens: chatFields.historyTokens,
  turn_deadline_ms: milliseconds.default(300_000),
  temperature: chatFields.temperature,
  max_output_tokens: chatFields.maxOutputTokens,
  budget: chatFields.budget.describe("USD for one turn"),
  output_schema: chatFields.outputSchema.describe("A JSON Schema. The reply is then a data part that fits it"),
  ask_user: chatFields.askUser.describe("Lets the model put questions to the caller"),
  when_busy: chatFields.whenBusy.describe("For a message whose context is busy. The default is refuse"),
  provider_options: chatFields.providerOptions.describe("Passed to the model's vendor, under whose name they stand"),
  pricing: llmPricing.optional(),
  requires_role: requiresRole.optional().describe("Only a caller with this role, or with one of these, can call it"),
});

/** A module would run a file of the server's disk for whoever holds an admin key. */
function refuseModule({ input }: { input: unknown }): string | undefined {
  const named = isObject(input) && ("module" in input || input.executionType === "module");
  return named ? "A module can be named only in errand.yaml" : undefined;
}

const toolFields = {
  name: toolName,
  description: z.string().max(4000).optional(),
  permission: permission.default("allow"),
};

const tool = z.discriminatedUnion(
  "executionType",
  [
    z.strictObject({
      ...toolFields,
      executionType: z.literal("webhook"),
      webhookUrl: serviceUrl,
      headers: httpHeaders.optional(),
      inputSchema: inputSchema.optional(),
      timeoutMs: milliseconds.optional(),
    }),
    z.strictObject({
      ...toolFields,
      executionType: z.literal("agent"),
      agentId: line,
      skill: line.optional().describe("Its data schema becomes the tool's"),
      allCallers: z.boolean().optional().describe("Also for callers whose key cannot call that agent"),
    }),
  ],
  { error: refuseModule },
);

const mcpConnection = z
  .strictObject({
    name: toolName,
    endpoint: serviceUrl,
    headers: httpHeaders.optional(),
    oauth: oauthSettings.optional().describe("For a server that wants OAuth, if Errand is not to register itself"),
    default_permission: permission.default("allow"),
    tool_permissions: z.record(z.string(), permission).optional(),
    timeout_ms: milliseconds.optional(),
  })
  .refine(({ endpoint: url, headers, oauth }) => !oauth || takesUserTokens({ url, headers }), OAUTH_MISPLACED);

const channel = z.strictObject({
  type: z.literal("a2a", {
    error: ({ input }) => `There is no channel ${JSON.stringify(input)}. Errand serves only "a2a"`,
  }),
  detail: ignored,
});

const uniqueNames = (items: readonly { name: string }[]): boolean =>
  new Set(items.map(({ name }) => name)).size === items.length;

export const deploymentRequest = z.strictObject({
  external_ref: line.describe("Your own name for the agent. The same name updates the same agent"),
  agent,
  tools: z.array(tool).max(MAX_TOOLS).refine(uniqueNames, "Two tools have the same name").default([]),
  mcp_connections: z
    .array(mcpConnection)
    .max(MAX_TOOLS)
    .refine(uniqueNames, "Two connections have the same name")
    .default([]),
  channels: z.array(channel).default([]).describe("Without the a2a channel the agent is off"),
  webhook_secret: webhookSecret.optional().describe("Signs calls to webhook tools. Without it, Errand makes one"),
  created_at: ignored,
  updated_at: ignored,
});

export const deploymentView = z.object({
  deployment: z
    .object({
      external_ref: z.string(),
      agent: z.looseObject({ id: z.string(), name: z.string(), model: z.string() }),
      tools: z.array(z.looseObject({ name: z.string() })),
      mcp_connections: z.array(z.looseObject({ name: z.string() })),
      created_at: z.string(),
      updated_at: z.string(),
    })
    .describe("As it was sent, with ******** for each header's value and each URL's query"),
  channels: z.array(z.object({ type: z.literal("a2a"), detail: z.object({ url: z.string(), cardUrl: z.string() }) })),
  has_webhook_secret: z.boolean(),
});

export const syncedDeployment = deploymentView.extend({
  webhook_secret: z.string().optional().describe("Shown only once, when Errand has just made it"),
  warnings: z.array(z.string()),
});

export type DeploymentRequest = z.output<typeof deploymentRequest>;

/** What is stored, sealed as a whole. */
export type Deployment = Pick<DeploymentRequest, "agent" | "tools" | "mcp_connections" | "webhook_secret">;
