// OmniRoute's clients use the method names of v0.3 with shapes of their own, or a skill's id as the method.

import { z } from "zod";
import type { Agent } from "../../agents/agent.js";
import type { Call } from "../../agents/call.js";
import { chooseSkill } from "../../agents/input.js";
import { scopeOf } from "../../agents/rights.js";
import type { Engine } from "../../engine/engine.js";
import type { StoredLog } from "../../engine/store/task-log.js";
import type { TaskRow } from "../../engine/types.js";
import { A2AError, invalidField, isError } from "../../protocol/errors.js";
import { fromHomie } from "../../protocol/homie.js";
import { newId } from "../../protocol/ids.js";
import { isObject, isoTime } from "../../protocol/json.js";
import {
  derive,
  isLoaded,
  itemsOf,
  Lazy,
  LazyList,
  LazyText,
  type List,
  loadWhole,
  type Outgoing,
  piecesOfText,
  type Room,
} from "../../protocol/lazy.js";
import type { Limits } from "../../protocol/limits.js";
import type { Entry, StartEntry } from "../../protocol/log.js";
import { textOf } from "../../protocol/parts.js";
import { reader, refuseLongLists } from "../../protocol/requests.js";
import { isParked, isRunning, stateName } from "../../protocol/states.js";
import type {
  Artifact,
  Message,
  Metadata,
  Part,
  SendMessageRequest,
  StreamResponse,
  Task,
  TaskState,
  TaskStatus,
} from "../../protocol/types.js";
import { sendRequestFromV03 } from "../../protocol/v03/decode.js";
import { isStandardMethod } from "../bindings/jsonrpc.js";
import type { ServerContext } from "../context.js";
import { OPERATIONS } from "../operations.js";
import type { Dialect, RpcAnswer } from "./dialect.js";

// From OmniRoute's requests to SendMessage.

const DEFAULT_SKILL = "smart-routing";

interface Translated {
  request: SendMessageRequest;
  /** For `task.input`. */
  input: unknown;
}

interface ChatMessage {
  role: string;
  content: string;
  parts: Part[];
}

const list = z.custom<unknown[]>((value) => Array.isArray(value) && value.length > 0, "Expected a list of parts");

const chatMessage = z
  .object({
    role: z.string().nullish(),
    content: z.union([z.string(), list], "Expected text, or a list of parts").nullish(),
    parts: list.nullish(),
    taskId: z.string().nullish(),
    contextId: z.string().nullish(),
  })
  .refine(({ content, parts }) => (content ?? parts) != null, "Expected content or parts");

const chatMessages = z
  .preprocess((given) => (isObject(given) ? [given] : given), z.array(chatMessage).min(1, "At least one is required"))
  .nullish();

const isPlainMessage = (given: unknown): boolean =>
  isObject(given) && typeof given.content === "string" && typeof (given.role ?? "") === "string";

const readParams = reader(
  z.object({
    skill: z.string().nullish(),
    metadata: z.custom<Metadata>(isObject, "Expected an object").nullish(),
    messages: chatMessages,
    message: chatMessages,
  }),
);

/** As v0.3 or Homie spells them, or as text alone: a string, or `{ content }`. */
function readParts(given: readonly unknown[]): Part[] {
  const parts = given.map((part) => {
    const byMime = isObject(part) && typeof part.type === "string" && part.type.includes("/");
    const text = isObject(part) && !byMime ? part.content : part;
    return typeof text === "string" ? { text } : part;
  });
  return sendRequestFromV03(fromHomie({ message: { role: "user", parts } })).message.parts;
}

/** The limits of one message hold for the whole conversation, since a skill reads all of it. */
function readMessages(
  given: readonly z.output<typeof chatMessage>[],
  { textLimit }: Agent,
  limits: Limits,
): ChatMessage[] {
  const check = (limit: keyof Limits, unit: string, sizes: number[]): void => {
    if (sizes.reduce((sum, size) => sum + size, 0) <= limits[limit]) return;
    throw invalidField("messages", `Past the limit of ${limits[limit]} ${unit} (limits.${limit})`);
  };
  const contents = given.map(({ content, parts }) => content ?? parts ?? []);
  const counts = contents.map((content) => (typeof content === "string" ? 1 : content.length));
  check("parts", "parts", counts);
  const all = contents.map((content, at): ChatMessage => {
    const parts = typeof content === "string" ? [{ text: content }] : readParts(content);
    return { role: given[at]?.role || "user", content: textOf(parts), parts };
  });
  const lengths = all.map(({ content }) => content.length);
  check(textLimit ?? "textCharacters", "characters of text", lengths);
  return all;
}

