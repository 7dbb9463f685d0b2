// A2A v0.3 as JSON-RPC carries it, where it differs from v1.0.

import type { AgentExtension, AgentProvider, AgentSkill, Metadata } from "../types.js";

export type PartV03 = { metadata?: Metadata } & (
  | { kind: "text"; text: string }
  | { kind: "data"; data: Metadata }
  | { kind: "file"; file: { bytes?: string; uri?: string; name?: string; mimeType?: string } }
);

export interface MessageV03 {
  kind: "message";
  messageId: string;
  role: "user" | "agent";
  parts: PartV03[];
  contextId?: string;
  taskId?: string;
  metadata?: Metadata;
  extensions?: string[];
  referenceTaskIds?: string[];
}

export interface ArtifactV03 {
  artifactId: string;
  parts: PartV03[];
  name?: string;
  description?: string;
  metadata?: Metadata;
  extensions?: string[];
}

export interface StatusV03 {
  state: string;
  message?: MessageV03;
  timestamp?: string;
}

export interface TaskV03 {
  kind: "task";
  id: string;
  contextId: string;
  status: StatusV03;
  artifacts?: ArtifactV03[];
  history?: MessageV03[];
  metadata?: Metadata;
}

interface UpdateV03 {
  taskId: string;
  contextId: string;
  metadata?: Metadata;
}

export type EventV03 =
  | TaskV03
  | MessageV03
  | (UpdateV03 & { kind: "status-update"; status: StatusV03; final: boolean })
  | (UpdateV03 & { kind: "artifact-update"; artifact: ArtifactV03; append?: boolean; lastChunk?: boolean });

export interface WebhookV03 {
  id?: string;
  url: string;
  token?: string;
  authentication?: { schemes: string[]; credentials?: string };
}

export interface PushConfigV03 {
  taskId?: string;
  pushNotificationConfig: WebhookV03;
}

export interface SendRequestV03 {
  message: MessageV03;
  configuration: {
    blocking: boolean;
    acceptedOutputModes?: string[];
    historyLength?: number;
    pushNotificationConfig?: WebhookV03;
  };
  metadata?: Metadata;
}

export interface CardV03 {
  protocolVersion: string;
  name: string;
  description: string;
  version: string;
  url: string;
  preferredTransport: string;
  additionalInterfaces: { url: string; transport: string }[];
  capabilities: { streaming?: boolean; pushNotifications?: boolean; extensions?: AgentExtension[] };
  defaultInputModes: string[];
  defaultOutputModes: string[];
  skills: AgentSkill[];
  provider?: AgentProvider;
  documentationUrl?: string;
  iconUrl?: string;
  securitySchemes?: Record<string, Metadata>;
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
