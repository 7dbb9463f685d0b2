import { z } from "zod";
import { standingOf } from "../../engine/resume.js";
import { A2AError, invalidField } from "../../protocol/errors.js";
import type { Api, ServerContext } from "../context.js";
import { describedUnder } from "./route-schemas.js";
import { resumeResult } from "./shapes.js";
import { storedId } from "./task-filter.js";
import { readingOf } from "./task-finder.js";

const params = z.object({ id: storedId });

const body = z
  .strictObject({
    acceptChanges: z.boolean().optional().describe("Let it go on with this node's code, though that does not fit"),
    dryRun: z.boolean().optional().describe("Only say what acceptChanges would drop"),
    dropping: z
      .array(z.string())
      .optional()
      .describe("The keys that a dry run listed, to refuse if anything else would be dropped"),
  })
  .nullish();

export function resumeRoute(app: Api, { engine }: ServerContext): void {
  app.post(
    "/tasks/:id/resume",
    describedUnder("tasks")("Try a paused task now, or undos that wait for code", { params, body }, resumeResult),
    async ({ params: { id }, body, caller, record, recordReading }) => {
      const { acceptChanges, dryRun, dropping } = body ?? {};
      if (!acceptChanges && (dryRun || dropping))
        throw invalidField(dryRun ? "dryRun" : "dropping", "It needs acceptChanges");
      if (!acceptChanges) return engine.resume(id, undefined, record);
      const plan = await engine.planChanges(id);
      const { changes, entry, row } = plan;
      if (dryRun) await recordReading(readingOf(row));
      if (dryRun) return { ...standingOf(row), reason: entry?.reason, changes };
      const seen = dropping && new Set(dropping);
      const unseen = seen && changes?.dropped.find(({ key }) => !seen.has(key));
      if (unseen)
        throw new A2AError("CONFLICT", `This would also drop ${JSON.stringify(unseen.key)}. Look at the list again.`);
      return engine.resume(id, { plan, by: caller.name }, record);
    },
  );
}
