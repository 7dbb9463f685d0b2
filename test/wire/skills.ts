import { request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { SkillError } from "../../src/index.js";
import { ADMIN_KEY, say, startErrand, wire } from "../support/server.js";

export const numbers = (count: number) => Array.from({ length: count }, (_, n) => `${n} `).join("");

/** A server with the skills that these tests call. A `held` task writes "a", and "b" once `release` is called. */
export async function startWire(options = {}) {
  let release = () => {};
  const released = new Promise<void>((resolve) => {
    release = resolve;
  });
  const seen = [];
  const skills = {
    echo(task) {
      seen.push(task);
      return task.text;
    },
    mirror: (task) => ({ artifacts: [{ parts: task.message.parts }] }),
    "text-only": { description: "Takes text", inputModes: ["text/plain"], run: () => "ok" },
    secret: { description: "On the extended card", hidden: true, run: () => "psst" },
    async slow(task, ctx) {
      for (let n = 0; n < Number(task.text); n++) {
        await ctx.write(`${n} `);
        await sleep(2);
      }
    },
    async held(_task, ctx) {
      await ctx.write("a");
      await released;
      await ctx.write("b");
    },
    ask: async (_task, ctx) => `You said ${(await ctx.ask("Which?")).text}`,
    direct: () => ({ message: "Just this", direct: true }),
    refuse() {
      throw new SkillError("Out of stock");
    },
    crash() {
      throw new Error("SELECT password FROM users");
    },
    ...options.skills,
  };
  const server = await startErrand({ defaultSkill: "echo", ...options, skills });
  return {
    ...server,
    seen,
    release,
    start: (skill: string, text = "go") => server.send(text, { skill, configuration: { returnImmediately: true } }),
    count: async () => (await server.call("ListTasks", {})).totalSize,
    /** Any body, as it stands. */
    raw: (body, headers = {}, path = "/a2a") =>
      fetch(`${server.url}${path}`, {
        method: "POST",
        headers: { "content-type": "application/json", authorization: `Bearer ${ADMIN_KEY}`, ...headers },
        body,
      }),
    async newKey(name: string, more = {}) {
      const made = await (await server.api("POST", "/keys", { name, ...more })).json();
      return { ...made, ...wire(`${server.url}/a2a`, made.key) };
    },
  };
}

export const rpc = (method: string, params: unknown = say("hi"), id: unknown = 1) =>
  JSON.stringify({ jsonrpc: "2.0", id, method, params });

export const sayV03 = (text: string, { skill = "echo", configuration = undefined, ...message } = {}) => ({
  message: { kind: "message", messageId: "m", role: "user", parts: [{ kind: "text", text }], ...message },
  configuration,
  metadata: { skill },
});

/** The reply's text in a snapshot and the events after it. */
export const outputOf = (events) =>
  events
    .flatMap((event) => event.task?.artifacts ?? event.artifactUpdate?.artifact ?? [])
    .map((artifact) => artifact.parts[0].text)
    .join("");

export const stateIn = (event) => (event.task ?? event.statusUpdate)?.status.state;

/** Reads on until an event passes the test, and leaves the stream open. */
export async function until(stream, test) {
  const events = [];
  do events.push((await stream.next()).value);
  while (!test(events.at(-1)));
  return events;
}

/** With headers that `fetch` will not send, such as Host. */
export function plainRequest(url: string, headers = {}, body?: string) {
  return new Promise<{ status: number; json }>((resolve, reject) => {
    const method = body === undefined ? "GET" : "POST";
    request(url, { method, agent: false, headers: { "content-type": "application/json", ...headers } }, (response) => {
      resolve(text(response).then((json) => ({ status: response.statusCode, json: JSON.parse(json) })));
    })
      .on("error", reject)
      .end(body);
  });
}
