// A server with two issuers, a caller of each kind, and the things that an owner can have there.

import { randomUUID } from "node:crypto";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { expect } from "vitest";
import { sqliteFile } from "../../engine/contract/store.js";
import { shop } from "../../features/coding/shop.js";
import { atIssuer, linkOf, startGuardedCrm } from "../../features/llm/guarded-crm.js";
import { startIssuer } from "../../support/issuer.js";
import { LOOPBACK, startReceiver } from "../../support/receiver.js";
import { officialAgent } from "../../support/remote.js";
import { ADMIN_KEY, AT_ONCE, folder, say, startErrand } from "../../support/server.js";
import { createKey } from "../callers.js";

function refuseTheFailing({ path }, response) {
  response.setHeader("retry-after", "600");
  return path.endsWith("/failing") ? 500 : 204;
}

/** In all that an owner's tasks, files and webhooks say. */
export const CONTENT = "private-content";
/** In the names of an owner's keys, agents, listings and connections, which the audit log may hold. */
export const NAME = "private-name";

const SKILLS = {
  "recall.js": "export default async (_, ctx) => JSON.stringify(await ctx.history());",
  "ask.js": "export default async (task, ctx) => (await ctx.ask(task.text)).text;",
  "echo.js": "export default (task) => task.text;",
  "fail.js": "export default (task) => { throw new Error(task.text); };",
  "pay.js": `export default async (task, ctx) => {
    ctx.label({ about: task.text });
    await ctx.ask("May it be paid?", { from: "manager" });
    await ctx.ask(task.text);
  };`,
};

export interface Caller {
  headers: Record<string, string>;
  /** Its credential is missing or has ended. */
  unknown?: boolean;
  owner?: boolean;
  admin?: boolean;
  approver?: boolean;
  deploys?: boolean;
  /** The app whose user the owner is. */
  ownersApp?: boolean;
  /** Its key is for the coding agent alone. */
  coder?: boolean;
}

export const OWNERS = ["a token's subject", "an app's user", "a key that deploys", "a coding agent's key"] as const;

const bearer = (secret: string, user?: string) => ({
  authorization: `Bearer ${secret}`,
  ...(user && { "x-errand-user": user }),
});

/** Leaves a task whose skill the next server lacks. */
async function leavePausedTask(db: string) {
  const gone = { description: "Never ends", resumable: true, run: () => new Promise<never>(() => {}) };
  const earlier = await startErrand({ db, skills: { gone } });
  const { id } = await earlier.send(CONTENT, { skill: "gone", ...AT_ONCE });
  await earlier.close();
  return id;
}

