import { SkillError, type SkillResult } from "../../../agents/skill.js";
import { DEVELOPMENT, VERIFICATION } from "../../../protocol/routa.js";
import { type Assignment, type ContextBranch, commitMessage, makeCommit, obtain, type Start } from "../assignment.js";
import { ChildTasks, type EndedChild } from "../children.js";
import { deliver, failureWith, findStart, report, saveBranch } from "../delivery.js";
import { agreeOnPlan, type Plan, type PlanTask, readyIn } from "../plan.js";
import { list, paragraphs, section } from "../prompts.js";
import { requireWords } from "../request.js";
import { describeFinding, type Verdict } from "../verdict.js";
import { describeCheck } from "../worktree.js";

// The requests below go to child tasks. The first line of each becomes a commit's subject.

function craftRequest(request: string, plan: Plan, { title, scope, done }: PlanTask): string {
  return paragraphs(
    title,
    scope,
    section("Done when", list(done)),
    section("The larger work, of which others do the rest", paragraphs(request, plan.summary)),
  );
}

function resolveRequest(request: string, { title, scope }: PlanTask, conflicts: string[]): string {
  return paragraphs(
    `Resolve the merge conflicts of: ${title}`,
    "This task was merged with others that ran beside it. Keep what both sides meant, and leave no conflict marker.",
    "In git, the others' side is `HEAD^1` and this task's is `HEAD^2`. A binary file has no markers, and holds the first.",
    section("Files in conflict", list(conflicts)),
    section("The task", scope),
    section("The larger work", request),
  );
}

function fixRequest(request: string, { summary, criteria, findings = [], checks }: Verdict): string {
  const unmet = criteria
    .filter(({ met }) => met === false)
    .map(({ criterion, evidence }) => `${criterion}: ${evidence}`);
  return paragraphs(
    "Fix what the review found",
    summary,
    section("Criteria that are not met", list(unmet)),
    section("Findings", list(findings.map(describeFinding))),
    section("Checks that fail", paragraphs(...checks.filter((check) => !check.passed).map(describeCheck))),
    section("The work under review", request),
  );
}

const MAX_FIXES = 2;

interface ChildBranch {
  branch: string;
  commit: string;
}

interface StartedTask {
  task: PlanTask;
  child: Promise<EndedChild<ChildBranch>>;
  /** Gives the task's id once the child has ended or been refused. */
  over: Promise<string>;
}

/**
 * Carries a plan out. Its state comes from the results of steps alone, and the order in which children ended is one
 * of those, so a replay arrives at the same commits and starts no finished child again.
 */
class Build {
  /** All the work that has been merged so far. */
  head: string;
  /** The GATE's word on `head`. */
  verdict: Verdict | undefined;
  fixes = 0;
  readonly children: Pick<EndedChild<unknown>, "name" | "taskId" | "state">[] = [];
  /** The branches of children, which `head` makes needless. */
  readonly merged: ChildBranch[] = [];

  constructor(
    private readonly assignment: Assignment,
    private readonly childTasks: ChildTasks,
    private readonly request: string,
    readonly plan: Plan,
    private readonly base: string,
  ) {
    this.head = base;
  }

  /** A task starts once its dependencies are merged. After a failure none does, but those begun are still merged. */
  async craft(): Promise<void> {
    const running = new Map<string, StartedTask>();
    const done = new Set<string>();
    let failure: SkillError | undefined;
    for (;;) {
      for (const task of failure ? [] : readyIn(this.plan.tasks, done)) {
        if (!running.has(task.id)) running.set(task.id, this.#begin(task));
      }
      if (running.size === 0) break;
      const id = await this.assignment.ctx.step("wait", () =>
        Promise.race([...running.values()].map(({ over }) => over)),
      );
      const { task, child } = running.get(id) as StartedTask;
      running.delete(id);
      try {
        await this.#merge(task, this.#take(await child));
        done.add(id);
      } catch (error) {
        if (!(error instanceof SkillError)) throw error;
        failure ??= error;
      }
    }
    if (failure) throw failure;
  }

  /** BLOCKED is not sent for a fix, since it says nothing of what to change. */
  async review(): Promise<void> {
    for (;;) {
      const data = { branch: this.head, base: this.base, criteria: this.plan.criteria };
      const gate = await this.childTasks.run<Verdict>(`verify:${this.fixes + 1}`, VERIFICATION, this.request, data);
      const { verdict, summary, criteria, findings, checks } = this.#take(gate);
      this.verdict = { verdict, summary, criteria, findings, checks };
      if (verdict !== "NOT_APPROVED" || this.fixes === MAX_FIXES) return;
      this.fixes += 1;
      const fixer = await this.#develop(`fix:${this.fixes}`, fixRequest(this.request, this.verdict), this.head);
      const fix = this.#take(fixer);
      this.#advance(fix.commit, fix);
    }
  }

  #begin(task: PlanTask): StartedTask {
    const child = this.#develop(`craft:${task.id}`, craftRequest(this.request, this.plan, task), this.head);
    return { task, child, over: Promise.allSettled([child]).then(() => task.id) };
  }

