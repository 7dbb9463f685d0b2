import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { MemoryBudget } from "../../src/capacity/memory-budget.js";
import { serveErrand } from "../support/process.js";
import { AT_ONCE, folder, replyOf } from "../support/server.js";
import { largeLogCases } from "./contract/large-logs.js";
import { reaches, said, sqliteFile, stateOf, withSkill } from "./contract/store.js";

largeLogCases(sqliteFile);

test("a task does not time out while its replay or its history waits for memory", async ({ onTestFinished }) => {
  const [tried, waited] = [vi.spyOn(MemoryBudget.prototype, "tryTake"), vi.spyOn(MemoryBudget.prototype, "take")];
  onTestFinished(() => void vi.restoreAllMocks());
  const run = async ({ text }, ctx) => {
    if (text === "read") return String((await ctx.history())[0].steps[0].result.length);
    const page = await ctx.step("page", () => "a".repeat(200_000));
    await ctx.ask("Sure?");
    return String(page.length);
  };
  const first = await withSkill(sqliteFile, run);
  const { id, contextId } = await first.send("ask");
  const server = await first.restart(run, { tasks: { timeout: "1500ms" } });
  await server.send("read", { contextId });
  const budget = tried.mock.contexts.at(-1) as MemoryBudget;
  const holds = ["one", "another"].map((owner) => budget.tryTake(owner, Math.floor(budget.bytes / 2)));
  await server.send("yes", { taskId: id, ...AT_ONCE });
  const reader = await server.send("read", { contextId, ...AT_ONCE });
  await expect.poll(() => waited.mock.calls.filter(([, bytes]) => bytes > 500_000).length).toBe(2);
  await sleep(1700);
  for (const release of holds) release();
  for (const each of [id, reader.id]) expect(replyOf(await reaches(server, each, "COMPLETED"))).toBe("200000");
});

const LOOPS = {
  history: "await ctx.history()",
  "history-in-step": "await ctx.step('loop', async () => { for (;;) await ctx.history({ ids: [] }); })",
  write: "await ctx.write('')",
  "empty-artifact": "await ctx.artifact({ artifactId: 'none', parts: [] }, { append: true })",
  progress: "await ctx.progress('busy')",
  label: "await ctx.label({ busy: true })",
  log: "await ctx.log.debug('busy')",
  state: "await ctx.state.get('key')",
  step: "await ctx.step('again', () => 1)",
  withdrawn: "await ctx.sleep('1h', { signal: AbortSignal.abort() }).catch(() => {})",
  patched: "await ctx.patched('name')",
  "callback-url": "await ctx.callbackUrl('name')",
  refused: "await ctx.step(1).catch(() => {})",
  "refused-later": "await ctx.sleep('never').catch(() => {})",
};

test("no loop over a call on ctx keeps its task from timing out", async () => {
  const skill = (call: string) => `export default { description: "Loops", resumable: true,
    async run(task, ctx) { while (!ctx.signal.aborted) ${call}; } };`;
  const files = Object.entries(LOOPS).map(([name, call]) => [`skills/${name}.js`, skill(call)]);
  const cwd = folder({
    ...Object.fromEntries(files),
    "skills/unawaited.js": skill("ctx.progress('busy')").replace("resumable: true", "timeout: '1m'"),
    "skills/caught.js": skill("try { await ctx.label(1); } catch {}").replace("resumable: true", "timeout: '1m'"),
    "skills/sleep.js": skill("await ctx.sleep(0)").replace("resumable: true", "timeout: '1m'"),
    "errand.yaml": "tasks: { timeout: 200ms }",
  });
  const server = await serveErrand([], { cwd, env: { NODE_OPTIONS: "--max-old-space-size=512" } });
  for (const name of Object.keys(LOOPS)) {
    expect([name, said(await server.send("go", { skill: name }))]).toEqual([
      name,
      expect.stringContaining("timed out"),
    ]);
  }
  for (const name of ["unawaited", "caught"]) {
    expect(said(await server.send("go", { skill: name }))).toContain("100,000 times without a pause");
  }
  // The timeout starts afresh after each sleep.
  const { id } = await server.send("go", { skill: "sleep", ...AT_ONCE });
  expect(stateOf(await server.call("CancelTask", { id }))).toBe("CANCELED");
});
