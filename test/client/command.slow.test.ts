import { SkillError } from "errand-a2a";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { freePort } from "../support/postgres.js";
import { runErrand, spawnErrand } from "../support/process.js";
import { officialAgent, scriptedAgent, taskIn, VERSIONS } from "../support/remote.js";
import { ADMIN_KEY, folder, startErrand } from "../support/server.js";

function command(url: string, env = {}, files = {}) {
  const options = { cwd: folder(files), env: { ERRAND_URL: url, ...env } };
  return {
    run: (args: string[], input?: string) => runErrand(["a2a", ...args], { ...options, input }),
    start: (args: string[]) => spawnErrand(["a2a", ...args], options),
  };
}

describe.each(VERSIONS)("against an official v%s agent", (version) => {
  test("stream prints chunks as they come, and reconnects without loss when the stream breaks", async () => {
    const remote = await officialAgent(version);
    const { output, exited } = command(remote.url).start(["stream", "hold"]);
    await expect.poll(() => output.stdout).toBe("one ");
    remote.server.closeAllConnections();
    await expect
      .poll(() => remote.requests.some(({ method }) => ["SubscribeToTask", "tasks/get"].includes(method)))
      .toBe(true);
    remote.release();
    expect(await exited).toMatchObject({ code: 0, stdout: "one two three\n", stderr: "Thinking\n" });
    expect(remote.runs).toHaveLength(1);
  });

  test("send puts the agent's question to the user, and exits with 1 if the task fails", async () => {
    const { run } = command((await officialAgent(version)).url);
    expect(await run(["send", "ask"], "2024\r\n")).toEqual({
      code: 0,
      stdout: "Draft. You said: 2024\n",
      stderr: "? Which year?\n",
    });
    expect(await run(["send", "fail"])).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringMatching(/ended as failed: The books/),
    });
  });

  test("check names the profile", async () => {
    const { url } = await officialAgent(version);
    const { code, stdout } = await command("").run(["check", url]);
    expect(stdout).toContain(`Profile: ${version === "1.0" ? "a2a-1.0" : "google-a2a-0.3"}\nGaps: none`);
    expect(code).toBe(0);
  });
});

