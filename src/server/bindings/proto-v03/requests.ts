// From the ProtoJSON of v0.3's a2a.proto to v1.0 JSON. These schemas check only what v0.3 spells differently,
// so that an error names the field as the caller wrote it. The operations check the rest.

import { z } from "zod";
import { camelCase, defined, isObject } from "../../../protocol/json.js";
import { reader } from "../../../protocol/requests.js";
import { base64 } from "../../../protocol/v03/schemas.js";

/** As ProtoJSON is read: a field may have its proto name, and null counts as absent. */
function withJsonNames(json: unknown): unknown {
  if (!isObject(json)) return json;
  return Object.fromEntries(
    Object.entries(json).flatMap(([name, value]) => (value === null ? [] : [[camelCase(name), value]])),
  );
}

const proto = <Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<z.output<z.ZodObject<Shape>>> =>
  z.preprocess(withJsonNames, z.object(shape));

const words = z.string().optional();
const unchecked = z.unknown().optional();
const isOneOf = (...values: unknown[]): boolean => values.filter((value) => value !== undefined).length === 1;

// A file's `name` and a part's `metadata` came to the proto after its tag v0.3.0.
const file = proto({
  fileWithUri: words,
  fileWithBytes: base64.optional(),
  mimeType: words,
  name: words,
})
  .transform(({ fileWithUri, fileWithBytes, mimeType, name }) => ({
    url: fileWithUri || undefined,
    raw: fileWithBytes,
    mediaType: mimeType,
    filename: name,
  }))
  .refine(({ url, raw }) => isOneOf(url, raw), "Expected exactly one of fileWithUri and fileWithBytes");

const part = proto({
  text: words,
  file: file.optional(),
  data: proto({ data: z.custom(isObject, "Expected an object") }).optional(),
  metadata: unchecked,
})
  .refine(({ text, file, data }) => isOneOf(text, file, data), "Expected exactly one of text, file and data")
  .transform(({ text, file, data, metadata }) => ({ text, ...file, ...data, metadata }));

const message = proto({
  messageId: unchecked,
  contextId: unchecked,
  taskId: unchecked,
  role: unchecked,
  content: z.array(part).min(1, "At least one part is required"),
  metadata: unchecked,
  extensions: unchecked,
}).transform(({ content, ...same }) => ({ ...same, parts: content }));

const webhook = proto({
  id: words,
  url: z.string(),
  token: words,
  authentication: proto({ schemes: z.array(z.string()).optional(), credentials: words }).optional(),
}).transform(({ authentication, ...same }) => {
  const scheme = authentication?.schemes?.[0];
  return { ...same, authentication: scheme ? { scheme, credentials: authentication.credentials } : undefined };
});

// In this proto a field that is false or 0 cannot be told from one that is absent. So a configuration
// without `blocking` does not wait, and a `historyLength` of 0 means all of it.
const configuration = proto({
  acceptedOutputModes: unchecked,
  pushNotification: webhook.optional(),
  historyLength: unchecked,
  blocking: z.boolean().optional(),
}).transform(({ acceptedOutputModes, pushNotification, historyLength, blocking }) => ({
  acceptedOutputModes,
  taskPushNotificationConfig: pushNotification,
  historyLength: historyLength === 0 ? undefined : historyLength,
  returnImmediately: !blocking,
}));

const readSend = reader(proto({ message, configuration: configuration.optional(), metadata: unchecked }));

/** The proto names the message `request`, and gives it the JSON name `message`. */
export function sendRequest(params: unknown): unknown {
  return readSend(isObject(params) && params.request ? { message: params.request, ...params } : params);
}

const config = { pushNotificationConfig: webhook };
const readParent = reader(proto({ taskId: z.string(), configId: words, config: proto(config).optional() }));
const readConfig = reader(proto(config));

/** The proto makes the config the whole body, and §7.5 puts it under `config`. Official clients do each. */
export function pushConfigRequest(params: unknown): unknown {
  const { taskId, configId, config } = readParent(params);
  const { pushNotificationConfig: given } = config ?? readConfig(params);
  return defined({ ...given, taskId, id: given.id || configId });
}

const readFilter = reader(z.preprocess(withJsonNames, z.looseObject({})));

export function listRequest(params: unknown): unknown {
  const { status, lastUpdatedAfter, ...same } = readFilter(params);
  const state = status === "TASK_STATE_CANCELLED" ? "TASK_STATE_CANCELED" : status;
  return { statusTimestampAfter: lastUpdatedAfter, ...same, status: state };
}
