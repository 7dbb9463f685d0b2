import { TaskState } from "@a2a-js/sdk";
import * as v03 from "a2a-sdk-v03/client";
import { describe, expect, test } from "vitest";
import { factory, params, withKey } from "../support/sdk-client.js";
import { ADMIN_KEY, collect, folder } from "../support/server.js";
import { numbers, startWire } from "./skills.js";

describe("the v1.0 client", () => {
  test("finds the host by its card and streams a task", async () => {
    const client = await factory(withKey(ADMIN_KEY)).createFromUrl((await startWire()).url);
    expect(client.protocolVersion).toBe("1.0");
    const events = (await collect(client.sendMessageStream(params("10", { skill: "slow" })))).map((one) => one.payload);
    const chunks = events.filter(({ $case }) => $case === "artifactUpdate");
    expect(chunks.map(({ value }) => value.artifact.parts[0].content.value).join("")).toBe(numbers(10));
    expect(events.at(-1).value.status.state).toBe(TaskState.TASK_STATE_COMPLETED);
    await expect(client.cancelTask({ id: events[0].value.id, tenant: "" })).rejects.toMatchObject({
      name: expect.stringContaining("TaskNotCancelable"),
    });
  });

  test("calls a further agent by the full URL of its card, with a key made for it", async () => {
    const skill = "export default async (task, ctx) => `Turn ` + ((await ctx.history()).length + 1);";
    const server = await startWire({ agents: { support: { kind: "skills", dir: folder({ "answer.js": skill }) } } });
    const { key } = await server.newKey("shop", { agent: "support" });
    const cardUrl = `${server.url}/a2a/support/.well-known/agent-card.json`;
    const client = await factory(withKey(key)).createFromUrl(cardUrl, "");
    for (const reply of ["Turn 1", "Turn 2"]) {
      expect(await client.sendMessage(params("Where is my order?"))).toMatchObject({
        contextId: "order-1234",
        status: { state: TaskState.TASK_STATE_COMPLETED },
        artifacts: [{ name: "reply", parts: [{ content: { value: reply } }] }],
      });
    }
  });
});

test("the v0.3 client finds the host by its card, streams, and answers a question", async () => {
  const transports = [new v03.JsonRpcTransportFactory({ fetchImpl: withKey(ADMIN_KEY) })];
  const client = await new v03.ClientFactory({ transports }).createFromUrl((await startWire()).url);
  const params = (text: string, rest) => ({
    message: {
      kind: "message",
      messageId: crypto.randomUUID(),
      role: "user",
      parts: [{ kind: "text", text }],
      ...rest,
    },
  });
  const events = await collect(client.sendMessageStream(params("10", { metadata: { skill: "slow" } })));
  expect(events.map((event) => event.artifact?.parts[0].text).join("")).toBe(numbers(10));
  expect(events.at(-1)).toMatchObject({ kind: "status-update", final: true, status: { state: "completed" } });

  const asked = await client.sendMessage(params("go", { metadata: { skill: "ask" } }));
  expect(asked.status).toMatchObject({ state: "input-required", message: { parts: [{ text: "Which?" }] } });
  await client.sendMessage(params("blue", { taskId: asked.id }));
  expect((await client.getTask({ id: asked.id })).artifacts[0].parts).toEqual([
    { kind: "text", text: "You said blue" },
  ]);
});
