// From A2A v1.0 to v0.3, as JSON-RPC carries it.

import { defined, isObject } from "../json.js";
import type { Lazy, LazyText, List, Outgoing } from "../lazy.js";
import { stateName } from "../states.js";
import type * as v1 from "../types.js";

/** A shape of v1.0, with the fields that v0.3 adds or spells differently. */
type Respelled<Shape, Fields> = Omit<Shape, keyof Fields> & Fields;

type PartV03 = { metadata?: v1.Metadata | Lazy<v1.Metadata> } & (
  | { kind: "text"; text: string | LazyText }
  | { kind: "data"; data: v1.Metadata }
  | { kind: "file"; file: { bytes?: string; uri?: string; name?: string; mimeType?: string } }
);
type MessageV03 = Respelled<Outgoing<v1.Message>, { kind: "message"; role: "user" | "agent"; parts: List<PartV03> }>;
type ArtifactV03 = Respelled<Outgoing<v1.Artifact>, { parts: List<PartV03> }>;
type StatusV03 = Respelled<Outgoing<v1.TaskStatus>, { state: string; message?: MessageV03 }>;
type TaskV03 = Respelled<
  Outgoing<v1.Task>,
  { kind: "task"; status: StatusV03; artifacts?: List<ArtifactV03>; history?: List<MessageV03> }
>;

type EventV03 =
  | TaskV03
  | MessageV03
  | Respelled<Outgoing<v1.TaskStatusUpdateEvent>, { kind: "status-update"; status: StatusV03; final: boolean }>
  | Respelled<Outgoing<v1.TaskArtifactUpdateEvent>, { kind: "artifact-update"; artifact: ArtifactV03 }>;

interface WebhookV03 extends Pick<v1.TaskPushNotificationConfig, "id" | "url" | "token"> {
  authentication?: { schemes: string[]; credentials?: string };
}

interface PushConfigV03 {
  taskId?: string;
  pushNotificationConfig: WebhookV03;
}

interface SendRequestV03 {
  message: MessageV03;
  configuration: {
    blocking: boolean;
    acceptedOutputModes?: string[];
    historyLength?: number;
    pushNotificationConfig?: WebhookV03;
  };
  metadata?: v1.Metadata;
}

export interface CardV03 extends Omit<v1.AgentCard, "supportedInterfaces" | "securityRequirements" | "signatures"> {
  protocolVersion: string;
  url: string;
  preferredTransport: string;
  additionalInterfaces: { url: string; transport: string }[];
  capabilities: Omit<v1.AgentCard["capabilities"], "extendedAgentCard"> & { stateTransitionHistory?: boolean };
  security?: Record<string, string[]>[];
  supportsAuthenticatedExtendedCard?: boolean;
}

/** v0.3 data must be an object. The official SDKs wrap any other value as `{ value }` and set this in its metadata. */
export const WRAPPED_DATA = "data_part_compat";

/** A security scheme's v0.3 `type`, and the field that holds such a scheme in v1.0. */
export const SCHEME_FIELDS: Readonly<Record<string, string>> = {
  apiKey: "apiKeySecurityScheme",
  http: "httpAuthSecurityScheme",
  oauth2: "oauth2SecurityScheme",
  openIdConnect: "openIdConnectSecurityScheme",
  mutualTLS: "mtlsSecurityScheme",
};

/** v0.3 has no place for the name or media type of a text or data part. */
function partToV03({ text, raw, url, data, filename, mediaType, metadata }: Outgoing<v1.Part>): PartV03 {
  const rest = metadata && { metadata };
  if (text !== undefined) return { kind: "text", text, ...rest };
  if (isObject(data)) return { kind: "data", data, ...rest };
  if (data !== undefined)
    return { kind: "data", data: { value: data }, metadata: { ...metadata, [WRAPPED_DATA]: true } };
  return { kind: "file", file: defined({ bytes: raw, uri: url, name: filename, mimeType: mediaType }), ...rest };
}

function messageToV03(message: Outgoing<v1.Message>): MessageV03 {
  const role = message.role === "ROLE_USER" ? "user" : "agent";
  return { kind: "message", ...message, role, parts: message.parts.map(partToV03) };
}

function artifactToV03(artifact: Outgoing<v1.Artifact>): ArtifactV03 {
  return { ...artifact, parts: artifact.parts.map(partToV03) };
}

function statusToV03({ state, message, timestamp }: Outgoing<v1.TaskStatus>): StatusV03 {
  return {
    state: stateName(state),
    ...(message && { message: messageToV03(message) }),
    ...(timestamp && { timestamp }),
  };
}

export function taskToV03({ status, artifacts, history, ...task }: Outgoing<v1.Task>): TaskV03 {
  return {
    kind: "task",
    ...task,
    status: statusToV03(status),
    ...(artifacts && { artifacts: artifacts.map(artifactToV03) }),
    ...(history && { history: history.map(messageToV03) }),
  };
}

/** Also gives the result of `message/send`. `final` marks a status update as the last event of its stream. */
export function eventToV03(event: Outgoing<v1.StreamResponse>, final = false): EventV03 {
  if ("task" in event) return taskToV03(event.task);
  if ("message" in event) return messageToV03(event.message);
  if ("statusUpdate" in event) {
    return { kind: "status-update", ...event.statusUpdate, status: statusToV03(event.statusUpdate.status), final };
  }
  return { kind: "artifact-update", ...event.artifactUpdate, artifact: artifactToV03(event.artifactUpdate.artifact) };
}

function webhookToV03({ id, url, token, authentication: auth }: v1.TaskPushNotificationConfig): WebhookV03 {
  const authentication = auth && defined({ schemes: [auth.scheme], credentials: auth.credentials });
  return defined({ id, url, token, authentication });
}

export function pushConfigToV03(config: v1.TaskPushNotificationConfig): PushConfigV03 {
  return defined({ taskId: config.taskId, pushNotificationConfig: webhookToV03(config) });
}

export function sendRequestToV03({ message, configuration = {}, metadata }: v1.SendMessageRequest): SendRequestV03 {
  const { returnImmediately, taskPushNotificationConfig: webhook, ...same } = configuration;
  const pushNotificationConfig = webhook && webhookToV03(webhook);
  return defined({
    message: messageToV03(message),
    configuration: defined({ ...same, blocking: !returnImmediately, pushNotificationConfig }),
    metadata,
  });
}

function schemeToV03(scheme: v1.Metadata): v1.Metadata {
  for (const [type, field] of Object.entries(SCHEME_FIELDS)) {
    const found = scheme[field];
    if (!isObject(found)) continue;
    const { location, ...rest } = found;
    return defined({ type, in: location, ...rest });
  }
  return scheme;
}

/** Without signatures, which cover the v1.0 form. It lists the v0.3 interfaces, or all where none is marked so. */
export function cardToV03(card: v1.AgentCard): CardV03 {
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
