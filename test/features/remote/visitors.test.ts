import { expect, test } from "vitest";
import { scriptedAgent } from "../../support/remote.js";
import { market } from "./market.js";

const visit = async (url: string, path: string, init?: RequestInit) => {
  const response = await fetch(`${url}/api/v1${path}`, init);
  return { code: response.status, ...(await response.json()) };
};

test("a market is not public unless it is told to be", async () => {
  const { errand } = await market();
  for (const path of ["/listings", "/listings/any"]) expect((await visit(errand.url, path)).code).toBe(401);
});

test("a visitor of a public market reads what any buyer could call, and can do nothing else", async () => {
  const { errand, admin, seller, buyer, list } = await market({ market: { public: true } });
  const remote = await scriptedAgent(() => ({ message: { parts: [{ text: "ok" }] } }), {
    defaultInputModes: ["application/pdf"],
    skills: [{ id: "read", name: "Read", description: "Reads", tags: [] }],
  });
  const { url } = remote;
  const id = await list({ url, authentication: { apiKey: "remote-secret" } });
  const unlisted = [(await seller("POST", "", { url })).id, await list({ url, requiresRole: "staff" })];
  unlisted.push(await list({ url }), await list({ url }));
  await admin("POST", `/${unlisted[2]}/suspend`, { reason: "Private" });
  await errand.api("PATCH", `/agents/${unlisted[3]}`, { enabled: false });

  const [found, shown] = [await visit(errand.url, "/listings"), await visit(errand.url, `/listings/${id}`)];
  expect(found.listings).toMatchObject([
    {
      id,
      skills: [{ inputModes: ["application/pdf"], outputModes: null }],
      stats: { successRate: null, latencyMs: null },
    },
  ]);
  expect([found, shown]).toEqual([await buyer("GET", ""), await buyer("GET", `/${id}`)]);
  expect(JSON.stringify([found, shown])).not.toMatch(new RegExp(`${new URL(url).host}|remote-secret|seller|review`));
  for (const other of unlisted) expect((await visit(errand.url, `/listings/${other}`)).code).toBe(404);
  for (const query of ["only=mine", "only=awaitingReview", "status=pending"]) {
    expect((await visit(errand.url, `/listings?${query}`)).totalSize).toBe(0);
  }

  const { paths } = await (await errand.api("GET", "/openapi.json")).json();
  const open: string[] = [];
  for (const [path, methods] of Object.entries(paths)) {
    for (const method of Object.keys(methods).map((name) => name.toUpperCase())) {
      const { status } = await fetch(errand.url + path.replace(/\{\w+\}/g, id), { method });
      if (status !== 401) open.push(`${method} ${path}`);
    }
  }
  expect(open).toEqual(["GET /api/v1/listings", "GET /api/v1/listings/{id}"]);
  await expect(errand.agent(id, null).send("hi")).rejects.toThrow(/key is required/);
  expect((await visit(errand.url, "/listings", { headers: { authorization: "Bearer wrong" } })).code).toBe(401);

  await errand.api("PATCH", "/settings", { a2aEnabled: false });
  expect((await visit(errand.url, "/listings")).code).toBe(404);
});

test("visitors share a rate limit, which costs those who sign in nothing", async () => {
  const { errand, buyer } = await market({ market: { public: true }, rateLimit: 1 });
  const codes = [await visit(errand.url, "/listings"), await visit(errand.url, "/listings"), await buyer("GET", "")];
  expect(codes.map(({ code }) => code)).toEqual([200, 429, 200]);
});
