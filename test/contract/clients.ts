import * as sdk from "@a2a-js/sdk";
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import { keepNullData, keepNullDataOfTask } from "../../src/protocol/sdk-parts.js";
import { ADMIN_KEY, say } from "../support/server.js";

export const WIRES = ["JSONRPC", "HTTP+JSON", "GRPC"].flatMap((binding) =>
  ["1.0", "0.3"].map((version) => ({ binding, version })),
);

interface ClientOptions {
  agent?: string;
  key?: string | null;
  headers?: Record<string, string>;
}

const legacy = { legacyCompat: { enabled: true } };

/** The official client, on the interface that the agent's card gives for this wire. It takes and gives v1.0 JSON. */
export async function connect(url: string, { binding, version }, options: ClientOptions = {}) {
  const { agent, key = ADMIN_KEY } = options;
  const resolver = new DefaultAgentCardResolver();
  // v0.3's proto has no tenant, so only the host's card lists its gRPC, and metadata names any other agent.
  const byMetadata = agent && binding === "GRPC" && version === "0.3";
  const card = await resolver.resolve(agent && !byMetadata ? `${url}/a2a/${agent}/` : url);
  const supportedInterfaces = card.supportedInterfaces.filter(
    (one) => one.protocolBinding === binding && one.protocolVersion === version,
  );
  const transports = [JsonRpcTransportFactory, RestTransportFactory, GrpcTransportFactory].map(
    (Factory) => new Factory(legacy),
  );
  const client = await new ClientFactory({ transports }).createFromAgentCard({ ...card, supportedInterfaces });
  if (client.protocolVersion !== version) throw new Error(`The client speaks ${client.protocolVersion}`);

  const call = () => ({
    serviceParameters: {
      ...(key && { authorization: `Bearer ${key}` }),
      ...(byMetadata && { tenant: agent }),
      ...options.headers,
    },
  });
  const request = (text: string, rest = {}) => {
    const params = sdk.SendMessageRequest.fromJSON(say(text, rest));
    keepNullData(params.message);
    return params;
  };
  const task = (value) => sdk.Task.toJSON(keepNullDataOfTask(value));
  const config = (value) => sdk.TaskPushNotificationConfig.toJSON(value);
  async function* events(open) {
    const hangUp = new AbortController();
    try {
      for await (const event of open({ ...call(), signal: hangUp.signal })) {
        keepNullData(event.payload.value.artifact);
        yield sdk.StreamResponse.toJSON(event);
      }
    } catch (error) {
      // In v0.3 a JSON-RPC stream's error is an event, and the client wraps what it reads there.
      throw binding === "JSONRPC" ? (error.cause ?? error) : error;
    } finally {
      hangUp.abort();
    }
  }

  return {
    async send(text: string, rest = {}) {
      const result = await client.sendMessage(request(text, rest), call());
      return "messageId" in result ? { message: sdk.Message.toJSON(result) } : task(result);
    },
    stream: (text: string, rest = {}) => events((how) => client.sendMessageStream(request(text, rest), how)),
    subscribe: (id: string) => events((how) => client.resubscribeTask({ id, tenant: "" }, how)),
    get: async (id: string, historyLength?: number) =>
      task(await client.getTask({ id, historyLength, tenant: "" }, call())),
    cancel: async (id: string) => task(await client.cancelTask(sdk.CancelTaskRequest.fromJSON({ id }), call())),
    async list(params = {}) {
      const page = await client.listTasks(sdk.ListTasksRequest.fromJSON(params), call());
      return { ...page, tasks: page.tasks.map(task) };
    },
    setHook: async (params) =>
      config(await client.createTaskPushNotificationConfig(sdk.TaskPushNotificationConfig.fromJSON(params), call())),
    getHook: async (taskId: string, id: string) =>
      config(await client.getTaskPushNotificationConfig({ taskId, id, tenant: "" }, call())),
    async listHooks(taskId: string) {
      const params = sdk.ListTaskPushNotificationConfigsRequest.fromJSON({ taskId });
      return (await client.listTaskPushNotificationConfig(params, call())).configs.map(config);
    },
    deleteHook: (taskId: string, id: string) =>
      client.deleteTaskPushNotificationConfig({ taskId, id, tenant: "" }, call()),
    extendedCard: () => client.getAgentCard(call()),
  };
}

/** The state after an event, if it tells one. */
export const stateOf = (event): string | undefined => (event.task ?? event.statusUpdate)?.status.state;

/** The text of the snapshot's artifact and of every later chunk. */
export function streamedText(events) {
  let text = "";
  for (const { task, artifactUpdate } of events) {
    const artifact = artifactUpdate?.artifact ?? task?.artifacts?.[0];
    if (!artifact) continue;
    text += artifact.parts.map((part) => part.text).join("");
  }
  return text;
}
