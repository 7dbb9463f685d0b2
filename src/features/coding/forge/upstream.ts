// The forge as a task sees it: the steps that call it, and the commits that its names stand for.

import ms from "ms";
import { SkillError, type Stored } from "../../../agents/skill.js";
import { type Assignment, remoteOf } from "../assignment.js";
import { refuse } from "../request.js";
import { ForgeUnavailable } from "./api.js";
import { type Clone, type RemoteRefs, refOf } from "./clone.js";

const isCommitId = (name: string): boolean => /^[0-9a-f]{40}$/.test(name);

/** Before the work, a caller would rather hear of a forge that is down. After it, there is something to lose. */
const RETRIES = {
  "a minute": { attempts: 7, delay: "1s" },
  "a day": { attempts: 300, delay: "1s", maxDelay: "5m" },
};
const MAX_RATE_LIMITS = 24;
const ATTEMPT_TIMEOUT = "10m";

/** A durable step that calls the forge. It outlasts an outage and sleeps through a rate limit, so `work` must be safe to repeat. */
export async function forgeStep<T>(
  { ctx }: Assignment,
  name: string,
  { patience, id }: { patience: keyof typeof RETRIES; id?: string },
  work: (signal: AbortSignal) => Promise<T>,
): Promise<Stored<T>> {
  for (let limits = 0; ; limits++) {
    const attempt = async ({ signal }: { signal: AbortSignal }): Promise<{ value?: T; waitMs?: number }> => {
      try {
        return { value: await work(signal) };
      } catch (error) {
        if (error instanceof ForgeUnavailable && error.waitMs !== undefined && limits < MAX_RATE_LIMITS)
          return { waitMs: error.waitMs };
        if (error instanceof ForgeUnavailable) ctx.log.warn(`The forge is unavailable. ${error.message}`);
        throw error;
      }
    };
    const options = { id, retry: RETRIES[patience], timeout: ATTEMPT_TIMEOUT };
    const { value, waitMs } = (await ctx.step(name, attempt, options).catch((cause: Error) => {
      if (!["ForgeUnavailable", "TimeoutError"].includes(cause.name)) throw cause;
      throw new SkillError(`The forge has been unavailable for ${patience}. ${cause.message}`, { cause });
    })) as { value: Stored<T>; waitMs?: number };
    if (waitMs === undefined) return value;
    ctx.progress(`Waiting ${ms(waitMs)} for the forge's rate limit`);
    await ctx.sleep(waitMs);
  }
}

/** The step with which a task begins. A plan's children start from a commit's id, and their plan has work to lose. */
export function fetchStep<T>(assignment: Assignment, work: (signal: AbortSignal) => Promise<T>): Promise<Stored<T>> {
  const patience = isCommitId(assignment.task.data?.base ?? "") ? "a day" : "a minute";
  return forgeStep(assignment, "fetch", { patience }, work);
}

/** A name that a caller or the settings gave, and the commit that it has on the forge now. */
export interface Revision {
  commit: string;
  /** The name, if it is that of one of the forge's branches. */
  branch?: string;
}

/** The forge's refs, with its base fetched. */
export class Upstream {
  private constructor(
    private readonly assignment: Assignment,
    private readonly clone: Clone,
    private readonly signal: AbortSignal,
    readonly refs: RemoteRefs,
  ) {}

  static async fetch(assignment: Assignment, signal: AbortSignal, ...further: string[]): Promise<Upstream> {
    const { clone, push } = remoteOf(assignment);
    const upstream = new Upstream(assignment, clone, signal, await clone.refs(signal, ...further));
    const base = refOf(upstream.refs, assignment.workspace.base ?? "HEAD");
    if (base) await clone.fetchBase(base.id, signal);
    if (push) await clone.prune(signal);
    return upstream;
  }

  /** The commit at the end of one of the forge's branches. */
  async tip(branch: string): Promise<string | undefined> {
    const id = this.refs.ids.get(`refs/heads/${branch}`);
    if (id) await this.clone.obtain(id, this.signal);
    return id;
  }

  /** A caller's name is only looked up here. Git is given the id that it stands for. */
  async find(name: string): Promise<Revision | undefined> {
    const ref = refOf(this.refs, name);
    if (ref) await this.clone.obtain(ref.id, this.signal);
    else if (isCommitId(name)) {
      await this.clone.obtain(name, this.signal).catch((error: unknown) => {
        if (!(error instanceof SkillError)) throw error;
      });
    } else if (!/^(errand\/|[0-9a-f]{7,}$)/.test(name)) return undefined;
    const commit = await this.clone.repository.resolve(ref?.id ?? name);
    return commit === undefined ? undefined : { commit, branch: ref?.branch };
  }

  /** What the caller named, or else the workspace's base. */
  async require(named: string | undefined): Promise<Revision> {
    const { name, base } = this.assignment.workspace;
    const wanted = named ?? base ?? "HEAD";
    const found = await this.find(wanted);
    if (found) return found;
    if (this.refs.ids.size === 0) throw refuse(`The workspace "${name}" has no commit yet. Push a first one.`);
    if (wanted === "HEAD") throw refuse(`The repository of "${name}" has no default branch. Set the workspace's base.`);
    throw refuse(`The workspace "${name}" has no branch, tag or commit "${wanted}".`);
  }

  /** The branch that work is proposed for, if it does not begin from one. */
  get usualTarget(): string | undefined {
    return refOf(this.refs, this.assignment.workspace.base ?? "HEAD")?.branch ?? this.refs.defaultBranch;
  }
}
