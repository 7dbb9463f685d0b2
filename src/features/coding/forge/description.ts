// The text of a pull request. Each task of a context adds a section to it, and changes nothing that people wrote.

import type { Plan } from "../plan.js";
import { list, paragraphs } from "../prompts.js";
import type { Verdict } from "../verdict.js";
import type { CheckResult } from "../worktree.js";

/** What a task tells the people who review its work. */
export interface Account {
  request: string;
  summary: string;
  checks: CheckResult[];
  plan?: Plan;
  verdict?: Verdict | undefined;
}

/** GitHub refuses more than 65,536. */
const BODY_CHARACTERS = 65_000;
const BLOCK_CHARACTERS = 4000;
const ITEM_CHARACTERS = 500;
const MARK = /(?=<!-- errand: [\w-]+ -->)/;

export const markOf = (commit: string): string => `<!-- errand: ${commit} -->`;

const cut = (text: string, length: number): string =>
  text.length > length ? `${text.slice(0, length).toWellFormed()}...` : text;

/** A caller's or a model's words make no heading, image, hidden link or HTML, and notify nobody. */
function escaped(text: string): string {
  return text
    .replace(/(?![\n\t])\p{Cc}/gu, "")
    .replace(/[\\`*[\]<&~|$]|(?<![a-z\d])_|(?<=^[ \t>+\-\d.)]*)[#=>]|(?<=^[ \t]*)-(?=[ \t-]*$)/gim, "\\$&")
    .replaceAll("@", "@\u200B");
}

const quoted = (text: string): string => escaped(cut(text.trim(), BLOCK_CHARACTERS)).replace(/^/gm, "> ");
const inline = (text: string): string => escaped(cut(text.replace(/\s+/g, " "), ITEM_CHARACTERS));

function items(lines: string[]): string {
  const shown = lines.filter((_, at) => lines.slice(0, at + 1).join("").length <= 2 * BLOCK_CHARACTERS);
  return list(shown.length < lines.length ? [...shown, `and ${lines.length - shown.length} more`] : shown);
}

const part = (title: string, body: string | undefined): string | undefined => body && `### ${title}\n\n${body}`;

function verdictPart({ verdict, summary, criteria, findings = [] }: Verdict): string | undefined {
  const word = (met: boolean | null): string => (met === null ? "Not judged" : met ? "Met" : "Not met");
  const judged = criteria.map(
    ({ criterion, met, evidence }) => `**${word(met)}:** ${inline(criterion)} (${inline(evidence)})`,
  );
  const found = findings.map(
    ({ file, line, severity, message }) =>
      `**${inline(file)}${line ? `:${line}` : ""}** (${severity}) ${inline(message)}`,
  );
  return part(`Verdict: ${verdict}`, paragraphs(quoted(summary), items([...judged, ...found])));
}

/** A check's output is left out, since it may print the workspace's variables. */
export function sectionOf(commit: string, { request, summary, checks, plan, verdict }: Account): string {
  const tasks = plan?.tasks.map(({ title }) => inline(title)) ?? [];
  const results = checks.map(({ command, passed }) => `**${passed ? "Passed" : "Failed"}:** ${inline(command)}`);
  return paragraphs(
    markOf(commit),
    `## Up to ${commit.slice(0, 10)}`,
    part("Request", quoted(request)),
    part(plan ? "Plan" : "Summary", paragraphs(quoted(summary), items(tasks))),
    verdict && verdictPart(verdict),
    part("Checks", items(results) || "None were run."),
  );
}

/** If there is no room, earlier sections make way, but for the first. */
export function withSection(body: string, section: string): string {
  const [first = "", ...later] = body.split(MARK);
  const joined = (): string => paragraphs(`${first}${later.join("")}`.trimEnd(), section);
  while (later.length > 0 && joined().length > BODY_CHARACTERS) later.shift();
  if (joined().length <= BODY_CHARACTERS) return joined();
  return paragraphs(cut(first, Math.max(0, BODY_CHARACTERS - section.length - 5)), section);
}

export const isReady = ({ checks, verdict }: Account): boolean =>
  checks.every(({ passed }) => passed) && (verdict?.verdict ?? "APPROVED") === "APPROVED";
