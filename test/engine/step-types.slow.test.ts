import { spawnSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { folder } from "../support/server.js";

const SKILL = `import { defineSkill } from "errand-a2a";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
const typeOf = <Found>(_: Found) => <Expected>(_: Same<Found, Expected>) => {};
interface Order { id: string; at: Date; lines: { due?: Date }[] }
declare const order: Order;

export default defineSkill({
  description: "Typed",
  async run(_task, ctx) {
    typeOf(await ctx.step("date", () => new Date()))<string>(true);
    typeOf(await ctx.step("map", async () => new Map<string, number>()))<Record<string, never>>(true);
    typeOf(await ctx.step("order", () => order))<{ id: string; at: string; lines: { due?: string }[] }>(true);
    typeOf(await ctx.step("plain", () => [{ total: 1 }]))<{ total: number }[]>(true);
    await ctx.step("undone", () => order, { undo: ({ at }) => typeOf(at)<string>(true) });
  },
});
`;

test("the type of a step's result is what JSON keeps", () => {
  const compilerOptions = { paths: { "errand-a2a": [resolve("src/index.ts")] }, noEmit: true, rootDir: "/" };
  const cwd = folder({
    "skill.ts": SKILL,
    "package.json": '{ "type": "module" }',
    "tsconfig.json": JSON.stringify({ extends: resolve("tsconfig.json"), compilerOptions, include: ["skill.ts"] }),
  });
  symlinkSync(resolve("node_modules"), join(cwd, "node_modules"), "junction");
  const { stdout, status } = spawnSync(resolve("node_modules/.bin/tsc"), { cwd, encoding: "utf8" });
  expect([stdout, status]).toEqual(["", 0]);
});
