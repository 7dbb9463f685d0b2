import { randomUUID } from "node:crypto";
import { text as textOf } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { defineSkill, SkillError } from "errand-a2a";
import { testSkill } from "errand-a2a/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { httpServer, never } from "../support/receiver.js";

const resumable = (run, more = {}) => defineSkill({ description: "A skill", resumable: true, run, ...more });
const now = new Date("2030-01-01T00:00:00Z");
const hoursIn = (errand) => (errand.now - +now) / 3_600_000;

describe("the clock", () => {
  test("fires sleeps, timeouts, delays and expiry in order, each at its own time", async () => {
    const seen = [];
    const note = (what) => void seen.push([what, Math.ceil(hoursIn(errand))]);
    const flaky = ({ attempt }) => (attempt === 1 ? Promise.reject(new Error("Down")) : note("retry"));
    const skill = resumable(async (_, ctx) => {
      await Promise.all([
        ctx.sleep("40d").then(() => ctx.step("late", () => note("long sleep"))),
        ctx.waitFor("x", { timeout: "5h" }).catch(({ name }) => ctx.step("timeout", () => note(name))),
        ctx.step("flaky", flaky, { retry: { delay: "3h" } }),
        ctx.step("held", () => ctx.sleep("7h").then(() => note("sleep in a step"))),
        ctx.sleep("1h").then(() => ctx.step("early", () => note("sleep"))),
      ]);
      await ctx.ask("Anyone?");
    });
    const errand = await testSkill(skill, { now });
    const task = await errand.send();
    await errand.advance("46d");
    expect(seen.join(" ")).toBe("sleep,1 retry,3 TimeoutError,5 sleep in a step,7 long sleep,960");
    expect(task.waitingFor).toEqual([{ type: "question", name: "Anyone?", until: new Date("2030-02-17") }]);
    await errand.advance(new Date("2030-02-17"));
    expect(task).toMatchObject({ state: "failed", error: "No answer came within 7d." });
    await expect(errand.advance(now)).rejects.toThrow("no date before 2030-02-17");
    await expect(errand.advance("5")).rejects.toThrow('advance takes milliseconds, or a duration such as "30s"');
  });

  test("belongs to one server, and leaves Date alone", async () => {
    const skill = (_, ctx) => ctx.sleep("1d");
    const [one, other] = await Promise.all([testSkill(skill, { now }), testSkill(skill, { now })]);
    const tasks = await Promise.all([one.send(), other.send()]);
    const before = Date.now();
    await Promise.all([one.advance("300d"), other.advance("1h")]);
    expect(tasks.map(({ state }) => state)).toEqual(["completed", "working"]);
    expect(Date.now() - before).toBeLessThan(3_600_000);
  });

  test("times out a step that hangs, each of its attempts, and a task", async () => {
    const skill = resumable(async (_, ctx) => {
      await ctx.step("slow", never, { timeout: "10s", retry: { attempts: 2 } }).catch(() => {});
      await ctx.step("endless", never);
    });
    const errand = await testSkill(skill, { now });
    const task = await errand.send();
    expect(task.waitingFor).toEqual([{ type: "step", name: "slow", until: new Date(+now + 10_000) }]);
    await errand.advance("1h");
    expect(task.steps).toMatchObject([{ attempts: 2, error: { name: "TimeoutError" } }]);
    expect(task.error).toBe('The task timed out after 15m. It was in step "endless".');
  });

  test("is moved by result through sleeps, also a child's, but not past a question", async () => {
    const skill = resumable(async (task, ctx) => {
      await ctx.sleep("2h");
      return (await (await ctx.spawn("clerk", task.text)).result()).text;
    });
    const clerk = async (task, ctx) => (task.text ? (await ctx.ask(task.text)).text : ctx.sleep("3h").then(() => "Up"));
    const errand = await testSkill(skill, { now, agents: { clerk } });
    expect(await (await errand.send()).result()).toEqual({ text: "Up", data: undefined });
    expect(hoursIn(errand)).toBe(5);

    const task = await errand.send("Which?");
    await expect(task.result()).rejects.toThrow(
      'The task of "skill" waits for a child at "clerk". The task of "clerk" waits for an answer to the question "Which?"',
    );
    await task.children[0].answer("That");
    expect(task.text).toBe("That");
  });

  test("is not moved for ever by result", async () => {
    const down = () => Promise.reject(new Error("Down"));
    const errand = await testSkill((_, ctx) => ctx.step("post", down, { retry: { attempts: Infinity } }));
    await expect((await errand.send()).result()).rejects.toThrow(/next attempt of step "post".* woken 200 times/);
  });

  test("refuses fake timers, under which the engine would hang", async () => {
    const errand = await testSkill(() => "Hello");
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    await expect(errand.send()).rejects.toThrow("cannot run under fake timers");
  });
});

