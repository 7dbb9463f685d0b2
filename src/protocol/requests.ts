// The requests of A2A v1.0, read as ProtoJSON (§5.5, §5.7): unknown fields are dropped, null counts as absent,
// and snake_case names and enum numbers are accepted. Nothing else is coerced.

import * as z from "zod";
import { toDotPath } from "zod/v4/core";
import { A2AError, type FieldViolation, invalidField } from "./errors.js";
import { isObject, snakeCase } from "./json.js";
import { NUMBERED_STATES } from "./states.js";
import type {
  GetTaskRequest,
  ListTasksRequest,
  Metadata,
  Role,
  SendMessageRequest,
  TaskPushNotificationConfig,
} from "./types.js";

/** Errand's extension for two headers that A2A leaves open. With it, a client knows that it may rely on them. */
export const RESUMING = {
  uri: "urn:errand:resuming:v1",
  description: "Sends with one Idempotency-Key make one task, and a subscription goes on after its Last-Event-ID",
  params: { idempotencyKey: true, lastEventId: true },
};

export const VIOLATIONS_SHOWN = 10;

export function invalidFields(all: readonly FieldViolation[]): A2AError {
  const violations = all.slice(0, VIOLATIONS_SHOWN);
  const message = violations.map(({ field, description }) => `${field}: ${description}`).join("; ");
  return new A2AError("INVALID_PARAMS", message, { violations });
}

const wording = (issue: z.core.$ZodRawIssue): string | undefined =>
  issue.input === undefined ? "Required" : undefined;

/** Makes a schema into a function that gives its output, or throws INVALID_PARAMS with the fields at fault. */
export function reader<T>(schema: z.ZodType<T>): (params: unknown) => T {
  return (params) => {
    const result = schema.safeParse(params ?? {});
    if (result.success) return result.data;
    // Read again for the wording, since any option slows the reading of good requests too.
    const { issues } = schema.safeParse(params ?? {}, { error: wording }).error ?? result.error;
    throw invalidFields(
      issues.slice(0, VIOLATIONS_SHOWN).map(({ path, message }) => ({
        field: toDotPath(path) || "params",
        description: message,
      })),
    );
  };
}

/** The fields of requests that some version or dialect follows, to an object or a list of the protocol's own. */
const FOLLOWED: ReadonlySet<string> = new Set(
  [
    ...["message", "messages", "request", "parts", "content", "extensions", "referenceTaskIds", "configuration"],
    ...["acceptedOutputModes", "config", "pushNotification", "pushNotificationConfig", "authentication", "schemes"],
    ...["status", "artifact", "artifacts", "history"],
  ].flatMap((name) => [name, snakeCase(name)]),
);
/** `configuration.pushNotificationConfig.authentication.schemes` is the deepest list of any request. */
const LIST_DEPTH = 4;
/** Far more than any client sends, since it covers unknown fields and all lists together. */
const FIELDS_A_PART = 100;

/**
 * Call this before reading params of any version. A body has room for millions of items and fields, and a schema would
 * take seconds over them. What is inside parts and metadata is users' data, which no schema walks.
 */
export function refuseLongLists(params: unknown, limit: number): void {
  let fields = 0;
  const path: string[] = [];
  const refuse = (what: string): never => {
    throw invalidField(path.join(".") || "params", `Past the limit of ${what} (limits.parts)`);
  };
  const visit = (value: unknown, isPart: boolean): void => {
    if (Array.isArray(value)) {
      if (value.length > limit) refuse(`${limit} items`);
      fields += value.length;
      const holdsParts = path.at(-1) === "parts" || path.at(-1) === "content";
      for (const item of value) if (isObject(item)) visit(item, holdsParts);
    } else if (isObject(value)) {
      const follows = !isPart && path.length < LIST_DEPTH;
      for (const name in value) {
        fields++;
        if (!follows || !FOLLOWED.has(name)) continue;
        path.push(name);
        visit(value[name], false);
        path.pop();
      }
    }
    if (fields > FIELDS_A_PART * limit) refuse(`${FIELDS_A_PART} fields for each of ${limit} parts`);
  };
  visit(params, false);
}

/** A protobuf message. An empty string is its field's default, and so absent, except in a `oneof`. */
function proto<Shape extends z.ZodRawShape>(
  shape: Shape,
  oneof: readonly string[] = [],
): z.ZodType<z.output<z.ZodObject<Shape>>> {
  const fields = Object.keys(shape).map((name) => ({
    name,
    snake: snakeCase(name),
    keepsEmpty: oneof.includes(name),
    // A google.protobuf.Value has null among its values.
    keepsNull: name === "data",
  }));
  return z.preprocess((json) => {
    if (!isObject(json)) return json;
    const known: Metadata = {};
    for (const { name, snake, keepsEmpty, keepsNull } of fields) {
      const value = json[name] === undefined ? json[snake] : json[name];
      if (value === undefined || (value === null && !keepsNull) || (value === "" && !keepsEmpty)) continue;
      known[name] = value;
    }
    return known;
  }, z.object(shape));
}

