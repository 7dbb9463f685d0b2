import { randomBytes, randomUUID } from "node:crypto";
import { z } from "zod";
import { agentUrl, cardUrl } from "../../agents/agent.js";
import { type DeletedAgent, wasDeleted } from "../../agents/deleted-agents.js";
import {
  type AgentRecord,
  findAgentRecord,
  type RegisteredAgent,
  type Registry,
  saveAgentRecord,
  setAgentSwitch,
} from "../../agents/registry.js";
import type { Recorder, Transaction } from "../../db/database.js";
import type { Revision } from "../../db/revision.js";
import type { Vault } from "../../db/vault.js";
import type { Outbound } from "../../outbound/outbound.js";
import { A2AError, invalidField } from "../../protocol/errors.js";
import type { Caller } from "../../protocol/types.js";
import { deployerOf } from "../../server/api-scope.js";
import { NO_PROVIDER, type Targets } from "../models/targets.js";
import { checkSkill, warningsOn } from "./checks.js";
import { ASK_USER } from "./config.js";
import type { Deployment, DeploymentRequest } from "./deployment.js";
import { settingsOf } from "./deployment-settings.js";
import { compileSchema } from "./json-schema.js";
import { endpointsOf, masked, unmasked } from "./masks.js";

/** Other kinds of agent have references too. Admins share theirs, and each key that deploys has its own. */
const refOf = (externalRef: string, deployer: string | undefined): string =>
  `deployment${deployer ? ` of ${deployer}` : ""}:${externalRef}`;

const externalRefOf = ({ ref }: AgentRecord): string => `${ref}`.replace(/^[^:]*:/, "");

/** Every node holds every agent in memory. */
const MOST_OF_A_DEPLOYER = 100;

async function requireRoom(tx: Transaction, deployer: string): Promise<void> {
  const agents = await tx.all("SELECT id FROM agents WHERE kind = 'llm' AND owner = ?", [deployer]);
  if (agents.length < MOST_OF_A_DEPLOYER) return;
  throw new A2AError("CONFLICT", `A key that is no admin may have ${MOST_OF_A_DEPLOYER} deployments. Delete one.`);
}

/** The deployment that a request replaces. An admin names another key's by its agent's id, as the console does. */
async function findReplaced(
  tx: Transaction,
  { external_ref, agent }: DeploymentRequest,
  deployer: string | undefined,
): Promise<AgentRecord | undefined> {
  const id = deployer ? undefined : z.guid().safeParse(agent.id).data;
  const named = id && (await findAgentRecord(tx, "id", id));
  if (named && named.ref === refOf(external_ref, named.owner)) return named;
  return findAgentRecord(tx, "ref", refOf(external_ref, deployer));
}

interface DeploymentView {
  deployment: Omit<Deployment, "agent"> & {
    external_ref: string;
    agent: Deployment["agent"] & { id: string };
    created_at: string;
    updated_at: string;
  };
  channels: { type: "a2a"; detail: { url: string; cardUrl: string } }[];
  has_webhook_secret: boolean;
}

interface SyncResult extends DeploymentView {
  /** Only when Errand has just made it. */
  webhook_secret?: string;
  warnings: string[];
}

export interface DeploymentServices {
  registry: Registry;
  revision: Revision;
  vault: Vault;
  outbound: Outbound;
  targets: Targets;
}

async function checking(field: string, check: () => unknown): Promise<void> {
  try {
    await check();
  } catch (error) {
    throw invalidField(field, (error as Error).message);
  }
}

/** The llm agents that are made through the API. A `deployer` is a key that is no admin, and sees only its own. */
export class Deployments {
  constructor(private readonly services: DeploymentServices) {}

  /** Creates the agent or replaces its definition. Its id, and so its URL, keys and conversations, stay. */
  async sync(request: DeploymentRequest, caller: Caller, baseUrl: string, recorder: Recorder): Promise<SyncResult> {
    const { revision, vault, targets } = this.services;
    const { external_ref, tools, mcp_connections, channels } = request;
    const given: Deployment = { agent: { ...request.agent, id: undefined }, tools, mcp_connections };
    const deployer = deployerOf(caller);
    await this.#check(given, deployer);
    const { id, made } = await revision.change(async (tx) => {
      const record = await findReplaced(tx, request, deployer);
      if (deployer && !record) await requireRoom(tx, deployer);
      const ref = record?.ref ?? refOf(external_ref, deployer);
      const stored = record && this.#open(record);
      const known = request.webhook_secret ?? stored?.webhook_secret;
      const signs = tools.some(({ executionType }) => executionType === "webhook");
      const made = signs && !known ? `whsec_${randomBytes(32).toString("base64")}` : undefined;
      const deployment = { ...unmasked(given, stored), webhook_secret: known ?? made };
      const id = record?.id ?? randomUUID();
      // A sync that changes nothing leaves the agent, and its MCP connections, as they are.
      if (JSON.stringify(deployment) !== JSON.stringify(stored)) {
        await saveAgentRecord(tx, { id, kind: "llm", ref, owner: caller.id, definition: vault.seal(deployment) });
      }
      await setAgentSwitch(tx, id, { enabled: channels.length > 0 });
      const replaced = stored?.webhook_secret && known !== stored.webhook_secret && { webhookSecretReplaced: true };
      const details = { name: request.agent.name, created: !record, enabled: channels.length > 0, ...replaced };
      recorder(tx, { action: "deployment.save", target: id, owner: record?.owner ?? caller.id, details });
      return { id, made };
    });
    const warnings = [
      ...(targets.providers.length === 0 ? [NO_PROVIDER] : []),
      ...(channels.length === 0 ? ['The agent is off, because it has no channel "a2a".'] : []),
      ...tools.flatMap((tool) => {
        const deleted = tool.executionType === "agent" && this.#deleted(tool.agentId, deployer);
        return deleted ? `${wasDeleted(deleted).message} The model is not offered the tool "${tool.name}".` : [];
      }),
      ...(await warningsOn(settingsOf(given), targets)),
    ];
    return { ...(await this.get(id, baseUrl)), webhook_secret: made, warnings };
  }

