import { setTimeout as delay } from "node:timers/promises";
import { SkillError } from "errand-a2a";
import { describe, expect, test } from "vitest";
import { replyOf } from "../../support/server.js";
import { begin, callBack, cancel, detail, ending, newKey, shows, timeline, waitsFor } from "./operator.js";
import { gate, type NewDatabase, reaches, said, stateOf, withSkill } from "./store.js";

const resume = async (server, id: string, body?: object) =>
  (await server.api("POST", `/tasks/${id}/resume`, body)).json();
const accept = (server, id: string, rest = {}) => resume(server, id, { acceptChanges: true, ...rest });
const namesIn = ({ changes }) => changes.dropped.map(({ name, kind }) => name || kind);
const resumable = (run) => ({ resumable: true, run });
const hasty = resumable(() => "too soon");

/** Stands for code that stalls, but throws where that would wait out a replay's patience. It gives the same reason. */
const cutShort = (run) =>
  resumable((task, ctx) => Promise.race([run(task, ctx), delay(100).then(() => Promise.reject())]));

export function resumeCases(db: NewDatabase) {
  /** Pauses a task for each text, which must come to wait under `before`, and serves `after`. */
  async function changed(before, after, texts = ["go"], wake = (server, id) => server.send("yes", { taskId: id })) {
    let server = await withSkill(db, resumable(before));
    const ids = await Promise.all(texts.map((text) => begin(server, text)));
    for (const id of ids) await shows(server, id, { phase: "waiting" });
    server = await server.restart(cutShort(after));
    await Promise.all(ids.map((id) => wake(server, id)));
    for (const id of ids) await shows(server, id, { phase: "paused" });
    return { server: await server.restart(resumable(after)), ids, id: ids[0] };
  }

  const byCallback = (server, id: string) => callBack(server, id, "wake");

  describe("resuming a paused task", () => {
    test("tries it now, and says whether it went on", async () => {
      let isDown = async () => false;
      const server = await withSkill(db, async (_task, ctx) => {
        if (await isDown()) throw new Error("The feature flags cannot be read.");
        return (await ctx.ask("Pay?")).text;
      });
      const { id } = await server.send("go");
      expect((await resume(server, id)).error).toMatchObject({ code: 409, message: /waiting, not paused/ });
      const later = await server.restart();
      // Until the second request to resume it is stored, since a node may also try the task by itself.
      const requests = () => later.host.db.all("SELECT id FROM audit_log WHERE action = 'task.resume'");
      isDown = async () => (await requests()).length < 2;
      await later.send("yes", { taskId: id });
      const reason = expect.stringMatching(/found that the handler threw/);
      expect(await resume(later, id)).toMatchObject({ id, outcome: "paused", phase: "paused", reason });

      const { key } = await newKey(later, "shop");
      expect((await later.api("POST", `/tasks/${id}/resume`, {}, key)).status).toBe(403);
      expect((await resume(later, id, { dryRun: true })).error.message).toMatch(/needs acceptChanges/);
      expect((await resume(later, "none")).error.code).toBe(404);
      expect(await resume(later, id)).toMatchObject({ outcome: "resumed" });
      expect(await ending(later, id)).toEqual(["COMPLETED", "yes"]);
    });

    test("says so if its skill has gone since, and has no changes to accept then", async () => {
      const server = await withSkill(db, (_task, ctx) => ctx.ask("Pay?"));
      const { id } = await server.send("go");
      await (await server.restart(hasty)).send("yes", { taskId: id });
      const later = await server.restart(hasty, { skills: { other: () => "" }, defaultSkill: "other" });
      expect(await resume(later, id)).toMatchObject({ outcome: "paused", reason: 'No node has the skill "it".' });
      expect((await accept(later, id)).error.message).toMatch(/no code to go on with/);
    });

    test("doubles a replay's patience only up to tasks.timeout, and then tries the same code no more", async () => {
      const server = await withSkill(db, (_task, ctx) => ctx.ask("Pay?"));
      const { id } = await server.send("go");
      const later = await server.restart(() => Promise.reject(new Error()), { tasks: { timeout: "30s" } });
      await later.send("yes", { taskId: id });
      const tries = [];
      for (let n = 0; n < 4; n++, await resume(later, id)) {
        const { due, details } = await later.host.engine.tasks.row(undefined, id);
        const { patience, expiry } = JSON.parse(details);
        tries.push({ patience, again: due < expiry.at });
      }
      expect(tries.map(({ patience }) => patience)).toSatisfy((all) => all[0] >= 20_000 && all[3] === 30_000);
      expect(tries.at(-1).again).toBe(false);
      if (!db.nodes) expect(tries.map(({ again }) => again)).toEqual([true, true, false, false]);
    });
  });

  describe("accepting changes", () => {
    test("refuses to drop what was not listed, and is recorded once if it is pressed twice", async () => {
      const before = async (_task, ctx) => ctx.step("a", () => {}).then(() => ctx.ask("Pay?"));
      const { server, id } = await changed(before, () => "done");
      expect((await accept(server, id, { dropping: ["a#1"] })).error.code).toBe(409);
      const results = await Promise.all([accept(server, id), accept(server, id)]);
      expect(results.map(({ outcome, error }) => outcome ?? error.code).sort()).toEqual([409, "resumed"]);
      expect(results.find(({ changes }) => changes).changes).toMatchObject({ final: true, next: /completes/ });
      expect([await ending(server, id), await timeline(server, id, "accept")]).toMatchObject([
        ["COMPLETED", "done"],
        [{}],
      ]);
    });

    test("gives up a dropped step's place in the line of its limit", async () => {
      const [held, free] = [gate(), gate()];
      const limit = { name: "erp", max: 1 };
      const post = (ctx) => ctx.step("post", () => held.open() ?? free.opened.then(() => "posted"), { limit });
      let run = (_task, ctx) => Promise.all([ctx.waitFor("wake"), post(ctx)]);
      const server = await withSkill(
        db,
        resumable((task, ctx) => (task.text === "go" ? run(task, ctx) : post(ctx))),
      );
      await begin(server, "hold");
      await held.opened;
      const id = await begin(server);
      await waitsFor(server, id, "callback", "limit");
      // A restart would free the slot. So the code changes in place, and the run that lingers loses its task.
      const after = (_task, ctx) => Promise.all([ctx.waitFor("wake"), ctx.sleep("1d")]);
      run = cutShort(after).run;
      await server.host.db.transaction((tx) => tx.run("UPDATE tasks SET epoch = epoch + 1 WHERE id = ?", [id]));
      await byCallback(server, id);
      await shows(server, id, { phase: "paused" });
      run = after;
      expect(namesIn(await accept(server, id))).toEqual(["post"]);
      const behind = await begin(server, "behind");
      await waitsFor(server, behind, "limit");
      free.open();
      expect(await ending(server, behind)).toEqual(["COMPLETED", "posted"]);
    });

    const booking = (names: string[], undone: string[], then) => async (_task, ctx) => {
      for (const name of names) await ctx.step(name, () => name, { undo: (result) => undone.push(result) });
      await then(ctx);
    };
    const undosOf = async (server, id: string) =>
      (await timeline(server, id, "undo")).map(({ name, outcome }) => `${name} ${outcome}`);

    test("runs the undos that it can reach in a task that has ended, and none if its skill is gone", async () => {
      const undone: string[] = [];
      let server = await withSkill(db, resumable(booking(["a", "b", "c", "d"], undone, (ctx) => ctx.sleep("1d"))));
      const ids = [await begin(server), await begin(server)];
      for (const id of ids) await waitsFor(server, id, "sleep");
      server = await server.restart(cutShort(booking(["a", "c", "d"], undone, () => {})));
      for (const id of ids) await cancel(server, id);
      for (const id of ids) await shows(server, id, { waitingFor: [{ type: "undo", reason: expect.any(String) }] });
      expect(await resume(server, ids[0])).toMatchObject({ outcome: "paused", phase: "ended" });

      server = await server.restart(resumable(booking(["a", "c", "d"], undone, () => {})), {
        tasks: { failover: "2s" },
      });
      const accepted = await accept(server, ids[0]);
      expect([accepted.outcome, accepted.changes.final, namesIn(accepted)]).toEqual(["resumed", true, ["b"]]);
      await shows(server, ids[0], { waitingFor: [] });
      expect(undone).toEqual(["d", "c", "a"]);

      server = await server.restart(hasty, { skills: { other: () => "" }, defaultSkill: "other" });
      expect(namesIn(await accept(server, ids[1]))).toEqual(["a", "b", "c", "d"]);
      await shows(server, ids[1], { waitingFor: [] });
      expect((await undosOf(server, ids[1])).slice(-4)).toEqual(["d", "c", "b", "a"].map((name) => `${name} given-up`));
    });

    // These turn on the replay alone, which is the same on any number of nodes.
    if (db.nodes) return;

    test("lists what it drops, keeps every result that fits, and holds after a restart", async () => {
      const changes = {
        added: { steps: ["a", "x", "b", "c"], dropped: ["b", "c", "Pay?"] },
        removed: { steps: ["a", "c"], dropped: ["b"] },
        renamed: { steps: ["a", "x", "c"], dropped: ["b", "c", "Pay?"] },
        reordered: { steps: ["c", "b", "a"], dropped: [] },
      };
      const ran: string[] = [];
      const running = (stepsOf) => async (task, ctx) => {
        const results = [];
        await ctx.write("Hello. ");
        for (const name of stepsOf(task.text))
          results.push(await ctx.step(name, () => ran.push(`${task.text} ${name}`) && name, { undo: () => {} }));
        return [...results, (await ctx.ask("Pay?")).text, (await ctx.ask("Sure?")).text].join();
      };
      const after = running((text) => changes[text].steps);
      const { server, ids } = await changed(
        running(() => ["a", "b", "c"]),
        after,
        Object.keys(changes),
      );
      ran.length = 0;

      const { seq } = await detail(server, ids[1]);
      const lists = await Promise.all(ids.map((id) => accept(server, id, { dryRun: true })));
      expect(lists.map(namesIn)).toEqual(Object.values(changes).map(({ dropped }) => dropped));
      expect(lists[1].changes).toEqual({
        kept: 2,
        dropped: [{ key: "b#1", kind: "step", name: "b", finished: true, undo: true }],
        final: false,
        next: 'It goes on with the question "Pay?".',
      });
      expect([ran, await detail(server, ids[1])]).toMatchObject([[], { seq, phase: "paused" }]);

      const dropping = lists.map((list) => list.changes.dropped.map(({ key }) => key));
      const results = await Promise.all(ids.map((id, n) => accept(server, id, { dropping: dropping[n] })));
      expect(results.map(({ outcome }) => outcome)).toEqual(ids.map(() => "resumed"));
      for (const id of ids) expect(said(await reaches(server, id, "INPUT_REQUIRED"))).toBe("Sure?");
      const later = await server.restart(resumable(after));
      const replies = await Promise.all(ids.map(async (taskId) => replyOf(await later.send("sure", { taskId }))));
      expect(replies).toEqual(Object.values(changes).map(({ steps }) => `Hello. ${steps},yes,sure`));
      expect(ran.sort()).toEqual(["added x", "renamed x"]);
      expect(await timeline(later, ids[2], "accept")).toMatchObject([
        { by: expect.any(String), reason: lists[2].reason, dropped: lists[2].changes.dropped },
      ]);
      expect((await timeline(later, ids[2], "keep")).map(({ name }) => name)).toEqual(["c"]);
    });

    test("keeps the winner of a race, and gives nothing of what it drops to another operation", async () => {
      const keys = new Map<string, string>();
      const charge = (ctx, id: string) =>
        ctx.step("charge", ({ idempotencyKey }) => void keys.set(id, idempotencyKey), { id });
      const race = async (ctx) => {
        const won = gate();
        const both = [ctx.step("slow", () => won.opened.then(() => "slow")), ctx.step("quick", () => "quick")];
        const winner = await Promise.race(both);
        won.open();
        await Promise.all(both);
        return winner;
      };
      const orChild = (run) => (task, ctx) => (task.text === "go" ? run(ctx) : task.text);
      const before = orChild(async (ctx) => {
        await charge(ctx, "old");
        await ctx.call("host", "quote");
        await ctx.sleep("1ms");
        await race(ctx);
        await ctx.ask("Pay?");
      });
      const after = orChild(async (ctx) => {
        const patched = await ctx.patched("new");
        await charge(ctx, "new");
        const [winner, { text }] = [await race(ctx), await ctx.call("host", "book")];
        const slept = await Promise.race([ctx.sleep("1d").then(() => "slept"), ctx.ask("Other?").then(() => "awake")]);
        return [patched, winner, text, slept].join();
      });
      let server = await withSkill(db, resumable(before));
      const { id } = await server.send("go");
      await (await server.restart(cutShort(after))).send("yes", { taskId: id });
      server = await server.restart(resumable(after));
      const { changes } = await accept(server, id);
      expect(changes.dropped[1]).toMatchObject({ kind: "call", child: expect.any(String) });
      await reaches(server, id, "INPUT_REQUIRED");
      const done = await (await server.restart(resumable(after))).send("no", { taskId: id });
      expect([replyOf(done), new Set(keys.values()).size]).toEqual(["false,quick,book,awake", 2]);
    });

    test("closes a dropped question, and keeps the time of a sleep and a callback that came meanwhile", async () => {
      const rest = (ctx) => Promise.all([ctx.waitFor("wake"), ctx.sleep("1d")]);
      const before = (_task, ctx) => Promise.all([ctx.ask("Pay?", { id: "pay" }), rest(ctx)]);
      const after = (_task, ctx) => ctx.step("new", () => {}).then(() => rest(ctx));
      const { server, id } = await changed(before, after, ["go"], byCallback);
      await accept(server, id);
      const { waitingFor, task } = await waitsFor(server, id, "sleep");
      const [sleep, ...others] = (await timeline(server, id, "begin")).filter(({ kind }) => kind === "sleep");
      expect([stateOf(task), waitingFor[0].until, others]).toEqual(["WORKING", sleep.until, []]);
      await expect(server.send("yes", { taskId: id })).rejects.toThrow(/no open question/);
    });

    test("leaves the undos of kept steps for a later failure, and says that the others were given up", async () => {
      const undone: string[] = [];
      const refuse = (ctx) => ctx.ask("Pay?").then(() => Promise.reject(new SkillError("No.")));
      const { server, id } = await changed(
        booking(["a", "b", "c"], undone, refuse),
        booking(["a", "x", "c"], undone, refuse),
      );
      await accept(server, id);
      await shows(server, id, { phase: "ended", waitingFor: [] });
      expect(undone).toEqual(["c", "x", "a"]);
      expect(await undosOf(server, id)).toEqual(["b given-up", "c undone", "x undone", "a undone"]);
    });
  });
}
