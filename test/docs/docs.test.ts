import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { FastifyInstance } from "fastify";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createApp } from "../../src/app.js";
import { createProgram } from "../../src/cli/program.js";
import { ADMIN_KEY, folder } from "../support/server.js";
import { missingFlags } from "./lint/flags.js";
import { deadLinks } from "./lint/links.js";
import { readPage } from "./lint/page.js";
import { missingRoutes } from "./lint/routes.js";
import { brokenSamples } from "./lint/samples.js";
import { missingSettings } from "./lint/settings.js";

function filesBelow(dir: string, name: RegExp): string[] {
  return readdirSync(dir, { withFileTypes: true }).flatMap((entry) => {
    if (/^(\.|node_modules$|dist$)/.test(entry.name)) return [];
    const path = join(dir, entry.name);
    return entry.isDirectory() ? filesBelow(path, name) : name.test(path) ? path : [];
  });
}

const pages = filesBelow(".", /\.md$/).map(readPage);
const sources = filesBelow(".", /^(src|bench|test.(live|full|support)).*\.[jt]s$/)
  .map((file) => readFileSync(file, "utf8"))
  .join("\n");
const program = await createProgram();

const http: Record<string, FastifyInstance> = {};
let errand: Awaited<ReturnType<typeof createApp>>;
beforeAll(async () => {
  // With an agent of the one kind that adds routes of its own.
  const coder = { kind: "coding", providers: { any: { command: ["node"] } }, workspaces: { default: { path: "." } } };
  errand = await createApp(
    {
      db: ":memory:",
      port: 0,
      apiKey: ADMIN_KEY,
      logLevel: "silent",
      env: {},
      agents: { coder },
    },
    {
      async routes(app) {
        http.root = app;
      },
      async apiRoutes(app) {
        http.api = app;
      },
    },
  );
  // The API is built at its first request.
  await fetch(`${(await errand.listen()).url}/api/v1/me`);
});
afterAll(() => errand?.close());

describe("the manual", () => {
  test("is found", () => expect(pages.map(({ file }) => file)).toContain(join("docs", "reference", "cli.md")));
  test("has no dead link", () => expect(pages.flatMap(deadLinks)).toEqual([]));
  test("names only routes that exist", () => expect(pages.flatMap((page) => missingRoutes(page, http))).toEqual([]));
  test("names only settings that exist", () => expect(pages.flatMap(missingSettings)).toEqual([]));
  test("names only commands, flags and variables that exist", () =>
    expect(pages.flatMap((page) => missingFlags(page, program, sources))).toEqual([]));
  test("has only samples and examples that compile", () => expect(brokenSamples(pages, ["examples"])).toEqual([]));
});

describe("the check of the manual", () => {
  const page = (...lines: string[]) => readPage(join(folder({ "a.md": lines.join("\n"), "b.md": "# B `c`" }), "a.md"));
  const withoutFile = (faults: string[]) => faults.map((fault) => fault.replace(/^.*a\.md:/, ""));

  test("finds a dead link and a lost heading", () => {
    expect(withoutFile(deadLinks(page("[ok](b.md#b-c) ![no](gone.png)", "[no](b.md#d)")))).toEqual([
      "1: There is no file gone.png",
      "2: There is no heading b.md#d",
    ]);
  });

  test("finds a wrong path and a wrong method", () => {
    const text = [
      "`DELETE /api/v1/keys/{id}` `PUT /api/v1/keys`",
      "`/a2a/{id}/nope` `http://127.0.0.1:4280/api/v1/key`",
    ];
    expect(withoutFile(missingRoutes(page(...text), http))).toEqual([
      "1: There is no route PUT /api/v1/keys",
      "2: There is no route /a2a/{id}/nope",
      "2: There is no route /api/v1/key",
    ]);
  });

  test("finds a wrong command, flag and variable", () => {
    const text = [
      "```sh",
      "errand keys list \\",
      "  --admin",
      "ERRAND_PROT=1 npx errand keys drop",
      "```",
      "`--db` `--dbs`",
    ];
    expect(withoutFile(missingFlags(page(...text), program, sources))).toEqual([
      '2: "errand keys list" has no flag --admin',
      '4: There is no command "errand keys drop"',
      "6: There is no flag --dbs",
      "4: There is no variable ERRAND_PROT",
    ]);
  });

  test("finds a wrong setting in a sample, in the text and in a table", () => {
    const sample = ["```yaml", "port: 1", "prot: 2", "```"];
    const table = ["| Setting |", "|---|", "| `dir` |", "| `folders` |"];
    expect(withoutFile(missingSettings(page(...sample, "`agents.<id>.dir` `tasks.ttl`", "", ...table)))).toEqual([
      '3: prot: Unknown key. Did you mean "port"?',
      "5: There is no setting tasks.ttl",
      "10: There is no setting folders",
    ]);
  });

  test("finds a wrong setting in an excerpt", () => {
    const faults = missingSettings(page("```yaml", "dir: a", "provider: { urll: b }", "```"));
    expect(withoutFile(faults)).toEqual(["2: There is no setting provider.urll"]);
  });

  test("finds a sample that does not compile", () => {
    const code = ["```ts", 'import { defineSkill } from "errand-a2a";', "defineSkill({ run() {} });", "```"];
    expect(withoutFile(brokenSamples([page(...code, "```json", "{,}", "```")]))).toEqual([
      expect.stringMatching(/^3: TS\d+: .*(description|Skill)/),
      expect.stringMatching(/^6: The sample is no JSON/),
    ]);
  });
});
