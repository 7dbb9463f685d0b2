// A2A's task operations as a guest gets them. A sale stands in for its task until that has started.

import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyReply } from "fastify";
import type { Call, TaskOperations } from "../../agents/call.js";
import type { EventStream } from "../../engine/types.js";
import { A2AError } from "../../protocol/errors.js";
import type { Outgoing } from "../../protocol/lazy.js";
import type {
  GetTaskRequest,
  ListTasksRequest,
  ListTasksResponse,
  SendMessageRequest,
  SendMessageResponse,
  Task,
} from "../../protocol/types.js";
import { Checkout, needsPass, type Seller } from "./checkout.js";
import { ANONYMOUS, guest } from "./passes.js";
import { asTask, CANCELED, streamOfSale, streamWithReceipt, taskWithReceipt, withReceipt } from "./replies.js";
import type { Sale } from "./sales.js";

/** The sale's job may run on any node, so its row is what tells. */
const POLL_MS = { first: 10, longest: 500 };

const isUnderWay = ({ state }: Sale): boolean => state === "settling" || state === "paid";

const asOwner = (call: Call, { owner }: Sale): Call => ({ ...call, caller: guest(owner) });

export class GuestOperations implements TaskOperations {
  constructor(
    private readonly seller: Seller,
    private readonly reply: FastifyReply,
  ) {}

  async send(call: Call, request: SendMessageRequest): Promise<Outgoing<SendMessageResponse>> {
    const dispatcher = this.seller.dispatcher();
    const [sale, pass] = await this.#buy(call, request, !request.configuration?.returnImmediately);
    if (!sale) {
      const response = await dispatcher.send(call, request);
      const bought = await this.#bought(call, "task" in response ? response.task.id : response.message.taskId);
      return bought ? withReceipt(bought, response) : response;
    }
    if (sale.state !== "started") return { task: asTask(sale, pass) };
    return withReceipt(sale, await dispatcher.rejoin(asOwner(call, sale), sale.id, request), pass);
  }

  async stream(call: Call, request: SendMessageRequest): Promise<EventStream> {
    const dispatcher = this.seller.dispatcher();
    const [sale, pass] = await this.#buy(call, request, false);
    if (!sale) return this.#withReceipt(call, await dispatcher.stream(call, request));
    const rejoin = (): Promise<EventStream> => dispatcher.rejoinStream(asOwner(call, sale), sale.id, request);
    if (sale.state === "started") return streamWithReceipt(sale, await rejoin(), pass);
    const open = async (): Promise<EventStream> => {
      const stream = await rejoin();
      // The task itself, with which the caller's stream has begun already.
      await stream.next();
      return stream;
    };
    return streamOfSale(sale, { pass, open, ended: (stopped) => this.#waitFor(sale, stopped) });
  }

  async get(call: Call, request: GetTaskRequest): Promise<Outgoing<Task>> {
    const sale = await this.#bought(call, request.id);
    if (sale && sale.state !== "started") return asTask(sale);
    const task = await this.seller.dispatcher().get(call, request);
    return sale ? taskWithReceipt(sale, task) : task;
  }

  async list(call: Call, request: ListTasksRequest): Promise<Outgoing<ListTasksResponse>> {
    if (call.caller.id === ANONYMOUS.id) throw needsPass();
    return this.seller.dispatcher().list(call, request);
  }

  async cancel(call: Call, { id }: { id: string }): Promise<Outgoing<Task>> {
    const { db, sales, dispatcher } = this.seller;
    const sale = await this.#bought(call, id);
    if (!sale) return dispatcher().cancel(call, { id });
    if (sale.state === "started") return taskWithReceipt(sale, await dispatcher().cancel(call, { id }));
    if (sale.state === "offered") {
      await db.transaction((tx) => sales.fail(tx, sale, { reason: CANCELED, message: "The offer was canceled." }));
      return this.cancel(call, { id });
    }
    if (sale.details.refusal?.reason === CANCELED) return asTask(sale);
    const metadata = { taskId: id };
    if (!isUnderWay(sale)) throw new A2AError("TASK_NOT_CANCELABLE", `Task ${id} has ended (failed).`, { metadata });
    const message = `The payment for task ${id} cannot be called back. Cancel the task once it has started.`;
    throw new A2AError("UNAVAILABLE", message, { metadata });
  }

  async subscribe(call: Call, { id }: { id: string }): Promise<EventStream> {
    const dispatcher = this.seller.dispatcher();
    const sale = await this.#bought(call, id);
    if (!sale || sale.state === "started") return this.#withReceipt(call, await dispatcher.subscribe(call, { id }));
    const open = (): Promise<EventStream> => dispatcher.subscribe({ ...call, lastEventId: 1 }, { id });
    return streamOfSale(sale, { pass: undefined, open, ended: (stopped) => this.#waitFor(sale, stopped) });
  }

  /** Waits a while for the settlement if the send `blocks`, or if the reply's headers are to carry the receipt. */
  async #buy(call: Call, request: SendMessageRequest, blocks: boolean): Promise<[sale?: Sale, pass?: string]> {
    const checkout = new Checkout(this.seller, call, this.reply);
    const made = await checkout.saleOf(request);
    if (!made) return [];
    if (made.details.extension && !blocks) return [made, checkout.announce(made)];
    const until = performance.now() + this.seller.settings.replyWithin;
    const sale = await this.#waitFor(made, () => this.reply.raw.destroyed || performance.now() >= until);
    return [sale, checkout.announce(sale)];
  }

  async #waitFor(given: Sale, stopped: () => boolean): Promise<Sale> {
    let sale = given;
    for (let pause = POLL_MS.first; isUnderWay(sale); pause = Math.min(pause * 1.25, POLL_MS.longest)) {
      await sleep(pause);
      if (stopped()) break;
      sale = (await this.seller.sales.find("id", sale.id)) ?? sale;
    }
    return sale;
  }

  /** A guest's other tasks, such as the retry of one that they bought, have no sale. */
  async #bought({ caller, agent }: Call, id = ""): Promise<Sale | undefined> {
    if (caller.id === ANONYMOUS.id) throw needsPass();
    const sale = await this.seller.sales.find("id", id);
    return sale?.owner === caller.id && sale.agent === agent.id ? sale : undefined;
  }

  async #withReceipt(call: Call, stream: EventStream): Promise<EventStream> {
    try {
      const sale = await this.#bought(call, stream.taskId);
      return sale ? streamWithReceipt(sale, stream) : stream;
    } catch (error) {
      stream.close();
      throw error;
    }
  }
}
