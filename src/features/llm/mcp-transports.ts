// The two ways to an MCP server, each with a limit on what is read.

import type { Readable } from "node:stream";
import {
  extractWWWAuthenticateParams,
  INTERNAL_ERROR,
  isJSONRPCRequest,
  StreamableHTTPClientTransport,
  type Transport,
  UnauthorizedError,
} from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import type { Logger } from "pino";
import type { Outbound } from "../../outbound/outbound.js";
import { OutboundError } from "../../outbound/outbound-error.js";
import type { Limits } from "../../protocol/limits.js";
import { Redactor, secretsOf } from "../../redactor.js";
import type { McpServerSettings } from "./config.js";
import { checkedResponse, lineChecker } from "./mcp-shape.js";
import { takesUserTokens } from "./oauth/config.js";
import type { Challenge } from "./steps.js";

const ANSWER_BYTES = 16 * 1024 * 1024;
const REDIRECTS = 5;
/** Not 303, which says that the request has been acted on. */
const MOVED = [301, 302, 307, 308];
const LOG_LINE_CHARACTERS = 8000;

export const BROKE_OFF = "The MCP server's answer broke off, was larger than 16 MiB, or passed a limit on its shape.";

export interface McpServer extends McpServerSettings {
  agent: string;
  name: string;
  trusted: boolean;
}

export interface McpServices {
  outbound: Outbound;
  log: Logger;
  limits: Limits;
  /** Where commands run. */
  baseDir: string;
}

/** A server that has restarted refuses the old session without acting, so the request is safe to repeat. */
export class SessionExpired extends Error {}

/** One owner's access token for a server. */
export interface Bearer {
  /** Tells this owner's connection from all others. */
  consent: string;
  /** Grows with each renewal. */
  version: number;
  token: string;
  /** To be masked in all that the server says. */
  secrets: string[];
}

/** The server wants a token, or another one, and has not acted. The client lets this kind of error pass as it is. */
export class Challenged extends UnauthorizedError {
  constructor(
    readonly status: number,
    readonly challenge: Challenge,
    /** Of the token that was sent. */
    readonly version: number | undefined,
  ) {
    super(`The MCP server wants authorization (HTTP ${status}).`);
  }
}

/** What a transport needs of its connection. */
export interface TransportHooks {
  bearer(): Bearer | undefined;
  /** The server has gone or has forgotten the session. */
  lost(): void;
}

async function throwIfChallenged(response: Response, bearer: Bearer | undefined): Promise<void> {
  const { status, body } = response;
  if (status !== 401 && status !== 403) return;
  const { error, scope, resourceMetadataUrl } = extractWWWAuthenticateParams(response);
  if (status === 403 && error !== "insufficient_scope") return;
  await body?.cancel();
  const challenge = new Redactor(bearer?.secrets ?? []).redact({
    scope,
    resourceMetadataUrl: resourceMetadataUrl?.href,
  });
  throw new Challenged(status, challenge, bearer?.version);
}

/** Sends the same request again wherever the server points within its origin. Another origin must not get the headers. */
async function followRedirects(start: URL, send: (url: URL) => Promise<Response>): Promise<Response> {
  const refused = (how: string): Error => new OutboundError("redirect", `The MCP server redirects ${how}.`);
  let url = start;
  for (let followed = 0; followed <= REDIRECTS; followed++) {
    const response = await send(url);
    const { status, headers, body } = response;
    if (status < 300 || status >= 400) return response;
    await body?.cancel();
    const location = MOVED.includes(status) && headers.get("location");
    const next = location && URL.parse(location, url.href);
    if (!next) throw refused(`with HTTP ${status}, in a way that cannot be followed`);
    if (next.origin !== start.origin) throw refused(`to another origin, ${next.origin}, which is not followed`);
    url = next;
  }
  throw refused(`more than ${REDIRECTS} times`);
}

