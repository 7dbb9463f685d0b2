// A client sends its whole conversation and no ids. This finds the exchange that a request goes on from, and with it
// the context and the open question. A context is a line, so only its last exchange can be gone on from. Any other
// request is a branch, and gets a new context.

import { scopeOf } from "../../agents/rights.js";
import type { Effect } from "../../db/database.js";
import { detailsOf, type TaskRow } from "../../engine/types.js";
import { A2AError, isError } from "../../protocol/errors.js";
import { digestOf, newId } from "../../protocol/ids.js";
import { textOf } from "../../protocol/parts.js";
import { isRunning } from "../../protocol/states.js";
import type { ServerContext } from "../../server/context.js";
import { OPERATIONS } from "../../server/operations.js";
import { brokenOff } from "../../server/request-memory.js";
import { type Attempt, type Exchange, type Exchanges, type NewExchange, OVERTAKEN, type Tokens } from "./exchanges.js";
import { answerTo, opening, readsConversations, type Sending } from "./message.js";
import type { Target } from "./models.js";
import { Reply } from "./reply.js";
import { type ChatMessage, type ChatRequest, Mark, STILL_ASKED, squeezed } from "./request.js";

const TRAIL_MESSAGES = 64;
/** How many of the last user messages in a row may be requests that got no reply. */
const UNANSWERED_MESSAGES = 8;
/** How many replies are read, to see whether the client has the start of one. */
const REPLIES_READ = 5;
const REFUSALS_OF_ANSWERS = ["INVALID_PARAMS", "CONTENT_TYPE_NOT_SUPPORTED", "PERMISSION_DENIED"] as const;
const NO_TOKENS = JSON.stringify({ input: 0, output: 0 });

/** What the endpoint needs beside the server's own parts. */
export interface ChatServices {
  /** What models have read and written for a task and its descendants. */
  tokensOf(taskId: string): Promise<Tokens>;
  /** By the id of a message that is on its way in, the work that commits with it. */
  admissions: Map<string, (taskId: string) => Effect>;
}

/** A request that has passed the gate. */
interface Admitted {
  target: Target;
  request: ChatRequest;
  attempt: Attempt;
}

interface Found {
  exchange: Exchange;
  /** The client has all of its reply, and so has seen any question. */
  whole: boolean;
  /** The client has sent too little to tell it from an exchange of another conversation. */
  doubtful?: boolean;
}

/** What a request comes after. */
interface Past {
  /** How many of its messages have been taken or replied to. */
  known: number;
  found: Found | undefined;
}

/** The digests by which exchanges are stored and found, which no other owner, agent or `user` shares. */
const askedDigest = ({ attempt, request }: Admitted, count: number): string =>
  digestOf([attempt.scope, request.user, request.messages.slice(0, count).map(({ mark }) => mark)]);

export const replyDigest = (scope: string, user: string | undefined, mark: string): string =>
  digestOf([scope, user, mark]);

const cannotAnswer = (code: string, message: string): A2AError =>
  new A2AError("INVALID_PARAMS", message, { metadata: { code } });

export class Conversations {
  constructor(
    private readonly context: ServerContext,
    private readonly services: ChatServices,
    private readonly exchanges: Exchanges,
  ) {}

  /** Gives the request's exchange: a new one, or the one that it repeats. */
  async take(admitted: Admitted): Promise<Exchange> {
    for (let mayBeStale = true; !admitted.attempt.closed; ) {
      const repeated = await this.exchanges.rejoin(admitted.attempt);
      if (repeated) return repeated;
      try {
        return await this.#begin(admitted);
      } catch (error) {
        if (error === OVERTAKEN) continue;
        // Another attempt may have answered the question, or taken the context, since this one looked.
        if (!mayBeStale || !(isError(error, "UNSUPPORTED_OPERATION") || isError(error, "INVALID_PARAMS"))) throw error;
        mayBeStale = false;
      }
    }
    throw brokenOff();
  }

