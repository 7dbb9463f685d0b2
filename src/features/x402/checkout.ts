// From a guest's message to the sale that it makes, pays for or repeats.

import type { FastifyReply } from "fastify";
import { agentUrl, servedPath, usePriceOf } from "../../agents/agent.js";
import type { Call } from "../../agents/call.js";
import type { Dispatcher } from "../../agents/dispatcher.js";
import { inSlices } from "../../capacity/slices.js";
import { A2AError, invalidField, taskNotFound } from "../../protocol/errors.js";
import { digestInPieces, digestOf, newId } from "../../protocol/ids.js";
import { isLarge } from "../../protocol/json-pieces.js";
import { outweighs } from "../../protocol/lazy.js";
import type { Metadata, SendMessageRequest } from "../../protocol/types.js";
import { isX402Uri, X402, X402_URIS } from "../../protocol/x402.js";
import { extensionsHeader, header } from "../../server/service-parameters.js";
import type { Base } from "../feature.js";
import type { X402Settings } from "./config.js";
import type { Facilitator } from "./facilitator.js";
import { ANONYMOUS, guest, holderOf, passFor, priceForGuests } from "./passes.js";
import { REJECTED, receiptOf, wordPrice } from "./replies.js";
import type { Order, Sale, Sales } from "./sales.js";
import {
  demandIn,
  hasV1,
  isSalted,
  keyOf,
  objectionTo,
  payerOf,
  type Refusal,
  readPayment,
  salt,
  termsFor,
} from "./terms.js";

/** An offer keeps its message, for which no one has paid. A larger one is paid for by HTTP 402. */
const OFFER_BYTES = 256 * 1024;
const PAYMENT_BYTES = 64 * 1024;
/** Callers with no pass share their Idempotency-Keys, so one that can be guessed is refused. */
const UNGUESSABLE_LENGTH = 20;
const USED: Refusal = { reason: "nonce_already_used", message: "This payment has been used for another message." };

export const needsPass = (): A2AError =>
  new A2AError("UNAUTHENTICATED", "A task is reached with the pass that came with it, in Authorization: Bearer.");

const toHeader = (value: Metadata): string => Buffer.from(JSON.stringify(value)).toString("base64");

function fromHeader(text: string): unknown {
  try {
    return JSON.parse(Buffer.from(text, "base64").toString());
  } catch {
    return text;
  }
}

export interface Seller extends Pick<Base, "db" | "vault" | "log"> {
  settings: X402Settings;
  sales: Sales;
  facilitator: Facilitator;
  dispatcher(): Dispatcher;
}

/** A payment as it came, unchecked. */
interface Tender {
  given: unknown;
  inMessage: boolean;
  proof: string;
}

/** For one request. */
export class Checkout {
  readonly #anonymous: boolean;
  /** The URIs of the extension that the request activates. */
  readonly #activated: string[];