  async #merge(task: PlanTask, work: ChildBranch): Promise<void> {
    const { ctx, workspace } = this.assignment;
    const { repository } = workspace;
    const sides: [string, string] = [this.head, work.commit];
    const title = `Merge: ${task.title}`;
    const merge = async (): Promise<{ commit: string; conflicts?: string[] }> => {
      await obtain(this.assignment, ...sides);
      if ((await repository.mergeBase(...sides)) === this.head) return { commit: work.commit };
      const { tree, clean, conflicts } = await repository.merge(...sides);
      const commit = await makeCommit(this.assignment, tree, sides, commitMessage(this.assignment, title, task.scope));
      return clean ? { commit } : { commit, conflicts };
    };
    // A retry may merge the parts in another order.
    const attempt = await ctx.step(`merge:${task.id}`, merge, { id: this.head });
    const { conflicts } = attempt;
    if (!conflicts) return this.#advance(attempt.commit, work);

    // Where one side deleted a file, leaving things as they are is a fair resolution.
    const request = resolveRequest(this.request, task, conflicts);
    const resolution = this.#take(await this.#develop(`resolve:${task.id}`, request, attempt.commit, true));
    const conclude = async (): Promise<string> => {
      await obtain(this.assignment, resolution.commit);
      const left = await repository.unresolved(resolution.commit, ...sides);
      if (left.length > 0)
        throw new SkillError(`The task "${task.id}" still has merge conflicts in ${left.join(", ")}.`);
      const note = `Conflicts were resolved in ${conflicts.join(", ")}.`;
      // Made anew from the two sides, so that no commit with conflict markers is on the branch.
      return makeCommit(
        this.assignment,
        `${resolution.commit}^{tree}`,
        sides,
        commitMessage(this.assignment, title, note),
      );
    };
    const commit = await ctx.step(`resolved:${task.id}`, conclude, { id: resolution.commit });
    this.#advance(commit, work, resolution);
  }

  /** The GATE's task runs the checks on the whole, and only the whole is pushed. */
  #develop(name: string, request: string, base: string, allowEmpty = false): Promise<EndedChild<ChildBranch>> {
    const choices = { base, allowEmpty, skipChecks: true, ...(this.assignment.workspace.remote && { push: false }) };
    return this.childTasks.run(name, DEVELOPMENT, request, choices);
  }

  /** Notes a child that has ended, and gives its result or throws its failure. */
  #take<Result>({ name, taskId, state, result, message, cause }: EndedChild<Result>): Result {
    this.children.push({ name, taskId, state });
    if (result) return result;
    throw new SkillError(`The child task "${name}" (${taskId}) ended as ${state}. ${message}`.trim(), { cause });
  }

  #advance(commit: string, ...merged: ChildBranch[]): void {
    this.head = commit;
    this.verdict = undefined;
    this.merged.push(...merged);
  }
}

async function save(assignment: Assignment, start: Start, build: Build): Promise<ContextBranch> {
  const saved = await saveBranch(assignment, start, build.head);
  const prune = async (): Promise<void> => {
    for (const { branch, commit } of build.merged)
      await assignment.workspace.repository.moveBranch(branch, commit, undefined);
  };
  await assignment.ctx.step("prune", prune, { id: build.head });
  return saved;
}

const detailsOf = ({ plan, verdict, fixes, children }: Build): object => ({
  summary: plan.summary,
  ...verdict,
  fixes,
  children,
});

/** Plan, build in parallel, merge, judge, and fix. */
export async function coordinate(assignment: Assignment): Promise<SkillResult> {
  const request = requireWords(assignment.task);
  const start = await findStart(assignment);
  const plan = await agreeOnPlan(assignment, request, start.commit);
  const build = new Build(assignment, new ChildTasks(assignment), request, plan, start.commit);
  try {
    await build.craft();
    await build.review();
  } catch (error) {
    if (!(error instanceof SkillError) || build.head === start.commit) throw error;
    const saved = await save(assignment, start, build);
    await report(assignment, saved, build.head, detailsOf(build));
    throw await failureWith(assignment, error, "The work that was finished", saved, build.head);
  }
  const { verdict, summary, checks = [] } = build.verdict ?? {};
  const { where, metadata } = await deliver(assignment, await save(assignment, start, build), build.head, {
    account: { request, summary: plan.summary, plan, verdict: build.verdict, checks },
    details: detailsOf(build),
    needless: build.merged.map(({ commit }) => commit),
  });
  return { message: `${verdict}: ${summary}\n\n${where}`, metadata: { ...metadata, verdict } };
}