  async #begin(admitted: Admitted): Promise<Exchange> {
    const { target, request } = admitted;
    const { known, found } = await this.#pastOf(admitted);
    const task = found && (await this.#taskOf(target, found.exchange));
    const marks = request.messages.map(({ mark }) => mark);
    const fresh = {
      id: newId(),
      asked: askedDigest(admitted, marks.length),
      late: 0,
      after_seq: 0,
      tokens_before: NO_TOKENS,
    };
    const trailOf = (all: string[]): string => all.slice(-TRAIL_MESSAGES).join(" ");
    const branch = (): Promise<Exchange> =>
      this.#send(admitted, { ...fresh, trail: trailOf(marks) }, undefined, opening(target, request, known, false));
    if (!found || !task) return branch();

    const { exchange: before, whole, doubtful } = found;
    const asks = whole && before.question !== null && task.skill === target.skill;
    if (asks && !readsConversations(target)) {
      // As a new task, a "yes" would be taken for a request.
      if (doubtful) {
        const message = "More than one conversation has these messages before this question. Send more of the history.";
        throw cannotAnswer("ambiguous_conversation", message);
      }
      if (before.followed) {
        const message = `The conversation has gone on from this question of task ${task.id}, and an answer cannot be changed. To start over, send the request that led to the question again.`;
        throw cannotAnswer("question_closed", message);
      }
    }
    if (doubtful || before.followed) return branch();
    // The user has tried another model, and may come back to answer.
    if (task.skill !== target.skill && whole && before.question !== null) return branch();

    const reply = request.messages[known - 1]?.role === "assistant" ? 1 : 0;
    const next = { ...fresh, trail: trailOf([...before.trail.split(" "), ...marks.slice(known - reply)]) };
    if (asks) return this.#answer(admitted, next, before, task);
    // Its reader has stopped it and moved on, and the agent takes one message at a time in a context.
    if (isRunning(task.state) && target.call.agent.exclusiveContexts) return branch();
    const { message, input } = opening(target, request, known, true);
    return this.#send(admitted, next, before, { message: { ...message, contextId: task.context }, input });
  }

