import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { z } from "zod";
import { snippetsFor } from "../../../src/server/pages/snippets.js";
import { ADMIN_KEY, startErrand } from "../../support/server.js";

const AWKWARD = `it's "$(echo expanded)" \`echo so\` {braces} \\ true\nnaïve 🙂`;
const RUNNERS = {
  curl: ["sh", "-c"],
  TypeScript: [process.execPath, "--input-type=module", "--eval"],
  Python: [".venv-a2a1/bin/python", "-c"],
};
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

    const { stdout } = await promisify(execFile)(
      program,
      [...args, snippets.find((one) => one.language === language).code],
      {
        env: { PATH: process.env.PATH, ERRAND_KEY: apiKey },
      },
    );
    expect(stdout).toContain("TASK_STATE_COMPLETED");
    expect(received).toEqual([[AWKWARD, { order: "text", count: 1, size: "S", gift: true }]]);
  },
);
