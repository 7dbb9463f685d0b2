import { describe, expect, test } from "vitest";
import { folder, replyOf, say } from "../support/server.js";
import { rpc, startWire } from "./skills.js";

describe("a malformed message", () => {
  test.for([
    [{ messageId: undefined }, "message.messageId: Required"],
    [{ messageId: "" }, "message.messageId: Required"],
    [{ role: undefined }, "message.role: Required"],
    [{ role: 0 }, "message.role: Required"],
    [{ role: "wizard" }, "message.role"],
    [{ role: 7 }, "message.role"],
    [{ parts: [] }, "message.parts: At least one"],
    [{ parts: "hi" }, "message.parts"],
    [{ parts: [{}] }, "message.parts[0]: Expected exactly one"],
    [{ parts: [null] }, "message.parts[0]"],
    [{ parts: [{ text: "a", url: "https://example.com" }] }, "message.parts[0]: Expected exactly one"],
    [{ parts: [{ text: "a" }, { text: { a: 1 } }] }, "message.parts[1].text"],
    [{ parts: [{ text: 5 }] }, "message.parts[0].text"],
    [{ parts: [{ raw: "not base64!" }] }, "message.parts[0].raw: Expected base64"],
    [{ parts: [{ raw: "abcde" }] }, "message.parts[0].raw: Expected base64"],
    [{ parts: [{ text: "a", metadata: [] }] }, "message.parts[0].metadata"],
    [{ contextId: 5 }, "message.contextId"],
    [{ configuration: { returnImmediately: "yes" } }, "configuration.returnImmediately"],
  ])("%j is refused by its field, and makes no task", async ([change, named]) => {
    const server = await startWire();
    const error = await server.call("SendMessage", say("hi", change)).catch((error) => error);
    expect(error).toMatchObject({ code: -32602, message: expect.stringContaining(named) });
    expect(error.data[1].fieldViolations[0].field).toBe(named.split(":")[0]);
    expect(await server.count()).toBe(0);
  });

  test("with thousands of faults gets a short answer", async () => {
    const server = await startWire();
    const response = await server.post("SendMessage", say("hi", { parts: Array(900).fill({}) }));
    expect((await response.text()).length).toBeLessThan(3000);
  });
});

test("ProtoJSON's other spellings are read, and the answer uses names and camelCase", async () => {
  const server = await startWire();
  const { task } = await server.call("SendMessage", {
    unknown: true,
    message: {
      message_id: "m1",
      context_id: "c1",
      task_id: "",
      role: 1,
      mood: "fine",
      metadata: null,
      parts: [{ text: "hi", media_type: "text/plain", data: null, url: null }],
    },
    configuration: { history_length: "1", return_immediately: null },
  });
  expect(task.history).toEqual([
    {
      messageId: "m1",
      contextId: "c1",
      taskId: task.id,
      role: "ROLE_USER",
      parts: [{ text: "hi", mediaType: "text/plain" }],
    },
  ]);
});

test("every kind of part reaches the skill intact", async () => {
  const server = await startWire();
  const parts = [
    { text: "" },
    { text: "NUL \0, a lone \ud800 and 🎉", metadata: { a: [1] } },
    { raw: "AP/+", filename: "a.bin", mediaType: "application/x-thing" },
    { url: "https://example.com/a.png", mediaType: "image/png" },
    { data: null },
    { data: [1, "two"] },
    { data: false },
    { data: JSON.parse('{"__proto__":{"a":1},"snake_case":null}') },
  ];
  const task = await server.send("", { skill: "mirror", parts });
  expect(task.artifacts[0].parts).toEqual(parts);
  expect((await server.get(task.id)).history[0].parts).toEqual(parts);
});

test("URL-safe base64 without padding is stored in the standard form", async () => {
  const server = await startWire();
  const task = await server.send("", { skill: "mirror", parts: [{ raw: "AP_-AA" }] });
  expect(task.artifacts[0].parts).toEqual([{ raw: "AP/+AA==" }]);
});

