import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { planSchema } from "../../../src/features/coding/plan.js";
import { idsIn, person } from "../../access/approval-cases.js";
import { serveErrand } from "../../support/process.js";
import { AT_ONCE, collect } from "../../support/server.js";
import { books } from "../billing/shop.js";
import { coder, GATE, shop as openShop, opinion, PLANNER, resultOf, startShop, stateOf, wordsOf } from "./shop.js";

const COORDINATE = { skill: "agent-coordination" };

const planOf = (tasks: Record<string, string[]>) => ({
  summary: "A plan",
  criteria: ["It all works"],
  tasks: Object.entries(tasks).map(([id, dependsOn]) => ({
    id,
    title: `Build ${id}`,
    scope: `All of ${id}`,
    done: ["It exists"],
    dependsOn,
  })),
});
const planner = (tasks: Record<string, string[]>) => ({ when: PLANNER, do: [{ json: planOf(tasks) }] });
const crafter = (id: string, ...steps: object[]) => ({
  when: `Request\nBuild ${id}`,
  do: [...steps, { say: `Built ${id}.` }],
});
const writes = (name: string, content = `${name}\n`) => ({ write: { [name]: content } });
const approver = { when: GATE, do: [opinion("APPROVED", true)] };
const namesOf = (task) => resultOf(task).children.map(({ name }) => name);
const started = (shop, id: string) => shop.prompts().filter(({ when }) => when === `Request\nBuild ${id}`).length;

describe("a plan", () => {
  it.each([
    [planOf({ a: ["b"], b: ["a"], c: [] }), "a cycle, so these can never start: a, b"],
    [planOf({ a: ["z"] }), 'depends on "z"'],
    [{ ...planOf({}), tasks: [...planOf({ a: [] }).tasks, ...planOf({ a: [] }).tasks] }, 'Two tasks have the id "a"'],
  ])("is refused for what is wrong with it", (plan, flaw) => {
    expect(planSchema.safeParse(plan).error.issues[0].message).toContain(flaw);
  });
});

