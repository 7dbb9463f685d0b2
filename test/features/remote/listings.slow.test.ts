import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { homieAgent, officialAgent, outputOf, scriptedAgent, taskIn } from "../../support/remote.js";
import { folder } from "../../support/server.js";
import { market, price } from "./market.js";

test("a listing can be called only from its approval to its suspension", async () => {
  const { errand, admin, seller, buyer, buyerKey } = await market();
  const remote = await officialAgent("1.0");
  const { id, ...listing } = await seller("POST", "", { url: remote.url });
  expect(listing).toMatchObject({
    code: 201,
    status: "pending",
    name: "Analyst",
    remote: { profile: "a2a-1.0", submittedBy: "seller" },
  });
  const call = () => errand.agent(id, buyerKey).send("hi");
  await expect(call()).rejects.toThrow(/no agent/);
  expect((await fetch(listing.cardUrl)).status).toBe(404);
  expect((await buyer("GET", `/${id}`)).code).toBe(404);
  expect((await seller("POST", `/${id}/approve`)).code).toBe(403);
  expect(remote.runs).toEqual([]);

  expect(await admin("POST", `/${id}/approve`)).toMatchObject({
    approved: true,
    report: { passed: true, profile: "a2a-1.0" },
  });
  expect(outputOf(await call())).toBe("You said: hi");
  expect(JSON.stringify(await buyer("GET", `/${id}`))).not.toContain(new URL(remote.url).host);
  for (const [method, path, body] of [
    ["PATCH", "", {}],
    ["DELETE", ""],
    ["POST", "/check"],
  ] as const) {
    expect((await buyer(method, `/${id}${path}`, body)).code).toBe(403);
  }

  expect((await admin("POST", `/${id}/suspend`)).status).toBe("suspended");
  await expect(call()).rejects.toThrow(/no agent/);
  expect((await seller("PATCH", `/${id}`, { pricing: price("1") })).status).toBe("suspended");
  expect((await seller("DELETE", `/${id}`)).code).toBe(204);
  expect((await admin("GET", "")).listings).toEqual([]);
});

test("a change of price or endpoint makes a listing pending again, and one of tags does not", async () => {
  const { admin, seller, list } = await market();
  const [remote, other] = await Promise.all([officialAgent("1.0"), officialAgent("0.3")]);
  const id = await list({ url: remote.url, pricing: price("0.5") });
  expect(await seller("PATCH", `/${id}`, { tags: ["new"], pricing: price("0.50") })).toMatchObject({
    status: "approved",
  });
  for (const change of [
    { pricing: price("0.4") },
    { name: "Renamed" },
    { endpoint: `${remote.url}/rpc?v=2` },
    { endpoint: null },
    { url: other.url },
  ]) {
    expect((await seller("PATCH", `/${id}`, change)).status).toBe("pending");
    expect((await admin("POST", `/${id}/approve`)).approved).toBe(true);
  }
  expect(await seller("GET", `/${id}`)).toMatchObject({ name: "Renamed", remote: { profile: "google-a2a-0.3" } });
});

test("a card that changes after approval does not move the calls", async () => {
  const { errand, seller, list } = await market();
  const done = () => ({ message: { parts: [{ text: "ok" }] } });
  const [remote, other] = await Promise.all([scriptedAgent(done), scriptedAgent(done)]);
  const id = await list({ url: remote.url });
  remote.state.card = { supportedInterfaces: [{ url: other.url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }] };
  await errand.agent(id).send("hi");
  expect(other.calls).toEqual([]);
  expect((await seller("PATCH", `/${id}`, {})).status).toBe("pending");
});

test("an approval does not cover a change made during its check, or since the admin looked", async () => {
  const { admin, seller } = await market();
  let duringCheck: (() => Promise<unknown>) | undefined;
  const remote = await scriptedAgent(async () => {
    const change = duringCheck;
    duringCheck = undefined;
    await change?.();
    return { message: { parts: [{ text: "ok" }] } };
  });
  const { id, updatedAt } = await seller("POST", "", { url: remote.url });
  duringCheck = () => seller("PATCH", `/${id}`, { pricing: price("99") });
  expect((await admin("POST", `/${id}/approve`)).code).toBe(409);
  expect((await admin("POST", `/${id}/approve`, { updatedAt })).code).toBe(409);
  const now = await admin("GET", `/${id}`);
  expect(now.status).toBe("pending");
  expect((await admin("POST", `/${id}/approve`, { updatedAt: now.updatedAt })).approved).toBe(true);
});

test("a listing that fails its check is approved only by force", async () => {
  const { admin, seller } = await market();
  const remote = await scriptedAgent(() => ({ task: taskIn("FAILED") }));
  const { id } = await seller("POST", "", { url: remote.url });
  expect((await seller("POST", `/${id}/check`)).passed).toBe(false);
  expect(await admin("POST", `/${id}/approve`)).toMatchObject({ approved: false, report: { passed: false } });
  expect((await admin("GET", `/${id}`)).status).toBe("pending");
  await admin("POST", `/${id}/approve`, { force: true });
  expect((await admin("GET", `/${id}`)).status).toBe("approved");
});

