import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "undici";
import { echo, load, median, openStream, readChunks, timed } from "../load.js";
import { figure, inTurns, report } from "../report.js";
import { errand, type Server, sdk, using } from "../servers.js";

const stream = (server: Server, count: number): Promise<number> =>
  timed(async () => readChunks(await openStream(server, `chunks ${count}`), count));

export async function chunks(): Promise<void> {
  const measure = (few: number, many: number) => async (server: Server) => {
    await stream(server, few);
    const times = await inTurns(5, { few: () => stream(server, few), many: () => stream(server, many) });
    const [a, b] = [median(times.few), median(times.many)];
    return { ratio: b / a, shown: `${figure(few)} in ${figure(a)} ms, ${figure(many)} in ${figure(b)} ms` };
  };
  const theirs = await using(sdk(), measure(1000, 2000));
  const ours = await using(errand(), measure(10_000, 100_000));
  report(
    "One stream of chunks",
    theirs.shown,
    `${ours.shown} (${figure(ours.ratio)}x)`,
    "at most 12x",
    ours.ratio <= 12,
  );
}

/** The longest that an echo takes while another caller streams chunks. */
async function longestWait(server: Server, count: number): Promise<number> {
  const client = new Client(server.url);
  await load(server, { count: 500 }, (pool, n) => echo(pool, `warm ${n}`));
  let bursting = true;
  const burst = stream(server, count).finally(() => {
    bursting = false;
  });
  let longest = 0;
  while (bursting) longest = Math.max(longest, await timed(() => echo(client, "meanwhile")));
  await Promise.all([burst, client.close()]);
  return longest;
}

export async function burst(): Promise<void> {
  const waits = await inTurns(3, {
    theirs: () => using(sdk(), (server) => longestWait(server, 1000)),
    ours: () => using(errand(), (server) => longestWait(server, 100_000)),
  });
  const [theirs, ours] = [median(waits.theirs), median(waits.ours)];
  const [a, b] = [`${figure(theirs)} ms, in 1,000 chunks`, `${figure(ours)} ms, in 100,000 chunks`];
  report("Another caller's longest wait in a burst", a, b, "a tenth", ours <= theirs / 10);
}

export async function idle(): Promise<void> {
  const count = 10_000;
  const measure = async (server: Server): Promise<number> => {
    await load(server, { count: 5000 }, (client, n) => echo(client, `warm ${n}`));
    const before = server.memory();
    const open: Awaited<ReturnType<typeof openStream>>[] = [];
    await load(server, { count }, async () => open.push((await openStream(server, "wait")).on("error", () => {})));
    await sleep(3000);
    const each = ((server.memory() - before) * 1000) / count;
    if (open.some((body) => body.destroyed || body.readableLength === 0)) throw new Error("A stream is not open.");
    for (const body of open) body.destroy();
    return each;
  };
  const [theirs, ours] = [await using(sdk(), measure), await using(errand(), measure)];
  report("Memory for each of 10,000 idle streams", `${figure(theirs)} KB`, `${figure(ours)} KB`, "25 KB", ours <= 25);
}

export async function stalled(): Promise<void> {
  const peak = (stallMs: number) => async (server: Server) => {
    const body = await openStream(server, "blocks 5000 50000");
    await sleep(stallMs);
    await readChunks(body, 5000);
    return server.memory("peak");
  };
  const extra = async (start: () => Promise<Server>): Promise<{ more: number; shown: string }> => {
    const peaks = await inTurns(3, {
      keeping: () => using(start(), peak(0)),
      stalled: () => using(start(), peak(10_000)),
    });
    const [keeping, stalling] = [median(peaks.keeping), median(peaks.stalled)];
    return { more: stalling - keeping, shown: `${figure(stalling)} MB, against ${figure(keeping)} MB` };
  };
  const [theirs, ours] = [await extra(sdk), await extra(errand)];
  report("Peak memory if the reader of 250 MB stalls", theirs.shown, ours.shown, "8 MB more", ours.more <= 8);
}
