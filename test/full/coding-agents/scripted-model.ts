// A model on loopback that plays a script at each vendor's wire protocol. As the real ones do, it refuses a wrong key.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export const MODEL_KEY = "sk-a-key-for-the-scripted-model";

/** What each of its answers uses. */
export const TOKENS = { input: 1000, output: 100 };

/** A text ends the turn. The others are calls of tools, which each program names in its own way. */
export type Step =
  | string
  | { write: string; content: string }
  | { run: string; escalate?: boolean }
  | { grep: string; path: string }
  | { mcp: string; tool: string; input: object };

const USAGE = { input_tokens: TOKENS.input, output_tokens: TOKENS.output };
const typed = (events: object[]) => events.map((data) => `event: ${data.type}\ndata: ${JSON.stringify(data)}\n\n`);
const plain = (events: object[]) => events.map((data) => `data: ${JSON.stringify(data)}\n\n`);

const anthropic = {
  path: /\/v1\/messages$/,
  key: (headers) => headers["x-api-key"],
  tools: (body) => body.tools ?? [],
  calls: {
    write: ({ write, content }, dir) => ["Write", { file_path: join(dir, write), content }],
    run: ({ run }) => ["Bash", { command: run }],
    mcp: ({ mcp, tool, input }) => [`mcp__${mcp}__${tool}`, input],
    grep: ({ grep, path }) => ["Grep", { pattern: grep, path, output_mode: "content" }],
  },
  events({ model, tools }, id, { text, tool, input }) {
    // Claude asks for a title whenever it gets round to it, and a test's sums must not depend on that.
    const usage = tools?.length ? USAGE : { input_tokens: 0, output_tokens: 0 };
    const content_block = tool ? { type: "tool_use", id, name: tool.name, input: {} } : { type: "text", text: "" };
    const delta = tool
      ? { type: "input_json_delta", partial_json: JSON.stringify(input) }
      : { type: "text_delta", text };
    const message = {
      id,
      type: "message",
      role: "assistant",
      model,
      content: [],
      usage: { ...usage, output_tokens: 0 },
    };
    return typed([
      { type: "message_start", message },
      { type: "content_block_start", index: 0, content_block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: tool ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ]);
  },
};

const bearer = (headers) => headers.authorization?.replace("Bearer ", "");

const responses = {
  path: /\/v1\/responses$/,
  key: bearer,
  tools: (body) =>
    (body.tools ?? []).flatMap((tool) => tool.tools?.map((inner) => ({ ...inner, namespace: tool.name })) ?? tool),
  calls: {
    write: ({ write, content }) => [
      "apply_patch",
      `*** Begin Patch\n*** Add File: ${write}\n+${content}\n*** End Patch`,
    ],
    mcp: ({ mcp, tool, input }) => [tool, input, `mcp__${mcp}`],
    run: ({ run, escalate }) => [
      "exec_command",
      {
        cmd: run,
        login: false,
        ...(escalate && { sandbox_permissions: "require_escalated", justification: "To write" }),
      },
    ],
  },
  events(_body, id, { text, tool, input }) {
    const call = { id, call_id: id, name: tool?.name, namespace: tool?.namespace };
    const message = { id, type: "message", role: "assistant", content: [{ type: "output_text", text }] };
    let item: object = { ...call, type: "function_call", arguments: JSON.stringify(input) };
    if (tool?.type === "custom") item = { ...call, type: "custom_tool_call", input };
    const words = [
      { type: "response.output_item.added", item: { ...message, content: [] } },
      { type: "response.output_text.delta", item_id: id, delta: text },
    ];
    return typed([
      { type: "response.created", response: { id } },
      ...(tool ? [] : words),
      { type: "response.output_item.done", item: tool ? item : message },
      { type: "response.completed", response: { id, usage: { ...USAGE, total_tokens: TOKENS.input + TOKENS.output } } },
    ]);
  },
};

const google = {
  path: /:streamGenerateContent$/,
  key: (headers) => headers["x-goog-api-key"],
  tools: (body) => (body.tools ?? []).flatMap((tool) => tool.functionDeclarations ?? []),
  calls: {
    write: ({ write, content }) => ["write_file", { file_path: write, content }],
    mcp: ({ mcp, tool, input }) => [`mcp_${mcp}_${tool}`, input],
    run: ({ run }) => ["run_shell_command", { command: run }],
  },
  events(_body, _id, { text, tool, input }) {
    const parts = [tool ? { functionCall: { name: tool.name, args: input } } : { text }];
    const usageMetadata = { promptTokenCount: TOKENS.input, candidatesTokenCount: TOKENS.output };
    return plain([{ candidates: [{ content: { role: "model", parts }, finishReason: "STOP" }], usageMetadata }]);
  },
};

const chat = {
  path: /\/v1\/chat\/completions$/,
  key: bearer,
  tools: (body) => (body.tools ?? []).map((tool) => tool.function),
  calls: {
    write: ({ write, content }) => ["write", { filePath: write, content }],
    mcp: ({ mcp, tool, input }) => [`${mcp}_${tool}`, input],
    run: ({ run }) => ["bash", { command: run, description: "A command" }],
  },
  events({ model }, id, { text, tool, input }) {
    const call = { index: 0, id, type: "function", function: { name: tool?.name, arguments: JSON.stringify(input) } };
    const delta = { role: "assistant", ...(tool ? { tool_calls: [call] } : { content: text }) };
    const choices = [{ index: 0, delta, finish_reason: tool ? "tool_calls" : "stop" }];
    const counts = { prompt_tokens: TOKENS.input, completion_tokens: TOKENS.output };
    return [...plain([{ id, model, choices, usage: counts }]), "data: [DONE]\n\n"];
  },
};

function answerOf(vendor, body, step: Step) {
  if (typeof step === "string") return { text: step };
  const dir = /\/[\w/.-]*\/errand-[\w-]+\/work\b/.exec(JSON.stringify(body))?.[0];
  const [name, input, namespace] = vendor.calls[Object.keys(step)[0]](step, dir);
  const tools = vendor.tools(body);
  // Claude and Codex keep the tools of MCP servers behind a search, and take a call of one that was not searched for.
  const searchable = "mcp" in step && tools.some((tool) => /^tool_?search$/i.test(tool.name ?? tool.type));
  const tool = tools.find((tool) => tool.name === name) ?? (searchable && { name, namespace });
  return tool ? { tool, input } : { text: `The script calls ${name}, which was not offered.` };
}

/** The steps are played in order, over all of a test's tasks. A request that offers no tools, as for a title, takes none. */
export async function startModel(script: Step[]) {
  const steps = [...script];
  /** The bodies of the requests that took a step, as JSON. */
  const requests: string[] = [];
  const server = createServer(async (request, response) => {
    const refuse = (code: number, message: string) =>
      response
        .writeHead(code, { "content-type": "application/json" })
        .end(JSON.stringify({ error: { code, message } }));
    const vendor = [anthropic, responses, google, chat].find(({ path }) => path.test(request.url.split("?")[0]));
    if (!vendor) return refuse(404, "Not found");
    // Codex tries a WebSocket first.
    if (request.method !== "POST") return refuse(426, "Only POST");
    if (vendor.key(request.headers) !== MODEL_KEY) return refuse(401, "Invalid API key");
    const body = await json(request).catch(() => undefined);
    if (!body) return refuse(400, "The body is no JSON");
    const works = vendor.tools(body).length > 0;
    if (works) requests.push(JSON.stringify(body));
    const answer = answerOf(vendor, body, works ? (steps.shift() ?? "The script has ended.") : "A title");
    const events = vendor.events(body, `call_${requests.length}`, answer);
    response.writeHead(200, { "content-type": "text/event-stream" }).end(events.join(""));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  const { port } = server.address() as AddressInfo;
  return { port, url: `http://127.0.0.1:${port}`, requests, steps };
}
