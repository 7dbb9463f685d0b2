// From the flags of `errand a2a` to a connection and a message.

import { buffer } from "node:stream/consumers";
import ms from "ms";
import type { AgentClient, ConnectOptions } from "../../client/agent-client.js";
import { LOCAL_URL } from "../../client/api.js";
import { HEADER_NAME } from "../../client/discover.js";
import {
  duration,
  isObject,
  type Message,
  type Metadata,
  type Part,
  type SendMessageRequest,
} from "../../client/vocabulary.js";
import type { OutputFlags } from "../output.js";
import { attach } from "./files.js";

export interface Flags extends OutputFlags {
  url?: string;
  key?: string;
  user?: string;
  header?: string[];
  profile?: ConnectOptions["profile"];
  timeout?: string;
  skill?: string;
  context?: string;
  task?: string;
  file?: string[];
  data?: string;
  metadata?: string;
  wait?: boolean;
  state?: string;
  limit?: string;
  text?: string;
  dir?: string;
}

const LONGEST_TIMEOUT_MS = ms("7d");
/** The user asked for this answer, so it may be as large as a task's whole output. */
const MAX_BYTES = 256 * 1024 * 1024;

/** `localhost:4280` is taken to be http. */
export function urlOf({ url }: Flags): string {
  if (!url) return LOCAL_URL;
  return url.includes("://") ? url : `http://${url}`;
}

function headerValue(flag: string, value: string): string {
  if (/[^\t\x20-\x7e]/.test(value.trim())) throw new Error(`${flag} has a character that no header can carry.`);
  return value.trim();
}

function parseHeader(text: string): [string, string] {
  const [name = "", ...value] = text.split(":");
  if (value.length === 0 || !HEADER_NAME.test(name)) throw new Error('--header takes a form such as "X-Team: blue".');
  return [name.toLowerCase(), headerValue("--header", value.join(":"))];
}

function parseTimeout(text: string): number {
  const timeoutMs = duration.safeParse(text).data ?? 0;
  if (!(timeoutMs >= 1 && timeoutMs <= LONGEST_TIMEOUT_MS))
    throw new Error("--timeout takes a duration, such as 30s or 5m.");
  return Math.round(timeoutMs);
}

/** The server's own admin key goes only to the default address, and only if the caller brings no other credential. */
function keyOf({ url, key }: Flags, headers: Record<string, string>): string | undefined {
  if (key !== undefined) return headerValue("--key", key);
  // biome-ignore lint/style/noProcessEnv: no flag stands for it, and the server's config is not read here.
  const adminKey = process.env.OMNIROUTE_API_KEY;
  if (url !== undefined || "authorization" in headers || "x-api-key" in headers) return undefined;
  return adminKey && headerValue("OMNIROUTE_API_KEY", adminKey);
}

export function connectOptions(flags: Flags): ConnectOptions {
  const { user, header = [], profile, timeout } = flags;
  const headers = Object.fromEntries(header.map(parseHeader));
  return {
    key: keyOf(flags, headers),
    user,
    headers,
    profile,
    retry: true,
    timeoutMs: timeout === undefined ? undefined : parseTimeout(timeout),
    maxBytes: MAX_BYTES,
    maxStreamBytes: Number.POSITIVE_INFINITY,
  };
}

export const userMessage = (parts: Part[]): Message => ({ messageId: crypto.randomUUID(), role: "ROLE_USER", parts });

/** Windows tools write a byte order mark, and PowerShell writes UTF-16. */
async function readStdin(): Promise<string> {
  const bytes = await buffer(process.stdin);
  const text = new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf-16le" : "utf-8").decode(bytes);
  return text.replaceAll("\r\n", "\n").replace(/\n$/, "");
}

function parseJson(flag: string, text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${flag} is not JSON: ${(error as Error).message}`);
  }
}

function metadataOf({ metadata, skill }: Flags): Metadata | undefined {
  const given = metadata === undefined ? undefined : parseJson("--metadata", metadata);
  if (given !== undefined && !isObject(given)) throw new Error("--metadata must be a JSON object.");
  return skill ? { ...given, skill } : given;
}

export async function compose(agent: AgentClient, flags: Flags, words: string[]): Promise<SendMessageRequest> {
  const texts = await Promise.all(words.map((word) => (word === "-" ? readStdin() : word)));
  const parts: Part[] = [
    ...(words.length > 0 ? [{ text: texts.join(" ") }] : []),
    ...(flags.data === undefined ? [] : [{ data: parseJson("--data", flags.data) }]),
  ];
  const metadata = metadataOf(flags);
  parts.push(...(await attach(agent, flags.file ?? [], [parts, metadata])));
  // A skill may need no input, but a message needs a part.
  if (parts.length === 0 && flags.skill) parts.push({ text: "" });
  if (parts.length === 0) throw new Error("There is nothing to send. Give some text, - for stdin, --data or --file.");
  return { message: { ...userMessage(parts), contextId: flags.context || undefined }, metadata };
}
