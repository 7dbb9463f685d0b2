import { startPostgres } from "../../test/support/postgres.js";
import { echo, load, median, type Throughput } from "../load.js";
import { figure, inTurns, report } from "../report.js";
import { errand, newFile, type Server, sdk, using } from "../servers.js";

const ROUNDS = 3;

async function sends(server: Server): Promise<Throughput> {
  await load(server, { ms: 3000 }, (client, n) => echo(client, `warm ${n}`));
  return load(server, { ms: 5000 }, (client, n) => echo(client, `hello ${n}`));
}

function compare(what: string, theirs: Throughput[], ours: Throughput[], times: number): void {
  const middle = (all: Throughput[]): Throughput => ({
    perSecond: median(all.map((one) => one.perSecond)),
    p99: median(all.map((one) => one.p99)),
  });
  const [a, b] = [middle(theirs), middle(ours)];
  const show = ({ perSecond, p99 }: Throughput): string => `${figure(perSecond)}/s, p99 ${figure(p99)} ms`;
  const ratio = b.perSecond / a.perSecond;
  report(what, show(a), `${show(b)} (${figure(ratio)}x)`, `${times}x, lower p99`, ratio >= times && b.p99 < a.p99);
}

export async function send(): Promise<void> {
  const { memory, sqlite, ours } = await inTurns(ROUNDS, {
    memory: () => using(sdk(), sends),
    sqlite: () => using(sdk(newFile()), sends),
    ours: () => using(errand(), sends),
  });
  compare("SendMessage, the SDK in memory", memory, ours, 3);
  compare("SendMessage, both on SQLite", sqlite, ours, 15);
}

export async function postgres(): Promise<void> {
  const server = await startPostgres();
  const { theirs, ours } = await inTurns(ROUNDS, {
    theirs: async () => using(sdk(await server.createDatabase()), sends),
    ours: async () => using(errand(await server.createDatabase()), sends),
  }).finally(server.remove);
  compare("SendMessage, both on PostgreSQL", theirs, ours, 5);
}
