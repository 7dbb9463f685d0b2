// Where a task works, the commits that it finds and makes there, and what it leaves for the next task of its context.

import { type SkillContext, SkillError } from "../../agents/skill.js";
import type { AgentRole } from "../../protocol/routa.js";
import { ForgeUnavailable } from "./forge/api.js";
import type { Remote } from "./forge/remote.js";
import type { Provider } from "./providers.js";
import { type CodingTask, refuse } from "./request.js";
import type { Resources, Workspace } from "./resources.js";

/** One task, and where it is done. */
export interface Assignment {
  resources: Resources;
  task: CodingTask;
  ctx: SkillContext;
  workspace: Workspace;
  /** The provider that the caller chose, now or earlier in the context. */
  provider: string | undefined;
  /** The branch that an earlier task of the context made, and the commit that it began from. */
  earlier: ContextBranch | undefined;
  reviewed: Reviewed | undefined;
}

export interface ContextBranch {
  branch: string;
  base: string;
  /** The forge's branch that the work is proposed for. This and the rest are only in a workspace from a URL. */
  target?: string | undefined;
  /** The branch's commit on the forge, when that was last seen. */
  pushed?: string | undefined;
  /** Its commit here, if the forge does not have that yet. */
  unpushed?: string | undefined;
  pullRequest?: { number: number; url: string } | undefined;
  /** From the request that began it, since the one that gets it a pull request may only say "Go on". */
  title?: string | undefined;
}

/** What the context's latest review on a forge was of. */
export interface Reviewed {
  pullRequest?: number | undefined;
  branch?: string | undefined;
  /** The commit that the branch was compared with. */
  base: string;
}

interface Session {
  workspaceId: string;
  provider?: string;
  earlier?: ContextBranch;
  reviewed?: Reviewed;
}

// A context's state is the result of these steps in its latest task, so it needs no table of its own.
const SESSION_STEP = "session";
export const BRANCH_STEP = "branch";
export const REVIEWED_STEP = "reviewed";

/** Enough to see past tasks that were refused or canceled before their first step. */
const TURNS_READ = 10;
const HEADLINE_CHARACTERS = 72;

async function lastSession(ctx: SkillContext): Promise<Session | undefined> {
  for (const { steps } of (await ctx.history({ limit: TURNS_READ })).toReversed()) {
    const resultOf = (name: string): unknown => steps.findLast((step) => step.name === name)?.result;
    const session = resultOf(SESSION_STEP) as Session | undefined;
    if (!session) continue;
    const earlier = (resultOf(BRANCH_STEP) as ContextBranch | undefined) ?? session.earlier;
    return { ...session, earlier, reviewed: (resultOf(REVIEWED_STEP) as Reviewed | undefined) ?? session.reviewed };
  }
  return undefined;
}

function find<T>(what: string, known: ReadonlyMap<string, T>, name: unknown): T {
  const found = known.get(name as string);
  if (found) return found;
  throw refuse(`There is no ${what} ${JSON.stringify(name)}. Choose one of: ${[...known.keys()].join(", ")}.`);
}

const first = (known: ReadonlyMap<string, unknown>): string | undefined => known.keys().next().value;

export async function openAssignment(resources: Resources, task: CodingTask, ctx: SkillContext): Promise<Assignment> {
  const { workspaceId, provider, earlier, reviewed } = await ctx.step(SESSION_STEP, async (): Promise<Session> => {
    const before = await lastSession(ctx);
    const usual = resources.workspaces.has("default") ? "default" : first(resources.workspaces);
    const asked = task.data?.workspaceId ?? task.metadata.workspaceId ?? before?.workspaceId ?? usual;
    const { name } = find("workspace", resources.workspaces, asked);
    if (before && before.workspaceId !== name) {
      throw refuse(`This context works in "${before.workspaceId}". Start a new context for "${name}".`);
    }
    const chosen = task.data?.provider ?? task.metadata.provider ?? before?.provider;
    const provider = chosen === undefined ? undefined : find("provider", resources.providers, chosen).name;
    return { workspaceId: name, provider, earlier: before?.earlier, reviewed: before?.reviewed };
  });
  const workspace = find("workspace", resources.workspaces, workspaceId);
  return { resources, task, ctx, provider, earlier, reviewed, workspace };
}

export function providerFor({ resources, provider }: Assignment, role: AgentRole): Provider {
  return find("provider", resources.providers, provider ?? resources.config.roles[role] ?? first(resources.providers));
}

/** The commit that the caller named, or else the workspace's base. */
export async function findCommit({ workspace }: Assignment, name: string | undefined): Promise<string> {
  const wanted = name ?? workspace.base ?? "HEAD";
  const commit = await workspace.repository.resolve(wanted);
  if (commit) return commit;
  if (wanted === "HEAD") throw refuse(`The workspace "${workspace.name}" has no commit yet. Make a first one.`);
  throw refuse(`The workspace "${workspace.name}" has no branch, tag or commit "${wanted}".`);
}

/** Where a task's work begins. */
export interface Start extends Omit<ContextBranch, "branch"> {
  commit: string;
  /** What the diff is taken against: where the context's first task began. */
  base: string;
  /** The context's branch, which is at `commit`. */
  branch?: string;
}

/** The context's branch as it is now, with any commits that people have added. Undefined once it is deleted. */
export async function contextStart({ earlier, workspace }: Assignment): Promise<Start | undefined> {
  const commit = earlier && (await workspace.repository.resolve(`refs/heads/${earlier.branch}`));
  return commit ? { ...earlier, commit } : undefined;
}

/** Only for a workspace from a URL. */
export const remoteOf = ({ workspace }: Assignment): Remote => workspace.remote as Remote;

/** For work that no branch of the context can take. */
export const ownBranch = ({ task }: Assignment): string => `errand/${task.id}`;

/** Leaves news of the branch for the context's next task. */
export function recordBranch({ ctx }: Assignment, branch: ContextBranch): Promise<ContextBranch> {
  return ctx.step(BRANCH_STEP, () => branch, { id: JSON.stringify(branch) });
}

/** A step calls this before it uses commits of an earlier one, which may have run on a node with another clone. */
export async function obtain({ workspace, ctx }: Assignment, ...commits: string[]): Promise<void> {
  try {
    for (const commit of commits) await workspace.remote?.clone.obtain(commit, ctx.signal);
  } catch (cause) {
    if (!(cause instanceof ForgeUnavailable)) throw cause;
    throw new SkillError(`The forge is unavailable. Retry this task once it is back. ${cause.message}`, { cause });
  }
}

/** A commit that any node can obtain. */
export async function makeCommit(
  { workspace, task, ctx }: Assignment,
  tree: string,
  parents: string[],
  message: string,
): Promise<string> {
  const commit = await workspace.repository.commit(tree, parents, message);
  await workspace.remote?.clone.keep(commit, parents, task.id, ctx.signal);
  return commit;
}

/** For a commit's subject or a pull request's title. */
export function headlineOf(request: string): string {
  const line = request.split("\n", 1)[0]?.trim() ?? "";
  return line.length > HEADLINE_CHARACTERS ? `${line.slice(0, HEADLINE_CHARACTERS - 3)}...` : line;
}

export function commitMessage({ task }: Assignment, request: string, summary: string): string {
  return `${headlineOf(request)}\n\n${summary}\n\nErrand-Task: ${task.id}`;
}
