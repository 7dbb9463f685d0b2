import { setTimeout as sleep } from "node:timers/promises";
import { defineSkill, SkillError } from "errand-a2a";

// Kill the server while this counts, and start it again: it goes on where it was.
export default defineSkill({
  description: "Counts up to a number, one a second, and carries on after a crash",
  tags: ["example", "steps"],
  examples: ["20"],
  resumable: true,
  async run(task, ctx) {
    const last = Number(task.text);
    if (!Number.isInteger(last) || last < 1 || last > 600) {
      throw new SkillError("Send a whole number from 1 to 600.", { reject: true });
    }
    for (let n = 1; n <= last; n++) {
      await ctx.write(`${n}\n`);
      if (n < last) await ctx.step("wait", () => sleep(1000, null, { signal: ctx.signal }));
    }
  },
});
