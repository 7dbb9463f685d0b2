// From v1.0 JSON to the protobuf messages of v0.3, as the official SDK's codecs take them: with every field present.

import { roleFromJSON, AgentCard as SdkCard, taskStateFromJSON } from "@a2a-js/sdk";
import type { LegacyA2AService } from "@a2a-js/sdk/compat/v0_3/server/grpc";
import type * as v1 from "../../../protocol/types.js";
import { cardToV03 } from "../../../protocol/v03/encode.js";
import { asObject, configName } from "../proto-v03/responses.js";

// The SDK exports these types only inside its service definition.
type ResponseOf<Name extends keyof LegacyA2AService> = Parameters<LegacyA2AService[Name]["responseSerialize"]>[0];
type Task = ResponseOf<"getTask">;
type Status = NonNullable<Task["status"]>;
type Message = Task["history"][number];
type Artifact = Task["artifacts"][number];
export type Part = Message["content"][number];

function part({ text, raw, url = "", data, mediaType = "" }: v1.Part): Part {
  if (text !== undefined) return { part: { $case: "text", value: text } };
  if (data !== undefined) return { part: { $case: "data", value: { data: asObject(data) } } };
  const file =
    raw === undefined
      ? ({ $case: "fileWithUri", value: url } as const)
      : ({ $case: "fileWithBytes", value: Buffer.from(raw, "base64") } as const);
  return { part: { $case: "file", value: { file, mimeType: mediaType } } };
}

// Roles and states have the same numbers in both versions.
function message({
  messageId,
  contextId = "",
  taskId = "",
  role,
  parts,
  metadata,
  extensions = [],
}: v1.Message): Message {
  return {
    messageId,
    contextId,
    taskId,
    role: roleFromJSON(role) as number,
    content: parts.map(part),
    metadata,
    extensions,
  };
}

function status({ state, message: said, timestamp }: v1.TaskStatus): Status {
  return { state: taskStateFromJSON(state) as number, update: said && message(said), timestamp };
}

function artifact({
  artifactId,
  name = "",
  description = "",
  parts,
  metadata,
  extensions = [],
}: v1.Artifact): Artifact {
  return { artifactId, name, description, parts: parts.map(part), metadata, extensions };
}

export function task({ id, contextId, status: now, artifacts = [], history = [], metadata }: v1.Task): Task {
  return {
    id,
    contextId,
    status: status(now),
    artifacts: artifacts.map(artifact),
    history: history.map(message),
    metadata,
  };
}

export function reply(from: v1.SendMessageResponse): ResponseOf<"sendMessage"> {
  if ("task" in from) return { payload: { $case: "task", value: task(from.task) } };
  return { payload: { $case: "msg", value: message(from.message) } };
}

export function event(from: v1.StreamResponse, final: boolean): ResponseOf<"taskSubscription"> {
  if ("statusUpdate" in from) {
    const { taskId, contextId, metadata } = from.statusUpdate;
    const value = { taskId, contextId, status: status(from.statusUpdate.status), final, metadata };
    return { payload: { $case: "statusUpdate", value } };
  }
  if ("artifactUpdate" in from) {
    const { taskId, contextId, append = false, lastChunk = false, metadata } = from.artifactUpdate;
    const value = { taskId, contextId, artifact: artifact(from.artifactUpdate.artifact), append, lastChunk, metadata };
    return { payload: { $case: "artifactUpdate", value } };
  }
  return reply(from);
}

export function pushConfig(config: v1.TaskPushNotificationConfig): ResponseOf<"getTaskPushNotificationConfig"> {
  const { id = "", url, token = "", authentication: given } = config;
  const authentication = given && { schemes: [given.scheme], credentials: "" };
  return { name: configName(config), pushNotificationConfig: { id, url, token, authentication } };
}

/** Most of a card is the same in both protos, so v1.0's reader fills in its defaults. */
export function card(from: v1.AgentCard): ResponseOf<"getAgentCard"> {
  const { protocolVersion, url, preferredTransport, additionalInterfaces } = cardToV03(from);
  const { capabilities, securityRequirements, securitySchemes, skills, ...same } = SdkCard.fromJSON(from);
  return {
    ...same,
    protocolVersion,
    url,
    preferredTransport,
    additionalInterfaces,
    documentationUrl: from.documentationUrl ?? "",
    capabilities: {
      streaming: capabilities?.streaming ?? false,
      pushNotifications: capabilities?.pushNotifications ?? false,
      extensions: capabilities?.extensions ?? [],
    },
    // The two differ only in OAuth's flows, which no card of Errand has.
    securitySchemes: securitySchemes as ResponseOf<"getAgentCard">["securitySchemes"],
    security: securityRequirements,
    skills: skills.map((skill) => ({ ...skill, security: skill.securityRequirements })),
    supportsAuthenticatedExtendedCard: capabilities?.extendedAgentCard ?? false,
  };
}
