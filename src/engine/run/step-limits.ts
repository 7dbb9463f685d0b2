// A step's `limit`, over all tasks and nodes. A row of limited_steps is a place in line or, with a node, a slot.
// Rows change only in effects of their task's commits, or when that task or its node is gone.

import { type Effect, locking, type Transaction } from "../../db/database.js";
import { A2AError } from "../../protocol/errors.js";
import { digestOf, newId } from "../../protocol/ids.js";
import { append, arrive } from "../changes.js";
import { outlastOutage, type Runtime } from "../runtime.js";
import type { Change, Phase, TaskRow } from "../store/task-row.js";
import type { Frame, Operation } from "./frame.js";
import { Superseded } from "./journal.js";
import type { Run } from "./run.js";

const LIMITS_LOCK = "limited steps";
const CALLED_AT_ONCE = 1000;

interface Place {
  name: string;
  task: string;
  step: string;
}

interface Entrant extends Place {
  most: number;
  /** An attempt may give up its row late, after an outage or a freeze, when the row is a later attempt's already. */
  ticket: string;
}

interface InLine extends Place {
  most: number;
  called: number;
  phase: Phase | null;
  parent: string | null;
}

const HOLDING = "SELECT count(*) AS total FROM limited_steps WHERE node IS NOT NULL AND name = ?";

async function enter(tx: Transaction, { name, task, step, most, ticket }: Entrant, node: string): Promise<boolean> {
  const { id } = (await tx.get(
    `INSERT INTO limited_steps (name, task, step, most, ticket, called) VALUES (?, ?, ?, ?, ?, 0) ON CONFLICT (task, step)
     DO UPDATE SET name = excluded.name, most = excluded.most, ticket = excluded.ticket, node = NULL, called = 0
     RETURNING id`,
    [name, task, step, most, ticket],
  )) as { id: number };
  const ahead = "SELECT 1 FROM limited_steps WHERE node IS NULL AND name = ? AND id < ? LIMIT ?";
  const changed = await tx.run(
    `UPDATE limited_steps SET node = ? WHERE id = ? AND (${HOLDING}) + (SELECT count(*) FROM (${ahead}) AS ahead) < most`,
    [node, id, name, name, id, most],
  );
  return changed > 0;
}

/** For a task that may never come back for its places, which would hold up those behind them. */
export const leaveLines = (task: string): Effect =>
  locking(LIMITS_LOCK, async (tx) => {
    await tx.run("DELETE FROM limited_steps WHERE task = ? AND node IS NULL", [task]);
  });

/** Commits an effect with no entries, in the task's place in the group commit. */
async function write(runtime: Runtime, { id, parent }: TaskRow, effect: Effect, epoch?: number): Promise<void> {
  const plan = (row: TaskRow | undefined): Change | undefined => {
    if (epoch !== undefined && row?.epoch !== epoch) throw new Superseded(row);
    return row && { ...append(row, []), effects: [locking(LIMITS_LOCK, effect)] };
  };
  await runtime.commits.write({ id, parent, plan });
}

