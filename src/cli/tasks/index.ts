import type { Command } from "commander";
import { PHASES } from "../../client/vocabulary.js";
import { addLimitFlag, operator, type StoreFlags, storeCommand, withStore } from "../flags.js";
import { print, remark, withExamples } from "../output.js";
import { addTaskAction, type TaskAction } from "./action.js";
import { addCheckCommand } from "./check.js";
import { addDeleteCommand } from "./delete.js";
import { describeTask, taskTable } from "./describe.js";
import { type FilterFlags, hasFilter, queryOf, warnOfSlips, withFilterFlags } from "./filter.js";
import { addResumeCommand } from "./resume.js";

const PAGE = 200;

function list(flags: StoreFlags & FilterFlags & { limit: number }): Promise<void> {
  return withStore(flags, async (host) => {
    const finder = await host.taskFinder();
    const query = await queryOf(host, flags);
    await host.audit.recordReading(operator(), await finder.reading(query));
    const page = await finder.page({ ...query, pageSize: Math.min(PAGE, flags.limit) });
    while (page.nextPageToken && page.tasks.length < flags.limit) {
      const { pageToken } = finder.readQuery({ pageToken: page.nextPageToken });
      const next = await finder.page({
        ...query,
        pageToken,
        pageSize: Math.min(PAGE, flags.limit - page.tasks.length),
      });
      page.tasks.push(...next.tasks);
      page.nextPageToken = next.nextPageToken;
    }
    const { tasks, totalSize, nextPageToken } = page;
    const none = hasFilter(flags) ? "No task matches." : "No tasks yet.";
    print(flags, page, tasks.length > 0 ? taskTable(tasks, host.registry) : none);
    if (tasks.length === 0) await warnOfSlips(host, flags);
    if (!nextPageToken || flags.json) return;
    const of = totalSize === null ? "" : ` of ${totalSize.toLocaleString("en")}`;
    remark(`These are the latest ${tasks.length}${of}. For more, raise --limit.`);
  });
}

function show(id: string, flags: StoreFlags): Promise<void> {
  return withStore(flags, async (host) => {
    const finder = await host.taskFinder();
    await host.audit.recordReading(operator(), await finder.reading(id));
    const task = await finder.story(id);
    print(flags, task, describeTask(task, host.registry));
  });
}

const cancel: TaskAction = {
  verb: "cancel",
  past: "Canceled",
  description: "Cancel tasks, by id or by filter",
  only: { called: "unfinished", phase: PHASES.filter((phase) => phase !== "ended") },
  // Or they would start in the slots that the others leave. A child's end would wake its parent, so that goes first.
  first: ({ phase, parent }) => phase === "ready" && parent === null,
  async run(id, host, record) {
    await host.engine.cancel(undefined, id, undefined, record);
    return { value: await (await host.taskFinder()).summary(id), text: `Canceled ${id}` };
  },
};

const retry: TaskAction = {
  verb: "retry",
  past: "Retried",
  description: "Go on from what failed in new tasks, by id or by filter",
  only: { called: "retriable", state: ["TASK_STATE_FAILED", "TASK_STATE_REJECTED", "TASK_STATE_CANCELED"] },
  // Someone meant a cancel or a rejection, and a parent may have done without the child that failed.
  counts: ({ state, parent, retriedAs }, flags) =>
    retriedAs === undefined &&
    (state === "TASK_STATE_FAILED" || flags.state !== undefined) &&
    (parent === null || (flags.parent ?? flags.skill) !== undefined),
  warning: "Finished steps are kept. Code outside steps runs again, also in a skill that is not resumable.",
  async run(retryOf, host, record) {
    const id = await host.retry(retryOf, undefined, record);
    return { value: { id, retryOf }, text: `Retried ${retryOf} as ${id}` };
  },
};

export function addTasksCommand(program: Command): void {
  const tasks = program.command("tasks").description("Find the stored tasks of every owner, and act on them");
  const listing = storeCommand(tasks, "list", "List tasks, the latest change first");
  withExamples(withFilterFlags(addLimitFlag(listing)).action(list), [
    "errand tasks list --state failed --since 2h",
    "errand tasks list --label invoice:1042 --json",
  ]);
  storeCommand(tasks, "show <id>", "Say what has happened in a task, and what it waits for").action(show);
  withExamples(addTaskAction(tasks, cancel), [
    "errand tasks cancel 019b2f6e-5c1a-7d40-9a53-0c6f1e2d8b77",
    "errand tasks cancel --owner shop --phase waiting --until 7d",
  ]);
  withExamples(addTaskAction(tasks, retry), [
    "errand tasks retry 019b2f6e-5c1a-7d40-9a53-0c6f1e2d8b77",
    "errand tasks retry --skill invoice --since 2h",
  ]);
  addCheckCommand(tasks);
  addResumeCommand(tasks);
  addDeleteCommand(tasks);
  withExamples(tasks, ["errand tasks list --phase paused", "errand tasks cancel --label batch:march --yes"]);
}
