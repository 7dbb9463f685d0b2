import { expect, test } from "vitest";
import { gate, makeKey, readApi, startProvider, statusText } from "../../support/models.js";
import { AT_ONCE, replyOf, startErrand, wire } from "../../support/server.js";
import { books, SOUND } from "../billing/shop.js";

const PATH = "/developer/deployments";
const ASKS = { tools: [{ name: "ask_user", input: { question: "Which?" } }] };

/** `location` gives a new database. With two `nodes`, one deletes and the other serves the callers. */
export function testDeletingAgents(location: () => Promise<string> | string, nodes: 1 | 2) {
  async function start(settings = {}) {
    const held = gate();
    const provider = await startProvider(({ body }) => {
      const text = JSON.stringify(body.messages.at(-1).content);
      return { text: "Done.", ...(text.includes("ask") && ASKS), ...(text.includes("hold") && { stall: held.opened }) };
    });
    const options = { db: await location(), providers: { local: provider.config } };
    const admin = await startErrand(options);
    const server = nodes === 2 ? await startErrand(options) : admin;
    const deploy = async (name: string, agent = {}, tools = []) => {
      const request = { external_ref: name, agent: { name, ...agent }, tools, channels: [{ type: "a2a" }] };
      return (await admin.api("POST", PATH, request)).json();
    };
    const priced = { ask_user: true, pricing: { model: "per_call", amount: "1" }, ...settings };
    const { id } = (await deploy("Sales", priced)).deployment.agent;
    const { key } = await makeKey(admin, { name: "buyer", roles: ["customer"] });
    const ledger = books(admin);
    await ledger.move("grants", "buyer", { amount: "10" });
    const remove = async () => expect((await admin.api("DELETE", `${PATH}/${id}`)).status).toBe(204);
    return { admin, server, provider, held, deploy, id, key, buyer: server.agent(id, key), ledger, remove };
  }

  test("deleting an agent cancels and refunds the tasks that wait, now or later, and lets one that runs finish", async () => {
    const { provider, held, buyer, ledger, remove } = await start();
    const tasks = [await buyer.send("ask"), await buyer.send("hold", AT_ONCE), await buyer.send("hold, ask", AT_ONCE)];
    await expect.poll(() => provider.requests.length).toBe(3);
    const states = async () =>
      (await Promise.all(tasks.map(({ id }) => buyer.get(id)))).map(({ status }) => status.state);
    await remove();
    await expect.poll(states).toEqual(["TASK_STATE_CANCELED", "TASK_STATE_WORKING", "TASK_STATE_WORKING"]);
    held.open();
    await expect.poll(states).toEqual(["TASK_STATE_CANCELED", "TASK_STATE_COMPLETED", "TASK_STATE_CANCELED"]);
    expect(statusText(await buyer.get(tasks[0].id))).toBe('The agent "Sales" has been deleted.');
    expect(await ledger.balance("buyer")).toMatchObject({ available: "9", reserved: "0" });
    expect(await ledger.read("/audit")).toEqual(SOUND);
  });

  test("a deleted agent's tasks can be read by their callers alone, and only with its role", async () => {
    const { admin, server, id, key, buyer, remove } = await start({ requires_role: "customer" });
    const task = await buyer.send("Hello");
    const stranger = server.agent(id, (await makeKey(admin, { name: "other", roles: ["customer"] })).key);
    await remove();
    await server.host.registry.refresh();
    expect(replyOf(await buyer.get(task.id))).toBe("Done.");
    expect((await wire(`${server.url}/a2a/${id}/skills/chat`, key).call("ListTasks", {})).totalSize).toBe(1);
    await expect(buyer.send("Hello")).rejects.toThrow('The agent "Sales" has been deleted.');
    await expect(buyer.call("GetExtendedAgentCard", {})).rejects.toThrow("has been deleted");
    await expect(stranger.get(task.id)).rejects.toThrow(`There is no agent "${id}"`);
    await admin.api("PATCH", "/keys/buyer", { roles: [] });
    await server.host.registry.refresh();
    await expect(buyer.get(task.id)).rejects.toThrow("requires the role");
  });

  test("a deleted agent keeps its name, and an agent that had it as a tool can be saved and goes on without it", async () => {
    const { admin, server, provider, deploy, id, buyer, remove } = await start();
    const tools = [{ name: "sales", executionType: "agent", agentId: id }];
    const desk = (await deploy("Desk", {}, tools)).deployment.agent.id;
    await buyer.send("Hello");
    await remove();
    expect((await deploy("Desk", { max_steps: 3 }, tools)).warnings).toEqual([
      'The agent "Sales" has been deleted. The model is not offered the tool "sales".',
    ]);
    await server.host.registry.refresh();
    expect(replyOf(await server.agent(desk).send("Hello"))).toBe("Done.");
    expect(provider.requests.at(-1).body.tools).toBeUndefined();
    expect(await readApi(server, "/agents")).toMatchObject({
      agents: [{ id: "host" }, { id: desk, calls: [id] }],
      deleted: [{ id, name: "Sales" }],
    });
    const { records } = await readApi(admin, "/audit?target=Sales");
    expect(records.map(({ action, target }) => `${action} ${target.name}`)).toEqual([
      "deployment.delete Sales",
      "deployment.save Sales",
    ]);
  });
}
