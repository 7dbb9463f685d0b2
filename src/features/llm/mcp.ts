// Connections to MCP servers. It is imported at the first use of one, and the MCP client with it.

import {
  Client,
  isSpecType,
  SdkError,
  SdkErrorCode,
  type Tool,
  UnsupportedProtocolVersionError,
} from "@modelcontextprotocol/client";
import { z } from "zod";
import { Redactor } from "../../redactor.js";
import { TOOL_TIMEOUT_MS } from "./config.js";
import { outcomeOfResult } from "./mcp-result.js";
import {
  type Bearer,
  BROKE_OFF,
  createTransport,
  type McpServer,
  type McpServices,
  SessionExpired,
  type TransportHooks,
} from "./mcp-transports.js";
import type { ToolOutcome } from "./steps.js";

/** Not every server says when its tools change. */
const LIST_MS = 60_000;
const LIST_PAGES = 100;
const LIST_CHARACTERS = 8 * 1024 * 1024;
/** Also ends the connections of agents that have been changed or deleted. */
const IDLE_MS = 5 * 60_000;
/** Each user has connections of their own. Past this many on a node, one that falls idle is closed at once. */
const MOST_KEPT = 500;
/** Enough for the tokens of a connection's last few renewals. */
const SECRETS_KEPT = 12;

/** Looser than the client's own, with which one malformed tool would hide all the others. */
const toolsPage = z.object({ tools: z.array(z.unknown()), nextCursor: z.string().nullish() });

/** A client of one MCP server. */
export class McpConnection {
  /** False once the server has gone or has forgotten the session. */
  usable = true;
  #listed: { tools: Promise<Tool[]>; until: number } | undefined;
  #listening = false;
  readonly #client = new Client({ name: "errand", version: "1" });

  private constructor(
    private readonly server: McpServer,
    private readonly services: McpServices,
    private readonly bearer: TransportHooks["bearer"],
  ) {
    this.#client.setNotificationHandler("notifications/tools/list_changed", () => this.#forgetTools());
  }

  static async open(
    server: McpServer,
    services: McpServices,
    bearer: TransportHooks["bearer"],
    ended: () => void,
  ): Promise<McpConnection> {
    try {
      // Over stdio the probe for the newest protocol starts the command once more, so it is made only if need be.
      return await new McpConnection(server, services, bearer).#connect(server.url ? "auto" : "legacy", ended);
    } catch (error) {
      if (server.url || !(error instanceof UnsupportedProtocolVersionError)) throw error;
      return new McpConnection(server, services, bearer).#connect("auto", ended);
    }
  }

  async tools(): Promise<Tool[]> {
    if (!this.#listed || this.#listed.until < Date.now()) {
      this.#listen();
      this.#listed = { tools: this.#list(), until: Date.now() + LIST_MS };
      this.#listed.tools.catch(() => this.#forgetTools());
    }
    return this.#listed.tools;
  }

  /** Each report of progress starts the timeout again. The turn's own deadline comes through `signal`. */
  async call(name: string, input: unknown, signal: AbortSignal): Promise<ToolOutcome> {
    const tool = (await this.tools()).find((tool) => tool.name === name);
    const options = {
      ...this.#deadline,
      signal,
      // A server reports progress only to a request that has a listener for it.
      onprogress: (): void => {},
      resetTimeoutOnProgress: true,
      // With the schema, the client would throw away a result that does not fit it.
      toolDefinition: tool && { ...tool, outputSchema: undefined },
    };
    try {
      const result = await this.#client.callTool({ name, arguments: input as Record<string, unknown> }, options);
      // The tool may have changed or gone. Servers have no one way to say so.
      if (result.isError) this.#forgetTools();
      return await outcomeOfResult(result, tool?.outputSchema);
    } catch (error) {
      signal.throwIfAborted();
      this.#forgetTools();
      const code = error instanceof SdkError && error.code;
      if (code === SdkErrorCode.ConnectionClosed) throw new Error(BROKE_OFF, { cause: error });
      if (code !== SdkErrorCode.RequestTimeout) throw error;
      throw new Error(`The call timed out: there was no result or progress for ${options.timeout} ms.`);
    }
  }

  close(): Promise<void> {
    return this.#client.close();
  }

