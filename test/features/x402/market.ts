import { text } from "node:stream/consumers";
import { x402Client, x402HTTPClient } from "@x402/core/client";
import { registerExactEvmScheme } from "@x402/evm/exact/client";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { httpServer } from "../../support/receiver.js";
import { say, wire } from "../../support/server.js";

export const V1_URI = "https://github.com/google-agentic-commerce/a2a-x402/blob/main/spec/v0.2";
export const V2_URI = "https://github.com/google-a2a/a2a-x402/v0.1";
export const NETWORK = "eip155:84532";

export const decode = (header: string | null) => header && JSON.parse(atob(header));
export const assetAt = (address: string) => ({
  network: NETWORK,
  address,
  decimals: 6,
  name: "Test Dollar",
  version: "1",
});

/**
 * Serves a facilitator over HTTP. Set `around.verify` or `around.settle` to stand between a request and its answer;
 * one that gives nothing drops the connection.
 */
export async function serveFacilitator(facilitator) {
  const around = {};
  const calls = { verify: 0, settle: 0 };
  const { url } = await httpServer(async (request, response) => {
    const action = `${request.url}`.slice(1);
    const { paymentPayload, paymentRequirements } = JSON.parse(await text(request));
    const act = () => facilitator[action](paymentPayload, paymentRequirements);
    calls[action]++;
    const answer = await (around[action] ? around[action](act, request) : act());
    if (answer) response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(answer));
    else response.destroy();
  });
  return { url, around, calls };
}

/** Someone with a wallet and the official client. */
export function payer(privateKey = generatePrivateKey()) {
  const signer = privateKeyToAccount(privateKey);
  const client = registerExactEvmScheme(new x402Client().setSpendControls(false), { signer });
  const http = new x402HTTPClient(client);
  /** Asks for the terms, and gives the headers that pay them. */
  async function sign(url: string, params = say("hi"), { version = 2, headers = {}, change = {} } = {}) {
    const asked = await wire(url, null).post("SendMessage", params, { headers });
    const body = await asked.json();
    const terms = http.getPaymentRequiredResponse((name) => (version === 2 ? asked.headers.get(name) : null), body);
    const accepts = terms.accepts.map((offer) => ({ ...offer, ...change }));
    return {
      ...headers,
      ...http.encodePaymentSignatureHeader(await client.createPaymentPayload({ ...terms, accepts })),
    };
  }
  return {
    client,
    privateKey,
    address: signer.address,
    account: `payer:${NETWORK}:${signer.address}`,
    sign,
    async buy(url: string, params = say("hi"), options = {}) {
      const headers = await sign(url, params, options);
      const again = (to = url) => wire(to, null).post("SendMessage", params, { headers });
      const response = await again();
      const { result, error } = await response.json();
      const pass = response.headers.get("x-errand-pass");
      return { response, task: result?.task, error, headers, again, pass, own: wire(url, pass) };
    },
    /** The params of the message that pays an offer of the extension. */
    async answer(offer, change = {}) {
      const terms = offer.status.message.metadata["x402.payment.required"];
      const accepts = terms.accepts.map((one) => ({ ...one, ...change }));
      const payload = await client.createPaymentPayload({ ...terms, accepts });
      const params = say("Here it is", { taskId: offer.id });
      params.message.metadata = { "x402.payment.status": "payment-submitted", "x402.payment.payload": payload };
      return params;
    },
  };
}

export const offerAt = async (url: string, params = say("hi"), uri = V2_URI, key: string | null = null) =>
  (await wire(url, key).call("SendMessage", params, { headers: { "a2a-extensions": uri } })).task;
