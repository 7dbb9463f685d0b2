import { expect, test } from "vitest";
import { officialAgent, outputOf } from "../../support/remote.js";
import { AT_ONCE } from "../../support/server.js";
import { market, price } from "./market.js";

/** A buyer with 1 credit, of which 0.25 is reserved for a task that has given some output and now asks. */
async function waiting() {
  const all = await market();
  const { errand, list, buyerKey } = all;
  const remote = await officialAgent("1.0");
  const id = await list({ url: remote.url, pricing: price("0.25") });
  expect((await errand.api("POST", "/credits/accounts/buyer/grants", { amount: "1" })).ok).toBe(true);
  const agent = errand.agent(id, buyerKey);
  const task = await agent.send("ask");
  const balance = async () => {
    const { available, reserved } = await (await errand.api("GET", "/credits/accounts/buyer")).json();
    return [Number(available), Number(reserved)];
  };
  expect(await balance()).toEqual([0.75, 0.25]);
  return { ...all, remote, id, agent, task, balance };
}

test("a suspension ends the tasks that wait for an answer, here and at the remote, and charges nothing", async () => {
  const { admin, id, agent, task, balance, remote } = await waiting();
  await admin("POST", `/${id}/suspend`);
  await expect.poll(balance).toEqual([1, 0]);
  await expect.poll(() => remote.canceled).toContain(remote.runs.at(-1).taskId);
  await admin("POST", `/${id}/approve`);
  expect((await agent.get(task.id)).status.state).toBe("TASK_STATE_CANCELED");
});

test("so does a deletion", async () => {
  const { seller, id, balance } = await waiting();
  await seller("DELETE", `/${id}`);
  await expect.poll(balance).toEqual([1, 0]);
});

test("a task that asks only after the suspension is ended too", async () => {
  const { errand, admin, list } = await market();
  let letThrough: (() => void) | undefined;
  let holding = false;
  const before = (_request, _response, next) => {
    if (holding) letThrough = next;
    else next();
  };
  const id = await list({ url: (await officialAgent("1.0", { before })).url });
  holding = true;
  const task = await errand.agent(id).send("ask", AT_ONCE);
  await expect.poll(() => letThrough).toBeDefined();
  holding = false;
  await admin("POST", `/${id}/suspend`);
  await expect.poll(() => errand.host.db.all("SELECT * FROM jobs WHERE kind <> 'audit-expiry'")).toEqual([]);
  letThrough();
  const state = async () => (await (await errand.api("GET", `/tasks/${task.id}`)).json()).state;
  await expect.poll(state).toBe("TASK_STATE_CANCELED");
});

test("while a new price is pending, a caller finishes its task at the old one, and starts no other", async () => {
  const { errand, seller, id, agent, task, balance } = await waiting();
  await seller("PATCH", `/${id}`, { pricing: price("0.5") });
  await expect(agent.send("hi")).rejects.toThrow(/no agent/);
  await expect(errand.agent(id).call("ListTasks", {})).rejects.toThrow(/no agent/);
  expect(outputOf(await agent.send("2024", { taskId: task.id }))).toBe("Draft. You said: 2024");
  expect(await balance()).toEqual([0.75, 0]);
});

test("while a new price is pending, the question stays in its owner's inbox, and is answered from there", async () => {
  const { errand, seller, buyerKey, id, task, balance } = await waiting();
  await seller("PATCH", `/${id}`, { pricing: price("0.5") });
  expect((await (await errand.api("GET", "/inbox", undefined, buyerKey)).json()).tasks).toMatchObject([
    { id: task.id },
  ]);
  const answered = await errand.api("POST", `/tasks/${task.id}/answer`, { parts: [{ text: "2024" }] }, buyerKey);
  expect(answered.status).toBe(200);
  await expect.poll(balance).toEqual([0.75, 0]);
});

test("while a new address is pending, an answer does not go there", async () => {
  const { seller, id, agent, task, balance } = await waiting();
  const other = await officialAgent("1.0");
  await seller("PATCH", `/${id}`, { url: other.url });
  const { status } = await agent.send("2024", { taskId: task.id });
  expect(status.message.parts[0].text).toContain("address changed");
  expect(other.requests).toEqual([]);
  expect(await balance()).toEqual([1, 0]);
});
