import { once } from "node:events";
import { get } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { verifyAgentCardSignature } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";
import canonicalize from "canonicalize";
import { createLocalJWKSet, flattenedVerify } from "jose";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { ADMIN_KEY, collect, folder, replyOf, say, startErrand } from "../support/server.js";

const CARD = "/.well-known/agent-card.json";
const JWKS = "/.well-known/jwks.json";
const V1 = { "a2a-version": "1.0" };

const skills = {
  order: { description: "Bestellt Äpfel 🍏", data: z.object({ count: z.int() }), run: () => "ordered" },
  audit: { description: "For staff", hidden: true, run: () => "audited" },
  active: { description: "Names the active extensions", run: (task) => task.extensions.join(" ") || "none" },
};

/** Through node:http, since fetch will not set Host. */
async function read(url: string, headers = {}) {
  const [response] = await once(get(url, { headers }), "response");
  const body = response.statusCode === 200 ? await json(response) : response.resume() && undefined;
  return { status: response.statusCode, headers: response.headers, body };
}

const keyOf = (jwks) => async (kid: string) => jwks.keys.find((key) => key.kid === kid);

/** §8.4.3 to the letter, with no SDK. */
function verifyPlainly({ signatures, ...card }, jwks) {
  const payload = Buffer.from(canonicalize(card)).toString("base64url");
  return Promise.any(signatures.map((jws) => flattenedVerify({ ...jws, payload }, createLocalJWKSet(jwks))));
}

// The SDK prints each signature that does not fit.
beforeAll(() => void vi.spyOn(console, "debug").mockImplementation(() => {}));

describe("addresses", () => {
  const forwarded = { host: "inner.test:81", "x-forwarded-host": "outer.test", "x-forwarded-proto": "https" };

  test.each([
    [{}, "http://inner.test:81"],
    [{ trustProxy: true }, "https://outer.test"],
    [{ trustProxy: true, publicUrl: "https://public.test/agents/" }, "https://public.test/agents"],
  ])("behind a proxy, with %j, they start with %s", async (options, base) => {
    const errand = await startErrand({ skills, ...options });
    const { body } = await read(errand.url + CARD, forwarded);
    expect(new Set([body.url, ...body.supportedInterfaces.map(({ url }) => url)])).toEqual(new Set([`${base}/a2a`]));
  });

  test("the card with no version serves clients of both, and caches are told that it varies", async () => {
    const errand = await startErrand({ skills });
    const [both, v1] = await Promise.all([read(errand.url + CARD), read(errand.url + CARD, V1)]);
    expect(both.body).toMatchObject({
      protocolVersion: expect.stringMatching(/^0\.3/),
      url: `${errand.url}/a2a`,
      preferredTransport: "JSONRPC",
      supportedInterfaces: v1.body.supportedInterfaces,
      securitySchemes: { bearer: { type: "http", httpAuthSecurityScheme: { scheme: "Bearer" } } },
    });
    expect(v1.body).not.toHaveProperty("protocolVersion");
    expect(both.headers.vary).toMatch(/a2a-version/i);
    expect(both.headers.etag).not.toBe(v1.headers.etag);
  });
});

test("a v0.3 card declares the history of states, which a caller can read after the task's end", async () => {
  const errand = await startErrand({ skills: { ask: async (_task, ctx) => (await ctx.ask("Sure?")).text } });
  const [both, v1] = await Promise.all([read(errand.url + CARD), read(errand.url + CARD, V1)]);
  expect(both.body.capabilities.stateTransitionHistory).toBe(true);
  expect(v1.body.capabilities).not.toHaveProperty("stateTransitionHistory");
  const { id } = await errand.send("Go", { skill: "ask" });
  await errand.send("yes", { taskId: id });
  const events = await collect(errand.stream("tasks/resubscribe", { id }, { headers: { "last-event-id": "1" } }));
  expect(events.flatMap(({ status }) => status?.state ?? [])).toEqual([
    "working",
    "input-required",
    "working",
    "completed",
  ]);
});

describe("caching", () => {
  test("a card that has not changed is answered with 304, and one that has is sent again", async () => {
    const errand = await startErrand({ skills });
    const { headers } = await read(errand.url + CARD);
    expect(headers["cache-control"]).toMatch(/max-age=\d+/);
    expect((await read(errand.url + CARD, { "if-none-match": headers.etag })).status).toBe(304);
    expect((await read(errand.url + CARD, { "if-modified-since": headers["last-modified"] })).status).toBe(304);

    const { registry } = errand.host;
    registry.set({ ...registry.find("host").agent, description: "Changed" });
    expect((await read(errand.url + CARD, { "if-none-match": headers.etag })).body.description).toBe("Changed");
  });
});