function request(parts: Part[], metadata: Metadata, ids?: Pick<Message, "taskId" | "contextId">): SendMessageRequest {
  return { message: { messageId: newId(), role: "ROLE_USER", parts, ...ids }, metadata };
}

/** The params of `message/send` and `message/stream`. The task's message is the last that the user said. */
function fromSend(params: unknown, agent: Agent, limits: Limits): Translated {
  const given = readParams(params);
  const metadata = given.metadata ?? {};
  const said = given.messages ?? given.message ?? [];
  const all = readMessages(said, agent, limits);
  const last = all.findLast(({ role }) => role === "user") ?? all.at(-1);
  if (!last) throw invalidField("messages", 'Required, such as [{"role":"user","content":"hi"}]');
  const { taskId, contextId } = said.at(-1) ?? {};
  const ids = { taskId: taskId || undefined, contextId: contextId || undefined };
  // An answer goes to the skill that asked.
  if (taskId) return { request: request(last.parts, metadata, ids), input: undefined };
  const hasDefault = agent.skills.has(DEFAULT_SKILL) || agent.withheld?.has(DEFAULT_SKILL);
  const named = given.skill || metadata.skill || (hasDefault ? DEFAULT_SKILL : undefined);
  const skill = chooseSkill(agent, request(last.parts, { skill: named }));
  const messages = all.map(({ role, content }) => ({ role, content }));
  return { request: request(last.parts, { ...metadata, skill }, ids), input: { skill, messages, metadata } };
}

/** A skill's id as the method. Any params will do: they are the data part, unless they hold a conversation. */
function fromSkillCall(skill: string, params: unknown, agent: Agent, limits: Limits): Translated {
  const input = params ?? {};
  const { messages, metadata: given } = isObject(input) ? input : ({} as Metadata);
  const metadata = isObject(given) ? given : {};
  if (
    !agent.skills.get(skill)?.data &&
    Array.isArray(messages) &&
    messages.length > 0 &&
    messages.every(isPlainMessage)
  ) {
    refuseLongLists({ messages }, limits.parts);
    return { ...fromSend({ skill, messages, metadata }, agent, limits), input };
  }
  return { request: request([{ data: input }], { ...metadata, skill }), input };
}

// From tasks and events to OmniRoute's shapes.

interface Piece {
  type: string;
  content: unknown;
}

function stateOf(state: TaskState): string {
  if (state === "TASK_STATE_CANCELED") return "cancelled";
  return state === "TASK_STATE_REJECTED" ? "failed" : stateName(state);
}

const textIn = ({ message }: TaskStatus): string => textOf(message?.parts ?? []);

const typeIn = ({ metadata }: Pick<Outgoing<Artifact>, "metadata">): string | undefined =>
  metadata && "type" in metadata && typeof metadata.type === "string" ? metadata.type : undefined;

/** A skill's `{ type, content }` comes back as it was given. Other content is always a string. */
function pieceOf({ text, data, url, raw }: Outgoing<Part>, type: string | undefined): Piece {
  if (text !== undefined) return { type: type ?? "text", content: text };
  if (data === undefined) return { type: type ?? "file", content: url ?? raw };
  return type === undefined ? { type: "json", content: JSON.stringify(data) } : { type, content: data };
}

/** Parts that are all text are one piece. */
function piecesOf(holder: Pick<Artifact, "parts" | "metadata">): Piece[] {
  const { parts } = holder;
  if (parts.length > 1 && parts.every(({ text }) => text !== undefined)) {
    return [pieceOf({ text: parts.map(({ text }) => text).join("") }, typeIn(holder))];
  }
  return parts.map((part) => pieceOf(part, typeIn(holder)));
}

/** `piecesOf`, for an artifact that is not in memory. */
async function* lazyPiecesOf(artifact: Outgoing<Artifact>, room: Room): AsyncGenerator<Piece> {
  const parts = (): Iterable<Outgoing<Part>> | AsyncIterable<Outgoing<Part>> => itemsOf(artifact.parts, room);
  let allText = false;
  for await (const { text } of parts()) {
    allText = text !== undefined;
    if (!allText) break;
  }
  const joined = new LazyText(async function* () {
    for await (const { text = "" } of parts()) yield* piecesOfText(text, room);
  });
  for await (const part of allText ? [{ text: joined }] : parts()) yield pieceOf(part, typeIn(artifact));
}

