import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { AT_ONCE, collect, replyOf, say } from "../../support/server.js";
import { type NewDatabase, replyFrom, stateOf, withSkill } from "./store.js";

const FINAL = ["COMPLETED", "CANCELED", "FAILED"];

const script = fc.array(fc.constantFrom("write", "write", "burst", "step", "pause", "ask", "hold"), { maxLength: 10 });
const moves = fc.array(
  fc.record({
    move: fc.constantFrom("subscribe", "subscribe", "answer", "answer", "answer", "get", "cancel"),
    node: fc.nat(1),
    pause: fc.nat(3),
  }),
  { minLength: 2, maxLength: 12 },
);

async function play(task, ctx) {
  for (const [n, act] of task.data.entries()) {
    if (act === "write") await ctx.write(`w${n} `);
    if (act === "burst") for (let i = 0; i < 300; i++) await ctx.write(`b${n}.${i} `);
    if (act === "step") await ctx.step("step", () => ctx.write(`s${n} `));
    if (act === "pause") await sleep(2);
    if (act === "ask" || act === "hold") await ctx.write(`${(await ctx.ask(`q${n}`, { hold: act === "hold" })).text} `);
  }
}

/** Races observers, answers and cancels against one task, and checks that all saw one history. */
async function race(nodes, acts, plan) {
  const { id } = await nodes[0].send("", { parts: [{ data: acts }], ...AT_ONCE });
  const refused =
    (...codes) =>
    (error) =>
      codes.includes(error.code) ? undefined : Promise.reject(error);
  const pending = { subscribe: [], answer: [], get: [], cancel: [] };
  for (const [n, { move, node, pause }] of plan.entries()) {
    const server = nodes[node % nodes.length];
    const start = {
      subscribe: () => collect(server.stream("SubscribeToTask", { id })).catch(refused(-32004)),
      answer: () => server.send(`a${n}`, { taskId: id, ...AT_ONCE }).then(() => `a${n}`, refused(-32004)),
      get: () => server.get(id),
      cancel: () => server.call("CancelTask", { id }).catch(refused(-32002)),
    };
    pending[move].push(start[move]());
    await sleep(pause);
  }
  const answers = (await Promise.all(pending.answer)).filter(Boolean);
  pending.cancel.push(nodes[0].call("CancelTask", { id }).catch(refused(-32002)));
  const cancels = (await Promise.all(pending.cancel)).filter(Boolean);

  const final = await nodes[0].get(id);
  const log = await collect(nodes[0].stream("SubscribeToTask", { id }, { headers: { "last-event-id": "0" } }));
  const reply = replyOf(final) ?? "";
  const ends = log.filter(({ statusUpdate }) => statusUpdate && FINAL.includes(stateOf(statusUpdate)));
  expect(ends).toEqual([log.at(-1)]);
  expect([log.at(-1).statusUpdate.status, replyFrom(log)]).toEqual([final.status, reply]);
  expect(stateOf(final)).toBe(cancels.length > 0 ? "CANCELED" : "COMPLETED");
  for (const canceled of cancels) expect(canceled).toEqual(final);
  const words = reply.split(" ");
  expect(new Set(words).size).toBe(words.length);
  const taken = final.history.slice(1).filter((message) => message.role === "ROLE_USER");
  expect(taken.map((message) => message.parts[0].text).sort()).toEqual(answers.sort());
  for (const task of await Promise.all(pending.get)) expect(reply.startsWith(replyOf(task) ?? "")).toBe(true);
  for (const [first, ...events] of (await Promise.all(pending.subscribe)).filter(Boolean)) {
    expect(events).toEqual(log.filter((event) => event.seq > first.seq));
    expect(replyFrom([first, ...events])).toBe(reply);
  }
}

export const playSkill = { description: "Plays the script in its data part", run: play };

export function checkOneHistory(nodes) {
  return fc.assert(
    fc.asyncProperty(script, moves, (acts, plan) => race(nodes, acts, plan)),
    { seed: 7, numRuns: 50, endOnFailure: true },
  );
}

export function historyCases(db: NewDatabase) {
  describe("one history", () => {
    test("holds when appends, cancels, answers and subscriptions interleave", async () => {
      await checkOneHistory([await withSkill(db, playSkill)]);
    });

    test("a reader that stalls holds up no one, and then gets every chunk", async () => {
      const chunks = Array.from({ length: 1500 }, (_, n) => `${n}`.padEnd(10_000, "."));
      const server = await withSkill(db, async (_task, ctx) => {
        for (const chunk of chunks) await ctx.write(chunk);
      });
      const stream = server.stream("SendStreamingMessage", say("go"));
      await stream.next();
      await expect.poll(() => server.host.engine.running).toBe(0);
      expect(replyFrom(await collect(stream)) === chunks.join("")).toBe(true);
    });
  });
}
