import { context, propagation } from "@opentelemetry/api";
import { type A2ATask, type SkillContext, SkillError, type SkillResult, type Stored } from "../../agents/skill.js";
import type { AgentClient, CallOptions } from "../../client/agent-client.js";
import { AgentError, hasCode } from "../../client/agent-error.js";
import type { Endpoint } from "../../client/discover.js";
import type { Fetch } from "../../client/redirects.js";
import { DEFAULT_TIMEOUT_MS } from "../../client/waiting.js";
import { A2AError } from "../../protocol/errors.js";
import { digestOf } from "../../protocol/ids.js";
import type { Metadata } from "../../protocol/types.js";
import { isX402Uri, X402 } from "../../protocol/x402.js";
import type { Redactor } from "../../redactor.js";
import type { Receipt } from "../billing/payments.js";
import type { RemoteAgent } from "./agent.js";
import { reread } from "./configured.js";
import type { Connection } from "./connection.js";
import type { Remotes } from "./remotes.js";

type Attempt = { idempotencyKey: string; retried: boolean; signal: AbortSignal };

export interface PatientAttempt extends Attempt {
  /** Makes a request. If that fails in a way that `passes`, the whole step is made again later. */
  orLater<T>(request: () => Promise<T>, passes: (error: AgentError) => boolean): Promise<T>;
}

/** The fields of the error with which a step ends whose remote is down. They are stored with it. */
interface Outage {
  /** The task that met it, which in a retry may be an earlier one. */
  by: string;
  idempotencyKey: string;
  inMs: number;
  /** By the end of the pause. It is a sum and no deadline, since time in which Errand was down must not count. */
  spentMs: number;
}

const REMOTE_DOWN = "RemoteDown";
/** A pause grows with the time spent, so that the log grows only with the logarithm of that time. */
const OUTAGE_PAUSE = { shortestMs: 200, ofTimeSpent: 0.25 };

/** The key of the task's metadata that holds the receipt of a payment. */
export const RECEIPT = "x402";

/** Names an endpoint in a task's log without giving it away. A remote task's id means something only there. */
export const endpointDigest = ({ url, tenant }: Endpoint): string => digestOf([url, tenant]);

export const mayHaveArrived = (): SkillError =>
  new SkillError("Errand stopped while sending to the remote agent. It may have arrived, so it was not sent again.");

/** The requests that one task makes of its remote agent. */
export class RemoteCall {
  #connection: Promise<Connection> | undefined;
  #endpoint: Endpoint | undefined;

  constructor(
    private readonly remotes: Remotes,
    private readonly agent: RemoteAgent,
    private readonly task: A2ATask,
    private readonly ctx: SkillContext,
  ) {}

  /** A step whose failure to reach or understand the remote fails the task with the cause. */
  step<T>(name: string, work: (step: Attempt) => Promise<T>, timeout?: number): Promise<Stored<T>> {
    const worded = async (step: Attempt): Promise<T> => {
      try {
        return await work(step);
      } catch (error) {
        if (!(error instanceof AgentError || error instanceof A2AError)) throw error;
        throw new SkillError(
          `The call to the remote agent failed. ${(await this.redactor()).redactWithHosts(error.message)}`,
        );
      }
    };
    return this.ctx.step(name, worded, { timeout });
  }

