// What a payer is shown: a sale as a task until it is one, and from then on the task with the receipt added.

import type { EventStream, NumberedEvent, StreamItem } from "../../engine/types.js";
import { isoTime } from "../../protocol/json.js";
import { Lazy, type Outgoing } from "../../protocol/lazy.js";
import { isRunning } from "../../protocol/states.js";
import type { Metadata, StreamResponse, Task, TaskState, TaskStatus } from "../../protocol/types.js";
import { SETTLEMENT_PENDING, X402 } from "../../protocol/x402.js";
import { toDecimal } from "../billing/amount.js";
import type { Sale } from "./sales.js";
import { demandIn, networkIn } from "./terms.js";

/** The reason of an offer that its caller has turned down, by a message or by a cancel. */
export const REJECTED = "payment_rejected";
export const CANCELED = "canceled";

/** The extension's codes, by the reasons that facilitators give. */
const CODES: [RegExp, string][] = [
  [/insufficient/, "INSUFFICIENT_FUNDS"],
  [/signature/, "INVALID_SIGNATURE"],
  [/valid_before|expired/, "EXPIRED_PAYMENT"],
  [/nonce/, "DUPLICATE_NONCE"],
  [/network/, "NETWORK_MISMATCH"],
  [/value|amount/, "INVALID_AMOUNT"],
];

/** x402's `SettleResponse`. */
export function receiptOf({ state, details }: Sale): Metadata {
  const { version, terms, payer, transaction = "", refusal } = details;
  const errorReason = state === "failed" ? refusal?.reason : state === "settling" ? SETTLEMENT_PENDING : undefined;
  return {
    success: !errorReason,
    ...(errorReason && { errorReason }),
    transaction,
    network: networkIn(version, terms),
    payer,
  };
}

const completed = (sale: Sale): Metadata => ({
  [X402.status]: "payment-completed",
  [X402.receipts]: [receiptOf(sale)],
});

export function wordPrice({ price, details }: Sale): string {
  if (details.margin === undefined) return `This task costs ${toDecimal(price)}.`;
  return `This task costs up to ${toDecimal(price)}. You pay that now, and the operator owes you what it does not use.`;
}

function standingOf(sale: Sale): [state: TaskState, text: string, metadata: Metadata] {
  const { version, terms, refusal: { reason = "", message = "" } = {} } = sale.details;
  if (sale.state === "offered") {
    const text = `${wordPrice(sale)} Answer with an x402 payment to start it.`;
    const metadata = { [X402.status]: "payment-required", [X402.required]: demandIn(version, terms, text) };
    return ["TASK_STATE_INPUT_REQUIRED", text, metadata];
  }
  if (sale.state === "settling") {
    return [
      "TASK_STATE_SUBMITTED",
      "The payment is being settled. Do not pay again.",
      { [X402.status]: "payment-verified" },
    ];
  }
  if (sale.state === "unserved") {
    const text = `The task was paid for and could not start, so the operator owes you its price. ${message}`;
    return ["TASK_STATE_FAILED", text, completed(sale)];
  }
  if (sale.state !== "failed")
    return ["TASK_STATE_SUBMITTED", "The task is paid for, and is about to start.", completed(sale)];
  if (reason === REJECTED || reason === CANCELED) {
    const state = reason === CANCELED ? "TASK_STATE_CANCELED" : "TASK_STATE_FAILED";
    return [state, message, { [X402.status]: "payment-rejected", [X402.receipts]: [] }];
  }
  const code = CODES.find(([pattern]) => pattern.test(reason))?.[1] ?? "SETTLEMENT_FAILED";
  const metadata = { [X402.status]: "payment-failed", [X402.error]: code, [X402.receipts]: [receiptOf(sale)] };
  return ["TASK_STATE_FAILED", `${message} Nothing was paid.`, metadata];
}

