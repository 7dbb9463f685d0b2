import { describe, expect, it } from "vitest";
import { AT_ONCE, replyOf } from "../../support/server.js";
import { diffOf, repository, resultOf, startShop, stateOf, wordsOf } from "./shop.js";

const DEVELOP = "software-development";
const LIMIT = [
  { say: "Looking." },
  { write: { "src/limit.txt": "5 a minute\n" } },
  { say: "Added " },
  { say: "a limit." },
];

describe("software-development", () => {
  it("gives a branch, its diff, a summary and the results of the checks", async () => {
    const workspace = {
      setup: ["echo ready > installed"],
      checks: ["cat installed src/limit.txt", "echo broken >&2; exit 3"],
    };
    const shop = await startShop([{ do: LIMIT }], { workspace, files: { ".gitignore": "installed\n" } });
    const task = await shop.send("Add rate limiting");
    const branch = `errand/${task.id}`;
    expect(stateOf(task)).toBe("COMPLETED");
    expect(resultOf(task)).toEqual({
      workspaceId: "default",
      branch,
      base: shop.git("rev-parse", "main"),
      commit: shop.git("rev-parse", branch),
      files: ["src/limit.txt"],
      diffTruncated: false,
      summary: "Added a limit.",
      denied: [],
      checks: [
        { command: workspace.checks[0], passed: true, exitCode: 0, output: "ready\n5 a minute" },
        { command: workspace.checks[1], passed: false, exitCode: 3, output: "broken" },
      ],
    });
    expect(diffOf(task)).toContain("+++ b/src/limit.txt\n@@ -0,0 +1 @@\n+5 a minute\n");
    expect(replyOf(task)).toBe("Looking.\n\nAdded a limit.");
    expect(wordsOf(task)).toContain("Failed checks: `echo broken >&2; exit 3`");
    expect(shop.git("log", "-1", "--format=%B", branch)).toBe(
      `Add rate limiting\n\nAdded a limit.\n\nErrand-Task: ${task.id}`,
    );
    expect(shop.worktrees()).toEqual([]);
  });

  it("streams messages and tool calls while the agent is still at work", async () => {
    const big = { sessionUpdate: "tool_call", toolCallId: "big", title: "Read", rawOutput: "x".repeat(50_000) };
    const shop = await startShop([{ do: [{ update: big }, ...LIMIT, { waitFor: "seen" }] }]);
    const updates = [];
    for await (const { statusUpdate, artifactUpdate } of shop.watch("Add rate limiting")) {
      updates.push(...(statusUpdate?.status.message?.parts.flatMap((part) => part.data ?? []) ?? []));
      if (artifactUpdate?.artifact.parts[0].text === "a limit.") shop.release("seen");
    }
    expect(updates).toMatchObject([
      { toolCallId: "big", rawOutput: `${"x".repeat(8000)}[42000 more characters]` },
      { sessionUpdate: "tool_call", kind: "edit", title: "Write src/limit.txt" },
      { sessionUpdate: "tool_call_update", status: "completed" },
    ]);
  });

  it("continues on the context's branch, with its provider and what was said, until the user checks it out", async () => {
    const shop = await startShop([{ do: [{ run: "echo more >> log" }, { say: "Done." }] }]);
    const first = await shop.ask(DEVELOP, "Add rate limiting", { provider: "other" });
    const { branch } = resultOf(first);
    const second = await shop.send("Lower it", { contextId: first.contextId });
    expect([resultOf(second).branch, diffOf(second)]).toEqual([branch, expect.stringContaining("+more\n+more\n")]);
    expect(shop.git("log", "--format=%s", branch)).toBe("Lower it\nAdd rate limiting\nBegin");
    expect(shop.prompts()[1]).toMatchObject({
      name: "other",
      prompt: expect.stringContaining("Asked: Add rate limiting"),
    });

    shop.git("checkout", branch);
    const third = await shop.send("Raise it", { contextId: first.contextId });
    expect(resultOf(third).branch).toBe(`errand/${third.id}`);
    expect(shop.git("rev-parse", "HEAD", `errand/${third.id}^`).split("\n")).toEqual(
      Array(2).fill(resultOf(second).commit),
    );
    expect(shop.git("status", "--porcelain")).toBe("");
  });

  it("runs no more worktrees at once than it may, and one task at a time in a context", async () => {
    const shop = await startShop([{ do: [{ waitFor: "go" }, ...LIMIT] }], { maxWorktrees: 1 });
    const first = await shop.send("One", AT_ONCE);
    await expect.poll(() => shop.prompts().length).toBe(1);
    await expect(shop.send("Also", { contextId: first.contextId })).rejects.toThrow("still running in this context");
    const [dropped, second] = [await shop.send("Dropped", AT_ONCE), await shop.send("Two", AT_ONCE)];
    await expect
      .poll(async () => (await shop.get(second.id)).status.message?.parts[0].text)
      .toMatch("Waiting for one of 1");
    expect(shop.worktrees()).toHaveLength(1);
    await shop.call("CancelTask", { id: dropped.id });
    shop.release("go");
    await shop.until(second.id, "COMPLETED");
    expect(shop.prompts()).toHaveLength(2);
  });
});

