import type { Access } from "../../access/access.js";
import type { Metering, ModelSource } from "../../agents/handler.js";
import { type A2ATask, type Skill, SkillError } from "../../agents/skill.js";
import type { Sql } from "../../db/database.js";
import { invalidField } from "../../protocol/errors.js";
import type { Limits } from "../../protocol/limits.js";
import { sponsorOf } from "../../protocol/owners.js";
import type { Message } from "../../protocol/types.js";
import type { Base, Feature } from "../feature.js";
import { modelSkills } from "./built-in.js";
import { callDeletion } from "./call-deletion.js";
import { CallLog } from "./call-log.js";
import { listModelCalls, sumOfTask, type Totals } from "./call-rows.js";
import { type modelFields, replyTimeFor } from "./config.js";
import { tokensInBytes, toNano, toUsd } from "./prices.js";
import type { Router } from "./router.js";
import { NO_PROVIDER, Targets } from "./targets.js";
import type { Spender } from "./types.js";

export interface Models extends Feature {
  /** `ctx.model` */
  model?: ModelSource;
  metering: Metering;
  /** For the host's own agent. */
  skills?: Record<string, Skill>;
  targets?: Targets;
  tokensOf(taskId: string): Promise<Pick<Totals, "input" | "output">>;
  /** In billionths of a dollar, an estimate for a task's latest call, which has written so many bytes. */
  costOfOpenCall(sql: Sql, taskId: string, bytes: number): Promise<number>;
}

/** Data, links and text files count too, where other limits know only of text parts. */
async function checkReadLength({ parts }: Message, limits: Limits): Promise<undefined> {
  const { pastReadLimit, readLength } = await import("./chat.js");
  if (readLength(parts) <= limits.llmInputCharacters) return;
  throw invalidField("message.parts", `Past ${pastReadLimit(limits)}`);
}

/** Providers, and the router in front of them. A command that runs no skill has none. */
export async function modelsFeature(base: Base<typeof modelFields>, access: Access): Promise<Models> {
  const { config, db, log } = base;
  const { deleted, jobs } = callDeletion(base);
  const tokensOf: Models["tokensOf"] = async (taskId) => {
    const { input, output } = await sumOfTask(db, taskId);
    return { input, output };
  };
  const spenderOf = ({ id, agent, caller, maxCost }: A2ATask): Spender => {
    const owner = sponsorOf(caller.id);
    const storesAhead = maxCost !== undefined;
    return { task: id, agent, owner, storesAhead, cap: () => access.limitsOf(owner)?.spendingCap ?? undefined };
  };
  let opened: Promise<Router> | undefined;
  const costOfOpenCall: Models["costOfOpenCall"] = async (sql, taskId, bytes) => {
    const call = (await listModelCalls(sql, taskId)).at(-1);
    if (!call) return 0;
    const price = call.outcome === "unfinished" && (await opened)?.priceOf(call.provider, call.model);
    return price ? toNano(price({ input: call.input, output: tokensInBytes(bytes) })) : (call.cost ?? 0);
  };
  const calls = new CallLog(db, log);
  const metering: Metering = {
    meter: async (task, source) => (await import("./meter.js")).openMeter(db, calls, spenderOf(task), source),
    async usage({ id }) {
      const { requests, unpriced, input, output, cost } = await sumOfTask(db, id);
      return { requests, inputTokens: input, outputTokens: output, cost: unpriced > 0 ? null : toUsd(cost) };
    },
  };
  if (!config.loadsSkills) return { tokensOf, costOfOpenCall, metering, hook: { name: "models", deleted } };
  const targets = new Targets(config);
  const hasProvider = targets.providers.length > 0;
  const { routing } = config;
  const { waitUpTo } = routing;
  const router = (): Promise<Router> =>
    (opened ??= import("./router.js").then(({ Router }) => Router.open({ db, log, calls, targets, routing })));
  const { routedModel } = hasProvider ? await import("./routed-model.js") : {};
  const skills = modelSkills({
    hasProvider,
    router,
    db,
    limits: config.limits,
    replyWithin: waitUpTo ? replyTimeFor(config.tasks.timeout) : undefined,
  });
  return {
    targets,
    skills,
    tokensOf,
    costOfOpenCall,
    metering,
    model(run, name = "auto") {
      if (!routedModel) throw Object.assign(new SkillError(NO_PROVIDER), { code: "no-model" });
      return routedModel(name, { ...run, router, waitUpTo, spender: spenderOf(run.task) });
    },
    hook: {
      name: "models",
      admit({ call: { agent }, skill, request }) {
        const reads = agent.kind === "llm" || agent.skills.get(skill) === skills["smart-routing"];
        return reads ? checkReadLength(request.message, config.limits) : undefined;
      },
      deleted,
    },
    jobs,
    apiRoutes: async (app) =>
      (await import("./routes.js")).modelRoutes(app, { targets, router, db, owners: access.owners }),
    async start() {
      // Now, so that the first caller does not wait for the providers' code to load.
      if (hasProvider) await router();
      return async () => {
        await (await opened)?.close();
        await calls.close();
      };
    },
  };
}
