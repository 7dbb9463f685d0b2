// A sale is a message that becomes a task, under the same id, once its payment is on the chain. No task exists before.
//
//   offered ──▶ settling ──▶ paid ──▶ started      An offer is made only by the A2A extension.
//      │           │           └────▶ unserved     The money has moved and there is no task, so it is owed.
//      │           │                     ▲
//      └───────────┴──▶ failed ──────────┘         No money had moved. It may yet, until the signature has expired.
//
// Each step is one conditional write, so of two nodes that take it only one does. From `settling` on, only the sale's
// job takes steps, and a request merely watches. The money enters the ledger in the commit of the last step.

import type { Call } from "../../agents/call.js";
import type { Database, Sql, Transaction } from "../../db/database.js";
import type { Jobs } from "../../db/jobs.js";
import type { Vault } from "../../db/vault.js";
import type { Address } from "../../protocol/address.js";
import type { SendMessageRequest } from "../../protocol/types.js";
import { GRANTS, LEDGER_LOCK, PAYER_PREFIX, postTransfer } from "../billing/accounts.js";
import type { OwnerMatch } from "../feature.js";
import type { Authorization, Payment, Refusal, Terms, Version } from "./terms.js";

/** Takes a sale to its end, or deletes one that has expired. Its id is the sale's. */
export const SALE_JOB = "x402-sale";

export const SALE_STATES = ["offered", "settling", "paid", "started", "unserved", "failed"] as const;

export interface SaleDetails {
  terms: Terms;
  /** That of the payment, and before it that of the offer. */
  version: Version;
  /** It goes by the A2A extension, and not by HTTP's status and headers. */
  extension: boolean;
  /** Of the message, to tell a repeat from another use of its Idempotency-Key. */
  fingerprint: string;
  /** Of the payment and the message that brought it, which only the payer can send again. */
  proof?: string;
  /** Set if the task is priced by use. The sale's price is then its maximum. */
  margin?: number;
  payer?: string;
  /** A sale that has failed keeps it for as long as its money may still move. */
  authorization?: Authorization;
  transaction?: string;
  /** Why it is `failed` or `unserved`. */
  refusal?: Refusal;
}

export interface Sale {
  id: string;
  state: (typeof SALE_STATES)[number];
  agent: string;
  owner: string;
  /** The task's contextId, until the task has it. */
  context: string;
  /** In millionths of a credit. */
  price: number;
  details: SaleDetails;
  /** The `Order`, for as long as it may still start a task. */
  sealed: string | null;
  /** A digest of the message's Idempotency-Key. */
  idempotency: string | null;
  /** Names a payment that the facilitator has verified. No two sales have the same. */
  payment: string | null;
  created: number;
  updated: number;
}

/** All that a task is started from. */
export interface Order {
  call: Pick<Call, "version" | "baseUrl" | "extensions" | "dialect" | "input" | "traceparent" | "hops" | "replies">;
  address: Address | undefined;
  request: SendMessageRequest;
  payment?: Payment;
}

type Row = Omit<Sale, "details"> & { details: string };

const parse = (row: Row): Sale => ({ ...row, details: JSON.parse(row.details) });

/** What it holds beyond the prices of running tasks is owed to the payer. */
export const payerAccountOf = ({ details }: Sale): string => `${PAYER_PREFIX}${details.terms.network}:${details.payer}`;

export class Sales {
  constructor(
    private readonly db: Database,
    private readonly vault: Vault,
    private readonly jobs: Jobs,
  ) {}

  async find(by: "id" | "idempotency" | "payment", value: string, sql: Sql = this.db): Promise<Sale | undefined> {
    // A caller may give any text for an id, and PostgreSQL refuses some.
    if (!/^[\da-f-]+$/.test(value)) return undefined;
    const row = await sql.get<Row>(`SELECT * FROM sales WHERE ${by} = ?`, [value]);
    return row && parse(row);
  }

  /** Those with a payment, newest first. */
  async list(limit: number, before?: string): Promise<Sale[]> {
    const select = `SELECT * FROM sales WHERE payment IS NOT NULL ${before ? "AND id < ?" : ""} ORDER BY id DESC LIMIT ?`;
    return (await this.db.all<Row>(select, before ? [before, limit] : [limit])).map(parse);
  }

  async hasAny(owner: string, agent: string | undefined): Promise<boolean> {
    const select = `SELECT 1 FROM sales WHERE owner = ? ${agent ? "AND agent = ?" : ""} LIMIT 1`;
    return !!(await this.db.get(select, agent ? [owner, agent] : [owner]));
  }

  seal(order: Order): string {
    return this.vault.seal(order);
  }

  orderOf({ sealed }: Sale): Order {
    return this.vault.open(sealed as string);
  }

  /** Stores an offer, unless there are `most` already. Those that were turned down count until they have expired. */
  offer(sale: Sale, { most, lifetimeMs }: { most: number; lifetimeMs: number }): Promise<boolean> {
    return this.db.transaction(async (tx) => {
      await tx.lock("x402 offers");
      const open = await tx.get<{ total: number }>("SELECT count(*) AS total FROM sales WHERE payment IS NULL");
      return (open?.total ?? 0) < most && this.#insert(tx, sale, lifetimeMs);
    });
  }

