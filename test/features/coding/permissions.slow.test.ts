import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { decide } from "../../../src/features/coding/permissions.js";
import { folder, startErrand } from "../../support/server.js";
import { coder, isAlive, resultOf, startShop, stateOf, wordsOf } from "./shop.js";

const SCRIPT = [
  { do: [{ ask: { kind: "execute", title: "npm install" } }, { write: { made: "x" } }, { say: "Done." }] },
];

describe("the policy", () => {
  it.each([
    [{}, "edit", "/tree/a.ts", "allow"],
    [{}, "edit", "/tree-other/a.ts", "ask"],
    [{}, "read", "../secret", "ask"],
    [{}, "execute", undefined, "ask"],
    [{}, undefined, undefined, "ask"],
    [{ execute: "allow" }, "execute", "/tree", "allow"],
    [{ edit: "deny", other: "allow" }, "edit", "/etc/x", "deny"],
    [{ other: "deny" }, "edit", "/etc/x", "deny"],
    ["deny", "read", "/tree/a.ts", "deny"],
  ])("%j, for %s of %s, says %s", (policy, kind, path, decision) => {
    expect(decide(policy, { toolCallId: "1", kind, locations: path && [{ path }] }, "/tree")).toBe(decision);
  });

  it.each([
    ["search", { pattern: "key", path: "/etc" }, "ask"],
    ["search", { pattern: "key", path: "src" }, "allow"],
    ["search", { pattern: "/api/login" }, "allow"],
    ["search", { pattern: "/etc/**" }, "ask"],
    ["search", { pattern: "key", dir_path: "~/.ssh" }, "ask"],
    ["read", { file_path: "out/passwd" }, "ask"],
    ["read", { paths: ["a", "out/../a"] }, "ask"],
    ["edit", { filePath: "dangling" }, "ask"],
    ["edit", { filePath: "new/folder/a.ts", content: "/etc" }, "allow"],
    ["edit", { filePath: ".git/config" }, "ask"],
    ["read", { filePath: ".git/attachments/a/spec.md" }, "allow"],
  ])("follows the paths and links in the arguments of %s, %j, to %s", (kind, rawInput, decision) => {
    const [dir, outside] = [folder(), folder()];
    symlinkSync(outside, join(dir, "out"));
    symlinkSync(join(outside, "new"), join(dir, "dangling"));
    expect(decide({}, { toolCallId: "1", kind, rawInput }, dir)).toBe(decision);
  });

  it("allows and denies without asking", async () => {
    const allowing = await startShop(SCRIPT, { permissions: "allow" });
    expect(resultOf(await allowing.send("Go")).files).toEqual(["made"]);
    const denying = await startShop(SCRIPT, { permissions: "deny" });
    const task = await denying.send("Go");
    expect([stateOf(task), wordsOf(task)]).toEqual(["FAILED", expect.stringContaining("was denied: npm install")]);
  });
});

describe("a question", () => {
  it("keeps the agent's process waiting until there is a clear answer to it", async () => {
    const shop = await startShop(SCRIPT);
    const asked = await shop.send("Go");
    const taskId = asked.id;
    const { requestId, toolCall } = asked.status.message.parts[1].data;
    expect([stateOf(asked), toolCall.title]).toEqual(["INPUT_REQUIRED", "npm install"]);
    expect(shop.pids().map(isAlive)).toEqual([true]);
    const answer = (data: object) => shop.send("", { taskId, parts: [{ data }] });
    expect(stateOf(await shop.send("yes, but offline", { taskId }))).toBe("INPUT_REQUIRED");
    expect(stateOf(await answer({ allow: true, requestId: "an earlier one" }))).toBe("INPUT_REQUIRED");
    expect(resultOf(await answer({ allow: true, requestId })).files).toEqual(["made"]);
    expect(shop.prompts()).toHaveLength(1);
  });

  it("leaves the work unfinished if the agent stops at a no", async () => {
    const shop = await startShop([{ do: [{ write: { half: "x" } }, { say: "I will install it." }, ...SCRIPT[0].do] }]);
    const task = await shop.send("deny", { taskId: (await shop.send("Go")).id });
    expect([stateOf(task), wordsOf(task)]).toEqual(["FAILED", expect.stringContaining("was denied: npm install")]);
    expect(shop.git("log", "-1", "--format=%s", task.metadata.branch)).toBe("Unfinished: Go");
  });

  it("ends with the task if the agent dies meanwhile", async () => {
    const shop = await startShop(SCRIPT);
    const { id } = await shop.send("Go");
    process.kill(shop.pids()[0], "SIGKILL");
    expect(wordsOf(await shop.until(id, "FAILED"))).toContain("SIGKILL");
  });

  it("is asked anew after a restart, since the new process may want something else", async () => {
    const db = join(folder(), "errand.db");
    const shop = await startShop(SCRIPT, { server: { db } });
    const asked = await shop.send("Go");
    await shop.server.close();
    await shop.expectTidy();
    const after = coder(await startErrand({ db, agents: { coder: shop.config }, env: { PATH: process.env.PATH } }));
    const again = await after.send("allow", { taskId: asked.id });
    expect(stateOf(again)).toBe("INPUT_REQUIRED");
    expect(again.status.message.parts[1].data.requestId).not.toBe(asked.status.message.parts[1].data.requestId);
    expect(resultOf(await after.send("allow", { taskId: asked.id })).files).toEqual(["made"]);
  });
});
