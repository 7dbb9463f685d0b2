// Random handlers fail at random steps, and are retried until they complete. Each must end as if nothing had failed.

import { SkillError } from "errand-a2a";
import fc from "fast-check";
import { expect, test } from "vitest";
import { patience, runs } from "../fuzz/runs.js";
import { replyOf, startErrand } from "../support/server.js";
import { detail } from "./contract/operator.js";
import { retry } from "./contract/retries.js";

const { program } = fc.letrec((tie) => {
  const parts = fc.array(tie("program"), { minLength: 1, maxLength: 3 });
  const kinds = fc.constantFrom("sequence", "parallel", "nested", "child", "spawned", "reported");
  const leaf = fc.record({ kind: fc.constantFrom("step", "step", "caught", "ask"), failures: fc.nat(2) });
  return { program: fc.oneof({ maxDepth: 3, depthSize: "large" }, leaf, fc.record({ kind: kinds, parts })) };
});

/** By the path of each step, the keys that it was called with. */
const calls = new Map<string, string[]>();
const finished: string[] = [];
let failing = true;

async function play(ctx, { kind, parts, failures }, path: string, writes: boolean): Promise<string> {
  const say = (text: string) => writes && ctx.write(text);
  const inTurn = async () => {
    const results: string[] = [];
    for (const [index, part] of parts.entries()) results.push(await play(ctx, part, `${path}.${index}`, writes));
    return `(${results})`;
  };
  const work = async ({ idempotencyKey }) => {
    calls.set(path, [...(calls.get(path) ?? []), idempotencyKey]);
    await say("s");
    if (kind === "caught" || (failing && calls.get(path).length <= failures)) throw new Error("Down");
    finished.push(path);
    return "done";
  };
  await say(kind[0].toUpperCase());
  if (kind === "step") return ctx.step(path, work);
  if (kind === "caught") return ctx.step(path, work).catch(() => ctx.step(`${path} instead`, () => "instead"));
  if (kind === "ask") return (await ctx.ask(path)).text;
  if (kind === "sequence") return inTurn();
  if (kind === "nested") return ctx.step(path, inTurn);
  if (kind === "reported")
    return inTurn().catch((error) => ctx.step(`${path} report`, () => {}).then(() => Promise.reject(error)));
  if (kind === "parallel")
    return `[${await Promise.all(parts.map((part, index) => play(ctx, part, `${path}.${index}`, false)))}]`;
  const message = { parts: [{ data: { program: { kind: "sequence", parts }, path } }] };
  const { task, text } = await (kind === "child"
    ? ctx.call("host", message, { relay: true })
    : (await ctx.spawn("host", message)).result());
  if (task.status.state !== "TASK_STATE_COMPLETED") throw new SkillError("A child failed.");
  return text;
}

test(
  "a task that is retried until it completes gives what it would have, and finishes each step once",
  patience,
  async () => {
    const run = ({ data }, ctx) => play(ctx, data.program, data.path, true);
    const server = await startErrand({
      skills: { it: { description: "Plays", resumable: true, run } },
      defaultSkill: "it",
    });
    const find = async (query: string) => (await (await server.api("GET", `/tasks?${query}`)).json()).tasks;

    async function complete(program, path: string) {
      let { id } = await server.send("", {
        parts: [{ data: { program, path } }],
        configuration: { returnImmediately: true },
      });
      for (let retries = 0; ; await new Promise(setImmediate)) {
        const { state, phase, task } = await detail(server, id);
        expect([phase === "paused", retries < 40], task.status.message?.parts[0].text).toEqual([false, true]);
        if (state === "TASK_STATE_COMPLETED") return replyOf(task);
        if (phase === "ended" && ++retries) id = await retry(server, id);
        // A relayed question may close before its answer comes.
        for (const asking of await find("state=TASK_STATE_INPUT_REQUIRED"))
          await server.api("POST", `/tasks/${asking.id}/answer`, { parts: [{ text: "yes" }] });
      }
    }

    let round = 0;
    const property = fc.asyncProperty(program, async (program) => {
      failing = false;
      const expected = await complete(program, `${++round}`);
      calls.clear();
      finished.length = 0;
      failing = true;
      expect(await complete(program, `${++round}`)).toBe(expected);
      for (const [path, keys] of calls) expect(new Set(keys).size, path).toBe(1);
      // A step that the end of its task cut off runs again, but only beside another.
      if (!JSON.stringify(program).includes("parallel")) expect(finished).toEqual([...new Set(finished)]);
    });
    await fc.assert(property, { ...runs(25), endOnFailure: true });
  },
);
