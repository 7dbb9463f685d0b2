import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { TaskState } from "@a2a-js/sdk";
import { createCloudClient } from "errand-a2a/client";
import { Webhook } from "standardwebhooks";
import { expect, test } from "vitest";
import { makeKey, readApi, startEndpoint, startProvider, transcriptOf } from "../../support/models.js";
import { serveErrand } from "../../support/process.js";
import type { Script } from "../../support/provider.js";
import { factory, params, withKey } from "../../support/sdk-client.js";
import { ADMIN_KEY, folder, replyOf, startErrand } from "../../support/server.js";

const PATH = "/developer/deployments";
const LOOPBACK = { outbound: { allow: ["127.0.0.1/32"] } };
const SHOP = { externalRef: "shop", agent: { name: "Shop" }, channels: [{ type: "a2a" as const }] };
const findThenRepeat: Script = ({ body: { messages } }) =>
  messages.at(-1).role === "user" ? { tools: [{ name: "find" }] } : messages.at(-1).content;
const webhook = (webhookUrl: string, more = {}) => ({
  name: "find",
  executionType: "webhook" as const,
  webhookUrl,
  ...more,
});

test("a deployment takes the settings of errand.yaml, and no module", async () => {
  const provider = await startProvider([{ tools: [{ name: "ask_user", input: { question: "Which?" } }] }, '{"n":1}']);
  const server = await startErrand({ providers: { local: provider.config } });
  const agent = {
    name: "Shop",
    output_schema: { type: "object", required: ["n"] },
    ask_user: true,
    when_busy: "queue",
    provider_options: { openaiCompatible: { reasoningEffort: "low" } },
  };
  const tool = { name: "who", executionType: "agent", agentId: "host", skill: "directory", allCallers: true };
  const sync = async (changes = {}) =>
    (
      await server.api("POST", PATH, { external_ref: "s", agent, tools: [tool], channels: SHOP.channels, ...changes })
    ).json();
  const { deployment } = await sync();
  expect(deployment).toMatchObject({ agent, tools: [tool] });
  const shop = server.agent(deployment.agent.id);
  const { id } = await shop.send("Hi");
  expect((await shop.send("That", { taskId: id })).artifacts[0].parts).toEqual([{ data: { n: 1 } }]);
  expect(provider.requests[0].body.reasoning_effort).toBe("low");

  for (const [changes, cause] of [
    [{ tools: [{ name: "x", module: "./x.ts" }] }, "A module can be named only in errand.yaml"],
    [{ tools: [{ name: "x", executionType: "module", module: "./x.ts" }] }, "A module can be named only"],
    [{ tools: [{ ...tool, module: "./x.ts" }] }, "module"],
    [{ tools: [{ ...tool, agentId: "shop/tools" }] }, "There is no agent"],
    [{ tools: [{ ...tool, skill: "nope" }] }, "tools.0.skill"],
    [{ tools: [{ ...tool, name: "ask_user" }] }, "Rename yours"],
    [{ agent: { ...agent, output_schema: { type: "objekt" } } }, "agent.output_schema"],
    [{ agent: { ...agent, when_busy: "wait" } }, "agent.when_busy"],
  ] as const) {
    expect((await sync(changes)).error.message).toContain(cause);
  }
});

async function start(script?: Script, options = {}) {
  const provider = await startProvider(script);
  const server = await startErrand({ providers: { local: provider.config }, ...options });
  return { provider, server, cloud: createCloudClient({ apiKey: ADMIN_KEY, baseUrl: server.url }) };
}