describe("agent-coordination", () => {
  it("builds in parallel up to its limit, merges, and verifies", async () => {
    const held = (id: string) => crafter(id, { waitFor: "go" }, writes(id));
    const script = [planner({ a: [], b: [], c: [] }), held("a"), held("b"), held("c"), approver];
    const shop = await startShop(script, { maxParallel: 2, workspace: { checks: ["cat b a c"] } });
    const streaming = collect(shop.watch("Build it all", COORDINATE));
    await expect.poll(() => started(shop, "a") + started(shop, "b")).toBe(2);
    expect((await shop.call("ListTasks", {})).totalSize).toBe(3);
    shop.release("go");
    const events = await streaming;
    const task = await shop.get(events[0].task.id);
    expect(resultOf(task)).toMatchObject({
      verdict: "APPROVED",
      fixes: 0,
      files: ["a", "b", "c"],
      checks: [{ output: "b\na\nc" }],
    });
    expect(namesOf(task).sort()).toEqual(["craft:a", "craft:b", "craft:c", "verify:1"]);
    expect(events.map(({ statusUpdate }) => statusUpdate?.status.message?.parts[0].text)).toEqual(
      expect.arrayContaining(["[craft:b] Write b: completed", "[craft:b] Built b.", "[verify:1] Running cat b a c"]),
    );
    expect(shop.branches()).toEqual([`errand/${task.id}`, "main"]);
    await shop.expectTidy();
  });

  const clash = [
    planner({ a: [], b: [] }),
    crafter("a", writes("app.txt", "A\n")),
    crafter("b", writes("app.txt", "B\n")),
    approver,
  ];
  const IN_TURN = { maxParallel: 1 };

  it("sends a merge conflict back to a CRAFTER", async () => {
    const shop = await startShop(
      [
        {
          when: "Request\nResolve",
          do: [{ run: "grep -x '[AB]' app.txt > both; mv both app.txt" }, { say: "Kept both." }],
        },
        ...clash,
      ],
      IN_TURN,
    );
    const task = await shop.send("Build it all", COORDINATE);
    const { branch } = resultOf(task);
    expect(namesOf(task)).toEqual(["craft:a", "craft:b", "resolve:b", "verify:1"]);
    expect(shop.git("show", `${branch}:app.txt`)).toBe("A\nB");
    expect(shop.git("log", "--format=%s", branch).split("\n").sort()).toEqual([
      "Begin",
      "Build a",
      "Build b",
      "Merge: Build b",
    ]);
    expect(shop.branches()).toEqual([branch, "main"]);
  });

  it("does not take a CRAFTER's word that a conflict is resolved", async () => {
    const shop = await startShop([{ when: "Request\nResolve", do: [{ say: "Resolved!" }] }, ...clash], IN_TURN);
    const task = await shop.send("Build it all", COORDINATE);
    expect([stateOf(task), wordsOf(task)]).toEqual([
      "FAILED",
      expect.stringContaining("still has merge conflicts in app.txt"),
    ]);
    expect(shop.git("show", `${task.metadata.branch}:app.txt`)).toBe("A");
  });

  it("sends a failing check for a fix, at most twice", async () => {
    const fixer = { when: "Request\nFix", do: [{ run: "echo more >> a" }, { say: "Fixed." }] };
    const workspace = { checks: ["cat a; exit 1"] };
    const shop = await startShop([planner({ a: [] }), crafter("a", writes("a")), fixer, approver], { workspace });
    const task = await shop.send("Build it all", COORDINATE);
    expect(stateOf(task)).toBe("COMPLETED");
    expect(resultOf(task)).toMatchObject({ verdict: "NOT_APPROVED", fixes: 2, checks: [{ output: "a\nmore\nmore" }] });
    expect(namesOf(task)).toEqual(["craft:a", "verify:1", "fix:1", "verify:2", "fix:2", "verify:3"]);
    expect(shop.prompts().find(({ when }) => when === fixer.when).prompt).toContain("ended with exit code 1");
  });

  it("charges for each child, and keeps the work that was paid for when credits run out", async () => {
    const script = [
      planner({ a: [], b: [] }),
      crafter("a", { waitFor: "go" }, writes("a")),
      crafter("b", { waitFor: "go" }, writes("b")),
    ];
    const shop = await startShop(script, { pricing: { model: "per_call", amount: "1" } });
    const { move, balance } = books(shop.server);
    await move("grants", "ada", { amount: "2.5" });
    const { key } = await (await shop.server.api("POST", "/keys", { name: "ada", agent: "coder" })).json();
    const sending = coder(shop.server, key).send("Build it all", COORDINATE);
    await expect.poll(() => started(shop, "a") + started(shop, "b")).toBe(1);
    shop.release("go");
    const task = await sending;
    expect([stateOf(task), wordsOf(task)]).toEqual(["FAILED", expect.stringMatching(/refused.*"ada" has 0.5/)]);
    expect(resultOf(task).files).toHaveLength(1);
    expect(await balance("ada")).toMatchObject({ available: "1.5", reserved: "0" });
  });

  it("fails when a child is silent, and keeps its sibling's work", async () => {
    const shop = await startShop([
      planner({ a: [], b: [], c: ["a"] }),
      { ...crafter("a"), do: [] },
      crafter("b", writes("b")),
    ]);
    const task = await shop.send("Build it all", COORDINATE);
    expect([stateOf(task), wordsOf(task)]).toEqual(["FAILED", expect.stringMatching(/"craft:a".*without a word/)]);
    expect(resultOf(task).files).toEqual(["b"]);
    expect(
      resultOf(task)
        .children.map(({ name, state }) => `${name} ${state}`)
        .sort(),
    ).toEqual(["craft:a failed", "craft:b completed"]);
  });

  it("waits for approval with nothing running, and plans again on feedback", async () => {
    const script = [
      { ...planner({ b: [] }), when: "- Only b" },
      planner({ a: [] }),
      crafter("b", writes("b")),
      approver,
    ];
    const shop = await startShop(script);
    const asked = await shop.ask(COORDINATE.skill, "Build it", { approvePlan: true, criteria: ["Mine"] });
    expect([stateOf(asked), wordsOf(asked)]).toEqual(["INPUT_REQUIRED", expect.stringContaining("- a: Build a")]);
    await shop.expectTidy();
    expect(wordsOf(await shop.send("Only b", { taskId: asked.id }))).toContain("- b: Build b");
    const task = await shop.send("approve", { taskId: asked.id });
    expect(resultOf(task)).toMatchObject({ files: ["b"], criteria: [{ criterion: "Mine", met: true }] });
    const other = await shop.ask(COORDINATE.skill, "Build it", { approvePlan: true });
    expect(stateOf(await shop.send("reject", { taskId: other.id }))).toBe("REJECTED");
  });

  it("puts its children's questions to the caller one by one, and takes back one that was answered", async () => {
    const asking = (id: string) => crafter(id, { ask: { kind: "execute", title: `make ${id}` } }, writes(id));
    const shop = await startShop([planner({ a: [], b: [] }), asking("a"), asking("b"), approver]);
    const first = await shop.send("Build it all", COORDINATE);
    const childOf = (task) => task.status.message?.parts[0].metadata?.taskId;
    expect(wordsOf(first)).toMatch(/^\[craft:([ab])\] The agent asks for permission \(execute\): make \1/);
    await shop.send("allow", { taskId: childOf(first) });
    const asksForOther = (task) => stateOf(task) === "INPUT_REQUIRED" && childOf(task) !== childOf(first);
    await expect.poll(async () => asksForOther(await shop.get(first.id))).toBe(true);
    expect(resultOf(await shop.send("allow", { taskId: first.id })).files).toEqual(["a", "b"]);
  });

  it("leaves a child's permission to the role that the policy names", async () => {
    const asking = crafter("a", { ask: { kind: "execute", title: "make a" } }, writes("a"));
    const shop = await startShop([planner({ a: [] }), asking, approver], {
      permissions: { execute: { from: "lead" } },
    });
    const lead = await person(shop.server, "lead", ["lead"]);
    const { id, status } = await shop.send("Build it all", COORDINATE);
    const child = status.message.parts[0].metadata.taskId;
    for (const taskId of [id, child]) await expect(shop.send("allow", { taskId })).rejects.toThrow('the role "lead"');
    expect(await idsIn(lead)).toEqual([child]);
    await lead.answer(id, "allow");
    expect(resultOf(await shop.until(id, "COMPLETED")).files).toEqual(["a"]);
  });

  it("passes on no closed question and no old progress after kill -9", async () => {
    const asking = crafter("a", { ask: { kind: "execute", title: "make a" } }, { waitFor: "go" }, writes("a"));
    const shop = openShop([planner({ a: [] }), asking, approver]);
    writeFileSync(join(shop.home, "errand.yaml"), JSON.stringify({ agents: { coder: shop.config } }));
    const before = await serveErrand([], { cwd: shop.home });
    const first = await coder(before).send("Build it all", COORDINATE);
    const { id } = first;
    const partOf = (task, at: number) => task.status.message.parts[at];
    await coder(before).send("allow", { taskId: id, ...AT_ONCE });
    await coder(before).until(partOf(first, 0).metadata.taskId, "WORKING");
    await before.kill();
    await shop.expectTidy();

    shop.release("go");
    const after = coder(await serveErrand([], { cwd: shop.home }));
    const second = await after.until(id, "INPUT_REQUIRED");
    expect(partOf(second, 1).data.requestId).not.toBe(partOf(first, 1).data.requestId);
    expect(resultOf(await after.send("allow", { taskId: id })).files).toEqual(["a"]);
    const events = await collect(after.stream("SubscribeToTask", { id }, { headers: { "last-event-id": "1" } }));
    const told = events.map(({ statusUpdate }) => statusUpdate?.status.message?.parts[0].text ?? "");
    expect(told.filter((text) => text.includes("asks for permission"))).toHaveLength(2);
    // Once for each start of the child's agent, unless the second was ahead of the plan's own recovery.
    expect(told.filter((text) => text.startsWith("[craft:a] Starting")).length).toBeOneOf([1, 2]);
  });

  it("cancels its children", async () => {
    const shop = await startShop([planner({ a: [] }), crafter("a", { waitFor: "never" })]);
    const { id } = await shop.send("Build it all", { ...COORDINATE, ...AT_ONCE });
    await expect.poll(() => started(shop, "a")).toBe(1);
    await shop.call("CancelTask", { id });
    await shop.expectTidy();
    expect((await shop.call("ListTasks", {})).tasks.map(stateOf)).toEqual(["CANCELED", "CANCELED"]);
  });

  it("starts a task once its own dependencies are merged, and repeats no finished child after kill -9", async () => {
    const shop = openShop([
      planner({ slow: [], a: [], b: ["a"] }),
      crafter("slow", { spawn: {} }, { waitFor: "go" }, writes("slow")),
      crafter("a", writes("a")),
      crafter("b", { run: "cp a b" }),
      approver,
    ]);
    writeFileSync(join(shop.home, "errand.yaml"), JSON.stringify({ agents: { coder: shop.config } }));
    const before = await serveErrand([], { cwd: shop.home });
    const { id } = await coder(before).send("Build it all", { ...COORDINATE, ...AT_ONCE });
    await expect
      .poll(async () => (await coder(before).call("ListTasks", { status: "TASK_STATE_COMPLETED" })).totalSize)
      .toBe(2);
    await expect.poll(() => shop.pids().length).toBe(8);
    await before.kill();
    await shop.expectTidy();

    shop.release("go");
    const after = coder(await serveErrand([], { cwd: shop.home }));
    const task = await after.until(id, "COMPLETED");
    expect(resultOf(task)).toMatchObject({ verdict: "APPROVED", files: ["a", "b", "slow"] });
    expect(["a", "b", "slow"].map((id) => started(shop, id))).toEqual([1, 1, 2]);
    expect(shop.prompts().filter(({ when }) => when === PLANNER)).toHaveLength(1);
    expect((await after.call("ListTasks", {})).totalSize).toBe(5);
    await shop.expectTidy();
  });
});
