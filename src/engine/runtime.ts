import type { AsyncLocalStorage } from "node:async_hooks";
import type { Logger } from "pino";
import type { Limits } from "../protocol/limits.js";
import type { Database } from "../store/database.js";
import type { GroupCommit } from "../store/group-commit.js";
import type { CommitHook } from "../store/task-row.js";
import type { Feed } from "./feed.js";
import type { Frame } from "./frame.js";
import type { Runs } from "./runs.js";
import type { TaskReader } from "./task-reader.js";
import type { Handler } from "./types.js";

/** Times are milliseconds. */
export interface EngineOptions {
  timeout: number;
  inputTimeout: number;
  retention: number;
  shutdownGrace: number;
  failover: number;
  limits: Limits;
  log: Logger;
  hooks: readonly CommitHook[];
  /** Words an error that is no `SkillError`, to be stored for operators. */
  causeOf(error: unknown): string;
  handler(agent: string, skill: string): Handler | undefined;
}

/** What the parts of one engine share. */
export interface Runtime extends EngineOptions {
  /** This process's name in the rows of the tasks that it runs. */
  readonly node: string;
  readonly db: Database;
  readonly commits: GroupCommit;
  readonly feed: Feed;
  readonly tasks: TaskReader;
  readonly runs: Runs;
  /** Tells a call on `ctx` which step it stands in. */
  readonly frames: AsyncLocalStorage<Frame>;
  stopping: boolean;
  /** The grace period is over. Until then, running tasks may call children, without which they could not finish. */
  stopped: boolean;
}
