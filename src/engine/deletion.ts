// The one way in which tasks are deleted, for retention and on request. A task stays for as long as anything needs it.

import { setTimeout as sleep } from "node:timers/promises";
import type { Database, Recorder, Sql, Transaction } from "../db/database.js";
import { GroupCommit } from "../db/group-commit.js";
import type { Jobs } from "../db/jobs.js";
import { A2AError, isError, taskNotFound } from "../protocol/errors.js";
import { CountChanges } from "./store/task-counts.js";
import type { Position } from "./store/task-queries.js";
import type { CommitHook, Hold, TaskRow } from "./store/task-row.js";

/** Deletes the log of a task that has been deleted, if that was too large for one transaction. */
export const LOG_JOB = "delete-log";

/** What one transaction deletes at most. On SQLite it holds the thread, and every other write. */
export const TASKS_AT_ONCE = 200;
const LOG_ROWS_AT_ONCE = 4000;
const LOG_BYTES_AT_ONCE = 8 * 1024 * 1024;
/** Long enough for a server in another process, which asks for SQLite's lock every 5 ms. */
const PAUSE_MS = 6;
/** In one turn, retention reads this many batches, but stops once it has passed so many tasks that stay. */
const BATCHES_IN_A_TURN = 100;
const KEPT_IN_A_TURN = 2000;
/** A hold that a job is about to end is waited for, as right after a cancel. */
const BRIEF_HOLD = { tries: 10, pauseMs: 100 };
const FIRST: Position = { updated: 0, id: "" };

/** How long ended tasks are kept, in milliseconds. */
export interface Retention {
  retention: number;
  /** For the agents that have their own. */
  retentions?: ReadonlyMap<string, number>;
}

interface Candidate extends TaskRow {
  /** Its parent, and a later task of its context, if a replay of that may read it. */
  caller: string | null;
  reader: string | null;
}

const CANDIDATES = `SELECT *,
  (SELECT id FROM tasks WHERE id = old.parent AND (phase <> 'ended' OR undos = 1)) AS caller,
  (SELECT id FROM tasks WHERE rereads = 1 AND context = old.context
    AND agent || '' = old.agent AND owner || '' = old.owner AND id || '' > old.id LIMIT 1) AS reader
  FROM tasks AS old`;

function holdOf({ id, phase, undos, caller, reader }: Candidate): Hold | undefined {
  const advice = "Wait until that task has ended and its undos have run, or cancel it.";
  if (phase !== "ended") return { id, why: "It has not ended. Wait for it, or cancel it." };
  if (undos)
    return { id, why: "Its steps are still to be undone. Wait until a server has run its undos.", brief: true };
  if (caller) return { id, why: `Task ${caller} called it, and may still read it. ${advice}` };
  if (reader) return { id, why: `Task ${reader} has read it as history, and may read it again. ${advice}` };
  return undefined;
}

function refusal(asked: string, { id, why }: Hold): A2AError {
  const which = id === asked ? "" : `, because task ${id} would go with it and cannot`;
  return new A2AError("CONFLICT", `Task ${asked} cannot be deleted${which}. ${why}`, { metadata: { taskId: id } });
}

function* batchesOf(ids: readonly string[]): Generator<string[]> {
  for (let from = 0; from < ids.length; from += TASKS_AT_ONCE) yield ids.slice(from, from + TASKS_AT_ONCE);
}

/** The first items that together fit the room, and one at least. */
function firstFitting<Item>(items: readonly Item[], room: number, sizeOf: (item: Item) => number): Item[] {
  let sum = 0;
  return items.filter((item, index) => {
    sum += sizeOf(item);
    return sum <= room || index === 0;
  });
}

interface Request {
  ids: readonly string[];
  /** Someone asked for it, where others have only expired. */
  asked: boolean;
  /** Commits with the deletion of any of them. */
  effect?(tx: Transaction, first: TaskRow): void;
}