describe("a test as a caller", () => {
  test("is refused what a server refuses, and the task goes on waiting", async () => {
    let url = "";
    const skill = defineSkill({
      description: "Adds",
      data: z.object({ n: z.number() }),
      output: z.object({ sum: z.number(), by: z.string() }),
      async run(task, ctx) {
        const { data, by } = await ctx.ask("And?", { schema: z.number() });
        url = await ctx.callbackUrl("last");
        const last = await ctx.waitFor("last", { schema: z.number() });
        return { data: { sum: task.data.n + data + last, by: `${task.caller.name} ${by.name} ${by.roles}` } };
      },
    });
    const errand = await testSkill(skill);
    await expect(errand.send({ data: {} })).rejects.toMatchObject({ reason: "INVALID_PARAMS" });
    await expect(errand.send({ n: 1 })).rejects.toThrow('any of text, data, parts, metadata, and not "n"');
    const task = await errand.send({ data: { n: 1 } }, { as: "shop" });
    await expect(task.answer("two")).rejects.toThrow("The answer does not fit");
    await task.answer({ data: 2 }, { as: { name: "manager", roles: ["finance"] } });
    await expect(task.answer("again")).rejects.toThrow(/no question to answer.* waits for the callback "last"/);
    await expect(task.callback("last", "four")).rejects.toThrow("does not fit");
    await expect(errand.callback(`${url}x`, 4)).rejects.toThrow("is no callback URL");
    await errand.callback(url, 4);
    await expect(errand.callback(url, 4)).rejects.toThrow("has been received already");
    await expect(task.cancel()).rejects.toThrow("cannot be canceled");
    expect((await task.result()).data).toEqual({ sum: 7, by: "shop manager finance" });
  });

  test("can call back from inside a step", async () => {
    const errand = await testSkill(async (_, ctx) => {
      const url = await ctx.callbackUrl("paid");
      await ctx.step("pay", () => errand.callback(url, "At once"));
      return ctx.waitFor("paid");
    });
    expect((await errand.send()).text).toBe("At once");
  });

  test("has state, history, files, labels and log lines", async () => {
    const errand = await testSkill(async (_, ctx) => {
      const count = await ctx.state.update("count", (count = 0) => count + 1);
      ctx.label({ count });
      ctx.log.info("Counted", { count });
      const file = await ctx.saveFile(`${(await ctx.history()).length} before`);
      return ctx.step("read", () => textOf(ctx.file(file)));
    });
    const { contextId } = await errand.send();
    const [second, stranger] = [await errand.send("", { contextId }), await errand.send("", { contextId, as: "b" })];
    expect(second).toMatchObject({ text: "1 before", logs: [{ message: "Counted", fields: { count: 2 } }] });
    expect([second.labels, stranger.labels]).toEqual([{ count: "2" }, { count: "1" }]);
  });

  test("sees limits and concurrency hold among tasks that are sent at once, through a crash too", async () => {
    let [running, most] = [0, 0];
    const work = async () => {
      most = Math.max(most, ++running);
      await sleep(10);
      running -= 1;
    };
    const skill = resumable((_, ctx) => ctx.step("work", work, { limit: { name: "x", max: 2 } }), { concurrency: 3 });
    const errand = await testSkill(skill);
    const sendAll = async () => (await Promise.all(Array.from({ length: 8 }, () => errand.send()))).map((t) => t.state);
    expect([await sendAll(), most]).toEqual([Array(8).fill("completed"), 2]);
    errand.crashAt({ after: "work" });
    expect([await sendAll(), errand.crashes]).toEqual([Array(8).fill("completed"), 1]);
  });

  test("sees undos run newest first, and one that fails be tried again as the clock moves", async () => {
    const skill = resumable(async (_, ctx) => {
      await ctx.step("a", () => 1, { undo: () => {} });
      await ctx.step("b", () => 2, { undo: (_, { attempt }) => attempt < 3 && Promise.reject(new Error("Down")) });
      await ctx.step("c", never, { undo: never });
      await ctx.sleep("1d");
    });
    const errand = await testSkill(skill, { steps: { c: () => 3 } });
    const task = await errand.send();
    await task.cancel();
    const undos = () => task.undos.map(({ name, outcome }) => `${name} ${outcome}`);
    expect(undos()).toEqual(["c undone", "b failed"]);
    await errand.advance("1m");
    expect(undos()).toEqual(["c undone", "b failed", "b failed", "b undone", "a undone"]);
  });

  test("is told what is wrong with its options", async () => {
    const run = () => "";
    await expect(testSkill(run, { modle: "" })).rejects.toThrow('and not "modle"');
    await expect(testSkill(run, { tasks: { timeout: 5 } })).rejects.toThrow(/^testSkill: tasks.timeout: Expected/);
    await expect(testSkill(run, { steps: { a: 1 } })).rejects.toThrow("steps.a: Expected a function");
    await expect(testSkill(run, { crashAtEveryStep: true })).rejects.toThrow("is not resumable");
    await expect(testSkill({ description: "A", run, resumeable: true })).rejects.toThrow('Did you mean "resumable"?');
    await expect(testSkill("skills/gone.ts")).rejects.toThrow("There is no skill file skills/gone.ts");
    const errand = await testSkill(run);
    expect(() => errand.crashAt("post")).toThrow("any of before, during, after");
    await errand.close();
    await expect(errand.send()).rejects.toThrow("has been closed");
  });
});

