import { request } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { makeKey, readApi, startEndpoint, statusText } from "../../support/models.js";
import { ADMIN_KEY, folder, replyOf, say, startErrand } from "../../support/server.js";
import { textOfFolder } from "../erasure/places.js";
import { atIssuer, linkOf, ownerAt, startGuardedCrm } from "./guarded-crm.js";

async function start(options = {}, server = {}) {
  const site = await startGuardedCrm();
  const errand = await startErrand({ ...site.settings(server), ...options });
  const owner = async (name: string) => ownerAt(errand, (await makeKey(errand, { name })).key);
  return { ...site, errand, owner, ada: await owner("ada") };
}

async function connected(...args: Parameters<typeof start>) {
  const site = await start(...args);
  await site.ada.agree(await site.ada.send("whoami"), "ada");
  return site;
}

const count = ({ requests }, path: string) => requests.filter((each) => each === path).length;
const warningsOf = async (errand, { id }) => JSON.stringify(await readApi(errand, `/tasks/${id}/timeline`));

test("all of an owner's tasks go on by themselves once they agree, and each owner has their own connection", async () => {
  const { ada, owner, issuer, provider, url } = await start();
  const bob = await owner("bob");
  const [first, second, his] = [await ada.send("whoami"), await ada.send("whoami"), await bob.send("whoami")];
  expect(statusText(first)).toContain(linkOf(first).url);
  expect(provider.requests).toEqual([]);

  const address = await ada.start(first);
  expect(Object.fromEntries(new URL(address).searchParams)).toMatchObject({
    resource: url,
    scope: "crm:read offline_access",
    code_challenge_method: "S256",
  });
  await ada.finish(await atIssuer(address, "ada"));
  expect([await ada.next(first), await ada.next(second)].map(replyOf)).toEqual(["whoami as ada", "whoami as ada"]);
  expect((await bob.get(his)).status.state).toBe("TASK_STATE_AUTH_REQUIRED");

  expect(replyOf(await bob.agree(his, "bob"))).toBe("whoami as bob");
  expect(provider.requests.at(-1).body.tools[0].function.description).toBe("For bob, with ********");
  expect(replyOf(await ada.send("whoami", { contextId: first.contextId }))).toBe("whoami as ada");
  expect(provider.requests.at(-1).body.messages.filter(({ role }) => role === "tool")).toHaveLength(2);
  expect(count(issuer, "/reg")).toBe(1);
});

test("neither the link nor the issuer's address gives the sender the access of whoever it is passed to", async () => {
  const { ada, owner, issuer, errand } = await start();
  const task = await ada.send("whoami");
  const route = `/connection-links/${linkOf(task).link}`;
  for (const other of [await owner("bob"), ownerAt(errand, ADMIN_KEY)]) {
    const tries = [other.api("GET", route), other.api("POST", `${route}/start`), other.api("POST", `${route}/refuse`)];
    expect((await Promise.all(tries)).map(({ status }) => status)).toEqual([403, 403, 403]);
    const page = await atIssuer(await ada.start(task), "bob");
    expect(page.origin + page.pathname).toBe(`${errand.url}/console/connect`);
    expect(await other.finish(page)).toMatchObject({
      status: 403,
      error: { message: expect.stringContaining("someone else") },
    });
    expect((await ada.finish(page)).status).toBe(409);
    expect(await other.connections()).toEqual([]);
  }
  expect([issuer.issued, await ada.connections()]).toEqual([[], []]);
  expect(replyOf(await ada.agree(task, "ada"))).toBe("whoami as ada");
  const used = await fetch(linkOf(task).url);
  expect([used.status, await used.text()]).toEqual([404, expect.stringContaining("has been used")]);
});

test("an app vouches for its user on the page that the operator has named", async () => {
  const { errand } = await start({ connectPages: { shop: "https://shop.example/connect?from=errand" } });
  const { key } = await makeKey(errand, { name: "shop", actsForUsers: true });
  const [ann, bob, app] = ["ann", "bob", undefined].map((user) => ownerAt(errand, key, user));
  const task = await ann.send("whoami");
  const { url, link } = linkOf(task);
  const page = `https://shop.example/connect?from=errand&link=${link}`;
  expect((await fetch(url, { redirect: "manual" })).headers.get("location")).toBe(page);
  for (const other of [bob, app]) {
    const back = await atIssuer(await ann.start(task), "bob");
    expect([back.href.startsWith(page), (await other.finish(back)).status]).toEqual([true, 403]);
  }
  expect(replyOf(await ann.agree(task, "ann"))).toBe("whoami as ann");
  linkOf(await bob.send("whoami"));

  const pageless = ownerAt(errand, (await makeKey(errand, { name: "kiosk", actsForUsers: true })).key, "ann");
  expect(await (await fetch(linkOf(await pageless.send("whoami")).url)).text()).toContain("connectPages.kiosk");
});

