// a2a.v1.A2AService, the gRPC service of v0.3. A request is read through its ProtoJSON form, as on REST.

import { LegacyA2AService as Service } from "@a2a-js/sdk/compat/v0_3/server/grpc";
import { invalidField } from "../../../protocol/errors.js";
import { refuseLongLists } from "../../../protocol/requests.js";
import { OPERATIONS, type OperationName } from "../../operations.js";
import { IN_V03, type Output } from "../proto-v03/operations.js";
import { card, event, type Part, pushConfig, reply, task } from "./messages-v03.js";
import { type Definition, decode, type Method } from "./method.js";

const MESSAGE_FIELD = 1;

function method<Name extends OperationName, Request, Response>(
  name: Name,
  definition: Definition<Request, Response>,
  toJson: (request: Request) => unknown,
  fromJson: (output: Output<Name>, final: boolean) => Response,
): Method {
  return {
    path: definition.path,
    version: "0.3",
    operation: OPERATIONS[name],
    read(bytes, limits) {
      const json = toJson(decode(definition, bytes, limits, name.startsWith("Send") ? MESSAGE_FIELD : undefined));
      refuseLongLists(json, limits.parts);
      return { params: IN_V03[name].request(json) };
    },
    write: (output, final) => definition.responseSerialize(fromJson(output as Output<Name>, final)),
  };
}

function partJson({ part }: Part): unknown {
  if (part?.$case !== "file") return part ? { [part.$case]: part.value } : {};
  const { file, mimeType } = part.value;
  const content = file && { [file.$case]: file.$case === "fileWithBytes" ? file.value.toString("base64") : file.value };
  return { file: { ...content, mimeType } };
}

function sendJson({ request, ...same }: ReturnType<typeof Service.sendMessage.requestDeserialize>): unknown {
  if (!request) return same;
  const extensions = request.extensions.length > 0 ? request.extensions : undefined;
  return { ...same, message: { ...request, content: request.content.map(partJson), extensions } };
}

/** The proto's own annotation gives a config's parent as the collection, and clients give the task. */
function taskIdIn(field: string, name: string): string {
  const id = /^tasks\/([^/]+)(\/pushNotificationConfigs)?$/.exec(name)?.[1];
  if (!id) throw invalidField(field, "Expected tasks/{id}");
  return id;
}

const taskNamed = ({ name }: { name: string }): { id: string } => ({ id: taskIdIn("name", name) });

/** A config made without an id has its task's. */
function configNamed({ name }: { name: string }): { taskId: string; id: string } {
  const [, taskId, id] = /^tasks\/([^/]+)\/pushNotificationConfigs\/(.*)$/s.exec(name) ?? [];
  if (!taskId) throw invalidField("name", "Expected tasks/{id}/pushNotificationConfigs/{configId}");
  return { taskId, id: id || taskId };
}

export const V03_METHODS: readonly Method[] = [
  method("SendMessage", Service.sendMessage, sendJson, reply),
  method("SendStreamingMessage", Service.sendStreamingMessage, sendJson, event),
  method(
    "GetTask",
    Service.getTask,
    (request) => ({ ...taskNamed(request), historyLength: request.historyLength || undefined }),
    task,
  ),
  method("CancelTask", Service.cancelTask, taskNamed, task),
  method("SubscribeToTask", Service.taskSubscription, taskNamed, event),
  method(
    "CreateTaskPushNotificationConfig",
    Service.createTaskPushNotificationConfig,
    ({ parent, ...same }) => ({ ...same, taskId: taskIdIn("parent", parent) }),
    pushConfig,
  ),
  method("GetTaskPushNotificationConfig", Service.getTaskPushNotificationConfig, configNamed, pushConfig),
  method(
    "ListTaskPushNotificationConfigs",
    Service.listTaskPushNotificationConfig,
    ({ parent, ...same }) => ({ ...same, taskId: taskIdIn("parent", parent) }),
    ({ configs, nextPageToken }) => ({ configs: configs.map(pushConfig), nextPageToken }),
  ),
  method("DeleteTaskPushNotificationConfig", Service.deleteTaskPushNotificationConfig, configNamed, () => ({})),
  method("GetExtendedAgentCard", Service.getAgentCard, () => ({}), card),
];
