// Pricing by use. A step's cost is tallied in the commit that stores its result. A stored step never runs again, so
// each is counted once, whatever crashes, and a retry does not pay for the steps that it keeps.
// A task's terms are stored with its first entry, and reach the agent as `task.maxCost`. The commit that ends the task
// settles the tally, and adds the charge to the final event before that is stored.

import { usePriceOf } from "../../agents/agent.js";
import type { TaskHook } from "../../agents/call.js";
import { type Database, type Effect, locking, type Sql, type Transaction } from "../../db/database.js";
import { addToFinalEvent, type Change, endsTask } from "../../engine/store/task-row.js";
import { A2AError } from "../../protocol/errors.js";
import type { Entry } from "../../protocol/log.js";
import { accountOf } from "../../protocol/owners.js";
import { FEES, LEDGER_LOCK, MODELS, payeeOf, postTransfer } from "./accounts.js";
import { feeOn, MILLION, toDecimal, toMillionths, toRate } from "./amount.js";
import { canceledByCaller, chargePostings, type Reservation, reserve, takeReservation } from "./charges.js";

/** What models have cost a task, in billionths of a dollar. */
export interface ModelCosts {
  ofSteps(entries: readonly Entry[]): Promise<number>;
  /** An estimate for the call that is under way, which has written so many bytes. */
  ofOpenCall(sql: Sql, task: string, bytes: number): Promise<number>;
}

/** The migration describes the columns. */
interface Tally {
  margin: number;
  share: number;
  cost: number;
  output: number;
}

/** In millionths of a credit. `fee` is a part of what `amount` has beyond `cost`. */
interface Bill {
  amount: number;
  cost: number;
  fee: number;
}

const BILLION = 1_000_000_000n;

/** A credit is a dollar. The sum is rounded up once, so no use is free. */
export function billFor({ margin, share, cost }: Omit<Tally, "output">, most: number): Bill {
  const withMargin = (rate: number): number =>
    Math.min(most, Number((BigInt(cost) * BigInt(MILLION + rate) + BILLION - 1n) / BILLION));
  const [amount, bare] = [withMargin(margin), withMargin(0)];
  return { amount, cost: bare, fee: feeOn(amount - bare, share) };
}

/** What a task has left of its maximum, which is all that its retry may cost. */
async function leftBy(sql: Sql, retried: string): Promise<number> {
  const rest = await sql.get<{ available: number }>("SELECT available FROM ledger WHERE transfer = ?", [
    `rest:${retried}`,
  ]);
  if (rest) return rest.available;
  throw new A2AError("CONFLICT", `Task ${retried} cannot be retried. It has cost its maximum, so send a new message.`, {
    metadata: { taskId: retried },
  });
}

/** Two transfers, so that a statement shows what was paid apart from what came back. */
async function postBill(
  tx: Transaction,
  { syntax }: Database,
  held: Reservation,
  bill: Bill,
  note: string,
): Promise<void> {
  const { task, agent, account, payee, price } = held;
  const { amount, cost, fee } = bill;
  if (amount > 0) {
    const postings = chargePostings(account, amount, [
      [MODELS, cost],
      [payee, amount - cost - fee],
      [FEES, fee],
    ]);
    await postTransfer(tx, syntax, { id: `end:${task}`, kind: "charge", task, agent, note, postings });
  }
  if (amount === price) return;
  const postings = [{ account, available: price - amount, reserved: amount - price }];
  await postTransfer(tx, syntax, { id: `rest:${task}`, kind: "release", task, agent, postings });
}

/** Whether the output so far belongs to no model call that is under way, or to one that a crash has cut off. */
const isBetweenCalls = ({ before, entries }: Change): boolean =>
  before.phase !== "running" || entries.some(({ type }) => type === "step" || type === "recovery");

/** Holds a task's maximum from its first commit to its last, which charges what it has used and gives back the rest. */
export function chargesByUseHook(db: Database, platformShare: number, costs: ModelCosts): TaskHook {
  async function count(tx: Transaction, { row, entries }: Change): Promise<void> {
    const values = [await costs.ofSteps(entries), row.output, row.id];
    await tx.run("UPDATE use_tallies SET cost = cost + ?, output = ? WHERE task = ?", values);
  }

  async function settle(tx: Transaction, change: Change): Promise<void> {
    const { row } = change;
    if (isBetweenCalls(change)) await count(tx, change);
    const tally = await tx.get<Tally>("DELETE FROM use_tallies WHERE task = ? RETURNING *", [row.id]);
    const held = await takeReservation(tx, row.id);
    if (!tally || !held) return;
    // Otherwise a caller could read an answer as it streams, and cancel before its last word.
    const estimated = row.output > tally.output && (await canceledByCaller(tx, row));
    if (estimated) tally.cost += await costs.ofOpenCall(tx, row.id, row.output - tally.output);
    const bill = billFor(tally, held.price);
    const [amount, modelCost] = [toDecimal(bill.amount), toDecimal(bill.cost)];
    const margin = toDecimal(bill.amount - bill.cost);
    await postBill(tx, db, held, bill, `Model ${estimated ? "about " : ""}${modelCost}, margin ${margin}`);
    const charge = { amount, modelCost, reserved: toDecimal(held.price), currency: "USDh" };
    addToFinalEvent(change, { charge: { ...charge, ...(estimated && { estimated }) } });
  }

  return {
    name: "credits by use",
    admit({ call, taskId: task, answers, retryOf }) {
      const terms = retryOf ? call.usePrice : usePriceOf(call.agent);
      if (answers || !terms) return undefined;
      const { agent, caller, maxPrice, account = accountOf(caller) } = call;
      const payee = payeeOf(agent);
      const rates = [terms.margin, platformShare].map(toRate);
      const hold = (price: number): Effect => {
        const held = reserve(
          db.syntax,
          { task, agent: agent.id, account, payee, price, fee: 0 },
          "may cost up to",
          maxPrice,
        );
        return locking(LEDGER_LOCK, async (tx) => {
          await held(tx);
          const insert = "INSERT INTO use_tallies (task, margin, share, cost, output) VALUES (?, ?, ?, 0, 0)";
          await tx.run(insert, [task, ...rates]);
        });
      };
      return retryOf ? leftBy(db, retryOf).then(hold) : hold(toMillionths(terms.maxAmount));
    },
    effectOf(change) {
      if (endsTask(change)) return locking(LEDGER_LOCK, (tx) => settle(tx, change));
      return isBetweenCalls(change) ? (tx) => count(tx, change) : undefined;
    },
  };
}
