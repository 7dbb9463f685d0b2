import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { createMcpHandler, Server, WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/server";
import { expect, onTestFinished, test, vi } from "vitest";
import { McpPool } from "../../../src/features/llm/mcp.js";
import { Outbound } from "../../../src/outbound/outbound.js";
import { DEFAULT_LIMITS } from "../../../src/protocol/limits.js";
import { endOf, NEEDS_MANAGER, person } from "../../access/approval-cases.js";
import { gate, never, startEndpoint, startProvider, transcriptOf } from "../../support/models.js";
import { replyOf, startErrand } from "../../support/server.js";
import { startVendor } from "../../support/vendors/index.js";
import { createCrm, createGrowingCrm } from "./crm-server.js";

const TOKEN = "Bearer crm-token-0123456789";

function serve(handle: (request: Request) => Promise<Response>) {
  return startEndpoint(async (body, response, { url, method, headers }) => {
    const answer = await handle(
      new Request(`http://${headers.host}${url}`, { method, headers, body: body || undefined }),
    );
    response.writeHead(answer.status, Object.fromEntries(answer.headers)).flushHeaders();
    Readable.from(answer.body ?? []).pipe(response);
  });
}

/** A server of the protocol before 2026, which has sessions. */
async function serveSessions(create) {
  const sessions = new Map();
  const endpoint = await serve(async (request) => {
    const id = request.headers.get("mcp-session-id");
    if (id) return sessions.get(id)?.handleRequest(request) ?? new Response(null, { status: 404 });
    const onsessioninitialized = (made) => void sessions.set(made, transport);
    const transport = new WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized,
    });
    await create().connect(transport);
    return transport.handleRequest(request);
  });
  return { ...endpoint, sessions };
}

const serveNewest = (create) => serve(createMcpHandler(create).fetch);
const PROTOCOLS = [
  ["the newest protocol", serveNewest],
  ["the protocol with sessions", serveSessions],
] as const;

const toolNamed = (name: string, more = {}) => ({ name, inputSchema: { type: "object" }, ...more });
const words = (text: string) => ({ type: "text", text });

/** A server that answers as it is told, with none of the checks that McpServer makes on its own tools. */
const scripted =
  (call, list = (_cursor): object => ({ tools: [toolNamed("work")] })) =>
  () => {
    const server = new Server({ name: "crm", version: "1.0.0" }, { capabilities: { tools: {} } });
    server.setRequestHandler("tools/list", ({ params }) => list(params?.cursor));
    server.setRequestHandler("tools/call", call);
    return server;
  };

const stdio = (...flags: string[]) => [
  process.execPath,
  join(import.meta.dirname, "crm-server.js"),
  "--stdio",
  ...flags,
];

/** The model calls the tool whose name begins with the user's message, and repeats the result. */
async function start(options, input: object = { email: "ann@example.com" }) {
  const provider = await startProvider(({ body: { messages, tools = [] } }) => {
    const { role, content } = messages.at(-1);
    const name = tools.find((tool) => tool.function.name.startsWith(content))?.function.name;
    return role === "user" && name ? { tools: [{ name, input }] } : content;
  });
  return { provider, server: await startErrand({ providers: { local: provider.config }, ...options }) };
}

const withCrm = (crm: object) => ({ agents: { a: { kind: "llm", mcpServers: { crm } } } });

