// Takes into the log what comes from outside: a new task, an answer, a callback, or the repeat of one of them.

import type { StandardSchemaV1 } from "@standard-schema/spec";
import { z } from "zod";
import { atOnce, inSlices, nextSlice } from "../capacity/slices.js";
import { type Effect, type Recorder, recording } from "../db/database.js";
import { checkApprover, hasAnyOf } from "../protocol/approvers.js";
import { A2AError, invalidField, taskNotFound } from "../protocol/errors.js";
import { digestInPieces, digestOf } from "../protocol/ids.js";
import { nestsDeeperThan } from "../protocol/json.js";
import { pastLimit } from "../protocol/limits.js";
import type { AnswerEntry, Answerer, CallbackEntry, Entry, StartEntry } from "../protocol/log.js";
import { dataOf } from "../protocol/parts.js";
import { hasStopped, stateName } from "../protocol/states.js";
import type { Metadata } from "../protocol/types.js";
import { append, arrive, statusEntry, withHooks } from "./changes.js";
import { entryJson, firstIssues, prepare, type Written } from "./large-input.js";
import type { Accepted } from "./observe.js";
import { laneFor } from "./phases.js";
import { createRun } from "./run/context.js";
import type { Runtime } from "./runtime.js";
import { violationsOf, wordMissingData, wordViolations } from "./skill-schemas.js";
import type { Locked } from "./store/batch.js";
import { claimIdempotencyKey, findIdempotentRequest } from "./store/idempotency.js";
import { type Change, detailsOf, type OpenQuestion, type TaskDetails, type TaskRow } from "./store/task-row.js";
import type { Handler, Submission } from "./types.js";

const ANSWERS_REMEMBERED = 8;

function effectsOf({ idempotency, message, joins }: Submission, seq: number): Effect[] {
  const effects = joins.map((join) => join.effect);
  // First, so that a repeat is known as one before it is refused for anything else.
  if (idempotency) effects.unshift(claimIdempotencyKey({ ...idempotency, task: message.taskId, seq }));
  return effects;
}

const hooksOf = ({ joins }: Pick<Submission, "joins">): string[] => joins.map((join) => join.hook);

function joinedDetails(submission: NewTask): TaskDetails {
  return { hooks: hooksOf(submission), hasLabels: submission.joins.some((join) => join.labels) || undefined };
}

type NewTask = Pick<Submission, "agent" | "owner" | "skill" | "parent" | "joins"> & {
  message: { taskId: string; contextId: string };
};

export function newRow({ node, db }: Runtime, submission: NewTask): TaskRow {
  const { agent, owner, skill, message } = submission;
  const now = Date.now();
  return {
    id: message.taskId,
    agent,
    owner,
    context: message.contextId,
    skill,
    parent: submission.parent ?? null,
    state: "TASK_STATE_SUBMITTED",
    phase: "running",
    since: db.clock.now(),
    due: null,
    seq: 0,
    epoch: 0,
    stamp: 1,
    node,
    unloader: null,
    lane: null,
    keeps: 0,
    unfit: null,
    undos: 0,
    rereads: 0,
    ender: null,
    details: submission.joins.length > 0 ? JSON.stringify(joinedDetails(submission)) : null,
    crashes: 0,
    output: 0,
    created: now,
    updated: now,
  };
}

function checkParent(parent: string | null | undefined, locked: Locked): void {
  const state = parent ? locked.task(parent)?.state : undefined;
  if (state && hasStopped(state))
    throw new A2AError("UNSUPPORTED_OPERATION", "The task that makes this call has ended.");
}

/** For a task that may have to wait for a slot, which only its commit can tell. */
async function startOrQueue(
  runtime: Runtime,
  submission: Submission,
  handler: Handler,
  row: TaskRow,
  entry: StartEntry,
  json: string,
): Promise<void> {
  const { id, parent, context: contextId, agent, owner, skill } = row;
  const { message, origin } = entry;
  const { concurrency } = handler;
  if (concurrency)
    row.lane = laneFor(row, await concurrency.by?.({ id, contextId, agent, owner, skill, message, origin }));
  const plan = (_: unknown, locked: Locked): Change => {
    checkParent(parent, locked);
    const place = runtime.runs.slots.place(row, handler, locked);
    const working = statusEntry(row, "TASK_STATE_WORKING");
    const change =
      place.phase === "running"
        ? append(row, [entry, working], place, [json, JSON.stringify(working)])
        : append(row, [entry], { ...place, node: null, details: { unstarted: true } }, [json]);
    return { ...change, effects: effectsOf(submission, 1) };
  };
  try {
    const write = { id, fresh: row, parent, lane: row.lane ?? undefined, plan };
    const change = (await runtime.commits.write(write, json.length)) as Change;
    if (change.row.phase !== "running") return;
    const run = createRun(runtime, change.row, handler);
    run.releaseMessage = submission.keepMemory?.();
    void run.begin(entry);
  } finally {
    if (!runtime.runs.get(id)) runtime.runs.slots.release(id);
  }
}

