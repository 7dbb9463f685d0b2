// A task of a remote agent. Each message is two steps: "send" ends as soon as the remote has named its task, and "follow"
// passes the output on. So a replay knows the remote's task, and follows it again without sending anything.
// While the remote is down, "send" fails and is made again after a sleep.
// A remote that must be polled for long gets a further "follow" for each poll, with a durable sleep before it.
// The steps' names and the keys of their results are in stored logs, and must stay.

import { createHmac } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import ms from "ms";
import { v4 as uuid } from "uuid";
import { type A2ATask, type RunAborted, type SkillContext, SkillError, type SkillResult } from "../../agents/skill.js";
import type { AgentClient, CallOptions } from "../../client/agent-client.js";
import { AgentError, hasCode } from "../../client/agent-error.js";
import { type Position, RemoteTask } from "../../client/remote-task.js";
import { defined } from "../../protocol/json.js";
import { textOf } from "../../protocol/parts.js";
import { hasEnded, hasStopped, isParked, stateName } from "../../protocol/states.js";
import type { Message, Metadata, SendMessageRequest, Task } from "../../protocol/types.js";
import { termsIn, X402 } from "../../protocol/x402.js";
import type { Receipt } from "../billing/payments.js";
import type { RemoteAgent } from "./agent.js";
import { withOwnFiles } from "./files.js";
import { type Followed, follow, unlessEmpty } from "./follow.js";
import { endpointDigest, mayHaveArrived, type PatientAttempt, RemoteCall } from "./remote-call.js";
import type { Remotes } from "./remotes.js";

/** After this long, the task leaves memory between polls. */
const QUICK_POLLING_MS = 10_000;
/** A pause grows with the time spent, so that the log grows only with the logarithm of that time. */
const PAUSE = { shortestMs: 2000, ofTimeSpent: 0.1, longestMs: 5 * 60_000 };
/** What a poll may take, however little is left of the task's time. */
const LAST_POLL_MS = 2000;
const EARLIER_TURNS = 3;
const LOOKS = 5;
const LOOK_PAUSE_MS = 400;

/** The result of the step "send". */
export interface Sent {
  /** The `endpointDigest` of where the message went. */
  place: string;
  position: Position;
  /** The task that sent it, which in a retry may be an earlier one. Release 1 did not say. */
  by?: string;
  /** A reply without a task, which could not be asked for again. */
  rest?: Followed;
  /** Why the remote would not take an answer from Errand's credential. Its question is still open. */
  denied?: string;
  /** Of the payment that the message carried, and the task that made it. */
  paid?: { receipt: Receipt; by: string };
}

const holds = ({ history }: Task, messageId: string): boolean =>
  history?.some((message) => message.messageId === messageId) ?? false;

/** Whether the task went on without this answer. Its next question, if any, is then put to the caller. */
async function hasMovedOn(client: AgentClient, { id, question }: Position, { signal }: CallOptions): Promise<boolean> {
  const { status } = await client.get(id as string, { signal });
  return !hasEnded(status.state) && status.message?.messageId !== question;
}

/** Sends a message once. Gives the task, ready to be followed. */
async function deliver(
  client: AgentClient,
  position: Position,
  request: SendMessageRequest,
  options: CallOptions,
): Promise<RemoteTask> {
  const remote = new RemoteTask(client, position);
  try {
    await remote.send(request, options);
    return remote;
  } catch (error) {
    if (position.question && hasCode(error, "UNSUPPORTED_OPERATION") && (await hasMovedOn(client, position, options))) {
      return remote;
    }
    // An agent may insist on making its own context ids (§3.4.1). It refused the message, so this is no repeat.
    const refusesContext = hasCode(error, "INVALID_PARAMS", "INVALID_REQUEST") && /context/i.test(error.message);
    if (!refusesContext || position.id !== undefined || position.contextId === undefined) throw error;
    const key = options.headers?.["idempotency-key"];
    return deliver(client, {}, request, { ...options, headers: { "idempotency-key": `${key}-anew` } });
  }
}

