import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { Owners } from "../../access/owners.js";
import type { Database, Recorder, Sql } from "../../db/database.js";
import { A2AError, invalidField, isError } from "../../protocol/errors.js";
import { isDerivedOwner } from "../../protocol/owners.js";
import { reader } from "../../protocol/requests.js";
import { ENDED_STATES } from "../../protocol/states.js";
import {
  accountInAnyCase,
  BALANCE,
  checkAccount,
  checkCallerAccount,
  GRANTS,
  hasAccount,
  LEDGER_LOCK,
  type LedgerRow,
  PAYER_PREFIX,
  type Posting,
  postTransfer,
} from "./accounts.js";
import { amount, MILLION, toDecimal, toMillionths } from "./amount.js";
import type { Audit, Balance, LedgerEntry } from "./shapes.js";
import { whyUnclaimed } from "./unclaimed.js";

type AuditRow = Omit<Audit, "ok" | "sum"> & { sum: number };

/** One statement, and so one snapshot, whatever commits meanwhile. Only `issuer` may be below zero. */
async function auditLedger(db: Database, issuer: string): Promise<AuditRow> {
  const row = await db.get<AuditRow>(
    `SELECT
       (SELECT coalesce(sum(available + reserved), 0) FROM accounts) AS "sum",
       (SELECT count(*) FROM (
          SELECT transfer FROM ledger GROUP BY transfer HAVING sum(available + reserved) <> 0
        ) AS unbalanced) AS "unbalancedTransfers",
       (SELECT count(*) FROM (
          SELECT name FROM (
            SELECT name, available, reserved, reserved AS held FROM accounts
            UNION ALL SELECT account, -available, -reserved, 0 FROM ledger
            UNION ALL SELECT account, 0, 0, -price FROM reservations
          ) AS differences
          GROUP BY name HAVING sum(available) <> 0 OR sum(reserved) <> 0 OR sum(held) <> 0
        ) AS drifted) AS "driftedAccounts",
       (SELECT count(*) FROM accounts WHERE reserved < 0 OR (available < 0 AND name <> ?)) AS "overdrawnAccounts",
       (SELECT count(*) FROM reservations r LEFT JOIN tasks t ON t.id = r.task
        WHERE t.id IS NULL OR t.state ${db.syntax.inList}) AS "strayReservations",
       (SELECT count(*) FROM reservations) AS "openReservations"`,
    [issuer, JSON.stringify(ENDED_STATES)],
  );
  return row as AuditRow;
}

/** With no more than this issued, every balance and every sum of them is exact in a JavaScript number. */
const MAX_ISSUED = 8_000_000_000 * MILLION;

export const movement = z.strictObject({
  amount: amount.refine((text) => toMillionths(text) !== 0, "Expected an amount above zero"),
  note: z.string().max(1000).optional().describe("Shown on the account's statement"),
  reference: z
    .string()
    .regex(/^[ -~]{1,256}$/, "Expected 1 to 256 printable ASCII characters")
    .optional()
    .describe("Such as an invoice number. A repeat with the same account and reference moves nothing"),
});

type Movement = z.input<typeof movement>;

type AgentNames = (id: string) => string | undefined;

const showEntry = (row: LedgerRow, nameOf: AgentNames): LedgerEntry => ({
  id: row.id,
  time: new Date(row.created).toISOString(),
  kind: row.kind,
  available: toDecimal(row.available),
  reserved: toDecimal(row.reserved),
  balance: toDecimal(row.balance),
  taskId: row.task,
  agent: row.agent,
  agentName: (row.agent && nameOf(row.agent)) ?? null,
  note: row.note && JSON.parse(row.note),
});

/** The ledger as an operator uses it. Tasks reach it through `chargesHook`. */
export class Ledger {
  constructor(
    private readonly db: Database,
    private readonly owners: Owners,
    private readonly agentName: AgentNames,
  ) {}

  /**
   * The account that an operator means. `shop:ada` is that of a user of the app which is named `shop` today. An
   * account's own name comes first, or a key named `platform`, `agent` or `payer` would hide the ledger's accounts.
   */
  async accountNamed(typed: string): Promise<string> {
    if (!typed.includes(":") || (await hasAccount(this.db, typed))) return typed;
    // The capitals of an address are only a checksum, which many programs leave out.
    if (typed.startsWith(`${PAYER_PREFIX}eip155:`)) return (await accountInAnyCase(this.db, typed)) ?? typed;
    return this.owners.idOf(typed).catch((error) => (isError(error, "NOT_FOUND") ? typed : Promise.reject(error)));
  }

  /** Why a grant to this account would reach no one, if it seems so. Ask before the grant. */
  async whyUnclaimed(account: string): Promise<string | undefined> {
    checkCallerAccount(account);
    return whyUnclaimed(this.db, this.owners, account);
  }

