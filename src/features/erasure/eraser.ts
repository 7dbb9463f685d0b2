// Erasing an owner keeps no progress of its own. Each pass looks at what is there, so one that is cut short can be made again.
// Tasks go through engine/deletion.ts, which checks under the rows' locks that nothing holds them. Each feature deletes
// its own rows in those transactions, by its hook, and what else it has of an owner by its `erasure` field.
// test/features/erasure/deletion.slow.test.ts fails for a table that is neither cleaned nor declared free of content.

import { forgetDeletedSteps } from "../../engine/crash-report.js";
import { LOG_JOB, TASKS_AT_ONCE } from "../../engine/deletion.js";
import type { Engine } from "../../engine/engine.js";
import { CountChanges } from "../../engine/store/task-counts.js";
import { listTasks, type Position } from "../../engine/store/task-queries.js";
import type { Hold, Scope } from "../../engine/store/task-row.js";
import { CrashFiles } from "../../guard/crash-file.js";
import { isError } from "../../protocol/errors.js";
import { hasEnded } from "../../protocol/states.js";
import type { TaskState } from "../../protocol/types.js";
import type { Base, Feature, OwnerMatch } from "../feature.js";

/** Of the tasks that stay, so many are named. */
const HOLDS_NAMED = 20;

type Group = Scope & { state: TaskState; total: number };

interface TaskCount {
  tasks: number;
  unfinished: number;
}

export interface Pass {
  canceled: number;
  deleted: number;
  /** How many tasks stay, and why the first of them do. */
  held: number;
  holds: Hold[];
}

/** A key's id stands for its users too, whose ids begin with it and a colon. */
function matchOf(ids: readonly string[]): OwnerMatch {
  const prefixes = ids.filter((id) => !id.includes(":")).map((id) => `${id}:`);
  const tests = [...ids.map(() => "owner = ?"), ...prefixes.map(({ length }) => `substr(owner, 1, ${length}) = ?`)];
  return { where: `(${tests.join(" OR ")})`, values: [...ids, ...prefixes] };
}

export class Eraser {
  readonly #engine: Engine;
  readonly #features: readonly Feature[];

  constructor(
    private readonly base: Base,
    { engine, features }: { engine: Engine; features: readonly Feature[] },
  ) {
    this.#engine = engine;
    this.#features = features;
  }

  /** Removes what is left of all tasks that were deleted before the call, in the database and in files. */
  async wipe(signal?: AbortSignal): Promise<void> {
    const { config, db, jobs } = this.base;
    await jobs.finish([LOG_JOB, ...this.#features.flatMap(({ erasure }) => erasure?.jobs ?? [])], signal);
    const isGone = async (id: string): Promise<boolean> => (await this.#engine.tasks.named([id])).length === 0;
    await forgetDeletedSteps(db, isGone);
    await new CrashFiles(config.db).forgetDeletedSteps(isGone);
    await db.wipe?.();
  }

  async count(owners: readonly string[]): Promise<TaskCount> {
    const groups = await this.#groupsOf(owners);
    const sum = (some: Group[]): number => some.reduce((all, { total }) => all + total, 0);
    return { tasks: sum(groups), unfinished: sum(groups.filter(({ state }) => !hasEnded(state))) };
  }

  /** Cancels the owners' unfinished tasks, and deletes all that nothing holds. `progress` hears of each batch. */
  async deleteTasks(owners: readonly string[], progress: (deleted: number) => void): Promise<Pass> {
    const pass: Pass = { canceled: 0, deleted: 0, held: 0, holds: [] };
    for await (const ids of this.#tasksOf(owners, (state) => !hasEnded(state))) {
      pass.canceled += (await Promise.all(ids.map((id) => this.#cancel(id)))).filter(Boolean).length;
    }
    for await (const ids of this.#tasksOf(owners, () => true)) {
      const { deleted, holds } = await this.#engine.deletion.deleteFree(ids, { asked: true });
      pass.deleted += deleted.length;
      pass.held += holds.length;
      pass.holds.push(...holds.slice(0, HOLDS_NAMED - pass.holds.length));
      progress(pass.deleted);
    }
    return pass;
  }

  /** Deletes what the owners have beside tasks, and says what of it must stay. */
  async deleteRest(owners: readonly string[]): Promise<string[]> {
    const match = matchOf(owners);
    const staying: string[] = [];
    for (const { erasure } of this.#features) staying.push(...((await erasure?.owners?.(match)) ?? []));
    await this.#deleteCounters(match);
    return staying;
  }

  /** They hold only numbers, but the id of an app's user holds that user's name. */
  async #deleteCounters({ where, values }: OwnerMatch): Promise<void> {
    const { db } = this.base;
    await db.transaction(async (tx) => {
      const left = new CountChanges();
      for (const group of await tx.all<Group>(`DELETE FROM task_counts WHERE ${where} RETURNING *`, values))
        left.add(group, group.total);
      await left.store(tx, 0);
      await tx.run(`DELETE FROM rate_windows WHERE ${where.replaceAll("owner", "caller")}`, values);
    });
  }

  /** Tells whether the task was still there to be canceled. */
  async #cancel(id: string): Promise<boolean> {
    try {
      await this.#engine.cancel(undefined, id);
      return true;
    } catch (error) {
      if (isError(error, "TASK_NOT_CANCELABLE") || isError(error, "TASK_NOT_FOUND")) return false;
      throw error;
    }
  }

  /** By way of the counts, since no index of the tasks begins with the owner. */
  #groupsOf(owners: readonly string[]): Promise<Group[]> {
    const { where, values } = matchOf(owners);
    return this.base.db.all(
      `SELECT agent, owner, state, sum(total) AS total FROM task_counts WHERE ${where}
       GROUP BY agent, owner, state HAVING sum(total) > 0`,
      values,
    );
  }

  async *#tasksOf(owners: readonly string[], wanted: (state: TaskState) => boolean): AsyncGenerator<string[]> {
    const ids: string[] = [];
    for (const group of (await this.#groupsOf(owners)).filter(({ state }) => wanted(state))) {
      let after: Position | undefined;
      do {
        const rows = await listTasks(this.base.db, group, after, TASKS_AT_ONCE);
        ids.push(...rows.map(({ id }) => id));
        after = rows[TASKS_AT_ONCE - 1];
        if (ids.length >= TASKS_AT_ONCE) yield ids.splice(0, TASKS_AT_ONCE);
      } while (after);
    }
    if (ids.length > 0) yield ids;
  }
}
