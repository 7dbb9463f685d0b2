// Writes the log with which a retry begins: that of the task before it, without what is to run again.
// It is a copy, so that the retry needs nothing more of that task, which may be deleted.

import { type Effect, locking, type Transaction } from "../../db/database.js";
import { A2AError } from "../../protocol/errors.js";
import type { ArtifactEntry, BeginEntry, Entry, StartEntry, StatusEntry } from "../../protocol/log.js";
import { hasEnded, isParked } from "../../protocol/states.js";
import type { Message } from "../../protocol/types.js";
import { isOutermost, keysDownTo, seriesIn } from "../run/keys.js";
import { outputBytesOf } from "../run/output.js";
import { Release1Log } from "../run/release-1.js";
import type { Runtime } from "../runtime.js";
import { scanLog } from "../store/log-scan.js";
import { LOG_COLUMNS, type LogRow, logRows } from "../store/task-log.js";
import type { TaskRow } from "../store/task-row.js";
import type { Inheritance } from "./inheritance.js";

const DISCARD_JOB = "discard-copied-log";
const COPIES_LOCK = "copied logs";
/** Past this much, rows are stored ahead of their task. */
const HELD_CHARACTERS = 1024 * 1024;
/** Those of a process that died while it copied are deleted after this long. */
const DISCARD_MS = 10 * 60_000;

export function defineDiscarding({ db, jobs }: Runtime): void {
  jobs.define(DISCARD_JOB, {
    atOnce: 1,
    async run({ id }) {
      await db.transaction(async (tx) => {
        await tx.lock(COPIES_LOCK);
        await tx.run("DELETE FROM task_log WHERE task = ? AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = ?)", [id, id]);
      });
      return undefined;
    },
  });
}

/** Rows of the logs of tasks that do not exist yet. No one can reach those that are stored ahead. */
export class CopiedRows {
  #held: LogRow[] = [];
  #characters = 0;
  /** How many rows of each task are stored. */
  readonly #ahead = new Map<string, number>();

  constructor(private readonly runtime: Runtime) {}