/** The task that an interrupted send started or answered; or undefined if that message surely never arrived. */
async function findDelivered(
  client: AgentClient,
  position: Position,
  messageId: string,
  signal: AbortSignal,
): Promise<RemoteTask | undefined> {
  const { id, contextId } = position;
  if (id !== undefined) {
    const remote = new RemoteTask(client, position);
    const task = await client.get(id, { signal });
    return remote.stillAsks(task) && !holds(task, messageId) ? undefined : remote;
  }
  // A task that is not there yet proves nothing, since an agent may think before it makes one.
  for (let look = 0; look < LOOKS; look += 1) {
    const page = await client.list({ contextId, historyLength: 100 }, { signal }).catch((error) => {
      throw error instanceof AgentError ? mayHaveArrived() : error;
    });
    const task = page.tasks.find((one) => holds(one, messageId));
    if (task) return new RemoteTask(client, { id: task.id, contextId });
    await sleep(LOOK_PAUSE_MS, undefined, { signal });
  }
  throw mayHaveArrived();
}

/** The remote sees one client, Errand. So its contexts are named by a keyed hash of the caller and the caller's own. */
function ownContext({ base: { vault } }: Remotes, { agent, caller, contextId }: A2ATask): string {
  const hash = createHmac("sha256", vault.derive("remote contexts"));
  return uuid({
    random: hash
      .update(JSON.stringify([agent, caller.id, contextId]))
      .digest()
      .subarray(0, 16),
  });
}

/** The id that the remote gave this context in an earlier task, since it may have replaced the one offered. */
async function earlierContext(ctx: SkillContext, place: string): Promise<string | undefined> {
  const steps = (await ctx.history({ limit: EARLIER_TURNS })).flatMap((turn) => turn.steps);
  const sent = steps.findLast(({ name }) => name === "send")?.result as Sent | undefined;
  return sent?.place === place ? sent.position.contextId : undefined;
}

function resultOf({ state, parts, metadata, direct }: Followed): SkillResult {
  if (state === "TASK_STATE_COMPLETED") return { message: parts, metadata, ...(parts && { direct }) };
  const why = textOf(parts ?? []);
  const plain = `The remote agent's task ended as ${stateName(state)}${why ? `: ${why}` : "."}`;
  throw new SkillError(why && state !== "TASK_STATE_CANCELED" ? why : plain, {
    reject: state === "TASK_STATE_REJECTED",
    metadata,
  });
}

/** A signal for a send. A cancel lets it finish, since only its answer names the task to cancel at the remote. */
function untilMoved({ signal }: SkillContext): AbortSignal {
  const stop = new AbortController();
  signal.throwIfAborted();
  signal.addEventListener("abort", () => (signal.reason as RunAborted).why === "moved" && stop.abort(signal.reason));
  return stop.signal;
}

/** Names no skill but the task's, and that only if it is on the card. The remote may have others that it keeps hidden. */
function metadataFor({ listing }: RemoteAgent, task: A2ATask, given: Metadata = {}): Metadata | undefined {
  // `inReplyTo` names a question of this server, and `RemoteTask` names the remote's in its place.
  const { skill, inReplyTo: _, ...rest } = given;
  const isNamed = skill !== undefined || rest.skill_id === task.skill;
  const named = isNamed && listing.reading?.skills.some(({ id }) => id === task.skill);
  if (typeof rest.skill_id === "string" && !(named && rest.skill_id === task.skill)) delete rest.skill_id;
  return unlessEmpty(named ? { ...rest, skill: task.skill } : rest);
}

class Relay {
  /** The remote's task with its stream open, from a send in this run. */
  #live: RemoteTask | undefined;
  /** Whether the remote's task is one that an earlier task started, whose retry this is. */
  inherited = false;

  constructor(
    private readonly call: RemoteCall,
    /** What goes with the first message alone. */
    private readonly opening: Omit<SendMessageRequest, "message">,
    private readonly task: A2ATask,
    private readonly ctx: SkillContext,
    private readonly timeoutMs: number,
  ) {}

