import { once } from "node:events";
import { connect, RemoteTask } from "errand-a2a/client";
import { expect, onTestFinished, test } from "vitest";
import { freePort } from "../../support/postgres.js";
import { serveErrand } from "../../support/process.js";
import { startProxy } from "../../support/proxy.js";
import { officialAgent, outputOf, scriptedAgent, taskIn } from "../../support/remote.js";
import { ADMIN_KEY, AT_ONCE, collect, folder, say, startErrand } from "../../support/server.js";

const done = { task: taskIn("COMPLETED", "done") };
const listing = (url: string, more = {}) => ({ agents: { far: { kind: "remote" as const, url, ...more } } });
const portOf = (url: string) => Number(new URL(url).port);
const reopen = ({ server, url }) => once(server.listen(portOf(url), "127.0.0.1"), "listening");

/** Resolves once the task sleeps between two attempts. */
const sleeping = ({ url }, id: string) =>
  expect
    .poll(async () => {
      const headers = { authorization: `Bearer ${ADMIN_KEY}` };
      return (await (await fetch(`${url}/api/v1/tasks/${id}`, { headers })).json()).waitingFor;
    })
    .toMatchObject([{ type: "sleep" }]);
const outputAtEnd = async (agent, id: string) => {
  await expect.poll(async () => (await agent.get(id)).status.state).toBe("TASK_STATE_COMPLETED");
  return outputOf(await agent.get(id));
};

test("a message, an answer and a custom method wait for a remote that restarts, and a canceled one is never sent", async () => {
  const remote = await scriptedAgent(({ method, params }) => {
    if (method === "quotes/get") return 100;
    return params.message.parts[0].text === "ask" ? { task: taskIn("INPUT_REQUIRED") } : done;
  });
  const errand = await startErrand(listing(remote.url, { methods: ["quotes/get"] }));
  const far = errand.agent("far");
  const asked = await far.send("ask");
  await remote.close();
  const tasks = [
    await far.send("canceled", AT_ONCE),
    await far.send("message", AT_ONCE),
    await far.send("answer", { taskId: asked.id, ...AT_ONCE }),
    await far.send("method", { skill: "quotes/get", ...AT_ONCE }),
  ];
  for (const { id } of tasks) await sleeping(errand, id);
  await far.call("CancelTask", { id: tasks[0].id });
  await reopen(remote);
  expect(await Promise.all(tasks.slice(1).map(({ id }) => outputAtEnd(far, id)))).toEqual(["done", "done", ""]);
  const sent = remote.calls.map(({ method, params }) => params.message?.parts[0].text ?? method);
  expect(sent.sort()).toEqual(["answer", "ask", "message", "quotes/get"]);
});

test("a message that waits for its remote outlasts kill -9, and is sent once", async () => {
  const remote = await officialAgent("0.3");
  const cwd = folder({ "errand.yaml": JSON.stringify(listing(remote.url, { timeout: "5m" })) });
  const first = await serveErrand([], { cwd });
  await first.agent("far").send("first");
  await remote.close();
  const { id } = await first.agent("far").send("hi", AT_ONCE);
  const headers = { authorization: `Bearer ${ADMIN_KEY}` };
  // A kill in the middle of an attempt rightly fails the task, so it must fall early in a pause.
  const pauseLeft = async () => {
    const { waitingFor } = await (await fetch(`${first.url}/api/v1/tasks/${id}`, { headers })).json();
    return new Date(waitingFor?.[0]?.until ?? 0).getTime() - Date.now();
  };
  await expect.poll(pauseLeft).toBeGreaterThan(300);
  await first.kill();
  const second = await serveErrand([], { cwd });
  await reopen(remote);
  expect(await outputAtEnd(second.agent("far"), id)).toBe("You said: hi");
  expect(remote.runs.map(({ text }) => text)).toEqual(["first", "hi"]);
});