test("approval keeps the profile that its check found to fit", async () => {
  const { errand, seller, list } = await market();
  const remote = await homieAgent({ protocolVersion: "0.3.0" });
  const id = await list({ url: remote.url, pricing: { model: "free" } });
  expect((await seller("PATCH", `/${id}`, { tags: ["homes"] })).remote.profile).toBe("homie-jsonrpc-1");
  expect(outputOf(await errand.agent(id).send("hi"))).toBe("Costs are low.");
});

test("credentials are stored sealed, are never shown, and do not follow a listing to another address", async () => {
  const dir = folder();
  const { errand, admin, seller, list } = await market({ db: `${dir}/errand.db` });
  const [remote, other] = await Promise.all([officialAgent("1.0"), officialAgent("1.0")]);
  const id = await list({ url: remote.url, authentication: { apiKey: "remote-secret" } });
  await errand.agent(id).send("hi");
  expect(remote.requests.at(-1)?.headers["x-api-key"]).toBe("remote-secret");
  expect(JSON.stringify(await admin("GET", `/${id}`))).not.toContain("remote-secret");
  for (const file of ["errand.db", "errand.db-wal"])
    expect(readFileSync(`${dir}/${file}`).includes("remote-secret")).toBe(false);
  expect((await seller("PATCH", `/${id}`, { name: "Kept" })).remote.hasCredentials).toBe(true);
  expect((await seller("PATCH", `/${id}`, { endpoint: `${other.url}/rpc` })).remote.hasCredentials).toBe(false);
});

test("a listing takes Homie's names for its address and its credentials", async () => {
  const [remote, other] = await Promise.all([homieAgent({ url: "/elsewhere" }), homieAgent()]);
  const named = { a2a_endpoint: `${remote.url}/a2a`, authentication_details: { apiKey: "remote-secret" } };
  const { errand, seller, list } = await market({ agents: { homes: { kind: "remote", ...named } } });
  const id = await list({ ...named, pricing: { model: "free" } });
  for (const agent of [id, "homes"]) {
    remote.calls.length = 0;
    expect(outputOf(await errand.agent(agent).send("hi"))).toBe("Costs are low.");
    expect(remote.calls[0].headers["x-api-key"]).toBe("remote-secret");
  }
  expect((await seller("GET", `/${id}`)).remote.endpoint).toBe(named.a2a_endpoint);
  const amended = async (change: object) => (await seller("PATCH", `/${id}`, change)).remote;
  expect(await amended({ authentication_details: null })).toMatchObject({ hasCredentials: false });
  expect(await amended({ url: remote.url, a2a_endpoint: `${remote.url}/v2` })).toMatchObject({
    url: remote.url,
    endpoint: `${remote.url}/v2`,
  });
  expect(await amended({ a2a_endpoint: `${other.url}/a2a` })).toMatchObject({ endpoint: `${other.url}/a2a` });
  expect(await amended({ url: remote.url })).toMatchObject({ endpoint: `${remote.url}/elsewhere` });
  expect(await amended({ a2a_endpoint: remote.url })).toMatchObject({ endpoint: `${remote.url}/elsewhere` });
  for (const [body, complaint] of [
    [{ ...named, authentication: { apiKey: "another" } }, "Give this or authentication, not both"],
    [{ ...named, endpoint: remote.url }, "Give this or endpoint, not both"],
    [{ a2a_endpoint: "ftp://127.0.0.1" }, "a2a_endpoint"],
    [{ authentication_details: {} }, "url"],
  ]) {
    expect(await seller("POST", "", body)).toMatchObject({
      code: 400,
      error: { message: expect.stringContaining(complaint) },
    });
  }
});

test("a private address is refused unless outbound.allow covers it, and sees nothing", async () => {
  const { seller } = await market({ outbound: {} });
  const remote = await officialAgent("1.0");
  let connections = 0;
  remote.server.on("connection", () => connections++);
  for (const url of [remote.url, remote.url.replace("127.0.0.1", "localhost")]) {
    expect(await seller("POST", "", { url })).toMatchObject({
      code: 400,
      error: { message: expect.stringContaining("outbound.allow") },
    });
  }
  expect(connections).toBe(0);
});

