import assert from "node:assert/strict";
import { CONNECTIONS, post, type Request, send } from "../load.js";
import { dbos, isOffline, restate } from "../peers.js";
import { compareRates, inPairs, otherBuild, type Side } from "../rates.js";
import { errand, newFile, type Server, withPostgres } from "../servers.js";

const STEPS = 9;
const sumFrom = (start: number): number => start + (STEPS * (STEPS + 1)) / 2;

export const ourSteps: Request = async (client, start) => {
  await send(client, `steps ${STEPS} ${start}`, String(sumFrom(start)));
};

const theirSteps: Request = async (client, start) => {
  assert.equal(await post(client, "/bench/steps", { count: STEPS, start }), sumFrom(start));
};

const ours = (server: Promise<Server>): Side => ({ server, request: ourSteps });

export async function steps(): Promise<void> {
  if (!isOffline("steps")) return;
  const rates = await inPairs({
    ours: ours(errand()),
    theirs: { server: restate(), request: theirSteps },
    other: await otherBuild(newFile, ourSteps),
  });
  const what = `Tasks of ${STEPS} steps on SQLite`;
  compareRates(`${what}, beside Restate`, rates.theirs, rates.ours, 10);
  compareRates(`${what}, beside the other build`, rates.other, rates.ours, 1.3);
}

export function stepsOnPostgres(): Promise<void> {
  return withPostgres(async ({ createDatabase }) => {
    for (const connections of [CONNECTIONS, 1]) {
      const sides = {
        ours: ours(errand(await createDatabase())),
        theirs: { server: dbos(await createDatabase()), request: theirSteps },
        other: await otherBuild(createDatabase, ourSteps),
      };
      const rates = await inPairs(sides, connections);
      const what = `Tasks of ${STEPS} steps on PostgreSQL, ${connections === 1 ? "one connection" : `${connections} connections`}`;
      compareRates(`${what}, beside DBOS`, rates.theirs, rates.ours, connections === 1 ? 1 : 4);
      compareRates(`${what}, beside the other build`, rates.other, rates.ours, connections === 1 ? 1 : 1.5);
    }
  });
}
