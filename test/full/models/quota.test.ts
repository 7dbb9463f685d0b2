import { expect, onTestFinished, test, vi } from "vitest";
import { NO_WAIT, readApi, startProvider, statusText } from "../../support/models.js";
import { startErrand } from "../../support/server.js";

test("of ten tasks against six requests a minute, four wait with no slot and are then answered", async () => {
  const provider = await startProvider("Hello.");
  const server = await startErrand({
    providers: { local: { ...provider.config, quota: { requestsPerMinute: 6 } } },
    routing: { waitUpTo: "1h" },
    agents: { chat: { kind: "llm" } },
  });
  const agent = server.agent("chat");
  await Promise.all(Array.from({ length: 10 }, () => agent.send("Hi", NO_WAIT)));
  const tasks = async () => (await readApi(server, "/tasks")).tasks;
  const phases = async () => (await tasks()).map(({ phase }) => phase).sort();
  await expect.poll(phases).toEqual([...Array(6).fill("ended"), ...Array(4).fill("waiting")]);
  expect([server.host.engine.running, provider.requests.length]).toEqual([0, 6]);
  const waiting = await agent.get((await tasks()).find(({ phase }) => phase === "waiting").id);
  expect(statusText(waiting)).toMatch(/Waiting for a model.*requestsPerMinute of 6/);

  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 55_000, shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  const states = async () => (await tasks()).map(({ state }) => state);
  await expect.poll(states, { timeout: 120_000, interval: 500 }).toEqual(Array(10).fill("TASK_STATE_COMPLETED"));
  expect(provider.requests).toHaveLength(10);
});
