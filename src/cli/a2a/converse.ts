import { createInterface, type Interface } from "node:readline";
import { hasCode } from "../../client/agent-error.js";
import type { RemoteTask, Update } from "../../client/remote-task.js";
import { approversIn, isParked, type Message, type Part, stateName, wordRoles } from "../../client/vocabulary.js";
import { printable, remark } from "../output.js";
import { userMessage } from "./compose.js";
import { wordsOf } from "./printer.js";

/** The user's answers, a line each: typed, or piped in. */
class Answers {
  #reader: Interface | undefined;
  #lines: AsyncIterator<string> | undefined;

  async next(): Promise<string | undefined> {
    if (!this.#lines && process.stdin.readableEnded) return undefined;
    if (process.stdin.isTTY) process.stderr.write("> ");
    this.#reader ??= createInterface({ input: process.stdin, crlfDelay: Number.POSITIVE_INFINITY });
    this.#lines ??= this.#reader[Symbol.asyncIterator]();
    return (await this.#lines.next()).value?.replace(/^\uFEFF/, "");
  }

  close(): void {
    this.#reader?.close();
  }
}

/** A question with a schema wants data. A line that is no JSON stands for a string. */
function partOf(line: string, question: Message | undefined): Part {
  if (!question?.metadata?.schema) return { text: line };
  try {
    return { data: JSON.parse(line) };
  } catch {
    return { data: line };
  }
}

/** Sends lines until the question is over. Gives false if they run out first. */
async function answer(task: RemoteTask, question: Message | undefined, answers: Answers): Promise<boolean> {
  const schema = question?.metadata?.schema;
  if (schema) remark(printable(`Answer with one line of JSON that fits ${JSON.stringify(schema)}`));
  for (let line = await answers.next(); line !== undefined; line = await answers.next()) {
    try {
      await task.send({ message: userMessage([partOf(line, question)]) });
      return true;
    } catch (error) {
      if (hasCode(error, "UNSUPPORTED_OPERATION")) {
        remark("That question has closed, so your answer was not taken.");
        return true;
      }
      if (!schema || !hasCode(error, "INVALID_PARAMS")) throw error;
      remark(printable(error.message));
    }
  }
  return false;
}

/** Follows the task, and puts its questions to the user. Gives its last update. */
export async function converse(task: RemoteTask, show: (update: Update) => void, untilEnd = false): Promise<Update> {
  const answers = new Answers();
  const leave = (): void => {
    remark(`\nTask ${printable(task.id ?? "")} goes on. Use "errand a2a watch" or "errand a2a cancel" with its id.`);
    process.exit(130);
  };
  process.once("SIGINT", leave);
  try {
    for (;;) {
      let last!: Update;
      for await (last of task.updates({ untilEnd })) show(last);
      const status = "statusUpdate" in last ? last.statusUpdate.status : undefined;
      if (!status || !isParked(status.state) || !(await answer(task, status.message, answers))) return last;
    }
  } finally {
    process.off("SIGINT", leave);
    answers.close();
  }
}

/** Says how the task came to rest, and sets the exit code. */
export function conclude(last: Update): void {
  if (!("statusUpdate" in last)) return;
  const { taskId, contextId, status } = last.statusUpdate;
  const id = printable(taskId);
  if (status.state === "TASK_STATE_COMPLETED") {
    if (process.stderr.isTTY) remark(`(task ${id}, context ${printable(contextId)})`);
    return;
  }
  process.exitCode = 1;
  const roles = approversIn(status.message)?.from;
  const from = roles ? printable(` from someone with ${wordRoles(roles)}`) : "";
  if (isParked(status.state)) remark(`Task ${id} waits for an answer${from}. Send one with --task ${id}.`);
  else
    remark(
      `Task ${id} ended as ${stateName(status.state)}${status.message ? `: ${wordsOf(status.message.parts)}` : "."}`,
    );
}
