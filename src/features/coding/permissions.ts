// What the policy says of a tool call, and how someone is asked about one.

import { randomUUID } from "node:crypto";
import { lstatSync, readlinkSync, realpathSync } from "node:fs";
import { basename, dirname, isAbsolute, join, sep } from "node:path";
import type { ToolCallUpdate } from "@agentclientprotocol/sdk";
import { whoConsents } from "../../agents/agent-config.js";
import type { A2ATask, Answer, SkillContext } from "../../agents/skill.js";
import { isObject } from "../../protocol/json.js";
import type { Decision, Policy, ToolKind } from "./config.js";
import { isWithin } from "./paths.js";

/** Under the worktree. It is the one place in `.git` that an agent has any business with. */
export const ATTACHMENTS = ".git/attachments";

/** Without a policy, an agent may work on the files of its own worktree, and asks for all else. */
const HARMLESS = new Set<ToolKind>(["read", "search", "think", "edit", "delete", "move"]);

export function decisionOn(policy: Policy, kind: ToolKind): Decision {
  if (typeof policy === "string" || "from" in policy) return policy;
  return policy[kind] ?? (HARMLESS.has(kind) ? "allow" : "ask");
}

/** Codex calls the tool of an MCP server a command, where the others call it `other`. */
export const kindOf = ({ kind, _meta }: ToolCallUpdate): ToolKind =>
  _meta?.is_mcp_tool_call ? "other" : (kind ?? "other");

const PATH_FIELD = /(^|_|[a-z](?=[A-Z]))([pP]aths?|[dD]ir(ectory)?)$|^filepath$/;
const GLOB = /^(\/|~|\.\.\/).*\*/;

/** A search gives no `locations`, and names its folder only among its arguments. */
function pathsOf({ kind, locations, content, rawInput }: ToolCallUpdate): string[] {
  const places = [...(locations ?? []), ...(content ?? []).filter((item) => item.type === "diff")];
  const named = Object.entries(isObject(rawInput) ? rawInput : {}).flatMap(([field, value]) =>
    PATH_FIELD.test(field) || (kind === "search" && field === "pattern" && GLOB.test(String(value))) ? value : [],
  );
  return [...places.map(({ path }) => path), ...named].filter((path) => typeof path === "string");
}

const MAX_LINKS = 40;

/** Where a path leads through symbolic links, also if its end does not exist yet. */
function destinationOf(path: string, links = 0): string {
  try {
    return realpathSync.native(path);
  } catch {
    const parent = dirname(path) === path ? path : destinationOf(dirname(path), links);
    const entry = join(parent, basename(path));
    if (!lstatSync(entry, { throwIfNoEntry: false })?.isSymbolicLink()) return entry;
    if (links === MAX_LINKS) throw new Error("Too many links");
    return destinationOf(from(parent, readlinkSync(entry)), links + 1);
  }
}

/** Not `resolve`, which would take `link/..` for the folder that holds the link. */
const from = (dir: string, path: string): string => (isAbsolute(path) ? path : `${dir}${sep}${path}`);

/** `.git` counts as outside, since what is written there decides which commands git runs. */
function isOutside(dir: string, path: string): boolean {
  try {
    const real = destinationOf(from(dir, path));
    const inGit = isWithin(real, join(dir, ".git")) && !isWithin(real, join(dir, ATTACHMENTS));
    return /^~(\/|$)/.test(path) || !isWithin(real, dir) || inGit;
  } catch {
    return true;
  }
}

export function decide(policy: Policy, toolCall: ToolCallUpdate, dir: string): Decision {
  const decision = decisionOn(policy, kindOf(toolCall));
  const outside = decision === "allow" && pathsOf(toolCall).some((path) => isOutside(dir, path));
  return outside ? decisionOn(policy, "other") : decision;
}

/** Codex's title for a command is only "Run command", and that for an edit names no file. */
export function titleOf({ toolCallId, title, kind, rawInput, locations }: ToolCallUpdate): string {
  const command = kind === "execute" && isObject(rawInput) ? rawInput.command : undefined;
  if (typeof command === "string" && command) return command;
  const unnamed = (locations ?? []).map(({ path }) => basename(path)).filter((name) => !title?.includes(name));
  const words = title || toolCallId;
  return kind === "edit" && unnamed.length > 0 ? `${words}: ${unnamed.join(", ")}` : words;
}

/** Only a plain yes or no counts, so that "yes, but not that file" allows nothing. */
export function consentIn({ text, data }: Answer): boolean | undefined {
  if (isObject(data) && typeof data.allow === "boolean") return data.allow;
  if (/^\s*(allow|approved?|yes|y|ok)[.!]?\s*$/i.test(text)) return true;
  return /^\s*(deny|reject|no|n)[.!]?\s*$/i.test(text) ? false : undefined;
}

/** Asks while the agent's process waits. An answer that names another request is not taken for this one. */
export async function askPermission(
  { ctx, task }: { ctx: SkillContext; task: A2ATask },
  toolCall: ToolCallUpdate,
  decision: Decision,
): Promise<boolean> {
  const requestId = randomUUID();
  const question = `The agent asks for permission (${kindOf(toolCall)}): ${titleOf(toolCall)}`;
  const parts = [{ text: `${question}\nAnswer "allow" or "deny".` }, { data: { requestId, toolCall } }];
  for (;;) {
    const answer = await ctx.ask(parts, { hold: true, audit: true, ...whoConsents(decision, task.caller) });
    const named = isObject(answer.data) ? answer.data.requestId : undefined;
    const consent = (named ?? requestId) === requestId ? consentIn(answer) : undefined;
    if (consent !== undefined) return consent;
  }
}
