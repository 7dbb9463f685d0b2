// `ctx.sleep`, `ctx.ask` and `ctx.waitFor`.

import type { StandardSchemaV1 } from "@standard-schema/spec";
import ms from "ms";
import { type Approvers, approversIn, freeMetadata, objectionTo, roleOrRoles } from "../../protocol/approvers.js";
import { digestOf } from "../../protocol/ids.js";
import { defined } from "../../protocol/json.js";
import type { AnswerEntry, Answerer, CallbackEntry, Outcome, StatusEntry } from "../../protocol/log.js";
import { sponsorOf } from "../../protocol/owners.js";
import { dataOf, textOf } from "../../protocol/parts.js";
import type { Metadata, Part } from "../../protocol/types.js";
import { statusEntry } from "../changes.js";
import { checkKeys, metadataOf, millisecondsOf, nameOf, partsOf, strayKeyIn } from "../content.js";
import { SkillError, storeError, timeoutError } from "../errors.js";
import { isSchema, lenientSchemaOf, violationsOf, wordViolations } from "../skill-schemas.js";
import type { Answer, AskOptions, Duration, WaitOptions } from "../types.js";
import type { Frame, Operation, OperationSpec } from "./frame.js";
import { seriesOf } from "./keys.js";
import type { Run } from "./run.js";
import type { Arrived, Wait } from "./waits.js";

/** 2001, as a date. */
const LIKE_A_DATE = 1e12;
const WAIT_OPTIONS = ["timeout", "signal", "schema"];
const NAME_CHARACTERS = 80;
/** With its zone, since nodes need not agree on a local time. A step's result holds a date in this form. */
const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)$/;

/** The name of the stored error that ends a wait whose answer was taken by the rules of older code. No skill sees it. */
const NOT_AN_APPROVER = "NotAnApprover";

let lastRank = 0;

/** What the log has of each `answer.by` that a handler was given, and may have changed. */
const ANSWERERS = new WeakMap<Answerer, Answerer>();

/** Only someone who has answered can be named as having done so. */
export function answererOf(given: Answerer): Answerer {
  const known = ANSWERERS.get(given);
  if (!known) throw new SkillError("by takes the by of an answer, as ctx.ask gave it.");
  return known;
}

/** Gives a wait its result. A run that could not be resumed must not act on one that a crash may take back. */
export function conclude(run: Run, operation: Operation, outcome: Outcome, result?: unknown): void {
  const { operations, handler } = run;
  operations.finish(operation, operations.resultEntry(operation, outcome), { result, stored: !handler.resumable });
}

/** Starts an operation that only waits, until it is settled or `signal` withdraws it. */
export function beginWait(
  run: Run,
  frame: Frame,
  spec: OperationSpec,
  signal: AbortSignal | undefined,
  waitOf: (operation: Operation) => Omit<Wait, "operation">,
): Operation {
  if (signal !== undefined && !(signal instanceof AbortSignal)) throw new SkillError("signal must be an AbortSignal.");
  return run.operations.begin(frame, spec, (operation) => {
    const withdraw = (): void => {
      // The task's own end is no result.
      if (run.over || !run.waits.close(operation)) return;
      conclude(run, operation, { error: { name: "AbortError", message: "The wait was withdrawn by its signal." } });
    };
    run.waits.open({ operation, ...waitOf(operation) });
    if (!signal) return;
    if (signal.aborted) return withdraw();
    const forget = (): void => signal.removeEventListener("abort", withdraw);
    signal.addEventListener("abort", withdraw);
    operation.promise.then(forget, forget);
  });
}

function endOf(run: Run, given: Duration | Date): number {
  if (typeof given === "number" && Number.isFinite(given) && given > LIKE_A_DATE)
    throw new SkillError(`ctx.sleep got ${given} milliseconds, which looks like a date. Pass a Date for that.`);
  if (!(given instanceof Date) && !ISO_TIME.test(String(given))) return run.now() + millisecondsOf(given, "ctx.sleep");
  const time = new Date(given).getTime();
  if (Number.isNaN(time)) throw new SkillError("ctx.sleep got a date that is not valid.");
  // A date in the past ends the sleep at once, but does not put it ahead of what has arrived already.
  return Math.max(time, run.now());
}