describe("code that takes real time", () => {
  test("can be held, canceled in the middle, and undone once it is let go", async () => {
    let finish: (id: number) => void;
    const undo = vi.fn();
    const errand = await testSkill(
      resumable((_, ctx) => ctx.step("pay", () => new Promise((resolve) => (finish = resolve)), { undo })),
    );
    const task = await errand.send();
    expect(task).toMatchObject({ phase: "running", waitingFor: [{ type: "step", name: "pay" }] });
    await task.cancel();
    finish(7);
    await errand.settle();
    expect(undo.mock.calls).toEqual([[7, expect.anything()]]);
  });

  test("gives an error that says where it hangs", async () => {
    const abort = new AbortController();
    onTestFinished(() => abort.abort());
    const hang = (skill) => testSkill(skill, { patience: "150ms" }).then(async (e) => (await e.send()).result());
    await expect(hang((_, ctx) => ctx.step("idle", never))).rejects.toThrow('the function of step "idle" to return');
    await expect(hang(never)).rejects.toThrow("waits for its handler's own code, outside any step");
    await expect(hang((_, ctx) => ctx.step("slow", () => sleep(60_000, 0, abort)))).rejects.toThrow(
      /not come to rest in 150ms.* step "slow"/,
    );
  });

  test("is waited for, inside a step and outside", async () => {
    const { url } = await httpServer((_, response) => setTimeout(() => response.end("Late"), 200));
    const errand = await testSkill(async (_, ctx) => {
      await sleep(200);
      return ctx.step("fetch", async () => (await fetch(url)).text(), { timeout: "1s" });
    });
    expect((await errand.send()).text).toBe("Late");
  });
});

