import type { FastifyRequest } from "fastify";
import { z } from "zod";
import type { Access } from "../../access/access.js";
import { A2AError } from "../../protocol/errors.js";
import { accountOf } from "../../protocol/owners.js";
import type { Caller } from "../../protocol/types.js";
import { describedUnder, nextPageToken, paged, pageSize } from "../../server/admin/route-schemas.js";
import type { Api } from "../../server/context.js";
import type { Earnings } from "./earnings.js";
import { type Ledger, movement } from "./ledger.js";
import type { Payments } from "./payments.js";
import { audit, balance, earnings, entry, granted, payment } from "./shapes.js";

const described = describedUnder("credits");
const forAnyKey = describedUnder("credits", { anyKey: true });
const params = z.object({
  account: z.string().describe("A key's name, an owner such as shop:ada, or an account such as platform:fees"),
});
const grant = movement.extend({
  onlyIfClaimed: z.boolean().optional().describe("Refuse what would otherwise be granted with a warning"),
});
const byId = z.object({ pageSize, pageToken: z.coerce.number().int().positive().optional() });

export function creditRoutes(app: Api, access: Access, ledger: Ledger, payments: Payments, earned: Earnings): void {
  /** The account of one of the caller's users, or of a key that it made, if that is what it named. */
  function sponsored(caller: Caller, typed: string): string | undefined {
    if (access.keys.find(typed)?.madeBy === caller.id) return typed;
    const prefix = [caller.id, caller.name].map((own) => `${own}:`).find((own) => typed.startsWith(own));
    if (prefix === undefined || !access.actsForUsers(caller)) return undefined;
    return access.userOf(caller, typed.slice(prefix.length), "account").id;
  }

  async function readable({ caller }: FastifyRequest, typed: string): Promise<string> {
    if (caller.admin) return ledger.accountNamed(typed);
    const own = accountOf(caller);
    const account = typed === own || typed === access.owners.nameOf(caller.id) ? own : sponsored(caller, typed);
    if (account !== undefined) return account;
    throw new A2AError("PERMISSION_DENIED", `This key can read only its own account, "${own}".`);
  }

  app.get(
    "/credits/accounts",
    described(
      "List the balances of all accounts",
      { querystring: z.object({ pageSize, pageToken: z.string().optional() }) },
      z.object({ accounts: z.array(balance), nextPageToken }),
    ),
    async ({ query }) => {
      const found = await ledger.balances(query.pageSize + 1, query.pageToken);
      const [accounts, nextPageToken] = paged(found, query.pageSize, "account");
      return { accounts, nextPageToken };
    },
  );

  app.get("/credits/accounts/:account", forAnyKey("Read a balance", { params }, balance), async (request) =>
    ledger.balance(await readable(request, request.params.account)),
  );

  app.get(
    "/credits/accounts/:account/statement",
    forAnyKey(
      "List an account's entries, newest first",
      { params, querystring: byId },
      z.object({ entries: z.array(entry), nextPageToken }),
    ),
    async (request) => {
      const { pageSize, pageToken } = request.query;
      const found = await ledger.statement(await readable(request, request.params.account), pageSize + 1, pageToken);
      const [entries, nextPageToken] = paged(found, pageSize, "id");
      return { entries, nextPageToken };
    },
  );

  app.get(
    "/credits/accounts/:account/earnings",
    forAnyKey("Add up what each agent has earned for an account", { params }, earnings),
    async (request) => earned.of(await readable(request, request.params.account)),
  );

  app.post(
    "/credits/accounts/:account/grants",
    described("Add credits to an account", { params, body: grant }, granted),
    async ({ params, body: { onlyIfClaimed, ...given }, record }) => {
      const account = await ledger.accountNamed(params.account);
      const warning = await ledger.whyUnclaimed(account);
      if (warning && onlyIfClaimed) {
        throw new A2AError("NOT_FOUND", warning, { violations: [{ field: "account", description: warning }] });
      }
      return { ...(await ledger.grant(account, given, record)), warning };
    },
  );

  app.post(
    "/credits/accounts/:account/transfers",
    forAnyKey("Move credits of the calling app to one of its users", { params, body: movement }, balance),
    ({ caller, params, body, record }) => {
      const account = sponsored(caller, params.account);
      if (account !== undefined) return ledger.transfer(accountOf(caller), account, body, record);
      throw new A2AError(
        "PERMISSION_DENIED",
        "A key can give credits only to its own users, and to keys that it made.",
      );
    },
  );

  app.post(
    "/credits/accounts/:account/withdrawals",
    described("Take credits from an account", { params, body: movement }, balance),
    async ({ params, body, record }) => ledger.withdraw(await ledger.accountNamed(params.account), body, record),
  );

  app.get("/credits/audit", described("Check that the ledger adds up", {}, audit), () => ledger.audit());

  app.get(
    "/credits/payments",
    described(
      "List the wallet's x402 payments, newest first",
      { querystring: byId.extend({ taskId: z.guid().optional() }) },
      z.object({ payments: z.array(payment), nextPageToken }),
    ),
    async ({ query }) => {
      const found = await payments.list({ task: query.taskId, before: query.pageToken, limit: query.pageSize + 1 });
      const [page, nextPageToken] = paged(found, query.pageSize, "id");
      return { payments: page, nextPageToken };
    },
  );
}