  async list(baseUrl: string, deployer?: string): Promise<DeploymentView[]> {
    const { registry } = this.services;
    await registry.refresh();
    return registry.list().flatMap((found) => this.#view(found, baseUrl, deployer) ?? []);
  }

  async get(id: string, baseUrl: string, deployer?: string): Promise<DeploymentView> {
    const { registry } = this.services;
    await registry.refresh();
    const found = registry.find(id);
    const view = found && this.#view(found, baseUrl, deployer);
    if (view) return view;
    const deleted = this.#deleted(id, deployer);
    throw deleted ? wasDeleted(deleted) : new A2AError("NOT_FOUND", `No deployment has the agent id "${id}".`);
  }

  async delete(id: string, recorder: Recorder, deployer?: string): Promise<void> {
    const { name } = (await this.get(id, "", deployer)).deployment.agent;
    const { registry, revision } = this.services;
    const found = registry.require(id);
    await revision.change(async (tx) => {
      await registry.deleteIn(tx, found);
      recorder(tx, { action: "deployment.delete", target: id, owner: found.record?.owner, details: { name } });
    });
  }

  async #check(deployment: Deployment, deployer: string | undefined): Promise<void> {
    const { registry, outbound, targets } = this.services;
    if (deployer && deployment.agent.provider_options) {
      const why = "They reach the vendor unchecked, and could raise a call's cost past the spending cap";
      throw new A2AError("PERMISSION_DENIED", `Only an admin may set agent.provider_options. ${why}.`);
    }
    if (targets.providers.length > 0) await checking("agent.model", () => targets.route(deployment.agent.model));
    const { output_schema: outputSchema } = deployment.agent;
    if (outputSchema) await checking("agent.output_schema", () => compileSchema(outputSchema));
    await registry.refresh();
    for (const [index, tool] of deployment.tools.entries()) {
      if (deployment.agent.ask_user && tool.name === ASK_USER) {
        throw invalidField(`tools.${index}.name`, "ask_user adds a tool of this name. Rename yours");
      } else if (tool.executionType === "webhook") {
        const { inputSchema } = tool;
        if (inputSchema) await checking(`tools.${index}.inputSchema`, () => compileSchema(inputSchema));
      } else if (this.#deleted(tool.agentId, deployer)) {
        // It is warned of. To refuse it would hold up every other change to the agent.
      } else if (deployer && registry.deployedBy(tool.agentId) !== deployer) {
        // A tool has the rights of whoever calls the agent, and that may be an admin.
        throw invalidField(`tools.${index}.agentId`, `There is no agent "${tool.agentId}" that this key deployed`);
      } else if (!registry.find(tool.agentId)) {
        throw invalidField(`tools.${index}.agentId`, `There is no agent "${tool.agentId}"`);
      } else await checking(`tools.${index}.skill`, () => checkSkill(registry, tool.agentId, tool.skill));
    }
    await Promise.all(
      endpointsOf(deployment).map(({ path, field, url }) => checking(`${path}.${field}`, () => outbound.check(url))),
    );
  }

  #deleted(id: string, deployer: string | undefined): DeletedAgent | undefined {
    const deleted = this.services.registry.deleted(id);
    return !deployer || deleted?.owner === deployer ? deleted : undefined;
  }

  #open(record: AgentRecord): Deployment {
    return this.services.vault.open(record.definition as string);
  }

  #view({ record, enabled }: RegisteredAgent, baseUrl: string, deployer?: string): DeploymentView | undefined {
    if (record?.kind !== "llm" || (deployer && record.owner !== deployer)) return undefined;
    const { id, created, updated } = record;
    const stored = this.#open(record);
    const { agent, ...rest } = masked(stored);
    const dates = { created_at: new Date(created).toISOString(), updated_at: new Date(updated).toISOString() };
    return {
      deployment: { external_ref: externalRefOf(record), agent: { ...agent, id }, ...rest, ...dates },
      channels: enabled ? [{ type: "a2a", detail: { url: agentUrl(baseUrl, id), cardUrl: cardUrl(baseUrl, id) } }] : [],
      has_webhook_secret: stored.webhook_secret !== undefined,
    };
  }
}
