// From A2A v0.3 to v1.0. A wrong shape is an INVALID_PARAMS error that names the field as v0.3 spells it.

import { z } from "zod";
import { invalidField } from "../errors.js";
import { defined } from "../json.js";
import type {
  AgentCard,
  Metadata,
  SendMessageRequest,
  StreamResponse,
  Task,
  TaskPushNotificationConfig,
} from "../types.js";
import {
  EVENTS,
  eventKind,
  flag,
  message,
  metadata,
  object,
  optional,
  strings,
  task,
  webhook,
  words,
} from "./schemas.js";
import { SCHEME_FIELDS } from "./types.js";

export function read<T>(schema: z.ZodType<T>, json: unknown, whole: string): T {
  const result = schema.safeParse(json);
  if (result.success) return result.data;
  const [issue] = result.error.issues as [z.core.$ZodIssue];
  throw invalidField(z.core.toDotPath(issue.path) || whole, issue.message);
}

const configuration = z
  .object({
    acceptedOutputModes: strings,
    historyLength: optional(z.int().min(0)),
    pushNotificationConfig: optional(webhook),
    blocking: flag,
  })
  .transform(({ blocking, pushNotificationConfig, ...same }) =>
    defined({
      ...same,
      taskPushNotificationConfig: pushNotificationConfig,
      returnImmediately: blocking === false || undefined,
    }),
  );

const sendRequest = z.object({ message, configuration: optional(configuration), metadata }).transform(defined);

/** The params of `message/send` and `message/stream`. */
export function sendRequestFromV03(json: unknown): SendMessageRequest {
  return read(sendRequest, json, "params");
}

const pushConfig = z.object({ taskId: z.string().min(1), pushNotificationConfig: webhook });

/** `{ taskId, pushNotificationConfig }`: the params and the result of `tasks/pushNotificationConfig/set`. */
export function pushConfigFromV03(json: unknown): TaskPushNotificationConfig {
  const { taskId, pushNotificationConfig } = read(pushConfig, json, "params");
  return { taskId, ...pushNotificationConfig };
}

export function taskFromV03(json: unknown): Task {
  return read(task, json, "task");
}

/** An event of a stream, or the result of `message/send`. */
export function eventFromV03(json: unknown): StreamResponse {
  const { kind } = read(eventKind, json, "result");
  return read(EVENTS[kind] as z.ZodType<StreamResponse>, json, kind);
}

function schemeFromV03({ type, in: location, ...rest }: Metadata): Metadata {
  const field = Object.entries(SCHEME_FIELDS).find(([name]) => name === type)?.[1];
  return field ? { [field]: defined({ location, ...rest }) } : rest;
}

const text = words.transform((value) => value ?? "");
const list = strings.transform((value) => value ?? []);

const skill = z
  .object({
    id: z.string().min(1),
    name: words,
    description: text,
    tags: list,
    examples: strings,
    inputModes: strings,
    outputModes: strings,
  })
  .transform((skill) => defined({ ...skill, name: skill.name || skill.id }));

const extension = z
  .object({ uri: z.string(), description: words, required: flag, params: metadata })
  .transform(defined);

/** What cards of every version spell alike. Published cards often lack required fields, so few are insisted on. */
export const cardFields = {
  name: z.string().min(1),
  description: text,
  version: text,
  capabilities: optional(
    z
      .object({
        streaming: flag,
        pushNotifications: flag,
        extendedAgentCard: flag,
        extensions: optional(z.array(extension)),
      })
      .transform(defined),
  ).transform((value): AgentCard["capabilities"] => value ?? {}),
  defaultInputModes: list,
  defaultOutputModes: list,
  skills: optional(z.array(skill)).transform((value) => value ?? []),
  provider: optional(z.object({ organization: text, url: text })),
  documentationUrl: words,
  iconUrl: words,
  securitySchemes: optional(z.record(z.string(), object)),
};

const card = z.object({
  ...cardFields,
  url: z.string().min(1),
  protocolVersion: words,
  preferredTransport: words,
  additionalInterfaces: optional(z.array(z.object({ url: z.string(), transport: z.string() }))),
  security: optional(z.array(z.record(z.string(), z.array(z.string())))),
  supportsAuthenticatedExtendedCard: flag,
});

export function cardFromV03(json: unknown): AgentCard {
  const { url, protocolVersion, preferredTransport, additionalInterfaces = [], ...rest } = read(card, json, "card");
  const { security, securitySchemes, supportsAuthenticatedExtendedCard, capabilities, ...same } = rest;
  const main = { url, transport: preferredTransport ?? "JSONRPC" };
  const others = additionalInterfaces.filter((other) => other.url !== url || other.transport !== main.transport);
  return defined({
    ...same,
    supportedInterfaces: [main, ...others].map(({ url, transport }) => ({
      url,
      protocolBinding: transport,
      protocolVersion: protocolVersion?.split(".", 2).join(".") ?? "0.3",
    })),
    capabilities: defined({ ...capabilities, extendedAgentCard: supportsAuthenticatedExtendedCard }),
    securitySchemes:
      securitySchemes &&
      Object.fromEntries(Object.entries(securitySchemes).map(([name, scheme]) => [name, schemeFromV03(scheme)])),
    securityRequirements: security?.map((schemes) => ({
      schemes: Object.fromEntries(Object.entries(schemes).map(([name, list]) => [name, { list }])),
    })),
  });
}