export async function sleep(run: Run, frame: Frame, given: Duration | Date, options: WaitOptions = {}): Promise<void> {
  checkKeys(options, "The second argument of ctx.sleep", ["signal"]);
  const until = endOf(run, given);
  // A date is often worked out from the time.
  const hint = given instanceof Date ? undefined : digestOf(given);
  const spec: OperationSpec = { kind: "sleep", name: "", series: "%sleep", hint, until };
  const waitOf = (operation: Operation): Omit<Wait, "operation"> => ({
    about: { type: "sleep", until: operation.record.begin.until },
    settle: () => conclude(run, operation, {}),
  });
  await run.operations.whenSure(frame, spec, () => beginWait(run, frame, spec, options.signal, waitOf).promise);
}

interface Expected<Entry> extends Pick<OperationSpec, "name" | "series"> {
  kind: "question" | "callback";
  /** What did not come, as in "No answer came". */
  what: string;
  dataOf(entry: Entry): unknown;
  /** Asked only of what is about to become a result, so that a result stands whatever the code says later. */
  objectionTo?(entry: Entry): string | undefined;
  from?: string[];
  /** `problem` says why the last one was turned down. */
  waitOf(operation: Operation, problem: string | undefined): Partial<Wait>;
}

/** Waits for an answer or a callback that fits the schema. Its JSON Schema lets through some that do not. */
async function expect<Entry>(
  run: Run,
  frame: Frame,
  expected: Expected<Entry>,
  { schema, signal, timeout }: WaitOptions & { schema?: StandardSchemaV1 },
): Promise<{ entry: Entry; data: unknown }> {
  const { kind, name, series, what, from } = expected;
  const { inputTimeout } = run.runtime;
  if (schema !== undefined && !isSchema(schema))
    throw new SkillError("schema must be a Standard Schema, such as one of zod.");
  const limit = timeout === undefined ? undefined : millisecondsOf(timeout, "timeout");
  const asked = run.now();
  let until = limit === undefined ? undefined : asked + limit;
  let began: number | undefined;
  const rank = ++lastRank;
  for (let problem: string | undefined; ; ) {
    const spec = { kind, name, series, time: began === undefined ? asked : undefined, until };
    const operation = beginWait(run, frame, spec, signal, (operation) => {
      const { until, time } = operation.record.begin;
      const settle = (arrived?: Arrived): void => {
        if (arrived) {
          const message = expected.objectionTo?.(arrived.arrival as Entry);
          const error = message === undefined ? undefined : { name: NOT_AN_APPROVER, message };
          conclude(run, operation, { arrival: arrived.seq, error }, arrived.arrival);
          return;
        }
        const message = `No ${what} came within ${ms((until as number) - (began ?? time))}.`;
        conclude(run, operation, { error: storeError(timeoutError(message)) });
      };
      const why = `No ${what} came within ${ms(inputTimeout)}.`;
      const expiry = until === undefined ? { at: (began ?? time) + inputTimeout, why } : undefined;
      return { about: { type: kind, name, until, from }, expiry, settle, rank, ...expected.waitOf(operation, problem) };
    });
    until = operation.record.begin.until;
    began ??= operation.record.begin.time;
    let entry: Entry;
    try {
      entry = (await operation.promise) as Entry;
    } catch (error) {
      if ((error as Error).name !== NOT_AN_APPROVER) throw error;
      problem = (error as Error).message;
      run.output.warn(frame, `The ${what} was dropped. ${problem}`);
      if (!run.admits(frame)) return run.refuse(frame);
      continue;
    }
    const data = expected.dataOf(entry);
    const checked = schema ? await schema["~standard"].validate(data) : { value: data };
    if (!checked.issues) return { entry, data: checked.value };
    problem = wordViolations(violationsOf(checked.issues));
    run.output.warn(frame, `The ${what} did not fit its schema, and was dropped. ${problem}`);
    if (!run.admits(frame)) return run.refuse(frame);
  }
}

function approversOf({ from, except }: AskOptions): Approvers | undefined {
  if (from === undefined && except === undefined) return undefined;
  if (from === undefined) throw new SkillError("except needs from, which names the role of those who may answer.");
  const roles = roleOrRoles.safeParse(from).data;
  if (!roles) throw new SkillError('from must be a role, such as "manager", or a list of 1 to 100 roles.');
  const ids = (except === undefined ? [] : [except].flat()).map((person) => person?.id);
  if (ids.some((id) => typeof id !== "string"))
    throw new SkillError("except must be task.caller, an answer's by, or a list of those.");
  return { from: [...new Set([roles].flat())], ...(ids.length > 0 && { except: [...new Set(ids.map(sponsorOf))] }) };
}

