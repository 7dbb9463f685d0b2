import { AgentRole, getA2aSessionRegistry, mapAgentRoleToSkillId } from "errand-a2a";
import { describe, expect, it, onTestFinished } from "vitest";
import { ADMIN_KEY, collect, frames, startErrand, wire } from "../../support/server.js";
import { GATE, opinion, startShop } from "./shop.js";

const SCRIPT = [
  { when: GATE, do: [opinion("APPROVED", true)] },
  {
    when: "Request\nInstall",
    do: [{ ask: { kind: "execute", title: "npm install" } }, { write: { lock: "x" } }, { say: "Installed." }],
  },
  { do: [{ write: { "auth.txt": "login\n" } }, { say: "Done." }] },
];

async function startRouta(settings = {}) {
  const shop = await startShop(SCRIPT, settings);
  const url = `${shop.server.url}/api/a2a`;
  const hangUp = new AbortController();
  onTestFinished(() => hangUp.abort());
  const http = (path: string, { headers = {}, body = undefined } = {}) =>
    fetch(`${url}${path}`, {
      ...(body && { method: "POST", body: JSON.stringify(body) }),
      headers: { authorization: `Bearer ${ADMIN_KEY}`, "content-type": "application/json", ...headers },
      signal: hangUp.signal,
    });
  /** Gives a function that reads the session's frames, up to the first update for which `last` holds. */
  async function listen(sessionId: string, headers = {}) {
    const events = frames(await http(`/rpc?sessionId=${sessionId}`, { headers }));
    return async (last = (update) => update.sessionUpdate === "task_completion") => {
      const read = [];
      while (!last(read.at(-1)?.update ?? {})) {
        const { id, data } = (await events.next()).value;
        read.push({ id, data, update: data.params.update });
      }
      return read;
    };
  }
  return { ...shop, url, http, listen, rpc: wire(`${url}/rpc`).call };
}

describe("discovery", () => {
  it("leads a client with no key from the card to a session that changes the repository", async () => {
    const shop = await startRouta({ server: { apiKey: undefined } });
    const card = await (await fetch(`${shop.url}/card`)).json();
    const params = { provider: "opencode", workspaceId: "default", message: "Implement user authentication" };
    const { sessionId, taskId } = await wire(card.url, null).call("session/new", params);
    expect(sessionId).toEqual(expect.any(String));
    await expect.poll(shop.branches).toContain(`errand/${taskId}`);
    expect(shop.git("show", `errand/${taskId}:auth.txt`)).toBe("login");
  });

  it("serves a v0.3 card to any origin", async () => {
    const { url, server } = await startRouta();
    const response = await fetch(`${url}/card`);
    expect(await response.json()).toMatchObject({
      protocolVersion: "0.3.0",
      url: `${url}/rpc`,
      documentationUrl: `${server.url}/a2a`,
      capabilities: { streaming: true },
      additionalInterfaces: [
        { url: `${url}/rpc`, transport: "JSONRPC" },
        { url: `${url}/message`, transport: "HTTP" },
      ],
      skills: ["agent-coordination", "software-development", "code-verification"].map((id) => ({
        id,
        examples: expect.any(Array),
      })),
    });
    const cors = {
      "access-control-allow-origin": "*",
      "access-control-allow-methods": "GET, OPTIONS",
      "access-control-allow-headers": "Content-Type",
    };
    expect(Object.fromEntries(response.headers)).toMatchObject({ ...cors, "cache-control": "public, max-age=3600" });
    expect(Object.fromEntries((await fetch(`${url}/card`, { method: "OPTIONS" })).headers)).toMatchObject(cors);
  });

  it("gives the same card to the program that holds the server, for as long as that is open", async () => {
    const { url, server } = await startRouta();
    const registry = getA2aSessionRegistry();
    expect(registry.generateAgentCard(server.url)).toEqual(await (await fetch(`${url}/card`)).json());
    expect(registry.generateAgentCard("https://routa.example.com/").url).toBe("https://routa.example.com/api/a2a/rpc");
    expect(server.generateAgentCard(server.url, "coder").url).toBe(`${server.url}/a2a/coder`);
    await server.close();
    expect(getA2aSessionRegistry).toThrow("First call await createErrand");
  });

  it.each([
    [{}, true],
    [{ requiresRole: "engineers" }, false],
  ])("with %j, the page that the card links to tells of the coding agent: %s", async (settings, tells) => {
    const { server } = await startRouta(settings);
    const page = await (await fetch(`${server.url}/a2a`)).text();
    for (const text of [`href="${server.url}/a2a/coder"`, "software-development", "/api/a2a/card"])
      expect(page.includes(text)).toBe(tells);
  });

  it("says how to add a coding agent where there is none", async () => {
    const { url } = await startErrand();
    for (const response of [
      await fetch(`${url}/api/a2a/card`),
      await wire(`${url}/api/a2a/rpc`).post("session/new", {}),
    ]) {
      expect([response.status, await response.text()]).toEqual([404, expect.stringContaining("kind: coding")]);
    }
  });

  it("maps roles to names of skills", () => {
    expect(Object.values(AgentRole).map(mapAgentRoleToSkillId)).toEqual([
      "coordination",
      "development",
      "verification",
      "full-stack-development",
    ]);
    expect(() => mapAgentRoleToSkillId("toString")).toThrow("The roles are ROUTA, CRAFTER, GATE, DEVELOPER");
  });
});

