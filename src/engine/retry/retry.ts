// A final state never changes, so a retry is a new task. It begins with a copy of the old one's log, as far as
// inheritance.ts keeps that, and is `ready`. From there on it is a task like any other, which any node replays.
// One commit makes the retries of a task and of its children, and has each old task point to its own.

import { type Effect, locking, type Recorder, recording, type Sql, shardedLock } from "../../db/database.js";
import { A2AError, isError, taskNotFound } from "../../protocol/errors.js";
import { newId } from "../../protocol/ids.js";
import type { Entry, Lineage, Origin, StartEntry } from "../../protocol/log.js";
import { hasStopped, isRunning } from "../../protocol/states.js";
import { append, childEntry, statusEntry } from "../changes.js";
import { newRow } from "../intake.js";
import { laneOf } from "../phases.js";
import { COPIES, RunMemory } from "../run/run-memory.js";
import { findStaleRead, type StateRead } from "../run/state.js";
import type { Runtime } from "../runtime.js";
import type { Locked } from "../store/batch.js";
import { claimIdempotencyKey, keyOfRetry } from "../store/idempotency.js";
import { findTask } from "../store/task-queries.js";
import { type Change, detailsOf, type TaskRow } from "../store/task-row.js";
import type { Submission } from "../types.js";
import { CopiedLog, CopiedRows } from "./copied-log.js";
import {
  BY_HAND,
  cannotRetry,
  checkRetriable,
  type Inheritance,
  inheritanceOf,
  undoneStepBefore,
} from "./inheritance.js";

export interface RetryRequest {
  /** The name of whoever asks for it. */
  by: string;
  record?: Recorder;
  /** The owner as they are today, if it is they who ask. They must then have a slot free, as for a message. */
  owner?: Origin["caller"];
  /** Checks each new task, a child's too, as a message is checked. Gives the hooks that join it. */
  admit(retry: TaskRow, start: StartEntry): Promise<Submission["joins"]>;
}

/** The retry of one task, ready to be stored. */
interface Prepared {
  old: TaskRow;
  row: TaskRow;
  joins: Submission["joins"];
  log: Pick<CopiedLog, "seq" | "output">;
  /** What follows the copy. */
  entries: Entry[];
  adopted: TaskRow[];
  abandoned: TaskRow[];
  stateReads: StateRead[];
}

function lineageFor(old: TaskRow, id: string, inheritance: Inheritance, retried: Map<TaskRow, string>): Lineage {
  const { start, undone, children } = inheritance;
  const now = new Map([...retried].map(([child, retry]) => [child.id, retry]));
  const before = [...children.latest].map(([child, latest]) => [child, now.get(latest) ?? latest]);
  return {
    earlier: [...(start.retry?.earlier ?? []), old.id],
    renewed: { ...start.retry?.renewed, ...Object.fromEntries(undone.map((key) => [key, id])) },
    children: Object.fromEntries([...before, ...now]),
    release1: start.format === undefined || undefined,
  };
}

/** A task and those of its children that are retried with it. */
class Retries {
  readonly #prepared: Prepared[] = [];
  readonly #rows: CopiedRows;

  constructor(
    private readonly runtime: Runtime,
    private readonly request: RetryRequest,
  ) {
    this.#rows = new CopiedRows(runtime);
  }

  async make(old: TaskRow): Promise<string> {
    if (this.request.owner) this.runtime.runs.slots.checkRoomFor(old.owner);
    checkRetriable(old);
    await this.#checkAncestors(old);
    const id = newId();
    try {
      await this.#prepare(old, id, old.parent);
      const [{ row: fresh }] = this.#prepared as [Prepared];
      const others = this.#prepared.flatMap(({ old, adopted }) => [old, ...adopted].map((row) => row.id));
      await this.runtime.commits.write({
        id,
        fresh,
        parent: old.parent,
        others,
        plan: (_, locked) => this.#plan(locked),
      });
      return id;
    } catch (error) {
      await this.#rows.discard().catch(() => {});
      throw error;
    }
  }

