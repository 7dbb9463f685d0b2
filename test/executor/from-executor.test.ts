import { readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import * as sdk from "@a2a-js/sdk";
import {
  AgentEvent,
  type AgentExecutor,
  DefaultRequestHandler,
  InMemoryTaskStore,
  ServerCallContext,
} from "@a2a-js/sdk/server";
import { fromExecutor } from "errand-a2a";
import { expect, test } from "vitest";
import { collect, folder, say, startErrand } from "../support/server.js";

/** An executor as the SDK's samples write one: it publishes the task, and then what `work` tells it to. */
function executorOf(work, cancelTask = async () => {}): AgentExecutor {
  return {
    cancelTask,
    async execute(request, bus) {
      const { taskId, contextId, task, userMessage } = request;
      const message = (text: string) => ({ messageId: text, role: "ROLE_AGENT", taskId, contextId, parts: [{ text }] });
      const submitted = sdk.Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } });
      bus.publish(AgentEvent.task(task ?? { ...submitted, history: [userMessage] }));
      const status = (state: string, text?: string, metadata?: object) => {
        const update = {
          taskId,
          contextId,
          status: { state: `TASK_STATE_${state}`, message: text && message(text) },
          metadata,
        };
        bus.publish(AgentEvent.statusUpdate(sdk.TaskStatusUpdateEvent.fromJSON(update)));
      };
      const chunk = (text: string, append = false) => {
        const update = { taskId, contextId, artifact: { artifactId: "out", parts: [{ text }] }, append };
        bus.publish(AgentEvent.artifactUpdate(sdk.TaskArtifactUpdateEvent.fromJSON(update)));
      };
      await work({ request, text: userMessage.parts[0]?.content?.value, status, chunk });
      bus.finished();
    },
  };
}

const serve = (executor: AgentExecutor, skill = {}, options = {}) =>
  startErrand({ skills: { brought: fromExecutor(executor, skill) }, defaultSkill: "brought", ...options });

const texts = (holders = []) => holders.flatMap(({ parts }) => parts.map((part) => part.text));

const booking = executorOf(({ request, text, status, chunk }) => {
  status("WORKING");
  chunk(`${text};`, request.task !== undefined);
  const { history, artifacts } = sdk.Task.toJSON(request.task ?? sdk.Task.fromJSON({})) as sdk.Task;
  if (text === "book") status("INPUT_REQUIRED", "Where to?");
  else if (text === "Oslo") status("AUTH_REQUIRED", "Sign in");
  else status("COMPLETED", `${texts(history)} | ${texts(artifacts)}`, { booked: true });
});

test("an executor holds the same conversation here as under the SDK's own handler", async () => {
  const server = await serve(booking);
  const card = sdk.AgentCard.fromJSON(server.generateAgentCard(server.url));
  const handler = new DefaultRequestHandler(card, new InMemoryTaskStore(), booking);
  const official = async (text, options) =>
    sdk.Task.toJSON(
      await handler.sendMessage(sdk.SendMessageRequest.fromJSON(say(text, options)), new ServerCallContext()),
    );

  async function converse(send) {
    const turns = [];
    let taskId: string | undefined;
    for (const text of ["book", "Oslo", "token"]) {
      const { id, status, artifacts, metadata } = await send(text, { taskId });
      taskId = id;
      turns.push({ state: status.state, said: texts([status.message]), output: texts(artifacts), metadata });
    }
    return turns;
  }

  const turns = await converse(server.send);
  expect(turns).toEqual(await converse(official));
  expect(turns.at(-1)).toMatchObject({ state: "TASK_STATE_COMPLETED", output: ["book;", "Oslo;", "token;"] });
});

test("a question outlasts a restart, and earlier turns are not executed again", async () => {
  const executed = [];
  const counting: AgentExecutor = {
    ...booking,
    execute(request, bus) {
      executed.push(request.userMessage.parts[0]?.content?.value);
      return booking.execute(request, bus);
    },
  };
  const db = join(folder(), "errand.db");
  const before = await serve(counting, {}, { db });
  const { id } = await before.send("book");
  await before.close();
  const { status, artifacts } = await (await serve(counting, {}, { db })).send("Paris", { taskId: id });
  expect(texts([status.message])).toEqual(["book,Where to?,Paris | book;"]);
  expect([texts(artifacts), executed]).toEqual([
    ["book;", "Paris;"],
    ["book", "Paris"],
  ]);
});

test("its stream can be resumed from any event", async () => {
  const server = await serve(
    executorOf(({ status, chunk }) => {
      status("WORKING", "Thinking");
      for (const [n, text] of ["a", "b", "c"].entries()) chunk(text, n > 0);
      status("COMPLETED");
    }),
  );
  const events = await collect(server.stream("SendStreamingMessage", say("Go")));
  expect(texts(events.flatMap(({ statusUpdate }) => statusUpdate?.status.message ?? []))).toEqual(["Thinking"]);
  const at = events.findIndex((event) => event.artifactUpdate);
  const headers = { "last-event-id": String(events[at].seq) };
  const resumed = await collect(server.stream("SubscribeToTask", { id: events[0].task.id }, { headers }));
  expect(resumed).toEqual(events.slice(at + 1));
  expect(texts(resumed.flatMap(({ artifactUpdate }) => artifactUpdate?.artifact ?? []))).toEqual(["b", "c"]);
});