  async grant(account: string, given: Movement, record: Recorder | undefined): Promise<Balance> {
    checkCallerAccount(account);
    return this.#move("grant", account, GRANTS, given, record);
  }

  /** An app gives credits of its own to one of its users. */
  async transfer(from: string, account: string, given: Movement, record: Recorder | undefined): Promise<Balance> {
    checkCallerAccount(account);
    return this.#move("transfer", account, from, given, record);
  }

  /** Takes back a grant, or records that earnings were paid out. */
  async withdraw(account: string, taken: Movement, record: Recorder | undefined): Promise<Balance> {
    checkAccount(account);
    if (account === GRANTS) throw invalidField("account", `Withdrawals go to ${GRANTS}, and cannot come from it`);
    return this.#move("withdrawal", account, GRANTS, taken, record);
  }

  async balance(account: string): Promise<Balance> {
    checkAccount(account);
    return this.#read(this.db, account);
  }

  /** By name. */
  async balances(limit: number, after?: string): Promise<Balance[]> {
    if (after) checkAccount(after);
    const query = `SELECT ${BALANCE} FROM accounts WHERE name > ? ORDER BY name LIMIT ?`;
    return (await this.db.all<Posting>(query, [after ?? "", limit])).map((row) => this.#show(row));
  }

  /** Newest first. */
  async statement(account: string, limit: number, before?: number): Promise<LedgerEntry[]> {
    checkAccount(account);
    const query = "SELECT * FROM ledger WHERE account = ? AND id < ? ORDER BY id DESC LIMIT ?";
    const rows = await this.db.all<LedgerRow>(query, [account, before ?? Number.MAX_SAFE_INTEGER, limit]);
    return rows.map((row) => showEntry(row, this.agentName));
  }

  /** Reads the whole ledger. */
  async audit(): Promise<Audit> {
    const { openReservations, ...faults } = await auditLedger(this.db, GRANTS);
    const ok = Object.values(faults).every((count) => count === 0);
    return { ok, ...faults, sum: toDecimal(faults.sum), openReservations };
  }

  #show({ account, available, reserved }: Posting): Balance {
    const name = isDerivedOwner(account) ? { name: this.owners.nameOf(account) } : undefined;
    return { account, ...name, available: toDecimal(available), reserved: toDecimal(reserved) };
  }

  /** An account that was never used has nothing. */
  async #read(sql: Sql, account: string): Promise<Balance> {
    const row = await sql.get<Posting>(`SELECT ${BALANCE} FROM accounts WHERE name = ?`, [account]);
    return this.#show(row ?? { account, available: 0, reserved: 0 });
  }

  #move(
    kind: "grant" | "withdrawal" | "transfer",
    account: string,
    other: string,
    given: Movement,
    record: Recorder | undefined,
  ): Promise<Balance> {
    const { amount, note, reference } = reader(movement)(given);
    const change = toMillionths(amount) * (kind === "withdrawal" ? -1 : 1);
    const id = JSON.stringify([kind, account, reference ?? randomUUID()]);
    const postings = [
      { account, available: change, reserved: 0 },
      { account: other, available: -change, reserved: 0 },
    ];
    return this.db.transaction(async (tx) => {
      await tx.lock(LEDGER_LOCK);
      const earlier = await tx.get<LedgerRow>("SELECT * FROM ledger WHERE transfer = ? AND account = ?", [id, account]);
      if (earlier?.available === change) return this.#read(tx, account);
      if (earlier) {
        const was = toDecimal(Math.abs(earlier.available));
        throw new A2AError("CONFLICT", `The reference "${reference}" was used for a ${kind} of ${was}.`);
      }
      const balances = await postTransfer(tx, this.db.syntax, { id, kind, note, postings });
      const [after, source] = balances as [Posting, Posting];
      if (after.available < 0) {
        const { name = account } = this.#show(after);
        throw invalidField("amount", `The account "${name}" has only ${toDecimal(after.available - change)}`);
      }
      if (other !== GRANTS && source.available < 0) {
        const metadata = { account: other, available: toDecimal(source.available + change) };
        throw new A2AError("PAYMENT_REQUIRED", `The account "${other}" has only ${metadata.available}.`, { metadata });
      }
      if (-source.available > MAX_ISSUED) {
        throw invalidField("amount", `All accounts together can hold at most ${toDecimal(MAX_ISSUED)} credits`);
      }
      const action = `credits.${kind === "withdrawal" ? "withdraw" : kind}` as const;
      record?.(tx, { action, target: account, details: { amount: toDecimal(Math.abs(change)), reference } });
      return this.#show(after);
    });
  }
}