describe("a session", () => {
  it("streams all its tasks, answers questions, and resumes from an event", async () => {
    const { rpc, listen, url, prompts } = await startRouta();
    const opened = await rpc("session/new", { provider: "other", role: "DEVELOPER" });
    const { sessionId } = opened;
    expect(opened).toEqual({ sessionId });
    const read = await listen(sessionId);
    const { taskId } = await rpc("session/prompt", { sessionId, message: "Add a login" });
    const first = await read();
    expect(first[0].data).toEqual({ jsonrpc: "2.0", method: "notification", params: { type: "connected", sessionId } });
    expect(first[1].data).toMatchObject({ jsonrpc: "2.0", method: "session/update", params: { sessionId } });
    expect(first.slice(1).map(({ update }) => update)).toMatchObject([
      { sessionUpdate: "task_status", taskId, state: "working" },
      { sessionUpdate: "task_status", message: "Starting other as DEVELOPER" },
      { sessionUpdate: "tool_call", title: "Write auth.txt" },
      { sessionUpdate: "tool_call_update", status: "completed" },
      { sessionUpdate: "agent_message_chunk", content: { type: "text", text: "Done." } },
      { sessionUpdate: "task_status", taskId, state: "completed" },
      {
        sessionUpdate: "task_completion",
        taskId,
        taskStatus: "completed",
        agentRole: "DEVELOPER",
        completionSummary: expect.stringContaining("Done."),
      },
    ]);

    const inQuery = wire(`${url}/rpc?sessionId=${sessionId}`).call;
    const second = await inQuery("session/prompt", { message: "Install it" });
    const asked = await read(({ state }) => state === "input-required");
    expect(asked.at(-1).update.data.toolCall.title).toBe("npm install");
    expect(await inQuery("session/prompt", { message: "allow" })).toEqual(second);
    const all = [...first, ...asked, ...(await read())];
    expect(prompts().map(({ name }) => name)).toEqual(["other", "other"]);

    const resumed = await listen(sessionId, { "last-event-id": first[3].id });
    expect([...(await resumed()), ...(await resumed())].slice(1)).toEqual(all.slice(4));
    const { tasks } = await rpc("session/load", { sessionId });
    expect(tasks).toMatchObject(
      [taskId, second.taskId].map((id) => ({ kind: "task", id, status: { state: "completed" } })),
    );
  });

  it("costs nothing until it is prompted", async () => {
    const { rpc } = await startRouta({ pricing: { model: "per_call", amount: "1" } });
    const { sessionId } = await rpc("session/new", {});
    await expect(rpc("session/prompt", { sessionId, message: "Hi" })).rejects.toThrow("A call costs 1 credit");
  });

  it("is canceled", async () => {
    const { rpc, until, expectTidy } = await startRouta();
    const { sessionId, taskId } = await rpc("session/new", { message: "Install it" });
    await until(taskId, "INPUT_REQUIRED");
    expect(await rpc("session/cancel", { sessionId })).toEqual({ sessionId, canceled: [taskId] });
    await expectTidy();
    expect(await rpc("session/cancel", { sessionId })).toEqual({ sessionId, canceled: [] });
  });

  it("is refused to strangers and for bad input", async () => {
    const { rpc, http, url, server } = await startRouta();
    const { sessionId } = await rpc("session/new", {});
    const { key } = await (await server.api("POST", "/keys", { name: "other", agent: "coder" })).json();
    const status = async (path: string, headers = {}) => (await http(path, { headers })).status;
    expect(await status("/rpc")).toBe(400);
    expect(await status("/rpc?sessionId=nope%00")).toBe(404);
    expect(await status(`/rpc?sessionId=${sessionId}`, { authorization: `Bearer ${key}` })).toBe(404);
    expect(await status(`/rpc?sessionId=${sessionId}`, { authorization: "" })).toBe(401);
    expect(await status(`/rpc?sessionId=${sessionId}`, { "last-event-id": "7" })).toBe(400);
    for (const method of ["session/prompt", "session/cancel", "session/load"]) {
      await expect(wire(`${url}/rpc`, key).call(method, { sessionId, message: "Hi" })).rejects.toThrow(
        "There is no session",
      );
    }
    for (const params of [{ provider: "nope" }, { workspaceId: "nope" }, { role: "BOSS" }, { message: " " }]) {
      await expect(rpc("session/new", params)).rejects.toMatchObject({
        code: -32602,
        message: expect.stringContaining(Object.keys(params)[0]),
      });
    }
  });

  it("names the session methods to a caller who guesses another", async () => {
    const { rpc } = await startRouta();
    await expect(rpc("session/create", {})).rejects.toMatchObject({
      code: -32601,
      message: expect.stringContaining("There are: session/new, session/prompt, session/cancel, session/load."),
    });
  });
});

describe("messages without kind, role or messageId", () => {
  const body = {
    message: { parts: [{ text: "It works" }], contextId: "c" },
    metadata: { workspaceId: "default", agentRole: "GATE" },
  };

  it("start a task at once, or a stream", async () => {
    const { http, until } = await startRouta();
    const { task } = await (await http("/message", { body })).json();
    expect(task).toMatchObject({ contextId: "c", status: { state: "working" } });
    expect((await until(task.id, "COMPLETED")).metadata.verdict).toBe("APPROVED");
    const events = await collect(frames(await http("/message?action=stream", { body })));
    expect(events[0].data.task.contextId).toBe("c");
    expect(events.at(-1).data.statusUpdate).toMatchObject({ final: true, status: { state: "completed" } });
    expect((await http("/message", { body: { message: {} } })).status).toBe(400);
  });

  it("are taken by the standard methods too", async () => {
    const { rpc } = await startRouta();
    const task = await rpc("message/send", { ...body, configuration: { blocking: true } });
    expect(task.metadata.verdict).toBe("APPROVED");
    expect((await rpc("GetTask", { id: task.id })).status.state).toBe("TASK_STATE_COMPLETED");
  });
});
