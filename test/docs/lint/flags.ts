import type { Command } from "commander";
import { fault, fenceLines, type Page } from "./page.js";

const SHELL = /^(sh|bash|shell|console|text|)$/;
const INVOCATION = /(?:^|[|;&(]|\$ )\s*(?:\w+=\S*\s+)*(?:npx )?errand(?=\s)([^|;&#)]*)/g;
const FLAG = /(?<![\w-])--[a-z][\w-]*/g;

const flagsOf = (command: Command) => ["--help", ...command.options.map(({ long }) => long)];
const family = (command: Command): Command[] => [command, ...command.commands.flatMap(family)];

function checkInvocation(program: Command, rest: string) {
  let command = program;
  let name = "errand";
  const allowed = ["--help"];
  for (const word of rest.trim().split(/\s+/)) {
    if (command.commands.length === 0 || !/^[a-z][\w-]*$/.test(word) || word === "help") break;
    name += ` ${word}`;
    const next = command.commands.find((candidate) => candidate.name() === word);
    if (!next) return [`There is no command "${name}"`];
    command = next;
    if (command.commands.length > 0) allowed.push(...flagsOf(command));
  }
  allowed.push(...family(command).flatMap(flagsOf));
  return (rest.match(FLAG) ?? [])
    .filter((flag) => !allowed.includes(flag))
    .map((flag) => `"${name}" has no flag ${flag}`);
}

/** `sources` is the text of the code that reads variables by name, or takes flags of its own. */
export function missingFlags(page: Page, program: Command, sources: string) {
  const shell = fenceLines(page, SHELL);
  const invocations = [...page.spans, ...shell].flatMap(({ text, line }) =>
    [...text.replace(/"[^"]*"|'[^']*'/g, "TEXT").matchAll(INVOCATION)]
      .flatMap(([, rest]) => checkInvocation(program, rest))
      .map((message) => fault(page, line, message)),
  );

  // A flag that stands alone is Errand's, unless the page also shows it on the command of another program.
  const commands = [...fenceLines(page, /.*/), ...page.spans.filter(({ text }) => !text.startsWith("-"))];
  const known = [...family(program).flatMap(flagsOf), ...commands.flatMap(({ text }) => text.match(FLAG) ?? [])];
  const alone = page.spans
    .filter(({ text }) => text.startsWith("--"))
    .flatMap(({ text, line }) =>
      (text.match(FLAG) ?? [])
        .filter((flag) => !known.includes(flag) && !sources.includes(`[${flag}`))
        .map((flag) => fault(page, line, `There is no flag ${flag}`)),
    );

  const serve = program.commands.find((command) => command.name() === "serve");
  const variables = [
    ...(serve?.options ?? []).map((option) => `ERRAND_${option.name().replaceAll("-", "_").toUpperCase()}`),
    ...(sources.match(/\bERRAND_[A-Z0-9_]+/g) ?? []),
  ];
  const unread = [...page.spans, ...fenceLines(page, /.*/)].flatMap(({ text, line }) =>
    (text.match(/\bERRAND_[A-Z0-9_]+/g) ?? [])
      .filter((name) => !variables.includes(name))
      .map((name) => fault(page, line, `There is no variable ${name}`)),
  );
  return [...invocations, ...alone, ...unread];
}
