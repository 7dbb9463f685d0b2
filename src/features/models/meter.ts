// `ctx.meter`: the use of a model that does not pass through the router, such as that of a program which a skill runs.

import { randomUUID } from "node:crypto";
import { z } from "zod";
import { type Meter, type MeteredSource, type MeteredUse, SkillError } from "../../agents/skill.js";
import type { Database } from "../../db/database.js";
import type { CallLog } from "./call-log.js";
import { CAP_PERIOD_MS, ESTIMATED, type ModelCallRow, sumCommitted } from "./call-rows.js";
import { formatUsd, priceOfModel, toNano, toUsd } from "./prices.js";
import type { Spender } from "./types.js";

/** Far beyond any real use, and far below what would overflow the sums. */
const MAX_TOKENS = 10_000_000_000;
const MAX_USD = 10_000;

const name = z
  .string()
  .min(1)
  .transform((text) => text.replaceAll("\0", "").slice(0, 200).toWellFormed());
const upTo = (most: number): z.ZodType<number> => z.number().transform((given) => Math.min(Math.max(0, given), most));
const count = upTo(MAX_TOKENS).transform(Math.round);
const price = z.number().min(0).optional();

const meteredSource = z.object({ provider: name, inputPrice: price, outputPrice: price });
const meteredUse = z.object({
  model: name,
  inputTokens: count,
  outputTokens: count,
  cacheReadTokens: count.optional(),
  cacheWriteTokens: count.optional(),
  cost: upTo(MAX_USD).optional(),
  estimated: z.boolean().optional(),
  outcome: z.enum(["unfinished", "ok", "failed", "canceled"]).default("ok"),
});

function parse<T>(what: string, schema: z.ZodType<T>, given: unknown): T {
  const { data, error } = schema.safeParse(given);
  if (error) throw new SkillError(`${what} was given something that is not valid: ${z.prettifyError(error)}`);
  return data;
}

/** In USD, and below 0 once it has been passed. */
async function leftOf(db: Database, owner: string, cap: number): Promise<number> {
  const { spent, held } = await sumCommitted(db, owner);
  return toUsd(toNano(cap) - spent - held);
}

/** No price is known ahead, so the provider's last use has to tell. */
async function unpricedModel(db: Database, provider: string): Promise<string | undefined> {
  const last = await db.get<Pick<ModelCallRow, "model" | "cost">>(
    "SELECT model, cost FROM model_calls WHERE provider = ? AND started > ? AND outcome = 'ok' ORDER BY started DESC LIMIT 1",
    [provider, Date.now() - CAP_PERIOD_MS],
  );
  return last?.cost === null ? last.model : undefined;
}

export async function openMeter(db: Database, calls: CallLog, spender: Spender, given: MeteredSource): Promise<Meter> {
  const { provider, ...prices } = parse("ctx.meter", meteredSource, given);
  const { task, agent, owner } = spender;
  const cap = spender.cap();
  const left = cap === undefined ? undefined : await leftOf(db, owner, cap);
  if (cap !== undefined) {
    const refuse = (message: string): SkillError => new SkillError(message, { reject: true });
    if (Number(left) <= 0) throw refuse(`This key's spending cap of ${formatUsd(cap)} is used up.`);
    const priced = prices.inputPrice !== undefined && prices.outputPrice !== undefined;
    const model = priced ? undefined : await unpricedModel(db, provider);
    if (model) {
      const why = `The price of ${provider}/${model} is unknown, so it cannot be held to this key's spending cap.`;
      throw refuse(`${why} The operator can give the provider an inputPrice and an outputPrice.`);
    }
  }
  const known = { id: randomUUID(), task, agent, owner, provider, started: Date.now() };
  const store = async (use: MeteredUse): Promise<void> => {
    const { model, outcome, estimated, cost, ...counts } = parse("meter.record", meteredUse, use);
    const { inputTokens: input, outputTokens: output } = counts;
    const tokens = { input, output, cacheRead: counts.cacheReadTokens, cacheWrite: counts.cacheWriteTokens };
    const usd = cost ?? (await priceOfModel(model, prices))?.(tokens);
    await calls.save({
      ...{ ...known, model, outcome, input, output, saved: 0, held: 0, latency: null, error: null },
      cost: usd === undefined ? null : toNano(Math.min(usd, MAX_USD)),
      estimated: estimated ? ESTIMATED.tokens : 0,
      duration: outcome === "unfinished" ? null : Date.now() - known.started,
    });
  };
  let stored: Promise<unknown> = Promise.resolve();
  return {
    left,
    async record(use) {
      // In order, so that the last one stands.
      const storing = stored.then(() => store(use));
      stored = storing.catch(() => {});
      await storing;
      const cap = spender.cap();
      if (cap !== undefined && (await leftOf(db, owner, cap)) < 0)
        throw new SkillError(`This key's spending cap of ${formatUsd(cap)} has been passed.`);
    },
  };
}
