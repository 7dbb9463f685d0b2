import { z } from "zod";
import type { Call } from "../../agents/call.js";
import { hasAsked, mayCall, mayUseSkill, seenBy } from "../../agents/rights.js";
import type { TaskRow } from "../../engine/types.js";
import { A2AError, taskNotFound } from "../../protocol/errors.js";
import { newId } from "../../protocol/ids.js";
import { callerOf, type Origin } from "../../protocol/log.js";
import { readSendMessage } from "../../protocol/requests.js";
import type { Caller } from "../../protocol/types.js";
import { takeCallbackBodies } from "../callbacks.js";
import type { Api, ServerContext } from "../context.js";
import { baseUrlOf } from "../http-call.js";
import { sendJson } from "../json-replies.js";
import { describedUnder } from "./route-schemas.js";
import { taskDetail, taskPage, taskSummary, timelineItem, timelinePage } from "./shapes.js";
import { listQuery, storedId } from "./task-filter.js";
import { readingOf, TaskFinder } from "./task-finder.js";

const described = describedUnder("tasks");
const forAnyKey = describedUnder("tasks", { anyKey: true });
const params = z.object({ id: storedId });
const itemParams = params.extend({ seq: z.coerce.number().int().min(1) });

const detailQuery = z.strictObject({ whole: z.stringbool().default(false).describe("Cut no part short") });

const timelineQuery = z.strictObject({
  after: z.coerce.number().int().min(0).default(0),
  pageSize: z.coerce.number().int().min(1).max(500).default(200),
});

const answer = z.strictObject({
  parts: z.array(z.record(z.string(), z.unknown())).min(1).describe("The parts of an A2A v1.0 message"),
  askedAt: z.string().optional().describe("The question's status.timestamp, to refuse if another has replaced it"),
  inReplyTo: z.string().optional().describe("The question's messageId, to refuse if that one has closed"),
});

const answerTaken = z.object({ id: z.string(), accepted: z.literal(true) }).describe("For anyone but an admin");

async function inOwnersPlace(
  { registry, dispatcher }: ServerContext,
  admin: Caller,
  row: TaskRow,
  origin: Origin,
): Promise<Call> {
  const { baseUrl, extensions, hops, account } = origin;
  // The owner may lack a role that has been required since.
  const caller = { ...callerOf(origin), admin: true };
  // An admin's own rights reach a task that its owner cannot, such as one of another agent's tool.
  const agent = registry.internal(row.agent) ?? (await dispatcher.reach(row.agent, row.parent ? admin : caller));
  const granted = row.parent !== null;
  return { agent, version: "1.0", caller, baseUrl, extensions, hops, account, answerer: admin, granted };
}

/** The tasks of every owner, for the operator. */
export function taskRoutes(app: Api, context: ServerContext): void {
  const { engine, dispatcher } = context;
  const finder = new TaskFinder(context);
  const rowOf = (taskId: string): Promise<TaskRow> => engine.tasks.row(undefined, taskId);

  app.get(
    "/tasks",
    described("List tasks, the latest change first", { querystring: listQuery }, taskPage),
    async ({ query: given, recordReading }) => {
      const query = await finder.withOwnersById(given);
      await recordReading(await finder.reading(query));
      return finder.page(query);
    },
  );

  app.get(
    "/tasks/:id",
    described("Get a task", { params, querystring: detailQuery }, taskDetail),
    async ({ params, query, recordReading }, reply) => {
      await recordReading(await finder.reading(params.id));
      sendJson(context, reply, await finder.detail(params.id, query));
      return reply;
    },
  );

  app.get(
    "/tasks/:id/timeline",
    described("Page through a task's log", { params, querystring: timelineQuery }, timelinePage),
    async ({ params, query, caller, recordReading }) => {
      await recordReading(await finder.reading(params.id));
      return finder.timeline(params.id, query, caller.id);
    },
  );

  app.get(
    "/tasks/:id/timeline/:seq",
    described("Get one item of a task's timeline, with nothing cut", { params: itemParams }, timelineItem),
    async ({ params, caller, recordReading }, reply) => {
      await recordReading(await finder.reading(params.id));
      sendJson(context, reply, await finder.item(params.id, params.seq, caller.id));
      return reply;
    },
  );

  app.post(
    "/tasks/:id/cancel",
    described("Cancel a task", { params }, taskSummary),
    async ({ params, record, recordReading }) => {
      // Canceling it again changes nothing, and still shows its preview.
      const before = await rowOf(params.id);
      if (before.state === "TASK_STATE_CANCELED") await recordReading(readingOf(before));
      await engine.cancel(undefined, params.id, undefined, record);
      return finder.summary(params.id);
    },
  );

  app.post(
    "/tasks/:id/retry",
    forAnyKey("Retry a task that has stopped, as a new one", { params }, z.object({ id: z.string() })),
    async ({ params, caller, record }) => {
      if (!caller.admin) context.gate.requireEnabled();
      return { id: await context.retry(params.id, caller, record) };
    },
  );

  app.post(
    "/tasks/:id/answer",
    describedUnder("tasks", { anyKey: true, unaudited: "An answer is recorded where it is accepted" })(
      "Answer a task's question",
      { params, body: answer },
      z.union([taskSummary, answerTaken]),
    ),
    async (httpRequest) => {
      const { params, body, caller, ip } = httpRequest;
      if (!caller.admin) context.gate.requireEnabled();
      const row = await rowOf(params.id);
      if (!caller.admin && caller.id !== row.owner && !hasAsked(row, caller)) throw taskNotFound(params.id);
      const { origin, status } = await engine.tasks.view(undefined, params.id);
      if (body.askedAt !== undefined && body.askedAt !== status.timestamp) {
        throw new A2AError("CONFLICT", "That question is no longer open. Look at the task again.");
      }
      const inReplyTo = body.inReplyTo ?? (body.askedAt === undefined ? undefined : status.message?.messageId);
      const request = readSendMessage({
        message: { messageId: newId(), role: "ROLE_USER", taskId: row.id, parts: body.parts },
        metadata: { inReplyTo },
        configuration: { returnImmediately: true, historyLength: 0 },
      });
      const peer = { via: "api", address: () => ip } as const;
      if (caller.admin) {
        // Every log begins with its origin.
        await dispatcher.send({ ...(await inOwnersPlace(context, caller, row, origin as Origin)), peer }, request);
        return finder.summary(params.id);
      }
      const call = { caller, peer, version: "1.0", baseUrl: baseUrlOf(context, httpRequest) } as const;
      const agent = caller.id === row.owner && context.registry.answerable(row.agent);
      if (agent && mayCall(caller, agent)) await dispatcher.send({ ...call, agent: seenBy(caller, agent) }, request);
      else await dispatcher.approve(call, row, request);
      return { id: row.id, accepted: true as const };
    },
  );

  void app.register(async (callbacks: Api) => {
    takeCallbackBodies(callbacks, context);
    const request = { params: params.extend({ name: z.string().min(1).max(256) }) };
    callbacks.post(
      "/tasks/:id/callbacks/:name",
      forAnyKey(
        "Send a task a callback, whose data is the JSON body",
        request,
        z.object({ accepted: z.literal(true) }),
      ),
      async ({ params, body = null, caller, record }) => {
        const row = await rowOf(params.id);
        const isOwn = caller.id === row.owner && mayUseSkill(caller, context.registry.runnable(row.agent), row.skill);
        if (!caller.admin && !isOwn) throw taskNotFound(params.id);
        await engine.callback(await engine.latest(row.id), { name: params.name, data: body, by: caller.name }, record);
        return { accepted: true as const };
      },
    );
  });
}
