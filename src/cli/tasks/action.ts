// The frame of a command that changes tasks: it takes ids or a filter, counts, asks, and goes on past a task that fails.

import type { Command } from "commander";
import type { Host } from "../../app.js";
import { changeStore, type Recorder, type StoreFlags, storeCommand } from "../flags.js";
import { confirm, print, printable, remark } from "../output.js";
import {
  type FilterFlags,
  type Finder,
  hasFilter,
  type Query,
  queryOf,
  warnOfSlips,
  withFilterFlags,
} from "./filter.js";

/** So many share a commit. */
const AT_ONCE = 25;
/** Without a terminal, progress is a line in someone's log. */
const PROGRESS_MS = { terminal: 100, log: 5000 };

type Match = Awaited<ReturnType<Finder["matches"]>>[number];

interface ActionFlags extends StoreFlags, FilterFlags {
  all?: boolean;
  yes?: boolean;
}

interface Done {
  /** Its entry under `tasks`, with `--json`. */
  value: unknown;
  /** Its line without. */
  text: string;
}

export interface TaskAction {
  /** The command's name, such as `cancel`. */
  verb: string;
  /** Such as `Canceled`. */
  past: string;
  description: string;
  /** A filter counts only the tasks that the action is for. `called` goes before "task", as in "unfinished". */
  only: { called: string; state?: FilterFlags["state"]; phase?: FilterFlags["phase"] };
  /** Of those, it counts only the tasks that pass this test. */
  counts?(task: Match, flags: FilterFlags): boolean;
  /** Said before the question, such as that there is no way back. */
  warning?: string;
  /** A filter's tasks are taken oldest first, but those that pass this test before all others. */
  first?(task: Match): boolean;
  /** Acts on one task, or throws to say why not. */
  run(id: string, host: Host, record: Recorder): Promise<Done>;
  /** Called once after the last task, if any was done. */
  finish?(host: Host): Promise<void>;
}

interface Tally {
  done: Done[];
  failed: { id: string; reason?: string; message: string }[];
}

export const tasksOf = (count: number, called = ""): string =>
  [count.toLocaleString("en"), called, count === 1 ? "task" : "tasks"].filter(Boolean).join(" ");

function both<Value>(asked: Value | Value[] | undefined, allowed: Value[] | undefined): Value | Value[] | undefined {
  if (!allowed || asked === undefined) return allowed ?? asked;
  return allowed.filter((value) => (Array.isArray(asked) ? asked.includes(value) : asked === value));
}

async function find(
  { only, counts, first }: Pick<TaskAction, "only" | "counts" | "first">,
  finder: Finder,
  query: Query,
  flags: FilterFlags,
): Promise<string[]> {
  const [state, phase] = [both(query.state, only.state), both(query.phase, only.phase)];
  const matches = (await finder.matches({ ...query, state, phase })).filter((task) => counts?.(task, flags) ?? true);
  if (first) matches.sort((a, b) => Number(first(b)) - Number(first(a)));
  return matches.map(({ id }) => id);
}

export class Progress {
  #shown = performance.now();
  readonly #terminal = process.stderr.isTTY;

  constructor(private readonly total: number) {}

  show(count: number): void {
    if (performance.now() - this.#shown < PROGRESS_MS[this.#terminal ? "terminal" : "log"]) return;
    this.#shown = performance.now();
    const text = `${count.toLocaleString("en")} of ${tasksOf(this.total)}`;
    process.stderr.write(this.#terminal ? `\r${text}` : `${text}\n`);
  }

  clear(): void {
    if (this.#terminal) process.stderr.write("\r\x1b[K");
  }
}

/** Ctrl-C lets the tasks in hand finish, so that the sum is true. */
async function actOn(ids: readonly string[], run: (id: string) => Promise<Done>): Promise<Tally> {
  const tally: Tally = { done: [], failed: [] };
  const progress = new Progress(ids.length);
  let interrupted = false;
  const interrupt = (): void => {
    interrupted = true;
  };
  process.once("SIGINT", interrupt);
  for (let from = 0; from < ids.length && !interrupted; from += AT_ONCE) {
    const some = ids.slice(from, from + AT_ONCE);
    for (const [index, result] of (await Promise.allSettled(some.map(run))).entries()) {
      if (result.status === "fulfilled") {
        tally.done.push(result.value);
        continue;
      }
      const id = some[index] as string;
      const { reason, message = `${result.reason}` } = result.reason as { reason?: string; message?: string };
      tally.failed.push({ id, reason, message });
      progress.clear();
      remark(printable(`error: ${message.includes(id) ? "" : `${id}: `}${message}`));
    }
    progress.show(from + some.length);
    // SQLite answers without leaving the event loop's turn, so the signal would go unheard.
    await new Promise(setImmediate);
  }
  process.off("SIGINT", interrupt);
  progress.clear();
  return tally;
}

/** The tasks that match now. The action may change what the filter would match, and those are never added. */
async function choose(action: TaskAction, host: Host, flags: ActionFlags): Promise<string[]> {
  const { verb, only, warning } = action;
  const finder = await host.taskFinder();
  const ids = await find(action, finder, await queryOf(host, flags), flags);
  remark(`${tasksOf(ids.length, only.called)} ${ids.length === 1 ? "matches" : "match"}.`);
  if (ids.length === 0) await warnOfSlips(host, flags);
  if (ids.length === 0 || flags.yes) return ids;
  if (warning) remark(warning);
  await confirm(`${verb} ${ids.length === 1 ? "it" : "them"}`);
  return ids;
}

function checkChoice(given: readonly string[], flags: ActionFlags, verb: string): void {
  const ways = [given.length > 0, hasFilter(flags), flags.all].filter(Boolean).length;
  if (ways > 1) throw new Error("Give ids, or a filter, or --all, and only one of the three.");
  if (ways === 0) throw new Error(`Say which tasks to ${verb}: give their ids, a filter such as --since 2h, or --all.`);
}

/** Adds `errand tasks VERB [ids...]`. */
export function addTaskAction(tasks: Command, action: TaskAction): Command {
  const { verb, past, description, only } = action;
  return withFilterFlags(storeCommand(tasks, `${verb} [ids...]`, description))
    .option("--all", `${verb} every ${only.called} task`)
    .option("-y, --yes", "do not ask first")
    .action((given: string[], flags: ActionFlags) => {
      checkChoice(given, flags, verb);
      return changeStore(flags, async (host, record) => {
        const ids = given.length > 0 ? [...new Set(given)] : await choose(action, host, flags);
        const { done, failed } = await actOn(ids, (id) => action.run(id, host, record));
        if (done.length > 0) await action.finish?.(host);
        const left = ids.length - done.length - failed.length;
        if (failed.length + left > 0) process.exitCode = 1;
        // Only now, since the process ends when the reader of its output does.
        if (flags.json || done.length > 0) {
          const value = { matched: ids.length, tasks: done.map(({ value }) => value), failed };
          print(flags, value, printable(done.map(({ text }) => text).join("\n")));
        }
        const rest = [
          failed.length > 0 && `${failed.length.toLocaleString("en")} failed.`,
          left > 0 && `Stopped with ${left.toLocaleString("en")} left.`,
        ];
        const sum = [`${past} ${done.length.toLocaleString("en")} of ${tasksOf(ids.length)}.`, ...rest];
        if (ids.length > 1) remark(sum.filter(Boolean).join(" "));
      });
    });
}
