// Selling by x402. A caller with no account is a guest, whom the gate lets in only on routes that say so. This feature
// serves a guest in the place of the dispatcher (operations.ts), and stores their message as a sale (sales.ts). A job
// settles the payment and starts the task (settlement.ts). The hook below deposits the money in that commit, and from
// there on the task is charged as any other is.

import type { Access } from "../../access/access.js";
import { type Agent, highestPriceOf } from "../../agents/agent.js";
import type { TaskHook } from "../../agents/call.js";
import type { Dispatcher } from "../../agents/dispatcher.js";
import { locking } from "../../db/database.js";
import { A2AError } from "../../protocol/errors.js";
import { isGuest } from "../../protocol/owners.js";
import type { AgentExtension } from "../../protocol/types.js";
import { PASS_PREFIX, X402_URIS } from "../../protocol/x402.js";
import type { Guests } from "../../server/gate.js";
import { LEDGER_LOCK } from "../billing/accounts.js";
import { explainMissing } from "../billing/index.js";
import type { Base, Feature } from "../feature.js";
import type { Books } from "./books.js";
import type { X402Settings, x402Fields } from "./config.js";
import { ANONYMOUS, holderOf, priceForGuests } from "./passes.js";
import { SALE_JOB, Sales } from "./sales.js";

const SALES_AT_ONCE = 32;
const NOT_YET = { againInMs: 100 };

export interface X402Feature extends Feature {
  guests?: Guests;
  /** For an agent's card. */
  extensions(baseUrl: string, agent: Agent): AgentExtension[];
  books(): Promise<Books>;
}

/** No way of sending gets past this: a guest's task is stored only in the commit that uses up its payment. */
function salesHook(sales: Sales): TaskHook {
  return {
    name: "x402",
    admit({ call: { agent, caller, parent }, taskId, answers, retryOf }) {
      if (!isGuest(caller.id) || answers || retryOf) return undefined;
      if (parent === undefined) {
        return locking(LEDGER_LOCK, async (tx) => {
          if (await sales.start(tx, taskId)) return;
          throw new A2AError("PAYMENT_REQUIRED", "The task has not been paid for.");
        });
      }
      if (!Number(highestPriceOf(agent))) return undefined;
      // It would come out of what the payer is owed for other tasks.
      throw new A2AError(
        "PAYMENT_REQUIRED",
        `An x402 payment buys one task, and "${agent.id}" has a price of its own.`,
      );
    },
  };
}

/** What only a server that sells has. */
async function selling(
  base: Base,
  access: Access,
  needs: { settings: X402Settings; sales: Sales; dispatcher(): Dispatcher },
): Promise<Pick<X402Feature, "guests" | "jobs" | "check" | "started">> {
  const { db, log, vault, registry, outbound, config } = base;
  const { settings, sales } = needs;
  const [{ checkSettings }, { Chain, causeOf, misfitOf }, { Facilitator }, { Settlements }, { GuestOperations }] =
    await Promise.all([
      import("./terms.js"),
      import("./chain.js"),
      import("./facilitator.js"),
      import("./settlement.js"),
      import("./operations.js"),
    ]).catch(explainMissing);
  checkSettings(settings);
  const seller = { ...needs, db, log, vault, facilitator: new Facilitator(outbound, settings) };
  const keepMs = { offer: settings.offerLifetime, failure: config.tasks.retention };
  const settlements = new Settlements({ ...seller, chain: new Chain(settings.rpcUrl), keepMs });
  let serving = false;
  return {
    guests: {
      identify(key, agentId) {
        if (key !== undefined && !key.startsWith(PASS_PREFIX)) return undefined;
        const caller = key === undefined ? ANONYMOUS : holderOf(key);
        if (agentId !== undefined && priceForGuests(settings, registry.callable(agentId)) > 0) return caller;
        // What was bought stays in reach when its agent is sold no more.
        const isKnown = agentId === undefined || !!(registry.find(agentId) ?? registry.deleted(agentId));
        if (key === undefined || !isKnown) return undefined;
        return sales.hasAny(caller.id, agentId).then((has) => (has ? caller : undefined));
      },
      operations: (reply) => new GuestOperations(seller, reply),
    },
    jobs: {
      [SALE_JOB]: {
        atOnce: SALES_AT_ONCE,
        run: async (job, signal) => (serving ? settlements.run(job, signal) : NOT_YET),
      },
    },
    async check() {
      if (access.open) {
        const remedy = 'Set ERRAND_API_KEY, or run "errand keys create NAME".';
        throw new Error(
          `x402: This server has no key yet, so a caller with none is its admin and would not pay. ${remedy}`,
        );
      }
      const unknown = settings.agents?.filter((id) => !registry.find(id));
      if (unknown?.length) log.warn({ agents: unknown }, "x402.agents names agents that this server does not have");
      const misfit = await misfitOf(settings).catch((error) =>
        log.warn({ cause: causeOf(error) }, "x402.rpcUrl could not say whether x402.asset fits the chain"),
      );
      if (misfit) throw new Error(misfit);
    },
    async started() {
      serving = true;
      return async () => {
        serving = false;
      };
    },
  };
}

/** Sells the tasks of priced agents to callers with no account, for x402 payments. */
export async function x402Feature(
  base: Base<typeof x402Fields>,
  access: Access,
  dispatcher: () => Dispatcher,
): Promise<X402Feature> {
  const { config, db, vault, jobs } = base;
  const settings = config.x402;
  const sales = new Sales(db, vault, jobs);
  const books = async (): Promise<Books> => new (await import("./books.js")).Books(db, sales);
  const description = "A caller with no key can pay for a task by x402";
  const declared = Object.values(X402_URIS).map((uri) => ({ uri, description, params: { passPrefix: PASS_PREFIX } }));
  return {
    // A command beside the server neither loads the packages nor needs them.
    ...(config.serving && settings && (await selling(base, access, { settings, sales, dispatcher }))),
    books,
    hook: salesHook(sales),
    extensions: (_baseUrl, agent) => (settings && priceForGuests(settings, agent) > 0 ? declared : []),
    apiRoutes: async (app) => (await import("./books.js")).bookRoutes(app, await books()),
    erasure: { owners: (match) => sales.erase(match) },
  };
}