test("a deployed agent uses an MCP server's tools, with its headers and permissions", async () => {
  const crm = await serve(createMcpHandler(createCrm).fetch);
  const { server, provider } = await start({ outbound: { allow: ["127.0.0.1/32"] } });
  const tool_permissions = { lookup: "allow", "process.info": "deny" };
  const response = await server.api("POST", "/developer/deployments", {
    external_ref: "shop",
    agent: { name: "Shop" },
    mcp_connections: [
      {
        name: "crm",
        endpoint: crm.url,
        headers: { Authorization: TOKEN },
        default_permission: "ask",
        tool_permissions,
      },
    ],
    channels: [{ type: "a2a" }],
  });
  const agent = server.agent((await response.json()).deployment.agent.id);

  expect(replyOf(await agent.send("crm_lookup"))).toBe("ann@example.com is gold");
  expect(provider.requests[0].body.tools.map((tool) => tool.function)).toMatchObject([
    { name: "crm_lookup", description: "Finds a customer", parameters: { required: ["email"] } },
    { name: "crm_erase" },
  ]);
  const parked = await agent.send("crm_erase");
  expect(parked.status.state).toBe("TASK_STATE_INPUT_REQUIRED");
  expect(replyOf(await agent.send("yes", { taskId: parked.id }))).toBe("ann@example.com is gone");
  expect(new Set(crm.requests.map(({ headers }) => headers.authorization))).toEqual(new Set([TOKEN]));
  expect(crm.requests.filter(({ body }) => body.includes("tools/list"))).toHaveLength(1);
});

test("arguments that the server refuses go back to the model as an error", async () => {
  const { url } = await serve(createMcpHandler(createCrm).fetch);
  const { server } = await start(withCrm({ url }), { email: 7 });
  expect(replyOf(await server.agent("a").send("crm_lookup"))).toMatch(/^Error: .*email/s);
});

test("a server that has forgotten its sessions is connected to again", async () => {
  const { url, sessions } = await serveSessions(createCrm);
  const { server } = await start(withCrm({ url }));
  for (let round = 0; round < 2; round++) {
    expect(replyOf(await server.agent("a").send("crm_lookup"))).toBe("ann@example.com is gold");
    expect(sessions.size).toBe(1);
    sessions.clear();
  }
});

test("an agent answers without a server that is down, says so, and uses it once it is back", async () => {
  let down = true;
  const { fetch } = createMcpHandler(createCrm);
  const { url } = await serve(async (request) => (down ? new Response(null, { status: 503 }) : fetch(request)));
  const { server, provider } = await start(withCrm({ url }));
  expect((await server.agent("a").send("crm_lookup")).metadata.unavailableTools).toEqual(["crm"]);
  expect(transcriptOf(provider.requests[0])[0]).toContain('"crm" cannot be reached');
  down = false;
  expect(replyOf(await server.agent("a").send("crm_lookup"))).toBe("ann@example.com is gold");
});

test("a command from the config file is started once, again if it dies, and ends with the server", async () => {
  const { server } = await start(withCrm({ command: stdio(), env: { REGION: "north" } }), {});
  const info = async () => JSON.parse(replyOf(await server.agent("a").send("crm_process_info")));
  const gone = (pid: number) =>
    expect
      .poll(() =>
        Promise.resolve()
          .then(() => process.kill(pid, 0))
          .catch(() => false),
      )
      .toBe(false);
  const first = await info();
  expect(await info()).toEqual({ pid: first.pid, region: "north" });
  process.kill(first.pid, "SIGKILL");
  await gone(first.pid);
  const second = await info();
  expect(second.pid).not.toBe(first.pid);
  await server.close();
  await gone(second.pid);
});

test.for([
  ["./manuals", "./manuals"],
  [import.meta.dirname, import.meta.dirname],
  ["/x9Kq2+secret", "********"],
])("a command's variable %s is masked in results unless it is a path", async ([REGION, shown]) => {
  const { server } = await start(withCrm({ command: stdio(), env: { REGION } }), {});
  expect(JSON.parse(replyOf(await server.agent("a").send("crm_process_info"))).region).toBe(shown);
});

test("a permission holds under the name that the model sees, too", async () => {
  const { url } = await serve(createMcpHandler(createCrm).fetch);
  const { server } = await start(withCrm({ url, permissions: { crm_erase: "ask" } }));
  expect((await server.agent("a").send("crm_erase")).status.state).toBe("TASK_STATE_INPUT_REQUIRED");
});

