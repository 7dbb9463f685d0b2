import { type BackoffLimits, backoff } from "../../src/protocol/backoff.js";
import type { Part, StreamResponse } from "../../src/protocol/types.js";
import { ApiError, type Client, isUnanswered, mayPass, questionClosed } from "../api/client.js";
import { randomId } from "../api/random-id.js";
import type { Kept } from "../shell/kept.js";
import { AgentCalls, type ChatAgent, type Frame } from "./agent-calls.js";
import { addEvent, asks, isOpen, lacksEvents, lacksMessage, runs, type Turn, turnsToKeep } from "./turn.js";

const RECONNECT: BackoffLimits = { firstMs: 500, longestMs: 4000 };

interface KeptChat {
  turns: Turn[];
  /** Changes whenever a message is taken. Until then, the same message has the same id. */
  nonce: string;
  /** A message was sent, and there has been no word of whether it was taken. */
  unsure: boolean;
}

/** FNV-1a. A page that came over plain HTTP has no `crypto.subtle`. */
function hashOf(text: string): string {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return (hash >>> 0).toString(16);
}

const brokeOff = (): ApiError => new ApiError(0, "The server's answer broke off.");

/** A context with one agent, as any A2A client would hold it. It follows its latest task until that has ended. */
export class Conversation {
  /** Tells it from the chats before it. */
  readonly id: string = randomId();
  readonly #chat: KeptChat;
  readonly #calls: AgentCalls;
  readonly #left = new AbortController();
  /** Of the one stream that is open. */
  #stream = new AbortController();
  #sending = false;

  constructor(
    client: Client,
    private readonly kept: Kept,
    readonly agent: ChatAgent,
    private readonly onChange: () => void,
  ) {
    this.#chat = kept.get(`chat ${agent.id}`) ?? { turns: [], nonce: randomId(), unsure: false };
    this.#calls = new AgentCalls(client, agent, onChange);
    this.#left.signal.addEventListener("abort", () => this.#stream.abort());
  }

  get turns(): readonly Turn[] {
    return this.#chat.turns;
  }

  get frames(): readonly Frame[] {
    return this.#calls.frames;
  }

  /** The turn whose question an answer would be for. That changes only once the reader knows that it has closed. */
  get asking(): Turn | undefined {
    const seen = this.turns.findLast(({ unseen }) => !unseen);
    return asks(seen) ? seen : undefined;
  }

  /** Whether the task has gone on from that question. */
  get overtaken(): boolean {
    return !!this.turns.at(-1)?.unseen;
  }

  get busy(): boolean {
    return this.#sending || runs(this.turns.at(-1));
  }

  get unsure(): boolean {
    return this.#chat.unsure && !this.#sending;
  }

  get cancelable(): boolean {
    return isOpen(this.turns.at(-1));
  }

  /** Takes up what was kept. Gives the function that stops listening, after which a task that is running goes on. */
  open(): () => void {
    const onView = (): unknown => this.busy || this.#follow();
    document.addEventListener("visibilitychange", onView, { signal: this.#left.signal });
    void this.#follow();
    return () => this.#left.abort();
  }

  forget(): void {
    this.#left.abort();
    this.kept.set(`chat ${this.agent.id}`, undefined);
  }

  /** The reader has seen that the task went on. */
  acknowledge(): void {
    for (const turn of this.turns) turn.unseen = undefined;
    this.#changed();
  }

  /** Starts a task. Resolves once the agent has taken the message, and rejects otherwise. The reply then streams in. */
  start(parts: Part[], skill: string, maxPrice?: string): Promise<void> {
    return this.#send({ parts }, skill, { skill }, maxPrice);
  }

  /** As `start`, but the message can go only to the question of this turn. */
  async answer(parts: Part[], asking: Turn): Promise<void> {
    if (asking !== this.turns.at(-1)) {
      this.acknowledge();
      throw questionClosed();
    }
    try {
      await this.#send({ parts, taskId: asking.taskId }, asking.skill, {
        inReplyTo: asking.status?.message?.messageId,
      });
    } catch (error) {
      if ((error as ApiError).reason !== "UNSUPPORTED_OPERATION") throw error;
      asking.over = "refused";
      throw questionClosed();
    }
  }

  async cancel(): Promise<void> {
    const turn = this.turns.at(-1) as Turn;
    turn.over = "canceled";
    this.#chat.unsure = false;
    this.acknowledge();
    if (!this.busy) void this.#follow();
    try {
      // The stream tells of it, after the chunks that came before.
      await this.#calls.call("CancelTask", { id: turn.taskId });
    } catch (error) {
      turn.over = undefined;
      throw error;
    }
  }

