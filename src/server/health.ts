import type { FastifyInstance } from "fastify";
import { A2AError } from "../protocol/errors.js";
import type { ServerContext } from "./context.js";

/** `/healthz` never asks the database: restarting a node does not bring a database back. */
export function addHealthRoutes(app: FastifyInstance, { engine }: ServerContext): void {
  app.get("/healthz", () => ({ status: "ok" }));
  app.get("/readyz", async () => {
    if (await engine.ready()) return { status: "ok" };
    throw new A2AError("UNAVAILABLE", "The server is starting or stopping, or cannot reach its database.");
  });
}
