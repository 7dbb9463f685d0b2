import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { makeKey, readApi } from "../../support/models.js";
import { ADMIN_KEY, folder, replyOf, startErrand } from "../../support/server.js";
import { coder, GATE, opinion, PLANNER, PNG, resultOf, startShop, stateOf, wordsOf } from "./shop.js";

const DONE = [{ write: { made: "x" } }, { say: "Done." }];
const SEES = { env: { CAPABILITIES: JSON.stringify({ promptCapabilities: { image: true } }) } };
const file = (filename: string, content: string | Buffer, mediaType?: string) => ({
  raw: Buffer.from(content).toString("base64"),
  ...{ filename, mediaType },
});
const plan = { summary: "S", criteria: ["C"], tasks: [{ id: "a", title: "Build a", scope: "All", done: ["D"] }] };
const approver = { when: GATE, do: [opinion("APPROVED", true)] };

describe("attached files", () => {
  it("reach the agent in its prompt and on its disk, and are not committed", async () => {
    const script = [
      { do: [{ run: "cat .git/attachments/*/dump.bin .git/attachments/*/big.log | wc -c > made" }, { say: "Done." }] },
    ];
    const shop = await startShop(script, { provider: SEES });
    const headers = { authorization: `Bearer ${ADMIN_KEY}`, "content-type": "text/plain" };
    const upload = await fetch(`${shop.server.url}/api/v1/files`, {
      method: "POST",
      headers,
      body: "x".repeat(200_000),
    });
    const parts = [
      { text: "Go" },
      file("spec.txt", "five a minute", "text/plain"),
      file("../../Notes 1.md", Buffer.from("\ufeff# Größe", "utf16le"), "text/markdown"),
      file("dump.bin", Buffer.from([0, 1, 2])),
      file("no-image.png", "<html>", "image/png"),
      { raw: PNG },
      { url: (await upload.json()).url, filename: "big.log" },
      { url: "http://127.0.0.1:9/design.pdf" },
      { text: "+a patch", mediaType: "text/x-diff" },
    ];
    const { branch, files } = resultOf(await shop.send("", { parts }));
    expect([files, shop.git("show", `${branch}:made`)]).toEqual([["made"], "200003"]);
    const [{ prompt, blocks }] = shop.prompts();
    const told = ["five a minute", "/Notes_1.md\n<file>\n# Größe", "not been fetched: http://127.0.0.1:9/", "+a patch"];
    expect(told.filter((text) => !prompt.includes(text))).toEqual([]);
    expect(prompt.length).toBeLessThan(5000);
    expect(blocks).toEqual([{ type: "image", mimeType: "image/png", data: PNG }]);
  });

  it("reach the planner, each CRAFTER and the GATE, as a path where an agent takes no images", async () => {
    const shop = await startShop([{ when: PLANNER, do: [{ json: plan }] }, approver, { do: DONE }]);
    const parts = [{ text: "Go" }, { raw: PNG, filename: "shot.png" }, { text: "+a patch", mediaType: "text/x-diff" }];
    expect(resultOf(await shop.send("", { parts, skill: "agent-coordination" })).verdict).toBe("APPROVED");
    const got = shop.prompts().map(({ prompt, blocks }) => [/\/shot\.png.*\+a patch/s.test(prompt), blocks]);
    expect(got).toEqual(Array(3).fill([true, []]));
  });
});