async function start(runtime: Runtime, submission: Submission, written?: Written): Promise<Accepted> {
  const { agent, owner, skill, message, origin, parent } = submission;
  const handler = runtime.handler(agent, skill);
  if (!handler) throw new A2AError("SKILL_NOT_FOUND", `The agent no longer has the skill "${skill}".`);
  // A child waits for room, since its parent has been accepted.
  if (parent === undefined) runtime.runs.slots.checkRoomFor(owner);
  const row = newRow(runtime, submission);
  const working = statusEntry(row, "TASK_STATE_WORKING");
  const entry: StartEntry = {
    type: "start",
    format: 2,
    origin,
    message,
    timestamp: working.status.timestamp as string,
  };
  const json = entryJson(entry, written);
  const cursor = runtime.feed.open(row.id, "sender");
  try {
    if (parent !== undefined || handler.concurrency) await startOrQueue(runtime, submission, handler, row, entry, json);
    else {
      const effects = effectsOf(submission, 1);
      const run = createRun(runtime, row, handler, "claim", effects);
      run.releaseMessage = submission.keepMemory?.();
      run.journal.add(entry, json);
      run.journal.add(working);
      // Where nothing can refuse the task, its handler need not wait for the disk.
      if (effects.length > 0 || written) await run.journal.stored();
      // The commit of a large message and the start of its handler each take a while.
      if (written) await nextSlice(owner);
      void run.begin(entry);
    }
  } catch (error) {
    cursor.close();
    throw error;
  }
  return { cursor, contextId: row.context, seq: 1 };
}

/** Any node can refuse by the JSON Schema that a wait has stored. The wait's own schema has the last word. */
function* refusalBy(
  schema: Metadata | null | undefined,
  data: unknown,
  what: string,
): Generator<void, A2AError | undefined> {
  let issues: readonly StandardSchemaV1.Issue[] | undefined;
  try {
    const check = schema ? z.fromJSONSchema(schema) : undefined;
    issues = yield* firstIssues(check, data);
    yield;
    issues ??= check?.safeParse(data, { jitless: true }).error?.issues;
  } catch {
    return undefined;
  }
  if (!issues) return undefined;
  const violations = violationsOf(issues);
  const problem = data === undefined ? `It ${wordMissingData(schema, violations)}` : wordViolations(violations);
  return new A2AError("INVALID_PARAMS", `${what} does not fit, and the task goes on waiting. ${problem}`, {
    violations,
  });
}

function cannotAnswer({ id }: TaskRow, why: string): A2AError {
  return new A2AError("UNSUPPORTED_OPERATION", `Task ${id} ${why}`, { metadata: { taskId: id } });
}

/** The answer has the id and the parts of a recent one. */
class SameAnswer extends Error {}

interface Answering {
  /** The question that the answer names, if that is one of this task. */
  question: string | undefined;
  /** It is known to be no repeat. */
  isNew: boolean;
  digest: string;
  written: Written | undefined;
  /** A large answer has been checked before the commit, against the question that was open then. */
  checked?: { key: string | undefined; refusal: A2AError | undefined };
}

const CLOSED = "no longer asks that question. It has been answered or withdrawn, or its time is over.";

/** An approver is told the same whatever has become of the task. */
function checkStillAsked(row: TaskRow, by: Answerer, named: string | undefined): void {
  const { approvers, messageId } = detailsOf(row).question ?? {};
  if (!approvers || messageId !== named || !hasAnyOf(by, approvers.from)) throw cannotAnswer(row, CLOSED);
}

/**
 * A relayed question is open in several tasks. The first answer to any of them marks it in the task that asked first,
 * and after that only a parent can answer, to pass that answer on. Gives the change to that task, if it is another.
 */
function claimQuestion(
  { parent }: Submission,
  row: TaskRow,
  { relayOf, messageId }: OpenQuestion,
  locked: Locked,
): Change[] {
  const source = relayOf ? locked.task(relayOf.taskId) : row;
  const question = source?.owner === row.owner ? detailsOf(source).question : undefined;
  if (!source || !question || question.messageId !== (relayOf?.messageId ?? messageId)) throw cannotAnswer(row, CLOSED);
  if (question.answeredIn && parent !== undefined) return [];
  // A task that has turned an answer down may ask again.
  if ((question.answeredIn ?? row.id) !== row.id) throw cannotAnswer(row, CLOSED);
  return relayOf ? [append(source, [], { details: { question: { ...question, answeredIn: row.id } } })] : [];
}

