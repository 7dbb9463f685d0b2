import { setTimeout as sleep } from "node:timers/promises";
import { defineSkill } from "errand-a2a";

export default defineSkill({
  description: "Greets the caller, a word at a time",
  tags: ["example", "streaming"],
  examples: ["Ada"],
  async run(task, ctx) {
    const name = task.text.trim().slice(0, 100) || "stranger";
    for (const word of `Hello, ${name}! Each of these words was on disk before you saw it.`.split(/(?= )/)) {
      await ctx.write(word);
      await sleep(60, undefined, { signal: ctx.signal });
    }
  },
});
