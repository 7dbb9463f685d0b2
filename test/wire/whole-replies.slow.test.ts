import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { SkillError } from "../../src/index.js";
import { gate, makeKey, statusText } from "../support/models.js";
import { ADMIN_KEY, AT_ONCE, collect, frames, listenErrand, replyOf, say, startErrand } from "../support/server.js";

const FILE = { url: "https://files.example/a.pdf", mediaType: "application/pdf" };
/** Forty of these are more than a task keeps in memory, and more than it folds at once. */
const BLOCK = `${"x".repeat(28_000)} é`;
const held = gate();

const skills = {
  /** Writes and returns what its data says. */
  async scripted({ data: { write = [], times = 1, result, repeats, fails } }, ctx) {
    const chunks = Array(times).fill(write).flat();
    for (const chunk of chunks) await ctx.write(chunk);
    if (fails) throw new SkillError(fails);
    return repeats ? { message: chunks.join("") } : result;
  },
  async draft({ text }, ctx) {
    await ctx.write(text === "large" ? BLOCK.repeat(40) : "Draft.");
    const answer = await ctx.ask("Send it?");
    await ctx.step(
      "send",
      async ({ attempt }) => {
        if (attempt > 1 || answer.text !== "shaky") return;
        await ctx.write("Sen");
        throw new Error("The line dropped");
      },
      { retry: { delay: 1 } },
    );
    return `Sent: ${answer.text}`;
  },
  async slow(_task, ctx) {
    await ctx.write("one ");
    ctx.progress("Halfway");
    await held.opened;
    return "two";
  },
  async stuck(_task, ctx) {
    await ctx.write("So far");
    await ctx.sleep("1h");
  },
  translate: {
    description: "Translates",
    data: z.object({ language: z.string() }).optional(),
    run: ({ data }) => data?.language ?? "English",
  },
  order: {
    description: "Orders",
    data: z.object({ item: z.string() }),
    run: async ({ data }, ctx) =>
      `${(await ctx.ask("How many?", { schema: z.object({ count: z.int() }) })).data.count} ${data.item}`,
  },
};

let errand: Awaited<ReturnType<typeof listenErrand>>;
beforeAll(async () => {
  errand = await listenErrand({ skills });
});
afterAll(() => errand.close());

const whole = (skill?: string, key?: string) =>
  errand.agent(`host${skill ? `/skills/${skill}` : ""}/replies/whole`, key);
const shown = ({ status, artifacts = [] }) => ({
  artifacts: artifacts.map(({ parts }) => parts),
  message: status.message?.parts,
});
const shownBy = (events) =>
  shown({
    status: events.at(-1).statusUpdate.status,
    artifacts: events.flatMap(({ task, artifactUpdate }) => task?.artifacts ?? artifactUpdate?.artifact ?? []),
  });
const completed = (text: string, ...rest) => ({ artifacts: [[{ text }, ...rest]], message: undefined });
const stopped = (text: string) => ({ artifacts: [], message: [{ text }] });

test.each([
  ["chunks", { write: ["a", "b"], result: "c" }, completed("abc")],
  ["nothing", {}, completed("")],
  ["a message that repeats the chunks", { write: ["a ", "b"], repeats: true }, completed("a b")],
  ["a message that adds to them", { write: ["15"], result: { message: "5" } }, completed("15\n\n5")],
  ["a direct message", { result: { message: "Hi", direct: true } }, completed("Hi")],
  ["only data", { result: { data: [1] } }, completed("[1]")],
  ["the same data twice", { result: { data: { a: 1 }, message: [{ data: { a: 1 } }] } }, completed('{"a":1}')],
  ["data and a message", { result: { data: { a: 1 }, message: "Done" } }, completed('{"a":1}\n\nDone')],
  [
    "text, data and a file",
    { write: ["a"], result: { data: { a: 1 }, artifacts: [{ parts: [FILE, { text: "b" }] }] } },
    completed("a\n\nb", FILE, { data: { a: 1 } }),
  ],
  ["a failure", { write: ["a"], fails: "No" }, stopped("a\n\nNo")],
  ["a large reply", { write: [BLOCK], times: 40, repeats: true }, completed(BLOCK.repeat(40))],
  ["a large failure", { write: [BLOCK], times: 40, fails: "No" }, stopped(`${BLOCK.repeat(40)}\n\nNo`)],
])("%s is said once, alike in a reply, a stream, a resumed stream, a read and a list", async (_, data, expected) => {
  const agent = whole("scripted");
  const task = await agent.send("", { parts: [{ data }] });
  expect(shown(task)).toEqual(expected);
  expect(await agent.get(task.id)).toEqual(task);
  const listed = await agent.call("ListTasks", { contextId: task.contextId, includeArtifacts: true });
  expect(listed.tasks).toEqual([{ artifacts: [], ...task }]);
  const resumed = agent.stream("SubscribeToTask", { id: task.id }, { headers: { "last-event-id": "3" } });
  if (data.write) expect(shownBy(await collect(resumed))).toEqual(expected);
  expect(shownBy(await collect(agent.stream("SendStreamingMessage", say("", { parts: [{ data }] }))))).toEqual(
    expected,
  );
});

test("a running task shows its progress and no output, and a stream resumes after any of its ids", async () => {
  const agent = whole("slow");
  const { id } = await agent.send("Go", AT_ONCE);
  await expect.poll(async () => shown(await agent.get(id))).toEqual(stopped("Halfway"));
  const stream = agent.stream("SubscribeToTask", { id });
  const { value: first } = await stream.next();
  held.open();
  const events = [first, ...(await collect(stream))];
  expect(shownBy(events)).toEqual(completed("one two"));
  const after = ({ seq }) => collect(agent.stream("SubscribeToTask", { id }, { headers: { "last-event-id": seq } }));
  expect(await Promise.all(events.map(after))).toEqual([events.slice(1), events.slice(1), []]);
});

