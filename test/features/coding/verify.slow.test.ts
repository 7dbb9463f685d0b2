import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { judge, opinionSchema } from "../../../src/features/coding/verdict.js";
import { upload } from "../files/site.js";
import { GATE, opinion, resultOf, startShop, stateOf, wordsOf } from "./shop.js";

const VERIFY = "code-verification";
const PATCH = "--- a/app.txt\n+++ b/app.txt\n@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n";

describe("code-verification", () => {
  it("judges a branch against each criterion, and throws the GATE's edits away", async () => {
    const script = [{ do: [{ write: { "app.txt": "tampered" } }, opinion("APPROVED", true, true)] }];
    const shop = await startShop(script, { workspace: { checks: ["cat app.txt"] }, roles: { GATE: "other" } });
    shop.git("checkout", "-b", "feature/x");
    writeFileSync(join(shop.path, "app.txt"), "feature\n");
    shop.git("commit", "-am", "Feature");
    shop.git("checkout", "main");
    const refs = shop.git("for-each-ref");
    const task = await shop.ask(VERIFY, "Review this:\r\n- [ ] It is short\r\n2. It is\r\n   clear\r\nThanks", {
      branch: "feature/x",
    });
    expect(resultOf(task)).toEqual({
      workspaceId: "default",
      commit: shop.git("rev-parse", "feature/x"),
      base: shop.git("rev-parse", "main"),
      verdict: "APPROVED",
      summary: "Looked at it.",
      criteria: [
        { criterion: "It is short", met: true, evidence: "Seen 1" },
        { criterion: "It is clear", met: true, evidence: "Seen 2" },
      ],
      findings: [],
      checks: [{ command: "cat app.txt", passed: true, exitCode: 0, output: "feature" }],
    });
    expect(shop.prompts()).toMatchObject([{ name: "other", prompt: expect.stringContaining("+feature") }]);
    expect(shop.git("for-each-ref")).toBe(refs);
    await shop.expectTidy();
  });

  it("finds a branch that the text names, and gives findings by file and line", async () => {
    const findings = [
      { file: "./b/app.txt", line: 1, severity: "blocker", message: "Too short." },
      { file: "app.txt", line: 2, message: "No such line." },
      { file: "../gone.txt", line: 1, severity: "minor", message: "No such file." },
    ];
    const shop = await startShop([{ do: [{ json: { ...opinion("APPROVED", true).json, findings } }] }]);
    shop.git("checkout", "-b", "feature/x");
    writeFileSync(join(shop.path, "app.txt"), "feature\n");
    shop.git("commit", "-am", "Feature");
    shop.git("checkout", "main");
    const task = await shop.send("Review the branch feature/x against main.", { skill: VERIFY });
    expect(resultOf(task)).toMatchObject({
      verdict: "NOT_APPROVED",
      commit: shop.git("rev-parse", "feature/x"),
      findings: [{ file: "app.txt", line: 1 }, { line: null, severity: "major" }, { line: null }],
    });
    expect(wordsOf(task)).toContain("- app.txt:1 (blocker): Too short.");
  });

  it("rejects a branch that is not there, and judges no other code in its place", async () => {
    const shop = await startShop([{ do: [opinion("APPROVED", true)] }]);
    shop.git("branch", "feature/x");
    mkdirSync(join(shop.path, "src/auth"), { recursive: true });
    writeFileSync(join(shop.path, "src/auth/login.txt"), "login\n");
    for (const [text, missing] of [
      ["Review feature/typo for security problems", 'branch or folder "feature/typo"'],
      ["Now review release/1.2.", 'branch or folder "release/1.2"'],
      ["Review the branch feature/x against develop", 'branch "develop"'],
      ["Review the branch feature/x against the next branch", 'branch "next"'],
    ]) {
      const task = await shop.send(text, { skill: VERIFY });
      expect([stateOf(task), wordsOf(task)]).toEqual(["REJECTED", `The workspace "default" has no ${missing}.`]);
    }
    for (const text of [
      "Review src/auth against injection",
      "Review src/auth/ for speed",
      "Review auth/login.txt",
      "Review input/output handling",
      "Review I/O for speed",
      "Check the API against staging",
    ]) {
      expect(resultOf(await shop.send(text, { skill: VERIFY })).verdict, text).toBe("APPROVED");
    }
  });

  it("is blocked when a change is asked about and there is none", async () => {
    const shop = await startShop([{ do: [opinion("APPROVED", true)] }]);
    shop.git("branch", "merged");
    for (const [text, data, reason] of [
      ["Review the pull request for security vulnerabilities", {}, "There is no change to review. Name a branch"],
      ["It is safe", { branch: "merged" }, "merged adds nothing"],
      ["Review pull request 12", {}, "has no url"],
    ] as const) {
      const { verdict, summary } = resultOf(await shop.ask(VERIFY, text, data));
      expect([verdict, summary]).toEqual(["BLOCKED", expect.stringContaining(reason)]);
    }
    expect(shop.prompts()).toEqual([]);
    expect(resultOf(await shop.ask(VERIFY, "Review", { criteria: ["It is safe"] })).verdict).toBe("APPROVED");
  });

  it("lets a failing check outrank the GATE, even one that repairs it", async () => {
    const script = [{ do: [{ write: { fixed: "" } }, opinion("APPROVED", true)] }];
    const shop = await startShop(script, { workspace: { checks: ["test -e fixed"] } });
    const task = await shop.send("It works", { skill: "verification" });
    expect(resultOf(task)).toMatchObject({ verdict: "NOT_APPROVED", checks: [{ passed: false, exitCode: 1 }] });
    expect(wordsOf(task)).toBe("NOT_APPROVED: Failed checks: `test -e fixed`. Looked at it.");
  });

  it("fails a check that runs past its deadline, whatever it then exits with", async () => {
    const settings = { workspace: { checks: ["trap 'exit 0' TERM; sleep 120"] }, checkTimeout: "200ms" };
    const shop = await startShop([{ do: [opinion("APPROVED", true)] }], settings);
    expect(resultOf(await shop.send("It works", { skill: VERIFY }))).toMatchObject({
      verdict: "NOT_APPROVED",
      checks: [{ exitCode: null, output: expect.stringContaining("checkTimeout") }],
    });
  });

  it.each([
    ["approves in prose", [{ say: "APPROVED" }], "BLOCKED", "no valid verdict in two tries"],
    ["crashes", [opinion("APPROVED", true, true), { exit: 1 }], "BLOCKED", "exit code 1"],
  ])("does not approve when the GATE %s", async (_name, steps, verdict, summary) => {
    const shop = await startShop([{ do: steps }]);
    const task = await shop.ask(VERIFY, "Review", { criteria: ["Short", "Clear"] });
    expect(resultOf(task)).toMatchObject({ verdict, summary: expect.stringContaining(summary) });
  });

  it("holds a GATE's approval against its own findings", () => {
    const approval = (...met) => opinionSchema(2).parse(opinion("APPROVED", ...met).json);
    const verdictOn = (...met) => judge(["Short", "Clear"], approval(...met), []).verdict;
    expect([true, null, false].map((met) => verdictOn(true, met))).toEqual(["APPROVED", "BLOCKED", "NOT_APPROVED"]);
    expect(() => approval(true)).toThrow("one entry for each criterion");
  });

  it("takes the last JSON block, from a second try", async () => {
    const script = [
      { when: GATE, do: [{ say: "Fine by me." }] },
      {
        when: "no valid verdict",
        do: [opinion("APPROVED", true), opinion("NOT_APPROVED", false), { say: "See {above}." }],
      },
    ];
    const shop = await startShop(script);
    expect(resultOf(await shop.send("It works", { skill: VERIFY })).verdict).toBe("NOT_APPROVED");
  });

  it("judges a diff however it was saved, and rejects one that does not apply", async () => {
    const shop = await startShop([{ do: [opinion("APPROVED", true)] }]);
    const windows = Buffer.from(`\uFEFF${PATCH.replaceAll("\n", "\r\n")}`, "utf16le").toString("base64");
    const uploaded = { url: await upload(shop.server, PATCH), mediaType: "text/x-diff" };
    for (const part of [{ data: { diff: PATCH.trimEnd() } }, { raw: windows, mediaType: "text/x-diff" }, uploaded]) {
      const { commit, criteria } = resultOf(
        await shop.send("", { skill: VERIFY, parts: [{ text: "Uses digits" }, part] }),
      );
      expect(shop.git("show", `${commit}:app.txt`)).toBe("one\n2\nthree");
      expect(criteria).toMatchObject([{ criterion: "Uses digits" }]);
    }
    const stale = await shop.ask(VERIFY, "Uses digits", { diff: PATCH.replace("-two", "-zwei") });
    expect([stateOf(stale), wordsOf(stale)]).toEqual(["REJECTED", expect.stringMatching(/does not apply.*app.txt/s)]);
  });

  it("judges the workspace with its uncommitted changes, or the context's branch", async () => {
    const script = [
      { when: GATE, do: [opinion("APPROVED", true)] },
      { do: [{ write: { made: "x" } }, { say: "Done." }] },
    ];
    const shop = await startShop(script);
    writeFileSync(join(shop.path, "draft.txt"), "unsaved\n");
    const { commit } = resultOf(await shop.send("It works", { skill: VERIFY }));
    expect(shop.git("show", `${commit}:draft.txt`)).toBe("unsaved");
    expect(shop.git("status", "--porcelain")).toBe("?? draft.txt");
    const made = await shop.send("Make it");
    const judged = await shop.send("It works", { skill: VERIFY, contextId: made.contextId });
    expect(resultOf(judged).commit).toBe(resultOf(made).commit);
  });
});