test("a part outside the skill's input modes is -32005", async () => {
  const server = await startWire();
  for (const part of [{ raw: "AA==" }, { url: "https://example.com/a" }, { data: null }]) {
    await expect(server.send("", { skill: "text-only", parts: [part] })).rejects.toMatchObject({ code: -32005 });
  }
});

test("historyLength 0 gives no history, 1 the newest message, and -1 an error", async () => {
  const server = await startWire();
  const { id } = await server.send("first", { skill: "ask" });
  const answered = await server.send("blue", { taskId: id, configuration: { historyLength: 0 } });
  expect(answered).not.toHaveProperty("history");
  expect(await server.call("GetTask", { id, historyLength: 0 })).not.toHaveProperty("history");
  expect((await server.call("GetTask", { id, historyLength: 1 })).history).toMatchObject([
    { parts: [{ text: "blue" }] },
  ]);
  expect((await server.get(id)).history).toHaveLength(3);
  await expect(server.call("GetTask", { id, historyLength: -1 })).rejects.toMatchObject({ code: -32602 });
  await expect(server.send("a", { configuration: { historyLength: -1 } })).rejects.toMatchObject({ code: -32602 });
});

describe("a message that names a task", () => {
  test("with another contextId is refused, and the task is untouched", async () => {
    const server = await startWire();
    const parked = await server.send("go", { skill: "ask" });
    await expect(server.send("x", { taskId: parked.id, contextId: "other" })).rejects.toMatchObject({ code: -32602 });
    expect(await server.get(parked.id)).toEqual(parked);
  });

  test("that has ended is -32004, and one that never was is -32001", async () => {
    const server = await startWire();
    const { id } = await server.send("hi");
    await expect(server.send("x", { taskId: id })).rejects.toMatchObject({ code: -32004 });
    await expect(server.send("x", { taskId: "invented" })).rejects.toMatchObject({ code: -32001 });
  });

  test("that is running is told to wait", async () => {
    const server = await startWire();
    const { id } = await server.start("held");
    await expect(server.send("x", { taskId: id })).rejects.toMatchObject({
      code: -32004,
      message: expect.stringMatching(/wait/i),
    });
  });

  test("wins alone among answers that arrive together", async () => {
    const server = await startWire();
    const { id } = await server.send("go", { skill: "ask" });
    const colours = ["red", "green", "blue"];
    const answers = await Promise.allSettled(colours.map((colour) => server.send(colour, { taskId: id })));
    expect(answers.flatMap((answer) => answer.reason?.code ?? [])).toEqual([-32004, -32004]);
    const winner = colours[answers.findIndex(({ status }) => status === "fulfilled")];
    expect(replyOf(await server.get(id))).toBe(`You said ${winner}`);
  });
});

test("returnImmediately gives the task at once, and the work goes on", async () => {
  const server = await startWire();
  const task = await server.start("held");
  expect(task.status.state).toMatch(/SUBMITTED|WORKING/);
  server.release();
  await expect.poll(async () => replyOf(await server.get(task.id))).toBe("ab");
});

test("a send whose caller hangs up still completes", async () => {
  const server = await startWire();
  const hangUp = new AbortController();
  const sending = server.call("SendMessage", say("go", { skill: "held" }), { signal: hangUp.signal });
  await expect.poll(server.count).toBe(1);
  hangUp.abort();
  await expect(sending).rejects.toThrow(/abort/);
  server.release();
  const completed = { status: "TASK_STATE_COMPLETED" };
  await expect.poll(async () => (await server.call("ListTasks", completed)).totalSize).toBe(1);
});

test("a skill may reply with a message in place of a task", async () => {
  const server = await startWire();
  expect(await server.call("SendMessage", say("hi", { skill: "direct" }))).toMatchObject({
    message: { role: "ROLE_AGENT", parts: [{ text: "Just this" }] },
  });
});

