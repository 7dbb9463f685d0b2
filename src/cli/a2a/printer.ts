import type { CheckReport } from "../../client/check/report.js";
import type { Update } from "../../client/remote-task.js";
import { hasEnded, isParked, type Part, type Task } from "../../client/vocabulary.js";
import { printable, remark, table } from "../output.js";

function show({ text, data, raw, url, filename = "file", mediaType }: Part): string {
  if (text !== undefined) return text;
  if (data !== undefined) return `${JSON.stringify(data, null, 2)}\n`;
  const about = [filename, mediaType, url ?? `${Buffer.byteLength(raw ?? "", "base64")} bytes`];
  return `[${about.filter(Boolean).join(", ")}]\n`;
}

export const wordsOf = (parts: readonly Part[] = []): string => printable(parts.map(show).join("\n").trimEnd());

/** Prints a task as it goes: its output to stdout, and all else to stderr. */
export class TaskPrinter {
  readonly #printed = new Set<string>();
  #current: string | undefined;
  /** The text of the current artifact so far. */
  #text = "";
  #lineOpen = false;

  update(update: Update): void {
    if ("message" in update) {
      if (!this.#repeats(update.message.parts)) this.#output("", update.message.parts);
    } else if ("artifactUpdate" in update) {
      const { artifact, append } = update.artifactUpdate;
      if (!append && this.#printed.has(artifact.artifactId)) this.remark("The agent replaced its output:");
      if (!append) this.#text = "";
      this.#output(artifact.artifactId, artifact.parts);
    } else {
      const { state, message } = update.statusUpdate.status;
      if (!message) return;
      if (state === "TASK_STATE_COMPLETED" && this.#repeats(message.parts)) return;
      if (state === "TASK_STATE_COMPLETED" && this.#printed.size === 0) this.#output("", message.parts);
      // The reason for any other end is part of the error.
      else if (state === "TASK_STATE_COMPLETED" || !hasEnded(state)) {
        // Data beside a text usually says the same to a program.
        const words = message.parts.filter((part) => part.data === undefined);
        this.remark(`${isParked(state) ? "? " : ""}${wordsOf(words.length > 0 ? words : message.parts)}`);
      }
    }
  }

  task({ id: taskId, contextId, status, artifacts = [] }: Task): void {
    for (const artifact of artifacts) this.update({ artifactUpdate: { taskId, contextId, artifact } });
    this.update({ statusUpdate: { taskId, contextId, status } });
    this.endLine();
  }

  remark(text: string): void {
    // Only where both share a screen: piped output stays exactly what the agent wrote.
    if (process.stdout.isTTY) this.endLine();
    remark(text);
  }

  endLine(): void {
    if (this.#lineOpen) this.#write("\n");
  }

  /** A model's agent ends with its whole reply, which is on the screen already. */
  #repeats(parts: readonly Part[]): boolean {
    return parts.map(show).join("").trim() === this.#text.trim();
  }

  #output(id: string, parts: readonly Part[]): void {
    if (id !== this.#current) {
      this.endLine();
      this.#text = "";
    }
    this.#current = id;
    for (const part of parts) {
      this.#printed.add(id);
      if (part.text === undefined) this.endLine();
      const shown = show(part);
      this.#text += shown;
      this.#write(shown);
    }
  }

  #write(text: string): void {
    if (text === "") return;
    this.#lineOpen = !text.endsWith("\n");
    process.stdout.write(process.stdout.isTTY ? printable(text) : text);
  }
}

export function describeReport({ passed, profile, checks }: CheckReport): string {
  const gaps = checks.filter(({ outcome }) => outcome === "gap").map(({ name }) => name);
  return [
    table(checks.map(({ name, outcome, detail }) => [outcome === "fail" ? "FAIL" : outcome, name, detail])),
    "",
    `Profile: ${profile ?? "none was found to fit"}`,
    `Gaps: ${gaps.join(", ") || "none"}`,
    passed ? "The agent passed." : "The agent did not pass.",
  ].join("\n");
}