/** This dialect has no status message, so a question, or a message that is the whole answer, is shown as output. */
function finalText({ state, message }: TaskStatus, hadOutput: boolean): Piece[] {
  return message && (isParked(state) || (state === "TASK_STATE_COMPLETED" && !hadOutput)) ? piecesOf(message) : [];
}

function artifactsOf({ artifacts = [], status }: Outgoing<Task>): List<Piece> {
  const hadOutput = artifacts instanceof LazyList || artifacts.length > 0;
  if (isLoaded<Artifact[]>(artifacts as Artifact[]) && isLoaded<TaskStatus>(status)) {
    return [...(artifacts as Artifact[]).flatMap(piecesOf), ...finalText(status, hadOutput)];
  }
  return new LazyList(async function* (room) {
    for await (const artifact of itemsOf(artifacts, room)) yield* lazyPiecesOf(artifact, room);
    yield* finalText(await loadWhole<TaskStatus>(status, room), hadOutput);
  });
}

function metadataOf(status: TaskStatus, metadata: Metadata = {}): Metadata {
  return stateOf(status.state) === "failed" ? { ...metadata, error: textIn(status) || "The task failed." } : metadata;
}

const metadataOfTask = ({ status, metadata }: Outgoing<Task>): Metadata | Lazy<Metadata> =>
  derive<Pick<Task, "status" | "metadata">, Metadata>({ status, metadata }, (task) =>
    metadataOf(task.status, task.metadata),
  );

/** A rejection is a result, since clients read its reason, such as `policy_verdict`, from the metadata. */
async function sendResult({ tasks }: Engine, { caller }: Call, task: Outgoing<Task>): Promise<Metadata> {
  const { id, status } = task;
  if (status.state === "TASK_STATE_FAILED") {
    const { error } = metadataOf(await tasks.withRoom(caller.id, (room) => loadWhole<TaskStatus>(status, room)));
    throw new A2AError("INTERNAL_ERROR", String(error), { metadata: { taskId: id } });
  }
  return { task: { id, state: stateOf(status.state) }, artifacts: artifactsOf(task), metadata: metadataOfTask(task) };
}

/** Gives the params of the notifications for each event of one stream. */
function streamFrames(id: string): (event: Outgoing<StreamResponse>) => Metadata[] {
  let metadata: Metadata = {};
  let hadOutput = false;
  const chunks = (pieces: Piece[]): Metadata[] => pieces.map((chunk) => ({ task: { id, state: "working" }, chunk }));
  return (given) => {
    // Only the task with which a stream begins has anything lazy in it, and that is not shown.
    const event = given as StreamResponse;
    if ("artifactUpdate" in event) {
      hadOutput = true;
      return chunks(piecesOf(event.artifactUpdate.artifact));
    }
    if ("message" in event) return [{ task: { id, state: "working" } }];
    if (!("statusUpdate" in event)) return [];
    const { status } = event.statusUpdate;
    metadata = { ...metadata, ...event.statusUpdate.metadata };
    if (isRunning(status.state)) return [];
    const end = { task: { id, state: stateOf(status.state) }, metadata: metadataOf(status, metadata) };
    return [...chunks(finalText(status, hadOutput)), end];
  };
}

/** Gives the record's events for each entry of one log, in order. */
function statusEvents(): (entry: Entry) => Metadata[] {
  let status: TaskStatus = { state: "TASK_STATE_SUBMITTED" };
  return (entry) => {
    if (entry.type === "start") status = { ...status, timestamp: entry.timestamp };
    else if (entry.type !== "status") return [];
    else if (!entry.quiet) status = entry.status;
    return [{ timestamp: status.timestamp, state: stateOf(status.state), message: textIn(status) || undefined }];
  };
}

function storedStatusEvents(log: StoredLog, seq: number): LazyList<Metadata> {
  return new LazyList(async function* (room) {
    const eventsOf = statusEvents();
    for await (const { entries } of log.talk([0, seq], room)) yield* entries.flatMap(eventsOf);
  });
}

function inputOf(skill: string, first: Entry | undefined): unknown {
  const { origin, message } = first as StartEntry;
  const messages = [{ role: "user", content: textOf(message.parts) }];
  return origin.input ?? { skill, messages, metadata: { ...message.metadata, ...origin.metadata } };
}

