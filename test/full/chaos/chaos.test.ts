import pg from "pg";
import { expect, test } from "vitest";
import { stateOf } from "../../engine/contract/store.js";
import { check } from "./checker.js";
import { storm } from "./storm.js";

const faults = Number(process.env.CHAOS_FAULTS ?? 6);
const seed = Number(process.env.CHAOS_SEED ?? 1);

test(`the promises hold through ${faults} faults`, { timeout: 300_000 + faults * 15_000 }, async () => {
  const { evidence, struck, log } = await storm({ seed, faults, settleMs: 90_000 });
  const tasks: Record<string, number> = {};
  for (const { task } of evidence.stored.values()) tasks[stateOf(task)] = (tasks[stateOf(task)] ?? 0) + 1;
  const takeovers = log.split("A task was taken over").length - 1;
  const events = evidence.accounts.flatMap(({ views }) => views.flat()).length;
  console.log({ seed, faults: struck, tasks, takeovers, events });

  expect(check(evidence)).toEqual([]);
  expect(log.split("\n").filter((line) => line.includes('"level":"error"'))).toEqual([]);
  expect(Math.min(tasks.COMPLETED, tasks.CANCELED, takeovers)).toBeGreaterThan(0);
});

test("the checker finds each promise that is broken on purpose", async () => {
  const quick = { cancelAfter: undefined, data: { steps: 2, pause: 0 } };
  const { evidence } = await storm({
    seed,
    faults: 0,
    settleMs: 8000,
    sabotage: {
      plan: (plan, n) => ({
        ...plan,
        ...[
          quick,
          { cancelAfter: undefined, data: { steps: 1, pause: 0, endless: true } },
          quick,
          { cancelAfter: 2000, data: { steps: 0, pause: 0, endless: true, deaf: true } },
          { cancelAfter: 0, stranger: plan.owner, data: { steps: 0, pause: 0, endless: true } },
        ][n],
      }),
      async store(db, [lost, , doubled]) {
        const client = new pg.Client(db);
        await client.connect();
        await client.query("DELETE FROM tasks WHERE id = $1", [lost.id]);
        await client.query("UPDATE task_log SET entries = replace(entries, '<1', '<1<1') WHERE task = $1", [
          doubled.id,
        ]);
        await client.end();
      },
    },
  });
  const broken = check(evidence);
  const about = (n) =>
    broken.filter(({ what }) => what.includes(evidence.accounts[n].id)).map(({ promise }) => promise);
  expect([0, 1, 2, 3, 4].map(about)).toEqual([1, 2, 3, 4, 5].map((promise) => expect.arrayContaining([promise])));
  expect(broken.map(({ promise }) => promise)).toContain(7);
});
