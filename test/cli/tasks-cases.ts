// `errand tasks list`, `show` and `cancel`, on each database.

import { once } from "node:events";
import { expect, test } from "vitest";
import { defineSkill, SkillError } from "../../src/index.js";
import { runCommand } from "../support/command.js";
import { LOOPBACK, startReceiver, stateIn } from "../support/receiver.js";
import { AT_ONCE, startErrand } from "../support/server.js";

const ESCAPES = "\x1b]0;title\x07\x9b2J\r";

export function testTasksCommand(createDatabase: () => Promise<string>) {
  async function start(db?: string) {
    db ??= await createDatabase();
    const happened: string[] = [];
    const skills = {
      echo: (task) => task.text,
      async fail(task, ctx) {
        ctx.label({ invoice: task.text });
        await ctx.step("check", () => true);
        await ctx.step("post", () =>
          Promise.reject(new Error(`ERP: ${task.text}`, { cause: new Error("ECONNRESET") })),
        );
      },
      refuse(task) {
        throw new SkillError(task.text);
      },
      ask: async (task, ctx) => (await ctx.ask(`Pay ${task.text}?`, { id: "approve" })).text,
      book: defineSkill({
        description: "Books, and then works or sleeps",
        resumable: true,
        async run({ text }, ctx) {
          await ctx.step("book", () => happened.push(`booked ${text}`), {
            undo: () => happened.push(`undone ${text}`),
          });
          if (text === "sleeps") return ctx.sleep("1h");
          await once(ctx.signal, "abort");
          happened.push("stopped");
        },
      }),
    };
    const server = await startErrand({ db, skills, defaultSkill: "echo", outbound: LOOPBACK });
    const tasks = (line: string, ...more: string[]) => runCommand(["tasks", ...line.split(" "), ...more, "--db", db]);
    const json = async (line: string, ...more: string[]) => JSON.parse((await tasks(line, ...more, "--json")).stdout);
    const read = async (path: string) => (await server.api("GET", path)).json();
    const newKey = async (name: string) => {
      const made = await (await server.api("POST", "/keys", { name })).json();
      return { ...made, ...server.agent(undefined, made.key) };
    };
    return { ...server, db, happened, tasks, json, read, newKey };
  }

  test("tasks list gives what the API does, and takes filters as people type them", async () => {
    const { send, tasks, json, read, newKey, api } = await start();
    const old = await newKey("shop");
    const first = await old.send("one");
    await api("DELETE", `/keys/${old.id}`);
    const failed = await (await newKey("shop")).send("1042", { skill: "fail" });
    const asking = await send("9", { skill: "ask" });
    await newKey("idle");
    await expect.poll(async () => (await read(`/tasks/${asking.id}`)).phase).toBe("waiting");
    const ids = async (line: string, ...more: string[]) => (await json(line, ...more)).tasks.map(({ id }) => id);

    expect(await json("list")).toEqual(await read("/tasks"));
    expect(await ids("list --state Failed,input_required --since", "2 hours ago")).toEqual([asking.id, failed.id]);
    expect(await ids("list --owner shop --since yesterday")).toEqual([failed.id, first.id]);
    expect(await ids(`list --owner ${old.id}`)).toEqual([first.id]);
    expect(await ids("list --label invoice=1042 --until 2999-01-01")).toEqual([failed.id]);
    expect(await ids("list --phase waiting --owner env")).toEqual([asking.id]);
    expect(await ids(`list --context ${first.contextId} --since ${first.status.timestamp}`)).toEqual([first.id]);
    expect((await tasks("list --owner idle")).stdout).toBe("No task matches.\n");
    expect(await tasks("list --limit 2")).toEqual({
      code: 0,
      stdout: expect.stringMatching(
        /^ID .*\n.* waiting \(question approve\) +host\/ask +env +9\n.* shop +invoice:1042\n$/,
      ),
      stderr: "These are the latest 2 of 3. For more, raise --limit.\n",
    });
    expect(await tasks("list --owner shpo")).toMatchObject({ code: 1, stderr: expect.stringContaining('"shpo"') });
  });

  test("a mistyped agent or skill gets a warning that names the near match, and is no failure", async () => {
    const { send, tasks } = await start();
    await send("one");

    expect(await tasks("list --skill ecko")).toEqual({
      code: 0,
      stdout: "No task matches.\n",
      stderr: 'warning: No recent task has the skill "ecko". Did you mean "echo"?\n',
    });
    expect(await tasks("cancel --agent hots")).toMatchObject({
      code: 0,
      stderr: '0 unfinished tasks match.\nwarning: No recent task has the agent "hots". Did you mean "host"?\n',
    });
    expect((await tasks("list --agent errand")).stderr).toContain('Did you mean "host"?');
    expect((await tasks("list --skill invoice")).stderr).toBe('warning: No recent task has the skill "invoice".\n');
    expect((await tasks("list --agent host --skill echo --state failed")).stderr).toBe("");
  });

  test("tasks show tells what happened and what the task waits for, and no text of a user's drives the terminal", async () => {
    const { send, tasks, json, read } = await start();
    const failed = await send(`1042${ESCAPES}`, { skill: "fail" });
    const asking = await send(ESCAPES, { skill: "ask", contextId: ESCAPES });
    const refused = await send(`No${ESCAPES}\nWaiting for:`, { skill: "refuse" });
    const shown: string[] = [];
    for (const { id } of [failed, asking, refused]) shown.push((await tasks(`show ${id}`)).stdout);

    expect(shown[0]).toMatch(/State +failed\n.*step +check finished.*step +post failed: Error: ERP: 1042/s);
    expect(shown[0]).toMatch(/Failed step:\n {2}post: .*caused by Error: ECONNRESET\n\nCause:\n.*ERP: 1042/s);
    expect(shown[1]).toMatch(/Question:\n {2}Pay .*Waiting for:\n {2}An answer to the question "approve", until 2/s);
    expect(shown[2]).toMatch(/Error:\n {2}No.*\n {2}Waiting for:\n$/s);
    const others = [await tasks("list"), await tasks("list --json"), await tasks(`show ${failed.id} --json`)];
    expect([...shown, ...others.map(({ stdout }) => stdout)].join("")).not.toMatch(/(?!\r?\n)\p{Cc}/u);
    expect(await json(`show ${failed.id}`)).toEqual({
      ...(await read(`/tasks/${failed.id}`)),
      timeline: (await read(`/tasks/${failed.id}/timeline`)).items,
    });
  });

  test("tasks cancel stops the work on the server, which sends the webhook and runs the undo, and the price comes back", async () => {
    const { host, tasks, happened, newKey, api, read } = await start();
    const receiver = await startReceiver();
    host.registry.set({ ...host.registry.require("host").agent, pricing: { model: "per_call", amount: "1" } });
    const ledger = await host.billing.ledger();
    await ledger.grant("shop", { amount: "1" });
    const configuration = { taskPushNotificationConfig: { url: receiver.url } };
    const reply = (await newKey("shop")).send("works", { skill: "book", configuration });
    await expect.poll(() => happened).toEqual(["booked works"]);
    const [{ id }] = (await read("/tasks")).tasks;
    expect(await ledger.balance("shop")).toMatchObject({ available: "0", reserved: "1" });

    expect(await tasks(`cancel ${id}`)).toEqual({ code: 0, stdout: `Canceled ${id}\n`, stderr: "" });
    expect(await ledger.balance("shop")).toMatchObject({ available: "1", reserved: "0" });
    expect((await reply).status.state).toBe("TASK_STATE_CANCELED");
    await expect.poll(() => happened.toSorted()).toEqual(["booked works", "stopped", "undone works"]);
    await expect.poll(() => receiver.accepted.map(stateIn)).toContain("TASK_STATE_CANCELED");
    expect(await (await api("GET", `/tasks/${id}`)).json()).toMatchObject({ endedBy: "admin" });
  });

  test("a filter counts the unfinished tasks, needs --yes without a terminal, and works with no server", async () => {
    const { send, close, tasks, json, read, db } = await start();
    const done = await send("done");
    const sleeping = await send("sleeps", { skill: "book", ...AT_ONCE });
    const asking = await Promise.all(Array.from({ length: 30 }, () => send("", { skill: "ask" })));
    await expect.poll(async () => (await read("/tasks?phase=waiting")).tasks.length).toBe(31);
    await close();

    expect(await tasks("cancel --agent host")).toEqual({
      code: 1,
      stdout: "",
      stderr: "31 unfinished tasks match.\nerror: There is no terminal to ask on. To cancel them, add --yes.\n",
    });
    const mixed = await tasks(`cancel missing ${done.id} ${sleeping.id} --json`);
    expect(mixed).toMatchObject({ code: 1, stderr: expect.stringContaining("Canceled 1 of 3 tasks. 2 failed.") });
    expect(JSON.parse(mixed.stdout)).toMatchObject({
      matched: 3,
      tasks: [{ id: sleeping.id, state: "TASK_STATE_CANCELED" }],
      failed: [
        { id: "missing", reason: "TASK_NOT_FOUND" },
        { id: done.id, reason: "TASK_NOT_CANCELABLE" },
      ],
    });
    expect((await json("cancel --all --yes")).tasks.map(({ id }) => id)).toEqual(asking.map(({ id }) => id).sort());
    expect(await tasks("cancel --state completed")).toMatchObject({ code: 0, stderr: "0 unfinished tasks match.\n" });
    const { happened } = await start(db);
    await expect.poll(() => happened).toEqual(["undone sleeps"]);
  });
}