  /**
   * Sends a message, and follows the remote's task until it ends or asks. `asked` is the question that it answers.
   * With `terms`, the message pays for them.
   */
  async exchange(message: Message, from: Sent, asked?: Followed, terms?: Metadata): Promise<Followed> {
    const began = performance.now();
    const sent = await this.#send(message, from, !!asked?.approvers, terms);
    if (from.position.id === undefined) this.inherited = !!this.task.retryOf && sent.by !== this.task.id;
    const followed = await this.#followToRest(sent, began, asked);
    const { paid } = sent;
    if (paid) {
      const conclude = async (): Promise<void> => {
        if (paid.by === this.task.id) await this.call.concludeOffer(paid.receipt, followed.payment ?? {});
      };
      await this.call.step("receipt", conclude);
    }
    return followed;
  }

  async #followToRest(sent: Sent, began: number, asked: Followed | undefined): Promise<Followed> {
    if (sent.rest) return sent.rest;
    if (sent.denied) return { ...(asked as Followed), denied: sent.denied };
    let followed = await this.#follow(sent, performance.now() - began, QUICK_POLLING_MS);
    while (followed.next) {
      const { next, position, metadata, payment } = followed;
      await this.ctx.sleep(next.inMs);
      followed = await this.#follow({ ...sent, position }, next.spentMs, 0);
      followed.metadata = unlessEmpty({ ...metadata, ...followed.metadata });
      followed.payment = unlessEmpty({ ...payment, ...followed.payment });
    }
    return followed;
  }

  /**
   * A sleep starts the task's timeout afresh, so the time is counted here. It is a sum and no deadline, because time in
   * which the server was down must not time a task out.
   */
  async #follow({ place, position }: Sent, spentBefore: number, pollForMs: number): Promise<Followed> {
    const { call, ctx, timeoutMs } = this;
    const timedOut = (cause?: unknown): SkillError =>
      new SkillError(`The task timed out after ${ms(timeoutMs)}. It was in step "follow".`, { cause });
    const work = async ({ signal }: { signal: AbortSignal }): Promise<Followed> => {
      const began = performance.now();
      const client = await call.client(place);
      const remote = this.#live ?? new RemoteTask(client, position);
      const followed = await follow(remote, client, ctx, await call.redactor(), { signal, pollForMs });
      if (call.paysOffers) followed.terms = termsIn(followed.messageMetadata);
      if (hasEnded(followed.state) || isParked(followed.state)) return followed;
      const spent = Math.ceil(spentBefore + performance.now() - began);
      if (spent >= timeoutMs) throw timedOut();
      const pause = PAUSE.shortestMs + Math.round(spent * PAUSE.ofTimeSpent);
      const inMs = Math.min(pause, PAUSE.longestMs, timeoutMs - spent);
      return { ...followed, next: { inMs, spentMs: spent + inMs } };
    };
    // Until the first sleep, the task's own timeout is right.
    const timeout = pollForMs > 0 ? undefined : Math.max(timeoutMs - spentBefore, LAST_POLL_MS);
    try {
      return await call.step("follow", work, timeout);
    } catch (error) {
      throw (error as Error).name === "TimeoutError" ? timedOut(error) : error;
    } finally {
      this.#closeStream();
    }
  }

  #closeStream(): void {
    this.#live?.close();
    this.#live = undefined;
  }

  async #send(
    { parts, metadata: own, extensions }: Message,
    { place, position }: Sent,
    approves: boolean,
    terms: Metadata | undefined,
  ): Promise<Sent> {
    const { call, task, ctx } = this;
    const first = position.id === undefined;
    let cancel: (() => Promise<unknown>) | undefined;
    try {
      const attempt = async (
        { idempotencyKey: messageId, retried, orLater }: PatientAttempt,
        metadata?: Metadata,
      ): Promise<Sent> => {
        const client = await call.client(place);
        // Without referenceTaskIds: here they name nothing, and there they might name another caller's task.
        const message: Message = defined({ messageId, role: "ROLE_USER", parts, metadata, extensions });
        const request = { ...(first && this.opening), message };
        const { idempotent = false } = client.endpoint;
        const anew = (await call.isFirstInRetry()) || idempotent;
        const notFound = (error: unknown): undefined => {
          if (!anew || !(error instanceof SkillError)) throw error;
        };
        const send = (): Promise<RemoteTask> =>
          withOwnFiles(ctx, client, request, async (whole) =>
            deliver(client, position, whole, {
              ...(await call.paying(messageId, idempotent)),
              signal: untilMoved(ctx),
            }),
          );
        const remote =
          (retried && (await findDelivered(client, position, messageId, ctx.signal).catch(notFound))) ||
          (await orLater(send, (error) => client.maySendAgain(error)).catch((error) => {
            if (approves && error instanceof AgentError && error.status === 403) return error;
            throw error;
          }));
        if (remote instanceof AgentError)
          return { place, position, denied: (await call.redactor()).redactWithHosts(remote.message) };
        this.#live = remote;
        const { id } = remote;
        if (id === undefined) {
          return {
            place,
            position: remote.position,
            by: task.id,
            rest: await follow(remote, client, ctx, await call.redactor(), { signal: ctx.signal }),
          };
        }
        if (first) cancel = () => client.cancel(id, { retry: false });
        return { place, position: remote.position, by: task.id };
      };
      return await call.patientStep("send", async (step): Promise<Sent> => {
        if (!terms) return attempt(step, own);
        const [sent, receipt] = await call.payOffer(terms, (metadata) => attempt(step, metadata));
        return { ...sent, paid: { receipt, by: task.id } };
      });
    } catch (error) {
      this.#closeStream();
      // The task ended here before the remote's id was stored, so nothing else knows what to cancel.
      if ((ctx.signal.reason as RunAborted | undefined)?.why !== "moved") await cancel?.().catch(() => {});
      throw error;
    }
  }
}

