// Takes a message into the log: as a new task, as an answer, or as the repeat of a request that is there already.

import { A2AError, invalidField, taskNotFound } from "../protocol/errors.js";
import type { StartEntry } from "../protocol/log.js";
import { hasEnded, isParked, stateName } from "../protocol/states.js";
import type { Change } from "../store/batch.js";
import type { Effect } from "../store/database.js";
import { claimIdempotencyKey, findIdempotentRequest } from "../store/idempotency.js";
import type { TaskRow } from "../store/task-row.js";
import { append, statusEntry, withHooks } from "./changes.js";
import type { Accepted } from "./observe.js";
import { Run } from "./run.js";
import type { Runtime } from "./runtime.js";
import type { Handler, Submission } from "./types.js";

function effectsOf({ idempotency, message, joins }: Submission, seq: number): Effect[] {
  const effects = joins.map((join) => join.effect);
  // First, so that a repeat is known as one before it is refused for anything else.
  if (idempotency) effects.unshift((tx) => claimIdempotencyKey(tx, { ...idempotency, task: message.taskId, seq }));
  return effects;
}

const hooksOf = ({ joins }: Submission, joined: string): string =>
  withHooks(
    joined,
    joins.map((join) => join.hook),
  );

function handlerOf(runtime: Runtime, { agent, skill }: Submission): Handler {
  const handler = runtime.handler(agent, skill);
  if (!handler) throw new A2AError("SKILL_NOT_FOUND", `The agent no longer has the skill "${skill}".`);
  return handler;
}

async function start(runtime: Runtime, submission: Submission): Promise<Accepted> {
  const { agent, owner, skill, message, origin } = submission;
  const handler = handlerOf(runtime, submission);
  runtime.runs.checkRoomFor(owner);
  const now = Date.now();
  const row: TaskRow = {
    id: message.taskId,
    agent,
    owner,
    context: message.contextId,
    skill,
    parent: submission.parent ?? null,
    state: "TASK_STATE_SUBMITTED",
    seq: 0,
    epoch: 0,
    node: runtime.node,
    crashes: 0,
    output: 0,
    hooks: hooksOf(submission, ""),
    created: now,
    updated: now,
    due: null,
  };
  const working = statusEntry(row, "TASK_STATE_WORKING");
  const entry: StartEntry = { type: "start", origin, message, timestamp: working.status.timestamp as string };
  const json = JSON.stringify(entry);
  const effects = effectsOf(submission, 1);
  const run = new Run(runtime, row, handler, effects);
  const cursor = runtime.feed.open(row.id, "sender");
  run.journal.add(entry, json);
  run.journal.add(working);
  try {
    // Where nothing can refuse the task, its handler need not wait for the disk.
    if (effects.length > 0) await run.journal.stored();
  } catch (error) {
    cursor.close();
    throw error;
  }
  void run.begin(entry);
  return { cursor, contextId: row.context, seq: 1 };
}

function planAnswer(runtime: Runtime, submission: Submission, row: TaskRow | undefined): Change {
  const { message, owner, parent } = submission;
  if (!row) throw taskNotFound(message.taskId);
  if (!isParked(row.state)) {
    const why = hasEnded(row.state)
      ? `has ended (${stateName(row.state)}). Leave out taskId to start another in the same context.`
      : "is running and has no open question. Wait for it to ask or to end.";
    throw new A2AError("UNSUPPORTED_OPERATION", `Task ${row.id} ${why}`, { metadata: { taskId: row.id } });
  }
  // A run that holds the question keeps its task, and finds the answer in the log.
  const held = row.node !== null;
  if (!held) runtime.runs.checkRoomFor(owner);
  const change = append(row, [{ type: "answer", message }, statusEntry(row, "TASK_STATE_WORKING")], {
    hooks: hooksOf(submission, row.hooks),
    parent: parent ?? row.parent,
    ...(!held && { node: runtime.node, epoch: row.epoch + 1 }),
  });
  return { ...change, effects: effectsOf(submission, change.row.seq) };
}

async function answer(runtime: Runtime, submission: Submission): Promise<Accepted> {
  const handler = handlerOf(runtime, submission);
  let held = false;
  const plan = (row: TaskRow | undefined): Change => {
    held = row?.node !== null;
    return planAnswer(runtime, submission, row);
  };
  const { row } = (await runtime.commits.write({ id: submission.message.taskId, plan })) as Change;
  const cursor = runtime.feed.open(row.id, "sender");
  cursor.grew(row.seq);
  if (!held) void new Run(runtime, row, handler).resume();
  return { cursor, contextId: row.context, seq: row.seq };
}

async function repeatOf(runtime: Runtime, { idempotency }: Submission): Promise<Accepted | undefined> {
  const first = idempotency && (await findIdempotentRequest(runtime.db, idempotency.digest));
  if (!first) return undefined;
  if (first.fingerprint !== idempotency.fingerprint) {
    throw invalidField("Idempotency-Key", "This key was used for another request. Use a new key for each request");
  }
  const cursor = runtime.feed.open(first.task, "sender");
  try {
    const row = await runtime.tasks.row(undefined, first.task);
    cursor.grew(row.seq);
    return { cursor, contextId: row.context, seq: first.seq };
  } catch (error) {
    cursor.close();
    throw error;
  }
}

export async function accept(runtime: Runtime, submission: Submission): Promise<Accepted> {
  if (submission.parent === undefined ? runtime.stopping : runtime.stopped) {
    throw new A2AError("UNAVAILABLE", "The server is shutting down.", { retryAfterSeconds: 1 });
  }
  try {
    return await (submission.answers ? answer(runtime, submission) : start(runtime, submission));
  } catch (refusal) {
    const repeat = await repeatOf(runtime, submission);
    if (!repeat) throw refusal;
    return repeat;
  }
}