test("an answer is taken only with its state, at its server's address and from its issuer", async () => {
  const { ada, errand, issuer } = await start();
  const task = await ada.send("whoami");
  const state = new URL(await ada.start(task)).searchParams.get("state");
  const arrive = (path: string, query: object) =>
    fetch(`${errand.url}/connected/${path}?${new URLSearchParams({ state, code: "c", ...query })}`, {
      redirect: "manual",
    });
  const refused = [
    await arrive("a/crm", { state: `${state}x` }),
    await arrive("a/erp", {}),
    await arrive("a/crm", { state: "" }),
  ];
  expect(refused.map(({ status }) => status)).toEqual([409, 409, 400]);
  const page = new URL((await arrive("a/crm", { iss: "http://127.0.0.1/other" })).headers.get("location"));
  expect((await ada.finish(page)).error.message).toMatch(/issuer mismatch/i);
  expect(count(issuer, "/token")).toBe(0);
});

test("without publicUrl, a request's Host does not choose where a code is sent", async () => {
  const { errand } = await start();
  const headers = {
    host: "elsewhere.example",
    authorization: `Bearer ${ADMIN_KEY}`,
    "content-type": "application/json",
  };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "SendMessage", params: say("whoami") });
  const response = await new Promise((resolve) =>
    request(`${errand.url}/a2a/a`, { method: "POST", headers }, resolve).end(body),
  );
  const { task } = (await json(response)).result;
  expect(task.metadata.unavailableTools).toEqual(["crm"]);
  expect(await warningsOf(errand, task)).toContain("needs publicUrl");
});

test("calls that lack a token or a scope are not counted, and are made once after the consent", async () => {
  const { ada, crm } = await start();
  crm.listsOpenly = true;
  const task = await ada.send("whoami whoami write");
  expect(task.metadata.toolsCalled).toEqual([]);
  const wider = await ada.agree(task, "ada");
  expect(wider.metadata.toolsCalled).toEqual(["crm_whoami", "crm_whoami"]);
  const done = await ada.agree(wider, "ada");
  expect(replyOf(done)).toBe("whoami as ada | whoami as ada | write as ada");
  expect(done.metadata.toolsCalled).toEqual(["crm_whoami", "crm_whoami", "crm_write"]);
  expect(crm.calls).toEqual(["whoami as ada", "whoami as ada", "write as ada"]);
  expect(await ada.connections()).toMatchObject([{ scopes: ["crm:read", "offline_access", "crm:write"] }]);
});

test("a refusal at the issuer, on the page or in a message lets the turn go on without the server", async () => {
  const { ada, crm } = await start();
  const ways = [
    async (task) => ada.finish(await atIssuer(await ada.start(task))),
    (task) => ada.api("POST", `/connection-links/${linkOf(task).link}/refuse`),
    (task) => ada.send("No.", { taskId: task.id }),
  ];
  for (const refuse of ways) {
    const task = await ada.send("whoami");
    await refuse(task);
    const done = await ada.next(task);
    expect(replyOf(done)).toMatch(/^No tools\. .*did not allow/);
    expect(done.metadata.unavailableTools).toEqual(["crm"]);
  }
  crm.listsOpenly = true;
  const task = await ada.send("whoami");
  const done = await ada.send("no", { taskId: task.id });
  expect([replyOf(done), done.metadata.toolsCalled]).toEqual([expect.stringContaining("The call was not made"), []]);
});

test("any other message gets the same link, and a visit that is under way stays good", async () => {
  const { ada } = await start();
  const task = await ada.send("whoami");
  const address = await ada.start(task);
  const again = await ada.send("done", { taskId: task.id });
  expect(linkOf(again)).toEqual(linkOf(task));
  await ada.finish(await atIssuer(address, "ada"));
  expect(replyOf(await ada.next(again))).toBe("whoami as ada");
});

test("a waiting turn makes way for the next in its conversation, and a calling agent passes the link on", async () => {
  const { settings } = await startGuardedCrm();
  const { providers, agents } = settings();
  const front = { kind: "llm", tools: { desk: { agent: "a" } } };
  const errand = await startErrand({ providers, agents: { ...agents, front } });
  const [direct, ada] = [ownerAt(errand, ADMIN_KEY), ownerAt(errand, ADMIN_KEY, undefined, "front")];
  const first = await direct.send("whoami");
  const second = await direct.send("whoami", { contextId: first.contextId });
  expect(replyOf(await ada.agree(await ada.send("desk"), "ada"))).toBe("whoami as ada");
  expect([await direct.next(first), await direct.next(second)].map(replyOf)).toEqual([
    "whoami as ada",
    "whoami as ada",
  ]);
});

