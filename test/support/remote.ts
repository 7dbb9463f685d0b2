// Other people's agents: real servers made with the official JS SDK in both versions, and hand-written ones.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type RequestListener, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import * as v1 from "@a2a-js/sdk";
import * as v1Server from "@a2a-js/sdk/server";
import * as v1Express from "@a2a-js/sdk/server/express";
import * as v03Server from "a2a-sdk-v03/server";
import * as v03Express from "a2a-sdk-v03/server/express";
import express from "express";
import { onTestFinished } from "vitest";

type Version = "1.0" | "0.3";
export const VERSIONS: Version[] = ["1.0", "0.3"];

/** A server on a free loopback port, closed when the test ends. */
export async function listen(handler: RequestListener, port = 0) {
  const server = createServer(handler).listen(port, "127.0.0.1");
  await once(server, "listening");
  const close = async () => {
    const closed = new Promise((resolve) => server.close(resolve));
    server.closeAllConnections();
    await closed;
  };
  onTestFinished(close);
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, server, close };
}

/** What the agent publishes, each in its SDK's own shape. */
function voice(version: Version, bus, taskId: string, contextId: string) {
  const older = version === "0.3";
  const part = (content) => ({ ...(older && { kind: "text" in content ? "text" : "data" }), ...content });
  const message = (text: string) => ({
    ...(older ? { kind: "message", role: "agent" } : { role: "ROLE_AGENT" }),
    messageId: randomUUID(),
    contextId,
    parts: [part({ text })],
  });
  const status = (state: string, text?: string) => ({
    state: older ? state : `TASK_STATE_${state.toUpperCase().replace("-", "_")}`,
    timestamp: new Date().toISOString(),
    ...(text && { message: { ...message(text), taskId } }),
  });
  const publish = (kind: string, event, wrap, codec) =>
    bus.publish(older ? { kind, ...event } : wrap(codec.fromJSON(event)));
  const { AgentEvent } = v1Server;
  return {
    reply: (text: string) => publish("message", message(text), AgentEvent.message, v1.Message),
    open: (context) => {
      const { task, userMessage } = context;
      if (task) return older || bus.publish(AgentEvent.task(task));
      const history = [older ? userMessage : v1.Message.toJSON(userMessage)];
      publish("task", { id: taskId, contextId, status: status("submitted"), history }, AgentEvent.task, v1.Task);
    },
    status: (state: string, text?: string, metadata?: object) => {
      const event = { taskId, contextId, status: status(state, text), metadata, final: state !== "working" };
      publish("status-update", event, AgentEvent.statusUpdate, v1.TaskStatusUpdateEvent);
    },
    chunk: (artifactId: string, content: object, append = false) => {
      const event = { taskId, contextId, artifact: { artifactId, parts: [part(content)] }, append };
      publish("artifact-update", event, AgentEvent.artifactUpdate, v1.TaskArtifactUpdateEvent);
    },
  };
}

function cardOf(version: Version, url: string, { streaming, binding }) {
  const same = {
    name: "Analyst",
    description: `Reads numbers, at ${url}`,
    version: "2.1.0",
    provider: { organization: "Numbers Ltd", url: "https://numbers.example" },
    documentationUrl: `${url}/docs`,
    capabilities: { streaming },
    defaultInputModes: ["text/plain", "application/json"],
    defaultOutputModes: ["text/plain"],
    skills: [
      { id: "summarize", name: "Summarize", description: "Sums up maintenance costs", tags: ["finance"] },
      { id: "forecast", name: "Forecast", description: "Looks ahead", tags: ["planning"] },
    ],
  };
  if (version === "0.3") return { ...same, protocolVersion: "0.3.0", url: `${url}/rpc`, preferredTransport: binding };
  const supportedInterfaces = [{ url: `${url}/rpc`, protocolBinding: binding, protocolVersion: "1.0" }];
  return v1.AgentCard.fromJSON({ ...same, supportedInterfaces });
}

interface OfficialOptions {
  streaming?: boolean;
  binding?: "JSONRPC" | "HTTP+JSON";
  /** Stands before the agent's endpoint, with the body parsed. */
  before?: express.RequestHandler;
  port?: number;
}

/**
 * Its first word says what it does: `hold` writes "one ", waits for `release()` and writes "two three"; `ask`, `fail`,
 * `reject` and `message` do as they say; `late` makes its task only after `release()`. Anything else is echoed.
 */
