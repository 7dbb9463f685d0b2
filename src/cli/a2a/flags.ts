import ms from "ms";
import { LOCAL_URL } from "../../client/api.js";
import type { ConnectOptions } from "../../client/connect.js";
import { HEADER_NAME } from "../../client/credentials.js";
import type { OutputFlags } from "../output.js";

export interface Flags extends OutputFlags {
  url?: string;
  key?: string;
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
  const timeoutMs = /[a-z]$/i.test(text) ? ms(text as ms.StringValue) : 0;
  if (!(timeoutMs >= 1 && timeoutMs <= LONGEST_TIMEOUT_MS))
    throw new Error("--timeout takes a duration, such as 30s or 5m.");
  return Math.round(timeoutMs);
}

export function connectOptions({ key, header = [], profile, timeout }: Flags): ConnectOptions {
  return {
    key: key && headerValue("--key", key),
    headers: Object.fromEntries(header.map(parseHeader)),
    profile,
    timeoutMs: timeout === undefined ? undefined : parseTimeout(timeout),
    maxBytes: MAX_BYTES,
    maxStreamBytes: Number.POSITIVE_INFINITY,
  };
}
