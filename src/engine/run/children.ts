// `ctx.call` and `ctx.spawn`. A child's commits add its news to its parent's log, so a parent that waits is a row like any other.

import { A2AError, isError, taskNotFound } from "../../protocol/errors.js";
import { digestOf } from "../../protocol/ids.js";
import type { Answerer, Arrival, ChildEntry, Outcome } from "../../protocol/log.js";
import { dataOf, textOf } from "../../protocol/parts.js";
import { hasEnded, isParked, isRunning } from "../../protocol/states.js";
import type { Message, Metadata, Part, StreamResponse, Task } from "../../protocol/types.js";
import { childEntry, endFromOutside } from "../changes.js";
import { asJson, checkParts } from "../content.js";
import { SkillError, storeError } from "../errors.js";
import { TaskStream } from "../observe.js";
import { measureMessages } from "../store/task-log.js";
import type { Answer, CallOptions, Child, ChildMessage, ChildResult } from "../types.js";
import type { Frame, Operation, OperationSpec } from "./frame.js";
import { seriesOf } from "./keys.js";
import { onDemand, whenUsed } from "./on-demand.js";
import { measure, readTask, type TaskVersion, turnsOf } from "./other-tasks.js";
import type { Run } from "./run.js";
import { COPIES } from "./run-memory.js";
import { idempotencyKeyOf } from "./steps.js";
import { answererOf, ask, beginWait, conclude } from "./waiting.js";
import type { Wait } from "./waits.js";

/** A child of up to this size is copied into its parent's log. Of a larger one the log has only the version. */
const COPIED_BYTES = 1024 * 1024;
/** Once a run has copied this much, it copies only tiny ones. Many children's results may be read at once. */
const COPIED_IN_ALL_BYTES = 16 * 1024 * 1024;
const TINY_BYTES = 16 * 1024;

/** `by` is for an answer that is passed on. */
type Content = Exclude<ChildMessage, string> & { by?: Answerer };

function contentOf(given: ChildMessage, what: string): Content {
  const content = typeof given === "string" ? { parts: [{ text: given }] } : asJson(given, "A child's message");
  if (!content?.parts?.length) throw new SkillError(`${what} takes a text, or a message with parts.`);
  checkParts(content.parts, "A child's message", 1);
  return { ...content, by: undefined };
}

function checkAgent(agent: unknown, what: string): void {
  if (typeof agent !== "string") throw new SkillError(`${what} takes an agent's id, and then a message.`);
}

/** The tasks that are read on demand. */
const LARGE = new WeakSet<Task>();

function resultOf(task: Task): ChildResult {
  const parts = (): Part[] => task.artifacts?.flatMap((artifact) => artifact.parts) ?? [];
  const text = (): string => textOf(parts()) || textOf(task.status.message?.parts ?? []);
  const data = (): unknown => dataOf(parts());
  if (!LARGE.has(task)) return { task, text: text(), data: data() };
  return onDemand<ChildResult>({ task: () => task, text: whenUsed(text), data: whenUsed(data) });
}

const questionOf = ({ status }: Task): Message | undefined => (isParked(status.state) ? status.message : undefined);
const news = (arrival: Arrival): ChildEntry => arrival as ChildEntry;

/** The children of one run. */
export class Children {
  /** The id of the question with which each child last came back from a call. */
  readonly #questions = new Map<string, string>();

  #copied = 0;

  constructor(private readonly run: Run) {}

