import { setImmediate as nextTurn } from "node:timers/promises";
import type { Database } from "../../db/database.js";
import { checkAccount, type LedgerRow } from "./accounts.js";
import { toDecimal } from "./amount.js";
import type { EarningsView } from "./shapes.js";

const ENTRIES_AT_ONCE = 2000;

interface Earned {
  calls: number;
  amount: number;
}

interface Sums {
  /** The id of the last entry that has been added. */
  upTo: number;
  entries: number;
  byAgent: Map<string, Earned>;
}

/**
 * Adds up what each agent has earned for an account. Entries never change and commit in the order of their ids, so a
 * long statement is read once, and after that only what is new.
 */
export class Earnings {
  readonly #ofLongStatements = new Map<string, Sums>();

  constructor(
    private readonly db: Database,
    private readonly platformShare: number,
  ) {}

  async of(account: string): Promise<EarningsView> {
    checkAccount(account);
    const sums: Sums = structuredClone(this.#ofLongStatements.get(account)) ?? {
      upTo: 0,
      entries: 0,
      byAgent: new Map(),
    };
    for (let more = true; more; await nextTurn()) {
      const rows = await this.db.all<Pick<LedgerRow, "id" | "kind" | "agent" | "available">>(
        "SELECT id, kind, agent, available FROM ledger WHERE account = ? AND id > ? ORDER BY id LIMIT ?",
        [account, sums.upTo, ENTRIES_AT_ONCE],
      );
      for (const { id, kind, agent, available } of rows) {
        sums.upTo = id;
        if (kind !== "charge" || available <= 0 || agent === null) continue;
        const { calls = 0, amount = 0 } = sums.byAgent.get(agent) ?? {};
        sums.byAgent.set(agent, { calls: calls + 1, amount: amount + available });
      }
      sums.entries += rows.length;
      more = rows.length === ENTRIES_AT_ONCE;
    }
    if (sums.entries >= ENTRIES_AT_ONCE) this.#ofLongStatements.set(account, sums);
    const all = [...sums.byAgent];
    return {
      total: toDecimal(all.reduce((total, [, { amount }]) => total + amount, 0)),
      agents: all.map(([agent, { calls, amount }]) => ({ agent, calls, amount: toDecimal(amount) })),
      platformShare: this.platformShare,
    };
  }
}
