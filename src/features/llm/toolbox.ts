import { SpanStatusCode, trace } from "@opentelemetry/api";
import type { Logger } from "pino";
import type { Registry } from "../../agents/registry.js";
import { maySee, mayUseSkill, type Viewer } from "../../agents/rights.js";
import type { A2ATask, Skill } from "../../agents/skill.js";
import { OutboundError } from "../../outbound/outbound-error.js";
import { digestOf } from "../../protocol/ids.js";
import type { Limits } from "../../protocol/limits.js";
import { Redactor, secretsOf } from "../../redactor.js";
import type { CallOptions } from "../models/types.js";
import { ASK_USER, calleeOf, type LlmDefinition, type Permission, type ToolSettings } from "./config.js";
import { compileSchema } from "./json-schema.js";
import type { McpConnection, McpPool } from "./mcp.js";
import type { McpServer } from "./mcp-transports.js";
import { takesUserTokens } from "./oauth/config.js";
import type { Invitation, OAuth } from "./oauth/links.js";
import { skillInput } from "./skill-input.js";
import {
  ConnectionNeeded,
  type Deferred,
  isDeferred,
  MAY_HAVE_RUN,
  type Need,
  NotCalled,
  type Ruling,
  type ToolOutcome,
} from "./steps.js";
import { callWebhook, type ToolRequest, type WebhookServices } from "./webhook.js";

const NAME_LENGTH = 64;
/** Of a name that has to be changed. A digest follows, to keep it unique. */
const KEPT_LENGTH = 57;

export interface LlmServices extends WebhookServices {
  registry: Registry;
  log: Logger;
  limits: Limits;
  mcp(): Promise<McpPool>;
  oauth(): Promise<OAuth>;
}

