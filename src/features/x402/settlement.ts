// The job that takes a sale from a verified payment to its task, whatever becomes of the request that brought it.

import type { Logger } from "pino";
import type { Agent } from "../../agents/agent.js";
import type { Dispatcher } from "../../agents/dispatcher.js";
import type { Database } from "../../db/database.js";
import type { Job, JobResult } from "../../db/jobs.js";
import { type BackoffLimits, backoff } from "../../protocol/backoff.js";
import { A2AError, isError } from "../../protocol/errors.js";
import { toDecimal } from "../billing/amount.js";
import { type Chain, causeOf, type Finding } from "./chain.js";
import type { Facilitator } from "./facilitator.js";
import { guest } from "./passes.js";
import { payerAccountOf, type Sale, type Sales } from "./sales.js";
import type { Authorization, Payment } from "./terms.js";

const DELAYS: BackoffLimits = { firstMs: 250, longestMs: 10_000 };
/** How long a paid task waits for a slot or for its context, before its price is owed. */
const BUSY_MS = 15 * 60_000;
/** Between looks at a payment that has failed. The pause is the time since then, so that they are few. */
const WATCH_PAUSE = { shortestMs: 1000, longestMs: 60 * 60_000 };
const EXPIRED = {
  reason: "invalid_exact_evm_payload_authorization_valid_before",
  message: "The payment expired before it could be settled.",
};

interface Needs {
  db: Database;
  log: Logger;
  sales: Sales;
  facilitator: Facilitator;
  chain: Chain;
  dispatcher(): Dispatcher;
  /** How long a sale is kept that has had no verified payment, and one whose settlement has failed. */
  keepMs: { offer: number; failure: number };
}

export class Settlements {
  constructor(private readonly needs: Needs) {}

  async run(job: Job, signal: AbortSignal): Promise<JobResult | undefined> {
    const { sales } = this.needs;
    let sale = await sales.find("id", job.id);
    if (sale?.state === "settling") {
      if (!(await this.#settle(sale, job, signal))) return { againInMs: backoff(job.attempts, DELAYS) };
      sale = await sales.find("id", job.id);
    }
    if (sale?.state === "paid")
      return (await this.#start(sale)) ? undefined : { againInMs: backoff(job.attempts, DELAYS) };
    if (sale?.state === "failed" && sale.details.authorization) return this.#watch(sale, job, signal);
    return sale?.state === "offered" || sale?.state === "failed" ? this.#expire(sale) : undefined;
  }

  /** Tells whether the outcome is known and stored. */
  async #settle(sale: Sale, { attempts, commit }: Job, signal: AbortSignal): Promise<boolean> {
    const { sales, facilitator } = this.needs;
    const paid = (transaction: string): Promise<boolean> => commit((tx) => sales.markPaid(tx, sale, transaction));
    // A facilitator refuses a payment that an earlier attempt has made, just as one that cannot be made.
    const found = attempts > 0 ? await this.#look(sale, signal) : undefined;
    if (found?.transaction) return paid(found.transaction);
    if (found?.expired) return commit((tx) => sales.fail(tx, sale, EXPIRED));
    const said = await this.#hear("The facilitator", sale, signal, () =>
      facilitator.settle(sales.orderOf(sale).payment as Payment, sale.details.terms, signal),
    );
    if (said?.state === "settled") return paid(said.transaction);
    // After the first attempt, an earlier one's transaction may be on its way. Someone else may have sent one, too.
    if (said?.state === "refused" && attempts === 0) {
      const transaction = (await this.#look(sale, signal))?.transaction;
      return transaction ? paid(transaction) : commit((tx) => sales.fail(tx, sale, said.refusal));
    }
    const named = said?.state === "pending" && said.transaction;
    if (named && named !== sale.details.transaction) await commit((tx) => sales.markPending(tx, sale, named));
    return false;
  }

  /** Tells whether the sale has ended. The feature's hook ends it in the commit that stores the task. */
  async #start(sale: Sale): Promise<boolean> {
    const { db, sales, log } = this.needs;
    const dispatcher = this.needs.dispatcher();
    const caller = guest(sale.owner);
    try {
      const { call, address, request } = sales.orderOf(sale);
      const today = await dispatcher.reach(sale.agent, caller, address);
      const [amount, { margin }, payee] = [toDecimal(sale.price), sale.details, today.pricing?.payee];
      const pricing: Agent["pricing"] =
        margin === undefined
          ? { model: "per_call", amount, payee }
          : { model: "per_use", maxAmount: amount, margin, payee };
      const agent = { ...today, pricing };
      await dispatcher.start({ ...call, agent, caller, account: payerAccountOf(sale), taskId: sale.id }, request);
    } catch (err) {
      const busy = isError(err, "TOO_MANY_REQUESTS") || isError(err, "UNSUPPORTED_OPERATION");
      if (isError(err, "UNAVAILABLE") || (busy && db.clock.now() < sale.updated + BUSY_MS)) return false;
      const why = err instanceof A2AError ? (err as A2AError).message : "The server's log has the cause.";
      if (await sales.owe(sale, why)) {
        log.warn({ err, taskId: sale.id }, "A task that was paid for by x402 could not start, so its price is owed");
      }
    }
    return true;
  }

  /** A facilitator also reports a failure if its node has taken the transaction and the reply was lost. */
  async #watch(sale: Sale, { commit }: Job, signal: AbortSignal): Promise<JobResult | undefined> {
    const { db, sales, log } = this.needs;
    const found = await this.#look(sale, signal);
    if (found?.transaction) {
      await sales.owe(sale, "The payment arrived after it had been given up.", found.transaction);
      log.warn({ taskId: sale.id }, "An x402 payment arrived after it had been given up, so it is owed");
      return undefined;
    }
    if (found?.final) await commit((tx) => sales.markLapsed(tx, sale));
    const { shortestMs, longestMs } = WATCH_PAUSE;
    return { againInMs: Math.min(shortestMs + db.clock.now() - sale.updated, longestMs) };
  }

  #look(sale: Sale, signal: AbortSignal): Promise<Finding | undefined> {
    const { authorization, terms } = sale.details;
    const look = (): Promise<Finding> => this.needs.chain.look(authorization as Authorization, terms, sale.created);
    return this.#hear("x402.rpcUrl", sale, signal, look);
  }

  /** Gives nothing if there is no answer. */
  async #hear<T>(who: string, { id }: Sale, signal: AbortSignal, ask: () => Promise<T>): Promise<T | undefined> {
    try {
      return await ask();
    } catch (error) {
      signal.throwIfAborted();
      const cause = causeOf(error);
      this.needs.log.warn({ taskId: id, cause }, `${who} could not say whether an x402 payment is settled`);
      return undefined;
    }
  }

  async #expire(sale: Sale): Promise<JobResult | undefined> {
    const { db, sales, keepMs } = this.needs;
    const left = (sale.payment ? sale.updated + keepMs.failure : sale.created + keepMs.offer) - db.clock.now();
    if (left > 0) return { againInMs: left };
    return (await sales.delete(sale)) ? undefined : { againInMs: 0 };
  }
}
