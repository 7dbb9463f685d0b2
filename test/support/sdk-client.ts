import { Role } from "@a2a-js/sdk";
import {
  ClientFactory,
  createAuthenticatingFetchWithRetry,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
} from "@a2a-js/sdk/client";

export const withKey = (key: string) =>
  createAuthenticatingFetchWithRetry(fetch, {
    headers: async () => ({ Authorization: `Bearer ${key}` }),
    shouldRetryWithHeaders: async () => undefined,
  });

export const factory = (fetchImpl) =>
  new ClientFactory({
    transports: [new JsonRpcTransportFactory({ fetchImpl })],
    cardResolver: new DefaultAgentCardResolver({ fetchImpl }),
  });

/** A send as the official SDK's types spell it, always in the same context. */
export const params = (value: string, metadata?: object) => ({
  tenant: "",
  message: {
    messageId: crypto.randomUUID(),
    contextId: "order-1234",
    taskId: "",
    role: Role.ROLE_USER,
    parts: [{ content: { $case: "text", value }, mediaType: "text/plain", filename: "", metadata: undefined }],
    metadata: undefined,
    extensions: [],
    referenceTaskIds: [],
  },
  configuration: undefined,
  metadata,
});