interface Deletions {
  deleted: string[];
  holds: Hold[];
}

type Applied = Deletions & { postponed: string[] };

export class Deletion {
  readonly #requests: GroupCommit<Request, Applied>;
  /** How far retention has come in its round through the old tasks. */
  #position: Position = FIRST;

  constructor(
    private readonly db: Database,
    private readonly options: Retention & { jobs: Jobs; hooks: readonly CommitHook[] },
  ) {
    this.#requests = new GroupCommit(db, (tx, requests) => this.#apply(tx, requests));
    options.jobs.define(LOG_JOB, { atOnce: 1, run: ({ id }, signal) => this.#deleteLog(id, signal) });
  }

  /** An internal agent, `ID/tools`, has the retention of the agent which it serves. */
  retentionOf(agent: string): number {
    return this.options.retentions?.get(agent.replace(/\/.*/, "")) ?? this.options.retention;
  }

  /** Deletes a task with its descendants, and gives their ids. It refuses before it deletes any. */
  async delete(id: string, record: Recorder | undefined): Promise<string[]> {
    const family = await this.#familyOf(id);
    for (let tries = 1; ; tries++) {
      const holds: Hold[] = [];
      for (const ids of batchesOf(family)) holds.push(...(await this.#look(this.db, ids)).holds);
      const hold = holds.find(({ brief }) => !brief) ?? holds[0];
      if (!hold) break;
      if (!hold.brief || tries === BRIEF_HOLD.tries) throw refusal(id, hold);
      await sleep(BRIEF_HOLD.pauseMs);
    }
    const all: string[] = [];
    let recorded = false;
    // With the first that goes, since a large family takes several transactions.
    const effect: Request["effect"] = (tx, { owner }) => {
      if (!recorded) record?.(tx, { action: "task.delete", target: id, owner, details: { tasks: family.length } });
      tx.afterCommit(() => {
        recorded = true;
      });
    };
    // The task itself last, so that after a crash the rest can still be found.
    for (const ids of batchesOf(family.toReversed())) {
      const { deleted, holds } = await this.#commit({ ids, asked: true, effect });
      if (holds[0]) throw refusal(id, holds[0]);
      all.push(...deleted);
    }
    return all.reverse();
  }

  /** Deletes those of up to `TASKS_AT_ONCE` tasks that nothing holds, and no others with them. */
  async deleteFree(ids: readonly string[], { asked }: Pick<Request, "asked">): Promise<Deletions> {
    // A read first, so that nothing is written while nothing can go.
    const { free, holds } = await this.#look(this.db, ids);
    if (free.length === 0) return { deleted: [], holds };
    const outcome = await this.#commit({ ids: free.map(({ id }) => id), asked });
    return { deleted: outcome.deleted, holds: holds.concat(outcome.holds) };
  }

  /**
   * One turn of retention. No index has both the agent and the time, so it goes round all tasks that are older than
   * the shortest retention, and goes on at the next turn where it stopped.
   */
  async deleteExpired(stopped: () => boolean): Promise<void> {
    const { retention, retentions } = this.options;
    const shortest = Math.min(retention, ...(retentions?.values() ?? []));
    for (let batch = 0, kept = 0; batch < BATCHES_IN_A_TURN && kept < KEPT_IN_A_TURN && !stopped(); batch++) {
      const [now, { updated, id }] = [Date.now(), this.#position];
      const rows = await this.db.all<Position & { agent: string; stays: boolean | number }>(
        `SELECT id, updated, agent, phase <> 'ended' OR EXISTS (SELECT 1 FROM kept_tasks WHERE task = tasks.id) AS stays
         FROM tasks WHERE updated < ? AND updated >= ? AND (updated > ? OR id || '' > ?)
         ORDER BY updated, id || '' LIMIT ${TASKS_AT_ONCE}`,
        [Math.floor(now - shortest), updated, updated, id],
      );
      const expired = rows.filter((row) => !row.stays && row.updated < now - this.retentionOf(row.agent));
      const ids = expired.map((row) => row.id);
      kept += rows.length - (ids.length > 0 ? (await this.deleteFree(ids, { asked: false })).deleted.length : 0);
      this.#position = rows[TASKS_AT_ONCE - 1] ?? FIRST;
      if (this.#position === FIRST) return;
      await new Promise(setImmediate);
    }
  }

  /** The task and its descendants, each after its parent. */
  async #familyOf(id: string): Promise<string[]> {
    const { db } = this;
    if (!(await db.get("SELECT 1 FROM tasks WHERE id = ?", [id]))) throw taskNotFound(id);
    const family = new Set([id]);
    for (let newest = [id]; newest.length > 0; ) {
      const found: string[] = [];
      for (const ids of batchesOf(newest)) {
        const select = `SELECT id FROM tasks WHERE parent ${db.syntax.inList}`;
        for (const row of await db.all<{ id: string }>(select, [JSON.stringify(ids)]))
          if (!family.has(row.id) && family.add(row.id)) found.push(row.id);
      }
      newest = found;
    }
    return [...family];
  }

  async #look(sql: Sql, ids: readonly string[], lock = ""): Promise<{ free: TaskRow[]; holds: Hold[] }> {
    const select = `${CANDIDATES} WHERE id ${this.db.syntax.inList} ORDER BY id ${lock}`;
    const rows = await sql.all<Candidate>(select, [JSON.stringify(ids)]);
    const holds = new Map<string, Hold>();
    for (const hook of this.options.hooks)
      for (const hold of (await hook.holds?.(sql, ids)) ?? []) holds.set(hold.id, hold);
    for (const hold of rows.map(holdOf)) if (hold) holds.set(hold.id, hold);
    return { free: rows.filter(({ id }) => !holds.has(id)), holds: rows.flatMap(({ id }) => holds.get(id) ?? []) };
  }

  /** Deletes the tasks in as many transactions as it takes. */
  async #commit({ ids, ...request }: Request): Promise<Deletions> {
    const all: Deletions = { deleted: [], holds: [] };
    for (let left = ids, most = TASKS_AT_ONCE; left.length > 0; ) {
      try {
        const { deleted, holds, postponed } = await this.#requests.write({ ...request, ids: left.slice(0, most) });
        all.deleted.push(...deleted);
        all.holds.push(...holds);
        left = postponed.concat(left.slice(most));
      } catch (error) {
        // Deleting takes room in SQLite's log, and a full disk may have enough for fewer tasks.
        most = Math.min(most, left.length);
        if (this.db.shared || most === 1 || !isError(error, "UNAVAILABLE")) throw error;
        most = Math.ceil(most / 8);
      }
      if (!this.db.shared) await sleep(PAUSE_MS);
    }
    return all;
  }

  async #apply(tx: Transaction, requests: readonly Request[]): Promise<(() => Applied)[]> {
    const taken = firstFitting(requests, TASKS_AT_ONCE, ({ ids }) => ids.length);
    const all = [...new Set(taken.flatMap(({ ids }) => ids))];
    const { free, holds } = await this.#look(tx, all, this.db.syntax.forUpdate);
    const rows = new Map(free.map((row) => [row.id, row]));
    const going = await this.#deleteLogs(
      tx,
      all.flatMap((id) => rows.get(id) ?? []),
    );
    const asked = new Set(taken.flatMap(({ ids, asked }) => (asked ? ids : [])));
    if (going.length > 0) await this.#deleteRows(tx, going, asked);
    for (const { ids, effect } of taken) {
      const first = effect && going.find(({ id }) => ids.includes(id));
      if (first) effect(tx, first);
    }
    const gone = new Set(going.map(({ id }) => id));
    return taken.map(({ ids }) => () => ({
      deleted: ids.filter((id) => gone.has(id)),
      holds: holds.filter(({ id }) => ids.includes(id)),
      postponed: ids.filter((id) => rows.has(id) && !gone.has(id)),
    }));
  }

  /**
   * Deletes the logs of as many of the first tasks as fit this transaction, and gives those tasks. A log that fits no
   * transaction is left to a job. Nothing leads to it once its task is gone.
   */
  async #deleteLogs(tx: Transaction, rows: readonly TaskRow[]): Promise<TaskRow[]> {
    const { inList } = this.db.syntax;
    const isLong = ({ seq }: TaskRow): boolean => seq > LOG_ROWS_AT_ONCE;
    const some = firstFitting(rows, LOG_ROWS_AT_ONCE, (row) => (isLong(row) ? 0 : row.seq));
    const sizes = await tx.all<{ task: string; bytes: number }>(
      `SELECT task, sum(octet_length(entries)) AS bytes FROM task_log WHERE task ${inList} GROUP BY task`,
      [JSON.stringify(some.flatMap((row) => (isLong(row) ? [] : row.id)))],
    );
    const small = new Map(sizes.flatMap(({ task, bytes }) => (bytes > LOG_BYTES_AT_ONCE ? [] : [[task, bytes]])));
    const going = firstFitting(some, LOG_BYTES_AT_ONCE, ({ id }) => small.get(id) ?? 0);
    await tx.run(`DELETE FROM task_log WHERE task ${inList}`, [
      JSON.stringify(going.flatMap(({ id }) => (small.has(id) ? id : []))),
    ]);
    for (const { id } of going) if (!small.has(id)) await this.options.jobs.queue(tx, { kind: LOG_JOB, id });
    return going;
  }

