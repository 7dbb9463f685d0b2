import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { V1_METHODS } from "../../../src/server/bindings/grpc/methods-v1.js";
import { V03_METHODS } from "../../../src/server/bindings/grpc/methods-v03.js";
import { wire } from "../../support/server.js";
import { ATTEMPTS } from "./bindings.js";
import { routeCases } from "./check.js";
import { OWNERS, startSite } from "./site.js";

// The first has the most callers, and is in test/full.
routeCases(OWNERS.slice(1));

test("the table has a row for every route and method", async () => {
  const { server, routes } = await startSite(OWNERS[2]);
  /** The server names its methods to whoever asks for one that it lacks. */
  async function methods(path: string, method: string, headers = {}) {
    const { message } = await wire(server.url + path)
      .call(method, {}, { headers })
      .catch((error) => error);
    return /There are: (.*)\.$/.exec(message)[1].split(", ");
  }
  const versions = await Promise.all(["1.0", "0.3"].map((one) => methods("/a2a", "none", { "a2a-version": one })));
  const served = [
    // The API is handed every method, and has no route that takes these.
    ...[...routes].filter((route) => !/^(TRACE|QUERY) \/api\/v1\/\*$/.test(route)),
    ...versions.flat().map((method) => `JSON-RPC ${method}`),
    ...(await methods("/api/a2a/rpc", "session/none")).map((method) => `routa ${method}`),
    ...[...V1_METHODS, ...V03_METHODS].map(({ path }) => `gRPC ${path}`),
    ...readdirSync("src/server/dialects").flatMap((file) =>
      file === "dialect.ts" ? [] : `${file.replace(".ts", "")} message/send`,
    ),
  ];
  const covered = new Set(ATTEMPTS.flatMap(({ covers }) => covers));
  expect(served).toEqual(expect.arrayContaining(["GET /api/v1/audit", "POST /auth/token", "JSON-RPC tasks/get"]));
  expect(
    served.filter((one) => !covered.has(one)),
    "Add their rows to test/access/routes/table.ts",
  ).toEqual([]);
});
