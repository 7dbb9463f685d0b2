import { execFileSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { parse } from "yaml";
import { resultOf, startShop, stateOf } from "../../features/coding/shop.js";
import { AT_ONCE, folder } from "../../support/server.js";
import { OPENCODE, offline, providerOf, QUIET_HOME, startProgram } from "./programs.js";
import { startModel } from "./scripted-model.js";

/** As the manual of release 1 gave it. */
const WRAPPER = parse(`[
  bwrap, --unshare-all, --share-net, --die-with-parent, --new-session, --cap-drop, ALL,
  --ro-bind, /usr, /usr, --symlink, usr/bin, /bin, --symlink, usr/lib, /lib, --symlink, usr/lib64, /lib64,
  --ro-bind-try, /etc/resolv.conf, /etc/resolv.conf, --ro-bind-try, /etc/ssl/certs, /etc/ssl/certs,
  --ro-bind-try, /etc/alternatives, /etc/alternatives,
  --proc, /proc, --dev, /dev, --tmpfs, /tmp, --tmpfs, /home/agent, --setenv, HOME, /home/agent,
  --ro-bind, "{objects}", "{objects}", --bind, "{worktree}", "{worktree}",
]`);

const running = (text: string) =>
  execFileSync("ps", ["axww", "-o", "command="], { encoding: "utf8" })
    .split("\n")
    .filter((line) => line.startsWith(text));

describe("the real opencode", () => {
  it("is canceled in mid-command", async () => {
    const sleep = `sleep 240.${randomInt(1e9)}`;
    const shop = await startProgram("opencode", [{ run: `${sleep}; touch late` }, "Done."], { permissions: "allow" });
    const { id } = await shop.send("Take your time", AT_ONCE);
    await expect.poll(() => running(sleep), { timeout: 200_000, interval: 500 }).toHaveLength(1);
    expect(stateOf(await shop.call("CancelTask", { id }))).toBe("CANCELED");
    await expect.poll(() => [...running(sleep), ...shop.worktrees()]).toEqual([]);
    expect(shop.branches()).toEqual(["main"]);
  });

  it("works without a preset in a wrapper of the operator's, which hides the server from it and from the checks", async () => {
    const secret = join(folder({ secret: "hidden" }), "secret");
    const look = [
      "git log --format=%s",
      `for path in ${secret} /proc/${process.pid}; do test -e $path || echo unseen; done`,
      'test -w "$(cat .git/objects/info/alternates)" || echo read-only',
    ].join("; ");
    const model = await startModel([{ run: `{ ${look}; } > seen` }, "Looked."]);
    const config = join(folder(QUIET_HOME), ".config");
    const binds = ["--ro-bind", OPENCODE, OPENCODE, "--bind", config, "/home/agent/.config"];
    const shop = await startShop([], {
      providers: { main: { command: [OPENCODE, "acp"], env: providerOf("opencode", model.url).env } },
      sandbox: [...(await offline(model.port)), ...WRAPPER, ...binds],
      permissions: "allow",
      workspace: { checks: [look] },
    });
    const task = await shop.send("Look around");
    const seen = "Begin\nunseen\nunseen\nread-only";
    expect(resultOf(task).checks).toMatchObject([{ output: `Look around\n${seen}` }]);
    expect(shop.git("show", `${resultOf(task).branch}:seen`)).toBe(seen);
  });
});
