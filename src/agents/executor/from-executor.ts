import type { AgentExecutor } from "@a2a-js/sdk/server";
import type { Skill } from "../skill.js";

/**
 * Turns an `AgentExecutor` of the official SDK (`@a2a-js/sdk` 1.x) into a skill, unchanged.
 * `skill` describes it on the card. With `resumable`, a crash calls `execute` again with the same message.
 *
 * @example export default fromExecutor(new MovieAgentExecutor(), { description: "Knows films" });
 */
export function fromExecutor(executor: AgentExecutor, skill: Partial<Omit<Skill, "run">> = {}): Skill {
  if (typeof executor?.execute !== "function") {
    throw new TypeError("fromExecutor takes an instance of an AgentExecutor: an object with an execute method.");
  }
  return {
    description: "An agent built with the official A2A SDK",
    ...skill,
    async run(task, ctx) {
      const { converse } = await import("./conversation.js");
      return converse(executor, task, ctx);
    },
  };
}
