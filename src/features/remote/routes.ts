import { randomUUID } from "node:crypto";
import type { FastifyRequest } from "fastify";
import { z } from "zod";
import type { Call } from "../../agents/call.js";
import { type InvokeA2AMethodInput, InvokeA2AMethodInputSchema } from "../../client/api.js";
import { checkReport } from "../../client/check/report.js";
import { A2AError, invalidField, noSuchMethod } from "../../protocol/errors.js";
import { fromHomie } from "../../protocol/homie.js";
import { isObject } from "../../protocol/json.js";
import type { Outgoing } from "../../protocol/lazy.js";
import { refuseLongLists } from "../../protocol/requests.js";
import type { Caller, Metadata, SendMessageResponse } from "../../protocol/types.js";
import { sendRequestFromV03 } from "../../protocol/v03/decode.js";
import { describedUnder } from "../../server/admin/route-schemas.js";
import type { Api, ServerContext } from "../../server/context.js";
import { admit, baseUrlOf } from "../../server/http-call.js";
import { sendJson } from "../../server/json-replies.js";
import { OPERATIONS } from "../../server/operations.js";
import { isRemote } from "./agent.js";
import { Catalog, listingQuery, manages, type Viewer } from "./catalog.js";
import { summarize } from "./invocation-summary.js";
import { amendment, Listings, submission, suspension } from "./listings.js";
import type { Remotes } from "./remotes.js";
import { listingDetail, listingPage } from "./shapes.js";

const tags = ["listings"];
const config = { anyKey: true };
const forAdmins = describedUnder("listings");
const forAnyKey = describedUnder("listings", config);
const unaudited = (why: string): typeof forAnyKey => describedUnder("listings", { ...config, unaudited: why });
const params = z.object({ id: z.string() });
const approval = z
  .strictObject({
    force: z.boolean().optional().describe("Approve it even if the check fails"),
    updatedAt: z.iso.datetime().nullish().describe("Approve it only if this is still its updatedAt"),
  })
  .nullish();
const verdict = z.object({ approved: z.boolean(), report: checkReport.optional() });

export function remoteRoutes(app: Api, context: ServerContext, remotes: Remotes, market: { public: boolean }): void {
  const forReaders = describedUnder("listings", { ...config, visitors: market.public });
  const catalog = new Catalog(remotes.base.registry, remotes.base.db);
  const listings = new Listings(remotes);
  const viewer = (request: FastifyRequest): Viewer => ({
    caller: request.caller,
    baseUrl: baseUrlOf(context, request),
    nameOf: (owner) => context.access.owners.nameOf(owner),
    cardOf: (agent) => context.cards.card(agent, baseUrlOf(context, request), { viewer: request.caller }),
  });

  app.get("/listings", forReaders("Search the listings", { querystring: listingQuery }, listingPage), (request) =>
    catalog.search(request.query, viewer(request)),
  );

  app.post(
    "/listings",
    { config, schema: { tags, summary: "Submit a remote agent", body: submission, response: { 201: listingDetail } } },
    async (request, reply) => {
      const id = await listings.submit(request.caller, request.body, request.record);
      return reply.code(201).send(await catalog.show(id, viewer(request)));
    },
  );

  app.get("/listings/:id", forReaders("Show a listing", { params }, listingDetail), (request) =>
    catalog.show(request.params.id, viewer(request)),
  );

  app.patch(
    "/listings/:id",
    forAnyKey("Change a listing and read its card again", { params, body: amendment }, listingDetail),
    async (request) => {
      const { caller, params, body } = request;
      await listings.amend(caller, await catalog.find(params.id, caller), body, request.record);
      return catalog.show(params.id, viewer(request));
    },
  );

  app.delete(
    "/listings/:id",
    { config, schema: { tags, summary: "Delete a listing", params } },
    async ({ caller, params, record }, reply) => {
      await listings.remove(caller, await catalog.find(params.id, caller), record);
      return reply.code(204).send();
    },
  );

  app.post(
    "/listings/:id/check",
    unaudited("It changes nothing but the report that is kept")("Check a listing's agent", { params }, checkReport),
    async (request) => {
      const found = await catalog.find(request.params.id, request.caller);
      if (manages(request.caller, found)) return listings.check(found);
      throw new A2AError("PERMISSION_DENIED", "Only its submitter or an admin may check a listing.");
    },
  );

  app.post(
    "/listings/:id/approve",
    forAdmins("Check a listing, and approve it if it passes", { params, body: approval }, verdict),
    async ({ caller, params, body, record }) => {
      await catalog.find(params.id, caller);
      return listings.approve(params.id, { force: body?.force, updatedAt: body?.updatedAt ?? undefined }, record);
    },
  );

  app.post(
    "/listings/:id/suspend",
    forAdmins("Suspend a listing, or turn down a pending one", { params, body: suspension.nullish() }, listingDetail),
    async (request) => {
      await catalog.find(request.params.id, request.caller);
      await listings.suspend(request.params.id, request.body ?? {}, request.record);
      return catalog.show(request.params.id, viewer(request));
    },
  );

  app.post(
    "/listings/:id/resubmit",
    forAnyKey("Ask for a suspended listing to be reviewed again", { params }, listingDetail),
    async (request) => {
      const { caller, params } = request;
      await listings.resubmit(caller, await catalog.find(params.id, caller), request.record);
      return catalog.show(params.id, viewer(request));
    },
  );

  app.post(
    "/invoke",
    describedUnder("listings", {
      ...config,
      anyOrigin: true,
      unaudited: "It is a call to an agent, as on any binding",
    })("Call a method of an agent", { body: InvokeA2AMethodInputSchema }, invocationResult),
    async (request, reply) => {
      const { body } = request;
      context.gate.requireEnabled();
      const { caller, account } = payerOf(context, request.caller, body.userId);
      request.caller = caller;
      const call = await admit(context, reply, "1.0", body.agentId);
      const peer = { via: "api", address: () => request.ip } as const;
      sendJson(context, reply, await summarize(await perform(context, { ...call, account, peer }, body)));
      return reply;
    },
  );
}

