import { chmodSync, existsSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { ASK_TOOL } from "../../../src/features/coding/presets.js";
import { resultOf, startShop, stateOf, wordsOf } from "../../features/coding/shop.js";
import { folder } from "../../support/server.js";
import { offline, PATH, PROGRAMS, providerOf, QUIET_HOME } from "./programs.js";
import { startModel } from "./scripted-model.js";

/** A folder with a bwrap that runs the real one where the model is all that the network holds. */
async function offlineBwrap(port: number) {
  const [, ...wrapper] = await offline(port);
  const bwrap = PATH.split(":")
    .map((place) => join(place, "bwrap"))
    .find(existsSync);
  const bin = folder({
    bwrap: `#!/bin/sh\nexec ${[bwrap, ...wrapper, bwrap].map((word) => `'${word}'`).join(" ")} "$@"`,
  });
  chmodSync(join(bin, "bwrap"), 0o755);
  return bin;
}

it.each(PROGRAMS)(
  "the preset %s works in the sandbox without the operator's home, and asks before it acts",
  async (program) => {
    const db = join(folder(), "errand.db");
    const model = await startModel([
      { write: "made.txt", content: "x" },
      { mcp: "errand", tool: ASK_TOOL, input: { question: "Which database is meant?" } },
      "I will wait.",
      { run: `cat .git/attachments/*/notes.md > seen; test -e ${db} || echo unseen >> seen`, escalate: true },
      "Done.",
    ]);
    const shop = await startShop([], {
      providers: { main: providerOf(program, model.url) },
      sandbox: "bubblewrap",
      permissions: "ask",
      server: { db, env: { PATH: `${await offlineBwrap(model.port)}:${PATH}`, HOME: folder(QUIET_HOME) } },
    });
    const notes = { raw: btoa("Five a minute\n"), filename: "notes.md", mediaType: "text/markdown" };
    let task = await shop.send("", { parts: [{ text: "Go" }, notes] });
    for (const question of [/\(edit\).*made.txt/, /^Which database is meant\?$/, /\(execute\).*cat/]) {
      expect([stateOf(task), wordsOf(task)]).toEqual(["INPUT_REQUIRED", expect.stringMatching(question)]);
      task = await shop.send("allow", { taskId: task.id });
    }
    expect(resultOf(task)).toMatchObject({ summary: "Done.", files: ["made.txt", "seen"] });
    expect(shop.git("show", `${resultOf(task).branch}:seen`)).toBe("Five a minute\nunseen");
  },
);
