// Finds the commits that a review is of.

import { SkillError } from "../../agents/skill.js";
import {
  type Assignment,
  contextStart,
  findCommit,
  makeCommit,
  REVIEWED_STEP,
  type Reviewed,
  remoteOf,
  type Start,
} from "./assignment.js";
import { branchOnForge } from "./forge/publish.js";
import { fetchStep, Upstream } from "./forge/upstream.js";
import { snapshot, withPatch } from "./git.js";
import { type Mentions, mentionsIn, type NamedPullRequest } from "./mentions.js";
import { leadOf, patchOf, refuse, wordsOf } from "./request.js";
import { pathspecsAgainst } from "./sandbox/private-paths.js";

/** The commit to judge, and the one that it is a change to. */
export interface Subject {
  commit: string;
  base: string;
  /** The branch that was named. */
  branch?: string;
  pullRequest?: { number: number; url?: string; title?: string; body?: string; fromFork: boolean };
  /** Why there is nothing to judge. */
  missing?: string;
}

const BODY_CHARACTERS = 4000;

/** Where commits are looked for: in the user's repository as it is, or on the forge. */
interface Source {
  /** Refuses a name that it does not have. Without one, it gives the workspace's base. */
  require(name: string | undefined): Promise<string>;
  findBranch(name: string): Promise<string | undefined>;
  contextBranch(): Promise<Start | undefined>;
  pullRequest(named: NamedPullRequest, base: string): Promise<Subject | undefined>;
}

