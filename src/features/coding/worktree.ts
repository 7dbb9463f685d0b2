// A step's own checkout, and the programs that run in it: agents, setup and checks.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { copyFile, mkdtemp, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { stripVTControlCharacters } from "node:util";
import ms from "ms";
import { SkillError, type Stored } from "../../agents/skill.js";
import { type Assignment, obtain } from "./assignment.js";
import { type Environment, git, Staging } from "./git.js";
import { prefixOf, removeLeftovers } from "./leftovers.js";
import type { Site } from "./sandbox/sandbox.js";
import { Watchdog } from "./watchdog.js";

export interface Command {
  process: ChildProcessWithoutNullStreams;
  /** Its exit code, or the signal that ended it. */
  exited: Promise<number | string>;
  /** Ends it and all that it started. It must be called, and awaited before the next command starts. */
  end(): Promise<void>;
}

export interface Worktree {
  files: Staging;
  /** Runs a program here, inside the sandbox. The task's end, for any reason, ends it too. */
  start(argv: string[], env?: Environment): Promise<Command>;
}

/**
 * Gives the files a repository of their own that borrows the user's objects. One made by `git worktree add` would
 * share the user's branches, stash, config and hooks with whatever git command the agent runs.
 */
async function populate({ workspace: { repository } }: Assignment, commit: string, files: Staging): Promise<void> {
  const { commonDir, objectFormat } = repository.layout;
  const own = join(files.dir, ".git");
  await git(["init", "--quiet", "--template=", `--object-format=${objectFormat}`, files.dir], {
    cwd: "/",
    env: repository.env,
  });
  await files.checkOut(commit);
  await writeFile(join(own, "objects/info/alternates"), `${join(commonDir, "objects")}\n`);
  await writeFile(join(own, "HEAD"), `${commit}\n`);
  await copyFile(files.index, join(own, "index"));
  if (existsSync(join(commonDir, "shallow"))) await copyFile(join(commonDir, "shallow"), join(own, "shallow"));
}

async function start(
  assignment: Assignment,
  watchdog: Watchdog,
  site: Site,
  argv: string[],
  env: Environment,
): Promise<Command> {
  const { resources, workspace, ctx } = assignment;
  const wrapped = await resources.sandbox.wrap(site, argv, { ...workspace.env, ...env });
  const [program = "", ...args] = wrapped.argv;
  ctx.signal.throwIfAborted();
  const process = watchdog.watch((mark) =>
    spawn(program, args, { cwd: wrapped.cwd, env: { ...mark, ...wrapped.env }, detached: true }),
  );
  await once(process, "spawn").catch((cause: NodeJS.ErrnoException) => {
    throw new SkillError(`The program "${program}" could not be started (${cause.code}).`, { cause });
  });
  process.stdin.on("error", () => {});
  let ending: Promise<void> | undefined;
  const end = (): Promise<void> => {
    ctx.signal.removeEventListener("abort", end);
    // The kill is for a watchdog that has itself been killed.
    ending ??= watchdog.endTree().then(() => void process.kill("SIGKILL"));
    return ending;
  };
  ctx.signal.addEventListener("abort", end);
  if (ctx.signal.aborted) void end();
  return { process, end, exited: once(process, "exit").then(([code, signal]) => code ?? signal) };
}

/** A fresh checkout of `commit`. Neither the files nor any process outlive `work`. */
export async function useWorktree<T>(
  assignment: Assignment,
  commit: string,
  retried: boolean,
  work: (worktree: Worktree) => Promise<T>,
): Promise<T> {
  const { resources, task, ctx } = assignment;
  // The watchdog of a server that has only just died may be at the same work.
  if (retried) await removeLeftovers(resources.worktreeDir, task.id).catch(() => {});
  await obtain(assignment, commit);
  if (resources.worktrees.full)
    ctx.progress(`Waiting for one of ${resources.config.maxWorktrees} worktrees to come free`);
  return resources.worktrees.use(ctx.signal, async () => {
    const folder = await mkdtemp(join(resources.worktreeDir, prefixOf(task.id)));
    const watchdog = new Watchdog(folder, resources.ownEnv);
    try {
      const { repository } = assignment.workspace;
      const site = { folder, dir: join(folder, "work"), objects: join(repository.layout.commonDir, "objects") };
      const staged = resources.sandbox.allowsFilters ? repository : await repository.withoutFilters();
      const files = new Staging(staged, site.dir, join(folder, "index"), ctx.signal);
      await populate(assignment, commit, files);
      return await work({ files, start: (argv, env = {}) => start(assignment, watchdog, site, argv, env) });
    } finally {
      await watchdog.close();
    }
  });
}

