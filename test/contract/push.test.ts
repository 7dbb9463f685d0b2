import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { connect, WIRES } from "./clients.js";
import { contractServer } from "./server.js";

const server = contractServer();

/** A webhook on loopback. It answers 503 to its first `refusals` requests. */
async function receiver(refusals = 0) {
  const received = [];
  let requests = 0;
  const http = createServer(async (request, response) => {
    const body = await json(request);
    const refused = requests++ < refusals;
    if (!refused) received.push({ headers: request.headers, body });
    response.writeHead(refused ? 503 : 204).end();
  });
  await once(http.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void http.close().closeAllConnections());
  return { url: `http://127.0.0.1:${http.address().port}/hook`, received };
}

describe.each(WIRES)("$binding $version", (wire) => {
  const client = () => connect(server.url, wire);
  const completed =
    wire.version === "1.0"
      ? { statusUpdate: { status: { state: "TASK_STATE_COMPLETED" } } }
      : { kind: "task", status: { state: "completed" } };
  const secrets = { token: "mine", authentication: { scheme: "Bearer", credentials: "s3cret" } };

  test("a config is made, read, listed and deleted, and its credentials are never shown", async () => {
    const [agent, { url }] = await Promise.all([client(), receiver()]);
    const taskId = (await agent.send("Knock", { skill: "ask" })).id;
    const shown = { taskId, id: "first one", url, token: "mine", authentication: { scheme: "Bearer" } };
    expect(await agent.setHook({ taskId, id: "first one", url, ...secrets })).toEqual(shown);
    expect(await agent.getHook(taskId, "first one")).toEqual(shown);
    const unnamed = await agent.setHook({ taskId, url });
    expect(await agent.listHooks(taskId)).toEqual([shown, { taskId, id: unnamed.id, url }]);
    await agent.deleteHook(taskId, "first one");
    await agent.deleteHook(taskId, "first one");
    expect(await agent.listHooks(taskId)).toEqual([unnamed]);
    await expect(agent.getHook(taskId, "first one")).rejects.toMatchObject({ name: "TaskNotFoundError" });
  });

  test("a config sent with the message gets the task's end, in the caller's version and with its secrets", async () => {
    const [agent, { url, received }] = await Promise.all([client(), receiver()]);
    await agent.send("Hi", { configuration: { taskPushNotificationConfig: { url, ...secrets } } });
    await expect
      .poll(() => received.at(-1))
      .toMatchObject({
        headers: { authorization: "Bearer s3cret", "x-a2a-notification-token": "mine" },
        body: completed,
      });
  });

  test("a config added to a task gets its end, though the receiver first answers 503", async () => {
    const [agent, { url, received }] = await Promise.all([client(), receiver(1)]);
    const taskId = (await agent.send("Knock", { skill: "ask" })).id;
    await agent.setHook({ taskId, url });
    await agent.send("Ada", { taskId });
    await expect.poll(() => received.at(-1)).toMatchObject({ body: completed });
  });

  test("a URL that is none, or on a part of loopback that is not allowed, is refused", async () => {
    const agent = await client();
    const taskId = (await agent.send("Knock", { skill: "ask" })).id;
    await expect(agent.setHook({ taskId, url: "no URL" })).rejects.toThrow(/url/);
    await expect(agent.setHook({ taskId, url: "http://127.0.0.2/hook" })).rejects.toThrow(/outbound\.allow/);
    expect(await agent.listHooks(taskId)).toEqual([]);
  });
});
