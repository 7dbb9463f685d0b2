import { randomInt } from "node:crypto";
import type { Database, Effect, Transaction } from "../../db/database.js";
import { GroupCommit } from "../../db/group-commit.js";
import { A2AError } from "../../protocol/errors.js";
import { setsLabels } from "../../protocol/log.js";
import { CountChanges } from "./task-counts.js";
import { LOG_COLUMNS, type LogRow, logRows } from "./task-log.js";
import { type Change, detailsOf, hasPlace, PLACED, type TaskRow } from "./task-row.js";

/** The topic on which nodes tell each other of changed tasks. */
export const TASKS_TOPIC = "tasks";

const COUNT_SHARDS = 16;
/** Each effect is some round trips, for which other nodes may be waiting. After this long, a batch ends early. */
const EFFECTS_MS = 500;

interface LaneLoad {
  placed: number;
  /** Above 0 if any of its tasks waits for a slot. */
  ready: number;
}

/** What a plan may know beside its own row: that which its write has named, locked and up to date. */
export interface Locked {
  task(id: string): TaskRow | undefined;
  lane(name: string): LaneLoad | undefined;
}

interface Write {
  id: string;
  /** The row of a task that is not stored yet, as it is before its first entry. */
  fresh?: TaskRow;
  /** The task's parent, which may have to hear of the change. */
  parent?: string | null;
  /** Further tasks that the plan may change. */
  others?: readonly string[];
  /** The lane in which the plan may give the task a slot. */
  lane?: string;
  /** Decides what to append to the locked row, or throws to refuse. It may be asked more than once, and the last answer counts. */
  plan(row: TaskRow | undefined, locked: Locked): Change | undefined;
}

/** What commits with a change, whoever made it. */
export interface Sequels {
  effectsOf(change: Change): Effect[];
  toParent(change: Change, parent: TaskRow): Change | undefined;
  /** Hears of each change that is on disk, before its writer does. */
  committed(change: Change): void;
}

interface Result {
  change?: Change;
  toParent?: Change;
  refusal?: unknown;
}

/** All that most commits of a running task change. No index has them, so a statement for these alone is far cheaper. */
const PROGRESS: (keyof TaskRow)[] = ["seq", "stamp", "output"];
const STANDING = [
  ...["parent", "state", "phase", "since", "due", "epoch", "node", "unloader", "lane", "unfit"],
  ...["keeps", "undos", "rereads", "ender", "details", "crashes", "updated"],
] as (keyof TaskRow)[];
const CHANGING = [...PROGRESS, ...STANDING];
const COLUMNS: (keyof TaskRow)[] = ["id", "agent", "owner", "context", "skill", "created", ...CHANGING];

/** Applies many writes in one transaction, with a number of statements that does not grow with theirs. */
class Batch implements Locked {
  readonly #stored = new Map<string, TaskRow>();
  readonly #changed = new Map<string, TaskRow>();
  readonly #lanes = new Map<string, LaneLoad>();
  readonly #log: LogRow[] = [];
  /** The tasks whose labels need their time anew. */
  readonly #labeled = new Set<string>();
  readonly #locks = new Set<string>();

  constructor(
    private readonly tx: Transaction,
    private readonly db: Database,
    private readonly sequels: Sequels,
    private readonly shard: number,
  ) {}

  task(id: string): TaskRow | undefined {
    return this.#changed.get(id) ?? this.#stored.get(id);
  }

  lane(name: string): LaneLoad | undefined {
    return this.#lanes.get(name);
  }

  async apply(writes: readonly Write[]): Promise<(() => Change | undefined)[]> {
    const ids: string[] = [];
    const lanes = new Set<string>();
    for (const { id, fresh, parent, others, lane } of writes) {
      if (!fresh) ids.push(id);
      if (parent) ids.push(parent);
      if (others) for (const other of others) ids.push(other);
      if (lane) lanes.add(lane);
    }
    if (ids.length > 0) await this.#lockTasks(ids);
    // In one order on every node, so that two batches cannot deadlock.
    for (const lane of [...lanes].sort()) await this.#lockLane(lane);
    const results: Result[] = [];
    let late = false;
    const began = performance.now();
    for (const [index, write] of writes.entries()) {
      if (late) break;
      const result = this.#plan(write);
      const { change } = result;
      results.push(result);
      if (!change) continue;
      const effects = this.sequels.effectsOf(change);
      if (effects.length > 0) {
        await this.#lockEffects(effects, writes, index);
        result.refusal = await this.#run(effects);
        late = performance.now() - began > EFFECTS_MS;
      }
      if (result.refusal) result.change = undefined;
      else this.#take(change);
      if (!result.refusal && change.row.parent) result.toParent = await this.#tellParent(change, change.row.parent);
    }
    this.#store();
    return results.map(({ change, toParent, refusal }) => () => {
      if (refusal) throw refusal;
      for (const stored of [change, toParent]) if (stored) this.sequels.committed(stored);
      if (change?.also) for (const other of change.also) this.sequels.committed(other);
      return change;
    });
  }