  /** What an admin has stopped must not go on through the retry of its parent or its child. */
  #checkAdminsCancel(old: TaskRow, relative: TaskRow): void {
    if (!this.request.owner || relative.ender !== "admin") return;
    const message = `Task ${old.id} cannot be retried. An admin canceled task ${relative.id}, so it takes an admin.`;
    throw new A2AError("PERMISSION_DENIED", message, { metadata: { taskId: old.id } });
  }

  /** A parent's retry starts another child in place of one that rests on an undone step, so both would do the work. */
  async #checkAncestors(old: TaskRow, child: TaskRow = old): Promise<void> {
    const { runtime } = this;
    const parent = child.parent === null ? undefined : await findTask(runtime.db, child.parent);
    if (!parent) return;
    if (hasStopped(parent.state)) {
      this.#checkAdminsCancel(old, parent);
      const above = `It was started for task ${parent.id}`;
      if (parent.undos) throw cannotRetry(old, `${above}, whose steps are still being undone.`);
      const share = new RunMemory(runtime, parent);
      try {
        await share.admitReplay();
        const step = await undoneStepBefore(runtime.db, parent, child.id);
        if (step) throw cannotRetry(old, `${above}, whose ${step} has been undone since. Retry that task instead.`);
      } finally {
        share.release();
      }
    }
    await this.#checkAncestors(old, parent);
  }

  async #prepare(old: TaskRow, id: string, parent: string | null): Promise<void> {
    for (const [child, retry] of await this.#copy(old, id, parent)) {
      this.#checkAdminsCancel(old, child);
      await this.#prepare(child, retry, id).catch((error) => {
        if (!isError(error, "CONFLICT")) throw error;
        throw cannotRetry(old, `It needs a retry of its child. ${error.message}`);
      });
    }
  }

  /** Gives the children that are to be retried, each with the id of its retry. */
  async #copy(old: TaskRow, id: string, parent: string | null): Promise<Map<TaskRow, string>> {
    const { runtime, request } = this;
    const share = new RunMemory(runtime, old);
    try {
      await share.admitReplay();
      const inheritance = await inheritanceOf(runtime.db, old);
      const { children, replayed, detached, rereads, stateReads } = inheritance;
      const retried = new Map(children.retried.map((child) => [child, newId()]));
      const row: TaskRow = {
        ...newRow(runtime, { ...old, message: { taskId: id, contextId: old.context }, parent: undefined, joins: [] }),
        ...{ parent, phase: "ready", node: null, lane: laneOf(old), rereads: Number(rereads) },
      };
      const submitted = { ...statusEntry(row, "TASK_STATE_SUBMITTED"), metadata: { retryOf: old.id } };
      const timestamp = submitted.status.timestamp as string;
      const retry = lineageFor(old, id, inheritance, retried);
      const start: StartEntry = { ...inheritance.start, format: 2, timestamp, retry };
      const joins = await request.admit(row, start);
      if (request.owner) start.origin = { ...start.origin, caller: request.owner };
      const log = new CopiedLog(runtime, inheritance, row, this.#rows);
      share.release();
      await share.during((COPIES + 1) * (await share.sizeOfLog()).stretch, () => log.copy(old, start, submitted));
      const { seq, output, inOrder } = log;
      const entries: Entry[] = [
        { type: "inherit", from: old.id, by: request.by, results: inOrder, detached, time: row.since },
        ...replayed.slice(inOrder).map((key) => ({ type: "keep", key, name: "", time: row.since }) as const),
      ];
      this.#prepared.push({ old, row, joins, log: { seq, output }, entries, stateReads, ...children });
      return retried;
    } finally {
      share.release();
    }
  }

  #plan(locked: Locked): Change {
    const time = this.runtime.db.clock.now();
    const parents = new Map(
      this.#prepared.flatMap(({ row, adopted }) => adopted.map(({ id }) => [id, row.id] as const)),
    );
    const changes = this.#prepared.flatMap((prepared): Change[] => {
      const { old, row, log, joins } = prepared;
      const before = locked.task(old.id);
      if (!before) throw taskNotFound(old.id);
      checkRetriable(before);
      if (before.seq !== old.seq) throw cannotRetry(old, "It changed while its log was copied. Try again.");
      const adopted = prepared.adopted.map(({ id }) => {
        const child = locked.task(id);
        if (!child) throw cannotRetry(old, `It needs its child ${id}, which has been deleted.`);
        return child;
      });
      // A parent that has ended hears nothing more of its children.
      const news = adopted.flatMap((child) => (isRunning(child.state) ? [] : childEntry(child, time)));
      const { hasChildren, hasLabels } = detailsOf(old);
      const hooks = joins.length > 0 ? joins.map(({ hook }) => hook) : undefined;
      const details = { retryOf: old.id, unstarted: true, hasChildren, hasLabels, hooks };
      const begins = append({ ...row, ...log }, [...prepared.entries, ...news], { details });
      const effects = [...this.#takeOver(prepared, begins.row.seq), ...joins.map(({ effect }) => effect)];
      const moves = adopted.filter(({ id }) => !this.#prepared.some((other) => other.old.id === id));
      return [
        { ...begins, before: row, effects },
        this.#pointer(before, row.id, parents.get(old.id) ?? before.parent, time),
        ...moves.map((child) => append(child, [], { parent: row.id })),
      ];
    });
    const [first, ...also] = changes as [Change, ...Change[]];
    const [{ old, row }] = this.#prepared as [Prepared];
    const act = { action: "task.retry", target: old.id, owner: old.owner, details: { retriedAs: row.id } } as const;
    const effects = [...changes.flatMap(({ effects = [] }) => effects), this.#rows.effect];
    return { ...first, effects: [...effects, ...recording(this.request.record, act)], also };
  }

  /** No observer gets an event after the final one, but whoever gets the task finds its retry in the metadata. */
  #pointer(old: TaskRow, retriedAs: string, parent: string | null, time: number): Change {
    const message = `${this.request.by} retried it as task ${retriedAs}.`;
    const entries: Entry[] = [
      { ...statusEntry(old, old.state), quiet: true, metadata: { retriedAs } },
      { type: "line", level: "info", message, server: true, time },
    ];
    return append(old, entries, { parent, details: { retriedAs } });
  }

  /** A request that is sent again finds the retry, a parent's too, and a callback URL that has been used stays so. */
  #takeOver({ old, row, abandoned, stateReads }: Prepared, seq: number): Effect[] {
    const move: Effect = async (tx) => {
      // It would redo what a later task has done with that value, and might write over that task's.
      const stale = await findStaleRead(tx, old, stateReads);
      if (stale !== undefined)
        throw cannotRetry(old, `It read ${JSON.stringify(stale)} from ctx.state, which has changed since. ${BY_HAND}`);
      await tx.run("UPDATE idempotency_keys SET task = ?, seq = ? WHERE task = ?", [row.id, seq, old.id]);
      for (const { id } of abandoned)
        await tx.run("DELETE FROM idempotency_keys WHERE task = ? AND fingerprint <> ''", [id]);
      // Deleting a task deletes the state that it wrote last, on which the retry counts.
      await tx.run("UPDATE context_state SET task = ? WHERE context = ? AND task = ?", [row.id, row.context, old.id]);
      const labels =
        "INSERT INTO task_labels (task, name, value) SELECT ?, name, value FROM task_labels WHERE task = ?";
      await tx.run(labels, [row.id, old.id]);
    };
    const claim = claimIdempotencyKey({ digest: keyOfRetry(old.id), fingerprint: "", task: row.id, seq });
    return [claim, locking(shardedLock("state", row.context), move)];
  }
}

async function madeRetry(sql: Sql, row: TaskRow | undefined): Promise<string | undefined> {
  const id = row && detailsOf(row).retriedAs;
  if (!row || id === undefined || (await findTask(sql, id))) return id;
  throw cannotRetry(row, `It has been retried already, as task ${id}, which has been deleted since.`);
}

/** Gives the id of the task's retry, which an earlier request may have made. */
export async function retryTask(runtime: Runtime, row: TaskRow, request: RetryRequest): Promise<string> {
  const { db } = runtime;
  try {
    return (await madeRetry(db, row)) ?? (await new Retries(runtime, request).make(row));
  } catch (refusal) {
    const id = await madeRetry(db, await findTask(db, row.id));
    if (id === undefined) throw refusal;
    return id;
  }
}
