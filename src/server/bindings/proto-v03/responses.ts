// From v1.0 JSON to the ProtoJSON of v0.3's a2a.proto, which REST carries. Only JSON-RPC has `kind`.
// It writes no field that the tag v0.3.0 lacks, since the Python SDK 0.3 refuses a reply with an unknown one.

import { defined, isObject } from "../../../protocol/json.js";
import type {
  Artifact,
  Message,
  Metadata,
  Part,
  StreamResponse,
  Task,
  TaskPushNotificationConfig,
  TaskStatus,
} from "../../../protocol/types.js";

/** v0.3 data must be an object, so any other value is wrapped, as the official SDKs wrap it. */
export const asObject = (data: unknown): Metadata => (isObject(data) ? data : { value: data });

export function configName({ taskId, id }: TaskPushNotificationConfig): string {
  return `tasks/${taskId}/pushNotificationConfigs/${id}`;
}

function part({ text, raw, url, data, mediaType }: Part): Metadata {
  if (text !== undefined) return { text };
  if (data !== undefined) return { data: { data: asObject(data) } };
  return { file: defined({ fileWithBytes: raw, fileWithUri: url, mimeType: mediaType }) };
}

function message({ messageId, contextId, taskId, role, parts, metadata, extensions }: Message): Metadata {
  return defined({ messageId, contextId, taskId, role, content: parts.map(part), metadata, extensions });
}

function artifact({ artifactId, name, description, parts, metadata, extensions }: Artifact): Metadata {
  return defined({ artifactId, name, description, parts: parts.map(part), metadata, extensions });
}

function status({ state, message: said, timestamp }: TaskStatus): Metadata {
  const spelled = state === "TASK_STATE_CANCELED" ? "TASK_STATE_CANCELLED" : state;
  return defined({ state: spelled, message: said && message(said), timestamp });
}

export function task(from: Task): Metadata {
  return defined({
    id: from.id,
    contextId: from.contextId,
    status: status(from.status),
    artifacts: from.artifacts?.map(artifact),
    history: from.history?.map(message),
    metadata: from.metadata,
  });
}

/** Also gives the reply to a send. `final` marks a status update as the last event of its stream. */
export function event(from: StreamResponse, final = false): Metadata {
  if ("task" in from) return { task: task(from.task) };
  if ("message" in from) return { message: message(from.message) };
  if ("statusUpdate" in from) {
    return { statusUpdate: { ...from.statusUpdate, status: status(from.statusUpdate.status), final } };
  }
  return { artifactUpdate: { ...from.artifactUpdate, artifact: artifact(from.artifactUpdate.artifact) } };
}

export function pushConfig(config: TaskPushNotificationConfig): Metadata {
  const { id, url, token, authentication } = config;
  return {
    name: configName(config),
    pushNotificationConfig: defined({
      id,
      url,
      token,
      authentication: authentication && { schemes: [authentication.scheme] },
    }),
  };
}
