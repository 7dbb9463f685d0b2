// Reads the chain, for what a facilitator cannot say: whether a payment was made earlier, and whether the settings fit.

import {
  createPublicClient,
  decodeFunctionData,
  getAbiItem,
  type Hash,
  type Hex,
  http,
  isAddressEqual,
  type PublicClient,
  parseAbi,
  parseEventLogs,
} from "viem";
import type { X402Settings } from "./config.js";
import type { Authorization, Terms } from "./terms.js";

const TOKEN = parseAbi([
  "function decimals() view returns (uint8)",
  "function authorizationState(address, bytes32) view returns (bool)",
  "function transferWithAuthorization(address, address, uint256, uint256, uint256, bytes32, uint8, bytes32, bytes32)",
  "function transferWithAuthorization(address, address, uint256, uint256, uint256, bytes32, bytes)",
  "event Transfer(address indexed from, address indexed to, uint256 value)",
  "event AuthorizationUsed(address indexed authorizer, bytes32 indexed nonce)",
]);

const TRANSFER = getAbiItem({ abi: TOKEN, name: "Transfer" });

/** Hosted nodes limit the range of one search. */
const BLOCKS_AT_ONCE = 500n;
/** The server's start waits for the answers. */
const CHECK_MS = 3000;
/** By how much the chain's clock and ours may differ. */
const CLOCK_SLACK_MS = 5 * 60_000;

export interface Finding {
  /** The one that moved the money, if any has. */
  transaction?: string;
  /** Whether the signature has expired, by the chain's clock or by ours. An idle chain may make no blocks. */
  expired: boolean;
  /** Whether it has by the chain's clock. Only then is it sure that the node has seen every block that could hold it. */
  final: boolean;
}

/** viem's full message quotes the node's URL, which may hold a key. */
export function causeOf(error: unknown): string {
  const { message, shortMessage = message } = error as Error & { shortMessage?: string };
  return shortMessage;
}

function nonceIn(data: Hex): string | undefined {
  try {
    const { functionName, args } = decodeFunctionData({ abi: TOKEN, data });
    return functionName === "transferWithAuthorization" ? args[5] : undefined;
  } catch {
    return undefined;
  }
}

/** Says which setting does not fit the chain, if any. It rejects if the node cannot tell. */
export async function misfitOf({ rpcUrl, asset }: X402Settings): Promise<string | undefined> {
  const client = createPublicClient({ transport: http(rpcUrl, { retryCount: 0, timeout: CHECK_MS }) });
  const { network, address } = asset;
  const served = `eip155:${await client.getChainId()}`;
  if (served !== network) return `x402.rpcUrl: This is a node of ${served}, and x402.asset.network is ${network}.`;
  if (!(await client.getCode({ address })))
    return `x402.asset.address: There is no token at this address on ${network}.`;
  const decimals = await client.readContract({ address, abi: TOKEN, functionName: "decimals" });
  return decimals === asset.decimals ? undefined : `x402.asset.decimals: Expected ${decimals}, as the token says.`;
}

export class Chain {
  readonly #client: PublicClient;

  constructor(rpcUrl: string) {
    this.#client = createPublicClient({ transport: http(rpcUrl, { retryCount: 0 }) });
  }

  /** For a payment that was unused at `sinceMs`. It rejects if the node cannot tell. */
  async look(authorization: Authorization, { network, asset }: Terms, sinceMs: number): Promise<Finding> {
    const client = this.#client;
    const served = `eip155:${await client.getChainId()}`;
    if (served !== network) throw new Error(`x402.rpcUrl is a node of ${served}, and the payment is on ${network}.`);
    const { number, timestamp } = await client.getBlock();
    const args = [authorization.from, authorization.nonce] as const;
    const call = { address: asset, abi: TOKEN, functionName: "authorizationState", args, blockNumber: number } as const;
    // A nonce is also used up by a cancel, or by a payment to someone else.
    const used = await client.readContract(call);
    const transaction = used ? await this.#search(authorization, asset, number, sinceMs) : undefined;
    const validBefore = Number(authorization.validBefore);
    const final = timestamp >= validBefore;
    return { transaction, final, expired: final || Date.now() - CLOCK_SLACK_MS >= validBefore * 1000 };
  }

  async #search(
    authorization: Authorization,
    address: Hex,
    latest: bigint,
    sinceMs: number,
  ): Promise<Hash | undefined> {
    const client = this.#client;
    const { from, to, value } = authorization;
    for (let toBlock = latest; ; toBlock -= BLOCKS_AT_ONCE) {
      const fromBlock = toBlock < BLOCKS_AT_ONCE ? 0n : toBlock - BLOCKS_AT_ONCE + 1n;
      const logs = await client.getLogs({ address, event: TRANSFER, args: { from, to }, fromBlock, toBlock });
      for (const { args, transactionHash, logIndex } of logs.reverse()) {
        if (args.value !== BigInt(value)) continue;
        if (await this.#isBy(authorization, address, transactionHash, logIndex)) return transactionHash;
      }
      const { timestamp } = await client.getBlock({ blockNumber: fromBlock });
      if (fromBlock === 0n || Number(timestamp) * 1000 < sinceMs - CLOCK_SLACK_MS) return undefined;
    }
  }

  /** Whether the transfer with this place among the logs was made by this authorization, and not by one like it. */
  async #isBy({ nonce }: Authorization, token: Hex, hash: Hash, logIndex: number): Promise<boolean> {
    const { to, input } = await this.#client.getTransaction({ hash });
    if (to && isAddressEqual(to, token) && nonceIn(input) === nonce.toLowerCase()) return true;
    // Through another contract, as in a batch. The token then says so just before the transfer.
    const { logs } = await this.#client.getTransactionReceipt({ hash });
    return parseEventLogs({ abi: TOKEN, eventName: "AuthorizationUsed", logs }).some(
      (log) =>
        log.logIndex === logIndex - 1 && isAddressEqual(log.address, token) && log.args.nonce === nonce.toLowerCase(),
    );
  }
}
