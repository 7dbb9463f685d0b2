import { describe, expect, test } from "vitest";
import { createApp } from "../../src/app.js";
import { ADMIN_KEY, startErrand } from "../support/server.js";
import { plainRequest, startWire } from "./skills.js";

const CARD = "/.well-known/agent-card.json";

describe("the card", () => {
  const forwarded = { host: "inner:8080", "x-forwarded-host": "agents.example.com", "x-forwarded-proto": "https" };

  test.for([
    [{}, "http://inner:8080/a2a"],
    [{ trustProxy: true }, "https://agents.example.com/a2a"],
    [{ trustProxy: true, publicUrl: "https://example.com/errand/" }, "https://example.com/errand/a2a"],
  ])("behind a proxy, with %j, gives %s", async ([options, url]) => {
    const server = await startWire(options);
    const { json } = await plainRequest(server.url + CARD, forwarded);
    expect(new Set([json.url, ...json.supportedInterfaces.map((one) => one.url)])).toEqual(new Set([url]));
  });

  test("is not made from a Host that names no host", async () => {
    const { url } = await startWire();
    expect((await plainRequest(url + CARD, { host: "example.com/path?" })).status).toBe(400);
  });

  test("is public to any origin at each of its paths, and for a version that is not served", async () => {
    const { url } = await startWire();
    for (const path of [CARD, `/a2a${CARD}`, "/.well-known/agent.json", "/.well-known/jwks.json"]) {
      const response = await fetch(url + path, { headers: { "a2a-version": "7.0" } });
      expect([response.status, response.headers.get("access-control-allow-origin")]).toEqual([200, "*"]);
      expect((await fetch(url + path, { method: "OPTIONS" })).status).toBe(204);
    }
  });

  test("is validated by its tag, and by its date only where there is no tag", async () => {
    const { url } = await startWire();
    const { headers } = await fetch(url + CARD);
    expect(headers.get("cache-control")).toMatch(/max-age=\d+/);
    expect(headers.get("vary")).toBe("A2A-Version");
    const [tag, date] = [headers.get("etag"), headers.get("last-modified")];
    const status = async (headers) => (await fetch(url + CARD, { headers })).status;
    expect(await status({ "if-none-match": `"other", ${tag}` })).toBe(304);
    expect(await status({ "if-none-match": tag.replace("W/", "") })).toBe(304);
    expect(await status({ "if-modified-since": date })).toBe(304);
    expect(await status({ "if-modified-since": date, "if-none-match": '"other"' })).toBe(200);
    expect(await status({ "if-modified-since": new Date(0).toUTCString() })).toBe(200);
    expect(await status({ "if-none-match": tag, "a2a-version": "1.0" })).toBe(200);
  });

  test("is extended with hidden skills in both versions", async () => {
    const server = await startWire();
    for (const method of ["GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"]) {
      expect((await server.call(method, undefined)).skills.map(({ id }) => id)).toContain("secret");
    }
  });
});

describe("the API", () => {
  test("takes an admin key, except where any key will do", async () => {
    const server = await startWire();
    const { key } = await server.newKey("caller");
    const statuses = (path: string) =>
      Promise.all(["wrong", key, ADMIN_KEY].map(async (one) => (await server.api("GET", path, undefined, one)).status));
    expect(await statuses("/keys")).toEqual([401, 403, 200]);
    expect(await statuses("/%6beys/")).toEqual([401, 403, 200]);
    expect(await statuses("/me")).toEqual([401, 200, 200]);
    expect(await statuses("/openapi.json")).toEqual([401, 200, 200]);
  });

  test("names the field at fault", async () => {
    const response = await (await startWire()).api("POST", "/keys", { name: 5 });
    expect((await response.json()).error).toMatchObject({
      code: 400,
      status: "INVALID_ARGUMENT",
      details: [{ reason: "INVALID_PARAMS" }, { fieldViolations: [{ field: "name" }] }],
    });
  });

  test("describes its own routes, and no others", async () => {
    const server = await startWire();
    const { openapi, servers, paths } = await (await server.api("GET", "/openapi.json")).json();
    expect([openapi, servers]).toEqual(["3.1.0", [{ url: server.url }]]);
    expect(Object.keys(paths).filter((path) => !path.startsWith("/api/v1/"))).toEqual([]);
    const create = paths["/api/v1/keys"].post;
    expect(create.requestBody.content["application/json"].schema.required).toContain("name");
    expect(create.description).toBe("Takes an admin key, or one made with --deploys.");
    expect([paths["/api/v1/settings"].get.description, paths["/api/v1/me"].get.description]).toEqual([
      "Takes an admin key.",
      "Takes any key.",
    ]);
  });
});

test("an unknown route and a broken URL are answered in JSON", async () => {
  const { url } = await startWire();
  expect(await plainRequest(`${url}/nowhere`)).toMatchObject({ status: 404, json: { error: { status: "NOT_FOUND" } } });
  expect(await plainRequest(`${url}/a2a/%zz`, {}, "{}")).toMatchObject({ status: 400, json: { error: { code: 400 } } });
});

test("health and readiness take no key", async () => {
  const { url } = await startWire();
  for (const path of ["/healthz", "/readyz"]) {
    expect(await plainRequest(url + path)).toEqual({ status: 200, json: { status: "ok" } });
  }
});

test("a port in use is named, with the way out", async () => {
  const port = Number(new URL((await startWire()).url).port);
  const second = await createApp({ db: ":memory:", port, logLevel: "silent", env: {} });
  await expect(second.listen()).rejects.toThrow(new RegExp(`port ${port} .* in use.*--port`));
  await second.close();
});

test("servers that have closed leave nothing on the promises of their process", async () => {
  const marksAfterServer = async () => {
    const server = await startErrand({ skills: { it: (_, ctx) => ctx.step("one", () => "done") } });
    await server.send("go", { skill: "it" });
    await server.close();
    return Object.getOwnPropertySymbols(Promise.resolve()).length;
  };
  const before = await marksAfterServer();
  expect(await marksAfterServer()).toBeLessThanOrEqual(before);
});
