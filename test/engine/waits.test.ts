import { expect, test, vi } from "vitest";
import { arrivalCases } from "./contract/arrivals.js";
import { callbackCases } from "./contract/callbacks.js";
import { deadlineCases } from "./contract/deadlines.js";
import { begin, ending } from "./contract/operator.js";
import { questionCases } from "./contract/questions.js";
import { sleepCases } from "./contract/sleeps.js";
import { sqliteFile, withSkill } from "./contract/store.js";
import { unloadingCases } from "./contract/unloading.js";

for (const cases of [sleepCases, questionCases, callbackCases, arrivalCases, unloadingCases, deadlineCases])
  cases(sqliteFile);

test("a timeout's message has the time that the skill gave, though the clock moves while its wait begins", async () => {
  const server = await withSkill(sqliteFile, (_task, ctx) =>
    ctx.ask("Quick?", { timeout: "50ms" }).catch((error) => error.message),
  );
  let looks = 0;
  vi.spyOn(server.host.db.clock, "now").mockImplementation(() => Date.now() + looks++);
  expect(await ending(server, await begin(server))).toEqual(["COMPLETED", "No answer came within 50ms."]);
});