function planAnswer(
  runtime: Runtime,
  submission: Submission,
  { question: named, isNew, digest, written, checked }: Answering,
  row: TaskRow,
  locked: Locked,
): Change {
  const { message, parent, by } = submission;
  const { question, answered = [] } = detailsOf(row);
  if (answered.includes(digest) && !isNew) throw new SameAnswer();
  if (submission.asApprover) checkStillAsked(row, by as Answerer, named);
  const time = runtime.db.clock.now();
  if (row.phase === "ended") {
    throw cannotAnswer(
      row,
      `has ended (${stateName(row.state)}). Leave out taskId to start another in the same context.`,
    );
  }
  if (named !== undefined && (!question || (question.messageId ?? named) !== named)) {
    throw cannotAnswer(row, "no longer asks the question that inReplyTo names. Get the task to see what it asks now.");
  }
  if (!question) throw cannotAnswer(row, "is running and has no open question. Wait for it to ask or to end.");
  if (time >= (question.until ?? Number.POSITIVE_INFINITY)) throw cannotAnswer(row, "no longer waits for this answer.");
  if (question.approvers) checkApprover(by as Answerer, question.approvers, row.id);
  const also = question.approvers && claimQuestion(submission, row, question, locked);
  const refusal =
    checked && checked.key === question.key
      ? checked.refusal
      : atOnce(refusalBy(question.schema, dataOf(message.parts), "The answer"));
  if (refusal) throw refusal;
  const entries: Entry[] = [{ type: "answer", message, key: question.key, by, time } satisfies AnswerEntry];
  if (row.phase !== "paused") entries.push(statusEntry(row, "TASK_STATE_WORKING"));
  const details = {
    answered: [...answered, digest].slice(-ANSWERS_REMEMBERED),
    question: undefined,
    hooks: withHooks(row, hooksOf(submission)),
  };
  const json = entries.map((entry) => entryJson(entry, entry.type === "answer" ? written : undefined));
  const change = arrive(row, entries, time, { parent: parent ?? row.parent, details }, json);
  return {
    ...change,
    also,
    effects: [...effectsOf(submission, change.row.seq), ...(submission.answered?.(row) ?? [])],
  };
}

/** Gives `inReplyTo` if it names a question of this task. Any other value may mean something else to its sender. */
async function questionNamed(
  { tasks }: Runtime,
  { asked, inReplyTo, asApprover }: Submission,
): Promise<string | undefined> {
  // An approval must never go to a question that was asked while it was on its way.
  if (asApprover) return inReplyTo ?? detailsOf(asked as TaskRow).question?.messageId;
  if (inReplyTo === undefined || inReplyTo === detailsOf(asked as TaskRow).question?.messageId) return inReplyTo;
  const names = (entry: Entry): boolean =>
    entry.type === "status" && !!entry.ask && entry.status.message?.messageId === inReplyTo;
  return (await tasks.said(asked as TaskRow, names)) ? inReplyTo : undefined;
}

/** Some clients give every message the same id. Only from one that does not is the same id a sign of a repeat. */
function variesIds({ tasks }: Runtime, { asked, message }: Submission): Promise<boolean> {
  return tasks.said(
    asked as TaskRow,
    (entry) =>
      (entry.type === "start" || entry.type === "answer") &&
      entry.message.messageId !== message.messageId &&
      !entry.message.metadata?.answeredBy,
  );
}

function follow({ feed, runs }: Runtime, row: TaskRow, seq: number): Accepted {
  const cursor = feed.open(row.id, "sender");
  const run = runs.get(row.id);
  const view = run?.replied && run.replied.seq < seq ? run.replied : undefined;
  if (run) run.replied = undefined;
  cursor.moveTo(view?.seq ?? 0, row.seq);
  return { cursor, contextId: row.context, seq, view };
}

