import { expect, onTestFinished, test, vi } from "vitest";
import { startErrand } from "../support/server.js";

async function start(options = {}) {
  const server = await startErrand(options);
  const keyOf = async (body: object) => (await server.host.access.keys.create(body)).key;
  const list = (key: string) => server.agent(undefined, key).post("ListTasks", {});
  const allowed = async (key: string, tries: number) =>
    (await Promise.all(Array.from({ length: tries }, () => list(key)))).filter(({ ok }) => ok).length;
  return { ...server, keyOf, list, allowed };
}

test("each key has its own count, against its own limit or else the server's", async () => {
  const server = await start({ rateLimit: 3 });
  const keys = [{ name: "a" }, { name: "b" }, { name: "c", rateLimit: 5 }, { name: "d", rateLimit: 0 }];
  const counts = [];
  for (const key of keys) counts.push(await server.allowed(await server.keyOf(key), 8));
  expect(counts).toEqual([3, 3, 5, 8]);
});

test("the bindings share one count, and a refusal has 429, Retry-After and the limit's name", async () => {
  const server = await start();
  const key = await server.keyOf({ name: "a", rateLimit: 2 });
  const rest = () => fetch(`${server.url}/a2a/tasks`, { headers: { "x-api-key": key, "a2a-version": "1.0" } });
  expect([(await server.list(key)).status, (await rest()).status]).toEqual([200, 200]);
  for (const refused of [await server.list(key), await rest()]) {
    expect(refused.status).toBe(429);
    expect(Number(refused.headers.get("retry-after"))).toSatisfy((seconds) => seconds >= 1 && seconds <= 60);
    expect(await refused.text()).toContain("2 requests a minute (rateLimit)");
  }
});

test("the count begins again after a minute", async () => {
  const server = await start();
  const key = await server.keyOf({ name: "a", rateLimit: 2 });
  expect(await server.allowed(key, 3)).toBe(2);
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + 60_000);
  onTestFinished(() => clock.mockRestore());
  expect(await server.allowed(key, 3)).toBe(2);
});

test("a raised limit holds at once, and an admin who is over the limit can still raise it", async () => {
  const server = await start();
  const key = await server.keyOf({ name: "ops", admin: true, rateLimit: 1 });
  expect(await server.allowed(key, 4)).toBe(1);
  expect((await server.api("PATCH", "/keys/ops", { rateLimit: 3 }, key)).status).toBe(200);
  expect(await server.allowed(key, 4)).toBe(2);
});
