import { EventEmitter } from "node:events";
import { describe, expect, test, vi } from "vitest";
import { AT_ONCE, replyOf } from "../../support/server.js";
import { forever, gate, type NewDatabase, reaches, said, stateOf, withSkill } from "./store.js";

const answered = async (server) => server.send("yes", { taskId: (await server.send("go")).id });

export function branchCases(db: NewDatabase) {
  describe("handlers that do several things at once", () => {
    test("the step that won a race wins it again in the replay", async () => {
      const server = await withSkill(db, async (_task, ctx) => {
        const won = gate();
        const slow = ctx.step("slow", () => won.opened.then(() => "slow"));
        const winner = await Promise.race([slow, ctx.step("fast", () => "fast")]);
        won.open();
        await ctx.ask("Sure?");
        return winner;
      });
      expect(replyOf(await answered(server))).toBe("fast");
    });

    /** Two branches with the same steps, of which the second gets ahead. */
    function fetchAndSave(ctx) {
      const saved = gate();
      const branch = async (item: string) => {
        await ctx.step("fetch", () => (item === "a" ? saved.opened : undefined));
        const result = await ctx.step("save", () => item.toUpperCase());
        saved.open();
        return `${item}=${result}`;
      };
      return Promise.all(["a", "b"].map(branch));
    }

    test("branches with steps of one name each get their own results back", async () => {
      const server = await withSkill(db, async (_task, ctx) => {
        const results = await fetchAndSave(ctx);
        await ctx.ask("Sure?");
        return results.join();
      });
      expect(replyOf(await answered(server))).toBe("a=A,b=B");
    });

    test("so do branches inside a step that runs again", async () => {
      const reached = gate();
      const server = await withSkill(db, {
        resumable: true,
        run: (_task, ctx) =>
          ctx.step("outer", async ({ retried }) => {
            const results = await fetchAndSave(ctx);
            reached.open();
            return retried ? results.join() : forever();
          }),
      });
      const { id } = await server.send("go", AT_ONCE);
      await reached.opened;
      expect(replyOf(await reaches(await server.restart(), id, "COMPLETED"))).toBe("a=A,b=B");
    });

    test("a step that runs again may leave out a step that it had finished", async () => {
      const reached = gate();
      const server = await withSkill(db, {
        resumable: true,
        run: (_task, ctx) =>
          ctx.step("outer", async ({ retried }) => {
            if (!retried) await ctx.step("first", () => 1);
            const second = await ctx.step("second", () => `retried: ${retried}`);
            reached.open();
            return retried ? second : forever();
          }),
      });
      const { id } = await server.send("go", AT_ONCE);
      await reached.opened;
      expect(replyOf(await reaches(await server.restart(), id, "COMPLETED"))).toBe("retried: false");
    });

    test("an update without parts, which was not stored, does not hold up the replay", async () => {
      const server = await withSkill(db, async (_task, ctx) => {
        await ctx.artifact({ artifactId: "none", parts: [] }, { append: true, lastChunk: true });
        await ctx.artifact({ artifactId: "rows", parts: [] }, { append: true });
        await ctx.artifact({ artifactId: "rows", parts: [{ text: "one" }] }, { append: true });
        await ctx.ask("Sure?");
      });
      const done = await answered(server);
      expect([stateOf(done), done.artifacts]).toEqual([
        "COMPLETED",
        [{ artifactId: "rows", parts: [{ text: "one" }] }],
      ]);
    });

    test("a step may write from the listener of a connection that it did not open", async () => {
      const [connection, listening] = [new EventEmitter(), gate()];
      void listening.opened.then(() => connection.emit("data", "row "));
      const server = await withSkill(db, async (_task, ctx) => {
        await ctx.step("read", () => {
          listening.open();
          return new Promise((done) => connection.once("data", (text) => done(ctx.write(text))));
        });
        await ctx.ask("Sure?");
        await ctx.write("row ");
        return "end";
      });
      const done = await answered(server);
      expect([said(done), replyOf(done)]).toEqual([undefined, "row row end"]);
    });

    test("output from a step that has returned is refused, and the log says so once", async () => {
      const server = await withSkill(db, async (_task, ctx) => {
        const [returned, wrote] = [gate(), gate()];
        await ctx.step("start", () => {
          void returned.opened.then(() => wrote.open(void [ctx.write("late"), ctx.write("later")]));
        });
        returned.open();
        await wrote.opened;
        return "end";
      });
      const warn = vi.spyOn(server.host.log, "warn");
      expect(replyOf(await server.send("go"))).toBe("end");
      expect(warn.mock.calls).toEqual([[expect.objectContaining({ step: "start#1" }), expect.any(String)]]);
    });

    test("many children at once raise no warning of a leak", async () => {
      const server = await withSkill(db, async (task, ctx) => {
        if (task.text !== "go") return task.text;
        const children = await Promise.all([..."abcdefghijkl"].map((text) => ctx.call("host", text)));
        return children.map((child) => child.text).join("");
      });
      const warn = vi.spyOn(process, "emitWarning");
      expect(replyOf(await server.send("go"))).toBe("abcdefghijkl");
      expect(warn).not.toHaveBeenCalled();
    });
  });
}
