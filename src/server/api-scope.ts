import type { FastifyInstance, FastifyRequest, RouteOptions } from "fastify";
import { inSlices } from "../capacity/slices.js";
import { firstIssues } from "../engine/large-input.js";
import { type Act, type Actor, actorOf } from "../protocol/audit.js";
import { A2AError } from "../protocol/errors.js";
import { nestsDeeperThan } from "../protocol/json.js";
import { isLarge, nestsDeeperInPieces } from "../protocol/json-pieces.js";
import { pastLimit } from "../protocol/limits.js";
import { invalidFields } from "../protocol/requests.js";
import type { Caller } from "../protocol/types.js";
import { dotted } from "../protocol/wording.js";
import type { Api, Routes, ServerContext } from "./context.js";
import { createHttp } from "./http.js";
import { allowAnyOrigin, baseUrlOf } from "./http-call.js";
import { keyOf } from "./service-parameters.js";

const API_PREFIX = "/api/v1";
/** The limit on nesting is for users' data, which a body holds some levels down. */
const WRAPPING_LEVELS = 8;
const READING_METHODS = ["GET", "HEAD"];
/** No owner has this id. */
const VISITOR: Caller = { id: "visitor", name: "visitor", admin: false, roles: [] };

/** On a route for `deployers`: the key to whose own agents and keys the request is confined. An admin has none. */
export const deployerOf = ({ id, admin }: Caller): string | undefined => (admin ? undefined : id);

/** Puts every route of `api` behind a key: an admin's, unless the route's `config` has `anyKey` or `deployers`. */
function guardApi(api: FastifyInstance, { gate, access, config }: ServerContext): void {
  api.addHook("onRequest", async (request, reply) => {
    reply.header("cache-control", "no-store");
    const { anyOrigin, anyKey, deployers, visitors, guests } = request.routeOptions.config;
    const { headers } = request;
    if (anyOrigin) allowAnyOrigin({ access }, reply);
    const visits = visitors && !access.open && keyOf(headers) === undefined;
    // As cards are, which say the same.
    if (visits) gate.requireEnabled();
    const caller = visits ? VISITOR : await (guests ? gate.identifyOrGuest(headers) : gate.identify(headers));
    request.caller = caller;
    // An admin is not counted, and so can always lift a limit.
    if (caller.admin) return;
    await access.throttle(caller);
    if (anyKey || (deployers && access.keys.find(caller.id)?.deploys)) return;
    throw new A2AError(
      "PERMISSION_DENIED",
      `This takes an admin key${deployers ? ", or one made with --deploys" : ""}.`,
    );
  });
  api.addHook("preValidation", async ({ body, caller, routeOptions }) => {
    const { limits } = config;
    const levels = limits.jsonDepth + WRAPPING_LEVELS;
    const large = isLarge(body);
    if (large ? await inSlices(caller.id, nestsDeeperInPieces(body, levels)) : nestsDeeperThan(body, levels)) {
      throw pastLimit("body", limits, "jsonDepth", "levels of nesting");
    }
    const issues = large && (await inSlices(caller.id, firstIssues(routeOptions.schema?.body, body)));
    if (issues) throw invalidFields(issues.map(({ path, message }) => ({ field: dotted(path), description: message })));
  });
}

/**
 * Gives each request its recorder. A route that is no GET, and neither takes that nor says why not, still leaves a
 * record before it answers, though not in the transaction of its change.
 */
function auditApi(api: FastifyInstance, { audit, log }: ServerContext): void {
  const actors = new WeakMap<FastifyRequest, Actor>();
  const recorded = new WeakSet<FastifyRequest>();
  // At once, since a socket that has closed no longer has an address.
  api.addHook("onRequest", async (request) => void actors.set(request, actorOf(request.caller, "api", request.ip)));
  api.decorateRequest("record", {
    getter() {
      recorded.add(this);
      return audit.recorder(actors.get(this) as Actor);
    },
  });
  api.decorateRequest("recordReading", {
    getter() {
      return (act: Act) => audit.recordReading(actors.get(this) as Actor, act);
    },
  });
  api.addHook("onRoute", (route) => {
    if (route.config?.unaudited || [route.method].flat().every((method) => READING_METHODS.includes(method))) return;
    const { handler } = route;
    route.handler = async function (request, reply) {
      const result = await handler.call(this, request, reply);
      if (recorded.has(request)) return result;
      const target = `${request.method} ${request.routeOptions.url}`;
      log.error({ route: target }, "This route must hand request.record to its change, or say why it is unaudited");
      await audit.recordAlone(actors.get(request) as Actor, { action: "api.request", target });
      return result;
    };
  });
}

/** Serves openapi.json for the routes added after this. It is worked out when first asked for. */
function describeApi(api: FastifyInstance, context: ServerContext): void {
  const routes: RouteOptions[] = [];
  let description: Promise<object> | undefined;
  api.get("/openapi.json", { config: { anyKey: true } }, async (request) => {
    description ??= import("./openapi.js").then(({ describeRoutes }) => describeRoutes(routes));
    return { ...(await description), servers: [{ url: baseUrlOf(context, request) }] };
  });
  api.addHook("onRoute", (route) => {
    // A copy, since Fastify goes on to change the route for its twin with a trailing slash.
    if (route.method !== "HEAD") routes.push({ ...route });
  });
}

async function createApi(context: ServerContext, routes: readonly Routes<Api>[]): Promise<FastifyInstance> {
  const app = createHttp(context);
  const addAll = async (api: Api): Promise<void> => {
    guardApi(api, context);
    auditApi(api, context);
    describeApi(api, context);
    for (const add of routes) await add(api, context);
  };
  await app.register(addAll, { prefix: API_PREFIX });
  await app.ready();
  return app;
}

/** The API is an instance of its own, built at its first request, since loading its schemas would slow each start. */
export function mountApi(app: FastifyInstance, context: ServerContext, routes: readonly Routes<Api>[]): void {
  let building: Promise<FastifyInstance> | undefined;
  app.all(`${API_PREFIX}/*`, {
    // A hook, so that the body is still unread.
    async onRequest(request, reply): Promise<void> {
      building ??= createApi(context, routes);
      (await building).routing(request.raw, reply.hijack().raw);
    },
    handler(): void {},
  });
}
