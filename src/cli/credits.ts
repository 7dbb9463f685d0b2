import { type Command, Option } from "commander";
import type { Host } from "../app.js";
import { addFlag, addLimitFlag, changeStore, type StoreFlags, storeCommand, withStore } from "./flags.js";
import { agentLabel, print, remark, table, withExamples } from "./output.js";

type Ledger = Awaited<ReturnType<Host["billing"]["ledger"]>>;
type Balance = Awaited<ReturnType<Ledger["balance"]>>;

interface MoveFlags extends StoreFlags {
  note?: string;
  reference?: string;
}

function withLedger<T>(flags: StoreFlags, work: (ledger: Ledger) => Promise<T>): Promise<T> {
  return withStore(flags, async (host) => work(await host.billing.ledger()));
}

function printBalance(flags: StoreFlags, balance: Balance): void {
  print(
    flags,
    balance,
    `${balance.name ?? balance.account}: ${balance.available} available, ${balance.reserved} reserved`,
  );
}

function addMovement(credits: Command, name: "grant" | "withdraw", description: string): void {
  const command = storeCommand(credits, `${name} <account> <amount>`, description);
  addFlag(command, new Option("--note <text>", "shown on the account's statement"), "ERRAND_NOTE")
    .option("--reference <id>", "such as an invoice number; a repeat with the same one moves nothing")
    .action(async (typed: string, amount: string, flags: MoveFlags) => {
      const movement = { amount, note: flags.note, reference: flags.reference };
      await changeStore(flags, async ({ billing }, record) => {
        const ledger = await billing.ledger();
        const account = await ledger.accountNamed(typed);
        const warning = name === "grant" && (await ledger.whyUnclaimed(account));
        printBalance(flags, await ledger[name](account, movement, record));
        if (warning) remark(`warning: ${warning} If this was a slip, withdraw the amount.`);
      });
    });
}

export function addCreditsCommand(program: Command): void {
  const credits = program.command("credits").description("Grant credits, and read balances and statements");
  withExamples(credits, ["errand credits grant ada 25 --reference invoice-17", "errand credits balance platform:fees"]);

  addMovement(credits, "grant", "Add credits to an account, such as a key's name or APP:USER");
  addMovement(credits, "withdraw", "Take back credits, or record that earnings were paid out");

  storeCommand(credits, "balance <account>", "Show what an account holds").action(
    async (account: string, flags: StoreFlags) =>
      printBalance(
        flags,
        await withLedger(flags, async (ledger) => ledger.balance(await ledger.accountNamed(account))),
      ),
  );

  const statement = storeCommand(credits, "statement <account>", "List an account's entries, newest first");
  addLimitFlag(statement).action(async (account: string, flags: StoreFlags & { limit: number }) => {
    const entries = await withLedger(flags, async (ledger) =>
      ledger.statement(await ledger.accountNamed(account), flags.limit),
    );
    const rows = entries.map(({ time, kind, available, reserved, balance, agent, agentName, taskId, note }) => [
      ...[time, kind, available, reserved, balance],
      taskId ? `${agentLabel(agent ?? "", agentName)} ${taskId}` : (note ?? ""),
    ]);
    print(flags, { entries }, table([["TIME", "KIND", "AVAILABLE", "RESERVED", "BALANCE", "FOR"], ...rows]));
  });

  storeCommand(credits, "audit", "Check that the ledger adds up, and exit with 1 if not").action(
    async (flags: StoreFlags) => {
      const audit = await withLedger(flags, (ledger) => ledger.audit());
      print(flags, audit, table(Object.entries(audit).map(([name, value]) => [name, `${value}`])));
      if (audit.ok) return;
      remark("error: The ledger does not add up.");
      process.exitCode = 1;
    },
  );
}
