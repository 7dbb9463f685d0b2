// A context's branch on the forge: where the next task takes it up, its push, and its pull request.

import { SkillError } from "../../../agents/skill.js";
import {
  type Assignment,
  type ContextBranch,
  commitMessage,
  headlineOf,
  makeCommit,
  ownBranch,
  recordBranch,
  remoteOf,
  type Start,
} from "../assignment.js";
import { refuse } from "../request.js";
import type { PullRequest } from "./api.js";
import { type Account, isReady, markOf, sectionOf, withSection } from "./description.js";
import { fetchStep, forgeStep, Upstream } from "./upstream.js";

const contains = async ({ workspace }: Assignment, tip: string, commit: string): Promise<boolean> =>
  (await workspace.repository.mergeBase(tip, commit)) === commit;

async function pullRequestOf(
  assignment: Assignment,
  { branch, target, pullRequest }: ContextBranch,
  signal: AbortSignal,
): Promise<PullRequest | undefined> {
  const { forge } = remoteOf(assignment);
  if (!forge || target === undefined) return undefined;
  const known = pullRequest && (await forge.get(pullRequest.number, signal));
  // A person may have opened another for the branch, and a cancel may have kept ours from being noted.
  return known?.state === "open" ? known : ((await forge.find(branch, target, signal)) ?? known);
}

/** The context's branch as it is now. Undefined once it has been merged, closed or deleted. */
export async function branchOnForge(
  assignment: Assignment,
  upstream: Upstream,
  signal: AbortSignal,
): Promise<Start | undefined> {
  const { earlier, ctx, workspace } = assignment;
  if (!earlier) return undefined;
  const { branch, unpushed } = earlier;
  const ended = (how: string): undefined => void ctx.progress(`${how}, so this task starts from the base`);
  const found = await pullRequestOf(assignment, earlier, signal);
  if (found && found.state !== "open") return ended(`Pull request ${found.number} was ${found.state}`);
  const tip = await upstream.tip(branch);
  // It is gone once its task has been deleted, unless this node made it.
  const isAhead = unpushed && (await upstream.find(unpushed)) && !(tip && (await contains(assignment, tip, unpushed)));
  const commit = isAhead ? unpushed : tip;
  if (!commit) return ended(`The forge has no branch ${branch}`);
  const wanted = found?.target ?? earlier.target;
  const target = wanted !== undefined && upstream.refs.ids.has(`refs/heads/${wanted}`) ? wanted : upstream.usualTarget;
  const head = target === undefined ? undefined : await upstream.tip(target);
  const fork = head && (await workspace.repository.mergeBase(head, commit));
  const base = fork ?? earlier.base;
  if (base === commit && !found) return ended(`The branch ${branch} was merged`);
  const pullRequest = found && { number: found.number, url: found.url };
  if (head && fork && !(await workspace.repository.merge(head, commit)).clean)
    ctx.progress(`The branch ${branch} has a conflict with ${target}, which you must resolve yourself`);
  return { branch, commit, base, target, pullRequest, title: earlier.title, pushed: isAhead ? earlier.pushed : tip };
}

/** The branch that the context has reviewed, on which a first change such as "Fix what you found" builds. */
async function reviewedBranch(
  assignment: Assignment,
  upstream: Upstream,
  signal: AbortSignal,
): Promise<string | undefined> {
  const { reviewed, earlier } = assignment;
  if (!reviewed || earlier) return undefined;
  const branchNamed = async (name: string | undefined): Promise<string | undefined> =>
    name && (await upstream.find(name))?.branch;
  if (reviewed.pullRequest === undefined) return branchNamed(reviewed.branch);
  const found = await remoteOf(assignment).forge?.get(reviewed.pullRequest, signal);
  if (found && found.state !== "open") return undefined;
  const branch = found && !found.fromFork && (await branchNamed(found.branch));
  if (branch) return branch;
  throw refuse(
    `This context has reviewed pull request ${reviewed.pullRequest}, but Errand knows of no branch in this repository that it comes from. Name a base to build on, or start a new context.`,
  );
}

/** Fetches, and gives where the task's work begins. */
export function fetchStart(assignment: Assignment): Promise<Start> {
  const named = assignment.task.data?.base;
  return fetchStep(assignment, async (signal): Promise<Start> => {
    const upstream = await Upstream.fetch(assignment, signal);
    const start = named === undefined ? await branchOnForge(assignment, upstream, signal) : undefined;
    if (start) return start;
    if (named !== undefined && assignment.earlier)
      assignment.ctx.progress(`This task names a base, so it starts a new branch from ${named}`);
    const from = named ?? (await reviewedBranch(assignment, upstream, signal));
    const { commit, branch: target = upstream.usualTarget } = await upstream.require(from);
    if (target === undefined && remoteOf(assignment).forge)
      throw refuse("The repository has no default branch to open a pull request for. Set the workspace's base.");
    return { commit, base: commit, target };
  });
}

/**
 * What the context's branch can take without force, after what people have done to it meanwhile. Undefined if they
 * have ended it, rewritten it, or changed the same lines.
 */
