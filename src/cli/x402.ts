import type { Command } from "commander";
import { addLimitFlag, type StoreFlags, storeCommand, withStore } from "./flags.js";
import { print, table, withExamples } from "./output.js";

export function addX402Command(program: Command): void {
  const x402 = program.command("x402").description("See the x402 payments that came in, and what is owed to payers");
  withExamples(x402, ["errand x402 owed", "errand x402 sales --limit 10"]);

  const list = storeCommand(x402, "sales", "List the payments that came in, newest first");
  addLimitFlag(list).action(async (flags: StoreFlags & { limit: number }) => {
    const sales = await withStore(flags, async (host) => (await host.x402.books()).sales(flags.limit));
    const rows = sales.map(({ time, state, price, agent, taskId, payer, transaction, reason }) => [
      ...[time, state, price, `${agent} ${taskId}`, payer],
      transaction ?? reason ?? "",
    ]);
    print(flags, { sales }, table([["TIME", "STATE", "PRICE", "FOR", "PAYER", "TRANSACTION"], ...rows]));
  });

  storeCommand(x402, "owed", 'List what is owed. Record a repayment with "errand credits withdraw"').action(
    async (flags: StoreFlags) => {
      const debts = await withStore(flags, async (host) => (await host.x402.books()).owed(Number.MAX_SAFE_INTEGER));
      const rows = debts.map(({ account, owed }) => [account, owed]);
      print(flags, { debts }, rows.length > 0 ? table([["ACCOUNT", "OWED"], ...rows]) : "Nothing is owed.");
    },
  );
}