function localSource(assignment: Assignment): Source {
  const { workspace } = assignment;
  const { repository, name } = workspace;
  return {
    require: (wanted) => findCommit(assignment, wanted),
    // Git would read more than a name into some words.
    findBranch: async (wanted) =>
      /[~^@{\\\p{Cc}]/u.test(wanted)
        ? undefined
        : ((await repository.resolve(`refs/heads/${wanted}`)) ??
          (await repository.resolve(`refs/remotes/${wanted}`)) ??
          repository.resolve(`refs/remotes/origin/${wanted}`)),
    contextBranch: () => contextStart(assignment),
    async pullRequest({ number, sure }, base) {
      if (!sure) return undefined;
      const missing = `The workspace "${name}" has no url, so pull request ${number} cannot be fetched. Name its branch, or send its diff.`;
      return { commit: base, base, missing };
    },
  };
}

async function fetchPullRequest(
  assignment: Assignment,
  upstream: Upstream,
  { number, host, repository }: NamedPullRequest,
  usualBase: string,
  signal: AbortSignal,
): Promise<Subject> {
  const { workspace, task } = assignment;
  const { forge, address } = remoteOf(assignment);
  const elsewhere = (): SkillError =>
    refuse(`That pull request is not in ${address.url}, the repository of the workspace "${workspace.name}".`);
  if (repository && repository.toLowerCase() !== address.name.toLowerCase()) throw elsewhere();
  const found = await forge?.get(number, signal);
  const hosts = [address.host, URL.parse(found?.url ?? "")?.hostname];
  if (host && !hosts.some((own) => own?.toLowerCase() === host.toLowerCase())) throw elsewhere();
  const isOpen = found?.state === "open";
  // Both forges keep a fork's commits under this ref. It follows a push only after a while.
  const commit =
    (isOpen && !found.fromFork && (await upstream.tip(found.branch))) ||
    (await upstream.find(`refs/pull/${number}/head`))?.commit;
  if (!commit) throw refuse(`The repository ${address.url} has no pull request ${number}.`);
  const own = found && task.data?.base === undefined && (await upstream.find(isOpen ? found.target : found.base));
  const against = own ? own.commit : usualBase;
  // Not by what the API says: Gitea lets any reader open a pull request without a fork of their own.
  const isOnBranch = [...upstream.refs.ids].some(([ref, id]) => id === commit && ref.startsWith("refs/heads/"));
  const fromFork = !isOnBranch && found?.state !== "merged";
  const { url, title, body } = found ?? {};
  return {
    commit,
    base: (await workspace.repository.mergeBase(against, commit)) ?? against,
    pullRequest: { number, url, title, body: body?.slice(0, BODY_CHARACTERS).toWellFormed(), fromFork },
  };
}

async function remoteSource(assignment: Assignment, signal: AbortSignal, number: number | undefined): Promise<Source> {
  const upstream = await Upstream.fetch(
    assignment,
    signal,
    ...(number === undefined ? [] : [`refs/pull/${number}/head`]),
  );
  return {
    require: async (name) => (await upstream.require(name)).commit,
    findBranch: async (name) => (await upstream.find(name))?.commit,
    contextBranch: () => branchOnForge(assignment, upstream, signal),
    pullRequest: (named, base) => fetchPullRequest(assignment, upstream, named, base, signal),
  };
}

async function applied(assignment: Assignment, patch: string, base: string): Promise<Subject> {
  const tree = await withPatch(assignment.workspace.repository, base, patch).catch((error: unknown) => {
    throw error instanceof SkillError ? refuse(`The diff does not apply to ${base}. ${error.message}`) : error;
  });
  return { commit: await makeCommit(assignment, tree, [base], "A patch under review"), base };
}

const noBranch = ({ workspace }: Assignment, name: string, what = "branch"): SkillError =>
  refuse(`The workspace "${workspace.name}" has no ${what} "${name}".`);

/** A commit as a change to where it left `from`. */
async function since({ workspace }: Assignment, from: string, commit: string, branch?: string): Promise<Subject> {
  return { commit, base: (await workspace.repository.mergeBase(from, commit)) ?? from, branch };
}

/** Where the request names nothing: the context's branch, or else what it last reviewed, or else the workspace. */
async function implied(assignment: Assignment, source: Source, base: string): Promise<Subject> {
  const { task, workspace, reviewed, resources } = assignment;
  const { repository } = workspace;
  const namedBase = task.data?.base;
  const own = await source.contextBranch();
  if (own)
    return namedBase === undefined ? { commit: own.commit, base: own.base } : since(assignment, base, own.commit);
  if (reviewed?.pullRequest)
    return (await source.pullRequest({ number: reviewed.pullRequest, sure: true }, base)) as Subject;
  if (reviewed?.branch) {
    const from = await source.require(namedBase ?? reviewed.base);
    return since(assignment, from, await source.require(reviewed.branch), reviewed.branch);
  }
  const head = await source.require(undefined);
  if (repository.layout.bare || workspace.base) return since(assignment, base, head);
  const tree = await snapshot(repository, pathspecsAgainst(resources.hidden, repository.layout.path));
  return since(assignment, base, await repository.commit(tree, [head], "Uncommitted changes"));
}

/** The first of these that there is: a patch, what the data names, what the text names, what is implied. */
async function choose(assignment: Assignment, source: Source, mentions: Mentions): Promise<Subject> {
  const { task, ctx, workspace } = assignment;
  const { branch, base: namedBase, pullRequest } = task.data ?? {};
  const patch = await patchOf(task, ctx);
  const textDecides = (namedBase ?? branch ?? patch) === undefined && mentions.branches.length > 0;
  const against = textDecides ? mentions.against : undefined;
  const compared = against && (await source.findBranch(against.name));
  const base = compared ?? (await source.require(namedBase));
  if (patch !== undefined) {
    if (branch !== undefined) throw refuse("Give a branch or a diff, not both.");
    if (pullRequest !== undefined) throw refuse("Give a pull request or a diff, not both.");
    return applied(assignment, patch, base);
  }
  if (branch !== undefined) return since(assignment, base, await source.require(branch), branch);
  if (mentions.pullRequest?.several) throw refuse("A verdict is on one pull request. Send a request for each.");
  const fetched = mentions.pullRequest && (await source.pullRequest(mentions.pullRequest, base));
  if (fetched) return fetched;
  for (const { name, sure } of mentions.branches) {
    const commit = await source.findBranch(name);
    if (!commit && sure) throw noBranch(assignment, name);
    // "Check the main branch" names the base, and no change.
    if (!commit || (!sure && commit === base)) continue;
    if (against?.sure && !compared) throw noBranch(assignment, against.name);
    return since(assignment, base, commit, name);
  }
  const subject = await implied(assignment, source, base);
  // A slip in a branch's name must not get other code approved.
  const name = mentions.branchOrFolder;
  if (!name || (await workspace.repository.hasPath(subject.commit, name)) || (await source.findBranch(name)))
    return subject;
  throw noBranch(assignment, name, "branch or folder");
}

export async function findSubject(assignment: Assignment): Promise<Subject> {
  const { task, ctx, workspace, reviewed } = assignment;
  const words = wordsOf(task);
  const lead = leadOf(words);
  const mentions = mentionsIn(lead);
  if (task.data?.pullRequest !== undefined) mentions.pullRequest = { number: task.data.pullRequest, sure: true };

  async function find(source: Source): Promise<Subject> {
    const subject = await choose(assignment, source, mentions);
    const hasCriteria = task.data?.criteria !== undefined || lead !== words;
    const isAboutChange = mentions.change || subject.pullRequest || (subject.branch && !hasCriteria);
    if (subject.missing || !isAboutChange) return subject;
    if ((await workspace.repository.changedFiles(subject.base, subject.commit)).length > 0) return subject;
    const named = subject.pullRequest ? `Pull request ${subject.pullRequest.number}` : subject.branch;
    const advice = `Name a branch${workspace.remote ? ' or a pull request, as in "Review pull request 12"' : ""}, or send a diff.`;
    return {
      ...subject,
      missing: `There is no change to review. ${named ? `${named} adds nothing to its base.` : advice}`,
    };
  }

  if (!workspace.remote) return ctx.step("target", () => find(localSource(assignment)));
  const number = mentions.pullRequest?.number ?? reviewed?.pullRequest;
  const subject = await fetchStep(assignment, async (signal) => find(await remoteSource(assignment, signal, number)));
  const named: Reviewed = { pullRequest: subject.pullRequest?.number, branch: subject.branch, base: subject.base };
  if (named.pullRequest ?? named.branch) await ctx.step(REVIEWED_STEP, () => named);
  return subject;
}
