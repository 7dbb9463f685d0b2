import assert from "node:assert/strict";
import { Client } from "undici";
import type { ListTasksResponse, Task } from "../../src/protocol/types.js";
import { call, checkEcho, echo, load, median, timed } from "../load.js";
import { figure, report } from "../report.js";
import { errand, newFile, type Server, sdk, using } from "../servers.js";

const TASKS = 100_000;
const PAGE = 50;
const CONTEXTS = 1000;

interface Figures {
  memory: number;
  gets: number;
  lists: Map<string, number>;
}

async function lists({ url }: Server, total: number, halfway: string): Promise<Figures["lists"]> {
  const client = new Client(url);
  const list = (params: object): Promise<ListTasksResponse> => call(client, "ListTasks", { pageSize: PAGE, ...params });
  let pageToken = "";
  for (let page = 0; page < 50; page++) pageToken = (await list({ pageToken, pageSize: 100 })).nextPageToken;
  const cases: [string, object, number][] = [
    ["no filter", {}, total],
    ["after 5,000 tasks", { pageToken }, total],
    ["with artifacts", { includeArtifacts: true }, total],
    ["by context", { contextId: "context-7" }, total / CONTEXTS],
    ["by a state that all have", { status: "TASK_STATE_COMPLETED" }, total],
    ["by a state that none has", { status: "TASK_STATE_FAILED" }, 0],
    ["by time, the newer half", { statusTimestampAfter: halfway }, total / 2],
  ];
  const results = new Map<string, number>();
  for (const [name, params, expected] of cases) {
    const times: number[] = [];
    const once = async (): Promise<void> => {
      const { tasks = [], totalSize = 0 } = await list(params);
      assert.equal(tasks.length, Math.min(PAGE, expected));
      // Tasks that were in flight at the halfway mark fall on either side of it.
      assert.ok(Math.abs(totalSize - expected) <= ("statusTimestampAfter" in params ? 200 : 0), name);
    };
    while (times.length < 31) times.push(await timed(once));
    results.set(name, median(times));
  }
  await client.close();
  return results;
}

/** Adds tasks until there are as many as `total`, and measures. */
async function grow(server: Server, stored: { id: string; at: string }[], total: number): Promise<Figures> {
  const from = stored.length;
  await load(server, { count: total - from }, async (client, n) => {
    const { id, status } = await echo(client, `task ${from + n}`, `context-${n % CONTEXTS}`);
    stored[from + n] = { id, at: status.timestamp as string };
  });
  const memory = server.memory();
  const { perSecond } = await load(server, { ms: 5000 }, async (client, n) => {
    const index = (n * 7919) % total;
    checkEcho(await call<Task>(client, "GetTask", { id: stored[index]?.id }), `task ${index}`);
  });
  return { memory, gets: perSecond, lists: await lists(server, total, stored[total / 2]?.at as string) };
}

export async function stored(): Promise<void> {
  const memory = await using(sdk(), (server) => grow(server, [], TASKS));
  // Only reads are measured here, so its writes need not wait for the disk.
  const sqlite = await using(sdk(newFile(), "OFF"), (server) => grow(server, [], TASKS));
  const [ours, million] = await using(errand(), async (server) => {
    const tasks: { id: string; at: string }[] = [];
    return [await grow(server, tasks, TASKS), await grow(server, tasks, 10 * TASKS)];
  });
  const both = (a: number, b: number, unit: string): string =>
    `${figure(a)}${unit} in memory, ${figure(b)}${unit} on SQLite`;

  const ratio = ours.gets / Math.max(memory.gets, sqlite.gets);
  const gets = `${figure(ours.gets)}/s (${figure(ratio)}x)`;
  report("GetTask among 100,000", both(memory.gets, sqlite.gets, "/s"), gets, "3x", ratio >= 3);
  for (const [name, ms] of ours.lists) {
    const [a, b, large] = [memory, sqlite, million].map((side) => side.lists.get(name)) as [number, number, number];
    const shown = `${figure(ms)} ms; ${figure(large)} ms among 1,000,000`;
    report(
      `ListTasks, ${name}`,
      both(a, b, " ms"),
      shown,
      "faster; within 10x",
      ms < Math.min(a, b) && large <= 10 * ms,
    );
  }
  const sizes = `${figure(ours.memory)} MB; ${figure(million.memory)} MB after 1,000,000`;
  const bounded = ours.memory <= 150 && million.memory <= 1.2 * ours.memory;
  report("Memory after 100,000 tasks", both(memory.memory, sqlite.memory, " MB"), sizes, "150 MB; 20% more", bounded);
}
