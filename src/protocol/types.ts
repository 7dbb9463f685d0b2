// A2A v1.0 in its ProtoJSON form: the one shape that Errand stores and passes around.

import type { TaskState } from "./states.js";

export type { TaskState };
export type Metadata = Record<string, unknown>;
export type ProtocolVersion = "1.0" | "0.3";
export type Role = "ROLE_USER" | "ROLE_AGENT";

/** Holds exactly one of `text`, `raw` (base64), `url` and `data`. `data` may be any JSON value, null too. */
export interface Part {
  text?: string;
  raw?: string;
  url?: string;
  data?: unknown;
  filename?: string;
  mediaType?: string;
  metadata?: Metadata;
}

export interface Message {
  messageId: string;
  role: Role;
  parts: Part[];
  contextId?: string;
  taskId?: string;
  metadata?: Metadata;
  extensions?: string[];
  referenceTaskIds?: string[];
}

/** A message's `metadata.conversation`: what a chat app sends beside its user's message. */
export interface CarriedConversation {
  system: string;
  /** What was said before the context's first message. */
  earlier: { role: "user" | "assistant"; parts: Part[] }[];
}

export interface Artifact {
  artifactId: string;
  parts: Part[];
  name?: string;
  description?: string;
  metadata?: Metadata;
  extensions?: string[];
}

export interface TaskStatus {
  state: TaskState;
  message?: Message;
  timestamp?: string;
}

export interface Task {
  id: string;
  contextId: string;
  status: TaskStatus;
  artifacts?: Artifact[];
  history?: Message[];
  metadata?: Metadata;
}

export interface TaskStatusUpdateEvent {
  taskId: string;
  contextId: string;
  status: TaskStatus;
  metadata?: Metadata;
}

export interface TaskArtifactUpdateEvent {
  taskId: string;
  contextId: string;
  artifact: Artifact;
  append?: boolean;
  lastChunk?: boolean;
  metadata?: Metadata;
}

export type SendMessageResponse = { task: Task } | { message: Message };

export type StreamResponse =
  SendMessageResponse | { statusUpdate: TaskStatusUpdateEvent } | { artifactUpdate: TaskArtifactUpdateEvent };

export interface TaskPushNotificationConfig {
  id?: string;
  taskId?: string;
  url: string;
  token?: string;
  authentication?: { scheme: string; credentials?: string };
}

export interface SendMessageRequest {
  message: Message;
  configuration?: {
    acceptedOutputModes?: string[];
    taskPushNotificationConfig?: TaskPushNotificationConfig;
    historyLength?: number;
    returnImmediately?: boolean;
  };
  metadata?: Metadata;
}

export interface GetTaskRequest {
  id: string;
  historyLength?: number;
}

export interface ListTasksRequest {
  contextId?: string;
  status?: TaskState;
  pageSize?: number;
  pageToken?: string;
  historyLength?: number;
  statusTimestampAfter?: string;
  includeArtifacts?: boolean;
}

export interface ListTasksResponse {
  tasks: Task[];
  nextPageToken: string;
  pageSize: number;
  totalSize: number;
}

export interface AgentExtension {
  uri: string;
  description?: string;
  required?: boolean;
  params?: Metadata;
}

export interface AgentProvider {
  organization: string;
  url: string;
}

export interface AgentSkill {
  id: string;
  name: string;
  description: string;
  tags: string[];
  examples?: string[];
  inputModes?: string[];
  outputModes?: string[];
}

/** The JSON Schemas of the data that a skill takes and gives. */
export interface DataSchemas {
  inputSchema?: Metadata;
  outputSchema?: Metadata;
}

export interface AgentInterface {
  url: string;
  protocolBinding: string;
  protocolVersion: string;
  tenant?: string;
}

export interface AgentCard {
  name: string;
  description: string;
  version: string;
  supportedInterfaces: AgentInterface[];
  capabilities: {
    streaming?: boolean;
    pushNotifications?: boolean;
    extendedAgentCard?: boolean;
    extensions?: AgentExtension[];
  };
  defaultInputModes: string[];
  defaultOutputModes: string[];
  skills: AgentSkill[];
  provider?: AgentProvider;
  documentationUrl?: string;
  iconUrl?: string;
  securitySchemes?: Record<string, Metadata>;
  securityRequirements?: { schemes: Record<string, { list?: string[] }> }[];
  signatures?: { protected: string; signature: string; header?: Metadata }[];
}

/** The key or token that a request came with. */
export interface Credential {
  kind: "key" | "token" | "none";
  /**
   * When it ends, in milliseconds since 1970: `Infinity` for never, and a past time once it has ended. A stream asks
   * again at that time, and whenever keys change.
   */
  until(): number;
  /** For one that someone else can end early. It calls `end` later if they do, and gives the function that stops that. */
  follow?(end: (why: string) => void): () => void;
}

/** Who is calling. Tasks and contexts belong to the pair of an agent and a caller's `id`. */
export interface Caller {
  /** The owner's id, which outlasts any one key or token. */
  id: string;
  /** For people to read: a key's name, or one such as `shop:ada` for the user of an app. Go by `id` and `roles`. */
  name: string;
  admin: boolean;
  roles: readonly string[];
  /** The one agent that the key was made for. */
  agent?: string;
  /** The user that an app acts for, as the app named them. */
  user?: string;
  /** Only while a request is served. It is not stored, and no skill gets it. */
  credential?: Credential;
}