test("a link that expires is deleted and fails its task, whose retry has a link that works", async () => {
  const db = join(folder(), "errand.db");
  const { settings } = await startGuardedCrm();
  const errand = await startErrand({ ...settings(), db, tasks: { inputTimeout: "300ms" } });
  const ada = ownerAt(errand, ADMIN_KEY);
  const task = await ada.send("whoami");
  await expect.poll(async () => (await ada.get(task)).status.state).toBe("TASK_STATE_FAILED");
  expect(statusText(await ada.get(task))).toContain("has expired");
  await expect.poll(() => errand.host.db.all("SELECT id FROM oauth_links")).toEqual([]);
  await errand.close();

  const later = await startErrand({ ...settings(), db });
  const retry = await (await later.api("POST", `/tasks/${task.id}/retry`)).json();
  const back = ownerAt(later, ADMIN_KEY);
  await expect.poll(async () => (await back.get(retry)).status.state).toBe("TASK_STATE_AUTH_REQUIRED");
  expect(replyOf(await back.agree(await back.get(retry), "ada"))).toBe("whoami as ada");
});

test("the retry of a task that was canceled as it waited goes on by the same link", async () => {
  const { ada, errand } = await start();
  const task = await ada.send("whoami");
  await errand.api("POST", `/tasks/${task.id}/cancel`);
  const retry = await (await errand.api("POST", `/tasks/${task.id}/retry`)).json();
  await expect.poll(async () => (await ada.get(retry)).status.state).toBe("TASK_STATE_AUTH_REQUIRED");
  expect(replyOf(await ada.agree(await ada.get(retry), "ada"))).toBe("whoami as ada");
});

test("a token is renewed once for many tasks, an outage keeps the grant, and a revoked grant asks again", async () => {
  const { ada, issuer } = await connected();
  const latest = () => issuer.issued.at(-1).access_token;
  await issuer.revoke(latest());
  const tasks = await Promise.all([1, 2, 3, 4, 5].map(() => ada.send("whoami")));
  expect([tasks.map(replyOf), issuer.issued.length]).toEqual([Array(5).fill("whoami as ada"), 2]);

  await issuer.revoke(latest());
  issuer.state = "down";
  expect(replyOf(await ada.send("whoami"))).toMatch(/could not be renewed/);
  issuer.state = "up";
  expect(replyOf(await ada.send("whoami"))).toBe("whoami as ada");

  await issuer.revokeGrant(latest());
  const task = await ada.send("whoami");
  expect(await ada.connections()).toEqual([]);
  expect(replyOf(await ada.agree(task, "ada"))).toBe("whoami as ada");
});

test("a server that refuses every token does not keep the user agreeing for ever", async () => {
  const { ada, crm } = await start();
  crm.refusesAll = true;
  let task = await ada.send("whoami");
  for (let round = 0; round < 3; round++) task = await ada.agree(task, "ada");
  expect(replyOf(task)).toContain("does not take the access");
});

test("a wait and a connection outlast a restart, no token is stored or shown, and another URL gets none", async () => {
  const { settings, issuer, provider, url, requests } = await startGuardedCrm();
  const dir = folder();
  const db = join(dir, "errand.db");
  const first = await startErrand({ ...settings(), db });
  const task = await ownerAt(first, ADMIN_KEY).send("echo fail");
  const address = await ownerAt(first, ADMIN_KEY).start(task);
  await first.close();

  const second = await startErrand({ ...settings(), db });
  const ada = ownerAt(second, ADMIN_KEY);
  await ada.finish(await atIssuer(address, "ada", second.url));
  expect(replyOf(await ada.next(task))).toMatch(/^You sent \*{8} \| .*No luck with \*{8}/);
  await second.close();
  const everything = textOfFolder(dir) + JSON.stringify(provider.requests.map(({ body }) => body));
  const [{ access_token, refresh_token }] = issuer.issued;
  expect([everything.includes(access_token), everything.includes(refresh_token)]).toEqual([false, false]);

  linkOf(await ownerAt(await startErrand({ ...settings({ url: `${url}2` }), db }), ADMIN_KEY).send("whoami"));
  const sent = requests.filter((each) => each.url === "/mcp2").map(({ headers }) => headers.authorization);
  expect(new Set(sent)).toEqual(new Set([undefined]));
});

