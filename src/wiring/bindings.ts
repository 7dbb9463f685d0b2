import type { Server } from "node:http";
import type { AddressInfo } from "node:net";
import type { Host } from "./host.js";

/** HTTP+JSON, and gRPC where it has a port. */
export async function wireBindings({ config, cards, routes, listeners }: Host): Promise<void> {
  let http: Server | undefined;
  routes.push(async (app, context) => {
    http = app.server;
    const { addRestRoutes } = await import("../server/bindings/rest.js");
    addRestRoutes(app, context);
  });

  const { grpcPort } = config;
  if (grpcPort === undefined) return;
  listeners.push(async (context) => {
    const { serveGrpc } = await import("../server/bindings/grpc/server.js");
    const httpPort = (): number => (http?.address() as AddressInfo | null)?.port ?? config.port;
    const { port, close } = await serveGrpc(context, { port: grpcPort, httpPort });
    cards.grpcPort = port;
    return close;
  });
}
