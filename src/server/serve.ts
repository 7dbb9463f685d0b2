import type { AddressInfo } from "node:net";
import type { FastifyInstance } from "fastify";
import { ROUTA_PATHS, routaAgent } from "../agents/cards/routa-card.js";
import { A2AError, isError } from "../protocol/errors.js";
import { mountApi } from "./api-scope.js";
import { addJsonRpcRoute } from "./bindings/jsonrpc.js";
import { addRestRoutes } from "./bindings/rest.js";
import { addCallbackRoute } from "./callbacks.js";
import { addCardRoutes } from "./card-routes.js";
import type { Api, Routes, ServerContext } from "./context.js";
import { homie } from "./dialects/homie.js";
import { omniRoute } from "./dialects/omniroute.js";
import { explain } from "./failures.js";
import { Gate } from "./gate.js";
import { closeHttp, createHttp } from "./http.js";
import { AGENT_PATHS, allowPreflight } from "./http-call.js";
import { agentPageRoutes } from "./pages/agent-page.js";
import { consoleRoutes } from "./pages/console.js";
import { RequestMemory } from "./request-memory.js";
import { signInRoutes } from "./sign-in.js";
import { EventWriter } from "./sse.js";

/** `/healthz` never asks the database: restarting a node does not bring a database back. */
function addHealthRoutes(app: FastifyInstance, { engine, log }: ServerContext): void {
  app.get("/healthz", () => ({ status: "ok" }));
  app.get("/readyz", async () => {
    await engine.ready().catch((err) => {
      if (isError(err, "UNAVAILABLE")) throw err;
      log.error({ err }, "The database cannot be read");
      throw new A2AError("UNAVAILABLE", "The database cannot be read. The server's log has the cause.");
    });
    return { status: "ok" };
  });
}

const NO_CODING_AGENT =
  "This server has no coding agent. Add one under agents in errand.yaml, with kind: coding, providers and workspaces.";

/** Routa's routes on a server with no coding agent. They refuse before the body is read. */
function refuseRoutaRoutes(app: FastifyInstance): void {
  const refuse = (): Promise<never> => Promise.reject(new A2AError("NOT_FOUND", NO_CODING_AGENT));
  for (const url of Object.values(ROUTA_PATHS)) {
    app.route({ method: ["GET", "POST"], url, onRequest: refuse, handler: refuse });
  }
}

interface Server {
  address: { url: string; grpc: string | undefined };
  close(): Promise<void>;
}

/** What a feature adds to the server. */
interface Additions {
  routes?: Routes;
  apiRoutes?: Routes<Api>;
}

/** The routes under `/api/v1` that belong to no feature. */
async function coreApi(app: Api, context: ServerContext): Promise<void> {
  (await import("./admin/access.js")).accessRoutes(app, context.access);
  (await import("./admin/agents.js")).agentRoutes(app, context);
  (await import("./admin/tasks.js")).taskRoutes(app, context);
  (await import("./admin/resume.js")).resumeRoute(app, context);
  (await import("./admin/overview.js")).overviewRoutes(app, context.db);
}

async function routaRoutes(app: FastifyInstance, context: ServerContext): Promise<void> {
  const coder = routaAgent(context.registry);
  if (!coder) return refuseRoutaRoutes(app);
  (await import("./dialects/routa/routes.js")).addRoutaRoutes(app, context, coder.id);
}

function addRoutes(app: FastifyInstance, context: ServerContext, features: readonly Additions[]): void {
  const dialects = [omniRoute, homie];
  // Some clients post to the root, whatever the card says.
  for (const url of ["/", ...AGENT_PATHS]) addJsonRpcRoute(app, context, { url, dialects });
  for (const url of ["/", "/a2a", "/a2a/*"]) allowPreflight(app, url);
  addCardRoutes(app, context);
  addHealthRoutes(app, context);
  const own = [addRestRoutes, addCallbackRoute, routaRoutes, consoleRoutes, signInRoutes, agentPageRoutes];
  // Each in a scope of its own, so that its hooks cost the other routes nothing.
  for (const add of [...own, ...features.flatMap(({ routes }) => routes ?? [])])
    void app.register(async (scope) => add(scope, context));
  mountApi(app, context, [coreApi, ...features.flatMap(({ apiRoutes }) => apiRoutes ?? [])]);
}

/** An address to call: one that stands for every interface becomes loopback. */
function reachable(host: string): string {
  if (host === "0.0.0.0" || host === "::") return "127.0.0.1";
  return host.includes(":") ? `[${host}]` : host;
}

/** The system lowers it to its own limit. With Node's 511, some of a burst of thousands of connections are reset. */
const BACKLOG = 65_535;

async function listen(app: FastifyInstance, { host, port }: ServerContext["config"]): Promise<void> {
  await app.ready();
  await app.listen({ host, port, backlog: BACKLOG }).catch((cause: NodeJS.ErrnoException) => {
    const why = cause.code === "EADDRINUSE" ? "it is in use. Choose another with --port." : cause.message;
    throw new Error(`Cannot listen on port ${port} of ${host}: ${why}`, { cause });
  });
}

export async function serve(
  host: Omit<ServerContext, "gate" | "sse" | "requestMemory">,
  features: readonly Additions[],
): Promise<Server> {
  const gate = new Gate(host.access, host.dispatcher, host.config.limits, host.guests);
  const requestMemory = new RequestMemory(host.memory);
  const context = {
    ...host,
    gate,
    requestMemory,
    sse: new EventWriter(gate, host.memory, (error) => explain(host, error)),
  };
  const app = createHttp(context);
  const stops = [() => closeHttp(app)];
  const close = async (): Promise<void> => {
    context.gate.close();
    await Promise.all(stops.map((stop) => stop()));
  };
  try {
    addRoutes(app, context, features);
    if (host.config.grpcPort !== undefined) {
      const { serveGrpc } = await import("./bindings/grpc/server.js");
      const httpPort = (): number => (app.server.address() as AddressInfo | null)?.port ?? host.config.port;
      const grpc = await serveGrpc(context, { port: host.config.grpcPort, httpPort });
      host.cards.grpcPort = grpc.port;
      stops.push(grpc.close);
    }
    await listen(app, host.config);
  } catch (error) {
    await close();
    throw error;
  }
  const name = reachable(host.config.host);
  const { port } = app.server.address() as AddressInfo;
  const { grpcPort } = host.cards;
  return { address: { url: `http://${name}:${port}`, grpc: grpcPort ? `${name}:${grpcPort}` : undefined }, close };
}