  get #deadline(): { timeout: number } {
    return { timeout: this.server.timeout ?? TOOL_TIMEOUT_MS };
  }

  async #connect(mode: "auto" | "legacy", ended: () => void): Promise<this> {
    const transport = createTransport(this.server, this.services, {
      bearer: this.bearer,
      lost: () => {
        this.usable = false;
      },
    });
    this.#client.setVersionNegotiation({ mode });
    try {
      await this.#client.connect(transport, this.#deadline);
    } catch (error) {
      await transport.close();
      throw error;
    }
    this.#client.onclose = ended;
    return this;
  }

  #forgetTools(): void {
    this.#listed = undefined;
  }

  /** Since protocol 2026-07-28 a server tells of changes only on request. The list does not wait for its consent. */
  #listen(): void {
    const client = this.#client;
    const offered = client.getProtocolEra() === "modern" && client.getServerCapabilities()?.tools?.listChanged;
    if (!offered || this.#listening) return;
    this.#listening = true;
    client
      .listen({ toolsListChanged: true }, this.#deadline)
      .then(({ closed }) => closed)
      // A change would now go unheard, so the next use reads the list and listens again.
      .then(() => this.#forgetTools())
      .catch(() => {})
      .finally(() => {
        this.#listening = false;
      });
  }

  /** All pages share one timeout and one limit of size. */
  async #list(): Promise<Tool[]> {
    if (!this.#client.getServerCapabilities()?.tools) return [];
    const until = Date.now() + this.#deadline.timeout;
    const tools = new Map<string, Tool>();
    const cursors = new Set<string>();
    let cursor: string | undefined;
    let characters = 0;
    for (let pages = 0; pages < LIST_PAGES; pages++) {
      const request = { method: "tools/list", params: { cursor } };
      const page = await this.#client.request(request, toolsPage, { timeout: Math.max(until - Date.now(), 1) });
      characters += JSON.stringify(page).length;
      if (characters > LIST_CHARACTERS) throw new Error("The list of tools is larger than 8 MiB.");
      const known = tools.size;
      for (const tool of this.#wellFormed(page.tools)) if (!tools.has(tool.name)) tools.set(tool.name, tool);
      cursor = page.nextCursor ?? undefined;
      // Some servers end their last page with a cursor that leads back into the list.
      if (cursor === undefined || (cursors.has(cursor) && tools.size === known)) return [...tools.values()];
      cursors.add(cursor);
    }
    throw new Error(`The list of tools has more than ${LIST_PAGES} pages.`);
  }

  #wellFormed(listed: unknown[]): Tool[] {
    const tools = listed.filter((tool) => isSpecType.Tool(tool));
    if (tools.length < listed.length) {
      const about = { agent: this.server.agent, server: this.server.name, count: listed.length - tools.length };
      this.services.log.warn(about, "An MCP server lists tools that do not fit the protocol, which are left out");
    }
    return tools as Tool[];
  }
}

interface Entry {
  server: McpServer;
  /** Whose it is. Without one, it is shared by all who have no token for the server. */
  consent: string | undefined;
  /** The newest that it has been given, with the secrets of earlier ones. */
  bearer: Bearer | undefined;
  connection: Promise<McpConnection>;
  users: number;
  idle?: NodeJS.Timeout;
}

type Work<T> = (connection: McpConnection) => Promise<T>;

/**
 * Keeps one connection for each agent's MCP server, and one more for each owner who has a token for it, from its first
 * use until it has been idle for a while.
 */
export class McpPool {
  readonly #entries = new Map<McpServer, Map<string | undefined, Entry>>();
  #size = 0;

  constructor(private readonly services: McpServices) {}

  /** What `work` gives or throws has the bearer's secrets masked. */
  async use<T>(server: McpServer, work: Work<T>, bearer?: Bearer): Promise<T> {
    try {
      return await this.#use(server, work, bearer);
    } catch (error) {
      if (error instanceof SessionExpired) return this.#use(server, work, bearer);
      throw error;
    }
  }

  async #use<T>(server: McpServer, work: Work<T>, bearer: Bearer | undefined): Promise<T> {
    const entry = this.#entries.get(server)?.get(bearer?.consent) ?? this.#open(server, bearer);
    if (bearer && entry.bearer && bearer.version > entry.bearer.version) {
      entry.bearer = { ...bearer, secrets: [...bearer.secrets, ...entry.bearer.secrets].slice(0, SECRETS_KEPT) };
    }
    const masked = <Value>(value: Value): Value => new Redactor(entry.bearer?.secrets ?? []).redact(value);
    clearTimeout(entry.idle);
    entry.users++;
    let connection: McpConnection | undefined;
    try {
      connection = await entry.connection;
      return masked(await work(connection));
    } catch (error) {
      // A new error, since the stack and the cause would still have the secret.
      if (error instanceof Error && masked(error.message) !== error.message) throw new Error(masked(error.message));
      throw error;
    } finally {
      if (!connection?.usable) this.#forget(entry);
      if (--entry.users === 0) {
        const keep = this.#has(entry) && (!bearer || this.#size <= MOST_KEPT);
        entry.idle = setTimeout(() => this.#close(entry), keep ? IDLE_MS : 0).unref();
      }
    }
  }

  async close(): Promise<void> {
    const entries = [...this.#entries.values()].flatMap((ofServer) => [...ofServer.values()]);
    await Promise.all(entries.map((entry) => this.#close(entry)));
  }

  #open(server: McpServer, bearer: Bearer | undefined): Entry {
    const entry = { server, consent: bearer?.consent, bearer, users: 0 } as Entry;
    const ended = (): void => this.#forget(entry);
    entry.connection = McpConnection.open(server, this.services, () => entry.bearer, ended);
    this.#entries.set(server, (this.#entries.get(server) ?? new Map()).set(entry.consent, entry));
    this.#size++;
    return entry;
  }

  #has(entry: Entry): boolean {
    return this.#entries.get(entry.server)?.get(entry.consent) === entry;
  }

  #forget(entry: Entry): void {
    if (!this.#has(entry)) return;
    const ofServer = this.#entries.get(entry.server);
    if (ofServer?.delete(entry.consent) && ofServer.size === 0) this.#entries.delete(entry.server);
    this.#size--;
  }

  async #close(entry: Entry): Promise<void> {
    clearTimeout(entry.idle);
    this.#forget(entry);
    await entry.connection.then((connection) => connection.close()).catch(() => {});
  }
}