export async function officialAgent(version: Version, options: OfficialOptions = {}) {
  const { streaming = true, binding = "JSONRPC", before = (_request, _response, next) => next(), port } = options;
  const app = express();
  const server = await listen(app, port);
  const requests: { method: string; params; headers }[] = [];
  const runs: { taskId: string; contextId: string; text: string; parts }[] = [];
  const canceled: string[] = [];
  let release = () => {};
  const released = new Promise<void>((resolve) => {
    release = resolve;
  });

  const executor = {
    async execute(context, bus) {
      const { taskId, contextId, userMessage } = context;
      const { parts } = version === "0.3" ? userMessage : (v1.Message.toJSON(userMessage) as never);
      const text = parts.map((part) => part.text ?? "").join("");
      runs.push({ taskId, contextId, text, parts });
      const says = voice(version, bus, taskId, contextId);
      if (text === "message") return says.reply("A plain reply");
      if (text === "late") await released;
      says.open(context);
      says.status("working", "Thinking");
      if (text === "fail") return says.status("failed", `The books at ${server.url} are missing`);
      if (text === "reject") return says.status("rejected", "Not my field");
      if (text === "ask" || text === "again") {
        says.chunk("answer", { text: "Draft. " }, text === "again");
        return says.status("input-required", "Which year?");
      }
      if (text === "hold" || text === "late") {
        says.chunk("answer", { text: "one " });
        await (text === "hold" ? released : new Promise(() => {}));
        for (const word of ["two ", "three"]) says.chunk("answer", { text: word }, true);
      } else {
        says.chunk("answer", { text: "You said: " }, Boolean(context.task));
        says.chunk("answer", { text }, true);
        for (const { data } of parts) if (data) says.chunk("figures", { data });
      }
      says.status("completed", undefined, { confidence: "high" });
    },
    async cancelTask(taskId: string, bus) {
      voice(version, bus, taskId, runs.find((run) => run.taskId === taskId)?.contextId ?? "").status("canceled");
    },
  };

  const [sdk, routes] = version === "1.0" ? [v1Server, v1Express] : ([v03Server, v03Express] as never);
  const card = cardOf(version, server.url, { streaming, binding });
  const requestHandler = new sdk.DefaultRequestHandler(card as never, new sdk.InMemoryTaskStore(), executor as never);
  const cancelTask = requestHandler.cancelTask.bind(requestHandler);
  requestHandler.cancelTask = (params, context) => {
    canceled.push(params.id);
    return cancelTask(params, context);
  };
  const handler = binding === "JSONRPC" ? routes.jsonRpcHandler : routes.restHandler;
  app.use("/.well-known/agent-card.json", routes.agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/rpc", express.json({ type: "application/*", limit: "5mb" }), ({ body, headers }, _response, next) => {
    requests.push({ method: body?.method, params: body?.params, headers });
    next();
  });
  app.use("/rpc", before, handler({ requestHandler, userBuilder: routes.UserBuilder.noAuthentication }));
  return { ...server, requests, runs, canceled, release };
}

export interface ScriptedCall {
  method: string;
  // biome-ignore lint/suspicious/noExplicitAny: whatever came over the wire.
  params: any;
  headers: Record<string, unknown>;
  response: ServerResponse;
  /** Starts an event stream if need be, and writes one result to it. */
  emit(result: unknown): void;
}

/** An agent written by hand. What `answer` returns is the result, and what it throws the error; undefined is silence. */
export async function scriptedAgent(
  answer: (call: ScriptedCall) => unknown,
  card: object = {},
  file = "agent-card.json",
) {
  const calls: ScriptedCall[] = [];
  const state = { card };
  const server = await listen(async (request, response) => {
    const reply = (body: object) => response.setHeader("content-type", "application/json").end(JSON.stringify(body));
    if (request.method === "GET") {
      if (request.url !== `/.well-known/${file}`) return response.writeHead(404).end();
      const supportedInterfaces = [{ url: `${server.url}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
      return reply({
        name: "Scripted",
        description: "Written by hand",
        version: "1",
        supportedInterfaces,
        ...state.card,
      });
    }
    const { id, method, params } = (await json(request)) as never;
    const emit = (result: unknown) => {
      if (!response.headersSent) response.setHeader("content-type", "text/event-stream");
      response.write(`data: ${JSON.stringify({ jsonrpc: "2.0", id, result })}\n\n`);
    };
    const call = { method, params, headers: request.headers, response, emit };
    calls.push(call);
    try {
      const result = await answer(call);
      if (result !== undefined) reply({ jsonrpc: "2.0", id, result });
    } catch (error) {
      reply({ jsonrpc: "2.0", id, error });
    }
  });
  return { ...server, calls, state };
}

/** A v1.0 task, for a scripted agent to give. */
export const taskIn = (state: string, text?: string, more: object = {}) => ({
  id: "remote-1",
  contextId: "remote-context",
  status: { state: `TASK_STATE_${state}` },
  ...(text !== undefined && { artifacts: [{ artifactId: "answer", parts: [{ text }] }] }),
  ...more,
});

/** Speaks `homie-jsonrpc-1` and nothing else. Each task is pending, then in progress, then completed. */
export function homieAgent(card: object = {}) {
  const tasks = new Map<string, { said: unknown[]; states: string[] }>();
  const answer = ({ method, params }: ScriptedCall) => {
    if (method === "quotes/get") return { quote: params.rooms * 100 };
    if (method === "message/send") {
      if (!params.message.parts.every(({ type }) => type?.includes("/"))) throw { code: -32602, message: "No type" };
      const id = randomUUID();
      tasks.set(id, { said: params.message.parts, states: ["in-progress", "completed"] });
      return { id, status: { state: "pending" } };
    }
    if (method !== "tasks/get") throw { code: -32601, message: "Method not found" };
    const task = tasks.get(params.id);
    if (!task) throw { code: -32001, message: "Task not found" };
    const state = task.states.shift() ?? "completed";
    const parts = [
      { type: "text/plain", content: "Costs are low." },
      { type: "application/json", content: { said: task.said } },
    ];
    return { id: params.id, status: { state }, ...(state === "completed" && { artifacts: [{ parts }] }) };
  };
  const homie = {
    supportedInterfaces: undefined,
    name: "Property advisor",
    skills: [{ id: "costs", name: "Costs", description: "Estimates upkeep", tags: ["property"] }],
    authentication: { schemes: ["apiKey"] },
    "x-homie-pricing": { model: "per_call", amount: "0.05", currency: "USDh" },
  };
  return scriptedAgent(answer, { ...homie, ...card }, "agent.json");
}

/** The text of a task's artifacts. */
export const outputOf = (task): string =>
  (task.artifacts ?? []).flatMap(({ parts }) => parts.map((part) => part.text ?? "")).join("");