/** The result of `tasks/get`. `expiresAt` is the earliest that the task may be deleted. */
async function taskRecord({ tasks, deletion }: Engine, row: TaskRow): Promise<unknown> {
  const entries = await tasks.shortLog(row);
  const view = await tasks.viewAt({ ...row, page: entries && { seq: 1, entries } });
  const task = view.task(0);
  const log = tasks.logOf(row.id);
  return {
    id: row.id,
    skill: row.skill,
    state: stateOf(task.status.state),
    input: entries
      ? inputOf(row.skill, entries[0])
      : new Lazy((room) => log.entry(1, room)).map((first) => inputOf(row.skill, first)),
    artifacts: artifactsOf(task),
    events: entries?.flatMap(statusEvents()) ?? storedStatusEvents(log, row.seq),
    metadata: metadataOfTask(task),
    createdAt: isoTime(row.created),
    updatedAt: isoTime(row.updated),
    expiresAt: isoTime(row.updated + deletion.retentionOf(row.agent)),
  };
}

const NAME = "omniroute";

const readTaskId = reader(z.object({ taskId: z.string().min(1) }));

function isOwnSend(params: unknown): boolean {
  if (!isObject(params)) return false;
  const { skill, messages, message } = params;
  return skill != null || messages != null || Array.isArray(message) || (isObject(message) && message.content != null);
}

const takesOnlyJson = (accept = ""): boolean =>
  /application\/json/i.test(accept) && !/text\/event-stream|text\/\*|\*\/\*/i.test(accept);

/** An approver cannot read the task that has taken their answer. */
function taskBehind({ dispatcher }: ServerContext, call: Call, message: Outgoing<Message>): Promise<Outgoing<Task>> {
  const { taskId: id = "", contextId = "" } = message;
  return dispatcher.get(call, { id }).catch((error) => {
    if (!isError(error, "TASK_NOT_FOUND")) throw error;
    return { id, contextId, status: { state: "TASK_STATE_WORKING", message } };
  });
}

async function send(
  context: ServerContext,
  base: Call,
  streams: boolean,
  translate: () => Translated,
): Promise<RpcAnswer> {
  try {
    const { request, input } = translate();
    const call = { ...base, dialect: NAME, input };
    if (streams) {
      const stream = await OPERATIONS.SendStreamingMessage.run(context, call, request);
      return { stream, present: streamFrames(stream.taskId), notification: "message/stream" };
    }
    const answer = await OPERATIONS.SendMessage.run(context, call, request);
    // This dialect has no reply but a task, and one stands behind every direct message.
    const task = "task" in answer ? answer.task : await taskBehind(context, call, answer.message);
    return { result: await sendResult(context.engine, call, task) };
  } catch (error) {
    throw isError(error, "SKILL_NOT_FOUND") ? new A2AError("METHOD_NOT_FOUND", error.message) : error;
  }
}

async function get({ engine }: ServerContext, call: Call, params: unknown): Promise<RpcAnswer> {
  const row = await engine.tasks.row(scopeOf(call), readTaskId(params).taskId);
  return { result: { task: await taskRecord(engine, row) } };
}

async function cancel({ dispatcher }: ServerContext, call: Call, params: unknown): Promise<RpcAnswer> {
  const { id, status } = await dispatcher.cancel(call, { id: readTaskId(params).taskId });
  return { result: { task: { id, state: stateOf(status.state) } } };
}

export const omniRoute: Dialect = {
  answer(context, call, { method, params, versioned, accept, task }) {
    if (versioned) return;
    const { agent } = call;
    const { limits } = context.config;
    if ((method === "message/send" || method === "message/stream") && isOwnSend(params)) {
      return send(context, call, method === "message/stream", () => fromSend(params, agent, limits));
    }
    if (method === "tasks/get" || method === "tasks/cancel") {
      const taskId = task?.origin?.dialect === NAME ? task.id : isObject(params) ? params.taskId : undefined;
      return taskId === undefined ? undefined : (method === "tasks/get" ? get : cancel)(context, call, { taskId });
    }
    const isSkill = agent.skills.has(method) || agent.aliases?.has(method) || agent.withheld?.has(method);
    if (isStandardMethod(method) || !isSkill) return;
    return send(context, call, !takesOnlyJson(accept), () => fromSkillCall(method, params, agent, limits));
  },
};
