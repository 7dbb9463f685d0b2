import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { freePort } from "./postgres.js";

const NOBODY = 65_534;
const PASSWORD = "a-password-for-tests";

const settings = (port: number) => `
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = ${port}
ROOT_URL = http://127.0.0.1:${port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = false
[actions]
ENABLED = false
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Error
`;

/** A Gitea of one's own on loopback, from .ci/setup/gitea.sh. It calls no other host. Call `remove` at the end. */
export async function startGitea() {
  const dir = mkdtempSync(join(tmpdir(), "errand-gitea-"));
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  // It refuses to run as root, and no other user may be able to reach this checkout.
  const user = process.getuid?.() === 0 ? { uid: NOBODY, gid: NOBODY } : undefined;
  const [program, config] = [join(dir, "gitea"), join(dir, "app.ini")];
  copyFileSync(".build-gitea/bin/gitea", program);
  writeFileSync(config, settings(port));
  if (user) for (const path of [dir, config]) chownSync(path, user.uid, user.gid);
  const options = { ...user, cwd: dir, env: { PATH: "/usr/local/bin:/usr/bin:/bin", HOME: dir, GITEA_WORK_DIR: dir } };
  const server = spawn(program, ["web", "-c", config], { ...options, stdio: ["ignore", "pipe", "pipe"] });
  const said = [];
  for (const stream of [server.stdout, server.stderr]) stream.on("data", (text) => said.push(text));
  const ended = once(server, "exit");
  while (!(await fetch(`${url}/api/healthz`).catch(() => undefined))?.ok) {
    if (server.exitCode !== null) throw new Error(`Gitea has ended: ${said.join("")}`);
    await sleep(100);
  }

  async function call(authorization: string, method: string, path: string, body?: object) {
    const headers = { authorization, "content-type": "application/json" };
    const response = await fetch(`${url}/api/v1${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(`Gitea answered ${method} ${path} with ${response.status}: ${text}`);
    return text && JSON.parse(text);
  }

  return {
    url,
    async createUser(name: string) {
      const about = ["--username", name, "--password", PASSWORD, "--email", `${name}@example.com`];
      execFileSync(
        program,
        ["admin", "user", "create", "-c", config, ...about, "--must-change-password=false"],
        options,
      );
      const login = `Basic ${btoa(`${name}:${PASSWORD}`)}`;
      const createToken = async (scope: string): Promise<string> =>
        (await call(login, "POST", `/users/${name}/tokens`, { name: scope, scopes: [scope] })).sha1;
      const all = await createToken("all");
      return {
        createToken,
        api: (method: string, path: string, body?: object) => call(`token ${all}`, method, path, body),
      };
    },
    async remove() {
      server.kill("SIGKILL");
      await ended;
      rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}
