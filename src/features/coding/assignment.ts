// Where a task works, the commit that it starts from, and the branch that it leaves for the next task of its context.

import { type SkillContext, SkillError } from "../../agents/skill.js";
import type { AgentRole } from "../../protocol/routa.js";
import { patchBetween } from "./git.js";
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
}

export interface ContextBranch {
  branch: string;
  base: string;
}

interface Session {
  workspaceId: string;
  provider?: string;
  earlier?: ContextBranch;
}

// A context's state is the result of these two steps in its latest task, so it needs no table of its own.
const SESSION_STEP = "session";
const BRANCH_STEP = "branch";

/** Enough to see past tasks that were refused or canceled before their first step. */
const TURNS_READ = 10;
const SUBJECT_CHARACTERS = 72;

async function lastSession(ctx: SkillContext): Promise<Session | undefined> {
  for (const { steps } of (await ctx.history({ limit: TURNS_READ })).toReversed()) {
    const resultOf = (name: string): unknown => steps.findLast((step) => step.name === name)?.result;
    const session = resultOf(SESSION_STEP) as Session | undefined;
    if (session)
      return { ...session, earlier: (resultOf(BRANCH_STEP) as ContextBranch | undefined) ?? session.earlier };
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
  const { workspaceId, provider, earlier } = await ctx.step(SESSION_STEP, async (): Promise<Session> => {
    const before = await lastSession(ctx);
    const usual = resources.workspaces.has("default") ? "default" : first(resources.workspaces);
    const asked = task.data?.workspaceId ?? task.metadata.workspaceId ?? before?.workspaceId ?? usual;
    const { name } = find("workspace", resources.workspaces, asked);
    if (before && before.workspaceId !== name) {
      throw refuse(`This context works in "${before.workspaceId}". Start a new context for "${name}".`);
    }
    const chosen = task.data?.provider ?? task.metadata.provider ?? before?.provider;
    const provider = chosen === undefined ? undefined : find("provider", resources.providers, chosen).name;
    return { workspaceId: name, provider, earlier: before?.earlier };
  });
  return { resources, task, ctx, provider, earlier, workspace: find("workspace", resources.workspaces, workspaceId) };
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
export interface Start {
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

export function findStart(assignment: Assignment): Promise<Start> {
  return assignment.ctx.step("start", async () => {
    const named = assignment.task.data?.base;
    const start = named === undefined ? await contextStart(assignment) : undefined;
    if (start) return start;
    const commit = await findCommit(assignment, named);
    return { commit, base: commit };
  });
}

/** Puts the commit on the context's branch, or on a new one if that is checked out or has moved meanwhile. */
export function saveBranch({ ctx, task, workspace }: Assignment, start: Start, commit: string): Promise<ContextBranch> {
  const save = async (): Promise<ContextBranch> => {
    const { repository } = workspace;
    const { branch, base } = start;
    const fresh = `errand/${task.id}`;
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
  // A retry gets further than what its task saved before it failed.
  return ctx.step(BRANCH_STEP, save, { id: commit });
}

/** Sends the two artifacts of a task that made a branch: `result` and `diff`. */
export function report(
  { ctx, workspace }: Assignment,
  { branch, base }: ContextBranch,
  commit: string,
  details: object,
): Promise<void> {
  const send = async (): Promise<void> => {
    const { repository } = workspace;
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

export function commitMessage({ task }: Assignment, request: string, summary: string): string {
  const line = request.split("\n", 1)[0]?.trim() ?? "";
  const subject = line.length > SUBJECT_CHARACTERS ? `${line.slice(0, SUBJECT_CHARACTERS - 3)}...` : line;
  return `${subject}\n\n${summary}\n\nErrand-Task: ${task.id}`;
}
