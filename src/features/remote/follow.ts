// Passes on what a remote's task says, with its secrets and addresses taken out.

import type { SkillContext } from "../../agents/skill.js";
import type { AgentClient } from "../../client/agent-client.js";
import type { Position, RemoteTask } from "../../client/remote-task.js";
import { type Approvers, approversIn, freeMetadata } from "../../protocol/approvers.js";
import { defined } from "../../protocol/json.js";
import { isParked, isRunning } from "../../protocol/states.js";
import type { Metadata, Part, TaskState } from "../../protocol/types.js";
import { X402 } from "../../protocol/x402.js";
import type { Redactor } from "../../redactor.js";
import { savedHere } from "./files.js";
import { RECEIPT } from "./remote-call.js";

/** The result of the step "follow": the status of the remote's task at its end. */
export interface Followed {
  state: TaskState;
  parts?: Part[];
  metadata?: Metadata;
  /** That of its question's own message. */
  messageMetadata?: Metadata;
  /** Of an x402 offer that the wallet is to pay. That is stored, since a replay may find the wallet gone. */
  terms?: Metadata;
  /** What it has said of an x402 payment. */
  payment?: Metadata;
  /** Who may answer its question, if it says so as Errand does. */
  approvers?: Approvers;
  /** Why the remote would not take the last answer to its question. */
  denied?: string;
  /** The remote replied with a message, and not with a task's status. */
  direct?: boolean;
  position: Position;
  /** If the remote is still at work: when to poll, and how much of the task's timeout will be spent by then. */
  next?: { inMs: number; spentMs: number };
}

export const unlessEmpty = (metadata: Metadata): Metadata | undefined =>
  Object.keys(metadata).length > 0 ? metadata : undefined;

/** A file's bytes and its URL must stay as they are, or it could not be read. */
const withoutAddresses = (parts: Part[], redactor: Redactor): Part[] =>
  parts.map(({ raw, url, ...rest }) => ({ ...redactor.redactWithAddresses(rest), ...defined({ raw, url }) }));

const paymentIn = (metadata: Metadata): Metadata =>
  defined(Object.fromEntries([X402.status, X402.receipts, X402.error].map((key) => [key, metadata[key]])));

/** Passes the remote's output and progress on, until its task ends or asks, or `pollForMs` is over. */
export async function follow(
  remote: RemoteTask,
  client: AgentClient,
  ctx: SkillContext,
  redactor: Redactor,
  options: { signal: AbortSignal; pollForMs?: number },
): Promise<Followed> {
  let last: Omit<Followed, "position"> = { state: "TASK_STATE_WORKING" };
  const gathered = new Map<string, unknown>();
  let payment: Metadata = {};
  for await (const update of remote.updates(options)) {
    if ("artifactUpdate" in update) {
      const { artifact, append, lastChunk } = update.artifactUpdate;
      const parts = await savedHere(ctx, client, artifact.parts);
      const about = redactor.redactWithAddresses({ ...artifact, parts: [] });
      const shown = { ...about, artifactId: artifact.artifactId, parts: withoutAddresses(parts, redactor) };
      await ctx.artifact(shown, { append: append || parts.length === 0, lastChunk });
      continue;
    }
    const direct = "message" in update;
    const state = direct ? "TASK_STATE_COMPLETED" : update.statusUpdate.status.state;
    const said = (direct ? update.message : update.statusUpdate.status.message)?.parts;
    // The receipt is Errand's own word.
    const { [RECEIPT]: _, ...given } = (direct ? update.message : update.statusUpdate).metadata ?? {};
    const redact = <T>(value: T): T => {
      // A question may need any link, as to sign in, and an answer one to a page.
      if (isParked(state)) return redactor.redact(value);
      return state === "TASK_STATE_COMPLETED" ? redactor.redactWithAddresses(value) : redactor.redactWithHosts(value);
    };
    const saved = said && (await savedHere(ctx, client, said));
    // A message may be there only for its metadata. A copy's URL is this server's, whose host may be the remote's too.
    const parts = said?.some(({ text }) => text !== "")
      ? redact(said).map((part, at) => (saved?.[at]?.url === said[at]?.url ? part : { ...part, url: saved?.[at]?.url }))
      : undefined;
    const metadata = redact(given);
    for (const [key, value] of Object.entries(metadata)) gathered.set(key, value);
    const message = direct ? undefined : update.statusUpdate.status.message;
    const messageMetadata = isParked(state) ? redact(freeMetadata(message?.metadata)) : undefined;
    last = { state, parts, direct, messageMetadata, approvers: approversIn(message) };
    payment = { ...payment, ...paymentIn({ ...given, ...message?.metadata }) };
    if (parts && isRunning(state)) ctx.progress(parts, unlessEmpty(metadata));
  }
  // After a crash, an answer may have been sent from this position already.
  const { unanswered: _, ...position } = remote.position;
  payment = redactor.redactWithHosts(payment);
  // A caller who has paid an offer itself needs the receipts.
  const metadata = { ...Object.fromEntries(gathered), ...(X402.receipts in payment && payment) };
  return { ...last, metadata: unlessEmpty(metadata), payment: unlessEmpty(payment), position };
}
