import { expect, test } from "vitest";
import { callsOf, gate, NO_WAIT, readApi, route, startProvider, statusText } from "../../support/models.js";
import type { Reply, Script } from "../../support/provider.js";
import { replyOf, startErrand } from "../../support/server.js";

const BOTH = { combo: "both" };

async function pair(script: Script, { routing = {}, first: extra = {} } = {}) {
  const first = await startProvider(script);
  const second = await startProvider("From the second.");
  const server = await startErrand({
    providers: { first: { ...first.config, ...extra }, second: second.config },
    combos: { both: { targets: ["first/small", "second/small"] } },
    routing: { retries: 0, ...routing },
  });
  const health = async () => (await readApi(server, "/providers")).providers[0];
  return { first, second, server, health };
}

test.for<[string, Reply]>([
  ["HTTP 500", { status: 500 }],
  ["HTTP 429", { status: 429 }],
  ["HTTP 408", { status: 408 }],
  ["a key that is refused", { status: 401 }],
  ["a key that is refused with HTTP 400", { status: 400, text: "API key not valid. Please pass a valid API key." }],
  ["a model that is gone", { status: 404 }],
  ["a connection that drops before any text", { cut: "reset" }],
  ["a stream that ends before any text", { cut: "end" }],
  ["an error event before any text", { cut: "error" }],
])("the next target answers after %s", async ([, reply]) => {
  const { server } = await pair(reply);
  const task = await route(server, BOTH);
  expect(replyOf(task)).toBe("From the second.");
  expect(task.metadata.resilience_trace.map(({ event, provider }) => `${event} ${provider}`)).toEqual([
    "primary_selected first",
    "fallback_needed first",
    "fallback_selected second",
  ]);
  expect(await callsOf(server, task.id)).toMatchObject([
    { provider: "first", outcome: "failed", error: expect.any(String) },
    { provider: "second", outcome: "ok", inputTokens: 10, outputTokens: 3, cost: 0.000016, estimated: false },
  ]);
});

test("the next target answers when the first cannot be reached, which costs nothing", async () => {
  const { server, first } = await pair("Unheard");
  await first.close();
  const task = await route(server, BOTH);
  expect(task.metadata.routing_explanation).toContain("first/small: it cannot be reached");
  expect(task.metadata.cost_envelope.actual).toBe(0.000016);
});

test("a provider that sends no first token in time is hung up on", async () => {
  const { server, first } = await pair({ stall: true }, { first: { firstTokenTimeout: "300ms" } });
  const task = await route(server, BOTH);
  expect(replyOf(task)).toBe("From the second.");
  expect(task.metadata.routing_explanation).toContain("no first token came within 300 ms");
  await expect.poll(() => first.requests.every(({ aborted }) => aborted)).toBe(true);
});

test.for<Reply>([{ cut: "reset" }, { cut: "end" }, { cut: "error" }, { stall: true }])(
  "an answer that breaks off (%j) fails, and no other model's text follows it",
  async (reply) => {
    const { server, second } = await pair(
      { text: ["Half of "], ...reply },
      { routing: { idleTimeout: "300ms", retries: 2 } },
    );
    const task = await route(server, BOTH);
    expect(task.status.state).toBe("TASK_STATE_FAILED");
    expect(statusText(task)).toContain("first/small failed while answering");
    expect(replyOf(task)).toBe("Half of ");
    expect(second.requests).toEqual([]);
    expect(await callsOf(server, task.id)).toMatchObject([{ outcome: "failed", outputTokens: 2, estimated: true }]);
  },
);

test("the caller's own fault goes to no other provider, and counts against none", async () => {
  const { server, second, health } = await pair(
    { status: 400, text: "temperature is too high" },
    { routing: { breakAfter: 1 } },
  );
  expect(statusText(await route(server, BOTH))).toBe(
    "first/small refused the request: HTTP 400: temperature is too high",
  );
  expect(second.requests).toEqual([]);
  expect(await health()).toMatchObject({ state: "healthy", failures: 0 });
});

test.for([400, 401])("a key that the provider quotes in an HTTP %i is shown nowhere", async (status) => {
  const apiKey = "sk-provider-0123456789";
  const { server } = await pair({ status, text: `Wrong key ${apiKey}` }, { first: { apiKey } });
  const task = await route(server, { model: "first/small" });
  expect(JSON.stringify(task)).not.toContain(apiKey);
  expect((await callsOf(server, task.id))[0].error).toBe(`HTTP ${status}: Wrong key ********`);
});