test("a permission can name the role that consents", async () => {
  const { url } = await serve(createMcpHandler(createCrm).fetch);
  const { server } = await start(withCrm({ url, permission: "ask", permissions: { erase: { from: "manager" } } }));
  const [agent, mia] = [server.agent("a"), await person(server, "mia", ["manager"])];
  const { id } = await agent.send("crm_erase");
  await expect(agent.send("yes", { taskId: id })).rejects.toThrow(NEEDS_MANAGER);
  await mia.answer(id);
  await endOf(agent, id).toBe("ann@example.com is gone");
});

test("a permission for a tool that the server does not have is logged, once", async () => {
  const { url } = await serve(createMcpHandler(createCrm).fetch);
  const { server } = await start(withCrm({ url, permissions: { erse: "deny", lookup: "allow", crm_erase: "ask" } }));
  const warn = vi.spyOn(server.host.log, "warn");
  await server.agent("a").send("crm_lookup");
  await server.agent("a").send("crm_lookup");
  expect(warn.mock.calls).toEqual([
    [
      { agent: "a", server: "crm", unknown: ["erse"], tools: expect.arrayContaining(["erase"]) },
      "A permission names a tool that the MCP server does not have",
    ],
  ]);
});

/** An agent with this one server. `ask` has the model call a tool, and `warnings` gives the reasons in the log. */
async function startWith(crm: object, settings = {}) {
  const { server, provider } = await start({ agents: { a: { kind: "llm", mcpServers: { crm }, ...settings } } });
  const warn = vi.spyOn(server.host.log, "warn");
  return {
    server,
    provider,
    ask: async (text: string) => replyOf(await server.agent("a").send(text)),
    offered: () => (provider.requests.at(-1).body.tools ?? []).map((tool) => tool.function.name),
    warnings: () => warn.mock.calls.map(([about, message]) => about.reason ?? message).join("\n"),
  };
}

const ORDER = { id: 7, lines: ["tea"] };
const embedded = (mimeType: string, bytes: string | Buffer) => ({
  type: "resource",
  resource: { uri: "file:///a", mimeType, blob: Buffer.from(bytes).toString("base64") },
});

test.for([
  ["a line and data", [words("Found 1")], ORDER, 'Found 1\n{"id":7,"lines":["tea"]}'],
  ["data alone", [], ORDER, '{"id":7,"lines":["tea"]}'],
  ["data that the text repeats", [words('{ "lines": ["tea"], "id": 7 }')], ORDER, '{ "lines": ["tea"], "id": 7 }'],
  ["data that the text gives in part", [words('{"id":7}')], ORDER, '{"id":7}\n{"id":7,"lines":["tea"]}'],
  ["a wrapped text", [words("gold")], { result: "gold" }, "gold"],
  ["a wrapped list", [words("1"), words("2")], { result: [1, 2] }, "1\n2"],
  ["an empty list", [], { result: [] }, '{"result":[]}'],
  ["a text file in base64", [embedded("text/csv", "size,ø")], undefined, "size,ø"],
  [
    "another file",
    [embedded("application/zip", "PK")],
    undefined,
    "Link: file:///a (application/zip content was left out.)",
  ],
])("the model gets all of a result with %s, once", async ([, content, structuredContent, read]) => {
  const { url } = await serveNewest(scripted(() => ({ content, structuredContent })));
  expect(await (await startWith({ url })).ask("crm_work")).toBe(read);
});

