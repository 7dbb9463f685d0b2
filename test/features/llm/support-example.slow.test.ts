import { cpSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { NO_WAIT, startProvider, statusText, transcriptOf } from "../../support/models.js";
import { serveErrand } from "../../support/process.js";
import { folder, replyOf } from "../../support/server.js";
import { call } from "./shop.js";

function copyExample(provider) {
  const cwd = folder();
  cpSync("examples/support", cwd, { recursive: true, filter: (path) => !/\.errand|books\.jsonl/.test(path) });
  const env = { OPENAI_API_KEY: "sk-test", OPENAI_BASE_URL: provider.baseUrl };
  const books = () => {
    const file = join(cwd, "books.jsonl");
    return existsSync(file) ? readFileSync(file, "utf8").match(/booked|paid|canceled/g) : [];
  };
  return { cwd, env, books };
}

test("the support example refunds an order once, though its server is killed in the middle of the tool", async () => {
  const provider = await startProvider([
    call("find_order", { order: 1042 }),
    call("ask_policy", { message: "A kettle of 45 days leaks." }),
    '{"refundable":true,"reason":"It is faulty."}',
    call("refund", { order: 1042 }),
    "Your 39 are on their way.",
  ]);
  const { cwd, env, books } = copyExample(provider);
  const first = await serveErrand(["--watch"], { cwd, env });
  const asked = await first.agent("support").send("My kettle from order 1042 leaks.");
  expect([statusText(asked), books()]).toEqual([expect.stringContaining("May I call refund"), []]);
  await first.agent("support").send("yes", { taskId: asked.id, ...NO_WAIT });
  await expect.poll(books).toEqual(["booked"]);
  await first.kill();
  expect(books()).toEqual(["booked"]);

  const support = (await serveErrand(["--watch"], { cwd, env })).agent("support");
  await expect.poll(async () => (await support.get(asked.id)).status.state).toBe("TASK_STATE_COMPLETED");
  expect([replyOf(await support.get(asked.id)), books()]).toEqual(["Your 39 are on their way.", ["booked", "paid"]]);
  expect(provider.requests).toHaveLength(5);
  expect(transcriptOf(provider.requests[4]).filter((line) => line.startsWith("tool:"))).toEqual([
    'tool: {"item":"Kettle","total":39,"ageInDays":45,"refunded":false}',
    'tool: {"refundable":true,"reason":"It is faulty."}',
    'tool: {"refunded":39}',
  ]);
});

test("a refund that does not get paid is taken off the books, and can be asked for again", async () => {
  const refund = call("refund", { order: 1043 });
  const { cwd, env, books } = copyExample(await startProvider([refund, refund, "Done."]));
  const support = (await serveErrand([], { cwd, env })).agent("support");
  const { id } = await support.send("Refund 1043");
  await support.send("yes", { taskId: id, ...NO_WAIT });
  await expect.poll(books).toEqual(["booked"]);
  await support.call("CancelTask", { id });
  await expect.poll(books).toEqual(["booked", "canceled"]);
  await support.send("yes", { taskId: (await support.send("Refund 1043")).id });
  expect(books()).toEqual(["booked", "canceled", "booked", "paid"]);
});