test("a caller is told that a refused key is the server's, and not theirs", async () => {
  const { server } = await pair({ status: 401 });
  expect(statusText(await route(server, { model: "first/small" }))).toContain(
    "HTTP 401: it does not take this server's key",
  );
});

test("a breaker opens, lets one probe through after a while, and closes when it succeeds", async () => {
  const { open, opened } = gate();
  const script = [{ status: 500 }, { status: 500 }, { stall: opened, rest: "Back again." }, "Still here."];
  const { server, first, health } = await pair(script, { routing: { breakAfter: 2, breakFor: "200ms" } });
  await route(server, BOTH);
  await route(server, BOTH);
  await expect.poll(health).toMatchObject({ state: "half-open", failures: 2 });

  const probe = route(server, BOTH);
  await expect.poll(() => first.requests.length).toBe(3);
  expect(replyOf(await route(server, BOTH))).toBe("From the second.");
  open();
  expect(replyOf(await probe)).toBe("Back again.");
  expect(await health()).toMatchObject({ state: "healthy", failures: 0 });
});

test("an open breaker keeps requests away, and shows in the health report", async () => {
  const { server, first } = await pair({ status: 503 }, { routing: { breakAfter: 2, breakFor: "1h" } });
  for (let sent = 0; sent < 4; sent++) await route(server, BOTH);
  expect(first.requests).toHaveLength(2);
  const report = await server.send("Health?", { skill: "health-report" });
  expect(report.metadata).toEqual({
    status: "degraded",
    providerSummary: { total: 2, healthy: 1, degradedCount: 1 },
    degradedProviders: [{ provider: "first", state: "open", failures: 2, retryAfterMs: expect.any(Number) }],
  });
  expect(replyOf(report)).toContain("first: open");
});

test.for(["3600", new Date(Date.now() + 3_600_000).toUTCString()])(
  "Retry-After rests a provider (form %#)",
  async (value) => {
    const { server, first, health } = await pair(
      { status: 429, headers: { "retry-after": value } },
      { routing: { retries: 3 } },
    );
    await route(server, BOTH);
    expect(replyOf(await route(server, BOTH))).toBe("From the second.");
    expect(statusText(await route(server, { model: "first/small" }))).toContain("it asked for a rest");
    expect(first.requests).toHaveLength(1);
    const { state, failures, retryAfterMs } = await health();
    expect([state, failures, retryAfterMs > 3_000_000]).toEqual(["resting", 0, true]);
  },
);

test("with no other target, a short Retry-After is waited out", async () => {
  const times: number[] = [];
  const script = () =>
    times.push(Date.now()) === 1 ? { status: 429, headers: { "retry-after-ms": "600" } } : "At last.";
  const { server } = await pair(script, { routing: { retries: 1 } });
  expect(replyOf(await route(server, { model: "first/small" }))).toBe("At last.");
  expect(times[1] - times[0]).toBeGreaterThanOrEqual(600);
});

test("when every try fails, the task says why", async () => {
  const { server, first } = await pair({ status: 500, text: "Internal detail" }, { routing: { retries: 1 } });
  const task = await route(server, { model: "first/small" });
  expect(statusText(task)).toBe("No model could answer. first/small: HTTP 500.");
  expect(first.requests).toHaveLength(2);
});

test("a refusal inside a stream is judged by its code, as one in the status line is", async () => {
  const refusal = (code: number) => ({ cut: "error", error: { message: "Not this", code } }) as const;
  const { server, second, health } = await pair([refusal(400), refusal(429)], { routing: { breakAfter: 1 } });
  const refused = await route(server, BOTH);
  expect([statusText(refused), second.requests]).toEqual([expect.stringContaining("Not this"), []]);
  expect(await callsOf(server, refused.id)).toMatchObject([{ outcome: "failed", cost: 0 }]);
  expect(await health()).toMatchObject({ state: "healthy", failures: 0 });
  expect(replyOf(await route(server, BOTH))).toBe("From the second.");
  expect(await health()).toMatchObject({ state: "resting", failures: 0 });
});

test("a probe that has begun to answer keeps no one out while it writes", async () => {
  const script = [{ status: 500 }, { text: "A long", stall: true } as const, "From the first."];
  const { server } = await pair(script, { routing: { breakAfter: 1, breakFor: "0s" } });
  await route(server, BOTH);
  const probe = await route(server, BOTH, NO_WAIT);
  await expect.poll(async () => replyOf(await server.get(probe.id))).toBe("A long");
  expect(replyOf(await route(server, BOTH))).toBe("From the first.");
});
