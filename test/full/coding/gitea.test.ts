import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import {
  coder,
  GATE,
  opinion,
  PLANNER,
  resultOf,
  shop,
  startShop,
  stateOf,
  wordsOf,
} from "../../features/coding/shop.js";
import { textOfFolder } from "../../features/erasure/places.js";
import { startGitea } from "../../support/gitea.js";
import { serveErrand } from "../../support/process.js";
import { AT_ONCE } from "../../support/server.js";

const VERIFY = "code-verification";
const plan = {
  summary: "Limit the logins",
  criteria: ["A sixth attempt fails"],
  tasks: [{ id: "limit", title: "Count the attempts", scope: "limit.txt", done: ["It counts"] }],
};
const FINDING = { file: "limit.txt", line: 2, severity: "blocker", message: "The count is never reset." };
const SCRIPT = [
  { when: PLANNER, do: [{ json: plan }] },
  { when: "1. Review", do: [{ json: { ...opinion("NOT_APPROVED", false).json, findings: [FINDING] } }] },
  { when: GATE, do: [opinion("APPROVED", true)] },
  { when: "## Request\nMore", do: [{ run: "echo more >> more.txt" }, { say: "Added more." }] },
  { do: [{ write: { "limit.txt": "count\nfive\n" } }, { say: "Done." }] },
];

let gitea: Awaited<ReturnType<typeof startGitea>>;
let acme: Awaited<ReturnType<typeof gitea.createUser>>;
let token: string;
beforeAll(async () => {
  gitea = await startGitea();
  acme = await gitea.createUser("acme");
  token = await acme.createToken("write:repository");
});
afterAll(() => gitea?.remove());

async function createRepository(name: string, options = {}) {
  await acme.api("POST", "/user/repos", { name, private: true, auto_init: true, default_branch: "main", ...options });
  const api = (method: string, path: string, body?: object) => acme.api(method, `/repos/acme/${name}${path}`, body);
  return { url: `${gitea.url}/acme/${name}`, api, pulls: () => api("GET", "/pulls?state=all") };
}