test("v0.3's REST streams it too, and marks only the last event as final", async () => {
  const data = { write: ["a", "b"], repeats: true };
  const response = await fetch(`${errand.url}/a2a/host/skills/scripted/replies/whole/v1/message:stream`, {
    method: "POST",
    headers: { authorization: `Bearer ${ADMIN_KEY}`, "content-type": "application/json" },
    body: JSON.stringify({ message: { messageId: "1", role: "ROLE_USER", content: [{ data: { data } }] } }),
  });
  const events = (await collect(frames(response))).map((frame) => frame.data);
  expect(events.flatMap(({ artifactUpdate }) => artifactUpdate?.artifact.parts ?? [])).toEqual([{ text: "ab" }]);
  expect(events.filter(({ statusUpdate }) => statusUpdate?.final)).toEqual(events.slice(-1));
});

test("a canceled task tells what it had written", async () => {
  const { id } = await errand.send("Go", { skill: "stuck", ...AT_ONCE });
  await expect.poll(async () => replyOf(await errand.get(id))).toBe("So far");
  expect(shown(await whole().call("CancelTask", { id }))).toEqual(stopped("So far\n\nThe task was canceled."));
});

test("an agent's setting chooses the shape, the URL overrules it, and OmniRoute's dialect keeps its own", async () => {
  const server = await startErrand({ skills, replies: "whole" });
  const parts = [{ data: { write: ["a"], repeats: true } }];
  const task = await server.send("", { skill: "scripted", parts });
  expect(shown(task)).toEqual(completed("a"));
  const stored = await server.agent("host/replies/chunks").get(task.id);
  expect(shown(stored)).toEqual({ artifacts: [[{ text: "a" }]], message: [{ text: "a" }] });
  expect(await server.call("tasks/get", { id: task.id })).toMatchObject({ artifacts: [{ parts: [{ text: "a" }] }] });
  const omniRoute = { skill: "draft", messages: [{ role: "user", content: "Go" }] };
  expect((await server.call("message/send", omniRoute)).artifacts).toMatchObject([
    { content: "Draft." },
    { content: "Send it?" },
  ]);
});

test("words are not taken for the value of an option", async () => {
  expect(replyOf(await whole("translate").send("Bonjour"))).toBe("English");
  expect(replyOf(await whole("translate").send('```json\n{"language":"Dutch"}\n```'))).toBe("Dutch");
});

describe("a question", () => {
  test.each([
    ["small", "yes", "Draft."],
    ["small", "shaky", "Draft."],
    ["large", "shaky", BLOCK.repeat(40)],
  ])(
    "follows a %s output, which the reply to %s does not repeat and the history keeps",
    async (size, answer, draft) => {
      const agent = whole("draft");
      const asked = await agent.send(size);
      expect(shown(asked)).toEqual(stopped(`${draft}\n\nSend it?`));
      const { tasks } = await agent.call("ListTasks", { contextId: asked.contextId });
      expect(tasks).toEqual([asked]);
      const events = await collect(agent.stream("SendStreamingMessage", say(answer, { contextId: asked.contextId })));
      expect(shownBy(events)).toEqual(completed(`Sent: ${answer}`));
      const task = await agent.get(asked.id);
      expect([shown(task), task.history[1]]).toEqual([completed(`Sent: ${answer}`), asked.status.message]);
    },
  );

  test("is not answered by its context alone at a plain URL, by another caller, or for another skill", async () => {
    const { id, contextId } = await whole("draft").send("Go");
    const { key } = await makeKey(errand, { name: "ada" });
    await whole("draft", key).send("yes", { contextId });
    await whole().send("yes", { contextId, skill: "directory" });
    await whole("directory").send("yes", { contextId });
    const second = await errand.send("yes", { contextId, skill: "draft" });
    expect(statusText(await errand.get(id))).toBe("Send it?");
    await expect(whole().send("yes", { contextId })).rejects.toThrow("each wait for an answer");
    await errand.call("CancelTask", { id: second.id });
    expect(await whole().send("yes", { contextId })).toMatchObject({ id, status: { state: "TASK_STATE_COMPLETED" } });
  });

  test("is answered once by a message that is repeated with its key, in the context that a header names", async () => {
    const headers = { "x-errand-context": "chat-7" };
    const { task } = await whole("order").call("SendMessage", say('{"item":"tea"}'), { headers });
    const answer = () =>
      whole("order").call("SendMessage", say('{"count":2}'), { headers: { ...headers, "idempotency-key": "a" } });
    const answered = await answer();
    expect(answered.task).toMatchObject({
      id: task.id,
      contextId: "chat-7",
      status: { state: "TASK_STATE_COMPLETED" },
    });
    expect(await answer()).toEqual(answered);
  });

  test("takes JSON text for the data that its schema asks for, as a skill does", async () => {
    await expect(errand.send('{"item":"tea"}', { skill: "order" })).rejects.toThrow("needs a data part");
    const { contextId } = await whole("order").send('{"item":"tea"}');
    await expect(whole("order").send('{"count":"two"}', { contextId })).rejects.toThrow("goes on waiting");
    expect(replyOf(await whole("order").send('{"count":2}', { contextId }))).toBe("2 tea");
  });

  test("takes the one value that its schema asks for, and names the fields that words do not give", async () => {
    const { contextId } = await whole("order").send("green tea");
    await expect(whole("order").send("two", { contextId })).rejects.toThrow('JSON of the form {"count": integer}.');
    expect(replyOf(await whole("order").send("2", { contextId }))).toBe("2 green tea");
  });
});
