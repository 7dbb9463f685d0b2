// What an agent is told of the earlier tasks of its context. Each task has a new process, which knows nothing else of them.

import type { Turn } from "../../agents/skill.js";
import { dataOf, textOf } from "../../protocol/parts.js";
import type { Message, Part } from "../../protocol/types.js";
import { paragraphs, section } from "./prompts.js";
import { filesIn } from "./request.js";

export const TURNS_TOLD = 10;
const TEXT_CHARACTERS = 4000;

const isFromCaller = ({ role }: Message): boolean => role === "ROLE_USER";

/** A request for a permission or an approval has data, and its answer holds only for that task. */
function exchangesIn(messages: Message[]): string[] {
  return messages.flatMap((answer, at) => {
    const question = messages[at - 1];
    if (!question || isFromCaller(question) || !isFromCaller(answer) || dataOf(question.parts) !== undefined) return [];
    const [asked, answered] = [textOf(question.parts), textOf(answer.parts)];
    return `You asked: ${asked.slice(-TEXT_CHARACTERS)}\nThe answer: ${answered.slice(0, TEXT_CHARACTERS)}`;
  });
}

export function historySection(turns: Turn[]): string | undefined {
  const told = turns
    .filter((turn) => turn.text)
    .map(({ text, reply, task }) =>
      [
        `Asked: ${text.slice(0, TEXT_CHARACTERS)}`,
        ...exchangesIn(task.history ?? []),
        `Answered: ${reply.slice(-TEXT_CHARACTERS)}`,
      ].join("\n"),
    );
  return section("Earlier in this conversation", paragraphs(...told));
}

/** The files that the caller sent with these tasks, oldest first. Of those with the same name, only the last. */
export function earlierFiles(turns: Turn[]): Part[] {
  const messages = turns.flatMap(({ task }) => task.history ?? []).filter(isFromCaller);
  const files = messages.flatMap(({ parts }) => filesIn(parts));
  return [...new Map(files.map((file, at) => [file.filename ?? at, file])).values()];
}