/** Passes calls on to Gitea's API, but never answers one that would open a pull request while `hold` is set. */
async function startRelay() {
  const relay = { url: "", hold: undefined as "before" | "after" | undefined, held: 0 };
  const server = createServer(async (request, response) => {
    const { method, url } = request;
    const hold = method === "POST" && relay.hold;
    const headers = { authorization: request.headers.authorization, "content-type": "application/json" };
    const body = (await text(request)) || undefined;
    const answer = hold === "before" ? undefined : await fetch(`${gitea.url}/api/v1${url}`, { method, headers, body });
    if (hold) relay.held += 1;
    else response.writeHead(answer.status).end(await answer.text());
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return Object.assign(relay, { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` });
}

describe("a real Gitea", () => {
  it("gets one pull request through a kill -9 on either side of the call that opens it, and has it reviewed", async () => {
    const [repository, relay] = [await createRepository("shop"), await startRelay()];
    const pullRequests = { type: "gitea", token, apiUrl: relay.url };
    const workspace = { url: `${repository.url}.git`, push: true, pullRequests, checks: ["env"] };
    const place = shop(SCRIPT, { workspace });
    const agents = { coder: place.config };
    const settings = JSON.stringify({ agents, logLevel: "debug" }).replace(token, "$".concat("{FORGE}"));
    writeFileSync(join(place.home, "errand.yaml"), settings);
    const serve = () => serveErrand([], { cwd: place.home, env: { FORGE: token } });
    const { commit: main } = await repository.api("GET", "/branches/main");

    let logged = "";
    let id: string;
    for (const [at, hold] of (["before", "after"] as const).entries()) {
      relay.hold = hold;
      const doomed = await serve();
      id ??= (await coder(doomed).send("Limit logins", { skill: "agent-coordination", ...AT_ONCE })).id;
      await expect.poll(() => relay.held, { timeout: 120_000 }).toBe(at + 1);
      logged += (await doomed.kill()).stderr;
      await repository.api("GET", `/branches/errand/${id}`);
      expect(await repository.pulls()).toHaveLength(at);
    }
    relay.hold = undefined;
    const server = await serve();
    const task = await coder(server).until(id, "COMPLETED");
    const { commit, branch, pullRequest } = resultOf(task);
    const pulls = await repository.pulls();
    expect(pulls).toMatchObject([
      { title: "Limit logins", head: { ref: branch, sha: commit }, base: { ref: "main" }, html_url: pullRequest.url },
    ]);
    expect(pulls[0].body).toMatch(/Limit the logins.*Count the attempts.*Verdict: APPROVED.*A sixth attempt fails/s);
    expect(pulls[0].body.match(/Verdict/g)).toHaveLength(1);
    expect(place.prompts()).toHaveLength(3);
    const branches = await repository.api("GET", "/branches");
    expect(branches.map(({ name }) => name).sort()).toEqual([branch, "main"]);
    expect(branches.find(({ name }) => name === "main").commit.id).toBe(main.id);

    const review = await coder(server).send(`Review ${pullRequest.url} for security vulnerabilities`, {
      skill: VERIFY,
    });
    expect(resultOf(review)).toMatchObject({ verdict: "NOT_APPROVED", commit, base: main.id, findings: [FINDING] });
    expect(wordsOf(review)).toContain("limit.txt:2 (blocker): The count is never reset.");
    expect(place.prompts().at(-1).prompt).toContain("+five");

    // The folder has the database, the clone, and the prompts and variables of every agent.
    const everything = logged + (await server.kill()).stderr + textOfFolder(place.home);
    expect(everything).toContain("PROVIDER_KEY");
    for (const secret of [token, btoa(`x-access-token:${token}`)]) expect(everything.includes(secret)).toBe(false);
  });

  it("adds a follow-up to the pull request, on top of a person's commit, and opens another after a merge", async () => {
    const repository = await createRepository("till", { default_branch: "release/2" });
    const agent = await startShop(SCRIPT, {
      workspace: { url: repository.url, pullRequests: { type: "gitea", token } },
    });
    const first = await agent.send("Limit logins");
    const { contextId } = first;
    const { branch } = resultOf(first);
    await repository.api("POST", "/contents/theirs.txt", { branch, content: btoa("theirs") });
    expect(resultOf(await agent.send("More", { contextId }))).toMatchObject({
      branch,
      files: ["limit.txt", "more.txt", "theirs.txt"],
      pullRequest: { number: 1 },
    });
    expect(await repository.pulls()).toMatchObject([
      { base: { ref: "release/2" }, body: expect.stringMatching(/Limit logins.*Added more/s) },
    ]);

    // Gitea refuses a merge until it has looked at the latest push.
    const merge = () => repository.api("POST", "/pulls/1/merge", { Do: "squash" }).then(() => "merged", String);
    await expect.poll(merge, { timeout: 60_000, interval: 300 }).toBe("merged");
    const next = await agent.send("More", { contextId });
    expect(resultOf(next)).toMatchObject({
      branch: `errand/${next.id}`,
      files: ["more.txt"],
      pullRequest: { number: 2 },
    });
    await agent.send("Review PR #1", { skill: VERIFY });
    expect(agent.prompts().at(-1).prompt).toContain("+theirs");
  });

  it("reviews a pull request from a fork without running its code", async () => {
    const repository = await createRepository("open", { private: false });
    const guest = await gitea.createUser("guest");
    await guest.api("POST", "/repos/acme/open/forks", {});
    const { commit } = await guest.api("POST", "/repos/guest/open/contents/theirs.txt", { content: btoa("theirs") });
    await guest.api("POST", "/repos/acme/open/pulls", { head: "guest:main", base: "main", title: "From a fork" });
    const workspace = {
      url: repository.url,
      pullRequests: { type: "gitea", token },
      setup: ["false"],
      checks: ["false"],
    };
    const agent = await startShop(SCRIPT, { workspace });
    expect(resultOf(await agent.ask(VERIFY, "It is safe", { pullRequest: 1 }))).toMatchObject({
      verdict: "BLOCKED",
      summary: expect.stringContaining("only in a sandbox"),
      commit: commit.sha,
      criteria: [{ met: true }],
      checks: [],
    });
    expect(agent.prompts()[0].prompt).toMatch(/From a fork.*\+theirs/s);
    const missing = await agent.send("Review pull request 7", { skill: VERIFY });
    expect([stateOf(missing), wordsOf(missing)]).toEqual(["REJECTED", expect.stringContaining("no pull request 7")]);

    const reader = { type: "gitea", token: await acme.createToken("read:repository") };
    const refused = await (await startShop(SCRIPT, { workspace: { url: repository.url, pullRequests: reader } })).send(
      "Go",
    );
    expect([stateOf(refused), wordsOf(refused)]).toEqual(["FAILED", expect.stringContaining("may not push to")]);
  });
});
