import type { PaidRequest, Payer, Receipt } from "./payer.js";
import { notPaid, type Payment, type Payments } from "./payments.js";
import type { Settlement, Wallet } from "./wallet.js";

function stateAfter({ status }: Response, settlement: Settlement | undefined, repeated: boolean): Receipt["state"] {
  if (settlement?.success) return "settled";
  // A signature may be refused the second time just because it was cashed the first.
  if (repeated || settlement?.errorReason === "settlement_pending") return "sent";
  return settlement || (status >= 400 && status < 500) ? "refused" : "sent";
}

/**
 * A signature covers the sum and a nonce, not the task. So it is stored before it is sent, and any later attempt
 * sends that same one, which the token's contract honours once.
 */
export class X402Payer implements Payer {
  constructor(
    private readonly wallet: Wallet,
    private readonly payments: Payments,
    private readonly dailyCap: number,
  ) {}

  async request(request: PaidRequest): Promise<Response> {
    const unpaid = await request.send({});
    if (unpaid.status !== 402) return unpaid;
    const signed = await this.wallet.sign(unpaid.headers, await unpaid.text());
    const payment = await this.payments.claim(request.taskId, signed, this.dailyCap);
    if (payment.receipt.state === "sent") return this.#pay(request, payment, payment !== signed);
    request.onReceipt?.(payment.receipt);
    throw notPaid("The agent asks for a second payment, and a task is paid for once.");
  }

  async #pay(
    { taskId, send, onReceipt }: PaidRequest,
    { headers, receipt }: Payment,
    repeated: boolean,
  ): Promise<Response> {
    let latest = receipt;
    try {
      const response = await send(headers);
      const settlement = this.wallet.settlement(response.headers);
      const state = stateAfter(response, settlement, repeated);
      const transaction = settlement?.transaction ?? receipt.transaction;
      latest = await this.payments.conclude(taskId, { ...receipt, state, ...(transaction && { transaction }) });
      if (response.status !== 402) return response;
      await response.body?.cancel();
      const reason = settlement?.errorReason?.match(/^\w{1,100}$/) ? ` (${settlement.errorReason})` : "";
      const outcome = latest.state === "refused" ? "refused the payment" : "was sent the payment and still asks for it";
      throw notPaid(`The agent ${outcome}${reason}.`);
    } finally {
      onReceipt?.(latest);
    }
  }
}