test("a bad submission is refused with its cause", async () => {
  const { seller, admin } = await market();
  const { url } = await scriptedAgent(() => undefined, { name: 7 });
  const refusals = [
    [{ url }, /name/],
    [{ url: `${url}/absent.json` }, /404/],
    [{ url: url.replace("http", "ftp") }, /http or https/],
    [{ url: url.replace("//", "//me:secret@") }, /authentication/],
    [{ url, profile: "custom", mapping: "./map.ts" }, /profile/],
    [{ url, payee: "someone" }, /payee/],
    [{ url, methods: ["tasks/get"] }, /belongs to A2A/],
    [{ url, methods: ["ListTasks"] }, /belongs to A2A/],
    [{ url, authentication: { apiKey: "a\r\nb: c" } }, /header can carry/],
    [{ url, authentication: { apiKey: "k", apiKeyHeader: "Host" } }, /another use/],
    [{ url, pricing: price("-1") }, /amount/],
    [{ url, timeout: 30 }, /duration/],
  ] as const;
  for (const [body, cause] of refusals) {
    expect(await seller("POST", "", body)).toMatchObject({
      code: 400,
      error: { message: expect.stringMatching(cause) },
    });
  }
  expect((await admin("GET", "")).totalSize).toBe(0);
});

test("listings are searched by text, tag and price, and show their measured calls", async () => {
  const [official, homie] = await Promise.all([officialAgent("1.0"), homieAgent()]);
  const { errand, admin, buyer, list } = await market({
    agents: { analyst: { kind: "remote", url: official.url, tags: ["Café"] } },
  });
  await list({ url: homie.url });
  const names = async (query: string) => (await buyer("GET", `?${query}`)).listings.map(({ name }) => name);
  expect(await names("")).toEqual(["Analyst", "Property advisor"]);
  expect(await names("q=MAINTENANCE+numbers")).toEqual(["Analyst"]);
  expect(await names("q=maintenance+upkeep")).toEqual([]);
  expect(await names("tag=property")).toEqual(["Property advisor"]);
  expect(await names("tag=cafe")).toEqual(["Analyst"]);
  expect(await names("maxPrice=0.049999")).toEqual(["Analyst"]);
  expect(await names("maxPrice=0.05&sort=price")).toEqual(["Analyst", "Property advisor"]);
  expect(await names(`pageSize=1&pageToken=${(await buyer("GET", "?pageSize=1")).nextPageToken}`)).toEqual([
    "Property advisor",
  ]);
  expect((await admin("PATCH", "/analyst", {})).error.message).toContain("config file");

  const analyst = errand.agent("analyst");
  for (const text of ["a", "b", "c", "fail"]) await analyst.send(text);
  await analyst.call("CancelTask", { id: (await analyst.send("ask")).id });
  const { stats } = await buyer("GET", "/analyst");
  expect(stats).toMatchObject({ calls: 5, completed: 3, failed: 1, canceled: 1, successRate: 0.75 });
  expect(stats.latencyMs.p50).toBeGreaterThan(0);
  expect(stats.latencyMs.p95).toBeGreaterThanOrEqual(stats.latencyMs.p50);
});

test("a key may have only 100 listings that are not approved", async () => {
  const { seller, buyer } = await market();
  const { url } = await scriptedAgent(() => undefined);
  await Promise.all(Array.from({ length: 100 }, () => seller("POST", "", { url })));
  expect(await seller("POST", "", { url })).toMatchObject({ code: 429 });
  expect(await buyer("POST", "", { url })).toMatchObject({ code: 201 });
});

test("an approval does not undo a suspension made during its check", async () => {
  const { admin, seller } = await market();
  const remote = await scriptedAgent(async () => {
    await admin("POST", `/${id}/suspend`);
    return { message: { parts: [{ text: "ok" }] } };
  });
  const { id } = await seller("POST", "", { url: remote.url });
  expect((await admin("POST", `/${id}/approve`)).code).toBe(409);
  expect((await admin("GET", `/${id}`)).status).toBe("suspended");
});

test("a further custom method needs a new approval, and one fewer does not", async () => {
  const { seller, list } = await market();
  const id = await list({ url: (await homieAgent()).url, methods: ["quotes/get", "quotes/list"] });
  expect((await seller("PATCH", `/${id}`, { methods: ["quotes/get"] })).status).toBe("approved");
  expect((await seller("PATCH", `/${id}`, { methods: ["quotes/get", "jobs/all"] })).status).toBe("pending");
});

test("a card's price that cannot be charged does not make a free listing", async () => {
  const { seller } = await market();
  const { url } = await homieAgent({ "x-homie-pricing": { model: "per_call", amount: "5", currency: "EUR" } });
  expect(await seller("POST", "", { url })).toMatchObject({
    code: 400,
    error: { message: expect.stringContaining("x-homie-pricing") },
  });
  expect((await seller("POST", "", { url, pricing: price("6") })).pricing.amount).toBe("6");
});

test("a listing's links are web addresses", async () => {
  const { seller } = await market();
  const { url } = await homieAgent();
  const link = "javascript:void(0)";
  for (const field of [{ iconUrl: link }, { documentationUrl: link }, { provider: { organization: "A", url: link } }]) {
    expect((await seller("POST", "", { url, ...field })).code).toBe(400);
  }
});
