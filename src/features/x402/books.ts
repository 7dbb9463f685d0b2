// What an operator sees of x402: the payments that came in, and what is owed to payers.

import { z } from "zod";
import type { Database } from "../../db/database.js";
import { describedUnder, nextPageToken, paged, pageSize } from "../../server/admin/route-schemas.js";
import type { Api } from "../../server/context.js";
import { PAYER_PREFIX } from "../billing/accounts.js";
import { toDecimal } from "../billing/amount.js";
import { payerAccountOf, SALE_STATES, type Sale, type Sales } from "./sales.js";

const sale = z.object({
  taskId: z.string(),
  time: z.iso.datetime(),
  agent: z.string(),
  state: z.enum(SALE_STATES).exclude(["offered"]),
  price: z.string().describe("In credits"),
  account: z.string().describe("The payer's, in the ledger"),
  network: z.string(),
  asset: z.string(),
  amount: z.string().describe("In the token's smallest unit"),
  payer: z.string(),
  payTo: z.string(),
  transaction: z.string().optional(),
  reason: z.string().optional().describe("Why the payment failed, or the task could not start"),
});

const debt = z.object({
  account: z.string().describe("Withdraw from it what you have paid back"),
  network: z.string(),
  payer: z.string(),
  owed: z.string().describe("In credits, each of which is one token"),
});

type SaleRecord = z.output<typeof sale>;
type Debt = z.output<typeof debt>;

function show(given: Sale): SaleRecord {
  const { id: taskId, created, agent, state, price, details } = given;
  const { terms, payer = "", transaction, refusal } = details;
  const { network, asset, amount, payTo } = terms;
  const about = { taskId, time: new Date(created).toISOString(), agent, state: state as SaleRecord["state"] };
  const money = { price: toDecimal(price), account: payerAccountOf(given), network, asset, amount, payer, payTo };
  return { ...about, ...money, transaction, reason: refusal?.message };
}

export class Books {
  constructor(
    private readonly db: Database,
    private readonly store: Sales,
  ) {}

  /** Newest first. */
  async sales(limit: number, before?: string): Promise<SaleRecord[]> {
    return (await this.store.list(limit, before)).map(show);
  }

  /** By account. */
  async owed(limit: number, after = ""): Promise<Debt[]> {
    const rows = await this.db.all<{ name: string; available: number }>(
      `SELECT name, available FROM accounts WHERE name LIKE '${PAYER_PREFIX}%' AND available > 0 AND name > ?
       ORDER BY name LIMIT ?`,
      [after, limit],
    );
    return rows.map(({ name, available }) => {
      const cut = name.lastIndexOf(":");
      const network = name.slice(PAYER_PREFIX.length, cut);
      return { account: name, network, payer: name.slice(cut + 1), owed: toDecimal(available) };
    });
  }
}

const described = describedUnder("credits");
const page = {
  querystring: z.object({
    pageSize,
    pageToken: z
      .string()
      .regex(/^[\w:-]*$/)
      .optional(),
  }),
};

export function bookRoutes(app: Api, books: Books): void {
  app.get(
    "/x402/sales",
    described(
      "List the x402 payments that came in, newest first",
      page,
      z.object({ sales: z.array(sale), nextPageToken }),
    ),
    async ({ query }) => {
      const [sales, nextPageToken] = paged(
        await books.sales(query.pageSize + 1, query.pageToken),
        query.pageSize,
        "taskId",
      );
      return { sales, nextPageToken };
    },
  );

  app.get(
    "/x402/owed",
    described("List what is owed to payers", page, z.object({ debts: z.array(debt), nextPageToken })),
    async ({ query }) => {
      const [debts, nextPageToken] = paged(
        await books.owed(query.pageSize + 1, query.pageToken),
        query.pageSize,
        "account",
      );
      return { debts, nextPageToken };
    },
  );
}
