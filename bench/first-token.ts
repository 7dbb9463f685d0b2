// What Errand adds to the time to first token, and many streams at once, on Linux. After `npm run build`:
//   npx jiti bench/first-token.ts [requests] [streams]
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { cpus } from "node:os";
import { join } from "node:path";
import { createParser } from "eventsource-parser";
import { Agent, request } from "undici";
import { figure } from "./report.js";
import { DATA, KEY, newFile } from "./servers.js";

const [REQUESTS = 300, STREAMS = 500] = process.argv.slice(2).map(Number);
const WARM_UP = Math.min(REQUESTS, 100);
const DEADLINE_MS = 120_000;
const ALONE = { chunks: 4, gapMs: 5, crowd: 1 };
const TOGETHER = { chunks: 100, gapMs: 50, crowd: STREAMS };

interface Side {
  url: string;
  body(text: string): object;
  /** Gives the text of an event, and whether the event ends the answer well. */
  // biome-ignore lint/suspicious/noExplicitAny: the answer is checked as a whole.
  read(event: any): [text: string | undefined, done: boolean];
}

/** Gives the first line that the program prints, as JSON. */
async function launch<Line>(args: string[], env: NodeJS.ProcessEnv = {}): Promise<Line & { pid: number }> {
  const child = spawn(process.execPath, args, { env, stdio: ["ignore", "pipe", "inherit"] });
  process.on("exit", () => child.kill("SIGKILL"));
  const [line] = await Promise.race([once(child.stdout, "data"), once(child, "exit")]);
  assert(Buffer.isBuffer(line), `${args[0]} did not start`);
  return { ...JSON.parse(line.toString()), pid: child.pid };
}

const dispatcher = new Agent();
let answers = 0;

/** Checks the whole answer, and gives the milliseconds to its first token and to its end. */
async function ask(side: Side, { chunks, gapMs, crowd }: typeof ALONE): Promise<{ first: number; end: number }> {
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

const quantile = (values: number[], share: number): number =>
  values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1] as number;

const db = newFile();
const { pid: _, ...provider } = await launch<{ baseUrl: string }>(["node_modules/.bin/jiti", "bench/provider.ts"]);
const config = join(DATA, "errand.yaml");
writeFileSync(
  config,
  JSON.stringify({ logLevel: "warn", providers: { local: provider }, agents: { chat: { kind: "llm" } } }),
);
const serve = ["dist/cli/main.js", "serve", "--json", "--port", "0", "--config", config, "--db", db];
const errand = await launch<{ url: string }>(serve, { ERRAND_API_KEY: KEY, ERRAND_SECRET: KEY });
process.on("exit", () => rmSync(DATA, { recursive: true, force: true }));

const direct: Side = {
  url: `${provider.baseUrl}/chat/completions`,
  body: (content) => ({ model: "small", stream: true, messages: [{ role: "user", content }] }),
  read: ({ choices: [choice] }) => [choice.delta.content, choice.finish_reason === "stop"],
};

const through = (path: string, message: object = {}): Side => ({
  url: errand.url + path,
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

const chat = through("/a2a/chat");
const sides = Object.entries({
  "The provider, called directly": direct,
  "`smart-routing`": through("/a2a", { metadata: { skill: "smart-routing" } }),
  "An llm agent, in a new conversation": chat,
  "An llm agent, with 40 messages to recall": through("/a2a/chat", { contextId: "long" }),
}).map(([name, side]) => ({ name, side, times: [] as number[] }));

// In turns, so that a slow moment of the machine falls on all alike.
for (let round = -WARM_UP; round < REQUESTS; round++) {
  for (const { side, times } of sides) {
    const { first } = await ask(side, ALONE);
    if (round >= 0) times.push(first);
  }
}
console.log(`Node ${process.versions.node}, ${cpus().length} cores of ${cpus()[0]?.model}, SQLite on disk\n`);
console.log(`| Time to first token, ${REQUESTS} requests each | Median | p99 | Added at the median | Aim: 10 ms |`);
console.log("|---|---|---|---|---|");
const baseline = quantile(sides[0]?.times ?? [], 0.5);
for (const { name, side, times } of sides) {
  const added = quantile(times, 0.5) - baseline;
  const verdict = side === direct ? "|" : `${figure(added)} ms | ${added <= 10 ? "met" : "MISSED"}`;
  console.log(`| ${name} | ${figure(quantile(times, 0.5))} ms | ${figure(quantile(times, 0.99))} ms | ${verdict} |`);
}

const shape = `${STREAMS} streams at once, of ${TOGETHER.chunks} chunks ${TOGETHER.gapMs} ms apart`;
console.log(`\n| ${shape} | Right answers | First token, median | p99 | All done |\n|---|---|---|---|---|`);
for (const [name, side] of Object.entries({ "The provider, called directly": direct, "An llm agent": chat })) {
  const results = await Promise.all(Array.from({ length: STREAMS }, () => ask(side, TOGETHER)));
  const firsts = results.map(({ first }) => first);
  const times = [quantile(firsts, 0.5), quantile(firsts, 0.99), Math.max(...results.map(({ end }) => end))];
  console.log(`| ${name} | ${results.length} | ${times.map((ms) => `${figure(ms)} ms`).join(" | ")} |`);
}
const peak = Number(readFileSync(`/proc/${errand.pid}/status`, "utf8").match(/VmHWM:\s*(\d+)/)?.[1]);
console.log(`\nErrand's peak memory: ${figure((peak * 1024) / 1e6)} MB`);
process.exit();
