import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { transformSync } from "esbuild";
import { expect, test } from "vitest";
import { z } from "zod";
import { snippetsFor } from "../../../src/server/pages/snippets.js";
import { ADMIN_KEY, startErrand } from "../../support/server.js";

const AWKWARD = `it's "$(echo expanded)" \`echo so\` {braces} \\ true\nnaïve 🙂`;
const RUNNERS = {
  curl: ["sh", "-c"],
  TypeScript: [process.execPath, "--eval"],
  Python: [".venv-a2a1/bin/python", "-c"],
};
/** In a new project, which is no ES module. */
const asTsxDoes = (code: string) => transformSync(code, { loader: "ts", format: "cjs" }).code;
const data = z.object({
  order: z.string(),
  count: z.int().positive(),
  size: z.enum(["S", "M"]),
  gift: z.boolean(),
  note: z.string().optional(),
});

test.each(Object.keys(RUNNERS).flatMap((language) => [true, false].map((keyed) => ({ language, keyed }))))(
  "the snippet for $language runs as it stands, keyed: $keyed",
  async ({ language, keyed }) => {
    const apiKey = keyed ? ADMIN_KEY : undefined;
    const received = [];
    const run = (task) => void received.push([task.text, task.data]);
    const { url } = await startErrand({
      apiKey,
      skills: { odd: { description: "Odd", examples: [AWKWARD], data, run } },
    });
    const headers = apiKey ? { "x-api-key": apiKey } : undefined;
    const { card, cardUrl } = await (await fetch(`${url}/api/v1/agents/host`, { headers })).json();
    const snippets = snippetsFor(
      card,
      cardUrl,
      card.skills.find(({ id }) => id === "odd"),
    );
    const [program, ...args] = RUNNERS[language];
    const { code } = snippets.find((one) => one.language === language);

    const { stdout } = await promisify(execFile)(
      program,
      [...args, language === "TypeScript" ? asTsxDoes(code) : code],
      {
        env: { PATH: process.env.PATH, ERRAND_KEY: apiKey },
      },
    );
    expect(stdout).toContain("TASK_STATE_COMPLETED");
    expect(received).toEqual([[AWKWARD, { order: "text", count: 1, size: "S", gift: true }]]);
  },
);
