import { A2AError } from "../protocol/errors.js";
import type { Entry } from "../protocol/log.js";
import { hasEnded } from "../protocol/states.js";
import type { Database, Effect, Transaction } from "./database.js";
import { CountChanges } from "./task-counts.js";
import { type LogRow, logRows } from "./task-log.js";
import type { CommitHook, TaskRow } from "./task-row.js";

/** The topic on which nodes tell each other of changed tasks. */
export const TASKS_TOPIC = "tasks";

export interface Change {
  /** The row after the entries. */
  row: TaskRow;
  entries: readonly Entry[];
  /** Each entry as JSON. */
  json: readonly string[];
  effects?: readonly Effect[];
}

/** A change that is on disk. */
export type Commit = Change;

export interface Write {
  id: string;
  /** The row of a task that is not stored yet, as it is before its first entry. */
  fresh?: TaskRow;
  /** Decides what to append to the locked row, or throws to refuse. It is asked again if the batch is split. */
  plan(row: TaskRow | undefined): Change | undefined;
}

type Result = Commit | { refusal: unknown } | undefined;

const CHANGING = ["parent", "state", "seq", "epoch", "node", "crashes", "output", "hooks", "updated", "due"] as const;
const COLUMNS = ["id", "agent", "owner", "context", "skill", "created", ...CHANGING] as const;

/** Applies many writes in one transaction, with a number of statements that does not grow with theirs. */
export class Batch {
  readonly #rows = new Map<string, TaskRow>();
  #hooksLocked = false;

  constructor(
    private readonly tx: Transaction,
    private readonly db: Database,
    private readonly hooks: readonly CommitHook[],
    private readonly shard: number,
  ) {}

  async apply(writes: readonly Write[]): Promise<Result[]> {
    const stored = await this.#lock(writes.filter((write) => !write.fresh).map((write) => write.id));
    const log: LogRow[] = [];
    const results: Result[] = [];
    for (const write of writes) {
      let change: Change | undefined;
      try {
        change = write.plan(write.fresh ?? this.#rows.get(write.id) ?? stored.get(write.id));
      } catch (refusal) {
        results.push({ refusal });
        continue;
      }
      const effects = change ? this.#effectsOf(change) : [];
      const refusal = effects.length > 0 ? await this.#run(effects) : undefined;
      results.push(refusal ? { refusal } : change);
      if (!change || refusal) continue;
      this.#rows.set(write.id, change.row);
      log.push(...logRows(change));
    }
    await this.#store(stored, log);
    return results;
  }

  async #lock(ids: string[]): Promise<Map<string, TaskRow>> {
    if (ids.length === 0) return new Map();
    const { inList, forUpdate } = this.db.dialect;
    // In one order on every node, so that two batches cannot deadlock.
    const sql = `SELECT * FROM tasks WHERE id ${inList} ORDER BY id ${forUpdate}`;
    return new Map((await this.tx.all<TaskRow>(sql, [JSON.stringify(ids)])).map((row) => [row.id, row]));
  }

  #effectsOf({ row, entries, effects = [] }: Change): readonly Effect[] {
    if (row.hooks === "" || entries.length === 0) return effects;
    const joined = row.hooks.split(" ");
    const hooks = this.hooks.filter(
      ({ name, atEndOnly, afterRunOnly }) =>
        joined.includes(name) && (!atEndOnly || hasEnded(row.state)) && (!afterRunOnly || row.node === null),
    );
    return [...effects, ...hooks.map((hook) => async (tx: Transaction) => hook.appended?.(tx, row, entries))];
  }

  /** Gives the error with which an effect refused the write. */
  async #run(effects: readonly Effect[]): Promise<A2AError | undefined> {
    // Effects lock rows, such as accounts, in no common order, so nodes take turns at them.
    if (!this.#hooksLocked) await this.tx.lock("hooks");
    this.#hooksLocked = true;
    await this.tx.run("SAVEPOINT effects");
    let refusal: A2AError | undefined;
    try {
      for (const effect of effects) await effect(this.tx);
    } catch (error) {
      if (!(error instanceof A2AError) || error.reason === "UNAVAILABLE") throw error;
      await this.tx.run("ROLLBACK TO SAVEPOINT effects");
      refusal = error;
    }
    await this.tx.run("RELEASE SAVEPOINT effects");
    return refusal;
  }

  async #store(stored: ReadonlyMap<string, TaskRow>, log: readonly LogRow[]): Promise<void> {
    const counts = new CountChanges();
    const inserted: TaskRow[] = [];
    const updated: TaskRow[] = [];
    for (const row of this.#rows.values()) {
      const before = stored.get(row.id);
      (before ? updated : inserted).push(row);
      if (before) counts.add(before, -1);
      counts.add(row, 1);
    }
    await this.tx.insertMany("tasks", COLUMNS, inserted);
    await this.tx.updateMany("tasks", CHANGING, updated);
    await this.tx.insertMany("task_log", ["task", "last_seq", "talk", "entries"], log);
    await counts.store(this.tx, this.shard);
    // No other node can be watching a task that is new.
    const changed = updated.map((row) => row.id);
    if (changed.length > 0) await this.tx.notify(TASKS_TOPIC, changed);
  }
}