describe("against Errand", () => {
  const skills = {
    parts: { description: "Gives its parts back", run: (task) => JSON.stringify(task.message.parts) },
    greet: async (_task, ctx) => {
      await ctx.write("Hello, ");
      return (await ctx.ask("Name?")).text;
    },
    two: async (_task, ctx) => `${(await ctx.ask("First?")).text}, ${(await ctx.ask("Second?")).text}`,
    count: async (_task, ctx) => `${(await ctx.ask("How many?", { schema: z.object({ n: z.int() }) })).data.n + 1}`,
    wait: async (_task, ctx) => {
      await ctx.write("Begun");
      await new Promise((resolve) => ctx.signal.addEventListener("abort", resolve));
    },
    refuse: () => Promise.reject(new SkillError("Not \u001b[2Jtoday", { reject: true })),
  };

  async function served(files = {}) {
    const errand = await startErrand({ skills });
    return { errand, ...command(errand.url, { ERRAND_KEY: ADMIN_KEY }, files) };
  }

  test("list and card describe the agent", async () => {
    const { run } = await served();
    expect((await run(["list"])).stdout).toMatch(/^parts +Gives its parts back$/m);
    expect((await run(["card"])).stdout).toMatch(/^Profile +a2a-1\.0$/m);
  });

  test("send takes stdin as Windows writes it, data and files", async () => {
    const { run } = await served({ "a b.csv": "x,y" });
    const { stdout } = await run(
      ["send", "--skill", "parts", "--data", "[1]", "--file", "a b.csv", "-"],
      "\uFEFFone\r\ntwo\r\n",
    );
    expect(JSON.parse(stdout)).toEqual([
      { text: "one\ntwo" },
      { data: [1] },
      { raw: "eCx5", filename: "a b.csv", mediaType: "text/csv" },
    ]);
  });

  test("a question that gets no answer leaves a task to list, watch and answer with --task", async () => {
    const { run, start } = await served();
    const asked = await run(["stream", "--skill", "greet", "hi"]);
    expect(asked).toMatchObject({ code: 1, stdout: "Hello, \n" });
    const id = /--task (\S+)\./.exec(asked.stderr)?.[1] as string;
    expect((await run(["tasks", "--state", "input-required"])).stdout).toMatch(
      new RegExp(`^${id} +input-required .* hi$`, "m"),
    );
    const watcher = start(["watch", id]);
    await expect.poll(() => watcher.output.stderr).toBe("? Name?\n");
    const answered = await run(["send", "--task", id, "--json", "Ada"]);
    expect(JSON.parse(answered.stdout)).toMatchObject({ id, artifacts: [{ parts: [{ text: "Hello, Ada" }] }] });
    expect(await watcher.exited).toMatchObject({ code: 0, stdout: "Hello, Ada\n" });
    expect((await run(["get", id])).stdout).toMatch(/State +completed\n\nHello, Ada\n$/);
  });

  test.each(["a2a-1.0", "google-a2a-0.3"])("in %s, a late answer does not go to the next question", async (profile) => {
    const { start, errand } = await served();
    const { child, output, exited } = start(["stream", "--skill", "two", "--profile", profile]);
    await expect.poll(() => output.stderr).toBe("? First?\n");
    const [{ id }] = (await errand.call("ListTasks", {})).tasks;
    await errand.send("elsewhere", { taskId: id });
    child.stdin.end("late\nin time\n");
    expect(await exited).toEqual({
      code: 0,
      stdout: "elsewhere, in time\n",
      stderr: "? First?\nThat question has closed, so your answer was not taken.\n? Second?\n",
    });
  });

  test("a question with a schema takes a line of JSON, and another if that does not fit", async () => {
    const { run } = await served();
    expect(await run(["send", "--skill", "count"], 'many\n{"n":2}\n')).toEqual({
      code: 0,
      stdout: "3\n",
      stderr: expect.stringMatching(/^\? How many\?\nAnswer with one line of JSON .*\n.*does not fit/),
    });
  });

  test("a task outlives --no-wait and Ctrl-C, until it is canceled", async () => {
    const { run, start, errand } = await served();
    const id = (await run(["send", "--skill", "wait", "--no-wait"])).stdout.trim();
    const watcher = start(["watch", id, "--json"]);
    await expect.poll(() => watcher.output.stdout).toContain('"text":"Begun"');
    expect(await watcher.kill("SIGINT")).toMatchObject({
      code: 130,
      stderr: expect.stringContaining(`Task ${id} goes on`),
    });
    expect((await errand.get(id)).status.state).toBe("TASK_STATE_WORKING");
    expect(await run(["cancel", id])).toMatchObject({ code: 0, stdout: `Task ${id} is canceled.\n` });
  });

  test("each mistake is named, and an agent's words do not drive the terminal", async () => {
    const { run } = await served();
    const mistakes = [
      [["send", "--skill", "refuse", "hi"], /rejected: Not \uFFFD\[2Jtoday/],
      [["send", "--skill", "absent", "hi"], /no skill "absent"/],
      [["send", "--key", "", "hi"], /HTTP 401.*--key/],
      [["send", "--file", "absent.txt"], /cannot read absent\.txt/],
      [["list", "--url", `127.0.0.1:${await freePort()}`], /ECONNREFUSED/],
    ] as const;
    for (const [args, cause] of mistakes) {
      expect(await run([...args])).toMatchObject({ code: 1, stdout: "", stderr: expect.stringMatching(cause) });
    }
  });
});

test("check exits with 1 on a failure", async () => {
  const { url } = await scriptedAgent(() => ({ task: taskIn("FAILED") }));
  const { code, stdout } = await command(url).run(["check", "--json"]);
  expect(JSON.parse(stdout).checks).toContainEqual({
    name: "text",
    outcome: "fail",
    detail: "The task ended as failed.",
  });
  expect(code).toBe(1);
});

test.each(["send", "stream"])("%s shows a closing message only if it does not repeat the output", async (verb) => {
  const closing = async ({ text }, ctx) => {
    await ctx.write("It has ");
    await ctx.write("shipped.");
    return { message: text };
  };
  const { url } = await startErrand({ skills: { closing }, defaultSkill: "closing" });
  const { run } = command(url, { ERRAND_KEY: ADMIN_KEY });
  const stdout = "It has shipped.\n";
  expect(await run([verb, "It has shipped."])).toEqual({ code: 0, stdout, stderr: "" });
  expect(await run([verb, "Anything else?"])).toEqual({ code: 0, stdout, stderr: "Anything else?\n" });
});