describe("skills", () => {
  test("only the extended card, which takes a key, shows a hidden skill", async () => {
    const errand = await startErrand({ skills });
    const ids = (card) => card.skills.map(({ id }) => id);
    expect(ids((await read(errand.url + CARD)).body)).not.toContain("audit");
    expect(ids(await errand.call("GetExtendedAgentCard", {}))).toEqual(expect.arrayContaining(["audit", "order"]));
    expect(ids(await errand.call("agent/getAuthenticatedExtendedCard", {}))).toContain("audit");
    expect((await errand.agent(undefined, null).post("GetExtendedAgentCard", {})).status).toBe(401);
  });

  test("the card has the JSON Schema of a skill's data, and the price without the payee", async () => {
    const errand = await startErrand({ skills, pricing: { model: "per_call", amount: "0.05" } });
    const { body } = await read(errand.url + CARD, V1);
    const schemas = body.capabilities.extensions.find(({ uri }) => uri === "urn:errand:data-schemas:v1");
    expect(schemas.params.skills.order).toMatchObject({ type: "object", required: ["count"] });
    expect(body["x-homie-pricing"]).toEqual({ model: "per_call", amount: "0.05", currency: "USDh" });
  });
});

describe("signatures", () => {
  test.each([
    [CARD, {}],
    [CARD, V1],
    ["/.well-known/agent.json", {}],
  ])("%s with %j verifies, and fails once a security scheme is altered", async (path, headers) => {
    const errand = await startErrand({ skills });
    const [{ body: card }, { body: jwks }] = await Promise.all([
      read(errand.url + path, headers),
      read(errand.url + JWKS),
    ]);
    const verifyBySdk = verifyAgentCardSignature(keyOf(jwks));
    await verifyBySdk(card);
    expect((await verifyPlainly(card, jwks)).protectedHeader).toMatchObject({ alg: "ES256", jku: errand.url + JWKS });

    card.securitySchemes.apiKey.apiKeySecurityScheme.location = "query";
    await expect(verifyBySdk(card)).rejects.toThrow("No valid signatures");
    await expect(verifyPlainly(card, jwks)).rejects.toThrow();
  });

  test("the official client verifies the card that it resolved, and the extended one", async () => {
    const errand = await startErrand({ skills });
    const verify = vi.fn(verifyAgentCardSignature(keyOf((await read(errand.url + JWKS)).body)));
    const client = await new ClientFactory().createFromUrl(errand.url);
    const card = await client.getAgentCard({ serviceParameters: { authorization: `Bearer ${ADMIN_KEY}` } }, verify);
    expect(card.skills.map(({ id }) => id)).toContain("audit");
    expect(verify).toHaveResolved();
  });

  test("the key lasts across a restart, differs between servers, and is published without its private part", async () => {
    const keysAt = async (db: string) => {
      const errand = await startErrand({ db, secret: undefined });
      const { body } = await read(errand.url + JWKS);
      await errand.close();
      return body.keys;
    };
    const db = join(folder(), "errand.db");
    const keys = await keysAt(db);
    expect(Object.keys(keys[0]).sort()).toEqual(["alg", "crv", "kid", "kty", "use", "x", "y"]);
    expect(await keysAt(db)).toEqual(keys);
    expect(await keysAt(join(folder(), "errand.db"))).not.toEqual(keys);
  });

  test("a card asked for under another host name does not verify against this one's keys", async () => {
    const errand = await startErrand({ skills });
    const { body: card } = await read(errand.url + CARD, { host: "elsewhere.test" });
    expect(card.url).toBe("http://elsewhere.test/a2a");
    await expect(verifyPlainly(card, (await read(errand.url + JWKS)).body)).rejects.toThrow();
  });
});

describe("extensions", () => {
  const [GEO, TERMS] = ["https://example.com/geo/v1", "https://example.com/terms/v1"];
  const message = () => say("", { skill: "active" });

  test("a header activates the declared ones, which the skill sees and the reply names", async () => {
    const errand = await startErrand({ skills, extensions: [{ uri: GEO, params: { unit: "km" } }] });
    expect((await read(errand.url + CARD)).body.capabilities.extensions).toContainEqual({
      uri: GEO,
      params: { unit: "km" },
    });
    const response = await errand.post("SendMessage", message(), { headers: { "a2a-extensions": `${TERMS}, ${GEO}` } });
    expect(response.headers.get("a2a-extensions")).toBe(GEO);
    expect(replyOf((await response.json()).result.task)).toBe(GEO);
    expect(replyOf(await errand.send("", { skill: "active" }))).toBe("none");
  });

  test("a message without a required one is refused, and names it", async () => {
    const errand = await startErrand({ skills, extensions: [{ uri: TERMS, required: true }] });
    const refusal = { code: -32008, message: expect.stringContaining(TERMS) };
    await expect(errand.call("SendMessage", message())).rejects.toMatchObject(refusal);
    const { task } = await errand.call("SendMessage", message(), { headers: { "x-a2a-extensions": TERMS } });
    expect(replyOf(task)).toBe(TERMS);
  });
});
