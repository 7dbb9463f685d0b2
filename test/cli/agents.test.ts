import { join } from "node:path";
import { expect, test } from "vitest";
import { market } from "../features/remote/market.js";
import { runCommand } from "../support/command.js";
import { scriptedAgent } from "../support/remote.js";
import { folder } from "../support/server.js";

async function start() {
  const db = join(folder(), "errand.db");
  const { errand, list } = await market({ db });
  const remote = await scriptedAgent(() => ({ message: { parts: [{ text: "ok" }] } }));
  const id = await list({ url: remote.url, name: "Analyst" });
  return { errand, remote, id, run: (...args: string[]) => runCommand([...args, "--db", db]) };
}

test("an agent with a random id is shown by its name", async () => {
  const { errand, id, run } = await start();
  await errand.api("POST", "/keys", { name: "shop", agent: id });
  await errand.agent(id).send("hi");
  const [task] = JSON.parse((await run("tasks", "list", "--json")).stdout).tasks;

  expect(task.agent).toBe(id);
  expect((await run("keys", "list")).stdout).toMatch(/shop +agent Analyst /);
  expect((await run("tasks", "list")).stdout).toContain(" Analyst/default ");
  expect((await run("tasks", "show", task.id)).stdout).toContain(` Analyst (${id})\n`);
});

test("approving a listing says where its calls go, and what its check found lacking", async () => {
  const { remote, id, run } = await start();
  expect(await run("agents", "approve", id, "--force")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`${id} is now enabled.`),
    stderr: expect.stringContaining(`Its calls go to ${remote.url}/rpc\nIts check of `),
  });
});
