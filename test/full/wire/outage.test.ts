import { expect, onTestFinished, test } from "vitest";
import { startPostgres } from "../../support/postgres.js";
import { replyOf, say } from "../../support/server.js";
import { startWire } from "../../wire/skills.js";

test("while the database is away every call is 503, and the server recovers by itself", async () => {
  const postgres = await startPostgres();
  onTestFinished(() => postgres.remove());
  const server = await startWire({ db: await postgres.createDatabase() });
  const { id } = await server.send("before");
  const status = async (path: string) => (await fetch(server.url + path)).status;

  await postgres.stop();
  const refusals = await Promise.all([
    server.post("SendMessage", say("during")),
    server.post("SendStreamingMessage", say("during")),
    server.post("GetTask", { id }),
    server.post("tasks/get", { taskId: id }),
    server.post("SubscribeToTask", { id }),
    server.agent(undefined, "a key that may be new").post("ListTasks", {}),
    server.api("GET", "/tasks"),
  ]);
  for (const refused of refusals) {
    expect([refused.status, refused.headers.has("retry-after")]).toEqual([503, true]);
    expect(await refused.text()).not.toContain(`${postgres.port}`);
  }
  expect(await Promise.all(["/readyz", "/healthz", "/.well-known/agent-card.json"].map(status))).toEqual([
    503, 200, 200,
  ]);

  await postgres.start();
  await expect.poll(() => status("/readyz")).toBe(200);
  expect(replyOf(await server.get(id))).toBe("before");
  await expect.poll(async () => replyOf(await server.send("after"))).toBe("after");
});