/** For a sale that has not started. `pass` is given to a caller who has yet to learn it. */
export function asTask(sale: Sale, pass?: string): Task {
  const { id, context: contextId, updated } = sale;
  const [state, text, metadata] = standingOf(sale);
  const place = { messageId: `${id}-${sale.state}`, taskId: id, contextId };
  const message = { ...place, role: "ROLE_AGENT" as const, parts: [{ text }], metadata };
  return {
    id,
    contextId,
    status: { state, message, timestamp: isoTime(updated) },
    ...(pass && { metadata: passIn(pass) }),
  };
}

const passIn = (pass: string | undefined): Metadata | undefined => (pass ? { "x402.pass": pass } : undefined);

const merged = (added: Metadata, own: Metadata | Lazy<Metadata> | undefined): Metadata | Lazy<Metadata> =>
  own instanceof Lazy ? own.map((loaded) => ({ ...added, ...loaded })) : { ...added, ...own };

/** The extension wants the receipts in the final message, so it gets one with no words where the skill gave none. */
function statusWithReceipt(sale: Sale, contextId: string, status: Outgoing<TaskStatus>): Outgoing<TaskStatus> {
  if (isRunning(status.state) || !(status.message || sale.details.extension)) return status;
  const place = { messageId: `${sale.id}-receipt`, taskId: sale.id, contextId };
  const { message = { ...place, role: "ROLE_AGENT", parts: [{ text: "" }] } } = status;
  return { ...status, message: { ...message, metadata: merged(completed(sale), message.metadata) } };
}

export function taskWithReceipt(sale: Sale, task: Outgoing<Task>, pass?: string): Outgoing<Task> {
  const status = statusWithReceipt(sale, task.contextId, task.status);
  return { ...task, status, metadata: merged({ ...completed(sale), ...passIn(pass) }, task.metadata) };
}

export function withReceipt<Event extends Outgoing<StreamResponse>>(sale: Sale, event: Event, pass?: string): Event {
  if ("task" in event) return { ...event, task: taskWithReceipt(sale, event.task, pass) };
  if ("message" in event) {
    const metadata = merged({ ...completed(sale), ...passIn(pass) }, event.message.metadata);
    return { ...event, message: { ...event.message, metadata } };
  }
  if (!("statusUpdate" in event)) return event;
  const { contextId, status } = event.statusUpdate;
  return { ...event, statusUpdate: { ...event.statusUpdate, status: statusWithReceipt(sale, contextId, status) } };
}

export function streamWithReceipt(sale: Sale, stream: EventStream, pass?: string): EventStream {
  const change = ({ seq, event }: NumberedEvent): NumberedEvent => ({ seq, event: withReceipt(sale, event, pass) });
  return {
    taskId: stream.taskId,
    next: async () => (await stream.next())?.map((item) => (item instanceof Lazy ? item.map(change) : change(item))),
    close: () => stream.close(),
  };
}

interface Following {
  pass: string | undefined;
  /** Gives the sale once it has ended, or as it is once `stopped` says so. */
  ended(stopped: () => boolean): Promise<Sale>;
  /** The task's events after its first. */
  open(): Promise<EventStream>;
}

/** Begins with a sale that has not started, and goes on with its task. Its own events have no place in the log. */
export function streamOfSale(sale: Sale, { pass, ended, open }: Following): EventStream {
  let closed = false;
  let task: EventStream | undefined;
  async function* batches(): AsyncGenerator<StreamItem[], undefined> {
    yield [{ seq: 0, event: { task: asTask(sale, pass) } }];
    const last = await ended(() => closed);
    if (closed) return;
    if (last.state !== "started") {
      const { id: taskId, contextId, status } = asTask(last);
      yield [{ seq: 0, event: { statusUpdate: { taskId, contextId, status } } }];
      return;
    }
    task = streamWithReceipt(last, await open());
    if (closed) task.close();
    for (let items = await task.next(); items; items = await task.next()) yield items;
  }
  const all = batches();
  return {
    taskId: sale.id,
    next: async () => (await all.next()).value,
    close() {
      closed = true;
      task?.close();
    },
  };
}
