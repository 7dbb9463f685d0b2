import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { serveErrand } from "../../support/process.js";
import { AT_ONCE, collect, folder, replyOf, say } from "../../support/server.js";
import { type NewDatabase, reaches, replyFrom, said, stateOf } from "./store.js";

const HEAD = `import { appendFileSync, existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";`;

const FILES = {
  "errand.yaml": "tasks: { failover: 2s }",
  "skills/count.js": `${HEAD}
    export default { description: "Counts", resumable: true, async run(task, ctx) {
      for (let n = 0; n < 4; n++) {
        await ctx.step("count", async () => {
          await ctx.write("<" + n);
          await sleep(10);
          await ctx.write(">");
        });
      }
      return task.text;
    } };`,
  "skills/order.js": `${HEAD}
    export default { description: "Orders", resumable: true, async run(task, ctx) {
      await ctx.step("reserve", () => appendFileSync("trail", "reserve\\n"));
      const answer = await ctx.ask("Pay?");
      await ctx.step("pay", async ({ idempotencyKey }) => {
        appendFileSync("trail", idempotencyKey + "\\n");
        await ctx.write("paying ");
        if (existsSync("tried")) return;
        writeFileSync("tried", "");
        await sleep(600000);
      });
      return answer.text;
    } };`,
  "skills/stuck.js": `export default { description: "Never ends", run: () => new Promise(() => {}) };`,
  "skills/deadly.js": `export default { description: "Kills its server", resumable: true,
    run: (task, ctx) => ctx.step("die", () => new Promise(() => setTimeout(() => process.kill(process.pid, "SIGKILL"), 100))) };`,
  "skills/careless.js": `export default { description: "Leaves a rejection", run() { Promise.reject(new Error("stray")); return "ok"; } };`,
};

export function crashCases(newDatabase: NewDatabase) {
  async function site() {
    const [cwd, db] = [folder(FILES), await newDatabase()];
    return { cwd, serve: () => serveErrand(["--db", db], { cwd }) };
  }

  describe("a server killed with SIGKILL", () => {
    test("under load loses nothing that it told, doubles no output and leaves no task running", async () => {
      const { serve } = await site();
      const told: { text: string; events: unknown[] }[] = [];
      for (const round of [1, 2]) {
        const server = await serve();
        const callers = Array.from({ length: 16 }, async () => {
          while (told.length < 1000) {
            const seen = { text: `task ${told.length}`, events: [] };
            told.push(seen);
            for await (const event of server.stream("SendStreamingMessage", say(seen.text, { skill: "count" }))) {
              seen.events.push(event);
            }
          }
        }).map((caller) => caller.catch(() => {}));
        await expect.poll(() => told.length).toBeGreaterThan(round * 50);
        await server.kill();
        await Promise.all(callers);
      }
      const server = await serve();
      let cutShort = 0;
      for (const { text, events } of told.filter(({ events }) => events.length > 0)) {
        const { id } = events[0].task;
        const headers = { "last-event-id": `${events.at(-1).seq}` };
        const rest = await collect(server.stream("SubscribeToTask", { id }, { headers }));
        const task = await server.get(id);
        expect([stateOf(task), replyOf(task)]).toEqual(["COMPLETED", `<0><1><2><3>${text}`]);
        expect(replyFrom([...events, ...rest])).toBe(replyOf(task));
        if (rest.length > 0) cutShort += 1;
      }
      expect(cutShort).toBeGreaterThan(0);
      await expect
        .poll(async () => (await server.call("ListTasks", { status: "TASK_STATE_WORKING" })).totalSize)
        .toBe(0);
    });

    test("while parked and then in mid-step resumes, and fails what is not resumable", async () => {
      const { cwd, serve } = await site();
      const first = await serve();
      const { id } = await first.send("order", { skill: "order" });
      const stuck = await first.send("wait", { skill: "stuck", ...AT_ONCE });
      expect(replyOf(await first.send("go", { skill: "careless" }))).toBe("ok");
      expect(stateOf(await first.get(stuck.id))).toBe("WORKING");
      await first.kill();

      const second = await serve();
      expect(said(await reaches(second, stuck.id, "FAILED"))).toMatch(/server stopped.*not resumable/);
      await second.send("card", { taskId: id, ...AT_ONCE });
      await expect.poll(async () => replyOf(await second.get(id))).toBe("paying ");
      await second.kill();

      expect(replyOf(await reaches(await serve(), id, "COMPLETED"))).toBe("paying card");
      const [reserved, key, ...again] = readFileSync(join(cwd, "trail"), "utf8").trim().split("\n");
      expect([reserved, again]).toEqual(["reserve", [key]]);
    });

    test("by its own task three times gives that task up", async () => {
      const { serve } = await site();
      const first = await serve();
      const { id } = await first.send("go", { skill: "deadly", ...AT_ONCE });
      await first.exited;
      for (const _ of [2, 3]) await serve().then((server) => server.exited, String);
      expect(said(await reaches(await serve(), id, "FAILED"))).toMatch(/crashed 3 times/);
    });
  });
}
