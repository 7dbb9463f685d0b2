import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { openHost } from "../../../src/app.js";
import { officialAgent } from "../../support/remote.js";
import { folder, startErrand } from "../../support/server.js";
import { market } from "./market.js";

test("a server has no poll of its own for cancels or stranded tasks, with or without a remote agent", async () => {
  const { errand, list } = await market();
  const spies = [vi.spyOn(errand.host.db, "get"), vi.spyOn(errand.host.db, "all")];
  const reads = (words: string) =>
    spies.flatMap(({ mock }) => mock.calls).filter(([sql]) => sql.includes(words)).length;
  const id = await list({ url: (await officialAgent("1.0")).url });
  await expect.poll(() => reads("FROM jobs")).toBeGreaterThanOrEqual(8);
  expect(reads("AS waiting")).toBe(0);
  await errand.agent(id).send("ask");
  await expect.poll(() => reads("AS waiting")).toBeGreaterThan(0);
  await expect.poll(() => errand.host.db.all("SELECT * FROM jobs WHERE kind <> 'audit-expiry'")).toEqual([]);
});

test("a server that never saw a listing ends the tasks that its deletion stranded", async () => {
  const db = join(folder(), "errand.db");
  const { errand, list } = await market({ db });
  const id = await list({ url: (await officialAgent("1.0")).url });
  const task = await errand.agent(id).send("ask");
  await errand.close();

  const beside = await openHost({ command: "beside", flags: { db }, env: {} });
  await beside.revision.change(async (tx) => {
    // As release 1 deleted a listing.
    await tx.run("DELETE FROM agents WHERE id = ?", [id]);
    await tx.run("DELETE FROM agent_switches WHERE id = ?", [id]);
    await beside.registry.switchIn(tx, id, { review: "suspended" });
  });
  await beside.db.close();

  const next = await startErrand({ db });
  const state = async () => (await (await next.api("GET", `/tasks/${task.id}`)).json()).state;
  await expect.poll(state).toBe("TASK_STATE_CANCELED");
});
