import type { Agent } from "../../agents/agent.js";
import type { Sql, SqlSyntax, Transaction } from "../../db/database.js";
import { invalidField } from "../../protocol/errors.js";
import { isDerivedOwner } from "../../protocol/owners.js";
import type { LedgerEntry } from "./shapes.js";

// The ledger's own accounts have a colon in their names, which a key's name cannot have, and begin as no owner's id does.

/** Where grants and deposits come from and withdrawals go. It alone is below zero, by all that the others hold. */
export const GRANTS = "platform:grants";
export const FEES = "platform:fees";
/** What callers have paid towards the wallet's x402 payments. */
export const WALLET = "platform:x402";
/** What callers have paid towards the operator's bills for models. */
export const MODELS = "platform:models";

/** Earns the provider's share. An agent that no key has listed has an account of its own. */
export const payeeOf = ({ id, pricing }: Agent): string => pricing?.payee ?? `agent:${id}`;

/** Begins the name of an account that holds what someone without a key has paid. The rest is their CAIP-10 address. */
export const PAYER_PREFIX = "payer:";

const isAccountName = (text: string): boolean => /^[^\p{Cc}\p{Cs}]{1,300}$/u.test(text) && text === text.trim();

/** Whether the ledger has an entry for it. */
export const hasAccount = async (sql: Sql, name: string): Promise<boolean> =>
  isAccountName(name) && !!(await sql.get("SELECT name FROM accounts WHERE name = ?", [name]));

/** The name of an account that differs from this one by its capitals at most. It reads all accounts. */
export async function accountInAnyCase(sql: Sql, name: string): Promise<string | undefined> {
  checkAccount(name);
  return (await sql.get<{ name: string }>("SELECT name FROM accounts WHERE lower(name) = lower(?) LIMIT 1", [name]))
    ?.name;
}

export function checkAccount(account: string): void {
  if (!isAccountName(account)) {
    throw invalidField("account", "Expected 1 to 300 characters, with no control character and no space at either end");
  }
}

/** For an account that is to get a grant or pay for a call. */
export function checkCallerAccount(account: string): void {
  checkAccount(account);
  if (!account.includes(":") || isDerivedOwner(account) || account.startsWith(`${PAYER_PREFIX}eip155:`)) return;
  const forms = "A name with a colon is APP:USER, ISSUER:SUBJECT or schedule:NAME";
  throw invalidField("account", `No owner has this name, and the ledger's own accounts cannot be used here. ${forms}`);
}

/** An account's balance, or a change to it. */
export interface Posting {
  account: string;
  available: number;
  reserved: number;
}

interface Transfer {
  /** The ledger takes each id once. */
  id: string;
  kind: LedgerEntry["kind"];
  task?: string;
  agent?: string;
  note?: string;
  /** At most one for each account. */
  postings: readonly Posting[];
}

export interface LedgerRow extends Posting {
  id: number;
  kind: LedgerEntry["kind"];
  balance: number;
  task: string | null;
  agent: string | null;
  note: string | null;
  created: number;
}

export const BALANCE = "name AS account, available, reserved";

/** A transfer touches accounts in no common order, and every charge that of the fees, so transfers take turns. */
export const LEDGER_LOCK = "ledger";

/** Gives the balances afterwards. To refuse one of them, throw, so that the transaction takes the transfer back. */
export async function postTransfer(tx: Transaction, { now }: SqlSyntax, transfer: Transfer): Promise<Posting[]> {
  const { id, kind, task = null, agent = null, note } = transfer;
  const balances: Posting[] = [];
  for (const { account, available, reserved } of transfer.postings) {
    const after = (await tx.get<Posting>(
      `INSERT INTO accounts (name, available, reserved) VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE
       SET available = accounts.available + excluded.available, reserved = accounts.reserved + excluded.reserved
       RETURNING ${BALANCE}`,
      [account, available, reserved],
    )) as Posting;
    await tx.run(
      `INSERT INTO ledger (transfer, account, kind, available, reserved, balance, task, agent, note, created)
       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ${now})`,
      [id, account, kind, available, reserved, after.available, task, agent, note ? JSON.stringify(note) : null],
    );
    balances.push(after);
  }
  return balances;
}
