import type { Command } from "commander";

export interface OutputFlags {
  json?: boolean;
}

/** `JSON.stringify` leaves the control codes from U+007F on as they are, and terminals obey them. */
const toJson = (value: unknown): string =>
  `${JSON.stringify(value)}`.replace(/\p{Cc}/gu, (code) => `\\u00${code.charCodeAt(0).toString(16)}`);

/** What agents and callers wrote must not drive the terminal. */
export const printable = (text: string): string => text.replace(/(?![\n\t]|\r\n)\p{Cc}/gu, "\uFFFD");

/** Results go to stdout: `value` with `--json`, and otherwise `text`. */
export function print({ json }: OutputFlags, value: unknown, text: string): void {
  process.stdout.write(`${json ? toJson(value) : text}\n`);
}

/** Remarks go to stderr, so that stdout can be piped. */
export function remark(text: string): void {
  process.stderr.write(`${text}\n`);
}

/** Asks whether to do something, such as `erase them`, and throws unless the user agrees. Ctrl-C and Ctrl-D mean no. */
export async function confirm(action: string): Promise<void> {
  if (!process.stdin.isTTY) throw new Error(`There is no terminal to ask on. To ${action}, add --yes.`);
  const { createInterface } = await import("node:readline");
  const lines = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await new Promise<string>((resolve) => {
    lines.on("close", () => resolve(""));
    lines.question(`${action.charAt(0).toUpperCase()}${action.slice(1)}? [y/N] `, resolve);
  });
  lines.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new Error("Nothing was changed.");
}

const UUID = /^[\da-f]{8}-[\da-f-]{27}$/;

/** An agent's id, unless it was made through the API: that has a random id, which says less than its name. */
export const agentLabel = (id: string, name: string | null | undefined): string => (UUID.test(id) && name) || id;

export function table(rows: readonly (readonly string[])[]): string {
  // Names come from callers too, and must not drive the terminal.
  const cells = rows.map((row) => row.map((cell) => cell.replace(/\p{Cc}/gu, " ")));
  const widths =
    cells[0]?.map((_, column) => cells.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0)) ?? [];
  const line = (row: string[]): string => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  ");
  return cells.map((row) => line(row).trimEnd()).join("\n");
}

export function withExamples(command: Command, examples: readonly string[]): Command {
  return command.addHelpText("after", `\nExamples:\n${examples.map((example) => `  ${example}`).join("\n")}`);
}
