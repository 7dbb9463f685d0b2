import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { ADMIN_KEY, AT_ONCE, folder, SECRET, startErrand } from "../../support/server.js";
import {
  coder,
  isAlive,
  shop as openShop,
  opinion,
  repository,
  resultOf,
  startShop,
  stateOf,
  wordsOf,
} from "./shop.js";

const WRITE = [{ write: { made: "x" } }, { say: "Done." }];

describe("who may call", () => {
  it("takes an admin key or a key made for the agent, also through another agent", async () => {
    const skills = { relay: async (_task, ctx) => (await ctx.call("coder", "Go")).text };
    const shop = await startShop([{ do: WRITE }], { server: { skills } });
    const keyFor = async (body: object) => (await (await shop.server.api("POST", "/keys", body)).json()).key;
    const [plain, own] = [await keyFor({ name: "plain" }), await keyFor({ name: "own", agent: "coder" })];
    await expect(coder(shop.server, plain).send("Go")).rejects.toThrow("only an admin key or a key made for it");
    expect(wordsOf(await shop.server.agent(undefined, plain).send("Go", { skill: "relay" }))).toContain(
      "only an admin key",
    );
    expect(shop.prompts()).toEqual([]);
    expect(stateOf(await coder(shop.server, own).send("Go"))).toBe("COMPLETED");
  });
});

describe("the user's repository", () => {
  it("keeps its checkout, index, branches, stash and config, whatever git commands the agent runs", async () => {
    const commands = [
      "git config user.name Agent",
      "git config user.email agent@localhost",
      "git checkout -q -B main",
      "echo changed > app.txt",
      "git commit -qam Changed",
      "git tag v1",
      "git stash clear",
      "git gc -q --prune=now",
    ];
    const shop = await startShop([{ do: [{ run: commands.join(" && ") }, ...WRITE] }]);
    writeFileSync(join(shop.path, "app.txt"), "stashed\n");
    shop.git("stash");
    writeFileSync(join(shop.path, "app.txt"), "staged\n");
    shop.git("add", "app.txt");
    writeFileSync(join(shop.path, "app.txt"), "unsaved\n");
    const state = () => [
      shop.git("for-each-ref", "refs/heads/main", "refs/stash", "refs/tags"),
      shop.git("worktree", "list"),
      ...["app.txt", ".git/index", ".git/HEAD", ".git/config"].map((name) =>
        readFileSync(join(shop.path, name), "latin1"),
      ),
    ];
    const before = state();
    const task = await shop.send("Go");
    expect(resultOf(task).files).toEqual(["app.txt", "made"]);
    expect(state()).toEqual(before);
    expect(shop.git("fsck", "--no-dangling")).toBe("");
  });

  it("is never taken to be the one around a folder that was named", async () => {
    const inner = join(repository({ "src/a.txt": "a" }).path, "src");
    await expect(startShop([], { workspace: { path: inner } })).rejects.toThrow("a folder inside the repository");
  });

  it("runs no hook of its own, and no filter that the agent configures", async () => {
    const ran = join(folder(), "ran");
    const configure = `git config filter.x.clean 'touch ${ran}; cat' && echo '* filter=x' > .gitattributes`;
    const inSubmodule = `cd sub && git init -q && echo 1 > f && git add f && git -c user.name=a -c user.email=a@localhost commit -qm f && ${configure} && echo 2 > f`;
    const shop = await startShop([{ do: [{ run: configure }, { run: inSubmodule }, ...WRITE] }]);
    shop.git("update-index", "--add", "--cacheinfo", `160000,${shop.git("rev-parse", "HEAD")},sub`);
    shop.git("commit", "-m", "Add a submodule");
    mkdirSync(join(shop.path, ".git/hooks"));
    for (const hook of ["reference-transaction", "post-index-change", "post-checkout"]) {
      writeFileSync(join(shop.path, ".git/hooks", hook), `#!/bin/sh\ntouch ${ran}\n`, { mode: 0o755 });
    }
    expect(resultOf(await shop.send("Go")).files).toEqual([".gitattributes", "made"]);
    expect(existsSync(ran)).toBe(false);
  });
});

describe("the server's own files", () => {
  it.each([[""], ["data/\n.env\n"]])(
    "stay out of a review of the workspace that holds them, with .gitignore %j",
    async (ignored) => {
      const place = openShop([{ do: [opinion("APPROVED", true)] }], {
        files: { ".gitignore": ignored },
        workspace: { checks: ["git ls-files"] },
      });
      const coding = { ...place.config, worktreeDir: "trees" };
      const other = `trees/errand-${randomUUID()}-abc123`;
      mkdirSync(join(place.path, other), { recursive: true });
      const files = {
        "errand.yaml": JSON.stringify({ agents: { coder: coding } }),
        ".env": "A=1",
        ".env.local": "B=2",
      };
      for (const [name, text] of Object.entries({ ...files, [`${other}/index`]: "", "new.txt": "" }))
        writeFileSync(join(place.path, name), text);
      const server = await startErrand({
        config: join(place.path, "errand.yaml"),
        db: join(place.path, "data/büro [1].db"),
        secret: undefined,
        env: { PATH: process.env.PATH },
      });
      const task = await coder(server).send("It works", { skill: "code-verification" });
      expect(resultOf(task).checks[0].output).toBe(".gitignore\nnew.txt");
    },
  );
});