test("an owner sees and removes their connections, and an erasure removes them and their links", async () => {
  const { ada, owner, issuer, errand, url } = await connected();
  const bob = await owner("bob");
  const [connection] = await ada.connections();
  expect(connection).toMatchObject({ agent: "a", server: "crm", url, issuer: issuer.url });
  expect((await bob.api("DELETE", `/connections/${connection.id}`)).status).toBe(404);
  expect((await ada.api("DELETE", `/connections/${connection.id}`)).status).toBe(204);
  expect(await issuer.inspect(issuer.issued[0].access_token)).toBeUndefined();
  expect((await readApi(errand, "/audit?action=connection")).records).toMatchObject([
    { action: "connection.delete", actor: { name: "ada" }, target: { id: connection.id } },
    { action: "connection.create", actor: { name: "ada" }, details: { agent: "a", server: "crm" } },
  ]);

  await ada.agree(await ada.send("whoami"), "ada");
  await bob.agree(await bob.send("whoami"), "bob");
  const { url: link } = linkOf(await ada.send("write"));
  await (await errand.host.erasure.eraser()).deleteRest(await errand.host.access.owners.idsOf("ada"));
  expect([await ada.connections(), (await bob.connections()).length, (await fetch(link)).status]).toEqual([[], 1, 404]);
});

test("a deployment's own client is used and never shown, and another agent at the same server asks for itself", async () => {
  const { errand, issuer, url } = await start({ outbound: { allow: ["127.0.0.1/32"] } });
  await ownerAt(errand, ADMIN_KEY).agree(await errand.agent("a").send("whoami"), "ada");
  const deploy = async (oauth: object) => {
    const body = { external_ref: "r", agent: { name: "R" }, channels: [{ type: "a2a" }] };
    const mcp_connections = [{ name: "crm", endpoint: url, oauth }];
    return (await errand.api("POST", "/developer/deployments", { ...body, mcp_connections })).json();
  };
  const { deployment } = await deploy({ issuer: issuer.url, ...issuer.signIn });
  const shown = deployment.mcp_connections[0].oauth;
  expect(shown.clientSecret).toBe("********");
  expect((await deploy({ ...shown, issuer: "http://127.0.0.1/other" })).error.message).toContain("none is stored");
  expect((await deploy({ ...shown, issuer: undefined })).error.message).toContain("needs its issuer");
  await deploy(shown);

  issuer.allowRedirect(`${errand.url}/connected/${deployment.agent.id}/crm`);
  const ada = ownerAt(errand, ADMIN_KEY, undefined, deployment.agent.id);
  expect(replyOf(await ada.agree(await ada.send("whoami"), "ada"))).toBe("whoami as ada");
  expect(count(issuer, "/reg")).toBe(1);
});

test("a server with an Authorization header, or one whose metadata cannot be trusted, is only unavailable", async () => {
  const { settings, crm, url, issuer } = await startGuardedCrm();
  const { providers, agents } = settings();
  const fixed = settings({ headers: { authorization: "Bearer a-key-that-has-expired" } }).agents.a;
  const pinned = settings({ oauth: { issuer: `${issuer.url}/other`, ...issuer.signIn } }).agents.a;
  const errand = await startErrand({ providers, agents: { ...agents, fixed, pinned } });
  async function without(agent: string) {
    const task = await errand.agent(agent).send("whoami");
    expect([task.status.state, task.metadata.unavailableTools]).toEqual(["TASK_STATE_COMPLETED", ["crm"]]);
    return warningsOf(errand, task);
  }
  await without("fixed");
  expect(await without("pinned")).toContain("and not oauth.issuer");
  crm.metadata = { resource: `${url}-of-another` };
  expect(await without("a")).toContain("not its address");
  expect(issuer.requests).toEqual([]);
});

test("an address that a deployment's server names goes through the outbound guard", async () => {
  const { errand, crm, url } = await start({ outbound: { allow: ["127.0.0.1/32"] } });
  const inner = await startEndpoint(() => ({}), "127.0.0.2");
  const response = await errand.api("POST", "/developer/deployments", {
    ...{ external_ref: "r", agent: { name: "R" }, channels: [{ type: "a2a" }] },
    mcp_connections: [{ name: "crm", endpoint: url }],
  });
  const agent = errand.agent((await response.json()).deployment.agent.id);
  for (const change of [{ metadata: { authorization_servers: [inner.url] } }, { metadataUrl: inner.url }]) {
    Object.assign(crm, change);
    expect(await warningsOf(errand, await agent.send("whoami"))).toContain("outbound.allow does not cover");
  }
  expect(inner.requests).toEqual([]);
});