async function answer(runtime: Runtime, submission: Submission, written?: Written): Promise<Accepted> {
  const { owner, message, asApprover, by, inReplyTo } = submission;
  const { id, parent } = submission.asked as TaskRow;
  const open = detailsOf(submission.asked as TaskRow).question;
  // Two approvers' clients may use the same id.
  const said = [message.messageId, message.parts, ...(asApprover ? [by?.id, inReplyTo ?? null] : [])];
  const digest = written ? await inSlices(owner, digestInPieces(said)) : digestOf(said);
  const answering: Answering = { question: await questionNamed(runtime, submission), isNew: false, digest, written };
  if (open && written) {
    const refusal = await inSlices(owner, refusalBy(open.schema, dataOf(message.parts), "The answer"));
    answering.checked = { key: open.key, refusal };
  }
  const plan = (row: TaskRow | undefined, locked: Locked): Change => {
    if (!row) throw taskNotFound(id);
    checkParent(submission.parent, locked);
    return planAnswer(runtime, submission, answering, row, locked);
  };
  for (;;) {
    try {
      const write = { id, parent: submission.parent ?? parent, others: open?.relayOf && [open.relayOf.taskId], plan };
      const { row } = (await runtime.commits.write(write, written?.message?.length)) as Change;
      return follow(runtime, row, row.seq);
    } catch (error) {
      if (!(error instanceof SameAnswer)) throw error;
    }
    const repeat = await repeatOf(runtime, submission);
    if (repeat) return repeat;
    if (asApprover || (await variesIds(runtime, submission))) return rejoin(runtime, id);
    answering.isNew = true;
  }
}

/** Follows a task from its entry `seq`, or as it stands. */
export async function rejoin(runtime: Runtime, id: string, seq?: number): Promise<Accepted> {
  const cursor = runtime.feed.open(id, "sender");
  try {
    const row = await runtime.tasks.row(undefined, id);
    cursor.grew(row.seq);
    return { cursor, contextId: row.context, seq: seq ?? row.seq };
  } catch (error) {
    cursor.close();
    throw error;
  }
}

async function repeatOf(runtime: Runtime, { idempotency }: Submission): Promise<Accepted | undefined> {
  const first = idempotency && (await findIdempotentRequest(runtime.db, idempotency.digest));
  if (!first) return undefined;
  if (idempotency.fingerprint !== first.fingerprint && !idempotency.byKeyAlone) {
    throw invalidField("Idempotency-Key", "This key was used for another request. Use a new key for each request");
  }
  return rejoin(runtime, first.task, first.seq);
}

export async function accept(runtime: Runtime, submission: Submission): Promise<Accepted> {
  const written = submission.large ? await inSlices(submission.owner, prepare(submission)) : undefined;
  if (submission.parent === undefined ? runtime.stopping : runtime.stopped) {
    throw new A2AError("UNAVAILABLE", "The server is shutting down.", { retryAfterSeconds: 1 });
  }
  try {
    if (runtime.db.fault && submission.parent === undefined) throw runtime.db.fault;
    return await (submission.asked ? answer(runtime, submission, written) : start(runtime, submission, written));
  } catch (refusal) {
    const repeat = await repeatOf(runtime, submission);
    if (!repeat) throw refusal;
    return repeat;
  }
}

export interface Callback extends Pick<CallbackEntry, "name" | "data" | "by"> {
  /** A second callback with this digest is refused. */
  once?: string;
}

export async function acceptCallback(
  runtime: Runtime,
  { id, parent, owner }: TaskRow,
  { once, ...callback }: Callback,
  record?: Recorder,
): Promise<void> {
  const { limits, db, commits } = runtime;
  const what = `The callback ${JSON.stringify(callback.name)}`;
  if (nestsDeeperThan(callback.data, limits.jsonDepth)) {
    throw pastLimit("body", limits, "jsonDepth", "levels of nesting");
  }
  const repeated = new A2AError("CONFLICT", `${what} has been received already, and its URL takes only one.`);
  if (once !== undefined && (await findIdempotentRequest(db, once))) throw repeated;
  const plan = (row: TaskRow | undefined): Change => {
    if (!row) throw taskNotFound(id);
    if (row.phase === "ended")
      throw new A2AError("CONFLICT", `Task ${id} has ended (${stateName(row.state)}), and takes no callback.`);
    const { callbacks = [], unused = 0 } = detailsOf(row);
    const refusals = callbacks.flatMap(([name, schema]) =>
      name === callback.name ? [atOnce(refusalBy(schema, callback.data, what))] : [],
    );
    if (refusals.length > 0 && refusals.every(Boolean)) throw refusals[0];
    if (unused >= limits.unusedCallbacks) {
      const message = `Task ${id} has ${unused} callbacks that it has not waited for yet (limits.unusedCallbacks).`;
      if (refusals.length === 0 || unused >= 2 * limits.unusedCallbacks)
        throw new A2AError("TOO_MANY_REQUESTS", message);
    }
    const time = db.clock.now();
    const change = arrive(row, [{ type: "callback", ...callback, time }], time, { details: { unused: unused + 1 } });
    const claim =
      once && claimIdempotencyKey({ digest: once, fingerprint: "", task: id, seq: change.row.seq }, repeated);
    return {
      ...change,
      effects: [...(claim ? [claim] : []), ...recording(record, { action: "task.callback", target: id, owner })],
    };
  };
  await commits.write({ id, parent, plan });
}