export async function startSite(kind: (typeof OWNERS)[number]) {
  const [company, partner, receiver, remote, crm] = await Promise.all([
    ...[startIssuer(), startIssuer(), startReceiver(refuseTheFailing)],
    ...[officialAgent("1.0"), startGuardedCrm()],
  ]);
  const [db, dir] = [await sqliteFile(), folder(SKILLS)];
  const paused = await leavePausedTask(db);

  /** Of every instance of Fastify, so also of one that is built at its first request. */
  const routes = new Set<string>();
  const listen = ({ fastify }) =>
    fastify.addHook("onRoute", ({ method, url }) => {
      for (const one of [method].flat()) routes.add(`${one} ${url.replace(/(.)\/$/, "$1")}`);
    });
  subscribe("fastify.initialization", listen);
  const server = await startErrand({
    ...{ db, skills: dir, defaultSkill: "recall", grpcPort: 0, rateLimit: 0, outbound: LOOPBACK },
    env: { PATH: process.env.PATH },
    providers: { local: crm.provider.config },
    agents: {
      desk: { kind: "skills", dir, defaultSkill: "recall" },
      coder: shop([]).config,
      sales: { kind: "llm", mcpServers: { [NAME]: { url: crm.url } } },
    },
    connectPages: { shop: receiver.url },
    schedules: { yearly: { cron: "0 0 29 2 *", skill: "echo", text: "tick", whenBusy: "allow" } },
    auth: {
      issuers: {
        company: { ...company.settings, adminRole: "ops", signIn: company.signIn },
        partner: partner.settings,
      },
    },
  });
  const key = async (name: string, rights = {}, user?: string) =>
    bearer((await createKey(server, { name, ...rights })).key, user);
  const app = await key("shop", { actsForUsers: true });
  unsubscribe("fastify.initialization", listen);
  const token = async (subject: string, options = {}, issuer = company) => bearer(await issuer.token(subject, options));

  async function expiredKey(name: string, rights: object) {
    const headers = await key(name, rights);
    await server.host.revision.change((tx) => tx.run("UPDATE api_keys SET expires = 1 WHERE name = ?", [name]));
    return { headers, unknown: true };
  }

  const approver = { headers: await token("maria", { groups: ["manager"] }), approver: true };
  const common = {
    none: { headers: {}, unknown: true },
    "expired token": { headers: bearer(await company.sign({ sub: "ada", groups: ["ops"], exp: 1 })), unknown: true },
    "another owner": { headers: await token("bob") },
    "an approver": approver,
    "an admin": { headers: await token("root", { groups: ["ops"] }), admin: true },
  };
  const scenes = {
    "a token's subject": async () => ({
      ...common,
      // With the names of the roles that count at the company.
      "the same subject at another issuer": { headers: await token("ada", { groups: ["manager", "ops"] }, partner) },
      "an app's user of the same name": { headers: { ...app, "x-errand-user": "ada" } },
      owner: { headers: await token("ada"), owner: true },
    }),
    "an app's user": async () => ({
      "the app's other user": { headers: { ...app, "x-errand-user": "bob" } },
      "the same user of another app": { headers: await key("rival", { actsForUsers: true }, "ada") },
      "the app": { headers: app, ownersApp: true },
      owner: { headers: { ...app, "x-errand-user": "ada" }, owner: true },
    }),
    "a key that deploys": async () => ({
      "expired key": await expiredKey("old", { admin: true }),
      "another key that deploys": { headers: await key("rival", { deploys: true }), deploys: true },
      owner: { headers: await key("team", { deploys: true }), owner: true, deploys: true },
    }),
    "a coding agent's key": async () => ({
      ...common,
      "an app's user": { headers: { ...app, "x-errand-user": "bob" } },
      "another key for that agent": { headers: await key("rival", { agent: "coder" }), coder: true },
      owner: { headers: await key("editor", { agent: "coder" }), owner: true, coder: true },
    }),
  };
  const callers: Record<string, Caller> = await scenes[kind]();
  const { owner } = callers;
  const admin = { headers: bearer(ADMIN_KEY) };

  async function api({ headers }: Caller, method: string, path: string, body?: unknown) {
    const init = { method, headers: { ...headers, "content-type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(`${server.url}/api/v1${path}`, init);
    const json = await response.json();
    expect(response.ok, JSON.stringify(json)).toBe(true);
    return json;
  }
  const send = async ({ headers }: Caller, agent: string, text: string, options: object) =>
    (
      await server
        .agent(agent === "host" ? undefined : agent, null)
        .call("SendMessage", say(text, options), { headers })
    ).task;
  const own = (agent: string, skill: string, more = {}) => send(owner, agent, CONTENT, { skill, ...more });
  const me = await api(owner, "GET", "/me");
  const [maker, hook] = [owner.deploys ? owner : admin, `${receiver.url}/${CONTENT}`];
  for (const account of [me.name, "shop"])
    await api(admin, "POST", `/credits/accounts/${account}/grants`, { amount: "50" });

  /** Each makes something of the owner's, and gives its id. */
  const things = {
    ended: async (agent) => (await own(agent, "echo")).id,
    failed: async (agent) => (await own(agent, "fail")).id,
    context: async (agent) => (await own(agent, "echo")).contextId,
    /** It asks a manager. */
    approval: async (agent) => (await own(agent, "pay")).id,
    /** A manager has approved it, and it now asks its owner. */
    async waiting(agent) {
      const id = await things.approval(agent);
      await send(approver, agent, "yes", { taskId: id });
      const asks = async () => (await server.host.engine.tasks.view(undefined, id)).status.message?.parts[0].text;
      await expect.poll(asks, { interval: 2 }).toBe(CONTENT);
      return id;
    },
    /** Its webhook is "hook". */
    hooked: async (agent) =>
      (await own(agent, "ask", { configuration: { taskPushNotificationConfig: { id: "hook", url: hook } } })).id,
    paused: async () => paused,
    session: async () => (await own("coder", "open-session")).contextId,
    file: async () => (await api(owner, "POST", `/files?filename=${CONTENT}`, CONTENT)).url.split("/").at(-1),
    /** A task whose webhook has failed. */
    async failingHook() {
      const configuration = { taskPushNotificationConfig: { url: `${hook}/failing` } };
      const { id } = await own("host", "ask", { configuration });
      await expect
        .poll(async () => (await api(admin, "GET", `/webhooks?taskId=${id}`)).webhooks[0].lastError)
        .toMatch("500");
      return id;
    },
    webhook: async () => (await api(admin, "GET", `/webhooks?taskId=${await things.hooked("host")}`)).webhooks[0].id,
    async delivery() {
      const path = `/deliveries?state=delivered&taskId=${await things.hooked("host")}`;
      await expect.poll(async () => (await api(admin, "GET", path)).deliveries).not.toEqual([]);
      return (await api(admin, "GET", path)).deliveries[0].id;
    },
    listing: async () => (await api(owner, "POST", "/listings", { url: remote.url, name: NAME })).id,
    async suspendedListing() {
      return (await api(admin, "POST", `/listings/${await things.listing()}/suspend`)).id;
    },
    deployment: async () => (await api(maker, "POST", "/developer/deployments", deployment(NAME))).deployment.agent.id,
    key: async () =>
      (await api(maker, "POST", "/keys", { name: `${NAME}-${randomUUID()}`, agent: await things.deployment() })).id,
    /** Of a task that waits for the owner to connect an MCP server. */
    async link() {
      for (const { id } of (await api(owner, "GET", "/connections")).connections)
        await fetch(`${server.url}/api/v1/connections/${id}`, { method: "DELETE", headers: owner.headers });
      return linkOf(await send(owner, "sales", "whoami", {})).link;
    },
    /** The owner has agreed at the issuer, and has yet to hand in its `answer`. */
    async agreedLink() {
      const link = await things.link();
      const page = await atIssuer((await api(owner, "POST", `/connection-links/${link}/start`)).url, "ada");
      things.answer = async () => page.searchParams.get("answer");
      return link;
    },
    answer: async () => "",
    async connection() {
      await api(owner, "POST", `/connection-links/${await things.agreedLink()}/finish`, {
        answer: await things.answer(),
      });
      return (await api(owner, "GET", "/connections")).connections[0].id;
    },
    account: async () => me.name,
    ownerId: async () => me.id,
    remoteUrl: async () => remote.url,
    hookUrl: async () => hook,
    callbackToken: async () =>
      server.host.engine.callbackUrls
        .urlOf({ id: await things.waiting("host"), origin: {} }, "paid", "")
        .split("/")
        .at(-1),
  };
  const made = {};
  /** One thing for all the rows that only read it. */
  const shared = (name: string, agent: string) => (made[`${name} ${agent}`] ??= things[name](agent));
  return { server, routes, callers, things, shared };
}

export const deployment = (name: string) => ({
  external_ref: randomUUID(),
  agent: { name },
  channels: [{ type: "a2a" }],
});

export type Site = Awaited<ReturnType<typeof startSite>>;
