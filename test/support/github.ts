// GitHub on loopback, at the paths of its Enterprise Server. Git's own http-backend serves the repository. The REST API
// is scripted from GitHub's documentation of pull requests and of rate limits, and refuses what that says it refuses.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { folder } from "./server.js";

export const TOKEN = "github_pat_that_may_write_0123456789";
export const READ_TOKEN = "github_pat_that_may_only_read_012345";

type Reply = [status: number, body: unknown, headers?: Record<string, string>];

const invalid = (error: object): Reply => [
  422,
  { message: "Validation Failed", errors: [{ resource: "PullRequest", ...error }] },
];
const NOT_FOUND: Reply = [404, { message: "Not Found" }];

/** The private repository acme/shop, which is empty. */
export async function startGitHub({ defaultBranch = "main", drafts = true } = {}) {
  const root = folder();
  const path = join(root, "acme/shop.git");
  const env = { PATH: process.env.PATH };
  const git = (...args: string[]) =>
    execFileSync("git", ["--git-dir", path, ...args], { encoding: "utf8", env, stdio: "pipe" }).trim();
  execFileSync("git", ["init", "-q", "--bare", "--template=", "-b", defaultBranch, path], { env });
  const tip = (branch: string) => git("for-each-ref", "--format=%(objectname)", `refs/heads/${branch}`);
  const pulls = [];
  const calls: string[] = [];
  /** What the next requests that match get in the place of their answer. With `after`, they are carried out first. */
  const faults: { on: RegExp; reply: Reply; after?: boolean }[] = [];
  const writers = new Set([TOKEN]);

  function refreshed(pull) {
    const sha = pull.state === "open" && tip(pull.head.ref);
    if (sha) {
      pull.head.sha = sha;
      git("update-ref", `refs/pull/${pull.number}/head`, sha);
    }
    return pull;
  }

  function flawIn({ title = "x", body = "" }): Reply | undefined {
    if (!title.trim()) return invalid({ code: "missing_field", field: "title" });
    const [field, most] = title.length > 256 ? ["title", 256] : body.length > 65_536 ? ["body", 65_536] : [];
    return field && invalid({ code: "custom", field, message: `${field} is too long (maximum is ${most} characters)` });
  }

  function create({ head, base, title = "", body = null, draft = false }): Reply {
    const refusal = (message: string) => invalid({ code: "custom", message });
    for (const [field, branch] of Object.entries({ base, head }))
      if (!tip(branch)) return invalid({ field, code: "invalid" });
    if (draft && !drafts) return refusal("Draft pull requests are not supported in this repository.");
    if (pulls.some((pull) => pull.state === "open" && pull.head.ref === head && pull.base.ref === base))
      return refusal(`A pull request already exists for acme:${head}.`);
    if (!git("rev-list", tip(head), `^${tip(base)}`)) return refusal(`No commits between ${base} and ${head}`);
    const flaw = flawIn({ title, body: body ?? "" });
    if (flaw) return flaw;
    const number = pulls.length + 1;
    const side = (ref: string) => ({
      label: `acme:${ref}`,
      ref,
      sha: tip(ref),
      repo: { id: 1, full_name: "acme/shop" },
    });
    const about = { number, html_url: `${origin}/acme/shop/pull/${number}`, state: "open", merged_at: null };
    pulls.push({ ...about, title, body, draft, head: side(head), base: side(base) });
    return [201, refreshed(pulls.at(-1))];
  }

  function answer({ method, headers }: IncomingMessage, { pathname, searchParams }: URL, body: string): Reply {
    if (!headers["user-agent"]) return [403, "Request forbidden by administrative rules."];
    if (![undefined, "2022-11-28"].includes(headers["x-github-api-version"] as string))
      return [400, { message: "Bad Request" }];
    const token = /^(?:Bearer|token) (.*)/.exec(headers.authorization ?? "")?.[1];
    if (token && ![TOKEN, READ_TOKEN].includes(token)) return [401, { message: "Bad credentials" }];
    const [known, number] = /^\/api\/v3\/repos\/acme\/shop\/pulls(?:\/(\d+))?$/.exec(pathname) ?? [];
    const pull = pulls[Number(number) - 1];
    if (!token || !known || (number && !pull)) return NOT_FOUND;
    if (method === "GET" && pull) return [200, refreshed(pull)];
    if (method === "GET") {
      const [state, head] = [searchParams.get("state") ?? "open", searchParams.get("head")];
      // A head without its owner filters nothing.
      const fits = (one) => ["all", one.state].includes(state) && (!head?.includes(":") || one.head.label === head);
      return [200, pulls.filter(fits).map(refreshed).reverse()];
    }
    if (!writers.has(token)) return [403, { message: "Resource not accessible by personal access token" }];
    if (method === "POST" && !pull) return create(JSON.parse(body));
    if (method !== "PATCH" || !pull) return NOT_FOUND;
    return flawIn(JSON.parse(body)) ?? [200, Object.assign(pull, JSON.parse(body))];
  }

  async function serveGit(request: IncomingMessage, { pathname, search }: URL): Promise<Reply> {
    const { authorization = "", "content-type": type, "content-encoding": encoding } = request.headers;
    const token = Buffer.from(authorization.slice("Basic ".length), "base64").toString().split(":")[1];
    if (![TOKEN, READ_TOKEN].includes(token))
      return [401, "Invalid username or token.", { "www-authenticate": 'Basic realm="GitHub"' }];
    if (request.url.includes("receive-pack") && !writers.has(token))
      return [403, "Write access to repository not granted."];
    const backend = spawn("git", ["http-backend"], {
      env: {
        ...env,
        ...{ GIT_PROJECT_ROOT: root, GIT_HTTP_EXPORT_ALL: "1", REMOTE_USER: "user", REQUEST_METHOD: request.method },
        ...{ PATH_INFO: pathname, QUERY_STRING: search.slice(1), CONTENT_TYPE: type, HTTP_CONTENT_ENCODING: encoding },
        GIT_PROTOCOL: request.headers["git-protocol"] as string,
      },
    });
    request.pipe(backend.stdin.on("error", () => {}));
    const output = await buffer(backend.stdout);
    const end = output.indexOf("\r\n\r\n");
    const lines = output.subarray(0, end).toString().split("\r\n");
    const { Status = "200", ...headers } = Object.fromEntries(lines.map((line) => line.split(": ")));
    return [Number.parseInt(Status, 10), output.subarray(end + 4), headers];
  }

  const server = createServer(async (request: IncomingMessage, response: ServerResponse) => {
    const url = new URL(request.url, origin);
    const call = `${request.method} ${request.url}`;
    calls.push(call);
    const at = faults.findIndex(({ on }) => on.test(call));
    const [fault] = at < 0 ? [] : faults.splice(at, 1);
    const carryOut = async () =>
      url.pathname.startsWith("/api/") ? answer(request, url, await text(request)) : serveGit(request, url);
    const real = fault && !fault.after ? undefined : await carryOut();
    const [status, body, headers] = fault?.reply ?? real;
    const isJson = typeof body === "object" && !Buffer.isBuffer(body);
    response.writeHead(status, headers ?? { "content-type": isJson ? "application/json" : "text/plain" });
    response.end(isJson ? JSON.stringify(body) : body);
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  onTestFinished(() => void server.close().closeAllConnections());
  const branches = () => git("branch", "--format=%(refname:short)").split("\n");
  return { url: `${origin}/acme/shop.git`, path, git, tip, branches, pulls, calls, faults, writers };
}