  /** If the question has closed in another way, the reply is what the task has said since. */
  async #answer(
    admitted: Admitted,
    next: Omit<NewExchange, "task">,
    before: Exchange,
    task: TaskRow,
  ): Promise<Exchange> {
    const { target, request, attempt } = admitted;
    const { question } = detailsOf(task);
    const exchange = { ...next, after_seq: before.last_seq as number, tokens_before: before.tokens as string };
    if (question?.messageId === before.question) {
      const answer = answerTo({ ...question, taskId: task.id }, target, request);
      return this.#send(admitted, exchange, before, answer).catch((error) => {
        const stillAsked = REFUSALS_OF_ANSWERS.some((reason) => isError(error, reason));
        throw stillAsked ? new A2AError(error.reason, `${error.message} ${STILL_ASKED}`, error.options) : error;
      });
    }
    const store = this.exchanges.begin(attempt, { ...exchange, task: task.id, late: 1 }, before);
    await this.context.db.transaction(async (tx) => {
      await tx.lock(store.lock as string);
      await store(tx);
    });
    return this.#stored(exchange.id);
  }

  /** The exchange commits with its message, so there is never a task that a retry could not find. */
  async #send(
    { target, request, attempt }: Admitted,
    exchange: Omit<NewExchange, "task">,
    follows: Exchange | undefined,
    { message, input }: Sending,
  ): Promise<Exchange> {
    const { admissions } = this.services;
    const messageId = exchange.id;
    const call = { ...target.call, dialect: "openai", input, idempotencyKey: undefined, onWait: undefined };
    admissions.set(messageId, (task) => this.exchanges.begin(attempt, { ...exchange, task }, follows));
    try {
      await OPERATIONS.SendMessage.run(this.context, call, {
        message: { ...message, messageId, role: "ROLE_USER" },
        metadata: { ...request.metadata, skill: target.skill },
        configuration: { returnImmediately: true, historyLength: 0 },
      });
    } finally {
      admissions.delete(messageId);
    }
    return this.#stored(exchange.id);
  }

  async #stored(id: string): Promise<Exchange> {
    const exchange = await this.exchanges.get(id);
    if (!exchange) throw new A2AError("TASK_NOT_FOUND", "The task of this request has been deleted.");
    return exchange;
  }

  /** Nothing if it has been deleted, or the caller may no longer see it. */
  #taskOf({ call }: Target, { task }: Exchange): Promise<TaskRow | undefined> {
    return this.context.engine.tasks
      .row(scopeOf(call), task)
      .catch((error) => (isError(error, "TASK_NOT_FOUND") ? undefined : Promise.reject(error)));
  }

  async #pastOf(admitted: Admitted): Promise<Past> {
    const { messages, user } = admitted.request;
    const known = messages.findLastIndex(({ role }) => role === "assistant") + 1;
    const empty = replyDigest(admitted.attempt.scope, user, new Mark().toString());
    let replied: number | undefined;
    for (let count = messages.length - 1; count > Math.max(known, messages.length - 1 - UNANSWERED_MESSAGES); count--) {
      const taken = await this.exchanges.withMessages(askedDigest(admitted, count), undefined, REPLIES_READ);
      const exchange = taken.find(({ delivered, reply }) => !delivered || reply === null || reply === empty);
      if (exchange) return { known: count, found: { exchange, whole: false } };
      if (taken.length > 0) replied ??= count;
    }
    const found = known > 0 ? await this.#repliedWith(admitted, known - 1) : undefined;
    // The client has lost or deleted a reply that it was sent.
    return replied && found?.exchange.followed ? { known: replied, found: undefined } : { known, found };
  }

  /** The exchange whose reply is the request's message number `at`. */
  async #repliedWith(admitted: Admitted, at: number): Promise<Found | undefined> {
    const { messages } = admitted.request;
    const { mark, parts } = messages[at] as ChatMessage;
    const asked = askedDigest(admitted, at);
    const reply = replyDigest(admitted.attempt.scope, admitted.request.user, mark);
    // Conversations that are the same word for word each get one of their exchanges.
    const [same] = await this.exchanges.withMessages(asked, reply, 1);
    if (same) return { exchange: same, whole: true };
    for (const exchange of await this.exchanges.withMessages(asked, undefined, REPLIES_READ)) {
      if (await this.#beginsWith(admitted.target, exchange, textOf(parts))) return { exchange, whole: false };
    }

    // The client may have dropped the oldest messages. A reply alone could be an app's own greeting.
    const kept = messages.slice(Math.max(0, at - TRAIL_MESSAGES), at).map((message) => message.mark);
    const fitting = (await this.exchanges.withReply(reply)).filter(({ trail, question }) =>
      at === 0 ? question !== null : trail.endsWith(kept.join(" ")),
    );
    const [newest] = fitting;
    const open = fitting.filter(({ followed }) => !followed);
    const doubtful = open.some(({ trail }) => trail !== newest?.trail);
    return newest && { exchange: open[0] ?? newest, whole: true, doubtful };
  }

  /** For a reply that was cut off. Some clients mark the place with an ellipsis. */
  async #beginsWith(target: Target, exchange: Exchange, start: string): Promise<boolean> {
    const { tasks } = this.context.engine;
    const task = await this.#taskOf(target, exchange);
    if (!task) return false;
    const reply = new Reply(tasks, task, exchange, false);
    await reply.catchUp();
    let left = squeezed(start).replace(/(…|\.\.\.)$/, "");
    return tasks.withRoom(task.owner, async (room) => {
      for await (const piece of reply.take().pieces(room)) {
        const text = squeezed(piece);
        if (!left.startsWith(text)) return text.startsWith(left);
        left = left.slice(text.length);
      }
      return left === "";
    });
  }
}
