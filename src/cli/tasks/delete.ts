import type { Command } from "commander";
import type { Host } from "../../app.js";
import { remark, withExamples } from "../output.js";
import { addTaskAction, tasksOf } from "./action.js";

/** Gives what went wrong, if anything, in words. */
export async function wipe(host: Host): Promise<string[]> {
  try {
    await (await host.erasure.eraser()).wipe();
    return [];
  } catch (error) {
    const { message } = error as Error;
    return [`What was deleted is not yet wiped from the disk. ${message} A running server tries again by itself.`];
  }
}

export function addDeleteCommand(tasks: Command): void {
  /** A task that went with an earlier one is no failure. */
  const gone = new Set<string>();
  const command = addTaskAction(tasks, {
    verb: "delete",
    past: "Deleted",
    description: "Delete tasks that have ended, for good",
    only: { called: "ended", phase: ["ended"] },
    warning: "Their children go with them. There is no way back.",
    async run(id, { engine }, record) {
      const deleted = await engine.deletion
        .delete(id, record)
        .catch((error) => (gone.has(id) ? [] : Promise.reject(error)));
      for (const one of deleted) gone.add(one);
      const others = deleted.filter((one) => one !== id).length;
      return { value: { id, deleted }, text: `Deleted ${id}${others > 0 ? `, with ${tasksOf(others, "other")}` : ""}` };
    },
    async finish(host) {
      for (const failure of await wipe(host)) {
        remark(`error: ${failure}`);
        process.exitCode = 1;
      }
    },
  });
  withExamples(command, [
    "errand tasks delete 019b2f6e-5c1a-7d40-9a53-0c6f1e2d8b77",
    "errand tasks delete --label customer:4711",
  ]);
}
