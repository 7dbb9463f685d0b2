import type { Access } from "../../access/access.js";
import type { Base, Feature } from "../feature.js";
import { chargesHook } from "./charges.js";
import type { billingFields, WalletSettings } from "./config.js";
import type { Ledger } from "./ledger.js";
import type { Payer } from "./payments.js";
import { chargesByUseHook, type ModelCosts } from "./use-charges.js";

export interface Billing extends Feature {
  ledger(): Promise<Ledger>;
  /** Pays remote agents by x402, if there is a wallet. */
  payer: Payer | undefined;
}

/** For a failed import of a file that needs the packages of x402. */
export function explainMissing(error: NodeJS.ErrnoException): never {
  if (error.code !== "ERR_MODULE_NOT_FOUND") throw error;
  const message = "Payments by x402 need three optional packages beside Errand: npm install @x402/core @x402/evm viem";
  throw new Error(message, { cause: error });
}

async function createPayer({ db, vault, log }: Base, settings: WalletSettings): Promise<Payer> {
  const [{ Wallet, X402Payer }, { Payments }] = await Promise.all([
    import("./wallet.js").catch(explainMissing),
    import("./payments.js"),
  ]);
  const wallet = new Wallet(settings);
  log.info({ address: wallet.address }, "Paying by x402 from this wallet");
  return new X402Payer(wallet, new Payments(db, vault), settings.dailyCap);
}

/** Credits, the prices of agents, and payments by x402. */
export async function billingFeature(
  base: Base<typeof billingFields>,
  access: Access,
  costs: ModelCosts,
): Promise<Billing> {
  const { config, db, vault, registry } = base;
  const agentName = (id: string): string | undefined => (registry.runnable(id) ?? registry.deleted(id))?.name;
  const ledger = async (): Promise<Ledger> => new (await import("./ledger.js")).Ledger(db, access.owners, agentName);
  return {
    ledger,
    // A command beside the server neither loads the wallet's packages nor needs them.
    payer: config.serving && config.wallet ? await createPayer(base, config.wallet) : undefined,
    hook: [chargesHook(db, config.credits.platformShare), chargesByUseHook(db, config.credits.platformShare, costs)],
    async apiRoutes(app) {
      const [{ creditRoutes }, { Payments }] = await Promise.all([import("./routes.js"), import("./payments.js")]);
      const earnings = new (await import("./earnings.js")).Earnings(db, config.credits.platformShare);
      creditRoutes(app, access, await ledger(), new Payments(db, vault), earnings);
    },
  };
}
