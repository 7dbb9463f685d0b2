// What an agent's turns cost, from what it reports over ACP.

import type { PromptResponse, UsageUpdate } from "@agentclientprotocol/sdk";
import { z } from "zod";
import type { Meter, MeteredUse } from "../../agents/skill.js";
import type { Provider } from "./providers.js";

const count = z.number().catch(0);

/** Not yet in the stable part of ACP, though all four presets send it. */
const tokenUsage = z.object({
  usage: z.object({
    ...{ inputTokens: count, outputTokens: count, totalTokens: count },
    ...{ cachedReadTokens: count, cachedWriteTokens: count, thoughtTokens: count },
  }),
});

/** Claude, Codex and Gemini all name their models here. The first is the one that does the work. */
const modelUsage = z.object({ quota: z.object({ model_usage: z.array(z.object({ model: z.string() })) }) });

/** What lasts from one turn of a session to the next: its cost so far in USD, and the tokens of its context. */
export interface SessionSpending {
  model: string | undefined;
  cost: number;
  context: number;
}

/**
 * One turn. An agent gives its tokens only at the end, and most give no cost at all. Until then they are estimated
 * from the size of its context, so that a cap can stop a long turn, and a turn that is canceled is not free.
 */
export class TurnSpending {
  readonly #costBefore: number;
  #use: MeteredUse;
  #updates = 0;
  #reported = false;

  constructor(
    private readonly provider: Provider,
    private readonly meter: Meter,
    private readonly session: SessionSpending,
  ) {
    this.#use = { model: session.model ?? "unknown", inputTokens: 0, outputTokens: 0, estimated: true };
    this.#costBefore = session.cost;
  }

  /** Rejects if the key's cap has been passed. */
  async add({ used, cost, _meta }: UsageUpdate): Promise<void> {
    const { session } = this;
    const use = this.#use;
    const model = _meta?.["_claude/model"];
    if (typeof model === "string") use.model = model;
    // An agent that knows no price reports 0.
    if (cost?.currency.toUpperCase() === "USD" && cost.amount > 0) {
      session.cost = Math.max(session.cost, cost.amount);
      use.cost = session.cost - this.#costBefore;
    }
    if (this.#updates++ % (this.provider.preset?.updatesPerCall ?? 1) === 0 && used > 0) {
      use.inputTokens += used;
      use.cacheReadTokens = (use.cacheReadTokens ?? 0) + Math.min(session.context, used);
      session.context = used;
    }
    this.#reported = true;
    await this.meter.record({ ...use, outcome: "unfinished" });
  }

  /** Gives whether the agent has reported anything. Rejects if the key's cap has been passed. */
  async end(outcome: MeteredUse["outcome"], response?: PromptResponse): Promise<boolean> {
    const usage = tokenUsage.safeParse(response).data?.usage;
    const model = modelUsage.safeParse(response?._meta).data?.quota.model_usage[0]?.model;
    if (model && this.#use.model === (this.session.model ?? "unknown")) this.#use.model = model;
    if (usage && usage.inputTokens + usage.outputTokens + usage.totalTokens > 0) {
      const { cachedReadTokens: cacheReadTokens, cachedWriteTokens: cacheWriteTokens } = usage;
      // Agents differ in whether the input includes what was cached, and the output what was thought.
      const cached = cacheReadTokens + cacheWriteTokens;
      const beyond = usage.totalTokens - usage.inputTokens - usage.outputTokens;
      const inputTokens = usage.inputTokens + (beyond >= cached ? cached : 0);
      const { omitsThoughts, countsLastCall: estimated } = this.provider.preset ?? {};
      const thoughts = omitsThoughts ? usage.thoughtTokens : 0;
      const outputTokens = Math.max(usage.outputTokens, usage.totalTokens - inputTokens) + thoughts;
      this.#use = { ...this.#use, inputTokens, outputTokens, cacheReadTokens, cacheWriteTokens, estimated };
    } else if (!this.#reported) return false;
    await this.meter.record({ ...this.#use, outcome });
    return true;
  }
}