  /** In a retry, the handler knows a child by the id that it was given, though the child may have been retried too. */
  #latest(id: string): string {
    const latest = this.run.task.retry?.children;
    return latest && Object.hasOwn(latest, id) ? (latest[id] as string) : id;
  }

  /** Gives the child's id. An operation that is performed again finds the child that it had started. */
  async #send({ key }: Operation, agent: string, { by, ...content }: Content, messageId?: string): Promise<string> {
    const { run } = this;
    const message: Message = { role: "ROLE_USER", ...content, messageId: messageId ?? idempotencyKeyOf(run.task, key) };
    if (message.taskId) message.taskId = this.#latest(message.taskId);
    await run.journal.stored();
    return run.read(() => run.runtime.sendToChild(run.task, agent, message, by));
  }

  /** An answer that names its question is dropped if that has closed, since it must not go to the next. */
  async #answer(operation: Operation, agent: string, content: Content): Promise<void> {
    await this.#send(operation, agent, content).catch((error) => {
      if (!content.metadata?.inReplyTo || !isError(error, "UNSUPPORTED_OPERATION")) throw error;
    });
  }

  /** A refusal is the operation's result. */
  async #outcomeOf(agent: string, work: () => unknown): Promise<Outcome> {
    try {
      return { result: await work() };
    } catch (error) {
      this.run.throwIfOver();
      if (!(error instanceof A2AError)) return { error: storeError(error) };
      const refusal = new SkillError(`The call to "${agent}" was refused: ${error.message}`);
      return { error: storeError(Object.assign(refusal, { code: error.reason })) };
    }
  }

  #waitFor(child: string, agent: string, takes: (news: ChildEntry) => boolean): Omit<Wait, "operation" | "settle"> {
    const { run } = this;
    return {
      about: { type: "child", name: agent, taskId: child },
      address: `child ${child}`,
      takes: (arrival) => takes(news(arrival)),
      load: (arrival) => this.#outcomeOf(agent, () => run.read(() => this.#recordOf(child, news(arrival).seq))),
    };
  }

  /** What the log is to have of the child after its entry `seq`. Retention keeps it while a replay may read it. */
  async #recordOf(id: string, seq: number): Promise<Task | TaskVersion> {
    const { run } = this;
    const { context, output } = await run.runtime.tasks.row(undefined, id);
    const version = { id, contextId: context, seq };
    const [measured] = await measure(run, [version]);
    if (!measured) throw taskNotFound(id);
    const { all, stretch } = measured.size;
    const bytes =
      all <= TINY_BYTES ? all : Math.max(output, (await measureMessages(run.runtime.db, [id])).get(id) ?? 0);
    if (bytes > TINY_BYTES && (bytes > COPIED_BYTES || this.#copied + bytes > COPIED_IN_ALL_BYTES)) return version;
    this.#copied += bytes;
    return run.share.during(COPIES * (bytes + stretch), () => readTask(run, version));
  }

  readonly #load = async (recorded: unknown): Promise<Task> => {
    const { run } = this;
    const child = recorded as Task | TaskVersion;
    if (!("seq" in child)) return child;
    const [turn] = await run.read(async () => turnsOf(run, await measure(run, [child]), 0));
    if (!turn) throw taskNotFound(child.id);
    LARGE.add(turn.task);
    return turn.task;
  };

  /** Sends a message, if there is one, and gives the child once it has ended or asks. */
  async #exchange(
    frame: Frame,
    agent: string,
    content: Content | { taskId: string },
    { holdTimeout }: CallOptions,
  ): Promise<Task> {
    const { run } = this;
    const name = `call ${agent}`;
    const spec: OperationSpec = {
      kind: "call",
      name,
      series: seriesOf(name),
      hint: digestOf(content),
      load: this.#load,
    };
    const promise = run.operations.result(frame, spec, async (operation) => {
      const { key, record } = operation;
      const finish = (outcome: Outcome): void =>
        run.operations.finish(operation, {
          type: "step",
          key,
          name,
          started: record.begin.time,
          ended: run.now(),
          ...outcome,
        });
      if (!record.sent) {
        const send = (): Promise<void> => this.#start(operation, agent, content);
        const { error } = await this.#outcomeOf(agent, () => run.traced(name, send));
        if (error) return finish({ error });
      }
      const { child, seq } = record.sent as NonNullable<typeof record.sent>;
      run.waits.open({
        operation,
        ...this.#waitFor(child, agent, (news) => news.seq > seq && !isRunning(news.state)),
        pins: !run.handler.resumable,
        timeout: holdTimeout ? "holds" : "counts",
        settle: (_, outcome) => finish(outcome as Outcome),
      });
    });
    const task = (await promise) as Task;
    const question = questionOf(task);
    if (question) this.#questions.set(task.id, question.messageId);
    else this.#questions.delete(task.id);
    return task;
  }

  async #start(operation: Operation, agent: string, content: Content | { taskId: string }): Promise<void> {
    const { run } = this;
    let child = content.taskId as string;
    const inReplyTo = this.#questions.get(child);
    if ("parts" in content) {
      const metadata = inReplyTo ? { ...content.metadata, inReplyTo } : content.metadata;
      if (child) await this.#answer(operation, agent, { ...content, metadata });
      else child = await this.#send(operation, agent, content);
    }
    child = this.#latest(child);
    operation.record.sent = { type: "sent", key: operation.key, child, seq: await this.#watch(child) };
    run.output.note(operation.record.sent);
  }

  /** Gives the entry of the child after which its news counts. One that is at rest already may have no more. */
  async #watch(child: string): Promise<number> {
    const { run } = this;
    const row = await run.read(() => run.runtime.tasks.row(undefined, child));
    if (row.parent !== run.row.id)
      throw new SkillError(`Task ${child} has taken that message, and is no child of this task.`);
    if (isRunning(row.state)) return row.seq;
    const arrival = childEntry(row, row.since);
    run.output.note(arrival);
    run.waits.keep({ arrival, seq: 0 });
    return row.seq - 1;
  }

  async call(frame: Frame, agent: string, given: ChildMessage, options?: CallOptions): Promise<ChildResult> {
    checkAgent(agent, "ctx.call");
    let child = await this.#exchange(frame, agent, contentOf(given, "ctx.call"), { ...options });
    while (options?.relay && isParked(child.status.state)) {
      const answer = await this.#relay(frame, agent, child);
      if (!this.run.admits(frame)) return this.run.refuse(frame);
      const content = { taskId: child.id, ...(answer && { parts: answer.message.parts, by: answer.by }) };
      child = await this.#exchange(frame, agent, content, options);
    }
    return resultOf(child);
  }

  /** Puts a child's question to this task's caller, and withdraws it if the child goes on without the answer. */
  async #relay(frame: Frame, agent: string, { id, status }: Task): Promise<Answer | undefined> {
    const { run } = this;
    if (!run.admits(frame)) return run.refuse(frame);
    const { parts = `The agent "${agent}" needs more input.`, messageId, metadata } = status.message ?? {};
    const race = new AbortController();
    const options = { auth: status.state === "TASK_STATE_AUTH_REQUIRED", signal: race.signal, relay: status.message };
    const asked = ask(run, frame, parts, options, metadata?.schema as Metadata | undefined);
    const spec: OperationSpec = { kind: "child", name: "relay", series: seriesOf(id, "relay") };
    const movedOn = beginWait(run, frame, spec, race.signal, (operation) => ({
      ...this.#waitFor(this.#latest(id), agent, (news) => news.question !== messageId),
      load: undefined,
      settle: () => conclude(run, operation, {}),
    }));
    try {
      return await Promise.race([asked, movedOn.promise.then(() => undefined)]);
    } finally {
      race.abort();
    }
  }

  #perform(
    frame: Frame,
    agent: string,
    spec: OperationSpec,
    work: (operation: Operation) => Promise<unknown>,
  ): Promise<unknown> {
    const { operations } = this.run;
    return operations.result(frame, spec, async (operation) => {
      operations.finish(
        operation,
        operations.resultEntry(operation, await this.#outcomeOf(agent, () => work(operation))),
      );
    });
  }

  async spawn(frame: Frame, agent: string, given: ChildMessage): Promise<Child> {
    checkAgent(agent, "ctx.spawn");
    const content = contentOf(given, "ctx.spawn");
    if (content.taskId) throw new SkillError("ctx.spawn starts a task, so its message has no taskId.");
    const spec: OperationSpec = {
      kind: "spawn",
      name: agent,
      series: seriesOf(agent, "spawn"),
      hint: digestOf(content),
    };
    const id = await this.#perform(frame, agent, spec, async (operation) => {
      const child = await this.#send(operation, agent, content, content.messageId);
      await this.#watch(child);
      return child;
    });
    return this.#handle(agent, id as string);
  }

  #handle(agent: string, id: string): Child {
    const { run } = this;
    const latest = this.#latest(id);
    const specOf = (name: string): OperationSpec => ({ kind: "child", name, series: seriesOf(id, name) });
    const result = async (frame: Frame): Promise<ChildResult> => {
      const { promise } = beginWait(run, frame, { ...specOf("result"), load: this.#load }, undefined, (operation) => ({
        ...this.#waitFor(latest, agent, ({ state }) => hasEnded(state)),
        settle: (_, outcome) => conclude(run, operation, outcome as Outcome),
      }));
      return resultOf((await promise) as Task);
    };
    const answer = async (frame: Frame, given: ChildMessage, by: Answerer | undefined): Promise<void> => {
      const content = { ...contentOf(given, "A child's answer"), taskId: id, by: by && answererOf(by) };
      await this.#perform(frame, agent, specOf("answer"), (operation) => this.#answer(operation, agent, content));
    };
    const cancel = async (frame: Frame): Promise<void> => {
      await this.#perform(frame, agent, specOf("cancel"), async () => {
        await run.journal.stored();
        await run.read(() =>
          cancelChild(run.runtime, run.row.id, latest, "The task that called this one canceled it."),
        );
      });
    };
    return {
      id,
      result: () => run.enter(result),
      answer: (given, options) =>
        run.enterToFinish("The answer to a child", (frame) => answer(frame, given, options?.by)),
      cancel: () => run.enterToFinish("The cancel of a child", cancel),
      updates: () => this.#updates(run.frame, latest),
    };
  }

  /** From its first event, so that what a step reads does not depend on when it began to. */
  async *#updates(frame: Frame, id: string): AsyncGenerator<StreamResponse> {
    const { run } = this;
    if (!frame.step) throw new SkillError("A child's updates are not recorded, so read them inside a step.");
    const cursor = run.runtime.feed.open(id, "observer");
    const close = (): void => cursor.close();
    frame.signal.addEventListener("abort", close);
    try {
      const row = await run.read(() => run.runtime.tasks.row(undefined, id));
      cursor.grew(row.seq);
      const stream = new TaskStream(cursor, row.context, hasEnded, (event) => event);
      const next = (): ReturnType<typeof stream.next> => run.read(() => stream.next());
      for (let events = await next(); events; events = await next()) {
        for (const event of events) yield structuredClone(event);
      }
      frame.signal.throwIfAborted();
    } finally {
      frame.signal.removeEventListener("abort", close);
      close();
    }
  }
}

export async function cancelChild({ commits }: Run["runtime"], parent: string, id: string, why: string): Promise<void> {
  await commits.write({
    id,
    parent,
    // The parent's retry may have adopted it meanwhile.
    plan: (row) =>
      row?.parent === parent && row.phase !== "ended"
        ? endFromOutside(row, "TASK_STATE_CANCELED", "parent", why)
        : undefined,
  });
}
