// From A2A v1.0 to v0.3.

import { defined, isObject } from "../json.js";
import { stateName } from "../states.js";
import type {
  AgentCard,
  Artifact,
  Message,
  Metadata,
  Part,
  SendMessageRequest,
  StreamResponse,
  Task,
  TaskPushNotificationConfig,
  TaskStatus,
} from "../types.js";
import {
  type ArtifactV03,
  type CardV03,
  type EventV03,
  type MessageV03,
  type PartV03,
  type PushConfigV03,
  SCHEME_FIELDS,
  type SendRequestV03,
  type StatusV03,
  type TaskV03,
  type WebhookV03,
  WRAPPED_DATA,
} from "./types.js";

/** v0.3 has no place for the name or media type of a text or data part. */
function partToV03({ text, raw, url, data, filename, mediaType, metadata }: Part): PartV03 {
  const rest = metadata && { metadata };
  if (text !== undefined) return { kind: "text", text, ...rest };
  if (isObject(data)) return { kind: "data", data, ...rest };
  if (data !== undefined)
    return { kind: "data", data: { value: data }, metadata: { ...metadata, [WRAPPED_DATA]: true } };
  return { kind: "file", file: defined({ bytes: raw, uri: url, name: filename, mimeType: mediaType }), ...rest };
}

function messageToV03(message: Message): MessageV03 {
  const role = message.role === "ROLE_USER" ? "user" : "agent";
  return { kind: "message", ...message, role, parts: message.parts.map(partToV03) };
}

function artifactToV03(artifact: Artifact): ArtifactV03 {
  return { ...artifact, parts: artifact.parts.map(partToV03) };
}

function statusToV03({ state, message, timestamp }: TaskStatus): StatusV03 {
  return {
    state: stateName(state),
    ...(message && { message: messageToV03(message) }),
    ...(timestamp && { timestamp }),
  };
}

export function taskToV03({ status, artifacts, history, ...task }: Task): TaskV03 {
  return {
    kind: "task",
    ...task,
    status: statusToV03(status),
    ...(artifacts && { artifacts: artifacts.map(artifactToV03) }),
    ...(history && { history: history.map(messageToV03) }),
  };
}

/** Also gives the result of `message/send`. `final` marks a status update as the last event of its stream. */
export function eventToV03(event: StreamResponse, final = false): EventV03 {
  if ("task" in event) return taskToV03(event.task);
  if ("message" in event) return messageToV03(event.message);
  if ("statusUpdate" in event) {
    return { kind: "status-update", ...event.statusUpdate, status: statusToV03(event.statusUpdate.status), final };
  }
  return { kind: "artifact-update", ...event.artifactUpdate, artifact: artifactToV03(event.artifactUpdate.artifact) };
}

function webhookToV03({ id, url, token, authentication: auth }: TaskPushNotificationConfig): WebhookV03 {
  const authentication = auth && defined({ schemes: [auth.scheme], credentials: auth.credentials });
  return defined({ id, url, token, authentication });
}

export function pushConfigToV03(config: TaskPushNotificationConfig): PushConfigV03 {
  return defined({ taskId: config.taskId, pushNotificationConfig: webhookToV03(config) });
}

export function sendRequestToV03({ message, configuration = {}, metadata }: SendMessageRequest): SendRequestV03 {
  const { returnImmediately, taskPushNotificationConfig: webhook, ...same } = configuration;
  const pushNotificationConfig = webhook && webhookToV03(webhook);
  return defined({
    message: messageToV03(message),
    configuration: defined({ ...same, blocking: !returnImmediately, pushNotificationConfig }),
    metadata,
  });
}

function schemeToV03(scheme: Metadata): Metadata {
  for (const [type, field] of Object.entries(SCHEME_FIELDS)) {
    const found = scheme[field];
    if (!isObject(found)) continue;
    const { location, ...rest } = found;
    return defined({ type, in: location, ...rest });
  }
  return scheme;
}

/** Without signatures, which cover the v1.0 form. It lists the v0.3 interfaces, or all where none is marked so. */
export function cardToV03(card: AgentCard): CardV03 {
  const { supportedInterfaces, capabilities, securitySchemes, securityRequirements, signatures: _, ...same } = card;
  const { extendedAgentCard, ...able } = capabilities;
  const marked = supportedInterfaces.filter(({ protocolVersion }) => protocolVersion.startsWith("0."));
  const interfaces = (marked.length > 0 ? marked : supportedInterfaces).map(({ url, protocolBinding }) => ({
    url,
    transport: protocolBinding,
  }));
  return defined({
    protocolVersion: "0.3.0",
    ...same,
    url: interfaces[0]?.url ?? "",
    preferredTransport: interfaces[0]?.transport ?? "JSONRPC",
    additionalInterfaces: interfaces,
    capabilities: able,
    securitySchemes:
      securitySchemes &&
      Object.fromEntries(Object.entries(securitySchemes).map(([name, scheme]) => [name, schemeToV03(scheme)])),
    security: securityRequirements?.map(({ schemes }) =>
      Object.fromEntries(Object.entries(schemes).map(([name, { list }]) => [name, list ?? []])),
    ),
    supportsAuthenticatedExtendedCard: extendedAgentCard,
  });
}