  async add(rows: readonly LogRow[]): Promise<void> {
    for (const row of rows) {
      this.#held.push(row);
      this.#characters += row.entries.length;
    }
    if (this.#characters < HELD_CHARACTERS) return;
    const held = this.#held;
    [this.#held, this.#characters] = [[], 0];
    for (const { task } of held) this.#ahead.set(task, (this.#ahead.get(task) ?? 0) + 1);
    await this.runtime.db.transaction(async (tx) => {
      await this.#queueDiscarding(tx, new Set(held.map(({ task }) => task)), DISCARD_MS);
      tx.insertMany("task_log", LOG_COLUMNS, held);
    }, "large");
  }

  async #queueDiscarding(tx: Transaction, ids: Iterable<string>, inMs: number): Promise<void> {
    for (const id of ids) await this.runtime.jobs.queue(tx, { kind: DISCARD_JOB, id, inMs });
  }

  /** Stores the rest, together with the tasks. */
  get effect(): Effect {
    const store: Effect = async (tx) => {
      for (const [id, rows] of this.#ahead) {
        const found = await tx.get<{ total: number }>("SELECT count(*) AS total FROM task_log WHERE task = ?", [id]);
        if (found?.total !== rows) throw new A2AError("CONFLICT", "Copying the task's log took too long. Try again.");
      }
      tx.insertMany("task_log", LOG_COLUMNS, this.#held);
    };
    return this.#ahead.size > 0 ? locking(COPIES_LOCK, store) : store;
  }

  /** It spares a task whose commit was in doubt, and has landed. */
  async discard(): Promise<void> {
    if (this.#ahead.size > 0)
      await this.runtime.db.transaction((tx) => this.#queueDiscarding(tx, this.#ahead.keys(), 0));
  }
}

/** One log on its way from a task to its retry. */
export class CopiedLog {
  /** The number of its last entry. */
  seq = 0;
  /** The size of its output, in bytes. */
  output = 0;
  /** How many of the results that are replayed it has in their order. An accepted change may have moved the others. */
  inOrder = 0;
  /** How many results outside any step the old log has had, kept or not. */
  #results = 0;
  readonly #begun = new Set<string>();
  readonly #artifacts = new Set<string>();
  /** The new numbers of answers and callbacks, by their old ones. */
  readonly #arrivals = new Map<number, number>();
  /** A question that has been shown, and goes into the history only with its answer. */
  #question: StatusEntry | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly inheritance: Inheritance,
    private readonly retry: TaskRow,
    private readonly rows: CopiedRows,
  ) {}

  /** Puts `start` in the place of the first entry, and `last` after all others. */
  async copy({ id, seq: end }: TaskRow, start: StartEntry, last: Entry): Promise<void> {
    const release1 = new Release1Log();
    await this.#store([{ ...start, message: this.#own(start.message) }]);
    for await (const { seq, entries } of scanLog(this.runtime.db, { id, last: end })) {
      const copies: Entry[] = [];
      for (const [index, stored] of entries.entries()) {
        for (const entry of release1.translate(stored, seq + index)) {
          copies.push(...this.#copiesOf(entry, seq + index));
          if (entry.type === "answer" || entry.type === "callback")
            this.#arrivals.set(seq + index, this.seq + copies.length);
        }
      }
      await this.#store(copies);
    }
    await this.#store([last]);
  }

  #store(entries: readonly Entry[]): Promise<void> {
    this.seq += entries.length;
    const json = entries.map((entry) => JSON.stringify(entry));
    return this.rows.add(logRows({ row: { ...this.retry, seq: this.seq }, entries, json }));
  }

  #own(message: Message): Message {
    return { ...message, taskId: this.retry.id };
  }

  /** Whether something that was said stays: by the step that said it, or else by when the handler did. */
  #stays(step: string | undefined, seq: number): boolean {
    const { results, saidBefore } = this.inheritance;
    return step === undefined ? seq < saidBefore : keysDownTo(step).some((key) => results.has(key));
  }

  #copiesOf(entry: Entry, seq: number): Entry[] {
    const { starts, results, replayed } = this.inheritance;
    switch (entry.type) {
      case "begin":
        return this.#begin(entry);
      case "step":
      case "result": {
        const outermost = isOutermost(entry.key);
        const position = outermost ? this.#results++ : undefined;
        // Inside a step, an error is that of an earlier attempt, or is of no more use.
        if (!results.has(entry.key) || (entry.error && !outermost)) return [];
        if (position === this.inOrder && replayed[position] === entry.key) this.inOrder += 1;
        return [entry.arrival === undefined ? entry : { ...entry, arrival: this.#arrivals.get(entry.arrival) }];
      }
      // An attempt says that the step may have had its effect.
      case "attempt":
      case "drop":
        return starts.has(entry.key) ? [entry] : [];
      case "sent":
        return results.has(entry.key) ? [entry] : [];
      case "answer": {
        const asked = this.#question ? [this.#question] : [];
        this.#question = undefined;
        return [...asked, { ...entry, message: this.#own(entry.message) }];
      }
      case "status":
        return this.#status(entry, seq);
      case "artifact":
        return this.#artifact(entry, seq);
      case "line":
        return this.#stays(entry.step, seq) ? [entry] : [];
      case "callback":
      case "child":
      case "label":
      case "patch":
        return [entry];
      default:
        return [];
    }
  }

  #begin(entry: BeginEntry): Entry[] {
    const { starts, reopened } = this.inheritance;
    if (!starts.has(entry.key) || this.#begun.has(entry.key)) return [];
    this.#begun.add(entry.key);
    const begin = { ...entry, after: starts.get(entry.key) };
    if (!reopened.has(seriesIn(entry))) return [begin];
    // A wait that goes on after an answer which did not fit has the deadline of the first.
    const time = this.retry.since;
    return [{ ...begin, time, until: entry.until && time + entry.until - entry.time }];
  }

  #status(entry: StatusEntry, seq: number): Entry[] {
    const { status, paused, again, step } = entry;
    if (paused || again || hasEnded(status.state)) return [];
    const copy = { ...entry, status: { ...status, message: status.message && this.#own(status.message) } };
    if (isParked(status.state)) this.#question = copy;
    // One without a message only says that the task goes on, as it does after each answer.
    else if (status.message ? this.#stays(step, seq) : status.state === "TASK_STATE_WORKING") return [copy];
    return [];
  }

  #artifact(entry: ArtifactEntry, seq: number): Entry[] {
    const { results, output } = this.inheritance;
    const { artifact, step, restored } = entry;
    if (restored || !this.#stays(step ?? entry.beside, seq)) return [];
    // What a finished step wrote inside one that runs again is set aside once more, when the retry begins.
    const fall = output.fallOf(seq, step);
    if (fall && (!step || fall.setAsideFor !== keysDownTo(step).find((key) => results.has(key)))) return [];
    const known = this.#artifacts.has(artifact.artifactId);
    if (!known && artifact.parts.length === 0) return [];
    this.#artifacts.add(artifact.artifactId);
    const copy = { ...entry, append: (known && entry.append) || undefined };
    this.output += outputBytesOf(copy);
    return [copy];
  }
}
