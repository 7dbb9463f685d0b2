// Each schema checks a v0.3 shape and gives v1.0 JSON. Unknown fields are dropped, and null counts as absent.

import { z } from "zod";
import { defined, isObject } from "../json.js";
import { stateName, TASK_STATES } from "../states.js";
import type { Artifact, Message, Metadata, Part, StreamResponse, Task, TaskState, TaskStatus } from "../types.js";
import { WRAPPED_DATA } from "./types.js";

export function optional<T>(schema: z.ZodType<T>): z.ZodType<T | undefined> {
  return schema.nullish().transform((value) => value ?? undefined);
}

export const object: z.ZodType<Metadata> = z.custom<Metadata>(isObject, "Expected an object");
export const metadata = optional(object);
export const words = optional(z.string());
export const strings = optional(z.array(z.string()));
export const flag = optional(z.boolean());
export const base64 = z.string().regex(/^[\w+/-]*={0,2}$/, "Expected base64");
const id = z.string().min(1);

/** Real agents and clients leave `kind` out, so it is told from the field that only that kind has. */
function withKind(kindByField: Record<string, string>): (value: unknown) => unknown {
  return (value) => {
    if (!isObject(value) || value.kind != null) return value;
    return { ...value, kind: Object.entries(kindByField).find(([field]) => value[field] != null)?.[1] };
  };
}

const file = z
  .object({
    bytes: optional(base64),
    uri: words,
    name: words,
    mimeType: words,
  })
  .refine(({ bytes, uri }) => (bytes === undefined) !== (uri === undefined), "Expected one of bytes and uri");

function dataPart(data: unknown, metadata: Metadata | undefined): Part {
  if (metadata?.[WRAPPED_DATA] !== true || !isObject(data) || !("value" in data)) return defined({ data, metadata });
  const { [WRAPPED_DATA]: _, ...rest } = metadata;
  return Object.keys(rest).length > 0 ? { data: data.value, metadata: rest } : { data: data.value };
}

const part: z.ZodType<Part> = z
  .preprocess(
    withKind({ text: "text", file: "file", data: "data" }),
    z.discriminatedUnion(
      "kind",
      [
        z.object({ kind: z.literal("text"), text: z.string(), metadata }),
        z.object({ kind: z.literal("file"), file, metadata }),
        z.object({ kind: z.literal("data"), data: z.custom((data) => data !== undefined, "Required"), metadata }),
      ],
      { error: "Expected a part of kind text, file or data" },
    ),
  )
  .transform((part) => {
    if (part.kind === "text") return defined({ text: part.text, metadata: part.metadata });
    if (part.kind === "data") return dataPart(part.data, part.metadata);
    const { bytes, uri, name, mimeType } = part.file;
    return defined({ raw: bytes, url: uri, filename: name, mediaType: mimeType, metadata: part.metadata });
  });

export const message: z.ZodType<Message> = z
  .object({
    messageId: id,
    role: z.enum(["user", "agent"]).transform((role) => (role === "user" ? "ROLE_USER" : "ROLE_AGENT")),
    parts: z.array(part),
    contextId: words,
    taskId: words,
    metadata,
    extensions: strings,
    referenceTaskIds: strings,
  })
  .transform(defined);

const artifact: z.ZodType<Artifact> = z
  .object({ artifactId: id, parts: z.array(part), name: words, description: words, metadata, extensions: strings })
  .transform(defined);

const STATES: ReadonlyMap<string, TaskState> = new Map([
  ...TASK_STATES.map((state) => [stateName(state), state] as const),
  // The agent cannot tell, so the task has not been seen to end.
  ["unknown", "TASK_STATE_WORKING"],
]);

const status: z.ZodType<TaskStatus> = z
  .object({
    state: z.enum([...STATES.keys()]).transform((name) => STATES.get(name) as TaskState),
    message: optional(message),
    timestamp: words,
  })
  .transform(defined);

const contextId = words.transform((value) => value ?? "");

export const task: z.ZodType<Task> = z
  .object({
    id,
    contextId,
    status,
    artifacts: optional(z.array(artifact)),
    history: optional(z.array(message)),
    metadata,
  })
  .transform(defined);

const update = z.object({ taskId: id, contextId, metadata });

export const EVENTS: Readonly<Record<string, z.ZodType<StreamResponse>>> = {
  task: task.transform((task) => ({ task })),
  message: message.transform((message) => ({ message })),
  "status-update": update.extend({ status }).transform((event) => ({ statusUpdate: defined(event) })),
  "artifact-update": update
    .extend({ artifact, append: flag, lastChunk: flag })
    .transform((event) => ({ artifactUpdate: defined(event) })),
};

export const eventKind = z.preprocess(
  withKind({ parts: "message", artifact: "artifact-update", id: "task", status: "status-update" }),
  z.object({ kind: z.enum(Object.keys(EVENTS)) }),
);

export const webhook = z
  .object({
    id: words,
    url: z.string(),
    token: words,
    authentication: optional(z.object({ schemes: z.array(z.string()), credentials: words })),
  })
  .transform(({ authentication: auth, ...rest }) => {
    const scheme = auth?.schemes[0];
    return defined({
      ...rest,
      authentication: scheme ? defined({ scheme, credentials: auth.credentials }) : undefined,
    });
  });