/** Works until `cancelTask` is called, and then publishes more. */
function stubborn() {
  const canceled: string[] = [];
  let stop = () => {};
  const executor = executorOf(
    async ({ chunk, status }) => {
      chunk("early");
      await new Promise<void>((resolve) => {
        stop = resolve;
      });
      chunk("late", true);
      status("COMPLETED");
    },
    async (...[id]: string[]) => {
      canceled.push(id);
      stop();
    },
  );
  return { executor, canceled };
}

test("a cancel reaches cancelTask, and what the executor publishes afterwards is dropped", async () => {
  const { executor, canceled } = stubborn();
  const server = await serve(executor);
  const { id } = await server.send("Go", { configuration: { returnImmediately: true } });
  await expect.poll(async () => texts((await server.get(id)).artifacts)).toEqual(["early"]);
  await server.call("CancelTask", { id });
  await expect.poll(() => canceled).toEqual([id]);
  const { status, artifacts } = await server.get(id);
  expect([status.state, texts(artifacts)]).toEqual(["TASK_STATE_CANCELED", ["early"]]);
});

test("with resumable, a restart executes the message again and replaces the unfinished output", async () => {
  const db = join(folder(), "errand.db");
  const { executor, canceled } = stubborn();
  const before = await serve(executor, { resumable: true }, { db });
  const { id } = await before.send("Go", { configuration: { returnImmediately: true } });
  await expect.poll(async () => texts((await before.get(id)).artifacts)).toEqual(["early"]);
  await before.close();
  const quick = executorOf(({ chunk, status }) => [chunk("again"), status("COMPLETED")]);
  const after = await serve(quick, { resumable: true }, { db });
  await expect.poll(async () => (await after.get(id)).status.state).toBe("TASK_STATE_COMPLETED");
  expect([texts((await after.get(id)).artifacts), canceled]).toEqual([["again"], []]);
});

test("a lone message is the reply, in place of a task", async () => {
  const reply = sdk.Message.fromJSON({ messageId: "r", role: "ROLE_AGENT", parts: [{ text: "Hello" }] });
  const server = await serve({
    execute: async (_, bus) => bus.publish(AgentEvent.message(reply)),
    cancelTask: async () => {},
  });
  expect(await server.call("SendMessage", say("Hi"))).toMatchObject({ message: { parts: [{ text: "Hello" }] } });
});

test.each([
  ["rejects", ({ status }) => status("REJECTED", "Not my job"), "TASK_STATE_REJECTED", /^Not my job$/],
  ["fails", ({ status }) => status("FAILED", "No seats"), "TASK_STATE_FAILED", /^No seats$/],
  ["throws", () => Promise.reject(new Error("password=hunter2")), "TASK_STATE_FAILED", /^(?!.*hunter2)/],
  ["returns too soon", ({ status }) => status("WORKING"), "TASK_STATE_FAILED", /without ending its task/],
])("an executor that %s ends its task", async (_, work, state, reason) => {
  const { status } = await (await serve(executorOf(work))).send("Go");
  expect(status).toMatchObject({ state, message: { parts: [{ text: expect.stringMatching(reason) }] } });
});

test("the executor is told the caller, the metadata and the tasks that the message refers to", async () => {
  const requests = [];
  const server = await serve(executorOf(({ request, status }) => [requests.push(request), status("COMPLETED")]));
  const { key } = await (await server.api("POST", "/keys", { name: "ada" })).json();
  const agent = server.agent(undefined, key);
  const { id, contextId } = await agent.send("One");
  await agent.send("Two", { contextId, referenceTaskIds: [id], metadata: { tone: "dry" } });
  expect(requests[1]).toMatchObject({
    context: { user: { userName: "ada" } },
    request: { metadata: { tone: "dry" } },
    referenceTasks: [{ id }],
  });
});

test("a class in place of its instance is refused at once", () => {
  expect(() => fromExecutor(class {} as never)).toThrow(/takes an instance/);
});

test("the executor of docs/guides/executors.md runs from a skills folder", async () => {
  const [, source] = /```ts\n(.*?)```/s.exec(readFileSync("docs/guides/executors.md", "utf8")) ?? [];
  const project = folder({ "skills/greeter.ts": source });
  symlinkSync(resolve("node_modules"), join(project, "node_modules"));
  const server = await startErrand({ skills: join(project, "skills") });
  const { message } = await server.call("SendMessage", say("Ada", { skill: "greeter" }));
  expect(message.parts).toEqual([{ text: "Hello, Ada" }]);
});

test("an executor sees the request's configuration", async () => {
  const server = await serve(
    executorOf(({ request, status }) => status("COMPLETED", `${request.request.configuration.acceptedOutputModes}`)),
  );
  const { status } = await server.send("hi", { configuration: { acceptedOutputModes: ["image/png"] } });
  expect(status.message.parts[0].text).toBe("image/png");
});
