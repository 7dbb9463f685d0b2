import { expect, test } from "vitest";
import { collect } from "../support/server.js";
import { startWire } from "./skills.js";

const text = { type: "text/plain", text: "hi" };
const params = (skill: string, more = {}, parts = [text]) => ({ message: { parts }, metadata: { skill }, ...more });

test("parts typed by MIME reach the skill, and come back typed by MIME", async () => {
  const server = await startWire();
  const parts = [text, { type: "application/json", data: { a: 1 } }, { type: "image/png", bytes: "AA==" }];
  const task = await server.call("message/send", params("mirror", {}, parts));
  expect(task).toMatchObject({ status: { state: "completed" }, artifacts: [{ parts }] });
  expect((await server.get(task.id)).artifacts[0].parts).toMatchObject([
    { text: "hi" },
    { data: { a: 1 } },
    { raw: "AA==", mediaType: "image/png" },
  ]);
});

test("content stands for text or data", async () => {
  const server = await startWire();
  const parts = [
    { type: "text/plain", content: "hi" },
    { type: "application/json", content: { a: 1 } },
  ];
  await server.call("message/send", params("echo", {}, parts));
  expect(server.seen[0]).toMatchObject({ text: "hi", data: { a: 1 } });
});

test("a job is polled, followed and canceled in Homie's states", async () => {
  const server = await startWire();
  const { id, status } = await server.call("message/send", params("held", { configuration: { blocking: false } }));
  expect(status.state).toMatch(/^(pending|in-progress)$/);
  const running = { status: { state: "in-progress" }, artifacts: [{ parts: [{ type: "text/plain", text: "a" }] }] };
  await expect.poll(() => server.call("tasks/get", { id })).toMatchObject(running);
  expect((await server.call("tasks/get", { id }, { headers: { "a2a-version": "0.3" } })).status.state).toBe("working");
  const stream = server.stream("tasks/resubscribe", { id });
  expect((await stream.next()).value).toMatchObject(running);
  expect(await server.call("tasks/cancel", { id })).toMatchObject({ ...running, status: { state: "canceled" } });
  expect(await collect(stream)).toMatchObject([{ final: true }]);
});

test("a stream is in Homie's shape", async () => {
  const events = await collect((await startWire()).stream("message/stream", params("echo")));
  expect(events.flatMap(({ status }) => status?.state ?? [])).toEqual(["pending", "in-progress", "completed"]);
  expect(events.flatMap(({ artifact }) => artifact?.parts ?? [])).toEqual([text]);
});

test("a part with no content is refused by its place", async () => {
  const server = await startWire();
  const sending = server.call("message/send", params("echo", {}, [text, { type: "text/plain" }]));
  await expect(sending).rejects.toMatchObject({ code: -32602, message: expect.stringContaining("message.parts[1]") });
});

test("agent.json has what a listing needs", async () => {
  const server = await startWire({ pricing: { model: "per_call", amount: "0.05" } });
  expect(await (await fetch(`${server.url}/.well-known/agent.json`)).json()).toMatchObject({
    authentication: { schemes: expect.arrayContaining(["Bearer", "apiKey"]) },
    provider: { organization: "Errand" },
    "x-homie-pricing": { model: "per_call", amount: "0.05" },
  });
});