test("a remote that stays down fails the task after its timeout, and a retry waits afresh", async () => {
  const port = await freePort();
  const errand = await startErrand(listing(`http://127.0.0.1:${port}`, { timeout: "1s" }));
  const failed = await errand.agent("far").send("hi");
  expect(failed.status.message.parts[0].text).toContain("ECONNREFUSED");
  const { id } = await (await errand.api("POST", `/tasks/${failed.id}/retry`)).json();
  await sleeping(errand, id);
  await officialAgent("1.0", { port });
  expect(await outputAtEnd(errand.agent("far"), id)).toBe("You said: hi");
});

test("a send takes no kept connection, which the remote may have dropped", async () => {
  const remote = await scriptedAgent(() => done);
  const used = new WeakSet();
  remote.server.prependListener("request", ({ socket, method }) => {
    if (method === "POST" && used.has(socket)) socket.destroy();
    used.add(socket);
  });
  const far = (await startErrand(listing(remote.url))).agent("far");
  for (const text of ["one", "two", "three"]) expect(outputOf(await far.send(text))).toBe("done");
});

test.for([
  [undefined, "TASK_STATE_FAILED", 1],
  [true, "TASK_STATE_COMPLETED", 2],
] as const)("with idempotent: %s, a 503 leaves the task in %s after %i sends", async ([idempotent, state, sends]) => {
  const remote = await scriptedAgent(({ response }) =>
    remote.calls.length === 1 ? void response.writeHead(503).end() : done,
  );
  const errand = await startErrand(listing(remote.url, { idempotent }));
  expect((await errand.agent("far").send("hi")).status.state).toBe(state);
  const keys = remote.calls.map(({ headers }) => headers["idempotency-key"]);
  expect(keys).toEqual(Array(sends).fill(keys[0]));
});

test("a send to Errand whose answer is lost is made again, by a remote agent and by the client, and runs once", async () => {
  const runs: string[] = [];
  const skills = { pay: ({ text }) => runs.push(text) && "Paid" };
  const proxy = await startProxy(portOf((await startErrand({ skills, defaultSkill: "pay" })).url));
  onTestFinished(proxy.close);
  const url = `http://127.0.0.1:${proxy.port}`;
  const near = await startErrand(listing(url, { authentication: { bearerToken: ADMIN_KEY } }));
  const client = await connect(url, { key: ADMIN_KEY, retry: true });

  let cut = proxy.cutAtAnswerTo("by relay");
  expect(outputOf(await near.agent("far").send("by relay"))).toBe("Paid");
  await cut;
  cut = proxy.cutAtAnswerTo("by client");
  expect(outputOf((await client.send(say("by client") as never)).task)).toBe("Paid");
  await cut;
  expect(runs).toEqual(["by relay", "by client"]);
});

test("the client waits with a send and a read, can be stopped, and repeats no send that may have arrived", async () => {
  const remote = await scriptedAgent(({ params, response }) => {
    if (params.message?.parts[0].text === "dropped") return void response.destroy();
    return params.id ? done.task : done;
  });
  const refused: string[] = [];
  const watched = (url, init) =>
    fetch(url, { ...init, headers: { ...init.headers, connection: "close" } }).catch((error) => {
      refused.push(init.body);
      throw error;
    });
  const agent = await connect(remote.url, { fetch: watched, retry: true });
  const impatient = await connect(remote.url, { fetch: watched });
  await remote.close();
  await expect(impatient.get("any")).rejects.toMatchObject({ failure: "unreachable", unsent: true });
  await expect(agent.get("any", { retry: false })).rejects.toMatchObject({ failure: "unreachable", unsent: true });

  const stop = new AbortController();
  const stopped = agent.send(say("stopped") as never, { signal: stop.signal }).catch((error) => error);
  const task = new RemoteTask(agent);
  const waiting = [task.send(say("hi") as never), agent.get("remote-1")];
  await expect.poll(() => refused.length).toBeGreaterThan(6);
  stop.abort("Enough");
  expect(await stopped).toBe("Enough");
  await reopen(remote);
  await Promise.all(waiting);
  expect(await collect(task.updates())).toHaveLength(2);

  await expect(agent.send(say("dropped") as never)).rejects.toMatchObject({ failure: "unreachable", unsent: false });
  expect(remote.calls.flatMap(({ params }) => params.message?.parts[0].text ?? [])).toEqual(["hi", "dropped"]);
});