describe("a crash", () => {
  const twoSteps = (calls, more) =>
    resumable(async (_, ctx) => {
      calls.push("run");
      for (const name of ["a", "b"])
        await ctx.step(name, ({ retried }) => calls.push(retried ? `${name} again` : name));
      return "Done";
    }, more);

  test.for([
    [{ before: "a" }, "run, run, a again, b"],
    [{ during: "a" }, "run, a, run, a again, b"],
    [{ after: "a" }, "run, a, run, b again"],
    [{ during: "b" }, "run, a, b, run, b again"],
  ])("at %o runs only what was not stored again", async ([point, expected]) => {
    const calls = [];
    const errand = await testSkill(twoSteps(calls));
    errand.crashAt(point);
    expect((await errand.send()).text).toBe("Done");
    expect([calls.join(", "), errand.crashes]).toEqual([expected, 1]);
  });

  test("fails a skill that is not resumable, and is missed if no task comes to it", async () => {
    const errand = await testSkill(twoSteps([], { resumable: false }));
    errand.crashAt({ during: "b" });
    errand.crashAt({ before: "c" });
    await expect((await errand.send()).result()).rejects.toThrow("its skill is not resumable");
    await expect((await errand.send()).result()).rejects.toThrow('No task came to the crash before step "c".');
  });

  test("at every step gets parallel and inner steps, children, models and undos through", async () => {
    const keys = [];
    const effect = ({ idempotencyKey }) => void keys.push(idempotencyKey);
    const skill = resumable(async (task, ctx) => {
      await Promise.all(["a", "b", "c", "d"].map((name) => ctx.step(name, effect)));
      await ctx.step("outer", () => ctx.step("inner", effect), { undo: (_, attempt) => effect(attempt) });
      await ctx.write((await ctx.call("clerk", "Hi")).text);
      const { text } = await generateText({ model: ctx.model(), prompt: "Hi" });
      if (task.text) throw new SkillError(task.text);
      return text;
    });
    const errand = await testSkill(skill, {
      crashAtEveryStep: true,
      model: "model",
      agents: { clerk: () => "child " },
    });
    const task = await errand.send();
    expect(task).toMatchObject({ text: "child model", children: [{ state: "completed" }] });
    expect([new Set(keys).size, errand.modelCalls.length]).toEqual([5, 1]);
    for (const key of keys) expect(keys.filter((other) => other === key).length).toBeGreaterThan(1);

    const failed = await errand.send("No");
    expect(failed).toMatchObject({ error: "No", undos: [{ name: "outer", outcome: "undone" }] });
    expect(keys.at(-1)).toBe(keys.at(-2));
  });

  test("at every step finds a skill that does not replay the same", async () => {
    const send = async (run) => (await testSkill(resumable(run), { crashAtEveryStep: true })).send();
    await expect(send(() => randomUUID())).rejects.toThrow(/^The skill returned '.*', and in a replay '.*'/);
    await expect(send((_, ctx) => ctx.step(randomUUID(), () => ""))).rejects.toThrow(
      /is paused.*expected step.*does not replay the same/,
    );
  });
});

describe("changed code", () => {
  const withStep = (name, undo = () => {}) =>
    resumable(async (_, ctx) => {
      await ctx.step(name, () => 1, { undo });
      await ctx.sleep("1h");
      return name;
    });

  test("pauses a task until that expires, and its undos wait for the rollback", async () => {
    const undo = vi.fn();
    const errand = await testSkill(withStep("check"), { tasks: { timeout: "20s" } });
    const task = await errand.send();
    await errand.deploy(withStep("verify"));
    await expect(task.result()).rejects.toThrow(/is paused.*expected step "check", and found step "verify"/);
    await errand.advance("30d");
    expect(task).toMatchObject({ state: "failed", undos: [{ outcome: "blocked" }] });
    await errand.deploy(withStep("check", undo));
    await errand.advance("10s");
    expect(undo).toHaveBeenCalledOnce();
  });

  test("is checked without a change to the server or its tasks", async () => {
    const errand = await testSkill(withStep("check"));
    const task = await errand.send();
    expect(await errand.check(withStep("check"))).toEqual([]);
    expect(await errand.check(resumable(() => "Early"))).toEqual([expect.stringContaining("the handler returned")]);
    expect(await task.result()).toMatchObject({ text: "check" });
  });

  test("goes on behind ctx.patched, the old task on the old path", async () => {
    const errand = await testSkill(withStep("check"));
    const old = await errand.send();
    await errand.deploy(
      resumable(async (task, ctx) => withStep((await ctx.patched("v")) ? "verify" : "check").run(task, ctx)),
    );
    const fresh = await errand.send();
    await errand.advance("1h");
    expect([old.text, fresh.text]).toEqual(["check", "verify"]);
  });
});

