// What Errand adds to a model's stream. The provider is scripted, in a process of its own.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { createParser } from "eventsource-parser";
import { Agent, type Dispatcher, request } from "undici";
import { median, percentile } from "../load.js";
import { figure, inTurns, report } from "../report.js";
import { errand, KEY, newFile, OTHER_BUILD, type Server, start, using } from "../servers.js";

const DEADLINE_MS = 300_000;
const REQUESTS = 300;
const WARM_UP = 100;
export const STREAMS = 500;
const WAVES = 3;

interface Side {
  url: string;
  body(text: string): object;
  /** Gives the text of an event, and whether the event ends the answer well. */
  // biome-ignore lint/suspicious/noExplicitAny: the answer is checked as a whole.
  read(event: any): [text: string | undefined, done: boolean];
}

/** The provider ends no answer until `crowd` requests are open. */
interface Script {
  chunks: number;
  gapMs: number;
  crowd: number;
}

/** In milliseconds. */
interface Times {
  first: number;
  end: number;
}

let answers = 0;

/** Checks the whole answer. */
async function ask(dispatcher: Dispatcher, side: Side, { chunks, gapMs, crowd }: Script): Promise<Times> {
  const tag = `t${answers++}`;
  const body = JSON.stringify(side.body(`${tag} ${chunks} ${gapMs} ${crowd}`));
  const headers = { "content-type": "application/json", authorization: `Bearer ${KEY}` };
  const signal = AbortSignal.timeout(DEADLINE_MS);
  let [text, first, completed] = ["", 0, false];
  const started = performance.now();
  const parser = createParser({
    onEvent({ data }): void {
      if (data === "[DONE]") return;
      const [chunk, done] = side.read(JSON.parse(data));
      if (chunk) first ||= performance.now() - started;
      text += chunk ?? "";
      completed ||= done;
    },
  });
  const response = await request(side.url, { method: "POST", headers, body, dispatcher, signal });
  for await (const bytes of response.body) parser.feed(bytes.toString());
  assert.equal(text, Array.from({ length: chunks }, (_, at) => `${tag}.${at} `).join(""));
  assert(completed, `${tag} did not complete`);
  return { first, end: performance.now() - started };
}

const direct = ({ url }: Server): Side => ({
  url: `${url}/chat/completions`,
  body: (content) => ({ model: "small", stream: true, messages: [{ role: "user", content }] }),
  read: ({ choices: [choice] }) => [choice.delta.content, choice.finish_reason === "stop"],
});

export const through = ({ url }: Server, path: string = "/a2a/chat", message: object = {}): Side => ({
  url: url + path,
  body: (text) => ({
    jsonrpc: "2.0",
    id: 1,
    method: "SendStreamingMessage",
    params: { message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...message } },
  }),
  read: ({ result }) => [
    result.artifactUpdate?.artifact.parts[0].text,
    result.statusUpdate?.status.state === "TASK_STATE_COMPLETED",
  ],
});

export const provider = (): Promise<Server> => start(["node_modules/.bin/jiti", "bench/provider.ts"]);

/** With the LLM agent `chat`. */
export function errandOn({ url }: Server, main?: string): Promise<Server> {
  const local = { type: "openai-compatible", baseUrl: url, models: { small: { inputPrice: 1, outputPrice: 2 } } };
  const limits = { runningTasksPerKey: 20_000 };
  const config = `${newFile()}.yaml`;
  writeFileSync(
    config,
    JSON.stringify({ logLevel: "warn", limits, providers: { local }, agents: { chat: { kind: "llm" } } }),
  );
  return errand(newFile(), { config, main });
}

/** Begins all streams at once, each on a new connection. Gives the median first token, and the last end. */
export async function wave(side: Side, streams: number): Promise<Times> {
  const dispatcher = new Agent({ connect: { timeout: DEADLINE_MS } });
  const script = { chunks: 100, gapMs: 50, crowd: streams };
  const times = await Promise.all(Array.from({ length: streams }, () => ask(dispatcher, side, script)));
  await dispatcher.close();
  return { first: median(times.map(({ first }) => first)), end: Math.max(...times.map(({ end }) => end)) };
}

function compareWaves(what: string, theirs: Times[], ours: Times[], memory: number, most: number): void {
  const seconds = (waves: Times[], which: keyof Times): string => figure(median(waves.map((one) => one[which])) / 1000);
  const show = (waves: Times[]): string => `${seconds(waves, "end")} s, first token ${seconds(waves, "first")} s`;
  const ratio = median(ours.map(({ end }, at) => end / (theirs[at] as Times).end));
  report(
    what,
    show(theirs),
    `${show(ours)} (${figure(ratio)}x), ${figure(memory)} MB`,
    `within ${most}x`,
    ratio <= most,
  );
}

export function relay(): Promise<void> {
  return using(provider(), async (model) => {
    const [server, otherServer] = [await errandOn(model), OTHER_BUILD ? await errandOn(model, OTHER_BUILD) : undefined];
    const sides = {
      theirs: () => wave(direct(model), STREAMS),
      ours: () => wave(through(server), STREAMS),
      ...(otherServer && { other: () => wave(through(otherServer), STREAMS) }),
    };
    const cold = await inTurns(1, sides);
    const { theirs, ours, other } = await inTurns(WAVES, sides);
    const [what, memory] = [`${STREAMS} streams of an LLM agent`, server.memory("peak")];
    compareWaves(`${what}, beside the provider`, theirs, ours, memory, 1.5);
    compareWaves("The same, as a new server's first work", cold.theirs, cold.ours, memory, 1.5);
    if (other) compareWaves(`${what}, beside the other build`, other, ours, memory, 1);
    await Promise.all([server.stop(), otherServer?.stop()]);
  });
}

export function firstToken(): Promise<void> {
  return using(provider(), (model) =>
    using(errandOn(model), async (server) => {
      const dispatcher = new Agent();
      const firstOf = (side: Side) => async (): Promise<number> =>
        (await ask(dispatcher, side, { chunks: 4, gapMs: 5, crowd: 1 })).first;
      const sides = {
        direct: firstOf(direct(model)),
        "smart-routing": firstOf(through(server, "/a2a", { metadata: { skill: "smart-routing" } })),
        "an LLM agent": firstOf(through(server)),
        "an LLM agent with 40 messages to recall": firstOf(through(server, "/a2a/chat", { contextId: "long" })),
      };
      await inTurns(WARM_UP, sides);
      const { direct: theirs, ...ours } = await inTurns(REQUESTS, sides);
      const show = (times: number[]): string =>
        `${figure(median(times))} ms, p99 ${figure(percentile(times, 0.99))} ms`;
      for (const [name, times] of Object.entries(ours)) {
        const added = median(times) - median(theirs);
        report(`First token of ${name}, beside the provider`, show(theirs), show(times), "10 ms more", added <= 10);
      }
      await dispatcher.close();
    }),
  );
}
