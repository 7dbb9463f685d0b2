import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { x402Facilitator } from "@x402/core/facilitator";
import { authorizationTypes, toFacilitatorEvmSigner } from "@x402/evm";
import { registerExactEvmScheme } from "@x402/evm/exact/facilitator";
import {
  createTestClient,
  defineChain,
  encodeFunctionData,
  http,
  nonceManager,
  parseEther,
  parseSignature,
  publicActions,
  walletActions,
} from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { vi } from "vitest";
import { freePort } from "../../support/postgres.js";

const require = createRequire(import.meta.url);

/** Base Sepolia's id, since x402 v1 knows only chains that have a name. */
const CHAIN_ID = 84532;
export const NETWORK = `eip155:${CHAIN_ID}` as const;

function compileToken() {
  const input = {
    language: "Solidity",
    sources: { token: { content: readFileSync(new URL("Token.sol", import.meta.url), "utf8") } },
    settings: {
      viaIR: true,
      optimizer: { enabled: true },
      evmVersion: "cancun",
      outputSelection: { "*": { "*": ["abi", "evm.bytecode.object"] } },
    },
  };
  const { contracts, errors } = JSON.parse(require("solc").compile(JSON.stringify(input)));
  if (!contracts) throw new Error(JSON.stringify(errors));
  const { abi, evm } = contracts.token.Token;
  return { abi, bytecode: `0x${evm.bytecode.object}` as const };
}

/** anvil on loopback, with a token on it and the official facilitator before it. Call `stop` at the end. */
export async function startChain() {
  const { abi, bytecode } = compileToken();
  const port = await freePort();
  const args = ["--host", "127.0.0.1", "--port", `${port}`, "--chain-id", `${CHAIN_ID}`, "--silent"];
  const anvil = spawn(process.execPath, [require.resolve("@foundry-rs/anvil/bin.mjs"), ...args], { stdio: "inherit" });
  const exited = once(anvil, "exit");
  const stop = async () => void (anvil.kill() && (await exited));

  const url = `http://127.0.0.1:${port}`;
  const nativeCurrency = { name: "Ether", symbol: "ETH", decimals: 18 };
  const chain = defineChain({ id: CHAIN_ID, name: "anvil", nativeCurrency, rpcUrls: { default: { http: [url] } } });
  const account = privateKeyToAccount(generatePrivateKey(), { nonceManager });
  const client = createTestClient({ mode: "anvil", account, chain, transport: http(url), pollingInterval: 50 })
    .extend(publicActions)
    .extend(walletActions);
  const mined = async (sent) => client.waitForTransactionReceipt({ hash: await sent });
  try {
    await vi.waitFor(() => client.setBalance({ address: account.address, value: parseEther("100") }), 60_000);
    const { contractAddress: token } = await mined(client.deployContract({ abi, bytecode }));
    const signer = toFacilitatorEvmSigner({ ...client, address: account.address });
    return {
      stop,
      url,
      token,
      /** Makes a block that is this far ahead. The chain stays ahead, so keep it below what a signature lasts. */
      skip: (seconds: number) => client.increaseTime({ seconds }).then(() => client.mine({ blocks: 1 })),
      /** Keeps transactions out of blocks, until the function that it gives is called. */
      async stall() {
        await client.setAutomine(false);
        return () => client.setAutomine(true).then(() => client.mine({ blocks: 1 }));
      },
      /** How many transactions wait for a block. */
      waiting: async () => (await client.getTxpoolStatus()).pending,
      /** Signs an authorization and makes its transfer through another contract, with no facilitator. */
      async transfer(privateKey, message) {
        const domain = { name: "Test Dollar", version: "1", chainId: CHAIN_ID, verifyingContract: token };
        const typed = { domain, types: authorizationTypes, primaryType: "TransferWithAuthorization", message };
        const { v, r, s } = parseSignature(await privateKeyToAccount(privateKey).signTypedData(typed));
        const args = [...authorizationTypes.TransferWithAuthorization.map(({ name }) => message[name]), v, r, s];
        const data = encodeFunctionData({ abi, functionName: "transferWithAuthorization", args });
        const { contractAddress: address } = await mined(client.deployContract({ abi, bytecode }));
        const sent = client.writeContract({ address, abi, functionName: "forward", args: [token, data] });
        return (await mined(sent)).transactionHash;
      },
      facilitator: registerExactEvmScheme(new x402Facilitator(), { signer, networks: NETWORK }),
      receiptOf: (hash) => client.getTransactionReceipt({ hash }),
      balanceOf: (owner: string) =>
        client.readContract({ address: token, abi, functionName: "balanceOf", args: [owner] }),
      /** A new account with this many of the token's smallest unit. */
      async account(units = 0n) {
        const privateKey = generatePrivateKey();
        const { address } = privateKeyToAccount(privateKey);
        await mined(client.writeContract({ address: token, abi, functionName: "mint", args: [address, units] }));
        return { privateKey, address };
      },
    };
  } catch (error) {
    await stop();
    throw error;
  }
}
