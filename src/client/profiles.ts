import { ERRORS } from "../protocol/errors.js";
import { fromHomie, toHomie } from "../protocol/homie.js";
import { defined } from "../protocol/json.js";
import type { GetTaskRequest, ListTasksRequest, SendMessageRequest } from "../protocol/types.js";
import { eventFromV03, taskFromV03 } from "../protocol/v03/decode.js";
import { sendRequestToV03 } from "../protocol/v03/encode.js";
import { AgentError } from "./agent-error.js";
import type { ProfileName } from "./profile-names.js";

/** What a client asks of an agent, with its params as A2A v1.0 JSON. */
export type Operation =
  | { name: "send" | "stream"; params: SendMessageRequest }
  | { name: "get"; params: GetTaskRequest }
  | { name: "cancel" | "subscribe"; params: { id: string } }
  | { name: "list"; params: ListTasksRequest };

/**
 * How an agent spells A2A over JSON-RPC. The `custom` profile is a module whose default export is one of these.
 *
 * @example
 * export default {
 *   request: ({ name, params }) => ({ method: `jobs.${name}`, params }),
 *   result: (_name, result) => result,
 * } satisfies Mapping;
 */
export interface Mapping {
  /** The JSON-RPC call for an operation, or undefined if the agent has none. */
  request(operation: Operation): { method: string; params: unknown } | undefined;
  /** The call's result, or an event of its stream, as A2A v1.0 JSON. It is checked afterwards. */
  result(name: Operation["name"], result: unknown): unknown;
  headers?: Record<string, string>;
}

const V1_METHODS = {
  send: "SendMessage",
  stream: "SendStreamingMessage",
  get: "GetTask",
  cancel: "CancelTask",
  subscribe: "SubscribeToTask",
  list: "ListTasks",
};

const V03_METHODS = {
  send: "message/send",
  stream: "message/stream",
  get: "tasks/get",
  cancel: "tasks/cancel",
  subscribe: "tasks/resubscribe",
};

const v1: Mapping = {
  headers: { "a2a-version": "1.0" },
  request: ({ name, params }) => ({ method: V1_METHODS[name], params }),
  result: (_name, result) => result,
};

const v03: Mapping = {
  request({ name, params }) {
    if (name === "list") return undefined;
    const sends = name === "send" || name === "stream";
    return { method: V03_METHODS[name], params: sends ? sendRequestToV03(params) : defined(params) };
  },
  result: (name, result) => (name === "get" || name === "cancel" ? taskFromV03(result) : eventFromV03(result)),
};

const homie: Mapping = {
  request(operation) {
    const call = v03.request(operation);
    return call && { method: call.method, params: toHomie(call.params) };
  },
  result: (name, result) => v03.result(name, fromHomie(result)),
};

export const PROFILES: Readonly<Record<ProfileName, Mapping>> = {
  "a2a-1.0": v1,
  "google-a2a-0.3": v03,
  "homie-jsonrpc-1": homie,
};

export function unsupported(name: Operation["name"]): AgentError {
  const { code } = ERRORS.UNSUPPORTED_OPERATION;
  return new AgentError("refused", `The agent's version of A2A has no ${V1_METHODS[name]}.`, { code });
}