test("Keiki's example: sync an agent, find it by its card, and talk to it with the official client", async () => {
  const { provider, server, cloud } = await start("It ships today.");
  const deployment = await cloud.sync({
    externalRef: "support",
    agent: { name: "Support", model: "local/small", system_prompt: "You answer order questions." },
    tools: [],
    channels: [{ type: "a2a" }],
  });
  const url = `${server.url}/a2a/${deployment.agent.id}`;
  const cardUrl = `${url}/.well-known/agent-card.json`;
  expect(deployment.channels).toEqual([{ type: "a2a", detail: { url, cardUrl } }]);

  const { key } = await makeKey(server, { name: "app", agent: deployment.agent.id });
  expect(JSON.stringify(await server.agent(undefined, key).send("Who is there?"))).toContain(cardUrl);
  const client = await factory(withKey(key)).createFromUrl(cardUrl, "");
  const send = (text: string) => client.sendMessage(params(text));
  const parts = [{ content: { value: "It ships today." } }];
  expect(await send("Where is my order?")).toMatchObject({
    status: { state: TaskState.TASK_STATE_COMPLETED, message: { parts } },
    artifacts: [{ name: "reply", parts }],
  });
  await send("Thanks");
  expect(transcriptOf(provider.requests[1])).toEqual([
    "system: You answer order questions.",
    "user: Where is my order?",
    "assistant: It ships today.",
    "user: Thanks",
  ]);
});

test("an agent keeps its id through a rename, is off without its channel, and can be deleted", async () => {
  const { server, cloud } = await start();
  const { agent, channels } = await cloud.sync(SHOP);
  const card = () => fetch(channels[0].detail.cardUrl);
  const off = await cloud.sync({ ...SHOP, channels: [] });
  expect([off.agent.id, off.channels, off.warnings.length, (await card()).status]).toEqual([agent.id, [], 1, 404]);
  await expect(server.agent(agent.id).send("Hi")).rejects.toThrow(/turned off/);

  await cloud.sync({ ...SHOP, agent: { name: "Store" } });
  expect((await (await card()).json()).name).toBe("Store");
  expect(await cloud.list()).toMatchObject([{ externalRef: "shop", agent: { id: agent.id, name: "Store" } }]);

  await cloud.delete(agent.id);
  expect([await cloud.list(), (await card()).status]).toEqual([[], 404]);
  for (const id of [agent.id, "host"]) await expect(cloud.delete(id)).rejects.toMatchObject({ status: 404 });
});

test("only an admin key deploys", async () => {
  const { server } = await start();
  const cloud = createCloudClient({ apiKey: (await makeKey(server, { name: "ann" })).key, baseUrl: server.url });
  await expect(cloud.sync(SHOP)).rejects.toMatchObject({ status: 403 });
  await expect(cloud.list()).rejects.toMatchObject({ status: 403 });
});

test("a mistake is refused by name, and changes nothing", async () => {
  const { url } = await startEndpoint(() => "unheard");
  const { cloud } = await start();
  await cloud.sync(SHOP);
  const before = await cloud.list();
  const clerk = { name: "clerk", executionType: "agent", agentId: "host" };
  for (const [change, message] of [
    [{ channels: [{ type: "sms" }] }, /no channel "sms"/],
    [{ agent: { name: "Shop", model: "huge" } }, /agent.model: No provider serves/],
    [{ agent: { name: "Shop", max_steps: 51 } }, /max_steps/],
    [{ agent: { name: "Shop", systemPrompt: "Hi" } }, /systemPrompt/],
    [{ externalRef: "a\0b" }, /external_ref/],
    [{ tools: [clerk, clerk] }, /same name/],
    [{ tools: [{ ...clerk, agentId: "nobody" }] }, /There is no agent "nobody"/],
    [{ tools: [webhook(url)] }, /tools.0.webhookUrl: .*outbound.allow/],
    [{ tools: [webhook(url, { headers: { a: "b\r\nc: d" } })] }, /headers/],
    [{ tools: [webhook(url, { inputSchema: { properties: { id: { type: "whole" } } } })] }, /tools.0.inputSchema/],
    [{ mcpConnections: [{ name: "crm", endpoint: url }] }, /mcp_connections.0.endpoint: .*outbound.allow/],
    [{ mcpConnections: [{ name: "crm", endpoint: url, command: ["true"] }] }, /command/],
  ]) {
    await expect(cloud.sync({ ...SHOP, ...change })).rejects.toMatchObject({
      status: 400,
      message: expect.stringMatching(message),
    });
  }
  expect(await cloud.list()).toEqual(before);
});