/** A durable step in a worktree of its own. */
export function worktreeStep<T>(
  assignment: Assignment,
  name: string,
  commit: string,
  work: (worktree: Worktree) => Promise<T>,
): Promise<Stored<T>> {
  return assignment.ctx.step(name, ({ retried }) => useWorktree(assignment, commit, retried, work));
}

export interface CheckResult {
  command: string;
  passed: boolean;
  /** Null if a signal or the deadline ended it. */
  exitCode: number | null;
  /** The end of what it printed. */
  output: string;
}

const OUTPUT_CHARACTERS = 8000;
const DRAIN_MS = 1000;

/** `command` is a line from the config file. Nothing of a caller's or a model's is ever part of it. */
async function runCommand({ resources, ctx }: Assignment, worktree: Worktree, command: string): Promise<CheckResult> {
  ctx.progress(`Running ${command}`);
  const { process, exited, end } = await worktree.start(["/bin/sh", "-c", command]);
  const drained = once(process, "close");
  let output = "";
  let late = false;
  for (const stream of [process.stdout, process.stderr]) {
    stream.setEncoding("utf8").on("data", (text: string) => {
      output = (output + text).slice(-OUTPUT_CHARACTERS);
    });
  }
  process.stdin.end();
  const deadline = setTimeout(() => {
    late = true;
    void end();
  }, resources.config.checkTimeout);
  const exit = await exited;
  clearTimeout(deadline);
  await end();
  // A process that could not be ended would hold the pipes open for good.
  await Promise.race([drained, sleep(DRAIN_MS, undefined, { ref: false })]);
  ctx.signal.throwIfAborted();
  if (late) output += `\nStopped after ${ms(resources.config.checkTimeout)} (checkTimeout).`;
  const exitCode = typeof exit === "number" && !late ? exit : null;
  return { command, passed: exitCode === 0, exitCode, output: stripVTControlCharacters(output).trim() };
}

/** Gives the command that failed, if one did. */
async function trySetUp(assignment: Assignment, worktree: Worktree): Promise<CheckResult | undefined> {
  for (const command of assignment.workspace.setup) {
    const result = await runCommand(assignment, worktree, command);
    if (!result.passed) return result;
  }
  return undefined;
}

export async function setUp(assignment: Assignment, worktree: Worktree): Promise<void> {
  const failed = await trySetUp(assignment, worktree);
  if (failed) throw new SkillError(`The workspace's setup failed. ${describeCheck(failed)}`);
}

/** Runs the workspace's checks in a checkout that no agent has touched. A failed setup counts as a failed check. */
export async function runChecks(assignment: Assignment, commit: string): Promise<CheckResult[]> {
  if (assignment.workspace.checks.length === 0) return [];
  return worktreeStep(assignment, "checks", commit, async (worktree) => {
    const failed = await trySetUp(assignment, worktree);
    if (failed) return [failed];
    const results: CheckResult[] = [];
    for (const command of assignment.workspace.checks) results.push(await runCommand(assignment, worktree, command));
    return results;
  });
}

export function describeCheck({ command, exitCode, output }: CheckResult): string {
  const ending = exitCode === null ? "did not finish" : `ended with exit code ${exitCode}`;
  return `\`${command}\` ${ending}${output ? `:\n${output}` : "."}`;
}

export function summarizeChecks(checks: CheckResult[]): string {
  if (checks.length === 0) return "No checks were run.";
  const failed = checks.filter((check) => !check.passed).map((check) => `\`${check.command}\``);
  return failed.length === 0 ? "All checks passed." : `Failed checks: ${failed.join(", ")}.`;
}