describe("an agent's question", () => {
  const QUESTION = "Which database is meant?";
  const ANSWERED = { when: "Postgres", do: DONE };
  const ASKS = { do: [{ write: { half: "x" } }, { question: QUESTION }, { say: "Waiting." }] };
  const expectQuestion = (task, words = QUESTION) =>
    expect([stateOf(task), wordsOf(task)]).toEqual(["INPUT_REQUIRED", words]);

  it.each([
    ["through its tool", ASKS, ["half", "made"]],
    ["in plain words", { do: [{ say: QUESTION }] }, ["made"]],
  ])("%s is the task's, and the answer goes to the same process", async (_how, asks, files) => {
    const shop = await startShop([ANSWERED, asks]);
    const asked = await shop.send("Go");
    expectQuestion(asked);
    const task = await shop.send("", { taskId: asked.id, parts: [{ text: "Postgres" }, file("a.sql", "SELECT 1")] });
    expect(resultOf(task)).toMatchObject({ summary: "Done.", files });
    expect(shop.git("log", "--format=%s", resultOf(task).branch)).toBe("Go\nBegin");
    const [first, second] = shop.prompts();
    expect([second.pid, second.prompt]).toEqual([first.pid, expect.stringMatching(/^The answer.*SELECT 1/s)]);
    await shop.expectTidy();
  });

  it("is told to the context's next task with its answer, and the files are there again", async () => {
    const next = { when: "Request\nMore", do: [{ run: "cat .git/attachments/*/* | sort > seen" }, { say: "Done." }] };
    const permitted = { when: "Postgres", do: [{ ask: { kind: "execute", title: "make" } }, ...DONE] };
    const shop = await startShop([next, permitted, ASKS]);
    const parts = [{ text: "Go" }, file("spec.md", "old\n"), file("a.sql", "kept\n")];
    const { id: taskId, contextId } = await shop.send("", { parts });
    await shop.send("", { taskId, parts: [{ text: "Postgres" }, file("spec.md", "new\n")] });
    await shop.send("allow", { taskId });
    const { branch } = resultOf(await shop.send("More", { contextId }));
    expect(shop.git("show", `${branch}:seen`)).toBe("kept\nnew");
    const { prompt } = shop.prompts().at(-1);
    expect(prompt).toContain(`Asked: Go\nYou asked: ${QUESTION}\nThe answer: Postgres\nAnswered: `);
    expect(prompt).toMatch(/Files from earlier.*\/spec\.md\n.*\/a\.sql$/s);
  });

  it("is none if it only ends the report of finished work", async () => {
    const shop = await startShop([{ do: [DONE[0], { say: "Done. Anything else?" }] }]);
    expect(stateOf(await shop.send("Go"))).toBe("COMPLETED");
  });

  it("is not read through a link that the agent has put in its place", async () => {
    const secret = join(folder({ secret: "hidden" }), "secret");
    const shop = await startShop([{ do: [{ run: `cd .git/errand/*/ && ln -s ${secret} question` }, ...DONE] }]);
    expect(stateOf(await shop.send("Go"))).toBe("COMPLETED");
  });

  it("outlives a restart, after which a new process has the files and the answer", async () => {
    const db = join(folder(), "errand.db");
    const shop = await startShop([ANSWERED, ASKS], { server: { db }, workspace: { setup: ["touch generated"] } });
    const { id } = await shop.send("Go");
    await shop.server.close();
    await shop.expectTidy();
    const after = coder(await startErrand({ db, agents: { coder: shop.config }, env: { PATH: process.env.PATH } }));
    expectQuestion(await after.get(id));
    const task = await after.send("Postgres", { taskId: id });
    expect([resultOf(task).files, replyOf(task)]).toEqual([["half", "made"], "Waiting.\n\nDone."]);
    expect(shop.prompts()[1].prompt).toMatch(
      /Request\nGo.*\[Write half: completed].*You asked: Which database is meant\?\nThe answer: Postgres/s,
    );
  });

  it("gives its worktree to others after idleTimeout, and ends its process on a cancel", async () => {
    const shop = await startShop([ANSWERED, ASKS], { maxWorktrees: 1, idleTimeout: "2s" });
    const first = await shop.send("Go");
    const second = await shop.send("Go");
    expectQuestion(second);
    await shop.call("CancelTask", { id: second.id });
    await shop.expectTidy();
    expect(resultOf(await shop.send("Postgres", { taskId: first.id })).files).toEqual(["half", "made"]);
  });

  it("comes to the caller of a plan from the planner and from a CRAFTER", async () => {
    const planner = [
      { when: "question: All of it", do: [{ json: plan }] },
      { when: PLANNER, do: [{ question: "How much?" }] },
    ];
    const shop = await startShop([...planner, approver, ANSWERED, ASKS]);
    const asked = await shop.send("Go", { skill: "agent-coordination" });
    expectQuestion(asked, "How much?");
    expectQuestion(await shop.send("All of it", { taskId: asked.id }), `[craft:a] ${QUESTION}`);
    expect(resultOf(await shop.send("Postgres", { taskId: asked.id })).files).toEqual(["half", "made"]);
  });
});

