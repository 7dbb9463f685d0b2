/** What is kept of an x402 payment. */
export interface Receipt {
  x402Version: number;
  /**
   * `settled`: the seller confirmed it. `refused`: the seller turned it down.
   * `sent`: the seller holds the signature and has said neither, so the money may still move.
   */
  state: "sent" | "settled" | "refused";
  /** In CAIP-2 form, such as `eip155:8453`. */
  network: string;
  /** The token's address. */
  asset: string;
  /** In the token's smallest unit. */
  amount: string;
  payer: string;
  payTo: string;
  /** The hash of the settlement, once the seller has named it. */
  transaction?: string;
}

export interface PaidRequest {
  taskId: string;
  /** Makes the request with these further headers. It is called again, with the payment, if the answer is 402. */
  send(headers: Record<string, string>): Promise<Response>;
  /** Hears of the payment once it is stored with its outcome, also if the request then fails. */
  onReceipt?(receipt: Receipt): void;
}

/** Pays remote agents that ask for it, from the operator's wallet. */
export interface Payer {
  /**
   * Gives the response, which is never a 402. It signs at most one payment for a task, on whichever node, and none
   * above the price reserved for that task. What it will not pay is an `A2AError` (PAYMENT_REQUIRED) that says why.
   */
  request(request: PaidRequest): Promise<Response>;
}