/** Tells the first in line that there is room, as far as there is. Those whose task has ended or paused step out. */
async function callNext(runtime: Runtime, name: string): Promise<void> {
  const { db, commits } = runtime;
  for (let more = true; more; ) {
    const select = `SELECT line.*, phase, parent FROM limited_steps AS line LEFT JOIN tasks ON tasks.id = line.task
      WHERE line.node IS NULL AND name = ? ORDER BY line.id LIMIT ?`;
    const [first] = await db.all<InLine>(select, [name, 1]);
    const room = first ? first.most - ((await db.get<{ total: number }>(HOLDING, [name]))?.total ?? 0) : 0;
    if (room <= 0) return;
    const next = await db.all<InLine>(select, [name, Math.min(room, CALLED_AT_ONCE)]);
    const left = ({ phase }: { phase: Phase | null }): boolean => phase === "ended" || phase === "paused" || !phase;
    const call = ({ task, step, parent }: InLine): Promise<unknown> => {
      const where = "WHERE task = ? AND step = ? AND node IS NULL";
      const plan = (row: TaskRow | undefined): Change | undefined => {
        if (!row) return undefined;
        const time = db.clock.now();
        const sql = left(row)
          ? `DELETE FROM limited_steps ${where}`
          : `UPDATE limited_steps SET called = 1 ${where} AND called = 0`;
        const effect: Effect = async (tx) => {
          if ((await tx.run(sql, [task, step])) === 0) throw new A2AError("CONFLICT", "Another has called it.");
        };
        return {
          ...(left(row) ? append(row, []) : arrive(row, [{ type: "vacancy", key: step, time }], time)),
          effects: [locking(LIMITS_LOCK, effect)],
        };
      };
      return commits.write({ id: task, parent, plan });
    };
    const calls = await Promise.allSettled(next.filter((place) => left(place) || !place.called).map(call));
    more = next.some(left) && calls.some((call) => call.status === "fulfilled" && call.value);
  }
}

/** Frees the slots of nodes that have died, and makes up for any call that a crash has lost. */
export async function tendLimits(runtime: Runtime): Promise<void> {
  const { db, cluster } = runtime;
  const holders = await db.all<{ node: string }>("SELECT DISTINCT node FROM limited_steps WHERE node IS NOT NULL");
  for (const node of await cluster.dead(holders.map(({ node }) => node))) {
    await db.transaction(async (tx) => {
      await tx.lock(LIMITS_LOCK);
      await tx.run("DELETE FROM limited_steps WHERE node = ?", [node]);
    });
  }
  const after = "SELECT min(name) AS name FROM limited_steps WHERE node IS NULL AND name > ?";
  for (let name: string | undefined = ""; name !== undefined; ) {
    name = (await db.get<{ name: string | null }>(after, [name]))?.name ?? undefined;
    if (name !== undefined) await callNext(runtime, name);
  }
}

/** Resolves once the attempt has a slot, with the function that gives it back. An aborted attempt loses it too. */
export async function takeSlot(
  run: Run,
  operation: Operation,
  attempt: Frame,
  limit: { name: string; max: number },
): Promise<() => void> {
  const { runtime, journal } = run;
  const place: Entrant = {
    name: digestOf(limit.name),
    task: run.row.id,
    step: digestOf(operation.key),
    most: Math.min(limit.max, 2 ** 30),
    ticket: newId(),
  };
  let released = false;
  const release = (): void => {
    if (released) return;
    released = true;
    // The place in line belongs to the task, which may go on in another run.
    const mine = run.over ? "ticket = ? AND node IS NOT NULL" : "ticket = ?";
    const leave: Effect = async (tx) => {
      const { task, step, ticket } = place;
      await tx.run(`DELETE FROM limited_steps WHERE task = ? AND step = ? AND ${mine}`, [task, step, ticket]);
    };
    const left = outlastOutage(
      () => write(runtime, run.row, leave),
      () => runtime.stopped,
    );
    runtime.background(left.then(() => callNext(runtime, place.name)));
  };
  operation.promise.catch(release);
  try {
    for (let taken = false; !taken; ) {
      await journal.stored();
      const effect: Effect = async (tx) => {
        taken = await enter(tx, place, runtime.node);
      };
      await run.read(() => write(runtime, run.row, effect, run.row.epoch));
      if (taken || !run.operations.open.has(operation)) break;
      await new Promise<unknown>((settle) => {
        const about = { type: "limit", name: limit.name } as const;
        run.waits.open({ operation, about, address: `vacancy ${place.step}`, pins: !run.handler.resumable, settle });
      });
    }
  } catch (error) {
    run.abandon(error);
    released = false;
    release();
    run.throwIfOver();
  }
  // It may have been given up while it was being taken.
  released = false;
  attempt.limit = limit.name;
  attempt.signal.addEventListener("abort", release);
  return release;
}
