import { afterAll, beforeAll, expect, test } from "vitest";
import { listenErrand } from "../support/server.js";

const REQUIRED = "This key is required";
const meant = (name: string) => `Unknown key. Did you mean "${name}"?`;
const far = { url: "http://127.0.0.1:9" };
const agent = { name: "Support" };

/** A route as openapi.json names it, its query or its body, and what is said of each field at fault. */
const CASES: [route: string, given: unknown, faults: Record<string, string>][] = [
  ["POST /keys", {}, { name: REQUIRED }],
  ["POST /keys", { name: 1, admin: "yes" }, { name: "Expected text", admin: "Expected true or false" }],
  ["POST /keys", { name: "a", admn: true, rate_limit: 1 }, { admn: meant("admin"), rate_limit: meant("rateLimit") }],
  ["POST /keys", undefined, { body: "Expected keys and values" }],
  ["PATCH /keys/{id}", { spendingCap: "1" }, { spendingCap: "Expected a number" }],
  ["POST /keys/{id}/rotate", { overlaps: "1h" }, { overlaps: meant("overlap") }],
  ["PATCH /settings", { a2aenabled: true }, { a2aenabled: meant("a2aEnabled") }],
  ["PATCH /agents/{id}", { on: true }, { enabled: REQUIRED, on: 'Unknown key. The nearest is "enabled", of: enabled' }],
  ["GET /tasks", "agnet=host&pageSize=many", { pageSize: "Expected a number", agnet: meant("agent") }],
  ["GET /tasks/{id}", "hole=true", { hole: meant("whole") }],
  ["GET /tasks/{id}/timeline", "after=1.5", { after: "Expected a whole number" }],
  ["POST /tasks/{id}/answer", { parts: ["yes"] }, { "parts[0]": "Expected keys and values" }],
  ["POST /tasks/{id}/resume", { acceptChange: true }, { acceptChange: meant("acceptChanges") }],
  ["GET /inbox", "pageSize=many", { pageSize: "Expected a number" }],
  ["GET /audit", "acter=ada", { acter: meant("actor") }],
  ["GET /overview", "range=1y", { range: "Expected one of: 1h, 1d, 7d, 30d" }],
  ["GET /usage", "range=1y", { range: "Expected one of: 1d, 7d, 30d, 90d, ytd" }],
  ["GET /usage/calls", "", { taskId: REQUIRED }],
  ["GET /deliveries", "state=lost", { state: "Expected one of: pending, delivered, failed" }],
  ["POST /deliveries/{id}/resend", undefined, { id: "Expected a number" }],
  ["GET /webhooks", "", { taskId: REQUIRED }],
  ["GET /webhooks/failing", "agnet=host", { agnet: meant("agent") }],
  ["POST /webhooks/failing/resend", "endpont=a", { endpont: meant("endpoint") }],
  ["GET /files", "pageToken=2", { pageToken: "Expected the nextPageToken of an earlier page" }],
  ["POST /files", "filename=a&filename=b", { filename: "Expected text" }],
  ["GET /credits/accounts", "pageSize=many", { pageSize: "Expected a number" }],
  ["GET /credits/accounts/{account}/statement", "pageToken=next", { pageToken: "Expected a number" }],
  ["GET /credits/payments", "pageSize=many", { pageSize: "Expected a number" }],
  ["GET /x402/sales", "pageSize=many", { pageSize: "Expected a number" }],
  ["GET /x402/owed", "pageSize=many", { pageSize: "Expected a number" }],
  ["POST /credits/accounts/{account}/transfers", { amount: "1", notes: "" }, { notes: meant("note") }],
  ["POST /credits/accounts/{account}/grants", { amount: "1", notes: "" }, { notes: meant("note") }],
  ["POST /credits/accounts/{account}/withdrawals", { amount: "1", note: 1 }, { note: "Expected text" }],
  ["POST /connection-links/{id}/finish", {}, { answer: REQUIRED }],
  ["GET /listings", "status=open", { status: "Expected one of: pending, approved, suspended" }],
  ["POST /listings", {}, { url: "Expected an http or https URL" }],
  ["POST /listings", { ...far, authentication: { api_key: "a" } }, { "authentication.api_key": meant("apiKey") }],
  ["PATCH /listings/{id}", { tags: "a" }, { tags: "Expected a list" }],
  ["POST /listings/{id}/approve", { forced: true }, { forced: meant("force") }],
  ["POST /listings/{id}/suspend", { reasons: "a" }, { reasons: meant("reason") }],
  [
    "POST /invoke",
    { method: "a", message: 1 },
    { agentId: REQUIRED, message: "Expected the text to send, or a message" },
  ],
  [
    "POST /developer/deployments",
    { agent: { nam: "a" } },
    { external_ref: REQUIRED, "agent.name": REQUIRED, "agent.nam": meant("name") },
  ],
  [
    "POST /developer/deployments",
    { external_ref: "a", agent, tools: [{ executionType: "shell" }] },
    { "tools[0].executionType": "Expected one of: webhook, agent" },
  ],
];

let server: Awaited<ReturnType<typeof listenErrand>>;
beforeAll(async () => {
  server = await listenErrand();
});
afterAll(() => server.close());

test.each(CASES)("%s words the faults of %j as errand.yaml does", async (route, given, faults) => {
  const [method, path] = route.replace(/\{\w+\}/, "some").split(" ");
  const response = await (typeof given === "string"
    ? server.api(method, `${path}?${given}`)
    : server.api(method, path, given));
  const { error } = await response.json();
  const violations = Object.entries(faults).map(([field, description]) => ({ field, description }));
  expect(error.message).toBe(violations.map(({ field, description }) => `${field}: ${description}`).join("; "));
  expect(error.details).toMatchObject([{ reason: "INVALID_PARAMS" }, { fieldViolations: violations }]);
  expect(response.status).toBe(400);
});

test("every route that takes a query or a body has a case", async () => {
  const { paths } = await (await server.api("GET", "/openapi.json")).json();
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods)
      .filter(([, { requestBody, parameters = [] }]) => requestBody || parameters.some((one) => one.in === "query"))
      .map(([method]) => `${method.toUpperCase()} ${path.replace("/api/v1", "")}`),
  );
  expect(routes).toContain("POST /keys");
  expect(CASES.map(([route]) => route)).toEqual(expect.arrayContaining(routes));
});

test("of a great many unknown keys, the first ten are named", async () => {
  const body = Object.fromEntries(Array.from({ length: 10_000 }, (_, at) => [`key${at}`, 1]));
  const { error } = await (await server.api("PATCH", "/settings", body)).json();
  expect(error.details[1].fieldViolations.map(({ field }) => field)).toEqual(Object.keys(body).slice(0, 10));
});