  #send(
    content: { parts: Part[]; taskId?: string },
    skill: string,
    metadata: object,
    maxPrice?: string,
  ): Promise<void> {
    const chat = this.#chat;
    const messageId = `${chat.nonce}-${hashOf(JSON.stringify([content, metadata]))}`;
    const sent = { messageId, role: "ROLE_USER" as const, ...content, contextId: this.turns.at(-1)?.contextId };
    const turn: Turn = { sent, skill, artifacts: [], after: 0, last: 0 };
    const signal = this.#newStream();
    this.#sending = chat.unsure = true;
    this.#changed();

    return new Promise((taken, refused) => {
      const take = (event: StreamResponse, eventId: number | undefined): void => {
        this.#add(turn, event, eventId);
        if (!this.#sending) return;
        this.#sending = chat.unsure = false;
        chat.nonce = randomId();
        chat.turns.push(turn);
        this.acknowledge();
        taken();
      };
      const over = (error: unknown): void => {
        if (!this.turns.includes(turn)) {
          this.#sending = false;
          chat.unsure = isUnanswered(error);
          this.#changed();
          refused(error instanceof ApiError ? error : brokeOff());
        }
        if (!signal.aborted) void this.#follow();
      };
      const headers = { "idempotency-key": messageId, ...(maxPrice && { "x-errand-max-price": maxPrice }) };
      const options = { signal, take, headers };
      this.#calls.call("SendStreamingMessage", { message: sent, metadata }, options).then(() => over(brokeOff()), over);
    });
  }

  #add(turn: Turn, event: StreamResponse, eventId: number | undefined): void {
    addEvent(turn, event, eventId);
    // Chunks that were not kept are read again after a reload.
    if ("statusUpdate" in event && !runs(turn)) this.#changed();
  }

  /** The turn that needs something from the server. */
  get #wanting(): Turn | undefined {
    const lacking = this.turns.find((turn) => !turn.trouble?.forGood && (lacksEvents(turn) || lacksMessage(turn)));
    const last = this.turns.at(-1);
    // A browser has few connections to one server, and a question may be open for days. And an answer that may have been
    // taken must not pass for someone else's.
    const watched = asks(last) && !document.hidden && !this.#chat.unsure;
    return lacking ?? (runs(last) || watched ? last : undefined);
  }

  /** A stream that breaks is taken up again after the last event that came, for as long as that may help. */
  async #follow(): Promise<void> {
    const signal = this.#newStream();
    let failures = 0;
    for (let turn = this.#wanting; turn && !signal.aborted; turn = this.#wanting) {
      try {
        await (lacksMessage(turn) ? this.#refillMessage(turn, signal) : this.#subscribe(turn, signal));
        failures = 0;
      } catch (error) {
        if (signal.aborted) return;
        const forGood = !mayPass(error);
        if (!turn.trouble) failures = 0;
        turn.trouble = {
          forGood,
          message: forGood ? (error as Error).message : "The stream broke. Taking it up again…",
        };
        this.onChange();
        if (!forGood) await new Promise((wake) => setTimeout(wake, backoff(failures++, RECONNECT)));
      }
    }
  }

  /** Returns once another turn is wanting, or none. */
  async #subscribe(turn: Turn, signal: AbortSignal): Promise<void> {
    const onOpen = (): void => {
      turn.trouble = undefined;
      this.onChange();
    };
    const take = (event: StreamResponse, eventId: number | undefined): boolean => {
      const goesOn = "statusUpdate" in event && asks(turn) && !lacksEvents(turn) && turn.over !== "canceled";
      this.#add(goesOn ? this.#turnAfter(turn) : turn, event, eventId);
      return this.#wanting !== turn;
    };
    const headers = { "last-event-id": `${turn.last}` };
    await this.#calls.call("SubscribeToTask", { id: turn.taskId }, { signal, headers, onOpen, take });
    if (this.#wanting === turn) throw brokeOff();
  }

  #turnAfter({ skill, taskId, contextId, last, over }: Turn): Turn {
    const turn: Turn = { skill, taskId, contextId, artifacts: [], after: last, last, unseen: !over };
    this.#chat.turns.push(turn);
    return turn;
  }

  #refillMessage(turn: Turn, signal: AbortSignal): Promise<void> {
    const take = (event: StreamResponse): void => {
      const history = "task" in event ? event.task.history : undefined;
      turn.sent = history?.find(({ messageId }) => messageId === turn.sent?.messageId);
      turn.trouble = undefined;
    };
    return this.#calls.call("GetTask", { id: turn.taskId }, { signal, take });
  }

  /** Ends the stream before it. */
  #newStream(): AbortSignal {
    this.#stream.abort();
    this.#stream = new AbortController();
    return this.#left.signal.aborted ? this.#left.signal : this.#stream.signal;
  }

  #changed(): void {
    if (this.#left.signal.aborted) return;
    this.kept.set(`chat ${this.agent.id}`, { ...this.#chat, turns: turnsToKeep(this.turns) });
    this.onChange();
  }
}
