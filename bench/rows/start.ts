import { Client } from "undici";
import { echo, median } from "../load.js";
import { figure, inTurns, report } from "../report.js";
import { errand, type Server, sdk, using } from "../servers.js";

function firstAnswer(starter: () => Promise<Server>): Promise<number> {
  const began = performance.now();
  return using(starter(), async ({ url }) => {
    await echo(new Client(url), "first");
    return performance.now() - began;
  });
}

export async function start(): Promise<void> {
  const times = await inTurns(11, { theirs: () => firstAnswer(sdk), ours: () => firstAnswer(errand) });
  const [theirs, ours] = [median(times.theirs), median(times.ours)];
  const shown = `${figure(ours)} ms (${figure(ours / theirs)}x)`;
  report(
    "Start to first answer, on a new database",
    `${figure(theirs)} ms`,
    shown,
    "within 1.5x",
    ours <= 1.5 * theirs,
  );
}
