import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { openBeside } from "../../src/app.js";
import { deleteAgentRecord, setAgentSwitch } from "../../src/store/agents.js";
import { officialAgent } from "../support/remote.js";
import { folder, startErrand } from "../support/server.js";
import { market } from "./market.js";

test("a server looks for cancels and stranded tasks only once it has had a remote agent", async () => {
  const { errand, list } = await market();
  const spies = [vi.spyOn(errand.host.db, "get"), vi.spyOn(errand.host.db, "all")];
  const reads = (words: string) =>
    spies.flatMap(({ mock }) => mock.calls).filter(([sql]) => sql.includes(words)).length;
  const polls = () => [reads("FROM remote_cancels WHERE due"), reads("AS waiting")];

  // The engine looks for overdue questions at the same pace.
  await expect.poll(() => reads("FROM tasks WHERE due")).toBeGreaterThanOrEqual(2);
  expect(polls()).toEqual([0, 0]);
  await list({ url: (await officialAgent("1.0")).url });
  await expect.poll(polls).not.toContain(0);
});

test("a server that never saw a listing ends the tasks that its deletion stranded", async () => {
  const db = join(folder(), "errand.db");
  const { errand, list } = await market({ db });
  const id = await list({ url: (await officialAgent("1.0")).url });
  const task = await errand.agent(id).send("ask");
  await errand.close();

  const beside = await openBeside({ command: "beside", flags: { db }, env: {} });
  await beside.revision.change(async (tx) => {
    await deleteAgentRecord(tx, id);
    await setAgentSwitch(tx, id, { review: "suspended" });
  });
  await beside.db.close();

  const next = await startErrand({ db });
  const state = async () => (await (await next.api("GET", `/tasks/${task.id}`)).json()).state;
  await expect.poll(state).toBe("TASK_STATE_CANCELED");
});
