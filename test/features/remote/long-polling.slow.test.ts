import { join } from "node:path";
import { expect } from "vitest";
import { sideBySide } from "../../engine/contract/watching.js";
import { outputOf, scriptedAgent, taskIn } from "../../support/remote.js";
import { ADMIN_KEY, AT_ONCE, folder, startErrand } from "../../support/server.js";
import { market } from "./market.js";

/** Quick polling takes ten seconds. */
const LONG = { timeout: 40_000, interval: 100 };

/** A remote that cannot stream, and whose task is whatever the test last set. */
async function polledRemote() {
  const now = { task: taskIn("WORKING", "one ", { metadata: { early: 1 } }) };
  const remote = await scriptedAgent(({ method }) => (method === "SendMessage" ? now : now.task));
  const count = (name: string) => remote.calls.filter(({ method }) => method === name).length;
  return { now, count, url: remote.url, agents: { far: { kind: "remote" as const, url: remote.url } } };
}

const shown = (errand, id: string) => async () =>
  (await errand.api("GET", `/tasks/${id}`, undefined, ADMIN_KEY)).json();

sideBySide("a remote that cannot stream", {
  async "a task that is polled for long waits without a slot, and goes on after a restart with its output once"() {
    const { now, count, agents } = await polledRemote();
    const options = { db: join(folder(), "errand.db"), agents };
    const first = await startErrand(options);
    const { id } = await first.agent("far").send("hi", AT_ONCE);
    await expect.poll(shown(first, id), LONG).toMatchObject({ phase: "waiting", waitingFor: [{ type: "sleep" }] });
    await expect.poll(() => first.host.engine.running).toBe(0);
    now.task = taskIn("WORKING", "one two ");
    await expect.poll(async () => outputOf(await first.agent("far").get(id))).toBe("one two ");
    await first.close();

    now.task = taskIn("COMPLETED", "one two three", { metadata: { late: 2 } });
    const second = await startErrand(options);
    await expect.poll(shown(second, id)).toMatchObject({ state: "TASK_STATE_COMPLETED" });
    const { artifacts, metadata } = await second.agent("far").get(id);
    expect(artifacts).toEqual([
      { artifactId: "answer", parts: [{ text: "one " }, { text: "two " }, { text: "three" }] },
    ]);
    expect(metadata).toEqual({ early: 1, late: 2 });
    expect(count("SendMessage")).toBe(1);
  },

  async "sleeping between polls does not put off the task's timeout, or the cancel at the remote"() {
    const { count, agents } = await polledRemote();
    const errand = await startErrand({ agents, tasks: { timeout: "16s" } });
    const { status } = await errand.agent("far").send("hi");
    expect(status.message.parts).toEqual([{ text: 'The task timed out after 16s. It was in step "follow".' }]);
    await expect.poll(() => count("CancelTask")).toBe(1);
  },

  async "a task whose listing is deleted between polls is canceled, and does not stay paused"() {
    const { url } = await polledRemote();
    const { errand, admin } = await market();
    const listing = await admin("POST", "", { url });
    await errand.host.registry.switch(listing.id, { review: "approved" });
    const { id } = await errand.agent(listing.id).send("hi", AT_ONCE);
    await expect.poll(shown(errand, id), LONG).toMatchObject({ phase: "waiting" });
    await admin("DELETE", `/${listing.id}`);
    await expect.poll(shown(errand, id)).toMatchObject({ state: "TASK_STATE_CANCELED" });
  },
});
