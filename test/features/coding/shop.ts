import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { folder, say, startErrand } from "../../support/server.js";

const AGENT = fileURLToPath(new URL("scripted-agent.mjs", import.meta.url));

export const PLANNER = "You are a planner";
export const GATE = "You are a reviewer";

/** An image of one pixel, in base64. */
export const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

export const resultOf = (task) => task.artifacts.find(({ artifactId }) => artifactId === "result").parts[0].data;
export const diffOf = (task) => task.artifacts.find(({ artifactId }) => artifactId === "diff").parts[0].text;
export const wordsOf = (task): string => task.status.message.parts[0].text;
export const stateOf = (task): string => task.status.state.replace("TASK_STATE_", "");
const withData = (text: string, data: object) => ({ parts: [{ text }, { data }] });

export function isAlive(pid: number) {
  try {
    // In a container nothing may reap an orphan that has ended.
    if (process.platform === "linux") return !/\) [ZX] /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** What a GATE says, with one finding for each of `met`. */
export const opinion = (verdict: string, ...met: (boolean | null)[]) => ({
  json: {
    verdict,
    summary: "Looked at it.",
    criteria: met.map((met, at) => ({ number: at + 1, met, evidence: `Seen ${at + 1}` })),
  },
});

/** A git repository with one commit on `main`. */
export function repository(files: Record<string, string> = { "app.txt": "one\ntwo\nthree\n" }) {
  const path = folder(files);
  const settings = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "maintenance.auto=false"];
  const git = (...args: string[]) =>
    execFileSync("git", [...settings, ...args], {
      cwd: path,
      encoding: "utf8",
      env: { PATH: process.env.PATH },
      stdio: "pipe",
    }).trim();
  git("init", "-q", "-b", "main", "--template=");
  git("add", ".");
  git("commit", "-q", "-m", "Begin");
  return { path, git, branches: () => git("branch", "--format=%(refname:short)").split("\n") };
}

/** A repository, and the settings of a coding agent on it whose providers play `script`. */
export function shop(script: object[], { workspace = {}, files = undefined, provider: more = {}, ...settings } = {}) {
  const repo = repository(files);
  const home = folder({ "script.json": JSON.stringify(script), log: "" });
  const worktreeDir = join(home, "worktrees");
  const provider = (name: string) => ({
    command: [process.execPath, AGENT, home, name],
    ...more,
    env: { PROVIDER_KEY: name, ...more.env },
  });
  const log = () =>
    readFileSync(join(home, "log"), "utf8")
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const worktrees = () => (existsSync(worktreeDir) ? readdirSync(worktreeDir) : []);
  const pids = (): number[] => log().flatMap((entry) => entry.pids ?? entry.pid);
  return {
    ...repo,
    home,
    worktrees,
    pids,
    config: {
      kind: "coding" as const,
      providers: { opencode: provider("opencode"), other: provider("other") },
      workspaces: { default: "url" in workspace ? workspace : { path: repo.path, ...workspace } },
      worktreeDir,
      cloneDir: join(home, "clones"),
      ...settings,
    },
    prompts: () => log().filter((entry) => entry.prompt),
    /** Lets a `waitFor` step go on. */
    release: (file: string) => writeFileSync(join(home, file), ""),
    async expectTidy() {
      await expect.poll(() => [...worktrees(), ...pids().filter(isAlive)]).toEqual([]);
    },
  };
}

/** Calls on the agent `coder` of a server. */
export function coder(server, key?: string) {
  const agent = server.agent("coder", key);
  return {
    ...agent,
    /** Sends text with a data part. */
    ask: (skill: string, text: string, data: object, options = {}) =>
      agent.send(text, { skill, ...withData(text, data), ...options }),
    watch: (text: string, options = {}) => agent.stream("SendStreamingMessage", say(text, options)),
    async until(id: string, state: string) {
      await expect.poll(async () => stateOf(await agent.get(id)), { timeout: 50_000, interval: 100 }).toBe(state);
      return agent.get(id);
    },
  };
}

export async function startShop(script: object[], { server: options, ...settings } = {}) {
  const place = shop(script, settings);
  const server = await startErrand({ agents: { coder: place.config }, env: { PATH: process.env.PATH }, ...options });
  return { ...place, ...coder(server), server };
}