  async #deleteRows(tx: Transaction, rows: readonly TaskRow[], asked: ReadonlySet<string>): Promise<void> {
    const { inList } = this.db.syntax;
    const ids = rows.map(({ id }) => id);
    const [list, contexts] = [JSON.stringify(ids), JSON.stringify(rows.map(({ context }) => context))];
    for (const hook of this.options.hooks) await hook.deleted?.(tx, ids);
    for (const table of ["idempotency_keys", "task_labels", "limited_steps", "kept_tasks"]) {
      await tx.run(`DELETE FROM ${table} WHERE task ${inList}`, [list]);
    }
    await tx.run(`DELETE FROM tasks WHERE id ${inList}`, [list]);
    // State lasts as long as its context has a task, unless someone wants the task gone that wrote it last.
    await tx.run(
      `DELETE FROM context_state WHERE context ${inList} AND (task ${inList} OR NOT EXISTS (SELECT 1 FROM tasks
       WHERE tasks.context = context_state.context AND tasks.agent = context_state.agent AND tasks.owner = context_state.owner))`,
      [contexts, JSON.stringify(ids.filter((id) => asked.has(id)))],
    );
    const counts = new CountChanges();
    for (const row of rows) counts.add(row, -1);
    counts.store(tx, 0);
  }

  /** From its end, so that a reader who is still at it finds the task gone, and no gap. */
  async #deleteLog(id: string, signal: AbortSignal): Promise<undefined> {
    const { db } = this;
    const select = `SELECT last_seq, octet_length(entries) AS bytes FROM task_log WHERE task = ?
      ORDER BY last_seq DESC LIMIT ${LOG_ROWS_AT_ONCE}`;
    for (; ; signal.throwIfAborted()) {
      const rows = await db.all<{ last_seq: number; bytes: number }>(select, [id]);
      const from = firstFitting(rows, LOG_BYTES_AT_ONCE, ({ bytes }) => bytes).at(-1)?.last_seq;
      if (from === undefined) return undefined;
      await db.transaction((tx) => tx.run("DELETE FROM task_log WHERE task = ? AND last_seq >= ?", [id, from]));
      if (!db.shared) await sleep(PAUSE_MS);
    }
  }
}