test("a deployment's addresses are checked again at each call", async () => {
  const shop = await startEndpoint(() => "heard");
  const db = join(folder(), "errand.db");
  const before = await start(findThenRepeat, { db, ...LOOPBACK });
  const { agent } = await before.cloud.sync({
    ...SHOP,
    tools: [webhook(shop.url)],
    mcpConnections: [{ name: "crm", endpoint: shop.url }],
  });
  await before.server.close();
  const task = await (await start(findThenRepeat, { db })).server.agent(agent.id).send("Go");
  expect([replyOf(task), task.metadata.unavailableTools]).toEqual([expect.stringContaining("outbound.allow"), ["crm"]]);
  expect(shop.requests).toEqual([]);
});

test("a mask that was added to keeps its secret, and one that was typed into is refused", async () => {
  const shop = await startEndpoint(() => "found");
  const { server, cloud } = await start(findThenRepeat, LOOPBACK);
  const sync = (query: string, more = {}) => cloud.sync({ ...SHOP, tools: [webhook(`${shop.url}/t${query}`, more)] });
  const { agent } = await sync("?token=hush&v=1", { headers: { "X-Key": "hush" } });
  for (const query of ["?token=********", "?*******", "?********v=2", "********", "?%2A%2A%2A%2A%2A%2A%2A%2A"]) {
    await expect(sync(query), query).rejects.toThrow(/webhookUrl: \*+ stands for the whole/);
  }
  await expect(sync("", { headers: { "X-Key": "Bearer ********" } })).rejects.toThrow(/X-Key: \*+ stands for/);
  const crm = {
    name: "crm",
    endpoint: "https://127.0.0.1/mcp",
    oauth: { issuer: shop.url, clientId: "c", clientSecret: "********2" },
  };
  await expect(cloud.sync({ ...SHOP, mcpConnections: [crm] })).rejects.toThrow(/clientSecret: \*+ stands for/);

  for (const query of ["?********&v=2", "?********&v=2", "?lang=en&********"]) await sync(query);
  await server.agent(agent.id).send("Go");
  expect(shop.requests.map(({ url }) => url)).toEqual(["/t?lang=en&token=hush&v=2"]);
});

test("what was read can be sent back, and keeps its credentials, but only for the same address", async () => {
  const shop = await startEndpoint(() => "found");
  const { server, cloud } = await start(findThenRepeat, LOOPBACK);
  const tools = [webhook(`${shop.url}/t?token=in-the-query`, { headers: { "X-Key": "in-a-header" } })];
  const { agent, webhookSecret } = await cloud.sync({ ...SHOP, tools });
  const { deployment, channels } = await readApi(server, `${PATH}/${agent.id}`);
  expect(deployment.tools).toMatchObject([{ webhookUrl: `${shop.url}/t?********`, headers: { "X-Key": "********" } }]);

  const again = await server.api("POST", PATH, {
    ...deployment,
    agent: { ...deployment.agent, name: "Store" },
    channels,
  });
  expect([again.status, (await again.json()).webhook_secret]).toEqual([200, undefined]);
  await server.agent(agent.id).send("Go");
  const [{ url, headers, body }] = shop.requests;
  expect([url, headers["x-key"]]).toEqual(["/t?token=in-the-query", "in-a-header"]);
  expect(new Webhook(webhookSecret).verify(body, headers)).toMatchObject({ input: {} });

  const moved = [{ ...deployment.tools[0], webhookUrl: `${shop.url}/elsewhere` }];
  await expect(cloud.sync({ ...SHOP, tools: moved })).rejects.toThrow(/headers.X-Key: .*none is stored/);
});