  /**
   * A step that waits out a restart of the remote, for the listing's timeout. Each attempt is a step with a sleep after
   * it, so a replay knows that the attempt is over, and the task holds no slot meanwhile. All have the first one's key.
   */
  async patientStep<T>(name: string, work: (step: PatientAttempt) => Promise<T>): Promise<Stored<T>> {
    for (let outage: Outage | undefined; ; ) {
      try {
        return await this.step(name, (step) => work(this.#attempt(step, outage)));
      } catch (error) {
        if ((error as Error).name !== REMOTE_DOWN) throw error;
        outage = error as Outage;
      }
      await this.ctx.sleep(outage.inMs);
    }
  }

  #attempt({ idempotencyKey: ownKey, retried, signal }: Attempt, earlier: Outage | undefined): PatientAttempt {
    const { id } = this.task;
    const idempotencyKey = earlier?.idempotencyKey ?? ownKey;
    const limitMs = Math.min(this.agent.listing.timeout ?? DEFAULT_TIMEOUT_MS, this.remotes.base.config.tasks.timeout);
    const began = performance.now();
    const orLater: PatientAttempt["orLater"] = async (request, passes) => {
      try {
        return await request();
      } catch (error) {
        const spent = (earlier?.by === id ? earlier.spentMs : 0) + Math.ceil(performance.now() - began);
        if (!(error instanceof AgentError && passes(error)) || spent >= limitMs) throw error;
        const inMs = Math.min(OUTAGE_PAUSE.shortestMs + Math.round(spent * OUTAGE_PAUSE.ofTimeSpent), limitMs - spent);
        const outage: Outage = { by: id, idempotencyKey, inMs, spentMs: spent + inMs };
        const message = (await this.redactor()).redactWithHosts(error.message);
        throw Object.assign(new Error(message), { name: REMOTE_DOWN }, outage);
      }
    };
    return { idempotencyKey, retried, signal, orLater };
  }

  /**
   * Inside a step, tells once in each retry that its request may be made anew, under the same key. Whoever retries a
   * task has decided that, where a replay after a crash has not.
   */
  async isFirstInRetry(): Promise<boolean> {
    const { id, retryOf } = this.task;
    let first = false;
    if (retryOf) await this.ctx.step(`retry ${id}`, () => (first = true));
    return first;
  }

  async redactor(): Promise<Redactor> {
    return (await this.#connect()).redactor(this.#endpoint);
  }

  /** With `sentTo`, only if the agent is still where it was when the task was sent. */
  async client(sentTo?: string): Promise<AgentClient> {
    const { remotes, agent, task, ctx } = this;
    const { endpoint } = agent.listing.reading ?? (await reread(remotes, agent, ctx.signal));
    this.#endpoint = endpoint;
    if (sentTo !== undefined && sentTo !== endpointDigest(endpoint)) {
      throw new SkillError("The remote agent's address changed while it had the task.");
    }
    // A task that is taken up after a crash gets the listing as it is now, which no one may have approved.
    if (sentTo === undefined && remotes.base.registry.find(agent.id)?.review !== "approved") {
      throw new SkillError("The listing is no longer approved.");
    }
    const headers: Record<string, string> = { "x-errand-hops": `${task.hops + 1}` };
    // The result of a method of the agent's own could not be told from an offer.
    const buys = this.paysOffers && !agent.listing.methods?.includes(task.skill);
    const extensions = [...task.extensions, ...((buys && endpoint.x402?.uris) || [])];
    if (extensions.length > 0) {
      headers[endpoint.profile === "a2a-1.0" ? "a2a-extensions" : "x-a2a-extensions"] = extensions.join(",");
    }
    const carrier: { traceparent?: string } = {};
    propagation.inject(context.active(), carrier);
    const traceparent = carrier.traceparent ?? task.traceparent;
    return (await this.#connect()).client(endpoint, { ...headers, ...(traceparent && { traceparent }) });
  }

  /** For a request that starts work, which the remote may want to be paid for. Only `patientStep` repeats it. */
  async paying(idempotencyKey: string, mayRepeat = false): Promise<CallOptions> {
    const connection = await this.#connect();
    const plain = mayRepeat ? connection.fetch : connection.freshFetch;
    const { payer } = this.remotes;
    const paid: Fetch = (url, init) =>
      payer?.request({
        taskId: this.task.id,
        send: (headers) => plain(url, { ...init, headers: { ...init.headers, ...headers } }),
        onReceipt: (receipt) => this.#report(receipt),
      }) ?? plain(url, init);
    return { fetch: paid, retry: false, headers: { "idempotency-key": idempotencyKey } };
  }

  /** Whether the wallet answers the offers of the x402 extension. A caller who has activated that answers them itself. */
  get paysOffers(): boolean {
    return !!this.remotes.payer && !this.task.extensions.some(isX402Uri);
  }

  /** Inside a step, signs for an offer, and has `send` answer it with this metadata. The signature stays out of the log. */
  async payOffer<T>(terms: Metadata, send: (metadata: Metadata) => Promise<T>): Promise<[sent: T, receipt: Receipt]> {
    const { payer } = this.remotes;
    if (!payer) throw new SkillError("The remote agent asks for payment, and this server no longer has a wallet.");
    const { payload, receipt, repeated } = await payer.sign(this.task.id, terms);
    this.#report(receipt);
    try {
      return [await send({ [X402.status]: "payment-submitted", [X402.payload]: payload }), receipt];
    } catch (error) {
      // The agent did not take the message, as when its offer has expired.
      const turnedAway = error instanceof AgentError && error.failure === "refused" && !error.transient;
      if (turnedAway && !repeated && !hasCode(error, "INTERNAL_ERROR")) {
        await this.concludeOffer(receipt, { [X402.status]: "payment-failed" });
      }
      throw error;
    }
  }

  /** Inside a step, stores what the remote's metadata says of that payment. */
  async concludeOffer(receipt: Receipt, said: Metadata): Promise<void> {
    const latest = await this.remotes.payer?.conclude(this.task.id, receipt, said);
    if (latest) this.#report(latest);
  }

  #report(receipt: Receipt): void {
    this.ctx.progress(`x402 payment: ${receipt.state}`, { [RECEIPT]: receipt });
  }

  #connect(): Promise<Connection> {
    this.#connection ??= this.remotes.connect(this.agent);
    return this.#connection;
  }
}

/** Calls the method that the task's skill is named after. Its result becomes the artifact `result`. */
export async function callMethod(
  remotes: Remotes,
  agent: RemoteAgent,
  task: A2ATask,
  ctx: SkillContext,
): Promise<SkillResult> {
  const call = new RemoteCall(remotes, agent, task, ctx);
  const data = await call.patientStep("call", async ({ idempotencyKey, retried, orLater }) => {
    if (!(await call.isFirstInRetry()) && retried) throw mayHaveArrived();
    const options = { ...(await call.paying(idempotencyKey)), signal: ctx.signal };
    const request = async (): Promise<unknown> => (await call.client()).call(task.skill, task.data ?? {}, options);
    const result = await orLater(request, ({ unsent }) => unsent);
    return (await call.redactor()).redactWithAddresses(result);
  });
  return { artifacts: [{ artifactId: "result", name: "result", parts: [{ data }] }] };
}
