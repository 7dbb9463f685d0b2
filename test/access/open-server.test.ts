import { once } from "node:events";
import { existsSync, readFileSync, renameSync, statSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createErrand } from "../../src/index.js";
import { collect, folder, say, startErrand } from "../support/server.js";

const startOpen = (options = {}) => startErrand({ apiKey: undefined, ...options });

/** By node:http, since fetch will not send another Host. */
async function statusOf(url: string, headers = {}) {
  const [response] = await once(request(url, { headers, agent: false }).end(), "response");
  response.resume();
  return response.statusCode;
}

describe("an open server", () => {
  test("takes any caller on this machine for its admin, even one with a placeholder for a key", async () => {
    const server = await startOpen();
    expect((await server.agent(undefined, null).send("hi")).status.state).toBe("TASK_STATE_COMPLETED");
    expect(await (await server.api("GET", "/me", undefined, "undefined")).json()).toMatchObject({
      admin: true,
      open: true,
    });
  });

  test.each([{ host: "0.0.0.0" }, { host: "::" }, { publicUrl: "https://agents.example.com" }, { trustProxy: true }])(
    "does not start with %j",
    (options) => expect(createErrand({ db: ":memory:", env: {}, ...options })).rejects.toThrow(/has no key yet/),
  );

  test("refuses forwarded requests and foreign pages, but shows them its card", async () => {
    const { url } = await startOpen();
    const foreign = [
      { host: "agents.example.com" },
      { host: "127.0.0.1.example.com" },
      { origin: "https://example.com" },
      { origin: "null" },
      { "x-forwarded-for": "203.0.113.7" },
      { forwarded: "for=203.0.113.7" },
    ];
    for (const path of ["/api/v1/keys", "/a2a/tasks"]) {
      expect(await statusOf(url + path, { origin: url })).toBe(200);
      for (const headers of foreign) expect(await statusOf(url + path, headers), JSON.stringify(headers)).toBe(403);
    }
    expect(await statusOf(`${url}/.well-known/agent-card.json`, { origin: "https://example.com" })).toBe(200);
  });

  test("is closed by its first key, which ends the streams that had none, and stays closed without it", async () => {
    const server = await startOpen({ skills: { wait: () => new Promise<void>(() => {}) } });
    const stream = server.agent(undefined, null).stream("SendStreamingMessage", say("", { skill: "wait" }));
    await stream.next();
    const { id, key } = await (await server.api("POST", "/keys", { name: "ops", admin: true })).json();
    await expect(collect(stream)).rejects.toThrow(/key/);
    expect((await server.api("DELETE", `/keys/${id}`, undefined, key)).status).toBe(200);
    expect(await statusOf(`${server.url}/api/v1/keys`)).toBe(401);
  });

  test("does not come back when a start lacks the ERRAND_API_KEY of an earlier one", async () => {
    const db = join(folder(), "errand.db");
    await (await startErrand({ db })).close();
    expect(await statusOf(`${(await startOpen({ db })).url}/api/v1/keys`)).toBe(401);
  });
});

describe("the secret", () => {
  const keysOf = async (options: object) => {
    const server = await startErrand({ secret: undefined, ...options });
    const jwks = await (await fetch(`${server.url}/.well-known/jwks.json`)).json();
    await server.close();
    return jwks.keys;
  };

  test("is made once, in a private file beside the database that git leaves out", async () => {
    const dir = join(folder(), ".errand");
    const db = join(dir, "errand.db");
    const first = await keysOf({ db });
    expect(statSync(`${db}.secret`).mode & 0o777).toBe(0o600);
    expect(readFileSync(join(dir, ".gitignore"), "utf8")).toBe("*\n");
    expect(await keysOf({ db })).toEqual(first);
    expect(await keysOf({ db: join(dir, "other.db") })).not.toEqual(first);
  });

  test("may move to ERRAND_SECRET, but one that is missing or different stops the start", async () => {
    const db = join(folder(), "errand.db");
    const first = await keysOf({ db });
    renameSync(`${db}.secret`, `${db}.moved`);
    await expect(keysOf({ db })).rejects.toThrow(/used with a secret, which is missing/);
    await expect(keysOf({ db, secret: "another" })).rejects.toThrow(/ERRAND_SECRET is not the secret/);
    expect(await keysOf({ db, env: { ERRAND_SECRET: readFileSync(`${db}.moved`, "utf8") } })).toEqual(first);
    expect(existsSync(`${db}.secret`)).toBe(false);
  });
});
