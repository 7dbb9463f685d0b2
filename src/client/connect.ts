import { AgentClient, type ClientOptions } from "./agent-client.js";
import { credentialHeaders, keyCredentials } from "./credentials.js";
import { type Discovery, discover } from "./discover.js";
import { chooseEndpoint, type EndpointChoice } from "./endpoint.js";

export interface ConnectOptions extends ClientOptions, EndpointChoice {
  /** Sent as a bearer token, and in the header that the card names for an API key. */
  key?: string;
  signal?: AbortSignal;
}

export function headersFor({ key, headers }: ConnectOptions, found?: Discovery): Record<string, string> {
  return { ...(key && credentialHeaders(keyCredentials(key, found))), ...headers };
}

/**
 * Reads an agent's card, and gives a client for the best interface on it.
 *
 * @example
 * const agent = await connect("http://127.0.0.1:4280", { key });
 * const task = await agent.get(taskId);
 */
export async function connect(url: string, options: ConnectOptions = {}): Promise<AgentClient & { found: Discovery }> {
  const found = await discover(url, { ...options, headers: headersFor(options) });
  const client = new AgentClient(chooseEndpoint(found, options), { ...options, headers: headersFor(options, found) });
  return Object.assign(client, { found });
}
