import type { FastifyInstance } from "fastify";
import { A2AError } from "../../../protocol/errors.js";

const ADVICE =
  "This server has no coding agent. Add one under agents in errand.yaml, with kind: coding, providers and workspaces.";

/** Routa's routes on a server with no coding agent. They refuse before the body is read. */
export function addAbsentRoutes(app: FastifyInstance): void {
  const refuse = (): Promise<never> => Promise.reject(new A2AError("NOT_FOUND", ADVICE));
  for (const name of ["card", "rpc", "message"]) {
    app.route({ method: ["GET", "POST"], url: `/api/a2a/${name}`, onRequest: refuse, handler: refuse });
  }
}
