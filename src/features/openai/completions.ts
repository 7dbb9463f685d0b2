// `POST /v1/chat/completions`: takes a request through the gate to its exchange, and sends that exchange's reply.

import type { FastifyReply, FastifyRequest } from "fastify";
import type { Call } from "../../agents/call.js";
import { scopeOf } from "../../agents/rights.js";
import { atOnce, inSlices } from "../../capacity/slices.js";
import { LIGHT_BYTES } from "../../engine/store/task-view.js";
import type { EventStream } from "../../engine/types.js";
import { A2AError } from "../../protocol/errors.js";
import { digestOf } from "../../protocol/ids.js";
import { isLarge } from "../../protocol/json-pieces.js";
import { type LazyText, Verbatim } from "../../protocol/lazy.js";
import { hasStopped, stateName } from "../../protocol/states.js";
import type { Metadata } from "../../protocol/types.js";
import type { ServerContext } from "../../server/context.js";
import { sendJson } from "../../server/json-replies.js";
import { brokenOff } from "../../server/request-memory.js";
import { header } from "../../server/service-parameters.js";
import type { Framing, Source } from "../../server/sse.js";
import { type ChatServices, Conversations, replyDigest } from "./conversations.js";
import { errorBody, isTransient, SHOULD_RETRY, TASK_ID } from "./errors.js";
import { type Attempt, type Exchange, Exchanges, type Tokens } from "./exchanges.js";
import { admitTo, type Target } from "./models.js";
import { type Ending, Reply } from "./reply.js";
import { type ChatRequest, Mark, readRequest, unsupported } from "./request.js";

const DONE = new Verbatim("[DONE]");
const FRAMING: Framing<unknown> = { item: (data) => [{ data }], failure: errorBody };
const FINISH_REASONS = new Map<unknown, string>([
  ["length", "length"],
  ["content-filter", "content_filter"],
]);

type Content = string | LazyText;

/** The last of a reply. A task that has stopped has an `error`. */
interface Conclusion {
  content: Content;
  finishReason: string;
  usage: Metadata;
  error: Metadata | undefined;
}

function attemptOf({ headers, caller }: FastifyRequest, { model, digest }: ChatRequest): Attempt {
  const scope = digestOf([model.split("/")[0], caller.id]);
  const key = header(headers, "idempotency-key");
  const count = header(headers, "x-stainless-retry-count") ?? "";
  return {
    scope,
    fingerprint: digestOf([scope, digest]),
    idempotency: key === undefined ? null : digestOf([scope, key]),
    retries: /^\d+$/.test(count) ? Number(count) : undefined,
    closed: false,
  };
}

function usageOf(before: Tokens, after: Tokens): Metadata {
  const [input, output] = [Math.max(0, after.input - before.input), Math.max(0, after.output - before.output)];
  return { prompt_tokens: input, completion_tokens: output, total_tokens: input + output };
}

/** One reply on its way to one client, as a whole or as chunks. It keeps nothing of the request's messages. */
class Completion implements Source<unknown> {
  /** All of the reply has been handed to the connection. */
  complete = false;
  readonly #mark = new Mark();
  #events: EventStream | undefined;
  #begun = false;
  #closed = false;

  constructor(
    private readonly services: Pick<ChatServices, "tokensOf"> & { context: ServerContext; exchanges: Exchanges },
    private readonly exchange: Exchange,
    private readonly reply: Reply,
    private readonly wanted: Pick<ChatRequest, "model" | "includeUsage" | "user"> & Pick<Attempt, "scope">,
  ) {}

