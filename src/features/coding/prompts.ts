// Prompts are made of these. The order of the work and every decision are in code, so none rests on an agent obeying one.

import { z } from "zod";
import { SkillError } from "../../agents/skill.js";

export const paragraphs = (...blocks: (string | false | undefined)[]): string => blocks.filter(Boolean).join("\n\n");
export const section = (title: string, body: string | undefined): string | undefined => body && `## ${title}\n${body}`;
export const list = (items: string[]): string => items.map((item) => `- ${item}`).join("\n");
export const jsonFormat = (example: object): string =>
  `End with one JSON code block of this form:\n\`\`\`json\n${JSON.stringify(example)}\n\`\`\``;

/** The last fenced block, since an agent may quote JSON from the repository before it gives its own. */
function jsonIn(message: string): string {
  // A JSON string holds no line break, so a fence at the start of a line is never inside one.
  const pieces = `\n${message}`.split(/\n[ \t]*```[^\n]*/);
  const text = pieces.length > 2 ? (pieces.at(pieces.length % 2 === 1 ? -2 : -1) ?? "") : message;
  return text.slice(Math.max(0, text.indexOf("{")), text.lastIndexOf("}") + 1);
}

function parseAnswer<T>(message: string, schema: z.ZodType<T>): { value: T } | { problem: string } {
  let json: unknown;
  try {
    json = JSON.parse(jsonIn(message));
  } catch {
    return { problem: "The message does not end with a JSON object." };
  }
  const parsed = schema.safeParse(json);
  return parsed.success ? { value: parsed.data } : { problem: z.prettifyError(parsed.error).slice(0, 4000) };
}

interface Speaker {
  /** Sends a prompt and gives the agent's last message. */
  say(text: string): Promise<string>;
}

/** Prompts for JSON that fits the schema. An agent that gets it wrong is told why, and has one more try. */
export async function askFor<T>(agent: Speaker, what: string, prompt: string, schema: z.ZodType<T>): Promise<T> {
  const first = parseAnswer(await agent.say(prompt), schema);
  if ("value" in first) return first.value;
  const again = `That is no valid ${what}.\n${first.problem}\nSend the whole ${what} again, as one JSON code block.`;
  const second = parseAnswer(await agent.say(again), schema);
  if ("value" in second) return second.value;
  throw new SkillError(`The agent gave no valid ${what} in two tries. ${second.problem}`);
}