/** To an app, `userId` is one of its users. To any other admin key, it is an account to charge for its own task. */
function payerOf(
  { access }: ServerContext,
  caller: Caller,
  userId: string | undefined,
): Pick<Call, "caller" | "account"> {
  if (userId === undefined || userId === caller.user) return { caller };
  if (caller.user !== undefined) throw invalidField("userId", "X-Errand-User names another user");
  if (access.actsForUsers(caller)) return { caller: access.userOf(caller, userId, "userId") };
  if (userId === caller.name) return { caller };
  if (caller.admin) return { caller, account: userId };
  throw new A2AError(
    "PERMISSION_DENIED",
    "Only an admin key, or one made with --acts-for-users, may name another in userId.",
  );
}

const invocationResult = z.object({
  state: z.string(),
  text: z.string().describe("The text of the output; or the agent's question, or why it failed"),
  data: z.unknown().optional().describe("The first data part of the output; for a custom method, its result"),
  task: z.unknown().optional().describe("As A2A v1.0 JSON"),
  message: z.unknown().optional().describe("In place of the task, from an agent that replies without one"),
});

const isOlder = (part: unknown): boolean => isObject(part) && ("kind" in part || "type" in part || "file" in part);

/** The params of SendMessage, from a message that is text or in the shape of v1.0, v0.3 or Homie. */
function sendParams(written: unknown, params: Metadata): unknown {
  const { skill, contextId, taskId, metadata, configuration } = params;
  const own = typeof written === "string" ? { parts: [{ text: written }] } : written;
  if (!isObject(own)) throw invalidField("message", "Expected the text to send, or a message");
  const older = Array.isArray(own.parts) && own.parts.some(isOlder);
  const role = older ? "user" : "ROLE_USER";
  const message: Metadata = { messageId: randomUUID(), contextId, taskId, ...own, role };
  const request = {
    message,
    configuration,
    metadata: skill === undefined ? metadata : { ...(metadata as Metadata), skill },
  };
  const waits =
    !isObject(configuration) || (configuration.blocking !== false && configuration.returnImmediately !== true);
  const read = older ? sendRequestFromV03(fromHomie(request)) : request;
  return waits ? read : { ...read, configuration: { ...(read.configuration as Metadata), returnImmediately: true } };
}

async function perform(
  context: ServerContext,
  call: Call,
  input: InvokeA2AMethodInput,
): Promise<Outgoing<SendMessageResponse>> {
  const { method, params = {} } = input;
  const named = { id: params.taskId, ...params };
  if (method === "message/send" || method === "SendMessage") {
    const message = input.message ?? params.message;
    // Before an older shape is translated, which walks every part.
    refuseLongLists({ message }, context.config.limits.parts);
    return OPERATIONS.SendMessage.run(context, call, sendParams(message, params));
  }
  if (method === "tasks/get" || method === "GetTask")
    return { task: await OPERATIONS.GetTask.run(context, call, named) };
  if (method === "tasks/cancel" || method === "CancelTask")
    return { task: await OPERATIONS.CancelTask.run(context, call, named) };
  const custom = (isRemote(call.agent) && call.agent.listing.methods) || [];
  if (!custom.includes(method)) throw noSuchMethod(method, ["message/send", "tasks/get", "tasks/cancel", ...custom]);
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ data: params }] };
  return OPERATIONS.SendMessage.run(context, call, { message, metadata: { skill: method } });
}
