import { z } from "zod";
import type { Owners } from "../../access/owners.js";
import type { Sql } from "../../db/database.js";
import { A2AError } from "../../protocol/errors.js";
import { sponsorOf } from "../../protocol/owners.js";
import { describedUnder } from "../../server/admin/route-schemas.js";
import { readingOf } from "../../server/admin/task-finder.js";
import type { Api } from "../../server/context.js";
import type { Router } from "./router.js";
import { providers, RANGES, taskUsage, usageReport } from "./shapes.js";
import type { Targets } from "./targets.js";
import { COUNTED_FOR_SPONSOR, reportUsage, usageOfTask } from "./usage.js";

const described = describedUnder("models");
const id = z.string().regex(/^[\w-]{1,256}$/, "Expected an id");
const owner = z.string().regex(/^[^\0]{1,300}$/, "Expected an owner's id");

interface ModelRouteOptions {
  targets: Targets;
  owners: Owners;
  router(): Promise<Router>;
  db: Sql;
}

export function modelRoutes(app: Api, { targets, owners, router, db }: ModelRouteOptions): void {
  app.get(
    "/usage",
    {
      ...described(
        "Sum up what models have cost. A key that is not admin sees only its own spending",
        {
          querystring: z.object({ range: z.enum(RANGES).default("30d"), agent: id.optional(), key: owner.optional() }),
        },
        usageReport,
      ),
      config: { anyKey: true },
    },
    async ({ query: { range, agent, key }, caller }) => {
      if (sponsorOf(caller.id) !== caller.id) throw new A2AError("PERMISSION_DENIED", COUNTED_FOR_SPONSOR);
      const found = await reportUsage(db, range, { agent, owner: caller.admin ? key : caller.id });
      return { ...found, keys: found.keys.map((row) => ({ ...row, name: owners.nameOf(row.id) })) };
    },
  );

  app.get(
    "/usage/calls",
    described(
      "List a task's model calls, oldest first, and sum up what it and its children have cost",
      { querystring: z.object({ taskId: id }) },
      taskUsage,
    ),
    async ({ query: { taskId }, recordReading }) => {
      const task = await db.get<{ owner: string }>("SELECT owner FROM tasks WHERE id = ?", [taskId]);
      if (task) await recordReading(readingOf({ id: taskId, ...task }));
      return usageOfTask(db, taskId);
    },
  );

  app.get(
    "/providers",
    described("List the model providers, with their health and quotas, and the combos", {}, providers),
    async () => ({
      providers: await (await router()).status(),
      combos: [...targets.combos].map(([id, route]) => ({
        id,
        strategy: route.strategy,
        targets: route.targets.map(({ id }) => id),
      })),
    }),
  );
}
