import type { Entry } from "../protocol/log.js";
import type { TaskState } from "../protocol/types.js";
import type { Transaction } from "./database.js";

/** Whose task it is: the agent's id and the key's. */
export interface Scope {
  agent: string;
  owner: string;
}

/** What is known of a task without reading its log. Times are milliseconds since 1970. */
export interface TaskRow extends Scope {
  id: string;
  context: string;
  skill: string;
  parent: string | null;
  state: TaskState;
  /** The number of the log's last entry. */
  seq: number;
  /** Raised whenever the task is taken from its run, which can then write nothing more. */
  epoch: number;
  /** The node that runs it. */
  node: string | null;
  crashes: number;
  /** The size of its output so far, in bytes. */
  output: number;
  /** The names of the hooks that have joined it, a space after each. */
  hooks: string;
  created: number;
  /** The time of its latest status. */
  updated: number;
  /** When its open question expires. */
  due: number | null;
}

/** Work that must commit with a task's entries. It hears only of the tasks that it has joined. */
export interface CommitHook {
  /** Stored with the task, so it never changes. */
  readonly name: string;
  /** Runs inside each commit that appends to the task. `task` is the row after the entries. */
  appended?(tx: Transaction, task: TaskRow, entries: readonly Entry[]): Promise<void>;
  /** Limits `appended` to the commit that ends the task. */
  readonly atEndOnly?: boolean;
  /** Limits `appended` to commits that leave the task without a run: ended, or parked. */
  readonly afterRunOnly?: boolean;
  /** Runs when retention deletes tasks, joined or not. */
  deleted?(tx: Transaction, taskIds: readonly string[]): Promise<void>;
}
