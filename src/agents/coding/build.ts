import { SkillError } from "../../engine/skill-error.js";
import { commitMessage } from "./branch.js";
import type { Child, Crew } from "./crew.js";
import type { Job } from "./job.js";
import { type Plan, type PlanTask, wavesOf } from "./plan.js";
import { craftRequest, fixRequest, resolveRequest } from "./prompts.js";
import { DEVELOPMENT, VERIFICATION } from "./roles.js";
import type { Verdict } from "./verdict.js";

const MAX_FIXES = 2;

interface Crafted {
  branch: string;
  commit: string;
}

function resultOf<Result>({ name, taskId, state, result, message }: Child<Result>): Result {
  if (result) return result;
  throw new SkillError(`The child task "${name}" (${taskId}) ended as ${state}. ${message}`.trim());
}

/**
 * Carries a plan out. Its state comes from the results of steps alone, taken in the plan's order and never in the
 * order in which children end, so a replay arrives at the same commits and starts no finished child again.
 */
export class Build {
  /** All the work that has been merged so far. */
  head: string;
  /** The GATE's word on `head`. */
  verdict: Verdict | undefined;
  fixes = 0;
  readonly children: Pick<Child<unknown>, "name" | "taskId" | "state">[] = [];
  /** The branches of children, which `head` makes needless. */
  readonly merged: Crafted[] = [];

  constructor(
    private readonly job: Job,
    private readonly crew: Crew,
    private readonly request: string,
    readonly plan: Plan,
    private readonly base: string,
  ) {
    this.head = base;
  }

  /** A child's failure ends the plan, but only once the others of its wave are merged. */
  async craft(): Promise<void> {
    for (const wave of wavesOf(this.plan.tasks)) {
      const ended = await Promise.all(
        wave.map(async (task) => ({
          task,
          child: await this.#develop(`craft:${task.id}`, craftRequest(this.request, this.plan, task), this.head),
        })),
      );
      for (const { child } of ended) this.#note(child);
      for (const { task, child } of ended) if (child.result) await this.#merge(task, child.result);
      for (const { child } of ended) resultOf(child);
    }
  }

  /** BLOCKED is not sent for a fix, since it says nothing of what to change. */
  async review(): Promise<void> {
    for (;;) {
      const data = { branch: this.head, base: this.base, criteria: this.plan.criteria };
      const gate = await this.crew.run<Verdict>(`verify:${this.fixes + 1}`, VERIFICATION, this.request, data);
      const { verdict, summary, criteria, checks } = resultOf(this.#note(gate));
      this.verdict = { verdict, summary, criteria, checks };
      if (verdict !== "NOT_APPROVED" || this.fixes === MAX_FIXES) return;
      this.fixes += 1;
      const fixer = await this.#develop(`fix:${this.fixes}`, fixRequest(this.request, this.verdict), this.head);
      const fix = resultOf(this.#note(fixer));
      this.#advance(fix.commit, fix);
    }
  }

  async #merge(task: PlanTask, work: Crafted): Promise<void> {
    const { ctx, workspace } = this.job;
    const { repository } = workspace;
    const sides: [string, string] = [this.head, work.commit];
    const title = `Merge: ${task.title}`;
    const attempt = await ctx.step(`merge:${task.id}`, async () => {
      if ((await repository.mergeBase(...sides)) === this.head) return { commit: work.commit };
      const { tree, clean, conflicts } = await repository.merge(...sides);
      const commit = await repository.commit(tree, sides, commitMessage(this.job, title, task.scope));
      return clean ? { commit } : { commit, conflicts };
    });
    if (!attempt.conflicts) return this.#advance(attempt.commit, work);

    // Where one side deleted a file, leaving things as they are is a fair resolution.
    const request = resolveRequest(this.request, task, attempt.conflicts);
    const resolution = resultOf(this.#note(await this.#develop(`resolve:${task.id}`, request, attempt.commit, true)));
    const commit = await ctx.step(`resolved:${task.id}`, async () => {
      const left = await repository.unresolved(resolution.commit, ...sides);
      if (left.length > 0)
        throw new SkillError(`The task "${task.id}" still has merge conflicts in ${left.join(", ")}.`);
      const note = `Conflicts were resolved in ${attempt.conflicts.join(", ")}.`;
      // Made anew from the two sides, so that no commit with conflict markers is on the branch.
      return repository.commit(`${resolution.commit}^{tree}`, sides, commitMessage(this.job, title, note));
    });
    this.#advance(commit, work, resolution);
  }

  /** The GATE's task runs the checks, on the whole. */
  #develop(name: string, request: string, base: string, allowEmpty = false): Promise<Child<Crafted>> {
    return this.crew.run(name, DEVELOPMENT, request, { base, allowEmpty, skipChecks: true });
  }

  #note<Result>(child: Child<Result>): Child<Result> {
    this.children.push({ name: child.name, taskId: child.taskId, state: child.state });
    return child;
  }

  #advance(commit: string, ...merged: Crafted[]): void {
    this.head = commit;
    this.verdict = undefined;
    this.merged.push(...merged);
  }
}