describe("a stand-in", () => {
  test("for a step gets one warning if its name is a slip for that of a step which has run", async () => {
    const warn = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
    onTestFinished(() => warn.mockRestore());
    const skill = async (_, ctx) => `${await ctx.step("fetch", () => "real")} ${await ctx.step("post", () => "real")}`;
    const errand = await testSkill(skill, { steps: { fecth: () => "fake", post: () => "fake", refund: () => "fake" } });
    expect([(await errand.send()).text, (await errand.send()).text]).toEqual(["real fake", "real fake"]);
    expect(warn.mock.calls.filter(([text]) => `${text}`.startsWith("testSkill"))).toEqual([
      ['testSkill: steps.fecth: No such step has run. Did you mean "fetch"?'],
    ]);
  });

  test("for a model streams, calls tools, gives objects, and is not asked again by a replay", async () => {
    const skill = async (task, ctx) => {
      const add = tool({ inputSchema: z.object({ a: z.number() }), execute: ({ a }) => a + 1 });
      const model = ctx.model("fast");
      const { textStream } = streamText({ model, prompt: task.text, tools: { add }, stopWhen: stepCountIs(2) });
      for await (const chunk of textStream) await ctx.write(`${chunk}|`);
      await ctx.sleep("1d");
      const output = Output.object({ schema: z.object({ ok: z.boolean() }) });
      return { data: (await generateText({ model, prompt: "Well?", output })).output };
    };
    const model = [{ toolCalls: [{ name: "add", input: { a: 41 } }] }, "It is 42", { data: { ok: true } }];
    const errand = await testSkill(skill, { model });
    expect(await (await errand.send("Add")).result()).toEqual({ text: "It |is |42|", data: { ok: true } });
    expect(errand.modelCalls).toMatchObject([{ model: "fast", text: "Add", tools: ["add"] }, {}, { text: "Well?" }]);
    expect(errand.modelCalls[1].prompt.at(-1)).toMatchObject({ content: [{ output: { value: 42 } }] });
  });

  test("for a model can fail, and is asked for if it is missing", async () => {
    const skill = async (_, ctx) => (await generateText({ model: ctx.model(), prompt: "Hi" })).text;
    const errorWith = async (model) => (await (await testSkill(skill, { model })).send()).error;
    expect(await errorWith(() => Promise.reject(new Error("Overloaded")))).toContain("Overloaded");
    expect(await errorWith([])).toContain("the test has replies for 0");
    expect(await errorWith(undefined)).toContain("Give testSkill a model");
  });

  test("for an agent can have several skills, ask through its parent, and is canceled with it", async () => {
    const skill = async (task, ctx) => {
      const message = { parts: [{ text: "Go" }], metadata: { skill: "refund" } };
      return (await ctx.call(task.text, message, { relay: true })).text;
    };
    const refund = async (_, ctx) => (await ctx.ask("Sure?")).text;
    const errand = await testSkill(skill, { agents: { shop: { refund, sell: never }, host: { refund } } });
    const [task, other] = [await errand.send("shop"), await errand.send("host")];
    await task.answer("Yes");
    await other.cancel();
    expect([task.text, other.children[0].state]).toEqual(["Yes", "canceled"]);
    expect((await errand.send("bank")).error).toContain('There is no agent "bank"');
  });
});
