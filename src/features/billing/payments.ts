import type { Database, Sql, SqlSyntax } from "../../db/database.js";
import type { Vault } from "../../db/vault.js";
import { findTask } from "../../engine/store/task-queries.js";
import { detailsOf } from "../../engine/store/task-row.js";
import { DAY_MS } from "../../protocol/duration.js";
import { A2AError } from "../../protocol/errors.js";
import type { Metadata } from "../../protocol/types.js";
import { LEDGER_LOCK } from "./accounts.js";
import { toDecimal } from "./amount.js";
import { findReservation, setPaid } from "./charges.js";
import type { PaymentRecord } from "./shapes.js";

/** The migration describes the columns. */
interface PaymentRow {
  id: number;
  task: string;
  agent: string;
  cost: number;
  sealed: string;
  receipt: string;
  created: number;
}

function findPayment(sql: Sql, task: string): Promise<PaymentRow | undefined> {
  return sql.get("SELECT * FROM payments WHERE task = ?", [task]);
}

/** The latest of the tasks that this one retries for which a payment was made. */
async function paidBeforeRetry(sql: Sql, task: string): Promise<string | undefined> {
  const row = await findTask(sql, task);
  const earlier = row && detailsOf(row).retryOf;
  if (!earlier) return undefined;
  return (await findPayment(sql, earlier)) ? earlier : paidBeforeRetry(sql, earlier);
}

/** The cost of every payment signed in the last `ms`. */
async function costWithin(sql: Sql, { now }: SqlSyntax, ms: number): Promise<number> {
  // The clock is a subquery, which PostgreSQL reads once and so can look up in the index.
  const query = `SELECT sum(cost) AS cost FROM payments WHERE created > (SELECT ${now} - ?)`;
  return (await sql.get<{ cost: number | null }>(query, [ms]))?.cost ?? 0;
}

/** What is kept of an x402 payment. */
export type Receipt = Omit<PaymentRecord, "id" | "time" | "taskId" | "agent" | "cost">;

export interface PaidRequest {
  taskId: string;
  /** Makes the request with these further headers. It is called again, with the payment, if the answer is 402. */
  send(headers: Record<string, string>): Promise<Response>;
  /** Hears of the payment once it is stored with its outcome, also if the request then fails. */
  onReceipt?(receipt: Receipt): void;
}

/** A payment for an offer of the A2A extension. */
export interface SignedOffer {
  /** For the metadata of the answer. */
  payload: Metadata;
  receipt: Receipt;
  /** It may have been sent before, so a refusal does not show that it is unspent. */
  repeated: boolean;
}

/** Pays remote agents that ask for it, from the operator's wallet. */
export interface Payer {
  /**
   * Gives the response, which is never a 402. It signs at most one payment for a task, on whichever node, and none
   * above the price reserved for that task. What it will not pay is an `A2AError` (PAYMENT_REQUIRED) that says why.
   */
  request(request: PaidRequest): Promise<Response>;
  /** Signs for the terms of an offer, within the same limits. Asked again for a task, it gives the same payment. */
  sign(taskId: string, terms: Metadata): Promise<SignedOffer>;
  /** Stores what the seller's metadata says of that payment, and gives the receipt as it now stands. */
  conclude(taskId: string, receipt: Receipt, said: Metadata): Promise<Receipt>;
}

/** Whoever holds its `headers` can collect the money, once. */
export interface Payment {
  headers: Record<string, string>;
  /** In millionths of a credit. */
  cost: number;
  receipt: Receipt;
}

export const notPaid = (why: string): A2AError => new A2AError("PAYMENT_REQUIRED", why);

const show = ({ id, task, agent, cost, receipt, created }: PaymentRow): PaymentRecord => ({
  id,
  taskId: task,
  agent,
  cost: toDecimal(cost),
  time: new Date(created).toISOString(),
  ...JSON.parse(receipt),
});

/** The record of x402 payments, which keeps every node within the same limits. */
export class Payments {
  constructor(
    private readonly db: Database,
    private readonly vault: Vault,
  ) {}

  /** Stores a payment that has not left this process, and gives it back; or gives the one that the task has already. */
  claim(task: string, payment: Payment, dailyCap: number): Promise<Payment> {
    const { headers, cost, receipt } = payment;
    const { syntax } = this.db;
    return this.db.transaction(async (tx) => {
      await tx.lock(LEDGER_LOCK);
      // Under the lock, so that a task which ends now is either charged for this payment or does not make it.
      const reservation = await findReservation(tx, task);
      const asks = `The agent asks for ${toDecimal(cost)}`;
      if (!reservation) {
        const paid = await paidBeforeRetry(tx, task);
        throw notPaid(
          paid
            ? `${asks} again, but it was paid for task ${paid}, which this one retries, and a retry pays nothing twice. Send a new message to pay anew.`
            : `${asks}, but no price is reserved for this task. Its listing must name one.`,
        );
      }
      const earlier = await findPayment(tx, task);
      if (earlier) return this.#open(earlier);
      if (cost > reservation.price)
        throw notPaid(`${asks}, above its approved price of ${toDecimal(reservation.price)}.`);
      if (cost + (await costWithin(tx, syntax, DAY_MS)) > dailyCap) {
        throw notPaid(`${asks}, which would take this server past its wallet.dailyCap.`);
      }
      await tx.run(
        `INSERT INTO payments (task, agent, cost, sealed, receipt, created) VALUES (?, ?, ?, ?, ?, ${syntax.now})`,
        [task, reservation.agent, cost, this.vault.seal(headers), JSON.stringify(receipt)],
      );
      await setPaid(tx, task, cost);
      return payment;
    });
  }

  /** Stores what the seller said, and gives the receipt as it now stands. A settlement is final. */
  conclude(task: string, receipt: Receipt): Promise<Receipt> {
    return this.db.transaction(async (tx) => {
      await tx.lock(LEDGER_LOCK);
      const row = (await findPayment(tx, task)) as PaymentRow;
      const known: Receipt = JSON.parse(row.receipt);
      if (known.state === "settled") return known;
      await tx.run("UPDATE payments SET receipt = ? WHERE task = ?", [JSON.stringify(receipt), task]);
      await setPaid(tx, task, receipt.state === "refused" ? 0 : row.cost);
      return receipt;
    });
  }

  /** Newest first. */
  async list(filter: { task?: string; before?: number; limit: number }): Promise<PaymentRecord[]> {
    const { task, before = Number.MAX_SAFE_INTEGER, limit } = filter;
    const rows = task
      ? [await findPayment(this.db, task)]
      : await this.db.all<PaymentRow>("SELECT * FROM payments WHERE id < ? ORDER BY id DESC LIMIT ?", [before, limit]);
    return rows.filter((row) => row !== undefined).map(show);
  }

  #open({ sealed, cost, receipt }: PaymentRow): Payment {
    return { headers: this.vault.open(sealed), cost, receipt: JSON.parse(receipt) };
  }
}
