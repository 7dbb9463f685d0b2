import { once } from "node:events";
import { GetTaskRequest } from "@a2a-js/sdk";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { Client, credentials, Metadata } from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test } from "vitest";
import { startPostgres } from "../support/postgres.js";
import { serveErrand } from "../support/process.js";
import { ADMIN_KEY, folder, say } from "../support/server.js";
import { stalledCall } from "../support/stalled.js";

const MB = 1_000_000;
const SIZE = 50 * MB;

/** Each leaves a task that waits for an answer, with 50 million ~ in it. */
const SKILL = `const run = (length) => "~".repeat(length);
const shapes = {
  async "one artifact"(ctx) {
    for (let n = 0; n < 5000; n++) await ctx.write(run(10_000));
  },
  async "many artifacts"(ctx) {
    for (let n = 0; n < 20_000; n++) {
      await ctx.artifact({ artifactId: "a" + (n % 10_000), parts: [{ text: run(2500) }] }, { append: true });
    }
  },
  "one part": (ctx) => ctx.artifact({ parts: [{ text: run(${SIZE}) }] }),
  async history(ctx) {
    for (let n = 0; n < 10; n++) await ctx.ask(run(${5 * MB}), { hold: true });
  },
};
export default {
  description: "Makes a large task",
  async run(task, ctx) {
    await shapes[task.text](ctx);
    await ctx.ask("More?", { hold: true });
  },
};`;

/** Tells what is in use after a collection, in the heap and in buffers. */
const PROBE = `export default {
  description: "Weighs the process",
  run() {
    gc();
    gc();
    const { heapUsed, external } = process.memoryUsage();
    return String(heapUsed + external);
  },
};`;

async function serveLargeTask(shape: string, db = "errand.db") {
  const cwd = folder({ "skills/large.js": SKILL, "skills/probe.js": PROBE });
  const env = { NODE_OPTIONS: "--max-old-space-size=256 --expose-gc" };
  const server = await serveErrand(["--db", db, "--skills", "skills", "--grpc-port", "0"], { cwd, env });
  const configuration = { historyLength: 0 };
  let beginning = "";
  // A blocking send, of whose reply only the beginning is read.
  for await (const bytes of (await server.post("SendMessage", say(shape, { skill: "large" }))).body ?? []) {
    beginning += Buffer.from(bytes);
    if (beginning.length > 100) break;
  }
  const id = /"task":\{"id":"([\w-]+)"/.exec(beginning)?.[1];
  for (let n = 0; shape === "history" && n < 10; n++) await server.send("Go on", { taskId: id, configuration });
  const api = (path: string) =>
    fetch(`${server.url}/api/v1${path}`, { headers: { authorization: `Bearer ${ADMIN_KEY}` } });
  const inUse = async () => Number((await server.send("", { skill: "probe" })).artifacts[0].parts[0].text);
  return { ...server, id, api, inUse };
}

/** Counts the ~ of a body without keeping it. */
async function tildesIn(body: AsyncIterable<Uint8Array> | null) {
  let count = 0;
  for await (const chunk of body ?? []) {
    count += chunk.length - Buffer.from(chunk).toString("latin1").replace(/~+/g, "").length;
  }
  return count;
}

const tildes = (responses: Promise<Response>[]) =>
  Promise.all(responses.map(async (one) => tildesIn((await one).body)));
const times = <T>(count: number, make: () => T) => Array.from({ length: count }, make);

describe("a task of 50 MB, at a heap of 256 MB", () => {
  test.each(["one artifact", "many artifacts", "one part", "history"])("through %s", async (shape) => {
    const server = await serveLargeTask(shape);
    const { id } = server;
    const before = await server.inUse();
    const subscribers = await Promise.all(times(4, () => stalledCall(server.url, "SubscribeToTask", { id })));
    await Promise.all(subscribers.map((one) => once(one, "readable")));

    expect(await tildes(times(3, () => server.post("GetTask", { id })))).toEqual(times(3, () => SIZE));
    await expect
      .poll(async () => (await server.inUse()) - before, { interval: 500, timeout: 60_000 })
      .toBeLessThan(4 * 3 * MB);

    expect(await tildes([server.post("CancelTask", { id })])).toEqual([SIZE]);
    expect(await tildesIn(subscribers[0])).toBe(SIZE);
  });

  test("is sent to four lists at once, and in the dialects, the API and gRPC", async () => {
    const server = await serveLargeTask("one artifact");
    const { id } = server;
    const lists = times(4, () => server.post("ListTasks", { includeArtifacts: true }));
    expect(await tildes(lists)).toEqual(times(4, () => SIZE));
    const others = [
      server.post("tasks/get", { id }),
      server.post("tasks/get", { taskId: id }),
      server.api(`/tasks/${id}?whole=true`),
      server.api(`/tasks/${id}`),
      server.post("SendMessage", say("one artifact", { skill: "large" })),
    ];
    expect(await tildes(others)).toEqual([SIZE, SIZE, SIZE, 200_000, SIZE]);
    const client = new Client(`${server.grpc}`, credentials.createInsecure(), {
      "grpc.max_receive_message_length": -1,
    });
    onTestFinished(() => client.close());
    const metadata = new Metadata();
    metadata.set("authorization", `Bearer ${ADMIN_KEY}`);
    const { path, requestSerialize, responseDeserialize } = A2AService.getTask;
    const lengths = times(
      3,
      () =>
        new Promise((resolve) => {
          client.makeUnaryRequest(
            path,
            requestSerialize,
            responseDeserialize,
            GetTaskRequest.fromJSON({ id }),
            metadata,
            (error, task) => resolve(error ?? task?.artifacts[0].parts[0].content?.value.length),
          );
        }),
    );
    expect(await Promise.all(lengths)).toEqual(times(3, () => SIZE));
  });

  test("is given as a whole reply, of which a stalled reader holds little", async () => {
    const server = await serveLargeTask("one artifact");
    const { id } = server;
    const before = await server.inUse();
    await once(await stalledCall(server.url, "GetTask", { id }, "/a2a/host/replies/whole"), "readable");
    const read = server.agent("host/replies/whole").post("GetTask", { id, historyLength: 0 });
    expect(await tildes([read])).toEqual([SIZE]);
    await expect.poll(async () => (await server.inUse()) - before, { interval: 500 }).toBeLessThan(6 * MB);
  });

  test("is streamed from PostgreSQL, where stalled readers hold no connection", async () => {
    const postgres = await startPostgres();
    onTestFinished(() => postgres.remove());
    const server = await serveLargeTask("history", await postgres.createDatabase());
    const { id } = server;
    await Promise.all(times(12, () => stalledCall(server.url, "GetTask", { id })));
    expect(await tildes([server.post("GetTask", { id })])).toEqual([SIZE]);
  });
});
