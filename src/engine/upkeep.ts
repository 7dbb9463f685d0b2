// The engine's work in the background. Every node does all of it, and the store's locks keep them apart.

import ms from "ms";
import { hasEnded } from "../protocol/states.js";
import { deleteEndedBefore } from "../store/retention.js";
import { countRunningByOwner } from "../store/task-counts.js";
import { findOpenChildren, findOverdue, findRunningChildrenOfStopped, readHeads } from "../store/task-queries.js";
import { endFromOutside } from "./changes.js";
import type { Runtime } from "./runtime.js";

const EXPIRED_AT_ONCE = 1000;
/** Retention takes this many small transactions in a row, with other writers in between. */
const DELETIONS_AT_ONCE = 100;

async function cancelAll({ commits }: Runtime, ids: readonly string[]): Promise<void> {
  const why = "The task that called this one has ended.";
  const cancel = (id: string): Promise<unknown> =>
    commits.write({
      id,
      plan: (row) => (row && !hasEnded(row.state) ? endFromOutside(row, "TASK_STATE_CANCELED", why) : undefined),
    });
  await Promise.all(ids.map(cancel));
}

export async function cancelChildren(runtime: Runtime, parent: string): Promise<void> {
  await cancelAll(runtime, await findOpenChildren(runtime.db, parent));
}

/** For children that began as their parent ended, or whose parent's node died before it could reach them. */
export async function cancelOrphans(runtime: Runtime): Promise<void> {
  await cancelAll(runtime, await findRunningChildrenOfStopped(runtime.db));
}

export async function expireQuestions({ db, commits, inputTimeout }: Runtime): Promise<void> {
  const now = Date.now();
  const why = `No answer came within ${ms(inputTimeout)}.`;
  const expire = (id: string): Promise<unknown> =>
    commits.write({
      id,
      plan: (row) => (row?.due && row.due <= now ? endFromOutside(row, "TASK_STATE_FAILED", why) : undefined),
    });
  await Promise.all((await findOverdue(db, now, EXPIRED_AT_ONCE)).map(expire));
}

export async function deleteOldTasks(runtime: Runtime): Promise<void> {
  const { db, retention, hooks } = runtime;
  for (let round = 0; round < DELETIONS_AT_ONCE && !runtime.stopping; round++) {
    if (!(await deleteEndedBefore(db, Date.now() - retention, hooks))) return;
    await new Promise(setImmediate);
  }
}

/** Finds what other nodes have done to the tasks that this one runs or watches: to `changed`, or to any. */
export async function lookAtOthers({ db, feed, runs }: Runtime, changed?: readonly string[]): Promise<void> {
  const ids = changed?.filter((id) => feed.has(id) || runs.get(id)) ?? [
    ...new Set([...feed.taskIds(), ...runs.all().map((run) => run.row.id)]),
  ];
  if (ids.length === 0) return;
  for (const head of await readHeads(db, ids)) {
    runs.get(head.id)?.notice(head);
    feed.grew(head.id, head.seq);
  }
}

export async function countOthers({ db, runs }: Runtime): Promise<void> {
  runs.countAll(await countRunningByOwner(db));
}