/** What a question's metadata says of who may answer it. */
function rightsOf(options: AskOptions): { approvers?: Approvers; relayOf?: unknown } {
  const { relay } = options;
  const approvers = approversIn(relay);
  if (!relay || !approvers) return { approvers: approversOf(options) };
  return { approvers, relayOf: relay.metadata?.relayOf ?? { taskId: relay.taskId, messageId: relay.messageId } };
}

/** `shown` is the JSON Schema that the question publishes and is checked by, if not that of `options.schema`. */
export async function ask(
  run: Run,
  frame: Frame,
  says: string | Part[],
  options: AskOptions & { schema?: StandardSchemaV1 } = {},
  shown: Metadata | undefined = lenientSchemaOf(options.schema),
): Promise<Answer> {
  const { id, auth, hold } = options;
  // Only a warning, since skills have been free to pass other properties.
  const stray = strayKeyIn(options, "The second argument of ctx.ask", [
    "id",
    ...WAIT_OPTIONS,
    "from",
    "except",
    "relay",
    "audit",
    "auth",
    "hold",
    "metadata",
    "messageMetadata",
  ]);
  if (stray) run.output.warn(frame, stray, true);
  const parts = partsOf(says, "A question");
  const metadata = metadataOf(options.metadata);
  const own = freeMetadata({ ...options.relay?.metadata, ...metadataOf(options.messageMetadata) });
  const { approvers, relayOf } = rightsOf(options);
  const audit = options.audit === true || options.relay?.metadata?.audit === true || undefined;
  // Release 1 did not store who answered.
  const { id: owner, name, roles = [] } = run.task.origin.caller;
  const byOf = ({ by = { id: owner, name, roles: [...roles] } }: AnswerEntry): Answerer => by;
  const question = (problem: string | undefined): StatusEntry => {
    const state = auth ? "TASK_STATE_AUTH_REQUIRED" : "TASK_STATE_INPUT_REQUIRED";
    const complaint = problem === undefined ? [] : [{ text: `\nThat answer does not fit. ${problem}` }];
    const entry = statusEntry(run.row, state, [...parts, ...complaint]);
    if ((own || shown || approvers || audit) && entry.status.message)
      entry.status.message.metadata = defined({ ...own, schema: shown, approvers, relayOf, audit });
    return { ...entry, step: frame.step?.key, metadata };
  };
  const { entry, data } = await expect<AnswerEntry>(
    run,
    frame,
    {
      kind: "question",
      what: "answer",
      name: id === undefined ? textOf(parts).slice(0, NAME_CHARACTERS) : nameOf(id, "A question's id"),
      series: id === undefined ? `?${digestOf(parts)}` : seriesOf(id, "ask"),
      dataOf: ({ message }) => dataOf(message.parts),
      objectionTo: (answer) => approvers && objectionTo(byOf(answer), approvers),
      from: approvers?.from,
      waitOf: ({ key }, problem) => ({
        approvers,
        address: `answer ${key}`,
        question: () => question(problem),
        ...(hold && { pins: true, timeout: "holds" }),
      }),
    },
    options,
  );
  const [{ message }, by] = [entry, byOf(entry)];
  ANSWERERS.set(by, { ...by, roles: [...by.roles] });
  return { text: textOf(message.parts), data, message, by };
}

export async function waitFor(
  run: Run,
  frame: Frame,
  name: string,
  options: WaitOptions & { schema?: StandardSchemaV1 } = {},
): Promise<unknown> {
  checkKeys(options, "The second argument of ctx.waitFor", WAIT_OPTIONS);
  const expected: Expected<CallbackEntry> = {
    kind: "callback",
    what: `callback ${JSON.stringify(nameOf(name, "A callback's name"))}`,
    name,
    series: seriesOf(name, "callback"),
    dataOf: ({ data }) => data,
    waitOf: () => ({ address: `callback ${name}`, schema: lenientSchemaOf(options.schema) }),
  };
  return (await expect(run, frame, expected, options)).data;
}