  #plan(write: Write): Result {
    try {
      return { change: write.plan(write.fresh ?? this.task(write.id), this) };
    } catch (refusal) {
      return { refusal };
    }
  }

  /**
   * Effects touch rows in no common order, so they name locks. The first that needs one takes those of the later writes
   * too, all in one order on every node, so that two batches cannot deadlock.
   */
  async #lockEffects(effects: readonly Effect[], writes: readonly Write[], index: number): Promise<void> {
    const needed = (some: readonly Effect[]): string[] =>
      some.flatMap(({ lock }) => (lock && !this.#locks.has(lock) ? lock : []));
    const names = this.db.shared ? needed(effects) : [];
    if (names.length === 0) return;
    for (const write of this.#locks.size === 0 ? writes.slice(index + 1) : []) {
      const { change } = this.#plan(write);
      if (change) names.push(...needed(this.sequels.effectsOf(change)));
    }
    for (const name of names) this.#locks.add(name);
    await this.tx.lock(...new Set(names.sort()));
  }

  async #lockTasks(ids: string[]): Promise<void> {
    const { inList, forUpdate, now } = this.db.syntax;
    // In one order on every node, so that two batches cannot deadlock.
    const select = `SELECT * FROM tasks WHERE id ${inList} ORDER BY id ${forUpdate}`;
    const asked = Date.now();
    const rows = await this.tx.all<TaskRow & { now?: number }>(
      this.db.shared ? `SELECT *, ${now} AS now FROM (${select}) AS locked` : select,
      [JSON.stringify(ids)],
    );
    for (const row of rows) this.#stored.set(row.id, row);
    const reading = rows.at(-1)?.now;
    if (reading) this.db.clock.correct(reading, asked);
  }

  async #lockLane(lane: string): Promise<void> {
    await this.tx.lock(`lane ${lane}`);
    const load = await this.tx.get<LaneLoad>(
      `SELECT (SELECT count(*) FROM tasks WHERE ${PLACED} AND lane = ?) AS placed,
       (SELECT count(*) FROM (SELECT 1 FROM tasks WHERE phase = 'ready' AND lane = ? LIMIT 1) AS first) AS ready`,
      [lane, lane],
    );
    this.#lanes.set(lane, load as LaneLoad);
  }

  #take(change: Change): void {
    const { before, row } = change;
    if (row.phase !== before.phase) row.since = this.db.clock.now();
    const left = before.seq > 0 && hasPlace(before) && this.#lanes.get(before.lane as string);
    if (left) left.placed -= 1;
    const load = this.#lanes.get(row.lane as string);
    if (load && hasPlace(row)) load.placed += 1;
    if (load && row.phase === "ready") load.ready += 1;
    const moved = row.updated !== before.updated || before.seq === 0;
    if (detailsOf(row).hasLabels && (moved || change.entries.some(setsLabels))) this.#labeled.add(row.id);
    this.#changed.set(row.id, row);
    this.#log.push(...logRows(change));
    if (change.also) for (const other of change.also) this.#take(other);
  }

  async #tellParent(change: Change, id: string): Promise<Change | undefined> {
    // A task that another parent has just answered is the only one whose write did not name it.
    if (!this.task(id)) await this.#lockTasks([id]);
    const parent = this.task(id);
    const told = parent && this.sequels.toParent(change, parent);
    if (told) this.#take(told);
    return told;
  }

  /** Gives the error with which an effect refused the write. */
  async #run(effects: readonly Effect[]): Promise<A2AError | undefined> {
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

  #store(): void {
    const counts = new CountChanges();
    const [inserted, progressed, updated]: [TaskRow[], TaskRow[], TaskRow[]] = [[], [], []];
    for (const row of this.#changed.values()) {
      const before = this.#stored.get(row.id);
      if (before && STANDING.every((column) => before[column] === row[column])) {
        progressed.push(row);
        continue;
      }
      (before ? updated : inserted).push(row);
      if (before) counts.add(before, -1);
      counts.add(row, 1);
    }
    this.tx.insertMany("tasks", COLUMNS, inserted);
    this.tx.updateMany("tasks", PROGRESS, progressed);
    this.tx.updateMany("tasks", CHANGING, updated);
    this.tx.insertMany("task_log", LOG_COLUMNS, this.#log);
    counts.store(this.tx, this.shard);
    if (this.#labeled.size > 0) {
      this.tx.write(
        `UPDATE task_labels SET task_updated = (SELECT updated FROM tasks WHERE id = task) WHERE task ${this.db.syntax.inList}`,
        [JSON.stringify([...this.#labeled])],
      );
    }
    // No other node can be watching a task that is new.
    const changed = [...progressed, ...updated].map((row) => row.id);
    if (changed.length > 0) this.tx.notify(TASKS_TOPIC, changed);
  }
}

export type Commits = GroupCommit<Write, Change | undefined>;

/** The one way in which tasks are written. */
export function taskCommits(db: Database, sequels: Sequels): Commits {
  const shard = db.shared ? randomInt(COUNT_SHARDS) : 0;
  return new GroupCommit(db, (tx, writes) => new Batch(tx, db, sequels, shard).apply(writes));
}
