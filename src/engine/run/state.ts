// `ctx.state`: JSON that lasts for one caller's context.

import { setTimeout as sleep } from "node:timers/promises";
import { type Effect, locking, type Sql, shardedLock, type Transaction } from "../../db/database.js";
import { type BackoffLimits, backoff } from "../../protocol/backoff.js";
import { A2AError, isError } from "../../protocol/errors.js";
import { asJson, nameOf } from "../content.js";
import { SkillError, storeError } from "../errors.js";
import type { TaskRow } from "../store/task-row.js";
import type { Frame, Operation } from "./frame.js";
import { seriesOf } from "./keys.js";
import { fingerprintOf, type OperationRecord } from "./past.js";
import type { Run } from "./run.js";

const AFTER_A_CONFLICT: BackoffLimits = { firstMs: 4, longestMs: 500 };
const IN_CONTEXT = "context = ? AND agent = ? AND owner = ?";

/** An update takes a while, and what a run does to its key afterwards must follow it. */
const UPDATES = new WeakMap<Run, Map<string, Promise<unknown>>>();

const contextOf = ({ row }: Pick<Run, "row">): string[] => [row.context, row.agent, row.owner];

const inContext = ({ row }: Run, effect: Effect): Effect => locking(shardedLock("state", row.context), effect);

async function read(sql: Sql, run: Run, key: string): Promise<string | undefined> {
  const select = `SELECT value FROM context_state WHERE ${IN_CONTEXT} AND name = ?`;
  return (await sql.get<{ value: string }>(select, [...contextOf(run), JSON.stringify(key)]))?.value;
}

async function write(tx: Transaction, run: Run, key: string, json: string | undefined): Promise<void> {
  const [context, name] = [contextOf(run), JSON.stringify(key)];
  await tx.run(`DELETE FROM context_state WHERE ${IN_CONTEXT} AND name = ?`, [...context, name]);
  if (json === undefined) return;
  const others = await tx.get<{ bytes: number | null }>(
    `SELECT sum(octet_length(name) + octet_length(value)) AS bytes FROM context_state WHERE ${IN_CONTEXT}`,
    context,
  );
  const { stateBytes } = run.runtime.limits;
  if ((others?.bytes ?? 0) + Buffer.byteLength(name + json) > stateBytes) {
    const message = `With ${name}, this context's state would pass the limit of ${stateBytes} bytes (limits.stateBytes).`;
    throw new A2AError("INVALID_PARAMS", message);
  }
  await tx.run("INSERT INTO context_state (context, agent, owner, name, value, task) VALUES (?, ?, ?, ?, ?, ?)", [
    ...context,
    name,
    json,
    run.row.id,
  ]);
}

const parsed = (json: string | undefined): unknown => (json === undefined ? undefined : JSON.parse(json));

/** A value that a task has read, and has not replaced since. */
export interface StateRead {
  key: string;
  fingerprint: string;
  /** The task has written this key too, and so may itself have deleted it. */
  written: boolean;
}

/** The reads among the `kept` operations. `all` are in the order in which they began. */
export function stateReadsIn(all: readonly OperationRecord[], kept: ReadonlySet<OperationRecord>): StateRead[] {
  const reads = new Map<string, StateRead>();
  for (const record of all) {
    if (record.begin.kind !== "state" || !record.succeeded) continue;
    const [, verb, key = ""] = /^(\w+) (.*)$/s.exec(record.begin.name) ?? [];
    const read = reads.get(key);
    if (!kept.has(record)) {
      if (read && verb !== "get") read.written = true;
    } else if (verb === "get") reads.set(key, { key, fingerprint: fingerprintOf(record.outcome), written: false });
    else reads.delete(key);
  }
  return [...reads.values()];
}

/** The key of a value that another task has changed since this one read it. */
export async function findStaleRead(sql: Sql, row: TaskRow, reads: readonly StateRead[]): Promise<string | undefined> {
  const select = `SELECT value, task FROM context_state WHERE ${IN_CONTEXT} AND name = ?`;
  for (const { key, fingerprint, written } of reads) {
    const now = await sql.get<{ value: string; task: string }>(select, [...contextOf({ row }), JSON.stringify(key)]);
    const isOwn = now ? now.task === row.id : written;
    if (!isOwn && fingerprintOf({ result: parsed(now?.value) }) !== fingerprint) return key;
  }
  return undefined;
}

function begin(
  run: Run,
  frame: Frame,
  verb: string,
  key: string,
  work: (operation: Operation) => Promise<void>,
): Promise<unknown> {
  const { operations } = run;
  const name = `${verb} ${nameOf(key, "A key of ctx.state")}`;
  const updates = UPDATES.get(run) ?? new Map<string, Promise<unknown>>();
  UPDATES.set(run, updates);
  return operations.begin(frame, { kind: "state", name, series: seriesOf(name, "state") }, async (operation) => {
    try {
      const done = updates.get(key)?.then(() => work(operation)) ?? work(operation);
      if (verb === "update" || updates.has(key))
        updates.set(
          key,
          done.catch(() => {}),
        );
      await done;
    } catch (error) {
      run.throwIfOver();
      operation.thrown = error instanceof A2AError ? new SkillError(error.message) : error;
      operations.finish(operation, operations.resultEntry(operation, { error: storeError(operation.thrown) }));
    }
  }).promise;
}

/** After the run's own earlier writes. */
async function current(run: Run, key: string): Promise<string | undefined> {
  await run.journal.stored();
  return run.read(() => read(run.runtime.db, run, key));
}

export function getState(run: Run, frame: Frame, key: string): Promise<unknown> {
  const { operations } = run;
  return begin(run, frame, "get", key, async (operation) => {
    operations.finish(operation, operations.resultEntry(operation, { result: parsed(await current(run, key)) }));
  });
}

export function setState(run: Run, frame: Frame, key: string, value: unknown): Promise<unknown> {
  const { operations } = run;
  const json = JSON.stringify(asJson(value, "The value of ctx.state.set"));
  return begin(run, frame, "set", key, (operation) =>
    operations.finishIf(
      operation,
      operations.resultEntry(operation, {}),
      inContext(run, (tx) => write(tx, run, key, json)),
    ),
  );
}

/** Holds no lock while `change` runs. If another task has written meanwhile, it is called again. */
export function updateState(
  run: Run,
  frame: Frame,
  key: string,
  change: (value: unknown) => unknown,
): Promise<unknown> {
  const { operations } = run;
  if (typeof change !== "function") throw new SkillError("ctx.state.update takes a key and a function.");
  return begin(run, frame, "update", key, async (operation) => {
    for (let conflicts = 0; operations.open.has(operation); conflicts++) {
      const before = await current(run, key);
      const result = asJson(await change(parsed(before)), "The value of ctx.state.update");
      try {
        return await operations.finishIf(
          operation,
          operations.resultEntry(operation, { result }),
          inContext(run, async (tx) => {
            if ((await read(tx, run, key)) !== before) throw new A2AError("CONFLICT", "The state has changed.");
            await write(tx, run, key, JSON.stringify(result));
          }),
        );
      } catch (error) {
        if (!isError(error, "CONFLICT")) throw error;
      }
      await sleep(Math.random() * backoff(conflicts, AFTER_A_CONFLICT));
    }
  });
}
