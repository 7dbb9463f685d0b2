import type { StreamResponse } from "../../../protocol/types.js";
import type { OPERATIONS, OperationName, Unary } from "../../operations.js";
import { listRequest, pushConfigRequest, sendRequest } from "./requests.js";
import { event, pushConfig, task } from "./responses.js";

/** What an operation gives: its result, or one event of its stream. */
export type Output<Name extends OperationName> =
  (typeof OPERATIONS)[Name] extends Unary<infer Result> ? Result : StreamResponse;

export interface Translation<Result = unknown> {
  /** To the v1.0 params. */
  request(params: unknown): unknown;
  /** `final` marks the last event of a stream. */
  response(result: Result, final: boolean): unknown;
}

const same = (json: unknown): unknown => json;

export const UNCHANGED: Translation = { request: same, response: same };

/** Each operation in the ProtoJSON of v0.3. The binding gives `id` and `taskId` in place of resource names. */
export const IN_V03: { readonly [Name in OperationName]: Translation<Output<Name>> } = {
  SendMessage: { request: sendRequest, response: event },
  SendStreamingMessage: { request: sendRequest, response: event },
  GetTask: { request: same, response: task },
  ListTasks: {
    request: listRequest,
    response: ({ tasks, ...page }) => ({ tasks: tasks.map(task), ...page }),
  },
  CancelTask: { request: same, response: task },
  SubscribeToTask: { request: same, response: event },
  CreateTaskPushNotificationConfig: { request: pushConfigRequest, response: pushConfig },
  GetTaskPushNotificationConfig: { request: same, response: pushConfig },
  ListTaskPushNotificationConfigs: {
    request: same,
    response: ({ configs, nextPageToken }) => ({ configs: configs.map(pushConfig), nextPageToken }),
  },
  DeleteTaskPushNotificationConfig: UNCHANGED,
  // Some clients read the card as ProtoJSON and some by the JSON Schema. The card for both versions suits each.
  GetExtendedAgentCard: UNCHANGED,
};
