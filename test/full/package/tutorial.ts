// Follows docs/tutorial.md as a reader does, fence by fence:
//
// - `ts`, `js` and `yaml` are saved as the file that their first line names, and `diff` changes the skill.
// - `sh` has commands that must succeed, and `console` has commands with the output that they must give.
// - `text` is what the server's terminal must show.
// - `errand serve` runs in a terminal of its own, after a Ctrl-C to the server that is there.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { readPage } from "../../docs/lint/page.js";
import { freePort } from "../../support/postgres.js";
import { listenProvider, type ProviderRequest, type Reply } from "../../support/provider.js";
import { Terminal, until } from "./terminal.js";

const PAGE = "docs/tutorial.md";
const SKILL = "skills/refund.ts";
const INSTALL_MS = 15 * 60_000;

interface Reader {
  /** An empty folder. */
  cwd: string;
  env: NodeJS.ProcessEnv;
  /** Stands for /path/to/errand. */
  clone: string;
  /** Gets each of the page's ways to install, and runs one of them. */
  install(command: string, run: (command: string) => Promise<void>): Promise<void>;
}

/** Calls the tool with what the customer wrote, and then passes on what the tool said. */
function model({ body }: ProviderRequest): Reply | string {
  const { role, content } = body.messages.at(-1);
  if (role === "tool") return `I am sorry about the teapot. I have ${content.replace("Refunded", "refunded")}`;
  const [, amount, order] = /\$(\d+).* order (\d+)/.exec(content).map(Number);
  return { tools: [{ name: body.tools[0].function.name, input: { order, amount } }] };
}

/** Without what differs from run to run. */
const steady = (text: string) =>
  text
    .replace(/[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/g, "<id>")
    .replace(/\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?/g, "<time>")
    .replace(/127\.0\.0\.1:\d+/g, "<address>")
    .trimEnd();

/** `…` stands for any text within its line. Alone, it stands for lines, but none that repeats a line which is shown. */
function assertShows(output: string, shown: string) {
  const literal = (text: string) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const lines = steady(shown)
    .split("\n")
    .map((line) => (line === "…" ? "" : `${literal(line).replaceAll("…", ".*")}\n`));
  const leftOut = `(?:(?!${lines.filter(Boolean).join("|")}).*\n)*`;
  const pattern = lines.map((line) => line || leftOut);
  // Compared again as text, for the sake of the difference in the report.
  if (!new RegExp(`^${pattern.join("")}$`).test(`${steady(output)}\n`)) assert.equal(steady(output), steady(shown));
}

function applyDiff(text: string, diff: string) {
  const [before, after] = ["+", "-"].map((sign) =>
    diff.replace(new RegExp(`^[${sign}].*\n`, "gm"), "").replace(/^./gm, ""),
  );
  assert.equal(text.split(before).length, 2, `The skill does not have these lines once:\n${before}`);
  return text.replace(before, () => after);
}

/** Gives the folder of the reader's project. */
export async function followTutorial({ cwd, env: given, clone, install }: Reader) {
  const [provider, port] = [await listenProvider(model), await freePort()];
  const address = `127.0.0.1:${port}`;
  const env = {
    ...given,
    ERRAND_PORT: `${port}`,
    ERRAND_URL: `http://${address}`,
    OPENAI_BASE_URL: provider.baseUrl,
    // A busy machine may need longer than the default to bring a crashed server back.
    ERRAND_TIMEOUT: "2m",
  };
  const terminal = new Terminal(cwd, env);
  let server: Terminal | undefined;
  let watching = false;

  async function serve(command: string) {
    server?.pressCtrlC();
    await server?.finished();
    server ??= new Terminal(cwd, env);
    server.type(command);
    watching = command.endsWith("--watch");
    await until(() => assert.match(server.output, /Errand is serving/));
    return server.output;
  }

  async function run(command: string, timeout?: number) {
    if (command.includes("errand serve")) return { code: 0, output: await serve(command) };
    terminal.type(command);
    const result = await terminal.finished(timeout);
    cwd = result.cwd;
    return result;
  }

  async function succeed(command: string) {
    const { code, output } = await run(command, INSTALL_MS);
    assert.equal(code, 0, output);
  }

  async function compare(command: string, shown: string) {
    const once = async () => assertShows((await run(command)).output, shown);
    // A reader is slower than a task, and would look again.
    await (/errand (tasks list|a2a watch)/.test(command) ? until(once) : once());
  }

  async function save(name: string, text: string) {
    const reloads = () => server.output.split("Reloaded the skills").length;
    const before = reloads();
    writeFileSync(join(cwd, name), text);
    if (watching && name === SKILL) await until(() => assert.ok(reloads() > before, server.output));
  }

  async function follow(language: string, text: string) {
    if (language === "sh") {
      for (const command of text.trimEnd().split("\n"))
        await (command.startsWith("npm install") ? install(command, succeed) : succeed(command));
    } else if (language === "console") {
      for (const [command, ...shown] of text
        .split(/^\$ /m)
        .slice(1)
        .map((part) => part.split("\n")))
        await compare(command, shown.join("\n"));
    } else if (language === "text") {
      await until(() => assertShows(server.output, `…\n${text}…`));
    } else if (language === "diff") {
      await save(SKILL, applyDiff(readFileSync(join(cwd, SKILL), "utf8"), text));
    } else {
      const name = /^(?:\/\/|#) (\S+)\n/.exec(text)?.[1];
      assert.ok(name, "The first line of a sample must name its file.");
      await save(name, text);
    }
  }

  try {
    for (const { language, text, line } of readPage(PAGE).fences) {
      const local = text.replaceAll("127.0.0.1:4280", address).replaceAll("/path/to/errand", clone);
      await follow(language, local).catch((error) => {
        error.message = `${PAGE}:${line}: ${error.message}`;
        throw error;
      });
    }
    return cwd;
  } finally {
    await Promise.all([terminal.close(), server?.close(), provider.close()]);
  }
}
