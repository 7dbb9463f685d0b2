import { type ApiOptions, callApi } from "./api.js";

const PATH = "/developer/deployments";

type ToolPermission = "allow" | "ask" | "deny";

interface DeployedAgent {
  name: string;
  description?: string;
  /** `auto`, a combo, `provider/model` or a model's bare name. */
  model?: string;
  system_prompt?: string;
  max_steps?: number;
  history_limit?: number;
  history_tokens?: number;
  turn_deadline_ms?: number;
  temperature?: number;
  max_output_tokens?: number;
  /** USD for one turn. */
  budget?: number;
  pricing?: { model: "per_call" | "free"; amount?: string };
}

type DeployedTool = { name: string; description?: string; permission?: ToolPermission } & (
  | {
      executionType: "webhook";
      webhookUrl: string;
      /** A JSON Schema. */
      inputSchema?: Record<string, unknown>;
      headers?: Record<string, string>;
      timeoutMs?: number;
    }
  | { executionType: "agent"; agentId: string }
);

interface McpConnection {
  name: string;
  endpoint: string;
  headers?: Record<string, string>;
  default_permission?: ToolPermission;
  tool_permissions?: Record<string, ToolPermission>;
  timeout_ms?: number;
}

export interface SyncOptions {
  /** Your own name for the agent. The same name updates the same agent. */
  externalRef: string;
  agent: DeployedAgent;
  tools?: DeployedTool[];
  mcpConnections?: McpConnection[];
  /** Without the `a2a` channel the agent is off. */
  channels?: { type: "a2a" }[];
  webhookSecret?: string;
}

/** Its credentials are masked. Passing it to `sync` again keeps them. */
export interface Deployment extends Required<Omit<SyncOptions, "webhookSecret">> {
  agent: DeployedAgent & { id: string };
  channels: { type: "a2a"; detail: { url: string; cardUrl: string } }[];
}

export interface CloudClient {
  /** Creates or updates an agent. `webhookSecret` comes back only once, when the server has just made it. */
  sync(options: SyncOptions): Promise<Deployment & { webhookSecret?: string; warnings: string[] }>;
  list(): Promise<Deployment[]>;
  delete(agentId: string): Promise<void>;
}

interface View extends Pick<Deployment, "channels"> {
  deployment: Pick<Deployment, "agent" | "tools"> & { external_ref: string; mcp_connections: McpConnection[] };
}

function flatten({ deployment: { external_ref, agent, tools, mcp_connections }, channels }: View): Deployment {
  return { externalRef: external_ref, agent, tools, mcpConnections: mcp_connections, channels };
}

/**
 * Manages the llm agents of an Errand server. It takes an admin key.
 *
 * @example
 * const cloud = createCloudClient({ apiKey, baseUrl: "https://agents.example.com" });
 * const { agent } = await cloud.sync({ externalRef: "support", agent: { name: "Support" }, channels: [{ type: "a2a" }] });
 */
export function createCloudClient(api: ApiOptions = {}): CloudClient {
  return {
    async sync({ externalRef, agent, tools, mcpConnections, channels, webhookSecret }) {
      const named = { external_ref: externalRef, mcp_connections: mcpConnections, webhook_secret: webhookSecret };
      const body = { ...named, agent, tools, channels };
      const result = await callApi<View & { webhook_secret?: string; warnings: string[] }>(api, "POST", PATH, { body });
      return { ...flatten(result), webhookSecret: result.webhook_secret, warnings: result.warnings };
    },
    list: async () => (await callApi<{ deployments: View[] }>(api, "GET", PATH)).deployments.map(flatten),
    delete: (agentId) => callApi(api, "DELETE", `${PATH}/${encodeURIComponent(agentId)}`),
  };
}
