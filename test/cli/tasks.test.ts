import { join } from "node:path";
import { expect, test } from "vitest";
import { storeTasks } from "../admin/stored-tasks.js";
import { callThenRepeat, startShop } from "../features/llm/shop.js";
import { runCommand } from "../support/command.js";
import { runErrand, spawnErrand } from "../support/process.js";
import { folder, startErrand } from "../support/server.js";
import { testTasksCommand } from "./tasks-cases.js";

testTasksCommand(async () => join(folder(), "errand.db"));

async function start() {
  const cwd = folder();
  const db = join(cwd, ".errand/errand.db");
  const server = await startErrand({ db, skills: { ask: (_task, ctx) => ctx.ask("Pay?") } });
  return { ...server, cwd, db, ask: () => server.send("", { skill: "ask" }) };
}

test("a command refuses to guess which tasks are meant", async () => {
  const { db, ask, get } = await start();
  const { id } = await ask();
  for (const [args, message] of [
    [[], "give their ids, a filter such as --since 2h, or --all"],
    [["--owner", ""], "It is empty"],
    [["--label", ""], "name:value"],
    [["--skill", "a", "--skill", "ask"], "only once"],
    [[id, "--skill", "other"], "only one of the three"],
    [["--state", "paused"], "use --phase"],
    [["--since", "2"], "since: Expected a time"],
    [["--since", "2026-02-30"], "since: Expected a time"],
    [["--until", "25:00"], "until: Expected a time"],
    [["--since", "1h", "--until", "2h"], "earlier than since"],
  ] as const) {
    const result = await runCommand(["tasks", "cancel", ...args, "--yes", "--db", db]);
    expect(result, `${args}`).toMatchObject({ code: 1, stderr: expect.stringContaining(message) });
  }
  expect((await get(id)).status.state).toBe("TASK_STATE_INPUT_REQUIRED");
});

test("tasks show counts the time of the child that did a tool's work", async () => {
  const db = join(folder(), "errand.db");
  const slow = "run: () => new Promise((resolve) => setTimeout(resolve, 50, 'done'))";
  const { chat } = await startShop(callThenRepeat({ name: "slow", input: {} }), { modules: { slow } }, { db });
  const { stdout } = await runCommand(["tasks", "show", (await chat("Go")).id, "--db", db]);
  const timeOf = (step: string) => Number(new RegExp(`${step} finished in (\\d+) ms`).exec(stdout)?.[1]);
  expect(timeOf("tool:slow")).toBeGreaterThanOrEqual(timeOf("call shop/tools"));
});

test("dates and times are read and printed in the machine's time zone", async () => {
  const { cwd, host } = await start();
  const times = ["2026-03-01T14:59:59Z", "2026-03-01T15:00:00Z", "2026-03-02T00:30:00Z"].map(Date.parse);
  await host.engine.stop();
  await storeTasks(
    host.db,
    times.map((updated) => ({ updated })),
  );
  const args = ["tasks", "list", "--since", "2026-03-02", "--until", "2026-03-02 9:30"];
  const { stdout } = await runErrand(args, { cwd, env: { TZ: "Asia/Tokyo" } });
  expect(stdout.match(/\d{4}-\d\d-\d\d [\d:]+/g)).toEqual(["2026-03-02 00:00:00"]);
});

test.each([
  ["y", 0, "TASK_STATE_CANCELED"],
  ["", 1, "TASK_STATE_INPUT_REQUIRED"],
])(
  "on a terminal it asks, and the answer %j counts only for the tasks that were counted",
  async (answer, code, state) => {
    const { cwd, ask, get } = await start();
    const counted = await ask();
    // script(1) gives the command a terminal.
    const through = ["sh", "-c", 'exec script -qec "$*" /dev/null', "sh"];
    const { child, output, exited } = spawnErrand(["tasks", "cancel", "--skill", "ask"], { cwd, through });
    await expect.poll(() => output.stdout).toMatch(/1 unfinished task matches.*Cancel it\? \[y\/N\]/s);
    const later = await ask();
    child.stdin.write(`${answer}\n`);
    expect((await exited).code).toBe(code);
    expect((await get(counted.id)).status.state).toBe(state);
    expect((await get(later.id)).status.state).toBe("TASK_STATE_INPUT_REQUIRED");
  },
);