describe("Errand's own git", () => {
  it("is never a file of the agent's, though the PATH has a relative folder", async () => {
    const ran = join(folder(), "ran");
    const plant = `printf '#!/bin/sh\\ntouch ${ran}' > git && chmod +x git`;
    const shop = await startShop([{ do: [{ run: plant }, ...WRITE] }], {
      server: { env: { PATH: `.:${process.env.PATH}` } },
    });
    expect(resultOf(await shop.send("Go")).files).toEqual(["git", "made"]);
    expect(existsSync(ran)).toBe(false);
  });
});

describe("a caller's text", () => {
  it("reaches no shell, and becomes no option of git", async () => {
    const ran = join(folder(), "ran");
    const text = `--output=${ran} $(touch ${ran}) \`touch ${ran}\`; touch ${ran}`;
    const shop = await startShop([{ do: WRITE }], { workspace: { checks: ["true"] } });
    const task = await shop.send(text, { contextId: text });
    expect(shop.prompts()[0].prompt).toContain(text);
    expect(shop.git("log", "-1", "--format=%s", resultOf(task).branch)).toBe(`${text.slice(0, 69)}...`);
    for (const base of [`--output=${ran}`, "main..main", "main@{1}", ":/Begin", "main\nmain"]) {
      await expect(shop.ask("software-development", "Go", { base })).rejects.toThrow("data.base");
    }
    expect(existsSync(ran)).toBe(false);
  });
});

describe("the environment", () => {
  it("holds only what is listed, and the provider's variables stay out of checks", async () => {
    const env = {
      PATH: process.env.PATH,
      ERRAND_API_KEY: ADMIN_KEY,
      ERRAND_SECRET: SECRET,
      CLOUD_TOKEN: "t",
      LANG: "C",
    };
    const shop = await startShop([{ do: WRITE }], {
      server: { env },
      workspace: { env: { CI: true }, checks: ["env"] },
    });
    const [{ output }] = resultOf(await shop.send("Go")).checks;
    const listed = { PATH: env.PATH, LANG: "C", CI: "true", PROVIDER_KEY: "opencode" };
    expect(shop.prompts()[0].env).toEqual({ ...listed, ERRAND_WORKTREE_ID: expect.any(String) });
    expect(output).toContain("CI=true");
    expect(output).not.toMatch(/PROVIDER_KEY|CLOUD_TOKEN|ERRAND_API_KEY|ERRAND_SECRET/);
  });

  it.each([
    [{ inheritEnv: ["ERRAND_SECRET"] }, "The variable ERRAND_SECRET is Errand's own"],
    [
      { workspace: { env: { TOKEN: `Bearer ${ADMIN_KEY}` } } },
      "The variable TOKEN is Errand's own or holds one of its secrets",
    ],
    [{ workspace: { path: "/no/such/folder" } }, 'The workspace "default" at /no/such/folder'],
    [{ roles: { GATE: "nobody" } }, 'There is no provider "nobody"'],
  ])("keeps the server from starting with %j", async (settings, complaint) => {
    const env = { PATH: process.env.PATH, ERRAND_SECRET: SECRET };
    await expect(startErrand({ agents: { coder: openShop([], settings).config }, env })).rejects.toThrow(complaint);
  });
});

/** As in a slim image. */
function pathWithoutProcps() {
  const bin = folder();
  const programs = ["git", "awk", "rm", "sleep", process.platform === "linux" ? "grep" : "ps"];
  for (const name of programs) {
    const places = process.env.PATH.split(":").map((place) => join(place, name));
    symlinkSync(places.find(existsSync), join(bin, name));
  }
  return bin;
}

describe("the process tree", () => {
  const STUBBORN = [{ do: [{ write: { made: "x" } }, { spawn: {} }, { waitFor: "never" }] }];

  it("ends on cancel, with processes that ignore SIGTERM, leave the group or lose their parent", async () => {
    const shop = await startShop(STUBBORN, { server: { env: { PATH: pathWithoutProcps() } } });
    const { id } = await shop.send("Go", AT_ONCE);
    await expect.poll(() => shop.pids().filter(isAlive).length).toBe(5);
    await shop.call("CancelTask", { id });
    await shop.expectTidy();
    expect(shop.branches()).toEqual(["main"]);
  });

  it("is not started where it could not be ended", async () => {
    const starting = startShop([], { server: { env: { PATH: folder() } } });
    await expect(starting).rejects.toThrow(/needs awk.* on the PATH/);
  });

  it("ends at the deadline", async () => {
    const shop = await startShop(STUBBORN, { timeout: "3s" });
    expect(wordsOf(await shop.send("Go"))).toBe('The task timed out after 3s. It was in step "develop".');
    await shop.expectTidy();
  });
});