  /** Waits for the task's next events. */
  async #follow(): Promise<void> {
    const { reply } = this;
    this.#events ??= await this.services.context.engine.subscribe(undefined, reply.task.id, reply.seq);
    const items = this.#closed ? this.close() : await this.#events.next();
    if (!items) throw brokenOff();
    await reply.follow(items);
  }

  /** A long text is read here only for its mark, and again as the client takes it. */
  #take(): Promise<Content> {
    const text = this.reply.take();
    return this.services.context.engine.tasks.withRoom(this.reply.task.owner, async (room) => {
      let short = "";
      for await (const piece of text.pieces(room)) {
        this.#mark.add(piece);
        if (short.length <= LIGHT_BYTES) short += piece;
      }
      return short.length > LIGHT_BYTES ? text : short;
    });
  }

  async #conclude({ seq, state, question }: Ending): Promise<Conclusion> {
    const { exchange, reply, services } = this;
    const content = await this.#take();
    const { why, finishReason } = await reply.outcome();
    const tokens = exchange.tokens ? JSON.parse(exchange.tokens) : await services.tokensOf(exchange.task);
    const stopped = hasStopped(state);
    const digest = stopped ? null : replyDigest(this.wanted.scope, this.wanted.user, this.#mark.toString());
    const end = { last_seq: seq, reply: digest, question: question ?? null };
    await services.exchanges.conclude(exchange.id, end, tokens);
    const message = why || `The task has ended (${stateName(state)}).`;
    return {
      content,
      finishReason: FINISH_REASONS.get(finishReason) ?? "stop",
      usage: usageOf(JSON.parse(exchange.tokens_before), tokens),
      error: stopped ? { message, type: "task_error", param: null, code: `task_${stateName(state)}` } : undefined,
    };
  }

  #about(object: string): Metadata {
    const { id, created } = this.exchange;
    return { id: `chatcmpl-${id}`, object, created: Math.floor(created / 1000), model: this.wanted.model };
  }

  #task(): Metadata {
    const { task, ending } = this.reply;
    return { taskId: task.id, contextId: task.context, state: stateName(ending?.state ?? "TASK_STATE_WORKING") };
  }

  async whole(): Promise<Metadata> {
    while (!this.reply.ending) await this.#follow();
    const { content, finishReason, usage, error } = await this.#conclude(this.reply.ending);
    if (error) return { error, errand: this.#task() };
    const message = { role: "assistant", content, refusal: null };
    const choices = [{ index: 0, message, logprobs: null, finish_reason: finishReason }];
    return { ...this.#about("chat.completion"), choices, usage, errand: this.#task() };
  }

  #chunk(delta: Metadata, finishReason: string | null = null): Metadata {
    const choices = [{ index: 0, delta, logprobs: null, finish_reason: finishReason }];
    return { ...this.#about("chat.completion.chunk"), choices, ...(this.wanted.includeUsage && { usage: null }) };
  }

  async next(): Promise<unknown[] | undefined> {
    if (!this.#begun) {
      this.#begun = true;
      return [{ ...this.#chunk({ role: "assistant", content: "" }), errand: this.#task() }];
    }
    if (this.complete) return undefined;
    while (!this.reply.ending) {
      const content = await this.#take();
      if (content !== "") return [this.#chunk({ content })];
      await this.#follow();
    }
    const { content, finishReason, usage, error } = await this.#conclude(this.reply.ending);
    const last = content === "" ? [] : [this.#chunk({ content })];
    this.complete = !this.#closed;
    if (error) return [...last, { error, errand: this.#task() }];
    const counted = this.wanted.includeUsage ? [{ ...this.#chunk({}), choices: [], usage }] : [];
    return [...last, { ...this.#chunk({}, finishReason), errand: this.#task() }, ...counted, DONE];
  }

  close(): undefined {
    this.#closed = true;
    this.#events?.close();
  }
}

export class Completions {
  readonly #exchanges: Exchanges;
  readonly #conversations: Conversations;

  constructor(
    private readonly context: ServerContext,
    private readonly services: ChatServices,
  ) {
    this.#exchanges = new Exchanges(context.db, context.engine.node);
    this.#conversations = new Conversations(context, services, this.#exchanges);
  }

  async serve(reply: FastifyReply): Promise<void> {
    const { context } = this;
    const { body, caller } = reply.request;
    const reading = readRequest(body, context.config.limits);
    const request = isLarge(body) ? await inSlices(caller.id, reading) : atOnce(reading);
    const attempt = attemptOf(reply.request, request);
    const delivery = this.#watch(reply, attempt);
    const { target, exchange } = await this.#admit(reply, request, attempt);
    const { call } = target;

    reply.header(TASK_ID, exchange.task);
    const { tasks } = context.engine;
    const text = new Reply(tasks, await tasks.row(scopeOf(call), exchange.task), exchange, request.wantsJson);
    await text.catchUp();
    const { model, includeUsage, user } = request;
    const services = { context, tokensOf: this.services.tokensOf, exchanges: this.#exchanges };
    const completion = new Completion(services, exchange, text, { model, includeUsage, scope: attempt.scope, user });
    delivery.completion = completion;
    if (request.stream) return context.sse.send(reply, call, completion, FRAMING);

    const whole = await this.#wait(call, completion);
    completion.complete = true;
    // Any other status is retried by some client, which would run the task again.
    if (whole.error) reply.code(400).header(SHOULD_RETRY, "false");
    sendJson(context, reply, whole);
  }

  /** Closing the connection stops no task. It leaves the reply for the client's next attempt. */
  #watch({ raw, request: { socket } }: FastifyReply, attempt: Attempt): { completion?: Completion } {
    const delivery: { completion?: Completion } = {};
    attempt.closed = raw.destroyed;
    raw.once("close", () => {
      const delivered = raw.writableFinished && !socket.errored && delivery.completion?.complete === true;
      this.#exchanges.leave(attempt, delivered).catch((err) => {
        this.context.log.warn({ err }, "The end of a chat completion could not be stored");
      });
    });
    return delivery;
  }

  async #admit(
    reply: FastifyReply,
    request: ChatRequest,
    attempt: Attempt,
  ): Promise<{ target: Target; exchange: Exchange }> {
    try {
      const target = await admitTo(this.context, reply, request.model);
      if (request.wantsJson && !target.call.agent.skills.get(target.skill)?.output) {
        throw unsupported("response_format", "This model has no output schema, so its reply may be any text.");
      }
      return { target, exchange: await this.#conversations.take({ target, request, attempt }) };
    } catch (error) {
      // The refusal matters more, and its cause may be the database itself.
      if (error instanceof A2AError && isTransient(error)) await this.#exchanges.noteRefusal(attempt).catch(() => {});
      throw error;
    }
  }

  /** The wait ends as a stream would: with the connection, the credential, the agent's switch or the server. */
  async #wait(call: Call, completion: Completion): Promise<Metadata> {
    let unwatch: (() => void) | undefined;
    try {
      return await new Promise((resolve, reject) => {
        unwatch = this.context.gate.watch(call, reject);
        call.onWait?.(() => reject(brokenOff()));
        completion.whole().then(resolve, reject);
      });
    } finally {
      unwatch?.();
      completion.close();
    }
  }
}