describe("an agent that does not do the work", () => {
  it.each([
    ["says nothing", [], 'The agent "opencode" ended its turn without a word.'],
    [
      "changes nothing",
      [{ say: "All done!" }],
      "The agent changed no file. It said: All done!",
      { setup: ["touch left"] },
    ],
    [
      "crashes",
      [{ say: "Hm" }, { exit: 7 }],
      "ended before it had finished (exit code 7). Its last output was:\nOut of memory",
    ],
    ["reports an error", [{ fail: "Authentication required" }], "reported an error: Authentication required"],
    ["runs out of tokens", [{ say: "First" }, { stop: "max_tokens" }], "ran out of tokens"],
  ])("fails the task when it %s", async (_name, steps, reason, workspace = {}) => {
    const shop = await startShop([{ do: steps }], { workspace });
    const task = await shop.send("Add rate limiting");
    expect([stateOf(task), wordsOf(task)]).toEqual(["FAILED", expect.stringContaining(reason)]);
    expect(shop.branches()).toEqual(["main"]);
    await shop.expectTidy();
  });

  it("stops one that falls silent", async () => {
    const shop = await startShop([{ do: [{ waitFor: "never" }] }], { idleTimeout: "300ms" });
    expect(wordsOf(await shop.send("Add rate limiting"))).toBe(
      'The agent "opencode" was silent for 300ms (idleTimeout).',
    );
    await shop.expectTidy();
  });

  it("keeps what it wrote before a crash, for the next message to build on", async () => {
    const shop = await startShop([
      { when: "Request\nGo on", do: LIMIT },
      { do: [{ write: { "half.txt": "half\n" } }, { spawn: { unmarked: false } }, { exit: 1 }] },
    ]);
    const failed = await shop.send("Add rate limiting");
    expect(stateOf(failed)).toBe("FAILED");
    expect(shop.git("log", "-1", "--format=%s", failed.metadata.branch)).toBe("Unfinished: Add rate limiting");
    const next = await shop.send("Go on", { contextId: failed.contextId });
    expect(resultOf(next)).toMatchObject({ branch: failed.metadata.branch, files: ["half.txt", "src/limit.txt"] });
    await shop.expectTidy();
  });

  it("names a program that is not installed, and a setup that fails", async () => {
    const missing = await startShop([], { providers: { gone: { command: ["no-such-coding-agent"] } } });
    expect(wordsOf(await missing.send("Hi"))).toBe('The program "no-such-coding-agent" could not be started (ENOENT).');
    const unready = await startShop([], { workspace: { setup: ["echo no network; exit 2"] } });
    expect(wordsOf(await unready.send("Hi"))).toMatch(/setup failed.*exit code 2:\nno network/);
  });
});

describe("a request that cannot be done", () => {
  it("is refused with the choices that there are", async () => {
    const elsewhere = repository();
    const shop = await startShop([{ do: LIMIT }], {
      workspaces: { a: { path: elsewhere.path }, b: { path: elsewhere.path } },
    });
    await expect(shop.ask(DEVELOP, "Hi", { provider: "/bin/sh" })).rejects.toThrow(
      /data.provider.*"opencode"\|"other"/,
    );
    await expect(shop.ask(DEVELOP, "Hi", { command: ["sh"] })).rejects.toThrow(/command/);
    const rejection = async (sending) => {
      const task = await sending;
      return `${stateOf(task)}: ${wordsOf(task)}`;
    };
    expect(await rejection(shop.send("Hi", { metadata: { workspaceId: "../x" } }))).toBe(
      'REJECTED: There is no workspace "../x". Choose one of: a, b.',
    );
    expect(await rejection(shop.ask(DEVELOP, "Hi", { base: "nope" }))).toMatch(
      /REJECTED.*no branch, tag or commit "nope"/,
    );
    expect(await rejection(shop.send(" ", { contextId: "c" }))).toMatch(/REJECTED: Say in a text part/);
    expect(await rejection(shop.ask(DEVELOP, "Hi", { workspaceId: "b" }, { contextId: "c" }))).toMatch(/works in "a"/);
    expect(shop.prompts()).toEqual([]);
  });
});
