// A machine's speed drifts from second to second. So the sides take many short turns, and each ratio is of two
// turns of one round.
import { CONNECTIONS, load, median, type Request, type Throughput } from "./load.js";
import { figure, inTurns, report } from "./report.js";
import { errand, OTHER_BUILD, type Server } from "./servers.js";

const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 31);
const WARM_UP_MS = 5000;
const TURN_MS = 700;

export interface Side {
  server: Promise<Server>;
  request: Request;
}

/** One more side, if another build has been named. */
export async function otherBuild(
  newDatabase: () => string | Promise<string>,
  request: Request,
): Promise<Side | undefined> {
  return OTHER_BUILD ? { server: errand(await newDatabase(), { main: OTHER_BUILD }), request } : undefined;
}

/** Gives each side's rate in each round, and stops its server. */
export async function inPairs<Name extends string>(
  sides: Record<Name, Side | undefined>,
  connections: number = CONNECTIONS,
): Promise<Record<Name, Throughput[] | undefined>> {
  const given = Object.entries<Side | undefined>(sides).flatMap(([name, side]) => (side ? { name, ...side } : []));
  const servers = await Promise.all(given.map(({ server }) => server));
  const turns = (ms: number): Record<Name, () => Promise<Throughput>> =>
    Object.fromEntries(
      given.map(({ name, request }, at) => [name, () => load(servers[at] as Server, { ms, connections }, request)]),
    ) as Record<Name, () => Promise<Throughput>>;
  try {
    await inTurns(1, turns(WARM_UP_MS));
    return await inTurns(ROUNDS, turns(TURN_MS));
  } finally {
    await Promise.all(servers.map(({ stop }) => stop()));
  }
}

function show(rounds: Throughput[]): string {
  const [rate, p99] = [median(rounds.map((one) => one.perSecond)), median(rounds.map((one) => one.p99))];
  return `${figure(rate)}/s, p99 ${figure(p99)} ms`;
}

export function compareRates(what: string, theirs?: Throughput[], ours?: Throughput[], times: number = 1): void {
  if (!theirs || !ours) return;
  const ratio = median(ours.map(({ perSecond }, round) => perSecond / (theirs[round] as Throughput).perSecond));
  report(what, show(theirs), `${show(ours)} (${figure(ratio)}x)`, `${times}x`, ratio >= times);
}