describe("Idempotency-Key", () => {
  const once = { headers: { "idempotency-key": "order-1" } };

  test("makes one task for its caller, and another for another caller", async () => {
    const server = await startWire();
    const first = await server.call("SendMessage", say("hi"), once);
    expect(await server.call("SendMessage", say("hi"), once)).toEqual(first);
    expect(server.seen).toHaveLength(1);
    const other = await server.newKey("other");
    expect((await other.call("SendMessage", say("hi"), once)).task.id).not.toBe(first.task.id);
  });

  test("holds across a restart", async () => {
    const db = `${folder()}/errand.db`;
    const before = await startWire({ db });
    const first = await before.call("SendMessage", say("hi"), once);
    await before.close();
    const after = await startWire({ db });
    expect(await after.call("SendMessage", say("hi"), once)).toEqual(first);
    expect(after.seen).toEqual([]);
  });

  test("makes a duplicate that arrives meanwhile wait for the same answer", async () => {
    const server = await startWire();
    const both = [1, 2].map(() => server.call("SendMessage", say("go", { skill: "held" }), once));
    await expect.poll(server.count).toBe(1);
    server.release();
    const [first, second] = await Promise.all(both);
    expect(replyOf(first.task)).toBe("ab");
    expect(second).toEqual(first);
  });

  test("is refused with a different body", async () => {
    const server = await startWire();
    await server.call("SendMessage", say("hi"), once);
    await expect(server.call("SendMessage", say("bye"), once)).rejects.toThrow(/^Idempotency-Key/);
    expect(await server.count()).toBe(1);
  });
});

test("the same messageId twice makes two tasks", async () => {
  const server = await startWire();
  await Promise.all([1, 2].map(() => server.raw(rpc("SendMessage", say("hi", { messageId: "same" })))));
  expect(await server.count()).toBe(2);
});

test("cancel is repeatable, and a completed task is -32002", async () => {
  const server = await startWire();
  const { id } = await server.start("slow", "100000");
  for (const _ of [1, 2]) expect((await server.call("CancelTask", { id })).status.state).toBe("TASK_STATE_CANCELED");
  const done = await server.send("hi");
  await expect(server.call("CancelTask", { id: done.id })).rejects.toMatchObject({ code: -32002 });
});

describe("ListTasks", () => {
  test("pages through tasks, newest first, with filters", async () => {
    const server = await startWire();
    const made = [];
    for (const text of "abcde") made.unshift((await server.send(text, { contextId: "c" })).id);
    const parked = await server.send("go", { skill: "ask" });
    const listed = [];
    let pageToken = "";
    do {
      const page = await server.call("ListTasks", { contextId: "c", pageSize: 2, pageToken });
      expect(page.totalSize).toBe(5);
      expect(page.tasks[0]).not.toHaveProperty("artifacts");
      listed.push(...page.tasks.map(({ id }) => id));
      pageToken = page.nextPageToken;
    } while (pageToken);
    expect(listed).toEqual(made);
    for (const status of ["TASK_STATE_INPUT_REQUIRED", 6]) {
      expect((await server.call("ListTasks", { status })).tasks).toMatchObject([{ id: parked.id }]);
    }
    expect((await server.call("ListTasks", { status: "TASK_STATE_UNSPECIFIED" })).totalSize).toBe(6);
    expect((await server.call("ListTasks", { statusTimestampAfter: "2999-01-01T00:00:00+01:00" })).tasks).toEqual([]);
    const whole = await server.call("ListTasks", { contextId: "c", includeArtifacts: true });
    expect(whole.tasks.map(replyOf).join("")).toBe("edcba");
  });

  test("names a bad filter", async () => {
    const server = await startWire();
    const bad = [
      { pageSize: 0 },
      { pageSize: 101 },
      { status: "done" },
      { pageToken: "x" },
      { statusTimestampAfter: "1" },
    ];
    for (const params of bad) {
      const message = expect.stringContaining(Object.keys(params)[0]);
      await expect(server.call("ListTasks", params)).rejects.toMatchObject({ code: -32602, message });
    }
  });
});
