// The commit that a task starts from, and how its work reaches the caller: a branch, its diff, and a pull request.

import { SkillError } from "../../agents/skill.js";
import type { Metadata } from "../../protocol/types.js";
import {
  type Assignment,
  BRANCH_STEP,
  type ContextBranch,
  contextStart,
  findCommit,
  headlineOf,
  obtain,
  ownBranch,
  type Start,
} from "./assignment.js";
import type { Account } from "./forge/description.js";
import { fetchStart, publish, publishUnfinished } from "./forge/publish.js";
import { patchBetween } from "./git.js";
import { wordsOf } from "./request.js";

export function findStart(assignment: Assignment): Promise<Start> {
  if (assignment.workspace.remote) return fetchStart(assignment);
  return assignment.ctx.step("start", async () => {
    const named = assignment.task.data?.base;
    const start = named === undefined ? await contextStart(assignment) : undefined;
    if (start) return start;
    const commit = await findCommit(assignment, named);
    return { commit, base: commit };
  });
}

/** Puts the commit on the context's branch, or on a new one if that is checked out or has moved meanwhile. */
export function saveBranch(assignment: Assignment, start: Start, commit: string): Promise<ContextBranch> {
  const { ctx, workspace } = assignment;
  const { repository } = workspace;
  const fresh = ownBranch(assignment);
  const save = async (): Promise<ContextBranch> => {
    const { branch, base } = start;
    try {
      if (branch && (await repository.moveBranch(branch, start.commit, commit))) return { branch, base };
      if (await repository.moveBranch(fresh, undefined, commit)) return { branch: fresh, base };
      throw new Error(`${fresh} exists already.`);
    } catch (cause) {
      throw new SkillError(`The work is in commit ${commit}, but got no branch. ${(cause as Error).message}`, {
        cause,
      });
    }
  };
  // Nobody else works in Errand's own clone. The push sees to what people have done on the forge.
  const saveInClone = async (): Promise<ContextBranch> => {
    const { branch = fresh, commit: _, ...known } = start;
    await obtain(assignment, commit);
    await repository.git(["update-ref", `refs/heads/${branch}`, commit]);
    const title = start.title ?? headlineOf(wordsOf(assignment.task));
    return { ...known, branch, title, ...(commit !== start.base && { unpushed: commit }) };
  };
  // A retry gets further than what its task saved before it failed.
  return ctx.step(BRANCH_STEP, workspace.remote ? saveInClone : save, { id: commit });
}

/** Sends the two artifacts of a task that made a branch: `result` and `diff`. */
export function report(
  assignment: Assignment,
  { branch, base }: ContextBranch,
  commit: string,
  details: object,
): Promise<void> {
  const { ctx, workspace } = assignment;
  const send = async (): Promise<void> => {
    const { repository } = workspace;
    await obtain(assignment, commit, base);
    const files = await repository.changedFiles(base, commit);
    const { text, truncated } = await patchBetween(repository, base, commit);
    const data = { workspaceId: workspace.name, branch, base, commit, files, diffTruncated: truncated, ...details };
    await ctx.artifact({ artifactId: "result", name: "result", parts: [{ data }] }, { lastChunk: true });
    await ctx.artifact(
      { artifactId: "diff", name: "diff", parts: [{ text, mediaType: "text/x-diff" }] },
      { lastChunk: true },
    );
  };
  return ctx.step("report", send, { id: JSON.stringify([commit, details]) });
}

const pushes = ({ workspace, task }: Assignment): boolean =>
  workspace.remote?.push === true && task.data?.push !== false;

const placeOf = ({ workspace }: Assignment, branch: string): string =>
  `on the branch ${branch}${workspace.remote ? ", which has not been pushed" : ""}`;

interface Delivery {
  account: Account;
  /** For the `result` artifact. */
  details: object;
  /** Commits that went into the work in another form. */
  needless?: string[];
}

/** Pushes finished work if the workspace does, and reports it. Gives a sentence on where it is, and the task's metadata. */
export async function deliver(
  assignment: Assignment,
  saved: ContextBranch,
  commit: string,
  { account, details, needless = [] }: Delivery,
): Promise<{ where: string; metadata: Metadata }> {
  if (!pushes(assignment) || commit === saved.base) {
    await report(assignment, saved, commit, details);
    const where = pushes(assignment)
      ? "There is nothing to push."
      : `The work is ${placeOf(assignment, saved.branch)}.`;
    return { where, metadata: { branch: saved.branch } };
  }
  const published = await publish(assignment, saved, commit, account, needless).catch(async (cause: unknown) => {
    if (!(cause instanceof SkillError)) throw cause;
    await report(assignment, saved, commit, details);
    const message = `${cause.message}\nThe work is kept. Once that is put right, retry this task.`;
    throw new SkillError(message, { metadata: cause.metadata, cause });
  });
  const { branch, pullRequest } = published;
  await report(assignment, published, commit, { ...details, pullRequest });
  const moved = branch === saved.branch ? "" : `, since ${saved.branch} was closed or changed meanwhile`;
  const merged = published.pushed === commit ? "" : " That also has new commits of others, which were not checked.";
  return {
    where: `The work is on the branch ${branch}${moved}.${merged}${pullRequest ? ` Its pull request is <${pullRequest.url}>.` : ""}`,
    metadata: { branch, ...(pullRequest && { pullRequest: pullRequest.url }) },
  };
}

/** The failure of a task that leaves some `work`, such as "Its unfinished work", with word of where that is. */
export async function failureWith(
  assignment: Assignment,
  cause: SkillError,
  work: string,
  saved: ContextBranch,
  commit: string,
): Promise<SkillError> {
  let { branch } = saved;
  let place = `${placeOf(assignment, branch)}.`;
  try {
    if (pushes(assignment)) {
      branch = await publishUnfinished(assignment, saved, commit);
      place = `on the branch ${branch}.`;
    }
  } catch (error) {
    if (!(error instanceof SkillError)) throw error;
    place += ` ${error.message}`;
  }
  return new SkillError(`${cause.message}\n${work} is ${place}`, { metadata: { branch }, cause });
}
