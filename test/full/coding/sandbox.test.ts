import { execFileSync } from "node:child_process";
import { chmodSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { userInfo } from "node:os";
import { dirname, join } from "node:path";
import { describe, expect, it } from "vitest";
import { coder, shop as openShop, resultOf } from "../../features/coding/shop.js";
import { serveErrand, spawnErrand } from "../../support/process.js";
import { listen } from "../../support/remote.js";
import { ADMIN_KEY, AT_ONCE, folder, startErrand } from "../../support/server.js";

const DONE = [{ write: { made: "x" } }, { say: "Done." }];
const PATH = [dirname(process.execPath), "/usr/bin", "/bin"].join(":");

/** The scripted agent keeps its log in its folder. */
function sandboxed(script: object[], { sandbox = {}, ...settings } = {}) {
  const place = openShop(script, { worktreeDir: folder(), cloneDir: folder(), ...settings });
  return { ...place, config: { ...place.config, sandbox: { type: "bubblewrap", write: [place.home], ...sandbox } } };
}

/** What each of these shell lines prints as a check, under the one word. */
async function outputsOf(checks: string[], { env = {}, workspace = {}, ...settings } = {}) {
  const { config } = openShop([], {
    // It gives no verdict, and the checks run before it.
    providers: { none: { command: ["true"] } },
    workspace: { checks, ...workspace },
    sandbox: "bubblewrap",
    ...settings,
  });
  const server = await startErrand({ agents: { coder: config }, env: { PATH, ...env } });
  const task = await coder(server).send("It works", { skill: "code-verification" });
  return resultOf(task).checks.map(({ output }) => output);
}

function programs(files: Record<string, string>, links: Record<string, string> = {}) {
  const dir = folder(files);
  for (const [name, text] of Object.entries(files)) if (text.startsWith("#!")) chmodSync(join(dir, name), 0o755);
  for (const [name, target] of Object.entries(links)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    symlinkSync(target, join(dir, name));
  }
  return dir;
}

describe("an ordinary test suite", () => {
  it("finds localhost, its user, a home, /tmp, certificates and git's history", async () => {
    const serve = `s = http.createServer((_, r) => r.end("served")).listen(0, "localhost", async () => {
      console.log(await (await fetch("http://localhost:" + s.address().port)).text()); process.exit() })`;
    const python = `import getpass, multiprocessing, socket, ssl, tempfile
multiprocessing.Lock(); tempfile.TemporaryFile()
print(getpass.getuser(), socket.gethostbyname("localhost"), ssl.create_default_context().cert_store_stats()["x509_ca"] > 0)`;
    const { username } = userInfo();
    const expected = {
      [`node -e '${serve}'`]: "served",
      "node -p 'u = os.userInfo(); [u.username, u.homedir === os.homedir()].join()'": `${username},true`,
      [`python3 -c '${python}'`]: `${username} 127.0.0.1 True`,
      "cat ~/from-setup": "kept",
      "git commit -q --allow-empty -m Second && git log --format=%s | tail -n 1": "Begin",
      "cat /etc/resolv.conf": readFileSync("/etc/resolv.conf", "utf8").trim(),
      'echo a b | awk "{ print \\$2 }" > "$(mktemp)" && cat /tmp/tmp.*': "b",
    };
    const workspace = { setup: ["echo kept > ~/from-setup"] };
    expect(await outputsOf(Object.keys(expected), { workspace })).toEqual(Object.values(expected));
  });

  it("runs programs from under a home folder and behind links, and sees nothing else of that folder", async () => {
    const home = programs(
      {
        ".nvm/versions/v22/lib/node_modules/linter/bin/cli.js": '#!/usr/bin/env node\nconsole.log(require("rules"))',
        ".nvm/versions/v22/lib/node_modules/rules/index.js": 'module.exports = "linted"',
        ".toolenv/shims/tool": '#!/bin/sh\ncat "$(dirname "$0")/../versions/1/answer"',
        ".toolenv/versions/1/answer": "shimmed",
        ".toolenv/credentials.toml": "private",
        ".cargo/bin/cargo": "#!/bin/sh\ncat ~/.rustup/settings.toml && mkdir ~/.cargo",
        ".rustup/settings.toml": "stable",
        ".local/share/keyrings/login": "private",
        ".ssh/id_ed25519": "private",
        ".npmrc": "registry",
        "mcp/server.js": 'console.log(require("./pages.json"))',
        "mcp/pages.json": '"pages"',
        "ca.pem": "certificate",
        "elsewhere/bin/check": "#!/bin/sh\necho named",
      },
      {
        ".nvm/current": "versions/v22",
        ".nvm/versions/v22/bin/lint": "../lib/node_modules/linter/bin/cli.js",
        ".local/bin/lint": "../../.nvm/current/bin/lint",
        ".local/bin/app": "../share/venvs/app/bin/app",
        ".local/bin/loop": "loop",
      },
    );
    const venv = join(home, ".local/share/venvs/app");
    execFileSync("python3", ["-m", "venv", "--without-pip", venv], { env: { PATH } });
    writeFileSync(join(venv, "lib", readdirSync(join(venv, "lib"))[0], "site-packages/app.py"), 'print("imported")');
    writeFileSync(join(venv, "bin/app"), `#!${venv}/bin/python\nimport app`, { mode: 0o755 });
    const folders = [".local/bin", ".toolenv/shims", ".cargo/bin"].map((name) => join(home, name));
    const expected = {
      lint: "linted",
      tool: "shimmed",
      app: "imported",
      cargo: "stable",
      [`node ${home}/mcp/server.js`]: "pages",
      [`${home}/elsewhere/bin/check --all`]: "named",
      'cat "$NODE_EXTRA_CA_CERTS" ~/.npmrc': "certificateregistry",
      [`grep -rl private ${home}; touch ${home}/.toolenv/shims/new 2>/dev/null || echo read-only`]: "read-only",
    };
    const outputs = await outputsOf(Object.keys(expected), {
      env: { HOME: home, PATH: [...folders, PATH].join(":") },
      workspace: { env: { NODE_EXTRA_CA_CERTS: join(home, "ca.pem") } },
      mcpServers: { manual: { command: ["node", join(home, "mcp/server.js")] } },
      sandbox: { type: "bubblewrap", read: ["~/.npmrc"] },
    });
    expect(outputs.map((output) => output.replace(/^Warning: .*\n/, ""))).toEqual(Object.values(expected));
  });

  it("gets a copy of a home that the settings name", async () => {
    const HOME = folder({ ".config/tool": "mine" });
    const checks = ["cat ~/.config/tool && echo changed > ~/.config/tool"];
    expect(await outputsOf(checks, { workspace: { env: { HOME } } })).toEqual(["mine"]);
    expect(readFileSync(join(HOME, ".config/tool"), "utf8")).toBe("mine");
  });
});

describe("the server", () => {
  const TOKEN = "a-token-in-the-servers-variables";

  it("is out of sight of agents and checks, though all its files lie in folders that are shown", async () => {
    const top = programs({
      "tool/bin/tool": "#!/bin/sh",
      "tool/bin/start": `#!/bin/sh\nERRAND_API_KEY=${ADMIN_KEY} errand serve`,
      "tool/lib/plain": "",
      "tool/lib/variables": `TOKEN=${TOKEN}`,
      "site/.env": `TOKEN=${TOKEN}`,
      "site/notes": "",
    });
    // The second task looks while the first still has its worktree, and at files that came after its own start.
    const look = [
      `find ${top} -type f -not -path "$(dirname "$PWD")/*" | sort`,
      `grep -l ${TOKEN.slice(0, -1)}[s] /proc/*/environ`,
      "grep -l main[.]js /proc/*/cmdline",
      "grep CapEff /proc/self/status",
      "awk '$5 == \"/proc/sys\" { print substr($6, 1, 2) }' /proc/self/mountinfo | uniq",
    ].join("; ");
    const place = sandboxed(
      [
        { when: "Request\nWait", do: [{ write: { unfinished: "x" } }, { waitFor: "never" }] },
        { do: [{ waitFor: "go" }, { run: `{ ${look}; } > seen` }, { say: "Done." }] },
      ],
      {
        sandbox: { read: [top, `${top}/site`, `${top}/tool/lib`] },
        worktreeDir: `${top}/site`,
        workspace: { checks: [look] },
      },
    );
    const settings = JSON.stringify({ db: "errand.db", agents: { coder: place.config } });
    writeFileSync(join(top, "tool/lib/settings.yaml"), settings);
    symlinkSync("../tool/lib/settings.yaml", join(top, "site/errand.yaml"));
    const server = await serveErrand([], {
      cwd: join(top, "site"),
      env: { PATH: `${top}/tool/bin:${PATH}`, ERRAND_SECRET: undefined },
      through: ["/bin/sh", "-c", `node=$1; shift; exec "$node" --env-file ../tool/lib/variables "$@"`, "sh"],
    });
    const agent = coder(server);
    await agent.send("Wait", AT_ONCE);
    const { id } = await agent.send("Look", AT_ONCE);
    await expect.poll(() => place.prompts()).toHaveLength(2);
    execFileSync("sed", ["-i", "s/^/ /", join(top, "tool/lib/settings.yaml")]);
    writeFileSync(join(top, "site/errand.db.backup"), "");
    expect(readdirSync(join(top, "site"))).toEqual(expect.arrayContaining(["errand.db-wal", "errand.db.secret"]));
    place.release("go");
    const { branch, checks } = resultOf(await agent.until(id, "COMPLETED"));
    const shown = ["site/notes", "tool/bin/tool", "tool/lib/plain"].map((name) => join(top, name));
    const seen = [...shown, "CapEff:\t0000000000000000", "ro"].join("\n");
    expect([place.git("show", `${branch}:seen`), checks[0].output]).toEqual([seen, seen]);

    const running = () => execFileSync("ps", ["axww", "-o", "command="], { encoding: "utf8" }).includes(place.home);
    expect(running()).toBe(true);
    await server.kill();
    await expect.poll(running).toBe(false);
    await expect.poll(() => readdirSync(join(top, "site")).filter((name) => name.startsWith("errand-"))).toEqual([]);
  });

  it("runs nothing that an agent has planted for git", async () => {
    const ran = join(folder(), "ran");
    const script = `#!/bin/sh\ntouch ${ran}\ncat`;
    const plant = [
      "chmod +x clean.sh",
      'repository="$(dirname "$(cat .git/objects/info/alternates)")"',
      '! touch "$repository/objects/new" 2>/dev/null',
      '! test -e "$repository/config" && ! test -e ../index',
      "mv .git own && cp -r own/ .planted && rm -r own && echo 'gitdir: .planted' > .git",
      "mkdir .planted/hooks && cp clean.sh .planted/hooks/post-index-change && echo .planted > .gitignore",
      "git config core.fsmonitor ./clean.sh",
    ].join(" && ");
    const files = { "clean.sh": script, ".gitattributes": "*.txt filter=a=b\n", "app.txt": "changed\n" };
    const place = sandboxed([{ do: [{ write: files }, { run: plant }, { say: "Done." }] }], {
      workspace: { checks: ["cat app.txt"] },
    });
    for (const [name, value] of Object.entries({ clean: "./clean.sh", smudge: "./clean.sh", required: "true" }))
      place.git("config", `filter.a=b.${name}`, value);
    const server = await startErrand({ agents: { coder: place.config }, env: { PATH } });
    expect(resultOf(await coder(server).send("Go"))).toMatchObject({
      files: [".gitattributes", ".gitignore", "app.txt", "clean.sh"],
      checks: [{ output: "changed" }],
    });
    expect(existsSync(ran)).toBe(false);
  });

  it("shows only the objects of its own clone, and no file that holds the forge's token", async () => {
    const cloneDir = folder();
    const tools = programs({ "bin/deploy": `#!/bin/sh\nTOKEN=${TOKEN}`, "bin/build": "#!/bin/sh" });
    const look = `git log --format=%s; ls ${tools}/bin; ls ${cloneDir}/*; env | grep -c ${TOKEN.slice(0, -1)}[s]; true`;
    const place = sandboxed([{ do: [{ run: `{ ${look}; } > seen` }, { say: "Done." }] }], { cloneDir });
    const forge = await listen((_request, response) => response.writeHead(404).end());
    const pullRequests = { type: "gitea", token: TOKEN, apiUrl: forge.url };
    const workspaces = { default: { url: place.path, push: true }, other: { url: place.path, pullRequests } };
    const server = await startErrand({
      agents: { coder: { ...place.config, workspaces } },
      env: { PATH: `${tools}/bin:${PATH}`, TOKEN },
    });
    const { branch } = resultOf(await coder(server).send("Go"));
    expect(place.git("show", `${branch}:seen`)).toBe("Begin\nbuild\nobjects\n0");
  });

  it("lends a worktree the objects that the workspace itself has borrowed", async () => {
    const place = sandboxed([{ do: [{ run: "git log --format=%s > log" }, ...DONE] }]);
    const path = folder();
    place.git("clone", "-q", "--shared", ".", path);
    const server = await startErrand({
      agents: { coder: { ...place.config, workspaces: { default: { path } } } },
      env: { PATH },
    });
    const { branch } = resultOf(await coder(server).send("Go"));
    expect(place.git("-C", path, "show", `${branch}:log`)).toBe("Begin");
  });
});

describe("the start", () => {
  const start = (sandbox: unknown, env = { PATH }) =>
    startErrand({ agents: { coder: openShop([], { sandbox }).config }, env });

  const configured = () =>
    folder({ "errand.yaml": JSON.stringify({ agents: { coder: openShop([], { sandbox: "bubblewrap" }).config } }) });

  it("says how to get a bwrap that is missing", async () => {
    const links = Object.fromEntries(["git", "awk", "grep", "rm", "sleep"].map((name) => [name, `/usr/bin/${name}`]));
    await expect(start("bubblewrap", { PATH: programs({}, links) })).rejects.toThrow(/needs bwrap.*apt-get install/);
  });

  it("gives bwrap's own words where it may make no namespace", async () => {
    const cwd = configured();
    const through = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"];
    expect(await spawnErrand(["serve", "--port", "0"], { cwd, through }).exited).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/"coder" cannot start. Its sandbox does not work here: bwrap: .*must be allowed/s),
    });
  });

  it("warns that an agent could call an open server", async () => {
    const cwd = configured();
    const { output } = await serveErrand([], { cwd, env: { ERRAND_API_KEY: undefined } });
    await expect.poll(() => output.stderr).toContain("The sandbox cannot keep an agent from this server's API");
  });

  it.each([
    ["bwrap", "Expected bubblewrap"],
    [{ type: "bubblewrap", read: ["/no/such/folder"] }, "sandbox.read names /no/such/folder, which cannot be found"],
    [{ type: "bubblewrap", write: ["."] }, "but the server itself relies on"],
  ])("refuses %j", (sandbox, complaint) => expect(start(sandbox)).rejects.toThrow(complaint));
});