test("a tool that was taken away while the task waited for consent is not called", async () => {
  const shop = await startEndpoint(() => "found");
  const { server, cloud } = await start(findThenRepeat, LOOPBACK);
  const { agent } = await cloud.sync({ ...SHOP, tools: [webhook(shop.url, { permission: "ask" })] });
  const parked = await server.agent(agent.id).send("Go");
  await cloud.sync(SHOP);
  expect(replyOf(await server.agent(agent.id).send("yes", { taskId: parked.id }))).toContain("not available");
  expect(shop.requests).toEqual([]);
});

test.for([{ tools: [] }, { tools: [{ name: "find", executionType: "agent", agentId: "host", permission: "deny" }] }])(
  "nor is an agent that was taken away: %j",
  async ({ tools }) => {
    let calls = 0;
    const { server, cloud, provider } = await start([{ tools: [{ name: "find", input: { message: "Go" } }] }, "Ok"], {
      skills: { count: () => `${++calls}` },
      defaultSkill: "count",
    });
    const find = { name: "find", executionType: "agent", agentId: "host", permission: "ask" } as const;
    const { agent } = await cloud.sync({ ...SHOP, tools: [find] });
    const parked = await server.agent(agent.id).send("Go");
    await cloud.sync({ ...SHOP, tools });
    await server.agent(agent.id).send("yes", { taskId: parked.id });
    expect([calls, transcriptOf(provider.requests[1]).at(-1)]).toEqual([0, expect.stringContaining("not available")]);
  },
);

test("a tool that came to need consent while the task waited is not called without it", async () => {
  const shop = await startEndpoint(() => "done");
  const { server, cloud } = await start([{ tools: [{ name: "find" }, { name: "erase" }] }, "Ok"], LOOPBACK);
  const deploy = (permission: string) =>
    cloud.sync({
      ...SHOP,
      tools: [
        webhook(`${shop.url}/find`, { permission: "ask" }),
        webhook(`${shop.url}/erase`, { name: "erase", permission }),
      ],
    });
  const { agent } = await deploy("allow");
  const parked = await server.agent(agent.id).send("Go");
  await deploy("ask");
  await server.agent(agent.id).send("yes", { taskId: parked.id });
  expect(shop.requests.map(({ url }) => url)).toEqual(["/find"]);
});

test("credentials are in no reply, log, task or database file, though the tools quote them", async () => {
  const token = "credential-0123456789";
  const shop = await startEndpoint((_, response, { url, headers }) =>
    response.writeHead(500).end(`${url} ${headers.authorization}`),
  );
  const provider = await startProvider(findThenRepeat);
  const cwd = folder({
    "errand.yaml": JSON.stringify({ providers: { local: provider.config }, logLevel: "debug", ...LOOPBACK }),
  });
  const server = await serveErrand([], { cwd });
  const cloud = createCloudClient({ apiKey: ADMIN_KEY, baseUrl: server.url });
  const [url, headers] = [`${shop.url}/?key=${token}`, { authorization: `Bearer ${token}` }];
  const { webhookSecret, ...made } = await cloud.sync({
    ...SHOP,
    tools: [webhook(url, { headers })],
    mcpConnections: [{ name: "crm", endpoint: url, headers }],
  });
  const task = await server.agent(made.agent.id).send("Go");
  expect(replyOf(task)).toContain("/?key=******** ********");
  const replies = JSON.stringify([made, await cloud.list(), task]);
  const { stderr } = await server.kill();
  expect(stderr).toContain("An MCP server cannot be reached");
  const files = readdirSync(join(cwd, ".errand")).map((name) => readFileSync(join(cwd, ".errand", name), "latin1"));
  for (const secret of [token, webhookSecret])
    expect([replies, stderr, ...files].filter((text) => text.includes(secret))).toEqual([]);
});
