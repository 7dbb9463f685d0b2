import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { runErrand, serveErrand } from "../../support/process.js";
import { outputOf } from "../../support/remote.js";
import { AT_ONCE, folder } from "../../support/server.js";

async function pythonAgent(release: string) {
  const child = spawn(`.venv-a2a${release}/bin/python`, ["-B", `test/full/remote/agent_${release}.py`], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const ended = once(child, "exit").then(() => Promise.reject(new Error("The Python agent ended")));
  const { url } = JSON.parse((await Promise.race([once(child.stdout, "data"), ended])).toString());
  return { url, ask: async (path: string) => (await fetch(`${url}${path}`)).json() };
}

test.each([
  ["1", "a2a-1.0"],
  ["03", "google-a2a-0.3"],
])(
  "an agent of the Python SDK (%s) is checked, called, answered, canceled and re-attached as %s",
  async (release, profile) => {
    const remote = await pythonAgent(release);
    const cwd = folder({ "errand.yaml": JSON.stringify({ agents: { py: { kind: "remote", url: remote.url } } }) });
    const check = await runErrand(["a2a", "check", remote.url], { cwd });
    expect(check).toMatchObject({ code: 0, stdout: expect.stringContaining(`Profile: ${profile}\nGaps: none`) });
    expect(await runErrand(["a2a", "stream", "--url", remote.url, "ask"], { cwd, input: "2024\n" })).toMatchObject({
      code: 0,
      stdout: "You said: 2024\n",
    });

    const first = await serveErrand([], { cwd });
    const agent = first.agent("py");
    const asked = await agent.send("ask");
    expect(asked.status.message.parts).toEqual([{ text: "Which year?" }]);
    expect(outputOf(await agent.send("2025", { taskId: asked.id }))).toBe("You said: 2025");

    const [kept, dropped] = [await agent.send("hold", AT_ONCE), await agent.send("hold", AT_ONCE)];
    for (const { id } of [kept, dropped]) await expect.poll(async () => outputOf(await agent.get(id))).toBe("one ");
    await agent.call("CancelTask", { id: dropped.id });
    await expect.poll(async () => (await remote.ask("/seen")).canceled).toHaveLength(1);
    await first.kill();

    const after = (await serveErrand([], { cwd })).agent("py");
    await expect.poll(async () => outputOf(await after.get(kept.id))).toBe("one ");
    await remote.ask("/release");
    await expect.poll(async () => (await after.get(kept.id)).status.state).toBe("TASK_STATE_COMPLETED");
    expect(outputOf(await after.get(kept.id))).toBe("one two three");
    expect((await remote.ask("/seen")).runs.filter((text) => text === "hold")).toHaveLength(2);
  },
);
