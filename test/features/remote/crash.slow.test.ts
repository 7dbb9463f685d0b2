import { expect, test } from "vitest";
import { serveErrand } from "../../support/process.js";
import { officialAgent, outputOf } from "../../support/remote.js";
import { AT_ONCE, folder } from "../../support/server.js";

/** Serves each remote under its own name, from one database. */
function serving(remotes: Record<string, { url: string }>) {
  const agents = Object.fromEntries(Object.entries(remotes).map(([id, { url }]) => [id, { kind: "remote", url }]));
  const cwd = folder({ "errand.yaml": JSON.stringify({ agents }) });
  return () => serveErrand([], { cwd });
}

test("after kill -9 each task re-attaches, is not sent again, and has its output once", async () => {
  const remotes = {
    newer: await officialAgent("1.0"),
    older: await officialAgent("0.3"),
    polled: await officialAgent("1.0", { streaming: false }),
  };
  const serve = serving(remotes);
  const first = await serve();
  const tasks = [];
  for (const name of Object.keys(remotes)) {
    const agent = first.agent(name);
    const parked = await agent.send("ask");
    const answered = await agent.send("hold", { taskId: (await agent.send("ask")).id, ...AT_ONCE });
    const running = await agent.send("hold", AT_ONCE);
    for (const { id } of [answered, running]) await expect.poll(async () => outputOf(await agent.get(id))).toBe("one ");
    tasks.push({ name, parked, answered, running });
  }
  await first.kill();

  const second = await serve();
  for (const { name, parked, answered, running } of tasks) {
    const [agent, remote] = [second.agent(name), remotes[name]];
    await expect.poll(async () => outputOf(await agent.get(running.id))).toBe("one ");
    remote.release();
    for (const { id } of [answered, running]) {
      await expect.poll(async () => (await agent.get(id)).status.state).toBe("TASK_STATE_COMPLETED");
      expect(outputOf(await agent.get(id))).toBe("one two three");
    }
    expect(outputOf(await agent.send("2024", { taskId: parked.id }))).toBe("Draft. You said: 2024");
    expect(remote.runs.map(({ text }) => text)).toEqual(["ask", "ask", "hold", "hold", "2024"]);
    expect(remote.canceled).toEqual([]);
  }
});

test("a message in flight at the crash is looked for, and never sent twice", async () => {
  // The remote does the work, but its answer is lost.
  const before = (request, response, next) => {
    if (request.body.params.message?.parts[0].text === "lost") Object.assign(response, { write: () => true, end() {} });
    next();
  };
  const remotes = { newer: await officialAgent("1.0", { before }), older: await officialAgent("0.3", { before }) };
  const serve = serving(remotes);
  const first = await serve();
  const ids = {};
  for (const [name, remote] of Object.entries(remotes)) {
    const agent = first.agent(name);
    const answered = await agent.send("lost", { taskId: (await agent.send("ask")).id, ...AT_ONCE });
    ids[name] = [(await agent.send("lost", AT_ONCE)).id, answered.id];
    await expect.poll(() => remote.runs).toHaveLength(3);
  }
  await first.kill();

  const second = await serve();
  const ending = (name: string, at: number) =>
    expect.poll(async () => {
      const task = await second.agent(name).get(ids[name][at]);
      return `${task.status.state} ${task.status.message?.parts[0].text ?? outputOf(task)}`;
    });
  await ending("newer", 0).toBe("TASK_STATE_COMPLETED You said: lost");
  // v0.3 cannot list its tasks.
  await ending("older", 0).toMatch(/^TASK_STATE_FAILED .*it was not sent again/);
  for (const name of Object.keys(remotes)) {
    await ending(name, 1).toBe("TASK_STATE_COMPLETED Draft. You said: lost");
    expect(remotes[name].runs).toHaveLength(3);
  }
});

test("a cancel that had not reached the remote at the crash reaches it afterwards", async () => {
  let refused = 0;
  let down = true;
  const before = (request, response, next) =>
    down && request.body.method === "CancelTask" && ++refused ? response.sendStatus(503) : next();
  const remote = await officialAgent("1.0", { before });
  const serve = serving({ far: remote });
  const first = await serve();
  await first.agent("far").call("CancelTask", { id: (await first.agent("far").send("ask")).id });
  await expect.poll(() => refused).toBeGreaterThan(0);
  await first.kill();
  down = false;
  await serve();
  await expect.poll(() => remote.canceled).toEqual([remote.runs[0].taskId]);
});
