import type { Call, TaskOperations } from "../agents/call.js";
import { wasDeleted } from "../agents/deleted-agents.js";
import { forbidden, mayCall, scopeOf } from "../agents/rights.js";
import type { EventStream } from "../engine/types.js";
import { A2AError } from "../protocol/errors.js";
import type { Outgoing } from "../protocol/lazy.js";
import { isGuest } from "../protocol/owners.js";
import {
  readCreatePushConfig,
  readGetTask,
  readListPushConfigs,
  readListTasks,
  readPushConfigId,
  readSendMessage,
  readTaskId,
  refuseLongLists,
} from "../protocol/requests.js";
import { hasEnded, isParked } from "../protocol/states.js";
import type { AgentCard, SendMessageRequest, SendMessageResponse, StreamResponse } from "../protocol/types.js";
import type { PushConfigs, ServerContext } from "./context.js";

type Run<Result> = (context: ServerContext, call: Call, params: unknown) => Promise<Result>;

export interface Unary<Result = unknown> {
  streams: false;
  run: Run<Result>;
}

export interface Streaming {
  streams: true;
  run: Run<EventStream>;
  /** Whether a stream ends with this event, which v0.3 marks as `final`. */
  isFinal(event: Outgoing<StreamResponse>): boolean;
}

export type Operation = Unary | Streaming;

const unary = <Result>(run: Run<Result>): Unary<Result> => ({ streams: false, run });

function streaming(run: Run<EventStream>, { endsOnQuestion }: { endsOnQuestion: boolean }): Streaming {
  const isFinal = (event: Outgoing<StreamResponse>): boolean => {
    if (!("statusUpdate" in event)) return false;
    const { state } = event.statusUpdate.status;
    return hasEnded(state) || (endsOnQuestion && isParked(state));
  };
  return { streams: true, run, isFinal };
}

const tasksFor = ({ dispatcher }: ServerContext, { operations }: Call): TaskOperations => operations ?? dispatcher;

/** A message reaches an agent only with its required extensions activated (§3.3.4). */
function readMessage({ config }: ServerContext, { agent, extensions }: Call, params: unknown): SendMessageRequest {
  refuseLongLists(params, config.limits.parts);
  const missing = agent.extensions?.filter(({ uri, required }) => required && !extensions?.includes(uri));
  if (!missing?.length) return readSendMessage(params);
  const uris = missing.map(({ uri }) => uri).join(",");
  throw new A2AError("EXTENSION_SUPPORT_REQUIRED", `This agent requires the header A2A-Extensions: ${uris}`, {
    metadata: { extensions: uris },
  });
}

/** A send that waits is cut off when its credential ends, as a stream is. */
async function sendMessage(
  context: ServerContext,
  call: Call,
  params: unknown,
): Promise<Outgoing<SendMessageResponse>> {
  let ended: A2AError | undefined;
  let unwatch: (() => void) | undefined;
  const onWait = (giveUp: () => void): void => {
    call.onWait?.(giveUp);
    unwatch = context.access.onEnded(call.caller, (why) => {
      ended = why;
      giveUp();
    });
  };
  try {
    const response = await tasksFor(context, call).send({ ...call, onWait }, readMessage(context, call, params));
    if (ended) throw ended;
    return response;
  } finally {
    unwatch?.();
  }
}

function extendedCard(
  { access, cards }: ServerContext,
  { agent, caller, baseUrl = "", version }: Call,
): Promise<AgentCard> {
  // §13.3 allows it only behind authentication.
  if (access.open) throw new A2AError("UNSUPPORTED_OPERATION", "This server has no key yet, and so no extended card.");
  if (isGuest(caller.id)) throw new A2AError("UNAUTHENTICATED", "The extended card takes a key.");
  // Such a key may reach the host's own agent for its directory, but not for its hidden skills.
  if (!mayCall(caller, agent)) throw forbidden(caller, agent);
  if (agent.deletedAt !== undefined) throw wasDeleted(agent);
  return cards.signed(agent, baseUrl, { version, extended: true, viewer: caller }).then(({ card }) => card);
}

function pushOf({ push }: ServerContext): PushConfigs {
  if (!push) throw new A2AError("PUSH_NOTIFICATION_NOT_SUPPORTED", "This server sends no push notifications.");
  return push;
}

/**
 * The operations of §3.1, by their v1.0 names. Each takes its params as unchecked v1.0 JSON and gives v1.0 JSON,
 * so a binding only translates. `run` may throw before it returns a promise.
 */
export const OPERATIONS = {
  SendMessage: unary(sendMessage),
  SendStreamingMessage: streaming(
    (context, call, params) => tasksFor(context, call).stream(call, readMessage(context, call, params)),
    {
      endsOnQuestion: true,
    },
  ),
  GetTask: unary((context, call, params) => tasksFor(context, call).get(call, readGetTask(params))),
  ListTasks: unary((context, call, params) => tasksFor(context, call).list(call, readListTasks(params))),
  CancelTask: unary((context, call, params) => tasksFor(context, call).cancel(call, readTaskId(params))),
  SubscribeToTask: streaming((context, call, params) => tasksFor(context, call).subscribe(call, readTaskId(params)), {
    endsOnQuestion: false,
  }),
  CreateTaskPushNotificationConfig: unary((context, call, params) =>
    pushOf(context).create(scopeOf(call), readCreatePushConfig(params), call.version, context.engine),
  ),
  GetTaskPushNotificationConfig: unary((context, call, params) =>
    pushOf(context).get(scopeOf(call), readPushConfigId(params)),
  ),
  ListTaskPushNotificationConfigs: unary((context, call, params) =>
    pushOf(context).list(scopeOf(call), readListPushConfigs(params)),
  ),
  DeleteTaskPushNotificationConfig: unary(async (context, call, params) => {
    await pushOf(context).delete(scopeOf(call), readPushConfigId(params));
    return {};
  }),
  GetExtendedAgentCard: unary(extendedCard),
} as const satisfies Record<string, Operation>;

export type OperationName = keyof typeof OPERATIONS;

/** What an operation gives: its result, or one event of its stream. */
export type Output<Name extends OperationName> =
  (typeof OPERATIONS)[Name] extends Unary<infer Result> ? Result : Outgoing<StreamResponse>;
