import { Webhook } from "standardwebhooks";
import type { Outbound } from "../outbound/outbound.js";
import type { NextDelivery } from "../store/outbox.js";
import type { Vault } from "../store/vault.js";
import type { PushSettings } from "./config.js";
import type { Notification } from "./notifications.js";
import { credentialHeaders, type Receiver } from "./receiver.js";

export interface Failure {
  error: string;
  /** The receiver's `Retry-After`. */
  waitMs?: number;
}

/** Makes one attempt at a delivery. */
export class Sender {
  readonly #signer: Webhook | undefined;

  constructor(
    private readonly outbound: Outbound,
    private readonly vault: Vault,
    private readonly settings: PushSettings,
  ) {
    this.#signer = settings.secret ? new Webhook(settings.secret) : undefined;
  }

  async send(
    delivery: NextDelivery,
    { contentType, body }: Notification,
    signal: AbortSignal,
  ): Promise<Failure | undefined> {
    // The same for every attempt, so that a receiver can tell a repeat.
    const id = `msg_${delivery.webhook}_${delivery.seq}`;
    const now = new Date();
    try {
      const receiver = this.vault.open<Receiver>(delivery.sealed);
      const headers = {
        "content-type": contentType,
        "webhook-id": id,
        "webhook-timestamp": `${Math.floor(now.getTime() / 1000)}`,
        ...(this.#signer && { "webhook-signature": this.#signer.sign(id, now, body) }),
        ...credentialHeaders(receiver),
      };
      const request = { method: "POST", headers, body, signal, timeoutMs: this.settings.timeout };
      const response = await this.outbound.fetch(receiver.url, request);
      // Only the status counts, so a body that is huge or never ends costs nothing.
      await response.body?.cancel().catch(() => {});
      if (response.ok) return undefined;
      const waitMs = Number(response.headers.get("retry-after")) * 1000 || undefined;
      return { error: `The receiver answered HTTP ${response.status}.`, waitMs };
    } catch (error) {
      return { error: (error as Error).message };
    }
  }
}
