import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { outcomeOf } from "../../engine/contract/operator.js";
import { startPostgres } from "../../support/postgres.js";
import { AT_ONCE } from "../../support/server.js";
import { skillFile, supervise } from "../../support/supervised.js";

const postgres = await startPostgres();
afterAll(() => postgres.remove());

// The step returns as soon as its node thaws, before the node can learn that it has lost the task.
// A task that comes back before its slot is freed keeps its turn, so the replay waits until the other has the slot.
const LIMITED = skillFile(`if (task.text === "freezes" && fs.existsSync("freeze")) await until("held");
return ctx.step("work", async ({ retried }) => {
  note(task.text);
  if (task.text === "holds") await until("done");
  else if (!retried) await until("freeze").then(() => execSync("kill -STOP " + process.pid));
  return "ok";
}, { limit: { name: "one", max: 1 } });`);

test("a node that thaws gives back its slot, and leaves the place in line that its task has taken since", async () => {
  const files = { "errand.yaml": "tasks: { failover: 3s }\ndefaultSkill: it", "skills/it.js": LIMITED };
  const site = await supervise(files, { db: await postgres.createDatabase(), nodes: 2 });
  const open = (file: string) => writeFileSync(join(site.cwd, file), "");
  const inLine = (id: string) =>
    expect.poll(() => site.api(`/tasks/${id}`)).toMatchObject({ phase: "waiting", waitingFor: [{ type: "limit" }] });
  const [frozen, other] = [await site.up(0), await site.up(1)];

  const first = await frozen.send("freezes", AT_ONCE);
  await expect.poll(site.trail).toEqual(["freezes"]);
  const second = await other.send("holds", AT_ONCE);
  await inLine(second.id);
  open("freeze");
  await expect.poll(site.trail).toEqual(["freezes", "holds"]);
  open("held");
  await inLine(first.id);

  frozen.child.kill("SIGCONT");
  // Its commits are in order, so it has given the slot back once it has stored a later task.
  await frozen.call("CancelTask", { id: (await frozen.send("later", AT_ONCE)).id });
  open("done");
  await expect.poll(async () => outcomeOf(await other.get(first.id))).toEqual(["COMPLETED", "ok"]);
});
