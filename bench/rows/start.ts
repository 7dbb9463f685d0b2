import { Client } from "undici";
import { echo, median } from "../load.js";
import { figure, inTurns, report } from "../report.js";
import { errand, newFile, OTHER_BUILD, type Server, sdk, using } from "../servers.js";

function firstAnswer(starter: () => Promise<Server>): Promise<number> {
  const began = performance.now();
  return using(starter(), async ({ url }) => {
    await echo(new Client(url), "first");
    return performance.now() - began;
  });
}

export async function start(): Promise<void> {
  const { theirs, ours, other } = await inTurns(21, {
    theirs: () => firstAnswer(sdk),
    ours: () => firstAnswer(errand),
    ...(OTHER_BUILD && { other: () => firstAnswer(() => errand(newFile(), { main: OTHER_BUILD })) }),
  });
  const compare = (whose: string, times: number[], most: number): void => {
    const ratio = median(ours.map((ms, round) => ms / (times[round] as number)));
    const shown = `${figure(median(ours))} ms (${figure(ratio)}x)`;
    report(
      `Start to first answer, beside ${whose}`,
      `${figure(median(times))} ms`,
      shown,
      `within ${most}x`,
      ratio <= most,
    );
  };
  compare("the SDK", theirs, 2);
  if (other) compare("the other build", other, 1);
}