/** Runs a tool call in a span. Its step cannot show a failure, which to the step is a result like any other. */
function inToolSpan(name: string, call: () => Promise<ToolOutcome | Deferred>): Promise<ToolOutcome | Deferred> {
  const attributes = { "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name };
  return trace.getTracer("errand").startActiveSpan(`execute_tool ${name}`, { attributes }, async (span) => {
    try {
      const outcome = await call();
      if (isDeferred(outcome) || !outcome.ok)
        span.setAttribute("error.type", "tool_error").setStatus({ code: SpanStatusCode.ERROR });
      return outcome;
    } finally {
      span.end();
    }
  });
}

type Input = Record<string, unknown>;

interface Tool {
  name: string;
  description: string | undefined;
  inputSchema: Record<string, unknown>;
  permission: Permission;
  /** The MCP server that has it. */
  server?: string;
  /** Where a call starts a child task. */
  callee?: Pick<Ruling, "agent" | "skill">;
  /** `error` says what is wrong with the input. An MCP server checks its own tools' input. */
  rule?(input: Input): Ruling | Promise<Ruling>;
  run?(request: ToolRequest): Promise<ToolOutcome>;
}

/** The input of a tool that takes one text. */
function textInput(name: string, description: string, ruling: Ruling = {}): Pick<Tool, "inputSchema" | "rule"> {
  return {
    inputSchema: { type: "object", properties: { [name]: { type: "string", description } }, required: [name] },
    rule: ({ [name]: text }) =>
      typeof text === "string" && text.trim() ? ruling : { error: `${name} must be a text that is not empty` },
  };
}

const MESSAGE = textInput("message", "All that the agent needs to know. It remembers nothing.");

const QUESTION: Tool = {
  name: ASK_USER,
  description: "Puts a question to the user, and gives the answer. Use it when you need something that only they know.",
  permission: "allow",
  ...textInput("question", "The question, as the user is to read it.", { question: true }),
};

/** The tools of one model call. */
export interface OfferedTools {
  tools: NonNullable<CallOptions["tools"]>;
  /** The MCP servers that could not be reached. */
  unavailable: string[];
  /** Of those that the caller has to connect first. */
  needs: Need[];
  rule(name: string, input: Input): Promise<Ruling>;
}

interface Gathered extends Pick<OfferedTools, "unavailable" | "needs"> {
  tools: Map<string, Tool>;
}

/** The server's name and the tool's, in the characters that every provider takes. */
function mcpToolName(server: string, tool: string): string {
  const name = `${server}_${tool}`;
  const plain = name.replace(/[^\w-]/g, "_");
  if (plain === name && name.length <= NAME_LENGTH) return name;
  return `${plain.slice(0, KEPT_LENGTH)}_${digestOf(name).slice(0, 6)}`;
}

/** `permissions` may name a tool as its server does, or as the model does. */
function permissionAt({ name: server, permissions = {}, permission }: McpServer, name: string): Permission {
  const named = Object.keys(permissions).find((tool) => mcpToolName(server, tool) === name) ?? name;
  return Object.hasOwn(permissions, named) ? (permissions[named] as Permission) : permission;
}

const mayHave = (server: string, tool: string): boolean => tool.startsWith(`${server}_`.slice(0, KEPT_LENGTH));

const gone = (name: string): ToolOutcome => ({ ok: false, text: `The tool "${name}" is not available now.` });

const permits = ({ permission }: Tool, consented: boolean): boolean => consented || permission === "allow";

/** An agent's tools of every kind. What comes back from one has its credentials masked. */
export class Toolbox {
  readonly #servers: McpServer[];
  readonly #redactor: Redactor;
  readonly #checked = new Set<McpServer>();
  readonly #declared = new Map<string, { skill: Skill | undefined; tool: Promise<Tool> }>();

  constructor(
    private readonly agent: LlmDefinition,
    private readonly services: LlmServices,
  ) {
    const { id, trusted, mcpServers, tools, webhookSecret } = agent;
    this.#servers = Object.entries(mcpServers).map(([name, settings]) => ({ ...settings, agent: id, name, trusted }));
    this.#redactor = new Redactor([webhookSecret, ...[...Object.values(tools), ...this.#servers].flatMap(secretsOf)]);
  }

  /** A task waits only once for a server that is `down`. */
  async offer(caller: Viewer & { id: string }, down: readonly string[]): Promise<OfferedTools> {
    const { tools, unavailable, needs } = await this.#gather(caller.id, (server) => !down.includes(server));
    for (const name of tools.keys()) if (this.#isClosedTo(caller, name)) tools.delete(name);
    return {
      tools: [...tools.values()].map(({ name, description, inputSchema }) => ({
        type: "function",
        name,
        description,
        inputSchema,
      })),
      unavailable,
      needs,
      async rule(name, input): Promise<Ruling> {
        const tool = tools.get(name);
        if (!tool)
          return { error: `There is no tool "${name}". There are: ${[...tools.keys()].join(", ") || "none"}.` };
        const { error, ...ruling } = (await tool.rule?.(input)) ?? {};
        if (error) return { error: `The arguments do not fit the tool's schema: ${error}` };
        return { ask: tool.permission !== "allow", server: tool.server, ...tool.callee, ...ruling };
      },
    };
  }

  /** By today's settings, and not by those of the ruling, so that a change reaches a question that is open. */
  permissionFor(name: string, { server: ruled }: Ruling): Permission | undefined {
    if (ruled === undefined && Object.hasOwn(this.agent.tools, name)) return this.agent.tools[name]?.permission;
    // Release 1 did not store the server.
    const server = this.#servers.find((each) => (ruled === undefined ? mayHave(each.name, name) : each.name === ruled));
    return server && permissionAt(server, name);
  }

  /** A failure is an outcome, for the model to deal with. Only an abort is thrown. */
  run(name: string, request: ToolRequest, consented: boolean): Promise<ToolOutcome | Deferred> {
    return inToolSpan(name, () => this.#run(name, request, consented));
  }

  /** Gives the link by which a task's owner can meet a need, unless the agent has lost that server meanwhile. */
  async invite(id: string, task: A2ATask, need: Need): Promise<Invitation> {
    const server = this.#servers.find(({ name }) => name === need.server);
    if (!server || !takesUserTokens(server)) return {};
    const { link, problem } = await (await this.services.oauth()).links.invite(id, task, server, need);
    return { link, problem: this.#redactor.redact(problem) };
  }

  /** Gives the outcome of the call, if this tool may no longer start the child that was ruled on. */
  async refuseChild(name: string, { agent, skill, ask = false }: Ruling): Promise<ToolOutcome | undefined> {
    const tool = (await this.#gather("", () => false)).tools.get(name);
    const same = tool && tool.callee?.agent === agent && tool.callee?.skill === skill;
    return same && permits(tool, ask) ? undefined : gone(name);
  }

  async #run(name: string, request: ToolRequest, consented: boolean): Promise<ToolOutcome | Deferred> {
    try {
      // Looked up again, because the agent may have been changed while the task was parked.
      const { tools, needs } = await this.#gather(request.task.caller.id, (server) => mayHave(server, name));
      const tool = tools.get(name);
      if (!tool && needs.length > 0) return { needs };
      if (!tool?.run || !permits(tool, consented)) return gone(name);
      const outcome = await tool.run(request);
      return { ...outcome, text: this.#redactor.redact(outcome.text) };
    } catch (error) {
      request.signal.throwIfAborted();
      if (error instanceof ConnectionNeeded) return { needs: [error.need] };
      const reason = this.#redactor.redact((error as Error).message);
      this.services.log.warn({ taskId: request.task.id, tool: name, reason }, "A tool call failed");
      // Even a connection that fails may have carried the call, but an address that is refused gets nothing.
      const refused = error instanceof NotCalled || (error instanceof OutboundError && error.reason === "refused");
      if (refused) return { ok: false, text: reason };
      return { ok: false, doubtful: true, text: `${reason} ${MAY_HAVE_RUN}` };
    }
  }

  async #gather(owner: string, wanted: (server: string) => boolean): Promise<Gathered> {
    const declared = Object.entries(this.agent.tools).map(([name, settings]) => this.#find(name, settings));
    const lists = await Promise.all([
      Promise.all([...declared, ...(this.agent.askUser ? [QUESTION] : [])]),
      ...this.#servers.map((server) => (wanted(server.name) ? this.#list(server, owner) : undefined)),
    ]);
    const tools = new Map<string, Tool>();
    for (const tool of lists.flatMap((list) => (Array.isArray(list) ? list : []))) {
      if (tool.permission !== "deny" && !tools.has(tool.name)) tools.set(tool.name, tool);
    }
    const unavailable = this.#servers.filter((_, index) => !lists[index + 1]).map(({ name }) => name);
    return { tools, unavailable, needs: lists.flatMap((list) => (isDeferred(list) ? list.needs : [])) };
  }

  /** The model must not hear of a tool whose role the caller lacks, since it would tell them. Nor of a deleted agent. */
  #isClosedTo(caller: Viewer, name: string): boolean {
    const settings = Object.hasOwn(this.agent.tools, name) ? this.agent.tools[name] : undefined;
    if (settings?.agent && this.services.registry.deleted(settings.agent)) return true;
    const callee = settings && !settings.allCallers && calleeOf(this.agent.id, name, settings);
    const agent = callee && this.services.registry.runnable(callee.agent);
    if (!agent) return false;
    const skill = callee.skill ?? agent.defaultSkill;
    return !maySee(caller, agent) || (skill !== undefined && !mayUseSkill(caller, agent, skill));
  }

  /** A skill may be loaded again at any time, with another schema. */
  #find(name: string, settings: ToolSettings): Promise<Tool> {
    const callee = calleeOf(this.agent.id, name, settings);
    const skill = callee?.skill ? this.services.registry.runnable(callee.agent)?.skills.get(callee.skill) : undefined;
    const known = this.#declared.get(name);
    if (known && known.skill === skill) return known.tool;
    const tool = this.#declare(name, settings, skill);
    this.#declared.set(name, { skill, tool });
    return tool;
  }

  async #declare(name: string, settings: ToolSettings, skill: Skill | undefined): Promise<Tool> {
    const { description, permission, inputSchema } = settings;
    const callee = calleeOf(this.agent.id, name, settings);
    if (callee) {
      const about = description ?? (skill ?? this.services.registry.find(callee.agent)?.agent)?.description;
      return { name, description: about, permission, callee, ...(callee.skill ? skillInput(skill) : MESSAGE) };
    }
    const check = inputSchema && (await compileSchema(inputSchema));
    return {
      name,
      description,
      permission,
      inputSchema: { type: "object", properties: {}, ...inputSchema },
      rule: (input) => ({ error: check?.(input) }),
      run: (request) => callWebhook(this.services, this.agent, settings, request),
    };
  }

  async #use<T>(server: McpServer, owner: string, work: (connection: McpConnection) => Promise<T>): Promise<T> {
    const pool = await this.services.mcp();
    if (!takesUserTokens(server)) return pool.use(server, work);
    return (await this.services.oauth()).connections.use(pool, server, owner, work);
  }

  /** One server that is down does not take the agent down with it. */
  async #list(server: McpServer, owner: string): Promise<Tool[] | Deferred | undefined> {
    const { log } = this.services;
    try {
      const listed = await this.#use(server, owner, (connection) => connection.tools());
      this.#checkPermissions(server, listed);
      return listed.map(({ name, description, inputSchema }) => ({
        name: mcpToolName(server.name, name),
        description,
        inputSchema,
        server: server.name,
        permission: permissionAt(server, mcpToolName(server.name, name)),
        run: ({ input, signal }) => this.#use(server, owner, (connection) => connection.call(name, input, signal)),
      }));
    } catch (error) {
      if (error instanceof ConnectionNeeded) return { needs: [error.need] };
      const reason = this.#redactor.redact((error as Error).message);
      log.warn({ agent: server.agent, server: server.name, reason }, "An MCP server cannot be reached");
      return undefined;
    }
  }

  /** Only a warning, since a server may drop a tool. But a misspelt `deny` leaves its tool in reach. */
  #checkPermissions(server: McpServer, listed: readonly { name: string }[]): void {
    if (this.#checked.has(server)) return;
    this.#checked.add(server);
    const tools = listed.map(({ name }) => name);
    const known = new Set(tools.flatMap((name) => [name, mcpToolName(server.name, name)]));
    const unknown = Object.keys(server.permissions ?? {}).filter((name) => !known.has(name));
    if (unknown.length === 0) return;
    const about = { agent: server.agent, server: server.name, unknown, tools };
    this.services.log.warn(about, "A permission names a tool that the MCP server does not have");
  }
}
