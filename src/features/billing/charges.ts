import { highestPriceOf } from "../../agents/agent.js";
import type { TaskHook } from "../../agents/call.js";
import { type Database, type Effect, locking, type Sql, type SqlSyntax, type Transaction } from "../../db/database.js";
import { findTask } from "../../engine/store/task-queries.js";
import { endsTask, type TaskRow } from "../../engine/store/task-row.js";
import { A2AError, invalidField } from "../../protocol/errors.js";
import { accountOf } from "../../protocol/owners.js";
import {
  checkCallerAccount,
  FEES,
  LEDGER_LOCK,
  type LedgerRow,
  type Posting,
  payeeOf,
  postTransfer,
  WALLET,
} from "./accounts.js";
import { amount, feeOn, MILLION, toDecimal, toMillionths, toRate } from "./amount.js";

/** The migration describes the columns. */
export interface Reservation {
  task: string;
  agent: string;
  account: string;
  payee: string;
  price: number;
  fee: number;
  paid: number;
}

export function findReservation(sql: Sql, task: string): Promise<Reservation | undefined> {
  return sql.get("SELECT * FROM reservations WHERE task = ?", [task]);
}

/** Deletes it as it is read, so that only one transaction ever gets it. */
export function takeReservation(tx: Transaction, task: string): Promise<Reservation | undefined> {
  return tx.get("DELETE FROM reservations WHERE task = ? RETURNING *", [task]);
}

export async function setPaid(tx: Transaction, task: string, paid: number): Promise<void> {
  await tx.run("UPDATE reservations SET paid = ? WHERE task = ?", [paid, task]);
}

/** The caller's cancel reaches the task's children too. */
export async function canceledByCaller(tx: Transaction, { ender, parent }: TaskRow): Promise<boolean> {
  const above = ender === "parent" && parent && (await findTask(tx, parent));
  return ender === "caller" || (!!above && canceledByCaller(tx, above));
}

/** A caller who has had output, or for whom the wallet has paid, cannot get the price back by ending the task. */
async function owes(tx: Transaction, row: TaskRow, { paid }: Reservation): Promise<boolean> {
  return row.state === "TASK_STATE_COMPLETED" || paid > 0 || (row.output > 0 && canceledByCaller(tx, row));
}

/** Moves `price` from what an account has reserved to those who earn it. */
export function chargePostings(account: string, price: number, shares: [earner: string, amount: number][]): Posting[] {
  const postings = new Map([[account, { account, available: 0, reserved: -price }]]);
  for (const [earner, share] of shares) {
    // One account may play two parts, as a provider does that calls its own agent.
    const posting = postings.get(earner) ?? { account: earner, available: 0, reserved: 0 };
    if (share > 0) postings.set(earner, { ...posting, available: posting.available + share });
  }
  return [...postings.values()];
}

/** What the provider got on the chain counts towards its share, so that it is not paid twice. */
function pricePostings({ account, payee, price, fee, paid }: Reservation): Posting[] {
  const share = Math.max(price - fee - paid, 0);
  return chargePostings(account, price, [
    [payee, share],
    [WALLET, paid],
    [FEES, price - paid - share],
  ]);
}

function readMaxPrice(written: string): number {
  const { data, error } = amount.safeParse(written);
  if (error) throw invalidField("X-Errand-Max-Price", error.issues[0]?.message as string);
  return toMillionths(data);
}

/** Its refusals are in the effect, which the repeat of a message that was taken does not run. */
export function reserve(
  syntax: SqlSyntax,
  terms: Omit<Reservation, "paid">,
  costs: "costs" | "may cost up to",
  maxPrice: string | undefined,
): Effect {
  const { task, agent, account, price } = terms;
  checkCallerAccount(account);
  const most = maxPrice === undefined ? price : readMaxPrice(maxPrice);
  const asks = `A call ${costs} ${toDecimal(price)} ${price === MILLION ? "credit" : "credits"}`;
  return locking(LEDGER_LOCK, async (tx) => {
    if (price > most) {
      const metadata = { price: toDecimal(price), maxPrice: toDecimal(most) };
      const message = `${asks}, and this one was to cost at most ${metadata.maxPrice}. No task was started.`;
      throw new A2AError("PAYMENT_REQUIRED", message, { metadata });
    }
    const postings = [{ account, available: -price, reserved: price }];
    const transfer = { id: `start:${task}`, kind: "reserve", task, agent, postings } as const;
    const [{ available: left }] = (await postTransfer(tx, syntax, transfer)) as [Posting];
    if (left < 0) {
      const metadata = { account, price: toDecimal(price), available: toDecimal(left + price) };
      const message = `${asks}, and the account "${account}" has ${metadata.available}.`;
      throw new A2AError("PAYMENT_REQUIRED", `${message} Ask the operator for more.`, { metadata });
    }
    const row: Reservation = { ...terms, paid: 0 };
    tx.insertMany("reservations", ["task", "agent", "account", "payee", "price", "fee", "paid"], [row]);
  });
}

async function settle(tx: Transaction, syntax: SqlSyntax, row: TaskRow): Promise<void> {
  const reservation = await takeReservation(tx, row.id);
  if (!reservation) return;
  const { task, agent, account, price } = reservation;
  const outcome = (await owes(tx, row, reservation))
    ? { kind: "charge" as const, postings: pricePostings(reservation) }
    : { kind: "release" as const, postings: [{ account, available: price, reserved: -price }] };
  await postTransfer(tx, syntax, { id: `end:${task}`, task, agent, ...outcome });
}

/** A retry costs what the task before it did, unless that has been paid. A command may not know the agent's price of today. */
async function priceLeft(sql: Sql, retried: string): Promise<number> {
  const find = (transfer: string): Promise<LedgerRow | undefined> =>
    sql.get("SELECT * FROM ledger WHERE transfer = ? LIMIT 1", [transfer]);
  const [start, end] = [await find(`start:${retried}`), await find(`end:${retried}`)];
  return start && end?.kind === "release" ? start.reserved : 0;
}

/** Holds a task's price from its first commit to its last, which turns the hold into a charge or gives it back. */
export function chargesHook(db: Database, platformShare: number): TaskHook {
  const { syntax } = db;
  return {
    name: "credits",
    admit({ call: { agent, caller, usePrice, maxPrice, account = accountOf(caller) }, taskId, answers, retryOf }) {
      if (answers || (retryOf ? usePrice : agent.pricing?.model !== "per_call")) return undefined;
      const hold = (price: number): Effect | undefined => {
        const fee = feeOn(price, toRate(platformShare));
        const terms = { task: taskId, agent: agent.id, account, payee: payeeOf(agent), price, fee };
        return price > 0 ? reserve(syntax, terms, "costs", maxPrice) : undefined;
      };
      return retryOf ? priceLeft(db, retryOf).then(hold) : hold(toMillionths(highestPriceOf(agent)));
    },
    effectOf: (change) => (endsTask(change) ? locking(LEDGER_LOCK, (tx) => settle(tx, syntax, change.row)) : undefined),
  };
}