  /**
   * Stores a verified payment with what it buys, before any money moves. It does nothing if another sale has the
   * payment or the Idempotency-Key, or if the offer has been answered meanwhile.
   */
  accept(sale: Sale, isOffer: boolean): Promise<void> {
    const { id, payment, sealed, details } = sale;
    return this.db.transaction(async (tx) => {
      await tx.lock("x402 payments");
      if (await this.find("payment", payment as string, tx)) return;
      if (!isOffer) await this.#insert(tx, sale, 0);
      else if (await this.#move(tx, id, "offered", { state: "settling", payment, sealed, details })) {
        await this.jobs.queue(tx, { kind: SALE_JOB, id, inMs: 0 });
      }
    });
  }

  /** The facilitator has named a transaction, which is not on the chain yet. */
  async markPending(tx: Transaction, { id, details }: Sale, transaction: string): Promise<void> {
    await this.#move(tx, id, "settling", { details: { ...details, transaction } });
  }

  async markPaid(tx: Transaction, { id, details }: Sale, transaction: string): Promise<void> {
    await this.#move(tx, id, "settling", { state: "paid", details: { ...details, transaction } });
  }

  /** Its Idempotency-Key is free again, for an attempt with another payment. */
  async fail(tx: Transaction, { id, state, details }: Sale, refusal: Refusal): Promise<void> {
    const failed = { ...details, refusal, transaction: undefined };
    await this.#move(tx, id, state, { state: "failed", details: failed, sealed: null, idempotency: null });
  }

  /** The chain has shown that the money of a failed sale can no longer move. */
  async markLapsed(tx: Transaction, { id, details }: Sale): Promise<void> {
    await this.#move(tx, id, "failed", { details: { ...details, authorization: undefined } });
  }

  /** For the commit that stores the task, which holds the ledger's lock. Tells whether the task has been paid for. */
  async start(tx: Transaction, id: string): Promise<boolean> {
    if (!(await this.#move(tx, id, "paid", { state: "started", context: "", sealed: null }))) return false;
    const sale = (await this.find("id", id, tx)) as Sale;
    await this.#deposit(tx, sale, sale.details.transaction);
    return true;
  }

  /** Ends a sale whose money has moved and has bought no task. Tells whether it was still as it is given. */
  owe(sale: Sale, why: string, transaction: string | undefined = sale.details.transaction): Promise<boolean> {
    const details = { ...sale.details, transaction, refusal: { reason: "unserved", message: why } };
    return this.db.transaction(async (tx) => {
      await tx.lock(LEDGER_LOCK);
      const moved = await this.#move(tx, sale.id, sale.state, { state: "unserved", sealed: null, details });
      if (moved) await this.#deposit(tx, sale, transaction);
      return moved;
    });
  }

  /** Tells whether the sale was still as it is given. */
  delete({ id, state }: Sale): Promise<boolean> {
    return this.db.transaction(
      async (tx) => (await tx.run("DELETE FROM sales WHERE id = ? AND state = ?", [id, state])) > 0,
    );
  }

  /** The record of a payment stays, as its entries in the ledger do. */
  erase({ where, values }: OwnerMatch): Promise<string[]> {
    return this.db.transaction(async (tx) => {
      await tx.run(`DELETE FROM sales WHERE payment IS NULL AND (${where})`, values);
      await tx.run(`UPDATE sales SET context = '' WHERE state IN ('unserved', 'failed') AND (${where})`, values);
      const open = await tx.all<Row>(`SELECT id FROM sales WHERE sealed IS NOT NULL AND (${where})`, values);
      return open.map(
        ({ id }) => `The message of task ${id} stays until its x402 payment is settled. Erase again then.`,
      );
    });
  }

  async #deposit(tx: Transaction, sale: Sale, transaction: string | undefined): Promise<void> {
    const { id, agent, price } = sale;
    const postings = [
      { account: payerAccountOf(sale), available: price, reserved: 0 },
      { account: GRANTS, available: -price, reserved: 0 },
    ];
    const about = { task: id, agent, note: `x402 payment ${transaction}` };
    await postTransfer(tx, this.db.syntax, { id: `deposit:${id}`, kind: "deposit", ...about, postings });
  }

  async #insert(tx: Transaction, sale: Sale, inMs: number): Promise<boolean> {
    const row: Row = { ...sale, details: JSON.stringify(sale.details) };
    const columns = Object.keys(row);
    const insert = `INSERT INTO sales (${columns}) VALUES (${columns.map(() => "?")}) ON CONFLICT DO NOTHING`;
    if ((await tx.run(insert, Object.values(row))) === 0) return false;
    await this.jobs.queue(tx, { kind: SALE_JOB, id: sale.id, inMs });
    return true;
  }

  async #move(tx: Transaction, id: string, from: Sale["state"], { details, ...rest }: Partial<Sale>): Promise<boolean> {
    const change = { ...rest, ...(details && { details: JSON.stringify(details) }), updated: this.db.clock.now() };
    const update = `UPDATE sales SET ${Object.keys(change).map((column) => `${column} = ?`)} WHERE id = ? AND state = ?`;
    return (await tx.run(update, [...Object.values(change), id, from])) > 0;
  }
}