describe("an agent's usage", () => {
  const update = (used: number, amount?: number) => ({
    update: { sessionUpdate: "usage_update", used, size: 200_000, cost: amount && { amount, currency: "USD" } },
  });
  const tokens = { usage: { inputTokens: 1000, outputTokens: 100, totalTokens: 1100 } };
  const capped = async (shop, spendingCap: number) =>
    coder(shop.server, (await makeKey(shop.server, { name: "capped", agent: "coder", spendingCap })).key);

  it("is recorded for each turn, and shown for the task, its children included", async () => {
    const asks = { do: [update(900, 0.25), tokens, { question: "Which?" }] };
    const shop = await startShop([
      { when: PLANNER, do: [update(900, 1), tokens, { json: plan }] },
      approver,
      { when: "The answer", do: [update(900, 0.75), tokens, ...DONE] },
      asks,
    ]);
    const { id } = await shop.send("Go", { skill: "agent-coordination" });
    const task = await shop.send("That", { taskId: id });
    expect(task.metadata.usage).toEqual({ requests: 3, inputTokens: 3000, outputTokens: 300, cost: 1.75 });
    expect((await readApi(shop.server, "/usage")).providers).toMatchObject([{ id: "coder:opencode", cost: 1.75 }]);
    const { calls } = await readApi(shop.server, `/usage/calls?taskId=${resultOf(task).children[0].taskId}`);
    expect(calls.map(({ cost, outcome }) => [cost, outcome])).toEqual([
      [0.25, "ok"],
      [0.5, "ok"],
    ]);
  });

  it.each([
    ["its cost", {}, update(10, 0.02)],
    ["an estimate at the provider's prices", { inputPrice: 2, outputPrice: 2 }, update(10_000)],
    ["an estimate at the model's published prices", { model: "gemini-2.5-pro" }, update(10_000)],
  ])("stops it when %s passes the key's cap, and no other starts", async (_what, provider, spends) => {
    const shop = await startShop([{ do: [{ write: { half: "x" } }, spends, { waitFor: "never" }] }], { provider });
    const caller = await capped(shop, 0.01);
    const task = await caller.send("Go");
    expect([stateOf(task), wordsOf(task)]).toEqual(["FAILED", expect.stringMatching(/cap of \$0.01 has been passed/)]);
    expect(shop.git("show", `${task.metadata.branch}:half`)).toBe("x");
    expect(task.metadata.usage.cost).toBeGreaterThan(0.01);
    for (const skill of ["software-development", "code-verification", "agent-coordination"]) {
      const next = await caller.send("Go", { skill });
      expect([stateOf(next), wordsOf(next)]).toEqual(["REJECTED", "This key's spending cap of $0.01 is used up."]);
    }
    expect(shop.prompts()).toHaveLength(1);
  });

  it("counts though its task is canceled", async () => {
    const shop = await startShop([{ do: [update(10, 0.5), { ask: { kind: "execute", title: "make" } }] }]);
    const { id } = await shop.send("Go");
    await shop.call("CancelTask", { id });
    const calls = async () => (await readApi(shop.server, `/usage/calls?taskId=${id}`)).calls;
    await expect.poll(calls).toMatchObject([{ cost: 0.5, outcome: "canceled", estimated: true }]);
  });

  it("has no cost if its price is unknown, and a key with a cap is then refused", async () => {
    const shop = await startShop([{ do: [tokens, ...DONE] }]);
    expect((await shop.send("Go")).metadata.usage).toMatchObject({ inputTokens: 1000, cost: null });
    const task = await (await capped(shop, 100)).send("Go");
    expect([stateOf(task), wordsOf(task)]).toEqual(["REJECTED", expect.stringContaining("inputPrice")]);
  });
});
