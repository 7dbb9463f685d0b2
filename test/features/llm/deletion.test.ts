import { join } from "node:path";
import { expect, test } from "vitest";
import { deletedAgents } from "../../../src/db/migrations/020-deleted-agents.js";
import { startProvider } from "../../support/models.js";
import { folder, startErrand } from "../../support/server.js";
import { books } from "../billing/shop.js";
import { testDeletingAgents } from "./deletion-cases.js";

testDeletingAgents(() => ":memory:", 1);

test("the upgrade ends and refunds a task that waits at an agent which release 1 deleted", async () => {
  const provider = await startProvider({ tools: [{ name: "ask_user", input: { question: "Which?" } }] });
  const server = await startErrand({ db: join(folder(), "errand.db"), providers: { local: provider.config } });
  const agent = { name: "Sales", ask_user: true, pricing: { model: "per_call", amount: "1" } };
  const request = { external_ref: "sales", agent, channels: [{ type: "a2a" }] };
  const { id } = (await (await server.api("POST", "/developer/deployments", request)).json()).deployment.agent;
  await books(server).move("grants", "env", { amount: "1" });
  const task = await server.agent(id).send("Hello");
  await server.host.revision.change((tx) =>
    tx.script(`DELETE FROM agents; DROP TABLE deleted_agents; ${deletedAgents()}`),
  );
  await expect.poll(() => books(server).balance("env")).toMatchObject({ available: "1", reserved: "0" });
  expect((await server.agent(id).get(task.id)).status.state).toBe("TASK_STATE_CANCELED");
});
