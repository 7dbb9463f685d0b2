// The job that takes a sale from a verified payment to its task, whatever becomes of the request that brought it.

import type { Logger } from "pino";
import type { Agent } from "../../agents/agent.js";
import type { Dispatcher } from "../../agents/dispatcher.js";
import type { Database } from "../../db/database.js";
import type { Job, JobResult } from "../../db/jobs.js";
import { type BackoffLimits, backoff } from "../../protocol/backoff.js";
import { A2AError, isError } from "../../protocol/errors.js";
import { LEDGER_LOCK } from "../billing/accounts.js";
import { toDecimal } from "../billing/amount.js";
import type { Chain, Finding } from "./chain.js";
import type { Facilitator } from "./facilitator.js";
import { guest } from "./passes.js";
import { payerAccountOf, type Sale, type Sales } from "./sales.js";
import type { Payment } from "./terms.js";

const DELAYS: BackoffLimits = { firstMs: 250, longestMs: 10_000 };
/** How long a paid task waits for a slot or for its context, before its price is owed. */
const BUSY_MS = 15 * 60_000;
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
    return sale?.state === "offered" || sale?.state === "failed" ? this.#expire(sale) : undefined;
  }

  /** Tells whether the outcome is known and stored. */
  async #settle(sale: Sale, { attempts, commit }: Job, signal: AbortSignal): Promise<boolean> {
    const { sales, facilitator, chain, log } = this.needs;
    const { terms } = sale.details;
    const payment = sales.orderOf(sale).payment as Payment;
    const unheard = (what: string) => (err: unknown) => {
      signal.throwIfAborted();
      // viem's full message quotes the node's URL, which may hold a key.
      const { message, shortMessage = message } = err as Error & { shortMessage?: string };
      log.warn({ taskId: sale.id, cause: shortMessage }, `${what} could not say whether an x402 payment is settled`);
      return undefined;
    };
    const paid = (transaction: string): Promise<boolean> => commit((tx) => sales.markPaid(tx, sale, transaction));
    const look = (): Promise<Finding | undefined> =>
      chain.look(payment, terms, sale.created).catch(unheard("x402.rpcUrl"));
    // A facilitator refuses a payment that an earlier attempt has made, just as one that cannot be made.
    const found = attempts > 0 ? await look() : undefined;
    if (found?.transaction) return paid(found.transaction);
    if (found?.expired) return commit((tx) => sales.fail(tx, sale, EXPIRED));
    const said = await facilitator.settle(payment, terms, signal).catch(unheard("The facilitator"));
    if (said?.state === "settled") return paid(said.transaction);
    // Only in the first attempt is it sure that no transaction is still on its way. Someone else may have sent one.
    if (said?.state === "refused" && attempts === 0) {
      const transaction = (await look())?.transaction;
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
    const { call, address, request } = sales.orderOf(sale);
    const caller = guest(sale.owner);
    try {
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
      log.warn({ err, taskId: sale.id }, "A task that was paid for by x402 could not start, so its price is owed");
      const message = err instanceof A2AError ? (err as A2AError).message : "The server's log has the cause.";
      await db.transaction(async (tx) => {
        await tx.lock(LEDGER_LOCK);
        await sales.deposit(tx, sale.id, { reason: "unserved", message });
      });
    }
    return true;
  }

  async #expire(sale: Sale): Promise<JobResult | undefined> {
    const { db, sales, keepMs } = this.needs;
    const left = (sale.payment ? sale.updated + keepMs.failure : sale.created + keepMs.offer) - db.clock.now();
    if (left > 0) return { againInMs: left };
    return (await sales.delete(sale)) ? undefined : { againInMs: 0 };
  }
}
