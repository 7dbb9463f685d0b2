import fc from "fast-check";
import { expect, test } from "vitest";
import { logRows, StoredLog } from "../../src/engine/store/task-log.js";
import { TaskView } from "../../src/engine/store/task-view.js";
import { TaskFold } from "../../src/protocol/fold.js";
import { loadWhole } from "../../src/protocol/lazy.js";
import { lazyJsonOf } from "../../src/protocol/lazy-json.js";
import { collect, startErrand } from "../support/server.js";

const room = { cover: async () => {} };
const written = async (value) => (await collect(lazyJsonOf(value).pieces(room))).join("");

const short = fc.constantFrom("", "a", '"\n', "\ud83d", "\ude00", "😀");
const text = fc.oneof(
  { arbitrary: short, weight: 3 },
  fc.tuple(short, fc.constantFrom(65_535, 70_000, 600_000), short).map(([a, n, b]) => a + "x".repeat(n) + b),
);
const metadata = fc.dictionary(fc.constantFrom("a", "b"), text, { maxKeys: 2, noNullPrototype: true });
const optional = (required: object, others: object) =>
  fc.record({ ...required, ...others }, { requiredKeys: Object.keys(required) as never[], noNullPrototype: true });
const part = fc.oneof(
  { arbitrary: optional({ text }, { mediaType: short }), weight: 4 },
  optional({ data: fc.oneof(text, fc.constant(null)) }, {}),
);
const parts = fc.array(part, { maxLength: 3 });
const message = optional({ messageId: short, parts }, {});
const artifact = optional(
  { artifactId: fc.constantFrom("reply", "reply", "one", "two"), parts },
  { name: short, description: short, metadata },
);
const state = fc.constantFrom("TASK_STATE_WORKING", "TASK_STATE_INPUT_REQUIRED");
const entry = fc.oneof(
  {
    arbitrary: optional({ type: fc.constant("artifact"), artifact, append: fc.nat(5).map((n) => n > 0) }, {}),
    weight: 6,
  },
  optional(
    { type: fc.constant("status"), status: optional({ state }, { message }) },
    { metadata, quiet: fc.boolean(), again: fc.boolean() },
  ),
  optional({ type: fc.constant("answer"), message }, {}),
  optional({ type: fc.constant("step"), result: text }, {}),
);
const START = { type: "start", origin: {}, message: { messageId: "m", parts: [{ text: "hi" }] }, timestamp: "t" };

test("JSON in pieces is the text that JSON.stringify gives", async () => {
  const value = fc.oneof(fc.jsonValue(), fc.array(fc.oneof(message, fc.constant(undefined), fc.jsonValue())));
  await fc.assert(
    fc.asyncProperty(value, async (json) => (await written(json)) === JSON.stringify(json)),
    { seed: 14, numRuns: 60 },
  );
  const pairs = { skipped: undefined, text: `a${"😀".repeat(100_000)}` };
  expect((await written(pairs)) === JSON.stringify(pairs)).toBe(true);
});

test("a view of any log gives the task that its fold does, however little it keeps", async () => {
  const { db } = (await startErrand()).host;
  const commits = fc.array(fc.array(entry, { minLength: 1, maxLength: 6 }), { minLength: 2, maxLength: 8 });
  const check = async (later, keep: number, behind: number, historyLength: number | undefined) => {
    const id = crypto.randomUUID();
    let seq = 0;
    for (const entries of [[START], ...later]) {
      seq += entries.length;
      const rows = logRows({ row: { id, seq }, entries, json: entries.map((one) => JSON.stringify(one)) } as never);
      await db.transaction(async (tx) => tx.insertMany("task_log", ["task", "last_seq", "talk", "entries"], rows));
    }
    const fold = new TaskFold(id, "context");
    for (const one of [START, ...later.flat()].slice(0, seq - behind)) fold.add(one);
    const expected = JSON.parse(JSON.stringify(fold.task()));
    if (historyLength) expected.history = expected.history.slice(-historyLength);

    const view = new TaskView(new StoredLog(db, id), "context", keep);
    await view.readUpTo(seq - behind, room);
    expect(JSON.parse(await written(view.task(historyLength)))).toEqual(expected);
    expect(await loadWhole(view.task(historyLength), room)).toEqual(expected);
    await db.transaction((tx) => tx.run("DELETE FROM task_log WHERE task = ?", [id]));
  };
  await fc.assert(
    fc.asyncProperty(commits, fc.constantFrom(0, 500_000), fc.nat(2), fc.constantFrom(undefined, 2), check),
    {
      seed: 14,
      numRuns: 40,
      endOnFailure: true,
    },
  );
});
