import { expect, onTestFinished, test } from "vitest";
import { startPostgres } from "../../support/postgres.js";
import { runErrand, serveErrand } from "../../support/process.js";
import { officialAgent, outputOf } from "../../support/remote.js";
import { ADMIN_KEY, AT_ONCE, folder, SECRET } from "../../support/server.js";

test("on two PostgreSQL nodes a listing is shared, a cancel crosses nodes, and a dead node's call is taken over", async () => {
  const postgres = await startPostgres();
  onTestFinished(postgres.remove);
  const remote = await officialAgent("1.0");
  const settings = {
    db: await postgres.createDatabase(),
    outbound: { allow: ["127.0.0.1/32"] },
    tasks: { failover: "5s" },
    agents: { configured: { kind: "remote", url: remote.url } },
  };
  const cwd = folder({ "errand.yaml": JSON.stringify(settings) });
  const [a, b] = [await serveErrand([], { cwd }), await serveErrand([], { cwd })];
  const headers = { authorization: `Bearer ${ADMIN_KEY}`, "content-type": "application/json" };
  const body = JSON.stringify({
    url: remote.url,
    name: "Nul \0 in a name",
    authentication: { apiKey: "remote-secret" },
  });
  const { id } = await (await fetch(`${a.url}/api/v1/listings`, { method: "POST", headers, body })).json();
  expect(await runErrand(["agents", "approve", id], { cwd, env: { ERRAND_SECRET: SECRET } })).toMatchObject({
    code: 0,
  });
  expect(outputOf(await b.agent(id).send("hi"))).toBe("You said: hi");
  expect(outputOf(await b.agent("configured").send("hi"))).toBe("You said: hi");

  const [kept, dropped] = [await a.agent(id).send("hold", AT_ONCE), await a.agent(id).send("hold", AT_ONCE)];
  for (const task of [kept, dropped])
    await expect.poll(async () => outputOf(await b.agent(id).get(task.id))).toBe("one ");
  await b.agent(id).call("CancelTask", { id: dropped.id });
  await expect.poll(() => remote.canceled).toHaveLength(1);

  await a.kill();
  remote.release();
  await expect
    .poll(async () => (await b.agent(id).get(kept.id)).status.state, { timeout: 60_000 })
    .toBe("TASK_STATE_COMPLETED");
  expect(outputOf(await b.agent(id).get(kept.id))).toBe("one two three");
  expect(remote.runs.filter(({ text }) => text === "hold")).toHaveLength(2);
  const { stats } = await (await fetch(`${b.url}/api/v1/listings/${id}`, { headers })).json();
  expect(stats).toMatchObject({ calls: 3, completed: 2, canceled: 1, successRate: 1 });

  const asking = await b.agent(id).send("ask");
  await runErrand(["agents", "suspend", id], { cwd, env: { ERRAND_SECRET: SECRET } });
  await expect.poll(() => remote.canceled).toHaveLength(2);
  const { state } = await (await fetch(`${b.url}/api/v1/tasks/${asking.id}`, { headers })).json();
  expect(state).toBe("TASK_STATE_CANCELED");
});
