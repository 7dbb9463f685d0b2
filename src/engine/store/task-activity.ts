import type { Sql } from "../../db/database.js";
import { hasEnded } from "../../protocol/states.js";
import type { TaskState } from "../../protocol/types.js";
import type { TaskRow } from "./task-row.js";

/** Rows read at a time. SQLite holds up the event loop for as long as one query takes. */
const SLICE = 2000;
/** How late a task's end may reach the store, through a slow commit or another node's clock. */
const SETTLING_MS = 30_000;
/** How long tallies are trusted for each task in them. Few are counted afresh each time, so a deletion shows at once. */
const TRUSTED_MS_A_TASK = 5;

/** Tasks of one agent that ended in the bucket of time that begins at `start`. */
export interface Tally {
  start: number;
  agent: string;
  ended: Map<TaskState, number>;
  /** How many completed tasks took each number of milliseconds, rounded to two digits. */
  durations: Map<number, number>;
}

type Tallies = Map<string, Tally>;
type Row = Pick<TaskRow, "id" | "agent" | "state" | "created" | "updated">;

function count<Key>(counts: Map<Key, number>, key: Key): void {
  counts.set(key, (counts.get(key) ?? 0) + 1);
}

const tasksIn = (tallies: Tallies): number =>
  [...tallies.values()].flatMap(({ ended }) => [...ended.values()]).reduce((sum, tasks) => sum + tasks, 0);

async function addUp(sql: Sql, tallies: Tallies, width: number, from: number, until: number): Promise<Tallies> {
  let last: Pick<Row, "id" | "updated"> | undefined = { updated: from, id: "" };
  while (last) {
    const rows: Row[] = await sql.all<Row>(
      `SELECT id, agent, state, created, updated FROM tasks
       WHERE updated >= ? AND updated < ? AND (updated > ? OR id > ?) ORDER BY updated, id LIMIT ${SLICE}`,
      [last.updated, until, last.updated, last.id],
    );
    for (const { agent, state, created, updated } of rows) {
      if (!hasEnded(state)) continue;
      const start = updated - (updated % width);
      const key = `${start} ${agent}`;
      const tally = tallies.get(key) ?? { start, agent, ended: new Map(), durations: new Map() };
      tallies.set(key, tally);
      count(tally.ended, state);
      if (state !== "TASK_STATE_COMPLETED") continue;
      count(tally.durations, Number(Math.max(0, updated - created).toPrecision(2)));
    }
    last = rows[SLICE - 1];
    await new Promise(setImmediate);
  }
  return tallies;
}

/** Ended tasks by time. An ended task changes only by being deleted, so of many, only the newest are read each time. */
export class TaskActivity {
  /** For each width of bucket, the tallies of all that ended before `until`. */
  readonly #settled = new Map<number, { tallies: Tallies; until: number; expires: number }>();
  #turn: Promise<unknown> = Promise.resolve();

  constructor(private readonly sql: Sql) {}

  /** Tallies from `since`, which may only move forward for a width. A bucket may have two for one agent. */
  tallies(since: number, width: number): Promise<Tally[]> {
    const result = this.#turn.then(() => this.#read(since, width));
    this.#turn = result.catch(() => {});
    return result;
  }

  async #read(since: number, width: number): Promise<Tally[]> {
    const kept = this.#settled.get(width);
    const known = kept && Date.now() < kept.expires ? kept : undefined;
    // Taken out meanwhile, so that a read which fails halfway leaves nothing to be counted twice.
    this.#settled.delete(width);
    const tallies: Tallies = new Map([...(known?.tallies ?? [])].filter(([, { start }]) => start >= since));
    const from = Math.max(since, known?.until ?? since);
    const until = Math.max(from, Date.now() - SETTLING_MS);
    await addUp(this.sql, tallies, width, from, until);
    const expires = known?.expires ?? Date.now() + TRUSTED_MS_A_TASK * tasksIn(tallies);
    this.#settled.set(width, { tallies, until, expires });
    const recent = await addUp(this.sql, new Map(), width, until, Number.MAX_SAFE_INTEGER);
    return [...tallies.values(), ...recent.values()];
  }
}