/** Answers an offer of the x402 extension from the wallet. No question for money is passed on to the caller after that. */
async function payOffer(relayed: Relay, { terms, position }: Followed, place: string): Promise<Followed> {
  const message: Message = { messageId: "", role: "ROLE_USER", parts: [{ text: "Here is the payment." }] };
  const followed = await relayed.exchange(message, { place, position }, undefined, terms);
  const status = followed.messageMetadata?.[X402.status];
  if (status !== "payment-required" && status !== "payment-failed") return followed;
  const said = textOf(followed.parts ?? []);
  throw new SkillError(`The remote agent asks for another payment, and a task is paid for once. ${said}`.trim());
}

export async function relay(
  remotes: Remotes,
  agent: RemoteAgent,
  task: A2ATask,
  ctx: SkillContext,
): Promise<SkillResult> {
  const call = new RemoteCall(remotes, agent, task, ctx);
  // A step of its own also tells a replay that stops here that nothing was sent.
  const address = await call.patientStep("address", async ({ orLater }): Promise<Sent> => {
    const { endpoint } = await orLater(
      () => call.client(),
      ({ down }) => down,
    );
    const place = endpointDigest(endpoint);
    return { place, position: { contextId: (await earlierContext(ctx, place)) ?? ownContext(remotes, task) } };
  });
  const relayed = new Relay(
    call,
    { metadata: metadataFor(agent, task, task.metadata) },
    task,
    ctx,
    remotes.base.config.tasks.timeout,
  );
  let followed: Followed | undefined;
  for (let [message, from] = [task.message, address]; ; ) {
    const passedOn = { ...message, metadata: metadataFor(agent, task, message.metadata) };
    followed = await relayed.exchange(passedOn, from, followed);
    if (followed.terms) followed = await payOffer(relayed, followed, from.place);
    const {
      state,
      parts = "The remote agent waits for an answer.",
      metadata,
      messageMetadata,
      position,
      approvers,
      denied,
    } = followed;
    // A2A has no way to go on with a task that has stopped, so a retry starts another.
    if (hasStopped(state) && relayed.inherited) {
      [message, from] = [task.message, address];
      continue;
    }
    if (!isParked(state)) return resultOf(followed);
    // The remote sees only Errand's credential, and so cannot tell this server's callers apart.
    const who = { from: approvers?.from, except: approvers?.except && task.caller };
    const question = denied
      ? [...(followed.parts ?? []), { text: `\nThis server's credential could not pass the last answer on. ${denied}` }]
      : parts;
    ({ message } = await ctx.ask(question, {
      auth: state === "TASK_STATE_AUTH_REQUIRED",
      metadata,
      messageMetadata,
      ...who,
    }));
    from = { place: from.place, position };
  }
}