test.for([
  ["does not fit", { required: ["total"] }, ORDER, /^Paid\n\{"id":7.*\n\(The data does not fit .*total/],
  ["fits", { required: ["id"] }, ORDER, /^Paid\n\{"id":7.*\}$/],
  ["has no data for", { required: ["id"] }, undefined, /^Paid$/],
  ["cannot be checked by", { $ref: "#/nowhere" }, ORDER, /^Paid\n\{"id":7.*\}$/],
])("a result that %s its outputSchema is no error, since the tool has run", async ([, schema, data, read]) => {
  const tools = [toolNamed("work", { outputSchema: { type: "object", ...schema } })];
  const result = { content: [words("Paid")], structuredContent: data };
  const { url } = await serveNewest(
    scripted(
      () => result,
      () => ({ tools }),
    ),
  );
  expect(await (await startWith({ url })).ask("crm_work")).toMatch(read);
});

const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const GIF = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==";
const image = (data: string, mimeType = "image/png") => ({ type: "image", data, mimeType });

function png({ height = 1, padding = 0 }) {
  const bytes = Buffer.concat([Buffer.from(PNG, "base64"), Buffer.alloc(padding)]);
  bytes.writeUInt32BE(height, 20);
  return bytes.toString("base64");
}
const HEAVY = png({ padding: 3_000_000 });

test.for([
  ["an image", [words("The chart"), image(PNG)], [PNG], /^The chart\n\(Image 1\)$/],
  ["an embedded image", [embedded("image/png", Buffer.from(PNG, "base64"))], [PNG], /file:.*\(Image 1\)/],
  ["a PNG that is called a JPEG", [image(PNG, "image/jpeg")], [PNG], /^\(Image 1\)$/],
  ["base64 with no padding", [image(PNG.replaceAll("=", ""))], [PNG], /^\(Image 1\)$/],
  ["a GIF", [image(GIF, "image/gif")], [], /left out: it is no PNG/],
  ["bytes that are no image", [image(btoa("<html>")), image(PNG.slice(0, 16)), image("")], [], /^(.*no PNG.*\n?){3}$/],
  ["an image that is too tall", [image(png({ height: 8001 }))], [], /left out: .*8000 pixels/],
  ["too many images", Array(5).fill(image(PNG)), Array(4).fill(PNG), /\(Image 4\)\n.*left out: a result may have 4/],
  ["too many bytes", [image(HEAVY), image(HEAVY), image(PNG)], [HEAVY, PNG], /1\)\n.*5 MiB.*\n\(Image 2/],
])("a result with %s gives only what every vendor takes", async ([, content, kept, text]) => {
  const { url } = await serveNewest(scripted(() => ({ content })));
  const outbound = new Outbound({ allow: ["127.0.0.1"] });
  const pool = new McpPool({ outbound, limits: DEFAULT_LIMITS });
  onTestFinished(() => pool.close());
  const outcome = await pool.use({ url }, (connection) => connection.call("work", {}, new AbortController().signal));
  expect(outcome.text).toMatch(text);
  expect(outcome.images ?? []).toEqual(kept.map((data) => ({ data, mediaType: "image/png" })));
});

test.for(["anthropic", "gemini", "responses", "openaiChat"])("an image reaches a model of %s", async (name) => {
  const { url } = await serveNewest(scripted(() => ({ content: [words("The chart"), image(PNG)] })));
  const vendor = await startVendor(name, [{ calls: [{ name: "crm_work", input: {} }] }, "It rises."]);
  const server = await startErrand({ providers: { main: vendor.config }, ...withCrm({ url }) });
  expect(replyOf(await server.agent("a").send("Draw it"))).toBe("It rises.");
  expect(JSON.stringify(vendor.taken[1]).replace('url":"data:image/png;base64,', 'data":"')).toContain(
    `data":"${PNG}"`,
  );
});

const redirect = (status: number, location: string) => new Response(null, { status, headers: { location } });

test.for([301, 302, 307, 308])("a %i redirect within the origin is followed, with the headers", async (status) => {
  const { fetch } = createMcpHandler(createCrm);
  const crm = await serve(async (request) => (request.url.endsWith("/") ? fetch(request) : redirect(status, "/mcp/")));
  const { ask } = await startWith({ url: `${crm.url}/mcp`, headers: { authorization: TOKEN } });
  expect(await ask("crm_lookup")).toBe("ann@example.com is gold");
  expect(new Set(crm.requests.map(({ headers }) => headers.authorization))).toEqual(new Set([TOKEN]));
});

test("a redirect to another origin is refused, and nothing is sent there", async () => {
  const other = await serveNewest(createCrm);
  const { url } = await serve(async () => redirect(307, `${other.url}/mcp`));
  const { ask, offered, warnings } = await startWith({ url, headers: { authorization: TOKEN } });
  await ask("crm_lookup");
  expect(offered()).toEqual([]);
  expect(warnings()).toContain(`redirects to another origin, ${other.url},`);
  expect(other.requests).toEqual([]);
});

test.for([
  [307, "redirects more than 5 times"],
  [303, "redirects with HTTP 303"],
])("a %i redirect to the same place ends with its reason", async ([status, reason]) => {
  const { url } = await serve(async () => redirect(status, "/"));
  const { ask, warnings } = await startWith({ url });
  await ask("crm_lookup");
  expect(warnings()).toContain(reason);
});

/** Reports progress until the time is up or the call is canceled. */
const reporting = (ms: number, canceled = () => {}) =>
  scripted(async (_, { mcpReq: { _meta, notify, signal } }) => {
    signal.addEventListener("abort", canceled);
    const until = Date.now() + ms;
    for (let progress = 0; Date.now() < until && !signal.aborted; progress++) {
      await notify({ method: "notifications/progress", params: { progressToken: _meta.progressToken, progress } });
      await sleep(50);
    }
    return { content: [words("done")] };
  });

test.for(PROTOCOLS)("progress lets a call outlast its timeout, in %s", async ([, serving]) => {
  const { url } = await serving(reporting(3000));
  expect(await (await startWith({ url, timeout: "2s" })).ask("crm_work")).toBe("done");
});

test("a call with no progress times out", async () => {
  const { url } = await serveNewest(scripted(never));
  expect(await (await startWith({ url, timeout: "2s" })).ask("crm_work")).toMatch(/no result or progress for 2000 ms/);
});

test("the turn's deadline ends a call that reports progress for ever, and the server is told", async () => {
  const canceled = gate();
  const { url } = await serveSessions(reporting(Infinity, canceled.open));
  const { server } = await startWith({ url }, { timeout: "3s" });
  expect((await server.agent("a").send("crm_work")).status.state).toBe("TASK_STATE_FAILED");
  await canceled.opened;
});

test.for([
  ["HTTP with sessions", async () => ({ url: (await serveSessions(createGrowingCrm)).url })],
  ["stdio", async () => ({ command: stdio() })],
  ["stdio in the newest protocol alone", async () => ({ command: stdio("--newest-only") })],
])("tools that a server announces over %s are offered", async ([, settings]) => {
  const { ask, offered } = await startWith(await settings());
  expect(await ask("crm_upgrade")).toBe("upgraded");
  await expect.poll(() => ask("crm_refund")).toBe("refunded");
  expect(offered()).toContain("crm_lookup");
});

test("changes are heard over HTTP in the newest protocol, also after the stream has ended", async () => {
  let added = "first";
  const create = () => {
    const server = createCrm();
    server.registerTool(added, {}, () => ({ content: [words("here")] }));
    return server;
  };
  let handler = createMcpHandler(create);
  const { url } = await serve((request) => handler.fetch(request));
  const { ask } = await startWith({ url });
  const add = async (name: string) => {
    added = name;
    handler.notify.toolsChanged();
    await expect.poll(() => ask(`crm_${name}`)).toBe("here");
  };
  expect(await ask("crm_first")).toBe("here");
  await add("second");
  const restarted = handler;
  handler = createMcpHandler(create);
  await restarted.close();
  await add("third");
  await add("fourth");
});

test.for([
  ["an error", () => Promise.reject(new Error("Unknown tool"))],
  ["a result", () => ({ isError: true, content: [words("Unknown tool")] })],
])("a tool that has gone unannounced, and fails with %s, is not offered again", async ([, call]) => {
  let name = "work";
  const { url } = await serveNewest(scripted(call, () => ({ tools: [toolNamed(name)] })));
  const { ask, offered } = await startWith({ url });
  await ask("Hello");
  name = "rest";
  expect(await ask("crm_work")).toMatch(/^Error: .*Unknown tool/);
  expect(offered()).toEqual(["crm_rest"]);
});

test.for([
  ["ends", undefined],
  ["ends with null", null],
  ["ends with an empty cursor", ""],
  ["leads back to itself", "next"],
])("every page of a list that %s is read", async ([, last]) => {
  const list = (cursor) =>
    cursor ? { tools: [toolNamed("b")], nextCursor: last } : { tools: [toolNamed("a")], nextCursor: "next" };
  const { ask, offered } = await startWith({ url: (await serveSessions(scripted(never, list))).url });
  await ask("Hello");
  expect(offered()).toEqual(["crm_a", "crm_b"]);
});

test("a malformed tool is left out with a warning, and the others stay", async () => {
  const list = () => ({ tools: [{ name: "a" }, toolNamed("b")] });
  const { ask, offered, warnings } = await startWith({ url: (await serveSessions(scripted(never, list))).url });
  await ask("Hello");
  expect(offered()).toEqual(["crm_b"]);
  expect(warnings()).toContain("do not fit the protocol");
});

test.for([
  [0, "more than 100 pages"],
  [1_000_000, "larger than 8 MiB"],
])("an endless list with descriptions of %i characters is given up", async ([length, reason]) => {
  const description = "x".repeat(length);
  const list = () => ({ tools: [toolNamed(randomUUID(), { description })], nextCursor: randomUUID() });
  const { server, warnings } = await startWith({ url: (await serveNewest(scripted(never, list))).url });
  expect((await server.agent("a").send("Hello")).metadata.unavailableTools).toEqual(["crm"]);
  expect(warnings()).toContain(reason);
});

test.for([
  ["JSON", async () => ({ url: (await serveNewest(createGrowingCrm)).url })],
  ["a stream", async () => ({ url: (await serveSessions(createGrowingCrm)).url })],
  ["stdio", async () => ({ command: stdio() })],
])("a huge result in %s fails its call without a wait, and the next call works", async ([, settings]) => {
  const { ask } = await startWith({ ...(await settings()), timeout: "1h" });
  expect(await ask("crm_dump")).toMatch(/^Error: .*larger than/);
  expect(await ask("crm_export")).toMatch(/^Error: .*(limits.jsonValues|limit on its shape)/);
  expect(await ask("crm_lookup")).toBe("ann@example.com is gold");
});

test("a server that dies in the middle of its answer fails the call without a wait", async () => {
  const crm = await serveSessions(
    scripted(async (_, { mcpReq: { _meta, notify } }) => {
      await notify({ method: "notifications/progress", params: { progressToken: _meta.progressToken, progress: 1 } });
      setTimeout(crm.close, 50);
      return never();
    }),
  );
  const { ask } = await startWith({ url: crm.url, timeout: "1h" });
  expect(await ask("crm_work")).toMatch(/^Error: .*(broke off|connection failed)/);
});

test("what a command writes to stderr is logged, without its secrets or its endless lines", async () => {
  const { server, ask } = await startWith({ command: stdio(), env: { REGION: "a-secret-region" } });
  const debug = vi.spyOn(server.host.log, "debug");
  await ask("crm_chatter");
  const lines = () => debug.mock.calls.filter(([about]) => about.server === "crm").map(([, line]) => line);
  await expect.poll(lines).toEqual(["(A long line was left out.)", "region ********"]);
});
