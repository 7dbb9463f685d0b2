import { connect, RemoteTask } from "errand-a2a/client";
import { expect, test } from "vitest";
import { runErrand } from "../../support/process.js";
import { outputOf, scriptedAgent, taskIn } from "../../support/remote.js";
import { collect, folder, say, startErrand } from "../../support/server.js";

const message = (text: string, role = "ROLE_AGENT") => ({ messageId: text, role, parts: [{ text }] });
const asked = message("hi", "ROLE_USER");
const chunk = (text: string, flags = {}, artifactId = "answer") => ({
  artifactUpdate: { taskId: "remote-1", artifact: { artifactId, parts: [{ text }] }, ...flags },
});
const status = (state: string, text?: string) => ({
  statusUpdate: { taskId: "remote-1", status: { state: `TASK_STATE_${state}`, message: text && message(text) } },
});
const END = status("COMPLETED");
const CHUNKS = [chunk("one "), chunk("two", { append: true })];
const MORE = { lastChunk: false };

/** It streams the events, or with none only gives the stored task. */
function agentWith(events: object[] | undefined, stored: object = taskIn("COMPLETED")) {
  const answer = ({ method, emit, response }) => {
    if (method !== "SendStreamingMessage") return method === "SendMessage" ? { task: stored } : stored;
    for (const event of [{ task: taskIn("WORKING") }, ...(events ?? [])]) emit(event);
    response.end();
  };
  return scriptedAgent(answer, { capabilities: { streaming: !!events } });
}

const inHistory = (state: string) => taskIn(state, undefined, { history: [message("Old"), asked, message("one two")] });

test.for<[string, object[] | undefined, object?, object?]>([
  ["the status message", [status("COMPLETED", "one two")]],
  ["a message after the task", [{ message: message("one two") }]],
  ["only the history", undefined, inHistory("COMPLETED")],
  ["only the history, after a stream", [END], inHistory("COMPLETED")],
  ["an artifact that is stored but not streamed", [END], taskIn("COMPLETED", "one two")],
  ["chunks that each hold all so far", [chunk("on"), chunk("one "), chunk("one two"), END]],
  ["chunks that say only that more will come", [chunk("one ", MORE), chunk("two", { lastChunk: true }), END]],
  ["such chunks, with only the last one stored", [chunk("one ", MORE), chunk("two")], taskIn("COMPLETED", "two")],
  ["unmarked chunks, with appendChunks", [chunk("one "), chunk("two"), END], undefined, { appendChunks: true }],
  ["chunks, and then the whole", [...CHUNKS, chunk("one two", { append: false, lastChunk: true }), END]],
  ["chunks, and the whole as another artifact", [...CHUNKS, chunk("one two", {}, "whole"), END]],
])("a reply in %s is passed on once", async ([_name, events, stored, settings]) => {
  const { url } = await agentWith(events, stored);
  const errand = await startErrand({ agents: { far: { kind: "remote", url, ...settings } } });
  const { task, message } = await errand.agent("far").call("SendMessage", say("hi"));
  const said = (message ?? task.status.message)?.parts[0].text ?? "";
  expect(outputOf(task ?? {}) + said).toBe("one two");

  const remote = new RemoteTask(await connect(url, settings));
  await remote.send(say("hi") as never);
  const shown = (await collect(remote.updates())).flatMap(
    (update) => (update.artifactUpdate?.artifact ?? update.statusUpdate?.status.message ?? update.message)?.parts ?? [],
  );
  expect(shown.map(({ text }) => text).join("")).toBe("one two");
});

test.for<[string, object[], object, string, string | undefined]>([
  [
    "a replaced artifact stays replaced",
    [chunk("Draft", MORE), chunk("Final", { append: false }), END],
    {},
    "Final",
    undefined,
  ],
  ["so does one that says nothing of chunks", [chunk("Draft"), chunk("Final"), END], {}, "Final", undefined],
  ["equal chunks are all kept", [chunk("ha", MORE), chunk("ha", MORE), chunk("ha"), END], {}, "hahaha", undefined],
  ["a question is found in the history", [status("INPUT_REQUIRED")], inHistory("INPUT_REQUIRED"), "", "one two"],
  [
    "words from before the message are no reply",
    [END],
    taskIn("COMPLETED", undefined, { history: [message("Old"), asked] }),
    "",
    undefined,
  ],
  ["a task that cannot be read still ends", [END], {}, "", undefined],
])("%s", async ([_name, events, stored, output, said]) => {
  const { url } = await agentWith(events, stored);
  const task = await (await startErrand({ agents: { far: { kind: "remote", url } } })).agent("far").send("hi");
  expect(task.status.state).not.toBe("TASK_STATE_FAILED");
  expect([outputOf(task), task.status.message?.parts[0].text]).toEqual([output, said]);
});

test("the command prints a reply once that comes as chunks, as a whole and as a message", async () => {
  const { url } = await agentWith([...CHUNKS, chunk("one two", { lastChunk: true }), { message: message("one two") }]);
  const printed = await runErrand(["a2a", "stream", "--url", url, "hi"], { cwd: folder() });
  expect(printed).toEqual({ code: 0, stdout: "one two\n", stderr: "" });
});
