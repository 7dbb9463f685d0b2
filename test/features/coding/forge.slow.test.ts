import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { apiUrlOf } from "../../../src/features/coding/forge/api.js";
import { sectionOf, withSection } from "../../../src/features/coding/forge/description.js";
import { parseAddress } from "../../../src/features/coding/forge/settings.js";
import { mentionsIn } from "../../../src/features/coding/mentions.js";
import { folder } from "../../support/server.js";
import { repository, resultOf, startShop } from "./shop.js";

const TOKEN = "a-token-of-the-forge-0123456789";
const URL = "http://127.0.0.1:1/acme/shop.git";
const pullRequests = { type: "github", token: TOKEN };

describe("a workspace's url", () => {
  it.each([
    ["https://github.com/acme/shop", "github", "https://api.github.com"],
    ["https://bot:p%40ss@github.com/acme/shop.git/", "github", "https://api.github.com"],
    ["git@github.com:acme/shop.git", "github", "https://api.github.com"],
    ["https://git.example.com/acme/shop.git", "github", "https://git.example.com/api/v3"],
    ["ssh://git@git.example.com:2222/acme/shop.git", "gitea", "https://git.example.com/api/v1"],
    ["http://git.example.com:3000/git/acme/shop", "gitea", "http://git.example.com:3000/git/api/v1"],
  ])("%s names a repository and its API", (url, type, api) => {
    const address = parseAddress(url);
    expect([address.name, apiUrlOf(address, { type, token: TOKEN })]).toEqual(["acme/shop", api]);
  });

  it("has its credentials taken out", () => {
    const url = "https://git.example.com/a/b";
    expect(parseAddress("https://bot:p%40ss%@git.example.com/a/b")).toMatchObject({ url, password: "p@ss%" });
    expect(parseAddress(`https://${TOKEN}@git.example.com/a/b`)).toMatchObject({ url, password: TOKEN });
  });

  it.each([
    [{ url: "github.com/acme/shop" }, "url: Expected a URL such as"],
    [{ url: "--upload-pack=touch:x" }, "url: Expected a URL such as"],
    [{ url: "ext::true" }, "url: Expected a URL such as"],
    [{ url: URL, path: "." }, "a path or a url, not both"],
    [{ path: undefined }, "Expected a path or a url"],
    [{ path: URL }, "Give it as url"],
    [{ push: true }, "push: This needs a url"],
    [{ url: URL, pullRequests: { type: "gitlab", token: TOKEN } }, "Expected one of: github, gitea"],
    [{ url: URL, pullRequests: { type: "gitea", token: " " } }, "Expected a token"],
    [{ url: URL, pullRequests, env: { GH: TOKEN } }, "env.GH holds a workspace's token"],
    [{ url: URL.replace("//", `//bot:${TOKEN}@`), checks: [`gh ${TOKEN}`] }, "holds a workspace's token"],
  ])("keeps the server from starting with %j", async (workspace, message) => {
    const error = await startShop([], { workspace }).catch((error) => error);
    expect(error.message).toContain(message);
    expect(error.message).not.toContain(TOKEN);
  });

  it("keeps the token from a variable that is inherited", async () => {
    const server = { env: { PATH: process.env.PATH, GH: TOKEN } };
    const starting = startShop([], { workspace: { url: URL, pullRequests }, inheritEnv: ["GH"], server });
    await expect(starting).rejects.toThrow("The variable GH");
  });

  it("is fetched over ssh before each task, where a path stays as it is", async () => {
    const origin = repository();
    // An ssh that runs the remote command here.
    const ssh = folder({ ssh: 'for last; do :; done; exec sh -c "$last"' });
    const env = { PATH: process.env.PATH, GIT_SSH_COMMAND: `sh ${ssh}/ssh` };
    const script = [{ do: [{ write: { made: "x" } }, { say: "Done." }] }];
    const remote = await startShop(script, {
      workspace: { url: `git@forge:${origin.path}`, push: true },
      server: { env },
    });
    const local = await startShop(script);
    local.git("remote", "add", "origin", origin.path);
    writeFileSync(join(origin.path, "app.txt"), "news\n");
    origin.git("commit", "-am", "News");
    const { base, branch, commit } = resultOf(await remote.send("Make it"));
    expect([base, commit]).toEqual([origin.git("rev-parse", "main"), origin.git("rev-parse", branch)]);
    expect(resultOf(await local.send("Make it")).base).toBe(local.git("rev-parse", "main"));
    expect([local.git("branch", "-r"), origin.branches()]).toEqual(["", [branch, "main"]]);
  });
});

describe("the words of a review", () => {
  it.each([
    "Review pull request 12 for security vulnerabilities",
    "Please review the pull request #12.",
    "PR-12: is it safe?",
    "review #12",
    "Review acme/shop#12, which follows PR 11",
    "Check the PR at <https://github.com/acme/shop/pull/12/files>",
    "https://git.example.com:3000/git/acme/shop/pulls/12",
  ])("%j names a pull request", (words) => {
    expect(mentionsIn(words)).toMatchObject({ pullRequest: { number: 12, sure: true }, change: true });
  });

  it.each([
    ["Review pull request 1 and 2", true],
    ["Review PR 1, 2 and 3 for speed", true],
    ["Review #1, #2", true],
    ["Review PR 1 & PR 2", true],
    ["Review https://github.com/acme/shop/pull/1/files and https://github.com/acme/shop/pull/2", true],
    ["Review PR 1 and 3 of its tests", false],
    ["Review PR 1, 2.5 times as large as PR 2", false],
    ["The bugs of PR 1 and 2 are gone", false],
  ])("%j names several pull requests: %s", (words, several) => {
    expect(mentionsIn(words).pullRequest.several).toBe(several);
  });

  it.each([
    "Review the branch feature/x.",
    "Review `feature/x` for speed",
    "Verify the “feature/x” branch",
    "Look at the changes on feature/x",
    "Is branch feature/x safe?",
  ])("%j names a branch", (words) => {
    expect(mentionsIn(words).branches.map(({ name }) => name)).toContain("feature/x");
  });

  it.each([
    ["Review the pull request for security vulnerabilities", true],
    ["Review my latest changes", true],
    ["The patch is small", true],
    ["Verify the implementation meets the acceptance criteria", false],
    ["Check the code for performance issues", false],
    ["Review the change log", false],
    ["The pull request template has a checklist", false],
    ["The bug of PR 12 is gone", false],
  ])("%j asks about a change: %s", (words, change) => {
    expect(mentionsIn(words).change).toBe(change);
  });
});

it("keeps a long context's description within GitHub's limit, with its first section and its last", () => {
  const long = "<".repeat(100_000);
  const criteria = Array.from({ length: 50 }, () => ({ criterion: long, met: true, evidence: long }));
  const account = {
    request: long,
    summary: long,
    checks: [],
    verdict: { verdict: "APPROVED", summary: long, criteria },
  };
  const body = ["a1", "b2", "c3", "d4"].reduce((before, commit) => withSection(before, sectionOf(commit, account)), "");
  expect(body.length).toBeLessThanOrEqual(65_536);
  expect(body.match(/(?<=Up to )\w+/g)).toEqual(["a1", "d4"]);
});
