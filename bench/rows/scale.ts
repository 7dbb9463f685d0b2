// Each kind of work at its usual size and at ten times that, on a server of its own that has done the usual size once.
import { CONNECTIONS, load, type Request, timed } from "../load.js";
import { figure, report } from "../report.js";
import { errand, newFile, type Server, using, withPostgres } from "../servers.js";
import { errandOn, provider, STREAMS, through, wave } from "./models.js";
import { hello } from "./send.js";
import { ourSteps } from "./steps.js";

const TIMES = 10;
/** Two runs of the same work differ by about this much. */
const NOISE = 1.1;

type Work = (server: Server, times: number) => Promise<unknown>;

async function grow(what: string, newServer: () => Promise<Server>, work: Work): Promise<void> {
  const measure = (times: number): Promise<{ ms: number; memory: number }> =>
    using(newServer(), async (server) => {
      await work(server, 1);
      return { ms: await timed(() => work(server, times)), memory: server.memory("peak") };
    });
  const [usual, large] = [await measure(1), await measure(TIMES)];
  const show = ({ ms, memory }: typeof usual): string => `${figure(ms / 1000)} s, ${figure(memory)} MB`;
  const [time, memory] = [large.ms / usual.ms, large.memory / usual.memory];
  const shown = `${show(large)} (${figure(time)}x, ${figure(memory)}x)`;
  const met = Math.max(time, memory) <= TIMES * NOISE;
  report(`${what}, and ten times as many`, show(usual), shown, `within ${TIMES}x`, met);
}

const requests =
  (count: number, request: Request, connections: number = CONNECTIONS): Work =>
  (server, times) =>
    load(server, { count: count * times, connections: connections * times }, request);

export async function scale(): Promise<void> {
  await using(provider(), (model) =>
    grow(
      `${STREAMS} streams`,
      () => errandOn(model),
      (server, times) => wave(through(server), STREAMS * times),
    ),
  );
  await grow("10,000 sends on 32 connections", () => errand(newFile()), requests(10_000, hello));
  await grow("2,000 tasks of 9 steps on 32 connections", () => errand(newFile()), requests(2000, ourSteps));
  await withPostgres(async ({ createDatabase }) => {
    const onPostgres = async (): Promise<Server> => errand(await createDatabase());
    await grow("On PostgreSQL, 1,000 such tasks on 32 connections", onPostgres, requests(1000, ourSteps));
    await grow("On PostgreSQL, 100 such tasks on one connection", onPostgres, requests(100, ourSteps, 1));
  });
}