async function onTopOf(
  assignment: Assignment,
  saved: ContextBranch,
  tip: string | undefined,
  commit: string,
  signal: AbortSignal,
): Promise<string | undefined> {
  const found = await pullRequestOf(assignment, saved, signal);
  if (found && found.state !== "open") return undefined;
  if (!tip) return saved.pushed ? undefined : commit;
  // A merge would bring back what a rewrite took out.
  if (saved.pushed && !(await contains(assignment, tip, saved.pushed))) return undefined;
  if (await contains(assignment, commit, tip)) return commit;
  const { tree, clean } = await assignment.workspace.repository.merge(tip, commit);
  const message = commitMessage(assignment, `Merge ${saved.branch}`, "It had new commits on the forge.");
  return clean ? makeCommit(assignment, tree, [tip, commit], message) : undefined;
}

/** Pushes to the context's branch if that can take the commit, and else to a branch of this task's own. */
function push(
  assignment: Assignment,
  saved: ContextBranch,
  commit: string,
  { step, needless }: { step: string; needless: string[] },
): Promise<{ branch: string; tip: string }> {
  const { clone } = remoteOf(assignment);
  const fresh = ownBranch(assignment);

  async function send(upstream: Upstream, signal: AbortSignal): Promise<{ branch: string; tip: string }> {
    // An earlier attempt may have got through.
    for (const branch of new Set([saved.branch, fresh])) {
      const tip = await upstream.tip(branch);
      if (tip && (await contains(assignment, tip, commit))) return { branch, tip };
    }
    const isFresh = saved.branch === fresh;
    const before = await upstream.tip(saved.branch);
    if (isFresh && before) throw new SkillError(`The forge has another branch named ${fresh}.`);
    const joined = isFresh ? commit : await onTopOf(assignment, saved, before, commit, signal);
    const [branch, tip] = joined ? [saved.branch, joined] : [fresh, commit];
    if (branch === saved.target) throw new SkillError(`${branch} is the base, to which Errand never pushes.`);
    await clone.push(tip, branch, signal);
    return { branch, tip };
  }

  assignment.ctx.progress(`Pushing ${saved.branch}`);
  return forgeStep(assignment, step, { patience: "a day", id: commit }, async (signal) => {
    // With a base that it does not know, git would send the whole history.
    const upstream = await Upstream.fetch(assignment, signal);
    await clone.obtain(commit, signal);
    const pushed = await send(upstream, signal);
    await clone.forget(pushed.tip, saved.base, needless, signal);
    return pushed;
  });
}

/** Looks before it writes, and knows its own section by the commit. So no repeat opens or adds anything twice. */
function propose(
  assignment: Assignment,
  pushed: ContextBranch,
  commit: string,
  account: Account,
): Promise<ContextBranch["pullRequest"]> {
  const { forge } = remoteOf(assignment);
  const { branch, target } = pushed;
  if (!forge || target === undefined) return Promise.resolve(undefined);
  assignment.ctx.progress(`${pushed.pullRequest ? "Adding to" : "Opening"} the pull request`);
  return forgeStep(assignment, "pull request", { patience: "a day", id: commit }, async (signal) => {
    const section = sectionOf(commit, account);
    let found = await pullRequestOf(assignment, pushed, signal);
    const isTold = found?.body.includes(markOf(commit));
    if (found?.state === "open") {
      if (!isTold) await forge.describe(found.number, withSection(found.body, section), signal);
    } else if (!found || (!isTold && found.number === pushed.pullRequest?.number)) {
      // The context's own has ended without this commit. Any other is from before a crash, and a person has closed it.
      const title =
        (pushed.title ?? headlineOf(account.request))
          .replace(/\p{Cc}/gu, " ")
          .toWellFormed()
          .trim() || branch;
      found = await forge.open({ branch, target, title, body: section, draft: !isReady(account) }, signal);
    }
    return { number: found.number, url: found.url };
  });
}

/** Pushes finished work, and opens its pull request or adds to it. The commits in `needless` went into it in another form. */
export async function publish(
  assignment: Assignment,
  saved: ContextBranch,
  commit: string,
  account: Account,
  needless: string[],
): Promise<ContextBranch> {
  const { branch, tip } = await push(assignment, saved, commit, { step: "push", needless });
  const { base, target } = saved;
  const pushed = {
    branch,
    base,
    target,
    pushed: tip,
    ...(branch === saved.branch && { pullRequest: saved.pullRequest, title: saved.title }),
  };
  await recordBranch(assignment, pushed);
  const pullRequest = await propose(assignment, pushed, commit, account).catch((cause: unknown) => {
    if (!(cause instanceof SkillError)) throw cause;
    const message = `The work is on the branch ${branch}, but has no pull request that tells of it. ${cause.message}`;
    throw new SkillError(message, { metadata: { branch }, cause });
  });
  return pullRequest ? recordBranch(assignment, { ...pushed, pullRequest }) : pushed;
}

/** Work that failed goes to a branch of the task's own, and so into no pull request. Gives that branch. */
export async function publishUnfinished(assignment: Assignment, saved: ContextBranch, commit: string): Promise<string> {
  const own = { branch: ownBranch(assignment), base: saved.base, target: saved.target };
  const { tip } = await push(assignment, own, commit, { step: "push unfinished", needless: [] });
  if (own.branch === saved.branch) await recordBranch(assignment, { ...own, title: saved.title, pushed: tip });
  return own.branch;
}