  constructor(
    private readonly seller: Seller,
    private readonly call: Call,
    private readonly reply: FastifyReply,
  ) {
    const { headers } = reply.request;
    const asked = header(headers, extensionsHeader(headers))?.split(",") ?? [];
    this.#anonymous = call.caller.id === ANONYMOUS.id;
    this.#activated = asked.map((uri) => uri.trim()).filter(isX402Uri);
    const all = new Set([...(call.extensions ?? []), ...this.#activated]);
    if (all.size > 0) reply.header(extensionsHeader(headers), [...all].join(","));
  }

  /** Gives none for the answer to a question of a task that has been paid for. */
  async saleOf(request: SendMessageRequest): Promise<Sale | undefined> {
    const { sales, dispatcher } = this.seller;
    const { message } = request;
    const plain = withoutPayment(request);
    const fingerprint = await this.#fingerprintOf(plain);
    const tender = this.#tenderIn(request, fingerprint);
    if (message.taskId) return this.#continue(message.taskId, request, tender);
    const earlier = await this.#sentBefore(fingerprint);
    if (earlier) return earlier.state === "offered" && tender ? this.#payOffer(earlier, tender) : earlier;
    const taken = tender && (await this.#saleWith(tender));
    // The holder of a pass needs no further proof.
    const isOwn = taken?.owner === this.call.caller.id && taken.details.fingerprint === fingerprint;
    if (taken && (isOwn || this.#repeats(taken, tender))) return taken;
    if ((await dispatcher().preview(this.call, request)).answers) return undefined;
    const [sale, order] = this.#draft(plain, fingerprint, !!tender?.inMessage);
    if (tender) {
      const outcome = await this.#pay(sale, order, tender, false);
      if ("reason" in outcome) throw this.#demand(sale, outcome.message);
      return outcome;
    }
    if (this.#activated.length === 0) throw this.#demand(sale);
    if (outweighs(order, OFFER_BYTES)) throw this.#demand(sale, "The message is too large to be kept with an offer.");
    const { maxOffers: most, offerLifetime: lifetimeMs } = this.seller.settings;
    const offer = { ...sale, sealed: sales.seal(order), details: { ...sale.details, extension: true } };
    if (await sales.offer(offer, { most, lifetimeMs })) return offer;
    const twin = await this.#sentBefore(fingerprint);
    if (!twin) throw this.#demand(sale, "This server keeps no more offers now (x402.maxOffers).");
    return twin;
  }

  /**
   * Puts the sale into the reply's headers, and gives its pass if the caller has yet to learn that. Where the payment
   * came by HTTP and has failed, it throws the demand for another.
   */
  announce(sale: Sale): string | undefined {
    const { state, details } = sale;
    if (!details.extension)
      this.#header(details.version === 1 ? "x-payment-response" : "payment-response", toHeader(receiptOf(sale)));
    if (state === "failed" && !details.extension) throw this.#demand(sale, details.refusal?.message);
    if (!this.#anonymous) return undefined;
    const pass = passFor(this.seller.vault, sale.id);
    this.#header("x-errand-pass", pass);
    return pass;
  }

  /** Without the message's id, which some clients make afresh for each attempt. */
  async #fingerprintOf({ message, metadata }: SendMessageRequest): Promise<string> {
    const { agent, caller, input, contextId } = this.call;
    const said = [{ ...message, messageId: "" }, metadata, input, contextId, servedPath(agent)];
    return isLarge(said) ? inSlices(caller.id, digestInPieces(said)) : digestOf(said);
  }

  #tenderIn({ message }: SendMessageRequest, fingerprint: string): Tender | undefined {
    const { headers } = this.reply.request;
    const inMessage = message.metadata?.[X402.payload];
    const inHeader = header(headers, "payment-signature") ?? header(headers, "x-payment");
    const given = inMessage ?? (inHeader && fromHeader(inHeader));
    if (given === undefined) return undefined;
    if (outweighs(given, PAYMENT_BYTES))
      throw invalidField(`message.metadata.${X402.payload}`, "Too large for a payment");
    // A proof needs a secret, since the chain shows the payment and a message's words can be guessed.
    const proof = digestOf([given, fingerprint, isSalted(given) || message.messageId]);
    return { given, inMessage: given === inMessage, proof };
  }

  get #idempotency(): string | null {
    const { agent, caller, idempotencyKey: key } = this.call;
    if (!key) return null;
    if (!this.#anonymous || key.length >= UNGUESSABLE_LENGTH) return digestOf([agent.id, caller.id, key]);
    const why = `Without a pass, a key needs ${UNGUESSABLE_LENGTH} characters or more, so that no one can guess it. Use a UUID`;
    throw invalidField("Idempotency-Key", why);
  }

  async #sentBefore(fingerprint: string): Promise<Sale | undefined> {
    const sale = this.#idempotency ? await this.seller.sales.find("idempotency", this.#idempotency) : undefined;
    if (!sale || sale.details.fingerprint === fingerprint) return sale;
    throw invalidField("Idempotency-Key", "This key was used for another request. Use a new key for each request");
  }

  /** The sale that has this payment, whoever's it is. */
  async #saleWith({ given }: Tender): Promise<Sale | undefined> {
    const payment = readPayment(given);
    return "reason" in payment ? undefined : this.seller.sales.find("payment", keyOf(payment));
  }

  /** Without a pass, that is true of any sale that was made without one. So it is never enough by itself. */
  #mayOwn({ id, agent, owner }: Sale): boolean {
    const caller = this.#anonymous ? holderOf(passFor(this.seller.vault, id)) : this.call.caller;
    return caller.id === owner && agent === this.call.agent.id;
  }

  #repeats(sale: Sale, tender: Tender | undefined): boolean {
    return !!tender && sale.details.proof === tender.proof && this.#mayOwn(sale);
  }

  /** The extension's clients know of no pass. While a sale is an offer, no one else has heard its id. */
  async #continue(id: string, request: SendMessageRequest, tender: Tender | undefined): Promise<Sale | undefined> {
    const { db, sales } = this.seller;
    const found = await sales.find("id", id);
    const sale = found && this.#mayOwn(found) ? found : undefined;
    if (sale && this.#repeats(sale, tender)) return sale;
    if (sale?.state === "offered") {
      if (tender) return this.#payOffer(sale, tender);
      if (request.message.metadata?.[X402.status] !== "payment-rejected") return sale;
      await db.transaction((tx) => sales.fail(tx, sale, { reason: REJECTED, message: "The offer was turned down." }));
      return this.#answered(id, tender);
    }
    if (sale && !sale.payment) return sale;
    if (!sale && tender?.inMessage) {
      const message = `There is no offer ${id}. It may have expired. Nothing was paid, so send the first message again.`;
      throw new A2AError("TASK_NOT_FOUND", message, { metadata: { taskId: id } });
    }
    if (this.#anonymous) throw needsPass();
    if (sale?.state === "failed" || sale?.state === "unserved") return sale;
    if (!sale || (sale.state === "started" && !tender?.inMessage)) return undefined;
    const why = tender ? "has its payment already, so this one was not taken" : "has not started, and has no question";
    throw new A2AError("UNSUPPORTED_OPERATION", `Task ${id} ${why}.`, { metadata: { taskId: id } });
  }

  /** An offer after this request has answered it, unless another got in ahead with a payment. */
  async #answered(id: string, tender: Tender | undefined): Promise<Sale> {
    const sale = await this.seller.sales.find("id", id);
    if (!sale) throw taskNotFound(id);
    if (this.#anonymous && sale.payment && !this.#repeats(sale, tender)) throw needsPass();
    return sale;
  }

  async #payOffer(offer: Sale, tender: Tender): Promise<Sale> {
    const { db, sales, dispatcher } = this.seller;
    const order = sales.orderOf(offer);
    const caller = guest(offer.owner);
    // No money is taken for a task that could no longer start.
    const agent = await dispatcher().reach(offer.agent, caller, order.address);
    await dispatcher().preview({ ...order.call, agent, caller, taskId: offer.id }, order.request);
    const outcome = await this.#pay(offer, order, tender, true);
    if (!("reason" in outcome)) return outcome;
    await db.transaction((tx) => sales.fail(tx, offer, outcome));
    return this.#answered(offer.id, tender);
  }

  async #pay(sale: Sale, order: Order, tender: Tender, isOffer: boolean): Promise<Sale | Refusal> {
    const { db, sales, facilitator, log } = this.seller;
    const payment = readPayment(tender.given);
    if ("reason" in payment) return payment;
    const { terms, fingerprint } = sale.details;
    const unheard = (err: unknown): never => {
      log.warn({ err }, "The x402 facilitator could not verify a payment");
      throw new A2AError("UNAVAILABLE", "The payment cannot be checked now. Nothing was paid. Send it again later.");
    };
    const refusal = (await this.#saleWith(tender))
      ? USED
      : (objectionTo(payment, terms, db.clock.now()) ?? (await facilitator.verify(payment, terms).catch(unheard)));
    if (!refusal) {
      const { x402Version: version, payload } = payment;
      const signed = { payer: payerOf(payment), authorization: payload.authorization };
      const details = { ...sale.details, ...signed, version, proof: tender.proof };
      const sealed = sales.seal({ ...order, payment });
      await sales.accept({ ...sale, state: "settling", payment: keyOf(payment), details, sealed }, isOffer);
    }
    // Also after a refusal, which a twin of this request may have caused by settling the payment.
    const taken = await this.#saleWith(tender);
    if (taken) return this.#repeats(taken, tender) ? taken : USED;
    return refusal ?? (isOffer ? undefined : await this.#sentBefore(fingerprint)) ?? this.#answered(sale.id, tender);
  }

  /** A sale at today's price, not yet stored. */
  #draft(given: SendMessageRequest, fingerprint: string, extension: boolean): [Sale, Order] {
    const { db, settings, vault } = this.seller;
    const { agent, caller, version, baseUrl = "", dialect, input, traceparent, hops, replies } = this.call;
    const price = priceForGuests(settings, agent);
    if (price === 0)
      throw new A2AError("UNAUTHENTICATED", "This agent is not sold by x402 now, so a new task takes a key.");
    const about = { resource: agentUrl(baseUrl, servedPath(agent)), description: `A task of the agent ${agent.id}` };
    const terms = termsFor(settings, price, about);
    const [id, now] = [newId(), db.clock.now()];
    const context = given.message.contextId || this.call.contextId || newId();
    const asksForV1 = hasV1(terms) && !this.#activated.includes(X402_URIS[2]);
    const sale: Sale = {
      id,
      state: "offered",
      agent: agent.id,
      owner: (this.#anonymous ? holderOf(passFor(vault, id)) : caller).id,
      context,
      price,
      details: { terms, version: asksForV1 ? 1 : 2, extension, fingerprint, margin: usePriceOf(agent)?.margin },
      sealed: null,
      idempotency: this.#idempotency,
      payment: null,
      created: now,
      updated: now,
    };
    const request = { ...given, message: { ...given.message, contextId: context } };
    // The payer has answered Errand's offer, and cannot answer one that a remote agent makes.
    const extensions = this.call.extensions?.filter((uri) => !isX402Uri(uri));
    const call = { version, baseUrl, extensions, dialect, input, traceparent, hops, replies };
    return [sale, { call, address: agent.address, request }];
  }

  /** HTTP 402 in both versions at once: version 2 reads a header, and version 1 the body. */
  #demand(sale: Sale, why?: string): A2AError {
    const { terms } = sale.details;
    const asks = `${wordPrice(sale)} Send a key, or an x402 payment in PAYMENT-SIGNATURE or X-PAYMENT.`;
    const message = why ? `${why} ${asks}` : asks;
    this.#header("payment-required", toHeader({ ...demandIn(2, terms, message), ...salt() }));
    return new A2AError("PAYMENT_REQUIRED", message, { body: demandIn(1, terms, message) });
  }

  /** A page of another origin may read it too. */
  #header(name: string, value: string): void {
    const exposed = this.reply.getHeader("access-control-expose-headers");
    this.reply.headers({ [name]: value, ...(exposed && { "access-control-expose-headers": `${exposed}, ${name}` }) });
  }
}

/** A task must not keep the payment that came with its first message. */
function withoutPayment(request: SendMessageRequest): SendMessageRequest {
  if (request.message.metadata?.[X402.payload] === undefined) return request;
  const { [X402.payload]: _payload, [X402.status]: _status, ...metadata } = request.message.metadata;
  return {
    ...request,
    message: { ...request.message, metadata: Object.keys(metadata).length > 0 ? metadata : undefined },
  };
}