/** `names` are in the order of their numbers, from 1. Number 0 is `unspecified`, which counts as absent. */
function named<Name extends string>(unspecified: string, names: readonly Name[]): (value: unknown) => unknown {
  return (value) => {
    if (value === 0 || value === unspecified) return undefined;
    return typeof value === "number" ? (names[value - 1] ?? value) : value;
  };
}

const ROLES: readonly Role[] = ["ROLE_USER", "ROLE_AGENT"];

/** ProtoJSON allows a number to be written as a string, which is also how a query gives it. */
const int32 = (min: number, max = 2 ** 31 - 1): z.ZodOptional<z.ZodType<number>> =>
  z
    .preprocess(
      (value) => (typeof value === "string" && /^-?\d+$/.test(value) ? Number(value) : value),
      z.int().min(min).max(max),
    )
    .optional();

const words = z.string().optional();
const strings = z.array(z.string()).optional();
const flag = z.boolean().optional();
const metadata = z.custom<Metadata>(isObject, "Expected an object").optional();

/** Either alphabet, with or without padding. */
export const base64 = z
  .string()
  .refine((text) => /^[A-Za-z\d+/_-]*={0,2}$/.test(text), { error: "Expected base64", abort: true })
  .refine((text) => (text.endsWith("=") ? text.length % 4 === 0 : text.length % 4 !== 1), "Expected base64");

/** It is stored in the standard alphabet, padded. A browser runs this too, so it does without `Buffer`. */
const bytes = base64.transform((given) => {
  const text = given.includes("-") || given.includes("_") ? given.replaceAll("-", "+").replaceAll("_", "/") : given;
  const last = text.slice(-(text.length % 4 || 4));
  const padded = btoa(atob(last));
  return padded === last ? text : text.slice(0, -last.length) + padded;
});

const CONTENTS = ["text", "raw", "url", "data"] as const;

export const part = proto(
  {
    text: words,
    raw: bytes.optional(),
    url: z.string().min(1).optional(),
    data: z.unknown().optional(),
    filename: words,
    mediaType: words,
    metadata,
  },
  CONTENTS,
)
  // Writers that spell out every field give `data: null` beside the real content.
  .overwrite((part) => {
    if (part.data === null && (part.text ?? part.raw ?? part.url) !== undefined) delete part.data;
    return part;
  })
  .refine(
    (part) => CONTENTS.filter((name) => part[name] !== undefined).length === 1,
    "Expected exactly one of text, raw, url and data",
  );

const message = proto({
  messageId: z.string(),
  role: z.preprocess(named("ROLE_UNSPECIFIED", ROLES), z.enum(ROLES)),
  parts: z.array(part).min(1, "At least one part is required"),
  contextId: words,
  taskId: words,
  metadata,
  extensions: strings,
  referenceTaskIds: strings,
});

const pushConfig = {
  id: words,
  taskId: words,
  url: z.string(),
  token: words,
  authentication: proto({ scheme: z.string(), credentials: words }).optional(),
};

const configuration = proto({
  acceptedOutputModes: strings,
  taskPushNotificationConfig: proto(pushConfig).optional(),
  historyLength: int32(0),
  returnImmediately: flag,
});

type Reader<T> = (params: unknown) => T;

const sendMessage = proto({ message, configuration: configuration.optional(), metadata });
let compiled: Reader<SendMessageRequest> | undefined;

/** The commonest request is worth compiling, but not in a browser that only imports this file. */
export function readSendMessage(params: unknown): SendMessageRequest {
  compiled ??= reader(z.compile(sendMessage));
  return compiled(params);
}

export const readGetTask: Reader<GetTaskRequest> = reader(proto({ id: z.string(), historyLength: int32(0) }));

/** For CancelTask and SubscribeToTask. */
export const readTaskId: Reader<{ id: string }> = reader(proto({ id: z.string() }));

export const readListTasks: Reader<ListTasksRequest> = reader(
  proto({
    contextId: words,
    status: z
      .preprocess(named("TASK_STATE_UNSPECIFIED", NUMBERED_STATES), z.enum(NUMBERED_STATES).optional())
      .optional(),
    pageSize: int32(1, 100),
    pageToken: words,
    historyLength: int32(0),
    statusTimestampAfter: z.iso.datetime({ offset: true, error: "Expected an ISO 8601 time with a zone" }).optional(),
    includeArtifacts: flag,
  }),
);

export const readCreatePushConfig: Reader<TaskPushNotificationConfig> = reader(
  proto({ ...pushConfig, taskId: z.string() }),
);

/** For GetTaskPushNotificationConfig and DeleteTaskPushNotificationConfig. */
export const readPushConfigId: Reader<{ taskId: string; id: string }> = reader(
  proto({ taskId: z.string(), id: z.string() }),
);

export const readListPushConfigs: Reader<{ taskId: string; pageSize?: number; pageToken?: string }> = reader(
  proto({ taskId: z.string(), pageSize: int32(0), pageToken: words }),
);