/** Fails a request whose stream ends with no answer, where the client would wait out its timeout. */
class HttpTransport extends StreamableHTTPClientTransport {
  override send(...[message, options]: Parameters<StreamableHTTPClientTransport["send"]>): Promise<void> {
    if (!isJSONRPCRequest(message) || !message.method.startsWith("tools/")) return super.send(message, options);
    // The client drops this if the request has had its answer.
    const failure = { jsonrpc: "2.0" as const, id: message.id, error: { code: INTERNAL_ERROR, message: BROKE_OFF } };
    return super.send(message, { ...options, onRequestStreamEnd: () => this.onmessage?.(failure) });
  }
}

function overHttp(
  url: string,
  { headers, trusted }: McpServer,
  { outbound, limits }: McpServices,
  { bearer, lost }: TransportHooks,
): Transport {
  const asksUsers = takesUserTokens({ url, headers });
  const guarded = async (target: string | URL, init: RequestInit = {}): Promise<Response> => {
    const sent = new Headers(init.headers);
    const own = bearer();
    if (own) sent.set("authorization", `Bearer ${own.token}`);
    // No deadline here: the client has one for each request, and keeps a stream open between them.
    const request = { ...init, headers: [...sent], trusted, timeoutMs: 0, maxBytes: ANSWER_BYTES, givesRedirect: true };
    try {
      const response = await followRedirects(new URL(target), (url) => outbound.fetch(url, request));
      // A GET may be the resumption of a call that the server has taken.
      if (asksUsers && init.method === "POST") await throwIfChallenged(response, own);
      // The specification says 404 for an unknown session. Many servers say 400.
      if (init.method === "POST" && sent.has("mcp-session-id") && [400, 404].includes(response.status)) {
        await response.body?.cancel();
        throw new SessionExpired("The MCP server has ended the session.");
      }
      return await checkedResponse(response, url, limits);
    } catch (error) {
      if (error instanceof OutboundError || error instanceof SessionExpired) lost();
      throw error;
    }
  };
  // The policy leaves redirects to `guarded`. The client's own would refuse a 301 or 302.
  return new HttpTransport(new URL(url), { fetch: guarded, requestInit: { headers }, redirectPolicy: "follow" });
}

/** Unlike readline, it does not keep all of a line that never ends. */
function readLines(stream: Readable, read: (line: string) => void): void {
  let open = "";
  const end = (line: string): void => read(line.length > LOG_LINE_CHARACTERS ? "(A long line was left out.)" : line);
  stream.setEncoding("utf8");
  stream.on("data", (chunk: string) => {
    const lines = (open + chunk).split(/\r?\n/);
    open = (lines.pop() as string).slice(0, LOG_LINE_CHARACTERS + 1);
    lines.forEach(end);
  });
  stream.on("end", () => open && end(open));
}

/** The command gets `env` and a few harmless variables such as PATH, and so none of this server's keys. */
function overStdio(server: McpServer, { baseDir, log, limits }: McpServices): Transport {
  const { command: [command = "", ...args] = [], env, agent, name } = server;
  const options = { command, args, env, cwd: baseDir, maxBufferSize: ANSWER_BYTES };
  const transport = new StdioClientTransport({ ...options, stderr: "pipe" });
  // The transport has no hook for what it reads. It closes if its buffer throws.
  const { _readBuffer: buffer } = transport as unknown as { _readBuffer: { append(chunk: Buffer): void } };
  const [append, check] = [buffer.append.bind(buffer), lineChecker(limits)];
  buffer.append = (chunk): void => {
    append(chunk);
    check(chunk);
  };
  const redactor = new Redactor(secretsOf({ env }));
  readLines(transport.stderr as Readable, (line) => log.debug({ agent, server: name }, redactor.redact(line)));
  return transport;
}

export function createTransport(server: McpServer, services: McpServices, hooks: TransportHooks): Transport {
  return server.url ? overHttp(server.url, server, services, hooks) : overStdio(server, services);
}
