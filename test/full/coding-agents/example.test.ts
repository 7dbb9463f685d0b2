import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { coder, repository, resultOf } from "../../features/coding/shop.js";
import { startGitHub, TOKEN } from "../../support/github.js";
import { folder, startErrand } from "../../support/server.js";
import { offline, PATH, providerOf } from "./programs.js";
import { startModel } from "./scripted-model.js";

test("examples/coder takes a URL and two keys, and Claude's work becomes a pull request", async () => {
  const [github, model] = [await startGitHub(), await startModel([{ write: "made.txt", content: "x" }, "Done."])];
  repository().git("push", "-q", github.path, "main");
  const config = join(folder(), "errand.yaml");
  copyFileSync("examples/coder/errand.yaml", config);
  // The test adds only what keeps the program on loopback.
  const { ANTHROPIC_API_KEY, ...quiet } = providerOf("claude", model.url).env;
  const server = await startErrand({
    config,
    agents: { coder: { providers: { main: { env: quiet } }, sandbox: await offline(model.port) } },
    env: { PATH, HOME: folder(), REPOSITORY_URL: github.url, GITHUB_TOKEN: TOKEN, ANTHROPIC_API_KEY },
  });
  const { branch, pullRequest } = resultOf(await coder(server).send("Make a file"));
  expect(github.pulls).toMatchObject([{ title: "Make a file", html_url: pullRequest.url }]);
  expect(github.git("show", `${branch}:made.txt`)).toBe("x");
});
